//! Encodes changes to rows as writes to the keys of a table and its secondary indexes.
//!
//! Encoding needs no transaction, and so can run on any core. A key that two rows could want is
//! locked before it is written. Any other index entry holds its row's key, so that row's lock guards it.

use bytes::Bytes;
use copra_compute::Value;

use super::foreign_keys::Duty;
use super::table::TableWriter;
use crate::catalog::Index;
use crate::executor::codec::Arena;

/// One write to one key.
pub(super) enum KeyWrite {
    Delete {
        key: Bytes,
        needs_lock: bool,
    },
    Put {
        key: Bytes,
        value: Bytes,
        needs_lock: bool,
    },
    /// The key must be free. `row` is the stored form of the row that wants it.
    Claim {
        key: Bytes,
        value: Bytes,
        row: Bytes,
        needs_lock: bool,
    },
}

/// The writes for some rows, in the order in which they are to take effect.
#[derive(Default)]
pub(super) struct Changes {
    arena: Arena,
    pub writes: Vec<KeyWrite>,
    pub duties: Vec<Duty>,
    /// How many writes and duties each row has.
    pub rows: Vec<(usize, usize)>,
}

pub(super) fn keys_to_lock(writes: &[KeyWrite]) -> Vec<Bytes> {
    let keys = writes.iter().filter_map(|write| match write {
        KeyWrite::Delete { key, needs_lock }
        | KeyWrite::Put { key, needs_lock, .. }
        | KeyWrite::Claim { key, needs_lock, .. } => needs_lock.then(|| key.clone()),
    });
    keys.collect()
}

impl Changes {
    /// The stored form of the rows that claim a key, each once.
    pub fn claiming_rows(&self) -> impl Iterator<Item = Bytes> {
        let mut last = std::ptr::null();
        self.writes.iter().filter_map(move |write| match write {
            KeyWrite::Claim { row, needs_lock: true, .. } => {
                (std::mem::replace(&mut last, row.as_ptr()) != row.as_ptr()).then(|| row.clone())
            }
            _ => None,
        })
    }
}

/// A row before and after. The old one must be locked and be the newest version.
#[derive(Clone, Copy)]
pub(super) enum Change<'a> {
    Insert(&'a [Value]),
    Delete(&'a [Value]),
    Update {
        old: &'a [Value],
        new: &'a [Value],
        /// Writes even the entries that stay the same. The transaction's snapshot may lack them,
        /// and its own scans of an index must still find the row.
        rewrites_entries: bool,
    },
}

impl TableWriter {
    /// The keys that `row` needs and that another row could hold, with their indexes.
    pub fn contested_keys(&self, row: &[Value], arena: &mut Arena) -> Vec<(&Index, Bytes)> {
        let contested = self.indexes().filter(|index| self.is_contested(index, row));
        contested.map(|index| (index, self.codec.key_in(arena, index, row))).collect()
    }

    /// A hidden row id is never given out twice, so nobody competes for it.
    fn is_contested(&self, index: &Index, row: &[Value]) -> bool {
        let is_row_id = self.table().row_id_column() == Some(index.parts[0].column);
        !is_row_id && self.codec.can_collide(index, row)
    }

    pub fn encode(&self, change: Change, out: &mut Changes) {
        let (old, new, rewrites_entries) = match change {
            Change::Insert(new) => (None, Some(new), true),
            Change::Delete(old) => (Some(old), None, true),
            Change::Update { old, new, rewrites_entries } => {
                (Some(old), Some(new), rewrites_entries)
            }
        };
        let differs = |index: &Index| {
            let same = |(old, new): (&[Value], &[Value])| {
                index.parts.iter().all(|part| old[part.column] == new[part.column])
            };
            !old.zip(new).is_some_and(same)
        };
        let Changes { arena, writes, duties, rows } = out;
        let (primary_key, earlier_writes) = (&self.table().primary_key, writes.len());
        let is_moved = differs(primary_key);
        let stored = new.map(|new| (new, self.codec.value_in(arena, primary_key, new)));

        for index in self.indexes() {
            let is_primary = index.id == primary_key.id;
            let is_changed = is_moved || !is_primary && differs(index);
            if !(is_changed || is_primary || rewrites_entries) {
                continue;
            }
            let new_key = new.map(|new| self.codec.key_in(arena, index, new));
            let mut is_kept = !is_changed;
            if let Some(old) = old.filter(|_| is_changed) {
                let key = self.codec.key_in(arena, index, old);
                is_kept = new_key.as_ref() == Some(&key);
                if !is_kept {
                    let needs_lock = !is_primary && self.is_contested(index, old);
                    writes.push(KeyWrite::Delete { key, needs_lock });
                }
            }
            let Some((key, (new, row))) = new_key.zip(stored.as_ref()) else { continue };
            let value =
                if is_primary { row.clone() } else { self.codec.value_in(arena, index, new) };
            let is_contested = self.is_contested(index, new);
            writes.push(if !is_kept && self.codec.can_collide(index, new) {
                KeyWrite::Claim { key, value, row: row.clone(), needs_lock: is_contested }
            } else {
                KeyWrite::Put { key, value, needs_lock: is_contested && !is_primary }
            });
        }
        let earlier_duties = duties.len();
        self.links.duties((old, new), is_moved, arena, |duty| duties.push(duty));
        rows.push((writes.len() - earlier_writes, duties.len() - earlier_duties));
    }
}
