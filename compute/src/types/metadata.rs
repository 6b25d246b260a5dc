//! How a type is declared, spelled and described to clients.

use std::fmt;

use super::{DataType, Decimal, TypeKind};
use crate::{Collation, ErrorCode, Result, SqlError};

impl DataType {
    /// Checks a declared type against MySQL's limits.
    pub fn validate(&self, column: &str) -> Result<()> {
        use ErrorCode::*;
        let fail = |code, message: String| Err(SqlError::new(code, message));
        let (length, scale) = (self.length, self.scale);
        let too_long = |max: u32| {
            fail(
                TooBigFieldLength,
                format!(
                    "Column length too big for column '{column}' (max = {max}); use BLOB or TEXT instead"
                ),
            )
        };
        let too_precise = |given: u32, max: u32| {
            fail(
                TooBigPrecision,
                format!("Too-big precision {given} specified for '{column}'. Maximum is {max}."),
            )
        };
        let too_wide = |max: u32| {
            fail(
                TooBigDisplayWidth,
                format!("Display width out of range for column '{column}' (max = {max})"),
            )
        };
        let fixed_point =
            self.kind == TypeKind::Decimal || (self.is_float() && scale != Self::FLOATING_SCALE);
        let max_varchar = 65535 / self.collation.max_char_bytes();
        match self.kind {
            _ if fixed_point && scale > Decimal::MAX_SCALE => fail(
                TooBigScale,
                format!("Too big scale {scale} specified for column '{column}'. Maximum is 30."),
            ),
            TypeKind::Decimal if length > Decimal::MAX_PRECISION => {
                too_precise(length, Decimal::MAX_PRECISION)
            }
            _ if fixed_point && u32::from(scale) > length => fail(
                MBiggerThanD,
                format!(
                    "For float(M,D), double(M,D) or decimal(M,D), M must be >= D (column '{column}')."
                ),
            ),
            _ if self.is_numeric() && length > 255 => too_wide(255),
            _ if self.is_temporal() && scale > 6 => too_precise(scale.into(), 6),
            TypeKind::Char if length > 255 => too_long(255),
            TypeKind::VarChar if length > max_varchar => too_long(max_varchar),
            TypeKind::Bit if !(1..=64).contains(&length) => too_wide(64),
            TypeKind::Set if self.member_names().len() > 64 => {
                fail(TooBigSet, format!("Too many strings for column {column} and SET"))
            }
            TypeKind::Enum | TypeKind::Set => self.validate_members(column),
            _ => Ok(()),
        }
    }

    fn validate_members(&self, column: &str) -> Result<()> {
        let mut seen = hashbrown::HashSet::new();
        for member in self.member_names() {
            if self.kind == TypeKind::Set && member.contains(',') {
                let message = format!("Illegal set '{member}' value found during parsing");
                return Err(SqlError::new(ErrorCode::IllegalValueForType, message));
            }
            let mut key = Vec::new();
            self.collation.sort_key(member.as_bytes(), &mut key);
            if !seen.insert(key) {
                let kind = self.name().to_uppercase();
                let message =
                    format!("Column '{column}' has duplicated value '{member}' in {kind}");
                return Err(SqlError::new(ErrorCode::DuplicatedValueInType, message));
            }
        }
        Ok(())
    }

