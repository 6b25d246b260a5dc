//! The syntax of SHOW and DESCRIBE.

use copra_compute::{Result, SqlError};

use crate::parser::Cursor;
use crate::parser::ast::{Expr, TableName};

#[derive(Clone, Debug)]
pub struct Show {
    pub subject: Subject,
    pub filter: Option<Filter>,
}

#[derive(Clone, Debug)]
pub enum Subject {
    Databases,
    Tables { database: Option<String>, full: bool },
    TableStatus { database: Option<String> },
    Triggers,
    Columns { table: TableName, full: bool },
    Indexes(TableName),
    Regions(TableName),
    CreateTable(TableName),
    CreateView(TableName),
    CreateDatabase { name: String, if_not_exists: bool },
    Variables { global: bool },
    Status,
    Warnings { errors_only: bool, offset: u64, limit: u64 },
    WarningCount { errors_only: bool },
    Collations,
    Charsets,
    Engines,
}

#[derive(Clone, Debug)]
pub enum Filter {
    /// A pattern for the first column.
    Like(Vec<u8>),
    Where(Expr),
}

/// Parses what follows SHOW.
pub fn parse(cursor: &mut Cursor) -> Result<Show> {
    if let Some(subject) = unfiltered(cursor)? {
        return Ok(Show { subject, filter: None });
    }
    let full = cursor.eat("FULL");
    let global = !full && cursor.eat("GLOBAL");
    let scoped = global || (!full && (cursor.eat("SESSION") || cursor.eat("LOCAL")));
    let mut eat_any = |forms: &[&str]| forms.iter().any(|form| cursor.eat(form));
    let subject = if !full && eat_any(&["VARIABLES"]) {
        Subject::Variables { global }
    } else if !full && eat_any(&["STATUS"]) {
        Subject::Status
    } else if scoped {
        return Err(cursor.error());
    } else if eat_any(&["TABLES"]) {
        Subject::Tables { database: database(cursor)?, full }
    } else if eat_any(&["COLUMNS", "FIELDS"]) {
        Subject::Columns { table: table(cursor)?, full }
    } else if eat_any(&["INDEX", "INDEXES", "KEYS"]) {
        Subject::Indexes(table(cursor)?)
    } else if eat_any(&["DATABASES", "SCHEMAS"]) {
        Subject::Databases
    } else if eat_any(&["TABLE STATUS"]) {
        Subject::TableStatus { database: database(cursor)? }
    } else if eat_any(&["TABLE"]) {
        let table = cursor.table_name()?;
        cursor.expect("REGIONS")?;
        Subject::Regions(table)
    } else if eat_any(&["TRIGGERS"]) {
        database(cursor)?;
        Subject::Triggers
    } else if eat_any(&["COLLATION"]) {
        Subject::Collations
    } else if eat_any(&["CHARACTER SET", "CHARSET"]) {
        Subject::Charsets
    } else {
        return Err(unknown_subject(cursor));
    };
    let filter = match cursor.after("LIKE", Cursor::string)? {
        Some(pattern) => Some(Filter::Like(pattern)),
        None => cursor.after("WHERE", Cursor::expr)?.map(Filter::Where),
    };
    Ok(Show { subject, filter })
}

/// Parses what follows DESCRIBE when that is a table.
pub fn parse_describe(cursor: &mut Cursor) -> Result<Show> {
    let subject = Subject::Columns { table: cursor.table_name()?, full: false };
    let filter = if cursor.at_end() {
        None
    } else {
        Some(Filter::Like(cursor.identifier_or_string()?.into()))
    };
    Ok(Show { subject, filter })
}

fn unfiltered(cursor: &mut Cursor) -> Result<Option<Subject>> {
    for (word, errors_only) in [("WARNINGS", false), ("ERRORS", true)] {
        if cursor.eat(&format!("COUNT ( * ) {word}")) {
            return Ok(Some(Subject::WarningCount { errors_only }));
        }
        if cursor.eat(word) {
            let first = cursor.after("LIMIT", Cursor::unsigned)?;
            let (offset, limit) = match (first, cursor.after(",", Cursor::unsigned)?) {
                (Some(offset), Some(limit)) => (offset, limit),
                (limit, _) => (0, limit.unwrap_or(u64::MAX)),
            };
            return Ok(Some(Subject::Warnings { errors_only, offset, limit }));
        }
    }
    Ok(if cursor.eat("CREATE TABLE") {
        Some(Subject::CreateTable(cursor.table_name()?))
    } else if cursor.eat("CREATE VIEW") {
        Some(Subject::CreateView(cursor.table_name()?))
    } else if cursor.eat("CREATE DATABASE") || cursor.eat("CREATE SCHEMA") {
        let if_not_exists = cursor.eat("IF NOT EXISTS");
        Some(Subject::CreateDatabase { name: cursor.identifier()?, if_not_exists })
    } else {
        (cursor.eat("ENGINES") || cursor.eat("STORAGE ENGINES")).then_some(Subject::Engines)
    })
}

fn database(cursor: &mut Cursor) -> Result<Option<String>> {
    (cursor.eat("FROM") || cursor.eat("IN")).then(|| cursor.identifier()).transpose()
}

fn table(cursor: &mut Cursor) -> Result<TableName> {
    if !cursor.eat("IN") {
        cursor.expect("FROM")?;
    }
    let table = cursor.table_name()?;
    Ok(TableName { database: database(cursor)?.or(table.database), name: table.name })
}

fn unknown_subject(cursor: &Cursor) -> SqlError {
    let missing = [
        "BINARY",
        "BINLOG",
        "CREATE",
        "ENGINE",
        "EVENTS",
        "EXTENDED",
        "FUNCTION",
        "GRANTS",
        "OPEN",
        "PLUGINS",
        "PRIVILEGES",
        "PROCEDURE",
        "PROCESSLIST",
        "PROFILE",
        "PROFILES",
        "REPLICA",
        "REPLICAS",
    ];
    match missing.iter().find(|word| cursor.peek_is(word)) {
        Some(word) => SqlError::unsupported(format!("SHOW {word}")),
        None => cursor.error(),
    }
}
