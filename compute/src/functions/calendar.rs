//! The current time, and the parts of dates and times.

use super::Param::{Any, Date, Int, OwnText, Time};
use super::interval::Unit;
use super::{Args, Binding, Definition, returns, rewrite, strict};
use crate::convert::time::four_digit_year;
use crate::expr::coerce;
use crate::expr::vector::{Operands, Vector};
use crate::temporal::{
    Clock, MAX_TIME_MICROS, MICROS_PER_SECOND, days_in_month, fraction_unit, round_micros,
};
use crate::{
    DataType, DateTime, Decimal, ErrorCode, Expr, Result, Rounding, SqlError, TimeZone, TypeKind,
    Value,
};

pub const MONTH_NAMES: [&str; 12] = [
    "January",
    "February",
    "March",
    "April",
    "May",
    "June",
    "July",
    "August",
    "September",
    "October",
    "November",
    "December",
];
pub const DAY_NAMES: [&str; 7] =
    ["Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday"];
/// The last second that FROM_UNIXTIME and UNIX_TIMESTAMP know, in January 3001.
const MAX_UNIX_MICROS: i64 = 32_536_771_199_999_999;

/// A field of a date, which one with zeros in it has too.
macro_rules! field {
    ($name:literal, $field:expr) => {
        strict($name, 1..=1, &[Date], field_type, |args| {
            Ok(i64::from($field(args.datetime(0))).into())
        })
        .kernel(|operands| field_kernel(operands, |date| $field(date).into()))
    };
}

/// Something that only a day on the calendar has.
macro_rules! of_day {
    ($name:literal, $rule:expr, $result:expr) => {
        strict($name, 1..=1, &[Date], $rule, |args| Ok(calendar_day(args, 0)?.map($result).into()))
    };
}

