//! Replicas that are lost or damaged are made again, and a full disk loses nothing.

use std::fs;
use std::process::Stdio;

use super::*;

#[test]
fn a_dead_node_and_then_a_wiped_one_are_replaced() {
    let cluster = three_of(Topology { kv_nodes: 4, ..Topology::default() }, |cluster| {
        cluster.set_flags(Node::Coordinator(0), &["--replace-after", "4"]);
    });
    cluster.kill(Node::Kv(0));
    let status =
        wait_for("the loss to show", || Some(Status::of(&cluster)).filter(|s| !s.is_whole));
    assert!(status.text.contains("sound replicas"), "{}", status.text);
    cluster.restart(Node::Kv(3));
    Status::when(&cluster, "a replacement", |status| status.replicas_on(&cluster, 0) == 0);

    cluster.kill(Node::Kv(1));
    fs::remove_dir_all(cluster.data_dir(Node::Kv(1))).unwrap();
    let old = Status::of(&cluster).text;
    let old_id = old.lines().find(|line| line.contains(&cluster.addr(Node::Kv(1)).to_string()));
    let old_line_start = old_id.unwrap().split("| 127").next().unwrap();
    cluster.restart(Node::Kv(1));
    Status::when(&cluster, "the wiped node to be forgotten", |status| {
        !status.text.lines().any(|line| line.starts_with(old_line_start))
    });
    // Neither of the two that are left was there when the rows were written.
    cluster.kill(Node::Kv(2));
    assert_total(&mut cluster.connect(), 0);
}

#[test]
fn a_damaged_run_is_never_served_and_its_replica_is_rebuilt() {
    let cluster = three_of(Topology::default(), |_| {});
    cluster.connect().run("vacuum full");
    cluster.kill(Node::Kv(0));
    let mut damaged = Vec::new();
    for entry in fs::read_dir(cluster.data_dir(Node::Kv(0)).join("runs")).unwrap() {
        let path = entry.unwrap().path();
        let mut bytes = fs::read(&path).unwrap();
        // The middle of a large run is in its widest column.
        let middle = bytes.len() / 2;
        if bytes.len() > 6000 {
            bytes[middle] ^= 1;
            fs::write(&path, bytes).unwrap();
            damaged.push(path);
        }
    }
    assert!(damaged.len() as u64 >= REGIONS);
    cluster.restart(Node::Kv(0));
    let mut client = cluster.connect();
    // The node is given regions to lead, and finds the damage when it reads them.
    wait_for("a damaged run to go", || {
        assert_total(&mut client, 0);
        damaged.iter().any(|path| !path.exists()).then_some(())
    });
    Status::when(&cluster, "every replica", |_| true);
    assert_total(&mut client, 0);
}

#[test]
fn with_one_replica_a_lost_run_fails_only_its_table_until_that_is_dropped() {
    let cluster = Cluster::serve();
    let mut client = cluster.connect();
    for table in ["lost", "sound"] {
        client.run(&format!("create table {table} (id int primary key, n int)"));
        client.run(&format!("insert into {table} values (1, 1), (2, 2), (4, 4)"));
    }
    client.run("vacuum; update lost set n = 0 where id = 2");
    let run: u64 = client.value(
        "select run_id from information_schema.copra_runs where table_name = 'lost' and kind = 'run'",
    );
    cluster.kill(Node::Serve);
    let file = format!("{run:010}.parquet");
    fs::remove_file(cluster.data_dir(Node::Serve).join("kv-node/runs").join(&file)).unwrap();
    cluster.restart_all();

    let mut client = cluster.connect();
    for statement in [
        "select * from lost where id = 1",
        "select count(*) from lost",
        "select sum(n) from lost where n > 100",
        "select max(id) from lost",
        "select id from lost limit 1 offset 5",
        "insert into lost values (3, 3)",
    ] {
        let error = client.try_run(statement).expect_err(statement).to_string();
        assert!(error.contains(&file) && error.contains("is missing"), "{statement}: {error}");
    }
    client.run("insert into sound values (3, 3)");
    assert_eq!(client.value::<u64>("select sum(n) from sound"), 10);
    client.run("drop table lost; set global gc_life_time = '1s'");
    wait_for("the lost run to be forgotten", || client.try_run("vacuum full").ok());
}

#[test]
fn a_full_disk_refuses_writes_but_not_what_makes_room() {
    let cluster = Cluster::serve();
    fill(&mut cluster.connect(), "counters");
    cluster.connect().run("create table spare (id int primary key)");
    cluster.kill(Node::Serve);
    let disk = rustix::fs::statvfs(cluster.data_dir(Node::Serve)).unwrap();
    // The free space then lies between a half and the whole of the reserve.
    let reserve = (disk.f_bavail * disk.f_frsize / 2 * 3).to_string();
    cluster.set_flags(Node::Serve, &["--disk-reserve", &reserve]);
    cluster.restart_all();
    let mut client = cluster.connect();
    let refusal = client.try_run("update counters set n = 1").err().unwrap().to_string();
    assert!(refusal.contains("is full"), "{refusal}");
    assert_total(&mut client, 0);
    client.run("drop table spare");
    client.run("delete from counters where id >= 10");
    assert_eq!(client.value::<u64>("select count(*) from counters"), 10);
}

#[test]
fn a_node_whose_log_has_lost_acknowledged_writes_does_not_start() {
    let cluster = Cluster::serve();
    let mut client = cluster.connect();
    client.run("create table t (id int primary key)");
    for id in 0..20 {
        client.run(&format!("insert into t values ({id})"));
    }
    drop(client);
    assert!(cluster.terminate(Node::Serve).success());
    let data_dir = cluster.data_dir(Node::Serve);
    let log = data_dir.join("kv-node/raft/0000000000000001.raftlog");
    let mut bytes = fs::read(&log).unwrap();
    let last = bytes.iter().rposition(|byte| *byte != 0).unwrap();
    // To the log's own recovery this looks like a write that a crash tore.
    bytes[last / 2..=last].iter_mut().for_each(|byte| *byte ^= 1);
    fs::write(&log, bytes).unwrap();

    let mut serve = copra();
    serve.args(["serve", "--mysql-addr", "127.0.0.1:0", "--grpc-addr", "127.0.0.1:0"]);
    serve.arg("--data-dir").arg(data_dir).arg("--exit-with-stdin");
    let mut child = serve.stdin(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    assert!(!wait_for("the refusal", || child.try_wait().unwrap()).success());
    let message = String::from_utf8(child.wait_with_output().unwrap().stderr).unwrap();
    assert!(message.contains("the Raft log is damaged and has lost acknowledged"), "{message}");
}
