//! Hash aggregation.
//!
//! Each batch is first turned into a group number for each row, or for each run of equal keys.
//! Every call then updates its own column of states in one typed loop.

mod accumulator;
mod call;
mod concat;
mod distinct;
mod extremes;
mod groups;
mod stream;
mod sums;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use arrow_array::{ArrayRef, BooleanArray, RecordBatch, UInt32Array};
use arrow_buffer::{BooleanBuffer, NullBuffer};
use arrow_select::nullif::nullif;

pub(super) use accumulator::{Accumulator, accumulator};
pub use call::{AggregateCall, AggregateFunction, AggregateMode, Aggregation};
pub(super) use groups::{Groups, Members};
pub use stream::StreamAggregator;

use super::keys::{KeyTable, MISSING, first_rows, long_runs};
use super::{Operator, batch};
use crate::{EvalContext, Result, batch_of};

pub struct Aggregator {
    spec: Aggregation,
    context: EvalContext,
    table: KeyTable,
    /// Each group's keys as they first appeared, in the order of the groups' numbers.
    keys: Vec<RecordBatch>,
    key_bytes: usize,
    accumulators: Vec<Box<dyn Accumulator>>,
    is_frozen: bool,
}

impl Aggregator {
    pub fn new(spec: Aggregation, context: &EvalContext) -> Self {
        Self {
            table: KeyTable::new(&batch::types_of(&spec.group_by)),
            keys: Vec::new(),
            key_bytes: 0,
            accumulators: spec.calls.iter().map(|call| accumulator(call, context)).collect(),
            is_frozen: false,
            context: context.clone(),
            spec,
        }
    }

    /// How many groups there are so far.
    pub fn groups(&self) -> usize {
        self.table.len()
    }

    /// Takes in the output of the same aggregation in [`AggregateMode::Partial`].
    pub fn push_states(&mut self, states: &RecordBatch) -> Result<()> {
        let keys = &states.columns()[..self.spec.group_by.len()];
        let groups = self.assign_groups(keys, states.num_rows())?;
        self.merge(states, &groups)
    }

    /// Takes in only the rows of groups that exist already, so that memory stops growing, and
    /// returns the others. From the first call on, all rows must come this way.
    pub fn push_existing(&mut self, input: &RecordBatch) -> Result<RecordBatch> {
        if !std::mem::replace(&mut self.is_frozen, true) {
            self.table.freeze();
            let distinct = self.accumulators.iter_mut().filter_map(|state| state.as_distinct());
            distinct.for_each(|distinct| distinct.start_deferring());
        }
        if self.spec.group_by.is_empty() {
            return self.push(input.clone()).map(|_| input.slice(0, 0));
        }
        let rows = input.num_rows();
        let keys = batch::evaluate(&self.spec.group_by, input, &self.context)?;
        let mut ids = self.table.find(&keys, rows);
        let exists = BooleanBuffer::collect_bool(rows, |row| ids[row] != MISSING);
        let refused = BooleanArray::from(!&exists);
        ids.retain(|&id| id != MISSING);
        let groups = Groups::new(self.table.len(), Members::Rows(ids));
        self.accumulate(&batch::filter(input, &exists.into())?, &groups)?;
        batch::filter(input, &refused)
    }

    /// The rows that a DISTINCT call has put off since [`Self::push_existing`] was first used.
    pub fn take_deferred(&mut self, call: usize) -> Vec<RecordBatch> {
        self.accumulators[call].as_distinct().map_or(Vec::new(), |state| state.take_deferred())
    }

    /// Takes back deferred rows, once [`AggregateCall::deduplication`] has been through them all.
    pub fn push_deferred(&mut self, call: usize, rows: &RecordBatch) -> Result<()> {
        let groups = self.table.len().max(1);
        let distinct = self.accumulators[call].as_distinct();
        distinct.map_or(Ok(()), |state| state.update_with_new(rows, groups))
    }

    fn assign_groups(&mut self, keys: &[ArrayRef], rows: usize) -> Result<Groups> {
        if keys.is_empty() {
            return Ok(Groups::new(1, Members::Runs(vec![(0, 0..rows)])));
        }
        let members = match long_runs(keys, rows)? {
            Some(starts) => {
                let starts = UInt32Array::from(starts);
                let ids = self.insert(&batch::take_columns(keys, &starts)?, starts.len())?;
                let starts = starts.values().iter().map(|&start| start as usize);
                let ranges = starts.clone().zip(starts.skip(1).chain([rows]));
                let runs = ids.into_iter().zip(ranges);
                Members::Runs(runs.map(|(id, (start, end))| (id as usize, start..end)).collect())
            }
            None => Members::Rows(self.insert(keys, rows)?),
        };
        Ok(Groups::new(self.table.len(), members))
    }

