//! A transaction's locks and writes since it last spilled, and its savepoints.

use bytes::Bytes;
use copra_proto::ids::Timestamp;
use copra_proto::kv::{Mutation, Value};
use copra_proto::metadata::KeyRange;

use crate::commit::MUTATION_FRAMING_BYTES;
use crate::entry::{Entry, Guard, Steps, Undo, Write};
use crate::key_map::KeyMap;
use crate::snapshot::sorted_distinct;
use crate::{KvError, LockMode, Result};

/// Room for MySQL's longest index key as collation weights, and a primary key after it.
pub const MAX_KEY_BYTES: usize = 64 << 10;
/// One value must fit in one Raft entry.
pub const MAX_VALUE_BYTES: usize = 24 << 20;

/// What a lock or a write costs beyond its key and value.
const ENTRY_BYTES: usize = size_of::<(Bytes, Entry)>();

/// A point to which a transaction's writes can be undone.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Savepoint(u64);

#[derive(Clone, Copy)]
enum Mark {
    /// This much of the undo log comes before it.
    Buffered(usize),
    /// The steps up to this one come before it.
    Spilled(u32),
}

#[derive(Default)]
pub(crate) struct Buffer {
    pub entries: KeyMap<Entry>,
    /// The savepoints that are still wanted, oldest first.
    marks: Vec<(Savepoint, Mark)>,
    savepoints_made: u64,
    /// Kept only while the newest mark is buffered.
    undo: Vec<(Bytes, Undo)>,
    written: usize,
    bytes: usize,
    written_bytes: usize,
    locked_key_bytes: usize,
    has_shared_locks: bool,
}

impl Buffer {
    pub fn has_writes(&self) -> bool {
        self.written > 0
    }

    /// Roughly the memory that it takes.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Roughly the size of its mutations. Most locked keys are also written, or else few are.
    pub fn bytes_to_send(&self) -> usize {
        self.written_bytes.max(self.locked_key_bytes) + self.entries.len() * MUTATION_FRAMING_BYTES
    }

    pub fn held(&self, key: &[u8], mode: LockMode) -> Option<&Entry> {
        self.entries.get(key).filter(|entry| entry.is_held(mode))
    }

    pub fn is_unguarded(&self, key: &[u8]) -> bool {
        self.entries.get(key).is_none_or(|entry| matches!(entry.guard, Guard::Blind))
    }

    pub fn record_lock(
        &mut self,
        key: Bytes,
        mode: LockMode,
        as_of: Timestamp,
        stored: Value,
    ) -> Result<()> {
        self.bytes += ENTRY_BYTES + key.len() + stored.value.as_ref().map_or(0, Bytes::len);
        self.locked_key_bytes += key.len();
        self.has_shared_locks |= mode == LockMode::Shared;
        let guard = &mut self.entries.entry(key).guard;
        // An upgrade must not hide that the shared lock had been lost.
        if matches!(guard, Guard::Locked { as_of, .. } | Guard::Unread { as_of, .. } if stored.commit_ts > *as_of)
        {
            return Err(KvError::LockLost);
        }
        let (mode, as_of) = match guard {
            Guard::Unread { as_of, .. } => (LockMode::Exclusive, *as_of),
            _ => (mode, as_of),
        };
        *guard = Guard::Locked { mode, as_of, stored };
        Ok(())
    }

    pub fn record_unread_lock(&mut self, key: Bytes, as_of: Timestamp, newest_change: Timestamp) {
        self.bytes += ENTRY_BYTES + key.len();
        self.locked_key_bytes += key.len();
        self.entries.entry(key).guard = Guard::Unread { as_of, newest_change };
    }

    pub fn record_merge_lock(&mut self, key: Bytes) {
        self.bytes += ENTRY_BYTES + key.len();
        self.entries.entry(key).guard = Guard::Merging;
    }

    /// Forgets the lock on a key that has not been written, and tells whether there was one.
    pub fn forget_lock(&mut self, key: &Bytes) -> bool {
        let is_idle = self.held(key, LockMode::Shared).is_some_and(|entry| entry.write.is_none());
        if is_idle {
            self.entries.entry(key.clone()).guard = Guard::Blind;
        }
        is_idle
    }

    /// The keys that were written under a lock that others may share, in order.
    pub fn written_under_shared_locks(&self) -> Vec<Bytes> {
        if !self.has_shared_locks {
            return Vec::new();
        }
        let entries = self.entries.range(&KeyRange::all()).filter(|(_, entry)| {
            entry.write.is_some()
                && matches!(entry.guard, Guard::Locked { mode: LockMode::Shared, .. })
        });
        entries.map(|(key, _)| key.clone()).collect()
    }

