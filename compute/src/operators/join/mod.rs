//! Hash join.
//!
//! A [`Joiner`] is a [`Join`] made ready to run. It builds a [`JoinTable`] from all of one side,
//! which any number of threads may then probe with batches of the other. With no keys every row
//! has the same key, so a nested-loop join is the same code.
//!
//! Output keeps the order of the probe side. When the left side is the one built, the table marks
//! the rows that found a match, and [`JoinTable::finish`] outputs those that the kind asks for.

mod index;
mod key_filter;
mod merge;
mod pairs;
mod probe;
mod spec;
#[cfg(test)]
mod tests;
mod truth;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use arrow_array::{ArrayRef, BooleanArray, RecordBatch};

use index::RowIndex;
pub use key_filter::KeyFilter;
pub use merge::MergeWindow;
use pairs::PairTest;
pub use probe::Probe;
pub use spec::{Join, JoinKey, JoinKind, JoinSide};

use super::batch;
use super::keys::all_valid;
use crate::{DataType, EvalContext, Expr, Result, batch_of};

pub struct Joiner {
    kind: JoinKind,
    build: JoinSide,
    /// The join's own keys, and then the equalities of its membership test.
    keys: Vec<JoinKey>,
    key_types: Vec<DataType>,
    own_keys: usize,
    condition: Option<PairTest>,
    membership: Option<PairTest>,
    output: Vec<usize>,
    left_types: Vec<DataType>,
    right_types: Vec<DataType>,
    context: EvalContext,
}

impl Joiner {
    pub fn new(
        join: &Join,
        left_types: &[DataType],
        right_types: &[DataType],
        context: &EvalContext,
    ) -> Result<Arc<Self>> {
        let (mut condition, mut membership) = (join.condition.clone(), join.membership.clone());
        let mut keys = join.keys.clone();
        let equalities =
            membership.as_ref().and_then(|test| pairs::equalities(test, left_types.len()));
        let is_hashed = equalities.is_some();
        keys.extend(equalities.into_iter().flatten());
        // A semi join treats NULL as FALSE, so its membership test is an ordinary condition.
        if join.kind == JoinKind::Semi
            && let Some(test) = membership.take().filter(|_| !is_hashed)
        {
            condition = Some(Expr::and(condition.into_iter().chain([test]).collect())?);
        }
        Ok(Arc::new(Self {
            kind: join.kind,
            build: join.build_side(),
            own_keys: if membership.is_some() { join.keys.len() } else { keys.len() },
            key_types: batch::types_of(keys.iter().map(|key| &key.left)),
            keys,
            condition: condition.map(PairTest::new),
            membership: membership.map(PairTest::new),
            output: join.output.clone(),
            left_types: left_types.to_vec(),
            right_types: right_types.to_vec(),
            context: context.clone(),
        }))
    }

    pub fn build_side(&self) -> JoinSide {
        self.build
    }

    pub fn probe_side(&self) -> JoinSide {
        match self.build {
            JoinSide::Left => JoinSide::Right,
            JoinSide::Right => JoinSide::Left,
        }
    }

    /// Whether a probe row that matches nothing leaves no trace in the result.
    pub fn drops_unmatched_probes(&self) -> bool {
        self.build == JoinSide::Left || matches!(self.kind, JoinKind::Inner | JoinKind::Semi)
    }

    /// The keys that rows must share to affect each other at all, so that both sides can be cut
    /// into independent parts by them.
    pub fn partition_keys(&self, side: JoinSide) -> Vec<Expr> {
        self.side_keys(side).take(self.own_keys).cloned().collect()
    }

    /// The input columns, if any, in which a value can be dropped if it is not wanted in output
    /// column `column`.
    pub fn sources(&self, column: usize) -> Vec<(JoinSide, usize)> {
        let position = self.output[column];
        let source = match position.checked_sub(self.left_types.len()) {
            None => (JoinSide::Left, position),
            Some(position) if self.kind == JoinKind::Inner => (JoinSide::Right, position),
            Some(_) => return Vec::new(),
        };
        // Rows that join have equal keys, so what holds for a key on one side holds on the other.
        let equal = self.keys[..self.own_keys].iter().filter_map(|key| {
            let left = (JoinSide::Left, key.left.as_column()?);
            let right = (JoinSide::Right, key.right.as_column()?);
            [(left, right), (right, left)]
                .into_iter()
                .find(|pair| pair.0 == source)
                .map(|pair| pair.1)
        });
        equal.chain([source]).collect()
    }

