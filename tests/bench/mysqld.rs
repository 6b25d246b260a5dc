//! Starts MySQL, alone or as a replication group.

use std::fs::{self, File};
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
const IN_A_GROUP: [&str; 7] = [
    "--gtid-mode=ON",
    "--enforce-gtid-consistency=ON",
    "--report-host=127.0.0.1",
    "--plugin-load-add=group_replication.so",
    "--group-replication-group-name=c0a7c0a7-0000-4000-8000-000000000001",
    "--group-replication-ip-allowlist=127.0.0.1/32",
    "--group-replication-start-on-boot=OFF",
];
const JOIN_TIMEOUT: Duration = Duration::from_secs(120);

/// Returns the members' addresses. The first takes the writes, and has a database `test`.
pub fn start(
    members: usize,
    dir: &Path,
    options: &Options,
) -> Result<(Vec<SocketAddr>, Vec<Process>)> {
    let dir = std::path::absolute(dir)?;
    let log_of = |member: usize| dir.join(format!("{member}.log"));
    let mysqld = |member: usize| -> Result<Command> {
        let mut command = Command::new(&options.mysqld);
        let data = dir.join(member.to_string());
        // `--user` is ignored, with a warning, unless this runs as root.
        command.args(["--no-defaults", "--user=root", &format!("--datadir={}", data.display())]);
        command.stderr(File::options().create(true).append(true).open(log_of(member))?);
        Ok(command)
    };
    let missing = || format!("cannot run {}; see --mysqld", options.mysqld.display());
    let status = mysqld(0)?.arg("--initialize-insecure").status().with_context(missing)?;
    ensure!(status.success(), "mysqld could not initialise:\n{}", read_log(&log_of(0)));
    for member in 1..members {
        copy_data(&dir.join("0"), &dir.join(member.to_string()))?;
    }

    let (mut addrs, mut processes, mut sessions) = (Vec::new(), Vec::new(), Vec::new());
    let mut first_group_addr = None;
    for member in 0..members {
        let log = log_of(member);
        let ((addr, _held), (group_addr, _held_too)) = (reserve_port()?, reserve_port()?);
        // The data directory's path may be too long for a socket's name.
        let socket_dir = TempDir::new()?;
        let socket = socket_dir.path().join("socket").display().to_string();
        let mut command = mysqld(member)?;
        command
            .args(SETTINGS)
            .args([format!("--port={}", addr.port()), format!("--socket={socket}")]);
        let seed = *first_group_addr.get_or_insert(group_addr);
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
        addrs.push(addr);
        sessions.push(db);
    }
    let (primary, secondaries) = sessions.split_first_mut().context("no member")?;
    primary.query_drop("create database test")?;
    // The others refuse connections to a database that they do not have yet.
    for secondary in secondaries {
        catch_up(primary, secondary, JOIN_TIMEOUT)?;
    }
    Ok((addrs, processes))
}

/// Waits until `secondary` has applied all that `primary` has committed.
pub fn catch_up(primary: &mut Conn, secondary: &mut Conn, timeout: Duration) -> Result<()> {
    let committed: Option<String> = primary.query_first("select @@global.gtid_executed")?;
    let timed_out: Option<u8> = secondary
        .exec_first("select wait_for_executed_gtid_set(?, ?)", (committed, timeout.as_secs()))?;
    ensure!(timed_out == Some(0), "a member of the group has fallen behind");
    Ok(())
}

/// Copies a new data directory, but for the server's identity, which it then makes anew.
fn copy_data(from: &Path, to: &Path) -> Result<()> {
    fs::create_dir(to)?;
    for entry in fs::read_dir(from)? {
        let entry = entry?;
        if entry.file_type()?.is_dir() {
            copy_data(&entry.path(), &to.join(entry.file_name()))?;
        } else if entry.file_name() != "auto.cnf" {
            fs::copy(entry.path(), to.join(entry.file_name()))?;
        }
    }
    Ok(())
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
