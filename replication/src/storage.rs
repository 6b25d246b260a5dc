//! One replica's log as `raft` sees it: a state and the newest entries in memory, over the store.
//!
//! Changes show here at once and reach the store later. An entry leaves the cache only after it
//! was handed to the apply task, hence synced, so whatever is not cached can be read back.

use std::cell::{OnceCell, RefCell};
use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use copra_proto::ids::RegionId;
use raft::eraftpb::{ConfState, Entry, HardState, Snapshot};
use raft::{GetEntriesContext, RaftState, StorageError};

use crate::{Fatal, LogStore, Position, ReplicaState};

/// Applied entries stay cached for a slow follower only up to this size.
const MAX_CACHE_BYTES: u64 = 4 << 20;

/// What an entry costs in memory and on disk, roughly.
pub(crate) fn entry_bytes(entry: &Entry) -> u64 {
    (entry.data.len() + entry.context.len() + size_of::<Entry>()) as u64
}

pub(crate) struct Storage {
    group: RegionId,
    log: Arc<dyn LogStore>,
    read_budget: Arc<AtomicU64>,
    /// Reads for lagging followers that found the budget spent, and wait for the next turn.
    pub postponed: RefCell<Vec<GetEntriesContext>>,
    pub state: ReplicaState,
    initial_members: ConfState,
    /// A suffix of the log.
    cache: VecDeque<Entry>,
    cache_bytes: u64,
    /// `raft` panics on most read errors, but it takes one while replicating for a truncated log.
    pub read_failure: OnceCell<Fatal>,
}

impl Storage {
    pub fn new(
        group: RegionId,
        log: Arc<dyn LogStore>,
        read_budget: Arc<AtomicU64>,
        state: ReplicaState,
        members: ConfState,
    ) -> Self {
        Self {
            group,
            log,
            read_budget,
            postponed: RefCell::default(),
            state,
            initial_members: members,
            cache: VecDeque::new(),
            cache_bytes: 0,
            read_failure: OnceCell::new(),
        }
    }

    pub fn append(&mut self, entries: &[Entry]) {
        let Some(first) = entries.first() else { return };
        self.state.terms.retain(|start| start.index < first.index);
        while self.cache.back().is_some_and(|entry| entry.index >= first.index) {
            self.cache_bytes -= self.cache.pop_back().as_ref().map_or(0, entry_bytes);
        }
        for entry in entries {
            if self.state.terms.last().is_none_or(|start| start.term != entry.term) {
                self.state.terms.push(Position { index: entry.index, term: entry.term });
            }
            self.state.last = entry.index;
            self.cache_bytes += entry_bytes(entry);
            self.cache.push_back(entry.clone());
        }
    }

    /// Forgets the entries up to `index`, which must be applied and in the log.
    pub fn truncate(&mut self, index: u64) {
        let term = self.state.term_at(index).expect("truncating within the log");
        self.state.terms.retain(|start| start.index > index);
        self.state.terms.insert(0, Position { index, term });
        self.evict(index, index);
    }

    /// Uncaches entries up to `unwanted`, and if the cache is too large, up to `handed`.
    pub fn evict(&mut self, unwanted: u64, handed: u64) {
        while let Some(entry) = self.cache.front()
            && entry.index <= handed
            && (entry.index <= unwanted || self.cache_bytes > MAX_CACHE_BYTES)
        {
            self.cache_bytes -= entry_bytes(entry);
            self.cache.pop_front();
        }
    }
}

impl raft::Storage for Storage {
    fn initial_state(&self) -> raft::Result<RaftState> {
        let ReplicaState { term, vote, commit, .. } = self.state;
        let hard_state = HardState { term, vote, commit, ..HardState::default() };
        Ok(RaftState::new(hard_state, self.initial_members.clone()))
    }

