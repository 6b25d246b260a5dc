//! A transaction's locks and writes, held in memory until it commits.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry as Slot;
use std::ops::Bound;
use std::sync::Arc;

use bytes::Bytes;
use copra_proto::ids::Timestamp;
use copra_proto::kv::{Mutation, Op, Value};
use copra_proto::metadata::KeyRange;

use crate::{KvError, LockedRow, Result};

/// Room for MySQL's longest index key as collation weights, and a primary key after it.
pub const MAX_KEY_BYTES: usize = 64 << 10;
/// One value must fit in one Raft entry.
pub const MAX_VALUE_BYTES: usize = 24 << 20;
/// The memory that one transaction may take on its SQL node.
pub const MAX_TRANSACTION_BYTES: usize = 2 << 30;

/// What the map spends on an entry, beyond its key and values.
const ENTRY_BYTES: usize = 2 * size_of::<(Bytes, Entry)>();

/// A point to which a transaction's writes can be undone.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Savepoint(usize);

/// A new value, or `None` to delete.
type Write = Option<Bytes>;

/// What the commit must verify about a key.
#[derive(Clone)]
enum Guard {
    /// Nothing: another key's lock protects it.
    Blind,
    Absent,
    Locked {
        as_of: Timestamp,
        stored: Value,
    },
}

#[derive(Clone)]
struct Entry {
    guard: Guard,
    write: Option<Write>,
}

/// A transaction's own writes as they were at one moment. Cheap to take, but the transaction's next
/// lock or write copies them all unless this has been dropped.
#[derive(Clone, Default)]
pub struct Writes(Arc<BTreeMap<Bytes, Entry>>);

impl Writes {
    /// The write to `key`, if any: `Some(None)` is a delete.
    pub fn get(&self, key: &[u8]) -> Option<Option<&Bytes>> {
        self.0.get(key)?.write.as_ref().map(Option::as_ref)
    }

    /// The writes in `range`, in key order. `None` is a delete.
    pub fn range<'a>(
        &'a self,
        range: &KeyRange,
    ) -> impl DoubleEndedIterator<Item = (&'a Bytes, Option<&'a Bytes>)> + use<'a> {
        let start = &range.start[..];
        let end = match &range.end[..] {
            [] => Bound::Unbounded,
            end => Bound::Excluded(end.max(start)),
        };
        let entries = self.0.range::<[u8], _>((Bound::Included(start), end));
        entries.filter_map(|(key, entry)| Some((key, entry.write.as_ref()?.as_ref())))
    }
}

#[derive(Default)]
pub(crate) struct Buffer {
    entries: Arc<BTreeMap<Bytes, Entry>>,
    /// Each write's key and the write that it replaced. Kept only once there is a savepoint.
    undo: Option<Vec<(Bytes, Option<Write>)>>,
    written: usize,
    bytes: usize,
}

impl Buffer {
    pub fn has_writes(&self) -> bool {
        self.written > 0
    }

    /// The row as this transaction sees it, if no other can change it before the commit.
    pub fn guarded(&self, key: &[u8]) -> Option<LockedRow> {
        let entry = self.entries.get(key)?;
        match (&entry.guard, &entry.write) {
            (Guard::Blind, _) => None,
            (_, Some(write)) => {
                Some(LockedRow { value: write.clone(), commit_ts: Timestamp::ZERO })
            }
            (Guard::Locked { stored, .. }, None) => {
                Some(LockedRow { value: stored.value.clone(), commit_ts: stored.commit_ts })
            }
            (Guard::Absent, None) => None,
        }
    }

    pub fn record_lock(&mut self, key: Bytes, as_of: Timestamp, stored: Value) -> Result<()> {
        let bytes = ENTRY_BYTES + key.len() + stored.value.as_ref().map_or(0, Bytes::len);
        let entry = Arc::make_mut(&mut self.entries)
            .entry(key)
            .or_insert(Entry { guard: Guard::Blind, write: None });
        entry.guard = Guard::Locked { as_of, stored };
        self.charge(bytes)
    }

