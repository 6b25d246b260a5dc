//! Parses CREATE TABLE: keys, checks and table options.

use copra_compute::{ErrorCode, Result, SqlError};

use super::{
    CheckSpec, CreateTable, Ddl, Elements, KeyKind, KeyPartSpec, KeySpec, TableOptions,
    TextOptions, column,
};
use crate::parser::Cursor;

/// Options that tune InnoDB's files. They change no result, and dumps are full of them.
const STORAGE_OPTIONS: [&str; 12] = [
    "ROW_FORMAT",
    "KEY_BLOCK_SIZE",
    "AVG_ROW_LENGTH",
    "MAX_ROWS",
    "MIN_ROWS",
    "PACK_KEYS",
    "CHECKSUM",
    "DELAY_KEY_WRITE",
    "COMPRESSION",
    "STATS_PERSISTENT",
    "STATS_AUTO_RECALC",
    "STATS_SAMPLE_PAGES",
];

pub(super) fn create_table(cursor: &mut Cursor) -> Result<Ddl> {
    let if_not_exists = cursor.eat("IF NOT EXISTS");
    let name = cursor.table_name()?;
    let parenthesised = cursor.eat("( LIKE");
    if parenthesised || cursor.eat("LIKE") {
        let source = cursor.table_name()?;
        if parenthesised {
            cursor.expect(")")?;
        }
        return Ok(Ddl::CreateTableLike { name, if_not_exists, source });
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
    let missing = [
        ("PARTITION", "partitioned tables"),
        ("USING", "unique mode"),
        ("WITH (", "unique mode"),
        ("IGNORE", "CREATE TABLE ... IGNORE SELECT"),
        ("REPLACE", "CREATE TABLE ... REPLACE SELECT"),
    ];
    refuse_any(cursor, &missing)?;
    let query =
        if cursor.eat("AS") || starts_query(cursor) { Some(query_text(cursor)?) } else { None };
    Ok(Ddl::CreateTable(CreateTable { name, if_not_exists, elements, options, query }))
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
    let missing = [
        ("FOREIGN", "foreign keys"),
        ("FULLTEXT", "FULLTEXT indexes"),
        ("SPATIAL", "SPATIAL indexes"),
    ];
    refuse_any(cursor, &missing)?;
    if cursor.eat("CHECK") {
        elements.checks.push(check_body(cursor, symbol)?);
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
    skip_index_type(cursor);
    elements.keys.push(key_body(cursor, kind, name)?);
    Ok(true)
}

pub(super) fn check_body(cursor: &mut Cursor, name: Option<String>) -> Result<CheckSpec> {
    let condition = parenthesised_text(cursor)?;
    let enforced = cursor.eat("ENFORCED") || !cursor.eat("NOT ENFORCED");
    Ok(CheckSpec { name, condition, enforced, column: None })
}

/// Every index is ordered, as InnoDB's are whichever type is asked for.
pub(super) fn skip_index_type(cursor: &mut Cursor) -> bool {
    cursor.eat("USING BTREE") || cursor.eat("USING HASH")
}

/// A key's parts and options.
pub(super) fn key_body(
    cursor: &mut Cursor,
    kind: KeyKind,
    name: Option<String>,
) -> Result<KeySpec> {
    cursor.expect("(")?;
    let parts = cursor.comma_separated(key_part)?;
    cursor.expect(")")?;
    let mut comment = String::new();
    loop {
        refuse_any(cursor, &[("INVISIBLE", "invisible indexes")])?;
        if cursor.eat("COMMENT") {
            comment = text(cursor)?;
        } else if cursor.eat("KEY_BLOCK_SIZE") {
            cursor.eat("=");
            cursor.unsigned()?;
        } else if !(skip_index_type(cursor) || cursor.eat("VISIBLE")) {
            return Ok(KeySpec { kind, name, parts, comment });
        }
    }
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

/// Parses a table option, if one comes next.
pub(super) fn table_option(cursor: &mut Cursor, options: &mut TableOptions) -> Result<bool> {
    if eat_option(cursor, "ENGINE") {
        let engine = cursor.identifier_or_string()?;
        match engine.to_ascii_uppercase().as_str() {
            "INNODB" | "MYISAM" | "MEMORY" | "HEAP" => {}
            "BLACKHOLE" | "CSV" | "ARCHIVE" | "MERGE" | "MRG_MYISAM" | "FEDERATED" => {
                return Err(SqlError::unsupported(format!("ENGINE={engine}")));
            }
            _ => {
                return Err(SqlError::new(
                    ErrorCode::UnknownStorageEngine,
                    format!("Unknown storage engine '{engine}'"),
                ));
            }
        }
    } else if eat_option(cursor, "AUTO_INCREMENT") {
        options.auto_increment = Some(cursor.unsigned()?);
    } else if eat_option(cursor, "COMMENT") {
        options.comment = Some(text(cursor)?);
    } else if STORAGE_OPTIONS.iter().any(|option| eat_option(cursor, option)) {
        if cursor.peek_string() {
            cursor.string()?;
        } else if cursor.peek_word().is_some() {
            cursor.word()?;
        } else {
            cursor.unsigned()?;
        }
    } else {
        return Ok(text_option(cursor, &mut options.text)? || skip_encryption(cursor)?);
    }
    Ok(true)
}

fn eat_option(cursor: &mut Cursor, name: &str) -> bool {
    let found = cursor.eat(name);
    if found {
        cursor.eat("=");
    }
    found
}

/// Parses `[DEFAULT] CHARACTER SET` or `[DEFAULT] COLLATE`, if one comes next.
pub(super) fn text_option(cursor: &mut Cursor, text: &mut TextOptions) -> Result<bool> {
    let charset = ["DEFAULT CHARACTER SET", "DEFAULT CHARSET", "CHARACTER SET", "CHARSET"];
    if charset.iter().any(|words| eat_option(cursor, words)) {
        text.charset = Some(cursor.identifier_or_string()?);
    } else if eat_option(cursor, "DEFAULT COLLATE") || eat_option(cursor, "COLLATE") {
        text.collation = Some(cursor.identifier_or_string()?);
    } else {
        return Ok(false);
    }
    Ok(true)
}

pub(super) fn skip_encryption(cursor: &mut Cursor) -> Result<bool> {
    let found = eat_option(cursor, "DEFAULT ENCRYPTION") || eat_option(cursor, "ENCRYPTION");
    if found && !cursor.string()?.eq_ignore_ascii_case(b"N") {
        return Err(SqlError::unsupported("encrypted tables"));
    }
    Ok(found)
}

pub(super) fn text(cursor: &mut Cursor) -> Result<String> {
    Ok(String::from_utf8_lossy(&cursor.string()?).into_owned())
}
