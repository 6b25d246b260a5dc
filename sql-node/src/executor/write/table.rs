//! Keeps a table's rows and its secondary indexes in step.
//!
//! A change to a row is first *encoded* as writes to keys, which needs no transaction and so can
//! run on any core, and later *applied*. A key that two rows could want is locked before it is
//! written. Any other index entry holds its row's key, so that row's lock guards it.

use std::sync::Arc;

use bytes::Bytes;
use copra_compute::{ErrorCode, EvalContext, Expr, Result, SqlError, Value};
use copra_kv_client::{KvError, Transaction};

use super::Writing;
use crate::catalog::{Index, IndexState, Table};
use crate::executor::codec::{Arena, TableCodec};
use crate::executor::sql_error;
use crate::planner::plan::{ViewCheck, WrittenTable};

pub(super) struct TableWriter {
    pub codec: TableCodec,
    pub context: EvalContext,
    /// For each check of the view and the table, the test of whether a row breaks it, and the error.
    violations: Vec<(Expr, SqlError)>,
    /// Whether a row that breaks a constraint is skipped with a warning.
    pub ignore: bool,
}

/// One write to one key.
enum KeyWrite {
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
    writes: Vec<KeyWrite>,
    /// How many writes each row has.
    rows: Vec<usize>,
}

impl Changes {
    pub fn keys_to_lock(&self) -> Vec<Bytes> {
        let keys = self.writes.iter().filter_map(|write| match write {
            KeyWrite::Delete { key, needs_lock }
            | KeyWrite::Put { key, needs_lock, .. }
            | KeyWrite::Claim { key, needs_lock, .. } => needs_lock.then(|| key.clone()),
        });
        keys.collect()
    }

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
    pub fn new(target: &WrittenTable, ignore: bool, writing: &mut Writing) -> Result<Arc<Self>> {
        writing.transaction.uses_schema(target.table.id.0, target.table.version);
        let mut violations = Vec::new();
        if let Some(ViewCheck { view, condition }) = &target.view_check {
            let holds = Expr::call("istrue", vec![condition.clone()])?;
            let error =
                SqlError::new(ErrorCode::ViewCheckFailed, format!("CHECK OPTION failed '{view}'"));
            violations.push((Expr::call("not", vec![holds])?, error));
        }
        for (name, condition) in &target.checks {
            let message = format!("Check constraint '{name}' is violated.");
            let error = SqlError::new(ErrorCode::CheckConstraintViolated, message);
            violations.push((Expr::call("isfalse", vec![condition.clone()])?, error));
        }
        Ok(Arc::new(Self {
            codec: TableCodec::new(target.table.clone()),
            context: writing.context.eval.clone(),
            violations,
            ignore,
        }))
    }

    pub fn table(&self) -> &Table {
        self.codec.table()
    }

    /// The primary key, and then the secondary indexes.
    fn indexes(&self) -> impl Iterator<Item = &Index> {
        std::iter::once(&self.table().primary_key).chain(&self.table().indexes)
    }

    /// Fails with `error`, or under IGNORE only warns of it.
    pub fn refuse(&self, error: SqlError) -> Result<()> {
        if !self.ignore {
            return Err(error);
        }
        self.context.warn(error.code, error.message);
        Ok(())
    }

    /// Whether `row` keeps the CHECK constraints. It can be false only under IGNORE.
    pub fn admits(&self, row: &[Value]) -> Result<bool> {
        for (violation, error) in &self.violations {
            if violation.eval_condition(row, &self.context)? {
                self.refuse(error.clone())?;
                return Ok(false);
            }
        }
        Ok(true)
    }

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
        let Changes { arena, writes, rows } = out;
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
        rows.push(writes.len() - earlier_writes);
    }

    /// Locks what `changes` need and makes them, a row at a time as MySQL does, so that a row may
    /// take a key that an earlier one gave up. Returns how many rows it did not skip.
    pub async fn apply(&self, changes: Changes, writing: &mut Writing<'_>) -> Result<u64> {
        writing.lock(&changes.keys_to_lock()).await?;
        if !self.ignore {
            return self.apply_unlocked(changes, writing.transaction);
        }
        let (mut writes, mut applied) = (changes.writes.into_iter(), 0);
        for count in changes.rows {
            let row: Vec<_> = writes.by_ref().take(count).collect();
            match self.first_duplicate(&row, writing).await? {
                Some(error) => self.refuse(error)?,
                None => {
                    row.into_iter().try_for_each(|write| self.write(write, writing.transaction))?;
                    applied += 1;
                }
            }
        }
        Ok(applied)
    }

    /// Makes `changes` without locking. The commit checks the claims on keys that are not locked.
    pub fn apply_unlocked(&self, changes: Changes, transaction: &mut Transaction) -> Result<u64> {
        changes.writes.into_iter().try_for_each(|write| self.write(write, transaction))?;
        Ok(changes.rows.len() as u64)
    }

    /// Encodes and applies one change. Returns whether it was not skipped.
    pub async fn apply_one(&self, change: Change<'_>, writing: &mut Writing<'_>) -> Result<bool> {
        let mut changes = Changes::default();
        self.encode(change, &mut changes);
        Ok(self.apply(changes, writing).await? == 1)
    }

    async fn first_duplicate(
        &self,
        row: &[KeyWrite],
        writing: &mut Writing<'_>,
    ) -> Result<Option<SqlError>> {
        for write in row {
            if let KeyWrite::Claim { key, row, needs_lock: true, .. } = write
                && self.index_of(key).is_some_and(|index| index.state == IndexState::Public)
                && writing.lock(std::slice::from_ref(key)).await?[0].value.is_some()
            {
                return Ok(self.blame(std::slice::from_ref(row), key));
            }
        }
        Ok(None)
    }

    fn write(&self, write: KeyWrite, transaction: &mut Transaction) -> Result<()> {
        match write {
            KeyWrite::Delete { key, .. } => transaction.delete(key).map_err(sql_error),
            KeyWrite::Put { key, value, .. } => transaction.put(key, value).map_err(sql_error),
            KeyWrite::Claim { key, value, row, .. } => {
                transaction.insert(key, value).map_err(|error| {
                    let duplicate = match &error {
                        KvError::AlreadyExists { key } => self.blame(&[row], key),
                        _ => None,
                    };
                    duplicate.unwrap_or_else(|| sql_error(error))
                })
            }
        }
    }

    fn index_of(&self, key: &[u8]) -> Option<&Index> {
        self.indexes().find(|index| key.starts_with(&self.table().keyspace(index.id)))
    }

    /// Error 1062 for whichever of the stored `rows` wants `key`.
    pub fn blame(&self, rows: &[Bytes], key: &[u8]) -> Option<SqlError> {
        let index = self.index_of(key)?;
        let mut arena = Arena::default();
        let mut rows = rows.iter().filter_map(|row| self.codec.decode(row).ok());
        let row = rows.find(|row| self.codec.key_in(&mut arena, index, row) == key)?;
        Some(self.codec.duplicate_error(index, &row, &self.context))
    }
}
