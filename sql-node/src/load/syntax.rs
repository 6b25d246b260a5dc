//! The syntax of LOAD DATA.

use bytes::Bytes;
use copra_compute::{Collation, ErrorCode, Result, SqlError};

use crate::parser::Cursor;
use crate::parser::ast::{Assignment, ColumnName, TableName, Variable};

/// The longest terminator or prefix, which bounds the work for each byte of the file.
const MAX_MARKER_BYTES: usize = 255;

#[derive(Clone, Debug)]
pub struct Load {
    pub file: Bytes,
    pub table: TableName,
    pub on_fault: OnFault,
    /// `None` is the current database's.
    pub charset: Option<Collation>,
    pub layout: Layout,
    pub ignored_lines: u64,
    /// `None` for all of the table's columns.
    pub fields: Option<Vec<Field>>,
    pub set: Vec<Assignment>,
}

/// Where a field of each line goes.
#[derive(Clone, Debug)]
pub enum Field {
    Column(ColumnName),
    Variable(String),
}

/// What becomes of a row with a duplicate key or a value that does not fit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OnFault {
    /// A duplicate is skipped and a value adjusted, with a warning. MySQL's LOCAL implies this.
    Ignore,
    /// A duplicate replaces the old row. Values are treated as INSERT treats them.
    Replace,
    /// Both are treated as INSERT treats them. Only Copra has this.
    Strict,
}

/// The FIELDS and LINES clauses. An empty marker never matches.
#[derive(Clone, Debug)]
pub struct Layout {
    pub field_end: Vec<u8>,
    pub quote: Option<u8>,
    pub escape: Option<u8>,
    pub line_start: Vec<u8>,
    pub line_end: Vec<u8>,
}

/// Parses what follows `LOAD DATA`.
pub fn parse(cursor: &mut Cursor) -> Result<Load> {
    _ = cursor.eat("LOW_PRIORITY") || cursor.eat("CONCURRENT");
    cursor.eat("FROM");
    if cursor.peek_is("INFILE") {
        let message = "Copra reads no files on its servers: write LOAD DATA LOCAL INFILE, and \
                       the client sends the file";
        return Err(SqlError::new(ErrorCode::OptionPreventsStatement, message));
    }
    cursor.expect("LOCAL INFILE")?;
    let file = cursor.string()?.into();
    let on_fault = if cursor.eat("REPLACE") {
        OnFault::Replace
    } else if cursor.eat("STRICT") {
        OnFault::Strict
    } else {
        cursor.eat("IGNORE");
        OnFault::Ignore
    };
    cursor.expect("INTO TABLE")?;
    let table = cursor.table_name()?;
    cursor.refuse("PARTITION", "partitions")?;
    let names_charset = cursor.eat("CHARACTER SET") || cursor.eat("CHARSET");
    let charset = if names_charset { Some(charset(cursor)?) } else { None };
    let layout = layout(cursor)?;
    let ignored_lines = cursor.after("IGNORE", |cursor| {
        let count = cursor.unsigned()?;
        if cursor.eat("ROWS") { Ok(count) } else { cursor.expect("LINES").map(|()| count) }
    })?;
    let fields = if !cursor.eat("( )") && cursor.peek_is("(") {
        Some(cursor.parenthesized(|cursor| cursor.comma_separated(field))?)
    } else {
        None
    };
    let set = cursor.after("SET", Cursor::assignments)?.unwrap_or_default();
    let ignored_lines = ignored_lines.unwrap_or(0);
    Ok(Load { file, table, on_fault, charset, layout, ignored_lines, fields, set })
}

fn charset(cursor: &mut Cursor) -> Result<Collation> {
    let name =
        if cursor.eat("BINARY") { "binary".into() } else { cursor.identifier_or_string()? };
    Collation::default_for_charset(&name).ok_or_else(|| {
        SqlError::new(ErrorCode::UnknownCharacterSet, format!("Unknown character set: '{name}'"))
    })
}

fn layout(cursor: &mut Cursor) -> Result<Layout> {
    let mut layout = Layout {
        field_end: b"\t".to_vec(),
        quote: None,
        escape: (!cursor.options().no_backslash_escapes).then_some(b'\\'),
        line_start: Vec::new(),
        line_end: b"\n".to_vec(),
    };
    if cursor.eat("FIELDS") || cursor.eat("COLUMNS") {
        one_or_more(cursor, |cursor| {
            if cursor.eat("TERMINATED BY") {
                layout.field_end = marker(cursor)?;
            } else if cursor.eat("OPTIONALLY ENCLOSED BY") || cursor.eat("ENCLOSED BY") {
                layout.quote = character(cursor)?;
            } else if cursor.eat("ESCAPED BY") {
                layout.escape = character(cursor)?;
            } else {
                return Ok(false);
            }
            Ok(true)
        })?;
    }
    if cursor.eat("LINES") {
        one_or_more(cursor, |cursor| {
            if cursor.eat("TERMINATED BY") {
                layout.line_end = marker(cursor)?;
            } else if cursor.eat("STARTING BY") {
                layout.line_start = marker(cursor)?;
            } else {
                return Ok(false);
            }
            Ok(true)
        })?;
    }
    if layout.field_end.is_empty() && layout.quote.is_none() {
        return Err(SqlError::unsupported("LOAD DATA of fixed-width fields"));
    }
    // The file is then one run of fields, and a row ends when it has enough.
    if layout.line_end == layout.field_end {
        layout.line_end.clear();
    }
    Ok(layout)
}

/// `option` returns false if none comes next.
fn one_or_more(
    cursor: &mut Cursor,
    mut option: impl FnMut(&mut Cursor) -> Result<bool>,
) -> Result<()> {
    if !option(cursor)? {
        return Err(cursor.error());
    }
    while option(cursor)? {}
    Ok(())
}

fn marker(cursor: &mut Cursor) -> Result<Vec<u8>> {
    let marker = cursor.string_or_digits()?;
    if marker.len() > MAX_MARKER_BYTES { Err(wrong_marker()) } else { Ok(marker) }
}

fn character(cursor: &mut Cursor) -> Result<Option<u8>> {
    let marker = marker(cursor)?;
    if marker.len() > 1 { Err(wrong_marker()) } else { Ok(marker.first().copied()) }
}

fn wrong_marker() -> SqlError {
    let message = "Field separator argument is not what is expected; check the manual";
    SqlError::new(ErrorCode::WrongFieldTerminators, message)
}

fn field(cursor: &mut Cursor) -> Result<Field> {
    let start = cursor.position();
    match cursor.variable()? {
        Some(Variable::User(name)) => Ok(Field::Variable(name)),
        _ => {
            cursor.rewind(start);
            cursor.column_name().map(Field::Column)
        }
    }
}
