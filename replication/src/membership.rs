//! Translates a machine's list of peers into `raft`'s configurations and changes.

use copra_proto::metadata::{Peer, PeerRole};
use raft::eraftpb::{
    ConfChangeSingle, ConfChangeTransition, ConfChangeType, ConfChangeV2, ConfState,
};

fn ids(peers: &[Peer], roles: &[PeerRole]) -> Vec<u64> {
    peers.iter().filter(|peer| roles.contains(&peer.role())).map(|peer| peer.id.0).collect()
}

pub(crate) fn is_joint(peers: &[Peer]) -> bool {
    !ids(peers, &[PeerRole::IncomingVoter, PeerRole::OutgoingVoter]).is_empty()
}

/// An outgoing voter becomes a learner when the joint configuration is left.
pub(crate) fn conf_state(peers: &[Peer]) -> ConfState {
    let mut state = ConfState {
        voters: ids(peers, &[PeerRole::Voter, PeerRole::IncomingVoter]),
        learners: ids(peers, &[PeerRole::Learner]),
        ..ConfState::default()
    };
    if is_joint(peers) {
        state.voters_outgoing = ids(peers, &[PeerRole::Voter, PeerRole::OutgoingVoter]);
        state.learners_next = ids(peers, &[PeerRole::OutgoingVoter]);
    }
    state
}

/// The changes that take `raft` from `old` to `new`. `raft` refuses them if they are unsafe.
pub(crate) fn changes(old: &[Peer], new: &[Peer]) -> Vec<ConfChangeV2> {
    let will_vote = |peer: &Peer| matches!(peer.role(), PeerRole::Voter | PeerRole::IncomingVoter);
    let single = |peer: &Peer, change_type| ConfChangeSingle {
        change_type,
        node_id: peer.id.0,
        ..ConfChangeSingle::default()
    };
    let kept =
        |peer: &&Peer| old.iter().any(|was| was.id == peer.id && will_vote(was) == will_vote(peer));
    let added = new.iter().filter(|peer| !kept(peer)).map(|peer| {
        single(
            peer,
            if will_vote(peer) { ConfChangeType::AddNode } else { ConfChangeType::AddLearnerNode },
        )
    });
    let removed = old.iter().filter(|was| new.iter().all(|peer| peer.id != was.id));
    let singles: Vec<_> =
        added.chain(removed.map(|peer| single(peer, ConfChangeType::RemoveNode))).collect();

    let change = |singles: Vec<ConfChangeSingle>, transition| ConfChangeV2 {
        transition,
        changes: singles.into(),
        ..ConfChangeV2::default()
    };
    let mut steps = Vec::new();
    if is_joint(old) && old != new {
        // An empty change leaves the joint configuration.
        steps.push(ConfChangeV2::default());
    }
    if is_joint(new) && !singles.is_empty() {
        steps.push(change(singles, ConfChangeTransition::Explicit));
    } else {
        steps.extend(
            singles.into_iter().map(|single| change(vec![single], ConfChangeTransition::Auto)),
        );
    }
    steps
}

/// What to put in a membership entry so that `raft` lets it through. `raft` only checks that the
/// change is empty exactly when the configuration is joint; the machine decides the real one.
pub(crate) fn placeholder(peers: &[Peer]) -> ConfChangeV2 {
    let mut change = ConfChangeV2::default();
    if !is_joint(peers) {
        change.changes.push(ConfChangeSingle::default());
    }
    change
}
