//! Single values, owned and borrowed.

use std::cmp::Ordering;
use std::hash::{Hash, Hasher};

use arrow_array::{Array, ArrayRef};
use arrow_buffer::i256;
use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::{ColumnBuilder, ColumnView, DataType, Decimal, PhysicalType, TypeKind};
use crate::Result;

/// One value in its physical form. The [`DataType`] that goes with it says what it means: an `Int`
/// may be a packed date, and a `UInt` the position of an ENUM member. A decimal has its type's scale.
///
/// `Eq` and `Hash` go by representation. SQL's notion of equality is [`Value::compare`].
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub enum Value {
    #[default]
    Null,
    Int(i64),
    UInt(u64),
    Double(f64),
    Decimal(Decimal),
    Bytes(Bytes),
}

/// A value borrowed from a row or an array. It knows its physical type, even when NULL, but not a decimal's scale.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Cell<'a> {
    Null(PhysicalType),
    Int(i64),
    UInt(u64),
    Double(f64),
    Decimal128(i128),
    Decimal256(i256),
    Bytes(&'a [u8]),
}

impl Cell<'_> {
    #[inline]
    pub fn physical(&self) -> PhysicalType {
        match self {
            Self::Null(physical) => *physical,
            Self::Int(_) => PhysicalType::Int64,
            Self::UInt(_) => PhysicalType::UInt64,
            Self::Double(_) => PhysicalType::Float64,
            Self::Decimal128(_) => PhysicalType::Decimal128,
            Self::Decimal256(_) => PhysicalType::Decimal256,
            Self::Bytes(_) => PhysicalType::Binary,
        }
    }

    #[inline]
    pub fn is_null(&self) -> bool {
        matches!(self, Self::Null(_))
    }

    #[inline]
    pub fn to_value(self, ty: &DataType) -> Value {
        match self {
            Self::Null(_) => Value::Null,
            Self::Int(int) => Value::Int(int),
            Self::UInt(int) => Value::UInt(int),
            Self::Double(double) => Value::Double(double),
            Self::Decimal128(unscaled) => Value::Decimal(Decimal::from_i128(unscaled, ty.scale)),
            Self::Decimal256(unscaled) => Value::Decimal(Decimal::new(unscaled, ty.scale)),
            Self::Bytes(bytes) => Value::Bytes(Bytes::copy_from_slice(bytes)),
        }
    }
}

impl Value {
    #[inline]
    pub fn is_null(&self) -> bool {
        matches!(self, Self::Null)
    }

    /// Whether a condition's result lets a row through. Strings must have been cast to numbers first.
    #[inline]
    pub fn is_true(&self) -> bool {
        match self {
            Self::Null => false,
            Self::Int(int) => *int != 0,
            Self::UInt(int) => *int != 0,
            Self::Double(double) => *double != 0.0,
            Self::Decimal(decimal) => !decimal.is_zero(),
            Self::Bytes(_) => false,
        }
    }

    #[inline]
    pub fn as_i128(&self) -> Option<i128> {
        match self {
            Self::Int(int) => Some((*int).into()),
            Self::UInt(int) => Some((*int).into()),
            _ => None,
        }
    }

    #[inline]
    pub fn as_i64(&self) -> Option<i64> {
        self.as_i128()?.try_into().ok()
    }

    #[inline]
    pub fn as_u64(&self) -> Option<u64> {
        self.as_i128()?.try_into().ok()
    }

    /// Any number, as the nearest double.
    #[inline]
    pub fn as_f64(&self) -> Option<f64> {
        match self {
            Self::Int(int) => Some(*int as f64),
            Self::UInt(int) => Some(*int as f64),
            Self::Double(double) => Some(*double),
            Self::Decimal(decimal) => Some(decimal.to_f64()),
            Self::Null | Self::Bytes(_) => None,
        }
    }

    /// A decimal or an integer.
    #[inline]
    pub fn as_decimal(&self) -> Option<Decimal> {
        match self {
            Self::Decimal(decimal) => Some(*decimal),
            _ => self.as_i128().map(|int| Decimal::from_i128(int, 0)),
        }
    }

    #[inline]
    pub fn as_bytes(&self) -> Option<&[u8]> {
        match self {
            Self::Bytes(bytes) => Some(bytes),
            _ => None,
        }
    }

    pub fn as_str(&self) -> Option<&str> {
        std::str::from_utf8(self.as_bytes()?).ok()
    }

