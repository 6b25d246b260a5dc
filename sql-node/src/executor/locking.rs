//! Reads that lock their rows: SELECT FOR UPDATE, and the input of UPDATE and DELETE.
//!
//! The plan runs to its end at a fresh snapshot, and the rows that it found are locked in key
//! order. If none has changed since the snapshot, the result is the newest and stays so. If one
//! has, the plan runs again at a newer snapshot. The locks are kept meanwhile, so those rows cannot
//! change again, and a statement that waited behind another simply goes next. Running the whole
//! plan again, instead of rechecking one row, is also right for joins and for LIMIT.
//!
//! A row's lock often guards other rows: its holder reads `MAX(n) FOR UPDATE` and inserts the next.
//! The locked row then looks unchanged to whoever waited. So a locking query, or a write with a join
//! or a subquery, is also run again until a run finds only rows that were locked before it began.

use arrow_array::RecordBatch;
use async_trait::async_trait;
use bytes::Bytes;
use copra_compute::operators::batch;
use copra_compute::{Result, SqlError};
use copra_kv_client::{KvError, LockWait, MAX_TRANSACTION_BYTES, Snapshot, Transaction};
use copra_proto::ids::Timestamp;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::node::{Executor, Node};
use super::scope::Scope;
use super::{Context, Statistics, codec, sql_error};
use crate::planner::plan::{self, LockedTable, Plan};

/// Nothing locks the gaps between rows, so under steady inserts every run finds new ones. After
/// this many runs it is enough that none of the rows has changed.
const MOST_CONFIRMING_RUNS: usize = 4;

/// The keys that a run of a plan has asked to have locked.
#[derive(Default)]
pub(super) struct WantedLocks {
    waiting: Mutex<Vec<Bytes>>,
    not_waiting: Mutex<Vec<Bytes>>,
}

impl WantedLocks {
    fn add(&self, rows: &RecordBatch, tables: &[LockedTable], wait: LockWait) {
        let wanted =
            if matches!(wait, LockWait::NoWait) { &self.not_waiting } else { &self.waiting };
        for LockedTable { table, key } in tables {
            let keys = codec::row_keys(table, batch::project(rows, key).columns());
            wanted.lock().extend(keys.into_iter().flatten());
        }
    }
}

pub(super) fn wait_of(lock: &plan::SelectLock, context: &Context) -> Result<LockWait> {
    match lock.wait {
        plan::LockWait::Wait => Ok(LockWait::For(context.lock_wait)),
        plan::LockWait::NoWait => Ok(LockWait::NoWait),
        plan::LockWait::SkipLocked => Err(SqlError::unsupported("SKIP LOCKED")),
    }
}

/// Passes its input on, and asks for the rows behind it to be locked.
pub(super) struct SelectLock {
    input: Node,
    tables: Vec<LockedTable>,
    wait: LockWait,
    scope: Scope,
}

impl SelectLock {
    pub fn new(input: Node, lock: &plan::SelectLock, scope: &Scope) -> Result<Self> {
        let wait = wait_of(lock, &scope.statement.context)?;
        Ok(Self { input, tables: lock.tables.clone(), wait, scope: scope.clone() })
    }
}

#[async_trait]
impl Executor for SelectLock {
    fn open(&mut self) -> Result<()> {
        self.input.open()
    }

    async fn next(&mut self) -> Result<Option<RecordBatch>> {
        let rows = self.input.next().await?;
        rows.iter()
            .for_each(|rows| self.scope.statement.wanted_locks.add(rows, &self.tables, self.wait));
        Ok(rows)
    }
}

pub(super) struct LockedRead {
    pub batches: Vec<RecordBatch>,
    /// The latest commit among the locked rows.
    pub newest_commit: Timestamp,
}

/// Runs `plan` to its end, with the rows of `targets` in its output locked, and those of any
/// SelectLock in it.
pub(super) async fn read_locked(
    plan: &Plan,
    targets: &[LockedTable],
    context: &Context,
    mut snapshot: Snapshot,
    transaction: &mut Transaction,
) -> Result<LockedRead> {
    let patience = LockWait::For(context.lock_wait);
    let mut confirmations_left = match targets.is_empty() || has_join(plan) {
        true => MOST_CONFIRMING_RUNS,
        false => 0,
    };
    let mut held: [Vec<Bytes>; 2] = Default::default();
    let mut retries = Retries::default();
    loop {
        // Only the last attempt's warnings and counters count.
        context.statistics.iter().for_each(Statistics::clear);
        let attempt = Context { eval: context.eval.detached(), ..context.clone() };
        let writes = transaction.has_writes().then(|| transaction.writes());
        let scope = Scope::new(attempt, snapshot.clone(), writes);
        let batches = read_all(&scope, plan, targets, patience).await?;
        let trial = scope.eval().clone();
        let WantedLocks { waiting, not_waiting } = &scope.statement.wanted_locks;
        let wanted = [not_waiting, waiting].map(|keys| std::mem::take(&mut *keys.lock()));
        // The transaction would copy its writes if the scope still shared them.
        drop(scope);

        let mut newest_commit = Timestamp::ZERO;
        for (keys, wait) in wanted.iter().zip([LockWait::NoWait, patience]) {
            let rows = transaction.lock(keys, wait).await.map_err(sql_error)?;
            newest_commit = rows.iter().map(|row| row.commit_ts).fold(newest_commit, Ord::max);
        }
        if newest_commit <= snapshot.ts() {
            if confirmations_left == 0 || wanted == held {
                context.eval.adopt(&trial);
                return Ok(LockedRead { batches, newest_commit });
            }
            confirmations_left -= 1;
            snapshot = context.kv.snapshot().await.map_err(sql_error)?;
        } else {
            snapshot = retries.next_snapshot(context).await?;
        }
        held = wanted;
    }
}

pub(super) fn has_join(plan: &Plan) -> bool {
    plan.inputs.len() > 1 || plan.inputs.iter().any(has_join)
}

/// Bounds the reruns of a statement. Each may find new rows, which others may change before they
/// are locked.
#[derive(Default)]
pub(super) struct Retries {
    first: Option<Instant>,
}

impl Retries {
    pub async fn next_snapshot(&mut self, context: &Context) -> Result<Snapshot> {
        if self.first.get_or_insert_with(Instant::now).elapsed() > context.lock_wait {
            return Err(sql_error(KvError::LockWaitTimeout));
        }
        context.kv.snapshot().await.map_err(sql_error)
    }
}

async fn read_all(
    scope: &Scope,
    plan: &Plan,
    targets: &[LockedTable],
    wait: LockWait,
) -> Result<Vec<RecordBatch>> {
    let mut root = scope.build(plan)?;
    root.open()?;
    let (mut batches, mut bytes) = (Vec::new(), 0);
    while let Some(rows) = root.next().await? {
        bytes += batch::memory_bytes(&rows) + rows.num_rows() * size_of::<Bytes>();
        if bytes > MAX_TRANSACTION_BYTES {
            let limit = MAX_TRANSACTION_BYTES;
            return Err(sql_error(KvError::TooLarge { what: "transaction", limit }));
        }
        scope.statement.wanted_locks.add(&rows, targets, wait);
        batches.push(rows);
    }
    Ok(batches)
}
