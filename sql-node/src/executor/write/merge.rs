//! Inserts into a unique-mode table.
//!
//! A row becomes a merge operand, which readers and compaction fold onto whatever the key holds.
//! Only if something depends on the result (an index, a check) is the stored row locked and read,
//! and the same operand folded here.

use std::sync::Arc;

use bytes::Bytes;
use copra_compute::codec::operand;
use copra_compute::{ErrorCode, Result, SqlError, TypeKind, Value};

use super::Writing;
use super::changes::Change;
use super::table::TableWriter;
use crate::catalog::ColumnDefault;
use crate::executor::codec::Arena;
use crate::executor::{pool, sql_error};

pub(super) struct Merger {
    writer: Arc<TableWriter>,
    /// For each of the table's columns, whether the statement gives it a value.
    is_supplied: Vec<bool>,
}

impl Merger {
    pub fn new(writer: Arc<TableWriter>, supplied: &[usize]) -> Result<Self> {
        let columns = &writer.table().columns;
        let mut is_supplied = vec![false; columns.len()];
        supplied.iter().for_each(|&column| is_supplied[column] = true);
        // Nothing knows whether the key is new, so no mode may put a zero in its place.
        for (column, _) in columns.iter().zip(&is_supplied).filter(|(_, supplied)| !**supplied) {
            if column.default == ColumnDefault::None && !column.auto_increment {
                let message = format!("Field '{}' doesn't have a default value", column.name);
                return Err(SqlError::new(ErrorCode::NoDefaultForField, message));
            }
        }
        Ok(Self { writer, is_supplied })
    }

    /// Returns how many of the rows it did not skip.
    pub async fn store(
        self: &Arc<Self>,
        rows: Vec<Vec<Value>>,
        writing: &mut Writing<'_>,
    ) -> Result<u64> {
        let (merger, count) = (self.clone(), rows.len());
        let encode = pool::run(&writing.context.env, count, move || merger.encode(&rows));
        let (keys, operands) = encode.await;
        if self.writer.needs_whole_rows() {
            return self.read_and_fold(keys, operands, writing).await;
        }
        // A commit that follows at once does the waiting itself.
        if !writing.options.autocommit {
            let patience = writing.patience();
            writing.transaction.lock_for_merge(&keys, patience).await.map_err(sql_error)?;
        }
        for (key, operand) in keys.into_iter().zip(operands) {
            writing.transaction.merge(key, operand).map_err(sql_error)?;
        }
        Ok(count as u64)
    }

    /// Each row's key and operand. A row holds defaults in the columns that are not supplied.
    fn encode(&self, rows: &[Vec<Value>]) -> (Vec<Bytes>, Vec<Bytes>) {
        let (table, mut arena) = (self.writer.table(), Arena::default());
        let encode = |row: &Vec<Value>| {
            let columns = table.columns.iter().zip(&self.is_supplied).zip(row);
            let changes = columns.map(|((column, &is_supplied), value)| {
                let cell = value.cell(column.data_type.physical());
                let change = match value.as_bytes() {
                    _ if !is_supplied || (table.keep_on_null && value.is_null()) => {
                        operand::Change::IfNew(cell)
                    }
                    Some(json) if column.data_type.kind == TypeKind::Json => {
                        let original = column.original_default.as_bytes();
                        operand::Change::Concat { json, original }
                    }
                    _ => operand::Change::Set(cell),
                };
                (column.id, change)
            });
            let key = self.writer.codec.key_in(&mut arena, &table.primary_key, row);
            (key, arena.add(|out| operand::encode(out, changes)))
        };
        rows.iter().map(encode).unzip()
    }

    async fn read_and_fold(
        &self,
        keys: Vec<Bytes>,
        operands: Vec<Bytes>,
        writing: &mut Writing<'_>,
    ) -> Result<u64> {
        writing.lock(&keys).await?;
        let (writer, mut stored, mut folded) = (&self.writer, 0, Vec::new());
        for (key, operands) in into_groups(keys, operands, !writer.judges_each_row()) {
            // An earlier row of the statement may have had the same key.
            let locked = writing.lock_one(key).await?;
            folded.clear();
            operand::fold(locked.value.as_deref(), &operands.concat(), &mut folded)?;
            let new = &writer.codec.decode(&folded)?;
            let old = locked.value.map(|old| writer.codec.decode(&old)).transpose()?;
            let rewrites_entries = writing.passes_snapshot(locked.commit_ts);
            let change = match &old {
                Some(old) => Change::Update { old, new, rewrites_entries },
                None => Change::Insert(new),
            };
            if writer.admits(new)? && writer.apply_one(change, writing).await? {
                stored += operands.len() as u64;
            }
            // Small operands can make large rows.
            writing.pause().await?;
        }
        Ok(stored)
    }
}

/// With `by_key` a key comes once, with all its operands, so that a growing row is not copied for
/// each of them.
fn into_groups(keys: Vec<Bytes>, operands: Vec<Bytes>, by_key: bool) -> Vec<(Bytes, Vec<Bytes>)> {
    let mut rows: Vec<_> = keys.into_iter().zip(operands).collect();
    if by_key {
        rows.sort_by(|(a, _), (b, _)| a.cmp(b));
    }
    let group = |rows: &[(Bytes, Bytes)]| -> (Bytes, Vec<Bytes>) {
        (rows[0].0.clone(), rows.iter().map(|(_, operand)| operand.clone()).collect())
    };
    rows.chunk_by(|(a, _), (b, _)| by_key && a == b).map(group).collect()
}
