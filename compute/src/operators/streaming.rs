//! The operators that keep no rows.

use arrow_array::RecordBatch;

use super::{Operator, batch};
use crate::{EvalContext, Expr, Result, batch_of};

/// Keeps the rows for which a condition is true.
pub struct Selection {
    pub condition: Expr,
    /// The input columns to output, if not all.
    pub columns: Option<Vec<usize>>,
    pub context: EvalContext,
}

impl Selection {
    pub fn apply(&self, input: &RecordBatch) -> Result<RecordBatch> {
        let mask = self.condition.eval_filter(input, &self.context)?;
        match &self.columns {
            Some(columns) => batch::filter(&batch::project(input, columns), &mask),
            None => batch::filter(input, &mask),
        }
    }
}

impl Operator for Selection {
    fn push(&mut self, input: RecordBatch) -> Result<Option<RecordBatch>> {
        self.apply(&input).map(Some)
    }
}

pub struct Projection {
    pub exprs: Vec<Expr>,
    pub context: EvalContext,
}

impl Projection {
    pub fn apply(&self, input: &RecordBatch) -> Result<RecordBatch> {
        Ok(batch_of(batch::evaluate(&self.exprs, input, &self.context)?, input.num_rows()))
    }
}

impl Operator for Projection {
    fn push(&mut self, input: RecordBatch) -> Result<Option<RecordBatch>> {
        self.apply(&input).map(Some)
    }
}

/// Skips `offset` rows and passes the next `count`. Both count down.
pub struct Limit {
    pub offset: u64,
    pub count: u64,
}

impl Limit {
    pub fn apply(&mut self, input: &RecordBatch) -> RecordBatch {
        let rows = input.num_rows() as u64;
        let skipped = self.offset.min(rows);
        let passed = self.count.min(rows - skipped);
        self.offset -= skipped;
        self.count -= passed;
        input.slice(skipped as usize, passed as usize)
    }
}

impl Operator for Limit {
    fn push(&mut self, input: RecordBatch) -> Result<Option<RecordBatch>> {
        Ok(Some(self.apply(&input)))
    }

    fn is_satisfied(&self) -> bool {
        self.count == 0
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::operators::testing::*;

    #[test]
    fn a_limit_cuts_anywhere_in_a_batch_or_between_two() {
        let input = rows(1, 21);
        for (offset, count) in
            [(0, 0), (0, 7), (7, 7), (6, 2), (3, 100), (20, 1), (21, 1), (u64::MAX, u64::MAX)]
        {
            let expected: Vec<_> =
                input.iter().skip(offset as usize).take(count as usize).cloned().collect();
            for size in BATCH_SIZES {
                let output = run(Limit { offset, count }, batches(&input, &types(), size));
                assert_eq!(rows_of(&output, &types()), expected, "{offset}, {count} by {size}");
            }
        }
    }
}
