//! Runs a plan over one morsel.

use copra_compute::SqlError;
use copra_compute::operators::{CopPlan, Pipeline};
use copra_proto::coprocessor::{Condition, OperatorStats, Page, TaskError};
use copra_proto::kv::Reason;
use tokio::time::Instant;

use crate::storage::{IntegerBounds, Morsel, ScanColumn, StorageError};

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

    /// The morsel's page, without its resume key.
    pub fn run(&self, morsel: &Morsel) -> Result<Page, TaskError> {
        let mut pipeline = Pipeline::new(&self.plan).map_err(sql_error)?;
        let mut scan = OperatorStats::default();
        let mut batches = morsel.batches(&self.columns, &self.bounds);
        while !pipeline.is_satisfied() {
            let started = Instant::now();
            let batch = batches.next().transpose().map_err(storage_error)?;
            scan.nanos += started.elapsed().as_nanos() as u64;
            let Some(batch) = batch else { break };
            scan.rows += batch.num_rows() as u64;
            pipeline.push(batch).map_err(sql_error)?;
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
