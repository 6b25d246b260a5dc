//! Cuts query text into tokens, on demand.
//!
//! Query text is bytes: a dump carries raw blobs inside string literals. A token is only a kind
//! and a byte range, so nothing is copied until the parser wants a value. The lexer is `Copy`,
//! which is all that looking ahead takes.

use super::Options;
use super::keywords::is_reserved;

/// `/*!NNNNN ... */` runs when its number is at most this.
const SERVER_VERSION: u32 = 80402;
/// How stored text spells the `||` of PIPES_AS_CONCAT, so that it concatenates in every mode.
pub(super) const STORED_CONCAT: &str = "||/*CONCAT*/";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    /// An unquoted name, or a keyword that may also be a name.
    Word,
    /// A keyword that cannot be a name unless it is quoted.
    Reserved,
    QuotedName,
    String,
    Integer,
    Decimal,
    Float,
    Hex,
    Bit,
    Symbol,
    /// `@name`, `@'name'` or ``@`name` ``.
    UserVariable,
    /// Text that is no token, such as an unterminated string. No rule accepts it.
    Invalid,
    End,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Token {
    pub kind: Kind,
    pub start: usize,
    pub end: usize,
}

#[derive(Clone, Copy)]
pub(super) struct Lexer<'a> {
    pub text: &'a [u8],
    pub options: Options,
    offset: usize,
    in_version_comment: bool,
    /// The last token was a name and ended at `offset`, so `.5` is a qualifier and not a number.
    after_name: bool,
    /// The last token was a qualifying dot, so even `select` or `1a` is a name.
    after_dot: bool,
}

fn is_name_byte(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'$' | 0x80..)
}

impl<'a> Lexer<'a> {
    pub fn new(text: &'a [u8], options: Options) -> Self {
        Self {
            text,
            options,
            offset: 0,
            in_version_comment: false,
            after_name: false,
            after_dot: false,
        }
    }

    pub fn next_token(&mut self) -> Token {
        let previous_end = self.offset;
        let closed = self.skip_blanks();
        let start = self.offset;
        if start != previous_end {
            self.after_name = false;
        }
        let kind = if closed { self.scan() } else { Kind::Invalid };
        self.after_dot =
            kind == Kind::Symbol && self.text[start] == b'.' && is_name_byte(self.at(0));
        self.after_name = matches!(kind, Kind::Word | Kind::QuotedName);
        Token { kind, start, end: self.offset }
    }

    /// The byte `ahead` places on, or 0 past the end.
    fn at(&self, ahead: usize) -> u8 {
        self.text.get(self.offset + ahead).copied().unwrap_or(0)
    }

    fn skip_while(&mut self, accept: impl Fn(u8) -> bool) -> usize {
        let count = self.text[self.offset..].iter().take_while(|&&byte| accept(byte)).count();
        self.offset += count;
        count
    }

    /// Skips spaces and comments. Returns false at a comment that never ends.
    fn skip_blanks(&mut self) -> bool {
        loop {
            match self.at(0) {
                b' ' | b'\t'..=b'\r' => self.offset += 1,
                b'#' => _ = self.skip_while(|byte| byte != b'\n'),
                b'-' if self.at(1) == b'-' && self.at(2) <= b' ' => {
                    _ = self.skip_while(|byte| byte != b'\n')
                }
                b'*' if self.in_version_comment && self.at(1) == b'/' => {
                    self.in_version_comment = false;
                    self.offset += 2;
                }
                b'/' if self.at(1) == b'*' => {
                    if !self.enter_version_comment() {
                        let Some(length) =
                            memchr::memmem::find(&self.text[self.offset + 2..], b"*/")
                        else {
                            return false;
                        };
                        self.offset += length + 4;
                    }
                }
                _ => return !(self.in_version_comment && self.offset == self.text.len()),
            }
        }
    }

    fn enter_version_comment(&mut self) -> bool {
        if self.at(2) != b'!' {
            return false;
        }
        let rest = &self.text[self.offset + 3..];
        let digits = match rest.iter().take(6).take_while(|byte| byte.is_ascii_digit()).count() {
            6 if rest.get(6).is_some_and(u8::is_ascii_whitespace) => 6,
            5 | 6 => 5,
            _ => 0,
        };
        let version =
            rest[..digits].iter().fold(0, |number, digit| number * 10 + u32::from(digit - b'0'));
        if version > SERVER_VERSION {
            return false;
        }
        self.offset += 3 + digits;
        self.in_version_comment = true;
        true
    }

    fn scan(&mut self) -> Kind {
        if self.offset == self.text.len() {
            return Kind::End;
        }
        if self.after_dot {
            self.skip_while(is_name_byte);
            return Kind::Word;
        }
        match (self.at(0), self.at(1)) {
            (b'0'..=b'9', _) => self.number(),
            (b'.', b'0'..=b'9') if !self.after_name => self.number(),
            (b'\'' | b'"' | b'`', _) => self.quoted(),
            (b'x' | b'X', b'\'') => self.quoted_digits(Kind::Hex),
            (b'b' | b'B', b'\'') => self.quoted_digits(Kind::Bit),
            (b'n' | b'N', b'\'') => {
                self.offset += 1;
                self.quoted()
            }
            (b'@', b'\'' | b'"' | b'`') => {
                self.offset += 1;
                if self.quoted() == Kind::Invalid { Kind::Invalid } else { Kind::UserVariable }
            }
            (b'@', next) if is_name_byte(next) || next == b'.' => {
                self.offset += 1;
                self.skip_while(|byte| is_name_byte(byte) || byte == b'.');
                Kind::UserVariable
            }
            (byte, _) if is_name_byte(byte) => self.word(),
            _ => self.symbol(),
        }
    }

