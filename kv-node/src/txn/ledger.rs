//! The replicated part of a region's transaction state: what is prewritten, ended, fenced or dropped.
//! Every replica changes it by the same log entries.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use bytes::Bytes;
use copra_proto::ids::Timestamp;
use copra_proto::kv::{DropRange, Mutation, Prewrite, Reason, SchemaVersion};
use copra_proto::metadata::{Holder, KeyRange};

/// Forgetting one only keeps a region from being found unused.
const MAX_DISCARDED_RANGES: usize = 64;

#[derive(Clone, Default)]
pub(crate) struct Ledger {
    /// By start timestamp. Each holds all of a transaction's mutations here, sorted.
    prewrites: BTreeMap<Timestamp, Arc<Prewrite>>,
    /// Transactions that may never prewrite or commit here.
    rolled_back: BTreeSet<Timestamp>,
    /// The commit timestamps of transactions that had staged here.
    large_commits: BTreeMap<u64, u64>,
    /// Ranges that this replica has yet to discard.
    dropped: Vec<DropRange>,
    /// Ranges that it has discarded, in order, and joined where they touch.
    discarded: Vec<KeyRange>,
    /// The lowest schema version that may write each table.
    fences: BTreeMap<u32, u64>,
    /// No version in the region is newer.
    last_commit: Timestamp,
}

/// A [`Ledger`] in a manifest.
#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct StoredLedger {
    #[prost(message, repeated, tag = "1")]
    prewrites: Vec<Prewrite>,
    #[prost(uint64, repeated, tag = "2")]
    rolled_back: Vec<u64>,
    #[prost(btree_map = "uint32, uint64", tag = "3")]
    fences: BTreeMap<u32, u64>,
    #[prost(message, required, tag = "4")]
    last_commit: Timestamp,
    #[prost(btree_map = "uint64, uint64", tag = "5")]
    large_commits: BTreeMap<u64, u64>,
    #[prost(message, repeated, tag = "6")]
    dropped: Vec<DropRange>,
    #[prost(message, repeated, tag = "16")]
    discarded: Vec<KeyRange>,
}

impl Ledger {
    pub fn prewrite_of(&self, start_ts: Timestamp) -> Option<&Arc<Prewrite>> {
        self.prewrites.get(&start_ts)
    }

    /// Oldest first.
    pub fn prewrites(&self) -> impl Iterator<Item = &Prewrite> {
        self.prewrites.values().map(Arc::as_ref)
    }

    pub fn is_rolled_back(&self, start_ts: Timestamp) -> bool {
        self.rolled_back.contains(&start_ts)
    }

    pub fn last_commit(&self) -> Timestamp {
        self.last_commit
    }

    pub fn check_fences(&self, schemas: &[SchemaVersion]) -> Result<(), Reason> {
        let fenced = |schema: &&SchemaVersion| self.fence_of(schema.table) > schema.version;
        schemas.iter().find(fenced).map_or(Ok(()), |old| Err(Reason::SchemaChanged(old.table)))
    }

    pub fn fence_of(&self, table: u32) -> u64 {
        self.fences.get(&table).copied().unwrap_or(0)
    }

    /// Adds to what the transaction has prewritten. Repeating keys changes nothing.
    pub fn prewrite(&mut self, prewrite: Prewrite) {
        let Some(earlier) = self.prewrites.get_mut(&prewrite.start_ts) else {
            self.prewrites.insert(prewrite.start_ts, Arc::new(prewrite));
            return;
        };
        let mutations = &mut Arc::make_mut(earlier).mutations;
        let in_order =
            mutations.last().map(|m| &m.key) < prewrite.mutations.first().map(|m| &m.key);
        mutations.extend(prewrite.mutations);
        if !in_order {
            mutations.sort_by(|a, b| a.key.cmp(&b.key));
            mutations.dedup_by(|a, b| a.key == b.key);
        }
    }

    /// Call once the transaction's versions are in the store.
    pub fn commit(&mut self, start_ts: Timestamp, commit_ts: Timestamp) {
        self.last_commit = self.last_commit.max(commit_ts);
        self.prewrites.remove(&start_ts);
    }

    /// Also refuses any step of the transaction that arrives late.
    pub fn commit_large(&mut self, start_ts: Timestamp, commit_ts: Timestamp) {
        self.commit(start_ts, commit_ts);
        self.large_commits.insert(start_ts.0, commit_ts.0);
    }

    pub fn large_commit_of(&self, start_ts: Timestamp) -> Option<Timestamp> {
        self.large_commits.get(&start_ts.0).copied().map(Timestamp)
    }

    pub fn drop_range(&mut self, DropRange { range, ts }: DropRange) {
        if !self.dropped.iter().any(|known| known.range == range) {
            self.dropped.push(DropRange { range, ts });
        }
    }

    pub fn dropped_by(&self, safe_point: Timestamp) -> Vec<DropRange> {
        self.dropped.iter().filter(|dropped| dropped.ts <= safe_point).cloned().collect()
    }