    /// With `inserting`, the key must not exist: checked now if the buffer knows, else at commit.
    pub fn write(&mut self, key: Bytes, value: Option<Bytes>, inserting: bool) -> Result<()> {
        let inserted = inserting.then(|| key.clone());
        self.change(key, value.as_ref().map_or(0, Bytes::len), |entry| {
            if let Some(key) = inserted {
                if entry.is_known_to_exist() {
                    return Err(KvError::AlreadyExists { key });
                }
                if entry.write.is_none() && !matches!(entry.guard, Guard::Locked { .. }) {
                    entry.guard = Guard::Absent;
                }
            }
            Ok(Undo::Restore(entry.write.replace(value.map_or(Write::Delete, Write::Put))))
        })
    }

    pub fn merge(&mut self, key: Bytes, operand: Bytes) -> Result<()> {
        self.change(key, operand.len(), |entry| entry.merge(operand))
    }

    fn change(
        &mut self,
        key: Bytes,
        value_bytes: usize,
        change: impl FnOnce(&mut Entry) -> Result<Undo>,
    ) -> Result<()> {
        check_key(&key)?;
        check_value(value_bytes)?;
        let bytes = key.len() + value_bytes;
        let undo_key = self.keeps_undo().then(|| key.clone());
        let undo = change(self.entries.entry(key))?;
        self.bytes += ENTRY_BYTES + bytes;
        self.written_bytes += bytes;
        self.written += usize::from(matches!(undo, Undo::Restore(None)));
        if let Some(key) = undo_key {
            self.undo.push((key, undo));
        }
        Ok(())
    }

    fn keeps_undo(&self) -> bool {
        matches!(self.marks.last(), Some((_, Mark::Buffered(_))))
    }

    pub fn savepoint(&mut self) -> Savepoint {
        self.savepoints_made += 1;
        let savepoint = Savepoint(self.savepoints_made);
        self.marks.push((savepoint, Mark::Buffered(self.undo.len())));
        savepoint
    }

    fn position_of(&self, savepoint: Savepoint) -> Option<usize> {
        self.marks.binary_search_by_key(&savepoint, |(known, _)| *known).ok()
    }

    pub fn release(&mut self, savepoint: Savepoint) {
        if let Some(position) = self.position_of(savepoint) {
            self.marks.remove(position);
        }
        if !self.keeps_undo() {
            self.undo.clear();
        }
    }

    pub fn release_all(&mut self) {
        self.marks.clear();
        self.undo.clear();
    }

    /// Locks stay, as they do in InnoDB, unless the transaction has spilled since. Then everything
    /// here came later and is dropped, and the last step to keep is returned.
    pub fn rollback_to(&mut self, savepoint: Savepoint) -> Option<u32> {
        let position = self.position_of(savepoint)?;
        self.marks.truncate(position + 1);
        match self.marks[position].1 {
            Mark::Buffered(length) => {
                for (key, undo) in self.undo.drain(length..).rev() {
                    self.written -= usize::from(matches!(undo, Undo::Restore(None)));
                    self.entries.entry(key).undo(&undo);
                }
                None
            }
            Mark::Spilled(step) => {
                self.marks[position].1 = Mark::Buffered(0);
                self.clear();
                Some(step)
            }
        }
    }

    fn clear(&mut self) {
        let (marks, savepoints_made) = (std::mem::take(&mut self.marks), self.savepoints_made);
        *self = Self { marks, savepoints_made, ..Self::default() };
    }

    /// The locks on keys that were also merged into, in order. A staged operand alone would let
    /// other merges in.
    pub fn locks_under_merges(&self) -> Vec<Mutation> {
        let merged = self.entries.range(&KeyRange::all());
        let merged = merged.filter(|(_, entry)| matches!(entry.write, Some(Write::Merge(_))));
        merged.filter_map(|(key, entry)| entry.guard.mutation(key.clone(), None)).collect()
    }

    /// The contents as steps, oldest first: those before the first buffered savepoint,
    /// with all the locks, and then those after each.
    pub fn layers(&self) -> Vec<Steps> {
        let (mut entries, mut undo) = (self.entries.clone(), &self.undo[..]);
        let mut layers = Vec::new();
        for (_, mark) in self.marks.iter().rev() {
            let Mark::Buffered(length) = *mark else { break };
            let (earlier, since) = undo.split_at(length);
            let keys = sorted_distinct(since.iter().map(|(key, _)| key.clone()).collect());
            let after: Vec<_> = keys.iter().map(|key| entries.entry(key.clone()).clone()).collect();
            since.iter().rev().for_each(|(key, undo)| entries.entry(key.clone()).undo(undo));
            let mut steps = Steps::new();
            for (key, after) in keys.iter().zip(after) {
                after.into_change_from(entries.entry(key.clone())).add_to(&mut steps, key);
            }
            layers.push(steps);
            undo = earlier;
        }
        let mut oldest = Steps::new();
        entries.range(&KeyRange::all()).for_each(|(key, entry)| entry.add_to(&mut oldest, key));
        layers.push(oldest);
        layers.reverse();
        layers
    }

