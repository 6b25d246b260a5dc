//! One server process, and the ports it listens on.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::net::{Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::mpsc;

use rustix::process::{Pid, Signal};
use tokio::net::TcpSocket;

use super::{PATIENCE, wait_for};

const LOG_LINES_SHOWN: usize = 60;

/// The binary under test, without the settings of whoever runs the tests. `COPRA_BIN` names
/// another build of it.
pub fn copra() -> Command {
    let binary = std::env::var_os("COPRA_BIN").unwrap_or(env!("CARGO_BIN_EXE_copra").into());
    let mut command = Command::new(binary);
    for (name, _) in std::env::vars_os() {
        if name.to_string_lossy().starts_with("COPRA_") && name != "COPRA_LOG" {
            command.env_remove(name);
        }
    }
    command
}

/// A loopback port that the system chose, for a server that must keep its address over restarts.
pub struct Port {
    pub addr: SocketAddr,
    /// Linux lets a server listen on a port that is bound but idle, and gives it to nobody else.
    _reservation: Option<TcpSocket>,
}

impl Port {
    pub fn reserve() -> Port {
        let socket = TcpSocket::new_v4().unwrap();
        socket.set_reuseaddr(true).unwrap();
        socket.bind((Ipv4Addr::LOCALHOST, 0).into()).unwrap();
        let addr = socket.local_addr().unwrap();
        Port { addr, _reservation: cfg!(target_os = "linux").then_some(socket) }
    }
}

/// A running server. It ends when this is dropped, or when the test binary dies.
pub struct Process {
    child: Child,
    addrs: BTreeMap<String, SocketAddr>,
    log: PathBuf,
}

impl Process {
    /// Starts a server that appends to `log`, and waits for it to announce its addresses.
    pub fn start(command: &mut Command, log: &Path) -> Process {
        let stderr = File::options().create(true).append(true).open(log).unwrap();
        let mut child = command
            .arg("--exit-with-stdin")
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(stderr)
            .spawn()
            .unwrap();

        let stdout = BufReader::new(child.stdout.take().unwrap());
        let (sender, lines) = mpsc::channel();
        std::thread::spawn(move || {
            for line in stdout.lines().map_while(Result::ok) {
                // Only the first line has a reader; the rest is drained so the server never blocks.
                let _ = sender.send(line);
            }
        });

        let mut process = Process { child, addrs: BTreeMap::new(), log: log.to_owned() };
        let Ok(line) = lines.recv_timeout(PATIENCE) else {
            panic!("{command:?} did not start:\n{}", log_tail(log));
        };
        for (name, addr) in line.split(' ').filter_map(|word| word.split_once('=')) {
            process.addrs.insert(name.to_owned(), addr.parse().unwrap());
        }
        process
    }

    /// An announced address: `mysql`, `grpc`, `http` or `addr`.
    pub fn addr(&self, name: &str) -> SocketAddr {
        self.addrs[name]
    }

    pub fn signal(&self, signal: Signal) {
        rustix::process::kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    /// Fails the test if the process has ended.
    pub fn assert_running(&mut self) {
        if let Some(status) = self.child.try_wait().unwrap() {
            panic!("a server ended with {status}:\n{}", log_tail(&self.log));
        }
    }

    /// Sends SIGTERM and waits for the exit.
    pub fn terminate(mut self) -> ExitStatus {
        self.signal(Signal::TERM);
        wait_for("the server to exit", || self.child.try_wait().unwrap())
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // These fail only for a process that is already gone.
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

pub fn log_tail(log: &Path) -> String {
    let bytes = fs::read(log).unwrap_or_default();
    let text = String::from_utf8_lossy(&bytes);
    let lines: Vec<&str> = text.lines().collect();
    lines[lines.len().saturating_sub(LOG_LINES_SHOWN)..].join("\n")
}
