//! Starts a server in a temporary directory, and ends it when dropped.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::net::SocketAddr;
use std::path::Path;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use mysql::{Conn, OptsBuilder};
use rustix::process::{Pid, Signal};
use tempfile::TempDir;

use crate::{Options, System, mysqld};

const START_TIMEOUT: Duration = Duration::from_secs(120);
const POLL_INTERVAL: Duration = Duration::from_millis(20);
const ANY_PORT: &str = "127.0.0.1:0";

pub struct Server {
    pub addr: SocketAddr,
    /// The other members of a replication group.
    secondaries: Vec<SocketAddr>,
    timeout: Duration,
    // Declared before the directory, so that the processes end before their files are removed.
    processes: Vec<Process>,
    dir: TempDir,
    system: System,
    /// From the last start to the first connection.
    pub startup: Duration,
}

/// What a server and its child processes have used since they started.
#[derive(Default)]
pub struct Usage {
    pub cpu: Duration,
    /// Resident now. Pages that processes share count once for each.
    pub memory_bytes: u64,
    pub peak_memory_bytes: u64,
    pub largest_process_bytes: u64,
}

pub struct Process(pub Child);

impl Process {
    pub fn wait(&mut self, limit: Duration) -> Result<ExitStatus> {
        let started = Instant::now();
        loop {
            if let Some(status) = self.0.try_wait()? {
                return Ok(status);
            }
            ensure!(started.elapsed() < limit, "still running after {limit:?}");
            std::thread::sleep(POLL_INTERVAL);
        }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // A playground ends its nodes on this signal. Both calls fail only if it is gone already.
        if matches!(self.0.try_wait(), Ok(None)) {
            let _ = rustix::process::kill_process(Pid::from_child(&self.0), Signal::TERM);
            let _ = self.0.wait();
        }
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        // The data is about to go, so an orderly stop would only take time.
        let _ = self.kill();
    }
}

impl Server {
    pub fn start(system: System, options: &Options) -> Result<Self> {
        let (dir, started) = (TempDir::new_in(&options.data_dir)?, Instant::now());
        let (mut addrs, processes) = match system {
            System::Mysql => mysqld::start(1, dir.path(), options)?,
            System::Group => mysqld::start(3, dir.path(), options)?,
            _ => {
                let (addr, process) = start_copra(system, dir.path(), options)?;
                (vec![addr], vec![process])
            }
        };
        Ok(Self {
            addr: addrs.remove(0),
            secondaries: addrs,
            timeout: Duration::from_secs(options.timeout_seconds),
            processes,
            dir,
            system,
            startup: started.elapsed(),
        })
    }

    pub fn dir(&self) -> &Path {
        self.dir.path()
    }

    /// Waits until a replication group's members have applied every commit, so that their backlog
    /// is not charged to the next piece of work. It fails if one has left the group.
    pub fn catch_up(&self) -> Result<()> {
        self.secondaries.iter().try_for_each(|&addr| {
            mysqld::catch_up(&mut self.connect()?, &mut Conn::new(over_tcp(addr))?, self.timeout)
        })
    }

    /// Also returns the CPU time that the server used meanwhile.
    pub fn with_cpu<T>(&self, work: impl FnOnce() -> T) -> (T, Option<Duration>) {
        let (before, outcome, after) = (self.usage(), work(), self.usage());
        (outcome, before.zip(after).and_then(|(before, after)| after.cpu.checked_sub(before.cpu)))
    }

    /// Ends every process as `kill -9` does.
    pub fn kill(&self) -> Result<()> {
        // Children first: they would stop cleanly on seeing their parent gone.
        let pids = self.pids();
        for pid in pids.iter().rev().copied().filter_map(Pid::from_raw) {
            rustix::process::kill_process(pid, Signal::KILL)?;
        }
        // A process keeps its directory locked until its files are closed.
        let has_files = |pid: &i32| {
            let threads = fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten();
            let mut files = threads.flat_map(|thread| fs::read_dir(thread.path().join("fd")));
            files.any(|mut open| open.next().is_some())
        };
        while pids.iter().any(has_files) {
            std::thread::sleep(Duration::from_millis(10));
        }
        Ok(())
    }

    /// Ends the server with SIGTERM, if it is running.
    pub fn stop(&mut self) {
        self.processes.clear();
    }

    /// Starts Copra again on the same data.
    pub fn restart(&mut self, options: &Options) -> Result<()> {
        self.stop();
        let started = Instant::now();
        let (addr, process) = start_copra(self.system, self.dir.path(), options)?;
        (self.addr, self.processes, self.startup) = (addr, vec![process], started.elapsed());
        Ok(())
    }