    /// With `inserting`, the key must not exist: checked now if the buffer knows, else at commit.
    pub fn write(&mut self, key: Bytes, write: Write, inserting: bool) -> Result<()> {
        check_key(&key)?;
        let value_bytes = write.as_ref().map_or(0, Bytes::len);
        if value_bytes > MAX_VALUE_BYTES {
            return Err(KvError::TooLarge { what: "row", limit: MAX_VALUE_BYTES });
        }
        self.charge(ENTRY_BYTES + key.len() + value_bytes)?;
        let undo_key = self.undo.is_some().then(|| key.clone());
        let replaced = match Arc::make_mut(&mut self.entries).entry(key) {
            Slot::Vacant(slot) => {
                let guard = if inserting { Guard::Absent } else { Guard::Blind };
                slot.insert(Entry { guard, write: Some(write) });
                None
            }
            Slot::Occupied(slot) if inserting && slot.get().exists() => {
                return Err(KvError::AlreadyExists { key: slot.key().clone() });
            }
            Slot::Occupied(mut slot) => slot.get_mut().write.replace(write),
        };
        self.written += usize::from(replaced.is_none());
        if let (Some(undo), Some(key)) = (&mut self.undo, undo_key) {
            undo.push((key, replaced));
        }
        Ok(())
    }

    fn charge(&mut self, bytes: usize) -> Result<()> {
        if self.bytes + bytes > MAX_TRANSACTION_BYTES {
            return Err(KvError::TooLarge { what: "transaction", limit: MAX_TRANSACTION_BYTES });
        }
        self.bytes += bytes;
        Ok(())
    }

    pub fn writes(&self) -> Writes {
        Writes(self.entries.clone())
    }

    pub fn savepoint(&mut self) -> Savepoint {
        Savepoint(self.undo.get_or_insert_default().len())
    }

    /// Locks stay, as they do in InnoDB.
    pub fn rollback_to(&mut self, savepoint: Savepoint) {
        let Some(undo) = &mut self.undo else { return };
        for (key, replaced) in undo.drain(savepoint.0.min(undo.len())..).rev() {
            let Slot::Occupied(mut slot) = Arc::make_mut(&mut self.entries).entry(key) else {
                continue;
            };
            self.written -= usize::from(replaced.is_none());
            let undone = std::mem::replace(&mut slot.get_mut().write, replaced);
            self.bytes -= ENTRY_BYTES + slot.key().len() + undone.flatten().map_or(0, |v| v.len());
            if slot.get().write.is_none() && !matches!(slot.get().guard, Guard::Locked { .. }) {
                slot.remove();
            }
        }
    }

    /// The keys that are locked on a KV node, in order.
    pub fn into_locked_keys(self) -> impl Iterator<Item = Bytes> {
        let entries = Arc::unwrap_or_clone(self.entries).into_iter();
        entries.filter(|(_, entry)| matches!(entry.guard, Guard::Locked { .. })).map(|(key, _)| key)
    }

    /// One mutation a key, in key order.
    pub fn into_mutations(self) -> Vec<Mutation> {
        let mutation = |(key, entry): (Bytes, Entry)| {
            let (op, value) = match entry.write {
                Some(Some(value)) => (Op::Put, value),
                Some(None) => (Op::Delete, Bytes::new()),
                None => (Op::LockOnly, Bytes::new()),
            };
            let (unchanged_since, must_not_exist) = match entry.guard {
                Guard::Blind => (None, None),
                Guard::Absent => (None, Some(true)),
                Guard::Locked { as_of, .. } => (Some(as_of.0), None),
            };
            Mutation { key, op: op.into(), value, unchanged_since, must_not_exist }
        };
        Arc::unwrap_or_clone(self.entries).into_iter().map(mutation).collect()
    }
}

impl Entry {
    fn exists(&self) -> bool {
        match (&self.write, &self.guard) {
            (Some(write), _) => write.is_some(),
            (None, Guard::Locked { stored, .. }) => stored.value.is_some(),
            (None, _) => false,
        }
    }
}

pub(crate) fn check_key(key: &[u8]) -> Result<()> {
    if key.len() > MAX_KEY_BYTES {
        return Err(KvError::TooLarge { what: "key", limit: MAX_KEY_BYTES });
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn lock(buffer: &mut Buffer, key: &'static str, value: Option<&'static str>) {
        let stored = Value { value: value.map(Bytes::from), commit_ts: Timestamp(5) };
        buffer.record_lock(key.into(), Timestamp(7), stored).unwrap();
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
        let mutations = buffer.into_mutations();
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

        assert_eq!(buffer.guarded(b"c").unwrap().value.unwrap(), "old");
        assert_eq!(buffer.writes().range(&KeyRange::all()).count(), 1);
        let left: Vec<_> = buffer.into_mutations().into_iter().map(|m| (m.op(), m.key)).collect();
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
