//! INSERT, REPLACE, UPDATE and DELETE.
//!
//! A statement reads its input as the transaction was when it began, so it never meets its own rows.
//! Its writes go to the transaction's buffer, which spills to the KV nodes when it is full. After an
//! error the caller rolls them back.

mod auto_increment;
mod changes;
mod columns;
mod conflict;
mod foreign_keys;
mod insert;
mod merge;
mod new_rows;
mod rewrite;
mod row_stream;
mod subqueries;
mod supply;
mod table;
mod update;

use std::ops::Range;
use std::sync::Arc;
use std::time::Instant;

use bytes::Bytes;
use copra_compute::{Result, SqlError};
use copra_kv_client::{KvError, LockMode, LockWait, LockedRow, Savepoint, Snapshot, Transaction};
use copra_proto::ids::Timestamp;

use self::foreign_keys::Cascades;
pub use self::foreign_keys::linked_tables;
pub use self::row_stream::{RowStream, StreamedRow};
use self::table::TableWriter;
use super::locking::Retries;
use super::statistics::Counters;
use super::{Context, no_snapshot, sql_error};
use crate::catalog::{Catalog, CatalogCache, IdAllocator, Table};
use crate::planner::plan::{Operator, Plan};

/// How many rows are converted, encoded and locked at a time.
const CHUNK_ROWS: usize = 4096;

fn chunks(rows: usize, size: usize) -> impl Iterator<Item = Range<usize>> {
    (0..rows).step_by(size).map(move |start| start..rows.min(start + size))
}

/// What a write needs beyond what a query does.
pub struct WriteOptions<'a> {
    pub ids: &'a IdAllocator,
    pub catalogs: &'a CatalogCache,
    /// The commit follows at once, and may be the one to find a duplicate key: see
    /// [`Written::commit_error`].
    pub autocommit: bool,
    /// Where foreign keys are looked up. `None` if they are not to be checked.
    pub foreign_keys: Option<&'a Catalog>,
}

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
    /// How many rows of each table the actions of foreign keys changed.
    pub cascaded: Vec<(Arc<Table>, u64)>,
    /// Some rows that it changed were newer than the transaction's snapshot.
    pub passed_snapshot: bool,
    unchecked: Unchecked,
}

impl Written {
    /// The SQL error for a failure of the commit that followed.
    pub fn commit_error(&self, error: KvError) -> SqlError {
        self.unchecked.explain(error)
    }
}

/// The stored form of rows whose keys were neither locked nor read. A spill or the commit checks them.
#[derive(Default)]
struct Unchecked {
    writer: Option<Arc<TableWriter>>,
    rows: Vec<Bytes>,
}

impl Unchecked {
    fn explain(&self, error: KvError) -> SqlError {
        let duplicate = match (&error, &self.writer) {
            (KvError::AlreadyExists { key }, Some(writer)) => writer.blame(&self.rows, key),
            _ => None,
        };
        duplicate.unwrap_or_else(|| sql_error(error))
    }
}

/// What the parts of a writing statement share.
struct Writing<'a> {
    context: &'a Context,
    fresh: Option<Snapshot>,
    transaction: &'a mut Transaction,
    options: WriteOptions<'a>,
    /// The latest commit among the keys that [`Self::lock`] has been given.
    newest_commit: Timestamp,
    /// See [`Written::passed_snapshot`].
    passed_snapshot: bool,
    unchecked: Unchecked,
    cascades: Cascades,
    /// Where the statement began, once it may have to be undone and run again.
    start: Option<Savepoint>,
    /// The attempt is only to lock the rows of its input.
    only_locks: bool,
}

