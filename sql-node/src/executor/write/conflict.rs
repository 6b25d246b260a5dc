//! Inserts that expect duplicates: IGNORE, REPLACE and ON DUPLICATE KEY UPDATE.
//!
//! Each row may collide with the ones before it, so they are stored one at a time. The keys that a
//! chunk is likely to need are locked beforehand, and the row-by-row work then makes no trips.
//!
//! A unique index that is still being built may never come to exist. It must not make a statement
//! replace, update or skip a row, so a collision in it is always an error.

use std::collections::VecDeque;
use std::sync::Arc;

use copra_compute::{Result, SqlError, Value};
use copra_proto::ids::Timestamp;

use super::Writing;
use super::auto_increment::counter_value;
use super::changes::Change;
use super::columns::Assignments;
use super::insert::Tally;
use super::subqueries::Subqueries;
use super::table::TableWriter;
use crate::catalog::{Index, IndexState};
use crate::executor::codec::Arena;
use crate::planner::plan::{Assignment, Insert, OnConflict};

/// Rows between two chances for other tasks to run.
const ROWS_PER_YIELD: u64 = 256;

pub(super) struct Resolver<'a> {
    writer: Arc<TableWriter>,
    on_conflict: &'a OnConflict,
    subqueries: Subqueries<'a>,
    /// Generated AUTO_INCREMENT values that no stored row has used. The next row takes the least.
    spare_ids: VecDeque<Value>,
    row_number: u64,
}

/// A stored row that holds a key which a new row needs.
struct Holder<'a> {
    index: &'a Index,
    row: Vec<Value>,
    commit_ts: Timestamp,
}

impl<'a> Resolver<'a> {
    pub fn new(writer: Arc<TableWriter>, insert: &'a Insert, writing: &Writing) -> Self {
        let (on_conflict, subqueries) =
            (&insert.on_conflict, Subqueries::new(&insert.subqueries, writing));
        Self { writer, on_conflict, subqueries, spare_ids: VecDeque::new(), row_number: 0 }
    }

    /// `generated` says which rows have a generated id. `inputs` are the selected rows, if any.
    pub async fn store(
        &mut self,
        rows: Vec<Vec<Value>>,
        generated: Vec<bool>,
        inputs: Vec<Vec<Value>>,
        tally: &mut Tally,
        writing: &mut Writing<'_>,
    ) -> Result<()> {
        self.lock_ahead(&rows, writing).await?;
        let id_column = self.writer.table().auto_increment_column();
        let mut inputs = inputs.into_iter();
        for (mut row, is_generated) in rows.into_iter().zip(generated) {
            self.row_number += 1;
            if let Some(column) = id_column {
                if is_generated {
                    self.spare_ids.push_back(std::mem::take(&mut row[column]));
                    row[column] = self.spare_ids.pop_front().unwrap_or_default();
                } else {
                    let explicit = counter_value(&row[column]);
                    let passed = self.spare_ids.partition_point(|id| counter_value(id) <= explicit);
                    self.spare_ids.drain(..passed);
                }
            }
            let input = inputs.next().unwrap_or_default();
            let is_inserted = self.store_row(&row, is_generated, input, tally, writing).await?;
            match id_column {
                Some(column) if is_inserted => tally.note_id(&row[column], is_generated),
                Some(column) if is_generated => self.spare_ids.push_front(row.swap_remove(column)),
                _ => {}
            }
            if self.row_number.is_multiple_of(ROWS_PER_YIELD) {
                tokio::task::yield_now().await;
            }
        }
        Ok(())
    }

    /// Locks the keys that the rows want, and then the rows that hold them through an index.
    async fn lock_ahead(&self, rows: &[Vec<Value>], writing: &mut Writing<'_>) -> Result<()> {
        let (writer, mut arena) = (&*self.writer, Arena::default());
        let wanted = rows.iter().flat_map(|row| writer.contested_keys(row, &mut arena));
        let (indexes, keys): (Vec<_>, Vec<_>) = wanted.unzip();
        let locked = writing.lock(&keys).await?;
        if matches!(self.on_conflict, OnConflict::Fail) {
            return Ok(());
        }
        let mut holders = Vec::new();
        for (index, entry) in indexes.into_iter().zip(locked) {
            if let Some(entry) = entry.value.filter(|_| index.id != writer.table().primary_key.id) {
                holders.push(writer.codec.row_key(&writer.codec.decode(&entry)?));
            }
        }
        writing.lock(&holders).await.map(drop)
    }

