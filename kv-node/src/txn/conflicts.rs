//! Finds what stands in the way of a read or a write.
//!
//! Latches and prewrites are kept as one sorted list a transaction, not one entry a key: there are
//! only as many as transactions committing at once, and a large one costs nothing to add or remove.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use copra_proto::ids::Timestamp;
use copra_proto::kv::{Mutation, Op, Prewrite};
use copra_proto::metadata::{Holder, KeyRange};

use super::ledger::{Ledger, holder};
use super::row_locks::RowLocks;

/// All of a replica's transaction state.
#[derive(Default)]
pub(crate) struct Transactions {
    pub ledger: Ledger,
    pub row_locks: RowLocks,
    /// One a transaction, so its own writes here also run one at a time.
    latches: BTreeMap<Timestamp, Latch>,
}

struct Latch {
    /// `None` for a commit, rollback or status check, which take no new keys.
    prewrite: Option<Arc<Prewrite>>,
    commit_ts: Option<Timestamp>,
}

#[derive(Debug, PartialEq)]
pub(crate) enum Obstacle {
    /// Passes without anyone's help: a latch, or a free key that an older waiter is about to take.
    Passing,
    Held(Holder),
}

/// What a reader is after, in ascending order.
#[derive(Clone, Copy)]
pub(crate) enum Wanted<'a> {
    Keys(&'a [Bytes]),
    Ranges(&'a [KeyRange]),
}

impl Transactions {
    pub fn new(ledger: Ledger, row_locks: RowLocks) -> Self {
        Self { ledger, row_locks, latches: BTreeMap::new() }
    }

    pub fn is_latched(&self, start_ts: Timestamp) -> bool {
        self.latches.contains_key(&start_ts)
    }

    pub fn latch(&mut self, start_ts: Timestamp, prewrite: Option<Arc<Prewrite>>) {
        self.latches.insert(start_ts, Latch { prewrite, commit_ts: None });
    }

    /// Lets readers below a one-phase commit's timestamp pass its latch.
    pub fn stamp_latch(&mut self, start_ts: Timestamp, commit_ts: Timestamp) {
        if let Some(latch) = self.latches.get_mut(&start_ts) {
            latch.commit_ts = Some(commit_ts);
        }
    }

    pub fn unlatch(&mut self, start_ts: Timestamp) {
        self.latches.remove(&start_ts);
    }

    /// Something that may yet turn into a version that a read at `ts` has to see.
    pub fn read_obstacle(&self, ts: Timestamp, wanted: Wanted) -> Option<Obstacle> {
        for prewrite in self.ledger.prewrites().take_while(|prewrite| prewrite.start_ts < ts) {
            if let Some(key) = wanted.written_by(prewrite) {
                return Some(Obstacle::Held(holder(prewrite, key)));
            }
        }
        let mut earlier = self.latches.range(..ts).map(|(_, latch)| latch);
        let in_the_way = earlier.any(|latch| {
            let may_commit_below = latch.commit_ts.is_none_or(|commit_ts| commit_ts <= ts);
            let committing = latch.prewrite.as_ref().filter(|prewrite| prewrite.one_phase);
            may_commit_below && committing.is_some_and(|commit| wanted.written_by(commit).is_some())
        });
        in_the_way.then_some(Obstacle::Passing)
    }

    /// The first of the sorted items that the transaction may not lock or write now, and why.
    pub fn write_obstacle<T>(
        &self,
        start_ts: Timestamp,
        mut items: &[T],
        key: impl Fn(&T) -> &Bytes + Copy,
    ) -> Option<(usize, Obstacle)> {
        // Each search only looks before the best find so far. A transaction that is committing also
        // holds row locks; what is found first says more about it.
        let mut found = None;
        let others = |prewrite: &&Prewrite| prewrite.start_ts != start_ts;
        let latched = self.latches.values().filter_map(|latch| latch.prewrite.as_deref());
        for prewrite in latched.filter(others) {
            if let Some((index, _)) = common(items, key, &prewrite.mutations).next() {
                (items, found) = (&items[..index], Some((index, Obstacle::Passing)));
            }
        }
        for prewrite in self.ledger.prewrites().filter(others) {
            if let Some((index, theirs)) = common(items, key, &prewrite.mutations).next() {
                let obstacle = Obstacle::Held(holder(prewrite, &theirs.key));
                (items, found) = (&items[..index], Some((index, obstacle)));
            }
        }
        if self.row_locks.is_idle() {
            return found;
        }
        let locked = |key: &Bytes| match self.row_locks.holder_of(key) {
            Some(holder) if holder == start_ts => None,
            Some(holder) => Some(Obstacle::Held(self.row_locks.describe(holder, key))),
            None => self.row_locks.is_promised(key, start_ts).then_some(Obstacle::Passing),
        };
        items
            .iter()
            .enumerate()
            .find_map(|(index, item)| Some((index, locked(key(item))?)))
            .or(found)
    }
}

impl Wanted<'_> {
    /// One of the wanted keys whose value the prewrite changes.
    fn written_by<'p>(&self, prewrite: &'p Prewrite) -> Option<&'p Bytes> {
        let changes = |mutation: &&Mutation| mutation.op() != Op::LockOnly;
        let mutations = &prewrite.mutations[..];
        let found = match *self {
            Self::Keys(keys) => common(keys, |key| key, mutations).map(|(_, m)| m).find(changes),
            Self::Ranges(ranges) => {
                let (first, last) = (&mutations.first()?.key, &mutations.last()?.key);
                let from = ranges.partition_point(|range| !range.ends_after(first));
                let nearby = ranges[from..].iter().take_while(|range| range.start <= last);
                nearby.flat_map(|range| range.select(mutations, |m| &m.key)).find(changes)
            }
        };
        found.map(|mutation| &mutation.key)
    }
}

/// The keys in both sorted lists, as a position among `items` and the mutation. Each side leaps to
/// the other's next key, so lists that are far apart or unequal in length cost little.
fn common<'i, 'm, T, K: Fn(&T) -> &Bytes>(
    items: &'i [T],
    key: K,
    mut mutations: &'m [Mutation],
) -> impl Iterator<Item = (usize, &'m Mutation)> + use<'i, 'm, T, K> {
    let mut index = 0;
    std::iter::from_fn(move || {
        loop {
            let ours = key(items.get(index)?);
            mutations = &mutations[mutations.partition_point(|theirs| theirs.key < ours)..];
            let theirs = mutations.first()?;
            if theirs.key == ours {
                index += 1;
                return Some((index - 1, theirs));
            }
            index += items[index..].partition_point(|item| key(item) < &theirs.key);
        }
    })
}
