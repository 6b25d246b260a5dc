//! Arithmetic.
//!
//! An operation is done in doubles if either operand is one, else in decimals if either is one, and else in integers.
//! Decimal operands keep their own scales.

use super::{Args, Binding, Definition, strict};
use crate::expr::coerce;
use crate::expr::vector::{Operands, Vector};
use crate::{
    DataType, Decimal, ErrorCode, PhysicalType, Result, Rounding, SqlMode, TypeKind, Value,
};

/// MySQL's default `div_precision_increment`.
const QUOTIENT_EXTRA_DIGITS: u32 = 4;

pub const FUNCTIONS: &[Definition] = &[
    strict("plus", 2..=2, &[], sum_type, |args| {
        compute(args, i128::checked_add, |a, b| a.checked_add(&b), |a, b| a + b)
    })
    .kernel(|operands| sum_kernel(operands, 1))
    .no_new_nulls()
    .keeps_hidden_digits(),
    strict("minus", 2..=2, &[], sum_type, |args| {
        compute(args, i128::checked_sub, |a, b| a.checked_sub(&b), |a, b| a - b)
    })
    .kernel(|operands| sum_kernel(operands, -1))
    .no_new_nulls()
    .keeps_hidden_digits(),
    strict("mul", 2..=2, &[], product_type, |args| {
        compute(args, i128::checked_mul, |a, b| a.multiply(&b, args.ty.scale), |a, b| a * b)
    })
    .kernel(product_kernel)
    .no_new_nulls()
    .keeps_hidden_digits(),
    strict("div", 2..=2, &[], quotient_type, quotient)
        .kernel(quotient_kernel)
        .keeps_hidden_digits(),
    strict("intdiv", 2..=2, &[], whole_quotient_type, whole_quotient)
        .kernel(|operands| int_kernel(operands, i64::checked_div)),
    strict("mod", 2..=2, &[], remainder_type, remainder)
        .kernel(|operands| int_kernel(operands, i64::checked_rem))
        .keeps_hidden_digits(),
    strict("unaryminus", 1..=1, &[], negation_type, |args| map_sign(args, |_| true))
        .kernel(|operands| sign_kernel(operands, |_| true))
        .no_new_nulls()
        .keeps_hidden_digits(),
    strict("abs", 1..=1, &[], magnitude_type, |args| map_sign(args, |negative| negative))
        .kernel(|operands| sign_kernel(operands, |negative| negative))
        .no_new_nulls()
        .keeps_hidden_digits(),
];

pub fn whole_digits(ty: &DataType) -> u32 {
    ty.precision().saturating_sub(ty.scale.into())
}

/// Casts the operands to numbers. If one is then a double, makes all so and gives the result's type.
fn as_doubles(call: &mut Binding) -> Option<DataType> {
    call.args.iter_mut().for_each(|arg| *arg = coerce::to_number(arg));
    if !call.args.iter().any(|arg| arg.ty().is_float()) {
        return None;
    }
    let scale = call.args.iter().map(|arg| arg.ty().scale).max()?;
    call.args.iter_mut().for_each(|arg| *arg = coerce::to_double(arg));
    Some(DataType::double().with_scale(scale))
}

/// An integer if all operands are, and otherwise a decimal.
fn exact_type(call: &Binding, whole_digits: u32, scale: u32, unsigned: bool) -> DataType {
    if call.args.iter().any(|arg| arg.ty().kind == TypeKind::Decimal) {
        return call.decimal(whole_digits, scale);
    }
    DataType::bigint().with_unsigned(unsigned).with_length((whole_digits + 1).min(20))
}

fn either_unsigned(call: &Binding) -> bool {
    call.args.iter().any(|arg| arg.ty().unsigned)
}

fn sum_type(call: &mut Binding) -> Result<DataType> {
    Ok(as_doubles(call).unwrap_or_else(|| {
        let (left, right) = (call.ty(0), call.ty(1));
        exact_type(
            call,
            whole_digits(left).max(whole_digits(right)) + 1,
            left.scale.max(right.scale).into(),
            either_unsigned(call),
        )
    }))
}

fn product_type(call: &mut Binding) -> Result<DataType> {
    Ok(as_doubles(call).unwrap_or_else(|| {
        let (left, right) = (call.ty(0), call.ty(1));
        exact_type(
            call,
            whole_digits(left) + whole_digits(right),
            u32::from(left.scale) + u32::from(right.scale),
            either_unsigned(call),
        )
    }))
}

