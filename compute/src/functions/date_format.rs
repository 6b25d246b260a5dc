//! Writing and reading dates by a `%` format.

use super::Param::{Date, OwnText, Time};
use super::calendar::{DAY_NAMES, MONTH_NAMES, first_week_start, week};
use super::{Args, Binding, Definition, returns, strict};
use crate::convert::{quoted, time};
use crate::temporal::{Clock, MICROS_PER_DAY, write_padded};
use crate::{DataType, DateTime, ErrorCode, Result, TypeKind, Value};

pub const FUNCTIONS: &[Definition] = &[
    strict("date_format", 2..=2, &[Date, OwnText], formatted_type, |args| {
        format(args, Some(args.datetime(0)), args.datetime(0).time_of_day())
    }),
    strict("time_format", 2..=2, &[Time, OwnText], formatted_type, |args| {
        format(args, None, args.int(0))
    }),
    strict("str_to_date", 2..=2, &[OwnText], read_type, read),
    strict("get_format", 2..=2, &[OwnText], returns::short_text, standard_format),
];

const TIME_12_HOUR: &[u8] = b"%I:%i:%S %p";
const TIME_24_HOUR: &[u8] = b"%H:%i:%S";

enum Item {
    Literal(u8),
    Specifier(u8),
}

fn items(mut format: &[u8]) -> impl Iterator<Item = Item> {
    std::iter::from_fn(move || match *format.split_off_first()? {
        b'%' => Some(
            format.split_off_first().map_or(Item::Literal(b'%'), |letter| Item::Specifier(*letter)),
        ),
        byte => Some(Item::Literal(byte)),
    })
}

fn formatted_type(call: &mut Binding) -> Result<DataType> {
    call.text(6 * call.chars(1))
}

fn format(args: &Args<'_>, date: Option<DateTime>, time: i64) -> Result<Value> {
    let mut text = if time < 0 { vec![b'-'] } else { Vec::new() };
    match write(args.bytes(1), date, Clock::of(time), &mut text) {
        Some(()) if !args.bytes(1).is_empty() => args.bounded(text.len(), || text),
        _ => Ok(Value::Null),
    }
}

/// `None` if the format asks for something that the value lacks, such as the name of month 0.
fn write(format: &[u8], date: Option<DateTime>, clock: Clock, out: &mut Vec<u8>) -> Option<()> {
    let day = date.filter(|date| !date.has_zero_part());
    for item in items(format) {
        match item {
            Item::Literal(byte) => out.push(byte),
            Item::Specifier(b'r') => write(TIME_12_HOUR, date, clock, out)?,
            Item::Specifier(b'T') => write(TIME_24_HOUR, date, clock, out)?,
            Item::Specifier(b'p') => {
                out.extend_from_slice(if clock.hours % 24 < 12 { b"AM" } else { b"PM" })
            }
            Item::Specifier(letter @ (b'M' | b'b')) => {
                let name = MONTH_NAMES.get(usize::from(date?.month).checked_sub(1)?)?;
                out.extend_from_slice(if letter == b'M' { name } else { &name[..3] }.as_bytes());
            }
            Item::Specifier(letter @ (b'W' | b'a')) => {
                let name = DAY_NAMES[usize::from(day?.weekday())];
                out.extend_from_slice(if letter == b'W' { name } else { &name[..3] }.as_bytes());
            }
            Item::Specifier(b'D') => {
                let number = date?.day;
                write_padded(number.into(), 1, out);
                let suffix = ["th", "st", "nd", "rd"]
                    .get(usize::from(number % 10))
                    .filter(|_| number / 10 != 1);
                out.extend_from_slice(suffix.unwrap_or(&"th").as_bytes());
            }
            Item::Specifier(letter) if b"YymcdejwUuVvXxHkhIlisSf".contains(&letter) => {
                let (number, width) = numeric_field(letter, date.unwrap_or_default(), day, clock)?;
                write_padded(number as u64, width, out);
            }
            Item::Specifier(other) => out.push(other),
        }
    }
    Some(())
}