    /// The size of the files in all the directories named `name`.
    pub fn bytes_in(&self, name: &str) -> Result<u64> {
        let mut bytes = 0;
        let mut pending = vec![(self.dir.path().to_owned(), false)];
        while let Some((dir, counts)) = pending.pop() {
            for entry in fs::read_dir(dir)? {
                let entry = entry?;
                // The server may have just removed it.
                let Ok(metadata) = entry.metadata() else { continue };
                if metadata.is_dir() {
                    pending.push((entry.path(), counts || entry.file_name() == name));
                } else if counts {
                    bytes += metadata.len();
                }
            }
        }
        Ok(bytes)
    }

    /// A connection over TCP to database `test`.
    pub fn connect(&self) -> Result<Conn> {
        Ok(Conn::new(over_tcp(self.addr).read_timeout(Some(self.timeout)))?)
    }

    /// `None` where there is no Linux `/proc`.
    pub fn usage(&self) -> Option<Usage> {
        const TICK: Duration = Duration::from_millis(10);
        let mut usage = Usage::default();
        for pid in self.pids() {
            let stat = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
            // User and system time are the twelfth and thirteenth fields after the name.
            for ticks in stat.rsplit_once(") ")?.1.split(' ').skip(11).take(2) {
                usage.cpu += TICK * ticks.parse().ok()?;
            }
            let status = fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
            let bytes = |field: &str| {
                let kib = status.split_once(field)?.1.split_whitespace().next()?;
                Some(kib.parse::<u64>().ok()? << 10)
            };
            usage.memory_bytes += bytes("VmRSS:")?;
            let peak_bytes = bytes("VmHWM:")?;
            usage.peak_memory_bytes += peak_bytes;
            usage.largest_process_bytes = usage.largest_process_bytes.max(peak_bytes);
        }
        Some(usage)
    }

    /// The server's processes and then their children, which only Linux lists.
    fn pids(&self) -> Vec<i32> {
        let pid = |process: &Process| Pid::from_child(&process.0).as_raw_nonzero().get();
        let mut pids: Vec<_> = self.processes.iter().map(pid).collect();
        let threads =
            pids.clone().into_iter().flat_map(|pid| fs::read_dir(format!("/proc/{pid}/task")));
        for thread in threads.flatten().flatten() {
            let children = fs::read_to_string(thread.path().join("children")).unwrap_or_default();
            pids.extend(children.split_whitespace().filter_map(|pid| pid.parse::<i32>().ok()));
        }
        pids
    }
}

fn start_copra(system: System, dir: &Path, options: &Options) -> Result<(SocketAddr, Process)> {
    let command: &[&str] = match system {
        System::Serve => &["serve"],
        System::Cluster => &["playground", "--kv-nodes", "3"],
        _ => bail!("{} is not Copra", system.name()),
    };
    let log = dir.join("log");
    let child = Command::new(&options.copra)
        .args(command)
        .args(["--exit-with-stdin", "--mysql-addr", ANY_PORT, "--grpc-addr", ANY_PORT])
        .arg("--data-dir")
        .arg(dir.join("data"))
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(File::create(&log)?)
        .spawn();
    let mut process = Process(child.with_context(|| options.copra.display().to_string())?);

    let mut announcement = String::new();
    let stdout = process.0.stdout.take().context("no standard output")?;
    BufReader::new(stdout).read_line(&mut announcement)?;
    let addr = announcement.split_whitespace().find_map(|word| word.strip_prefix("mysql="));
    let addr = addr.with_context(|| format!("copra did not start:\n{}", read_log(&log)))?;
    let addr: SocketAddr = addr.parse()?;
    wait_for(&mut process, &log, || Conn::new(over_tcp(addr)))?;
    Ok((addr, process))
}

fn over_tcp(addr: SocketAddr) -> OptsBuilder {
    OptsBuilder::new()
        .ip_or_hostname(Some(addr.ip().to_string()))
        .tcp_port(addr.port())
        .prefer_socket(false)
        .user(Some("root"))
        .db_name(Some("test"))
}

pub fn wait_for(
    process: &mut Process,
    log: &Path,
    connect: impl Fn() -> mysql::Result<Conn>,
) -> Result<Conn> {
    let deadline = Instant::now() + START_TIMEOUT;
    loop {
        if let Some(status) = process.0.try_wait()? {
            bail!("the server ended with {status}:\n{}", read_log(log));
        }
        match connect() {
            Ok(connection) => return Ok(connection),
            Err(error) if Instant::now() > deadline => bail!("{error}:\n{}", read_log(log)),
            Err(_) => std::thread::sleep(POLL_INTERVAL),
        }
    }
}

pub fn read_log(log: &Path) -> String {
    fs::read_to_string(log).unwrap_or_default()
}
