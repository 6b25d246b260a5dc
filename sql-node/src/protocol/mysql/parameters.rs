//! The values that a client binds to a prepared statement.

use std::collections::BTreeMap;

use bytes::Bytes;
use copra_compute::{Decimal, ErrorCode, Result, SqlError, Value};

use super::packet::{Fields, Malformed};

const DECIMAL: u8 = 0;
const TINY: u8 = 1;
const SHORT: u8 = 2;
const LONG: u8 = 3;
const FLOAT: u8 = 4;
const DOUBLE: u8 = 5;
const NULL: u8 = 6;
const TIMESTAMP: u8 = 7;
const LONGLONG: u8 = 8;
const INT24: u8 = 9;
const DATE: u8 = 10;
const TIME: u8 = 11;
const DATETIME: u8 = 12;
const YEAR: u8 = 13;
const VARCHAR: u8 = 15;
const BIT: u8 = 16;
const JSON: u8 = 245;
const NEWDECIMAL: u8 = 246;
const UNSIGNED_FLAG: u8 = 0x80;

/// What a connection remembers about one prepared statement between its commands.
pub struct Parameters {
    count: usize,
    /// A type and its flags for each parameter. A client sends them only when they change.
    types: Vec<u8>,
    /// Values that came in pieces, for the next execution alone.
    long_data: BTreeMap<usize, Vec<u8>>,
    /// Sending a piece gets no reply, so the execution reports what went wrong with it.
    long_data_error: Option<SqlError>,
}

impl Parameters {
    pub fn new(count: usize) -> Parameters {
        Parameters { count, types: Vec::new(), long_data: BTreeMap::new(), long_data_error: None }
    }

    pub fn long_data_bytes(&self) -> usize {
        self.long_data.values().map(Vec::len).sum()
    }

    /// Keeps a piece unless it is over `room` bytes, and returns how many it kept.
    pub fn append_long_data(&mut self, index: usize, piece: &[u8], room: usize) -> usize {
        if index >= self.count {
            self.long_data_error = Some(wrong_arguments("mysqld_stmt_send_long_data"));
        } else if piece.len() > room {
            let message = "Parameters sent as long data are larger than 'max_allowed_packet' bytes";
            self.long_data_error = Some(SqlError::new(ErrorCode::NetPacketTooLarge, message));
        } else {
            self.long_data.entry(index).or_default().extend_from_slice(piece);
            return piece.len();
        }
        0
    }

    pub fn reset(&mut self) {
        self.long_data.clear();
        self.long_data_error = None;
    }

    /// Reads `COM_STMT_EXECUTE` after its statement id. Uses up the long data, even if it fails.
    pub fn decode(&mut self, mut fields: Fields) -> Result<Vec<Value>> {
        let mut long_data = std::mem::take(&mut self.long_data);
        if let Some(error) = self.long_data_error.take() {
            return Err(error);
        }
        // The flags are for the caller, and the iteration count is always one.
        fields.take(5)?;
        if self.count == 0 {
            return Ok(Vec::new());
        }
        let nulls = fields.take(self.count.div_ceil(8))?;
        if fields.u8()? != 0 {
            self.types.clear();
            self.types.extend_from_slice(fields.take(2 * self.count)?);
        }
        if self.types.is_empty() {
            return Err(wrong_arguments("mysqld_stmt_execute"));
        }
        let values = self.types.chunks_exact(2).enumerate().map(|(index, ty)| {
            match long_data.remove(&index) {
                Some(bytes) => Ok(Value::Bytes(bytes.into())),
                None if nulls[index / 8] >> (index % 8) & 1 == 1 => Ok(Value::Null),
                None => value(&mut fields, ty[0], ty[1] & UNSIGNED_FLAG != 0),
            }
        });
        values.collect()
    }
}

impl From<Malformed> for SqlError {
    fn from(_: Malformed) -> SqlError {
        SqlError::new(ErrorCode::MalformedPacket, "Malformed communication packet.")
    }
}

fn wrong_arguments(command: &str) -> SqlError {
    SqlError::new(ErrorCode::WrongArguments, format!("Incorrect arguments to {command}"))
}

/// Dates and times become text, which is converted and checked wherever it is used.
fn value(fields: &mut Fields, ty: u8, unsigned: bool) -> Result<Value> {
    let value = match ty {
        NULL => Some(Value::Null),
        TINY => Some(integer(fields, 1, unsigned)?),
        SHORT | YEAR => Some(integer(fields, 2, unsigned)?),
        LONG | INT24 => Some(integer(fields, 4, unsigned)?),
        LONGLONG => Some(integer(fields, 8, unsigned)?),
        FLOAT => finite(f32::from_bits(fields.u32()?).into()),
        DOUBLE => finite(f64::from_bits(fields.uint(8)?)),
        DATE | DATETIME | TIMESTAMP => Some(date_time(fields.lenenc_bytes()?, ty != DATE)?.into()),
        TIME => Some(time(fields.lenenc_bytes()?)?.into()),
        DECIMAL | NEWDECIMAL => {
            let text = str::from_utf8(fields.lenenc_bytes()?).ok();
            text.and_then(Decimal::parse).map(Value::Decimal)
        }
        VARCHAR | BIT | JSON.. => {
            Some(Value::Bytes(Bytes::copy_from_slice(fields.lenenc_bytes()?)))
        }
        _ => None,
    };
    value.ok_or_else(|| wrong_arguments("mysqld_stmt_execute"))
}

