//! Joins one batch of the probe side, in steps of bounded size.

use std::sync::Arc;

use arrow_array::{RecordBatch, UInt32Array};

use super::index::Candidates;
use super::pairs::Pairs;
use super::{JoinKind, JoinSide, JoinTable, truth};
use crate::operators::{BATCH_ROWS, batch};
use crate::{ErrorCode, Result, SqlError};

/// One batch on its way through a [`JoinTable`]. Call [`Probe::step`] until [`Probe::is_done`].
pub struct Probe {
    table: Arc<JoinTable>,
    input: RecordBatch,
    work: Work,
}

enum Work {
    Pairing(Pairing),
    Testing(truth::Test),
    Done,
}

impl Probe {
    pub fn new(table: Arc<JoinTable>, input: RecordBatch) -> Result<Self> {
        let joiner = &table.joiner;
        let keys = batch::evaluate(joiner.side_keys(joiner.probe_side()), &input, &joiner.context)?;
        let candidates = table.index.find(&keys, input.num_rows());
        let work = if joiner.build == JoinSide::Right && !joiner.kind.pairs_rows() {
            Work::Testing(truth::Test::new(keys, candidates, input.num_rows()))
        } else {
            Work::Pairing(Pairing { candidates, next: 0, settled_rows: 0 })
        };
        Ok(Self { table, input, work })
    }

    pub fn is_done(&self) -> bool {
        matches!(self.work, Work::Done)
    }

    /// Does about a batch's worth of work, which may output nothing.
    pub fn step(&mut self) -> Result<Option<RecordBatch>> {
        let (output, is_done) = match &mut self.work {
            Work::Pairing(pairing) => {
                let output = pairing.step(&self.table, &self.input)?;
                (output, pairing.is_done())
            }
            Work::Testing(test) => match test.step(&self.table, &self.input)? {
                Some(truths) => {
                    (Some(truth::output(&self.table.joiner, &self.input, truths)?), true)
                }
                None => (None, false),
            },
            Work::Done => (None, true),
        };
        if is_done {
            self.work = Work::Done;
        }
        Ok(output.filter(|output| output.num_rows() > 0))
    }
}

/// Walks every pair of rows with equal keys, in probe order.
struct Pairing {
    candidates: Vec<Candidates>,
    next: usize,
    /// In an outer join, the probe rows below this have been output, with a match or with NULLs.
    settled_rows: u32,
}

impl Pairing {
    fn is_done(&self) -> bool {
        self.next == self.candidates.len()
    }

    fn step(&mut self, table: &JoinTable, input: &RecordBatch) -> Result<Option<RecordBatch>> {
        let joiner = &table.joiner;
        if !joiner.kind.pairs_rows() && joiner.condition.is_none() {
            self.mark_keys(table);
            return Ok(None);
        }
        let (probe_rows, build_rows) = self.next_pairs(table, input.num_rows().max(BATCH_ROWS));
        let mut pairs =
            Pairs { table, input, probe_rows: probe_rows.into(), build_rows: build_rows.into() };
        if let Some(condition) = joiner.condition.as_ref().filter(|_| !pairs.probe_rows.is_empty())
        {
            let passes = condition.passes(&pairs)?;
            let kept = |rows: &UInt32Array| {
                UInt32Array::from_iter_values(
                    passes.values().set_indices().map(|at| rows.value(at)),
                )
            };
            (pairs.probe_rows, pairs.build_rows) =
                (kept(&pairs.probe_rows), kept(&pairs.build_rows));
        }
        match (joiner.kind, joiner.build) {
            (JoinKind::Inner, _) => {}
            (_, JoinSide::Left) => {
                pairs.build_rows.values().iter().for_each(|&row| table.mark(row))
            }
            (_, JoinSide::Right) => self.pad_unmatched(&mut pairs)?,
        }
        joiner.kind.pairs_rows().then(|| pairs.columns(&joiner.output)).transpose()
    }

    /// With no condition, the rows of one key match together, and only their marks matter.
    fn mark_keys(&mut self, table: &JoinTable) {
        for (_, positions) in self.candidates.drain(..) {
            if !table.is_marked(table.index.row(positions.start)) {
                positions.for_each(|position| table.mark(table.index.row(position)));
            }
        }
    }

    fn next_pairs(&mut self, table: &JoinTable, limit: usize) -> (Vec<u32>, Vec<u32>) {
        let capacity = self.candidates.len() - self.next;
        let (mut probe_rows, mut build_rows) =
            (Vec::with_capacity(capacity), Vec::with_capacity(capacity));
        let skips_marked = !table.joiner.kind.pairs_rows();
        let mut room = limit;
        while let Some((probe_row, positions)) = self.candidates.get_mut(self.next) {
            while room > 0
                && let Some(position) = positions.next()
            {
                room -= 1;
                let build_row = table.index.row(position);
                if !(skips_marked && table.is_marked(build_row)) {
                    probe_rows.push(*probe_row);
                    build_rows.push(build_row);
                }
            }
            if positions.start < positions.end {
                break;
            }
            self.next += 1;
        }
        (probe_rows, build_rows)
    }

    /// Slots in, in order, the probe rows that are now known to have no match.
    fn pad_unmatched(&mut self, pairs: &mut Pairs) -> Result<()> {
        let (mut probe_rows, mut build_rows) = (Vec::new(), Vec::new());
        let matches = pairs.probe_rows.values().iter().zip(pairs.build_rows.values());
        for (&probe_row, &build_row) in matches {
            if probe_row < self.settled_rows && pairs.table.joiner.kind == JoinKind::Scalar {
                let message = "Subquery returns more than 1 row";
                return Err(SqlError::new(ErrorCode::SubqueryNo1Row, message));
            }
            probe_rows.extend(self.settled_rows..probe_row);
            build_rows.resize(probe_rows.len(), None);
            probe_rows.push(probe_row);
            build_rows.push(Some(build_row));
            self.settled_rows = probe_row + 1;
        }
        let unfinished = self.candidates.get(self.next).map(|(row, _)| *row);
        let finished_rows = unfinished.unwrap_or(pairs.input.num_rows() as u32);
        probe_rows.extend(self.settled_rows..finished_rows);
        build_rows.resize(probe_rows.len(), None);
        self.settled_rows = self.settled_rows.max(finished_rows);
        (pairs.probe_rows, pairs.build_rows) = (probe_rows.into(), build_rows.into());
        Ok(())
    }
}
