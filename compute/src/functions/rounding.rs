//! FLOOR, CEILING, ROUND and TRUNCATE.

use super::Param::{Any, Int, Number};
use super::arithmetic::whole_digits;
use super::casts::rescale_kernel;
use super::{Args, Binding, Definition, returns, strict};
use crate::expr::coerce;
use crate::expr::vector::{Operands, Vector};
use crate::{DataType, Decimal, Expr, Result, Rounding, TypeKind, Value};

pub const FUNCTIONS: &[Definition] = &[
    strict("floor", 1..=1, &[Number], whole_type, |args| round(args, 0, Rounding::Floor))
        .kernel(|operands| round_kernel(operands, 0, Rounding::Floor))
        .no_new_nulls()
        .shortcut(floor_of_quotient),
    strict("ceiling", 1..=1, &[Number], whole_type, |args| round(args, 0, Rounding::Ceiling))
        .kernel(|operands| round_kernel(operands, 0, Rounding::Ceiling))
        .alias(&["ceil"])
        .no_new_nulls(),
    strict("round", 1..=2, &[Any, Int], rounded_type, |args| {
        round(args, args.int_or(1, 0), Rounding::HalfUp)
    })
    .kernel(|operands| round_kernel(operands, places(operands)?, Rounding::HalfUp))
    .no_new_nulls(),
    strict("truncate", 2..=2, &[Any, Int], rounded_type, |args| {
        round(args, args.int(1), Rounding::TowardZero)
    })
    .kernel(|operands| round_kernel(operands, places(operands)?, Rounding::TowardZero))
    .no_new_nulls(),
];

/// `FLOOR(integer / positive constant)`, in one integer division.
pub static FLOOR_DIV: Definition = strict("floordiv", 2..=2, &[], returns::integer, |args| {
    args.checked_int(args.wide_int(0).checked_div_euclid(args.wide_int(1)))
})
.kernel(|operands| operands.zip(&operands.ints(0)?, &operands.ints(1)?, i64::checked_div_euclid))
.no_new_nulls()
.internal();

fn floor_of_quotient(args: &[Expr]) -> Option<Result<Expr>> {
    // A quotient has nine digits after the point, so with a divisor this small no remainder is lost to them.
    let is_small_divisor = |divisor: &Expr| {
        divisor
            .as_literal()
            .and_then(Value::as_i64)
            .is_some_and(|int| (2..=1_000_000_000).contains(&int))
    };
    match args[0].unrounded().as_call() {
        Some(("div", operands @ [dividend, divisor]))
            if dividend.ty().is_integer() && is_small_divisor(divisor) =>
        {
            Some(Expr::apply(&FLOOR_DIV, operands.to_vec()))
        }
        _ => None,
    }
}

fn whole_type(call: &mut Binding) -> Result<DataType> {
    let ty = call.ty(0);
    let digits = whole_digits(ty) + u32::from(ty.scale > 0);
    Ok(match ty.kind {
        TypeKind::Float | TypeKind::Double => DataType::double(),
        TypeKind::Decimal if digits > 18 => call.decimal(digits, 0),
        TypeKind::Decimal => DataType::bigint().with_length(digits + 1),
        _ => DataType::bigint().with_unsigned(ty.unsigned),
    })
}

fn rounded_type(call: &mut Binding) -> Result<DataType> {
    let shown_scale = call.ty(0).scale;
    call.args[0] = coerce::to_number(call.args[0].unrounded());
    let ty = call.ty(0);
    if ty.kind != TypeKind::Decimal {
        return whole_type(call);
    }
    let places = if call.args.len() == 1 {
        Some(0)
    } else {
        call.constant(1).map(|places| places.as_i128().unwrap_or(0))
    };
    Ok(call.decimal(
        whole_digits(ty) + 1,
        places.unwrap_or(i128::MAX).clamp(0, shown_scale.into()) as u32,
    ))
}

fn round(args: &Args<'_>, places: i64, rounding: Rounding) -> Result<Value> {
    if let Value::Double(double) = args.values[0] {
        return args.checked_double(round_double(double, places, rounding));
    }
    let exact = args.decimal(0);
    let rounded = match places {
        0.. => exact.round(places.min(args.ty.scale.into()) as u8, rounding),
        _ => exact.round_to_tens(
            places.unsigned_abs().min(Decimal::MAX_WORKING_PRECISION.into()) as u8,
            rounding,
        ),
    };
    if args.ty.is_integer() {
        args.checked_int(rounded.map(|whole| whole.to_i128(rounding)))
    } else {
        args.checked_decimal(rounded)
    }
}

/// A double's ties go to the even neighbour.
pub fn round_double(double: f64, places: i64, rounding: Rounding) -> f64 {
    let whole = |double: f64| match rounding {
        Rounding::HalfUp => double.round_ties_even(),
        Rounding::TowardZero => double.trunc(),
        Rounding::Floor => double.floor(),
        Rounding::Ceiling => double.ceil(),
    };
    let unit = 10f64.powi(places.unsigned_abs().min(400) as i32);
    match places {
        0.. if (double * unit).is_finite() => whole(double * unit) / unit,
        0.. => double,
        _ if unit.is_finite() => whole(double / unit) * unit,
        _ => 0.0,
    }
}

fn places(operands: &Operands<'_>) -> Option<i64> {
    if operands.vectors.len() == 1 { Some(0) } else { operands.scalar(1)?.as_i64() }
}

fn round_kernel(operands: &Operands<'_>, places: i64, rounding: Rounding) -> Option<Vector> {
    if operands.ty.is_float() {
        return operands.map(&operands.doubles(0)?, |double| {
            Some(round_double(double, places, rounding)).filter(|result| result.is_finite())
        });
    }
    if places >= operands.ty.scale.into() { rescale_kernel(operands, rounding) } else { None }
}
