//! Logic, and the functions that choose among their arguments.

use arrow_array::Array;
use arrow_buffer::{BooleanBuffer, NullBuffer};

use super::Param::Number;
use super::row_list::RowList;
use super::{Binding, Definition, MANY, lazy, returns, strict, total};
use crate::expr::vector::{Operands, Vector};
use crate::expr::{BatchInput, Call, ExprKind, RowInput, coerce};
use crate::{DataType, Decimal, ErrorCode, Expr, Result, SqlError, TypeKind, Value};

pub const FUNCTIONS: &[Definition] = &[
    lazy(
        "and",
        1..=MANY,
        connective_type,
        |call, input| connect_row(call, input, false),
        |call, _, input| connect_batch(call, input, false),
    ),
    lazy(
        "or",
        1..=MANY,
        connective_type,
        |call, input| connect_row(call, input, true),
        |call, _, input| connect_batch(call, input, true),
    ),
    strict("xor", 2..=2, &[Number], returns::boolean, |args| {
        Ok((args.values[0].is_true() != args.values[1].is_true()).into())
    })
    .no_new_nulls(),
    strict(
        "not",
        1..=1,
        &[Number],
        returns::boolean,
        |args| Ok((!args.values[0].is_true()).into()),
    )
    .kernel(|operands| Some(Vector::truth(rows_that_are(operands, false), operands.nulls())))
    .no_new_nulls(),
    total("isnull", 1..=1, &[], test_type, |args| Ok(args.values[0].is_null().into())).kernel(
        |operands| Some(Vector::truth(!&operands.vectors[0].non_null_rows(operands.rows), None)),
    ),
    total("istrue", 1..=1, &[Number], test_type, |args| Ok(args.values[0].is_true().into()))
        .kernel(|operands| Some(Vector::truth(rows_that_are(operands, true), None))),
    total("isfalse", 1..=1, &[Number], test_type, |args| {
        Ok((!args.values[0].is_null() && !args.values[0].is_true()).into())
    })
    .kernel(|operands| Some(Vector::truth(rows_that_are(operands, false), None))),
    // Conditions and results in turn, and then perhaps the result if none holds.
    lazy("case", 1..=MANY, case_type, case_row, case_batch).keeps_hidden_digits(),
    lazy("if", 3..=3, case_type, case_row, case_batch).keeps_hidden_digits(),
    lazy("coalesce", 1..=MANY, coalesce_type, coalesce_row, coalesce_batch).keeps_hidden_digits(),
    lazy("ifnull", 2..=2, coalesce_type, coalesce_row, coalesce_batch).keeps_hidden_digits(),
];

/// Takes a position, and then the results for positions from 0.
pub static CHOOSE: Definition = lazy("choose", 2..=MANY, choice_type, choose_row, choose_batch)
    .keeps_hidden_digits()
    .internal();

/// Takes a subquery's first value, and how many rows it had.
pub static SINGLE_ROW: Definition = total("single_row", 2..=2, &[], returns::first, |args| {
    if args.int(1) > 1 {
        return Err(SqlError::new(ErrorCode::SubqueryNo1Row, "Subquery returns more than 1 row"));
    }
    Ok(args.values[0].clone())
})
.internal();

fn test_type(_: &mut Binding) -> Result<DataType> {
    Ok(DataType::boolean().not_null())
}

fn rows_that_are(operands: &Operands<'_>, wanted: bool) -> BooleanBuffer {
    operands.vectors[0].rows_that_are(wanted, operands.rows)
}

/// Also lifts the terms of nested calls of the same connective.
fn connective_type(call: &mut Binding) -> Result<DataType> {
    for term in std::mem::take(&mut call.args) {
        match term.as_call() {
            Some((name, nested)) if name == call.name => call.args.extend_from_slice(nested),
            _ => call.args.push(coerce::to_number(term.unrounded())),
        }
    }
    Ok(DataType::boolean().with_nullable(call.any_nullable()))
}

/// AND or OR: `decisive` is the truth value that settles it.
fn connect_row(call: &Call, input: &RowInput<'_>, decisive: bool) -> Result<Value> {
    let mut unknown = false;
    for term in &call.args {
        match input.eval(term)? {
            Value::Null => unknown = true,
            value if value.is_true() == decisive => return Ok(decisive.into()),
            _ => {}
        }
    }
    Ok(if unknown { Value::Null } else { (!decisive).into() })
}

