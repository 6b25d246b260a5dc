//! Cuts typed or piped text into statements, in one pass however it is divided into lines.
//!
//! It works on bytes, because a dump's binary strings are not UTF-8.

/// A statement for the server, or a command for the shell.
#[derive(Debug, PartialEq)]
pub struct Piece {
    pub kind: Kind,
    /// Where it starts, from 1.
    pub line: usize,
}

#[derive(Debug, PartialEq)]
pub enum Kind {
    Sql { text: Vec<u8>, vertical: bool },
    Source(String),
    Format(String),
    Help,
    Quit,
}

/// The delimiter ends a statement only outside quotes and comments.
pub struct Splitter {
    pub delimiter: String,
    /// The session's `NO_BACKSLASH_ESCAPES`, which any statement may change.
    pub no_backslash_escapes: bool,
    input: Vec<u8>,
    at: usize,
    line: usize,
    /// Starts at its first word, so it is empty while there are only comments.
    statement: Vec<u8>,
    first_line: usize,
    context: Context,
}

#[derive(Clone, Copy, PartialEq)]
enum Context {
    Code,
    Quoted(u8),
    BlockComment,
}

impl Default for Splitter {
    fn default() -> Self {
        Self {
            delimiter: ";".into(),
            no_backslash_escapes: false,
            input: Vec::new(),
            at: 0,
            line: 0,
            statement: Vec::new(),
            first_line: 0,
            context: Context::Code,
        }
    }
}

impl Splitter {
    /// Gives the next line, with its line ending. Call this when [`Self::next_piece`] has no more.
    pub fn feed(&mut self, line: Vec<u8>) {
        (self.input, self.at) = (line, 0);
        self.line += 1;
    }

    pub fn next_piece(&mut self) -> Option<Piece> {
        while self.at < self.input.len() {
            if self.is_idle() {
                self.first_line = self.line;
            }
            let kind = match self.context {
                Context::Code => self.code(),
                Context::Quoted(quote) => self.quoted(quote),
                Context::BlockComment => self.block_comment(),
            };
            if let Some(kind) = kind {
                return Some(Piece { kind, line: self.first_line });
            }
        }
        None
    }

    /// Whether the next line starts a statement.
    pub fn is_idle(&self) -> bool {
        self.statement.is_empty() && self.context == Context::Code
    }

    pub fn line(&self) -> usize {
        self.line
    }

    pub fn gathered_bytes(&self) -> usize {
        self.statement.len()
    }

    /// Takes what has been gathered, as the end of the input does, and drops the rest of the line.
    pub fn finish(&mut self) -> Option<Piece> {
        if self.statement.is_empty() && self.context == Context::BlockComment {
            // For the server to refuse: the comment may have swallowed statements.
            self.statement.extend(b"/*");
        }
        (self.at, self.context) = (self.input.len(), Context::Code);
        self.end_statement(0, false).map(|kind| Piece { kind, line: self.first_line })
    }

    fn code(&mut self) -> Option<Kind> {
        let rest = &self.input[self.at..];
        if rest.starts_with(self.delimiter.as_bytes()) {
            return self.end_statement(self.delimiter.len(), false);
        }
        match *rest {
            [b'\\', end @ (b'g' | b'G'), ..] => return self.end_statement(2, end == b'G'),
            [b'\\', b'c', ..] => drop(self.end_statement(2, false)),
            [b'#', ..] | [b'-', b'-'] | [b'-', b'-', 0..=b' ', ..] => self.pass(rest.len()),
            // The server runs what is inside `/*! ... */`.
            [b'/', b'*', ..] if rest.get(2) != Some(&b'!') => {
                self.context = Context::BlockComment;
                self.pass(2);
            }
            [quote @ (b'\'' | b'"' | b'`'), ..] => {
                self.context = Context::Quoted(quote);
                self.keep(1);
            }
            [byte, ..] if byte.is_ascii_whitespace() => self.pass(1),
            _ if self.statement.is_empty() => return self.first_word(),
            _ => self.keep(1),
        }
        None
    }

    /// The shell's own commands need no delimiter.
    fn first_word(&mut self) -> Option<Kind> {
        let (rest, delimiter) = (&self.input[self.at..], self.delimiter.as_bytes());
        let until_delimiter =
            (0..rest.len()).find(|&at| rest[at..].starts_with(delimiter)).unwrap_or(rest.len());
        let command = &rest[..until_delimiter];
        let (word, argument) =
            command.split_at(command.iter().take_while(|b| !b.is_ascii_whitespace()).count());
        let argument = argument.trim_ascii();
        let text = || String::from_utf8_lossy(argument).into_owned();
        let kind = match (&word.to_ascii_lowercase()[..], argument.is_empty()) {
            (b"exit" | b"quit" | b"\\q", true) => Kind::Quit,
            (b"help" | b"\\h" | b"\\?" | b"?", true) => Kind::Help,
            (b"source" | b"\\.", false) => Kind::Source(text()),
            (b"\\format", _) => Kind::Format(text()),
            (b"use", false) if until_delimiter == rest.len() && !argument.contains(&b' ') => {
                Kind::Sql { text: command.trim_ascii().to_vec(), vertical: false }
            }
            (b"delimiter", _) if !rest[word.len()..].trim_ascii().is_empty() => {
                let new = String::from_utf8_lossy(&rest[word.len()..]);
                self.delimiter = new.split_ascii_whitespace().next()?.to_owned();
                self.at = self.input.len();
                return None;
            }
            _ => {
                self.keep(1);
                return None;
            }
        };
        self.at += until_delimiter;
        Some(kind)
    }