    /// The value as a cell of its type's physical form.
    #[inline]
    pub fn cell(&self, physical: PhysicalType) -> Cell<'_> {
        match self {
            Self::Null => Cell::Null(physical),
            Self::Int(int) if physical == PhysicalType::UInt64 => Cell::UInt(*int as u64),
            Self::Int(int) => Cell::Int(*int),
            Self::UInt(int) if physical == PhysicalType::Int64 => Cell::Int(*int as i64),
            Self::UInt(int) => Cell::UInt(*int),
            Self::Double(double) => Cell::Double(*double),
            Self::Decimal(decimal) if physical == PhysicalType::Decimal256 => {
                Cell::Decimal256(decimal.unscaled())
            }
            Self::Decimal(decimal) => Cell::Decimal128(decimal.unscaled().as_i128()),
            Self::Bytes(bytes) => Cell::Bytes(bytes),
        }
    }

    /// The order of ORDER BY between two values of type `ty`, with NULL first. Numbers of any kinds compare too.
    #[inline]
    pub fn compare(&self, other: &Self, ty: &DataType) -> Ordering {
        match (self, other) {
            (Self::Int(left), Self::Int(right)) => left.cmp(right),
            (Self::UInt(left), Self::UInt(right)) => left.cmp(right),
            (Self::Null, _) | (_, Self::Null) => other.is_null().cmp(&self.is_null()),
            (Self::Bytes(left), Self::Bytes(right)) if ty.kind == TypeKind::Json => {
                crate::json::compare_texts(left, right)
            }
            (Self::Bytes(left), Self::Bytes(right)) => ty.collation.compare(left, right),
            _ => match (self.as_decimal(), other.as_decimal()) {
                (Some(left), Some(right)) => left.cmp(&right),
                _ => self.as_f64().partial_cmp(&other.as_f64()).unwrap_or(Ordering::Equal),
            },
        }
    }

    /// Reads one value. To read many, make a [`ColumnView`].
    pub fn from_array(array: &dyn Array, row: usize, ty: &DataType) -> Self {
        ColumnView::new(array).value(row, ty)
    }

    /// An array of `len` copies.
    pub fn to_array(&self, ty: &DataType, len: usize) -> Result<ArrayRef> {
        let mut builder = ColumnBuilder::new(ty.physical(), len);
        builder.push_repeated(self.cell(ty.physical()), len);
        builder.finish()
    }
}

impl PartialEq for Value {
    fn eq(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Null, Self::Null) => true,
            (Self::Int(left), Self::Int(right)) => left == right,
            (Self::UInt(left), Self::UInt(right)) => left == right,
            (Self::Double(left), Self::Double(right)) => left.to_bits() == right.to_bits(),
            (Self::Decimal(left), Self::Decimal(right)) => {
                left.scale() == right.scale() && left == right
            }
            (Self::Bytes(left), Self::Bytes(right)) => left == right,
            _ => false,
        }
    }
}

impl Eq for Value {}

impl Hash for Value {
    fn hash<H: Hasher>(&self, state: &mut H) {
        match self {
            Self::Null => state.write_u8(0),
            Self::Int(int) => int.hash(state),
            Self::UInt(int) => int.hash(state),
            Self::Double(double) => double.to_bits().hash(state),
            Self::Decimal(decimal) => decimal.unscaled().hash(state),
            Self::Bytes(bytes) => bytes.hash(state),
        }
    }
}

macro_rules! value_from {
    ($($source:ty => |$input:ident| $value:expr,)*) => {$(
        impl From<$source> for Value {
            #[inline]
            fn from($input: $source) -> Self {
                $value
            }
        }
    )*};
}

value_from! {
    bool => |truth| Self::Int(truth.into()),
    i32 => |int| Self::Int(int.into()),
    i64 => |int| Self::Int(int),
    u64 => |int| Self::UInt(int),
    f64 => |double| Self::Double(double),
    Decimal => |decimal| Self::Decimal(decimal),
    Bytes => |bytes| Self::Bytes(bytes),
    Vec<u8> => |bytes| Self::Bytes(bytes.into()),
    String => |text| Self::Bytes(text.into()),
    &[u8] => |bytes| Self::Bytes(Bytes::copy_from_slice(bytes)),
    &str => |text| Self::from(text.as_bytes()),
}

impl<T: Into<Value>> From<Option<T>> for Value {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::Null, Into::into)
    }
}