    /// Empties the buffer. `steps` has the last step that was staged as of each of the layers.
    pub fn mark_spilled(&mut self, steps: &[u32]) {
        let marks = self.marks.iter_mut().map(|(_, mark)| mark);
        for (mark, step) in marks.filter(|mark| matches!(mark, Mark::Buffered(_))).zip(steps) {
            *mark = Mark::Spilled(*step);
        }
        self.clear();
    }

    /// One mutation a key, in key order.
    pub fn into_mutations(self) -> Result<Vec<Mutation>> {
        let (mut mutations, mut failure) = (Vec::with_capacity(self.entries.len()), None);
        self.entries.drain(|key, entry| match entry.into_mutation(key) {
            Ok(mutation) => mutations.extend(mutation),
            Err(error) => failure = Some(error),
        });
        failure.map_or(Ok(mutations), Err)
    }
}

pub(crate) fn check_key(key: &[u8]) -> Result<()> {
    if key.len() > MAX_KEY_BYTES {
        return Err(KvError::TooLarge { what: "key", limit: MAX_KEY_BYTES });
    }
    Ok(())
}

pub(crate) fn check_value(bytes: usize) -> Result<()> {
    if bytes > MAX_VALUE_BYTES {
        return Err(KvError::TooLarge { what: "row", limit: MAX_VALUE_BYTES });
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use copra_proto::kv::Op;

    use super::*;

    fn lock(buffer: &mut Buffer, key: &'static str, value: Option<&'static str>) {
        let stored = Value { value: value.map(Bytes::from), commit_ts: Timestamp(5) };
        buffer.record_lock(key.into(), LockMode::Exclusive, Timestamp(7), stored).unwrap();
    }

    fn insert(buffer: &mut Buffer, key: &'static str) -> Result<()> {
        buffer.write(key.into(), Some("new".into()), true)
    }

    #[test]
    fn an_insert_collides_with_what_the_transaction_knows_to_exist() {
        let mut buffer = Buffer::default();
        lock(&mut buffer, "stored", Some("old"));
        insert(&mut buffer, "mine").unwrap();
        for key in ["stored", "mine"] {
            assert_eq!(insert(&mut buffer, key), Err(KvError::AlreadyExists { key: key.into() }));
            buffer.write(key.into(), None, false).unwrap();
            insert(&mut buffer, key).unwrap();
        }
        let mutations = buffer.into_mutations().unwrap();
        let checks: Vec<_> =
            mutations.iter().map(|m| (m.must_not_exist, m.unchanged_since)).collect();
        assert_eq!(checks, [(Some(true), None), (None, Some(7))]);
    }

    #[test]
    fn rolling_back_undoes_writes_and_keeps_locks() {
        let mut buffer = Buffer::default();
        insert(&mut buffer, "a").unwrap();
        let savepoint = buffer.savepoint();
        buffer.write("a".into(), None, false).unwrap();
        insert(&mut buffer, "b").unwrap();
        lock(&mut buffer, "c", Some("old"));
        buffer.write("c".into(), Some("changed".into()), false).unwrap();
        buffer.rollback_to(savepoint);

        let row = buffer.held(b"c", LockMode::Exclusive).unwrap().row().unwrap();
        assert_eq!(row.value.unwrap(), "old");
        let left: Vec<_> =
            buffer.into_mutations().unwrap().into_iter().map(|m| (m.op(), m.key)).collect();
        assert_eq!(left, [(Op::Put, "a".into()), (Op::LockOnly, "c".into())]);
    }

    #[test]
    fn an_oversized_key_or_value_is_refused_and_leaves_nothing() {
        let mut buffer = Buffer::default();
        let key = buffer.write(vec![0; MAX_KEY_BYTES + 1].into(), None, false);
        let value = buffer.write("k".into(), Some(vec![0; MAX_VALUE_BYTES + 1].into()), false);
        assert!(matches!(key, Err(KvError::TooLarge { what: "key", .. })));
        assert!(matches!(value, Err(KvError::TooLarge { what: "row", .. })));
        assert!(!buffer.has_writes());
    }
}
