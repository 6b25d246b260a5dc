//! CAST, and the conversions that expressions make unasked.

use super::{Loss, number, quoted, text_of, time};
use crate::json::{self, Json};
use crate::{Collation, DataType, ErrorCode, EvalContext, Result, SqlError, TypeKind, Value};

/// Converts as CAST does. What is lost raises a warning, or an error in a strict statement.
///
/// Only a `Char` target cuts a string to its length, so that a length that was merely estimated loses nothing.
pub fn cast(value: &Value, from: &DataType, to: &DataType, ctx: &EvalContext) -> Result<Value> {
    let truncated = |kind: &str| {
        let message = format!("Truncated incorrect {kind} value: '{}'", quoted(value, from, ctx));
        ctx.complain(ErrorCode::TruncatedWrongValue, message)
    };
    let is_blank = || value.as_bytes().is_some_and(|text| text.trim_ascii().is_empty());
    match to.kind {
        _ if value.is_null() => Ok(Value::Null),
        TypeKind::Null => Ok(Value::Null),
        TypeKind::TinyInt
        | TypeKind::SmallInt
        | TypeKind::MediumInt
        | TypeKind::Int
        | TypeKind::BigInt
        | TypeKind::Bit => {
            let (int, loss) = match value {
                Value::Bytes(text) if from.is_string() => number::parse_integer(text),
                _ => number::to_integer(value, from, ctx),
            };
            // Integers wrap between signed and unsigned, and other numbers stop at the target's ends.
            let wraps = to.unsigned || !matches!(value, Value::Decimal(_) | Value::Double(_));
            let (min, max) = if to.kind == TypeKind::BigInt && wraps {
                (i64::MIN.into(), u64::MAX.into())
            } else {
                to.integer_range()
            };
            let fitted = int.clamp(min, max);
            if loss > Loss::Rounded || fitted != int {
                truncated(if from.kind == TypeKind::Decimal { "DECIMAL" } else { "INTEGER" })?;
            }
            Ok(number::integer_value(fitted, to))
        }
        TypeKind::Decimal => {
            let (exact, loss) = number::to_decimal(value, from, ctx);
            if loss > Loss::Rounded {
                truncated("DECIMAL")?;
            }
            let (fitted, loss) = number::fit_decimal(exact, to);
            if loss == Loss::OutOfRange {
                ctx.complain(
                    ErrorCode::OutOfRange,
                    format!("Out of range value for column 'cast(.. as {to})' at row 1"),
                )?;
            }
            Ok(fitted.into())
        }
        TypeKind::Float | TypeKind::Double => {
            let (double, loss) = number::to_double(value, from, ctx);
            if loss > Loss::Rounded && !is_blank() {
                truncated("DOUBLE")?;
            }
            match if to.kind == TypeKind::Float { f64::from(double as f32) } else { double } {
                fitted if fitted.is_finite() => Ok(fitted.into()),
                _ => Err(SqlError::new(
                    ErrorCode::DataOutOfRange,
                    "DOUBLE value is out of range in 'cast(.. as float)'",
                )),
            }
        }
        TypeKind::Year => match number::to_year(value, from, ctx) {
            (year, Loss::None | Loss::Rounded) => Ok(year.into()),
            (year, loss) => {
                truncated("YEAR").map(|()| (loss == Loss::Truncated).then_some(year).into())
            }
        },
        TypeKind::Date | TypeKind::DateTime | TypeKind::Timestamp => {
            let parsed = time::to_datetime(value, from, ctx)
                .filter(|parsed| from.has_date() || time::zeros_allowed(&parsed.value, ctx));
            let fit = |time: crate::DateTime| {
                time::fit_datetime(
                    if to.kind == TypeKind::Date { time.date() } else { time },
                    to,
                    ctx,
                )
            };
            let packed = parsed.and_then(|parsed| fit(parsed.value));
            match parsed.filter(|_| packed.is_some()) {
                Some(parsed) if parsed.loss == Loss::None => {}
                Some(parsed) => truncated(if parsed.has_time { "datetime" } else { "date" })?,
                None => ctx.complain(
                    ErrorCode::TruncatedWrongValue,
                    format!("Incorrect datetime value: '{}'", quoted(value, from, ctx)),
                )?,
            }
            Ok(packed.into())
        }
        TypeKind::Time => {
            let parsed = time::to_time(value, from, ctx);
            if parsed.is_none_or(|(_, loss)| loss > Loss::Rounded) {
                truncated("time")?;
            }
            Ok(parsed.map(|(micros, _)| time::fit_time(micros, to)).into())
        }
        TypeKind::Char | TypeKind::VarChar | TypeKind::Text => {
            let Some(mut text) = transcode(text_of(value, from, ctx), from, to, ctx)? else {
                return Ok(Value::Null);
            };
            if to.kind == TypeKind::Char {
                let kept = to.collation.prefix_bytes(&text, to.length as usize);
                if kept < text.len() {
                    truncated(&format!("{}({})", to.name().to_uppercase(), to.length))?;
                    text.truncate(kept);
                } else if to.is_binary_string() {
                    let mut padded = text.to_vec();
                    padded.resize(to.length as usize, 0);
                    text = padded.into();
                }
            }
            Ok(text.into())
        }
        TypeKind::Json if from.is_string() && !from.is_binary_string() => {
            Ok(json::store(&parse_json_argument(value, from, 1, "cast_as_json")?)?.into())
        }
        TypeKind::Json => Ok(to_json_text(value, from, ctx)?.into()),
        TypeKind::Enum | TypeKind::Set => {
            super::assign(value, from, to, super::Target { column: "cast", row: 1 }, ctx)
        }
    }
}