/// A specifier's number and its width. `day` is the date, if it is on the calendar.
fn numeric_field(
    letter: u8,
    date: DateTime,
    day: Option<DateTime>,
    clock: Clock,
) -> Option<(i64, usize)> {
    let width_if = |padded: bool| if padded { 2 } else { 1 };
    Some(match letter {
        b'Y' => (date.year.into(), 4),
        b'y' => ((date.year % 100).into(), 2),
        b'm' | b'c' => (date.month.into(), width_if(letter == b'm')),
        b'd' | b'e' => (date.day.into(), width_if(letter == b'd')),
        b'j' => (day?.day_of_year(), 3),
        b'w' => (((day?.weekday() + 1) % 7).into(), 1),
        b'U' | b'u' | b'V' | b'v' => (week(day?, week_mode(letter)).1, 2),
        b'X' | b'x' => (week(day?, week_mode(letter)).0.max(0), 4),
        b'H' | b'k' => (clock.hours as i64, width_if(letter == b'H')),
        b'h' | b'I' | b'l' => ((clock.hours as i64 + 11) % 12 + 1, width_if(letter != b'l')),
        b'i' => (clock.minute.into(), 2),
        b'f' => (clock.micros.into(), 6),
        _ => (clock.second.into(), 2),
    })
}

fn week_mode(letter: u8) -> i64 {
    i64::from(letter.is_ascii_lowercase()) + if matches!(letter, b'U' | b'u') { 0 } else { 2 }
}

/// A constant format says whether the result is a DATE, a TIME or a DATETIME.
fn read_type(call: &mut Binding) -> Result<DataType> {
    let Some(Value::Bytes(format)) = call.constant(1) else { return Ok(DataType::datetime(6)) };
    let has = |letters: &[u8]| {
        items(&format)
            .any(|item| matches!(item, Item::Specifier(letter) if letters.contains(&letter)))
    };
    let digits = if has(b"f") { 6 } else { 0 };
    Ok(match (has(b"YymcMbjWawUuVvXxdeD"), has(b"HkhIlisSfprT")) {
        (true, true) => DataType::datetime(digits),
        (false, true) => DataType::time(digits),
        (_, false) => DataType::new(TypeKind::Date),
    })
}

fn read(args: &Args<'_>) -> Result<Value> {
    let mut reader = Reader { rest: args.bytes(0), ..Reader::default() };
    let is_time = args.ty.kind == TypeKind::Time;
    let found = reader
        .read(args.bytes(1))
        .and_then(|()| reader.resolve())
        .filter(|found| is_time || time::zeros_allowed(found, args.ctx));
    let shown = || quoted(&args.values[0], args.arg_type(0), args.ctx);
    let Some(found) = found else {
        return args.null_because(
            ErrorCode::WrongValueForType,
            format!("Incorrect datetime value: '{}' for function str_to_date", shown()),
        );
    };
    if !reader.rest.trim_ascii().is_empty() {
        args.ctx.complain(
            ErrorCode::TruncatedWrongValue,
            format!("Truncated incorrect {} value: '{}'", args.ty.name(), shown()),
        )?;
    }
    Ok(if is_time {
        i64::from(found.day) * MICROS_PER_DAY + found.time_of_day()
    } else {
        found.pack(args.ty.kind)
    }
    .into())
}

#[derive(Default)]
struct Reader<'a> {
    rest: &'a [u8],
    found: DateTime,
    twelve_hour: bool,
    afternoon: bool,
    day_of_year: Option<i64>,
    /// Monday is 0.
    weekday: Option<i64>,
    /// A week's number and its mode.
    week: Option<(i64, i64)>,
}