fn quotient_type(call: &mut Binding) -> Result<DataType> {
    if let Some(double) = as_doubles(call) {
        let scale = (double.scale + QUOTIENT_EXTRA_DIGITS as u8).min(DataType::FLOATING_SCALE);
        return Ok(double.with_scale(scale));
    }
    let (dividend_scale, divisor_scale) =
        (u32::from(call.ty(0).scale), u32::from(call.ty(1).scale));
    // MySQL computes in words of nine digits, and keeps every digit of the words that it needs.
    let words = (dividend_scale.div_ceil(9) + divisor_scale.div_ceil(9))
        .max((dividend_scale + divisor_scale + QUOTIENT_EXTRA_DIGITS).div_ceil(9));
    let scale = if call.hidden { 9 * words } else { dividend_scale + QUOTIENT_EXTRA_DIGITS };
    Ok(call.decimal(whole_digits(call.ty(0)) + divisor_scale, scale))
}

fn whole_quotient_type(call: &mut Binding) -> Result<DataType> {
    let unsigned = either_unsigned(call);
    for arg in &mut call.args {
        *arg = coerce::to_number(arg.unrounded());
    }
    Ok(DataType::bigint().with_unsigned(unsigned))
}

fn remainder_type(call: &mut Binding) -> Result<DataType> {
    Ok(as_doubles(call).unwrap_or_else(|| {
        let (left, right) = (call.ty(0), call.ty(1));
        exact_type(
            call,
            whole_digits(left).max(whole_digits(right)),
            left.scale.max(right.scale).into(),
            left.unsigned,
        )
    }))
}

fn magnitude_type(call: &mut Binding) -> Result<DataType> {
    Ok(as_doubles(call).unwrap_or_else(|| {
        exact_type(call, whole_digits(call.ty(0)), call.ty(0).scale.into(), call.ty(0).unsigned)
    }))
}

/// A constant whose negation might not be a BIGINT becomes a decimal.
fn negation_type(call: &mut Binding) -> Result<DataType> {
    let ty = DataType { unsigned: false, ..magnitude_type(call)? };
    let constant = || {
        call.args[0]
            .as_literal()
            .cloned()
            .or_else(|| call.constant(0).filter(|_| call.args[0].size() <= 8))
    };
    let needs_decimal = ty.is_integer()
        && ty.length >= 20
        && constant()
            .and_then(|value| value.as_i128())
            .is_some_and(|int| i64::try_from(-int).is_err());
    Ok(if needs_decimal { call.decimal(20, 0) } else { ty })
}

fn compute(
    args: &Args<'_>,
    integers: fn(i128, i128) -> Option<i128>,
    decimals: impl Fn(Decimal, Decimal) -> Option<Decimal>,
    doubles: fn(f64, f64) -> f64,
) -> Result<Value> {
    match args.ty.kind {
        TypeKind::Double => args.checked_double(doubles(args.double(0), args.double(1))),
        TypeKind::Decimal => args.checked_decimal(decimals(args.decimal(0), args.decimal(1))),
        _ => args.checked_int(integers(args.wide_int(0), args.wide_int(1))),
    }
}

fn divided(args: &Args<'_>, divide: impl FnOnce() -> Result<Value>) -> Result<Value> {
    if args.values[1].is_true() {
        divide()
    } else if args.ctx.sql_mode.contains(SqlMode::ERROR_FOR_DIVISION_BY_ZERO) {
        args.null_because(ErrorCode::DivisionByZero, "Division by 0")
    } else {
        Ok(Value::Null)
    }
}

fn quotient(args: &Args<'_>) -> Result<Value> {
    divided(args, || {
        compute(
            args,
            i128::checked_div,
            |a, b| a.divide(&b, args.ty.scale, Rounding::TowardZero),
            |a, b| a / b,
        )
    })
}

fn whole_quotient(args: &Args<'_>) -> Result<Value> {
    let exact = |position: usize| {
        args.values[position].as_decimal().or_else(|| Decimal::from_f64(args.double(position)))
    };
    let whole = || {
        Some(exact(0)?.divide(&exact(1)?, 0, Rounding::TowardZero)?.to_i128(Rounding::TowardZero))
    };
    divided(args, || args.checked_int(whole()))
}

fn remainder(args: &Args<'_>) -> Result<Value> {
    divided(args, || compute(args, i128::checked_rem, |a, b| a.checked_rem(&b), |a, b| a % b))
}