pub const FUNCTIONS: &[Definition] = &[
    strict(
        "now",
        0..=1,
        &[Int],
        |call| clock_type(call, TypeKind::DateTime),
        |args| reading(args, args.ctx.local_now()),
    )
    .alias(&["current_timestamp", "localtime", "localtimestamp", "sysdate"])
    .reads_clock(),
    strict("curdate", 0..=0, &[], date_type, |args| reading(args, args.ctx.local_now()))
        .alias(&["current_date"])
        .reads_clock(),
    strict(
        "curtime",
        0..=1,
        &[Int],
        |call| clock_type(call, TypeKind::Time),
        |args| reading(args, args.ctx.local_now()),
    )
    .alias(&["current_time"])
    .reads_clock(),
    strict(
        "utc_timestamp",
        0..=1,
        &[Int],
        |call| clock_type(call, TypeKind::DateTime),
        |args| reading(args, args.ctx.utc_now()),
    )
    .reads_clock(),
    strict("utc_date", 0..=0, &[], date_type, |args| reading(args, args.ctx.utc_now()))
        .reads_clock(),
    strict(
        "utc_time",
        0..=1,
        &[Int],
        |call| clock_type(call, TypeKind::Time),
        |args| reading(args, args.ctx.utc_now()),
    )
    .reads_clock(),
    strict("unix_timestamp", 0..=1, &[], unix_timestamp_type, unix_timestamp).reads_clock(),
    strict(
        "from_unixtime",
        1..=2,
        &[Any],
        |call| Ok(DataType::datetime(seconds_scale(call, 0))),
        from_unixtime,
    )
    .shortcut(formatted_unixtime),
    strict(
        "convert_tz",
        3..=3,
        &[Date, OwnText],
        |call| Ok(DataType::datetime(call.ty(0).scale)),
        convert_zone,
    ),
    rewrite("date", 1..=1, |args| args[0].cast(DataType::new(TypeKind::Date))),
    rewrite("time", 1..=1, |args| Ok(coerce::to_time(&args[0]))),
    rewrite("timestamp", 1..=2, |mut args| {
        args[0] = args[0].coerce(&DataType::datetime(coerce::fraction_digits(&args[0])))?;
        if args.len() == 1 { Ok(args.remove(0)) } else { Expr::call("addtime", args) }
    }),
    field!("year", |date: DateTime| date.year),
    field!("quarter", |date: DateTime| date.month.div_ceil(3)),
    field!("month", |date: DateTime| date.month),
    field!("day", |date: DateTime| date.day).alias(&["dayofmonth"]),
    strict("hour", 1..=1, &[Time], field_type, |args| {
        Ok((Clock::of(args.int(0)).hours as i64).into())
    }),
    strict("minute", 1..=1, &[Time], field_type, |args| {
        Ok(i64::from(Clock::of(args.int(0)).minute).into())
    }),
    strict("second", 1..=1, &[Time], field_type, |args| {
        Ok(i64::from(Clock::of(args.int(0)).second).into())
    }),
    strict("microsecond", 1..=1, &[Time], field_type, |args| {
        Ok(i64::from(Clock::of(args.int(0)).micros).into())
    }),
    strict("extract", 2..=2, &[OwnText, Any], extract_type, extract).shortcut(extract_date_field),
    of_day!("dayofweek", field_type, |date| i64::from((date.weekday() + 1) % 7 + 1)),
    of_day!("weekday", field_type, |date| i64::from(date.weekday())),
    of_day!("dayofyear", field_type, |date| date.day_of_year()),
    of_day!("dayname", |call| call.text(9), |date| DAY_NAMES[usize::from(date.weekday())]),
    of_day!("weekofyear", field_type, |date| week(date, 3).1),
    of_day!("to_days", returns::integer, |date| date.day_number()),
    of_day!("to_seconds", returns::integer, |date| date.day_number() * 86_400
        + date.time_of_day() / MICROS_PER_SECOND),
    of_day!("last_day", date_type, |date| DateTime {
        day: days_in_month(date.year, date.month),
        ..date
    }
    .pack(TypeKind::Date)),
    strict(
        "monthname",
        1..=1,
        &[Date],
        |call| call.text(9),
        |args| {
            Ok(MONTH_NAMES.get(usize::from(args.datetime(0).month).wrapping_sub(1)).copied().into())
        },
    ),
    strict("week", 1..=2, &[Date, Int], field_type, |args| {
        Ok(calendar_day(args, 0)?.map(|date| week(date, args.int_or(1, 0)).1).into())
    }),
    strict("yearweek", 1..=2, &[Date, Int], field_type, |args| {
        Ok(calendar_day(args, 0)?
            .map(|date| week(date, args.int_or(1, 0) | 2))
            .map(|(year, week)| year * 100 + week)
            .into())
    }),
    strict("from_days", 1..=1, &[Int], date_type, |args| match args.int(0) {
        ..366 => Ok(Value::Int(0)),
        number => {
            Ok(DateTime::from_day_number(number).map(|date| date.pack(TypeKind::Date)).into())
        }
    }),
    strict("makedate", 2..=2, &[Int], date_type, make_date),
    strict(
        "maketime",
        3..=3,
        &[Int, Int, Any],
        |call| Ok(DataType::time(seconds_scale(call, 2))),
        make_time,
    ),
    strict(
        "sec_to_time",
        1..=1,
        &[Any],
        |call| Ok(DataType::time(seconds_scale(call, 0))),
        |args| time_result(args, micros_of_seconds(&args.values[0])),
    ),
    strict("time_to_sec", 1..=1, &[Time], returns::integer, |args| {
        Ok((args.int(0) / MICROS_PER_SECOND).into())
    }),
    strict("period_add", 2..=2, &[Int], returns::integer, |args| {
        let months = period_months(args, 0)? + args.wide_int(1);
        args.checked_int(Some(months / 12 * 100 + months % 12 + 1))
    }),
    strict("period_diff", 2..=2, &[Int], returns::integer, |args| {
        args.checked_int(Some(period_months(args, 0)? - period_months(args, 1)?))
    }),
];

fn field_type(_: &mut Binding) -> Result<DataType> {
    Ok(DataType::bigint().with_length(7))
}

/// Makes an argument a number of seconds, without a quotient's hidden digits.
fn seconds_scale(call: &mut Binding, position: usize) -> u8 {
    call.args[position] = coerce::to_number(&call.args[position]);
    call.ty(position).scale.min(6)
}

fn date_type(_: &mut Binding) -> Result<DataType> {
    Ok(DataType::new(TypeKind::Date))
}

fn field_kernel(operands: &Operands<'_>, field: impl Fn(DateTime) -> i64) -> Option<Vector> {
    let kind = operands.arg_type(0).kind;
    operands.map(&operands.ints(0)?, |packed| Some(field(DateTime::unpack(packed, kind))))
}

/// An argument, unless zeros put it off the calendar.
pub fn calendar_day(args: &Args<'_>, position: usize) -> Result<Option<DateTime>> {
    let date = args.datetime(position);
    if date.has_zero_part() {
        let shown = args.values[position].to_text(args.arg_type(position), &args.ctx.time_zone);
        args.ctx.complain(
            ErrorCode::TruncatedWrongValue,
            format!("Incorrect datetime value: '{shown}'"),
        )?;
        return Ok(None);
    }
    Ok(Some(date))
}

