//! How large tables are, as their KV nodes tell.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use copra_kv_client::ReplicaRuns;
use copra_proto::metadata::KeyRange;
use foldhash::HashMap;
use futures::{StreamExt, stream};
use tokio::time::timeout;

use crate::catalog::{IndexId, Table, TableId};
use crate::session::context::StatementContext;

/// Most readers want only names, and must get them from a cluster that is huge or partly down.
const PATIENCE: Duration = Duration::from_secs(1);
/// More tables than this are measured in one sweep over the regions.
const MAX_SEPARATE_TABLES: usize = 8;
const PARALLEL_COUNTERS: usize = 64;

/// Without an answer from the KV nodes, the rows are those of the last analysis.
#[derive(Default)]
pub struct Size {
    pub rows: u64,
    pub row_bytes: Option<u64>,
    pub index_bytes: Option<u64>,
    pub next_auto_increment: Option<u64>,
}

pub async fn measure(
    context: &StatementContext<'_>,
    tables: &[Arc<Table>],
) -> HashMap<TableId, Size> {
    let (stored, counters) =
        tokio::join!(timeout(PATIENCE, stored(context, tables)), next_ids(context, tables));
    let stored = stored.ok().flatten();
    let size = |(table, next_auto_increment): (&Arc<Table>, Option<u64>)| {
        let Some(stored) = &stored else {
            let rows = context.catalog.statistics(table.id).map_or(0, |known| known.rows);
            return (table.id, Size { rows, next_auto_increment, ..Size::default() });
        };
        let of = |index: IndexId| stored.get(&(table.id, index)).copied().unwrap_or_default();
        let (rows, row_bytes) = of(IndexId::PRIMARY);
        let index_bytes = Some(table.indexes.iter().map(|index| of(index.id).1).sum());
        (table.id, Size { rows, row_bytes: Some(row_bytes), index_bytes, next_auto_increment })
    };
    tables.iter().zip(counters).map(size).collect()
}

async fn next_ids(context: &StatementContext<'_>, tables: &[Arc<Table>]) -> Vec<Option<u64>> {
    let ids = context.node.ids();
    let mut calls = Vec::new();
    for table in tables {
        calls.push(async move {
            table.auto_increment_column()?;
            ids.next_auto_increment(table).await.ok()
        });
    }
    stream::iter(calls).buffered(PARALLEL_COUNTERS).collect().await
}

/// The live rows and the bytes of each keyspace, by one replica of each region.
async fn stored(
    context: &StatementContext<'_>,
    tables: &[Arc<Table>],
) -> Option<BTreeMap<(TableId, IndexId), (u64, u64)>> {
    let mut ranges: Vec<_> = tables.iter().map(|table| table.key_range()).collect();
    if ranges.len() > MAX_SEPARATE_TABLES {
        let first = tables.iter().min_by_key(|table| table.id)?.key_range();
        let last = tables.iter().max_by_key(|table| table.id)?.key_range();
        ranges = vec![KeyRange::new(first.start, last.end)];
    }
    let mut sizes = BTreeMap::<_, (u64, u64)>::new();
    for range in ranges {
        let (mut replicas, _) = context.node.kv().run_statistics(range).await.ok()?;
        replicas.dedup_by_key(|replica| replica.region);
        let runs = replicas.into_iter().flat_map(|ReplicaRuns { runs, .. }| runs);
        for run in runs.filter(|run| !run.provisional) {
            let (rows, bytes) = sizes.entry((TableId(run.table), IndexId(run.index))).or_default();
            *rows += run.rows.saturating_sub(run.dead_rows);
            *bytes += run.bytes;
        }
    }
    Some(sizes)
}
