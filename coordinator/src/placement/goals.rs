//! The rules that give a region a goal.

use std::time::Duration;

use copra_proto::ids::{NodeId, PeerId};
use copra_proto::metadata::{Peer, PeerRole, Region};
use copra_proto::placement::{Absorb, Health};

use super::survey::{Share, Survey};

/// How many replicas may be on their way to one node.
const MAX_ARRIVING: usize = 4;
/// How many of the regions that one node leads may have a goal.
const MAX_BUSY: usize = 32;
/// Shares that differ by less than one part in this are left alone.
const TOLERANCE: u64 = 20;
pub(super) const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(5);

/// Most urgent first.
pub(super) const RULES: [fn(&Region, &Survey) -> Option<Goal>; 6] =
    [relieve_leader, repair, reclaim, spread, balance_leaders, balance_replicas];

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Goal {
    Lead(NodeId),
    /// Adds a voter, removes one, or both. With neither, it tidies up after an abandoned move.
    Move {
        to: Option<NodeId>,
        from: Option<PeerId>,
    },
    Seal,
    /// Holds only for that version of the region. After a split, a live piece lies in between.
    Absorb {
        version: u64,
        absorb: Absorb,
    },
}

impl Goal {
    pub fn is_hand_over(&self) -> bool {
        matches!(self, Self::Lead(_))
    }

    pub fn patience(&self) -> Duration {
        Duration::from_secs(if matches!(self, Self::Move { .. }) { 120 } else { 5 })
    }

    /// Whether it is reached, or no longer can be.
    pub fn is_over(&self, region: &Region, survey: &Survey) -> bool {
        let Some(leader) = survey.leader(region).filter(|_| !region.sealed) else { return true };
        let is_fit = |node| survey.share(node).is_some_and(|share| share.is_fit);
        let is_damaged = survey.nodes.is_damaged(leader.id, region.id);
        match self {
            Self::Lead(node) => leader.id == *node || !(is_fit(*node) || is_damaged),
            // It can send no snapshot, so another must lead first.
            Self::Move { .. } if is_damaged && rescuer(region, survey).is_some() => true,
            Self::Move { to: Some(to), .. } if !is_fit(*to) => true,
            Self::Move { to, from } => {
                is_tidy(region)
                    && to.is_none_or(|to| region.peer_on(to).is_some())
                    && region.peers.iter().all(|peer| Some(peer.id) != *from)
            }
            Self::Seal => !is_tidy(region),
            Self::Absorb { version, .. } => region.version != *version,
        }
    }
}

fn is_tidy(region: &Region) -> bool {
    region.peers.iter().all(|peer| peer.role() == PeerRole::Voter)
}

/// The region's leader, if it has room for another order.
fn free_leader<'a>(region: &Region, survey: &'a Survey) -> Option<&'a Share<'a>> {
    survey.leader(region).filter(|leader| leader.busy < MAX_BUSY && !region.sealed)
}

/// Of the other voters that could lead, the one that leads least.
fn successor<'a>(region: &Region, survey: &'a Survey, leader: NodeId) -> Option<&'a Share<'a>> {
    let able = region.peers.iter().filter(|peer| {
        peer.node != leader && peer.role() == PeerRole::Voter && survey.is_sound(region, peer)
    });
    let able = able.filter_map(|peer| survey.share(peer.node)).filter(|share| share.is_fit);
    able.min_by_key(|share| share.leaders)
}

/// A voter with a sound copy, even on a node that is being drained.
fn rescuer(region: &Region, survey: &Survey) -> Option<NodeId> {
    let mut voters = region.peers.iter().filter(|peer| peer.role() == PeerRole::Voter);
    voters.find(|peer| survey.is_sound(region, peer)).map(|peer| peer.node)
}

fn relieve_leader(region: &Region, survey: &Survey) -> Option<Goal> {
    let leader = free_leader(region, survey)?;
    let is_damaged = survey.nodes.is_damaged(leader.id, region.id);
    if leader.is_fit && !is_damaged {
        return None;
    }
    let successor = successor(region, survey, leader.id).map(|share| share.id);
    successor.or_else(|| rescuer(region, survey).filter(|_| is_damaged)).map(Goal::Lead)
}

/// How many of the region's replicas, other than `except`, are in `zone`.
fn neighbours(region: &Region, survey: &Survey, zone: &str, except: Option<&Peer>) -> usize {
    let others = region.peers.iter().filter(|peer| Some(*peer) != except);
    let shares = others.filter_map(|peer| survey.share(peer.node));
    shares.filter(|share| !zone.is_empty() && share.zone == zone).count()
}

/// Where a replica should go that takes the place of `from`: the least crowded zone, and there the
/// lightest node, preferably one with room for another arrival.
fn destination<'a>(
    region: &Region,
    survey: &'a Survey,
    from: Option<&Peer>,
) -> Option<&'a Share<'a>> {
    let mut best = None;
    for share in survey.fit().iter().filter(|share| region.peer_on(share.id).is_none()) {
        let rank = (neighbours(region, survey, share.zone, from), share.arriving >= MAX_ARRIVING);
        if rank == (0, false) {
            return Some(share);
        }
        if best.is_none_or(|(best, _)| rank < best) {
            best = Some((rank, share));
        }
    }
    best.map(|(_, share)| share)
}