fn clock_type(call: &mut Binding, kind: TypeKind) -> Result<DataType> {
    let digits = if call.args.is_empty() {
        Some(0)
    } else {
        call.constant(0).and_then(|digits| digits.as_u64())
    };
    let digits = digits.ok_or_else(|| {
        SqlError::new(ErrorCode::WrongArguments, format!("Incorrect arguments to {}", call.name))
    })?;
    let ty = DataType::new(kind).with_scale(digits.min(u8::MAX.into()) as u8);
    ty.validate(call.name).map(|()| ty)
}

/// A clock's reading is cut, not rounded, to the digits asked for.
fn reading(args: &Args<'_>, now: DateTime) -> Result<Value> {
    let now =
        DateTime { micros: now.micros - now.micros % fraction_unit(args.ty.scale) as u32, ..now };
    Ok(if args.ty.kind == TypeKind::Time { now.time_of_day() } else { now.pack(args.ty.kind) }
        .into())
}

fn unix_timestamp_type(call: &mut Binding) -> Result<DataType> {
    if let Some(arg) = call.args.first_mut().filter(|arg| arg.ty().kind != TypeKind::Timestamp) {
        let ty = coerce::to_datetime(arg).ty().clone();
        *arg = coerce::to_date_or_zero(arg, &ty);
    }
    Ok(match call.args.first().map_or(0, |arg| arg.ty().scale) {
        0 => DataType::bigint(),
        digits => call.decimal(12, digits.into()),
    })
}

fn unix_timestamp(args: &Args<'_>) -> Result<Value> {
    let micros = match args.call.args.first().map(|arg| arg.ty().kind) {
        None => args.ctx.now_micros,
        Some(_) if args.datetime(0).has_zero_part() => 0,
        Some(TypeKind::Timestamp) => args.datetime(0).unix_micros(),
        Some(_) => args.ctx.time_zone.to_utc(args.datetime(0)).unix_micros(),
    };
    let micros = if (0..=MAX_UNIX_MICROS).contains(&micros) { micros } else { 0 };
    if args.ty.is_integer() {
        Ok((micros / MICROS_PER_SECOND).into())
    } else {
        args.checked_decimal(Some(Decimal::from_i128(micros.into(), 6)))
    }
}

/// Saturates.
pub fn micros_of_seconds(seconds: &Value) -> i64 {
    let exact = seconds.as_decimal().or_else(|| Decimal::from_f64(seconds.as_f64()?));
    match exact.and_then(|exact| exact.checked_mul(&MICROS_PER_SECOND.into())) {
        Some(micros) => {
            micros.to_i128(Rounding::HalfUp).clamp((-i64::MAX).into(), i64::MAX.into()) as i64
        }
        None => (seconds.as_f64().unwrap_or_default() * 1e6).round() as i64,
    }
}

fn from_unixtime(args: &Args<'_>) -> Result<Value> {
    let micros = Some(micros_of_seconds(&args.values[0]))
        .filter(|micros| (0..=MAX_UNIX_MICROS).contains(micros));
    Ok(micros
        .and_then(DateTime::from_unix_micros)
        .map(|utc| args.ctx.time_zone.to_local(utc).pack(TypeKind::DateTime))
        .into())
}

fn formatted_unixtime(args: &[Expr]) -> Option<Result<Expr>> {
    let [seconds, format] = args else { return None };
    Some(
        Expr::call("from_unixtime", vec![seconds.clone()])
            .and_then(|time| Expr::call("date_format", vec![time, format.clone()])),
    )
}

/// Times outside the range of Unix time are left as they are.
fn convert_zone(args: &Args<'_>) -> Result<Value> {
    let Some(time) = calendar_day(args, 0)? else { return Ok(Value::Null) };
    let zones = || TimeZone::parse(&args.str(1)).ok().zip(TimeZone::parse(&args.str(2)).ok());
    Ok(args.with_prepared(&[1, 2], zones, |zones| {
        let converted = zones.as_ref().map(|(from, to)| match from.to_utc(time) {
            utc if (MICROS_PER_SECOND..=MAX_UNIX_MICROS).contains(&utc.unix_micros()) => {
                to.to_local(utc)
            }
            _ => time,
        });
        converted.map(|time| time.pack(TypeKind::DateTime)).into()
    }))
}

/// The day number on which week 1 of `year` starts, in one of WEEK's eight modes.
pub fn first_week_start(year: i64, mode: i64) -> i64 {
    let new_year =
        if year < 0 { -364 } else { DateTime::from_date(year as u16, 1, 1).day_number() };
    let starts_on_monday = mode & 1 == 1;
    let days_into_week = (new_year + if starts_on_monday { 5 } else { 6 }).rem_euclid(7);
    let four_days_suffice = matches!(mode & 7, 1 | 3 | 4 | 6);
    let counts = days_into_week == 0 || (four_days_suffice && days_into_week <= 3);
    new_year - days_into_week + if counts { 0 } else { 7 }
}

