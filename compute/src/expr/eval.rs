//! Evaluation, on one row of values or on a batch of arrays.
//!
//! A function's scalar body defines it. On a batch its kernel, if it has one, is tried first. A kernel never raises an
//! error or a warning: when a row would, it declines the batch and the body runs row by row. So the two ways agree.
//!
//! CASE, AND and their like evaluate a branch with only some rows *active*. Other rows get arbitrary values, and are
//! never given to a body, so a branch that is not taken raises nothing.

use arrow_array::{ArrayRef, BooleanArray, RecordBatch};
use arrow_buffer::BooleanBuffer;
use smallvec::SmallVec;

use super::vector::{Operands, Vector};
use super::{Call, Expr, ExprKind, coerce};
use crate::functions::{Args, Body, control};
use crate::{ColumnBuilder, ColumnView, DataType, EvalContext, Result, SqlError, Value};

#[derive(Clone, Copy)]
pub struct RowInput<'a> {
    pub row: &'a [Value],
    pub ctx: &'a EvalContext,
}

impl RowInput<'_> {
    pub fn eval(&self, expr: &Expr) -> Result<Value> {
        expr.eval_row(self.row, self.ctx)
    }
}

#[derive(Clone, Copy)]
pub struct BatchInput<'a> {
    pub batch: &'a RecordBatch,
    pub ctx: &'a EvalContext,
    /// The rows whose values matter. `None` is all of them.
    pub active: Option<&'a BooleanBuffer>,
}

impl BatchInput<'_> {
    pub fn rows(&self) -> usize {
        self.batch.num_rows()
    }

    pub fn active_rows(&self) -> BooleanBuffer {
        self.active.cloned().unwrap_or_else(|| BooleanBuffer::new_set(self.rows()))
    }

    /// Evaluates for `active` rows only.
    pub fn eval_where(&self, expr: &Expr, active: &BooleanBuffer) -> Result<Vector> {
        if active.count_set_bits() == 0 {
            Ok(Vector::Scalar(Value::Null))
        } else {
            BatchInput { active: Some(active), ..*self }.eval(expr)
        }
    }

    pub fn eval(&self, expr: &Expr) -> Result<Vector> {
        match &expr.kind {
            _ if self.rows() == 0 => Ok(Vector::Scalar(Value::Null)),
            ExprKind::Column(index) => self
                .batch
                .columns()
                .get(*index)
                .cloned()
                .map(Vector::Array)
                .ok_or_else(|| unbound(expr)),
            _ if expr.is_stateful() => {
                Ok(Vector::Array(self.eval_in_row_order(&[expr])?.remove(0)))
            }
            ExprKind::Call(call) if !expr.is_constant() => match call.function.body {
                Body::Lazy { batch, .. } => batch(call, &expr.ty, self),
                _ => {
                    let mut vectors = Vec::with_capacity(call.args.len());
                    for arg in &call.args {
                        vectors.push(self.eval(arg)?);
                    }
                    self.apply(call, &expr.ty, &vectors)
                }
            },
            _ => expr.eval_row(&[], self.ctx).map(Vector::Scalar),
        }
    }

    /// Evaluates all of `exprs` for one row before any of them for the next.
    pub fn eval_in_row_order(&self, exprs: &[&Expr]) -> Result<Vec<ArrayRef>> {
        let mut used = Vec::new();
        for expr in exprs {
            expr.map_columns(&mut |index, ty| {
                used.push((index, ColumnView::new(self.batch.column(index)), ty.clone()));
                Expr::column(index, ty.clone())
            });
        }
        let builder = |expr: &&Expr| ColumnBuilder::new(expr.ty.physical(), self.rows());
        let mut builders: Vec<_> = exprs.iter().map(builder).collect();
        let mut values = vec![Value::Null; self.batch.num_columns()];
        for row in 0..self.rows() {
            if self.active.is_some_and(|active| !active.value(row)) {
                builders.iter_mut().for_each(ColumnBuilder::push_null);
                continue;
            }
            used.iter().for_each(|(index, view, ty)| values[*index] = view.value(row, ty));
            for (expr, builder) in exprs.iter().zip(&mut builders) {
                builder.push(&expr.eval_row(&values, self.ctx)?);
            }
        }
        builders.iter_mut().map(ColumnBuilder::finish).collect()
    }

    #[inline(never)]
    fn apply(&self, call: &Call, ty: &DataType, vectors: &[Vector]) -> Result<Vector> {
        let is_null = |vector: &Vector| matches!(vector, Vector::Scalar(Value::Null));
        if matches!(call.function.body, Body::Strict(_)) && vectors.iter().any(is_null) {
            return Ok(Vector::Scalar(Value::Null));
        }
        let operands = Operands {
            vectors,
            call,
            ty,
            zone: &self.ctx.time_zone,
            rows: self.rows(),
            active: self.active,
        };
        match call.function.kernel.and_then(|kernel| kernel(&operands)) {
            Some(result) => Ok(result),
            None => {
                let types: Vec<_> = call.args.iter().map(Expr::ty).collect();
                self.row_by_row(vectors, &types, ty, &|values| call.apply(values, ty, self.ctx))
            }
        }
    }

    /// Runs `body` on the values that each active row has in `vectors`, which are of `types`.
    pub fn row_by_row(
        &self,
        vectors: &[Vector],
        types: &[&DataType],
        ty: &DataType,
        body: &dyn Fn(&[Value]) -> Result<Value>,
    ) -> Result<Vector> {
        let mut values = vec![Value::Null; vectors.len()];
        let mut arrays = Vec::new();
        for (position, vector) in vectors.iter().enumerate() {
            match vector {
                Vector::Scalar(value) => values[position] = value.clone(),
                _ => arrays.push((position, vector.to_array(types[position], self.rows())?)),
            }
        }
        let views: Vec<_> =
            arrays.iter().map(|(position, array)| (*position, ColumnView::new(array))).collect();
        let mut builder = ColumnBuilder::new(ty.physical(), self.rows());
        for row in 0..self.rows() {
            if self.active.is_some_and(|active| !active.value(row)) {
                builder.push_null();
                continue;
            }
            for (position, view) in &views {
                values[*position] = view.value(row, types[*position]);
            }
            builder.push(&body(&values)?);
        }
        builder.finish().map(Vector::Array)
    }
}