/// `None`, with a warning, for bytes that are not text of the target's character set.
fn transcode(
    text: bytes::Bytes,
    from: &DataType,
    to: &DataType,
    ctx: &EvalContext,
) -> Result<Option<bytes::Bytes>> {
    if text.is_ascii() || from.collation.charset() == to.collation.charset() {
        return Ok(Some(text));
    }
    if to.collation == Collation::Binary {
        return Ok(Some(from.collation.encode(&text).into_owned().into()));
    }
    if from.collation != Collation::Binary {
        return Ok(Some(to.collation.replace_unfit(&text).into()));
    }
    let decoded = to.collation.decode(&text);
    let Some(at) = to.collation.first_unfit(&decoded) else {
        return Ok(Some(decoded.into_owned().into()));
    };
    let shown = hex::encode_upper(&decoded[at..decoded.len().min(at + 3)]);
    ctx.complain(
        ErrorCode::InvalidCharacterString,
        format!("Invalid {} character string: '{shown}'", to.collation.charset()),
    )?;
    Ok(None)
}

/// An argument that must be a JSON document, or a string that spells one. `position` counts from 1.
pub fn parse_json_argument(
    value: &Value,
    ty: &DataType,
    position: usize,
    function: &str,
) -> Result<Json> {
    match value {
        // A unique-mode merge may have wrapped the deepest document in one more array.
        Value::Bytes(text) if ty.kind == TypeKind::Json => json::load(text),
        Value::Bytes(_) if ty.is_binary_string() => Err(binary_json()),
        Value::Bytes(text) => json::parse(text)?.map_err(|json::Invalid { reason, position: at }| {
            let message = format!("Invalid JSON text in argument {position} to function {function}: \"{reason}\" at position {at}.");
            SqlError::new(ErrorCode::InvalidJsonTextInParam, message)
        }),
        _ => Err(SqlError::new(
            ErrorCode::InvalidTypeForJson,
            format!("Invalid data type for JSON data in argument {position} to function {function}; a JSON string or JSON type is required."),
        )),
    }
}

pub(super) fn binary_json() -> SqlError {
    SqlError::new(
        ErrorCode::InvalidJsonCharset,
        "Cannot create a JSON value from a string with CHARACTER SET 'binary'.",
    )
}

/// A SQL value as a JSON value. A string becomes a JSON string, and is not parsed.
pub fn to_json(value: &Value, ty: &DataType, ctx: &EvalContext) -> Result<Json> {
    use base64::Engine;
    Ok(match value {
        Value::Null => Json::Null,
        Value::Bytes(text) if ty.kind == TypeKind::Json => json::load(text)?,
        Value::Bytes(bytes) if ty.is_binary_string() => {
            format!("base64:type15:{}", base64::prelude::BASE64_STANDARD.encode(bytes)).into()
        }
        _ if ty.is_temporal() => value.to_text(&ty.clone().with_scale(6), &ctx.time_zone).into(),
        _ if ty.has_collation() => value.to_text(ty, &ctx.time_zone).into(),
        Value::Int(int) if ty.is_boolean() => Json::Bool(*int != 0),
        Value::Int(int) => (*int).into(),
        Value::UInt(int) => (*int).into(),
        _ => value.as_f64().into(),
    })
}

/// The held form of [`to_json`]'s result, in which a decimal keeps all its digits.
pub fn to_json_text(value: &Value, ty: &DataType, ctx: &EvalContext) -> Result<bytes::Bytes> {
    if matches!(value, Value::Decimal(_)) || (ty.kind == TypeKind::Json && !value.is_null()) {
        return Ok(text_of(value, ty, ctx));
    }
    Ok(json::store(&to_json(value, ty, ctx)?)?.into())
}
