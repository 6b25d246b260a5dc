//! Proving that a leader still leads, for reads.
//!
//! Every heartbeat carries a [`Stamp`] that the follower echoes. A follower that hears a leader
//! promises to neither vote nor campaign for [`PROMISE_TICKS`] on its own monotonic clock, and one
//! that restarts assumes that it has just promised. So once a majority has echoed a stamp:
//!
//! - nobody else led when the stamp was made, which confirms the reads that arrived before it
//!   (ReadIndex; this uses no clock);
//! - nobody else can lead until [`LEASE_TICKS`] after it was made. The tick between the two lengths
//!   allows for clocks that run at different rates.
//!
//! A transfer's election ignores promises, and the message that starts it may be delayed without
//! bound. So a leader that has begun a transfer has no lease for the rest of its term.

use std::collections::{BTreeMap, VecDeque};

use bytes::Bytes;
use raft::ProgressTracker;
use tokio::sync::oneshot;
use tokio::time::Instant;

pub(crate) const HEARTBEAT_TICKS: usize = 2;
pub(crate) const LEASE_TICKS: u32 = 8;
pub(crate) const PROMISE_TICKS: u32 = 9;
/// An election starts after between one and two times this.
pub(crate) const ELECTION_TICKS: usize = 10;

/// Monotonic time as a number that fits an atomic.
#[derive(Clone, Copy)]
pub(crate) struct Clock(Instant);

impl Clock {
    pub fn start() -> Self {
        Self(Instant::now())
    }

    pub fn now_ns(self) -> u64 {
        self.0.elapsed().as_nanos() as u64
    }
}

/// Names a round of heartbeats. Only its sender interprets it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Stamp {
    round: u64,
    sent_ns: u64,
}

impl Stamp {
    /// What a sole voter has without asking anyone.
    const FOREVER: Self = Self { round: u64::MAX, sent_ns: u64::MAX };

    fn encode(self) -> Bytes {
        [self.round.to_be_bytes(), self.sent_ns.to_be_bytes()].concat().into()
    }

    fn decode(bytes: &[u8]) -> Option<Self> {
        let (round, sent_ns) = bytes.split_first_chunk()?;
        Some(Self {
            round: u64::from_be_bytes(*round),
            sent_ns: u64::from_be_bytes(sent_ns.try_into().ok()?),
        })
    }
}

/// The state of one term's leadership.
pub(crate) struct Lease {
    pub term: u64,
    /// A transfer has begun in this term.
    pub forfeited: bool,
    round: u64,
    echoed: BTreeMap<u64, Stamp>,
    /// Each waits for a round after the one given.
    reads: VecDeque<(u64, oneshot::Sender<u64>)>,
}

impl Lease {
    pub fn new(term: u64, leader: u64) -> Self {
        let echoed = BTreeMap::from([(leader, Stamp::FOREVER)]);
        Self { term, forfeited: false, round: 0, echoed, reads: VecDeque::new() }
    }

    /// Starts a round, and returns the context for its heartbeats.
    pub fn stamp(&mut self, now_ns: u64) -> Bytes {
        self.round += 1;
        Stamp { round: self.round, sent_ns: now_ns }.encode()
    }

    pub fn record_echo(&mut self, peer: u64, context: &[u8]) {
        if let Some(stamp) = Stamp::decode(context) {
            let newest = self.echoed.entry(peer).or_default();
            *newest = stamp.max(*newest);
        }
    }

    pub fn add_read(&mut self, reply: oneshot::Sender<u64>) {
        self.reads.push_back((self.round, reply));
    }

    pub fn has_reads(&self) -> bool {
        !self.reads.is_empty()
    }

    /// Whether `peer` has answered a round that began after that time.
    pub fn echoed_since(&self, peer: u64, time_ns: u64) -> bool {
        self.echoed.get(&peer).is_some_and(|stamp| stamp.sent_ns >= time_ns)
    }

    /// Whether a read waits for a round that has not been started.
    pub fn needs_round(&self) -> bool {
        self.reads.back().is_some_and(|(round, _)| *round == self.round)
    }

    /// Answers the reads that a majority has confirmed, and returns when the lease ends.
    pub fn settle(&mut self, members: &ProgressTracker, length_ns: u64) -> u64 {
        let has_majority = |stamp: &Stamp| {
            let peers =
                self.echoed.iter().filter(|(_, echoed)| *echoed >= stamp).map(|(peer, _)| *peer);
            members.has_quorum(&peers.collect())
        };
        let Some(newest) = self.echoed.values().copied().filter(has_majority).max() else {
            return 0;
        };
        let confirmed = self.reads.partition_point(|(round, _)| *round < newest.round);
        for (_, reply) in self.reads.drain(..confirmed) {
            let _ = reply.send(self.term);
        }
        if self.forfeited { 0 } else { newest.sent_ns.saturating_add(length_ns) }
    }
}
