//! The plan of a cop task, and the pipeline that runs it over one piece of a scan.

use std::time::Instant;

use arrow_array::RecordBatch;
use arrow_buffer::BooleanBuffer;
use serde::{Deserialize, Serialize};

use super::{
    Aggregation, Aggregator, KeyFilter, Limit, Operator, Projection, Selection, SortKey, TopN,
};
use crate::codec::row::ColumnSpec;
use crate::{DataType, EvalContext, Expr, Result, SqlError, Warnings};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CopScan {
    /// There may be none, and then only the number of rows matters.
    pub columns: Vec<ColumnSpec>,
    /// Whether each row's whole key follows them, as a binary column.
    pub with_key: bool,
}

/// Each piece of a scan runs the steps alone, so the root finishes any aggregate, TopN or limit.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum CopStep {
    Selection(Expr),
    Projection(Vec<Expr>),
    Aggregation(Aggregation),
    TopN { order_by: Vec<SortKey>, count: u64 },
    Limit(u64),
}

impl CopStep {
    pub fn exprs_mut(&mut self) -> Vec<&mut Expr> {
        match self {
            Self::Selection(condition) => vec![condition],
            Self::Projection(exprs) => exprs.iter_mut().collect(),
            Self::Aggregation(aggregation) => aggregation.exprs_mut().collect(),
            Self::TopN { order_by, .. } => order_by.iter_mut().map(|key| &mut key.expr).collect(),
            Self::Limit(_) => Vec::new(),
        }
    }

    /// The step's output, given its input.
    pub fn output_types(&self, input: &[DataType]) -> Vec<DataType> {
        match self {
            Self::Projection(exprs) => exprs.iter().map(|expr| expr.ty().clone()).collect(),
            Self::Aggregation(aggregation) => aggregation.output_types(),
            Self::Selection(_) | Self::TopN { .. } | Self::Limit(_) => input.to_vec(),
        }
    }

    /// If the output does not repeat the input: the input columns that the step reads, and the
    /// same step over only those.
    fn narrowed(&self) -> Option<(Vec<usize>, Self)> {
        if !matches!(self, Self::Projection(_) | Self::Aggregation(_)) {
            return None;
        }
        let mut step = self.clone();
        Some((super::narrow(step.exprs_mut()), step))
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CopPlan {
    pub scan: CopScan,
    /// From joins above. Scanned rows that fail one may be dropped before the steps.
    #[serde(default)]
    pub key_filters: Vec<KeyFilter>,
    pub steps: Vec<CopStep>,
    pub context: EvalContext,
}

impl CopPlan {
    pub fn new(scan: CopScan, steps: Vec<CopStep>, context: EvalContext) -> Self {
        Self { scan, key_filters: Vec::new(), steps, context }
    }

    /// Adds a filter on an output column, if it comes from the scan unchanged and no step's result
    /// for the other rows depends on the rows that fail.
    pub fn add_key_filter(&mut self, filter: &KeyFilter) {
        let source = |column: usize, step: &CopStep| match step {
            CopStep::Selection(_) => Some(column),
            CopStep::Projection(exprs) => exprs[column].as_column(),
            CopStep::Aggregation(aggregation) => aggregation.group_by.get(column)?.as_column(),
            CopStep::TopN { .. } | CopStep::Limit(_) => None,
        };
        let column = self.steps.iter().try_rfold(filter.column, source);
        self.key_filters.extend(column.map(|column| filter.at(column)));
    }

    pub fn encode(&self) -> Result<Vec<u8>> {
        rmp_serde::to_vec_named(self).map_err(SqlError::internal)
    }

    pub fn decode(bytes: &[u8]) -> Result<Self> {
        let mut reader = rmp_serde::Deserializer::from_read_ref(bytes);
        // The parser bounds the depth of expressions, but each of their levels is several here.
        reader.set_max_depth(usize::from(u16::MAX));
        Self::deserialize(&mut reader).map_err(SqlError::internal)
    }

    /// Whether the output is the same in whatever order the rows are scanned.
    pub fn ignores_order(&self) -> bool {
        let streams =
            |step: &&CopStep| matches!(step, CopStep::Selection(_) | CopStep::Projection(_));
        let first_other = self.steps.iter().find(|step| !streams(step));
        matches!(first_other, Some(CopStep::Aggregation(totals)) if totals.ignores_order())
    }

    /// If the plan ends in a limit, how many output rows, in scan order, complete a whole task.
    pub fn limit(&self) -> Option<u64> {
        let streams =
            |step: &CopStep| matches!(step, CopStep::Selection(_) | CopStep::Projection(_));
        let mut steps = self.steps.iter().rev();
        match steps.find(|step| !matches!(step, CopStep::Projection(_))) {
            Some(CopStep::Limit(count)) if steps.all(streams) => Some(*count),
            _ => None,
        }
    }
}

/// What one step has output, and the time that it took.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct StepStats {
    pub rows: u64,
    pub nanos: u64,
}

pub struct PipelineOutput {
    /// None of them is empty.
    pub batches: Vec<RecordBatch>,
    /// One for each of [`CopPlan::steps`].
    pub steps: Vec<StepStats>,
    pub warnings: Warnings,
}

/// Runs a plan's steps over the batches of one piece of its scan.
pub struct Pipeline {
    context: EvalContext,
    key_filters: Vec<KeyFilter>,
    operators: Vec<Box<dyn Operator>>,
    stats: Vec<StepStats>,
    output: Vec<RecordBatch>,
}

impl Pipeline {
    pub fn new(plan: &CopPlan) -> Result<Self> {
        let context = plan.context.detached();
        let mut operators: Vec<Box<dyn Operator>> = Vec::with_capacity(plan.steps.len());
        let mut narrowed = None;
        for (position, step) in plan.steps.iter().enumerate() {
            operators.push(match narrowed.take().unwrap_or_else(|| step.clone()) {
                CopStep::Selection(condition) => {
                    // Columns that only the condition reads are not worth copying.
                    let columns;
                    (columns, narrowed) =
                        plan.steps.get(position + 1).and_then(CopStep::narrowed).unzip();
                    Box::new(Selection { condition, columns, context: context.clone() })
                }
                CopStep::Projection(exprs) => {
                    Box::new(Projection { exprs, context: context.clone() })
                }
                CopStep::Aggregation(aggregation) => {
                    Box::new(Aggregator::new(aggregation, &context))
                }
                CopStep::TopN { order_by, count } => Box::new(TopN::new(order_by, count, &context)),
                CopStep::Limit(count) => Box::new(Limit { offset: 0, count }),
            });
        }
        let stats = vec![StepStats::default(); operators.len()];
        Ok(Self {
            context,
            key_filters: plan.key_filters.clone(),
            operators,
            stats,
            output: Vec::new(),
        })
    }

