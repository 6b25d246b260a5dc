//! Reads that lock their rows: FOR UPDATE, FOR SHARE, and the input of a write.
//!
//! The plan runs at a fresh snapshot, and the rows that it found are locked in key order. If none
//! has changed since the snapshot, the result is the newest and stays so. If one has, the plan runs
//! again at a newer snapshot. The locks are kept meanwhile, so those rows cannot change again, and a
//! statement that waited behind another simply goes next. Running the whole plan again, instead of
//! rechecking one row, is also right for joins and for LIMIT.
//!
//! A row's lock often guards other rows: its holder reads `MAX(n) FOR UPDATE` and inserts the next.
//! The locked row then looks unchanged to whoever waited. So a locking query, or a write with a join
//! or a subquery, is also run again until a run finds only rows that were locked before it began.
//!
//! An input too large to hold is locked and handed over a *segment* at a time. Its consumer has then
//! to deal with the rows that have changed.

mod run;
mod select;

use arrow_array::RecordBatch;
use copra_compute::{EvalContext, Result};
use copra_kv_client::{KvError, LockMode, LockWait, Snapshot, Transaction};
use copra_proto::ids::Timestamp;
use tokio::time::Instant;

use self::run::Run;
pub(super) use self::select::{WantedLocks, build};
use super::{Context, Statistics, sql_error};
use crate::planner::plan::{self, LockedTable, Plan};

/// Nothing locks the gaps between rows, so under steady inserts every run finds new ones. After
/// this many runs it is enough that none of the rows has changed.
const MOST_CONFIRMING_RUNS: usize = 4;
/// An input that is cut into segments is cut only if it is larger than this.
const FIRST_SEGMENT_BYTES: usize = 32 << 20;
const LATER_SEGMENT_BYTES: usize = 4 << 20;
/// The most that a statement may hold of locked rows that it cannot take in segments.
const MOST_HELD_BYTES: usize = 2 << 30;
/// About what the transaction spends on a row's lock or write, beyond its values.
const ROW_BYTES: usize = 256;

fn check_size(bytes: usize) -> Result<()> {
    if bytes > MOST_HELD_BYTES {
        let (what, limit) = ("set of rows to lock at once", MOST_HELD_BYTES);
        return Err(sql_error(KvError::TooLarge { what, limit }));
    }
    Ok(())
}

/// Some rows of an input, all locked.
pub(super) struct Segment {
    pub batches: Vec<RecordBatch>,
    /// The latest commit among the locked rows.
    pub newest_commit: Timestamp,
    /// Some of the rows are not the newest versions. Never so if the segment is the whole input.
    pub is_stale: bool,
    /// The transaction has written some of the rows, or they do not exist.
    pub has_own_rows: bool,
    pub is_first: bool,
    pub is_last: bool,
}

impl Segment {
    pub fn is_whole(&self) -> bool {
        self.is_first && self.is_last
    }
}

/// Runs a plan, and locks the rows of `targets` in its output and those of any SelectLock in it.
/// It does not see what the transaction writes meanwhile.
pub(super) struct LockedInput<'a> {
    plan: &'a Plan,
    targets: &'a [LockedTable],
    context: &'a Context,
    snapshot: Snapshot,
    may_cut: bool,
    /// Whether the locks fetch their rows, for a consumer that will ask for them.
    reads_locked: bool,
    /// `None` before the first segment and after the last.
    run: Option<Run>,
    is_started: bool,
}

impl<'a> LockedInput<'a> {
    pub fn new(
        plan: &'a Plan,
        targets: &'a [LockedTable],
        context: &'a Context,
        snapshot: Snapshot,
    ) -> Self {
        Self {
            plan,
            targets,
            context,
            snapshot,
            may_cut: true,
            reads_locked: true,
            run: None,
            is_started: false,
        }
    }

    /// Makes the first segment the whole input.
    pub fn uncut(self) -> Self {
        Self { may_cut: false, ..self }
    }

    /// Locks the targets' rows without fetching them again, and so never reports own rows.
    pub fn unread(self) -> Self {
        Self { reads_locked: false, ..self }
    }

    /// When the rows were read.
    pub fn read_ts(&self) -> Timestamp {
        self.snapshot.ts()
    }

    pub async fn next(&mut self, transaction: &mut Transaction) -> Result<Option<Segment>> {
        if !std::mem::replace(&mut self.is_started, true) {
            return self.first(transaction).await.map(Some);
        }
        let Some(run) = self.run.take() else { return Ok(None) };
        let read = self.read(run, false, transaction).await?;
        Ok(Some(read.accept(&self.context.eval)))
    }

