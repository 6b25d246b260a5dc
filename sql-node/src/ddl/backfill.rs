//! Fills new indexes from the rows, and checks indexes against the rows.
//!
//! A backfill starts once every writer maintains the indexes. It takes the keys of the rows from a
//! snapshot, but indexes each row's newest version, under the row's lock. So it acts as one more
//! writer, and neither revives a deleted row's entry nor misses an update.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use copra_compute::{ErrorCode, Result, SqlError};
use copra_kv_client::{LockWait, Snapshot};
use foldhash::HashSet;
use tokio::time::{Instant, sleep};

use super::DdlContext;
use super::scan::Scan;
use crate::catalog::{Index, IndexId, IndexState, Table};
use crate::executor::{TableCodec, sql_error};

const RETRY_PAUSE: Duration = Duration::from_millis(5);
const MAX_PASSES: usize = 3;

/// Completes the table's write-only indexes.
pub(super) async fn fill(context: DdlContext<'_>, table: &Arc<Table>) -> Result<()> {
    let indexes: Vec<_> =
        table.indexes.iter().filter(|index| index.state == IndexState::WriteOnly).collect();
    let unique: Vec<_> = indexes.iter().copied().filter(|index| index.unique).collect();
    let snapshot = || async { context.node.kv().snapshot().await.map_err(sql_error) };
    let backfill =
        Backfill { context, table, codec: TableCodec::new(table.clone()), indexes: &indexes };
    for _ in 0..MAX_PASSES {
        let mut scan = Scan::new(snapshot().await?, table, IndexId::PRIMARY);
        while let Some(pairs) = scan.next().await? {
            backfill.index_rows(&pairs.into_iter().map(|(key, _)| key).collect::<Vec<_>>()).await?;
        }
        // While a unique index is partial, a new row can take the key of an old one that is not in
        // it yet, and then lose the entry when the old row is deleted. Once every row has its own
        // entry, that cannot happen again.
        if unique.is_empty() || find_fault(snapshot().await?, table, &unique).await?.is_none() {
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
    /// Never waits while it holds a lock, so that no user's transaction can deadlock with it. A
    /// batch that meets a lock is halved, down to one row, which can queue.
    async fn index_rows(&self, mut keys: &[Bytes]) -> Result<()> {
        let (mut size, mut progressed) = (keys.len(), Instant::now());
        while !keys.is_empty() {
            let (batch, rest) = keys.split_at(size.min(keys.len()));
            match self.index_batch(batch).await {
                Ok(()) => (keys, size, progressed) = (rest, batch.len() * 2, Instant::now()),
                Err(error)
                    if matches!(error.code, ErrorCode::LockNowait | ErrorCode::LockDeadlock) =>
                {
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
        let wait =
            if keys.len() == 1 { LockWait::For(self.context.lock_wait) } else { LockWait::NoWait };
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
