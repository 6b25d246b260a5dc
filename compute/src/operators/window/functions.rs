//! The window functions that need whole partitions.

use std::ops::Range;
use std::sync::Arc;

use arrow_array::{ArrayRef, Float64Array, UInt32Array, UInt64Array};

use super::frames::frames;
use super::{Stretch, WindowCall, WindowFunction, piece_of_each, sliding};
use crate::operators::{SortKey, batch};
use crate::{EvalContext, Result, SqlError};

pub(super) fn evaluate(
    call: &WindowCall,
    order_by: &[SortKey],
    stretch: &Stretch,
    context: &EvalContext,
) -> Result<ArrayRef> {
    let args = || batch::evaluate(&call.args, &stretch.rows, context);
    let partitions = piece_of_each(&stretch.partition_starts);
    let peers = piece_of_each(&stretch.peer_starts);
    let frames = || frames(&call.frame, order_by, stretch, context);
    let pick = |choose: &dyn Fn(Range<usize>) -> Option<usize>| {
        let rows = frames()?.into_iter().map(|frame| choose(frame).map(|row| row as u32));
        batch::take_column(&args()?[0], &rows.collect())
    };
    match call.function {
        WindowFunction::PercentRank => {
            let ranks = partitions.zip(peers).map(|(partition, peers)| {
                (peers.start - partition.start) as f64 / (partition.len() - 1).max(1) as f64
            });
            Ok(Arc::new(Float64Array::from_iter_values(ranks)))
        }
        WindowFunction::CumeDist => {
            let shares = partitions.zip(peers).map(|(partition, peers)| {
                (peers.end - partition.start) as f64 / partition.len() as f64
            });
            Ok(Arc::new(Float64Array::from_iter_values(shares)))
        }
        WindowFunction::Ntile(buckets) => {
            let tiles = partitions.enumerate().map(|(row, partition)| {
                tile((row - partition.start) as u64, partition.len() as u64, buckets)
            });
            Ok(Arc::new(UInt64Array::from_iter_values(tiles)))
        }
        WindowFunction::Lag(by) => shifted(&args()?, stretch, |row| row.checked_sub(by as usize)),
        WindowFunction::Lead(by) => shifted(&args()?, stretch, |row| row.checked_add(by as usize)),
        WindowFunction::FirstValue => pick(&|mut frame| frame.next()),
        WindowFunction::LastValue => pick(&|mut frame| frame.next_back()),
        WindowFunction::NthValue(n) => pick(&|mut frame| frame.nth(n as usize - 1)),
        WindowFunction::Aggregate(ref function) => {
            let call = call.as_aggregate(function);
            let inputs = batch::evaluate(call.inputs(), &stretch.rows, context)?;
            sliding::aggregate(&call, &inputs, &frames()?, context)
        }
        WindowFunction::RowNumber | WindowFunction::Rank | WindowFunction::DenseRank => {
            Err(SqlError::internal("a streaming window function was held back"))
        }
    }
}

/// The bucket, from 1, of the row at `position`. The first buckets take the remainder, one each.
fn tile(position: u64, rows: u64, buckets: u64) -> u64 {
    let (size, larger) = (rows / buckets, rows % buckets);
    match position.checked_sub(larger * (size + 1)) {
        Some(rest) => larger + rest / size + 1,
        None => position / (size + 1) + 1,
    }
}

/// The value at another row of the partition, or else the row's own default.
fn shifted(
    args: &[ArrayRef],
    stretch: &Stretch,
    shift: impl Fn(usize) -> Option<usize>,
) -> Result<ArrayRef> {
    let sources = piece_of_each(&stretch.partition_starts)
        .enumerate()
        .map(|(row, partition)| shift(row).filter(|source| partition.contains(source)));
    let [values, defaults] = args else {
        let rows: UInt32Array = sources.map(|source| source.map(|row| row as u32)).collect();
        return batch::take_column(&args[0], &rows);
    };
    let picks = sources.enumerate().map(|(row, source)| source.map_or((1, row), |at| (0, at)));
    Ok(arrow_select::interleave::interleave(&[values, defaults], &picks.collect::<Vec<_>>())?)
}
