//! Sorting, and merging sorted runs.
//!
//! Each row's keys become one memcomparable string. Rows are sorted by its first eight bytes, ties
//! by the next eight, and so on, so that every comparison is of two integers. Sorts are stable.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use arrow_array::{Array, ArrayRef, RecordBatch};
use serde::{Deserialize, Serialize};

use super::{BATCH_ROWS, batch};
use crate::codec::key::{KeyPart, encode_cell};
use crate::{EvalContext, Expr, Result};

/// NULL sorts below every value.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct SortKey {
    pub expr: Expr,
    pub descending: bool,
}

/// The memcomparable key of each row. None is a proper prefix of another.
#[derive(Default)]
pub(super) struct EncodedKeys {
    bytes: Vec<u8>,
    bounds: Vec<usize>,
}

impl EncodedKeys {
    /// Keys that can be compared only with each other, and so need not mark absent NULLs.
    pub fn new(columns: &[ArrayRef], order_by: &[SortKey], rows: usize) -> Self {
        Self::encode(columns, order_by, rows, false)
    }

    fn encode(columns: &[ArrayRef], order_by: &[SortKey], rows: usize, always_mark: bool) -> Self {
        let part = |(column, key): (&ArrayRef, &SortKey)| KeyPart {
            nullable: always_mark || column.null_count() > 0,
            descending: key.descending,
        };
        let parts: Vec<_> = columns.iter().zip(order_by).map(part).collect();
        let views = batch::views(columns);
        let mut bytes = Vec::with_capacity(rows * columns.len() * 8);
        let mut bounds = Vec::with_capacity(rows + 1);
        bounds.push(0);
        for row in 0..rows {
            for ((view, key), part) in views.iter().zip(order_by).zip(&parts) {
                encode_cell(&mut bytes, view.cell(row), key.expr.ty(), *part);
            }
            bounds.push(bytes.len());
        }
        Self { bytes, bounds }
    }

    fn get(&self, row: usize) -> &[u8] {
        &self.bytes[self.bounds[row]..self.bounds[row + 1]]
    }

    /// Eight bytes of a key from `offset` on, padded with zeros.
    fn word(&self, row: u32, offset: usize) -> u64 {
        let rest = &self.get(row as usize)[offset..];
        let padded = || std::array::from_fn(|index| rest.get(index).copied().unwrap_or(0));
        u64::from_be_bytes(rest.first_chunk().copied().unwrap_or_else(padded))
    }

    /// The first `count` rows in key order.
    pub fn sorted_rows(&self, count: usize) -> Vec<u32> {
        let mut entries: Vec<_> = (0..self.bounds.len() as u32 - 1).map(|row| (0, row)).collect();
        let mut unsorted = vec![(0..entries.len(), 0)];
        while let Some((range, offset)) = unsorted.pop() {
            let mut start = range.start;
            let entries = &mut entries[range];
            entries.iter_mut().for_each(|(word, row)| *word = self.word(*row, offset));
            entries.sort_unstable();
            for ties in entries.chunk_by(|left, right| left.0 == right.0) {
                if start >= count {
                    break;
                }
                // As no key is a prefix of another, tied keys all end in this word or all go on.
                if ties.len() > 1 && self.get(ties[0].1 as usize).len() > offset + 8 {
                    unsorted.push((start..start + ties.len(), offset + 8));
                }
                start += ties.len();
            }
        }
        entries.into_iter().take(count).map(|(_, row)| row).collect()
    }
}

pub(super) fn evaluate_keys(
    order_by: &[SortKey],
    input: &RecordBatch,
    context: &EvalContext,
) -> Result<Vec<ArrayRef>> {
    batch::evaluate(order_by.iter().map(|key| &key.expr), input, context)
}

/// The positions of a batch's rows, in sorted order.
pub fn sort(input: &RecordBatch, order_by: &[SortKey], context: &EvalContext) -> Result<Vec<u32>> {
    let keys = evaluate_keys(order_by, input, context)?;
    Ok(EncodedKeys::new(&keys, order_by, input.num_rows()).sorted_rows(usize::MAX))
}