    fn quoted(&mut self, quote: u8) -> Option<Kind> {
        let rest = &self.input[self.at..];
        let has_escapes = quote != b'`' && !self.no_backslash_escapes;
        match rest.iter().position(|&byte| byte == quote || has_escapes && byte == b'\\') {
            Some(at) if rest[at] == quote => {
                self.context = Context::Code;
                self.keep(at + 1);
            }
            Some(at) => self.keep(rest.len().min(at + 2)),
            None => self.keep(rest.len()),
        }
        None
    }

    fn block_comment(&mut self) -> Option<Kind> {
        let rest = &self.input[self.at..];
        match rest.windows(2).position(|pair| pair == b"*/") {
            Some(at) => {
                self.context = Context::Code;
                self.pass(at + 2);
            }
            None => self.pass(rest.len()),
        }
        None
    }

    fn keep(&mut self, bytes: usize) {
        self.statement.extend_from_slice(&self.input[self.at..self.at + bytes]);
        self.at += bytes;
    }

    /// Keeps space or a comment only inside a statement.
    fn pass(&mut self, bytes: usize) {
        if self.statement.is_empty() { self.at += bytes } else { self.keep(bytes) }
    }

    fn end_statement(&mut self, terminator_bytes: usize, vertical: bool) -> Option<Kind> {
        self.at += terminator_bytes;
        let mut text = std::mem::take(&mut self.statement);
        text.truncate(text.trim_ascii_end().len());
        (!text.is_empty()).then_some(Kind::Sql { text, vertical })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pieces(script: &str) -> Vec<Piece> {
        let (mut splitter, mut pieces) = (Splitter::default(), Vec::new());
        for line in script.split_inclusive('\n') {
            splitter.feed(line.into());
            pieces.extend(std::iter::from_fn(|| splitter.next_piece()));
        }
        pieces.extend(splitter.finish());
        pieces
    }

    fn split(script: &str) -> Vec<String> {
        let shown = |piece: Piece| match piece.kind {
            Kind::Sql { text, vertical: false } => String::from_utf8(text).unwrap(),
            Kind::Sql { text, .. } => format!("vertical {}", String::from_utf8(text).unwrap()),
            command => format!("{command:?}"),
        };
        pieces(script).into_iter().map(shown).collect()
    }

    #[test]
    fn terminators_end_statements() {
        assert_eq!(split("a; b\nc;; d"), ["a", "b\nc", "d"]);
        assert_eq!(split(r"a\G b\g c\c d\G;"), ["vertical a", "b", "vertical d"]);
    }

    #[test]
    fn quotes_hide_semicolons() {
        for statement in [r"a 'x;\';''y\G'", "a \"x;\r\n;\"", r"a `x;\`", r"a '\张;'"] {
            assert_eq!(split(&format!("{statement}; b")), [statement, "b"]);
        }
    }

    #[test]
    fn comments_hide_semicolons_and_quotes() {
        assert_eq!(split("-- it's;\na /* ;'\n */ b; # c;\n--"), ["a /* ;'\n */ b"]);
        assert_eq!(split("a 1--1; /* only */; /*!40101 b */;"), ["a 1--1", "/*!40101 b */"]);
    }

    #[test]
    fn an_unfinished_comment_goes_to_the_server_to_be_refused() {
        assert_eq!(split("/* a; b;"), ["/*"]);
    }

    #[test]
    fn a_dump_changes_the_delimiter() {
        let script = "DELIMITER ;;\r\na; b;;\r\ndelimiter $$\nc$$\nDELIMITER ;\nd;\ne\ndelimiter f";
        assert_eq!(split(script), ["a; b", "c", "d", "e\ndelimiter f"]);
    }

    #[test]
    fn commands_count_only_where_a_statement_could_start() {
        let script = "use d\nsource a b.sql; select\nexit;\nEXIT";
        assert_eq!(split(script), ["use d", "Source(\"a b.sql\")", "select\nexit", "Quit"]);
    }

    #[test]
    fn a_statement_is_known_by_its_first_line() {
        let lines = pieces("-- a\n\nb\nc; d;\n/* e\n*/ f").into_iter().map(|piece| piece.line);
        assert_eq!(lines.collect::<Vec<_>>(), [3, 4, 6]);
    }
}
