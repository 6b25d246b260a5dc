//! INSERT, REPLACE, UPDATE and DELETE.
//!
//! A statement reads all of its input before it writes anything, so it never meets its own rows.
//! Its writes go to the transaction's buffer; after an error the caller rolls them back.

mod auto_increment;
mod columns;
mod conflict;
mod insert;
mod new_rows;
mod row_stream;
mod table;
mod update;

use std::sync::Arc;
use std::time::Instant;

use bytes::Bytes;
use copra_compute::{Result, SqlError};
use copra_kv_client::{KvError, LockWait, LockedRow, Snapshot, Transaction};
use copra_proto::ids::Timestamp;

use super::statistics::Counters;
use super::{Context, sql_error};
use crate::catalog::IdAllocator;
use crate::planner::plan::{Operator, Plan};
pub use row_stream::{RowStream, StreamedRow};
use table::TableWriter;

/// How many rows are converted, encoded and locked at a time.
const CHUNK_ROWS: usize = 4096;

/// What a statement wrote, as the client is told.
#[derive(Default)]
pub struct Written {
    pub affected: u64,
    /// The same, but also counting rows that matched and stayed as they were.
    pub found: u64,
    /// For the OK packet: `generated_id`, or else the last row's AUTO_INCREMENT value.
    pub insert_id: u64,
    /// The first AUTO_INCREMENT value that was generated and stored, for `LAST_INSERT_ID()`.
    pub generated_id: Option<u64>,
    pub info: String,
    /// The rows whose keys only the commit will check.
    unchecked: Option<(Arc<TableWriter>, Vec<Bytes>)>,
}

impl Written {
    /// The error for a commit that found `key` to exist already.
    pub fn duplicate_error(&self, key: &[u8]) -> SqlError {
        let error = self.unchecked.as_ref().and_then(|(writer, rows)| writer.blame(rows, key));
        error.unwrap_or_else(|| {
            sql_error(KvError::AlreadyExists { key: Bytes::copy_from_slice(key) })
        })
    }
}

/// What the parts of a writing statement share.
struct Writing<'a> {
    context: &'a Context,
    fresh: Snapshot,
    transaction: &'a mut Transaction,
    ids: &'a IdAllocator,
    autocommit: bool,
    /// The latest commit among the keys that [`Self::lock`] has been given.
    newest_commit: Timestamp,
}

impl Writing<'_> {
    /// Locks `keys` and returns their newest state. Keys that are locked already cost no trip.
    async fn lock(&mut self, keys: &[Bytes]) -> Result<Vec<LockedRow>> {
        let wait = LockWait::For(self.context.lock_wait);
        let rows = self.transaction.lock(keys, wait).await.map_err(sql_error)?;
        self.newest_commit =
            rows.iter().map(|row| row.commit_ts).fold(self.newest_commit, Ord::max);
        Ok(rows)
    }

    /// Whether the transaction's later plain reads would not see a version with this timestamp.
    fn is_past_snapshot(&self, commit_ts: Timestamp) -> bool {
        let snapshot = self.transaction.current_snapshot().filter(|_| !self.autocommit);
        snapshot.is_some_and(|snapshot| commit_ts > snapshot.ts())
    }
}

/// Runs a statement that writes. `fresh` is a snapshot taken for it. With `autocommit` the commit
/// follows at once, and may be the one to find a duplicate key: see [`Written::duplicate_error`].
pub async fn write(
    plan: &Plan,
    context: Context,
    fresh: Snapshot,
    transaction: &mut Transaction,
    ids: &IdAllocator,
    autocommit: bool,
) -> Result<Written> {
    let started = context.statistics.as_ref().map(|statistics| (statistics, Instant::now()));
    let mut writing = Writing {
        context: &context,
        fresh,
        transaction,
        ids,
        autocommit,
        newest_commit: Timestamp::ZERO,
    };
    let written = match &plan.operator {
        Operator::Insert(insert) => insert::run(insert, plan.inputs.first(), &mut writing).await?,
        Operator::Update(update) => update::update(update, &plan.inputs[0], &mut writing).await?,
        Operator::Delete(delete) => update::delete(delete, &plan.inputs[0], &mut writing).await?,
        _ => return Err(SqlError::internal("the plan writes nothing")),
    };
    if let Some((statistics, started)) = started {
        let (rows, time) = (written.affected, started.elapsed());
        statistics.record(plan.id, Counters { rows, time, ..Counters::default() });
    }
    Ok(written)
}
