//! Parses a column's definition: its type and its attributes.

use copra_compute::{Result, SqlError};

use super::table::{check_body, optional_length, parenthesised_text, text};
use super::{
    CheckSpec, ColumnSpec, DefaultSpec, Elements, KeyKind, KeyPartSpec, KeySpec, TextOptions,
    TypeName, TypeSpec, foreign_key,
};
use crate::parser::Cursor;
use crate::parser::ast::Expr;

/// Each spelling of a type, with the character set that it implies. Where one spelling starts
/// with another, the longer comes first.
const SPELLINGS: &[(&str, TypeName, Option<&str>)] = &[
    ("INT", TypeName::Int, None),
    ("VARCHAR", TypeName::VarChar, None),
    ("INTEGER", TypeName::Int, None),
    ("INT4", TypeName::Int, None),
    ("BIGINT", TypeName::BigInt, None),
    ("INT8", TypeName::BigInt, None),
    ("TINYINT", TypeName::TinyInt, None),
    ("INT1", TypeName::TinyInt, None),
    ("SMALLINT", TypeName::SmallInt, None),
    ("INT2", TypeName::SmallInt, None),
    ("MEDIUMINT", TypeName::MediumInt, None),
    ("MIDDLEINT", TypeName::MediumInt, None),
    ("INT3", TypeName::MediumInt, None),
    ("DECIMAL", TypeName::Decimal, None),
    ("NUMERIC", TypeName::Decimal, None),
    ("DEC", TypeName::Decimal, None),
    ("FIXED", TypeName::Decimal, None),
    ("FLOAT", TypeName::Float, None),
    ("FLOAT4", TypeName::Float, None),
    ("DOUBLE PRECISION", TypeName::Double, None),
    ("DOUBLE", TypeName::Double, None),
    ("FLOAT8", TypeName::Double, None),
    ("REAL", TypeName::Real, None),
    ("BIT", TypeName::Bit, None),
    ("YEAR", TypeName::Year, None),
    ("DATE", TypeName::Date, None),
    ("TIME", TypeName::Time, None),
    ("DATETIME", TypeName::DateTime, None),
    ("TIMESTAMP", TypeName::Timestamp, None),
    ("CHARACTER VARYING", TypeName::VarChar, None),
    ("CHAR VARYING", TypeName::VarChar, None),
    ("CHARACTER", TypeName::Char, None),
    ("CHAR", TypeName::Char, None),
    ("NATIONAL CHARACTER VARYING", TypeName::VarChar, Some("utf8mb3")),
    ("NATIONAL CHAR VARYING", TypeName::VarChar, Some("utf8mb3")),
    ("NATIONAL VARCHAR", TypeName::VarChar, Some("utf8mb3")),
    ("NCHAR VARCHAR", TypeName::VarChar, Some("utf8mb3")),
    ("NCHAR VARYING", TypeName::VarChar, Some("utf8mb3")),
    ("NVARCHAR", TypeName::VarChar, Some("utf8mb3")),
    ("NATIONAL CHARACTER", TypeName::Char, Some("utf8mb3")),
    ("NATIONAL CHAR", TypeName::Char, Some("utf8mb3")),
    ("NCHAR", TypeName::Char, Some("utf8mb3")),
    ("BINARY", TypeName::Char, Some("binary")),
    ("VARBINARY", TypeName::VarChar, Some("binary")),
    ("TINYTEXT", TypeName::TinyText, None),
    ("TEXT", TypeName::Text, None),
    ("MEDIUMTEXT", TypeName::MediumText, None),
    ("LONGTEXT", TypeName::LongText, None),
    ("TINYBLOB", TypeName::TinyText, Some("binary")),
    ("BLOB", TypeName::Text, Some("binary")),
    ("MEDIUMBLOB", TypeName::MediumText, Some("binary")),
    ("LONGBLOB", TypeName::LongText, Some("binary")),
    ("LONG VARBINARY", TypeName::MediumText, Some("binary")),
    ("LONG VARCHAR", TypeName::MediumText, None),
    ("LONG", TypeName::MediumText, None),
    ("ENUM", TypeName::Enum, None),
    ("SET", TypeName::Set, None),
    ("JSON", TypeName::Json, None),
    ("JSONB", TypeName::Json, None),
];

