//! Which columns can make a key.

use copra_compute::{DataType, ErrorCode, Result, SqlError, TypeKind};

use super::draft::duplicate_column;
use super::syntax::{KeyPartSpec, KeySpec};
use crate::catalog::{KeyPart, Table, same_name};

/// InnoDB's limits.
const MAX_KEY_PARTS: usize = 16;
const MAX_KEY_BYTES: u64 = 3072;

pub(super) fn parts(spec: &KeySpec, table: &Table) -> Result<Vec<KeyPart>> {
    if spec.parts.len() > MAX_KEY_PARTS {
        let message = format!("Too many key parts specified; max {MAX_KEY_PARTS} parts allowed");
        return Err(SqlError::new(ErrorCode::TooManyKeyParts, message));
    }
    let mut parts: Vec<KeyPart> = Vec::new();
    let mut bytes = 0;
    for spec in &spec.parts {
        let part = part(spec, table)?;
        if parts.iter().any(|earlier| earlier.column == part.column) {
            return Err(duplicate_column(&spec.column));
        }
        let data_type = &table.columns[part.column].data_type;
        bytes += match part.prefix {
            Some(chars) => u64::from(chars) * u64::from(data_type.collation.max_char_bytes()),
            None => stored_bytes(data_type),
        };
        parts.push(part);
    }
    if bytes > MAX_KEY_BYTES {
        let message =
            format!("Specified key was too long; max key length is {MAX_KEY_BYTES} bytes");
        return Err(SqlError::new(ErrorCode::TooLongKey, message));
    }
    Ok(parts)
}

/// Whether `key` starts with all the parts of `other`.
pub(super) fn serves(key: &KeySpec, other: &KeySpec) -> bool {
    let is_same = |(a, b): (&KeyPartSpec, &KeyPartSpec)| {
        same_name(&a.column, &b.column) && (a.prefix, a.descending) == (b.prefix, b.descending)
    };
    key.parts.len() >= other.parts.len() && key.parts.iter().zip(&other.parts).all(is_same)
}

fn part(spec: &KeyPartSpec, table: &Table) -> Result<KeyPart> {
    let name = &spec.column;
    let refuse = |code, message: String| Err(SqlError::new(code, message));
    let Some(column) = table.column_position(name) else {
        return refuse(
            ErrorCode::KeyColumnDoesNotExist,
            format!("Key column '{name}' doesn't exist in table"),
        );
    };
    let data_type = &table.columns[column].data_type;
    let is_blob = data_type.kind == TypeKind::Text;
    let prefix = match spec.prefix.map(|chars| u32::try_from(chars).unwrap_or(u32::MAX)) {
        _ if data_type.kind == TypeKind::Json => {
            return refuse(
                ErrorCode::JsonUsedAsKey,
                format!("JSON column '{name}' cannot be part of a key"),
            );
        }
        None if is_blob => {
            let message =
                format!("BLOB/TEXT column '{name}' used in key specification without a key length");
            return refuse(ErrorCode::BlobKeyWithoutLength, message);
        }
        None => None,
        Some(0) => {
            return refuse(ErrorCode::KeyPart0, format!("Key part '{name}' length cannot be 0"));
        }
        Some(chars) if is_blob || (data_type.is_string() && chars < data_type.length) => {
            Some(chars)
        }
        Some(chars) if data_type.is_string() && chars == data_type.length => None,
        Some(_) => {
            let message = "Incorrect prefix key; the used key part isn't a string, or the used length is longer than it";
            return refuse(ErrorCode::WrongSubKey, message.into());
        }
    };
    Ok(KeyPart { column, prefix, descending: spec.descending })
}

/// The most bytes that MySQL would store for a value, which is what its limits count.
pub(super) fn stored_bytes(data_type: &DataType) -> u64 {
    let (length, scale) = (u64::from(data_type.length), u64::from(data_type.scale));
    let members = data_type.member_names().len() as u64;
    let packed_digits = |digits: u64| digits / 9 * 4 + (digits % 9).div_ceil(2);
    match data_type.kind {
        TypeKind::Null => 0,
        TypeKind::TinyInt | TypeKind::Year => 1,
        TypeKind::SmallInt => 2,
        TypeKind::MediumInt | TypeKind::Date => 3,
        TypeKind::Int | TypeKind::Float => 4,
        TypeKind::BigInt | TypeKind::Double => 8,
        TypeKind::Decimal => packed_digits(length.saturating_sub(scale)) + packed_digits(scale),
        TypeKind::Time => 3 + scale.div_ceil(2),
        TypeKind::Timestamp => 4 + scale.div_ceil(2),
        TypeKind::DateTime => 5 + scale.div_ceil(2),
        TypeKind::Bit => length.div_ceil(8),
        TypeKind::Enum => 1 + u64::from(members > 255),
        TypeKind::Set => members.div_ceil(8),
        TypeKind::Char | TypeKind::VarChar => {
            length * u64::from(data_type.collation.max_char_bytes())
        }
        TypeKind::Text | TypeKind::Json => length,
    }
}
