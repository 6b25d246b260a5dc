//! Each node's share of the cluster, as it will be once the goals under way are reached.

use std::collections::HashMap;

use copra_proto::ids::NodeId;
use copra_proto::metadata::{Peer, Region};
use copra_proto::placement::{ClusterStatus, Health, NodeSummary, Shortfall};

use super::Cluster;
use super::goals::Goal;
use super::nodes::Nodes;

/// What an empty region weighs, so that small regions are spread by their number.
pub(super) const EMPTY_REGION_BYTES: u64 = 16 << 20;
const SHORTFALLS_LISTED: usize = 100;

pub(super) struct Share<'a> {
    pub id: NodeId,
    pub zone: &'a str,
    pub health: Health,
    pub is_fit: bool,
    pub must_be_emptied: bool,
    pub replicas: u64,
    pub weight: u64,
    pub leaders: u64,
    /// Replicas on their way here.
    pub arriving: usize,
    /// Regions that it leads which have a goal.
    pub busy: usize,
}

pub(super) struct Survey<'a> {
    pub cluster: Cluster<'a>,
    pub nodes: &'a Nodes,
    /// The first `fit` are the fit ones, lightest first.
    shares: Vec<Share<'a>>,
    fit: usize,
    places: HashMap<NodeId, usize>,
}

impl<'a> Survey<'a> {
    pub fn take(cluster: Cluster<'a>, nodes: &'a Nodes) -> Self {
        let share = |&id: &NodeId| Share {
            id,
            zone: nodes.get(id).map_or("", |heard| &heard.zone),
            health: nodes.health(cluster, id),
            is_fit: nodes.is_fit(cluster, id),
            must_be_emptied: nodes.must_be_emptied(cluster, id),
            replicas: 0,
            weight: 0,
            leaders: 0,
            arriving: 0,
            busy: 0,
        };
        let shares: Vec<_> = cluster.state.nodes.keys().map(share).collect();
        let fit = shares.iter().filter(|share| share.is_fit).count();
        let mut survey = Self { cluster, nodes, shares, fit, places: HashMap::new() };
        survey.sort();
        for region in cluster.state.regions.iter() {
            let weight = survey.weight(region);
            for peer in &region.peers {
                survey.change(peer.node, |share| {
                    share.replicas += 1;
                    share.weight += weight;
                });
            }
            if let Some(leader) = cluster.reports.leader(region.id) {
                survey.change(leader, |share| share.leaders += 1);
            }
        }
        survey.sort();
        survey
    }

    fn sort(&mut self) {
        self.shares.sort_by_key(|share| (!share.is_fit, share.weight, share.id));
        self.places.extend(self.shares.iter().map(|share| share.id).zip(0..));
    }

    fn change(&mut self, node: NodeId, change: impl FnOnce(&mut Share)) {
        if let Some(&place) = self.places.get(&node) {
            change(&mut self.shares[place]);
        }
    }

    pub fn share(&self, node: NodeId) -> Option<&Share<'a>> {
        self.places.get(&node).map(|place| &self.shares[*place])
    }

    /// Lightest first.
    pub fn fit(&self) -> &[Share<'a>] {
        &self.shares[..self.fit]
    }

    pub fn weight(&self, region: &Region) -> u64 {
        EMPTY_REGION_BYTES + self.cluster.reports.size_bytes(region.id)
    }

    /// The node that leads the region, if it can take orders.
    pub fn leader(&self, region: &Region) -> Option<&Share<'a>> {
        let leader = self.share(self.cluster.reports.leader(region.id)?)?;
        (!matches!(leader.health, Health::Down | Health::Lost)).then_some(leader)
    }

    /// Whether the replica runs and its data can be read.
    pub fn is_sound(&self, region: &Region, peer: &Peer) -> bool {
        self.share(peer.node).is_some_and(|share| share.health == Health::Up)
            && !self.nodes.is_damaged(peer.node, region.id)
    }

    /// Counts a goal as if it were reached.
    pub fn anticipate(&mut self, region: &Region, goal: &Goal) {
        let leader = self.cluster.reports.leader(region.id).unwrap_or_default();
        self.change(leader, |share| share.busy += 1);
        match *goal {
            Goal::Lead(node) => {
                self.change(leader, |share| share.leaders -= 1);
                self.change(node, |share| share.leaders += 1);
            }
            Goal::Move { to, from } => {
                let weight = self.weight(region);
                if let Some(to) = to {
                    let is_counted = region.peer_on(to).is_some();
                    self.change(to, |share| {
                        share.arriving += 1;
                        share.weight += if is_counted { 0 } else { weight };
                    });
                }
                if let Some(from) = region.peers.iter().find(|peer| Some(peer.id) == from) {
                    self.change(from.node, |share| share.weight -= weight);
                }
                self.sort();
            }
            Goal::Seal | Goal::Absorb { .. } => {}
        }
    }

    pub fn status(&self) -> ClusterStatus {
        let Cluster { state, policy, .. } = self.cluster;
        let mut status = ClusterStatus {
            replicas: policy.replicas as u32,
            safe_point: state.header.safe_point,
            ..ClusterStatus::default()
        };
        for region in state.regions.iter() {
            status.regions += 1;
            let sound = region.voters().filter(|peer| self.is_sound(region, peer)).count();
            if sound < policy.replicas && !region.sealed {
                status.under_replicated += 1;
                if status.shortfalls.len() < SHORTFALLS_LISTED {
                    let (region, sound_voters) = (region.clone(), sound as u32);
                    status.shortfalls.push(Shortfall { region, sound_voters });
                }
            }
        }
        for (node, share) in state.nodes.values().filter_map(|n| Some((n, self.share(n.id)?))) {
            status.nodes.push(NodeSummary {
                node: node.clone(),
                zone: share.zone.to_owned(),
                health: share.health.into(),
                draining: state.is_draining(node.id),
                replicas: share.replicas,
                leaders: share.leaders,
                size_bytes: share.weight - share.replicas * EMPTY_REGION_BYTES,
                free_bytes: self.nodes.get(node.id).map_or(0, |heard| heard.free_bytes),
            });
        }
        status
    }
}
