//! Starts a server in a temporary directory, and ends it when dropped.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::net::{Ipv4Addr, SocketAddr};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use mysql::prelude::Queryable;
use mysql::{Conn, OptsBuilder};
use rustix::process::{Pid, Signal};
use tempfile::TempDir;
use tokio::net::TcpSocket;

use crate::Options;

const START_TIMEOUT: Duration = Duration::from_secs(120);
const ANY_PORT: &str = "127.0.0.1:0";
/// Commits are durable by default. The buffer pool holds all the data, and the redo log is large
/// enough that a load does not wait for checkpoints.
const MYSQL_SETTINGS: [&str; 7] = [
    "--character-set-server=utf8mb4",
    "--skip-log-bin",
    "--mysqlx=OFF",
    "--performance-schema=OFF",
    "--innodb-buffer-pool-size=4G",
    "--innodb-redo-log-capacity=1G",
    "--bind-address=127.0.0.1",
];

pub struct Server {
    pub addr: SocketAddr,
    timeout: Duration,
    // Declared before the directory, so that the process ends before its files are removed.
    process: Process,
    dir: TempDir,
    /// Copra's subcommand and flags. Empty for MySQL.
    command: &'static [&'static str],
}

/// What a server and its child processes have used since they started.
#[derive(Default)]
pub struct Usage {
    pub cpu: Duration,
    pub peak_memory_bytes: u64,
    pub largest_process_bytes: u64,
}

struct Process(Child);

impl Drop for Process {
    fn drop(&mut self) {
        // A playground ends its nodes on this signal. Both calls fail only if it is gone already.
        if matches!(self.0.try_wait(), Ok(None)) {
            let _ = rustix::process::kill_process(Pid::from_child(&self.0), Signal::TERM);
            let _ = self.0.wait();
        }
    }
}

impl Server {
    pub fn copra(command: &'static [&'static str], options: &Options) -> Result<Self> {
        Self::copra_in(TempDir::new_in(&options.data_dir)?, command, options)
    }

    fn copra_in(dir: TempDir, command: &'static [&'static str], options: &Options) -> Result<Self> {
        let log = dir.path().join("log");
        let child = Command::new(&options.copra)
            .args(command)
            .args(["--exit-with-stdin", "--mysql-addr", ANY_PORT, "--grpc-addr", ANY_PORT])
            .arg("--data-dir")
            .arg(dir.path().join("data"))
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
        let timeout = Duration::from_secs(options.timeout_seconds);
        let addr: SocketAddr = addr.parse()?;
        wait_for(&mut process, &log, || Conn::new(over_tcp(addr)))?;
        Ok(Self { addr, timeout, process, dir, command })
    }

    pub fn mysql(options: &Options) -> Result<Self> {
        let dir = TempDir::new_in(&options.data_dir)?;
        let log = dir.path().join("log");
        let mysqld = || -> Result<Command> {
            let mut command = Command::new(&options.mysqld);
            // `--user` is ignored, with a warning, unless this runs as root.
            command.args(["--no-defaults", "--user=root"]);
            command.arg(format!(
                "--datadir={}",
                std::path::absolute(dir.path())?.join("data").display()
            ));
            command.stderr(File::options().create(true).append(true).open(&log)?);
            Ok(command)
        };
        let missing = || format!("cannot run {}; see --mysqld", options.mysqld.display());
        let status = mysqld()?.arg("--initialize-insecure").status().with_context(missing)?;
        ensure!(status.success(), "mysqld could not initialise:\n{}", read_log(&log));

        // MySQL cannot be told to choose a port. On Linux it can listen on one that we hold idle.
        let reservation = TcpSocket::new_v4()?;
        reservation.set_reuseaddr(true)?;
        reservation.bind((Ipv4Addr::LOCALHOST, 0).into())?;
        let addr = reservation.local_addr()?;
        let _reservation = cfg!(target_os = "linux").then_some(reservation);
        // The data directory's path may be too long for a socket's name.
        let socket_dir = TempDir::new()?;
        let socket = socket_dir.path().join("socket").display().to_string();
        let endpoints = [format!("--port={}", addr.port()), format!("--socket={socket}")];
        let mut process = Process(mysqld()?.args(MYSQL_SETTINGS).args(endpoints).spawn()?);

        // Only our server answers on this socket, and only once it has its port too.
        let local = || Conn::new(OptsBuilder::new().user(Some("root")).socket(Some(&socket)));
        wait_for(&mut process, &log, local)?.query_drop("create database test")?;
        let timeout = Duration::from_secs(options.timeout_seconds);
        Ok(Self { addr, timeout, process, dir, command: &[] })
    }

    /// Ends every process as `kill -9` does.
    pub fn kill(&self) -> Result<()> {
        // Children first: they would stop cleanly on seeing their parent gone.
        for pid in self.pids().into_iter().rev().filter_map(Pid::from_raw) {
            rustix::process::kill_process(pid, Signal::KILL)?;
        }
        Ok(())
    }

    /// Starts Copra again on the same data.
    pub fn restart(self, options: &Options) -> Result<Self> {
        drop(self.process);
        Self::copra_in(self.dir, self.command, options)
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
            let peak_kib = status.split_once("VmHWM:")?.1.split_whitespace().next()?;
            let peak_bytes = peak_kib.parse::<u64>().ok()? << 10;
            usage.peak_memory_bytes += peak_bytes;
            usage.largest_process_bytes = usage.largest_process_bytes.max(peak_bytes);
        }
        Some(usage)
    }

    /// The server's process and then its children, which only Linux lists.
    fn pids(&self) -> Vec<i32> {
        let parent = Pid::from_child(&self.process.0).as_raw_nonzero().get();
        let mut pids = vec![parent];
        for thread in fs::read_dir(format!("/proc/{parent}/task")).into_iter().flatten().flatten() {
            let children = fs::read_to_string(thread.path().join("children")).unwrap_or_default();
            pids.extend(children.split_whitespace().filter_map(|pid| pid.parse::<i32>().ok()));
        }
        pids
    }
}

fn over_tcp(addr: SocketAddr) -> OptsBuilder {
    OptsBuilder::new()
        .ip_or_hostname(Some(addr.ip().to_string()))
        .tcp_port(addr.port())
        .prefer_socket(false)
        .user(Some("root"))
        .db_name(Some("test"))
}

fn wait_for(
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
            Err(_) => std::thread::sleep(Duration::from_millis(50)),
        }
    }
}

fn read_log(log: &Path) -> String {
    fs::read_to_string(log).unwrap_or_default()
}
