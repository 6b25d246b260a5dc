//! Parses CREATE TABLE: columns, keys and checks.

use copra_compute::{Result, SqlError};

use super::options::table_option;
use super::{
    CheckSpec, CreateTable, Ddl, Elements, KeyKind, KeyPartSpec, KeySpec, TableOptions, column,
    foreign_key,
};
use crate::parser::Cursor;

pub(super) fn create_table(cursor: &mut Cursor, temporary: bool) -> Result<Ddl> {
    let if_not_exists = cursor.eat("IF NOT EXISTS");
    let name = cursor.table_name()?;
    let parenthesised = cursor.eat("( LIKE");
    if parenthesised || cursor.eat("LIKE") {
        let source = cursor.table_name()?;
        if parenthesised {
            cursor.expect(")")?;
        }
        return Ok(Ddl::CreateTableLike { name, temporary, if_not_exists, source });
    }
    let mut elements = Elements::default();
    if !starts_query(cursor) && cursor.eat("(") {
        cursor.comma_separated(|cursor| element(cursor, &mut elements))?;
        cursor.expect(")")?;
    }
    let mut options = TableOptions::default();
    while table_option(cursor, &mut options)? {
        cursor.eat(",");
    }
    cursor.refuse("PARTITION", "partitioned tables")?;
    let ignore = cursor.eat("IGNORE");
    let replace = !ignore && cursor.eat("REPLACE");
    let has_query = cursor.eat("AS") || ignore || replace || starts_query(cursor);
    let query = has_query.then(|| query_text(cursor)).transpose()?;
    Ok(Ddl::CreateTable(Box::new(CreateTable {
        name,
        temporary,
        if_not_exists,
        elements,
        options,
        query,
        ignore,
        replace,
    })))
}

/// Refuses, by its description, the first feature whose opening words come next.
pub(super) fn refuse_any(cursor: &mut Cursor, features: &[(&str, &str)]) -> Result<()> {
    match features.iter().find(|(words, _)| cursor.peek_is(words)) {
        Some((_, feature)) => Err(SqlError::unsupported(*feature)),
        None => Ok(()),
    }
}

fn starts_query(cursor: &mut Cursor) -> bool {
    ["SELECT", "WITH", "VALUES", "TABLE", "( SELECT", "( WITH", "( ("]
        .iter()
        .any(|words| cursor.peek_is(words))
}

pub(super) fn query_text(cursor: &mut Cursor) -> Result<String> {
    let start = cursor.position();
    cursor.query()?;
    Ok(cursor.portable_text_since(start))
}

/// The text of an expression in parentheses.
pub(super) fn parenthesised_text(cursor: &mut Cursor) -> Result<String> {
    cursor.expect("(")?;
    let start = cursor.position();
    cursor.expr()?;
    let text = cursor.portable_text_since(start);
    cursor.expect(")")?;
    Ok(text)
}

pub(super) fn element(cursor: &mut Cursor, elements: &mut Elements) -> Result<()> {
    if !constraint(cursor, elements)? {
        let column = column::definition(cursor, elements)?;
        elements.columns.push(column);
    }
    Ok(())
}

/// Parses a key or a check, if one comes next.
pub(super) fn constraint(cursor: &mut Cursor, elements: &mut Elements) -> Result<bool> {
    let introduced = cursor.eat("CONSTRAINT");
    let unnamed = ["PRIMARY", "UNIQUE", "FOREIGN", "CHECK"].iter().any(|word| cursor.peek_is(word));
    let symbol = if introduced && !unnamed { Some(cursor.identifier()?) } else { None };
    let missing = [("FULLTEXT", "FULLTEXT indexes"), ("SPATIAL", "SPATIAL indexes")];
    refuse_any(cursor, &missing)?;
    if cursor.eat("CHECK") {
        elements.checks.push(check_body(cursor, symbol)?);
        return Ok(true);
    }
    if cursor.eat("FOREIGN KEY") {
        foreign_key::constraint(cursor, symbol, elements)?;
        return Ok(true);
    }
    let kind = if cursor.eat("PRIMARY KEY") {
        KeyKind::Primary
    } else if cursor.eat("UNIQUE KEY") || cursor.eat("UNIQUE INDEX") || cursor.eat("UNIQUE") {
        KeyKind::Unique
    } else if introduced {
        return Err(cursor.error());
    } else if cursor.eat("KEY") || cursor.eat("INDEX") {
        KeyKind::Plain
    } else {
        return Ok(false);
    };
    let name = if cursor.peek_is("(") || cursor.peek_is("USING") {
        symbol
    } else {
        Some(cursor.identifier()?)
    };
    let mut key = KeySpec { kind, name, ..KeySpec::default() };
    index_type(cursor, &mut key);
    elements.keys.push(key_body(cursor, key)?);
    Ok(true)
}

pub(super) fn check_body(cursor: &mut Cursor, name: Option<String>) -> Result<CheckSpec> {
    let condition = parenthesised_text(cursor)?;
    let enforced = cursor.eat("ENFORCED") || !cursor.eat("NOT ENFORCED");
    Ok(CheckSpec { name, condition, enforced, column: None })
}

/// Every index is ordered, as InnoDB's are whichever type is asked for.
pub(super) fn index_type(cursor: &mut Cursor, key: &mut KeySpec) -> bool {
    let names_btree = cursor.eat("USING BTREE");
    key.names_btree |= names_btree;
    names_btree || cursor.eat("USING HASH")
}

/// Adds a key's parts and options to it.
pub(super) fn key_body(cursor: &mut Cursor, mut key: KeySpec) -> Result<KeySpec> {
    key.parts = key_parts(cursor)?;
    loop {
        if cursor.eat("COMMENT") {
            key.comment = text(cursor)?;
        } else if cursor.eat("KEY_BLOCK_SIZE") {
            cursor.eat("=");
            cursor.unsigned()?;
        } else if cursor.eat("INVISIBLE") {
            key.invisible = true;
        } else if !(index_type(cursor, &mut key) || cursor.eat("VISIBLE")) {
            return Ok(key);
        }
    }
}

pub(super) fn key_parts(cursor: &mut Cursor) -> Result<Vec<KeyPartSpec>> {
    cursor.parenthesized(|cursor| cursor.comma_separated(key_part))
}

fn key_part(cursor: &mut Cursor) -> Result<KeyPartSpec> {
    refuse_any(cursor, &[("(", "indexes on expressions")])?;
    let column = cursor.identifier()?;
    let prefix = optional_length(cursor)?;
    let descending = !cursor.eat("ASC") && cursor.eat("DESC");
    Ok(KeyPartSpec { column, prefix, descending })
}

/// `(n)`, if it comes next.
pub(super) fn optional_length(cursor: &mut Cursor) -> Result<Option<u64>> {
    if !cursor.eat("(") {
        return Ok(None);
    }
    let length = cursor.unsigned()?;
    cursor.expect(")")?;
    Ok(Some(length))
}

pub(super) fn text(cursor: &mut Cursor) -> Result<String> {
    Ok(String::from_utf8_lossy(&cursor.string()?).into_owned())
}