impl Writing<'_> {
    fn fresh(&self) -> Result<Snapshot> {
        self.fresh.clone().ok_or_else(no_snapshot)
    }

    /// Locks `keys` and returns their newest state. Keys that are locked already cost no trip.
    async fn lock(&mut self, keys: &[Bytes]) -> Result<Vec<LockedRow>> {
        let rows = self.transaction.lock(keys, self.patience()).await.map_err(sql_error)?;
        self.newest_commit =
            rows.iter().map(|row| row.commit_ts).fold(self.newest_commit, Ord::max);
        Ok(rows)
    }

    async fn lock_one(&mut self, key: Bytes) -> Result<LockedRow> {
        Ok(self.lock(&[key]).await?.swap_remove(0))
    }

    async fn lock_in(&mut self, mode: LockMode, keys: &[Bytes]) -> Result<Vec<LockedRow>> {
        self.transaction.lock_in(mode, keys, self.patience()).await.map_err(sql_error)
    }

    fn patience(&self) -> LockWait {
        LockWait::For(self.context.lock_wait)
    }

    /// Whether the transaction's later plain reads would not see a version with this timestamp,
    /// which the statement is about to replace.
    fn passes_snapshot(&mut self, commit_ts: Timestamp) -> bool {
        let snapshot = self.transaction.current_snapshot().filter(|_| !self.options.autocommit);
        let passes = snapshot.is_some_and(|snapshot| commit_ts > snapshot.ts());
        self.passed_snapshot |= passes;
        passes
    }

    /// Keeps the transaction's memory bounded, and lets other tasks run. Called between chunks.
    async fn pause(&mut self) -> Result<()> {
        if self.transaction.is_full() {
            self.transaction
                .spill_if_full()
                .await
                .map_err(|error| self.unchecked.explain(error))?;
            self.unchecked.rows.clear();
        }
        tokio::task::coop::consume_budget().await;
        Ok(())
    }

    /// Must be called before the first write of an attempt that may end without a result.
    fn prepare_to_repeat(&mut self) {
        self.start.get_or_insert_with(|| self.transaction.savepoint());
    }

    /// An attempt has no result if it used rows that others have since changed. It is undone and
    /// made again, and since its locks are kept those rows cannot change a second time. Undoing a
    /// spill does give up locks, so an attempt that only takes them comes in between.
    async fn run(&mut self, plan: &Plan) -> Result<Written> {
        let (eval, mut retries) = (&self.context.eval, Retries::default());
        let earlier_warnings = eval.take_warnings();
        loop {
            eval.add_warnings(earlier_warnings.clone());
            let input = plan.inputs.first();
            if self.only_locks {
                self.prepare_to_repeat();
            }
            let written = match (&plan.operator, input) {
                (Operator::Insert(insert), _) => insert::run(insert, input, self).await?,
                (Operator::Update(update), Some(input)) => {
                    update::update(update, input, self).await?
                }
                (Operator::Delete(delete), Some(input)) => {
                    update::delete(delete, input, self).await?
                }
                _ => return Err(SqlError::internal("the plan writes nothing")),
            };
            if let Some(written) = written {
                return Ok(written);
            }
            let start = self.start.ok_or_else(|| SqlError::internal("a write cannot be undone"))?;
            // Locking a large input is progress, however long it took.
            self.fresh = Some(if self.only_locks {
                self.transaction.release(start);
                self.start = None;
                self.context.kv.snapshot().await.map_err(sql_error)?
            } else {
                self.transaction.rollback_to(start);
                retries.next_snapshot(self.context).await?
            });
            self.only_locks = !self.only_locks && self.transaction.has_spilled();
            (self.unchecked, self.cascades) = Default::default();
            eval.take_warnings();
            *eval.effects() = Default::default();
        }
    }
}

/// Runs a statement that writes. `fresh` is a snapshot taken for it, unless it
/// [`reads_only_locked_rows`](super::reads_only_locked_rows).
pub async fn write(
    plan: &Plan,
    context: Context,
    fresh: Option<Snapshot>,
    transaction: &mut Transaction,
    options: WriteOptions<'_>,
) -> Result<Written> {
    let started = context.statistics.as_ref().map(|statistics| (statistics, Instant::now()));
    fresh.iter().for_each(|fresh| transaction.start_at(fresh));
    let mut writing = Writing {
        context: &context,
        fresh,
        transaction,
        options,
        newest_commit: Timestamp::ZERO,
        passed_snapshot: false,
        unchecked: Unchecked::default(),
        cascades: Cascades::default(),
        start: None,
        only_locks: false,
    };
    let written = writing.run(plan).await?;
    let Writing { transaction, passed_snapshot, unchecked, cascades, start, .. } = writing;
    if let Some(start) = start {
        transaction.release(start);
    }
    if let Some((statistics, started)) = started {
        let (rows, time) = (written.affected, started.elapsed());
        statistics.record(plan.id, Counters { rows, time, ..Counters::default() });
    }
    Ok(Written { cascaded: cascades.into_counts(), passed_snapshot, unchecked, ..written })
}
