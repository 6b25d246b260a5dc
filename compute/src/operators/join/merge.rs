//! Lines up two inputs that ascend by their keys, so that they can be joined a stretch at a time.

use std::cmp::Ordering;
use std::collections::VecDeque;

use arrow_array::RecordBatch;

use crate::operators::batch;
use crate::{DataType, Value};

/// Holds the right rows that left rows may yet match: one batch, and more only while one key lasts.
pub struct MergeWindow {
    /// The key's columns on the left and on the right.
    columns: [Vec<usize>; 2],
    types: Vec<DataType>,
    /// None of them is empty.
    right: VecDeque<RecordBatch>,
    is_right_done: bool,
}

const LEFT: usize = 0;
const RIGHT: usize = 1;

impl MergeWindow {
    pub fn new(order: &[(usize, usize)], left_types: &[DataType]) -> Self {
        let (left, right): (Vec<_>, Vec<_>) = order.iter().copied().unzip();
        let types = left.iter().map(|column| left_types[*column].clone()).collect();
        Self { columns: [left, right], types, right: VecDeque::new(), is_right_done: false }
    }

    /// Takes the right input's next batch, which is not empty, or its end.
    pub fn supply(&mut self, rows: Option<RecordBatch>) {
        self.is_right_done = rows.is_none();
        self.right.extend(rows);
    }

    /// Whether no later left row can have a match.
    pub fn is_exhausted(&self) -> bool {
        self.is_right_done && self.right.is_empty()
    }

    pub fn memory_bytes(&self) -> usize {
        self.right.iter().map(batch::memory_bytes).sum()
    }

    /// How many leading rows of `left`, which is not empty, have all their matches here, and the
    /// right rows in the range of their keys. `None` asks for more of the right input.
    pub fn take(&mut self, left: &RecordBatch) -> Option<(usize, Vec<RecordBatch>)> {
        let first = self.key(LEFT, left, 0);
        while let Some(rows) = self.right.pop_front() {
            let passed = self.count(RIGHT, &rows, &first, Ordering::is_lt);
            if passed < rows.num_rows() {
                self.right.push_front(rows.slice(passed, rows.num_rows() - passed));
                break;
            }
        }
        let count = if self.is_right_done {
            left.num_rows()
        } else {
            // The last key that is held may go on in the next batch.
            let newest = self.right.back()?;
            let open = self.key(RIGHT, newest, newest.num_rows() - 1);
            self.count(LEFT, left, &open, Ordering::is_lt)
        };
        let last = self.key(LEFT, left, count.checked_sub(1)?);
        let in_range =
            |rows: &RecordBatch| rows.slice(0, self.count(RIGHT, rows, &last, Ordering::is_le));
        Some((count, self.right.iter().map(in_range).collect()))
    }

    fn key(&self, side: usize, rows: &RecordBatch, row: usize) -> Vec<Value> {
        let columns = self.columns[side].iter().zip(&self.types);
        columns.map(|(column, ty)| Value::from_array(rows.column(*column), row, ty)).collect()
    }

    /// How many leading rows compare with `key` in a way that passes `test`.
    fn count(
        &self,
        side: usize,
        rows: &RecordBatch,
        key: &[Value],
        test: fn(Ordering) -> bool,
    ) -> usize {
        let (mut low, mut high) = (0, rows.num_rows());
        while low < high {
            let middle = low.midpoint(high);
            let own = self.key(side, rows, middle);
            let parts = own.iter().zip(key).zip(&self.types);
            let order =
                parts.fold(Ordering::Equal, |order, ((a, b), ty)| order.then(a.compare(b, ty)));
            if test(order) { low = middle + 1 } else { high = middle }
        }
        low
    }
}
