//! SQL text to syntax trees, by recursive descent over MySQL's grammar.
//!
//! This module parses queries and the statements that change rows. Every other statement is the
//! session's, which parses it from the same [`Cursor`]. The parser never goes back further than
//! one row of an INSERT, so time is linear in the text. What MySQL lacks is error 1064, and what
//! only Copra lacks is 1235.

pub mod ast;
mod call;
mod cursor;
mod digest;
mod expr;
pub mod hints;
mod json_table;
mod keywords;
mod lexer;
mod literal;
mod query;
mod shape;
mod table;
#[cfg(test)]
mod tests;
mod write;

use copra_compute::Result;

pub use self::cursor::Cursor;
pub use self::digest::Digest;
pub use self::keywords::reserved_words;
pub use self::shape::{Lifted, Shape};
use crate::session::{Command, parse_command};

/// The height of the tallest syntax tree. Chains of AND, OR and UNION, and IN lists, add one.
pub const MAX_DEPTH: usize = 500;
/// The stack that a thread needs to parse, plan and run the tallest statement, even unoptimised.
pub const STACK_BYTES: usize = 64 << 20;
/// What one level of subquery, or of parentheses around tables, counts towards [`MAX_DEPTH`].
const QUERY_DEPTH: usize = 5;
/// The tables of one FROM clause.
pub const MAX_JOINED_TABLES: usize = 128;
/// The protocol counts a statement's parameters in 16 bits.
pub const MAX_PARAMETERS: usize = u16::MAX as usize;

/// The parts of `sql_mode` that change how text is read.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Options {
    pub ansi_quotes: bool,
    pub no_backslash_escapes: bool,
    pub pipes_as_concat: bool,
    /// The client wrote in latin1, and the text has been converted.
    pub from_latin1: bool,
}

#[derive(Clone, Debug)]
pub enum Statement {
    Query(Box<ast::Query>),
    Insert(Box<ast::Insert>),
    Update(Box<ast::Update>),
    Delete(Box<ast::Delete>),
    Command(Box<Command>),
}

#[derive(Clone, Debug)]
pub struct Parsed {
    pub statement: Statement,
    /// How many `?` it has. Outside a prepared statement, any is a syntax error.
    pub parameters: usize,
    /// Where the next statement starts in the text, if there is one.
    pub next: Option<usize>,
}

/// Parses the first statement of `sql`. Text that holds only comments gives `None`.
///
/// Call it again from [`Parsed::next`] after running the statement, which may change the options.
pub fn parse(sql: &[u8], options: Options) -> Result<Option<Parsed>> {
    let mut cursor = Cursor::new(sql, options);
    let statement = if cursor.at_end() { None } else { Some(cursor.statement()?) };
    if !cursor.at_end() {
        return Err(cursor.error());
    }
    while cursor.eat(";") {}
    let next = (!cursor.at_end()).then(|| cursor.offset());
    match statement {
        Some(statement) => Ok(Some(Parsed { statement, parameters: cursor.parameters, next })),
        None if next.is_some() => Err(cursor.error()),
        None => Ok(None),
    }
}

/// Parses stored text that is one expression: a CHECK constraint or a default.
pub fn parse_expr(text: &str) -> Result<ast::Expr> {
    parse_whole(text, Cursor::expr)
}

/// Parses stored text that is one query: a view.
pub fn parse_query(text: &str) -> Result<ast::Query> {
    parse_whole(text, Cursor::query)
}

fn parse_whole<'a, T>(text: &'a str, rule: fn(&mut Cursor<'a>) -> Result<T>) -> Result<T> {
    let mut cursor = Cursor::new(text.as_bytes(), Options::default());
    let parsed = rule(&mut cursor)?;
    if cursor.at_end() { Ok(parsed) } else { Err(cursor.error()) }
}

impl Cursor<'_> {
    /// Any statement, up to but not including its `;`.
    pub fn statement(&mut self) -> Result<Statement> {
        self.nested(QUERY_DEPTH, |cursor| {
            if cursor.peek_is("INSERT") || cursor.peek_is("REPLACE") {
                return Ok(Statement::Insert(Box::new(cursor.insert()?)));
            }
            let with = cursor.with_clause()?;
            Ok(if cursor.peek_is("UPDATE") {
                Statement::Update(Box::new(cursor.update(with)?))
            } else if cursor.peek_is("DELETE") {
                Statement::Delete(Box::new(cursor.delete(with)?))
            } else if with.is_some() || cursor.at_query() || cursor.peek_is("(") {
                Statement::Query(Box::new(cursor.outermost_query(with)?))
            } else {
                Statement::Command(Box::new(parse_command(cursor)?))
            })
        })
    }
}
