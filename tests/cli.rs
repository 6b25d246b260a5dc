//! The commands, as an operator meets them.

use std::fs;
use std::io::{Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::process::{Command, Stdio};

use rustix::process::{Pid, Signal};

use crate::support::{Client, Cluster, Node, Process, Topology, copra, wait_until};

const ANY_PORT: &str = "127.0.0.1:0";
const ANY_PORTS: [&str; 4] = ["--mysql-addr", ANY_PORT, "--grpc-addr", ANY_PORT];

#[derive(Debug)]
pub struct Finished {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

pub fn finish(command: &mut Command, stdin: impl AsRef<[u8]>) -> Finished {
    let piped = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = piped.spawn().unwrap();
    // A command that fails early does not read its input.
    let _ = child.stdin.take().unwrap().write_all(stdin.as_ref());
    let output = child.wait_with_output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    Finished {
        code: output.status.code(),
        stdout: text(output.stdout),
        stderr: text(output.stderr),
    }
}

#[track_caller]
pub fn assert_fails(command: &mut Command, message: &str) {
    let finished = finish(command, "");
    assert!(finished.code == Some(1) && finished.stderr.contains(message), "{finished:#?}");
    assert_eq!(finished.stdout, "");
}

pub fn http_get(addr: SocketAddr, path: &str) -> String {
    let mut socket = TcpStream::connect(addr).unwrap();
    write!(socket, "GET {path} HTTP/1.1\r\nHost: {addr}\r\nConnection: close\r\n\r\n").unwrap();
    let mut response = String::new();
    socket.read_to_string(&mut response).unwrap();
    response
}

#[test]
fn a_port_in_use_is_reported_before_anything_is_created() {
    let occupant = TcpListener::bind(ANY_PORT).unwrap();
    let taken = occupant.local_addr().unwrap().to_string();
    let root = tempfile::tempdir().unwrap();
    let cases: [&[&str]; 6] = [
        &["serve", "--mysql-addr", &taken, "--grpc-addr", ANY_PORT],
        &["serve", "--mysql-addr", ANY_PORT, "--grpc-addr", &taken],
        &["serve", "--mysql-addr", ANY_PORT, "--grpc-addr", ANY_PORT, "--http-addr", &taken],
        &["playground", "--mysql-addr", &taken, "--grpc-addr", ANY_PORT],
        &["coordinator", "--addr", &taken],
        &["kv-node", "--addr", &taken, "--coordinator", &taken],
    ];
    for arguments in cases {
        let message = format!("cannot listen on {taken}");
        assert_fails(
            copra().args(arguments).env("COPRA_DATA_DIR", root.path().join("d")),
            &message,
        );
        assert_eq!(fs::read_dir(root.path()).unwrap().count(), 0, "{arguments:?}");
    }
}

#[test]
fn a_data_directory_serves_one_process_and_one_command() {
    let cluster = Cluster::serve();
    cluster.connect().run("create table t (id int primary key); insert into t values (7)");
    let dir = cluster.data_dir(Node::Serve);
    let coordinator = || {
        let mut command = copra();
        command.args(["coordinator", "--addr", ANY_PORT, "--data-dir"]);
        command
    };
    assert_fails(copra().arg("serve").args(ANY_PORTS).arg("--data-dir").arg(&dir), "is locked");
    assert_fails(coordinator().arg(dir.join("coordinator")), "is locked");

    assert!(cluster.terminate(Node::Serve).success());
    assert_fails(coordinator().arg(&dir), "copra serve");
    cluster.restart_all();
    assert_eq!(cluster.connect().value::<i32>("select id from t"), 7);
}

#[test]
fn the_roles_of_a_serve_directory_can_run_as_separate_processes() {
    let cluster = Cluster::serve();
    cluster.connect().run("create table t (id int primary key); insert into t values (1)");
    cluster.kill_all();

    let dir = cluster.data_dir(Node::Serve);
    let log = dir.with_extension("log");
    let stateful = |role: &str| {
        let mut command = copra();
        command.args([role, "--addr", ANY_PORT, "--data-dir"]).arg(dir.join(role));
        command
    };
    let coordinator = Process::start(stateful("coordinator").args(["--replicas", "1"]), &log);
    let found_at = ["--coordinator".to_owned(), coordinator.addr("addr").to_string()];
    let _kv_node = Process::start(stateful("kv-node").args(&found_at), &log);
    let sql_node = Process::start(copra().arg("sql-node").args(&found_at).args(ANY_PORTS), &log);

    let mut client = Client::connect(sql_node.addr("mysql")).unwrap();
    client.run("insert into t values (2)");
    assert_eq!(client.column::<i32>("select id from t order by id"), [1, 2]);
}

#[test]
fn processes_start_in_any_order_report_their_health_and_stop_cleanly() {
    let cluster = Cluster::plan(Topology { coordinators: 3, ..Topology::default() });
    let health = |node| http_get(cluster.http_addr(node), "/health");
    for node in cluster.nodes().into_iter().rev() {
        cluster.restart(node);
        if !matches!(node, Node::Coordinator(_)) {
            assert!(health(node).starts_with("HTTP/1.1 503"), "{node:?} has no coordinator yet");
        }
    }
    let mut client = cluster.connect();
    client.run("create table t (id int primary key); insert into t values (1)");
    for node in cluster.nodes() {
        wait_until("a node to be healthy", || health(node).starts_with("HTTP/1.1 200"));
    }
    let metrics = http_get(cluster.http_addr(Node::Sql(0)), "/metrics");
    assert!(metrics.contains("\ncopra_sql_requests_total "), "{metrics}");

    for node in cluster.nodes() {
        assert!(cluster.terminate(node).success(), "{node:?}");
    }
}

#[test]
fn a_coordinator_must_be_among_its_peers() {
    let root = tempfile::tempdir().unwrap();
    let other = TcpListener::bind(ANY_PORT).unwrap();
    let peers = other.local_addr().unwrap().to_string();
    let mut command = copra();
    command.args(["coordinator", "--addr", ANY_PORT, "--peers", &peers, "--data-dir"]);
    assert_fails(command.arg(root.path().join("d")), "--peers must include");
}

#[test]
fn a_stopping_server_lets_an_open_transaction_finish() {
    let cluster = Cluster::serve();
    let (mut idle, mut busy) = (cluster.connect(), cluster.connect());
    busy.run("create table t (id int primary key); begin; insert into t values (1)");
    cluster.signal(Node::Serve, Signal::TERM);
    wait_until("the idle connection to be closed", || idle.try_run("do 0").is_err());
    busy.run("commit");
    cluster.kill_all();
    cluster.restart_all();
    assert_eq!(cluster.connect().value::<i32>("select id from t"), 1);
}

#[test]
fn a_playground_keeps_its_data_and_leaves_no_process_however_it_ends() {
    let root = tempfile::tempdir().unwrap();
    for (round, signal) in [Signal::TERM, Signal::KILL].into_iter().enumerate() {
        let log = root.path().join(format!("{round}.log"));
        let mut command = copra();
        command.arg("playground").args(ANY_PORTS).arg("--data-dir").arg(root.path().join("d"));
        let playground = Process::start(command.env_remove("COPRA_LOG"), &log);

        let mut client = Client::connect(playground.addr("mysql")).unwrap();
        client.run("create table if not exists t (id int primary key)");
        client.run(&format!("insert into t values ({round})"));
        assert_eq!(client.value::<usize>("select count(*) from t"), round + 1);

        let log = fs::read_to_string(log).unwrap();
        let pid = |text: &str| Pid::from_raw(text.split(')').next()?.parse().ok()?);
        let children: Vec<Pid> = log.split("(pid ").filter_map(pid).collect();
        assert_eq!(children.len(), 5, "{log}");
        playground.signal(signal);
        wait_until("the children to end", || children.iter().all(|&child| has_ended(child)));
    }
}

/// An orphan stays listed, as a zombie, until the system's first process collects it.
fn has_ended(pid: Pid) -> bool {
    let status = fs::read_to_string(format!("/proc/{}/status", pid.as_raw_nonzero()));
    rustix::process::test_kill_process(pid).is_err()
        || status.is_ok_and(|text| text.contains("(zombie)"))
}

#[test]
fn the_demo_shows_its_plans_and_exits_without_a_terminal() {
    let demo = finish(copra().args(["demo", "--rows", "3990"]).args(ANY_PORTS), "");
    assert_eq!(demo.code, Some(0), "{demo:#?}");
    let expected = [
        "cop[kv]",
        "TableRangeScan",
        "40 rows in set (",
        "Rows matched: 100  Changed: 100  Warnings: 0",
    ];
    for text in expected {
        assert!(demo.stdout.contains(text), "no {text:?} in:\n{}", demo.stdout);
    }
}
