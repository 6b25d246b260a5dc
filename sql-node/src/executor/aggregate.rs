//! Hash aggregation at the root.
//!
//! While there are few groups for the rows seen, batches are reduced to partial states on all
//! cores and only the states are merged in turn. Past the memory budget the table stops taking new
//! groups: their rows go to partitions on disk, and each partition is aggregated afterwards. The
//! values that a DISTINCT call has not seen by then go to disk too, and return without their repeats.

use std::sync::Arc;

use arrow_array::RecordBatch;
use async_trait::async_trait;
use copra_compute::Result;
use copra_compute::operators::{Aggregation, Aggregator, KeyFilter, Operator};

use super::memory::Reservation;
use super::node::{Executor, Node};
use super::pool::{self, Jobs, MOST_INLINE_ROWS};
use super::scope::Scope;
use super::spill::{MOST_SPILL_DEPTH, Partitions, SpillFile};
use super::statistics::Counters;

/// Reducing a batch first pays only if it has at least this many rows for each group.
const LEAST_ROWS_PER_GROUP: usize = 8;

pub(super) struct HashAggregate {
    spec: Aggregation,
    scope: Scope,
    /// What is still to be aggregated, and how many times it has been partitioned: at first the
    /// input, and then its spilled parts.
    pending: Vec<(Node, u64)>,
    memory: Reservation,
    file: Option<Arc<SpillFile>>,
}

impl HashAggregate {
    pub fn new(input: Node, spec: Aggregation, scope: &Scope) -> Self {
        let memory = scope.memory().reserve();
        Self { spec, scope: scope.clone(), pending: vec![(input, 0)], memory, file: None }
    }

    async fn aggregate(&mut self, mut input: Node, depth: u64) -> Result<Option<RecordBatch>> {
        let has_distinct = self.spec.calls.iter().any(|call| call.distinct);
        let can_spill =
            depth < MOST_SPILL_DEPTH && (has_distinct || !self.spec.group_by.is_empty());
        let is_pure = self.spec.exprs().all(|expr| expr.is_deterministic());
        let partial = self.spec.split().map(|(partial, _)| partial).filter(|_| is_pure);
        let mut table = Box::new(Aggregator::new(self.spec.clone(), self.scope.eval()));
        let mut reductions = Jobs::parallel(self.scope.env());
        let mut rows_seen = 0;

        while let Some(batch) = input.next().await? {
            let rows = batch.num_rows();
            let reduces_well = rows > MOST_INLINE_ROWS
                && rows_seen > 0
                && table.groups() * LEAST_ROWS_PER_GROUP <= rows.min(rows_seen);
            rows_seen += rows;
            if let Some(partial) = partial.as_ref().filter(|_| reduces_well) {
                let mut reducer = Aggregator::new(partial.clone(), self.scope.eval());
                reductions.push(rows, move || reducer.push(batch).and_then(|_| reducer.finish()));
                if !reductions.wants_more() {
                    merge_next(&mut table, &mut reductions).await?;
                }
                continue;
            }
            while merge_next(&mut table, &mut reductions).await? {}
            table =
                pool::run(self.scope.env(), rows, move || table.push(batch).map(|_| table)).await?;
            self.memory.resize(table.memory_bytes())?;
            if can_spill && self.memory.should_spill() {
                table = self.spill_new_groups(table, &mut input, depth).await?;
            }
        }
        while merge_next(&mut table, &mut reductions).await? {}
        pool::run(self.scope.env(), table.groups().max(rows_seen / 64), move || table.finish())
            .await
    }

    /// Reads the rest of `input`, leaving the rows of groups that `table` lacks for later.
    async fn spill_new_groups(
        &mut self,
        mut table: Box<Aggregator>,
        input: &mut Node,
        depth: u64,
    ) -> Result<Box<Aggregator>> {
        let file = match &self.file {
            Some(file) => file.clone(),
            None => self.file.insert(SpillFile::create(self.scope.env()).await?).clone(),
        };
        let mut deferred = Vec::new();
        for (number, call) in self.spec.calls.iter().enumerate().filter(|(_, call)| call.distinct) {
            let spec = call.deduplication();
            // No aggregation cuts at this depth, so each part can be cut afresh.
            let keys = spec.group_by.clone();
            let parts = Partitions::new(file.clone(), keys, MOST_SPILL_DEPTH, &self.scope);
            deferred.push((number, spec, parts));
        }
        let mut parts = Partitions::new(file, self.spec.group_by.clone(), depth, &self.scope);
        while let Some(batch) = input.next().await? {
            let push = move || table.push_existing(&batch).map(|refused| (table, refused));
            let refused;
            (table, refused) = self.scope.env().compute(push).await?;
            self.memory.resize(table.memory_bytes())?;
            if refused.num_rows() > 0 {
                parts.write(refused).await?;
            }
            for (call, _, parts) in &mut deferred {
                for rows in table.take_deferred(*call) {
                    parts.write(rows).await?;
                }
            }
        }
        for (call, spec, parts) in deferred {
            for part in parts.into_nodes() {
                let mut new_rows = Node::new(Self::new(part, spec.clone(), &self.scope));
                while let Some(rows) = new_rows.next().await? {
                    let push = move || table.push_deferred(call, &rows).map(|()| table);
                    table = self.scope.env().compute(push).await?;
                    self.memory.resize(table.memory_bytes())?;
                }
            }
        }
        if !self.spec.group_by.is_empty() {
            self.pending.extend(parts.into_nodes().map(|part| (part, depth + 1)));
        }
        Ok(table)
    }
}

/// Merges the oldest reduced batch into `table`. Returns whether there was one.
async fn merge_next(
    table: &mut Aggregator,
    reductions: &mut Jobs<Result<Option<RecordBatch>>>,
) -> Result<bool> {
    let Some(states) = reductions.pop().await else { return Ok(false) };
    states?.map_or(Ok(()), |states| table.push_states(&states))?;
    Ok(true)
}

#[async_trait]
impl Executor for HashAggregate {
    fn offer_filter(&mut self, filter: &KeyFilter) {
        if let Some(column) = self.spec.group_by.get(filter.column).and_then(|key| key.as_column())
        {
            self.pending.iter_mut().for_each(|(input, _)| input.offer_filter(&filter.at(column)));
        }
    }

    fn open(&mut self) -> Result<()> {
        self.pending.iter_mut().try_for_each(|(input, _)| input.open())
    }

    async fn next(&mut self) -> Result<Option<RecordBatch>> {
        while let Some((input, depth)) = self.pending.pop() {
            self.memory.resize(0)?;
            if let Some(output) = self.aggregate(input, depth).await? {
                return Ok(Some(output));
            }
        }
        Ok(None)
    }

    fn report(&self, counters: &mut Counters) {
        counters.peak_memory_bytes = Some(self.memory.peak_bytes());
        counters.spilled_bytes = Some(self.file.as_ref().map_or(0, |file| file.bytes()));
    }
}
