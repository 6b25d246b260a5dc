//! TopN, Window and StreamAgg: operators that carry state from one batch to the next and never spill.

use arrow_array::RecordBatch;
use async_trait::async_trait;
use copra_compute::Result;
use copra_compute::operators::{KeyFilter, Operator};
use copra_proto::env::Env;

use super::memory::Reservation;
use super::node::{Executor, Node};
use super::pool;
use super::scope::Scope;
use super::statistics::Counters;

/// About how many bytes of held rows cost as much to work on as one row of input.
const BYTES_PER_ROW: usize = 16;

pub(super) struct Stateful {
    input: Node,
    /// Absent once finished.
    operator: Option<Box<dyn Operator>>,
    /// The input columns that the leading outputs copy, if rows can be dropped by them early.
    keys: Vec<usize>,
    env: Env,
    memory: Reservation,
}

impl Stateful {
    pub fn new(input: Node, operator: impl Operator + 'static, scope: &Scope) -> Self {
        let (env, memory) = (scope.env().clone(), scope.memory().reserve());
        Self { input, operator: Some(Box::new(operator)), keys: Vec::new(), env, memory }
    }

    pub fn filtering_by(self, keys: Vec<usize>) -> Self {
        Self { keys, ..self }
    }
}

#[async_trait]
impl Executor for Stateful {
    fn offer_filter(&mut self, filter: &KeyFilter) {
        if let Some(column) = self.keys.get(filter.column) {
            self.input.offer_filter(&filter.at(*column));
        }
    }

    fn open(&mut self) -> Result<()> {
        self.input.open()
    }

    async fn next(&mut self) -> Result<Option<RecordBatch>> {
        while let Some(mut operator) = self.operator.take() {
            let held_rows = operator.memory_bytes() / BYTES_PER_ROW;
            let Some(batch) = self.input.next().await? else {
                return pool::run(&self.env, held_rows, move || operator.finish()).await;
            };
            let rows = if operator.is_cheap() { 0 } else { held_rows + batch.num_rows() };
            let push = move || operator.push(batch).map(|output| (operator, output));
            let (operator, output) = pool::run(&self.env, rows, push).await?;
            self.memory.resize(operator.memory_bytes())?;
            self.operator = Some(operator);
            if output.is_some() {
                return Ok(output);
            }
        }
        Ok(None)
    }

    fn report(&self, counters: &mut Counters) {
        counters.peak_memory_bytes = Some(self.memory.peak_bytes());
    }
}
