//! Apply: runs a correlated subquery for each left row.
//!
//! Several rows' subqueries run at once, to hide the trips to the KV nodes, and the result for
//! each set of parameter values is remembered.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use arrow_array::RecordBatch;
use async_trait::async_trait;
use copra_compute::operators::{
    BATCH_ROWS, CopStep, Join, JoinSide, JoinTable, Joiner, Probe, batch,
};
use copra_compute::{DataType, Expr, Result, Value};
use futures::future::try_join_all;

use super::memory::Reservation;
use super::node::{Executor, Node};
use super::pool;
use super::scope::Scope;
use super::statistics::Counters;
use crate::planner::plan::{Operator, Plan};

/// How many subqueries run at once.
const CONCURRENT_RUNS: usize = 8;
/// How many left rows one round takes, if that many need no further subquery.
const MOST_ROUND_ROWS: usize = 1024;
/// What a remembered result costs beyond its rows.
const ENTRY_BYTES: usize = 1024;

pub(super) struct Apply {
    left: Node,
    right: Plan,
    slots: Vec<usize>,
    /// The left column for each slot, and its type.
    columns: Vec<usize>,
    types: Vec<DataType>,
    joiner: Arc<Joiner>,
    scope: Scope,
    unjoined: Option<RecordBatch>,
    /// The round's left rows that are still to be joined, each stretch with its subquery's result.
    probes: VecDeque<Probe>,
    /// How many pairs of rows the round has.
    pairs: usize,
    is_repeatable: bool,
    results: HashMap<Vec<Value>, Arc<JoinTable>>,
    memory: Reservation,
}

impl Apply {
    pub fn new(
        plan: &Plan,
        join: &Join,
        parameters: &[(usize, usize)],
        scope: &Scope,
    ) -> Result<Self> {
        let (slots, columns): (Vec<_>, Vec<_>) = parameters.iter().copied().unzip();
        Ok(Self {
            left: scope.build(&plan.inputs[0])?,
            right: plan.inputs[1].clone(),
            slots,
            types: columns.iter().map(|&column| plan.inputs[0].types[column].clone()).collect(),
            columns,
            joiner: scope.joiner(Join { build: JoinSide::Right, ..join.clone() }, plan)?,
            scope: scope.clone(),
            unjoined: None,
            probes: VecDeque::new(),
            pairs: 0,
            is_repeatable: is_repeatable(&plan.inputs[1]),
            results: HashMap::new(),
            memory: scope.memory().reserve(),
        })
    }

    /// The parameter values of the leading rows of `left` that make the next round, and those of
    /// them whose subquery has yet to run.
    fn plan_round(&self, left: &RecordBatch) -> (Vec<Vec<Value>>, Vec<Vec<Value>>) {
        let parameters = batch::project(left, &self.columns);
        let most_rows = if self.is_repeatable { MOST_ROUND_ROWS } else { 1 };
        let (mut rows, mut unknown) = (Vec::new(), Vec::new());
        for values in batch::to_rows(&parameters, &self.types).take(most_rows) {
            if !self.results.contains_key(&values) && !unknown.contains(&values) {
                if unknown.len() == CONCURRENT_RUNS {
                    break;
                }
                unknown.push(values.clone());
            }
            rows.push(values);
        }
        (rows, unknown)
    }

    fn run_subquery(&self, values: &[Value]) -> impl Future<Output = Result<JoinTable>> + use<> {
        let mut scope = self.scope.clone();
        for (&slot, value) in self.slots.iter().zip(values) {
            scope.parameters.resize(scope.parameters.len().max(slot + 1), Value::Null);
            scope.parameters[slot] = value.clone();
        }
        let (subquery, joiner) = (scope.build(&self.right), self.joiner.clone());
        async move {
            let (mut subquery, mut memory) = (subquery?, scope.memory().reserve());
            let mut batches = Vec::new();
            subquery.open()?;
            while let Some(rows) = subquery.next().await? {
                memory.grow(batch::memory_bytes(&rows))?;
                batches.push(rows);
            }
            let rows = batches.iter().map(RecordBatch::num_rows).sum();
            pool::run(scope.env(), rows, move || joiner.build(batches)).await
        }
    }

