//! Turns a column's syntax into its definition.

use copra_compute::{
    Collation, DataType, ErrorCode, EvalContext, Result, SqlError, SqlMode, Target, TypeKind,
    Value, assign,
};

use super::names::{self, Named};
use super::spelling;
use super::syntax::{ColumnSpec, DefaultSpec, TypeName, TypeSpec};
use crate::catalog::{Column, ColumnDefault, ColumnId};
use crate::parser;
use crate::planner::{self, Context};

const MAX_COMMENT_CHARS: usize = 1024;
/// `FLOAT(p)` is single precision up to this many bits, and double up to the next.
const FLOAT_BITS: u32 = 24;
const DOUBLE_BITS: u32 = 53;

pub(super) fn define(
    spec: &ColumnSpec,
    id: ColumnId,
    inherited: Collation,
    context: &dyn Context,
) -> Result<Column> {
    let name = &spec.name;
    names::validate(Named::Column, name)?;
    let nullable = spec.nullable.unwrap_or(true) && !spec.auto_increment;
    let data_type = data_type(&spec.data_type, name, inherited, context.eval().sql_mode)?
        .with_nullable(nullable);
    if spec.auto_increment && !data_type.is_integer() {
        return Err(wrong_specifier(name));
    }
    if spec.on_update_now.is_some_and(|precision| !holds_now(&data_type, precision)) {
        let message = format!("Invalid ON UPDATE clause for '{name}' column");
        return Err(SqlError::new(ErrorCode::InvalidOnUpdate, message));
    }
    if spec.comment.chars().count() > MAX_COMMENT_CHARS {
        let message = format!("Comment for field '{name}' is too long (max = {MAX_COMMENT_CHARS})");
        return Err(SqlError::new(ErrorCode::TooLongFieldComment, message));
    }
    let mut column = Column {
        auto_increment: spec.auto_increment,
        on_update_now: spec.on_update_now.is_some(),
        comment: spec.comment.clone(),
        names_collation: spec.data_type.text.charset.is_some()
            || spec.data_type.text.collation.is_some(),
        ..Column::new(id, name.clone(), data_type)
    };
    if let Some(text) = &spec.generated {
        if spec.default.is_some() || spec.auto_increment || spec.on_update_now.is_some() {
            let message =
                "Incorrect usage of DEFAULT, AUTO_INCREMENT or ON UPDATE and generated column";
            return Err(SqlError::new(ErrorCode::WrongUsage, message));
        }
        (column.generated, column.declared_stored) =
            (Some(spelling::stored_expr(text)), spec.stored);
    }
    if let Some(spec) = &spec.default {
        column.default = default(spec, &column, context)?;
    }
    Ok(column)
}

/// Parses the type of a column that belongs to no stored table, as those of JSON_TABLE do.
pub fn parse_type(cursor: &mut parser::Cursor, column: &str) -> Result<DataType> {
    let mut spec = super::syntax::data_type(cursor)?;
    if cursor.eat("COLLATE") {
        spec.text.collation = Some(cursor.identifier_or_string()?);
    }
    data_type(&spec, column, Collation::DEFAULT, SqlMode::default())
}

fn wrong_specifier(column: &str) -> SqlError {
    SqlError::new(
        ErrorCode::WrongFieldSpec,
        format!("Incorrect column specifier for column '{column}'"),
    )
}

pub(super) fn invalid_default(column: &str) -> SqlError {
    SqlError::new(ErrorCode::InvalidDefault, format!("Invalid default value for '{column}'"))
}

fn holds_now(data_type: &DataType, precision: u64) -> bool {
    matches!(data_type.kind, TypeKind::DateTime | TypeKind::Timestamp)
        && u64::from(data_type.scale) == precision
}

