//! Anything as a number.

use super::Loss;
use crate::temporal::Clock;
use crate::{DataType, DateTime, Decimal, EvalContext, Rounding, TypeKind, Value};

/// The number that `text` starts with, or "0", and whether anything but spaces surrounds it.
fn numeric_prefix(text: &[u8], whole_only: bool) -> (&str, Loss) {
    let text = text.trim_ascii();
    let digits_end =
        |from: usize| from + text[from..].iter().take_while(|byte| byte.is_ascii_digit()).count();
    let after_sign = |at: usize| at + usize::from(matches!(text.get(at), Some(b'+' | b'-')));
    let mut end = digits_end(after_sign(0));
    if !whole_only && text.get(end) == Some(&b'.') {
        end = digits_end(end + 1);
    }
    if !text[..end].iter().any(u8::is_ascii_digit) {
        return ("0", Loss::Invalid);
    }
    if !whole_only && matches!(text.get(end), Some(b'e' | b'E')) {
        let exponent = after_sign(end + 1);
        if digits_end(exponent) > exponent {
            end = digits_end(exponent);
        }
    }
    let loss = if end < text.len() { Loss::Truncated } else { Loss::None };
    (std::str::from_utf8(&text[..end]).unwrap_or("0"), loss)
}

pub fn parse_double(text: &[u8]) -> (f64, Loss) {
    let (prefix, loss) = numeric_prefix(text, false);
    match prefix.parse::<f64>().unwrap_or_default() {
        double if double.is_finite() => (double, loss),
        infinite => (f64::MAX.copysign(infinite), Loss::OutOfRange),
    }
}

fn parse_decimal(text: &[u8]) -> (Decimal, Loss) {
    let (prefix, loss) = numeric_prefix(text, false);
    Decimal::parse(prefix).map_or_else(
        || (saturated(prefix.starts_with('-')), Loss::OutOfRange),
        |decimal| (decimal, loss),
    )
}

/// Stops at a point or an exponent, as CAST does.
pub fn parse_integer(text: &[u8]) -> (i128, Loss) {
    let (prefix, loss) = numeric_prefix(text, true);
    (prefix.parse().unwrap_or(if prefix.starts_with('-') { i128::MIN } else { i128::MAX }), loss)
}

fn saturated(negative: bool) -> Decimal {
    let max = Decimal::max_value(Decimal::MAX_WORKING_PRECISION, 0);
    if negative { max.negated() } else { max }
}

/// Dates and times as their digits, and JSON as the number or string in it. Other values are unchanged.
pub fn plain(value: &Value, from: &DataType, ctx: &EvalContext) -> Value {
    let clock_digits = |micros: i64| {
        let clock = Clock::of(micros);
        let whole = i128::from(clock.hours) * 10_000
            + i128::from(clock.minute) * 100
            + i128::from(clock.second);
        (whole * 1_000_000 + i128::from(clock.micros)) * i128::from(micros.signum())
    };
    let with_fraction =
        |millionths: i128| Value::from(Decimal::from_i128(millionths, 6).rescale(from.scale));
    match (value, from.kind) {
        (Value::Int(micros), TypeKind::Time) => with_fraction(clock_digits(*micros)),
        (Value::Int(packed), _) if from.has_date() => {
            let time = super::time::local(*packed, from, ctx);
            let DateTime { year, month, day, .. } = time;
            let date = i64::from(year) * 10_000 + i64::from(month) * 100 + i64::from(day);
            match from.kind {
                TypeKind::Date => Value::Int(date),
                _ => with_fraction(
                    i128::from(date) * 1_000_000_000_000 + clock_digits(time.time_of_day()),
                ),
            }
        }
        (Value::Bytes(text), TypeKind::Json) => match crate::json::load(text).unwrap_or_default() {
            crate::json::Json::String(text) => text.into(),
            crate::json::Json::Bool(truth) => truth.into(),
            crate::json::Json::Number(number) if number.is_f64() => number.as_f64().into(),
            _ => value.clone(),
        },
        _ => value.clone(),
    }
}

