//! Starts MySQL, alone or as a replication group.

use std::fs::File;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use mysql::prelude::Queryable;
use mysql::{Conn, OptsBuilder};
use tempfile::TempDir;
use tokio::net::TcpSocket;

use crate::Options;
use crate::server::{Process, read_log, wait_for};

/// Commits are durable by default. The buffer pool holds all the data, and the redo log is large
/// enough that a load does not wait for checkpoints.
const SETTINGS: [&str; 5] = [
    "--character-set-server=utf8mb4",
    "--mysqlx=OFF",
    "--innodb-buffer-pool-size=4G",
    "--innodb-redo-log-capacity=1G",
    "--bind-address=127.0.0.1",
];
const ALONE: [&str; 2] = ["--skip-log-bin", "--performance-schema=OFF"];
/// A group needs the binary log, and shows its members in the performance schema.
const IN_A_GROUP: [&str; 6] = [
    "--gtid-mode=ON",
    "--enforce-gtid-consistency=ON",
    "--report-host=127.0.0.1",
    "--plugin-load-add=group_replication.so",
    "--group-replication-group-name=c0a7c0a7-0000-4000-8000-000000000001",
    "--group-replication-start-on-boot=OFF",
];
const JOIN_TIMEOUT: Duration = Duration::from_secs(60);

/// Returns the address of the first member, which has a database `test`.
pub fn start(members: usize, dir: &Path, options: &Options) -> Result<(SocketAddr, Vec<Process>)> {
    let (mut processes, mut first) = (Vec::new(), None);
    for member in 0..members {
        let data = std::path::absolute(dir)?.join(member.to_string());
        let log = data.with_extension("log");
        let mysqld = || -> Result<Command> {
            let mut command = Command::new(&options.mysqld);
            // `--user` is ignored, with a warning, unless this runs as root.
            command.args([
                "--no-defaults",
                "--user=root",
                &format!("--datadir={}", data.display()),
            ]);
            command.stderr(File::options().create(true).append(true).open(&log)?);
            Ok(command)
        };
        let missing = || format!("cannot run {}; see --mysqld", options.mysqld.display());
        let status = mysqld()?.arg("--initialize-insecure").status().with_context(missing)?;
        ensure!(status.success(), "mysqld could not initialise:\n{}", read_log(&log));

        let ((addr, _held), (group_addr, _held_too)) = (reserve_port()?, reserve_port()?);
        // The data directory's path may be too long for a socket's name.
        let socket_dir = TempDir::new()?;
        let socket = socket_dir.path().join("socket").display().to_string();
        let mut command = mysqld()?;
        command
            .args(SETTINGS)
            .args([format!("--port={}", addr.port()), format!("--socket={socket}")]);
        let seed = first.as_ref().map_or(group_addr, |(_, seed, _)| *seed);
        match members {
            1 => command.args(ALONE),
            _ => command.args(IN_A_GROUP).args([
                format!("--server-id={}", member + 1),
                format!("--group-replication-local-address={group_addr}"),
                format!("--group-replication-group-seeds={seed}"),
            ]),
        };
        let mut process = Process(command.spawn()?);

        // Only our server answers on this socket, and only once it has its port too.
        let local = || Conn::new(OptsBuilder::new().user(Some("root")).socket(Some(&socket)));
        let mut db = wait_for(&mut process, &log, local)?;
        if members > 1 {
            join(&mut db, member).with_context(|| read_log(&log))?;
        }
        processes.push(process);
        first.get_or_insert((addr, group_addr, db));
    }
    let (addr, _, mut db) = first.context("no member")?;
    db.query_drop("create database test")?;
    Ok((addr, processes))
}

/// MySQL cannot be told to choose a port. On Linux it can listen on one that we hold idle.
fn reserve_port() -> Result<(SocketAddr, Option<TcpSocket>)> {
    let socket = TcpSocket::new_v4()?;
    socket.set_reuseaddr(true)?;
    socket.bind((Ipv4Addr::LOCALHOST, 0).into())?;
    Ok((socket.local_addr()?, cfg!(target_os = "linux").then_some(socket)))
}

fn join(db: &mut Conn, member: usize) -> Result<()> {
    db.query_drop(format!("set global group_replication_bootstrap_group = {}", member == 0))?;
    db.query_drop("start group_replication user = 'root'")?;
    let online = "select count(*) from performance_schema.replication_group_members \
        where member_state = 'ONLINE'";
    let deadline = Instant::now() + JOIN_TIMEOUT;
    while db.query_first(online)? != Some(member + 1) {
        ensure!(Instant::now() < deadline, "member {member} did not come online");
        std::thread::sleep(Duration::from_millis(100));
    }
    Ok(())
}
