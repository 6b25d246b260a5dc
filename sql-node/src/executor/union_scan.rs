//! A scan with the transaction's own writes merged in, in key order.
//!
//! A stored row is hidden if the transaction has written its key. A stored index entry is judged
//! by its *row*: the snapshot may be older than the version that the transaction changed, and then
//! its entry is not the one that the change deleted.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{BinaryArray, BooleanArray, RecordBatch};
use async_trait::async_trait;
use bytes::Bytes;
use copra_compute::operators::{CopStep, batch};
use copra_compute::{Result, SqlError, batch_of};
use copra_kv_client::{Snapshot, Writes};
use copra_proto::metadata::KeyRange;

use super::codec::{self, Arena, TableCodec};
use super::node::Executor;
use super::reader::Reader;
use super::scope::Scope;
use super::sql_error;
use super::statistics::Counters;
use super::values::decode_rows;
use crate::planner::plan;

/// Both sides' batches hold the output columns, then an index's primary key parts, then the key.
pub(super) struct UnionScan {
    stored: Reader,
    is_stored_done: bool,
    /// The transaction's buffered rows that are still to be output, in scan order.
    own: RecordBatch,
    /// Where they are to be fetched, before the first batch. A merge needs the stored row.
    unread: Option<(Snapshot, Vec<KeyRange>)>,
    writes: Writes,
    /// For a secondary index, its position in the table.
    index: Option<(usize, TableCodec)>,
    output: Vec<usize>,
}

fn keys_of(batch: &RecordBatch) -> &BinaryArray {
    batch.column(batch.num_columns() - 1).as_binary()
}

impl UnionScan {
    pub fn new(mut stored: Reader, plan: &plan::Reader, writes: Writes, scope: &Scope) -> Self {
        let table = &plan.source.table;
        stored.plan.scan.with_key = true;
        if plan.index.is_some() {
            let parts = table.primary_key.parts.iter();
            stored.plan.scan.columns.extend(parts.map(|part| table.columns[part.column].spec()));
        }
        Self {
            own: batch::empty(&[]),
            unread: Some((scope.statement.snapshot.clone(), stored.ranges.clone())),
            stored,
            is_stored_done: false,
            writes,
            index: plan.index.map(|index| (index, TableCodec::new(table.clone()))),
            output: (0..plan.columns.len()).collect(),
        }
    }

    /// Which stored rows the transaction has left as they were.
    fn visible(&self, stored: &RecordBatch) -> Result<BooleanArray> {
        let keys = (0..stored.num_rows()).map(|row| keys_of(stored).value(row));
        let Some((index, codec)) = &self.index else {
            return Ok(keys.map(|key| !self.writes.touches(key)).collect::<Vec<_>>().into());
        };
        let parts = &stored.columns()[self.output.len()..stored.num_columns() - 1];
        let index = &codec.table().indexes[*index];
        let mut arena = Arena::default();
        let visible =
            codec::row_keys(codec.table(), parts).into_iter().zip(keys).map(|(row_key, key)| {
                Ok(match row_key.and_then(|row_key| self.writes.get(&row_key)) {
                    None => true,
                    Some(Some(row)) if self.writes.get(key).is_none() => {
                        codec.key_in(&mut arena, index, &codec.decode(row)?) == key
                    }
                    Some(_) => false,
                })
            });
        Ok(visible.collect::<Result<Vec<_>>>()?.into())
    }

    /// Slots in the transaction's rows that come before the last of `stored`.
    fn merge(&mut self, stored: RecordBatch) -> Result<RecordBatch> {
        let (own_keys, stored_keys) = (keys_of(&self.own), keys_of(&stored));
        let mut order = Vec::with_capacity(stored.num_rows());
        let mut own_row = 0;
        for row in 0..stored.num_rows() {
            while own_row < self.own.num_rows()
                && (own_keys.value(own_row) < stored_keys.value(row)) != self.stored.reverse
            {
                order.push((1, own_row));
                own_row += 1;
            }
            order.push((0, row));
        }
        let sides = [&stored, &self.own].map(|side| batch::project(side, &self.output));
        self.own = self.own.slice(own_row, self.own.num_rows() - own_row);
        if own_row == 0 { Ok(sides[0].clone()) } else { batch::interleave(&sides, &order) }
    }
}

/// What the cop tasks would return if the transaction's writes were all that was stored.
fn own_rows(reader: &Reader, written: Vec<(Bytes, Bytes)>) -> Result<RecordBatch> {
    let (mut keys, mut values): (Vec<_>, Vec<_>) = written.into_iter().unzip();
    if reader.reverse {
        keys.reverse();
        values.reverse();
    }
    let mut columns = decode_rows(&values, &reader.plan.scan.columns)?.columns().to_vec();
    columns.push(Arc::new(BinaryArray::from_iter_values(keys)));
    let mut rows = batch_of(columns, values.len());
    for step in &reader.plan.steps {
        let CopStep::Selection(condition) = step else {
            return Err(SqlError::internal("only selections can be pushed below a UnionScan"));
        };
        if rows.num_rows() > 0 {
            rows = batch::filter(&rows, &condition.eval_filter(&rows, &reader.plan.context)?)?;
        }
    }
    Ok(rows)
}

#[async_trait]
impl Executor for UnionScan {
    fn open(&mut self) -> Result<()> {
        self.stored.open()
    }

    async fn next(&mut self) -> Result<Option<RecordBatch>> {
        if self.is_stored_done {
            return Ok(None);
        }
        if let Some((snapshot, ranges)) = self.unread.take() {
            let written = self.writes.rows(&snapshot, &ranges).await.map_err(sql_error)?;
            self.own = own_rows(&self.stored, written)?;
        }
        let Some(stored) = self.stored.next().await? else {
            self.is_stored_done = true;
            return Ok(Some(batch::project(&self.own, &self.output)));
        };
        let visible = batch::filter(&stored, &self.visible(&stored)?)?;
        self.merge(visible).map(Some)
    }

    fn report(&self, counters: &mut Counters) {
        self.stored.report(counters);
    }
}
