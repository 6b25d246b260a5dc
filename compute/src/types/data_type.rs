//! Logical types, and the physical type that holds each.

use std::sync::Arc;

use arrow_schema::DataType as ArrowType;
use serde::{Deserialize, Serialize};

use super::{Decimal, Value};
use crate::Collation;

/// How values are held in rows and Arrow arrays. The discriminants are stored format.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub enum PhysicalType {
    Int64 = 0,
    UInt64 = 1,
    Float64 = 2,
    Decimal128 = 3,
    Decimal256 = 4,
    Binary = 5,
}

impl PhysicalType {
    /// Every physical type, indexed by its discriminant.
    pub const ALL: [Self; 6] = [
        Self::Int64,
        Self::UInt64,
        Self::Float64,
        Self::Decimal128,
        Self::Decimal256,
        Self::Binary,
    ];

    /// The one Arrow type of each. Decimal arrays hold unscaled integers: only [`DataType`] knows the scale.
    pub fn arrow(self) -> ArrowType {
        match self {
            Self::Int64 => ArrowType::Int64,
            Self::UInt64 => ArrowType::UInt64,
            Self::Float64 => ArrowType::Float64,
            Self::Decimal128 => ArrowType::Decimal128(38, 0),
            Self::Decimal256 => ArrowType::Decimal256(76, 0),
            Self::Binary => ArrowType::Binary,
        }
    }
}

/// BINARY, VARBINARY and BLOB are `Char`, `VarChar` and `Text` with [`Collation::Binary`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub enum TypeKind {
    /// The type of a bare `NULL`.
    Null,
    TinyInt,
    SmallInt,
    MediumInt,
    Int,
    BigInt,
    Decimal,
    /// Held as the `f64` nearest to its `f32`.
    Float,
    Double,
    Char,
    VarChar,
    Text,
    Date,
    DateTime,
    /// Held in UTC, and shown in the session's time zone.
    Timestamp,
    /// Held as signed microseconds.
    Time,
    Year,
    /// Held as the member's position, from 1.
    Enum,
    /// Held as a bit for each member.
    Set,
    Bit,
    /// Held as normalised text.
    Json,
}

/// How firmly a string keeps its collation when it meets another. The lesser wins.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Coercibility {
    Explicit,
    None,
    Column,
    System,
    Literal,
    Numeric,
    Ignorable,
}

/// The type of a column or an expression.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct DataType {
    pub kind: TypeKind,
    pub unsigned: bool,
    pub nullable: bool,
    /// Characters of CHAR and VARCHAR, bytes of TEXT, digits of DECIMAL, bits of BIT, and otherwise the display width.
    pub length: u32,
    /// Digits after the point of a number or of a second.
    pub scale: u8,
    pub collation: Collation,
    pub coercibility: Coercibility,
    /// The names of an ENUM or SET.
    pub members: Option<Arc<[String]>>,
    /// ZEROFILL: a number's text has leading zeros up to this width. Zero for other types.
    pub zerofill_width: u8,
}

impl DataType {
    /// The scale of a FLOAT or DOUBLE that prints as many digits as it needs.
    pub const FLOATING_SCALE: u8 = 31;
    pub const TINY_TEXT_BYTES: u32 = 0xff;
    pub const TEXT_BYTES: u32 = 0xffff;
    pub const MEDIUM_TEXT_BYTES: u32 = 0xff_ffff;
    pub const LONG_TEXT_BYTES: u32 = u32::MAX;

    /// The nullable type that a column gets when declared with no arguments.
    pub fn new(kind: TypeKind) -> Self {
        use TypeKind::*;
        let length = match kind {
            Null | VarChar | Enum | Set => 0,
            Char | Bit => 1,
            TinyInt | Year => 4,
            SmallInt => 6,
            MediumInt => 9,
            Decimal | Date | Time => 10,
            Int => 11,
            Float => 12,
            DateTime | Timestamp => 19,
            BigInt => 20,
            Double => 22,
            Text => Self::TEXT_BYTES,
            Json => Self::LONG_TEXT_BYTES,
        };
        let (collation, coercibility) = match kind {
            Char | VarChar | Text | Enum | Set => (Collation::DEFAULT, Coercibility::Column),
            Json => (Collation::Utf8mb4Bin, Coercibility::Column),
            Null => (Collation::Binary, Coercibility::Ignorable),
            _ => (Collation::Binary, Coercibility::Numeric),
        };
        let scale = if matches!(kind, Float | Double) { Self::FLOATING_SCALE } else { 0 };
        let unsigned = matches!(kind, Bit | Year);
        Self {
            kind,
            unsigned,
            nullable: true,
            length,
            scale,
            collation,
            coercibility,
            members: None,
            zerofill_width: 0,
        }
    }

    pub fn bigint() -> Self {
        Self::new(TypeKind::BigInt)
    }

