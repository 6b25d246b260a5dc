//! The syntax of every statement that has no plan: the session runs these itself.

use copra_compute::{Result, SqlError, Value};

use crate::ddl::syntax::{self, Ddl};
use crate::parser::ast::{Expr, Literal, TableName, Variable, VariableScope};
use crate::parser::{Cursor, Statement};

use super::interrupt::Killed;
use super::show::{self, Show};

/// Statements that MySQL has and Copra does not, by their opening words.
const MISSING: &[&str] = &[
    "LOAD XML",
    "CALL",
    "LOCK INSTANCE",
    "XA",
    "HANDLER",
    "SIGNAL",
    "GET DIAGNOSTICS",
    "RESET",
    "INSTALL",
    "HELP",
];

#[derive(Clone, Debug)]
pub enum Command {
    Account(crate::accounts::AccountCommand),
    Admin(super::admin::Admin),
    Batch(crate::batch::BatchCommand),
    Ddl(Ddl),
    Show(Show),
    Set(Vec<Setting>),
    Use(String),
    Load(Box<crate::load::syntax::Load>),
    Do(Vec<Expr>),
    Transaction(TransactionCommand),
    Explain {
        analyze: bool,
        statement: Box<Statement>,
    },
    Prepare {
        name: String,
        text: Expr,
    },
    Execute {
        name: String,
        variables: Vec<String>,
    },
    Deallocate(String),
    Kill {
        connection: Expr,
        what: Killed,
    },
    Split {
        table: TableName,
        index: Option<String>,
        points: SplitPoints,
    },
    /// Without a table, of the whole cluster.
    Vacuum {
        full: bool,
        table: Option<TableName>,
    },
    Maintain {
        action: Maintenance,
        tables: Vec<TableName>,
    },
}

#[derive(Clone, Debug)]
pub enum TransactionCommand {
    Begin { read_only: Option<bool>, consistent_snapshot: bool },
    Commit { chain: bool },
    Rollback { chain: bool },
    Savepoint(String),
    RollbackTo(String),
    Release(String),
}

