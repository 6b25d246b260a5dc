//! Dates and times, and their packing into integers that sort as they do.
//!
//! A DATE is `year << 9 | month << 5 | day`. A DATETIME or TIMESTAMP is that, shifted above
//! `hour << 32 | minute << 26 | second << 20 | microsecond`. Fields are packed rather than days counted because
//! MySQL allows `0000-00-00` and `2020-00-00`. A TIME is a signed count of microseconds.

use super::TypeKind;

pub const MICROS_PER_SECOND: i64 = 1_000_000;
pub const MICROS_PER_MINUTE: i64 = 60 * MICROS_PER_SECOND;
pub const MICROS_PER_HOUR: i64 = 60 * MICROS_PER_MINUTE;
pub const MICROS_PER_DAY: i64 = 24 * MICROS_PER_HOUR;
/// `838:59:59`.
pub const MAX_TIME_MICROS: i64 = 839 * MICROS_PER_HOUR - MICROS_PER_SECOND;
/// The bits below the date in a packed DATETIME.
pub const TIME_BITS: u32 = 37;
/// `TO_DAYS('1970-01-01')`.
const UNIX_EPOCH_DAY: i64 = 719_528;
/// `TO_DAYS('9999-12-31')`.
const LAST_DAY: i64 = 3_652_424;

/// A civil date and time. Month and day may be zero.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct DateTime {
    pub year: u16,
    pub month: u8,
    pub day: u8,
    pub hour: u8,
    pub minute: u8,
    pub second: u8,
    pub micros: u32,
}

impl DateTime {
    pub fn from_date(year: u16, month: u8, day: u8) -> Self {
        Self { year, month, day, ..Self::default() }
    }

    #[inline]
    pub fn unpack(packed: i64, kind: TypeKind) -> Self {
        let (date, time) =
            if kind == TypeKind::Date { (packed, 0) } else { (packed >> TIME_BITS, packed) };
        Self {
            year: (date >> 9) as u16,
            month: (date >> 5 & 15) as u8,
            day: (date & 31) as u8,
            hour: (time >> 32 & 31) as u8,
            minute: (time >> 26 & 63) as u8,
            second: (time >> 20 & 63) as u8,
            micros: (time & 0xf_ffff) as u32,
        }
    }

    #[inline]
    pub fn pack(&self, kind: TypeKind) -> i64 {
        let date = i64::from(self.year) << 9 | i64::from(self.month) << 5 | i64::from(self.day);
        let clock =
            i64::from(self.hour) << 12 | i64::from(self.minute) << 6 | i64::from(self.second);
        if kind == TypeKind::Date {
            date
        } else {
            date << TIME_BITS | clock << 20 | i64::from(self.micros)
        }
    }

    pub fn date(&self) -> Self {
        Self::from_date(self.year, self.month, self.day)
    }

    pub fn is_zero_date(&self) -> bool {
        self.date() == Self::default()
    }

    /// Whether the month or the day is zero, which leaves the date off the calendar.
    pub fn has_zero_part(&self) -> bool {
        self.month == 0 || self.day == 0
    }

    /// Whether every field is in range, counting a zero month or day as in range.
    pub fn is_valid(&self) -> bool {
        let last_day = if self.month == 0 { 31 } else { days_in_month(self.year, self.month) };
        let clock_valid =
            self.hour < 24 && self.minute < 60 && self.second < 60 && self.micros < 1_000_000;
        self.year <= 9999 && self.month <= 12 && self.day <= last_day && clock_valid
    }

    /// Microseconds since midnight.
    pub fn time_of_day(&self) -> i64 {
        let seconds =
            i64::from(self.hour) * 3600 + i64::from(self.minute) * 60 + i64::from(self.second);
        seconds * MICROS_PER_SECOND + i64::from(self.micros)
    }

    /// MySQL's `TO_DAYS`, in whose calendar year 0 is not a leap year.
    pub fn day_number(&self) -> i64 {
        let (year, month) = (i64::from(self.year), i64::from(self.month));
        // Years that begin in March end with their leap day.
        let (march_year, march_month) =
            if month > 2 { (year, month - 3) } else { (year - 1, month + 9) };
        let leap_days = march_year / 4 - march_year / 100 + march_year / 400;
        march_year * 365 + leap_days + (153 * march_month + 2) / 5 + i64::from(self.day) + 59
    }

    /// `None` outside years 0 to 9999.
    pub fn from_day_number(number: i64) -> Option<Self> {
        if !(1..=LAST_DAY).contains(&number) {
            return None;
        }
        let first_day = |year: u16, month: u8| Self::from_date(year, month, 1).day_number();
        let estimate = (number * 400 / 146_097 + 1) as u16;
        let year = (0..=estimate).rev().find(|year| first_day(*year, 1) <= number)?;
        let estimate = ((number - first_day(year, 1)) / 29 + 1).min(12) as u8;
        let month = (1..=estimate).rev().find(|month| first_day(year, *month) <= number)?;
        Some(Self::from_date(year, month, (number - first_day(year, month) + 1) as u8))
    }

