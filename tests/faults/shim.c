// Preloaded into the servers of a fault run, to give each a wall clock and an address of its own.
//
//   SHIM_CLOCK_FILE   holds the seconds to add to the wall clock, as a native int64_t
//   SHIM_SOURCE_IP    the loopback address that the process's connections come from
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

static int (*real_clock_gettime)(clockid_t, struct timespec *);
static const char *clock_file;
static struct sockaddr_in source = {.sin_family = AF_INET};

__attribute__((constructor)) static void configure(void) {
    real_clock_gettime = dlsym(RTLD_NEXT, "clock_gettime");
    clock_file = getenv("SHIM_CLOCK_FILE");
    const char *ip = getenv("SHIM_SOURCE_IP");
    if (!clock_file || !ip || inet_pton(AF_INET, ip, &source.sin_addr) != 1) abort();
}

int clock_gettime(clockid_t clock, struct timespec *time) {
    // Another library's constructor may come before ours.
    if (!real_clock_gettime) return syscall(SYS_clock_gettime, clock, time);
    int status = real_clock_gettime(clock, time);
    if (status == 0 && clock == CLOCK_REALTIME) {
        // The test replaces the file by renaming, so it is opened anew and never half written.
        int64_t offset;
        int file = open(clock_file, O_RDONLY | O_CLOEXEC);
        if (file < 0 || read(file, &offset, sizeof offset) != sizeof offset) abort();
        close(file);
        time->tv_sec += offset;
    }
    return status;
}

int connect(int socket, const struct sockaddr *to, socklen_t length) {
    if (to->sa_family == AF_INET && bind(socket, (struct sockaddr *)&source, sizeof source) != 0)
        return -1;
    return syscall(SYS_connect, socket, to, length);
}
