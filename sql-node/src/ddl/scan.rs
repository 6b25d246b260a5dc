//! Reads one keyspace from start to end, a batch at a time.

use bytes::Bytes;
use copra_compute::Result;
use copra_kv_client::Snapshot;
use copra_proto::metadata::{KeyRange, key_after};

use crate::catalog::{IndexId, Table};
use crate::executor::sql_error;

const BATCH_ROWS: usize = 4096;
const BATCH_BYTES: usize = 8 << 20;

pub(super) struct Scan {
    snapshot: Snapshot,
    remaining: KeyRange,
    /// Starts small and follows the size of the rows.
    batch_rows: usize,
}

impl Scan {
    pub fn new(snapshot: Snapshot, table: &Table, index: IndexId) -> Self {
        Self { snapshot, remaining: KeyRange::prefixed(&table.keyspace(index)), batch_rows: 16 }
    }

    /// The next keys and values, or `None` at the end.
    pub async fn next(&mut self) -> Result<Option<Vec<(Bytes, Bytes)>>> {
        let pairs =
            self.snapshot.scan(self.remaining.clone(), self.batch_rows).await.map_err(sql_error)?;
        let Some((last, _)) = pairs.last() else { return Ok(None) };
        self.remaining.start = key_after(last);
        let bytes: usize = pairs.iter().map(|(key, value)| key.len() + value.len()).sum();
        self.batch_rows = (BATCH_BYTES * pairs.len() / bytes).clamp(1, BATCH_ROWS);
        Ok(Some(pairs))
    }
}
