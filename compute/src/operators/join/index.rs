//! The rows of a join's build side, by key.

use std::ops::Range;

use arrow_array::{ArrayRef, BooleanArray, UInt32Array};

use crate::operators::batch;
use crate::operators::keys::{KeyTable, MISSING};
use crate::{DataType, Result};

pub(super) struct RowIndex {
    table: KeyTable,
    /// Key `n`'s rows are at `starts[n]..starts[n + 1]` of `rows`. Empty if every key has one row.
    starts: Vec<u32>,
    /// In their original order within a key. Empty if position and row are the same.
    rows: Vec<u32>,
}

/// A probe row, and the positions in a [`RowIndex`] that it has yet to be paired with.
pub(super) type Candidates = (u32, Range<u32>);

impl RowIndex {
    /// Indexes the rows where `included` is true.
    pub fn new(keys: &[ArrayRef], types: &[DataType], included: &BooleanArray) -> Result<Self> {
        let mut table = KeyTable::new(types);
        let (ids, mut rows) = if included.true_count() == included.len() {
            (table.insert(keys, included.len()), Vec::new())
        } else {
            let rows: Vec<u32> = included.values().set_indices_u32().collect();
            let keys = batch::take_columns(keys, &UInt32Array::from(rows.clone()))?;
            (table.insert(&keys, rows.len()), rows)
        };
        table.freeze();

        let mut starts = Vec::new();
        if table.len() < ids.len() {
            // A counting sort: `starts` holds each key's end, and moves down as its rows are placed.
            starts = vec![0; table.len() + 1];
            ids.iter().for_each(|&id| starts[id as usize] += 1);
            (1..starts.len()).for_each(|id| starts[id] += starts[id - 1]);
            let mut sorted = vec![0; ids.len()];
            for (position, &id) in ids.iter().enumerate().rev() {
                starts[id as usize] -= 1;
                let row = rows.get(position).copied().unwrap_or(position as u32);
                sorted[starts[id as usize] as usize] = row;
            }
            rows = sorted;
        }
        Ok(Self { table, starts, rows })
    }

    /// The probe rows whose keys are present, ascending.
    pub fn find(&self, keys: &[ArrayRef], rows: usize) -> Vec<Candidates> {
        let found = (0..).zip(self.table.find(keys, rows)).filter(|(_, id)| *id != MISSING);
        if self.starts.is_empty() {
            return found.map(|(row, id)| (row, id..id + 1)).collect();
        }
        found
            .map(|(row, id)| (row, self.starts[id as usize]..self.starts[id as usize + 1]))
            .collect()
    }

    #[inline]
    pub fn row(&self, position: u32) -> u32 {
        self.rows.get(position as usize).copied().unwrap_or(position)
    }

    pub fn memory_bytes(&self) -> usize {
        self.table.memory_bytes() + (self.starts.len() + self.rows.len()) * size_of::<u32>()
    }
}
