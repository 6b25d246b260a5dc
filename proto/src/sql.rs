//! `copra.sql.v1`, the public SQL service.

use std::fmt;

use value::Kind;

tonic::include_proto!("copra.sql.v1");

/// What reflection serves.
pub const DESCRIPTOR: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/sql.descriptor"));

/// The trailers of a failed `Execute` call.
pub const ERROR_CODE_TRAILER: &str = "mysql-error-code";
pub const SQL_STATE_TRAILER: &str = "mysql-sql-state";

impl From<Kind> for Value {
    fn from(kind: Kind) -> Self {
        Value { kind: Some(kind) }
    }
}

/// For people: NULL reads `NULL`, and bytes that are not UTF-8 are shown in hex.
impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.kind {
            None | Some(Kind::NullValue(_)) => f.write_str("NULL"),
            Some(Kind::IntValue(number)) => number.fmt(f),
            Some(Kind::UintValue(number)) => number.fmt(f),
            Some(Kind::DoubleValue(number)) => {
                let plain = *number == 0.0 || (1e-15..1e15).contains(&number.abs());
                if plain { number.fmt(f) } else { write!(f, "{number:e}") }
            }
            Some(Kind::BytesValue(bytes)) => match str::from_utf8(bytes) {
                Ok(text) => f.write_str(text),
                Err(_) => {
                    f.write_str("0x")?;
                    bytes.iter().try_for_each(|byte| write!(f, "{byte:02X}"))
                }
            },
            Some(
                Kind::DecimalValue(text)
                | Kind::StringValue(text)
                | Kind::DateValue(text)
                | Kind::DatetimeValue(text)
                | Kind::TimeValue(text)
                | Kind::JsonValue(text),
            ) => f.write_str(text),
        }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "ERROR {} ({}): {}", self.code, self.sql_state, self.message)
    }
}

impl std::error::Error for Error {}
