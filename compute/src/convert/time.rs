//! Anything as a date or a time, in the many spellings that MySQL reads.

use super::{Loss, number};
use crate::temporal::{
    MAX_TIME_MICROS, MICROS_PER_DAY, MICROS_PER_MINUTE, MICROS_PER_SECOND, round_micros,
};
use crate::types::parse_offset_minutes;
use crate::{DataType, DateTime, EvalContext, SqlMode, TypeKind, Value};

/// The last microsecond that a TIMESTAMP holds, in January 2038.
const MAX_TIMESTAMP_MICROS: i64 = (1 << 31) * MICROS_PER_SECOND - 1;

/// A date or time that was read, and how it was written.
#[derive(Clone, Copy, Debug)]
pub struct Parsed<T> {
    pub value: T,
    pub has_time: bool,
    pub fraction_digits: u8,
    /// The `+hh:mm` after a DATETIME.
    pub offset_minutes: Option<i32>,
    pub loss: Loss,
}

struct Scanner<'a>(&'a [u8]);

impl<'a> Scanner<'a> {
    fn take_while(&mut self, wanted: impl Fn(&u8) -> bool) -> &'a [u8] {
        let (taken, rest) = self.0.split_at(self.0.iter().take_while(|byte| wanted(byte)).count());
        self.0 = rest;
        taken
    }

    fn digits(&mut self) -> &'a [u8] {
        self.take_while(u8::is_ascii_digit)
    }

    /// Takes separators, but only if a digit follows them.
    fn separator(&mut self, is_separator: impl Fn(&u8) -> bool) -> bool {
        let mut ahead = Scanner(self.0);
        let found = !ahead.take_while(is_separator).is_empty()
            && ahead.0.first().is_some_and(u8::is_ascii_digit);
        if found {
            *self = ahead;
        }
        found
    }

    /// The microseconds of a `.ffffff`, rounded, and its digit count.
    fn fraction(&mut self) -> (i64, u8) {
        let Some(rest) = self.0.strip_prefix(b".") else { return (0, 0) };
        self.0 = rest;
        let digits = self.digits();
        let tenths_of_micros = (0..7).fold(0, |sum, at| {
            sum * 10 + i64::from(digits.get(at).map_or(0, |digit| digit - b'0'))
        });
        ((tenths_of_micros + 5) / 10, digits.len().min(6) as u8)
    }

    fn loss(&self) -> Loss {
        if self.0.is_empty() { Loss::None } else { Loss::Truncated }
    }
}

/// Saturates far above any field's range.
fn number_of(digits: &[u8]) -> i64 {
    digits.iter().fold(0, |sum, digit| (sum * 10 + i64::from(digit - b'0')).min(99_999_999_999))
}

pub fn four_digit_year(year: i64) -> i64 {
    year + if year < 70 { 2000 } else { 1900 }
}

pub fn parse_datetime(text: &[u8]) -> Option<Parsed<DateTime>> {
    let mut scanner = Scanner(text.trim_ascii());
    let first = scanner.digits();
    let mut fields = smallvec::SmallVec::<[&[u8]; 8]>::new();
    if first.len() > 4 {
        let (year, rest) = first.split_at(if matches!(first.len(), 8 | 14..) { 4 } else { 2 });
        fields.push(year);
        fields.extend(rest.chunks(2).take(6));
        if fields.len() == 3 && scanner.separator(|byte| *byte == b'T') {
            fields.extend(scanner.digits().chunks(2).take(4));
        }
    } else {
        fields.push(first);
        while fields.len() < 6 {
            let after_date = fields.len() == 3;
            if !scanner.separator(|byte| {
                byte.is_ascii_punctuation() || (after_date && b"T \t\n".contains(byte))
            }) {
                break;
            }
            fields.push(scanner.digits());
        }
    }
    if first.is_empty() || !(3..=6).contains(&fields.len()) {
        return None;
    }
    let (micros, fraction_digits) = if fields.len() == 6 { scanner.fraction() } else { (0, 0) };
    let offset_minutes = std::str::from_utf8(scanner.0).ok().and_then(parse_offset_minutes);
    let field = |at: usize| u8::try_from(fields.get(at).map_or(0, |digits| number_of(digits))).ok();
    let is_zero = fields[..3].iter().all(|digits| number_of(digits) == 0);
    let year = number_of(fields[0]);
    let year = if fields[0].len() == 2 && !is_zero { four_digit_year(year) } else { year } as u16;
    let date = DateTime::from_date(year, field(1)?, field(2)?);
    let whole = Some(DateTime { hour: field(3)?, minute: field(4)?, second: field(5)?, ..date })
        .filter(DateTime::is_valid)?;
    let value = DateTime { micros: micros as u32, ..whole }.round(6)?;
    let loss = if offset_minutes.is_some() { Loss::None } else { scanner.loss() };
    Some(Parsed { value, has_time: fields.len() > 3, fraction_digits, offset_minutes, loss })
}

/// Whether text that stands where a time is wanted is long enough to be a DATETIME, and shaped like one.
pub fn may_have_date(text: &[u8]) -> bool {
    text.len() >= 12
        && (text.contains(&b' ') || text.contains(&b'T') || Scanner(text).digits().len() >= 12)
}

