//! Adding to dates and times, and the differences between them.

use super::Param::{Any, Date, OwnText, Time};
use super::calendar::{calendar_day, micros_of_seconds, time_result};
use super::{Args, Binding, Definition, returns, rewrite, strict};
use crate::convert::{Loss, quoted, time};
use crate::expr::coerce;
use crate::temporal::{
    MAX_TIME_MICROS, MICROS_PER_DAY, MICROS_PER_HOUR, MICROS_PER_MINUTE, MICROS_PER_SECOND,
    write_time,
};
use crate::{DataType, DateTime, ErrorCode, Expr, Result, SqlError, TypeKind, Value};

pub const FUNCTIONS: &[Definition] = &[
    strict("date_add", 3..=3, &[], shifted_type, |args| shift(args, 1)),
    strict("date_sub", 3..=3, &[], shifted_type, |args| shift(args, -1)),
    rewrite("timestampadd", 3..=3, |args| Expr::call("date_add", args.into_iter().rev().collect())),
    strict("timestampdiff", 3..=3, &[OwnText, Date], returns::integer, timestamp_difference),
    strict(
        "datediff",
        2..=2,
        &[Date],
        |_| Ok(DataType::bigint().with_length(9)),
        |args| {
            Ok(calendar_day(args, 0)?
                .zip(calendar_day(args, 1)?)
                .map(|(end, start)| end.day_number() - start.day_number())
                .into())
        },
    ),
    strict(
        "timediff",
        2..=2,
        &[],
        |call| Ok(DataType::time(most_fraction_digits(call))),
        time_difference,
    ),
    strict("addtime", 2..=2, &[Any, Time], time_sum_type, |args| add_time(args, args.int(1)))
        .shortcut(sum_of_dates),
    strict("subtime", 2..=2, &[Any, Time], time_sum_type, |args| add_time(args, -args.int(1)))
        .shortcut(sum_of_dates),
];

const FIELD_NAMES: [&str; 7] = ["YEAR", "MONTH", "DAY", "HOUR", "MINUTE", "SECOND", "MICROSECOND"];
/// In months for the first two, and in microseconds for the rest.
const FIELD_SIZES: [i64; 7] =
    [12, 1, MICROS_PER_DAY, MICROS_PER_HOUR, MICROS_PER_MINUTE, MICROS_PER_SECOND, 1];

/// An INTERVAL's unit: a run of fields, such as DAY_MINUTE, or a multiple of one, such as WEEK.
#[derive(Clone, Copy)]
pub struct Unit {
    pub first: usize,
    pub last: usize,
    multiple: i64,
}

impl Unit {
    const MONTH: usize = 1;
    pub const DAY: usize = 2;
    const SECOND: usize = 5;
    pub const MICROSECOND: usize = 6;

    /// From the literal that names it.
    pub fn of(name: &Expr) -> Result<Self> {
        let name = name.as_literal().and_then(Value::as_str).unwrap_or_default();
        let field =
            |name: &str| FIELD_NAMES.iter().position(|known| known.eq_ignore_ascii_case(name));
        let (first, last) = name.split_once('_').unwrap_or((name, name));
        match field(first).zip(field(last)) {
            Some((first, last)) if first <= last => Ok(Self { first, last, multiple: 1 }),
            _ if name.eq_ignore_ascii_case("WEEK") => {
                Ok(Self { first: Self::DAY, last: Self::DAY, multiple: 7 })
            }
            _ if name.eq_ignore_ascii_case("QUARTER") => {
                Ok(Self { first: Self::MONTH, last: Self::MONTH, multiple: 3 })
            }
            _ => Err(SqlError::new(
                ErrorCode::WrongArguments,
                format!("'{name}' is not a unit of time"),
            )),
        }
    }

    fn counts_months(self) -> bool {
        self.last <= Self::MONTH
    }

