//! A position in the token stream, and the small steps that every grammar rule is made of.

use copra_compute::{ErrorCode, Result, SqlError};

use super::ast::{TableName, Variable, VariableScope};
use super::keywords::Upper;
use super::lexer::{Kind, Lexer, STORED_CONCAT, Token};
use super::shape::Lifting;
use super::{MAX_DEPTH, Options};

/// How much of the remaining text a syntax error quotes.
const QUOTED_BYTES: usize = 80;

pub struct Cursor<'a> {
    pub(super) lexer: Lexer<'a>,
    /// The next token, not yet consumed.
    pub(super) token: Token,
    previous_end: usize,
    pub(super) parameters: usize,
    /// How far below the root the current rule's node is.
    pub(super) depth: usize,
    /// While a statement's outermost query is read: its depth, and the variables of its INTO.
    pub(super) into: Option<(usize, Vec<String>)>,
    /// The depth of the deepest node of the tree being built.
    deepest: usize,
    /// Set while literals are being turned into parameters.
    pub(super) lifting: Option<Lifting>,
}

/// A place to come back to, or to take source text from.
#[derive(Clone, Copy)]
pub struct Position<'a> {
    lexer: Lexer<'a>,
    token: Token,
    previous_end: usize,
}

impl<'a> Cursor<'a> {
    pub fn new(sql: &'a [u8], options: Options) -> Self {
        let mut lexer = Lexer::new(sql, options);
        let token = lexer.next_token();
        Self {
            lexer,
            token,
            previous_end: 0,
            parameters: 0,
            depth: 0,
            into: None,
            deepest: 0,
            lifting: None,
        }
    }

    pub fn options(&self) -> Options {
        self.lexer.options
    }