    fn entries(
        &self,
        low: u64,
        high: u64,
        max_size: impl Into<Option<u64>>,
        context: GetEntriesContext,
    ) -> raft::Result<Vec<Entry>> {
        if low <= self.state.truncated().index {
            return Err(StorageError::Compacted.into());
        }
        let max_bytes = max_size.into().unwrap_or(u64::MAX);
        let cached_from = self.cache.front().map_or(self.state.last + 1, |entry| entry.index);
        let mut entries = Vec::new();
        if low < cached_from {
            let budget = self.read_budget.load(Relaxed);
            if budget == 0 && context.can_async() {
                self.postponed.borrow_mut().push(context);
                return Err(StorageError::LogTemporarilyUnavailable.into());
            }
            let stored = low..high.min(cached_from);
            entries = self.log.entries(self.group, stored.clone(), max_bytes).map_err(|error| {
                let cause =
                    format!("cannot read entries {stored:?} of group {}: {error}", self.group);
                tracing::error!("{cause}");
                self.read_failure.get_or_init(|| Fatal::new(cause));
                StorageError::LogTemporarilyUnavailable
            })?;
            self.read_budget
                .store(budget.saturating_sub(entries.iter().map(entry_bytes).sum()), Relaxed);
        }
        let next = low + entries.len() as u64;
        if (cached_from..high).contains(&next) {
            let mut bytes: u64 = entries.iter().map(entry_bytes).sum();
            for entry in
                self.cache.range((next - cached_from) as usize..(high - cached_from) as usize)
            {
                if bytes >= max_bytes && !entries.is_empty() {
                    break;
                }
                bytes += entry_bytes(entry);
                entries.push(entry.clone());
            }
        }
        Ok(entries)
    }

    fn term(&self, index: u64) -> raft::Result<u64> {
        match self.state.term_at(index) {
            Some(term) => Ok(term),
            None if index == 0 && !self.state.is_initialized() => Ok(0),
            None if index > self.state.last => Err(StorageError::Unavailable.into()),
            None => Err(StorageError::Compacted.into()),
        }
    }

    fn first_index(&self) -> raft::Result<u64> {
        Ok(self.state.truncated().index + 1)
    }

    fn last_index(&self) -> raft::Result<u64> {
        Ok(self.state.last)
    }

    /// A placeholder, so that `raft` pauses the follower and emits a `MsgSnapshot`. The replica
    /// intercepts that message and sends a real snapshot, at this index or a later one.
    fn snapshot(&self, _: u64, _: u64) -> raft::Result<Snapshot> {
        let mut snapshot = Snapshot::default();
        snapshot.mut_metadata().index = self.state.truncated().index;
        Ok(snapshot)
    }
}

#[cfg(test)]
mod tests {
    use raft::Storage as _;

    use super::*;
    use crate::{LogChange, MemoryLog};

    #[test]
    fn terms_and_entries_survive_overwriting_eviction_and_truncation() {
        let (group, log) = (RegionId(1), Arc::new(MemoryLog::default()));
        let terms = vec![Position { index: 5, term: 5 }];
        let state = ReplicaState { terms, last: 5, ..ReplicaState::default() };
        let mut storage =
            Storage::new(group, log.clone(), Arc::default(), state, ConfState::default());
        for (first, terms) in [(6, [5, 6, 6, 7]), (8, [8, 8, 9, 9])] {
            let entry = |(index, term)| Entry { index, term, ..Entry::default() };
            let entries: Vec<_> = (first..).zip(terms).map(entry).collect();
            storage.append(&entries);
            log.write(vec![(group, LogChange::Append(entries))], true).unwrap();
        }
        storage.evict(8, 9);
        storage.truncate(6);

        let terms: Vec<_> = (5..=12).map(|index| storage.term(index).ok()).collect();
        assert_eq!(terms, [None, Some(5), Some(6), Some(8), Some(8), Some(9), Some(9), None]);
        let read =
            |low, max_bytes| storage.entries(low, 11, max_bytes, GetEntriesContext::empty(false));
        let indexes =
            |entries: Vec<Entry>| entries.iter().map(|entry| entry.index).collect::<Vec<_>>();
        assert_eq!(read(7, None).map(indexes), Ok(vec![7, 8, 9, 10]));
        assert_eq!(read(9, Some(0)).map(indexes), Ok(vec![9]));
        assert_eq!(read(6, None), Err(StorageError::Compacted.into()));
    }
}
