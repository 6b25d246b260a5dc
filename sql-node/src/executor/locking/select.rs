//! The executors of a locking clause, and how they ask for locks.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicUsize, Ordering};

use arrow_array::{BooleanArray, RecordBatch};
use async_trait::async_trait;
use bytes::Bytes;
use copra_compute::operators::{BATCH_ROWS, CopStep, batch};
use copra_compute::{Result, SqlError};
use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot};

use super::{LockKind, ROW_BYTES, check_size};
use crate::executor::codec;
use crate::executor::node::{Executor, Node};
use crate::executor::scope::Scope;
use crate::planner::plan::{self, LockWait, LockedTable, Operator, Plan};

pub(super) type Requests = BTreeMap<LockKind, Vec<Bytes>>;

/// Asks for those of some keys that are free, at once.
pub(super) struct Claim {
    pub keys: Vec<Bytes>,
    pub kind: LockKind,
    /// Whether each key was granted.
    pub reply: oneshot::Sender<Vec<bool>>,
}

/// The keys that a run of a plan has asked to have locked.
#[derive(Default)]
pub(in crate::executor) struct WantedLocks {
    requests: Mutex<Requests>,
    claims: Mutex<Vec<Claim>>,
    claimed: Notify,
    /// Keys asked for since the last [`Self::take`].
    count: AtomicUsize,
}

impl WantedLocks {
    pub(super) fn add(
        &self,
        rows: &RecordBatch,
        tables: &[LockedTable],
        kind: LockKind,
    ) -> Result<()> {
        self.charge(rows.num_rows() * tables.len())?;
        for table in tables {
            let keys = keys_of(rows, table).into_iter().flatten();
            self.requests.lock().entry(kind).or_default().extend(keys);
        }
        Ok(())
    }

    fn charge(&self, keys: usize) -> Result<()> {
        check_size((self.count.fetch_add(keys, Ordering::Relaxed) + keys) * ROW_BYTES)
    }

    pub(super) fn take(&self) -> Requests {
        self.count.store(0, Ordering::Relaxed);
        std::mem::take(&mut self.requests.lock())
    }

    pub(super) async fn next_claim(&self) -> Claim {
        loop {
            let claim = self.claims.lock().pop();
            match claim {
                Some(claim) => return claim,
                None => self.claimed.notified().await,
            }
        }
    }

    async fn claim(&self, keys: Vec<Bytes>, kind: LockKind) -> Result<Vec<bool>> {
        self.charge(keys.len())?;
        let (reply, granted) = oneshot::channel();
        self.claims.lock().push(Claim { keys, kind, reply });
        self.claimed.notify_one();
        granted.await.map_err(|_| SqlError::internal("a claim on locks was dropped"))
    }
}

fn keys_of(rows: &RecordBatch, LockedTable { table, key }: &LockedTable) -> Vec<Option<Bytes>> {
    codec::row_keys(table, batch::project(rows, key).columns())
}

pub(in crate::executor) fn build(
    input: &Plan,
    lock: &plan::SelectLock,
    scope: &Scope,
) -> Result<Node> {
    let input = match lock.rows {
        Some(_) => scope.build(&unhurried(input.clone()))?,
        None => scope.build(input)?,
    };
    let (tables, kind) = (lock.tables.clone(), LockKind::of(lock));
    let select = SelectLock { input, tables, kind, scope: scope.clone() };
    let wanted = lock.rows.map_or(usize::MAX, |rows| rows as usize);
    Ok(match lock.wait {
        LockWait::SkipLocked => Node::new(SkipLocked { select, wanted, rest: None }),
        LockWait::Wait | LockWait::NoWait => Node::new(select),
    })
}

/// How many rows SKIP LOCKED will need is not known, but a scan with any limit starts small.
fn unhurried(mut plan: Plan) -> Plan {
    let streams = |step: &CopStep| matches!(step, CopStep::Selection(_) | CopStep::Projection(_));
    match &mut plan.operator {
        Operator::Reader(reader) if !reader.merges_writes && reader.steps.iter().all(streams) => {
            reader.steps.push(CopStep::Limit(i64::MAX as u64));
        }
        Operator::Selection(_) | Operator::Projection(_) | Operator::IndexLookUp { .. } => {
            plan.inputs = plan.inputs.into_iter().map(unhurried).collect();
        }
        _ => {}
    }
    plan
}

/// Passes its input on, and asks for the rows behind it to be locked.
struct SelectLock {
    input: Node,
    tables: Vec<LockedTable>,
    kind: LockKind,
    scope: Scope,
}

#[async_trait]
impl Executor for SelectLock {
    fn open(&mut self) -> Result<()> {
        self.input.open()
    }

    async fn next(&mut self) -> Result<Option<RecordBatch>> {
        let rows = self.input.next().await?;
        if let Some(rows) = &rows {
            self.scope.statement.wanted_locks.add(rows, &self.tables, self.kind)?;
        }
        Ok(rows)
    }
}

/// Passes on the rows that it can lock at once. It tries no more at a time than are still wanted,
/// so that it locks none that the LIMIT above would drop.
struct SkipLocked {
    select: SelectLock,
    wanted: usize,
    /// Input that has not been tried.
    rest: Option<RecordBatch>,
}

#[async_trait]
impl Executor for SkipLocked {
    fn open(&mut self) -> Result<()> {
        self.select.input.open()
    }

    async fn next(&mut self) -> Result<Option<RecordBatch>> {
        let SelectLock { input, tables, kind, scope } = &mut self.select;
        if self.rest.is_none() {
            self.rest = input.next().await?;
        }
        let Some(rest) = self.rest.take() else { return Ok(None) };
        let tried = self.wanted.clamp(1, BATCH_ROWS).min(rest.num_rows());
        self.rest = (tried < rest.num_rows()).then(|| rest.slice(tried, rest.num_rows() - tried));
        let mut rows = rest.slice(0, tried);
        for table in tables.iter() {
            let keys = keys_of(&rows, table);
            let present = keys.iter().flatten().cloned().collect();
            let mut granted = scope.statement.wanted_locks.claim(present, *kind).await?.into_iter();
            let is_kept = keys.iter().map(|key| key.is_none() || granted.next() == Some(true));
            rows = batch::filter(&rows, &BooleanArray::from(is_kept.collect::<Vec<_>>()))?;
        }
        self.wanted = self.wanted.saturating_sub(rows.num_rows());
        Ok(Some(rows))
    }
}