    fn insert(&mut self, keys: &[ArrayRef], rows: usize) -> Result<Vec<u32>> {
        let known = self.table.len();
        let ids = self.table.insert(keys, rows);
        if self.table.len() > known {
            let new_keys = batch::take(&batch_of(keys.to_vec(), rows), first_rows(&ids, known))?;
            self.key_bytes += batch::memory_bytes(&new_keys);
            self.keys.push(new_keys);
        }
        Ok(ids)
    }

    fn accumulate(&mut self, input: &RecordBatch, groups: &Groups) -> Result<()> {
        if self.spec.mode == AggregateMode::Final {
            return self.merge(input, groups);
        }
        for (call, accumulator) in self.spec.calls.iter().zip(&mut self.accumulators) {
            accumulator.update(&batch::evaluate(call.inputs(), input, &self.context)?, groups)?;
        }
        Ok(())
    }

    fn merge(&mut self, states: &RecordBatch, groups: &Groups) -> Result<()> {
        let mut columns = &states.columns()[self.spec.group_by.len()..];
        for (call, accumulator) in self.spec.calls.iter().zip(&mut self.accumulators) {
            let own;
            (own, columns) = columns.split_at(call.state_types().len());
            accumulator.merge(own, groups)?;
        }
        Ok(())
    }
}

impl Operator for Aggregator {
    fn push(&mut self, input: RecordBatch) -> Result<Option<RecordBatch>> {
        let keys = batch::evaluate(&self.spec.group_by, &input, &self.context)?;
        let groups = self.assign_groups(&keys, input.num_rows())?;
        self.accumulate(&input, &groups)?;
        Ok(None)
    }

    /// Totals of bare columns pass over NULLs, so the other rows are made NULL and nothing is copied.
    fn push_where(
        &mut self,
        rows: RecordBatch,
        chosen: BooleanBuffer,
    ) -> Result<Option<RecordBatch>> {
        let spec = &self.spec;
        let are_bare = spec
            .calls
            .iter()
            .flat_map(AggregateCall::inputs)
            .all(|input| input.as_column().is_some());
        if !are_bare || spec.mode == AggregateMode::Final || !spec.ignores_order() {
            return self.push(batch::filter(&rows, &chosen.into())?);
        }
        let others = BooleanArray::from(!&chosen);
        let groups = self.assign_groups(&[], rows.num_rows())?;
        for (call, accumulator) in self.spec.calls.iter().zip(&mut self.accumulators) {
            let columns = batch::evaluate(call.inputs(), &rows, &self.context)?;
            let inputs = columns.iter().map(|column| nullif(column, &others));
            let mut inputs = inputs.collect::<Result<Vec<_>, _>>()?;
            if inputs.is_empty() {
                let nulls = NullBuffer::new(chosen.clone());
                inputs.push(Arc::new(BooleanArray::new(chosen.clone(), Some(nulls))));
            }
            accumulator.update(&inputs, &groups)?;
        }
        Ok(None)
    }

    fn finish(&mut self) -> Result<Option<RecordBatch>> {
        let count = if self.spec.group_by.is_empty() { 1 } else { self.table.len() };
        if count == 0 {
            return Ok(None);
        }
        self.table = KeyTable::new(&[]);
        let mut columns = Vec::new();
        if !self.keys.is_empty() {
            columns.extend_from_slice(batch::concat(&std::mem::take(&mut self.keys))?.columns());
        }
        for mut accumulator in std::mem::take(&mut self.accumulators) {
            match self.spec.mode {
                AggregateMode::Partial => columns.extend(accumulator.states(count)?),
                _ => columns.push(accumulator.results(count)?),
            }
        }
        Ok(Some(batch_of(columns, count)))
    }

    fn memory_bytes(&self) -> usize {
        let states: usize = self.accumulators.iter().map(|state| state.memory_bytes()).sum();
        self.table.memory_bytes() + self.key_bytes + states
    }
}
