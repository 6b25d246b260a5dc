//! Recursive common table expressions. Rounds run only as their rows are asked for.

use arrow_array::RecordBatch;
use async_trait::async_trait;
use copra_compute::operators::{DistinctRows, batch};
use copra_compute::{ErrorCode, Result, SqlError};

use super::memory::Reservation;
use super::node::{Executor, Node};
use super::scope::Scope;
use super::statistics::Counters;
use crate::planner::plan::Plan;

pub(super) struct RecursiveUnion {
    /// The seed, and then each round in turn.
    current: Node,
    step: Plan,
    table: usize,
    seen: Option<DistinctRows>,
    /// What the current round has output.
    added: Vec<RecordBatch>,
    added_bytes: usize,
    rounds: u64,
    max_rounds: u64,
    scope: Scope,
    memory: Reservation,
}

impl RecursiveUnion {
    pub fn new(
        plan: &Plan,
        table: usize,
        distinct: bool,
        max_rounds: u64,
        scope: &Scope,
    ) -> Result<Self> {
        Ok(Self {
            current: scope.build(&plan.inputs[0])?,
            step: plan.inputs[1].clone(),
            table,
            seen: distinct.then(|| DistinctRows::new(&plan.types)),
            added: Vec::new(),
            added_bytes: 0,
            rounds: 0,
            max_rounds,
            scope: scope.clone(),
            memory: scope.memory().reserve(),
        })
    }

    fn start_round(&mut self) -> Result<()> {
        self.rounds += 1;
        if self.rounds > self.max_rounds {
            let message = format!(
                "Recursive query aborted after {} iterations. \
                 Try increasing @@cte_max_recursion_depth to a larger value.",
                self.rounds
            );
            return Err(SqlError::new(ErrorCode::CteMaxRecursionDepth, message));
        }
        let mut scope = self.scope.clone();
        scope.working_tables.push((self.table, std::mem::take(&mut self.added).into()));
        self.added_bytes = 0;
        self.current = scope.build(&self.step)?;
        self.current.open()
    }
}

#[async_trait]
impl Executor for RecursiveUnion {
    fn open(&mut self) -> Result<()> {
        self.current.open()
    }

    async fn next(&mut self) -> Result<Option<RecordBatch>> {
        loop {
            let Some(mut rows) = self.current.next().await? else {
                if self.added.is_empty() {
                    return Ok(None);
                }
                self.start_round()?;
                continue;
            };
            if let Some(seen) = &mut self.seen {
                rows = seen.retain_new(&rows)?;
            }
            if rows.num_rows() > 0 {
                self.added_bytes += batch::memory_bytes(&rows);
                let seen_bytes = self.seen.as_ref().map_or(0, DistinctRows::memory_bytes);
                self.memory.resize(self.added_bytes + seen_bytes)?;
                self.added.push(rows.clone());
                return Ok(Some(rows));
            }
        }
    }

    fn report(&self, counters: &mut Counters) {
        counters.peak_memory_bytes = Some(self.memory.peak_bytes());
    }
}
