//! What a coordinator tells its operator, read from its state when asked for.

use std::collections::BTreeSet;
use std::time::Duration;

use copra_proto::ids::Timestamp;
use copra_proto::metadata::Region;
use copra_proto::placement::{ClusterStatus, Health};
use copra_replication::RaftStatistics;

use crate::service::Service;

#[derive(Clone, Debug, Default)]
pub struct CoordinatorStatistics {
    pub has_leader: bool,
    /// Only the leader knows.
    pub cluster: Option<ClusterStatistics>,
    pub raft: RaftStatistics,
}

#[derive(Clone, Debug)]
pub struct ClusterStatistics {
    pub status: ClusterStatus,
    /// Those whose last known leader is silent, or most of whose voters are.
    pub leaderless_regions: u64,
    /// How far back reads stay possible, at least.
    pub history: Duration,
    /// `None` until the safe point has first moved.
    pub safe_point_age: Option<Duration>,
}

impl Service {
    pub(crate) fn statistics(&self, raft: RaftStatistics) -> CoordinatorStatistics {
        CoordinatorStatistics {
            has_leader: self.group.leader().is_some(),
            cluster: self.group.leading_term().map(|_| self.cluster_statistics()),
            raft,
        }
    }

    fn cluster_statistics(&self) -> ClusterStatistics {
        let status = self.describe_cluster();
        let answering: BTreeSet<_> = (status.nodes.iter())
            .filter(|summary| !matches!(summary.health(), Health::Down | Health::Lost))
            .map(|summary| summary.node.id)
            .collect();
        let leaderless_regions = {
            let (state, reports) = (self.core.state.read(), self.core.reports.lock());
            let is_led = |region: &Region| {
                let present = region.voters().filter(|peer| answering.contains(&peer.node));
                reports.leader(region.id).is_some_and(|leader| answering.contains(&leader))
                    && 2 * present.count() > region.voters().count()
            };
            state.regions.iter().filter(|region| !region.sealed && !is_led(region)).count() as u64
        };
        let age_ms = self.core.env.wall_ms().saturating_sub(status.safe_point.physical_ms());
        ClusterStatistics {
            leaderless_regions,
            history: self.history(),
            safe_point_age: (status.safe_point > Timestamp::ZERO)
                .then(|| Duration::from_millis(age_ms)),
            status,
        }
    }
}
