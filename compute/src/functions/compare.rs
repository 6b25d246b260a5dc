//! Comparisons. Their arguments are first brought into one domain by [`coerce::unify`].

use std::cmp::Ordering;

use arrow_array::cast::AsArray;
use arrow_array::{BooleanArray, Datum, Scalar};
use arrow_buffer::NullBuffer;
use arrow_ord::cmp;
use arrow_schema::ArrowError;
use hashbrown::HashSet;

use super::{Args, Binding, Definition, MANY, lazy, returns, rewrite, strict, total};
use crate::codec::key::{self, KeyPart};
use crate::convert::time::parse_datetime;
use crate::expr::strings::strings_where;
use crate::expr::vector::{Operands, Vector, active_rows_where};
use crate::expr::{BatchInput, Call, RowInput, coerce};
use crate::{Cell, ColumnView, DataType, Expr, PhysicalType, Result, TypeKind, Value};

macro_rules! comparison {
    ($name:literal, $holds:path, $arrow:path) => {
        strict($name, 2..=2, &[], comparison_type, |args| Ok($holds(order(args, 0, 1)).into()))
            .kernel(|operands| comparison_kernel(operands, $holds, $arrow))
            .no_new_nulls()
    };
}

pub const FUNCTIONS: &[Definition] = &[
    comparison!("eq", Ordering::is_eq, cmp::eq),
    comparison!("ne", Ordering::is_ne, cmp::neq),
    comparison!("lt", Ordering::is_lt, cmp::lt),
    comparison!("le", Ordering::is_le, cmp::lt_eq),
    comparison!("gt", Ordering::is_gt, cmp::gt),
    comparison!("ge", Ordering::is_ge, cmp::gt_eq),
    total(
        "nulleq",
        2..=2,
        &[],
        |call| Ok(comparison_type(call)?.not_null()),
        |args| Ok(order(args, 0, 1).is_eq().into()),
    ),
    rewrite("between", 3..=3, between),
    rewrite("nullif", 2..=2, null_if),
    lazy("in", 2..=MANY, in_type, in_row, in_batch).shortcut(split_mixed_list),
    strict("greatest", 2..=MANY, &[], extreme_type, |args| extreme(args, Ordering::Greater))
        .no_new_nulls()
        .keeps_hidden_digits(),
    strict("least", 2..=MANY, &[], extreme_type, |args| extreme(args, Ordering::Less))
        .no_new_nulls()
        .keeps_hidden_digits(),
    total("field", 2..=MANY, &[], field_type, position),
    total(
        "interval",
        2..=MANY,
        &[super::Param::Number],
        |_| Ok(DataType::bigint().not_null()),
        interval,
    ),
];

/// Which of the later arguments the first equals, from 1, or 0.
pub static POSITION: Definition =
    total("position_among", 2..=MANY, &[], returns::integer, position).internal();

/// BETWEEN, for a value that must be evaluated only once.
pub static BETWEEN: Definition = total("within", 3..=3, &[], returns::boolean, |args| {
    let passes = |low: usize, high: usize| {
        (!args.values[low].is_null() && !args.values[high].is_null())
            .then(|| order(args, low, high).is_le())
    };
    Ok(match (passes(1, 0), passes(0, 2)) {
        (Some(false), _) | (_, Some(false)) => false.into(),
        (above, below) => above.and(below).into(),
    })
})
.internal();

/// NULLIF, for a first argument that is compared as it is.
pub static NULL_IF: Definition = total(
    "null_if_equal",
    2..=2,
    &[],
    |call| Ok(call.ty(0).clone().with_nullable(true)),
    |args| Ok(if order(args, 0, 1).is_eq() { Value::Null } else { args.values[0].clone() }),
)
.internal();

