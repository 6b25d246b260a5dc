//! Storing a value in a column.

use std::fmt;

use super::{Loss, number, quoted, text_of, time};
use crate::{Collation, DataType, ErrorCode, EvalContext, Result, SqlError, TypeKind, Value, json};

/// Where a value is going, for messages. Rows count from 1.
#[derive(Clone, Copy, Debug)]
pub struct Target<'a> {
    pub column: &'a str,
    pub row: u64,
}

impl fmt::Display for Target<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "for column '{}' at row {}", self.column, self.row)
    }
}

/// Converts a value to a column's type. One that does not fit is an error in a strict statement, and is otherwise
/// adjusted with a warning. NULL passes through: the caller knows what a NOT NULL column should do with it.
#[inline]
pub fn assign(
    value: &Value,
    from: &DataType,
    to: &DataType,
    target: Target<'_>,
    ctx: &EvalContext,
) -> Result<Value> {
    match value {
        Value::Null => Ok(Value::Null),
        Value::Int(int) if from.is_integer() && to.is_integer() => {
            match number::fit_integer((*int).into(), to) {
                (fitted, Loss::None) => Ok(fitted),
                _ => Assignment { value, from, to, target, ctx }.convert(),
            }
        }
        _ => Assignment { value, from, to, target, ctx }.convert(),
    }
}

#[derive(Clone, Copy)]
struct Assignment<'a> {
    value: &'a Value,
    from: &'a DataType,
    to: &'a DataType,
    target: Target<'a>,
    ctx: &'a EvalContext,
}

