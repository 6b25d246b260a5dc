//! The writes that the leader has checked, or is checking, and has not yet applied.

use std::collections::BTreeMap;
use std::sync::Arc;

use copra_proto::ids::Timestamp;
use copra_proto::kv::{Op, Prewrite};

use super::sorted::common;

/// One a transaction, so its own writes here also run one at a time.
#[derive(Default)]
pub(crate) struct Latches {
    held: BTreeMap<Timestamp, Latch>,
    taken: u64,
}

struct Latch {
    /// `None` for a call that takes no new keys.
    writes: Option<Arc<Prewrite>>,
    number: u64,
    commit_time: CommitTime,
    /// It commits merges in one phase, and is not in the log yet.
    has_merges_to_propose: bool,
    /// An entry that ends the transaction here is in the log.
    is_ending: bool,
    /// That entry waits for company.
    is_deferred: bool,
}

/// What is known of a one-phase commit's timestamp.
#[derive(Clone, Copy)]
pub(crate) enum CommitTime {
    /// So it will be above that of any reader who is here now.
    NotAskedFor,
    AskedFor,
    At(Timestamp),
}

impl Latch {
    fn one_phase_writes(&self) -> Option<&Prewrite> {
        self.writes.as_deref().filter(|writes| writes.one_phase)
    }

    fn commits_after(&self, ts: Timestamp) -> bool {
        match self.commit_time {
            CommitTime::NotAskedFor => true,
            CommitTime::AskedFor => false,
            CommitTime::At(commit_ts) => commit_ts > ts,
        }
    }
}

impl Latches {
    pub fn contains(&self, start_ts: Timestamp) -> bool {
        self.held.contains_key(&start_ts)
    }

    pub fn take(&mut self, start_ts: Timestamp, writes: Option<Arc<Prewrite>>) {
        let has_merges_to_propose = writes.as_ref().is_some_and(|writes| {
            writes.one_phase && writes.mutations.iter().any(|mutation| mutation.op() == Op::Merge)
        });
        self.taken += 1;
        let latch = Latch {
            writes,
            number: self.taken,
            commit_time: CommitTime::NotAskedFor,
            has_merges_to_propose,
            is_ending: false,
            is_deferred: false,
        };
        self.held.insert(start_ts, latch);
    }

    pub fn stamp(&mut self, start_ts: Timestamp, time: CommitTime) {
        if let Some(latch) = self.held.get_mut(&start_ts) {
            latch.commit_time = time;
        }
    }

    /// Tells whether another latch may have been waiting for this.
    pub fn note_proposed(&mut self, start_ts: Timestamp, is_ending: bool) -> bool {
        let Some(latch) = self.held.get_mut(&start_ts) else { return false };
        latch.is_ending = is_ending;
        std::mem::take(&mut latch.has_merges_to_propose)
    }

    pub fn note_deferred(&mut self, start_ts: Timestamp) {
        self.held.entry(start_ts).and_modify(|latch| latch.is_deferred = true);
    }

    pub fn deferred(&self) -> Vec<Timestamp> {
        self.held.iter().filter(|(_, latch)| latch.is_deferred).map(|(ts, _)| *ts).collect()
    }

    pub fn is_ending(&self, start_ts: Timestamp) -> bool {
        self.held.get(&start_ts).is_some_and(|latch| latch.is_ending)
    }

    pub fn release(&mut self, start_ts: Timestamp) {
        self.held.remove(&start_ts);
    }

    /// Whether the transaction must let an earlier one-phase merge into the log before it commits.
    /// A replica then never learns of an operand after a later one of the same key, unless it has
    /// seen it prewritten.
    pub fn has_earlier_merge(&self, start_ts: Timestamp) -> bool {
        let Some(ours) = self.held.get(&start_ts) else { return false };
        let earlier =
            self.held.values().filter(|l| l.has_merges_to_propose && l.number < ours.number);
        earlier.filter_map(|latch| latch.writes.as_ref()).any(|theirs| {
            ours.writes.as_ref().is_none_or(|ours| {
                common(&ours.mutations, |m| &m.key, &theirs.mutations, |m| &m.key).next().is_some()
            })
        })
    }

    pub fn writes(&self) -> impl Iterator<Item = &Prewrite> {
        self.held.values().filter_map(|latch| latch.writes.as_deref())
    }

    /// The one-phase commits that may come out at or below `ts`.
    pub fn committing_by(&self, ts: Timestamp) -> impl Iterator<Item = &Prewrite> {
        let started = self.held.range(..ts).map(|(_, latch)| latch);
        started.filter(move |latch| !latch.commits_after(ts)).filter_map(Latch::one_phase_writes)
    }

    /// Whether this leader is deciding the transaction in one phase, so that its latch says whom to stop.
    pub fn commits_alone(&self, start_ts: Timestamp) -> bool {
        self.held.get(&start_ts).and_then(Latch::one_phase_writes).is_some()
    }
}