fn comparison_type(call: &mut Binding) -> Result<DataType> {
    let symbols = [
        ("eq", "="),
        ("ne", "<>"),
        ("lt", "<"),
        ("le", "<="),
        ("gt", ">"),
        ("ge", ">="),
        ("nulleq", "<=>"),
    ];
    let symbol = symbols
        .into_iter()
        .find(|(name, _)| *name == call.name)
        .map_or(call.name, |(_, symbol)| symbol);
    coerce::unify(&mut call.args, symbol)?;
    Ok(DataType::boolean())
}

#[inline]
fn order(args: &Args<'_>, left: usize, right: usize) -> Ordering {
    args.values[left].compare(&args.values[right], args.arg_type(0))
}

type ArrowComparison = fn(&dyn Datum, &dyn Datum) -> Result<BooleanArray, ArrowError>;

fn comparison_kernel(
    operands: &Operands<'_>,
    holds: fn(Ordering) -> bool,
    arrow: ArrowComparison,
) -> Option<Vector> {
    let (ty, right_ty) = (operands.arg_type(0), operands.arg_type(1));
    let outcomes = [Ordering::Less, Ordering::Equal, Ordering::Greater].map(holds);
    let holds = |order: Ordering| outcomes[(order as i8 + 1) as usize];
    match ty.physical() {
        _ if ty.kind == TypeKind::Json
            || (ty.scale != right_ty.scale
                && [ty.kind, right_ty.kind].contains(&TypeKind::Decimal)) =>
        {
            None
        }
        // Arrow orders doubles totally, which tells the two zeros apart.
        PhysicalType::Float64 => {
            let (left, right) = (operands.doubles(0)?, operands.doubles(1)?);
            operands.test(|row| left.at(row).partial_cmp(&right.at(row)).is_some_and(holds))
        }
        PhysicalType::Binary if !ty.collation.is_bytewise() => {
            let side = |position| {
                (
                    operands.strings(position),
                    operands.scalar(position).and_then(Value::as_bytes).unwrap_or_default(),
                )
            };
            let ((lefts, left), (rights, right)) = (side(0), side(1));
            if let (Some(lefts), Some(_)) = (lefts, operands.scalar(1)) {
                return operands
                    .test_strings(lefts, |left| holds(ty.collation.compare(left, right)));
            }
            operands.test(|row| {
                let (left, right) = (
                    lefts.map_or(left, |array| array.value(row)),
                    rights.map_or(right, |array| array.value(row)),
                );
                operands.is_active(row) && holds(ty.collation.compare(left, right))
            })
        }
        physical if physical != right_ty.physical() => {
            let (left, right) = (operands.ints(0)?, operands.ints(1)?);
            operands.test(|row| holds(left.at(row).cmp(&right.at(row))))
        }
        _ => {
            let array = |position: usize| {
                operands.vectors[position]
                    .to_array(
                        ty,
                        if operands.scalar(position).is_some() { 1 } else { operands.rows },
                    )
                    .ok()
            };
            let (left, right) = (array(0)?, array(1)?);
            match (operands.scalar(0), operands.scalar(1)) {
                (None, None) => arrow(&left, &right),
                (None, Some(_)) => arrow(&left, &Scalar::new(right)),
                (Some(_), None) => arrow(&Scalar::new(left), &right),
                (Some(_), Some(_)) => return None,
            }
            .ok()
            .map(Vector::Truth)
        }
    }
}

fn between(mut args: Vec<Expr>) -> Result<Expr> {
    coerce::unify(&mut args, "between")?;
    if !args[0].is_cheap_to_repeat() {
        return Expr::apply(&BETWEEN, args);
    }
    let bound =
        |name, position: usize| Expr::call(name, vec![args[0].clone(), args[position].clone()]);
    Expr::and(vec![bound("ge", 1)?, bound("le", 2)?])
}

fn null_if(args: Vec<Expr>) -> Result<Expr> {
    let mut compared = args.clone();
    coerce::unify(&mut compared, "nullif")?;
    if compared[0] == args[0] {
        return Expr::apply(&NULL_IF, compared);
    }
    let null = Expr::typed_literal(Value::Null, args[0].ty().clone());
    Expr::call("if", vec![Expr::call("eq", compared)?, null, args[0].clone()])
}