/// Drivers mark any number that is not negative as unsigned. It must still behave like the same
/// literal, or `? - 1` would be out of range for zero.
fn integer(fields: &mut Fields, width: usize, unsigned: bool) -> Result<Value, Malformed> {
    let bits = fields.uint(width)?;
    if unsigned {
        return Ok(i64::try_from(bits).map_or(Value::UInt(bits), Value::Int));
    }
    let unused_bits = 64 - 8 * width;
    Ok(Value::Int((bits << unused_bits) as i64 >> unused_bits))
}

fn finite(double: f64) -> Option<Value> {
    double.is_finite().then_some(Value::Double(double))
}

/// Fills in the trailing fields that a client left out because they are zero.
fn padded<const N: usize>(bytes: &[u8]) -> Result<[u8; N], Malformed> {
    let mut all = [0; N];
    all.get_mut(..bytes.len()).ok_or(Malformed)?.copy_from_slice(bytes);
    Ok(all)
}

fn date_time(bytes: &[u8], has_time: bool) -> Result<String, Malformed> {
    let [year_low, year_high, month, day, hour, minute, second, micros @ ..] = padded::<11>(bytes)?;
    let date = format!("{:04}-{month:02}-{day:02}", u16::from_le_bytes([year_low, year_high]));
    Ok(if has_time {
        format!("{date} {}", clock(hour.into(), minute, second, micros))
    } else {
        date
    })
}

fn time(bytes: &[u8]) -> Result<String, Malformed> {
    let [negative, d0, d1, d2, d3, hour, minute, second, micros @ ..] = padded::<12>(bytes)?;
    let hours = u64::from(u32::from_le_bytes([d0, d1, d2, d3])) * 24 + u64::from(hour);
    Ok(format!("{}{}", if negative != 0 { "-" } else { "" }, clock(hours, minute, second, micros)))
}

fn clock(hours: u64, minute: u8, second: u8, micros: [u8; 4]) -> String {
    match u32::from_le_bytes(micros) {
        0 => format!("{hours:02}:{minute:02}:{second:02}"),
        micros => format!("{hours:02}:{minute:02}:{second:02}.{micros:06}"),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn execute(parameters: &mut Parameters, rest: &[u8]) -> Result<Vec<Value>> {
        parameters.decode(Fields(&[&[0, 1, 0, 0, 0], rest].concat()))
    }

    fn one(ty: u8, flags: u8, bytes: &[u8]) -> Result<Value> {
        Ok(execute(&mut Parameters::new(1), &[&[0, 1, ty, flags], bytes].concat())?.remove(0))
    }

    #[test]
    fn each_type_decodes() {
        let cases: [(u8, u8, &[u8], Value); 10] = [
            (TINY, 0, &[0xFF], Value::Int(-1)),
            (TINY, UNSIGNED_FLAG, &[0xFF], Value::Int(255)),
            (INT24, 0, &[0, 0, 0x80, 0xFF], Value::Int(-8_388_608)),
            (LONGLONG, UNSIGNED_FLAG, &[0xFF; 8], Value::UInt(u64::MAX)),
            (FLOAT, 0, &1.5f32.to_le_bytes(), Value::Double(1.5)),
            (NEWDECIMAL, 0, b"\x05-1.50", Value::Decimal(Decimal::from_i128(-150, 2))),
            (DATE, 0, &[4, 0xE8, 7, 2, 29], "2024-02-29".into()),
            (DATETIME, 0, &[0], "0000-00-00 00:00:00".into()),
            (TIME, 0, &[12, 1, 2, 0, 0, 0, 3, 4, 5, 6, 0, 0, 0], "-51:04:05.000006".into()),
            (252, 0, &[2, 0xFF, 0], vec![0xFF, 0].into()),
        ];
        for (ty, flags, bytes, expected) in cases {
            assert_eq!(one(ty, flags, bytes), Ok(expected));
            let truncated = one(ty, flags, &bytes[..bytes.len() - 1]);
            assert_eq!(truncated.unwrap_err().code, ErrorCode::MalformedPacket);
        }
        assert!(one(DOUBLE, 0, &f64::NAN.to_le_bytes()).is_err());
    }

    #[test]
    fn types_are_remembered_but_long_data_is_not() {
        let mut parameters = Parameters::new(2);
        assert!(execute(&mut parameters, &[0, 0, 7, 0]).is_err());

        parameters.append_long_data(1, b"lo", 10);
        parameters.append_long_data(1, b"ng", 10);
        let first = execute(&mut parameters, &[0, 1, TINY, 0, VARCHAR, 0, 7]);
        assert_eq!(first, Ok(vec![Value::Int(7), "long".into()]));
        assert_eq!(
            execute(&mut parameters, &[0b01, 0, 1, b'x']),
            Ok(vec![Value::Null, "x".into()])
        );
    }

    #[test]
    fn bad_long_data_fails_only_the_next_execution() {
        for (index, room) in [(1, 10), (0, 3)] {
            let mut parameters = Parameters::new(1);
            assert_eq!(parameters.append_long_data(index, b"four", room), 0);
            assert!(execute(&mut parameters, &[1, 1, NULL, 0]).is_err());
            assert_eq!(execute(&mut parameters, &[1, 1, NULL, 0]), Ok(vec![Value::Null]));
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn any_packet_gives_every_value_or_an_error(
            types in prop::collection::vec(prop_oneof![0..=16u8, 245..=255u8], 1..6),
            body in prop::collection::vec(prop_oneof![0..14u8, 250..=255u8, any::<u8>()], 0..60),
        ) {
            let mut packet = vec![0, 1];
            packet.extend(types.iter().flat_map(|&ty| [ty, 0]).chain(body));
            let mut parameters = Parameters::new(types.len());
            for end in 0..=packet.len() {
                if let Ok(values) = execute(&mut parameters, &packet[..end]) {
                    prop_assert_eq!(values.len(), types.len());
                }
            }
        }
    }
}
