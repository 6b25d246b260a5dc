//! Spares the followers that no commit needs most of their messages and syncs.
//!
//! A majority must sync an entry, so of two followers one is enough. While a group is busy, its
//! leader sends transactions' entries at once to as many as it needs, and to the others a lull's
//! worth in one message. To Raft that is a slow network, so safety does not depend on it. The
//! followers that answer first are the ones needed: if one stalls, another overtakes it after a lull.

use std::cmp::Reverse;
use std::mem;

use raft::eraftpb::Message;
use raft::{ProgressState, ProgressTracker};

use crate::storage::entry_bytes;

/// Larger messages gain little from waiting.
const MAX_HELD_BYTES: u64 = 128 << 10;

#[derive(Default)]
pub(super) struct Spares {
    /// The followers that vote, the quickest first.
    ranking: Vec<u64>,
    /// At most one append for each follower, with its size.
    held: Vec<(Message, u64)>,
    /// When the group last proposed, and whether that followed another proposal within a lull.
    proposed_ns: Option<u64>,
    is_busy: bool,
    /// The most entries that one append of the last release had. They may still be on their way.
    released: u64,
}

impl Spares {
    /// A group that has been quiet sends to all at once, which shows again who is quickest.
    pub fn note_proposal(&mut self, now_ns: u64, lull_ns: u64) {
        let before = self.proposed_ns.replace(now_ns);
        self.is_busy = before.is_some_and(|before| now_ns < before + lull_ns);
    }

    /// Call when a follower has answered an append. Those that are level keep their order.
    pub fn rank(&mut self, leader: u64, tracker: &ProgressTracker) {
        let votes = |id: &u64| *id != leader && tracker.conf().voters().contains(*id);
        self.ranking.retain(votes);
        for (id, _) in tracker.iter().filter(|(id, _)| votes(id)) {
            if !self.ranking.contains(id) {
                self.ranking.push(*id);
                // The tracker's order is not the same in every run.
                self.ranking.sort_unstable();
            }
        }
        self.ranking.sort_by_key(|id| Reverse(tracker.get(*id).map(|peer| peer.matched)));
    }

    /// Whether appends to `follower` can wait.
    pub fn includes(&self, follower: u64, tracker: &ProgressTracker) -> bool {
        let (needed, spare) = self.ranking.split_at(self.ranking.len().div_ceil(2));
        let streams = |id: &u64| {
            let peer = tracker.get(*id);
            peer.is_some_and(|peer| peer.state == ProgressState::Replicate && !peer.is_paused())
        };
        self.is_busy && spare.contains(&follower) && needed.iter().chain([&follower]).all(streams)
    }

    /// Takes an append, and has `send` take what is to go now. Says whether anything is held back.
    pub fn pass(
        &mut self,
        mut append: Message,
        can_wait: bool,
        mut send: impl FnMut(&Message),
    ) -> bool {
        let mut bytes = append.entries.iter().map(entry_bytes).sum();
        if let Some(place) = self.held.iter().position(|(held, _)| held.to == append.to) {
            let (mut earlier, earlier_bytes) = self.held.swap_remove(place);
            let last = earlier.index + earlier.entries.len() as u64;
            if (earlier.term, last) == (append.term, append.index) {
                append.entries.into_iter().for_each(|entry| earlier.entries.push(entry));
                append = Message { commit: append.commit, ..earlier };
                bytes += earlier_bytes;
            } else {
                send(&earlier);
            }
        }
        let waits = can_wait && bytes < MAX_HELD_BYTES;
        if waits {
            self.held.push((append, bytes));
        } else {
            send(&append);
        }
        waits
    }

    pub fn release(&mut self) -> impl Iterator<Item = Message> + use<> {
        self.released = self.longest_held();
        mem::take(&mut self.held).into_iter().map(|(append, _)| append)
    }

    /// How far behind a follower may be that does all that it is asked.
    pub fn entries_held_back(&self) -> u64 {
        self.longest_held() + if self.is_busy { self.released } else { 0 }
    }

    fn longest_held(&self) -> u64 {
        self.held.iter().map(|(append, _)| append.entries.len() as u64).max().unwrap_or(0)
    }
}