fn position(args: &Args<'_>) -> Result<Value> {
    let found = (1..args.values.len())
        .find(|other| !args.values[0].is_null() && order(args, 0, *other).is_eq());
    Ok((found.unwrap_or(0) as i64).into())
}

fn field_type(call: &mut Binding) -> Result<DataType> {
    for arg in call.args.iter_mut().filter(|arg| arg.ty().is_temporal()) {
        *arg = coerce::to_string(arg, None);
    }
    comparison_type(call).map(|_| DataType::bigint().not_null())
}

fn interval(args: &Args<'_>) -> Result<Value> {
    let passed = (1..args.values.len()).take_while(|bound| order(args, *bound, 0).is_le()).count();
    Ok(if args.values[0].is_null() { -1 } else { passed as i64 }.into())
}

fn extreme_type(call: &mut Binding) -> Result<DataType> {
    if call.args.iter().any(|arg| arg.ty().has_date()) {
        let has_time = |arg: &Expr| match arg.as_literal().and_then(Value::as_bytes) {
            Some(text) => parse_datetime(text).is_some_and(|parsed| parsed.has_time),
            None => arg.ty().is_temporal() && arg.ty().kind != TypeKind::Date,
        };
        let only_dates = !call.args.iter().any(has_time);
        let is_other = |ty: &DataType| ty.has_collation() || ty.is_numeric();
        for other in call.args.iter_mut().filter(|arg| is_other(arg.ty())) {
            let datetime = DataType::datetime(coerce::fraction_digits(other));
            let is_date = only_dates
                && !other
                    .as_literal()
                    .and_then(Value::as_f64)
                    .is_some_and(|number| number > 99_991_231.0);
            *other = coerce::to_date_or_zero(
                other,
                &if is_date { DataType::new(TypeKind::Date) } else { datetime },
            );
        }
    }
    let types: Vec<_> = call.args.iter().map(Expr::ty).collect();
    let common = DataType::common_for(&types, call.name)?;
    let common =
        if common.is_integer() { DataType { kind: TypeKind::BigInt, ..common } } else { common };
    call.args.iter_mut().for_each(|arg| *arg = coerce::to_type(arg, &common));
    Ok(common)
}

fn extreme(args: &Args<'_>, wanted: Ordering) -> Result<Value> {
    let better = |best: usize, other: usize| {
        if args.values[other].compare(&args.values[best], args.ty) == wanted { other } else { best }
    };
    Ok(args.values[(1..args.values.len()).fold(0, better)].clone())
}

fn in_type(call: &mut Binding) -> Result<DataType> {
    Ok(comparison_type(call)?.with_nullable(call.any_nullable()))
}

/// IN compares a string with each item in that pair's own domain, so a list of strings and others is two lists.
fn split_mixed_list(args: &[Expr]) -> Option<Result<Expr>> {
    let (value, list) = args.split_first().filter(|(value, _)| value.ty().has_collation())?;
    let is_text = |item: &Expr| item.ty().has_collation();
    let is_mixed = list.iter().any(is_text)
        && list.iter().any(|item| !is_text(item) && item.ty().kind != TypeKind::Null);
    let part = |texts: bool| {
        Expr::call(
            "in",
            [value]
                .into_iter()
                .chain(list.iter().filter(|item| is_text(item) == texts))
                .cloned()
                .collect(),
        )
    };
    is_mixed.then(|| Expr::or(vec![part(true)?, part(false)?]))
}

/// The literals of an IN list, hashed, and the positions of its other items.
struct List {
    /// Integers, and decimals unscaled.
    numbers: HashSet<i128>,
    /// The memcomparable keys of everything else.
    keys: HashSet<Vec<u8>>,
    has_null: bool,
    others: Vec<usize>,
}

