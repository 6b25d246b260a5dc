//! Pairs of a probe row and a build row, and expressions over them.

use arrow_array::{ArrayRef, BooleanArray, RecordBatch, UInt32Array};

use super::{JoinKey, JoinSide, JoinTable};
use crate::operators::{batch, narrow};
use crate::{Expr, Result, batch_of};

/// Row numbers on both sides. A NULL build row stands for a row of NULLs.
pub(super) struct Pairs<'a> {
    pub table: &'a JoinTable,
    pub input: &'a RecordBatch,
    pub probe_rows: UInt32Array,
    pub build_rows: UInt32Array,
}

impl Pairs<'_> {
    /// These of the left columns followed by the right ones.
    pub fn columns(&self, positions: &[usize]) -> Result<RecordBatch> {
        let (probe, build) = ((self.input, &self.probe_rows), (&self.table.rows, &self.build_rows));
        let is_left_built = self.table.joiner.build == JoinSide::Left;
        // When every probe row has exactly one match, its columns need no copying.
        let rows = self.probe_rows.values();
        let is_whole =
            rows.len() == self.input.num_rows() && (0..).zip(rows).all(|(n, row)| n == *row);
        let left_width = self.table.joiner.left_types.len();
        let column = |&position: &usize| {
            let is_left = position < left_width;
            let position = if is_left { position } else { position - left_width };
            match is_left == is_left_built {
                true => batch::take_column(build.0.column(position), build.1),
                false if is_whole => Ok(probe.0.column(position).clone()),
                false => batch::take_column(probe.0.column(position), probe.1),
            }
        };
        Ok(batch_of(positions.iter().map(column).collect::<Result<_>>()?, rows.len()))
    }
}

/// A condition over both sides, which gathers only the columns that it reads.
pub(super) struct PairTest {
    columns: Vec<usize>,
    expr: Expr,
}

impl PairTest {
    pub fn new(mut expr: Expr) -> Self {
        Self { columns: narrow(vec![&mut expr]), expr }
    }

    pub fn passes(&self, pairs: &Pairs) -> Result<BooleanArray> {
        self.expr.eval_filter(&pairs.columns(&self.columns)?, &pairs.table.joiner.context)
    }

    pub fn values(&self, pairs: &Pairs) -> Result<ArrayRef> {
        self.expr.eval(&pairs.columns(&self.columns)?, &pairs.table.joiner.context)
    }
}

/// The keys that `test` compares, if it is nothing but equalities between the two sides.
pub(super) fn equalities(test: &Expr, left_width: usize) -> Option<Vec<JoinKey>> {
    let reads_only = |expr: &Expr, side: JoinSide| {
        let mut is_pure = expr.is_deterministic();
        expr.for_each_column(&mut |column| {
            is_pure &= (column < left_width) == (side == JoinSide::Left)
        });
        is_pure
    };
    let key = |conjunct: &Expr| {
        let ("eq", [first, second]) = conjunct.as_call()? else { return None };
        let (left, right) =
            [(first, second), (second, first)].into_iter().find(|(left, right)| {
                reads_only(left, JoinSide::Left) && reads_only(right, JoinSide::Right)
            })?;
        let (left, right) = Expr::comparable(left.clone(), right.clone()).ok()?;
        Some(JoinKey { left, right: right.remap(&|column| column - left_width), null_safe: false })
    };
    test.conjuncts().iter().map(key).collect()
}
