//! Vectorised relational operators, shared by root and cop tasks so that the two cannot disagree.
//!
//! They do no I/O and never wait: a caller pushes batches in and takes batches out. Columns go by
//! position, and their logical types travel in the expressions that refer to them.

mod aggregate;
pub mod batch;
mod cop;
mod join;
mod keys;
mod sort;
mod streaming;
#[cfg(test)]
mod testing;
mod top_n;
mod window;

use arrow_array::RecordBatch;
use arrow_buffer::BooleanBuffer;

pub use aggregate::{
    AggregateCall, AggregateFunction, AggregateMode, Aggregation, Aggregator, StreamAggregator,
};
pub use cop::{CopPlan, CopScan, CopStep, Pipeline, PipelineOutput, StepStats};
pub use join::{
    Join, JoinKey, JoinKind, JoinSide, JoinTable, Joiner, KeyFilter, MergeWindow, Probe,
};
pub use keys::{DistinctRows, partition};
pub use sort::{RunMerger, SortKey, sort};
pub use streaming::{Limit, Projection, Selection};
pub use top_n::TopN;
pub use window::{
    Frame, FrameBound, FrameOffset, FrameUnits, Window, WindowCall, WindowFunction, WindowOperator,
};

use crate::{Expr, Result};

/// The rows in a batch that an operator chooses to make: small enough to stay in a core's cache.
pub const BATCH_ROWS: usize = 8192;

/// An operator with one input.
pub trait Operator: Send {
    /// Takes a batch that is not empty, and returns whatever output is ready, which may be.
    fn push(&mut self, batch: RecordBatch) -> Result<Option<RecordBatch>>;

    /// Takes only the `chosen` rows of a batch, of which there is at least one.
    fn push_where(
        &mut self,
        rows: RecordBatch,
        chosen: BooleanBuffer,
    ) -> Result<Option<RecordBatch>> {
        self.push(batch::filter(&rows, &chosen.into())?)
    }

    /// Returns the rest of the output. Nothing is pushed afterwards.
    fn finish(&mut self) -> Result<Option<RecordBatch>> {
        Ok(None)
    }

    /// Whether more input would change nothing.
    fn is_satisfied(&self) -> bool {
        false
    }

    /// Whether a batch takes less time than handing it to another thread would.
    fn is_cheap(&self) -> bool {
        false
    }

    fn memory_bytes(&self) -> usize {
        0
    }
}

/// Returns the columns that `exprs` read, ascending, and renumbers them as positions in that list.
fn narrow(exprs: Vec<&mut Expr>) -> Vec<usize> {
    let mut columns = Vec::new();
    for expr in &exprs {
        expr.for_each_column(&mut |column| columns.push(column));
    }
    columns.sort_unstable();
    columns.dedup();
    for expr in exprs {
        *expr = expr.remap(&|column| columns.partition_point(|&kept| kept < column));
    }
    columns
}
