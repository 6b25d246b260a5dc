//! Decides where replicas and leaders belong.
//!
//! [`Placement::plan`] weighs the whole cluster and gives some regions a [`Goal`]. Whenever a
//! region's leader asks for orders, the next step is worked out afresh from the goal and the
//! region's descriptor:
//!
//! ```text
//! voters A B C   add learner D   enter joint: C out, D in   leave joint   drop learner C
//! ```
//!
//! Goals live only in this leader's memory. Its successor finds the learners and joint
//! configurations that were left behind, and tidies them before it plans anew.

mod calls;
mod goals;
mod nodes;
mod steps;
mod survey;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::time::Duration;

use copra_proto::ids::{NodeId, PeerId, RegionId};
use copra_proto::metadata::{KeyRange, Region};
use copra_proto::placement::{ClusterStatus, NodeStatus, Orders};
use tokio::time::Instant;

use self::goals::Goal;
use self::nodes::Nodes;
use self::survey::Survey;
use crate::region_map::RegionMap;
use crate::reports::Reports;
use crate::state::State;

/// How many regions one plan applies the rules to. It holds locks that heartbeats and lookups need.
const REGIONS_PER_PLAN: usize = 5000;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Policy {
    pub replicas: usize,
    /// How long a node may be silent before its replicas are replaced.
    pub replace_after: Duration,
}

/// What is known of the cluster at one moment.
#[derive(Clone, Copy)]
pub(crate) struct Cluster<'a> {
    pub state: &'a State,
    pub reports: &'a Reports,
    pub policy: Policy,
    pub now: Instant,
}

struct Pursuit {
    goal: Goal,
    deadline: Instant,
}

pub(crate) struct Placement {
    nodes: Nodes,
    pursuits: BTreeMap<RegionId, Pursuit>,
    /// Regions whose last goal timed out get no other until then, so that they hold nothing up.
    resting: BTreeMap<RegionId, Instant>,
    /// The keys whose regions have yet to have their turn.
    waiting: KeyRange,
}

impl Placement {
    pub fn new(now: Instant) -> Self {
        Self {
            nodes: Nodes::new(now),
            pursuits: BTreeMap::new(),
            resting: BTreeMap::new(),
            waiting: KeyRange::all(),
        }
    }

    /// Drops the goals that are reached or hopeless, and sets new ones.
    pub fn plan(&mut self, cluster: Cluster) {
        let mut survey = Survey::take(cluster, &self.nodes);
        self.resting.retain(|_, until| cluster.now < *until);
        self.pursuits.retain(|id, Pursuit { goal, deadline }| {
            let Some(region) = cluster.state.regions.get(*id) else { return false };
            if goal.is_over(region, &survey) {
                return false;
            }
            if cluster.now >= *deadline {
                self.resting.insert(*id, cluster.now + goals::PAUSE_AFTER_FAILURE);
                return false;
            }
            survey.anticipate(region, goal);
            true
        });
        let waiting = self.waiting.clone();
        let turn = cluster.state.regions.overlapping(&waiting).take(REGIONS_PER_PLAN);
        let mut turn: Vec<_> = turn.collect();
        // After a short turn, or the last region, comes the empty key and so the first region.
        let last = turn.get(REGIONS_PER_PLAN - 1);
        self.waiting.start = last.map(|last| last.range.end.clone()).unwrap_or_default();
        turn.retain(|region| survey.leader(region).is_some());
        // Each rule sees all of them before the next does, so that repairs get the free slots.
        for rule in goals::RULES {
            for &region in &turn {
                if !self.pursuits.contains_key(&region.id)
                    && let Some(goal) = rule(region, &survey)
                    && !self.resting.contains_key(&region.id)
                {
                    tracing::debug!(region = region.id.0, ?goal, "placing");
                    survey.anticipate(region, &goal);
                    let deadline = cluster.now + goal.patience();
                    self.pursuits.insert(region.id, Pursuit { goal, deadline });
                }
            }
        }
    }

    pub fn hear(&mut self, cluster: Cluster, mut status: NodeStatus) -> Orders {
        let (node, regions) = (status.node, &cluster.state.regions);
        let doubtful = std::mem::take(&mut status.doubtful);
        self.nodes.hear(cluster.now, status);
        let led = self.pursuits.iter().filter(|(id, _)| cluster.reports.leader(**id) == Some(node));
        let steps = led.filter_map(|(id, pursuit)| {
            steps::next(regions.get(*id)?, node, &pursuit.goal, |peer| {
                self.nodes.is_fit(cluster, peer.node) && !self.nodes.is_damaged(peer.node, *id)
            })
        });
        let obsolete = doubtful.iter().filter_map(|held| obsolete_peer(regions, held, node));
        Orders { steps: steps.collect(), obsolete: obsolete.collect() }
    }

    /// Without the coordinators, which placement does not know.
    pub fn status(&self, cluster: Cluster) -> ClusterStatus {
        let moving = self.pursuits.values().filter(|pursuit| !pursuit.goal.is_hand_over()).count();
        ClusterStatus { moving: moving as u64, ..Survey::take(cluster, &self.nodes).status() }
    }

    /// Nodes that hold nothing and will not be back.
    pub fn departed(&self, cluster: Cluster) -> Vec<NodeId> {
        let gone = cluster.state.nodes.keys().filter(|id| self.nodes.has_left(cluster, **id));
        let holds = |id| cluster.state.regions.iter().any(|region| region.peer_on(id).is_some());
        gone.copied().filter(|id| !holds(*id)).collect()
    }

    /// How many nodes other than `node` could take its replicas.
    pub fn others_in_service(&self, cluster: Cluster, node: NodeId) -> usize {
        let others = cluster.state.nodes.keys().filter(|id| **id != node);
        others.filter(|id| !self.nodes.must_be_emptied(cluster, **id)).count()
    }
}

/// The peer of `node` in `held`, if it is certain to have left its group for good. Descriptors in
/// the map are committed, and peer ids are never used again.
fn obsolete_peer(map: &RegionMap, held: &Region, node: NodeId) -> Option<PeerId> {
    let peer = held.peer_on(node)?.id;
    let is_obsolete = match map.get(held.id) {
        Some(newest) => {
            newest.version > held.version && newest.peers.iter().all(|other| other.id != peer)
        }
        // A region keeps its id at its end when it splits, so there it was absorbed.
        None => map.overlapping(&held.range).any(|other| {
            let end = &held.range.end;
            other.version > held.version
                && (held.sealed || (!end.is_empty() && other.range.contains(end)))
        }),
    };
    is_obsolete.then_some(peer)
}
