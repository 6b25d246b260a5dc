//! The executors of a locking clause, and how they ask for locks.

use std::collections::BTreeMap;

use arrow_array::{BooleanArray, RecordBatch};
use async_trait::async_trait;
use bytes::Bytes;
use copra_compute::operators::{BATCH_ROWS, batch};
use copra_compute::{Result, SqlError};
use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot};

use super::LockKind;
use crate::executor::codec;
use crate::executor::node::{Executor, Node};
use crate::executor::scope::Scope;
use crate::planner::plan::{self, LockWait, LockedTable};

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
}

impl WantedLocks {
    pub(super) fn add(&self, rows: &RecordBatch, tables: &[LockedTable], kind: LockKind) {
        for table in tables {
            let keys = keys_of(rows, table).into_iter().flatten();
            self.requests.lock().entry(kind).or_default().extend(keys);
        }
    }

    pub(super) fn take(&self) -> Requests {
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
        let (reply, granted) = oneshot::channel();
        self.claims.lock().push(Claim { keys, kind, reply });
        self.claimed.notify_one();
        granted.await.map_err(|_| SqlError::internal("a claim on locks was dropped"))
    }
}

fn keys_of(rows: &RecordBatch, LockedTable { table, key }: &LockedTable) -> Vec<Option<Bytes>> {
    codec::row_keys(table, batch::project(rows, key).columns())
}

pub(in crate::executor) fn build(input: Node, lock: &plan::SelectLock, scope: &Scope) -> Node {
    let select = SelectLock {
        input,
        tables: lock.tables.clone(),
        kind: LockKind::of(lock),
        scope: scope.clone(),
    };
    match lock.wait {
        LockWait::SkipLocked => {
            let wanted = lock.rows.map_or(usize::MAX, |rows| rows as usize);
            Node::new(SkipLocked { select, wanted, rest: None })
        }
        LockWait::Wait | LockWait::NoWait => Node::new(select),
    }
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
            self.scope.statement.wanted_locks.add(rows, &self.tables, self.kind);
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