    pub fn forget_dropped(&mut self, discarded: &DropRange) {
        self.dropped.retain(|dropped| dropped != discarded);
        self.discarded.push(discarded.range.clone());
        self.discarded.sort_by(|a, b| a.start.cmp(&b.start));
        self.discarded.dedup_by(|next, joined| {
            let touches = joined.ends_after(&next.start) || joined.end == next.start;
            if touches && !joined.covers(next) {
                joined.end = next.end.clone();
            }
            touches
        });
        if self.discarded.len() > MAX_DISCARDED_RANGES {
            self.discarded.remove(MAX_DISCARDED_RANGES / 2);
        }
    }

    pub fn has_discarded(&self, range: &KeyRange) -> bool {
        self.discarded.iter().any(|discarded| discarded.covers(range))
    }

    /// Drops the transaction's prewrite, and refuses any that arrives late.
    pub fn roll_back(&mut self, start_ts: Timestamp) {
        self.prewrites.remove(&start_ts);
        self.rolled_back.insert(start_ts);
    }

    pub fn raise_fence(&mut self, schema: SchemaVersion) {
        self.fences.insert(schema.table, schema.version.max(self.fence_of(schema.table)));
    }

    /// The safe point refuses these transactions by itself. Replicas do this at different times,
    /// which is why only the leader's checks, never `apply`, look at the marks.
    pub fn forget_marks_below(&mut self, safe_point: Timestamp) {
        self.rolled_back = self.rolled_back.split_off(&safe_point);
        // Until the safe point passes the commit, another region may have yet to learn of it.
        self.large_commits.retain(|_, commit_ts| *commit_ts >= safe_point.0);
    }

    /// The share of a region that is split off.
    pub fn within(&self, range: &KeyRange) -> Self {
        let share = |whole: &Prewrite| {
            let mutations = range.select(&whole.mutations, |mutation| &mutation.key).to_vec();
            let (primary, schemas) = (whole.primary.clone(), whole.schemas.clone());
            let share = Prewrite { mutations, primary, schemas, ..*whole };
            (!share.mutations.is_empty()).then(|| (share.start_ts, Arc::new(share)))
        };
        let mut fences = self.fences.clone();
        fences.retain(|table, _| KeyRange::prefixed(&table.to_be_bytes()).overlaps(range));
        Self {
            prewrites: self.prewrites().filter_map(share).collect(),
            rolled_back: self.rolled_back.clone(),
            large_commits: self.large_commits.clone(),
            dropped: self.dropped.iter().filter(|d| d.range.overlaps(range)).cloned().collect(),
            discarded: self.discarded.iter().filter(|d| d.overlaps(range)).cloned().collect(),
            fences,
            last_commit: self.last_commit,
        }
    }

    /// Whether the prewrites, all of which a manifest would hold, take more than `limit` bytes.
    pub fn is_larger_than(&self, limit: usize) -> bool {
        let mut bytes = 0;
        self.prewrites().flat_map(|prewrite| &prewrite.mutations).any(|mutation| {
            bytes += mutation.key.len() + mutation.value.len();
            bytes > limit
        })
    }
}

pub(super) fn holder(prewrite: &Prewrite, key: &[u8]) -> Holder {
    Holder {
        start_ts: prewrite.start_ts,
        owner: prewrite.owner,
        // Copies, lest a report keep a whole log entry in memory.
        key: Bytes::copy_from_slice(key),
        primary: Some(Bytes::copy_from_slice(&prewrite.primary)),
    }
}

pub(super) fn any_key_of(prewrite: &Prewrite) -> Option<Holder> {
    prewrite.mutations.first().map(|Mutation { key, .. }| holder(prewrite, key))
}

impl From<&Ledger> for StoredLedger {
    fn from(ledger: &Ledger) -> Self {
        Self {
            prewrites: ledger.prewrites().cloned().collect(),
            rolled_back: ledger.rolled_back.iter().map(|ts| ts.0).collect(),
            large_commits: ledger.large_commits.clone(),
            dropped: ledger.dropped.clone(),
            discarded: ledger.discarded.clone(),
            fences: ledger.fences.clone(),
            last_commit: ledger.last_commit,
        }
    }
}

impl From<StoredLedger> for Ledger {
    fn from(stored: StoredLedger) -> Self {
        Self {
            prewrites: stored.prewrites.into_iter().map(|p| (p.start_ts, Arc::new(p))).collect(),
            rolled_back: stored.rolled_back.into_iter().map(Timestamp).collect(),
            large_commits: stored.large_commits,
            dropped: stored.dropped,
            discarded: stored.discarded,
            fences: stored.fences,
            last_commit: stored.last_commit,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_large_commit_is_remembered_until_the_safe_point_passes_it() {
        let mut ledger = Ledger::default();
        ledger.commit_large(Timestamp(10), Timestamp(20));
        for (safe_point, remembered) in [(15, Some(Timestamp(20))), (21, None)] {
            ledger.forget_marks_below(Timestamp(safe_point));
            assert_eq!(ledger.large_commit_of(Timestamp(10)), remembered);
        }
    }
}
