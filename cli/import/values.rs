//! Checks each value against its column, and writes it as a field for LOAD DATA.
//!
//! The server refuses what does not fit. But like MySQL it takes `1.5` for the integer 2, and
//! `01/02/03` for a day in 2001, so whatever it would read loosely is settled or refused here.

use std::borrow::Cow;
use std::sync::LazyLock;

use anyhow::{Context, Result, anyhow, bail, ensure};
use jiff::fmt::strtime;
use regex::Regex;

use super::args::{DecimalMark, Reading};
use super::table::{Column, Kind};

fn pattern(text: &str) -> Regex {
    Regex::new(text).expect("the pattern is valid")
}

static DATE_TIME: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"(?x-u) ^ (\d{4}[-/.]\d\d?[-/.]\d\d? | \d{8})
          (?: [\ T] (\d\d?:\d\d (?::\d\d)?) (\.\d+)? \ ? (Z | UTC | [-+]\d\d (?::?\d\d)?)? )? $",
    )
});
static TIME: LazyLock<Regex> = LazyLock::new(|| pattern(r"(?-u)^-?\d{1,3}:\d\d(:\d\d(\.\d+)?)?$"));

pub struct Converter {
    pub options: Reading,
    /// Such files mostly come from places where `1.234` is over a thousand.
    pub has_semicolons: bool,
}

impl Converter {
    /// A field of a text file, where NULL and bytes are spelled out.
    pub fn write_spelled(&self, text: &str, column: &Column, out: &mut Vec<u8>) -> Result<()> {
        let is_textual = matches!(column.kind, Kind::Text | Kind::Binary | Kind::Member);
        let spellings = &self.options.null;
        let is_null = if is_textual && spellings.is_empty() {
            text == "\\N" || text.is_empty() && column.takes_null
        } else if is_textual {
            spellings.iter().any(|null| null == text)
        } else {
            let text = text.trim();
            matches!(text, "" | "\\N" | "NULL") || spellings.iter().any(|null| null == text)
        };
        if is_null {
            return write_null(column, out);
        }
        match text.strip_prefix("0x").filter(|_| column.kind == Kind::Binary).map(hex::decode) {
            Some(Ok(bytes)) => self.write_bytes(&bytes, column, out),
            _ => self.write_text(text, column, out),
        }
    }

    pub fn write_bytes(&self, bytes: &[u8], column: &Column, out: &mut Vec<u8>) -> Result<()> {
        if column.kind == Kind::Binary {
            escape(bytes, out);
            return Ok(());
        }
        let text = str::from_utf8(bytes);
        let text = text.map_err(|_| anyhow!("column {}: the bytes are not text", column.name))?;
        self.write_text(text, column, out)
    }

    pub fn write_text(&self, text: &str, column: &Column, out: &mut Vec<u8>) -> Result<()> {
        self.convert(text, column, out).map_err(|problem| {
            let Column { name, type_name, .. } = column;
            anyhow!("column {name} ({type_name:.80}): {:?} {problem}", format!("{text:.80}"))
        })
    }

    fn convert(&self, text: &str, column: &Column, out: &mut Vec<u8>) -> Result<()> {
        let trimmed = text.trim();
        let converted: Cow<str> = match column.kind {
            Kind::Text | Kind::Binary => text.into(),
            Kind::Integer => self.integer(trimmed)?,
            Kind::Decimal { scale } => self.number(trimmed, Some(scale))?,
            Kind::Float => self.number(trimmed, None)?,
            Kind::Bit => {
                let bits: u64 = self.integer(trimmed)?.parse().context("is not a whole number")?;
                escape(&bits.to_be_bytes(), out);
                return Ok(());
            }
            Kind::Year => {
                let year = self.integer(trimmed)?;
                ensure!(
                    year.split('.').next().is_some_and(|y| y.len() == 4),
                    "is not a year of four digits"
                );
                year
            }
            Kind::Date => self.date_time(trimmed, None)?.into(),
            Kind::DateTime { scale } => self.date_time(trimmed, Some(scale))?.into(),
            Kind::Time { scale } => {
                ensure!(TIME.is_match(trimmed), "is not a time such as 17:05:00");
                self.check_fraction(trimmed.split_once('.').unwrap_or_default().1, scale)?;
                trimmed.into()
            }
            Kind::Json => {
                let parsed = serde_json::from_str::<serde_json::Value>(text);
                parsed.map_err(|error| anyhow!("is not JSON ({error} of the value)"))?;
                text.into()
            }
            Kind::Member => {
                // The server would take any other number for a member's position.
                let is_listed = || column.type_name.contains(&format!("'{trimmed}'"));
                let is_number = trimmed.parse().is_ok_and(f64::is_finite);
                ensure!(!is_number || is_listed(), "is not a member");
                trimmed.into()
            }
        };
        escape(converted.as_bytes(), out);
        Ok(())
    }