/// The year that a date's week belongs to, and its number. Modes with bit 2 set have no week 0.
pub fn week(date: DateTime, mode: i64) -> (i64, i64) {
    let (day, mut year) = (date.day_number(), i64::from(date.year));
    if mode & 2 != 0 {
        year += i64::from(day >= first_week_start(year + 1, mode))
            - i64::from(day < first_week_start(year, mode));
    }
    (year, (day - first_week_start(year, mode)).div_euclid(7) + 1)
}

fn extract_date_field(args: &[Expr]) -> Option<Result<Expr>> {
    let unit = args[0].as_literal()?.as_str()?.to_ascii_lowercase();
    ["year", "quarter", "month", "week", "day"]
        .contains(&unit.as_str())
        .then(|| Expr::call(&unit, vec![args[1].clone()]))
}

fn extract_type(call: &mut Binding) -> Result<DataType> {
    let (unit, source) = (Unit::of(&call.args[0])?, &call.args[1]);
    let is_dateless = source.ty().kind == TypeKind::Time
        || source
            .as_literal()
            .and_then(Value::as_bytes)
            .is_some_and(|text| !text.contains(&b'-') && text.contains(&b':'));
    let as_time = unit.first > Unit::DAY || (unit.first == Unit::DAY && is_dateless);
    call.args[1] = if as_time { coerce::to_time(source) } else { coerce::to_datetime(source) };
    Ok(DataType::bigint())
}

/// The unit's fields, side by side in decimal.
fn extract(args: &Args<'_>) -> Result<Value> {
    let unit = Unit::of(&args.call.args[0])?;
    let is_time = args.arg_type(1).kind == TypeKind::Time;
    let (date, time) = if is_time {
        (DateTime::default(), args.int(1))
    } else {
        (args.datetime(1), args.datetime(1).time_of_day())
    };
    let Clock { hours, minute, second, micros } = Clock::of(time);
    let fields: [i64; 7] = [
        date.year.into(),
        date.month.into(),
        date.day.into(),
        hours as i64,
        minute.into(),
        second.into(),
        micros.into(),
    ];
    let digits = (unit.first..=unit.last).fold(0, |digits, field| {
        digits * if field == Unit::MICROSECOND { 1_000_000 } else { 100 } + fields[field]
    });
    Ok(if time < 0 { -digits } else { digits }.into())
}

fn make_date(args: &Args<'_>) -> Result<Value> {
    let (year, day) = (args.int(0), args.int(1));
    if !(0..=9999).contains(&year) || day < 1 {
        return Ok(Value::Null);
    }
    let new_year =
        DateTime::from_date(if year < 100 { four_digit_year(year) } else { year } as u16, 1, 1);
    Ok(DateTime::from_day_number(new_year.day_number().saturating_add(day - 1))
        .map(|date| date.pack(TypeKind::Date))
        .into())
}

fn make_time(args: &Args<'_>) -> Result<Value> {
    let (hours, minutes, micros) =
        (args.int(0).clamp(-999, 999), args.int(1), micros_of_seconds(&args.values[2]));
    if !(0..60).contains(&minutes) || !(0..60 * MICROS_PER_SECOND).contains(&micros) {
        return Ok(Value::Null);
    }
    let magnitude = (hours.abs() * 60 + minutes) * 60 * MICROS_PER_SECOND + micros;
    time_result(args, if hours < 0 { -magnitude } else { magnitude })
}

/// A TIME, cut to its range with a warning.
pub fn time_result(args: &Args<'_>, micros: i64) -> Result<Value> {
    let fitted = micros.clamp(-MAX_TIME_MICROS, MAX_TIME_MICROS);
    if fitted != micros {
        let shown = Value::Int(micros).to_text(&DataType::time(args.ty.scale), &args.ctx.time_zone);
        args.ctx.complain(
            ErrorCode::TruncatedWrongValue,
            format!("Truncated incorrect time value: '{shown}'"),
        )?;
    }
    Ok(round_micros(fitted, args.ty.scale).into())
}

/// Reads `YYMM` or `YYYYMM` as months since year 0.
fn period_months(args: &Args<'_>, position: usize) -> Result<i128> {
    let (year, month) = (args.int(position) / 100, args.int(position) % 100);
    if !(1..=12).contains(&month) {
        return Err(SqlError::new(
            ErrorCode::WrongArguments,
            format!("Incorrect arguments to {}", args.call.name()),
        ));
    }
    Ok(i128::from(if year < 100 { four_digit_year(year) } else { year }) * 12 + i128::from(month)
        - 1)
}