    /// Returns whether `row` was inserted.
    async fn store_row(
        &mut self,
        row: &[Value],
        is_generated: bool,
        input: Vec<Value>,
        tally: &mut Tally,
        writing: &mut Writing<'_>,
    ) -> Result<bool> {
        let writer = &*self.writer.clone();
        if !writer.admits(row)? {
            return Ok(false);
        }
        match self.on_conflict {
            OnConflict::Fail => {}
            OnConflict::Replace => {
                while let Some(holder) = first_holder(writer, row, writing).await? {
                    // A generated id that is taken says nothing about which row was meant.
                    let leading = &writer.table().columns[holder.index.parts[0].column];
                    if is_generated && leading.auto_increment {
                        return Err(writer.duplicate_error(holder.index, row));
                    }
                    writing.passes_snapshot(holder.commit_ts);
                    if !writer.apply_one(Change::Delete(&holder.row), writing).await? {
                        return Ok(false);
                    }
                    tally.deleted += u64::from(!self.is_replaced_in_place(&holder, row));
                }
            }
            OnConflict::Update(assignments) => {
                if let Some(holder) = first_holder(writer, row, writing).await? {
                    if writer.is_reserve_spoilt(holder.index) {
                        return Err(writer.duplicate_error(holder.index, row));
                    }
                    let input = [&holder.row, row, &input].concat();
                    self.update(holder, assignments, input, tally, writing).await?;
                    return Ok(false);
                }
            }
        }
        let is_inserted = writer.apply_one(Change::Insert(row), writing).await?;
        tally.inserted += u64::from(is_inserted);
        Ok(is_inserted)
    }

    /// MySQL updates a row that collides on the last unique key, and if nothing changes it counts
    /// no deletion.
    fn is_replaced_in_place(&self, holder: &Holder, row: &[Value]) -> bool {
        let table = self.writer.table();
        let last_unique =
            table.indexes.iter().rfind(|index| index.unique).unwrap_or(&table.primary_key);
        let visible = table.visible_columns().len();
        holder.index.id == last_unique.id && holder.row[..visible] == row[..visible]
    }

    async fn update(
        &mut self,
        holder: Holder<'_>,
        assignments: &[Assignment],
        mut input: Vec<Value>,
        tally: &mut Tally,
        writing: &mut Writing<'_>,
    ) -> Result<()> {
        let writer = &*self.writer;
        let (table, old) = (writer.table(), &holder.row);
        let set = Assignments {
            table,
            assignments,
            generated: &writer.generated,
            first: 0,
            context: &writer.context,
        };
        for (position, Assignment { column, value }) in assignments.iter().enumerate() {
            let queried = self.subqueries.value(position, &input).await?;
            set.assign(*column, queried.as_ref().unwrap_or(value), &mut input, self.row_number)?;
        }
        let Some(new) = set.finish(&mut input, old, self.row_number)? else {
            tally.unchanged += 1;
            return Ok(());
        };
        let rewrites_entries = writing.passes_snapshot(holder.commit_ts);
        let change = Change::Update { old, new, rewrites_entries };
        if !writer.admits(new)? || !writer.apply_one(change, writing).await? {
            return Ok(());
        }
        tally.updated += 1;
        if let Some(column) = table.auto_increment_column() {
            tally.note_id(&new[column], false);
            if let Some(value) = counter_value(&new[column]).filter(|_| new[column] != old[column])
            {
                writing.options.ids.observe(table, value).await?;
            }
        }
        Ok(())
    }
}

async fn first_holder<'w>(
    writer: &'w TableWriter,
    row: &[Value],
    writing: &mut Writing<'_>,
) -> Result<Option<Holder<'w>>> {
    for (index, key) in writer.contested_keys(row, &mut Arena::default()) {
        if index.state != IndexState::Public {
            continue;
        }
        let mut locked = writing.lock_one(key).await?;
        let Some(value) = &locked.value else { continue };
        if index.id != writer.table().primary_key.id {
            locked = writing.lock_one(writer.codec.row_key(&writer.codec.decode(value)?)).await?;
        }
        let missing = || {
            SqlError::internal(format!("index '{}' names a row that does not exist", index.name))
        };
        let row = writer.codec.decode(&locked.value.ok_or_else(missing)?)?;
        return Ok(Some(Holder { index, row, commit_ts: locked.commit_ts }));
    }
    Ok(None)
}
