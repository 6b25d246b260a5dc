//! A coordinator's place in its group and, from the leader alone, the state of the cluster.

use copra_coordinator::{ClusterStatistics, CoordinatorStatistics};
use copra_proto::placement::Health;
use prometheus_client::metrics::gauge::ConstGauge;

use super::Page;

const STATES: [(&str, Health); 5] = [
    ("up", Health::Up),
    ("disk_full", Health::DiskFull),
    ("stopping", Health::Stopping),
    ("down", Health::Down),
    ("lost", Health::Lost),
];

impl Page {
    pub fn add_coordinator(&mut self, own: &CoordinatorStatistics) {
        let (is_leader, has_leader) = (own.cluster.is_some(), own.has_leader);
        self.gauge("copra_coordinator_is_leader", "Whether it leads", i64::from(is_leader));
        self.gauge(
            "copra_coordinator_has_leader",
            "Whether it knows who leads",
            i64::from(has_leader),
        );
        let Some(ClusterStatistics { status, leaderless_regions, history, safe_point_age }) =
            &own.cluster
        else {
            return;
        };
        let nodes = |health| status.nodes.iter().filter(|node| node.health() == health).count();
        self.family(
            "copra_cluster_kv_nodes",
            "KV nodes",
            "state",
            STATES.map(|(state, health)| (state, ConstGauge::new(nodes(health)))),
        );
        for (name, help, value) in [
            (
                "coordinators",
                "Members of the coordinators' group",
                status.coordinators.len() as u64,
            ),
            ("regions", "Regions", status.regions),
            (
                "under_replicated_regions",
                "Regions short of sound replicas",
                status.under_replicated,
            ),
            ("leaderless_regions", "Regions without a leader and a majority", *leaderless_regions),
            ("moving_regions", "Regions being moved or reclaimed", status.moving),
        ] {
            self.gauge(&format!("copra_cluster_{name}"), help, value);
        }
        self.gauge("copra_cluster_history_seconds", "gc_life_time", history.as_secs_f64());
        if let Some(age) = safe_point_age {
            let help = "How far back old row versions are being kept";
            self.gauge("copra_cluster_safe_point_age_seconds", help, age.as_secs_f64());
        }
    }
}