    pub fn position(&self) -> Position<'a> {
        Position { lexer: self.lexer, token: self.token, previous_end: self.previous_end }
    }

    pub fn rewind(&mut self, to: Position<'a>) {
        Position { lexer: self.lexer, token: self.token, previous_end: self.previous_end } = to;
        self.forget_literals(to.token.start);
    }

    /// The source text of the tokens consumed since `start`.
    pub fn text_since(&self, start: Position<'a>) -> String {
        let text = self.lexer.text.get(start.token.start..self.previous_end).unwrap_or_default();
        String::from_utf8_lossy(text).into_owned()
    }

    /// The tokens consumed since `start` as text to store and parse again: it has no comments, and
    /// means the same under the default `sql_mode`.
    pub fn portable_text_since(&self, start: Position<'a>) -> String {
        let Position { mut lexer, mut token, .. } = start;
        let (mut text, mut end) = (String::new(), token.start);
        while token.start < self.previous_end {
            if token.start > end {
                text.push(' ');
            }
            let source = &lexer.text[token.start..token.end];
            let content = |from: usize| lexer.unquote(&source[from..]);
            match token.kind {
                Kind::QuotedName => {
                    text +=
                        &format!("`{}`", String::from_utf8_lossy(&content(0)).replace('`', "``"))
                }
                Kind::String => {
                    match String::from_utf8(content(usize::from(source[0].is_ascii_alphabetic()))) {
                        Ok(string) => {
                            text +=
                                &format!("'{}'", string.replace('\\', "\\\\").replace('\'', "''"))
                        }
                        Err(raw) => text += &format!(" x'{}'", hex::encode(raw.as_bytes())),
                    }
                }
                Kind::Symbol if source == b"||" && lexer.options.pipes_as_concat => {
                    text += STORED_CONCAT
                }
                _ => text += &String::from_utf8_lossy(source),
            }
            end = token.end;
            token = lexer.next_token();
        }
        text
    }

    pub fn offset(&self) -> usize {
        self.previous_end
    }

    /// True at the end of the statement.
    pub fn at_end(&self) -> bool {
        self.token.kind == Kind::End || self.at_symbol(b';')
    }

    pub(super) fn text(&self) -> &'a [u8] {
        &self.lexer.text[self.token.start..self.token.end]
    }

    /// The next token in upper case if it is a word or a symbol, and otherwise nothing.
    pub(super) fn keyword(&self) -> Upper {
        Upper::new(if matches!(self.token.kind, Kind::Word | Kind::Reserved | Kind::Symbol) {
            self.text()
        } else {
            b""
        })
    }

    /// Consumes the next token and returns its text.
    pub fn advance(&mut self) -> &'a [u8] {
        let text = self.text();
        self.previous_end = self.token.end;
        self.token = self.lexer.next_token();
        text
    }

    /// The kind and text of the token after the next.
    pub(super) fn second(&self) -> (Kind, &'a [u8]) {
        let token = { self.lexer }.next_token();
        (token.kind, &self.lexer.text[token.start..token.end])
    }

    pub(super) fn at_symbol(&self, symbol: u8) -> bool {
        self.token.kind == Kind::Symbol && self.text() == [symbol]
    }

    pub(super) fn eat_symbol(&mut self, symbol: u8) -> bool {
        let found = self.at_symbol(symbol);
        if found {
            self.advance();
        }
        found
    }

    /// Whether these words or symbols, separated by single spaces, come next. Case is ignored.
    pub fn peek_is(&self, phrase: &str) -> bool {
        // Quoted tokens include their quotes, so comparing text alone cannot mistake them.
        if !self
            .text()
            .first()
            .is_some_and(|first| first.eq_ignore_ascii_case(&phrase.as_bytes()[0]))
        {
            return false;
        }
        let (mut lexer, mut token) = (self.lexer, self.token);
        phrase.split(' ').enumerate().all(|(index, word)| {
            if index > 0 {
                token = lexer.next_token();
            }
            lexer.text[token.start..token.end].eq_ignore_ascii_case(word.as_bytes())
        })
    }

    /// Consumes `phrase` if all of it comes next.
    pub fn eat(&mut self, phrase: &str) -> bool {
        let found = self.peek_is(phrase);
        if found {
            phrase.split(' ').for_each(|_| _ = self.advance());
        }
        found
    }

    pub fn expect(&mut self, phrase: &str) -> Result<()> {
        phrase
            .split(' ')
            .try_for_each(|word| if self.eat(word) { Ok(()) } else { Err(self.error()) })
    }

    /// The next token, if it is an unquoted word, reserved or not.
    pub fn peek_word(&self) -> Option<&'a str> {
        matches!(self.token.kind, Kind::Word | Kind::Reserved)
            .then(|| str::from_utf8(self.text()).ok())
            .flatten()
    }

    /// An unquoted word, reserved or not, as it was written.
    pub fn word(&mut self) -> Result<String> {
        let word = self.peek_word().ok_or_else(|| self.error())?;
        self.advance();
        Ok(word.to_owned())
    }

    pub fn peek_identifier(&self) -> bool {
        matches!(self.token.kind, Kind::Word | Kind::QuotedName)
    }

    /// A quoted name, or a word that is not reserved.
    pub fn identifier(&mut self) -> Result<String> {
        let bytes = match self.token.kind {
            Kind::Word => self.text().to_vec(),
            Kind::QuotedName => self.lexer.unquote(self.text()),
            _ => return Err(self.error()),
        };
        self.advance();
        utf8(bytes)
    }

    /// A name given as a word, a quoted name or a string, as character sets and aliases can be.
    pub fn identifier_or_string(&mut self) -> Result<String> {
        match self.token.kind {
            Kind::String => utf8(self.single_string()),
            _ if self.peek_is("BINARY") => self.word(),
            _ => self.identifier(),
        }
    }

    pub fn table_name(&mut self) -> Result<TableName> {
        let first = self.identifier()?;
        if self.peek_is(". *") || !self.eat_symbol(b'.') {
            return Ok(TableName { database: None, name: first });
        }
        Ok(TableName { database: Some(first), name: self.identifier()? })
    }

    pub fn peek_string(&self) -> bool {
        self.token.kind == Kind::String
    }

    /// A string literal's bytes. Adjacent strings are joined.
    pub fn string(&mut self) -> Result<Vec<u8>> {
        if !self.peek_string() {
            return Err(self.error());
        }
        let mut bytes = self.single_string();
        while self.peek_string() {
            bytes.extend(self.single_string());
        }
        Ok(bytes)
    }

    pub(super) fn single_string(&mut self) -> Vec<u8> {
        let text = self.advance();
        // `N'..'` is in the national character set, which is UTF-8 as well.
        self.lexer.unquote(if text[0].is_ascii_alphabetic() { &text[1..] } else { text })
    }

    pub fn unsigned(&mut self) -> Result<u64> {
        let number = (self.token.kind == Kind::Integer)
            .then(|| str::from_utf8(self.text()).ok()?.parse().ok());
        let number = number.flatten().ok_or_else(|| self.error())?;
        self.advance();
        Ok(number)
    }

    /// `@name` or `@@[scope.]name`, if one comes next.
    pub fn variable(&mut self) -> Result<Option<Variable>> {
        if self.token.kind == Kind::UserVariable {
            let name = &self.advance()[1..];
            let name = if matches!(name[0], b'\'' | b'"' | b'`') {
                self.lexer.unquote(name)
            } else {
                name.to_vec()
            };
            return Ok(Some(Variable::User(utf8(name)?.to_lowercase())));
        }
        if !self.eat("@@") {
            return Ok(None);
        }
        let scope = if self.eat("GLOBAL .") {
            Some(VariableScope::Global)
        } else {
            (self.eat("SESSION .") || self.eat("LOCAL .")).then_some(VariableScope::Session)
        };
        let mut name = self.identifier()?;
        if self.eat_symbol(b'.') {
            name = format!("{name}.{}", self.identifier()?);
        }
        Ok(Some(Variable::System { scope, name: name.to_lowercase() }))
    }

    /// One or more of `rule`.
    pub fn comma_separated<T>(
        &mut self,
        mut rule: impl FnMut(&mut Self) -> Result<T>,
    ) -> Result<Vec<T>> {
        let mut items = vec![rule(self)?];
        while self.eat_symbol(b',') {
            items.push(rule(self)?);
        }
        Ok(items)
    }

    pub fn parenthesized<T>(&mut self, rule: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        self.expect("(")?;
        let inner = rule(self)?;
        self.expect(")")?;
        Ok(inner)
    }

    /// `rule`, if `phrase` introduces it.
    pub fn after<T>(
        &mut self,
        phrase: &str,
        rule: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<Option<T>> {
        self.eat(phrase).then(|| rule(self)).transpose()
    }

    /// Runs a rule whose tree hangs `levels` below the current node.
    pub(super) fn nested<T>(
        &mut self,
        levels: usize,
        rule: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<T> {
        self.depth += levels;
        let siblings = std::mem::replace(&mut self.deepest, self.depth);
        let tree = self.grow(0).and_then(|()| rule(self));
        self.deepest = self.deepest.max(siblings);
        self.depth -= levels;
        tree
    }

    /// Notes that the current rule put new nodes on top of all that it has built, as `a + b + c`
    /// does: the tree gets taller although the parser does not recurse.
    pub(super) fn grow(&mut self, levels: usize) -> Result<()> {
        self.deepest += levels;
        if self.deepest > MAX_DEPTH {
            return Err(SqlError::new(
                ErrorCode::TooHighLevelOfNesting,
                format!("The statement is nested too deeply (the limit is {MAX_DEPTH})"),
            ));
        }
        Ok(())
    }

    /// A syntax error at the next token.
    pub fn error(&self) -> SqlError {
        let (before, rest) = self.lexer.text.split_at(self.token.start);
        let end = before.len() + rest.len().min(QUOTED_BYTES);
        let near = crate::accounts::quote_without_passwords(self.lexer.text, before.len()..end);
        let line = 1 + memchr::memchr_iter(b'\n', before).count();
        SqlError::new(
            ErrorCode::Parse,
            format!("You have an error in your SQL syntax near '{near}' at line {line}"),
        )
    }

    /// Refuses a feature that MySQL has, if `phrase` comes next.
    pub fn refuse(&self, phrase: &str, feature: &str) -> Result<()> {
        if self.peek_is(phrase) { Err(SqlError::unsupported(feature)) } else { Ok(()) }
    }
}

fn utf8(bytes: Vec<u8>) -> Result<String> {
    String::from_utf8(bytes).map_err(|error| {
        SqlError::new(
            ErrorCode::InvalidCharacterString,
            format!("Invalid utf8mb4 character string: '{}'", error.as_bytes().escape_ascii()),
        )
    })
}
