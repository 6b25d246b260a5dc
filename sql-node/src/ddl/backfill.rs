//! Fills new indexes from the rows, and checks indexes against the rows.
//!
//! A backfill starts once every writer maintains the indexes. It makes the entries of some rows from
//! a snapshot and writes them in bulk, except where a writer has touched the key since. Those rows
//! it indexes again from their newest versions, under their locks, as one more writer. So it neither
//! revives a deleted row's entry nor misses an update, and every entry belongs to a live row.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use copra_compute::{ErrorCode, Result, SqlError};
use copra_kv_client::{LockWait, Snapshot};
use copra_proto::metadata::KeyRange;
use foldhash::HashSet;
use tokio::time::{Instant, sleep};

use super::DdlContext;
use super::scan::{Bulk, Scan, count_keys};
use crate::catalog::{Index, IndexId, IndexState, Table};
use crate::executor::{TableCodec, sql_error};

const RETRY_PAUSE: Duration = Duration::from_millis(5);
/// A wait for a row is cut into turns of this length, between which the statement can be killed.
const WAIT_TURN: Duration = Duration::from_secs(1);
const MAX_PASSES: usize = 3;
const LOCKED_ROWS: usize = 1024;

/// Completes the table's write-only indexes.
pub(super) async fn fill(context: DdlContext<'_>, table: &Arc<Table>) -> Result<()> {
    let indexes: Vec<_> =
        table.indexes.iter().filter(|index| index.state == IndexState::WriteOnly).collect();
    let backfill =
        Backfill { context, table, codec: TableCodec::new(table.clone()), indexes: &indexes };
    for _ in 0..MAX_PASSES {
        backfill.pass().await?;
        if backfill.is_complete().await? {
            return Ok(());
        }
    }
    let message = "Other statements keep writing duplicates of the new unique key; try again";
    Err(SqlError::new(ErrorCode::DupKey, message))
}

struct Backfill<'a> {
    context: DdlContext<'a>,
    table: &'a Table,
    codec: TableCodec,
    indexes: &'a [&'a Index],
}