const SPATIAL_TYPES: [&str; 9] = [
    "GEOMETRY",
    "POINT",
    "LINESTRING",
    "POLYGON",
    "MULTIPOINT",
    "MULTILINESTRING",
    "MULTIPOLYGON",
    "GEOMETRYCOLLECTION",
    "GEOMCOLLECTION",
];

/// Parses `name type attributes`. Keys and checks among the attributes go to `constraints`.
pub(super) fn definition(cursor: &mut Cursor, constraints: &mut Elements) -> Result<ColumnSpec> {
    let name = cursor.identifier()?;
    let mut serial = cursor.eat("SERIAL");
    let data_type = if serial {
        TypeSpec { unsigned: true, ..plain(TypeName::BigInt) }
    } else {
        data_type(cursor)?
    };
    let mut column = ColumnSpec {
        name,
        data_type,
        nullable: None,
        default: None,
        on_update_now: None,
        auto_increment: false,
        generated: None,
        stored: false,
        comment: String::new(),
    };
    let (mut primary, mut unique) = (false, false);
    loop {
        cursor.refuse("INVISIBLE", "invisible columns")?;
        if cursor.eat("PRIMARY KEY") || cursor.eat("KEY") {
            primary = true;
        } else if cursor.eat("UNIQUE KEY") || cursor.eat("UNIQUE") {
            unique = true;
        } else if cursor.eat("SERIAL DEFAULT VALUE") {
            serial = true;
        } else if cursor.peek_is("CONSTRAINT") || cursor.peek_is("CHECK") {
            let named = cursor.eat("CONSTRAINT") && !cursor.peek_is("CHECK");
            let name = if named { Some(cursor.identifier()?) } else { None };
            cursor.expect("CHECK")?;
            constraints
                .checks
                .push(CheckSpec { column: Some(column.name.clone()), ..check_body(cursor, name)? });
        } else if !attribute(cursor, &mut column)? {
            break;
        }
    }
    // MySQL 8.4 gives REFERENCES on a column no effect: only FOREIGN KEY makes a constraint.
    if cursor.peek_is("REFERENCES") {
        foreign_key::reference(cursor, None, Vec::new())?;
    }
    if serial {
        column.auto_increment = true;
        column.nullable.get_or_insert(false);
    }
    if primary || unique || serial {
        let part = KeyPartSpec::whole(column.name.clone());
        let kinds = [(primary, KeyKind::Primary), (unique || serial, KeyKind::Unique)];
        for (_, kind) in kinds.into_iter().filter(|(wanted, _)| *wanted) {
            constraints.keys.push(KeySpec {
                kind,
                parts: vec![part.clone()],
                ..KeySpec::default()
            });
        }
    }
    Ok(column)
}

fn attribute(cursor: &mut Cursor, column: &mut ColumnSpec) -> Result<bool> {
    if cursor.eat("NOT NULL") {
        column.nullable = Some(false);
    } else if cursor.eat("NULL") {
        column.nullable = Some(true);
    } else if cursor.eat("DEFAULT") {
        column.default = Some(default(cursor)?);
    } else if cursor.eat("ON UPDATE") {
        column.on_update_now = Some(current_timestamp(cursor)?.ok_or_else(|| cursor.error())?);
    } else if cursor.eat("GENERATED ALWAYS AS") || cursor.eat("AS") {
        column.generated = Some(parenthesised_text(cursor)?);
        column.stored = !cursor.eat("VIRTUAL") && cursor.eat("STORED");
    } else if cursor.eat("AUTO_INCREMENT") {
        column.auto_increment = true;
    } else if cursor.eat("COMMENT") {
        column.comment = text(cursor)?;
    } else if cursor.eat("COLLATE") {
        column.data_type.text.collation = Some(cursor.identifier_or_string()?);
    } else if cursor.eat("COLUMN_FORMAT") || cursor.eat("STORAGE") {
        cursor.word()?;
    } else {
        return Ok(cursor.eat("VISIBLE"));
    }
    Ok(true)
}