    async fn start_round(&mut self, left: RecordBatch) -> Result<()> {
        if !self.is_repeatable || self.memory.should_spill() {
            self.results.clear();
            self.memory.resize(0)?;
        }
        let (rows, unknown) = self.plan_round(&left);
        if rows.len() < left.num_rows() {
            self.unjoined = Some(left.slice(rows.len(), left.num_rows() - rows.len()));
        }
        let runs: Vec<_> = unknown.iter().map(|values| self.run_subquery(values)).collect();
        for (values, table) in unknown.into_iter().zip(try_join_all(runs).await?) {
            self.memory.grow(table.memory_bytes() + ENTRY_BYTES)?;
            self.results.insert(values, Arc::new(table));
        }

        let mut start = 0;
        self.pairs = 0;
        for same in rows.chunk_by(|a, b| a == b) {
            let table = self.results[&same[0]].clone();
            self.pairs += same.len() * table.rows().num_rows();
            self.probes.push_back(Probe::new(table, left.slice(start, same.len()))?);
            start += same.len();
        }
        Ok(())
    }
}

/// About one batch of a round's output, and the probes that have more. The whole of it may be huge.
fn probe_some(mut probes: VecDeque<Probe>) -> Result<(Vec<RecordBatch>, VecDeque<Probe>)> {
    let (mut output, mut rows) = (Vec::new(), 0);
    while rows < BATCH_ROWS
        && let Some(probe) = probes.front_mut()
    {
        if probe.is_done() {
            probes.pop_front();
        } else if let Some(joined) = probe.step()? {
            rows += joined.num_rows();
            output.push(joined);
        }
    }
    Ok((output, probes))
}

/// Whether running `plan` again with the same parameters gives the same rows.
fn is_repeatable(plan: &Plan) -> bool {
    let is_pure = match &plan.operator {
        Operator::Selection(expr) | Operator::JsonTable { document: expr, .. } => {
            expr.is_deterministic()
        }
        Operator::Projection(exprs) => exprs.iter().all(Expr::is_deterministic),
        Operator::Aggregate(aggregation) | Operator::StreamAggregate(aggregation) => {
            aggregation.exprs().all(Expr::is_deterministic)
        }
        Operator::Window(window) => window.exprs().all(Expr::is_deterministic),
        Operator::Sort(order_by) | Operator::TopN { order_by, .. } => {
            order_by.iter().all(|key| key.expr.is_deterministic())
        }
        Operator::HashJoin(join)
        | Operator::MergeJoin { join, .. }
        | Operator::IndexJoin { join, .. }
        | Operator::Apply { join, .. } => {
            join.clone().exprs_mut().all(|expr| expr.is_deterministic())
        }
        Operator::Reader(reader) => {
            let mut steps = reader.steps.clone();
            steps.iter_mut().flat_map(CopStep::exprs_mut).all(|expr| expr.is_deterministic())
        }
        _ => true,
    };
    is_pure && plan.inputs.iter().all(is_repeatable)
}

#[async_trait]
impl Executor for Apply {
    fn open(&mut self) -> Result<()> {
        self.left.open()
    }

    async fn next(&mut self) -> Result<Option<RecordBatch>> {
        loop {
            if self.probes.is_empty() {
                let left = match self.unjoined.take() {
                    Some(rest) => Some(rest),
                    None => self.left.next().await?,
                };
                let Some(left) = left else { return Ok(None) };
                self.start_round(left).await?;
            }
            let output;
            let probes = std::mem::take(&mut self.probes);
            (output, self.probes) =
                pool::run(self.scope.env(), self.pairs, move || probe_some(probes)).await?;
            if !output.is_empty() {
                return batch::concat(&output).map(Some);
            }
            tokio::task::coop::consume_budget().await;
        }
    }

    fn report(&self, counters: &mut Counters) {
        counters.peak_memory_bytes = Some(self.memory.peak_bytes());
    }
}
