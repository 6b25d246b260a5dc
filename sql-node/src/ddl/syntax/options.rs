//! Parses table options: MySQL's, and MARS3's `USING MARS3 WITH (...) ORDER BY (...)`.

use copra_compute::{ErrorCode, Result, SqlError};

use super::table::{key_parts, text};
use super::{TableOptions, TextOptions};
use crate::parser::Cursor;

/// Options that tune InnoDB's files, in the order in which MySQL shows them. They change no result.
pub const STORAGE_OPTIONS: [&str; 12] = [
    "MIN_ROWS",
    "MAX_ROWS",
    "AVG_ROW_LENGTH",
    "PACK_KEYS",
    "STATS_PERSISTENT",
    "STATS_AUTO_RECALC",
    "STATS_SAMPLE_PAGES",
    "CHECKSUM",
    "DELAY_KEY_WRITE",
    "ROW_FORMAT",
    "KEY_BLOCK_SIZE",
    "COMPRESSION",
];

/// Parses a table option, if one comes next.
pub(super) fn table_option(cursor: &mut Cursor, options: &mut TableOptions) -> Result<bool> {
    if eat_option(cursor, "ENGINE") || cursor.eat("USING") {
        options.engine = Some(cursor.identifier_or_string()?);
    } else if eat_option(cursor, "AUTO_INCREMENT") {
        options.auto_increment = Some(cursor.unsigned()?);
    } else if eat_option(cursor, "COMMENT") {
        options.comment = Some(text(cursor)?);
    } else if let Some(name) = STORAGE_OPTIONS.into_iter().find(|name| eat_option(cursor, name)) {
        let start = cursor.position();
        let is_text = cursor.peek_string();
        option_value(cursor)?;
        let value = cursor.portable_text_since(start);
        options.storage.push((name, if is_text { value } else { value.to_ascii_uppercase() }));
    } else if eat_option(cursor, "TABLESPACE") {
        cursor.identifier()?;
    } else if cursor.eat("WITH (") || cursor.eat("SET (") {
        cursor.comma_separated(|cursor| mars3_option(cursor, options))?;
        cursor.expect(")")?;
    } else if cursor.peek_is("ORDER BY (") {
        cursor.expect("ORDER BY")?;
        options.sort_key = Some(key_parts(cursor)?);
    } else if cursor.eat("DISTRIBUTED BY") {
        // Regions distribute every table by its key.
        key_parts(cursor)?;
    } else {
        return Ok(cursor.eat("STORAGE DISK")
            || text_option(cursor, &mut options.text)?
            || skip_encryption(cursor)?);
    }
    Ok(true)
}

/// A word, a number or a string.
fn option_value(cursor: &mut Cursor) -> Result<String> {
    if cursor.peek_string() {
        text(cursor)
    } else if cursor.peek_word().is_some() {
        cursor.word()
    } else {
        cursor.unsigned().map(|number| number.to_string())
    }
}

fn mars3_option(cursor: &mut Cursor, options: &mut TableOptions) -> Result<()> {
    let name = cursor.word()?.to_ascii_lowercase();
    let value = cursor.after("=", option_value)?.unwrap_or_else(|| "true".into());
    let refusal = |message| SqlError::new(ErrorCode::IllegalCreateOption, message);
    let must_be = |what| refusal(format!("Table option '{name}' must be {what}, not '{value}'"));
    let flag = || match value.to_ascii_lowercase().as_str() {
        "true" | "on" | "1" => Ok(Some(true)),
        "false" | "off" | "0" => Ok(Some(false)),
        _ => Err(must_be("true or false")),
    };
    match name.as_str() {
        "uniquemode" => options.unique_mode = flag()?,
        "keep_on_null" => options.keep_on_null = flag()?,
        "max_runsize" => {
            let size = value.parse::<u32>().ok().filter(|&mib| mib > 0);
            options.max_runsize_mib = Some(size.ok_or_else(|| must_be("1 or more MiB"))?);
        }
        _ => {
            return Err(refusal(format!(
                "Unknown table option '{name}'; there are uniquemode, keep_on_null and max_runsize"
            )));
        }
    }
    Ok(())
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
