//! Finds what stands in the way of a read or a write.
//!
//! Locks of every kind are kept as sorted lists a transaction, not as one entry a key: there are
//! only as many as transactions at work in the region, and a long one costs little to add or remove.

use std::collections::BTreeMap;

use bytes::Bytes;
use copra_proto::ids::Timestamp;
use copra_proto::kv::{Mode, Mutation, Op, Prewrite, Reason, SchemaVersion};
use copra_proto::metadata::{Holder, KeyRange, Owner};

use super::latches::Latches;
use super::ledger::{Ledger, any_key_of, holder};
use super::row_locks::{Request, RowLocks};
use super::sorted::common;
use super::staged::Staged;
use crate::storage::Kind;

/// All of a replica's transaction state.
#[derive(Default)]
pub(crate) struct Transactions {
    pub ledger: Ledger,
    /// By start timestamp. Replicated, like the ledger.
    pub staged: BTreeMap<Timestamp, Staged>,
    pub row_locks: RowLocks,
    pub latches: Latches,
}

#[derive(Debug, PartialEq)]
pub(crate) enum Obstacle {
    /// A latch, which goes without anyone's help.
    Passing,
    /// Never empty.
    Held(Vec<Holder>),
    /// The key could be had, but this transaction asked first.
    Promised(Holder),
}

/// What a reader is after, in ascending order.
#[derive(Clone, Copy)]
pub(crate) enum Wanted<'a> {
    Keys(&'a [Bytes]),
    Ranges(&'a [KeyRange]),
}

/// A key that a writer is after.
pub(crate) trait Claim {
    fn key(&self) -> &Bytes;
    /// How it wants the key, given the mode of its call.
    fn mode_in(&self, call: Mode) -> Mode;
    /// It was granted a lock on the key, which a crash may have dropped.
    fn was_locked(&self) -> bool;
}

impl Claim for Bytes {
    fn key(&self) -> &Bytes {
        self
    }

    fn mode_in(&self, call: Mode) -> Mode {
        call
    }

    fn was_locked(&self) -> bool {
        false
    }
}

impl Claim for Mutation {
    fn key(&self) -> &Bytes {
        &self.key
    }

    fn mode_in(&self, _: Mode) -> Mode {
        self.mode()
    }

    fn was_locked(&self) -> bool {
        self.unchanged_since.is_some()
    }
}

/// Another transaction's hold on one of a writer's keys.
pub(crate) struct Conflict<'a> {
    /// The key's position.
    pub index: usize,
    hold: Hold,
    start_ts: Timestamp,
    owner: Owner,
    primary: Option<&'a Bytes>,
}

/// What is first says most about a transaction.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Hold {
    Latch,
    Replicated,
    RowLock,
    PlaceInQueue,
}

impl Conflict<'_> {
    pub fn holder(&self, key: &[u8]) -> Holder {
        // Copies, lest a report keep a whole log entry in memory.
        let primary = self.primary.map(|primary| Bytes::copy_from_slice(primary));
        let key = Bytes::copy_from_slice(key);
        Holder { start_ts: self.start_ts, owner: self.owner, key, primary }
    }

    pub fn is_replicated(&self) -> bool {
        self.hold == Hold::Replicated
    }
}

impl Transactions {
    /// Whether a commit would find anything to commit.
    pub fn has_pending(&self, start_ts: Timestamp) -> bool {
        self.ledger.prewrite_of(start_ts).is_some() || self.staged.contains_key(&start_ts)
    }

    /// The oldest transaction that has prewritten or staged, and is not resolved.
    pub fn oldest_holder(&self) -> Option<Holder> {
        let prewritten = self.ledger.prewrites().next().and_then(any_key_of);
        let staged = self.staged.values().next().map(Staged::holder);
        prewritten.into_iter().chain(staged).min_by_key(|holder| holder.start_ts)
    }

