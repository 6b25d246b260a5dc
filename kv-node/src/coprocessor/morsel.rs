//! Runs a plan over one morsel.

use arrow_array::RecordBatch;
use copra_compute::SqlError;
use copra_compute::operators::{CopPlan, CopStep, Pipeline};
use copra_proto::coprocessor::{Condition, OperatorStats, Page, TaskError};
use copra_proto::kv::Reason;
use tokio::time::Instant;

use crate::storage::{IntegerBounds, MaskedBatch, Morsel, ScanColumn, StorageError};

/// A decoded plan.
pub(super) struct Program {
    plan: CopPlan,
    columns: Vec<ScanColumn>,
    bounds: Vec<IntegerBounds>,
}

impl Program {
    pub fn decode(bytes: &[u8]) -> Result<Self, TaskError> {
        let plan = CopPlan::decode(bytes).map_err(sql_error)?;
        let values = plan.scan.columns.iter().cloned().map(ScanColumn::Value);
        let columns = values.chain(plan.scan.with_key.then_some(ScanColumn::Key)).collect();
        Ok(Self { bounds: super::bounds::implied_by(&plan), plan, columns })
    }

    pub fn limit(&self) -> Option<u64> {
        self.plan.limit()
    }

    /// The morsel's page, without its resume key or its first `skip` rows.
    pub fn run(&self, mut morsel: Morsel, skip: u64) -> Result<Page, TaskError> {
        if skip == 0 {
            return self.run_plan(&self.plan, &morsel);
        }
        let started = Instant::now();
        let filters = self.plan.steps.iter().any(|step| matches!(step, CopStep::Selection(_)));
        let counted = if filters { 0 } else { morsel.skip(skip).map_err(storage_error)? };
        let nanos = started.elapsed().as_nanos() as u64;

        let mut plan = self.plan.clone();
        let limit = plan.steps.iter().position(|step| matches!(step, CopStep::Limit(_)));
        let limit = limit.unwrap_or(plan.steps.len());
        if let Some(CopStep::Limit(count)) = plan.steps.get_mut(limit) {
            *count = count.saturating_add(skip - counted);
        }
        let mut page = self.run_plan(&plan, &morsel)?;
        let dropped = drop_first(&mut page.batches, skip - counted);
        page.skipped = counted + dropped;

        // The skipped rows are those that reached the limit and did not leave it.
        let (below_limit, from_limit) = page.operators.split_at_mut(limit + 1);
        below_limit[0].nanos += nanos;
        below_limit.iter_mut().for_each(|operator| operator.rows += counted);
        from_limit.iter_mut().for_each(|operator| operator.rows -= dropped);
        Ok(page)
    }

    fn run_plan(&self, plan: &CopPlan, morsel: &Morsel) -> Result<Page, TaskError> {
        if plan.ignores_order() {
            return Self::feed(plan, &mut morsel.masked_batches(&self.columns, &self.bounds));
        }
        let batches = morsel.batches(&self.columns, &self.bounds);
        Self::feed(plan, &mut batches.map(|rows| Ok(MaskedBatch { rows: rows?, visible: None })))
    }

    fn feed(
        plan: &CopPlan,
        batches: &mut dyn Iterator<Item = Result<MaskedBatch, StorageError>>,
    ) -> Result<Page, TaskError> {
        let mut pipeline = Pipeline::new(plan).map_err(sql_error)?;
        let mut scan = OperatorStats::default();
        while !pipeline.is_satisfied() {
            let started = Instant::now();
            let batch = batches.next().transpose().map_err(storage_error)?;
            scan.nanos += started.elapsed().as_nanos() as u64;
            let Some(MaskedBatch { rows, visible }) = batch else { break };
            let seen = visible.as_ref().map_or(rows.num_rows(), |mask| mask.count_set_bits());
            scan.rows += seen as u64;
            match visible {
                Some(visible) => pipeline.push_where(rows, visible),
                None => pipeline.push(rows),
            }
            .map_err(sql_error)?;
        }

        let output = pipeline.finish().map_err(sql_error)?;
        let steps =
            output.steps.iter().map(|step| OperatorStats { rows: step.rows, nanos: step.nanos });
        let warnings = output.warnings.list.into_iter();
        Ok(Page {
            batches: output.batches,
            warnings: warnings.map(|w| condition(SqlError::new(w.code, w.message))).collect(),
            operators: std::iter::once(scan).chain(steps).collect(),
            ..Page::default()
        })
    }
}

/// Drops at most `limit` rows, and says how many.
fn drop_first(batches: &mut Vec<RecordBatch>, limit: u64) -> u64 {
    let mut dropped = 0;
    batches.retain_mut(|batch| {
        let rows = (limit - dropped).min(batch.num_rows() as u64) as usize;
        dropped += rows as u64;
        *batch = batch.slice(rows, batch.num_rows() - rows);
        batch.num_rows() > 0
    });
    dropped
}

fn condition(error: SqlError) -> Condition {
    Condition { code: error.number().into(), message: error.message }
}

fn sql_error(error: SqlError) -> TaskError {
    TaskError::Sql(condition(error))
}

fn storage_error(error: StorageError) -> TaskError {
    match error {
        StorageError::Row(error) => sql_error(error),
        error => {
            tracing::error!(%error, "a cop task could not read its region");
            Reason::Failed(error.to_string()).into()
        }
    }
}
