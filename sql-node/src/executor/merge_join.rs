//! MergeJoin: walks two ordered inputs together, so neither is ever held whole. Each stretch of
//! left rows is joined with the right rows in its range of keys, on all cores and in order.

use std::sync::Arc;

use arrow_array::RecordBatch;
use async_trait::async_trait;
use copra_compute::Result;
use copra_compute::operators::{Join, JoinSide, Joiner, KeyFilter, MergeWindow, Probe};

use super::hash_join::{Step, next_output, step};
use super::memory::Reservation;
use super::node::{Executor, Node};
use super::pool::Jobs;
use super::scope::Scope;
use super::statistics::Counters;
use crate::planner::plan::Plan;

pub(super) struct MergeJoin {
    left: Node,
    right: Node,
    joiner: Arc<Joiner>,
    window: MergeWindow,
    /// Left rows whose matches have not all been read yet.
    unjoined: Option<RecordBatch>,
    steps: Jobs<Step>,
    memory: Reservation,
}

impl MergeJoin {
    pub fn new(plan: &Plan, join: &Join, order: &[(usize, usize)], scope: &Scope) -> Result<Self> {
        Ok(Self {
            left: scope.build(&plan.inputs[0])?,
            right: scope.build(&plan.inputs[1])?,
            joiner: scope.joiner(Join { build: JoinSide::Right, ..join.clone() }, plan)?,
            window: MergeWindow::new(order, &plan.inputs[0].types),
            unjoined: None,
            steps: Jobs::parallel(scope.env()),
            memory: scope.memory().reserve(),
        })
    }

    /// Starts joining the next stretch. Returns whether there was one.
    async fn start_stretch(&mut self) -> Result<bool> {
        if self.window.is_exhausted() && self.joiner.drops_unmatched_probes() {
            self.left.close();
            return Ok(false);
        }
        let left = match self.unjoined.take() {
            Some(rest) => Some(rest),
            None => self.left.next().await?,
        };
        let Some(left) = left else { return Ok(false) };
        let (count, right) = loop {
            match self.window.take(&left) {
                Some(stretch) => break stretch,
                None => self.window.supply(self.right.next().await?),
            }
            self.memory.resize(self.window.memory_bytes())?;
        };
        if count < left.num_rows() {
            self.unjoined = Some(left.slice(count, left.num_rows() - count));
        }
        let rows = count + right.iter().map(RecordBatch::num_rows).sum::<usize>();
        let joiner = self.joiner.clone();
        self.steps.push(rows, move || {
            step(Box::new(Probe::new(Arc::new(joiner.build(right)?), left.slice(0, count))?))
        });
        Ok(true)
    }
}

#[async_trait]
impl Executor for MergeJoin {
    fn offer_filter(&mut self, filter: &KeyFilter) {
        for (side, column) in self.joiner.sources(filter.column) {
            let input = if side == JoinSide::Left { &mut self.left } else { &mut self.right };
            input.offer_filter(&filter.at(column));
        }
    }

    fn open(&mut self) -> Result<()> {
        self.left.open()?;
        self.right.open()
    }

    async fn next(&mut self) -> Result<Option<RecordBatch>> {
        loop {
            while self.steps.wants_more() && self.start_stretch().await? {}
            match next_output(&mut self.steps).await? {
                Some(None) => {}
                output => return Ok(output.flatten()),
            }
        }
    }

    fn report(&self, counters: &mut Counters) {
        counters.peak_memory_bytes = Some(self.memory.peak_bytes());
    }
}