fn connect_batch(call: &Call, input: &BatchInput<'_>, decisive: bool) -> Result<Vector> {
    let (mut undecided, mut nulls, mut terms) = (input.active_rows(), None, &call.args);
    if decisive && let Some(list) = RowList::of(call) {
        let found;
        (found, nulls) = list.test(input)?;
        (undecided, terms) = (&undecided & &!&found, &list.others);
    }
    for term in terms {
        let values = input.eval_where(term, &undecided)?;
        nulls = NullBuffer::union(nulls.as_ref(), values.nulls(input.rows()).as_ref());
        undecided = &undecided & &!&values.rows_that_are(decisive, input.rows());
    }
    let decided = !&undecided;
    let nulls = nulls.map(|nulls| NullBuffer::new(nulls.inner() | &decided));
    Ok(Vector::truth(if decisive { decided } else { undecided }, nulls))
}

/// Whether a condition is true. NULL is as good as false here, so it too ends an AND, and the
/// terms that it guards raise nothing.
pub fn holds(condition: &Expr, input: &RowInput<'_>) -> Result<bool> {
    let Some((name @ ("and" | "or"), terms)) = condition.as_call() else {
        return Ok(input.eval(condition)?.is_true());
    };
    let decisive = name == "or";
    for term in terms {
        if holds(term, input)? == decisive {
            return Ok(decisive);
        }
    }
    Ok(!decisive)
}

/// The `active` rows for which a condition [`holds`].
pub fn rows_where(
    condition: &Expr,
    input: &BatchInput<'_>,
    active: &BooleanBuffer,
) -> Result<BooleanBuffer> {
    match condition.kind() {
        _ if active.count_set_bits() == 0 => Ok(active.clone()),
        ExprKind::Call(call) if call.name() == "and" && !condition.is_stateful() => {
            call.args.iter().try_fold(active.clone(), |rows, term| rows_where(term, input, &rows))
        }
        ExprKind::Call(call) if call.name() == "or" && !condition.is_stateful() => {
            let (mut failing, mut terms) = (active.clone(), &call.args);
            if let Some(list) = RowList::of(call) {
                let (found, _) = list.test(&BatchInput { active: Some(active), ..*input })?;
                (failing, terms) = (active & &!&found, &list.others);
            }
            for term in terms {
                failing = &failing & &!&rows_where(term, input, &failing)?;
            }
            Ok(active & &!&failing)
        }
        _ => {
            let is_all = active.count_set_bits() == input.rows();
            let input = BatchInput { active: (!is_all).then_some(active), ..*input };
            Ok(active & &input.eval(condition)?.rows_that_are(true, input.rows()))
        }
    }
}

/// Casts the arguments that `is_result` picks to their common type, and the rest to conditions.
fn result_type(call: &mut Binding, is_result: impl Fn(usize) -> bool) -> Result<DataType> {
    let results = call.args.iter().enumerate().filter(|(position, _)| is_result(*position));
    let types: Vec<_> = results.map(|(_, result)| result.ty()).collect();
    let mut common = DataType::common_for(&types, call.name)?;
    if call.hidden && common.kind == TypeKind::Decimal {
        let whole_digits =
            types.iter().map(|ty| super::arithmetic::whole_digits(ty)).max().unwrap_or(0);
        common.length =
            (whole_digits + u32::from(common.scale)).min(Decimal::MAX_WORKING_PRECISION);
    }
    for (position, arg) in call.args.iter_mut().enumerate() {
        let is_narrower = common.kind == TypeKind::Decimal
            && arg.ty().is_numeric()
            && arg.ty().scale < common.scale;
        *arg = if is_result(position) && is_narrower && !matches!(call.name, "coalesce" | "ifnull")
        {
            let ty = common.clone().with_nullable(arg.ty().nullable);
            Expr::node(&super::casts::WIDEN, vec![arg.clone()], ty)
        } else if is_result(position) {
            coerce::to_type(arg, &common)
        } else {
            coerce::to_number(arg.unrounded())
        };
        common.nullable |= is_result(position) && arg.ty().nullable;
    }
    Ok(common)
}