    fn word(&mut self) -> Kind {
        let start = self.offset;
        self.skip_while(is_name_byte);
        let word = &self.text[start..self.offset];
        let qualifies = self.at(0) == b'.' && is_name_byte(self.at(1));
        if word[0] == b'$' && word[1..].contains(&b'$') {
            // MySQL keeps `$tag$` for dollar quoting, and its shell probes for that with `select $$`.
            Kind::Invalid
        } else if is_reserved(word) && !qualifies {
            Kind::Reserved
        } else {
            Kind::Word
        }
    }

    /// A number, or a name that starts with digits, such as `1st`.
    fn number(&mut self) -> Kind {
        let start = self.offset;
        if let (b'0', prefix @ (b'x' | b'b')) = (self.at(0), self.at(1)) {
            let kind = if prefix == b'x' { Kind::Hex } else { Kind::Bit };
            self.offset += 2;
            if self.skip_while(|byte| is_digit_of(kind, byte)) > 0 && !is_name_byte(self.at(0)) {
                return kind;
            }
            self.offset = start;
            return self.word();
        }
        let mut kind = Kind::Integer;
        self.skip_while(|byte| byte.is_ascii_digit());
        if self.at(0) == b'.' {
            kind = Kind::Decimal;
            self.offset += 1;
            self.skip_while(|byte| byte.is_ascii_digit());
        }
        let sign = usize::from(matches!(self.at(1), b'+' | b'-'));
        if matches!(self.at(0), b'e' | b'E') && self.at(1 + sign).is_ascii_digit() {
            self.offset += 1 + sign;
            self.skip_while(|byte| byte.is_ascii_digit());
            return Kind::Float;
        }
        if kind == Kind::Integer && is_name_byte(self.at(0)) {
            self.offset = start;
            return self.word();
        }
        kind
    }

    fn quoted_digits(&mut self, kind: Kind) -> Kind {
        self.offset += 2;
        let digits = self.skip_while(|byte| is_digit_of(kind, byte));
        if self.at(0) != b'\'' || (kind == Kind::Hex && digits % 2 == 1) {
            return Kind::Invalid;
        }
        self.offset += 1;
        kind
    }

    /// The byte that escapes the next one between these quotes. Doubling a quote always works.
    fn escape_for(&self, quote: u8) -> u8 {
        if self.quotes_a_name(quote) || self.options.no_backslash_escapes { quote } else { b'\\' }
    }

    fn quotes_a_name(&self, quote: u8) -> bool {
        quote == b'`' || (quote == b'"' && self.options.ansi_quotes)
    }

    fn quoted(&mut self) -> Kind {
        let quote = self.at(0);
        let escape = self.escape_for(quote);
        self.offset += 1;
        while let Some(length) =
            self.text.get(self.offset..).and_then(|rest| memchr::memchr2(quote, escape, rest))
        {
            self.offset += length;
            if self.at(0) == quote && self.at(1) != quote {
                self.offset += 1;
                return if self.quotes_a_name(quote) { Kind::QuotedName } else { Kind::String };
            }
            self.offset += 2;
        }
        self.offset = self.text.len();
        Kind::Invalid
    }

    fn symbol(&mut self) -> Kind {
        self.offset += match &self.text[self.offset..] {
            rest @ [b'|', ..] if rest.starts_with(STORED_CONCAT.as_bytes()) => STORED_CONCAT.len(),
            [b'<', b'=', b'>', ..] | [b'-', b'>', b'>', ..] => 3,
            [b'<', b'=' | b'>' | b'<', ..]
            | [b'>', b'=' | b'>', ..]
            | [b'!' | b':', b'=', ..]
            | [b'-', b'>', ..]
            | [b':', b':', ..]
            | [b'|', b'|', ..]
            | [b'&', b'&', ..]
            | [b'@', b'@', ..] => 2,
            _ => 1,
        };
        Kind::Symbol
    }

    /// The content of a quoted token: `text` runs from its opening to its closing quote.
    pub fn unquote(&self, text: &[u8]) -> Vec<u8> {
        let quote = text[0];
        let escape = self.escape_for(quote);
        let mut rest = &text[1..text.len() - 1];
        let mut content = Vec::with_capacity(rest.len());
        while let Some(at) = memchr::memchr2(quote, escape, rest) {
            content.extend_from_slice(&rest[..at]);
            match rest[at + 1] {
                b'0' => content.push(0),
                b'b' => content.push(8),
                b'n' => content.push(b'\n'),
                b'r' => content.push(b'\r'),
                b't' => content.push(b'\t'),
                b'Z' => content.push(26),
                // These keep their backslash, for LIKE to see.
                wildcard @ (b'%' | b'_') => content.extend([b'\\', wildcard]),
                other => content.push(other),
            }
            rest = &rest[at + 2..];
        }
        content.extend_from_slice(rest);
        content
    }
}

fn is_digit_of(kind: Kind, byte: u8) -> bool {
    if kind == Kind::Hex { byte.is_ascii_hexdigit() } else { matches!(byte, b'0' | b'1') }
}

/// The bytes of a hex or bit token. Digits fill the bytes from the right.
pub(super) fn digits_to_bytes(kind: Kind, token: &[u8]) -> Vec<u8> {
    let digits = token[2..].strip_suffix(b"'").unwrap_or(&token[2..]);
    let (radix, per_byte) = if kind == Kind::Hex { (16, 2) } else { (2, 8) };
    let byte = |chunk: &[u8]| {
        chunk
            .iter()
            .filter_map(|&digit| char::from(digit).to_digit(radix))
            .fold(0, |sum, digit| sum * radix + digit)
    };
    digits.rchunks(per_byte).rev().map(|chunk| byte(chunk) as u8).collect()
}