    /// An amount of this unit, in months or microseconds. Text holds a number for each field, counted from the last.
    fn measure(self, amount: &Value) -> Option<i64> {
        let text = match amount {
            Value::Bytes(text) => text.trim_ascii(),
            _ if self.last == Self::SECOND => return Some(micros_of_seconds(amount)),
            _ => return amount.as_i64()?.checked_mul(FIELD_SIZES[self.last] * self.multiple),
        };
        let mut numbers =
            text.rsplit(|byte| !byte.is_ascii_digit()).filter(|digits| !digits.is_empty());
        let mut total = 0i64;
        for (field, digits) in (self.first..=self.last).rev().zip(&mut numbers) {
            let padding = if field == Self::MICROSECOND {
                10i64.pow(6usize.saturating_sub(digits.len()) as u32)
            } else {
                1
            };
            total = total.checked_add(
                std::str::from_utf8(digits)
                    .ok()?
                    .parse::<i64>()
                    .ok()?
                    .checked_mul(FIELD_SIZES[field] * padding)?,
            )?;
        }
        numbers.next().is_none().then_some(if text.starts_with(b"-") { -total } else { total })
    }
}

/// A string or number stays as it is, and gives a string: only its value says whether it has a time.
fn shifted_type(call: &mut Binding) -> Result<DataType> {
    let (unit, amount) = (Unit::of(&call.args[2])?, &call.args[1]);
    call.args[1] = match unit.last {
        _ if unit.first != unit.last => coerce::to_string(amount, None),
        Unit::SECOND => coerce::to_number(amount.unrounded()),
        _ => coerce::to_integer(amount),
    };
    let added_digits = match unit.last {
        Unit::MICROSECOND => 6,
        Unit::SECOND if unit.first == unit.last => call.ty(1).scale.min(6),
        _ => 0,
    };
    let digits = call.ty(0).scale.max(added_digits);
    let ty = match call.ty(0).kind {
        TypeKind::Date if unit.last <= Unit::DAY => DataType::new(TypeKind::Date),
        TypeKind::Time if unit.first > Unit::DAY => return Ok(DataType::time(digits)),
        _ if call.ty(0).is_temporal() => DataType::datetime(digits),
        _ => return call.text(29),
    };
    call.args[0] = coerce::to_datetime(&call.args[0]);
    Ok(ty)
}

fn overflow(args: &Args<'_>) -> Result<Value> {
    let field = if args.ty.kind == TypeKind::Time { "time" } else { "datetime" };
    args.null_because(
        ErrorCode::DatetimeFunctionOverflow,
        format!("Datetime function: {field} field overflow"),
    )
}

fn incorrect(args: &Args<'_>, position: usize) -> Result<Value> {
    let shown = quoted(&args.values[position], args.arg_type(position), args.ctx);
    args.null_because(
        ErrorCode::TruncatedWrongValue,
        format!("Incorrect datetime value: '{shown}'"),
    )
}

/// The result in the call's type. As a string it shows a time only if `has_time`, and a fraction only if it has one.
fn moment_result(args: &Args<'_>, moment: DateTime, has_time: bool) -> Value {
    if args.ty.has_date() {
        return moment.pack(args.ty.kind).into();
    }
    let mut text = Vec::new();
    if has_time {
        moment.write_text(if moment.micros > 0 { 6 } else { 0 }, &mut text)
    } else {
        moment.write_date(&mut text)
    }
    text.into()
}

fn shift(args: &Args<'_>, sign: i64) -> Result<Value> {
    let unit = Unit::of(&args.call.args[2])?;
    let Some(amount) = unit.measure(&args.values[1]).and_then(|amount| amount.checked_mul(sign))
    else {
        return overflow(args);
    };
    if args.ty.kind == TypeKind::Time {
        let shifted = args
            .int(0)
            .checked_add(amount)
            .filter(|micros| (-MAX_TIME_MICROS..=MAX_TIME_MICROS).contains(micros));
        return shifted.map_or_else(|| overflow(args), |micros| Ok(micros.into()));
    }
    let Some(start) = time::to_datetime(&args.values[0], args.arg_type(0), args.ctx)
        .filter(|start| !start.value.has_zero_part())
    else {
        return incorrect(args, 0);
    };
    let shifted = if unit.counts_months() {
        start.value.add_months(amount)
    } else {
        start.value.add_micros(amount)
    };
    shifted.map_or_else(
        || overflow(args),
        |shifted| Ok(moment_result(args, shifted, start.has_time || unit.last > Unit::DAY)),
    )
}

