//! Reads and writes whole keyspaces, a batch at a time.

use bytes::Bytes;
use copra_compute::operators::{CopPlan, CopScan};
use copra_compute::{EvalContext, Result};
use copra_kv_client::{CopRequest, Snapshot};
use copra_proto::metadata::{KeyRange, key_after};

use crate::catalog::{IndexId, Table};
use crate::executor::sql_error;

const BATCH_ROWS: usize = 4096;
const BATCH_BYTES: usize = 8 << 20;

pub struct Scan {
    snapshot: Snapshot,
    remaining: KeyRange,
    /// Starts small and follows the size of the rows.
    batch_rows: usize,
}

impl Scan {
    pub fn new(snapshot: Snapshot, table: &Table, index: IndexId) -> Self {
        Self::over(snapshot, KeyRange::prefixed(&table.keyspace(index)))
    }

    pub fn over(snapshot: Snapshot, range: KeyRange) -> Self {
        Self { snapshot, remaining: range, batch_rows: 16 }
    }

    /// Reads the rest at another snapshot.
    pub fn move_to(&mut self, snapshot: Snapshot) {
        self.snapshot = snapshot;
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

/// How many keys `range` has. The KV nodes send only their counts.
pub async fn count_keys(snapshot: &Snapshot, range: KeyRange) -> Result<u64> {
    let scan = CopScan { columns: Vec::new(), with_key: false };
    let plan = CopPlan::new(scan, Vec::new(), EvalContext::default()).encode()?.into();
    let mut batches = snapshot.coprocess(CopRequest {
        ranges: vec![range],
        plan,
        reverse: false,
        keep_order: false,
        concurrency: 4,
        skip: 0,
    });
    let mut count = 0;
    while let Some(batch) = batches.next().await.map_err(sql_error)? {
        count += batch.num_rows() as u64;
    }
    Ok(count)
}

/// Entries that are written in bulk together.
#[derive(Default)]
pub(super) struct Bulk {
    entries: Vec<(Bytes, Bytes)>,
    bytes: usize,
}

impl Bulk {
    /// On its way into a region, a bulk takes about five times this.
    const FULL_BYTES: usize = 6 << 20;
    /// What an entry takes in memory besides its key and value.
    const ENTRY_BYTES: usize = 96;

    pub fn push(&mut self, entry: (Bytes, Bytes)) {
        self.bytes += entry.0.len() + entry.1.len() + Self::ENTRY_BYTES;
        self.entries.push(entry);
    }

    pub fn is_full(&self) -> bool {
        self.bytes >= Self::FULL_BYTES
    }

    /// Writes the entries, and returns those that it could not: their keys come twice, hold
    /// something else, or have been locked or written since the snapshot.
    pub async fn write(mut self, snapshot: &Snapshot) -> Result<Vec<(Bytes, Bytes)>> {
        let mut contested = Vec::new();
        self.entries.sort_by(|a, b| a.0.cmp(&b.0));
        self.entries.dedup_by(|later, kept| {
            let repeats = later.0 == kept.0;
            contested.extend(repeats.then(|| later.clone()));
            repeats
        });
        for (key, _) in snapshot.ingest(self.entries.clone()).await.map_err(sql_error)? {
            let at = self.entries.partition_point(|entry| entry.0 < key);
            contested.extend(self.entries.get(at).cloned());
        }
        Ok(contested)
    }
}
