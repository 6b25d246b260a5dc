//! One run of a plan that locks rows.

use std::pin::pin;

use arrow_array::RecordBatch;
use copra_compute::operators::batch;
use copra_compute::{EvalContext, Result};
use copra_kv_client::{Snapshot, Transaction};

use super::select::{Claim, Requests};
use super::{LockKind, ROW_BYTES, check_size};
use crate::executor::node::Node;
use crate::executor::scope::Scope;
use crate::executor::{Context, sql_error};
use crate::planner::plan::{LockedTable, Plan};

pub(super) struct Run {
    root: Node,
    scope: Scope,
}

impl Run {
    pub fn start(
        plan: &Plan,
        context: &Context,
        snapshot: &Snapshot,
        transaction: &Transaction,
    ) -> Result<Self> {
        let context = Context { eval: context.eval.detached(), ..context.clone() };
        let writes = transaction.has_writes().then(|| transaction.writes());
        let scope = Scope::new(context, snapshot.clone(), writes);
        let mut root = scope.build(plan)?;
        root.open()?;
        Ok(Self { root, scope })
    }

    /// Reads until it has `enough` bytes, and asks for the rows of `targets` to be locked. Also says
    /// whether it met the end.
    pub async fn read(
        &mut self,
        targets: &[LockedTable],
        enough: Option<usize>,
        transaction: &mut Transaction,
    ) -> Result<(Vec<RecordBatch>, bool)> {
        let (mut batches, mut bytes) = (Vec::new(), 0);
        while let Some(rows) = self.next(transaction).await? {
            bytes += batch::memory_bytes(&rows) + rows.num_rows() * ROW_BYTES;
            self.scope.statement.wanted_locks.add(&rows, targets, LockKind::WRITE)?;
            batches.push(rows);
            if enough.is_some_and(|enough| bytes >= enough) {
                return Ok((batches, false));
            }
            check_size(bytes)?;
        }
        Ok((batches, true))
    }

    pub fn take_requests(&self) -> Requests {
        self.scope.statement.wanted_locks.take()
    }

    /// Holds the run's warnings and effects.
    pub fn eval(&self) -> &EvalContext {
        self.scope.eval()
    }

    /// The executors cannot reach the transaction, so SKIP LOCKED's claims are served from here.
    async fn next(&mut self, transaction: &mut Transaction) -> Result<Option<RecordBatch>> {
        let mut rows = pin!(self.root.next());
        loop {
            tokio::select! {
                biased;
                rows = &mut rows => return rows,
                claim = self.scope.statement.wanted_locks.next_claim() => {
                    serve(claim, &self.scope, transaction).await?;
                }
            }
        }
    }
}

/// A row that has changed since the snapshot was locked by another transaction while this statement
/// ran. So it is skipped too, and the plan need never run again.
async fn serve(claim: Claim, scope: &Scope, transaction: &mut Transaction) -> Result<()> {
    let Claim { keys, kind, reply } = claim;
    let (mode, _) = kind.terms(&scope.statement.context);
    // A lock that the statement took for another reason, such as a foreign key, must stay.
    let were_held: Vec<_> = keys.iter().map(|key| transaction.holds(key)).collect();
    let rows = transaction.lock_available(mode, &keys).await.map_err(sql_error)?;
    let read_ts = scope.statement.snapshot.ts();
    let (mut granted, mut changed) = (Vec::with_capacity(keys.len()), Vec::new());
    for ((key, row), was_held) in keys.into_iter().zip(rows).zip(were_held) {
        granted.push(row.as_ref().is_some_and(|row| row.commit_ts <= read_ts));
        changed.extend(row.filter(|row| row.commit_ts > read_ts && !was_held).map(|_| key));
    }
    transaction.unlock(&changed).await.map_err(sql_error)?;
    // The executor is gone if the LIMIT above it has closed it.
    _ = reply.send(granted);
    Ok(())
}
