//! Puts values into columns.

use copra_compute::temporal::fraction_unit;
use copra_compute::{
    DataType, DateTime, ErrorCode, EvalContext, Expr, Result, SqlError, Target, TypeKind, Value,
    assign,
};

use crate::catalog::{Column, Table};
use crate::planner::plan::Assignment;

/// Converts a value for `column`, in the statement's row number `row`. NULL passes through.
#[inline]
pub(super) fn convert(
    value: &Value,
    from: &DataType,
    column: &Column,
    row: u64,
    context: &EvalContext,
) -> Result<Value> {
    assign(value, from, &column.data_type, Target { column: &column.name, row }, context)
}

/// Evaluates `expr` over `input` and converts the result for `column`.
pub(super) fn evaluate(
    expr: &Expr,
    input: &[Value],
    column: &Column,
    row: u64,
    context: &EvalContext,
) -> Result<Value> {
    // A number takes as many digits of a quotient as it has room for.
    let expr = if column.data_type.is_numeric() { expr.unrounded() } else { expr };
    convert(&expr.eval_row(input, context)?, expr.ty(), column, row, context)
}

/// Keeps NULL out of a NOT NULL column: with an error if `is_fatal`, and otherwise with a warning
/// and the type's zero.
#[inline]
pub(super) fn admit_null(
    value: Value,
    column: &Column,
    is_fatal: bool,
    context: &EvalContext,
) -> Result<Value> {
    if !value.is_null() || column.data_type.nullable {
        return Ok(value);
    }
    let message = format!("Column '{}' cannot be null", column.name);
    if is_fatal {
        return Err(SqlError::new(ErrorCode::BadNull, message));
    }
    context.warn(ErrorCode::BadNull, message);
    Ok(column.data_type.zero_value())
}

/// Gives the generated columns of `row` their values.
#[inline]
pub(super) fn generate(
    table: &Table,
    generated: &[(usize, Expr)],
    row: &mut [Value],
    number: u64,
    context: &EvalContext,
) -> Result<()> {
    for (position, expr) in generated {
        let column = &table.columns[*position];
        let value = evaluate(expr, row, column, number, context)?;
        row[*position] = admit_null(value, column, context.strict, context)?;
    }
    Ok(())
}

/// CURRENT_TIMESTAMP in a column of type `ty`.
pub(super) fn now(ty: &DataType, context: &EvalContext) -> Value {
    let now = if ty.kind == TypeKind::Timestamp { context.utc_now() } else { context.local_now() };
    let micros = now.micros - now.micros % fraction_unit(ty.scale) as u32;
    Value::Int(DateTime { micros, ..now }.pack(ty.kind))
}

/// The SET clause of an UPDATE or of ON DUPLICATE KEY UPDATE.
pub(super) struct Assignments<'a> {
    pub table: &'a Table,
    pub assignments: &'a [Assignment],
    pub generated: &'a [(usize, Expr)],
    /// Where the table's columns start in the input row.
    pub first: usize,
    pub context: &'a EvalContext,
}

impl Assignments<'_> {
    /// Assigns within `input`, so that the next assignment sees it.
    #[inline]
    pub fn assign(&self, column: usize, value: &Expr, input: &mut [Value], row: u64) -> Result<()> {
        let (definition, context) = (&self.table.columns[column], self.context);
        if definition.generated.is_some() {
            return Ok(());
        }
        let value = evaluate(value, input, definition, row, context)?;
        input[self.first + column] = admit_null(value, definition, context.strict, context)?;
        Ok(())
    }

    /// The new row after all the assignments, if it differs from `old`.
    pub fn finish<'r>(
        &self,
        input: &'r mut [Value],
        old: &[Value],
        row: u64,
    ) -> Result<Option<&'r [Value]>> {
        let new = &mut input[self.first..][..old.len()];
        if self.assignments.iter().all(|set| new[set.column] == old[set.column]) {
            return Ok(None);
        }
        for (position, column) in self.table.columns.iter().enumerate() {
            if column.on_update_now && self.assignments.iter().all(|set| set.column != position) {
                new[position] = now(&column.data_type, self.context);
            }
        }
        generate(self.table, self.generated, new, row, self.context)?;
        Ok(Some(new))
    }
}
