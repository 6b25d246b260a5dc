//! Where a constant falls among the values of a column, for turning comparisons into key ranges.

use super::{number, time};
use crate::temporal::fraction_unit;
use crate::{DataType, DateTime, Decimal, EvalContext, Rounding, TypeKind, Value};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Located {
    /// The column's one value that equals the constant.
    Exact(Value),
    /// No value equals the constant. These are its neighbours, or `None` where the column has none.
    Between { below: Option<Value>, above: Option<Value> },
    /// The constant is NULL.
    Null,
    /// The comparison does not follow the column's key order.
    Unusable,
}

/// Places `value`, one side of a comparison as [`crate::Expr::call`] built it, among the values of the column that
/// [`crate::Expr::as_ordered_column`] finds on the other.
pub fn locate(value: &Value, from: &DataType, column: &DataType, ctx: &EvalContext) -> Located {
    let is_count =
        |ty: &DataType| ty.is_integer() || matches!(ty.kind, TypeKind::Year | TypeKind::Bit);
    let from_number = from.is_numeric() || is_count(from);
    match value {
        Value::Null => Located::Null,
        Value::Int(int) if from.is_integer() && column.is_integer() && holds(column, *int) => {
            Located::Exact(number::integer_value((*int).into(), column))
        }
        Value::Bytes(_)
            if from.is_string() && column.is_string() && from.collation == column.collation =>
        {
            Located::Exact(value.clone())
        }
        Value::UInt(_) if from_number && column.kind == TypeKind::Enum => {
            Located::Exact(value.clone())
        }
        _ if from_number && column.is_float() => Located::Exact(value.as_f64().into()),
        // Beyond 15 digits, several exact numbers equal one double.
        Value::Double(double)
            if column.precision() > 15 && (column.scale > 0 || double.abs() >= 1e15) =>
        {
            Located::Unusable
        }
        // A decimal has no room for all the digits of a double this small.
        Value::Double(double) if *double != 0.0 && double.abs() < 1e-12 => Located::Unusable,
        _ if from_number && (is_count(column) || column.kind == TypeKind::Decimal) => {
            locate_number(number::to_decimal(value, from, ctx).0, column)
        }
        Value::Int(_)
            if from.kind == column.kind && from.is_temporal() && from.scale <= column.scale =>
        {
            Located::Exact(value.clone())
        }
        Value::Int(micros) if from.kind == TypeKind::Time && column.kind == TypeKind::Time => {
            let unit = fraction_unit(column.scale);
            let below = micros.div_euclid(unit) * unit;
            neighbours(below == *micros, Some(below.into()), Some((below + unit).into()))
        }
        Value::Int(packed) if from.has_date() && column.has_date() => {
            locate_datetime(time::local(*packed, from, ctx), column, ctx)
        }
        _ => Located::Unusable,
    }
}

fn holds(column: &DataType, int: i64) -> bool {
    let (min, max) = column.integer_range();
    (min..=max).contains(&int.into())
}

fn neighbours(exact: bool, below: Option<Value>, above: Option<Value>) -> Located {
    match below {
        Some(value) if exact => Located::Exact(value),
        _ => Located::Between { below, above },
    }
}

fn locate_number(number: Decimal, column: &DataType) -> Located {
    let is_decimal = column.kind == TypeKind::Decimal;
    let (min, max) = if is_decimal {
        let max = Decimal::max_value(column.length, column.scale);
        (max.negated(), max)
    } else {
        let (min, max) = column.integer_range();
        (Decimal::from_i128(min, 0), Decimal::from_i128(max, 0))
    };
    let as_value = |decimal: Decimal| {
        if is_decimal {
            decimal.into()
        } else {
            number::integer_value(decimal.to_i128(Rounding::Floor), column)
        }
    };
    let below =
        (number >= min).then(|| number.min(max).round(column.scale, Rounding::Floor)).flatten();
    let above =
        (number <= max).then(|| number.max(min).round(column.scale, Rounding::Ceiling)).flatten();
    neighbours(below == above, below.map(as_value), above.map(as_value))
}

/// The neighbours are bounds on packed values, and need not be valid dates.
fn locate_datetime(mut time: DateTime, column: &DataType, ctx: &EvalContext) -> Located {
    if column.kind == TypeKind::Timestamp {
        if !ctx.time_zone.is_fixed()
            || (time.has_zero_part() && ctx.time_zone != crate::TimeZone::utc())
        {
            return Located::Unusable;
        }
        time = ctx.time_zone.to_utc(time);
    }
    let packed = time.pack(column.kind);
    match column.kind {
        TypeKind::Date => {
            neighbours(time.time_of_day() == 0, Some(packed.into()), Some((packed + 1).into()))
        }
        _ => Located::Exact(packed.into()),
    }
}