    /// Monday is 0.
    pub fn weekday(&self) -> u8 {
        (self.day_number() + 5).rem_euclid(7) as u8
    }

    pub fn day_of_year(&self) -> i64 {
        self.day_number() - Self::from_date(self.year, 1, 1).day_number() + 1
    }

    /// Microseconds since 1970-01-01 00:00:00 on the same clock.
    pub fn unix_micros(&self) -> i64 {
        (self.day_number() - UNIX_EPOCH_DAY) * MICROS_PER_DAY + self.time_of_day()
    }

    pub fn from_unix_micros(micros: i64) -> Option<Self> {
        let date = Self::from_day_number(micros.div_euclid(MICROS_PER_DAY) + UNIX_EPOCH_DAY)?;
        let clock = Clock::of(micros.rem_euclid(MICROS_PER_DAY));
        Some(Self {
            hour: clock.hours as u8,
            minute: clock.minute,
            second: clock.second,
            micros: clock.micros,
            ..date
        })
    }

    pub fn add_micros(&self, micros: i64) -> Option<Self> {
        Self::from_unix_micros(self.unix_micros().checked_add(micros)?)
    }

    /// A day past the end of the new month becomes its last day.
    pub fn add_months(&self, months: i64) -> Option<Self> {
        let total = (i64::from(self.year) * 12 + i64::from(self.month) - 1).checked_add(months)?;
        let (year, month) = ((total / 12) as u16, (total.rem_euclid(12) + 1) as u8);
        (0..120_000).contains(&total).then(|| Self {
            year,
            month,
            day: self.day.min(days_in_month(year, month)),
            ..*self
        })
    }

    /// Rounds the fraction of a second to `digits`. `None` if that carries past the calendar's end.
    pub fn round(&self, digits: u8) -> Option<Self> {
        match round_micros(self.micros.into(), digits) {
            MICROS_PER_SECOND if self.has_zero_part() => None,
            MICROS_PER_SECOND => Self { micros: 0, ..*self }.add_micros(MICROS_PER_SECOND),
            micros => Some(Self { micros: micros as u32, ..*self }),
        }
    }

    pub fn write_date(&self, out: &mut Vec<u8>) {
        write_padded(self.year.into(), 4, out);
        for field in [self.month, self.day] {
            out.extend_from_slice(&[b'-', b'0' + field / 10, b'0' + field % 10]);
        }
    }

    pub fn write_text(&self, fraction_digits: u8, out: &mut Vec<u8>) {
        self.write_date(out);
        out.push(b' ');
        write_time(self.time_of_day(), fraction_digits, out);
    }
}

/// The fields of a TIME, without its sign.
#[derive(Clone, Copy, Debug)]
pub struct Clock {
    pub hours: u64,
    pub minute: u8,
    pub second: u8,
    pub micros: u32,
}

impl Clock {
    pub fn of(time_micros: i64) -> Self {
        let (seconds, micros) =
            (time_micros.unsigned_abs() / 1_000_000, time_micros.unsigned_abs() % 1_000_000);
        Self {
            hours: seconds / 3600,
            minute: (seconds / 60 % 60) as u8,
            second: (seconds % 60) as u8,
            micros: micros as u32,
        }
    }
}

pub fn is_leap_year(year: u16) -> bool {
    year != 0 && year.is_multiple_of(4) && (!year.is_multiple_of(100) || year.is_multiple_of(400))
}

pub fn days_in_month(year: u16, month: u8) -> u8 {
    match month {
        2 => 28 + u8::from(is_leap_year(year)),
        4 | 6 | 9 | 11 => 30,
        _ => 31,
    }
}

/// The microseconds in one unit of the last of `digits` fraction digits.
pub fn fraction_unit(digits: u8) -> i64 {
    10i64.pow(6 - u32::from(digits.min(6)))
}

/// Rounds half away from zero to `digits` fraction digits.
pub fn round_micros(micros: i64, digits: u8) -> i64 {
    let unit = fraction_unit(digits);
    micros.saturating_add(micros.signum() * (unit / 2)) / unit * unit
}

pub fn write_time(micros: i64, fraction_digits: u8, out: &mut Vec<u8>) {
    let clock = Clock::of(micros);
    if micros < 0 {
        out.push(b'-');
    }
    write_padded(clock.hours, 2, out);
    for field in [clock.minute, clock.second] {
        out.extend_from_slice(&[b':', b'0' + field / 10, b'0' + field % 10]);
    }
    if fraction_digits > 0 {
        out.push(b'.');
        let fraction = u64::from(clock.micros) / fraction_unit(fraction_digits) as u64;
        write_padded(fraction, fraction_digits.min(6).into(), out);
    }
}

/// Appends `number` with leading zeros up to `width` digits.
pub fn write_padded(number: u64, width: usize, out: &mut Vec<u8>) {
    let mut buffer = itoa::Buffer::new();
    let digits = buffer.format(number).as_bytes();
    out.resize(out.len() + width.saturating_sub(digits.len()), b'0');
    out.extend_from_slice(digits);
}
