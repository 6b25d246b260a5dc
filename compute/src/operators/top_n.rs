//! The first rows of an order, in memory proportional to their number.

use arrow_array::{Array, ArrayRef, BooleanArray, RecordBatch, Scalar};

use super::sort::{EncodedKeys, evaluate_keys};
use super::{Operator, SortKey, batch};
use crate::{EvalContext, PhysicalType, Result, batch_of};

/// Fewer spare rows than this are not worth a sort.
const LEAST_SPARE_ROWS: usize = 1024;

/// Gathers candidates, and cuts them back to the best `count` whenever they have doubled. Ties
/// keep their input order.
pub struct TopN {
    order_by: Vec<SortKey>,
    count: usize,
    context: EvalContext,
    /// The sort keys, and then the input's columns.
    candidates: Vec<RecordBatch>,
    candidate_rows: usize,
    /// The leading key of the last of `count` rows, if Arrow orders its type as SQL does.
    threshold: Option<ArrayRef>,
}

impl TopN {
    pub fn new(order_by: Vec<SortKey>, count: u64, context: &EvalContext) -> Self {
        Self {
            order_by,
            count: usize::try_from(count).unwrap_or(usize::MAX),
            context: context.clone(),
            candidates: Vec::new(),
            candidate_rows: 0,
            threshold: None,
        }
    }

    /// The rows whose leading key does not already rule them out.
    fn contenders(&self, leading: &ArrayRef, threshold: &ArrayRef) -> Result<BooleanArray> {
        let descending = self.order_by[0].descending;
        let compare = if descending { arrow_ord::cmp::gt_eq } else { arrow_ord::cmp::lt_eq };
        let (passes, nulls) = compare(leading, &Scalar::new(threshold))?.into_parts();
        Ok(BooleanArray::from(match nulls {
            None => passes,
            Some(nulls) if descending => &passes & nulls.inner(),
            Some(nulls) => &passes | &!nulls.inner(),
        }))
    }

    fn cut_back(&mut self) -> Result<()> {
        let all = batch::concat(&std::mem::take(&mut self.candidates))?;
        let keys = &all.columns()[..self.order_by.len()];
        let rows = EncodedKeys::new(keys, &self.order_by, all.num_rows()).sorted_rows(self.count);
        let best = batch::take(&all, rows)?;
        self.candidate_rows = best.num_rows();
        let is_comparable = self.order_by.first().is_some_and(|key| {
            !matches!(key.expr.ty().physical(), PhysicalType::Binary | PhysicalType::Float64)
        });
        if is_comparable && best.num_rows() == self.count {
            let last = best.column(0).slice(self.count - 1, 1);
            self.threshold = last.is_valid(0).then_some(last);
        }
        self.candidates.push(best);
        Ok(())
    }
}

impl Operator for TopN {
    fn push(&mut self, input: RecordBatch) -> Result<Option<RecordBatch>> {
        if self.is_satisfied() {
            return Ok(None);
        }
        let mut columns = evaluate_keys(&self.order_by, &input, &self.context)?;
        columns.extend_from_slice(input.columns());
        let mut keyed = batch_of(columns, input.num_rows());
        if let Some(threshold) = &self.threshold {
            keyed = batch::filter(&keyed, &self.contenders(keyed.column(0), threshold)?)?;
        }
        if keyed.num_rows() > 0 {
            self.candidate_rows += keyed.num_rows();
            self.candidates.push(keyed);
        }
        if self.candidate_rows.saturating_sub(self.count) >= self.count.max(LEAST_SPARE_ROWS) {
            self.cut_back()?;
        }
        Ok(None)
    }

    fn finish(&mut self) -> Result<Option<RecordBatch>> {
        if !self.candidates.is_empty() {
            self.cut_back()?;
        }
        let best = self.candidates.pop();
        Ok(best.map(|best| batch_of(best.columns()[self.order_by.len()..].into(), best.num_rows())))
    }

    fn is_satisfied(&self) -> bool {
        self.count == 0
    }

    fn memory_bytes(&self) -> usize {
        let row_bytes = |first: &RecordBatch| batch::memory_bytes(first) / first.num_rows();
        self.candidates.first().map_or(0, row_bytes) * self.candidate_rows
    }
}
