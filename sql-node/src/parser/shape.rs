//! Statements that differ only in their numbers and strings, and one syntax tree for all of them.
//!
//! A literal of a WHERE clause, of SET or of VALUES is *lifted*: the tree has a parameter in its
//! place. Any other may name a column, give a position or size a type, so the tree serves only
//! statements that spell it the same.

use std::borrow::Cow;
use std::sync::Arc;

use copra_compute::{Result, Value};

use super::ast::{Expr, Insert, InsertSource};
use super::lexer::{Kind, Lexer, Token};
use super::literal::number_value;
use super::{Cursor, Options, Statement};

/// A generous size for a token's share of a syntax tree.
const TOKEN_BYTES: usize = 256;
const FIRST_WORDS: [&[u8]; 5] = [b"SELECT", b"INSERT", b"UPDATE", b"DELETE", b"REPLACE"];

/// One statement's text, cut at its literals.
pub struct Shape<'a> {
    lexer: Lexer<'a>,
    key: Vec<u8>,
    literals: Vec<Token>,
    tokens: usize,
}

/// The tree for statements of one shape.
pub struct Lifted {
    statement: Statement,
    /// One for each literal of the shape.
    roles: Vec<Role>,
    bytes: usize,
}

enum Role {
    Spelled(Box<[u8]>),
    /// The next parameter, or in rows of plain literals the next value that is not NULL.
    Value {
        negative: bool,
    },
}

/// What a [`Cursor`] that lifts literals has found.
#[derive(Default)]
pub(super) struct Lifting {
    is_in_clause: bool,
    /// Where each lifted token starts, and whether it takes a minus sign with it.
    found: Vec<(usize, bool)>,
}

fn is_plain_literal(token: Token, text: &[u8]) -> bool {
    match token.kind {
        Kind::Integer | Kind::Decimal | Kind::Float => true,
        Kind::String => !text[token.start].is_ascii_alphabetic(),
        _ => false,
    }
}

impl Options {
    /// For a key that must tell apart the ways in which a text can be read.
    pub fn bits(self) -> u8 {
        let Self { ansi_quotes, no_backslash_escapes, pipes_as_concat, from_latin1 } = self;
        let flags = [ansi_quotes, no_backslash_escapes, pipes_as_concat, from_latin1];
        flags.into_iter().fold(0, |bits, flag| bits << 1 | u8::from(flag))
    }
}

impl<'a> Shape<'a> {
    /// `None` unless the text is one query, INSERT, REPLACE, UPDATE or DELETE of under 64 KiB.
    pub fn of(text: &'a [u8], options: Options) -> Option<Self> {
        let mut lexer = Lexer::new(text, options);
        let mut token = lexer.next_token();
        let first = &text[token.start..token.end];
        let is_known = FIRST_WORDS.iter().any(|word| word.eq_ignore_ascii_case(first));
        if !is_known || options.from_latin1 || text.len() > usize::from(u16::MAX) {
            return None;
        }
        let mut key = Vec::with_capacity(text.len() + 16);
        key.push(options.bits());
        let (mut literals, mut tokens, mut copied, mut has_ended) = (Vec::new(), 0, 0, false);
        // Each piece goes in after its length, so no text can pass for the place of a literal.
        let mut cut = |end: usize, kind: Kind, resume: usize| {
            key.extend(((end - copied) as u16).to_le_bytes());
            key.extend_from_slice(&text[copied..end]);
            key.push(kind as u8);
            copied = resume;
        };
        while token.kind != Kind::End {
            let ends = &text[token.start..token.end] == b";";
            if token.kind == Kind::Invalid || (has_ended && !ends) {
                return None;
            }
            if is_plain_literal(token, text) {
                cut(token.start, token.kind, token.end);
                literals.push(token);
            }
            (has_ended, tokens, token) = (ends, tokens + 1, lexer.next_token());
        }
        cut(text.len(), Kind::End, text.len());
        Some(Self { lexer, key, literals, tokens })
    }

    /// The same for two texts only if they differ in nothing but their literals. Its first byte is
    /// [`Options::bits`].
    pub fn key(&self) -> &[u8] {
        &self.key
    }