pub fn to_double(value: &Value, from: &DataType, ctx: &EvalContext) -> (f64, Loss) {
    match plain(value, from, ctx) {
        Value::Bytes(text) => parse_double(&text),
        number => (number.as_f64().unwrap_or_default(), Loss::None),
    }
}

/// With as many digits as the value has.
pub fn to_decimal(value: &Value, from: &DataType, ctx: &EvalContext) -> (Decimal, Loss) {
    match plain(value, from, ctx) {
        Value::Bytes(text) => parse_decimal(&text),
        Value::Double(double) => Decimal::from_f64(double).map_or_else(
            || (saturated(double < 0.0), Loss::OutOfRange),
            |exact| (exact, Loss::None),
        ),
        number => (number.as_decimal().unwrap_or(Decimal::from(0i64)), Loss::None),
    }
}

/// Exact numbers round ties away from zero, and doubles round them to even.
pub fn to_integer(value: &Value, from: &DataType, ctx: &EvalContext) -> (i128, Loss) {
    match value {
        Value::Int(int) if !from.is_temporal() => ((*int).into(), Loss::None),
        Value::Double(double) => (double.round_ties_even() as i128, Loss::None),
        _ => {
            let (decimal, loss) = to_decimal(value, from, ctx);
            (decimal.to_i128(Rounding::HalfUp), loss)
        }
    }
}

/// `int` must be within 64 bits, signed or not. It is reinterpreted if its sign does not suit `ty`.
#[inline]
pub fn integer_value(int: i128, ty: &DataType) -> Value {
    if ty.physical() == crate::PhysicalType::UInt64 {
        Value::UInt(int as u64)
    } else {
        Value::Int(int as i64)
    }
}

pub fn fit_integer(int: i128, to: &DataType) -> (Value, Loss) {
    let (min, max) = to.integer_range();
    (
        integer_value(int.clamp(min, max), to),
        if (min..=max).contains(&int) { Loss::None } else { Loss::OutOfRange },
    )
}

pub fn fit_decimal(decimal: Decimal, to: &DataType) -> (Decimal, Loss) {
    match decimal.rescale(to.scale).filter(|rounded| rounded.fits(to.length)) {
        _ if to.unsigned && decimal.is_negative() => {
            (Decimal::from_i128(0, to.scale), Loss::OutOfRange)
        }
        Some(rounded) if decimal.scale() <= to.scale || rounded == decimal => (rounded, Loss::None),
        Some(rounded) => (rounded, Loss::Rounded),
        None => {
            let max = Decimal::max_value(to.length, to.scale);
            (if decimal.is_negative() { max.negated() } else { max }, Loss::OutOfRange)
        }
    }
}

pub fn fit_float(mut double: f64, to: &DataType) -> (f64, Loss) {
    let mut max = if to.kind == TypeKind::Float { f32::MAX.into() } else { f64::MAX };
    if to.scale < DataType::FLOATING_SCALE {
        let unit = 10f64.powi(to.scale.into());
        max = max.min(10f64.powi(to.length as i32 - i32::from(to.scale)) - 1.0 / unit);
        double = double.floor() + ((double - double.floor()) * unit).round_ties_even() / unit;
    }
    let fitted = double.clamp(if to.unsigned { 0.0 } else { -max }, max);
    let loss = if fitted == double { Loss::None } else { Loss::OutOfRange };
    (if to.kind == TypeKind::Float { f64::from(fitted as f32) } else { fitted }, loss)
}

/// Two-digit years are 1970 to 2069. The number 0 is year 0, but the string '0' is 2000.
pub fn to_year(value: &Value, from: &DataType, ctx: &EvalContext) -> (i64, Loss) {
    let (year, loss) = match value {
        Value::Int(packed) if from.has_date() => {
            (super::time::local(*packed, from, ctx).year.into(), Loss::None)
        }
        _ => to_integer(value, from, ctx),
    };
    match year {
        0 if loss != Loss::Invalid && value.as_bytes().is_some_and(|text| text.len() != 4) => {
            (2000, loss)
        }
        0 | 1901..=2155 => (year as i64, loss),
        1..=69 => (year as i64 + 2000, loss),
        70..=99 => (year as i64 + 1900, loss),
        _ => (0, Loss::OutOfRange),
    }
}
