//! Fetches the rows that index entries point to.

use std::sync::Arc;

use arrow_array::RecordBatch;
use async_trait::async_trait;
use bytes::Bytes;
use copra_compute::codec::row::ColumnSpec;
use copra_compute::operators::BATCH_ROWS;
use copra_compute::{Result, SqlError};

use super::node::{Executor, Node};
use super::scope::Scope;
use super::values::decode_rows;
use super::{codec, pool};
use crate::catalog::Table;

/// Fetches start this small and double, so that a LIMIT above wastes few of them.
const FIRST_FETCH_ROWS: usize = 128;

pub(super) struct IndexLookUp {
    entries: Node,
    table: Arc<Table>,
    columns: Arc<[ColumnSpec]>,
    scope: Scope,
    keys: std::vec::IntoIter<Option<Bytes>>,
    fetch_rows: usize,
}

impl IndexLookUp {
    pub fn new(entries: Node, table: &Arc<Table>, columns: &[usize], scope: &Scope) -> Self {
        Self {
            entries,
            table: table.clone(),
            columns: codec::specs(table, columns).into(),
            scope: scope.clone(),
            keys: Vec::new().into_iter(),
            fetch_rows: FIRST_FETCH_ROWS,
        }
    }
}

#[async_trait]
impl Executor for IndexLookUp {
    fn open(&mut self) -> Result<()> {
        self.entries.open()
    }

    async fn next(&mut self) -> Result<Option<RecordBatch>> {
        if self.keys.len() == 0 {
            let Some(entries) = self.entries.next().await? else { return Ok(None) };
            self.keys = codec::row_keys(&self.table, entries.columns()).into_iter();
        }
        let keys: Vec<_> = self.keys.by_ref().take(self.fetch_rows).flatten().collect();
        self.fetch_rows = BATCH_ROWS.min(self.fetch_rows * 2);
        let rows: Option<Vec<_>> = self.scope.get(&keys).await?.into_iter().collect();
        let rows = rows.ok_or_else(|| {
            let table = &self.table.name;
            SqlError::internal(format!("an index of '{table}' names a row that does not exist"))
        })?;
        let columns = self.columns.clone();
        pool::run(self.scope.env(), rows.len(), move || decode_rows(&rows, &columns))
            .await
            .map(Some)
    }
}