/// Negates the argument if `flips` says so, given whether it is negative.
fn map_sign(args: &Args<'_>, flips: fn(bool) -> bool) -> Result<Value> {
    if let Value::Double(double) = args.values[0] {
        return Ok(if flips(double.is_sign_negative()) { -double } else { double }.into());
    }
    let exact = args.decimal(0);
    let result = if flips(exact.is_negative()) { exact.negated() } else { exact };
    if args.ty.is_integer() {
        args.checked_int(Some(result.to_i128(Rounding::HalfUp)))
    } else {
        args.checked_decimal(Some(result))
    }
}

fn sign_kernel(operands: &Operands<'_>, flips: impl Fn(bool) -> bool) -> Option<Vector> {
    if operands.ty.is_float() {
        return operands.map(&operands.doubles(0)?, |double| {
            Some(if flips(double.is_sign_negative()) { -double } else { double })
        });
    }
    let range = operands.result_range();
    let apply = |exact: i128| {
        if flips(exact < 0) { exact.checked_neg() } else { Some(exact) }
            .filter(|result| range.contains(result))
    };
    operands.map(&operands.unscaled(0)?, apply)
}

/// Most decimals fit 64 bits, and their product then needs no check.
#[inline]
pub fn multiply(left: i128, right: i128) -> Option<i128> {
    match (i64::try_from(left), i64::try_from(right)) {
        (Ok(left), Ok(right)) => Some(i128::from(left) * i128::from(right)),
        _ => left.checked_mul(right),
    }
}

#[inline]
fn int_kernel(operands: &Operands<'_>, apply: impl Fn(i64, i64) -> Option<i64>) -> Option<Vector> {
    let min = if operands.ty.physical() == PhysicalType::UInt64 { 0 } else { i64::MIN };
    operands.zip(&operands.ints(0)?, &operands.ints(1)?, |left, right| {
        apply(left, right).filter(|result| *result >= min)
    })
}

#[inline]
fn double_kernel(operands: &Operands<'_>, apply: impl Fn(f64, f64) -> f64) -> Option<Vector> {
    operands.zip(&operands.doubles(0)?, &operands.doubles(1)?, |left, right| {
        Some(apply(left, right)).filter(|result| result.is_finite())
    })
}

#[inline]
fn decimal_kernel(
    operands: &Operands<'_>,
    apply: impl Fn(i128, i128) -> Option<i128>,
) -> Option<Vector> {
    let max = operands.result_range().end().unsigned_abs();
    operands.zip(&operands.unscaled(0)?, &operands.unscaled(1)?, |left, right| {
        apply(left, right).filter(|result| result.unsigned_abs() <= max)
    })
}

/// Adds the right operand times `sign`.
fn sum_kernel(operands: &Operands<'_>, sign: i8) -> Option<Vector> {
    match operands.ty.kind {
        TypeKind::Double => double_kernel(operands, |left, right| left + right * f64::from(sign)),
        TypeKind::Decimal => {
            let factor = |position| {
                Decimal::power_of_ten(
                    operands.ty.scale.checked_sub(operands.arg_type(position).scale)?.into(),
                )
            };
            let (left_factor, right_factor) = (factor(0)?, factor(1)? * i128::from(sign));
            decimal_kernel(operands, |left, right| {
                multiply(left, left_factor)?.checked_add(multiply(right, right_factor)?)
            })
        }
        _ if sign < 0 => int_kernel(operands, i64::checked_sub),
        _ => int_kernel(operands, i64::checked_add),
    }
}

fn product_kernel(operands: &Operands<'_>) -> Option<Vector> {
    match operands.ty.kind {
        TypeKind::Double => double_kernel(operands, |left, right| left * right),
        TypeKind::Decimal
            if operands.ty.scale == operands.arg_type(0).scale + operands.arg_type(1).scale =>
        {
            decimal_kernel(operands, multiply)
        }
        TypeKind::Decimal => None,
        _ => int_kernel(operands, i64::checked_mul),
    }
}

fn quotient_kernel(operands: &Operands<'_>) -> Option<Vector> {
    if operands.ty.is_float() {
        return double_kernel(operands, |left, right| left / right);
    }
    let shift =
        (operands.ty.scale + operands.arg_type(1).scale).checked_sub(operands.arg_type(0).scale)?;
    let factor = Decimal::power_of_ten(shift.into())?;
    decimal_kernel(operands, |left, right| {
        Rounding::TowardZero.divide(multiply(left, factor)?, right)
    })
}
