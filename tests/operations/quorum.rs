//! Without a majority a statement gives up and says why, and it works again once the majority is back.

use super::*;
use crate::support::error_code;

const UNAVAILABLE: u16 = 9001;

fn assert_gives_up(topology: Topology, lost: [Node; 2], cause: &str) {
    let cluster = Cluster::start(topology);
    let mut client = cluster.connect();
    client.run("create table t (id int primary key, n int); insert into t values (1, 0)");
    lost.iter().for_each(|node| cluster.kill(*node));
    // A leader's lease outlasts its followers for a moment.
    let error = wait_for("a statement to fail", || client.try_run("select sum(n) from t").err());
    assert_eq!(error_code(&error), Some(UNAVAILABLE), "{error}");
    assert!(error.to_string().contains(cause), "{error}");
    cluster.restart_all();
    client.run("update t set n = n + 1");
    assert_eq!(client.value::<u64>("select sum(n) from t"), 1);
}

#[test]
fn without_most_replicas_of_a_region() {
    let lost = [Node::Kv(0), Node::Kv(1)];
    assert_gives_up(Topology::default(), lost, "a majority of its replicas may be down");
}

#[test]
fn without_most_coordinators() {
    let topology = Topology { coordinators: 3, ..Topology::default() };
    let lost = [Node::Coordinator(0), Node::Coordinator(1)];
    assert_gives_up(topology, lost, "no coordinator leads; a majority of them may be down");
}