fn move_to(to: &Share, from: Option<&Peer>) -> Option<Goal> {
    let from = from.map(|peer| peer.id);
    (to.arriving < MAX_ARRIVING).then_some(Goal::Move { to: Some(to.id), from })
}

fn repair(region: &Region, survey: &Survey) -> Option<Goal> {
    free_leader(region, survey)?;
    if !is_tidy(region) {
        return Some(Goal::Move { to: None, from: None });
    }
    let is_damaged = |peer: &&Peer| survey.nodes.is_damaged(peer.node, region.id);
    let must_go = |peer: &&Peer| {
        is_damaged(peer) || survey.share(peer.node).is_none_or(|share| share.must_be_emptied)
    };
    // A replica that still works goes last.
    let from = region.peers.iter().filter(must_go).min_by_key(|peer| survey.is_sound(region, peer));
    if from.is_none() && region.peers.len() >= survey.cluster.policy.replicas {
        return None;
    }
    if let Some(to) = destination(region, survey, from) {
        return move_to(to, from);
    }
    // With nowhere else to go, a damaged replica is removed and then made again in its place. A run
    // can be damaged in one byte, so it stays unless the others are up and one of them is sound.
    let from = region.peers.iter().find(is_damaged)?;
    let is_up = |peer: &Peer| survey.share(peer.node).is_some_and(|on| on.health == Health::Up);
    let mut others = region.peers.iter().filter(|peer| *peer != from);
    (others.clone().all(is_up) && others.any(|peer| survey.is_sound(region, peer)))
        .then_some(Goal::Move { to: None, from: Some(from.id) })
}

/// Seals a region that holds only dropped keys, or gives sealed ones to the region after them.
fn reclaim(region: &Region, survey: &Survey) -> Option<Goal> {
    let leader = free_leader(region, survey).filter(|_| is_tidy(region))?;
    if survey.nodes.is_unused(leader.id, region.id) && !region.range.end.is_empty() {
        return Some(Goal::Seal);
    }

    let (mut start, mut version) = (&region.range.start, region.version);
    for before in survey.cluster.state.regions.before(&region.range.start) {
        if !before.sealed || before.range.end != start {
            break;
        }
        (start, version) = (&before.range.start, version.max(before.version));
    }
    let absorb = Absorb { start: start.clone(), version: version + 1 };
    (absorb.start != region.range.start).then_some(Goal::Absorb { version: region.version, absorb })
}

/// Only a region whose replicas are all well is moved without need.
fn is_well(region: &Region, survey: &Survey) -> bool {
    free_leader(region, survey).is_some()
        && is_tidy(region)
        && region.peers.iter().all(|peer| survey.is_sound(region, peer))
}

fn spread(region: &Region, survey: &Survey) -> Option<Goal> {
    let crowding = |peer: &Peer| {
        let share = survey.share(peer.node)?;
        Some((neighbours(region, survey, share.zone, Some(peer)), share.weight, *peer))
    };
    let crowded = region.peers.iter().filter_map(crowding);
    let (crowd, _, from) = crowded.max_by_key(|(crowd, weight, _)| (*crowd, *weight))?;
    if crowd == 0 || !is_well(region, survey) {
        return None;
    }
    let from = Some(&from);
    let to = destination(region, survey, from)?;
    move_to(to, from).filter(|_| neighbours(region, survey, to.zone, from) < crowd)
}

fn balance_leaders(region: &Region, survey: &Survey) -> Option<Goal> {
    let leader = free_leader(region, survey).filter(|leader| leader.health == Health::Up)?;
    let to = successor(region, survey, leader.id)?;
    let is_uneven = leader.leaders > to.leaders + 1 + to.leaders / TOLERANCE;
    (is_uneven && is_tidy(region)).then_some(Goal::Lead(to.id))
}

fn balance_replicas(region: &Region, survey: &Survey) -> Option<Goal> {
    let (weight, lightest) = (survey.weight(region), survey.fit().first()?);
    // The margin keeps a region from going back and forth as its size drifts.
    let gains = |from: &Share, to: &Share| {
        from.weight > to.weight + (weight + weight / 2).max(to.weight / TOLERANCE)
    };
    let options = region.peers.iter().filter_map(|peer| {
        let from = survey.share(peer.node).filter(|from| gains(from, lightest))?;
        let to = destination(region, survey, Some(peer)).filter(|to| gains(from, to))?;
        let crowd = |share: &Share| neighbours(region, survey, share.zone, Some(peer));
        let goal = move_to(to, Some(peer)).filter(|_| crowd(to) <= crowd(from))?;
        Some((from.weight - to.weight, goal))
    });
    let (_, goal) = options.max_by_key(|(gain, _)| *gain)?;
    is_well(region, survey).then_some(goal)
}