    /// Every operand that is still to be applied beneath a later one of its key commits above this.
    pub fn settled(&self) -> Timestamp {
        let prewritten = self.ledger.prewrites().next().map(|prewrite| prewrite.start_ts);
        let sealed = self.sealed().next().map(|staged| staged.header.start_ts);
        prewritten.into_iter().chain(sealed).fold(self.ledger.last_commit(), Ord::min)
    }

    fn sealed(&self) -> impl Iterator<Item = &Staged> {
        self.staged.values().filter(|staged| staged.header.sealed)
    }

    /// A transaction that passed the table's fence before it was raised to `schema`.
    pub fn holder_below(&self, schema: SchemaVersion) -> Option<Holder> {
        let older = |used: &[SchemaVersion]| {
            used.iter().any(|used| used.table == schema.table && used.version < schema.version)
        };
        let prewritten = self.ledger.prewrites().find(|prewrite| older(&prewrite.schemas));
        let sealed = || self.sealed().find(|staged| older(&staged.header.schemas));
        prewritten.and_then(any_key_of).or_else(|| sealed().map(Staged::holder))
    }

    /// Something that may yet turn into a version that a read at `ts` has to see.
    pub fn read_obstacle(&self, ts: Timestamp, wanted: Wanted) -> Option<Obstacle> {
        for prewrite in self.ledger.prewrites().take_while(|prewrite| prewrite.start_ts < ts) {
            if let Some(key) = wanted.written_by(prewrite)
                && !self.latches.commits_alone(prewrite.start_ts)
            {
                return Some(Obstacle::Held(vec![holder(prewrite, key)]));
            }
        }
        for staged in self.sealed().take_while(|staged| staged.header.start_ts < ts) {
            if staged.header.span.as_ref().is_some_and(|span| wanted.meets(span)) {
                return Some(Obstacle::Held(vec![staged.holder()]));
            }
        }
        let mut committing = self.latches.committing_by(ts);
        committing.any(|writes| wanted.written_by(writes).is_some()).then_some(Obstacle::Passing)
    }

    /// The first of the sorted claims that cannot be granted now, and why.
    pub fn write_obstacle<C: Claim>(
        &self,
        request: Request,
        claims: &[C],
    ) -> Result<Option<(usize, Obstacle)>, Reason> {
        let mut conflicts = self.conflicts(request, claims)?;
        let Some(index) = conflicts.iter().map(|conflict| conflict.index).min() else {
            return Ok(None);
        };
        conflicts.retain(|conflict| conflict.index == index);
        conflicts.sort_by_key(|conflict| conflict.hold);
        let key = claims[index].key();
        let obstacle = match conflicts[0].hold {
            Hold::Latch => Obstacle::Passing,
            Hold::PlaceInQueue => Obstacle::Promised(conflicts[0].holder(key)),
            // The waiters wait for these same holders, so no cycle passes through them alone.
            Hold::Replicated | Hold::RowLock => {
                conflicts.retain(|conflict| conflict.hold != Hold::PlaceInQueue);
                conflicts.sort_by_key(|conflict| conflict.start_ts);
                conflicts.dedup_by_key(|conflict| conflict.start_ts);
                Obstacle::Held(conflicts.iter().map(|conflict| conflict.holder(key)).collect())
            }
        };
        Ok(Some((index, obstacle)))
    }

    /// Whether the transaction may hold the key already, so that those queued for it wait for it.
    pub fn goes_first(&self, start_ts: Timestamp, claim: &impl Claim) -> bool {
        let staged = self.staged.get(&start_ts).is_some_and(|staged| {
            let versions = staged.store.view().versions_after(&[claim.key()], Timestamp::ZERO);
            versions.is_ok_and(|versions| !versions.is_empty())
        });
        staged
            || claim.was_locked()
            || self.row_locks.holds(start_ts, claim.key())
            || self.ledger.prewrite_of(start_ts).is_some()
    }