/// Reads `[-][days ]h:m[:s][.f]`, `[-]hhmmss[.f]`, or the time of a DATETIME.
pub fn parse_time(text: &[u8]) -> Option<Parsed<i64>> {
    let text = text.trim_ascii();
    if may_have_date(text)
        && let Some(Parsed { value, fraction_digits, loss, has_time: true, .. }) =
            parse_datetime(text)
    {
        return Some(Parsed {
            value: value.time_of_day(),
            has_time: true,
            fraction_digits,
            offset_minutes: None,
            loss,
        });
    }
    let mut scanner = Scanner(text.strip_prefix(b"-").unwrap_or(text));
    let first = scanner.digits();
    if first.is_empty() && !scanner.0.starts_with(b".") {
        return None;
    }
    let first = number_of(first);
    let has_days = scanner.separator(u8::is_ascii_whitespace);
    let hours = if has_days { first * 24 + number_of(scanner.digits()) } else { first };
    let mut field = || scanner.separator(|byte| *byte == b':').then(|| number_of(scanner.digits()));
    let (hours, minutes, seconds) = match field() {
        Some(minutes) => (hours, minutes, field().unwrap_or(0)),
        None if has_days => (hours, 0, 0),
        None => (first / 10_000, first / 100 % 100, first % 100),
    };
    if minutes > 59 || seconds > 59 {
        return None;
    }
    let (fraction, fraction_digits) = scanner.fraction();
    let micros = (hours.min(839) * 3600 + minutes * 60 + seconds) * MICROS_PER_SECOND + fraction;
    let loss = if micros > MAX_TIME_MICROS { Loss::OutOfRange } else { scanner.loss() };
    let value = micros.min(MAX_TIME_MICROS) * if text.starts_with(b"-") { -1 } else { 1 };
    Some(Parsed { value, has_time: true, fraction_digits, offset_minutes: None, loss })
}

/// A DATE, DATETIME or TIMESTAMP on the session's clock.
#[inline]
pub fn local(packed: i64, ty: &DataType, ctx: &EvalContext) -> DateTime {
    let time = DateTime::unpack(packed, ty.kind);
    if ty.kind == TypeKind::Timestamp { ctx.time_zone.to_local(time) } else { time }
}

/// The text to read a date or time from. A number's digits are padded to the next length that spells a date.
fn spelling(value: &Value, from: &DataType, ctx: &EvalContext) -> bytes::Bytes {
    match number::plain(value, from, ctx) {
        Value::Bytes(text) => text,
        _ if from.has_collation() => super::text_of(value, from, ctx),
        _ => {
            let digits = number::to_decimal(value, from, ctx).0.to_string();
            let whole = digits.find('.').unwrap_or(digits.len());
            let padded = [6, 8, 12, 14]
                .into_iter()
                .find(|length| whole <= *length && !digits.starts_with('-'));
            let padded = if whole == 7 { None } else { padded };
            ("0".repeat(padded.map_or(0, |length| length - whole)) + &digits).into()
        }
    }
}

/// On the session's clock. A TIME is taken to be today's.
pub fn to_datetime(value: &Value, from: &DataType, ctx: &EvalContext) -> Option<Parsed<DateTime>> {
    let exact = |value| {
        let has_time = from.kind != TypeKind::Date;
        Parsed {
            value,
            has_time,
            fraction_digits: from.scale,
            offset_minutes: None,
            loss: Loss::None,
        }
    };
    match value {
        Value::Int(packed) if from.has_date() => Some(exact(local(*packed, from, ctx))),
        Value::Int(micros) if from.kind == TypeKind::Time => {
            ctx.local_now().date().add_micros(*micros).map(exact)
        }
        _ if from.is_numeric()
            && value.as_f64().is_some_and(|number| number != 0.0 && number < 101.0) =>
        {
            None
        }
        _ => {
            let mut parsed = parse_datetime(&spelling(value, from, ctx))?;
            if let Some(minutes) = parsed.offset_minutes {
                parsed.value = ctx
                    .time_zone
                    .to_local(parsed.value.add_micros(-i64::from(minutes) * MICROS_PER_MINUTE)?);
            }
            Some(parsed)
        }
    }
}

pub fn to_time(value: &Value, from: &DataType, ctx: &EvalContext) -> Option<(i64, Loss)> {
    match value {
        Value::Int(micros) if from.kind == TypeKind::Time => Some((*micros, Loss::None)),
        Value::Int(packed) if from.has_date() => {
            Some((local(*packed, from, ctx).time_of_day(), Loss::None))
        }
        _ => {
            let parsed = parse_time(&spelling(value, from, ctx))?;
            (!from.is_numeric() || parsed.loss != Loss::OutOfRange)
                .then_some((parsed.value, parsed.loss))
        }
    }
}

pub fn fit_time(micros: i64, to: &DataType) -> i64 {
    round_micros(micros, to.scale).clamp(-MAX_TIME_MICROS, MAX_TIME_MICROS)
}

/// Whether `sql_mode` allows the zeros in this date.
pub fn zeros_allowed(time: &DateTime, ctx: &EvalContext) -> bool {
    let forbidding_mode =
        if time.is_zero_date() { SqlMode::NO_ZERO_DATE } else { SqlMode::NO_ZERO_IN_DATE };
    !time.has_zero_part() || !ctx.sql_mode.contains(forbidding_mode)
}

/// Packs a time on the session's clock as a DATE, DATETIME or TIMESTAMP. `None` if that cannot hold it.
pub fn fit_datetime(time: DateTime, to: &DataType, ctx: &EvalContext) -> Option<i64> {
    let fitted = match to.kind {
        TypeKind::Date if time.time_of_day() < MICROS_PER_DAY - MICROS_PER_SECOND => time,
        TypeKind::Timestamp if time != DateTime::default() => {
            let utc =
                ctx.time_zone.to_utc(time.round(to.scale).filter(|time| !time.has_zero_part())?);
            (MICROS_PER_SECOND..=MAX_TIMESTAMP_MICROS)
                .contains(&utc.unix_micros())
                .then_some(utc)?
        }
        _ => time.round(to.scale)?,
    };
    Some(fitted.pack(to.kind))
}
