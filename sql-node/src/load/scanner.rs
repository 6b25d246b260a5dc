//! Cuts text into lines and fields by MySQL's rules, which are not quite those of CSV.
//!
//! A quote opens a field only as its first byte, and closes it only just before a terminator. The
//! escape character works inside and outside quotes. The end of the text ends everything.

use bytes::Bytes;
use copra_compute::{Collation, Value};

use super::syntax::Layout;

/// How the rows of one file are written.
pub struct Grammar {
    pub layout: Layout,
    pub charset: Collation,
    /// How many fields a row should have.
    width: usize,
    /// The bytes that may be more than plain text.
    is_special: [bool; 256],
}

impl Grammar {
    pub fn new(layout: Layout, charset: Collation, width: usize) -> Self {
        let mut is_special = [false; 256];
        let first = |marker: &[u8]| marker.first().copied();
        let specials =
            [first(&layout.field_end), first(&layout.line_end), layout.quote, layout.escape];
        for byte in specials.into_iter().flatten() {
            is_special[usize::from(byte)] = true;
        }
        Self { layout, charset, width, is_special }
    }
}

/// What came after a field.
#[derive(Clone, Copy, PartialEq)]
enum End {
    Field,
    Line,
}

pub struct Scanner<'a> {
    pub grammar: &'a Grammar,
    pub text: &'a Bytes,
    pub at: usize,
}

impl Scanner<'_> {
    /// A short line gives fewer fields than the width, and a long one gives one more.
    pub fn row(&mut self) -> Vec<Value> {
        let width = self.grammar.width;
        let mut row = Vec::with_capacity(width);
        while row.len() < width && self.at < self.text.len() {
            let (value, end) = self.field();
            row.push(value);
            if end == End::Line {
                return row;
            }
        }
        if !self.grammar.layout.line_end.is_empty() && self.skip_line() {
            row.push(Value::Null);
        }
        row
    }

    /// Pays no regard to quotes. Returns whether the line held anything more.
    pub fn skip_line(&mut self) -> bool {
        let (layout, start) = (&self.grammar.layout, self.at);
        while let Some(&byte) = self.text.get(self.at) {
            let end = self.at;
            if Some(byte) == layout.escape {
                self.at = self.text.len().min(self.at + 2);
            } else if self.eat(&layout.line_end) {
                return end > start;
            } else {
                self.at += 1;
            }
        }
        // MySQL says nothing of the rest of a last line that has no terminator. A lost value should.
        self.at > start
    }

    fn field(&mut self) -> (Value, End) {
        let (Grammar { layout, is_special, .. }, text) = (self.grammar, self.text);
        let start = self.at;
        let quote = layout.quote.filter(|&quote| text[start] == quote);
        self.at += usize::from(quote.is_some());
        // The field is `unescaped` and then the text from `plain` on, so most are never copied.
        let (mut unescaped, mut plain) = (Vec::new(), start);
        let mut has_null_escape = false;
        let (stop, end, is_quoted) = loop {
            let rest = &text[self.at..];
            let Some(skipped) = rest.iter().position(|&byte| is_special[usize::from(byte)]) else {
                self.at = text.len();
                break (self.at, End::Line, false);
            };
            let here = self.at + skipped;
            self.at = here;
            let (byte, next) = (Some(text[here]), text.get(here + 1).copied());
            let escaped = match next {
                Some(next) if byte == layout.escape && layout.escape != layout.quote => {
                    has_null_escape |= next == b'N';
                    Some(unescape(next))
                }
                _ if next == byte && (byte == layout.escape || byte == quote) => next,
                _ => None,
            };
            if let Some(escaped) = escaped {
                unescaped.extend_from_slice(&text[plain..here]);
                unescaped.push(escaped);
                self.at += 2;
                plain = self.at;
            } else if quote.is_some() {
                self.at += 1;
                if let Some(end) = (byte == quote).then(|| self.terminator()).flatten() {
                    break (here, end, true);
                }
            } else if let Some(end) = self.terminator() {
                break (here, end, false);
            } else {
                self.at += 1;
            }
        };
        let opening_quote = usize::from(is_quoted);
        let field = if unescaped.is_empty() {
            text.slice(start + opening_quote..stop)
        } else {
            unescaped.extend_from_slice(&text[plain..stop]);
            Bytes::from(unescaped).slice(opening_quote..)
        };
        let is_null_word = layout.quote.is_some() && !is_quoted && field == "NULL";
        let is_null = is_null_word || has_null_escape && field.len() == 1;
        (if is_null { Value::Null } else { Value::Bytes(self.decode(field)) }, end)
    }

    fn decode(&self, field: Bytes) -> Bytes {
        match self.grammar.charset.decode(&field) {
            std::borrow::Cow::Owned(text) => text.into(),
            std::borrow::Cow::Borrowed(_) => field,
        }
    }

    fn terminator(&mut self) -> Option<End> {
        let layout = &self.grammar.layout;
        if self.at == self.text.len() || self.eat(&layout.line_end) {
            Some(End::Line)
        } else {
            self.eat(&layout.field_end).then_some(End::Field)
        }
    }

    fn eat(&mut self, marker: &[u8]) -> bool {
        let found = match marker {
            [] => false,
            [byte] => self.text.get(self.at) == Some(byte),
            _ => self.text[self.at..].starts_with(marker),
        };
        self.at += if found { marker.len() } else { 0 };
        found
    }
}

fn unescape(byte: u8) -> u8 {
    match byte {
        b'0' => 0,
        b'b' => 8,
        b'n' => b'\n',
        b'r' => b'\r',
        b't' => b'\t',
        b'Z' => 26,
        other => other,
    }
}