    /// Everything that keeps any of the sorted claims from being granted, in no order.
    pub fn conflicts<C: Claim>(
        &self,
        request: Request,
        claims: &[C],
    ) -> Result<Vec<Conflict<'_>>, Reason> {
        let mut found = Vec::new();
        let Some((first, last)) = claims.first().zip(claims.last()) else { return Ok(found) };
        let (first, last) = (first.key(), last.key());
        let mode_at = |index: usize| claims[index].mode_in(request.mode);

        let latched = self.latches.writes().map(|writes| (Hold::Latch, writes));
        let prewritten = self.ledger.prewrites().map(|writes| (Hold::Replicated, writes));
        for (hold, writes) in latched.chain(prewritten) {
            let Prewrite { start_ts, owner, ref primary, ref mutations, .. } = *writes;
            if start_ts != request.start_ts {
                for (index, theirs) in common(claims, C::key, mutations, |theirs| &theirs.key) {
                    if theirs.mode().conflicts_with(mode_at(index)) {
                        found.push(Conflict {
                            index,
                            hold,
                            start_ts,
                            owner,
                            primary: Some(primary),
                        });
                    }
                }
            }
        }
        for Staged { header, store } in self.staged.values() {
            let (start_ts, owner, primary) = (header.start_ts, header.owner, Some(&header.primary));
            let meets = |span: &KeyRange| span.start <= *last && span.ends_after(first);
            if start_ts != request.start_ts && header.span.as_ref().is_some_and(meets) {
                let keys: Vec<_> = claims.iter().map(C::key).collect();
                for version in store.view().versions_after(&keys, Timestamp::ZERO)? {
                    let (index, hold) = (version.index, Hold::Replicated);
                    if mode_of(version.kind).conflicts_with(mode_at(index)) {
                        found.push(Conflict { index, hold, start_ts, owner, primary });
                    }
                }
            }
        }
        let locked = self.row_locks.lists_near(claims.iter().map(C::key));
        for (Request { start_ts, owner, mode }, keys) in locked {
            if start_ts != request.start_ts {
                for (index, _) in common(claims, C::key, keys, |key| key) {
                    if mode.conflicts_with(mode_at(index)) {
                        let hold = Hold::RowLock;
                        found.push(Conflict { index, hold, start_ts, owner, primary: None });
                    }
                }
            }
        }
        for key in self.row_locks.queued_keys(first, last) {
            if let Ok(index) = claims.binary_search_by(|claim| claim.key().cmp(key))
                && let Some(Request { start_ts, owner, .. }) =
                    self.row_locks.waiter_ahead(key, Request { mode: mode_at(index), ..request })
                && !self.goes_first(request.start_ts, &claims[index])
            {
                let hold = Hold::PlaceInQueue;
                found.push(Conflict { index, hold, start_ts, owner, primary: None });
            }
        }
        Ok(found)
    }
}

fn mode_of(staged: Kind) -> Mode {
    match staged {
        Kind::Share => Mode::Shared,
        Kind::Merge => Mode::Merging,
        Kind::Put | Kind::Delete | Kind::Lock => Mode::Exclusive,
    }
}

impl Wanted<'_> {
    fn meets(&self, span: &KeyRange) -> bool {
        match *self {
            Self::Keys(keys) => !span.select(keys, |key| key).is_empty(),
            Self::Ranges(ranges) => ranges.iter().any(|range| range.overlaps(span)),
        }
    }

    /// One of the wanted keys whose value the prewrite changes.
    fn written_by<'p>(&self, prewrite: &'p Prewrite) -> Option<&'p Bytes> {
        let changes = |mutation: &&Mutation| !matches!(mutation.op(), Op::LockOnly | Op::Share);
        let mutations = &prewrite.mutations[..];
        let found = match *self {
            Self::Keys(keys) => {
                common(keys, |key| key, mutations, |m| &m.key).map(|(_, m)| m).find(changes)
            }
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
