//! An idle group stops sending heartbeats.
//!
//! Its leader says so in a last one, which names the end of the log. From then on the followers
//! time their elections by the *pulse* of the leader's node: one empty batch for all its groups.
//! A proposal, or any message but such a heartbeat and its answer, wakes a replica.
//!
//! Only liveness depends on this. A resting leader's lease runs out like any other, and a read
//! then costs one round of heartbeats, which wakes nobody.

use raft::StateRole;
use raft::eraftpb::{Message, MessageType};

use super::lifecycle::Phase;
use super::{Replica, Surroundings};
use crate::StateMachine;
use crate::lease::Lease;

/// A leader rests after this long without anything to do.
const IDLE_TICKS: u32 = 20;
/// It wakes if it cannot confirm a read in this time, to find out whether it still leads.
const UNCONFIRMED_TICKS: u32 = 3;
/// It wakes this often while a follower is behind. One that was sent a snapshot in place of the split
/// that made this group does not know of the group, and so cannot stand for election.
const ABSENTEE_TICKS: u64 = 300;

pub(super) enum Rest {
    Awake {
        idle_ticks: u32,
    },
    Leading {
        unconfirmed_ticks: u32,
        /// The driver's tick at which to look for a follower that is behind.
        until: Option<u64>,
    },
    /// `since` is the driver's tick of the last heartbeat.
    Following {
        since: u64,
    },
}

impl Rest {
    pub const AWAKE: Self = Self::Awake { idle_ticks: 0 };
}

impl<M: StateMachine> Replica<M> {
    pub(super) fn wake(&mut self) {
        if matches!(self.rest, Rest::Leading { .. }) {
            // The followers get a whole period in which to show that they are there.
            self.node.raft.election_elapsed = 0;
        }
        self.rest = Rest::AWAKE;
    }

    /// What a heartbeat carries in `index`, which `raft` leaves zero.
    pub(super) fn resting_index(&self) -> u64 {
        match self.rest {
            Rest::Leading { .. } => self.node.raft.raft_log.last_index(),
            _ => 0,
        }
    }

    /// Gives a message to `raft`, and rests or wakes as it implies.
    pub(super) fn step(&mut self, message: Message, around: &Surroundings<M>) {
        let Message { msg_type, term, index, .. } = message;
        // `raft` refuses only local messages and responses from peers that have left.
        let _ = self.node.step(message);
        let raft = &self.node.raft;
        let has_all = raft.raft_log.committed == index && raft.raft_log.last_index() == index;
        match msg_type {
            MessageType::MsgHeartbeatResponse if self.is_leader() => {}
            MessageType::MsgHeartbeat
                if term == raft.term && has_all && matches!(self.phase, Phase::Running) =>
            {
                self.rest = Rest::Following { since: around.ticks };
            }
            _ => self.wake(),
        }
    }

    /// Takes the place of `raft`'s tick, if it returns true.
    pub(super) fn tick_at_rest(&mut self, around: &mut Surroundings<M>) -> bool {
        let stays = match (&mut self.rest, self.node.raft.state) {
            (Rest::Awake { idle_ticks }, StateRole::Leader) => {
                *idle_ticks = idle_ticks.saturating_add(1);
                if *idle_ticks >= IDLE_TICKS && self.is_settled(around) {
                    let raft = &self.node.raft;
                    let last = raft.raft_log.last_index();
                    let has_absentee = raft.prs().iter().any(|(_, peer)| peer.matched < last);
                    let until = has_absentee.then_some(around.ticks + ABSENTEE_TICKS);
                    self.rest = Rest::Leading { unconfirmed_ticks: 0, until };
                    self.node.ping();
                }
                return matches!(self.rest, Rest::Leading { .. });
            }
            (Rest::Leading { unconfirmed_ticks, until }, StateRole::Leader) => {
                let waiting = self.lease.as_ref().is_some_and(Lease::has_reads);
                *unconfirmed_ticks = if waiting { *unconfirmed_ticks + 1 } else { 0 };
                let others = self.peers.iter().filter(|peer| peer.id.0 != self.node.raft.id);
                around.awaiting_pulse.extend(others.map(|peer| peer.node));
                *unconfirmed_ticks < UNCONFIRMED_TICKS
                    && until.is_none_or(|until| around.ticks < until)
            }
            (&mut Rest::Following { since }, StateRole::Follower) => {
                let leader = self.node_of(self.node.raft.leader_id);
                let pulse = leader.and_then(|node| around.pulses.get(&node));
                let silence = around.ticks - pulse.map_or(since, |pulse| since.max(*pulse));
                self.node.raft.election_elapsed = silence as usize;
                self.node.raft.election_elapsed < self.election_timeout
            }
            _ => false,
        };
        if !stays {
            self.wake();
        }
        stays
    }

    /// Whether every follower that answers has the whole log. One that does not answer will stand
    /// for election when it returns, which wakes the leader. A learner would not.
    fn is_settled(&self, around: &Surroundings<M>) -> bool {
        let (raft, Some(lease)) = (&self.node.raft, &self.lease) else { return false };
        let last = raft.raft_log.last_index();
        raft.raft_log.committed == last
            && raft.lead_transferee.is_none()
            && self.snapshots_sending == 0
            && !lease.has_reads()
            && raft.prs().conf().learners().is_empty()
            && (raft.prs().iter())
                .all(|(id, progress)| progress.matched == last || !self.answers(*id, around))
    }
}
