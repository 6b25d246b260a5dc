//! Shows from the outside that a cut stops what it names, and nothing else.

use std::thread;

use super::network::Lane;
use super::stage::Stage;
use crate::support::{Node, Topology, wait_until};

#[test]
fn a_cut_lane_carries_nothing_and_the_others_carry_on() {
    let stage = Stage::cluster(Topology { sql_nodes: 2, ..Topology::default() });
    let Some(network) = &stage.network else { return };
    let (mut cut_off, mut witness) = (stage.cluster.connect_to(0), stage.cluster.connect_to(1));
    witness
        .run("create table t (id int not null, items json) with (uniquemode=true) order by (id)");
    cut_off.run("insert into t values (1, '[0]')");
    let mut items = || witness.value::<String>("select items from t where id = 1");
    let kv_nodes = [0, 1, 2].map(Node::Kv);

    // The insert is one call. With its reply lost it takes effect, and its retry must not.
    network.cut(kv_nodes.into_iter().flat_map(|kv| Lane::bytes(kv, Node::Sql(0))));
    thread::scope(|scope| {
        let insert = scope.spawn(|| cut_off.run("insert into t values (1, '[1]')"));
        wait_until("the insert to arrive", || items() == "[0, 1]");
        assert!(!insert.is_finished(), "a reply crossed the cut");
        network.reset_cut_connections();
        network.heal();
    });
    assert_eq!(items(), "[0, 1]");

    network.cut(kv_nodes.into_iter().flat_map(|kv| Lane::bytes(Node::Sql(0), kv)));
    thread::scope(|scope| {
        let insert = scope.spawn(|| cut_off.run("insert into t values (1, '[2]')"));
        wait_until("a request to be held", || network.is_holding());
        for _ in 0..20 {
            assert_eq!(items(), "[0, 1]", "a request crossed the cut");
        }
        assert!(!insert.is_finished());
        network.heal();
    });
    assert_eq!(items(), "[0, 1, 2]");
}
