//! Runs physical plans.
//!
//! A plan becomes a tree of executors that pull Arrow batches from their inputs. They only move
//! batches about: the work is done by the operators of `copra_compute`, inline for a small batch
//! and on the compute pool for a large one. Nothing runs ahead of its consumer by more than a few
//! batches, and dropping a tree stops its cop tasks, so back-pressure and cancellation need no code.
//!
//! A plan that only fetches rows by key takes the path in `short`, which builds no tree.

mod aggregate;
mod apply;
mod codec;
mod error;
mod hash_join;
mod index_join;
mod index_look_up;
mod limit;
mod locking;
mod map;
mod memory;
mod merge_join;
mod node;
mod pool;
mod reader;
mod recursive_union;
mod scope;
mod short;
mod sort;
mod spill;
mod stateful;
mod statistics;
mod union;
mod union_scan;
mod values;
mod write;

use std::time::Duration;

use arrow_array::RecordBatch;
use bytes::Bytes;
use copra_compute::{EvalContext, Result, SqlError, Value};
use copra_kv_client::{KvClient, Snapshot, Transaction};
use copra_proto::env::Env;

pub use codec::TableCodec;
pub use error::sql_error;
use node::Node;
use scope::Scope;
pub use statistics::Statistics;
pub use write::{RowStream, StreamedRow, WriteOptions, Written, linked_tables, write};

use crate::planner::plan::{InsertRows, Operator, Plan};

/// What a statement runs with.
#[derive(Clone)]
pub struct Context {
    pub env: Env,
    pub kv: KvClient,
    /// Collects the statement's warnings.
    pub eval: EvalContext,
    /// Sorts, aggregations and joins spill to disk to keep the statement within this many bytes.
    pub memory_budget: usize,
    pub lock_wait: Duration,
    /// Filled in for EXPLAIN ANALYZE.
    pub statistics: Option<Statistics>,
}

/// Which entry point a plan needs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    /// [`query`].
    Read,
    /// [`locking_query`].
    Lock,
    /// [`write`].
    Write,
}

pub fn access(plan: &Plan) -> Access {
    match plan.operator {
        Operator::Insert(_) | Operator::Update(_) | Operator::Delete(_) => Access::Write,
        Operator::SelectLock(_) => Access::Lock,
        _ if plan.inputs.iter().all(|input| access(input) == Access::Read) => Access::Read,
        _ => Access::Lock,
    }
}

/// Whether a plan that writes or locks reads only rows that it has locked, and so needs no snapshot.
/// It does need one to be run with [`Context::statistics`].
pub fn reads_only_locked_rows(plan: &Plan) -> bool {
    let keys = || Some(short::Path::of(plan.inputs.first()?)?.keys().len());
    match &plan.operator {
        Operator::Insert(insert) => {
            plan.inputs.is_empty()
                && insert.subqueries.is_empty()
                && !matches!(insert.rows, InsertRows::Stream(_))
        }
        Operator::Update(update) => update.targets.len() == 1 && keys().is_some(),
        // Through foreign keys, deleting one row may change the next.
        Operator::Delete(delete) => delete.targets.len() == 1 && keys() == Some(1),
        _ => access(plan) == Access::Lock && short::Path::of(plan).is_some(),
    }
}

/// The key of the one row that a plan reads, if that is all. See [`query_of_row`].
pub fn only_key(plan: &Plan) -> Option<&Bytes> {
    match short::Path::of(plan)?.keys() {
        [key] => Some(key),
        _ => None,
    }
}

/// The result of a plan that has an [`only_key`], given that key's value.
pub fn query_of_row(plan: &Plan, stored: Option<Bytes>, eval: &EvalContext) -> Result<Rows> {
    let path = short::Path::of(plan).ok_or_else(|| SqlError::internal("the plan has no key"))?;
    Ok(Rows(Source::Values(path.finish([stored], eval)?)))
}

fn no_snapshot() -> SqlError {
    SqlError::internal("a statement that scans was given no snapshot")
}

/// Some rows of a result.
pub enum Chunk {
    Batch(RecordBatch),
    Rows(Vec<Vec<Value>>),
}

/// A query's result. Dropping it stops the query.
pub struct Rows(Source);

enum Source {
    Values(Vec<Vec<Value>>),
    Batches(std::vec::IntoIter<RecordBatch>),
    Running(Box<Node>),
}

impl Rows {
    /// The same result, all computed.
    pub async fn completed(mut self) -> Result<Self> {
        let Source::Running(root) = &mut self.0 else { return Ok(self) };
        let mut batches = Vec::new();
        while let Some(batch) = root.next().await? {
            batches.push(batch);
        }
        Ok(Self(Source::Batches(batches.into_iter())))
    }

    pub fn is_complete(&self) -> bool {
        !matches!(self.0, Source::Running(_))
    }

    /// The next rows, or `None` at the end. A chunk is never empty.
    pub async fn next(&mut self) -> Result<Option<Chunk>> {
        Ok(match &mut self.0 {
            Source::Values(rows) => (!rows.is_empty()).then(|| Chunk::Rows(std::mem::take(rows))),
            Source::Batches(batches) => batches.next().map(Chunk::Batch),
            Source::Running(root) => root.next().await?.map(Chunk::Batch),
        })
    }
}

/// Starts a query that takes no locks. It reads `snapshot`, or else the newest data, with the
/// transaction's own writes on top.
pub async fn query(
    plan: &Plan,
    context: Context,
    snapshot: Option<Snapshot>,
    transaction: Option<&Transaction>,
) -> Result<Rows> {
    let writes =
        transaction.filter(|transaction| transaction.has_writes()).map(Transaction::writes);
    if let Some(path) = short::Path::of(plan).filter(|_| context.statistics.is_none()) {
        let rows = path.read(&context, snapshot.as_ref(), writes.as_ref()).await?;
        return Ok(Rows(Source::Values(rows)));
    }
    let snapshot = match snapshot {
        Some(snapshot) => snapshot,
        None => context.kv.snapshot().await.map_err(sql_error)?,
    };
    let mut root = Scope::new(context, snapshot, writes).build(plan)?;
    root.open()?;
    Ok(Rows(Source::Running(Box::new(root))))
}

/// Runs a query with a locking clause: the rows are the newest, and are locked before any is returned.
/// `fresh` is a snapshot taken for this statement, unless it [`reads_only_locked_rows`].
pub async fn locking_query(
    plan: &Plan,
    context: Context,
    fresh: Option<Snapshot>,
    transaction: &mut Transaction,
) -> Result<Rows> {
    if let Some(path) = short::Path::of(plan).filter(|_| context.statistics.is_none()) {
        let (mode, wait) = path.lock_kind().terms(&context);
        let locked = transaction.lock_in(mode, path.keys(), wait).await.map_err(sql_error)?;
        let rows = path.finish(locked.into_iter().map(|row| row.value), &context.eval)?;
        return Ok(Rows(Source::Values(rows)));
    }
    let fresh = fresh.ok_or_else(no_snapshot)?;
    let batches = locking::read_locked(plan, &context, fresh, transaction).await?;
    Ok(Rows(Source::Batches(batches.into_iter())))
}