    async fn first(&mut self, transaction: &mut Transaction) -> Result<Segment> {
        let context = self.context;
        let mut confirmations_left = match self.targets.is_empty() || has_join(self.plan) {
            true => MOST_CONFIRMING_RUNS,
            false => 0,
        };
        let (mut held, mut retries) = (select::Requests::default(), Retries::default());
        loop {
            // Only the last attempt's warnings and counters count.
            context.statistics.iter().for_each(Statistics::clear);
            let run = Run::start(self.plan, context, &self.snapshot, transaction)?;
            let read = self.read(run, true, transaction).await?;
            let Read { segment, requests, .. } = &read;
            let is_confirmed = confirmations_left == 0 || *requests == held;
            if !segment.is_last || (!segment.is_stale && is_confirmed) {
                return Ok(read.accept(&context.eval));
            }
            self.snapshot = if segment.is_stale {
                retries.next_snapshot(context).await?
            } else {
                confirmations_left -= 1;
                context.kv.snapshot().await.map_err(sql_error)?
            };
            held = read.requests;
        }
    }

    async fn read(
        &mut self,
        mut run: Run,
        is_first: bool,
        transaction: &mut Transaction,
    ) -> Result<Read> {
        let usual = if is_first { FIRST_SEGMENT_BYTES } else { LATER_SEGMENT_BYTES };
        let bytes = self.may_cut.then(|| usual.min(self.context.memory_budget));
        let (batches, is_last) = run.read(self.targets, bytes, transaction).await?;
        let (requests, trial) = (run.take_requests(), run.eval().clone());
        // The transaction would copy its writes if a finished run still shared them.
        self.run = Some(run).filter(|_| !is_last);

        let (mut newest_commit, mut has_own_rows) = (Timestamp::ZERO, false);
        for (kind, keys) in &requests {
            let (mode, wait) = kind.terms(self.context);
            if !self.reads_locked && *kind == LockKind::WRITE {
                let oldest = transaction.current_snapshot().unwrap_or(&self.snapshot).ts();
                let since = oldest.min(self.snapshot.ts());
                let newest = transaction.lock_unread(keys, since, wait).await.map_err(sql_error)?;
                newest_commit = newest_commit.max(newest);
                continue;
            }
            for row in transaction.lock_in(mode, keys, wait).await.map_err(sql_error)? {
                newest_commit = newest_commit.max(row.commit_ts);
                has_own_rows |= row.commit_ts == Timestamp::ZERO;
            }
        }
        let is_stale = newest_commit > self.snapshot.ts();
        let segment = Segment { batches, newest_commit, is_stale, has_own_rows, is_first, is_last };
        Ok(Read { segment, requests, trial })
    }
}

struct Read {
    segment: Segment,
    requests: select::Requests,
    trial: EvalContext,
}

impl Read {
    fn accept(self, eval: &EvalContext) -> Segment {
        if self.segment.is_whole() {
            eval.adopt(&self.trial);
            return self.segment;
        }
        eval.add_warnings(self.trial.take_warnings());
        if self.segment.is_last {
            // The consumer has had effects of its own meanwhile.
            let (trial, mut effects) = (std::mem::take(&mut *self.trial.effects()), eval.effects());
            effects.variables.extend(trial.variables);
            effects.last_insert_id = effects.last_insert_id.or(trial.last_insert_id);
            effects.owed_sleep = effects.owed_sleep.saturating_add(trial.owed_sleep);
        }
        self.segment
    }
}

/// All of a plan's output, with the rows of any SelectLock in it locked.
pub(super) async fn read_locked(
    plan: &Plan,
    context: &Context,
    snapshot: Snapshot,
    transaction: &mut Transaction,
) -> Result<Vec<RecordBatch>> {
    let mut input = LockedInput::new(plan, &[], context, snapshot).uncut();
    Ok(input.first(transaction).await?.batches)
}

/// How rows are to be locked. Those that may not wait sort first, and so fail before any wait.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct LockKind {
    pub waits: bool,
    pub exclusive: bool,
}

impl LockKind {
    pub const WRITE: Self = Self { waits: true, exclusive: true };

    pub fn of(lock: &plan::SelectLock) -> Self {
        Self { waits: lock.wait == plan::LockWait::Wait, exclusive: lock.exclusive }
    }

    pub fn terms(self, context: &Context) -> (LockMode, LockWait) {
        let mode = if self.exclusive { LockMode::Exclusive } else { LockMode::Shared };
        (mode, if self.waits { LockWait::For(context.lock_wait) } else { LockWait::NoWait })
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