fn data_type(
    spec: &TypeSpec,
    column: &str,
    inherited: Collation,
    mode: SqlMode,
) -> Result<DataType> {
    // Saturating keeps an absurd number absurd, for `validate` to refuse.
    let length = spec.length.map(|length| u32::try_from(length).unwrap_or(u32::MAX));
    let digits =
        |count: Option<u64>| count.map_or(0, |count| u8::try_from(count).unwrap_or(u8::MAX));
    let sized = |kind| {
        let plain = DataType::new(kind).with_unsigned(spec.unsigned || kind == TypeKind::Bit);
        length.map_or(plain.clone(), |length| plain.with_length(length))
    };
    let integer = |kind| match length {
        // The width says nothing of the range, but clients take `tinyint(1)` for a boolean.
        Some(width) if width > 255 || (width == 1 && kind == TypeKind::TinyInt) => sized(kind),
        _ => DataType::new(kind).with_unsigned(spec.unsigned),
    };
    let floating = |kind| match spec.scale {
        // One more than the limit means "as many digits as needed", and cannot be asked for.
        Some(scale) if scale == u64::from(DataType::FLOATING_SCALE) => {
            sized(kind).with_scale(u8::MAX)
        }
        Some(_) => sized(kind).with_scale(digits(spec.scale)),
        None => DataType::new(kind).with_unsigned(spec.unsigned),
    };
    let mut collation = spec.text.resolve(inherited)?;
    if spec.binary_collation && spec.text.collation.is_none() {
        collation = collation.binary_sibling();
    }
    let mut data_type = match spec.name {
        TypeName::TinyInt => integer(TypeKind::TinyInt),
        TypeName::SmallInt => integer(TypeKind::SmallInt),
        TypeName::MediumInt => integer(TypeKind::MediumInt),
        TypeName::Int => integer(TypeKind::Int),
        TypeName::BigInt => integer(TypeKind::BigInt),
        TypeName::Decimal if length == Some(0) && digits(spec.scale) == 0 => {
            sized(TypeKind::Decimal).with_length(10)
        }
        TypeName::Decimal => sized(TypeKind::Decimal).with_scale(digits(spec.scale)),
        TypeName::Float => match length.filter(|_| spec.scale.is_none()).unwrap_or(0) {
            ..=FLOAT_BITS => floating(TypeKind::Float),
            bits if bits <= DOUBLE_BITS => floating(TypeKind::Double),
            _ => return Err(wrong_specifier(column)),
        },
        TypeName::Real if mode.contains(SqlMode::REAL_AS_FLOAT) => floating(TypeKind::Float),
        TypeName::Double | TypeName::Real => floating(TypeKind::Double),
        TypeName::Bit if length == Some(0) => {
            return Err(SqlError::new(
                ErrorCode::InvalidFieldSize,
                format!("Invalid size for column '{column}'."),
            ));
        }
        TypeName::Bit => sized(TypeKind::Bit),
        TypeName::Year if length.is_some_and(|width| width != 4) => {
            return Err(SqlError::new(
                ErrorCode::InvalidYearColumnLength,
                "Invalid display width. Use YEAR instead.",
            ));
        }
        TypeName::Year => DataType::new(TypeKind::Year),
        TypeName::Date => DataType::new(TypeKind::Date),
        TypeName::Time => DataType::time(digits(spec.length)),
        TypeName::DateTime => DataType::datetime(digits(spec.length)),
        TypeName::Timestamp => DataType::new(TypeKind::Timestamp).with_scale(digits(spec.length)),
        TypeName::Char => sized(TypeKind::Char),
        TypeName::VarChar => sized(TypeKind::VarChar),
        TypeName::TinyText => DataType::text(DataType::TINY_TEXT_BYTES),
        TypeName::Text => match length {
            None | Some(0) => DataType::text(DataType::TEXT_BYTES),
            Some(chars) => DataType::text(chars.saturating_mul(collation.max_char_bytes())),
        },
        TypeName::MediumText => DataType::text(DataType::MEDIUM_TEXT_BYTES),
        TypeName::LongText => DataType::text(DataType::LONG_TEXT_BYTES),
        TypeName::Enum => DataType::new(TypeKind::Enum).with_members(members(spec)?),
        TypeName::Set => DataType::new(TypeKind::Set).with_members(members(spec)?),
        TypeName::Json => DataType::new(TypeKind::Json),
    };
    if data_type.has_collation() {
        data_type.collation = collation;
    }
    data_type.validate(column)?;
    if spec.zerofill {
        let declared = length.filter(|&width| width > 0 && data_type.is_integer());
        data_type.zerofill_width = declared.unwrap_or(data_type.display_chars()) as u8;
    }
    Ok(data_type)
}