    /// Takes the scan's next batch.
    pub fn push(&mut self, mut batch: RecordBatch) -> Result<()> {
        let passes =
            self.key_filters.iter().map(|filter| filter.passes(batch.column(filter.column)));
        // Copying a batch to drop only a few rows costs more than it saves.
        if let Some(passes) = passes.reduce(|left, right| &left & &right)
            && passes.count_set_bits() <= passes.len() / 2
        {
            batch = super::batch::filter(&batch, &passes.into())?;
        }
        self.push_from(0, Some(batch))
    }

    /// Takes only the `chosen` rows of the scan's next batch.
    pub fn push_where(&mut self, batch: RecordBatch, chosen: BooleanBuffer) -> Result<()> {
        if self.operators.is_empty() || !chosen.has_true() {
            return self.push_from(0, Some(super::batch::filter(&batch, &chosen.into())?));
        }
        let output = self.measure(0, |operator| operator.push_where(batch, chosen))?;
        self.push_from(1, output)
    }

    /// Whether more input would change nothing, because a limit has been reached.
    pub fn is_satisfied(&self) -> bool {
        self.operators.iter().any(|operator| operator.is_satisfied())
    }

    pub fn finish(mut self) -> Result<PipelineOutput> {
        for position in 0..self.operators.len() {
            let rest = self.measure(position, |operator| operator.finish())?;
            self.push_from(position + 1, rest)?;
        }
        let warnings = self.context.take_warnings();
        Ok(PipelineOutput { batches: self.output, steps: self.stats, warnings })
    }

    fn push_from(&mut self, position: usize, batch: Option<RecordBatch>) -> Result<()> {
        let Some(batch) = batch.filter(|batch| batch.num_rows() > 0) else { return Ok(()) };
        if position == self.operators.len() {
            self.output.push(batch);
            return Ok(());
        }
        let output = self.measure(position, |operator| operator.push(batch))?;
        self.push_from(position + 1, output)
    }

    fn measure(
        &mut self,
        position: usize,
        work: impl FnOnce(&mut dyn Operator) -> Result<Option<RecordBatch>>,
    ) -> Result<Option<RecordBatch>> {
        let started = Instant::now();
        let output = work(self.operators[position].as_mut())?;
        let stats = &mut self.stats[position];
        stats.rows += output.as_ref().map_or(0, |batch| batch.num_rows() as u64);
        stats.nanos += started.elapsed().as_nanos() as u64;
        Ok(output)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::operators::testing::*;
    use crate::operators::{AggregateCall, AggregateFunction, AggregateMode};

    /// The plan as a KV node receives it.
    fn plan(steps: Vec<CopStep>) -> CopPlan {
        let scan = CopScan { columns: Vec::new(), with_key: false };
        let sent = CopPlan::new(scan, steps, EvalContext::default());
        CopPlan::decode(&sent.encode().unwrap()).unwrap()
    }

    fn serial_above(least: i64) -> CopStep {
        CopStep::Selection(Expr::call("gt", vec![column(SERIAL), Expr::literal(least)]).unwrap())
    }

    #[test]
    fn a_pipeline_is_satisfied_once_its_limit_is_reached() {
        let plan = plan(vec![
            serial_above(11),
            CopStep::Projection(vec![column(SERIAL)]),
            CopStep::Limit(3),
        ]);
        assert_eq!(plan.limit(), Some(3));
        let mut pipeline = Pipeline::new(&plan).unwrap();
        let mut input = batches(&rows(1, 100), &types(), 7).into_iter();
        while !pipeline.is_satisfied() {
            pipeline.push(input.next().unwrap()).unwrap();
        }
        let output = pipeline.finish().unwrap();
        let types = [DataType::bigint()];
        assert_eq!(show(&rows_of(&output.batches, &types), &types), "12|13|14");
        assert_eq!(output.steps.iter().map(|step| step.rows).collect::<Vec<_>>(), [9, 9, 3]);
    }

    #[test]
    fn rows_are_counted_after_a_selection_drops_every_column() {
        let calls = vec![AggregateCall::new(AggregateFunction::Count, Vec::new(), false).unwrap()];
        let count = Aggregation { group_by: Vec::new(), calls, mode: AggregateMode::Partial };
        let plan = plan(vec![serial_above(11), CopStep::Aggregation(count), CopStep::Limit(1)]);
        assert_eq!(plan.limit(), None);
        let mut pipeline = Pipeline::new(&plan).unwrap();
        batches(&rows(1, 100), &types(), 7)
            .into_iter()
            .for_each(|batch| pipeline.push(batch).unwrap());
        let types = [DataType::bigint()];
        assert_eq!(show(&rows_of(&pipeline.finish().unwrap().batches, &types), &types), "88");
    }
}
