//! The next thing that a region's leader must do to reach a goal.

use copra_proto::ids::{NodeId, PeerId};
use copra_proto::metadata::PeerRole::{IncomingVoter, Learner, OutgoingVoter, Voter};
use copra_proto::metadata::{Empty, Peer, PeerRole, Region};
use copra_proto::placement::order::Step;
use copra_proto::placement::{Order, Peers};

use super::goals::Goal;

pub(super) fn next(
    region: &Region,
    leader: NodeId,
    goal: &Goal,
    could_lead: impl Fn(&Peer) -> bool,
) -> Option<Order> {
    let step = match goal {
        _ if region.sealed => return None,
        Goal::Lead(node) if *node == leader => return None,
        Goal::Lead(node) => Step::HandOver(Peers { peers: vec![*region.peer_on(*node)?] }),
        Goal::Move { to, from } => towards(region, leader, *to, *from, could_lead)?,
        Goal::Seal => Step::Seal(Empty {}),
        Goal::Absorb { version, .. } if *version != region.version => return None,
        Goal::Absorb { absorb, .. } => Step::Absorb(absorb.clone()),
    };
    Some(Order { region: region.id, version: region.version, step: Some(step) })
}

fn towards(
    region: &Region,
    leader: NodeId,
    to: Option<NodeId>,
    from: Option<PeerId>,
    could_lead: impl Fn(&Peer) -> bool,
) -> Option<Step> {
    let peers = || region.peers.iter().copied();
    let with_roles = |role: &dyn Fn(Peer) -> PeerRole| {
        let peers = peers().map(|peer| Peer { role: i32::from(role(peer)), ..peer }).collect();
        Step::SetPeers(Peers { peers })
    };
    if region.peer_on(leader)?.role() == OutgoingVoter {
        let staying = || peers().filter(|peer| matches!(peer.role(), Voter | IncomingVoter));
        let mut peers: Vec<_> = staying().filter(could_lead).collect();
        if peers.is_empty() {
            peers.extend(staying());
        }
        return Some(Step::HandOver(Peers { peers }));
    }
    // The outgoing voter stays for one more entry. Committing that one tells a majority of the new
    // voters that the old majority is no longer needed; only then may its data go.
    if peers().any(|peer| matches!(peer.role(), IncomingVoter | OutgoingVoter)) {
        return Some(with_roles(&|peer| match peer.role() {
            Voter | IncomingVoter => Voter,
            Learner | OutgoingVoter => Learner,
        }));
    }
    let is_stray = |peer: &Peer| peer.role() == Learner && Some(peer.node) != to;
    if peers().any(|peer| is_stray(&peer)) {
        return Some(Step::SetPeers(Peers { peers: peers().filter(|p| !is_stray(p)).collect() }));
    }
    if let Some(to) = to.filter(|to| region.peer_on(*to).is_none()) {
        return Some(Step::AddLearner(to));
    }
    peers().any(|peer| peer.role() == Learner || Some(peer.id) == from).then(|| {
        with_roles(&|peer| match peer.role() {
            Learner => IncomingVoter,
            _ if Some(peer.id) == from => OutgoingVoter,
            role => role,
        })
    })
}