fn case_type(call: &mut Binding) -> Result<DataType> {
    if call.args.len().is_multiple_of(2) {
        call.args.push(Expr::null());
    }
    let last = call.args.len() - 1;
    result_type(call, |position| position % 2 == 1 || position == last)
}

fn choice_type(call: &mut Binding) -> Result<DataType> {
    result_type(call, |position| position > 0)
}

fn coalesce_type(call: &mut Binding) -> Result<DataType> {
    Ok(result_type(call, |_| true)?.with_nullable(call.args.iter().all(|arg| arg.ty().nullable)))
}

fn case_row(call: &Call, input: &RowInput<'_>) -> Result<Value> {
    for branch in call.args.chunks(2) {
        match branch {
            [condition, _] if !holds(condition, input)? => {}
            _ => return input.eval(&branch[branch.len() - 1]),
        }
    }
    Ok(Value::Null)
}

fn case_batch(call: &Call, ty: &DataType, input: &BatchInput<'_>) -> Result<Vector> {
    let (mut remaining, mut merge) = (input.active_rows(), Merge::new(input.rows()));
    for branch in call.args.chunks(2) {
        let taken = match branch {
            [condition, _] => rows_where(condition, input, &remaining)?,
            _ => remaining.clone(),
        };
        merge.add(&taken, input.eval_where(&branch[branch.len() - 1], &taken)?);
        remaining = &remaining & &!&taken;
    }
    merge.finish(ty)
}

fn choose_row(call: &Call, input: &RowInput<'_>) -> Result<Value> {
    let chosen = input
        .eval(&call.args[0])?
        .as_u64()
        .and_then(|position| call.args.get(position as usize + 1));
    input.eval(chosen.ok_or_else(|| SqlError::internal("CASE chose no branch"))?)
}

fn choose_batch(call: &Call, ty: &DataType, input: &BatchInput<'_>) -> Result<Vector> {
    let positions = input.eval(&call.args[0])?.to_array(call.args[0].ty(), input.rows())?;
    let (positions, active) = (crate::ColumnView::new(&positions), input.active_rows());
    let mut merge = Merge::new(input.rows());
    for (position, result) in (0..).zip(&call.args[1..]) {
        let taken = &active
            & &BooleanBuffer::collect_bool(input.rows(), |row| {
                positions.cell(row) == crate::Cell::Int(position)
            });
        merge.add(&taken, input.eval_where(result, &taken)?);
    }
    merge.finish(ty)
}

fn coalesce_row(call: &Call, input: &RowInput<'_>) -> Result<Value> {
    let mut values = call.args.iter().map(|arg: &Expr| input.eval(arg));
    values.find(|value| !matches!(value, Ok(Value::Null))).unwrap_or(Ok(Value::Null))
}

fn coalesce_batch(call: &Call, ty: &DataType, input: &BatchInput<'_>) -> Result<Vector> {
    let (mut remaining, mut merge) = (input.active_rows(), Merge::new(input.rows()));
    for arg in &call.args {
        let values = input.eval_where(arg, &remaining)?;
        let taken = &remaining & &values.non_null_rows(input.rows());
        merge.add(&taken, values);
        remaining = &remaining & &!&taken;
    }
    merge.finish(ty)
}

/// Gathers one vector from the rows that each of several is chosen for. Rows never chosen are NULL.
struct Merge {
    sources: Vec<Vector>,
    /// For each row, its source and its position there.
    picks: Vec<(usize, usize)>,
}

impl Merge {
    fn new(rows: usize) -> Self {
        Self { sources: vec![Vector::Scalar(Value::Null)], picks: vec![(0, 0); rows] }
    }

    fn add(&mut self, taken: &BooleanBuffer, source: Vector) {
        if matches!(source, Vector::Scalar(Value::Null)) {
            return;
        }
        let stride = usize::from(!matches!(source, Vector::Scalar(_)));
        taken.set_indices().for_each(|row| self.picks[row] = (self.sources.len(), row * stride));
        self.sources.push(source);
    }

    fn finish(self, ty: &DataType) -> Result<Vector> {
        let arrays =
            self.sources.iter().map(|source| source.to_array(ty, 1)).collect::<Result<Vec<_>>>()?;
        let arrays: Vec<&dyn Array> = arrays.iter().map(AsRef::as_ref).collect();
        Ok(Vector::Array(arrow_select::interleave::interleave(&arrays, &self.picks)?))
    }
}