    pub fn unsigned_bigint() -> Self {
        Self::bigint().with_unsigned(true)
    }

    /// The type of a comparison's result.
    pub fn boolean() -> Self {
        Self::bigint().with_length(1)
    }

    pub fn double() -> Self {
        Self::new(TypeKind::Double)
    }

    pub fn decimal(precision: u32, scale: u8) -> Self {
        Self::new(TypeKind::Decimal).with_length(precision).with_scale(scale)
    }

    pub fn varchar(chars: u32) -> Self {
        Self::new(TypeKind::VarChar).with_length(chars)
    }

    pub fn varbinary(bytes: u32) -> Self {
        Self::varchar(bytes).with_collation(Collation::Binary)
    }

    /// The smallest TEXT type that holds `bytes`.
    pub fn text(bytes: u32) -> Self {
        let sizes = [Self::TINY_TEXT_BYTES, Self::TEXT_BYTES, Self::MEDIUM_TEXT_BYTES];
        let size = sizes.into_iter().find(|size| bytes <= *size).unwrap_or(Self::LONG_TEXT_BYTES);
        Self::new(TypeKind::Text).with_length(size)
    }

    pub fn datetime(fraction_digits: u8) -> Self {
        Self::new(TypeKind::DateTime).with_scale(fraction_digits)
    }

    pub fn time(fraction_digits: u8) -> Self {
        Self::new(TypeKind::Time).with_scale(fraction_digits)
    }

    /// An ENUM or a SET, as `kind` says.
    pub fn with_members(mut self, members: Vec<String>) -> Self {
        let lengths = members.iter().map(|member| member.chars().count() as u32);
        self.length = match self.kind {
            TypeKind::Set => lengths.map(|length| length + 1).sum::<u32>().saturating_sub(1),
            _ => lengths.max().unwrap_or(0),
        };
        self.members = Some(members.into());
        self
    }

    /// The type of `value` written as a literal. Bytes that are not UTF-8 make a binary string.
    pub fn of(value: &Value) -> Self {
        let digits = |magnitude: u64| magnitude.checked_ilog10().unwrap_or(0) + 1;
        let ty = match value {
            Value::Null => return Self::new(TypeKind::Null),
            Value::Int(int) => Self::bigint().with_length(digits(int.unsigned_abs()) + 1),
            Value::UInt(int) => Self::unsigned_bigint().with_length(digits(*int)),
            Value::Double(_) => Self::double(),
            Value::Decimal(decimal) => Self::decimal(decimal.precision(), decimal.scale()),
            Value::Bytes(bytes) => match std::str::from_utf8(bytes) {
                Ok(text) => Self::varchar(text.chars().count() as u32),
                Err(_) => Self::varbinary(bytes.len() as u32),
            }
            .with_coercibility(Coercibility::Literal),
        };
        ty.not_null()
    }

    /// Like [`DataType::of`], but as wide as the value's kind allows, so that a cached plan suits later values too.
    pub fn of_parameter(value: &Value) -> Self {
        let ty = Self::of(value);
        match value {
            Value::Int(_) | Value::UInt(_) => ty.with_length(20),
            Value::Decimal(_) if ty.length <= 38 => ty.with_length(38),
            Value::Decimal(_) => ty.with_length(Decimal::MAX_PRECISION),
            Value::Bytes(_) if ty.length <= 16383 => ty.with_length(16383),
            Value::Bytes(_) => Self { kind: TypeKind::Text, length: Self::LONG_TEXT_BYTES, ..ty },
            _ => ty,
        }
    }

    pub fn not_null(self) -> Self {
        self.with_nullable(false)
    }

    pub fn with_nullable(self, nullable: bool) -> Self {
        Self { nullable, ..self }
    }

    /// Also takes the sign's place out of an integer's default display width.
    pub fn with_unsigned(mut self, unsigned: bool) -> Self {
        let has_sign_place = self.is_integer() && self.kind != TypeKind::BigInt;
        if unsigned
            && !self.unsigned
            && has_sign_place
            && self.length == Self::new(self.kind).length
        {
            self.length -= 1;
        }
        Self { unsigned, ..self }
    }

    pub fn with_length(self, length: u32) -> Self {
        Self { length, ..self }
    }

    pub fn with_scale(self, scale: u8) -> Self {
        Self { scale, ..self }
    }

    pub fn with_collation(self, collation: Collation) -> Self {
        Self { collation, ..self }
    }

    pub fn with_coercibility(self, coercibility: Coercibility) -> Self {
        Self { coercibility, ..self }
    }