pub(super) fn default(cursor: &mut Cursor) -> Result<DefaultSpec> {
    if let Some(precision) = current_timestamp(cursor)? {
        return Ok(DefaultSpec::CurrentTimestamp { precision });
    }
    if cursor.peek_is("(") {
        return parenthesised_text(cursor).map(DefaultSpec::Expression);
    }
    let (start, not_a_literal) = (cursor.position(), cursor.error());
    let value = cursor.primary()?;
    if cursor.peek_is("::") {
        cursor.rewind(start);
        cursor.expr()?;
        return Ok(DefaultSpec::Expression(cursor.portable_text_since(start)));
    }
    if matches!(value, Expr::Literal(_)) {
        Ok(DefaultSpec::Constant(value))
    } else {
        Err(not_a_literal)
    }
}

/// The precision of CURRENT_TIMESTAMP or a synonym, if one comes next.
fn current_timestamp(cursor: &mut Cursor) -> Result<Option<u64>> {
    let found =
        ["CURRENT_TIMESTAMP", "LOCALTIMESTAMP", "LOCALTIME"].iter().any(|word| cursor.eat(word))
            || (cursor.peek_is("NOW (") && cursor.eat("NOW"));
    if !found {
        return Ok(None);
    }
    Ok(Some(if cursor.eat("( )") { 0 } else { optional_length(cursor)?.unwrap_or(0) }))
}

fn plain(name: TypeName) -> TypeSpec {
    TypeSpec {
        name,
        length: None,
        scale: None,
        unsigned: false,
        zerofill: false,
        members: Vec::new(),
        text: TextOptions::default(),
        binary_collation: false,
    }
}

pub fn data_type(cursor: &mut Cursor) -> Result<TypeSpec> {
    use TypeName::*;
    if cursor.eat("BOOL") || cursor.eat("BOOLEAN") {
        return Ok(TypeSpec { length: Some(1), ..plain(TinyInt) });
    }
    let Some(&(_, name, charset)) = SPELLINGS.iter().find(|(words, ..)| cursor.eat(words)) else {
        let is_spatial = SPATIAL_TYPES.iter().any(|name| cursor.peek_is(name));
        return Err(if is_spatial {
            SqlError::unsupported("spatial types")
        } else {
            cursor.error()
        });
    };
    let mut spec = plain(name);
    spec.text.charset = charset.map(String::from);
    match name {
        Date | TinyText | MediumText | LongText | Json => {}
        Enum | Set => {
            cursor.expect("(")?;
            spec.members = cursor.comma_separated(Cursor::string)?;
            cursor.expect(")")?;
        }
        _ if cursor.eat("(") => {
            spec.length = Some(cursor.unsigned()?);
            if matches!(name, Double | Real)
                || (matches!(name, Decimal | Float) && cursor.peek_is(","))
            {
                cursor.expect(",")?;
                spec.scale = Some(cursor.unsigned()?);
            }
            cursor.expect(")")?;
        }
        VarChar => return Err(cursor.error()),
        _ => {}
    }
    match name {
        TinyInt | SmallInt | MediumInt | Int | BigInt | Decimal | Float | Double | Real => {
            sign(cursor, &mut spec)
        }
        Char | VarChar | TinyText | Text | MediumText | LongText | Enum | Set => {
            text_attributes(cursor, &mut spec)?
        }
        Bit | Year | Date | Time | DateTime | Timestamp | Json => {}
    }
    Ok(spec)
}

fn sign(cursor: &mut Cursor, spec: &mut TypeSpec) {
    loop {
        if cursor.eat("UNSIGNED") {
            spec.unsigned = true;
        } else if cursor.eat("ZEROFILL") {
            (spec.unsigned, spec.zerofill) = (true, true);
        } else if !cursor.eat("SIGNED") {
            return;
        }
    }
}

fn text_attributes(cursor: &mut Cursor, spec: &mut TypeSpec) -> Result<()> {
    loop {
        if cursor.eat("CHARACTER SET") || cursor.eat("CHAR SET") || cursor.eat("CHARSET") {
            spec.text.charset = Some(cursor.identifier_or_string()?);
        } else if cursor.eat("ASCII") {
            spec.text.charset = Some("latin1".into());
        } else if cursor.eat("BYTE") {
            spec.text.charset = Some("binary".into());
        } else if cursor.eat("BINARY") {
            spec.binary_collation = true;
        } else {
            return Ok(());
        }
    }
}