/// Merges sorted runs, holding one batch of each. Ties go to the earlier run.
///
/// The caller alternates: it [supplies](Self::supply) every run that is [wanted](Self::wanted),
/// and then takes the [next batch](Self::next_batch).
pub struct RunMerger {
    order_by: Vec<SortKey>,
    context: EvalContext,
    batches: Vec<RecordBatch>,
    keys: Vec<EncodedKeys>,
    /// The key, run and row of each run's next row.
    heads: BinaryHeap<Reverse<(Vec<u8>, usize, usize)>>,
    wanted: Vec<usize>,
}

impl RunMerger {
    /// `empty` is a batch of the runs' columns.
    pub fn new(
        order_by: Vec<SortKey>,
        runs: usize,
        empty: RecordBatch,
        context: EvalContext,
    ) -> Self {
        Self {
            order_by,
            context,
            batches: vec![empty; runs],
            keys: (0..runs).map(|_| EncodedKeys::default()).collect(),
            heads: BinaryHeap::new(),
            wanted: (0..runs).collect(),
        }
    }

    /// A run whose next batch is needed. One that has ended is simply not supplied.
    pub fn wanted(&mut self) -> Option<usize> {
        self.wanted.pop()
    }

    /// `input` is not empty.
    pub fn supply(&mut self, run: usize, input: RecordBatch) -> Result<()> {
        let columns = evaluate_keys(&self.order_by, &input, &self.context)?;
        self.keys[run] = EncodedKeys::encode(&columns, &self.order_by, input.num_rows(), true);
        self.heads.push(Reverse((self.keys[run].get(0).to_vec(), run, 0)));
        self.batches[run] = input;
        Ok(())
    }

    /// `None` once every run has ended.
    pub fn next_batch(&mut self) -> Result<Option<RecordBatch>> {
        let mut rows = Vec::new();
        while rows.len() < BATCH_ROWS
            && let Some(Reverse((mut key, run, row))) = self.heads.pop()
        {
            rows.push((run, row));
            if row + 1 == self.batches[run].num_rows() {
                self.wanted.push(run);
                break;
            }
            key.clear();
            key.extend_from_slice(self.keys[run].get(row + 1));
            self.heads.push(Reverse((key, run, row + 1)));
        }
        (!rows.is_empty()).then(|| batch::interleave(&self.batches, &rows)).transpose()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::operators::TopN;
    use crate::operators::testing::*;

    fn orders() -> Vec<Vec<SortKey>> {
        vec![
            vec![sort_key(SMALL, false)],
            vec![sort_key(SMALL, true), sort_key(NAME, false)],
            vec![sort_key(NAME, true), sort_key(RATIO, false)],
            vec![sort_key(PRICE, false), sort_key(SERIAL, true)],
        ]
    }

    #[test]
    fn sorting_is_stable_and_puts_null_lowest() {
        let input = rows(1, 300);
        let all = batch::from_rows(&input, &types()).unwrap();
        for order_by in orders() {
            let order = sort(&all, &order_by, &EvalContext::default()).unwrap();
            let output = batch::take(&all, order).unwrap();
            assert_eq!(rows_of(&[output], &types()), sorted(input.clone(), &order_by));
        }
    }

    #[test]
    fn top_n_is_the_head_of_the_sort() {
        let input = rows(2, 2500);
        for order_by in orders() {
            let expected = sorted(input.clone(), &order_by);
            for count in [0, 1, 400, 3000] {
                let top = TopN::new(order_by.clone(), count as u64, &EvalContext::default());
                let output = run(top, batches(&input, &types(), 300));
                assert_eq!(rows_of(&output, &types()), expected[..count.min(input.len())]);
            }
        }
    }

    #[test]
    fn merged_runs_equal_one_sort() {
        let input = rows(3, 200);
        for order_by in orders() {
            let run =
                |rows: &[Row]| batches(&sorted(rows.to_vec(), &order_by), &types(), 7).into_iter();
            let mut runs: Vec<_> = input.chunks(60).map(run).collect();
            let (empty, context) = (batch::empty(&types()), EvalContext::default());
            let mut merger = RunMerger::new(order_by.clone(), runs.len(), empty, context);
            let output = std::iter::from_fn(|| {
                while let Some(run) = merger.wanted() {
                    runs[run]
                        .next()
                        .into_iter()
                        .for_each(|batch| merger.supply(run, batch).unwrap());
                }
                merger.next_batch().unwrap()
            });
            let output: Vec<_> = output.collect();
            assert_eq!(rows_of(&output, &types()), sorted(input.clone(), &order_by));
        }
    }
}
