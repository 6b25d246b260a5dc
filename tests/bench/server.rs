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
    _dir: TempDir,
}

/// What a server and its child processes have used since they started.
pub struct Usage {
    pub cpu: Duration,
    pub peak_memory_bytes: u64,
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
    pub fn copra(command: &[&str], options: &Options) -> Result<Self> {
        let dir = TempDir::new_in(&options.data_dir)?;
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
        Ok(Self { addr, timeout, process, _dir: dir })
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
        Ok(Self { addr, timeout: Duration::from_secs(options.timeout_seconds), process, _dir: dir })
    }

    /// A connection over TCP to database `test`.
    pub fn connect(&self) -> Result<Conn> {
        Ok(Conn::new(over_tcp(self.addr).read_timeout(Some(self.timeout)))?)
    }

    /// `None` where there is no Linux `/proc`.
    pub fn usage(&self) -> Option<Usage> {
        const TICK: Duration = Duration::from_millis(10);
        let mut usage = Usage { cpu: Duration::ZERO, peak_memory_bytes: 0 };
        let mut pids = vec![self.process.0.id().to_string()];
        while let Some(pid) = pids.pop() {
            let proc = Path::new("/proc").join(pid);
            let stat = fs::read_to_string(proc.join("stat")).ok()?;
            // User and system time are the twelfth and thirteenth fields after the name.
            for ticks in stat.rsplit_once(") ")?.1.split(' ').skip(11).take(2) {
                usage.cpu += TICK * ticks.parse().ok()?;
            }
            let status = fs::read_to_string(proc.join("status")).ok()?;
            let peak_kib = status.split_once("VmHWM:")?.1.split_whitespace().next()?;
            usage.peak_memory_bytes += peak_kib.parse::<u64>().ok()? << 10;
            for thread in fs::read_dir(proc.join("task")).ok()?.flatten() {
                let children =
                    fs::read_to_string(thread.path().join("children")).unwrap_or_default();
                pids.extend(children.split_whitespace().map(str::to_owned));
            }
        }
        Some(usage)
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
