//! Readiness, and the cluster's metrics, as nodes come and go.

use super::{get, scrape};
use crate::support::{Cluster, Node, Topology, wait_until};

#[test]
fn each_node_says_why_it_is_not_ready_and_the_coordinator_counts_the_damage() {
    let cluster = Cluster::plan(Topology { coordinators: 2, ..Topology::default() });
    let wait_for_answer = |node, status, reason: &str| {
        wait_until(&format!("{node:?} to say {reason}"), || {
            assert_eq!(get(&cluster, node, "/live").0, 200);
            let answer = get(&cluster, node, "/ready");
            answer.0 == status && answer.1.contains(reason)
        })
    };
    let coordinators = [Node::Coordinator(0), Node::Coordinator(1)];
    let wait_for_figures = |figures: &[(&str, f64)]| {
        wait_until(&format!("{figures:?}"), || {
            coordinators.iter().any(|&node| {
                let series = scrape(&cluster, node);
                figures.iter().all(|(name, value)| series.get(*name) == Some(value))
            })
        })
    };
    const UP: &str = r#"copra_cluster_kv_nodes{state="up"}"#;
    const DOWN: &str = r#"copra_cluster_kv_nodes{state="down"}"#;
    const SHORT: &str = "copra_cluster_under_replicated_regions";
    const LEADERLESS: &str = "copra_cluster_leaderless_regions";

    for node in [Node::Sql(0), Node::Kv(0), coordinators[0]] {
        cluster.restart(node);
    }
    wait_for_answer(Node::Sql(0), 503, "waiting for a coordinator");
    wait_for_answer(Node::Kv(0), 503, "waiting for a coordinator");
    wait_for_answer(coordinators[0], 503, "has not found the other coordinators");

    cluster.restart_all();
    for node in cluster.nodes() {
        wait_for_answer(node, 200, "ok");
    }
    wait_for_figures(&[(UP, 3.0), (SHORT, 0.0), (LEADERLESS, 0.0), ("copra_cluster_regions", 1.0)]);
    wait_until("one KV node to lead the region", || {
        let leaders = (0..3).map(|kv| scrape(&cluster, Node::Kv(kv))["copra_kv_leaders"]);
        leaders.sum::<f64>() == 1.0
    });
    let leader_changes =
        scrape(&cluster, Node::Kv(0))[r#"copra_raft_leader_changes_total{log="kv"}"#];
    assert!(leader_changes >= 1.0);

    cluster.kill(Node::Kv(2));
    wait_for_figures(&[(UP, 2.0), (DOWN, 1.0), (SHORT, 1.0), (LEADERLESS, 0.0)]);
    cluster.kill(Node::Kv(1));
    wait_for_figures(&[(DOWN, 2.0), (LEADERLESS, 1.0)]);
    wait_for_answer(Node::Kv(0), 503, "1 of its replicas know no leader");

    cluster.kill(coordinators[1]);
    wait_for_answer(coordinators[0], 503, "no coordinator leads");
    wait_for_answer(Node::Sql(0), 503, "no leading coordinator answers");
    assert_eq!(get(&cluster, Node::Sql(0), "/health").0, 200);
    assert_eq!(scrape(&cluster, coordinators[0])["copra_coordinator_is_leader"], 0.0);

    cluster.restart_all();
    for node in cluster.nodes() {
        wait_for_answer(node, 200, "ok");
    }
}
