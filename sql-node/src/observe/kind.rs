//! The few kinds by which statements are counted.

use crate::parser::Statement;
use crate::session::{Command, TransactionCommand};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum StatementKind {
    Select,
    /// With REPLACE and LOAD DATA.
    Insert,
    Update,
    Delete,
    Begin,
    Commit,
    Rollback,
    Ddl,
    /// With text that does not parse.
    Other,
}

impl StatementKind {
    pub const ALL: [Self; 9] = [
        Self::Select,
        Self::Insert,
        Self::Update,
        Self::Delete,
        Self::Begin,
        Self::Commit,
        Self::Rollback,
        Self::Ddl,
        Self::Other,
    ];

    pub fn of(statement: &Statement) -> Self {
        match statement {
            Statement::Query(_) => Self::Select,
            Statement::Insert(_) => Self::Insert,
            Statement::Update(_) => Self::Update,
            Statement::Delete(_) => Self::Delete,
            Statement::Command(command) => match **command {
                Command::Load(_) => Self::Insert,
                Command::Transaction(TransactionCommand::Begin { .. }) => Self::Begin,
                Command::Transaction(TransactionCommand::Commit { .. }) => Self::Commit,
                Command::Transaction(TransactionCommand::Rollback { .. }) => Self::Rollback,
                Command::Ddl(_) => Self::Ddl,
                _ => Self::Other,
            },
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Select => "select",
            Self::Insert => "insert",
            Self::Update => "update",
            Self::Delete => "delete",
            Self::Begin => "begin",
            Self::Commit => "commit",
            Self::Rollback => "rollback",
            Self::Ddl => "ddl",
            Self::Other => "other",
        }
    }
}
