//! Memcomparable keys: byte strings that sort as the values in them do.
//!
//! A key is a keyspace and then its parts. No part's encoding is a prefix of another of the same type, so parts
//! concatenate, and inverting a part's bytes reverses its order.
//!
//! ```text
//! (INT NOT NULL) -1       7f ff ff ff ff ff ff ff
//! (INT NULL) NULL         00
//! (VARBINARY NULL) 'a\0'  01  61 00 ff  00 00
//! ```

use arrow_buffer::i256;

use crate::{Cell, DataType, PhysicalType, Result, SqlError, TypeKind, Value};

pub const KEYSPACE_BYTES: usize = 8;

const NULL_MARK: u8 = 0;
const VALUE_MARK: u8 = 1;
const SIGN_BIT: u64 = 1 << 63;

/// How one value is laid out in a key.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize,
)]
pub struct KeyPart {
    /// Whether the part starts with a byte that marks NULL, which sorts below every value.
    pub nullable: bool,
    pub descending: bool,
}

/// The prefix of every key of one index. Index 0 holds the table's rows.
#[inline]
pub fn keyspace(table_id: u32, index_id: u32) -> [u8; KEYSPACE_BYTES] {
    (u64::from(table_id) << 32 | u64::from(index_id)).to_be_bytes()
}

/// The table and index ids of a key.
#[inline]
pub fn split_keyspace(key: &[u8]) -> Option<(u32, u32)> {
    let ids = u64::from_be_bytes(*key.first_chunk()?);
    Some(((ids >> 32) as u32, ids as u32))
}

/// The least key above every key that starts with `prefix`. Empty if there is none.
pub fn prefix_end(prefix: &[u8]) -> Vec<u8> {
    let kept = prefix.iter().rposition(|byte| *byte != 0xff).map_or(0, |last| last + 1);
    let mut end = prefix[..kept].to_vec();
    if let Some(last) = end.last_mut() {
        *last += 1;
    }
    end
}

#[inline]
pub fn encode(out: &mut Vec<u8>, value: &Value, ty: &DataType, part: KeyPart) {
    encode_cell(out, value.cell(ty.physical()), ty, part);
}

/// Values that SQL holds equal get equal bytes, so this also serves for grouping, joining and sorting.
#[inline]
pub fn encode_cell(out: &mut Vec<u8>, cell: Cell<'_>, ty: &DataType, part: KeyPart) {
    let start = out.len();
    if part.nullable {
        out.push(if cell.is_null() { NULL_MARK } else { VALUE_MARK });
    }
    match cell {
        Cell::Null(_) => debug_assert!(part.nullable, "NULL in a key part that is not nullable"),
        Cell::Int(int) => out.extend_from_slice(&(int as u64 ^ SIGN_BIT).to_be_bytes()),
        Cell::UInt(int) => out.extend_from_slice(&int.to_be_bytes()),
        Cell::Double(double) => out.extend_from_slice(&ordered_bits(double).to_be_bytes()),
        Cell::Decimal128(unscaled) => out.extend_from_slice(&(unscaled ^ i128::MIN).to_be_bytes()),
        Cell::Decimal256(unscaled) => out.extend_from_slice(&(unscaled ^ i256::MIN).to_be_bytes()),
        Cell::Bytes(bytes) => encode_string(out, bytes, ty),
    }
    if part.descending {
        out[start..].iter_mut().for_each(|byte| *byte = !*byte);
    }
}

/// The bits of a double, arranged to sort as it does. The two zeros become one.
#[inline]
pub(crate) fn ordered_bits(double: f64) -> u64 {
    let bits = (double + 0.0).to_bits();
    if bits & SIGN_BIT == 0 { bits | SIGN_BIT } else { !bits }
}

fn encode_string(out: &mut Vec<u8>, bytes: &[u8], ty: &DataType) {
    let start = out.len();
    if ty.kind == TypeKind::Json {
        crate::json::sort_key(bytes, out);
    } else {
        ty.collation.sort_key(bytes, out);
    }
    terminate(out, start);
}

/// Makes `out[start..]` self-delimiting: each zero byte becomes `00 ff`, and `00 00` ends it.
pub(crate) fn terminate(out: &mut Vec<u8>, start: usize) {
    if let Some(first_zero) = memchr::memchr(0, &out[start..]) {
        for byte in out.split_off(start + first_zero) {
            out.push(byte);
            if byte == 0 {
                out.push(0xff);
            }
        }
    }
    out.extend_from_slice(&[0, 0]);
}

/// Reads one part from the front of `input`. A string comes back as its sort key, which only a binary string equals.
pub fn decode(input: &mut &[u8], ty: &DataType, part: KeyPart) -> Result<Value> {
    let mut reader = PartReader { input, mask: if part.descending { 0xff } else { 0 } };
    reader.value(ty, part.nullable).ok_or_else(|| SqlError::internal("a key is malformed"))
}

struct PartReader<'a, 'b> {
    input: &'a mut &'b [u8],
    mask: u8,
}

impl PartReader<'_, '_> {
    fn take<const N: usize>(&mut self) -> Option<[u8; N]> {
        let bytes: [u8; N] = self.input.split_off(..N)?.try_into().ok()?;
        Some(bytes.map(|byte| byte ^ self.mask))
    }

    fn value(&mut self, ty: &DataType, nullable: bool) -> Option<Value> {
        if nullable && self.take()? == [NULL_MARK] {
            return Some(Value::Null);
        }
        let cell = match ty.physical() {
            PhysicalType::Int64 => Cell::Int(i64::from_be_bytes(self.take()?) ^ i64::MIN),
            PhysicalType::UInt64 => Cell::UInt(u64::from_be_bytes(self.take()?)),
            PhysicalType::Float64 => {
                let bits = u64::from_be_bytes(self.take()?);
                Cell::Double(f64::from_bits(if bits & SIGN_BIT == 0 {
                    !bits
                } else {
                    bits ^ SIGN_BIT
                }))
            }
            PhysicalType::Decimal128 => {
                Cell::Decimal128(i128::from_be_bytes(self.take()?) ^ i128::MIN)
            }
            PhysicalType::Decimal256 => {
                Cell::Decimal256(i256::from_be_bytes(self.take()?) ^ i256::MIN)
            }
            PhysicalType::Binary => return self.string().map(Value::from),
        };
        Some(cell.to_value(ty))
    }

    fn string(&mut self) -> Option<Vec<u8>> {
        let mut bytes = Vec::new();
        loop {
            let [byte] = self.take()?;
            if byte == 0 && self.take()? == [0] {
                return Some(bytes);
            }
            bytes.push(byte);
        }
    }
}