impl Call {
    fn apply(&self, values: &[Value], ty: &DataType, ctx: &EvalContext) -> Result<Value> {
        match self.function.body {
            Body::Strict(_) if values.iter().any(Value::is_null) => Ok(Value::Null),
            Body::Strict(body) | Body::Total(body) => body(&Args { values, call: self, ty, ctx }),
            Body::Lazy { .. } | Body::Rewrite(_) => {
                Err(SqlError::internal(format!("{} has no body", self.name())))
            }
        }
    }
}

impl Expr {
    /// Evaluates on one row, without Arrow.
    pub fn eval_row(&self, row: &[Value], ctx: &EvalContext) -> Result<Value> {
        match &self.kind {
            ExprKind::Literal(value) => Ok(value.clone()),
            ExprKind::Column(index) if *index < row.len() => Ok(row[*index].clone()),
            ExprKind::Column(_) | ExprKind::Param(_) => Err(unbound(self)),
            ExprKind::Call(call) => {
                if let Body::Lazy { row: body, .. } = call.function.body {
                    return body(call, &RowInput { row, ctx });
                }
                let mut values = SmallVec::<[Value; 3]>::new();
                for arg in &call.args {
                    values.push(arg.eval_row(row, ctx)?);
                }
                call.apply(&values, &self.ty, ctx)
            }
        }
    }

    /// Whether a row passes the expression as a condition.
    pub fn eval_condition(&self, row: &[Value], ctx: &EvalContext) -> Result<bool> {
        let input = RowInput { row, ctx };
        if self.ty.is_integer() {
            control::holds(self, &input)
        } else {
            control::holds(&coerce::to_number(self.unrounded()), &input)
        }
    }

    pub fn eval(&self, batch: &RecordBatch, ctx: &EvalContext) -> Result<ArrayRef> {
        BatchInput { batch, ctx, active: None }.eval(self)?.to_array(&self.ty, batch.num_rows())
    }

    /// The rows that pass the expression as a condition. The result has no nulls.
    pub fn eval_filter(&self, batch: &RecordBatch, ctx: &EvalContext) -> Result<BooleanArray> {
        let input = BatchInput { batch, ctx, active: None };
        let condition = coerce::to_number(self.unrounded());
        Ok(BooleanArray::new(control::rows_where(&condition, &input, &input.active_rows())?, None))
    }
}

#[cold]
fn unbound(leaf: &Expr) -> SqlError {
    SqlError::internal(format!("{leaf} has no value here"))
}
