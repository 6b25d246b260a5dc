//! Whole-batch helpers that also work on batches with no columns.

use arrow_array::{Array, ArrayRef, BooleanArray, RecordBatch, UInt32Array};
use arrow_select::filter::FilterBuilder;

use crate::expr::BatchInput;
use crate::{ColumnBuilder, ColumnView, DataType, EvalContext, Expr, Result, Value, batch_of};

pub fn evaluate<'a>(
    exprs: impl IntoIterator<Item = &'a Expr>,
    batch: &RecordBatch,
    context: &EvalContext,
) -> Result<Vec<ArrayRef>> {
    let exprs: Vec<_> = exprs.into_iter().collect();
    if exprs.iter().any(|expr| expr.is_stateful()) {
        return BatchInput { batch, ctx: context, active: None }.eval_in_row_order(&exprs);
    }
    exprs.into_iter().map(|expr| expr.eval(batch, context)).collect()
}

pub fn project(batch: &RecordBatch, columns: &[usize]) -> RecordBatch {
    batch_of(columns.iter().map(|&column| batch.column(column).clone()).collect(), batch.num_rows())
}

/// The rows where `mask`, which has no NULLs, is true.
pub fn filter(batch: &RecordBatch, mask: &BooleanArray) -> Result<RecordBatch> {
    let mut builder = FilterBuilder::new(mask);
    if batch.num_columns() > 1 {
        builder = builder.optimize();
    }
    let predicate = builder.build();
    let columns = batch.columns().iter().map(|column| predicate.filter(column));
    Ok(batch_of(columns.collect::<Result<_, _>>()?, predicate.count()))
}

/// The given rows of a column. A NULL index gives a NULL.
pub fn take_column(column: &dyn Array, rows: &UInt32Array) -> Result<ArrayRef> {
    Ok(arrow_select::take::take(column, rows, None)?)
}

pub fn take_columns(columns: &[ArrayRef], rows: &UInt32Array) -> Result<Vec<ArrayRef>> {
    columns.iter().map(|column| take_column(column, rows)).collect()
}

pub fn take(batch: &RecordBatch, rows: impl Into<UInt32Array>) -> Result<RecordBatch> {
    let rows = rows.into();
    Ok(batch_of(take_columns(batch.columns(), &rows)?, rows.len()))
}

/// Joins batches end to end. There must be at least one.
pub fn concat(batches: &[RecordBatch]) -> Result<RecordBatch> {
    let columns = (0..batches[0].num_columns()).map(|column| {
        let pieces: Vec<_> = batches.iter().map(|batch| batch.column(column).as_ref()).collect();
        arrow_select::concat::concat(&pieces)
    });
    let rows = batches.iter().map(RecordBatch::num_rows).sum();
    Ok(batch_of(columns.collect::<Result<_, _>>()?, rows))
}

/// Picks rows, given as `(batch, row)`, from several batches. There must be at least one batch.
pub fn interleave(batches: &[RecordBatch], rows: &[(usize, usize)]) -> Result<RecordBatch> {
    let columns = (0..batches[0].num_columns()).map(|column| {
        let pieces: Vec<_> = batches.iter().map(|batch| batch.column(column).as_ref()).collect();
        arrow_select::interleave::interleave(&pieces, rows)
    });
    Ok(batch_of(columns.collect::<Result<_, _>>()?, rows.len()))
}

pub fn empty(types: &[DataType]) -> RecordBatch {
    batch_of(types.iter().map(|ty| arrow_array::new_empty_array(&ty.arrow())).collect(), 0)
}

/// The bytes that a batch's rows occupy. A slice counts for only its own share of a buffer.
pub fn memory_bytes(batch: &RecordBatch) -> usize {
    columns_bytes(batch.columns())
}

pub(super) fn columns_bytes(columns: &[ArrayRef]) -> usize {
    columns.iter().map(|column| column.to_data().get_slice_memory_size().unwrap_or(0)).sum()
}

pub fn from_rows(rows: &[Vec<Value>], types: &[DataType]) -> Result<RecordBatch> {
    let columns = types.iter().enumerate().map(|(column, ty)| {
        let mut builder = ColumnBuilder::new(ty.physical(), rows.len());
        rows.iter().for_each(|row| builder.push(&row[column]));
        builder.finish()
    });
    Ok(batch_of(columns.collect::<Result<_>>()?, rows.len()))
}

pub fn to_rows<'a>(
    batch: &'a RecordBatch,
    types: &'a [DataType],
) -> impl Iterator<Item = Vec<Value>> + 'a {
    let views = views(batch.columns());
    (0..batch.num_rows())
        .map(move |row| views.iter().zip(types).map(|(view, ty)| view.value(row, ty)).collect())
}

pub fn views(columns: &[ArrayRef]) -> Vec<ColumnView<'_>> {
    columns.iter().map(|column| ColumnView::new(column)).collect()
}

pub fn types_of<'a>(exprs: impl IntoIterator<Item = &'a Expr>) -> Vec<DataType> {
    exprs.into_iter().map(|expr| expr.ty().clone()).collect()
}
