//! Finds where a key changes from one row to the next.

use arrow_array::{Array, ArrayRef, RecordBatch};
use arrow_buffer::{BooleanBuffer, BooleanBufferBuilder};

use crate::operators::batch;
use crate::{ColumnView, DataType, EvalContext, Expr, PhysicalType, Result, batch_of};

/// How many leading rows show whether a batch has long runs.
const SAMPLE_ROWS: usize = 64;
/// Shorter runs are cheaper to handle row by row.
const LEAST_MEAN_RUN: usize = 8;

/// Bit `n` says whether rows `n` and `n + 1` differ in their bytes.
fn raw_changes(column: &dyn Array, rows: usize) -> Result<BooleanBuffer> {
    let (earlier, later) = (column.slice(0, rows - 1), column.slice(1, rows - 1));
    Ok(arrow_ord::cmp::distinct(&earlier, &later)?.into_parts().0)
}

fn any_raw_changes(columns: &[ArrayRef], rows: usize) -> Result<BooleanBuffer> {
    let unchanged = BooleanBuffer::new_unset(rows - 1);
    columns.iter().try_fold(unchanged, |changed, column| Ok(&changed | &raw_changes(column, rows)?))
}

/// The first row of each run of identical keys, if the runs are long enough to be worth using.
pub fn long_runs(columns: &[ArrayRef], rows: usize) -> Result<Option<Vec<u32>>> {
    if rows < SAMPLE_ROWS
        || any_raw_changes(columns, SAMPLE_ROWS)?.count_set_bits() * LEAST_MEAN_RUN > SAMPLE_ROWS
    {
        return Ok(None);
    }
    let changed = any_raw_changes(columns, rows)?;
    let starts = std::iter::once(0).chain(changed.set_indices_u32().map(|row| row + 1));
    Ok((changed.count_set_bits() * LEAST_MEAN_RUN <= rows).then(|| starts.collect()))
}

/// Bit `n` says whether SQL tells the keys of rows `n` and `n + 1` apart. There must be a row.
fn changes(columns: &[ArrayRef], types: &[DataType], rows: usize) -> Result<BooleanBuffer> {
    let mut changed = BooleanBuffer::new_unset(rows - 1);
    for (column, ty) in columns.iter().zip(types) {
        let mut differs = raw_changes(column, rows)?;
        // Different bytes may still be equal: 'a' and 'A', or 0 and -0.
        if matches!(ty.physical(), PhysicalType::Binary | PhysicalType::Float64) {
            let view = ColumnView::new(column);
            differs = BooleanBuffer::collect_bool(rows - 1, |row| {
                differs.value(row)
                    && view.value(row, ty).compare(&view.value(row + 1, ty), ty).is_ne()
            });
        }
        changed = &changed | &differs;
    }
    Ok(changed)
}

/// Finds where some keys change, across batches.
pub struct Boundaries {
    keys: Vec<Expr>,
    /// The keys of the last row seen.
    last: Option<RecordBatch>,
}

impl Boundaries {
    pub fn new(keys: Vec<Expr>) -> Self {
        Self { keys, last: None }
    }

    /// For each row, whether its keys differ from those of the row before.
    pub fn starts(&mut self, input: &RecordBatch, context: &EvalContext) -> Result<BooleanBuffer> {
        let (rows, types) = (input.num_rows(), batch::types_of(&self.keys));
        let keys = batch_of(batch::evaluate(&self.keys, input, context)?, rows);
        let mut starts = BooleanBufferBuilder::new(rows);
        starts.append(match self.last.replace(keys.slice(rows - 1, 1)) {
            Some(last) => {
                let seam = batch::concat(&[last, keys.slice(0, 1)])?;
                changes(seam.columns(), &types, 2)?.value(0)
            }
            None => true,
        });
        starts.append_buffer(&changes(keys.columns(), &types, rows)?);
        Ok(starts.finish())
    }
}