/// Counts only whole units.
fn timestamp_difference(args: &Args<'_>) -> Result<Value> {
    let unit = Unit::of(&args.call.args[0])?;
    let Some((start, end)) = calendar_day(args, 1)?.zip(calendar_day(args, 2)?) else {
        return Ok(Value::Null);
    };
    let difference = if unit.counts_months() {
        let (early, late) = (start.min(end), start.max(end));
        let month_number = |date: DateTime| i64::from(date.year) * 12 + i64::from(date.month);
        let last_is_partial = (late.day, late.time_of_day()) < (early.day, early.time_of_day());
        (month_number(late) - month_number(early) - i64::from(last_is_partial))
            * if end < start { -1 } else { 1 }
    } else {
        end.unix_micros() - start.unix_micros()
    };
    Ok((difference / (FIELD_SIZES[unit.last] * unit.multiple)).into())
}

fn most_fraction_digits(call: &Binding) -> u8 {
    call.args.iter().map(coerce::fraction_digits).max().unwrap_or(0)
}

enum Moment {
    Dated(DateTime),
    Time(i64),
}

/// An argument as a DATETIME if it has both a date and a time, and otherwise as a TIME.
fn moment(args: &Args<'_>, position: usize) -> Option<Moment> {
    let (value, ty) = (&args.values[position], args.arg_type(position));
    // `10:11:12.5` could be read as five o'clock on a day in 2010.
    let may_be_dated =
        ty.kind != TypeKind::Time && value.as_bytes().is_none_or(time::may_have_date);
    let is_dated = |parsed: &time::Parsed<DateTime>| {
        ty.has_date() || (may_be_dated && parsed.has_time && parsed.loss == Loss::None)
    };
    match time::to_datetime(value, ty, args.ctx).filter(is_dated) {
        Some(parsed) => (!parsed.value.has_zero_part()).then_some(Moment::Dated(parsed.value)),
        None => time::to_time(value, ty, args.ctx).map(|(micros, _)| Moment::Time(micros)),
    }
}

fn time_difference(args: &Args<'_>) -> Result<Value> {
    if (0..2).any(|position| args.arg_type(position).kind == TypeKind::Date) {
        // A DATE goes only with another date that has no time.
        let [end, start] = [0, 1].map(|position| {
            let date = time::to_datetime(&args.values[position], args.arg_type(position), args.ctx);
            date.filter(|date| !date.has_time && !date.value.has_zero_part())
        });
        let Some((end, start)) = end.zip(start) else { return Ok(Value::Null) };
        return time_result(args, end.value.unix_micros() - start.value.unix_micros());
    }
    match (moment(args, 0), moment(args, 1)) {
        (Some(Moment::Dated(end)), Some(Moment::Dated(start))) => {
            time_result(args, end.unix_micros() - start.unix_micros())
        }
        (Some(Moment::Time(end)), Some(Moment::Time(start))) => time_result(args, end - start),
        (None, _) => incorrect(args, 0),
        (_, None) => incorrect(args, 1),
        _ => Ok(Value::Null),
    }
}

/// What is added must be a time, and a DATETIME is none.
fn sum_of_dates(args: &[Expr]) -> Option<Result<Expr>> {
    let is_datetime = matches!(args[1].ty().kind, TypeKind::DateTime | TypeKind::Timestamp);
    is_datetime.then(|| Expr::call("addtime", vec![args[0].clone(), Expr::null()]))
}

fn time_sum_type(call: &mut Binding) -> Result<DataType> {
    match call.ty(0) {
        ty if ty.has_date() => Ok(DataType::datetime(most_fraction_digits(call))),
        ty if ty.kind == TypeKind::Time => Ok(DataType::time(most_fraction_digits(call))),
        _ => call.text(29),
    }
}

fn add_time(args: &Args<'_>, micros: i64) -> Result<Value> {
    match moment(args, 0) {
        None => incorrect(args, 0),
        Some(Moment::Dated(start)) => start
            .add_micros(micros)
            .map_or_else(|| overflow(args), |sum| Ok(moment_result(args, sum, true))),
        Some(Moment::Time(start)) if args.ty.kind == TypeKind::Time => {
            time_result(args, start + micros)
        }
        Some(Moment::Time(start)) => {
            let (sum, mut text) =
                ((start + micros).clamp(-MAX_TIME_MICROS, MAX_TIME_MICROS), Vec::new());
            write_time(sum, if sum % MICROS_PER_SECOND == 0 { 0 } else { 6 }, &mut text);
            Ok(text.into())
        }
    }
}
