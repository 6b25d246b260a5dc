//! The conversions that constructors insert. Each takes its target from the call's type.

use super::{Definition, returns, strict};
use crate::convert::{cast, to_json_text};
use crate::expr::coerce::is_count;
use crate::expr::vector::{Operands, Vector};
use crate::temporal::TIME_BITS;
use crate::{DateTime, Decimal, Rounding, TypeKind};

pub static CAST: Definition = strict("cast", 1..=1, &[], returns::first, |args| {
    cast(&args.values[0], args.arg_type(0), args.ty, args.ctx)
})
.kernel(cast_kernel)
.internal();

pub static DATE_OR_ZERO: Definition = strict("date_or_zero", 1..=1, &[], returns::first, |args| {
    let date = cast(&args.values[0], args.arg_type(0), args.ty, args.ctx)?;
    Ok(if date.is_null() { args.ty.zero_value() } else { date })
})
.internal();

/// Gives a string another collation, and leaves its bytes alone.
pub static COLLATE: Definition =
    strict("collate", 1..=1, &[], returns::first, |args| Ok(args.values[0].clone()))
        .kernel(|operands| Some(operands.vectors[0].clone()))
        .internal();

/// Rounds away the hidden digits of a quotient.
pub static SHOWN: Definition =
    strict("shown", 1..=1, &[], returns::first, |args| args.checked_decimal(Some(args.decimal(0))))
        .kernel(|operands| rescale_kernel(operands, Rounding::HalfUp))
        .internal();

/// Brings a branch of IF or CASE to their result's scale, which the branch's text does not have.
pub static WIDEN: Definition = strict("widen", 1..=1, &[], returns::first, |args| {
    cast(&args.values[0], args.arg_type(0), args.ty, args.ctx)
})
.kernel(cast_kernel)
.internal();

pub static TO_JSON: Definition = strict("to_json", 1..=1, &[], returns::first, |args| {
    Ok(to_json_text(&args.values[0], args.arg_type(0), args.ctx)?.into())
})
.internal();

/// Brings an exact number to the result's scale.
pub fn rescale_kernel(operands: &Operands<'_>, rounding: Rounding) -> Option<Vector> {
    let (from, to, range) =
        (operands.arg_type(0).scale, operands.ty.scale, operands.result_range());
    let (input, factor) = (operands.unscaled(0)?, Decimal::power_of_ten(from.abs_diff(to).into())?);
    if to >= from {
        operands.map(&input, |unscaled| {
            super::arithmetic::multiply(unscaled, factor).filter(|result| range.contains(result))
        })
    } else {
        operands.map(&input, |unscaled| {
            rounding.divide(unscaled, factor).filter(|result| range.contains(result))
        })
    }
}

fn cast_kernel(operands: &Operands<'_>) -> Option<Vector> {
    let (from, to) = (operands.arg_type(0), operands.ty);
    let is_exact = is_count(from) || from.kind == TypeKind::Decimal;
    match (from.kind, to.kind) {
        (_, TypeKind::Double) if is_count(from) => {
            operands.map(&operands.ints(0)?, |int| Some(int as f64))
        }
        (TypeKind::Decimal, TypeKind::Double) => operands.map(&operands.unscaled(0)?, |unscaled| {
            Some(Decimal::from_i128(unscaled, from.scale).to_f64())
        }),
        (_, TypeKind::Decimal | TypeKind::BigInt) if is_exact => {
            rescale_kernel(operands, Rounding::HalfUp)
        }
        (TypeKind::Date, TypeKind::DateTime) => {
            operands.map(&operands.ints(0)?, |date| Some(date << TIME_BITS))
        }
        (TypeKind::Timestamp, TypeKind::DateTime | TypeKind::Date)
            if to.kind == TypeKind::Date || to.scale >= from.scale =>
        {
            operands.map(&operands.ints(0)?, |utc| {
                Some(operands.zone.to_local(DateTime::unpack(utc, from.kind)).pack(to.kind))
            })
        }
        (TypeKind::DateTime, TypeKind::Date) => {
            operands.map(&operands.ints(0)?, |datetime| Some(datetime >> TIME_BITS))
        }
        _ => None,
    }
}
