//! Aggregation of an input in which each group's rows are together.

use arrow_array::RecordBatch;

use super::{Aggregation, Aggregator};
use crate::operators::Operator;
use crate::operators::keys::Boundaries;
use crate::{EvalContext, Result};

/// Outputs the groups that each batch completes, and holds only the state of the last one.
pub struct StreamAggregator {
    boundaries: Boundaries,
    open: Aggregator,
}

impl StreamAggregator {
    pub fn new(spec: Aggregation, context: &EvalContext) -> Self {
        let boundaries = Boundaries::new(spec.group_by.clone());
        Self { boundaries, open: Aggregator::new(spec, context) }
    }
}

impl Operator for StreamAggregator {
    fn push(&mut self, rows: RecordBatch) -> Result<Option<RecordBatch>> {
        let starts = self.boundaries.starts(&rows, &self.open.context)?;
        let Some(last_start) = starts.set_indices().last() else { return self.open.push(rows) };
        let next = Aggregator::new(self.open.spec.clone(), &self.open.context);
        let mut complete = std::mem::replace(&mut self.open, next);
        if last_start > 0 {
            complete.push(rows.slice(0, last_start))?;
        }
        self.open.push(rows.slice(last_start, rows.num_rows() - last_start))?;
        complete.finish()
    }

    fn finish(&mut self) -> Result<Option<RecordBatch>> {
        self.open.finish()
    }

    fn memory_bytes(&self) -> usize {
        self.open.memory_bytes()
    }
}
