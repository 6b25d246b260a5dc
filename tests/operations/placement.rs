//! Replicas and leaders follow the nodes that there are.

use std::fs;
use std::process::Output;

use super::*;

fn drain(cluster: &Cluster, kv_node: usize, flags: &[&str]) -> Output {
    let (addr, coordinators) = (cluster.addr(Node::Kv(kv_node)), cluster.coordinator_addrs());
    let arguments = ["cluster", "drain", &addr.to_string(), "--coordinator", &coordinators];
    copra().args(arguments).args(flags).output().unwrap()
}

#[test]
fn a_fourth_node_gets_its_share_and_another_is_drained_with_no_failed_statement() {
    let cluster = three_of(Topology { kv_nodes: 4, ..Topology::default() }, |_| {});
    let refusal = String::from_utf8(drain(&cluster, 0, &[]).stderr).unwrap();
    assert!(refusal.contains("add a node first"), "{refusal}");
    let added = under_load(&cluster, || {
        cluster.restart(Node::Kv(3));
        Status::when(&cluster, "a fair share", |status| {
            status.lines(&cluster, 3).pop().is_some_and(|line| {
                line.replicas >= status.regions() * 3 / 4
                    && line.leaders >= status.regions() / 4 - 1
            })
        });
        assert!(drain(&cluster, 0, &[]).status.success());
    });
    let status = Status::of(&cluster);
    assert_eq!(status.lines(&cluster, 0)[0].state, "up, drained");
    let runs = cluster.data_dir(Node::Kv(0)).join("runs");
    wait_for("the drained node's runs to go", || {
        fs::read_dir(&runs).unwrap().next().is_none().then_some(())
    });
    // What is left is the new node and one other.
    cluster.kill_all();
    [Node::Coordinator(0), Node::Kv(2), Node::Kv(3), Node::Sql(0)]
        .into_iter()
        .for_each(|node| cluster.restart(node));
    assert_total(&mut cluster.connect(), added);
}

#[test]
fn a_drained_node_takes_replicas_again_once_the_drain_is_cancelled() {
    let cluster = three_of(Topology { kv_nodes: 4, ..Topology::default() }, |_| {});
    let refusal = String::from_utf8(drain(&cluster, 3, &[]).stderr).unwrap();
    assert!(refusal.contains("no KV node has the id or address"), "{refusal}");
    cluster.restart(Node::Kv(3));
    Status::when(&cluster, "a replica on the new node", |status| {
        status.replicas_on(&cluster, 3) > 0
    });
    assert!(drain(&cluster, 3, &[]).status.success());
    assert_eq!(Status::of(&cluster).replicas_on(&cluster, 3), 0);
    assert!(drain(&cluster, 3, &["--cancel"]).status.success());
    let status = Status::when(&cluster, "its return", |status| status.replicas_on(&cluster, 3) > 0);
    assert_eq!(status.lines(&cluster, 3)[0].state, "up");
    assert_total(&mut cluster.connect(), 0);
}

#[test]
fn a_rolling_restart_fails_no_statement() {
    let cluster = three_of(Topology { coordinators: 3, ..Topology::default() }, |_| {});
    under_load(&cluster, || {
        for node in cluster.nodes().into_iter().filter(|node| !matches!(node, Node::Sql(_))) {
            Status::when(&cluster, "every replica", |_| true);
            assert!(cluster.terminate(node).success());
            cluster.restart(node);
        }
    });
}

#[test]
fn replicas_go_to_different_zones() {
    let cluster = three_of(Topology { kv_nodes: 4, ..Topology::default() }, |cluster| {
        for (node, zone) in ["east", "east", "west", "north"].into_iter().enumerate() {
            cluster.set_flags(Node::Kv(node), &["--zone", zone]);
        }
    });
    cluster.restart(Node::Kv(3));
    Status::when(&cluster, "a replica in each zone", |status| {
        [2, 3].map(|node| status.replicas_on(&cluster, node)) == [status.regions(); 2]
    });
    [0, 1].into_iter().for_each(|node| cluster.kill(Node::Kv(node)));
    under_load(&cluster, || {});
}

#[test]
fn a_serve_directory_grows_to_three_replicas() {
    let serve = Cluster::serve();
    fill(&mut serve.connect(), "counters");
    assert!(serve.terminate(Node::Serve).success());
    let cluster = Cluster::plan(Topology::default());
    for (role, node) in [("coordinator", Node::Coordinator(0)), ("kv-node", Node::Kv(0))] {
        fs::rename(serve.data_dir(Node::Serve).join(role), cluster.data_dir(node)).unwrap();
    }
    cluster.restart_all();
    let added = under_load(&cluster, || drop(Status::when(&cluster, "three replicas", |_| true)));
    cluster.kill(Node::Kv(0));
    assert_total(&mut cluster.connect(), added);
}

#[test]
fn the_regions_of_a_dropped_table_are_reclaimed() {
    let cluster = three_of(Topology::default(), |_| {});
    let mut client = cluster.connect();
    client.run("set global gc_life_time = '0s'");
    let before = Status::of(&cluster).regions();
    for _ in 0..2 {
        fill(&mut client, "passing");
        client.run("drop table passing");
    }
    fill(&mut client, "later");
    let added = under_load(&cluster, || {
        // One region is left that begins in the first table, and one that ends in the last.
        let expected = before + REGIONS;
        Status::when(&cluster, "fewer regions", |status| status.regions() <= expected);
    });
    cluster.kill_all();
    cluster.restart_all();
    assert_total(&mut cluster.connect(), added);
    assert_eq!(cluster.connect().value::<u64>("select count(*) from later"), ROWS);
}