#[derive(Clone, Debug)]
pub enum Setting {
    User {
        name: String,
        value: Expr,
    },
    /// A `value` of `None` is DEFAULT.
    System {
        scope: SettingScope,
        name: String,
        value: Option<Expr>,
    },
    /// SET NAMES and SET CHARACTER SET. A `charset` of `None` is DEFAULT.
    Names {
        charset: Option<String>,
        collation: Option<String>,
        /// SET CHARACTER SET, which gives literals the database's collation.
        follows_database: bool,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SettingScope {
    Session,
    Global,
    /// SET TRANSACTION without a scope.
    NextTransaction,
}

#[derive(Clone, Debug)]
pub enum SplitPoints {
    Even { low: Vec<Expr>, high: Vec<Expr>, regions: u64 },
    At(Vec<Vec<Expr>>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Maintenance {
    Flush,
    Compact,
    /// ADMIN CHECK TABLE, which fails on a fault.
    Verify,
    /// CHECK TABLE, which reports in rows.
    Check,
    Analyze,
    Optimize,
}

/// Parses a statement that is not a query or DML. It stops before the `;`.
pub fn parse_command(cursor: &mut Cursor) -> Result<Command> {
    if let Some(command) = transaction(cursor)? {
        return Ok(Command::Transaction(command));
    }
    if let Some(command) = crate::accounts::parse(cursor)? {
        return Ok(Command::Account(command));
    }
    if let Some(admin) = super::admin::parse(cursor)? {
        return Ok(Command::Admin(admin));
    }
    if let Some(command) = crate::batch::parse(cursor)? {
        return Ok(Command::Batch(command));
    }
    if let Some(ddl) = syntax::parse(cursor)? {
        return Ok(Command::Ddl(ddl));
    }
    if let Some(action) = maintenance(cursor) {
        let tables = cursor.comma_separated(Cursor::table_name)?;
        // These let MySQL check less, and Copra always checks all.
        let depths = ["QUICK", "FAST", "MEDIUM", "EXTENDED", "CHANGED", "FOR UPGRADE"];
        while action == Maintenance::Check && depths.iter().any(|depth| cursor.eat(depth)) {}
        return Ok(Command::Maintain { action, tables });
    }
    Ok(if cursor.eat("SET") {
        Command::Set(settings(cursor)?)
    } else if cursor.eat("SHOW") {
        Command::Show(show::parse(cursor)?)
    } else if cursor.eat("LOAD DATA") {
        Command::Load(Box::new(crate::load::syntax::parse(cursor)?))
    } else if cursor.eat("USE") {
        Command::Use(cursor.identifier()?)
    } else if cursor.eat("DO") {
        Command::Do(cursor.comma_separated(Cursor::expr)?)
    } else if cursor.eat("EXPLAIN") || cursor.eat("DESCRIBE") || cursor.eat("DESC") {
        explain(cursor)?
    } else if cursor.eat("PREPARE") {
        let name = cursor.identifier()?.to_lowercase();
        cursor.expect("FROM")?;
        let text = if cursor.peek_string() {
            string_literal(cursor.string()?)
        } else {
            Expr::Variable(Variable::User(user_variable(cursor)?))
        };
        Command::Prepare { name, text }
    } else if cursor.eat("EXECUTE") {
        let name = cursor.identifier()?.to_lowercase();
        let variables =
            if cursor.eat("USING") { cursor.comma_separated(user_variable)? } else { Vec::new() };
        Command::Execute { name, variables }
    } else if cursor.eat("DEALLOCATE PREPARE") {
        Command::Deallocate(cursor.identifier()?.to_lowercase())
    } else if cursor.eat("KILL QUERY") {
        Command::Kill { connection: cursor.expr()?, what: Killed::Statement }
    } else if cursor.eat("KILL CONNECTION") || cursor.eat("KILL") {
        Command::Kill { connection: cursor.expr()?, what: Killed::Session }
    } else if cursor.eat("VACUUM") {
        let full = cursor.eat("FULL");
        cursor.eat("TABLE");
        Command::Vacuum {
            full,
            table: (!cursor.at_end()).then(|| cursor.table_name()).transpose()?,
        }
    } else if cursor.eat("SPLIT TABLE") {
        split(cursor)?
    } else {
        return Err(match MISSING.iter().find(|words| cursor.peek_is(words)) {
            Some(words) => SqlError::unsupported(*words),
            None => cursor.error(),
        });
    })
}

fn string_literal(text: impl Into<Vec<u8>>) -> Expr {
    Expr::Literal(Literal::Value(Value::Bytes(text.into().into())))
}

fn user_variable(cursor: &mut Cursor) -> Result<String> {
    let not_a_user_variable = cursor.error();
    match cursor.variable()? {
        Some(Variable::User(name)) => Ok(name),
        _ => Err(not_a_user_variable),
    }
}

fn transaction(cursor: &mut Cursor) -> Result<Option<TransactionCommand>> {
    use TransactionCommand::*;
    let savepoint = |cursor: &mut Cursor| cursor.identifier();
    Ok(Some(if cursor.eat("BEGIN") {
        cursor.eat("WORK");
        Begin { read_only: None, consistent_snapshot: false }
    } else if cursor.eat("COMMIT") {
        cursor.eat("WORK");
        Commit { chain: completion(cursor)? }
    } else if cursor.eat("START TRANSACTION") {
        start_transaction(cursor)?
    } else if cursor.eat("ROLLBACK") {
        cursor.eat("WORK");
        if cursor.eat("TO") {
            cursor.eat("SAVEPOINT");
            RollbackTo(savepoint(cursor)?)
        } else {
            Rollback { chain: completion(cursor)? }
        }
    } else if cursor.eat("SAVEPOINT") {
        Savepoint(savepoint(cursor)?)
    } else if cursor.eat("RELEASE SAVEPOINT") {
        Release(savepoint(cursor)?)
    } else {
        return Ok(None);
    }))
}

fn start_transaction(cursor: &mut Cursor) -> Result<TransactionCommand> {
    let (mut read_only, mut consistent_snapshot) = (None, false);
    if !cursor.at_end() {
        cursor.comma_separated(|cursor| {
            if cursor.eat("WITH CONSISTENT SNAPSHOT") {
                consistent_snapshot = true;
            } else if read_only.is_none() {
                read_only = Some(access_mode(cursor)?);
            } else {
                return Err(cursor.error());
            }
            Ok(())
        })?;
    }
    Ok(TransactionCommand::Begin { read_only, consistent_snapshot })
}

/// Whether the mode is READ ONLY.
fn access_mode(cursor: &mut Cursor) -> Result<bool> {
    if cursor.eat("READ ONLY") { Ok(true) } else { cursor.expect("READ WRITE").map(|()| false) }
}

/// Whether the end of a transaction starts another.
fn completion(cursor: &mut Cursor) -> Result<bool> {
    let chain = !cursor.eat("AND NO CHAIN") && cursor.eat("AND CHAIN");
    if !cursor.eat("NO RELEASE") && cursor.peek_is("RELEASE") {
        return Err(SqlError::unsupported("ending a transaction with RELEASE"));
    }
    Ok(chain)
}

fn maintenance(cursor: &mut Cursor) -> Option<Maintenance> {
    let forms = [
        ("ADMIN FLUSH TABLE", Maintenance::Flush),
        ("ADMIN COMPACT TABLE", Maintenance::Compact),
        ("ADMIN CHECK TABLE", Maintenance::Verify),
        ("CHECK TABLE", Maintenance::Check),
        ("OPTIMIZE TABLE", Maintenance::Optimize),
        ("OPTIMIZE TABLES", Maintenance::Optimize),
        ("OPTIMIZE LOCAL TABLE", Maintenance::Optimize),
        ("OPTIMIZE NO_WRITE_TO_BINLOG TABLE", Maintenance::Optimize),
        ("ANALYZE TABLE", Maintenance::Analyze),
        ("ANALYZE TABLES", Maintenance::Analyze),
        ("ANALYZE LOCAL TABLE", Maintenance::Analyze),
        ("ANALYZE NO_WRITE_TO_BINLOG TABLE", Maintenance::Analyze),
    ];
    forms.into_iter().find(|(words, _)| cursor.eat(words)).map(|(_, action)| action)
}

fn explain(cursor: &mut Cursor) -> Result<Command> {
    let analyze = cursor.eat("ANALYZE");
    let has_format = cursor.eat("FORMAT =");
    if has_format {
        let format = cursor.identifier_or_string()?;
        if !["traditional", "row"].contains(&format.to_lowercase().as_str()) {
            return Err(SqlError::unsupported(format!("EXPLAIN FORMAT={format}")));
        }
    }
    let openings =
        ["SELECT", "WITH", "(", "TABLE", "VALUES", "INSERT", "REPLACE", "UPDATE", "DELETE"];
    if openings.iter().any(|word| cursor.peek_is(word)) {
        Ok(Command::Explain { analyze, statement: Box::new(cursor.statement()?) })
    } else if analyze || has_format {
        Err(cursor.error())
    } else {
        show::parse_describe(cursor).map(Command::Show)
    }
}

fn split(cursor: &mut Cursor) -> Result<Command> {
    let tuple = |cursor: &mut Cursor| {
        cursor.expect("(")?;
        let values = cursor.comma_separated(Cursor::expr)?;
        cursor.expect(")")?;
        Ok(values)
    };
    let table = cursor.table_name()?;
    let index = if cursor.eat("INDEX") { Some(cursor.identifier()?) } else { None };
    let points = if cursor.eat("BY") {
        SplitPoints::At(cursor.comma_separated(tuple)?)
    } else {
        cursor.expect("BETWEEN")?;
        let low = tuple(cursor)?;
        cursor.expect("AND")?;
        let high = tuple(cursor)?;
        cursor.expect("REGIONS")?;
        SplitPoints::Even { low, high, regions: cursor.unsigned()? }
    };
    Ok(Command::Split { table, index, points })
}

fn settings(cursor: &mut Cursor) -> Result<Vec<Setting>> {
    let transaction_forms = [
        ("TRANSACTION", SettingScope::NextTransaction),
        ("SESSION TRANSACTION", SettingScope::Session),
        ("LOCAL TRANSACTION", SettingScope::Session),
        ("GLOBAL TRANSACTION", SettingScope::Global),
    ];
    if let Some((_, scope)) = transaction_forms.into_iter().find(|(words, _)| cursor.eat(words)) {
        return cursor.comma_separated(|cursor| transaction_characteristic(cursor, scope));
    }
    if let Some(word) =
        ["ROLE", "DEFAULT ROLE", "PERSIST", "PERSIST_ONLY"].iter().find(|w| cursor.peek_is(w))
    {
        return Err(SqlError::unsupported(format!("SET {word}")));
    }
    // A scope's keyword holds until the next one.
    let mut scope = SettingScope::Session;
    cursor.comma_separated(|cursor| setting(cursor, &mut scope))
}

fn transaction_characteristic(cursor: &mut Cursor, scope: SettingScope) -> Result<Setting> {
    let (name, value) = if cursor.eat("ISOLATION LEVEL") {
        let levels = ["REPEATABLE READ", "READ COMMITTED", "READ UNCOMMITTED", "SERIALIZABLE"];
        let level = levels.iter().find(|level| cursor.eat(level)).ok_or_else(|| cursor.error())?;
        ("transaction_isolation", string_literal(level.replace(' ', "-")))
    } else {
        ("transaction_read_only", Expr::Literal(Literal::Bool(access_mode(cursor)?)))
    };
    Ok(Setting::System { scope, name: name.into(), value: Some(value) })
}

fn setting(cursor: &mut Cursor, keyword_scope: &mut SettingScope) -> Result<Setting> {
    let follows_database = cursor.eat("CHARACTER SET") || cursor.eat("CHARSET");
    if follows_database || cursor.eat("NAMES") {
        let charset =
            if cursor.eat("DEFAULT") { None } else { Some(cursor.identifier_or_string()?) };
        let collation =
            if cursor.eat("COLLATE") { Some(cursor.identifier_or_string()?) } else { None };
        return Ok(Setting::Names { charset, collation, follows_database });
    }
    let (scope, name) = match cursor.variable()? {
        Some(Variable::User(name)) => {
            assignment(cursor)?;
            return Ok(Setting::User { name, value: cursor.expr()? });
        }
        Some(Variable::System { scope: Some(VariableScope::Global), name }) => {
            (SettingScope::Global, name)
        }
        Some(Variable::System { scope: None, name }) if name.starts_with("transaction_") => {
            (SettingScope::NextTransaction, name)
        }
        Some(Variable::System { name, .. }) => (SettingScope::Session, name),
        None => {
            if cursor.eat("GLOBAL") {
                *keyword_scope = SettingScope::Global;
            } else if cursor.eat("SESSION") || cursor.eat("LOCAL") {
                *keyword_scope = SettingScope::Session;
            }
            (*keyword_scope, cursor.identifier()?.to_lowercase())
        }
    };
    assignment(cursor)?;
    let value = match ["ON", "ALL", "BINARY"].iter().find(|word| cursor.eat(word)) {
        Some(word) => Some(string_literal(*word)),
        None if cursor.eat("DEFAULT") => None,
        None => Some(match cursor.expr()? {
            // A bare word, such as OFF or utf8mb4, stands for itself.
            Expr::Column(word) if word.table.is_none() => string_literal(word.name),
            value => value,
        }),
    };
    Ok(Setting::System { scope, name, value })
}

fn assignment(cursor: &mut Cursor) -> Result<()> {
    if cursor.eat(":=") { Ok(()) } else { cursor.expect("=") }
}
