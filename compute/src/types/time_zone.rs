//! Session time zones.

use std::fmt;
use std::sync::Arc;

use jiff::tz;
use serde::{Deserialize, Serialize};

use super::DateTime;
use super::temporal::MICROS_PER_SECOND;
use crate::{ErrorCode, Result, SqlError};

/// A fixed offset or a named zone. `SYSTEM` is UTC, so that every node of a cluster agrees on it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct TimeZone(Zone);

#[derive(Clone, Debug, Default, PartialEq, Eq)]
enum Zone {
    #[default]
    System,
    Offset {
        minutes: i32,
    },
    Named(Arc<str>, tz::TimeZone),
}

impl TimeZone {
    pub fn utc() -> Self {
        Self(Zone::System)
    }

    pub fn parse(name: &str) -> Result<Self> {
        let zone = if name.eq_ignore_ascii_case("SYSTEM") {
            Some(Zone::System)
        } else if name.starts_with(['+', '-']) {
            parse_offset_minutes(name).map(|minutes| Zone::Offset { minutes })
        } else {
            let zone = tz::db().get(name).ok().filter(|zone| !zone.is_unknown());
            zone.map(|zone| Zone::Named(zone.iana_name().unwrap_or(name).into(), zone))
        };
        let unknown = || {
            SqlError::new(
                ErrorCode::UnknownTimeZone,
                format!("Unknown or incorrect time zone: '{name}'"),
            )
        };
        zone.map(Self).ok_or_else(unknown)
    }

    /// Whether the offset never changes, so that local times sort as their instants do.
    pub fn is_fixed(&self) -> bool {
        !matches!(self.0, Zone::Named(..))
    }

    /// The local time of a UTC time. Zero dates, and times that would leave the calendar, are unchanged.
    pub fn to_local(&self, utc: DateTime) -> DateTime {
        let offset_seconds = match &self.0 {
            Zone::System => 0,
            Zone::Offset { minutes } => minutes * 60,
            Zone::Named(_, zone) => jiff::Timestamp::from_microsecond(utc.unix_micros())
                .map_or(0, |instant| zone.to_offset(instant).seconds()),
        };
        shift(utc, offset_seconds)
    }

    /// The UTC time of a local time. A repeated time is its first occurrence, and a skipped one is the gap's end.
    pub fn to_utc(&self, local: DateTime) -> DateTime {
        match &self.0 {
            Zone::System => local,
            Zone::Offset { minutes } => shift(local, -minutes * 60),
            Zone::Named(_, zone) => named_to_utc(zone, local).unwrap_or(local),
        }
    }
}

fn shift(time: DateTime, seconds: i32) -> DateTime {
    if seconds == 0 || time.has_zero_part() {
        return time;
    }
    time.add_micros(i64::from(seconds) * MICROS_PER_SECOND).unwrap_or(time)
}

fn named_to_utc(zone: &tz::TimeZone, local: DateTime) -> Option<DateTime> {
    let wall = jiff::Timestamp::from_microsecond(local.unix_micros())
        .ok()
        .filter(|_| !local.has_zero_part())?;
    let ambiguous = zone.to_ambiguous_timestamp(tz::Offset::UTC.to_datetime(wall));
    let skipped = matches!(ambiguous.offset(), tz::AmbiguousOffset::Gap { .. });
    let earlier = ambiguous.earlier().ok()?;
    let instant = if skipped { zone.following(earlier).next()?.timestamp() } else { earlier };
    DateTime::from_unix_micros(instant.as_microsecond())
}

/// Reads `+hh:mm` or `-hh:mm`, from -13:59 to +14:00.
pub(crate) fn parse_offset_minutes(text: &str) -> Option<i32> {
    let (hours, minutes) = text.strip_prefix(['+', '-'])?.split_once(':')?;
    let (hours, minutes) =
        (hours.parse::<u8>().ok()?, minutes.parse::<u8>().ok().filter(|minutes| *minutes < 60)?);
    let total =
        (i32::from(hours) * 60 + i32::from(minutes)) * if text.starts_with('-') { -1 } else { 1 };
    (-839..=840).contains(&total).then_some(total)
}

impl fmt::Display for TimeZone {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Zone::System => f.write_str("SYSTEM"),
            Zone::Offset { minutes } => {
                let sign = if *minutes < 0 { '-' } else { '+' };
                write!(f, "{sign}{:02}:{:02}", minutes.abs() / 60, minutes.abs() % 60)
            }
            Zone::Named(name, _) => f.write_str(name),
        }
    }
}

impl TryFrom<String> for TimeZone {
    type Error = SqlError;

    fn try_from(name: String) -> Result<Self> {
        Self::parse(&name)
    }
}

impl From<TimeZone> for String {
    fn from(zone: TimeZone) -> Self {
        zone.to_string()
    }
}