    fn integer<'a>(&self, text: &'a str) -> Result<Cow<'a, str>> {
        if is_digits(text) {
            return Ok(text.into());
        }
        match text.to_ascii_lowercase().as_str() {
            "true" | "yes" => return Ok("1".into()),
            "false" | "no" => return Ok("0".into()),
            _ => {}
        }
        let number = self.number(text, Some(0))?;
        let was_shortened = number.contains(['e', 'E']) && !self.options.round;
        ensure!(!was_shortened, "may have lost digits in a spreadsheet; give --round to load it");
        Ok(number)
    }

    fn number<'a>(&self, text: &'a str, scale: Option<usize>) -> Result<Cow<'a, str>> {
        let plain = match self.options.decimal {
            Some(mark) => {
                ungrouped(text, mark).context("is not a number with that decimal mark")?.into()
            }
            None => Cow::Borrowed(text),
        };
        let plain =
            if text.starts_with('−') { plain.replacen('−', "-", 1).into() } else { plain };
        let (mantissa, exponent) = plain.split_once(['e', 'E']).unwrap_or((&plain, "0"));
        let unsigned = mantissa.strip_prefix(['-', '+']).unwrap_or(mantissa);
        let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
        let is_number = match (whole, fraction) {
            ("", digits) | (digits, "") => is_digits(digits),
            _ => is_digits(whole) && is_digits(fraction),
        };
        let (true, Ok(exponent)) = (is_number, exponent.parse::<i16>()) else {
            let marks = [DecimalMark::Point, DecimalMark::Comma];
            if text.starts_with(|c: char| c == '-' || c.is_ascii_digit())
                && text.ends_with(|c: char| c.is_ascii_digit())
                && marks
                    .iter()
                    .any(|&mark| ungrouped(text, mark).is_some_and(|n| n.parse::<f64>().is_ok()))
            {
                bail!("needs --decimal comma (for 1.234,5) or --decimal point (for 1,234.5)");
            }
            bail!("is not a number such as -1234.5; if it means no value, name it with --null");
        };
        let may_be_thousands = fraction.len() == 3
            && (1..=3).contains(&whole.len())
            && !whole.starts_with('0')
            && (self.has_semicolons || scale == Some(0));
        ensure!(
            !may_be_thousands || self.options.decimal.is_some(),
            "can be read in two ways; give --decimal point or --decimal comma"
        );
        if let Some(scale) = scale {
            let room = scale.saturating_add_signed(exponent.into());
            let is_shifted_out = scale as isize + isize::from(exponent) < 0;
            self.check_fraction(if is_shifted_out { unsigned } else { fraction }, room)?;
        }
        Ok(plain)
    }

    fn check_fraction(&self, digits: &str, room: usize) -> Result<()> {
        ensure!(
            self.options.round || digits.trim_end_matches(['0', '.']).len() <= room,
            "has more digits than the column keeps; give --round to round it"
        );
        Ok(())
    }

    /// `scale` is `None` for a DATE.
    fn date_time(&self, text: &str, scale: Option<usize>) -> Result<String> {
        let reformatted = self.options.date_format.iter().find_map(|format| {
            let parsed = strtime::parse(format, text).ok()?;
            // `%Y` also matches the two digits of 31/12/99.
            let local = parsed.to_datetime().ok().filter(|local| local.year() >= 100)?;
            Some(match parsed.offset() {
                Some(offset) => format!("{local}{offset}"),
                None => local.to_string(),
            })
        });
        let Some(found) = DATE_TIME.captures(reformatted.as_deref().unwrap_or(text)) else {
            ensure!(self.options.date_format.is_empty(), "is not a date that fits --date-format");
            bail!(
                "is not a date such as 2024-12-31; say how it is written with --date-format, as \
                 in '%d/%m/%Y' or '%m/%d/%Y %H:%M'"
            );
        };
        let [date, time, fraction, zone] =
            [1, 2, 3, 4].map(|n| found.get(n).map_or("", |m| m.as_str()));
        let date = match date.len() {
            8 if is_digits(date) => format!("{}-{}-{}", &date[..4], &date[4..6], &date[6..]),
            _ => date.replace(['/', '.'], "-"),
        };
        let Some(scale) = scale.filter(|_| !time.is_empty()) else {
            let is_midnight = time.chars().chain(fraction.chars()).all(|c| "0:.".contains(c));
            ensure!(
                is_midnight || self.options.round,
                "has a time of day; give --round to drop it"
            );
            return Ok(date);
        };
        self.check_fraction(fraction.trim_start_matches('.'), scale)?;
        let seconds = if time.matches(':').count() == 1 { ":00" } else { "" };
        ensure!(seconds.is_empty() || fraction.is_empty(), "has a fraction but no seconds");
        let offset = match zone.len() {
            _ if matches!(zone, "Z" | "UTC") => "+00:00".into(),
            3 => format!("{zone}:00"),
            5 => format!("{}:{}", &zone[..3], &zone[3..]),
            _ => zone.into(),
        };
        Ok(format!("{date} {time}{seconds}{fraction}{offset}"))
    }
}

pub fn write_null(column: &Column, out: &mut Vec<u8>) -> Result<()> {
    ensure!(column.takes_null, "column {} has no value, and cannot be NULL", column.name);
    out.extend_from_slice(b"\\N");
    Ok(())
}

fn escape(bytes: &[u8], out: &mut Vec<u8>) {
    for &byte in bytes {
        match byte {
            b'\t' => out.extend_from_slice(b"\\t"),
            b'\n' => out.extend_from_slice(b"\\n"),
            b'\\' => out.extend_from_slice(b"\\\\"),
            _ => out.push(byte),
        }
    }
}

fn is_digits(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())
}

/// With a decimal point and no groups. `None` if groups are not of three digits.
fn ungrouped(text: &str, mark: DecimalMark) -> Option<String> {
    let (mark, other) = if mark == DecimalMark::Comma { (',', '.') } else { ('.', ',') };
    let (whole, fraction) = text.split_at(text.find(mark).unwrap_or(text.len()));
    let groups: Vec<&str> = whole.split([other, ' ', '\u{A0}', '\u{202F}', '\'', '’']).collect();
    let first = groups[0].trim_start_matches(['-', '−', '+']);
    let is_grouped = (1..=3).contains(&first.len())
        && !first.starts_with('0')
        && groups[1..].iter().all(|group| group.len() == 3);
    (groups.len() == 1 || is_grouped).then(|| groups.concat() + &fraction.replacen(mark, ".", 1))
}
