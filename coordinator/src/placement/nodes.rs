//! What the KV nodes have said of themselves since this coordinator began to lead.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use copra_proto::ids::{NodeId, RegionId};
use copra_proto::placement::{Health, NodeStatus};
use tokio::time::Instant;

use super::Cluster;

/// A node that is silent for this long is down.
const SILENCE: Duration = Duration::from_secs(3);

pub(super) struct Heard {
    at: Instant,
    health: Health,
    pub zone: String,
    pub free_bytes: u64,
    damaged: BTreeSet<RegionId>,
    unused: BTreeSet<RegionId>,
}

pub(super) struct Nodes {
    listening_since: Instant,
    heard: BTreeMap<NodeId, Heard>,
}

impl Nodes {
    pub fn new(now: Instant) -> Self {
        Self { listening_since: now, heard: BTreeMap::new() }
    }

    pub fn hear(&mut self, at: Instant, status: NodeStatus) {
        let health = match status {
            NodeStatus { stopping: true, .. } => Health::Stopping,
            NodeStatus { disk_full: true, .. } => Health::DiskFull,
            _ => Health::Up,
        };
        let NodeStatus { node, zone, free_bytes, damaged, unused, .. } = status;
        let (damaged, unused) = (damaged.into_iter().collect(), unused.into_iter().collect());
        self.heard.insert(node, Heard { at, health, zone, free_bytes, damaged, unused });
    }

    pub fn get(&self, node: NodeId) -> Option<&Heard> {
        self.heard.get(&node)
    }

    fn silence(&self, cluster: Cluster, node: NodeId) -> Duration {
        cluster.now - self.get(node).map_or(self.listening_since, |heard| heard.at)
    }

    pub fn health(&self, cluster: Cluster, node: NodeId) -> Health {
        let silence = self.silence(cluster, node);
        match self.get(node) {
            Some(heard) if silence < SILENCE => heard.health,
            _ if silence >= cluster.policy.replace_after.max(SILENCE) => Health::Lost,
            _ if self.was_wiped(cluster, node) => Health::Lost,
            _ => Health::Down,
        }
    }

    /// Whether it is silent, and a younger node answers at its address.
    fn was_wiped(&self, cluster: Cluster, node: NodeId) -> bool {
        let nodes = &cluster.state.nodes;
        let Some(old) = nodes.get(&node) else { return false };
        self.silence(cluster, node) >= SILENCE
            && nodes
                .range(node..)
                .any(|(id, new)| new.addr == old.addr && self.silence(cluster, *id) < SILENCE)
    }

    /// Whether it may be given leaders and replicas.
    pub fn is_fit(&self, cluster: Cluster, node: NodeId) -> bool {
        self.health(cluster, node) == Health::Up && !cluster.state.is_draining(node)
    }

    pub fn must_be_emptied(&self, cluster: Cluster, node: NodeId) -> bool {
        self.health(cluster, node) == Health::Lost || cluster.state.is_draining(node)
    }

    pub fn has_left(&self, cluster: Cluster, node: NodeId) -> bool {
        self.was_wiped(cluster, node)
            || (cluster.state.is_draining(node) && self.health(cluster, node) == Health::Lost)
    }

    pub fn is_damaged(&self, node: NodeId, region: RegionId) -> bool {
        self.get(node).is_some_and(|heard| heard.damaged.contains(&region))
    }

    pub fn is_unused(&self, node: NodeId, region: RegionId) -> bool {
        self.get(node).is_some_and(|heard| heard.unused.contains(&region))
    }
}