    #[inline]
    pub fn physical(&self) -> PhysicalType {
        use TypeKind::*;
        match self.kind {
            TinyInt | SmallInt | MediumInt | Int | BigInt if self.unsigned => PhysicalType::UInt64,
            Null | TinyInt | SmallInt | MediumInt | Int | BigInt => PhysicalType::Int64,
            Date | DateTime | Timestamp | Time | Year => PhysicalType::Int64,
            Enum | Set | Bit => PhysicalType::UInt64,
            Float | Double => PhysicalType::Float64,
            Decimal if self.length <= 38 => PhysicalType::Decimal128,
            Decimal => PhysicalType::Decimal256,
            Char | VarChar | Text | Json => PhysicalType::Binary,
        }
    }

    pub fn arrow(&self) -> ArrowType {
        self.physical().arrow()
    }

    pub fn is_integer(&self) -> bool {
        (TypeKind::TinyInt..=TypeKind::BigInt).contains(&self.kind)
    }

    /// The type of TRUE, FALSE and predicates, which JSON keeps apart from 1 and 0.
    pub fn is_boolean(&self) -> bool {
        self.kind == TypeKind::BigInt && self.length == 1 && !self.unsigned
    }

    /// The type of `x'41'` and `b'01'`: a binary string, but a number where one is wanted.
    pub fn hex_literal(bytes: u32) -> Self {
        Self::varbinary(bytes)
            .with_unsigned(true)
            .with_coercibility(Coercibility::Literal)
            .not_null()
    }

    pub fn is_hex_literal(&self) -> bool {
        self.kind == TypeKind::VarChar && self.unsigned
    }

    pub fn is_float(&self) -> bool {
        matches!(self.kind, TypeKind::Float | TypeKind::Double)
    }

    pub fn is_numeric(&self) -> bool {
        (TypeKind::TinyInt..=TypeKind::Double).contains(&self.kind)
    }

    /// CHAR, VARCHAR, TEXT and their binary forms.
    pub fn is_string(&self) -> bool {
        matches!(self.kind, TypeKind::Char | TypeKind::VarChar | TypeKind::Text)
    }

    pub fn is_binary_string(&self) -> bool {
        self.is_string() && self.collation == Collation::Binary
    }

    /// Strings, ENUM and SET: the types that are declared with a collation.
    pub fn has_collation(&self) -> bool {
        self.is_string() || matches!(self.kind, TypeKind::Enum | TypeKind::Set)
    }

    /// DATE, DATETIME and TIMESTAMP.
    pub fn has_date(&self) -> bool {
        matches!(self.kind, TypeKind::Date | TypeKind::DateTime | TypeKind::Timestamp)
    }

    pub fn is_temporal(&self) -> bool {
        self.has_date() || self.kind == TypeKind::Time
    }

    pub fn member_names(&self) -> &[String] {
        self.members.as_deref().unwrap_or_default()
    }

    /// The least and greatest values of a type that is held as an integer count.
    pub fn integer_range(&self) -> (i128, i128) {
        let bits = match self.kind {
            TypeKind::TinyInt => 8,
            TypeKind::SmallInt => 16,
            TypeKind::MediumInt => 24,
            TypeKind::Int => 32,
            TypeKind::Bit => self.length.min(64),
            TypeKind::Year => return (0, 2155),
            _ => 64,
        };
        if self.unsigned {
            (0, (1 << bits) - 1)
        } else {
            (-(1 << (bits - 1)), (1 << (bits - 1)) - 1)
        }
    }

    /// How many decimal digits a value can have, those after the point included.
    pub fn precision(&self) -> u32 {
        match self.kind {
            TypeKind::Null => 0,
            TypeKind::Decimal => self.length,
            TypeKind::TinyInt => 3,
            TypeKind::SmallInt => 5,
            TypeKind::MediumInt => 8,
            TypeKind::Int => 10,
            TypeKind::BigInt if self.unsigned => self.length.clamp(1, 20),
            TypeKind::BigInt => self.length.clamp(2, 20) - 1,
            TypeKind::Year => 4,
            TypeKind::Bit | TypeKind::Enum | TypeKind::Set => 20,
            TypeKind::Date => 8,
            TypeKind::DateTime | TypeKind::Timestamp => 14 + u32::from(self.scale),
            TypeKind::Time => 7 + u32::from(self.scale),
            _ => Decimal::MAX_PRECISION,
        }
    }

    /// What a NOT NULL column holds when it is given no value and the statement is not strict.
    pub fn zero_value(&self) -> Value {
        match (self.kind, self.physical()) {
            (TypeKind::Null, _) => Value::Null,
            (TypeKind::Enum, _) => Value::UInt(1),
            (TypeKind::Json, _) => Value::from("null"),
            (TypeKind::Char, _) if self.is_binary_string() => {
                Value::from(vec![0; self.length as usize])
            }
            (_, PhysicalType::Int64) => Value::Int(0),
            (_, PhysicalType::UInt64) => Value::UInt(0),
            (_, PhysicalType::Float64) => Value::Double(0.0),
            (_, PhysicalType::Binary) => Value::from(""),
            _ => Value::Decimal(Decimal::from_i128(0, self.scale)),
        }
    }
}