impl Assignment<'_> {
    fn convert(&self) -> Result<Value> {
        let Self { value, from, to, ctx, .. } = *self;
        if let Some(number) = value
            .as_bytes()
            .filter(|_| from.is_hex_literal() && (to.is_numeric() || to.kind == TypeKind::Year))
        {
            return Assignment {
                value: &bytes_as_number(number),
                from: &DataType::unsigned_bigint(),
                ..*self
            }
            .convert();
        }
        match to.kind {
            TypeKind::Null => Ok(Value::Null),
            TypeKind::TinyInt
            | TypeKind::SmallInt
            | TypeKind::MediumInt
            | TypeKind::Int
            | TypeKind::BigInt => {
                let (int, reading) = number::to_integer(value, from, ctx);
                let is_below_zero =
                    to.unsigned && matches!(value, Value::Decimal(exact) if exact.is_negative());
                let (fitted, fitting) =
                    number::fit_integer(if is_below_zero { -1 } else { int }, to);
                self.report(reading.max(fitting), "integer").map(|()| fitted)
            }
            TypeKind::Decimal => {
                let (exact, reading) = number::to_decimal(value, from, ctx);
                let (fitted, fitting) = number::fit_decimal(exact, to);
                let reading =
                    if reading == Loss::Truncated && ctx.strict { Loss::Invalid } else { reading };
                self.report(reading.max(fitting), "decimal").map(|()| fitted.into())
            }
            TypeKind::Float | TypeKind::Double => {
                let (double, reading) = number::to_double(value, from, ctx);
                let (fitted, fitting) = number::fit_float(double, to);
                let reading = if reading == Loss::Invalid { Loss::Truncated } else { reading };
                self.report(reading.max(fitting), "double").map(|()| fitted.into())
            }
            TypeKind::Year => {
                let (year, loss) = number::to_year(value, from, ctx);
                self.report(loss, "integer").map(|()| year.into())
            }
            TypeKind::Char | TypeKind::VarChar | TypeKind::Text => self.string(),
            TypeKind::Date | TypeKind::DateTime | TypeKind::Timestamp => self.datetime(),
            TypeKind::Time if value.as_bytes().is_some_and(<[u8]>::is_empty) => Ok(Value::Int(0)),
            TypeKind::Time => {
                let (micros, loss) = time::to_time(value, from, ctx).unwrap_or((0, Loss::Invalid));
                self.report_temporal(loss).map(|()| time::fit_time(micros, to).into())
            }
            TypeKind::Enum => self.enum_member(),
            TypeKind::Set => self.set_members(),
            TypeKind::Bit => self.bits(),
            TypeKind::Json => self.json(),
        }
    }

    fn report(&self, loss: Loss, kind: &str) -> Result<()> {
        let Self { target, ctx, .. } = *self;
        match loss {
            Loss::None => {}
            Loss::Rounded => ctx.note(ErrorCode::DataTruncated, format!("Data truncated {target}")),
            Loss::Truncated => {
                ctx.complain(ErrorCode::DataTruncated, format!("Data truncated {target}"))?
            }
            Loss::OutOfRange => {
                ctx.complain(ErrorCode::OutOfRange, format!("Out of range value {target}"))?
            }
            Loss::Invalid => {
                ctx.complain(ErrorCode::TruncatedWrongValueForField, self.incorrect(kind))?
            }
        }
        Ok(())
    }

    fn incorrect(&self, kind: &str) -> String {
        format!(
            "Incorrect {kind} value: '{}' {}",
            quoted(self.value, self.from, self.ctx),
            self.target
        )
    }

    fn report_temporal(&self, loss: Loss) -> Result<()> {
        let kind = if self.to.kind == TypeKind::Timestamp { "datetime" } else { self.to.name() };
        match loss {
            _ if loss >= Loss::Truncated && self.ctx.strict => {
                Err(SqlError::new(ErrorCode::TruncatedWrongValue, self.incorrect(kind)))
            }
            Loss::Rounded if self.ctx.strict => {
                self.ctx.note(ErrorCode::TruncatedWrongValue, self.incorrect(kind));
                Ok(())
            }
            Loss::Invalid => self.report(Loss::Truncated, kind),
            _ => self.report(loss, kind),
        }
    }

    fn too_long(&self, lenient: Loss) -> Result<()> {
        if self.ctx.strict {
            return Err(SqlError::new(
                ErrorCode::DataTooLong,
                format!("Data too long {}", self.target),
            ));
        }
        self.report(lenient, "string")
    }

    fn string(&self) -> Result<Value> {
        let Self { from, to, ctx, .. } = *self;
        let mut text = text_of(self.value, from, ctx);
        if !text.is_ascii() {
            text = self.transcode(text)?;
        }
        let is_binary = to.collation == Collation::Binary;
        let limit = to.length as usize;
        if let Value::Double(double) = self.value
            && text.len() > limit
        {
            text = rounded_to_fit(*double, limit).map_or(text, Into::into);
        }
        let kept = match to.kind {
            TypeKind::Text if text.len() <= limit => text.len(),
            TypeKind::Text if to.collation.max_char_bytes() > 1 => {
                (0..=limit).rfind(|at| text[*at] >> 6 != 2).unwrap_or(0)
            }
            _ => to.collation.prefix_bytes(&text, limit),
        };
        if kept < text.len() {
            if is_binary || text[kept..].iter().any(|byte| *byte != b' ') {
                self.too_long(Loss::Truncated)?;
            } else if to.kind != TypeKind::Char {
                self.report(Loss::Rounded, "string")?;
            }
            text.truncate(kept);
        }
        match to.kind {
            TypeKind::Char if is_binary => {
                text = [&text[..], &vec![0; limit - text.len()]].concat().into()
            }
            TypeKind::Char => text.truncate(without_trailing_spaces(&text).len()),
            _ => {}
        }
        Ok(text.into())
    }

    fn transcode(&self, mut text: bytes::Bytes) -> Result<bytes::Bytes> {
        let (from, to) = (self.from.collation, self.to.collation);
        if to == Collation::Binary && from.charset() == "latin1" {
            text = from.encode(&text).into_owned().into();
        } else if from == Collation::Binary && to.charset() == "latin1" {
            text = to.decode(&text).into_owned().into();
        }
        let Some(at) = to.first_unfit(&text) else { return Ok(text) };
        let show = |byte: &u8| {
            if (b' '..=b'~').contains(byte) {
                char::from(*byte).into()
            } else {
                format!("\\x{byte:02X}")
            }
        };
        let shown: String = text[at..].iter().take(6).map(show).collect();
        let more = if text.len() > at + 6 { "..." } else { "" };
        self.ctx.complain(
            ErrorCode::TruncatedWrongValueForField,
            format!("Incorrect string value: '{shown}{more}' {}", self.target),
        )?;
        let valid = text.utf8_chunks().next().map_or("", |chunk| chunk.valid());
        Ok(to.replace_unfit(valid.as_bytes()).into())
    }

    fn datetime(&self) -> Result<Value> {
        let Self { value, from, to, ctx, .. } = *self;
        // Going through local time would merge the two instants of a repeated hour.
        if from.kind == to.kind
            && from.scale <= to.scale
            && *value != Value::Int(0)
            && to.kind == TypeKind::Timestamp
        {
            return Ok(value.clone());
        }
        let (packed, loss) = match time::to_datetime(value, from, ctx) {
            None => (0, Loss::Invalid),
            Some(parsed) => match time::fit_datetime(parsed.value, to, ctx)
                .filter(|_| time::zeros_allowed(&parsed.value, ctx))
            {
                None => (0, Loss::OutOfRange),
                Some(packed) if to.kind == TypeKind::Date && parsed.value.time_of_day() > 0 => {
                    (packed, parsed.loss.max(Loss::Rounded))
                }
                Some(packed) => (packed, parsed.loss),
            },
        };
        self.report_temporal(loss).map(|()| packed.into())
    }

    fn member_position(&self, name: &[u8]) -> Option<usize> {
        let equal = |member: &String| {
            self.to.collation.compare(member.as_bytes(), without_trailing_spaces(name)).is_eq()
        };
        self.to.member_names().iter().position(equal)
    }

    /// The value as a number, if it is one or is text that spells only one.
    fn whole_number(&self) -> Option<u64> {
        let (int, loss) = number::to_integer(self.value, self.from, self.ctx);
        int.try_into().ok().filter(|_| loss == Loss::None)
    }

    fn enum_member(&self) -> Result<Value> {
        let named = self
            .member_position(&text_of(self.value, self.from, self.ctx))
            .filter(|_| !self.from.is_numeric());
        let numbered = || {
            self.whole_number()
                .filter(|number| (1..=self.to.member_names().len() as u64).contains(number))
        };
        match named
            .map(|position| position as u64 + 1)
            .or_else(|| numbered().filter(|_| self.from.members.is_none()))
        {
            Some(position) => Ok(position.into()),
            None => self.report(Loss::Truncated, "enum").map(|()| Value::UInt(0)),
        }
    }

    fn set_members(&self) -> Result<Value> {
        let all =
            u64::MAX.checked_shr(64 - self.to.member_names().len().min(64) as u32).unwrap_or(0);
        let text = text_of(self.value, self.from, self.ctx);
        let names = text.split(|byte| *byte == b',').filter(|_| !text.is_empty());
        let positions: Vec<_> = names
            .map(|name| self.member_position(name).filter(|_| !self.from.is_numeric()))
            .collect();
        let named = positions.iter().flatten().fold(0, |bits, position| bits | 1u64 << position);
        let (bits, complete) = match self.whole_number() {
            Some(bits) if named == 0 && self.from.members.is_none() => {
                (bits & all, bits & all == bits)
            }
            _ => (named, positions.iter().all(Option::is_some)),
        };
        self.report(if complete { Loss::None } else { Loss::Truncated }, "set")
            .map(|()| bits.into())
    }

    fn bits(&self) -> Result<Value> {
        let int = match self.value {
            Value::Bytes(bytes) => {
                bytes.iter().fold(0i128, |int, byte| int.min(1 << 64) << 8 | i128::from(*byte))
            }
            Value::Int(int) if self.from.is_integer() => (*int as u64).into(),
            _ => number::to_integer(self.value, self.from, self.ctx).0,
        };
        match number::fit_integer(int, self.to) {
            (fitted, Loss::None) => Ok(fitted),
            (fitted, loss) => self.too_long(loss).map(|()| fitted),
        }
    }

    fn json(&self) -> Result<Value> {
        let parsed = match self.value {
            _ if self.from.kind == TypeKind::Json => return Ok(self.value.clone()),
            _ if self.from.is_binary_string() => return Err(super::cast::binary_json()),
            Value::Bytes(text) => json::parse(text)?,
            _ => Err(json::Invalid { reason: "not a JSON text, may need CAST", position: 0 }),
        };
        let invalid = |json::Invalid { reason, position }| {
            let column = self.target.column;
            let message = format!(
                "Invalid JSON text: \"{reason}\" at position {position} in value for column '{column}'."
            );
            SqlError::new(ErrorCode::InvalidJsonText, message)
        };
        Ok(json::store(&parsed.map_err(invalid)?)?.into())
    }
}

/// The text of a double with as many digits as fit in `width` characters.
fn rounded_to_fit(double: f64, width: usize) -> Option<Vec<u8>> {
    (0..17).rev().find_map(|decimals| {
        let (scientific, mut plain) = (format!("{double:.decimals$e}"), Vec::new());
        crate::write_double(scientific.parse().ok()?, &mut plain);
        [plain, scientific.into_bytes()].into_iter().find(|text| text.len() <= width)
    })
}

fn without_trailing_spaces(text: &[u8]) -> &[u8] {
    &text[..text.iter().rposition(|byte| *byte != b' ').map_or(0, |last| last + 1)]
}

/// The number that a hexadecimal or bit literal spells with its last eight bytes.
pub(crate) fn bytes_as_number(bytes: &[u8]) -> Value {
    Value::UInt(bytes.iter().fold(0, |int, byte| int << 8 | u64::from(*byte)))
}
