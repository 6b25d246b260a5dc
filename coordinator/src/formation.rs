//! How coordinators come to form one group, and how later ones get in.
//!
//! A coordinator with a new data directory draws a random id and stores it before it talks to
//! anyone. It then asks every peer for its roster. If one already belongs to a cluster, that is the
//! cluster. Otherwise, once all have answered, their ids are the *founders*, and the cluster's id
//! is derived from those, so that each arrives at the same one on its own.
//!
//! A wiped coordinator has a new id and is no founder. Its former self's votes and log are never
//! counted as its own: like one started with `--join`, it asks the leader to add it, as a learner
//! first, in place of the member that had its address.

use std::collections::BTreeSet;

use copra_proto::ids::{ClusterId, NodeId};
use copra_proto::metadata::Node;
use copra_proto::raft::Roster;

use crate::state::Members;

/// The cluster that a new coordinator belongs to.
#[derive(Debug, PartialEq)]
pub(crate) struct Founding {
    pub cluster: ClusterId,
    pub founders: Vec<Node>,
}

impl Founding {
    pub fn by(mut founders: Vec<Node>) -> Self {
        founders.sort_by_key(|founder| founder.id);
        // The ids are random already. Zero stands for no cluster.
        let sum = founders.iter().fold(0, |sum: u64, founder| sum.wrapping_add(founder.id.0));
        Self { cluster: ClusterId(sum.max(1)), founders }
    }
}

/// Why a new coordinator cannot settle on a cluster yet.
#[derive(Debug, PartialEq, thiserror::Error)]
pub(crate) enum Undecided {
    #[error("waiting for coordinator {0}")]
    Silent(String),
    #[error("waiting for the coordinator to join to be part of a cluster")]
    NothingToJoin,
    #[error("coordinators {0} and {1} belong to different clusters")]
    TwoClusters(String, String),
    #[error("coordinator {0} was given another list of peers")]
    OtherPeers(String),
    #[error("the list of peers must name each coordinator once, this one included")]
    BadList,
}

/// Decides from each peer's answer, if it gave one. Only `may_found` allows a new cluster.
pub(crate) fn decide(
    me: NodeId,
    answers: &[(String, Option<Roster>)],
    may_found: bool,
) -> Result<Founding, Undecided> {
    let answered = answers.iter().filter_map(|(addr, roster)| Some((addr, roster.as_ref()?)));
    let mut formed = answered.filter(|(_, roster)| roster.cluster != ClusterId::default());
    if let Some((addr, roster)) = formed.next() {
        return match formed.find(|(_, other)| other.cluster != roster.cluster) {
            Some((other, _)) => Err(Undecided::TwoClusters(addr.clone(), other.clone())),
            None => Ok(Founding { cluster: roster.cluster, founders: roster.founders.clone() }),
        };
    }
    if !may_found {
        return Err(Undecided::NothingToJoin);
    }
    let mut founders = Vec::new();
    for (addr, roster) in answers {
        let roster = roster.as_ref().ok_or_else(|| Undecided::Silent(addr.clone()))?;
        if roster.members.len() != answers.len() {
            return Err(Undecided::OtherPeers(addr.clone()));
        }
        founders.push(Node { id: roster.id, addr: addr.clone() });
    }
    let ids: BTreeSet<_> = founders.iter().map(|founder| founder.id).collect();
    if ids.len() != founders.len() || !ids.contains(&me) {
        return Err(Undecided::BadList);
    }
    Ok(Founding::by(founders))
}

/// The next single change on the way to making `joiner` a voter, if one is due. `displaced` is the
/// member whose address the joiner now has.
pub(crate) fn next_step(
    members: &Members,
    joiner: &Node,
    displaced: Option<NodeId>,
    caught_up: bool,
) -> Option<Members> {
    let mut next = members.clone();
    if let Some(displaced) = displaced {
        next.voters.retain(|member| member.id != displaced);
        next.learners.retain(|member| member.id != displaced);
    } else if members.iter().all(|member| member.id != joiner.id) {
        next.learners.push(joiner.clone());
    } else if caught_up {
        next.voters.extend(next.learners.extract_if(.., |member| member.id == joiner.id));
    }
    (next != *members).then_some(next)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn answer(addr: &str, id: u64, cluster: u64) -> (String, Option<Roster>) {
        let members = vec![Node::default(); 2];
        let roster =
            Roster { id: NodeId(id), cluster: ClusterId(cluster), founders: Vec::new(), members };
        (addr.to_owned(), Some(roster))
    }

    #[test]
    fn founders_agree_whatever_the_order_of_their_lists() {
        let first = decide(NodeId(1), &[answer("a", 1, 0), answer("b", 2, 0)], true).unwrap();
        assert_eq!(decide(NodeId(2), &[answer("b", 2, 0), answer("a", 1, 0)], true), Ok(first));
    }

    #[test]
    fn no_cluster_is_founded_while_a_peer_might_belong_to_one() {
        let decide = |other| {
            decide(NodeId(1), &[answer("a", 1, 0), other], true).map(|founding| founding.cluster)
        };
        assert_eq!(decide(("b".to_owned(), None)), Err(Undecided::Silent("b".to_owned())));
        assert_eq!(decide(answer("b", 2, 77)), Ok(ClusterId(77)));
        assert_eq!(decide(answer("b", 1, 0)), Err(Undecided::BadList));
    }

    #[test]
    fn peers_of_two_clusters_are_refused() {
        let verdict = decide(NodeId(1), &[answer("b", 2, 77), answer("c", 3, 78)], true);
        assert_eq!(verdict, Err(Undecided::TwoClusters("b".to_owned(), "c".to_owned())));
    }
}