    fn spelling(&self, literal: &Token) -> &'a [u8] {
        &self.lexer.text[literal.start..literal.end]
    }

    /// `None` if the statement has a subquery or a `?`, or cannot be parsed.
    pub fn lift(&self) -> Option<Lifted> {
        let mut cursor = Cursor::new(self.lexer.text, self.lexer.options);
        cursor.lifting = Some(Lifting::default());
        let statement = cursor.statement().ok()?;
        if !cursor.at_end() || cursor.parameters > 0 {
            return None;
        }
        let found = cursor.lifting?.found;
        if plain_rows(&statement).is_some_and(|(_, _, values)| {
            values.iter().filter(|value| !value.is_null()).count() != found.len()
        }) {
            return None;
        }
        let mut found = found.into_iter().peekable();
        let role = |literal: &Token| match found.next_if(|(start, _)| *start == literal.start) {
            Some((_, negative)) => Role::Value { negative },
            None => Role::Spelled(self.spelling(literal).into()),
        };
        let roles = self.literals.iter().map(role).collect();
        let bytes = self.tokens * TOKEN_BYTES + 3 * self.lexer.text.len();
        found.next().is_none().then_some(Lifted { statement, roles, bytes })
    }
}

fn plain_rows(statement: &Statement) -> Option<(&Insert, usize, &[Value])> {
    let Statement::Insert(insert) = statement else { return None };
    let InsertSource::Literals { width, values } = &insert.source else { return None };
    Some((insert, *width, values))
}

impl Lifted {
    /// The values of the lifted literals of `shape`, which must have the key of this tree's. `None`
    /// if the tree does not serve it.
    pub fn values(&self, shape: &Shape) -> Option<Vec<Value>> {
        let mut values = Vec::with_capacity(self.roles.len());
        for (role, literal) in self.roles.iter().zip(&shape.literals) {
            let text = shape.spelling(literal);
            match (role, literal.kind) {
                (Role::Spelled(spelled), _) => (**spelled == *text).then_some(())?,
                (Role::Value { .. }, Kind::String) => values.push(shape.lexer.unquote(text).into()),
                (Role::Value { negative }, kind) => {
                    values.push(number_value(kind, text, *negative).ok()?)
                }
            }
        }
        Some(values)
    }

    /// The statement that has these [`Lifted::values`], and those of them that are its parameters.
    pub fn statement(&self, values: Vec<Value>) -> (Cow<'_, Statement>, Vec<Value>) {
        let Some((insert, width, old)) = plain_rows(&self.statement) else {
            return (Cow::Borrowed(&self.statement), values);
        };
        let mut values = values.into_iter();
        let new = |old: &Value| if old.is_null() { None } else { values.next() };
        let values = Arc::new(old.iter().map(new).map(Option::unwrap_or_default).collect());
        let insert = Insert { source: InsertSource::Literals { width, values }, ..insert.clone() };
        (Cow::Owned(Statement::Insert(Box::new(insert))), Vec::new())
    }

    /// At least the memory that it holds.
    pub fn bytes(&self) -> usize {
        self.bytes
    }
}

impl Cursor<'_> {
    /// Reads a clause whose literals are only values.
    pub(super) fn values_in<T>(&mut self, rule: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        self.lifting.iter_mut().for_each(|lifting| lifting.is_in_clause = true);
        let clause = rule(self);
        self.lifting.iter_mut().for_each(|lifting| lifting.is_in_clause = false);
        clause
    }

    pub(super) fn where_clause(&mut self) -> Result<Option<Expr>> {
        self.after("WHERE", |cursor| cursor.values_in(Self::expr))
    }

    /// Consumes a literal that is to be lifted, and gives the parameter for it.
    pub(super) fn lifted_literal(&mut self) -> Option<Expr> {
        let index = self.note_literal(false)?;
        self.advance();
        Some(Expr::Parameter(index))
    }

    /// Notes the next token if it is a literal to lift, and gives its place among those.
    fn note_literal(&mut self, negative: bool) -> Option<usize> {
        self.lifting.as_ref().filter(|lifting| lifting.is_in_clause)?;
        let is_joined = self.token.kind == Kind::String && self.second().0 == Kind::String;
        if is_joined || !is_plain_literal(self.token, self.lexer.text) {
            return None;
        }
        let found = &mut self.lifting.as_mut()?.found;
        found.push((self.token.start, negative));
        Some(found.len() - 1)
    }

    /// Notes the next value of a row of plain literals, which has no parameter in the tree.
    pub(super) fn note_row_value(&mut self) {
        if self.lifting.is_some() {
            let (token, lexer, negative) = (self.token, self.lexer, self.at_symbol(b'-'));
            if negative || self.at_symbol(b'+') {
                self.token = self.lexer.next_token();
            }
            self.note_literal(negative);
            (self.token, self.lexer) = (token, lexer);
        }
    }

    /// The literals from this offset on are not lifted after all.
    pub(super) fn forget_literals(&mut self, from: usize) {
        if let Some(lifting) = &mut self.lifting {
            lifting.found.retain(|(start, _)| *start < from);
        }
    }
}
