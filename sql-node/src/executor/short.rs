//! The short path: plans that fetch a few rows by key, run on plain values with no Arrow.

use bytes::Bytes;
use copra_compute::codec::row;
use copra_compute::{EvalContext, Result, Value};
use copra_kv_client::{Snapshot, Writes};

use super::locking::LockKind;
use super::pool::MOST_INLINE_ROWS;
use super::{Context, codec, sql_error};
use crate::planner::plan::{LockWait, Operator, Plan};

/// A Point_Get, or rows known when planning, under operators that take one row at a time.
pub(super) struct Path<'a> {
    plan: &'a Plan,
    leaf: &'a Operator,
}

impl<'a> Path<'a> {
    pub fn of(plan: &'a Plan) -> Option<Self> {
        let mut node = plan;
        loop {
            let rows = match &node.operator {
                Operator::PointGet(get) if get.source.past.is_none() => get.keys.len(),
                Operator::Values(rows) => rows.len(),
                Operator::Selection(condition) if condition.is_stateful() => return None,
                Operator::SelectLock(lock) if lock.wait == LockWait::SkipLocked => return None,
                Operator::Selection(_)
                | Operator::Projection(_)
                | Operator::Limit { .. }
                | Operator::SelectLock(_) => {
                    node = &node.inputs[0];
                    continue;
                }
                _ => return None,
            };
            return (rows <= MOST_INLINE_ROWS).then_some(Self { plan, leaf: &node.operator });
        }
    }

    /// The row keys to fetch.
    pub fn keys(&self) -> &'a [Bytes] {
        match self.leaf {
            Operator::PointGet(get) => &get.keys,
            _ => &[],
        }
    }

    /// How the keys are to be locked, if they are.
    pub fn lock_kind(&self) -> LockKind {
        let mut nodes = std::iter::successors(Some(self.plan), |node| node.inputs.first());
        let kind = nodes.find_map(|node| match &node.operator {
            Operator::SelectLock(lock) => Some(LockKind::of(lock)),
            _ => None,
        });
        kind.unwrap_or(LockKind::WRITE)
    }

    pub async fn read(
        &self,
        context: &Context,
        snapshot: Option<&Snapshot>,
        writes: Option<&Writes>,
    ) -> Result<Vec<Vec<Value>>> {
        self.finish(get(self.keys(), context, snapshot, writes).await?, &context.eval)
    }

    /// The plan's output, given the stored value of each key.
    pub fn finish(
        &self,
        stored: impl IntoIterator<Item = Option<Bytes>>,
        context: &EvalContext,
    ) -> Result<Vec<Vec<Value>>> {
        let rows = match self.leaf {
            Operator::PointGet(get) => {
                let specs = codec::specs(&get.source.table, &get.columns);
                let rows = stored.into_iter().flatten().map(|value| row::decode(&value, &specs));
                rows.collect::<Result<_>>()?
            }
            Operator::Values(rows) => rows.to_vec(),
            _ => Vec::new(),
        };
        apply(self.plan, rows, context)
    }
}

fn apply(
    plan: &Plan,
    leaf_rows: Vec<Vec<Value>>,
    context: &EvalContext,
) -> Result<Vec<Vec<Value>>> {
    let Some(input) = plan.inputs.first() else { return Ok(leaf_rows) };
    if matches!(plan.operator, Operator::Limit { count: 0, .. }) {
        return Ok(Vec::new());
    }
    let rows = apply(input, leaf_rows, context)?.into_iter();
    match &plan.operator {
        Operator::Selection(condition) => rows
            .filter_map(|row| {
                let passes = condition.eval_condition(&row, context);
                passes.map(|passes| passes.then_some(row)).transpose()
            })
            .collect(),
        Operator::Projection(exprs) => rows
            .map(|row| exprs.iter().map(|expr| expr.eval_row(&row, context)).collect())
            .collect(),
        Operator::Limit { offset, count } => {
            Ok(rows.skip(*offset as usize).take(*count as usize).collect())
        }
        _ => Ok(rows.collect()),
    }
}

/// The values of `keys` in `snapshot`, or else the newest, with `writes` on top.
pub(super) async fn get(
    keys: &[Bytes],
    context: &Context,
    snapshot: Option<&Snapshot>,
    writes: Option<&Writes>,
) -> Result<Vec<Option<Bytes>>> {
    let values = match (snapshot, writes) {
        _ if keys.is_empty() => Ok(Vec::new()),
        (Some(snapshot), Some(writes)) => writes.read(snapshot, keys).await,
        (None, Some(writes)) => {
            writes.read(&context.kv.snapshot().await.map_err(sql_error)?, keys).await
        }
        (Some(snapshot), None) => snapshot.get(keys).await,
        (None, None) => context.kv.get_latest(keys).await,
    };
    values.map_err(sql_error)
}
