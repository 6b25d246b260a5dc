//! The leaves that scan nothing.

use arrow_array::RecordBatch;
use async_trait::async_trait;
use bytes::Bytes;
use copra_compute::codec::row::{ColumnSpec, RowsToColumns};
use copra_compute::operators::BATCH_ROWS;
use copra_compute::{Result, batch_of};

use super::codec;
use super::index_look_up::IndexLookUp;
use super::node::{Executor, Node};
use super::scope::Scope;
use crate::planner::plan;

/// Batches that are already in memory.
pub(super) struct Batches(std::vec::IntoIter<RecordBatch>);

impl Batches {
    pub fn node(batches: Vec<RecordBatch>) -> Node {
        Node::new(Self(batches.into_iter()))
    }
}

#[async_trait]
impl Executor for Batches {
    fn open(&mut self) -> Result<()> {
        Ok(())
    }

    async fn next(&mut self) -> Result<Option<RecordBatch>> {
        Ok(self.0.next())
    }
}

/// Fetches rows by key for a plan that is too much for the short path.
pub(super) struct PointGet {
    keys: std::vec::IntoIter<Bytes>,
    columns: Vec<ColumnSpec>,
    scope: Scope,
}

impl PointGet {
    pub fn new(get: &plan::PointGet, scope: &Scope) -> Self {
        let columns = codec::specs(&get.source.table, &get.columns);
        Self { keys: get.keys.clone().into_iter(), columns, scope: scope.clone() }
    }
}

#[async_trait]
impl Executor for PointGet {
    fn open(&mut self) -> Result<()> {
        Ok(())
    }

    async fn next(&mut self) -> Result<Option<RecordBatch>> {
        let keys: Vec<_> = self.keys.by_ref().take(BATCH_ROWS).collect();
        if keys.is_empty() {
            return Ok(None);
        }
        let stored: Vec<_> = self.scope.get(&keys).await?.into_iter().flatten().collect();
        decode_rows(&stored, &self.columns).map(Some)
    }
}

/// Fetches entries of a unique index by key, and then their rows unless they hold every column.
pub(super) fn unique_get(get: &plan::PointGet, index: usize, scope: &Scope) -> Node {
    let table = &get.source.table;
    let parts = || table.indexes[index].parts.iter().chain(&table.primary_key.parts);
    let is_held =
        |column: &usize| parts().any(|part| part.column == *column && part.prefix.is_none());
    if get.columns.iter().all(is_held) {
        return Node::new(PointGet::new(get, scope));
    }
    let handle: Vec<_> = table.primary_key.parts.iter().map(|part| part.column).collect();
    let entries = PointGet { columns: codec::specs(table, &handle), ..PointGet::new(get, scope) };
    Node::new(IndexLookUp::new(Node::new(entries), table, &get.columns, scope))
}

/// These columns of stored rows.
pub(super) fn decode_rows(rows: &[Bytes], columns: &[ColumnSpec]) -> Result<RecordBatch> {
    let mut decoder = RowsToColumns::new(columns, rows.len());
    rows.iter().try_for_each(|row| decoder.push(row))?;
    Ok(batch_of(decoder.finish()?, rows.len()))
}
