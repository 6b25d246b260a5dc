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
    commit_ts: Option<Timestamp>,
    /// It commits merges in one phase, and is not in the log yet.
    has_merges_to_propose: bool,
    /// An entry that ends the transaction here is in the log.
    is_ending: bool,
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
            commit_ts: None,
            has_merges_to_propose,
            is_ending: false,
        };
        self.held.insert(start_ts, latch);
    }

    /// Lets readers below a one-phase commit's timestamp pass its latch.
    pub fn stamp(&mut self, start_ts: Timestamp, commit_ts: Timestamp) {
        if let Some(latch) = self.held.get_mut(&start_ts) {
            latch.commit_ts = Some(commit_ts);
        }
    }

    /// Tells whether another latch may have been waiting for this.
    pub fn note_proposed(&mut self, start_ts: Timestamp, is_ending: bool) -> bool {
        let Some(latch) = self.held.get_mut(&start_ts) else { return false };
        latch.is_ending = is_ending;
        std::mem::take(&mut latch.has_merges_to_propose)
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
        let in_time =
            started.filter(move |latch| latch.commit_ts.is_none_or(|commit| commit <= ts));
        in_time.filter_map(|latch| latch.writes.as_deref()).filter(|writes| writes.one_phase)
    }
}
