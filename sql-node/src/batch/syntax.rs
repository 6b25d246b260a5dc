//! Parses BATCH and the statements about its jobs.

use copra_compute::Result;

use super::refusal;
use crate::parser::ast::{ColumnName, Expr};
use crate::parser::{Cursor, Statement};

#[derive(Clone, Debug)]
pub enum BatchCommand {
    Start(Box<Batch>),
    Resume(u64),
    Cancel(u64),
    Show,
}

#[derive(Clone, Debug)]
pub struct Batch {
    pub column: Option<ColumnName>,
    pub page_rows: u64,
    pub dry_run: bool,
    pub statement: Statement,
    /// All of it, to be parsed again when the job is resumed.
    pub text: String,
}

/// Returns `None` without moving if the statement is of another kind.
pub fn parse(cursor: &mut Cursor) -> Result<Option<BatchCommand>> {
    Ok(Some(if cursor.peek_is("BATCH") {
        BatchCommand::Start(Box::new(Batch::parse(cursor)?))
    } else if cursor.eat("RESUME BATCH") {
        BatchCommand::Resume(cursor.unsigned()?)
    } else if cursor.eat("CANCEL BATCH") {
        BatchCommand::Cancel(cursor.unsigned()?)
    } else if cursor.eat("SHOW BATCH JOBS") {
        BatchCommand::Show
    } else {
        return Ok(None);
    }))
}

impl Batch {
    pub fn parse(cursor: &mut Cursor) -> Result<Self> {
        let start = cursor.position();
        cursor.expect("BATCH")?;
        let column = cursor.after("ON", |cursor| {
            let not_a_column = cursor.error();
            match cursor.primary()? {
                Expr::Column(column) => Ok(column),
                _ => Err(not_a_column),
            }
        })?;
        cursor.expect("LIMIT")?;
        let page_rows = cursor.unsigned()?;
        if page_rows == 0 {
            return Err(refusal("needs a LIMIT of at least 1"));
        }
        let dry_run = cursor.eat("DRY RUN");
        if !["UPDATE", "DELETE", "INSERT", "REPLACE", "WITH"]
            .iter()
            .any(|word| cursor.peek_is(word))
        {
            return Err(cursor.error());
        }
        let statement = cursor.statement()?;
        Ok(Self { column, page_rows, dry_run, statement, text: cursor.portable_text_since(start) })
    }
}