    fn side_keys(&self, side: JoinSide) -> impl Iterator<Item = &Expr> {
        self.keys.iter().map(move |key| if side == JoinSide::Left { &key.left } else { &key.right })
    }

    /// Indexes the whole of the build side.
    pub fn build(self: &Arc<Self>, batches: Vec<RecordBatch>) -> Result<JoinTable> {
        let types = if self.build == JoinSide::Left { &self.left_types } else { &self.right_types };
        let rows = if batches.is_empty() { batch::empty(types) } else { batch::concat(&batches)? };
        drop(batches);
        let count = rows.num_rows();
        let keys = batch::evaluate(self.side_keys(self.build), &rows, &self.context)?;
        let usable = |width: usize| {
            let strict = keys[..width].iter().zip(&self.keys).filter(|(_, key)| !key.null_safe);
            all_valid(strict.map(|(column, _)| column), count)
        };
        let index = |width: usize, included: &BooleanArray| {
            RowIndex::new(&keys[..width], &self.key_types[..width], included)
        };

        let complete = usable(keys.len());
        let mut loose = None;
        if self.own_keys < keys.len() {
            let all = usable(self.own_keys);
            let with_null = BooleanArray::from(all.values() & &!complete.values());
            loose = Some(LooseIndexes {
                all: index(self.own_keys, &all)?,
                with_null: index(self.own_keys, &with_null)?,
            });
        }
        let marks_rows = self.build == JoinSide::Left && self.kind != JoinKind::Inner;
        let marks = if marks_rows { count } else { 0 };
        Ok(JoinTable {
            index: index(keys.len(), &complete)?,
            loose,
            matched: (0..marks).map(|_| AtomicBool::new(false)).collect(),
            joiner: self.clone(),
            rows,
            keys,
        })
    }

    /// The output for left rows that stand alone: `extra` makes the column at a position past theirs.
    fn left_output(&self, left: &RecordBatch, extra: impl Fn(usize) -> ArrayRef) -> RecordBatch {
        let column = |&position: &usize| match position.checked_sub(left.num_columns()) {
            Some(past) => extra(past),
            None => left.column(position).clone(),
        };
        batch_of(self.output.iter().map(column).collect(), left.num_rows())
    }
}

pub struct JoinTable {
    joiner: Arc<Joiner>,
    rows: RecordBatch,
    keys: Vec<ArrayRef>,
    index: RowIndex,
    loose: Option<LooseIndexes>,
    /// Which rows have found a match, if the result depends on that.
    matched: Vec<AtomicBool>,
}

/// For a hashed membership test, the rows by the join's own keys alone. A left row that equals
/// none of them looks here for one that makes its test NULL.
struct LooseIndexes {
    all: RowIndex,
    /// Those with a NULL among the values that the test compares.
    with_null: RowIndex,
}

impl JoinTable {
    /// The build side.
    pub fn rows(&self) -> &RecordBatch {
        &self.rows
    }

    pub fn memory_bytes(&self) -> usize {
        let loose = self.loose.iter().flat_map(|loose| [&loose.all, &loose.with_null]);
        let indexes: usize = loose.chain([&self.index]).map(RowIndex::memory_bytes).sum();
        batch::memory_bytes(&self.rows) + indexes + self.matched.len()
    }

    /// Filters on the probe side's columns. A row that fails one leaves no trace in the result.
    pub fn key_filters(&self) -> Vec<KeyFilter> {
        let joiner = &self.joiner;
        let keys = joiner.side_keys(joiner.probe_side()).zip(&joiner.keys).zip(&self.keys);
        let filters = keys.filter_map(|((probe_key, key), built)| {
            let is_usable = joiner.drops_unmatched_probes() && !key.null_safe;
            KeyFilter::new(probe_key.as_column().filter(|_| is_usable)?, built)
        });
        filters.collect()
    }

    /// The output that is due only once every probe has ended.
    pub fn finish(&self) -> Result<Option<RecordBatch>> {
        if self.matched.is_empty() {
            return Ok(None);
        }
        let matched = self.matched.iter().map(|matched| matched.load(Ordering::Relaxed));
        truth::output(&self.joiner, &self.rows, matched.map(Some).collect()).map(Some)
    }

    #[inline]
    fn mark(&self, row: u32) {
        self.matched[row as usize].store(true, Ordering::Relaxed);
    }

    #[inline]
    fn is_marked(&self, row: u32) -> bool {
        self.matched[row as usize].load(Ordering::Relaxed)
    }
}
