//! Connects placement to the coordinator's requests and to Raft.

use copra_proto::coordinator::refusal::Reason;
use copra_proto::metadata::{Empty, Node};
use copra_proto::placement::{ClusterStatus, Drain, NodeStatus, Orders};
use tokio::time::Instant;

use super::{Cluster, Placement, Policy};
use crate::service::Service;
use crate::state::Command;

impl Service {
    fn with_placement<T>(&self, work: impl FnOnce(&mut Placement, Cluster) -> T) -> T {
        let (state, reports) = (self.core.state.read(), self.core.reports.lock());
        let policy =
            Policy { replicas: self.config.replicas, replace_after: self.config.replace_after };
        let mut placement = self.core.placement.lock();
        work(
            &mut placement,
            Cluster { state: &state, reports: &reports, policy, now: Instant::now() },
        )
    }

    pub(crate) fn hear_status(&self, status: NodeStatus) -> Orders {
        self.with_placement(|placement, cluster| placement.hear(cluster, status))
    }

    pub(crate) async fn place(&self, term: u64) -> Result<(), Reason> {
        let departed = self.with_placement(|placement, cluster| {
            placement.plan(cluster);
            placement.departed(cluster)
        });
        for node in departed {
            self.propose(term, Command::ForgetNode(node)).await?;
        }
        Ok(())
    }

    pub(crate) async fn drain(&self, term: u64, drain: Drain) -> Result<Empty, Reason> {
        self.with_placement(|placement, cluster| {
            let (node, needed) = (drain.node, cluster.policy.replicas);
            let others = placement.others_in_service(cluster, node);
            if !cluster.state.nodes.contains_key(&node) {
                Err(Reason::Invalid(format!("there is no KV node {node}")))
            } else if others < needed && !drain.cancel {
                Err(Reason::Invalid(format!(
                    "{needed} replicas need {needed} other KV nodes, and there are {others}; \
                     add a node first"
                )))
            } else {
                Ok(())
            }
        })?;
        self.propose(term, Command::Drain(drain)).await.map(|_| Empty {})
    }

    pub(crate) fn describe_cluster(&self) -> ClusterStatus {
        self.with_placement(|placement, cluster| {
            let addresses = self.core.addresses.read();
            let locate = |node: &Node| Node {
                id: node.id,
                addr: addresses.get(&node.id).unwrap_or(&node.addr).clone(),
            };
            ClusterStatus {
                coordinators: cluster.state.header.members.iter().map(locate).collect(),
                leader: self.group.leader().map(|peer| peer.node).unwrap_or_default(),
                ..placement.status(cluster)
            }
        })
    }
}