impl Backfill<'_> {
    /// Each bulk has a snapshot of its own, so that a long backfill holds no history back.
    async fn pass(&self) -> Result<()> {
        let mut snapshot = self.context.snapshot().await?;
        let mut scan = Scan::new(snapshot.clone(), self.table, IndexId::PRIMARY);
        let mut rows = 0;
        loop {
            let mut bulk = Bulk::default();
            while !bulk.is_full() {
                let Some(pairs) = scan.next().await? else { break };
                for (_, value) in &pairs {
                    let row = self.codec.decode(value)?;
                    self.indexes
                        .iter()
                        .for_each(|index| bulk.push(self.codec.index_entry(index, &row)));
                }
                rows += pairs.len() as u64;
                self.context.report("indexing", rows)?;
            }
            let is_last = !bulk.is_full();
            let contested = bulk.write(&snapshot).await?;
            let keys = contested
                .iter()
                .map(|(_, value)| Ok(self.codec.row_key(&self.codec.decode(value)?)));
            let mut keys = keys.collect::<Result<Vec<_>>>()?;
            keys.sort_unstable();
            keys.dedup();
            for keys in keys.chunks(LOCKED_ROWS) {
                self.index_rows(keys).await?;
            }
            if is_last {
                return Ok(());
            }
            snapshot = self.context.snapshot().await?;
            scan.move_to(snapshot.clone());
        }
    }

    /// While a unique index is partial, a new row can take the key of an old one that is not in it
    /// yet, and then lose the entry when the old row is deleted. Once there are as many entries as
    /// rows, every row has its own, and that cannot happen again.
    async fn is_complete(&self) -> Result<bool> {
        let snapshot = self.context.snapshot().await?;
        let count = |index| count_keys(&snapshot, KeyRange::prefixed(&self.table.keyspace(index)));
        for index in self.indexes {
            if index.unique && count(index.id).await? != count(IndexId::PRIMARY).await? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Never waits while it holds a lock, so that no user's transaction can deadlock with it. A
    /// batch that meets a lock is halved, down to one row, which can queue.
    async fn index_rows(&self, mut keys: &[Bytes]) -> Result<()> {
        let (mut size, mut progressed) = (keys.len(), Instant::now());
        while !keys.is_empty() {
            let (batch, rest) = keys.split_at(size.min(keys.len()));
            match self.index_batch(batch).await {
                Ok(()) => (keys, size, progressed) = (rest, batch.len() * 2, Instant::now()),
                Err(error)
                    if matches!(
                        error.code,
                        ErrorCode::LockNowait
                            | ErrorCode::LockDeadlock
                            | ErrorCode::LockWaitTimeout
                    ) =>
                {
                    (self.context.progress)("indexing: waiting for a locked row".into())?;
                    if progressed.elapsed() > self.context.lock_wait {
                        return Err(error);
                    }
                    if batch.len() == 1 {
                        sleep(RETRY_PAUSE).await;
                    }
                    size = batch.len().div_ceil(2);
                }
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    async fn index_batch(&self, keys: &[Bytes]) -> Result<()> {
        let mut transaction = self.context.node.kv().begin();
        transaction.uses_schema(self.table.id.0, self.table.version);
        transaction.set_commit_wait(LockWait::NoWait);
        let wait = if keys.len() == 1 { LockWait::For(WAIT_TURN) } else { LockWait::NoWait };
        let locked = transaction.lock(keys, wait).await.map_err(sql_error)?;
        let present = locked.iter().filter_map(|row| row.value.as_ref());
        let rows = present.map(|bytes| self.codec.decode(bytes)).collect::<Result<Vec<_>>>()?;
        for index in self.indexes {
            let (keys, values): (Vec<_>, Vec<_>) =
                rows.iter().map(|row| self.codec.index_entry(index, row)).unzip();
            let stored = if index.unique {
                transaction.lock(&keys, LockWait::NoWait).await.map_err(sql_error)?
            } else {
                Vec::new()
            };
            let mut in_batch = HashSet::default();
            for (position, holder) in stored.iter().enumerate() {
                let is_another_rows =
                    holder.value.as_ref().is_some_and(|held| *held != values[position]);
                if is_another_rows || !in_batch.insert(&keys[position]) {
                    return Err(self.codec.duplicate_error(
                        index,
                        &rows[position],
                        self.context.session.eval(),
                    ));
                }
            }
            for (key, value) in keys.into_iter().zip(values) {
                transaction.put(key, value).map_err(sql_error)?;
            }
        }
        transaction.commit().await.map(drop).map_err(sql_error)
    }
}

/// Describes the first way in which one of the indexes disagrees with the rows, if any does.
pub async fn find_fault(
    snapshot: Snapshot,
    table: &Arc<Table>,
    indexes: &[&Index],
) -> Result<Option<String>> {
    let codec = TableCodec::new(table.clone());
    let mut scan = Scan::new(snapshot.clone(), table, IndexId::PRIMARY);
    let mut row_count = 0;
    while let Some(pairs) = scan.next().await? {
        row_count += pairs.len();
        let rows =
            pairs.iter().map(|(_, value)| codec.decode(value)).collect::<Result<Vec<_>>>()?;
        if let Some(((key, _), _)) =
            pairs.iter().zip(&rows).find(|((key, _), row)| codec.row_key(row) != key)
        {
            return Ok(Some(format!(
                "the row at key {} has another primary key",
                hex::encode(key)
            )));
        }
        for index in indexes {
            let (keys, values): (Vec<_>, Vec<_>) =
                rows.iter().map(|row| codec.index_entry(index, row)).unzip();
            let stored = snapshot.get(&keys).await.map_err(sql_error)?;
            if let Some(at) = (0..keys.len()).find(|&at| stored[at].as_ref() != Some(&values[at])) {
                let row = hex::encode(&pairs[at].0);
                return Ok(Some(format!(
                    "index '{}' has no entry, or a wrong one, for the row at key {row}",
                    index.name
                )));
            }
        }
    }
    // Every row has an entry of its own, so any further entry belongs to no row.
    for index in indexes {
        let (mut scan, mut entries) = (Scan::new(snapshot.clone(), table, index.id), 0);
        while let Some(pairs) = scan.next().await? {
            entries += pairs.len();
        }
        if entries != row_count {
            return Ok(Some(format!(
                "index '{}' has {entries} entries for {row_count} rows",
                index.name
            )));
        }
    }
    Ok(None)
}