impl Reader<'_> {
    fn number(&mut self, max_digits: usize) -> Option<i64> {
        let length =
            self.rest.iter().take(max_digits).take_while(|byte| byte.is_ascii_digit()).count();
        std::str::from_utf8(self.rest.split_off(..length)?).ok()?.parse().ok()
    }

    /// The position of the one name that starts with the next word.
    fn name(&mut self, names: &[&str]) -> Option<usize> {
        let word = self
            .rest
            .split_off(..self.rest.iter().take_while(|byte| byte.is_ascii_alphabetic()).count())?;
        let starts_with_word = |name: &&str| {
            name.as_bytes().get(..word.len()).is_some_and(|start| start.eq_ignore_ascii_case(word))
        };
        names
            .iter()
            .position(starts_with_word)
            .filter(|first| !names[first + 1..].iter().any(starts_with_word))
    }

    fn skip_while(&mut self, skipped: fn(&u8) -> bool) {
        self.rest = &self.rest[self.rest.iter().take_while(|byte| skipped(byte)).count()..];
    }

    /// Text that ends before the format does leaves the remaining fields zero.
    fn read(&mut self, format: &[u8]) -> Option<()> {
        for item in items(format) {
            self.skip_while(u8::is_ascii_whitespace);
            match item {
                _ if self.rest.is_empty() => break,
                Item::Literal(byte) if byte.is_ascii_whitespace() => {}
                Item::Literal(byte) => self.rest = self.rest.strip_prefix(&[byte])?,
                Item::Specifier(letter) => self.field(letter)?,
            }
        }
        Some(())
    }

    fn field(&mut self, letter: u8) -> Option<()> {
        let before = self.rest.len();
        match letter {
            b'Y' | b'y' | b'X' | b'x' => {
                let year = self.number(if letter == b'y' { 2 } else { 4 })?;
                self.found.year =
                    if before - self.rest.len() <= 2 { time::four_digit_year(year) } else { year }
                        as u16;
            }
            b'm' | b'c' => self.found.month = self.number(2)? as u8,
            b'M' | b'b' => self.found.month = self.name(&MONTH_NAMES)? as u8 + 1,
            b'd' | b'e' => self.found.day = self.number(2)? as u8,
            b'D' => {
                self.found.day = self.number(2)? as u8;
                self.rest = self.rest.get(2..).unwrap_or_default();
            }
            b'H' | b'k' | b'h' | b'I' | b'l' => {
                self.found.hour = self.number(2)? as u8;
                self.twelve_hour = !matches!(letter, b'H' | b'k');
            }
            b'i' => self.found.minute = self.number(2)? as u8,
            b's' | b'S' => self.found.second = self.number(2)? as u8,
            b'f' => {
                self.found.micros =
                    self.number(6)? as u32 * 10u32.pow((6 + self.rest.len() - before) as u32)
            }
            b'p' if self.twelve_hour => self.afternoon = self.name(&["AM", "PM"])? == 1,
            b'r' => self.read(TIME_12_HOUR)?,
            b'T' => self.read(TIME_24_HOUR)?,
            b'j' => self.day_of_year = Some(self.number(3)?),
            b'W' | b'a' => self.weekday = Some(self.name(&DAY_NAMES)? as i64),
            b'w' => self.weekday = Some((self.number(1).filter(|day| *day < 7)? + 6) % 7),
            b'U' | b'u' | b'V' | b'v' => {
                self.week = Some((self.number(2).filter(|week| *week <= 53)?, week_mode(letter)))
            }
            b'.' => self.skip_while(u8::is_ascii_punctuation),
            b'@' => self.skip_while(u8::is_ascii_alphabetic),
            b'#' => self.skip_while(u8::is_ascii_digit),
            _ => return None,
        }
        Some(())
    }

    fn resolve(&self) -> Option<DateTime> {
        let mut found = self.found;
        if self.twelve_hour {
            found.hour = Some(found.hour).filter(|hour| (1..=12).contains(hour))? % 12
                + if self.afternoon { 12 } else { 0 };
        }
        let in_week = |((number, mode), weekday): ((i64, i64), i64)| {
            first_week_start(found.year.into(), mode)
                + (number - 1) * 7
                + (weekday + 1 - (mode & 1)) % 7
        };
        let in_year = |day: i64| DateTime::from_date(found.year, 1, 1).day_number() + day - 1;
        if let Some(number) =
            self.week.zip(self.weekday).map(in_week).or(self.day_of_year.map(in_year))
        {
            let DateTime { year, month, day, .. } = DateTime::from_day_number(number)?;
            found = DateTime { year, month, day, ..found };
        }
        found.is_valid().then_some(found)
    }
}

fn standard_format(args: &Args<'_>) -> Result<Value> {
    let (date, time, datetime) = match args.str(1).to_ascii_uppercase().as_str() {
        "USA" => ("%m.%d.%Y", "%h:%i:%s %p", "%Y-%m-%d %H.%i.%s"),
        "JIS" | "ISO" => ("%Y-%m-%d", "%H:%i:%s", "%Y-%m-%d %H:%i:%s"),
        "EUR" => ("%d.%m.%Y", "%H.%i.%s", "%Y-%m-%d %H.%i.%s"),
        "INTERNAL" => ("%Y%m%d", "%H%i%s", "%Y%m%d%H%i%s"),
        _ => return Ok(Value::Null),
    };
    Ok(match args.str(0).to_ascii_uppercase().as_str() {
        "DATE" => date,
        "TIME" => time,
        _ => datetime,
    }
    .into())
}
