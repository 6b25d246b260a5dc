//! Values as the text that MySQL sends for them.

use std::io::Write;

use super::{Cell, DataType, DateTime, Decimal, TimeZone, TypeKind, Value, temporal};

impl Cell<'_> {
    /// Appends the text protocol's form of the value. NULL, which has none, is written `NULL`.
    #[inline]
    pub fn write_text(&self, ty: &DataType, zone: &TimeZone, out: &mut Vec<u8>) {
        let start = out.len();
        self.write_unpadded(ty, zone, out);
        if ty.zerofill_width > 0 && ty.is_numeric() && !matches!(self, Self::Null(_)) {
            let zeros = usize::from(ty.zerofill_width).saturating_sub(out.len() - start);
            out.splice(start..start, std::iter::repeat_n(b'0', zeros));
        }
    }

    #[inline]
    fn write_unpadded(&self, ty: &DataType, zone: &TimeZone, out: &mut Vec<u8>) {
        match *self {
            Self::Null(_) => out.extend_from_slice(b"NULL"),
            Self::Bytes(bytes) => out.extend_from_slice(bytes),
            Self::Int(int) if ty.is_integer() => {
                out.extend_from_slice(itoa::Buffer::new().format(int).as_bytes())
            }
            Self::Int(packed) => write_temporal(packed, ty, zone, out),
            Self::UInt(int) => write_unsigned(int, ty, out),
            Self::Double(double) if ty.scale < DataType::FLOATING_SCALE => {
                write!(out, "{double:.*}", usize::from(ty.scale))
                    .expect("writing to a vector succeeds");
            }
            Self::Double(double) if ty.kind == TypeKind::Float => {
                write_scientific(&format!("{double:.5e}"), out)
            }
            Self::Double(double) => write_double(double, out),
            Self::Decimal128(unscaled) => Decimal::from_i128(unscaled, ty.scale).write_text(out),
            Self::Decimal256(unscaled) => Decimal::new(unscaled, ty.scale).write_text(out),
        }
    }
}

impl Value {
    /// See [`Cell::write_text`].
    pub fn write_text(&self, ty: &DataType, zone: &TimeZone, out: &mut Vec<u8>) {
        match self {
            Self::Decimal(decimal) if ty.zerofill_width == 0 => decimal.write_text(out),
            _ => self.cell(ty.physical()).write_text(ty, zone, out),
        }
    }

    /// The text for messages and plans. Bytes that are not UTF-8 are replaced.
    pub fn to_text(&self, ty: &DataType, zone: &TimeZone) -> String {
        let mut text = Vec::new();
        self.write_text(ty, zone, &mut text);
        String::from_utf8(text)
            .unwrap_or_else(|error| String::from_utf8_lossy(error.as_bytes()).into_owned())
    }
}

fn write_temporal(packed: i64, ty: &DataType, zone: &TimeZone, out: &mut Vec<u8>) {
    match ty.kind {
        TypeKind::Date => DateTime::unpack(packed, ty.kind).write_date(out),
        TypeKind::DateTime => DateTime::unpack(packed, ty.kind).write_text(ty.scale, out),
        TypeKind::Timestamp => {
            zone.to_local(DateTime::unpack(packed, ty.kind)).write_text(ty.scale, out)
        }
        TypeKind::Time => temporal::write_time(packed, ty.scale, out),
        TypeKind::Year => temporal::write_padded(packed as u64, 4, out),
        _ => out.extend_from_slice(itoa::Buffer::new().format(packed).as_bytes()),
    }
}

fn write_unsigned(int: u64, ty: &DataType, out: &mut Vec<u8>) {
    match ty.kind {
        TypeKind::Enum => {
            let member = ty.member_names().get((int as usize).wrapping_sub(1));
            out.extend_from_slice(member.map_or("", String::as_str).as_bytes());
        }
        TypeKind::Set => {
            let chosen = ty.member_names().iter().zip(0..64).filter(|(_, bit)| int >> bit & 1 == 1);
            out.extend_from_slice(
                chosen.map(|(member, _)| member.as_str()).collect::<Vec<_>>().join(",").as_bytes(),
            );
        }
        TypeKind::Bit => {
            out.extend_from_slice(&int.to_be_bytes()[8 - ty.length.min(64).div_ceil(8) as usize..])
        }
        _ => out.extend_from_slice(itoa::Buffer::new().format(int).as_bytes()),
    }
}

/// Appends the shortest text that reads back as `double`.
pub fn write_double(double: f64, out: &mut Vec<u8>) {
    write_scientific(&format!("{double:e}"), out);
}

/// Lays out `d.ddde±x` as MySQL does: plainly, unless that takes more than 15 digits on one side of the point.
fn write_scientific(scientific: &str, out: &mut Vec<u8>) {
    let (mantissa, exponent) = scientific.split_once('e').unwrap_or((scientific, "0"));
    let exponent: i32 = exponent.parse().unwrap_or(0);
    let mut digits: Vec<u8> = mantissa.bytes().filter(u8::is_ascii_digit).collect();
    while digits.len() > 1 && digits.ends_with(b"0") {
        digits.pop();
    }
    if mantissa.starts_with('-') {
        out.push(b'-');
    }
    let whole_digits = exponent + 1;
    let has_fraction = digits.len() as i32 > whole_digits;
    if exponent < -15 || (whole_digits > 15 && !has_fraction) {
        if digits.len() > 1 {
            digits.insert(1, b'.');
        }
        digits.push(b'e');
        digits.extend_from_slice(itoa::Buffer::new().format(exponent).as_bytes());
    } else if whole_digits <= 0 {
        out.extend_from_slice(b"0.");
        out.resize(out.len() + whole_digits.unsigned_abs() as usize, b'0');
    } else if has_fraction {
        digits.insert(whole_digits as usize, b'.');
    } else {
        digits.resize(whole_digits as usize, b'0');
    }
    out.extend_from_slice(&digits);
}
