//! TableReader and IndexReader: send cop tasks and gather their results.

use arrow_array::RecordBatch;
use async_trait::async_trait;
use copra_compute::operators::{CopPlan, CopScan, CopStep, KeyFilter, batch};
use copra_compute::{Result, SqlError};
use copra_kv_client::{CopRequest, CopStream};
use copra_proto::metadata::KeyRange;

use super::error::error_code;
use super::node::{Executor, Node};
use super::scope::Scope;
use super::statistics::Counters;
use super::union_scan::UnionScan;
use super::{codec, sql_error};
use crate::planner::lookup_ranges;
use crate::planner::plan::{self, Keys};

/// How many regions a reader scans at a time. Each task is parallel within its region too.
const CONCURRENT_TASKS: usize = 6;

pub(super) struct Reader {
    pub plan: CopPlan,
    pub ranges: Vec<KeyRange>,
    pub reverse: bool,
    skip: u64,
    scope: Scope,
    stream: Option<CopStream>,
}

/// The executor for a reader: a UnionScan if the transaction's own writes could show in it.
pub(super) fn build(plan: &plan::Reader, scope: &Scope) -> Result<Node> {
    let mut steps = plan.steps.clone();
    scope.bind(steps.iter_mut().flat_map(CopStep::exprs_mut));
    let table = &plan.source.table;
    let scan = CopScan { columns: codec::specs(table, &plan.columns), with_key: false };
    let reader = Reader {
        plan: CopPlan::new(scan, steps, scope.eval().clone()),
        ranges: ranges(plan, scope)?,
        reverse: plan.reverse,
        skip: plan.skip,
        scope: scope.clone(),
        stream: None,
    };
    let has_writes = plan.merges_writes
        && match plan.index {
            Some(_) => {
                scope.has_writes_in(&KeyRange::prefixed(&table.keyspace(table.primary_key.id)))
            }
            None => reader.ranges.iter().any(|range| scope.has_writes_in(range)),
        };
    Ok(match scope.statement.writes.clone().filter(|_| has_writes) {
        Some(writes) => Node::new(UnionScan::new(reader, plan, writes, scope)),
        None => Node::new(reader),
    })
}

fn ranges(plan: &plan::Reader, scope: &Scope) -> Result<Vec<KeyRange>> {
    let ranges = match &plan.keys {
        Keys::Ranges { ranges, .. } => ranges.clone(),
        Keys::Computed(exprs) => {
            let exprs = scope.bound(exprs);
            let values = exprs.iter().map(|expr| expr.eval_row(&[], scope.eval()));
            let row = values.collect::<Result<Vec<_>>>()?;
            lookup_ranges(plan, &batch::types_of(&exprs), std::iter::once(row), scope.eval())
        }
        Keys::Joined => {
            let missing = || SqlError::internal("a reader of joined keys is outside its join");
            let keys = scope.joined.as_ref().ok_or_else(missing)?;
            lookup_ranges(
                plan,
                &keys.types,
                batch::to_rows(&keys.values, &keys.types),
                scope.eval(),
            )
        }
    };
    Ok(ranges.into_iter().map(|range| KeyRange::new(range.start, range.end)).collect())
}

#[async_trait]
impl Executor for Reader {
    fn offer_filter(&mut self, filter: &KeyFilter) {
        self.plan.add_key_filter(filter);
    }

    fn open(&mut self) -> Result<()> {
        if self.ranges.is_empty() {
            return Ok(());
        }
        // The first region usually satisfies a limit, and then the others need never be asked.
        let concurrency = if self.plan.limit().is_some() { 1 } else { CONCURRENT_TASKS };
        self.stream = Some(self.scope.statement.snapshot.coprocess(CopRequest {
            ranges: std::mem::take(&mut self.ranges),
            plan: self.plan.encode()?.into(),
            reverse: self.reverse,
            // Even where the plan needs no order: then a bare LIMIT, ties in a sort and the like do
            // not depend on where the regions split.
            keep_order: true,
            concurrency,
            skip: self.skip,
        }));
        Ok(())
    }

    async fn next(&mut self) -> Result<Option<RecordBatch>> {
        let Some(stream) = &mut self.stream else { return Ok(None) };
        let batch = stream.next().await.map_err(sql_error)?;
        for warning in stream.take_warnings() {
            self.scope.eval().warn(error_code(warning.code), warning.message);
        }
        Ok(batch)
    }

    fn report(&self, counters: &mut Counters) {
        counters.cop =
            Some(self.stream.as_ref().map(CopStream::stats).cloned().unwrap_or_default());
    }
}