fn members(spec: &TypeSpec) -> Result<Vec<String>> {
    let member = |bytes: &Vec<u8>| match str::from_utf8(bytes) {
        Ok(text) => Ok(text.trim_end_matches(' ').to_owned()),
        Err(_) => Err(SqlError::unsupported("ENUM and SET members that are not UTF-8")),
    };
    spec.members.iter().map(member).collect()
}

pub(super) fn default(
    spec: &DefaultSpec,
    column: &Column,
    context: &dyn Context,
) -> Result<ColumnDefault> {
    let (name, data_type) = (&column.name, &column.data_type);
    let invalid = || invalid_default(name);
    let literal = match spec {
        DefaultSpec::Constant(literal) => planner::bind_constant(literal, context)?,
        _ if column.auto_increment => return Err(invalid()),
        DefaultSpec::CurrentTimestamp { precision } => {
            return holds_now(data_type, *precision)
                .then_some(ColumnDefault::CurrentTimestamp)
                .ok_or_else(invalid);
        }
        DefaultSpec::Expression(text) => {
            planner::bind_constant(&parser::parse_expr(text)?, context).map_err(
                |error| match error.code {
                    ErrorCode::BadField => {
                        SqlError::unsupported("a default that refers to a column")
                    }
                    _ => error,
                },
            )?;
            return Ok(ColumnDefault::Expression(spelling::stored_expr(text)));
        }
    };
    let eval = EvalContext { strict: true, ..context.eval().detached() };
    let value = literal.eval_row(&[], &eval).map_err(|_| invalid())?;
    if value.is_null() {
        return match (column.auto_increment, data_type.nullable) {
            (true, _) => Ok(ColumnDefault::None),
            (false, true) => Ok(ColumnDefault::Value(value)),
            (false, false) => Err(invalid()),
        };
    }
    if matches!(data_type.kind, TypeKind::Text | TypeKind::Json) {
        let message =
            format!("BLOB, TEXT, GEOMETRY or JSON column '{name}' can't have a default value");
        // Old schemas give TEXT the default '', which MySQL drops outside strict mode.
        if value.as_str() == Some("") && !eval.sql_mode.is_strict() {
            context.eval().warn(ErrorCode::BlobCantHaveDefault, message);
            let implied = data_type.nullable.then_some(ColumnDefault::Value(Value::Null));
            return Ok(implied.unwrap_or(ColumnDefault::None));
        }
        return Err(SqlError::new(ErrorCode::BlobCantHaveDefault, message));
    }
    if column.auto_increment {
        return Err(invalid());
    }
    // Outside strict mode a zero date is a good default, as old dumps need.
    let eval = if eval.sql_mode.is_strict() {
        eval
    } else {
        EvalContext { sql_mode: SqlMode::EMPTY, ..eval }
    };
    let stored = assign(&value, literal.ty(), data_type, Target { column: name, row: 1 }, &eval);
    stored.map(ColumnDefault::Value).map_err(|_| invalid())
}

/// The value that an added column has in a row that is already there.
pub(super) fn initial_value(column: &Column, row: u64, context: &dyn Context) -> Result<Value> {
    let text = match &column.default {
        ColumnDefault::None => return Ok(column.data_type.zero_value()),
        ColumnDefault::Value(value) => return Ok(value.clone()),
        ColumnDefault::CurrentTimestamp => &format!("NOW({})", column.data_type.scale),
        ColumnDefault::Expression(text) => text,
    };
    let expr = planner::bind_constant(&parser::parse_expr(text)?, context)?;
    let value = expr.eval_row(&[], context.eval())?;
    assign(
        &value,
        expr.ty(),
        &column.data_type,
        Target { column: &column.name, row },
        context.eval(),
    )
}
