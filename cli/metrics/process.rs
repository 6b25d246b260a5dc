//! What the process uses, under the names that Prometheus's own clients give it.

use std::fs;

use rustix::process::{Resource, getrlimit};

use super::Page;

/// Linux reports CPU time in this unit, whatever its timer's frequency.
const TICKS_PER_SECOND: f64 = 100.0;

impl Page {
    /// Without `/proc` only the limit on files is known.
    pub fn add_process(&mut self) {
        if let Some(seconds) = read("stat").as_deref().and_then(cpu_seconds) {
            self.counter("process_cpu_seconds", "User and system CPU time", seconds);
        }
        if let Some(bytes) = read("status").as_deref().and_then(resident_bytes) {
            self.gauge("process_resident_memory_bytes", "Memory in use", bytes);
        }
        if let Ok(files) = fs::read_dir("/proc/self/fd") {
            self.gauge("process_open_fds", "Open files and sockets", files.count());
        }
        if let Some(limit) = getrlimit(Resource::Nofile).current {
            self.gauge("process_max_fds", "The limit on open files and sockets", limit as f64);
        }
    }
}

fn read(name: &str) -> Option<String> {
    fs::read_to_string(format!("/proc/self/{name}")).ok()
}

fn cpu_seconds(stat: &str) -> Option<f64> {
    // The program's name, in parentheses, may hold anything.
    let (_, fields) = stat.rsplit_once(')')?;
    let user_and_system = fields.split_whitespace().skip(11).take(2);
    let ticks: Option<u64> = user_and_system.map(|field| field.parse::<u64>().ok()).sum();
    Some(ticks? as f64 / TICKS_PER_SECOND)
}

fn resident_bytes(status: &str) -> Option<u64> {
    let size = status.lines().find_map(|line| line.strip_prefix("VmRSS:"))?;
    Some(size.trim().strip_suffix(" kB")?.parse::<u64>().ok()? << 10)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_fields_of_proc_are_found() {
        let stat = "7 (a) b) S 1 7 7 0 -1 4194560 900 0 2 0 150 25 11 13 20 0 9 0 100";
        assert_eq!(cpu_seconds(stat), Some(1.75));
        assert_eq!(resident_bytes("VmHWM:\t 9 kB\nVmRSS:\t    3 kB\n"), Some(3072));
    }
}
