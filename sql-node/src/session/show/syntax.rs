//! The syntax of SHOW and DESCRIBE.

use copra_compute::{Result, SqlError};

use crate::parser::Cursor;
use crate::parser::ast::{Expr, TableName};

const ROUTINE_HEADERS: &str = "Db,Name,Type,Language,Definer,Modified,Created,Security_type,Comment,\
    character_set_client,collation_connection,Database Collation";

/// Lists that tools ask for, and that are always empty.
const ABSENT: [(&str, &str); 8] = [
    (
        "TRIGGERS",
        "Trigger,Event,Table,Statement,Timing,Created,sql_mode,Definer,character_set_client,\
         collation_connection,Database Collation",
    ),
    (
        "EVENTS",
        "Db,Name,Definer,Time zone,Type,Execute at,Interval value,Interval field,Starts,Ends,\
         Status,#Originator,character_set_client,collation_connection,Database Collation",
    ),
    ("PROCEDURE STATUS", ROUTINE_HEADERS),
    ("FUNCTION STATUS", ROUTINE_HEADERS),
    ("PROFILES", "#Query_ID,Duration,Query"),
    ("BINARY LOG STATUS", "File,#Position,Binlog_Do_DB,Binlog_Ignore_DB,Executed_Gtid_Set"),
    ("REPLICAS", "#Server_Id,Host,#Port,#Source_Id,Replica_UUID"),
    (
        "REPLICA STATUS",
        "Replica_IO_State,Source_Host,Source_User,#Source_Port,Replica_IO_Running,\
         Replica_SQL_Running,#Seconds_Behind_Source",
    ),
];

#[derive(Clone, Debug)]
pub struct Show {
    pub subject: Subject,
    pub filter: Option<Filter>,
}

#[derive(Clone, Debug)]
pub enum Subject {
    Databases,
    Tables {
        database: Option<String>,
        full: bool,
    },
    TableStatus {
        database: Option<String>,
    },
    /// The empty list, under these headers, of things that Copra lacks.
    Absent(&'static str),
    Processes {
        full: bool,
    },
    Plugins,
    OpenTables {
        database: Option<String>,
    },
    Columns {
        table: TableName,
        full: bool,
    },
    Indexes(TableName),
    Regions(TableName),
    CreateTable(TableName),
    CreateView(TableName),
    CreateDatabase {
        name: String,
        if_not_exists: bool,
    },
    Variables {
        global: bool,
    },
    Status {
        global: bool,
    },
    Warnings {
        errors_only: bool,
        offset: u64,
        limit: u64,
    },
    WarningCount {
        errors_only: bool,
    },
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
        Subject::Status { global }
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
    } else if eat_any(&["PROCESSLIST"]) {
        return Ok(Show { subject: Subject::Processes { full }, filter: None });
    } else if eat_any(&["OPEN TABLES"]) {
        Subject::OpenTables { database: database(cursor)? }
    } else if eat_any(&["PLUGINS"]) {
        Subject::Plugins
    } else if eat_any(&["COLLATION"]) {
        Subject::Collations
    } else if eat_any(&["CHARACTER SET", "CHARSET"]) {
        Subject::Charsets
    } else if let Some(&(_, headers)) = ABSENT.iter().find(|(words, _)| cursor.eat(words)) {
        database(cursor)?;
        Subject::Absent(headers)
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
    let missing =
        ["BINARY", "BINLOG", "CREATE", "ENGINE", "EXTENDED", "FUNCTION", "PROCEDURE", "PROFILE"];
    match missing.iter().find(|word| cursor.peek_is(word)) {
        Some(word) => SqlError::unsupported(format!("SHOW {word}")),
        None => cursor.error(),
    }
}