impl List {
    fn of(call: &Call) -> &Self {
        call.prepared(|| {
            let ty = call.args[0].ty();
            let mut list = Self {
                numbers: HashSet::new(),
                keys: HashSet::new(),
                has_null: false,
                others: Vec::new(),
            };
            for (position, item) in call.args.iter().enumerate().skip(1) {
                match item
                    .as_literal()
                    .filter(|_| is_hashable_with(ty, item.ty()))
                    .map(|value| value.cell(item.ty().physical()))
                {
                    None => list.others.push(position),
                    Some(Cell::Null(_)) => list.has_null = true,
                    Some(cell) => match small_number(cell) {
                        Some(number) => drop(list.numbers.insert(number)),
                        None => {
                            let mut key = Vec::new();
                            key::encode_cell(&mut key, cell, ty, KeyPart::default());
                            list.keys.insert(key);
                        }
                    },
                }
            }
            list
        })
    }

    #[inline]
    fn has_literal(&self, cell: Cell<'_>, ty: &DataType, scratch: &mut Vec<u8>) -> bool {
        if let Some(number) = small_number(cell) {
            return self.numbers.contains(&number);
        }
        scratch.clear();
        key::encode_cell(scratch, cell, ty, KeyPart::default());
        self.keys.contains(scratch)
    }

    /// `others` are the values of the items that are not literals.
    fn answer(&self, value: &Value, ty: &DataType, others: &[Value]) -> Value {
        if value.is_null() {
            return Value::Null;
        }
        let found = self.has_literal(value.cell(ty.physical()), ty, &mut Vec::new())
            || others.iter().any(|other| value.compare(other, ty).is_eq());
        if !found && (self.has_null || others.iter().any(Value::is_null)) {
            Value::Null
        } else {
            found.into()
        }
    }
}

/// Whether equal values of these two types, which are in one domain, are held alike.
pub(super) fn is_hashable_with(a: &DataType, b: &DataType) -> bool {
    ![a.kind, b.kind].contains(&TypeKind::Decimal)
        || (a.scale, a.physical()) == (b.scale, b.physical())
}

#[inline]
pub(super) fn small_number(cell: Cell<'_>) -> Option<i128> {
    match cell {
        Cell::Int(int) => Some(int.into()),
        Cell::UInt(int) => Some(int.into()),
        Cell::Decimal128(unscaled) => Some(unscaled),
        _ => None,
    }
}

fn in_row(call: &Call, input: &RowInput<'_>) -> Result<Value> {
    let (list, value) = (List::of(call), input.eval(&call.args[0])?);
    let others = list
        .others
        .iter()
        .map(|position| input.eval(&call.args[*position]))
        .collect::<Result<Vec<_>>>()?;
    Ok(list.answer(&value, call.args[0].ty(), &others))
}

fn in_batch(call: &Call, result_ty: &DataType, input: &BatchInput<'_>) -> Result<Vector> {
    let (list, ty, rows) = (List::of(call), call.args[0].ty(), input.rows());
    let values = input.eval(&call.args[0])?;
    if !list.others.is_empty() {
        let (mut vectors, mut types) = (vec![values], vec![ty]);
        for other in list.others.iter().map(|position| &call.args[*position]) {
            vectors.push(input.eval(other)?);
            types.push(other.ty());
        }
        return input.row_by_row(&vectors, &types, result_ty, &|values| {
            Ok(list.answer(&values[0], ty, &values[1..]))
        });
    }
    let array = values.to_array(ty, rows)?;
    let (view, mut scratch) = (ColumnView::new(&array), Vec::new());
    let wanted = array.nulls().map(|nulls| &input.active_rows() & nulls.inner());
    let wanted = wanted.as_ref().or(input.active);
    let found = match array.as_binary_opt::<i32>() {
        Some(strings) => strings_where(strings, wanted, |string| {
            list.has_literal(Cell::Bytes(string), ty, &mut scratch)
        }),
        None => active_rows_where(rows, wanted, |row| {
            list.has_literal(view.cell(row), ty, &mut scratch)
        }),
    };
    let nulls =
        if list.has_null { Some(NullBuffer::new(found.clone())) } else { array.nulls().cloned() };
    Ok(Vector::truth(found, nulls))
}
