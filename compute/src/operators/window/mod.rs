//! Window functions over input that is already grouped by partition and ordered.
//!
//! ROW_NUMBER and the ranks stream: a few counters carry them from batch to batch. Any other call
//! makes the operator hold rows back until their partition ends, and then evaluate all the
//! complete partitions that it has at once.

mod call;
mod frames;
mod functions;
mod sliding;
#[cfg(test)]
mod tests;

use std::ops::Range;
use std::sync::Arc;

use arrow_array::{ArrayRef, RecordBatch, UInt64Array};
use arrow_buffer::{BooleanBuffer, BooleanBufferBuilder};

pub use call::{Frame, FrameBound, FrameOffset, FrameUnits, Window, WindowCall, WindowFunction};

use super::keys::Boundaries;
use super::{Operator, batch};
use crate::{EvalContext, Result, batch_of};

pub struct WindowOperator {
    spec: Window,
    context: EvalContext,
    partitions: Boundaries,
    /// Absent if no call tells peers apart.
    peers: Option<Boundaries>,
    /// The streaming calls' results for the last row that was output.
    counters: Vec<Counter>,
    held: Vec<RecordBatch>,
    held_bytes: usize,
    /// For each held row, whether it starts a partition, and whether a group of peers.
    partition_starts: BooleanBufferBuilder,
    peer_starts: BooleanBufferBuilder,
}

/// Rows to evaluate. They are whole partitions, unless every call streams.
struct Stretch {
    rows: RecordBatch,
    partition_starts: BooleanBuffer,
    peer_starts: BooleanBuffer,
}

impl WindowOperator {
    pub fn new(spec: Window, context: &EvalContext) -> Self {
        let has_peers = spec.calls.iter().any(|call| call.function != WindowFunction::RowNumber);
        let order_by = spec.order_by.iter().map(|key| key.expr.clone());
        Self {
            partitions: Boundaries::new(spec.partition_by.clone()),
            peers: has_peers.then(|| Boundaries::new(order_by.collect())),
            counters: vec![Counter::default(); spec.calls.len()],
            held: Vec::new(),
            held_bytes: 0,
            partition_starts: BooleanBufferBuilder::new(0),
            peer_starts: BooleanBufferBuilder::new(0),
            context: context.clone(),
            spec,
        }
    }

    fn hold(&mut self, stretch: &Stretch, rows: Range<usize>) {
        let (start, length) = (rows.start, rows.len());
        let held = stretch.rows.slice(start, length);
        self.held_bytes += batch::memory_bytes(&held);
        self.held.push(held);
        self.partition_starts.append_buffer(&stretch.partition_starts.slice(start, length));
        self.peer_starts.append_buffer(&stretch.peer_starts.slice(start, length));
    }

    fn release(&mut self) -> Result<Option<RecordBatch>> {
        if self.partition_starts.is_empty() {
            return Ok(None);
        }
        self.held_bytes = 0;
        let stretch = Stretch {
            rows: batch::concat(&std::mem::take(&mut self.held))?,
            partition_starts: self.partition_starts.finish(),
            peer_starts: self.peer_starts.finish(),
        };
        self.evaluate(&stretch).map(Some)
    }

    fn evaluate(&mut self, stretch: &Stretch) -> Result<RecordBatch> {
        let mut columns = stretch.rows.columns().to_vec();
        for (call, counter) in self.spec.calls.iter().zip(&mut self.counters) {
            columns.push(if call.function.streams() {
                counter.advance(&call.function, stretch)
            } else {
                functions::evaluate(call, &self.spec.order_by, stretch, &self.context)?
            });
        }
        Ok(batch_of(columns, stretch.rows.num_rows()))
    }
}

impl Operator for WindowOperator {
    fn push(&mut self, rows: RecordBatch) -> Result<Option<RecordBatch>> {
        let partition_starts = self.partitions.starts(&rows, &self.context)?;
        let peer_starts = match &mut self.peers {
            Some(peers) => &peers.starts(&rows, &self.context)? | &partition_starts,
            None => partition_starts.clone(),
        };
        let count = rows.num_rows();
        let stretch = Stretch { rows, partition_starts, peer_starts };
        if self.spec.calls.iter().all(|call| call.function.streams()) {
            return self.evaluate(&stretch).map(Some);
        }
        let Some(last_start) = stretch.partition_starts.set_indices().last() else {
            self.hold(&stretch, 0..count);
            return Ok(None);
        };
        self.hold(&stretch, 0..last_start);
        let output = self.release()?;
        self.hold(&stretch, last_start..count);
        Ok(output)
    }

    fn finish(&mut self) -> Result<Option<RecordBatch>> {
        self.release()
    }

    fn is_cheap(&self) -> bool {
        self.spec.partition_by.is_empty() && self.peers.is_none()
    }

    fn memory_bytes(&self) -> usize {
        self.held_bytes
    }
}

#[derive(Clone, Copy, Default)]
struct Counter {
    row_number: u64,
    rank: u64,
}

impl Counter {
    fn advance(&mut self, function: &WindowFunction, stretch: &Stretch) -> ArrayRef {
        let count = stretch.rows.num_rows();
        let mut results = Vec::with_capacity(count);
        let is_row_number = *function == WindowFunction::RowNumber;
        let starts = if is_row_number { &stretch.partition_starts } else { &stretch.peer_starts };
        for rows in pieces(starts) {
            if stretch.partition_starts.value(rows.start) {
                *self = Self::default();
            }
            let (first, length) = (self.row_number + 1, rows.len() as u64);
            self.row_number += length;
            if is_row_number {
                results.extend(first..first + length);
                continue;
            }
            if starts.value(rows.start) {
                self.rank = if *function == WindowFunction::Rank { first } else { self.rank + 1 };
            }
            results.resize(rows.end, self.rank);
        }
        Arc::new(UInt64Array::from(results))
    }
}

/// Cuts the rows before each one that `starts` marks.
fn pieces(starts: &BooleanBuffer) -> impl Iterator<Item = Range<usize>> {
    let ends = starts.set_indices().filter(|&row| row > 0).chain([starts.len()]);
    ends.scan(0, |start, end| Some(std::mem::replace(start, end)..end))
}

/// For each row, the piece that it lies in.
fn piece_of_each(starts: &BooleanBuffer) -> impl Iterator<Item = Range<usize>> {
    pieces(starts).flat_map(|piece| std::iter::repeat_n(piece.clone(), piece.len()))
}
