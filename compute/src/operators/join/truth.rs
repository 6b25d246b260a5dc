//! Semi, anti and mark joins: a three-valued test for each left row.
//!
//! Rows try their candidates a few at a time and drop out once decided, so a row with a million
//! matches costs as much as a row with one.
//!
//! `x IN (subquery)` is TRUE if some row equals `x`, and otherwise NULL if some comparison was.
//! When the comparison is hashed, the first pass sees only equal rows. The second looks for a NULL
//! comparison: among all rows if `x` has a NULL, and otherwise among those that have one.

use std::sync::Arc;

use arrow_array::{ArrayRef, BooleanArray, Int64Array, RecordBatch, new_null_array};

use super::index::{Candidates, RowIndex};
use super::pairs::Pairs;
use super::{JoinKind, JoinTable, Joiner};
use crate::operators::keys::all_valid;
use crate::operators::{BATCH_ROWS, batch};
use crate::{Cell, ColumnView, Result};

#[derive(Clone, Copy, PartialEq)]
enum Pass {
    Equal,
    LeftNull,
    RightNull,
}

pub(super) struct Test {
    keys: Vec<ArrayRef>,
    pass: Pass,
    undecided: Vec<Candidates>,
    truths: Vec<Option<bool>>,
}

impl Test {
    pub fn new(keys: Vec<ArrayRef>, candidates: Vec<Candidates>, rows: usize) -> Self {
        Self { keys, pass: Pass::Equal, undecided: candidates, truths: vec![Some(false); rows] }
    }

    /// Does a round of work. Returns every row's test once all are decided.
    pub fn step(
        &mut self,
        table: &JoinTable,
        input: &RecordBatch,
    ) -> Result<Option<Vec<Option<bool>>>> {
        if !self.undecided.is_empty() {
            self.try_candidates(table, input)?;
        }
        while self.undecided.is_empty() {
            self.pass = match self.pass {
                Pass::Equal if table.loose.is_some() => Pass::LeftNull,
                Pass::LeftNull => Pass::RightNull,
                _ => return Ok(Some(std::mem::take(&mut self.truths))),
            };
            let (own, compared) = self.keys.split_at(table.joiner.own_keys);
            let is_complete = all_valid(compared, input.num_rows());
            self.undecided = self.index(table).find(own, input.num_rows());
            self.undecided.retain(|&(row, _)| {
                self.truths[row as usize] == Some(false)
                    && is_complete.value(row as usize) == (self.pass == Pass::RightNull)
            });
        }
        Ok(None)
    }

    fn index<'a>(&self, table: &'a JoinTable) -> &'a RowIndex {
        match (self.pass, &table.loose) {
            (Pass::LeftNull, Some(loose)) => &loose.all,
            (Pass::RightNull, Some(loose)) => &loose.with_null,
            _ => &table.index,
        }
    }

    fn try_candidates(&mut self, table: &JoinTable, input: &RecordBatch) -> Result<()> {
        let joiner = &table.joiner;
        // Rows found by a hashed comparison are known to pass it.
        let is_known = self.pass == Pass::Equal && table.loose.is_some();
        let membership = joiner.membership.as_ref().filter(|_| !is_known);
        if joiner.condition.is_none() && membership.is_none() {
            self.undecided.drain(..).for_each(|(row, _)| self.truths[row as usize] = Some(true));
            return Ok(());
        }

        let index = self.index(table);
        let share = (BATCH_ROWS / self.undecided.len()).max(1);
        let (mut probe_rows, mut build_rows) = (Vec::new(), Vec::new());
        for (row, positions) in &mut self.undecided {
            build_rows.extend(positions.take(share).map(|position| index.row(position)));
            probe_rows.resize(build_rows.len(), *row);
        }
        let pairs =
            Pairs { table, input, probe_rows: probe_rows.into(), build_rows: build_rows.into() };
        let passes = joiner.condition.as_ref().map(|test| test.passes(&pairs)).transpose()?;
        let compared = membership.map(|test| test.values(&pairs)).transpose()?;
        let compared = compared.as_ref().map(|values| ColumnView::new(values));
        for (pair, &row) in pairs.probe_rows.values().iter().enumerate() {
            let truth = &mut self.truths[row as usize];
            if *truth != Some(true) && passes.as_ref().is_none_or(|passes| passes.value(pair)) {
                match compared.map(|values| values.cell(pair)) {
                    Some(Cell::Null(_)) => *truth = None,
                    Some(Cell::Int(0)) => {}
                    _ => *truth = Some(true),
                }
            }
        }
        let best = if self.pass == Pass::Equal { Some(true) } else { None };
        self.undecided
            .retain(|(row, positions)| !positions.is_empty() && self.truths[*row as usize] != best);
        Ok(())
    }
}

/// The output for left rows with these tests. Of an outer join, it is the rows with no match.
pub(super) fn output(
    joiner: &Joiner,
    left: &RecordBatch,
    truths: Vec<Option<bool>>,
) -> Result<RecordBatch> {
    if joiner.kind == JoinKind::Mark {
        let marks: Int64Array = truths.into_iter().map(|truth| truth.map(i64::from)).collect();
        let marks: ArrayRef = Arc::new(marks);
        return Ok(joiner.left_output(left, |_| marks.clone()));
    }
    let wanted = Some(joiner.kind == JoinKind::Semi);
    let kept =
        BooleanArray::from(truths.into_iter().map(|truth| truth == wanted).collect::<Vec<_>>());
    let nulls = |column: usize| new_null_array(&joiner.right_types[column].arrow(), kept.len());
    batch::filter(&joiner.left_output(left, nulls), &kept)
}