    /// The bare name, as in `information_schema.columns.data_type`.
    pub fn name(&self) -> &'static str {
        let pick = |text, binary| if self.collation == Collation::Binary { binary } else { text };
        match self.kind {
            TypeKind::Null => "null",
            TypeKind::TinyInt => "tinyint",
            TypeKind::SmallInt => "smallint",
            TypeKind::MediumInt => "mediumint",
            TypeKind::Int => "int",
            TypeKind::BigInt => "bigint",
            TypeKind::Decimal => "decimal",
            TypeKind::Float => "float",
            TypeKind::Double => "double",
            TypeKind::Char => pick("char", "binary"),
            TypeKind::VarChar => pick("varchar", "varbinary"),
            TypeKind::Text if self.length <= Self::TINY_TEXT_BYTES => pick("tinytext", "tinyblob"),
            TypeKind::Text if self.length <= Self::TEXT_BYTES => pick("text", "blob"),
            TypeKind::Text if self.length <= Self::MEDIUM_TEXT_BYTES => {
                pick("mediumtext", "mediumblob")
            }
            TypeKind::Text => pick("longtext", "longblob"),
            TypeKind::Date => "date",
            TypeKind::DateTime => "datetime",
            TypeKind::Timestamp => "timestamp",
            TypeKind::Time => "time",
            TypeKind::Year => "year",
            TypeKind::Enum => "enum",
            TypeKind::Set => "set",
            TypeKind::Bit => "bit",
            TypeKind::Json => "json",
        }
    }

    /// The most characters that a value's text can have.
    pub fn display_chars(&self) -> u32 {
        let fraction = if self.scale > 0 { u32::from(self.scale) + 1 } else { 0 };
        match self.kind {
            TypeKind::Decimal => {
                self.length + u32::from(self.scale > 0) + u32::from(!self.unsigned)
            }
            TypeKind::DateTime | TypeKind::Timestamp => 19 + fraction,
            TypeKind::Time => 10 + fraction,
            _ if self.zerofill_width > 0 => self.zerofill_width.into(),
            _ => self.length,
        }
    }

    /// The protocol's `MYSQL_TYPE_` number.
    pub fn wire_type(&self) -> u8 {
        match self.kind {
            TypeKind::TinyInt => 1,
            TypeKind::SmallInt => 2,
            TypeKind::Int => 3,
            TypeKind::Float => 4,
            TypeKind::Double => 5,
            TypeKind::Null => 6,
            TypeKind::Timestamp => 7,
            TypeKind::BigInt => 8,
            TypeKind::MediumInt => 9,
            TypeKind::Date => 10,
            TypeKind::Time => 11,
            TypeKind::DateTime => 12,
            TypeKind::Year => 13,
            TypeKind::Bit => 16,
            TypeKind::Json => 245,
            TypeKind::Decimal => 246,
            TypeKind::Text => 252,
            TypeKind::VarChar => 253,
            TypeKind::Char | TypeKind::Enum | TypeKind::Set => 254,
        }
    }

    pub fn wire_scale(&self) -> u8 {
        self.scale
    }

    pub fn wire_collation(&self) -> Collation {
        if self.has_collation() { self.collation } else { Collation::Binary }
    }

    /// The column flags that follow from the type alone.
    pub fn wire_flags(&self) -> u16 {
        let flags = [
            (0x0001, !self.nullable),
            (0x0010, matches!(self.kind, TypeKind::Text | TypeKind::Json)),
            (0x0020, self.unsigned),
            (0x0040, self.kind == TypeKind::Year || self.zerofill_width > 0),
            (0x0080, self.is_binary_string() || self.is_temporal() || self.kind == TypeKind::Json),
            (0x0100, self.kind == TypeKind::Enum),
            (0x0800, self.kind == TypeKind::Set),
        ];
        flags.into_iter().filter(|(_, set)| *set).map(|(flag, _)| flag).sum()
    }
}

/// The spelling of SHOW CREATE TABLE, without collation or nullability.
impl fmt::Display for DataType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())?;
        let (length, scale) = (self.length, self.scale);
        match self.kind {
            _ if self.is_integer() && self.zerofill_width > 0 => {
                write!(f, "({})", self.zerofill_width)?
            }
            TypeKind::TinyInt if length == 1 && !self.unsigned => f.write_str("(1)")?,
            TypeKind::Decimal => write!(f, "({length},{scale})")?,
            TypeKind::Float | TypeKind::Double if scale != Self::FLOATING_SCALE => {
                write!(f, "({length},{scale})")?
            }
            TypeKind::Char | TypeKind::VarChar | TypeKind::Bit => write!(f, "({length})")?,
            TypeKind::DateTime | TypeKind::Timestamp | TypeKind::Time if scale > 0 => {
                write!(f, "({scale})")?
            }
            TypeKind::Enum | TypeKind::Set => {
                let quote = |member: &String| {
                    format!("'{}'", member.replace('\\', "\\\\").replace('\'', "''"))
                };
                write!(
                    f,
                    "({})",
                    self.member_names().iter().map(quote).collect::<Vec<_>>().join(",")
                )?;
            }
            _ => {}
        }
        if self.unsigned && self.is_numeric() {
            f.write_str(if self.zerofill_width > 0 { " unsigned zerofill" } else { " unsigned" })?;
        }
        Ok(())
    }
}
