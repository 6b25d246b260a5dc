//! A statement's text without its values, under which its executions are counted together.

use std::sync::Arc;

use super::Options;
use super::lexer::{Kind, Lexer};

/// So a bulk INSERT is not read a second time to its end.
const MAX_TOKENS: usize = 4096;
const MAX_BYTES: usize = 2048;
const VALUE: &[u8] = b"?";
const VALUES: &[u8] = b"...";

/// Words are in lower case, spacing is regular and comments are gone. A value is `?`, several in a
/// row are `...`, and a parenthesised group that repeats the one before it is dropped.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Digest(Arc<[u8]>);

impl Digest {
    /// Of the first statement in `sql`.
    pub fn of(sql: &[u8], options: Options) -> Self {
        let mut lexer = Lexer::new(sql, options);
        let mut out = Writer { text: Vec::with_capacity(sql.len().min(256)), open: Vec::new() };
        let mut follows_name = false;
        for _ in 0..MAX_TOKENS {
            let token = lexer.next_token();
            match (token.kind, &sql[token.start..token.end]) {
                (Kind::End | Kind::Invalid, _) | (Kind::Symbol, b";") => return out.finish(),
                (Kind::Symbol, b"?") => out.value(),
                (Kind::Symbol, b"(") => out.open(follows_name),
                (Kind::Symbol, b")") => out.close(),
                (Kind::Symbol, tight @ (b"," | b".")) => out.text.extend_from_slice(tight),
                (Kind::Reserved, word) if word.eq_ignore_ascii_case(b"null") && out.in_list() => {
                    out.value()
                }
                (Kind::Word | Kind::Reserved, word) => out.push(word).make_ascii_lowercase(),
                (Kind::Symbol | Kind::QuotedName | Kind::UserVariable, text) => _ = out.push(text),
                (
                    Kind::String
                    | Kind::Integer
                    | Kind::Decimal
                    | Kind::Float
                    | Kind::Hex
                    | Kind::Bit,
                    _,
                ) => out.value(),
            }
            follows_name = token.kind == Kind::Word;
            if out.text.len() > MAX_BYTES {
                out.text.truncate(MAX_BYTES);
                out.push(VALUES);
                return out.finish();
            }
        }
        out.abandon_list();
        out.finish()
    }

    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }
}

struct Writer {
    text: Vec<u8>,
    /// Where each unclosed parenthesis is.
    open: Vec<usize>,
}

impl Writer {
    /// Returns the token as written, which is no more of it than can be kept.
    fn push(&mut self, token: &[u8]) -> &mut [u8] {
        let is_tight = matches!(self.text[..], [] | [.., b'(' | b'.'] | [.., b'@', b'@']);
        if !is_tight || self.text.ends_with(VALUES) {
            self.text.push(b' ');
        }
        let start = self.text.len();
        self.text.extend_from_slice(&token[..token.len().min(MAX_BYTES)]);
        &mut self.text[start..]
    }

    fn in_list(&self) -> bool {
        matches!(self.text[..], [.., b'(' | b','])
    }

    fn value(&mut self) {
        // A sign, where it cannot be a subtraction.
        match self.text[..] {
            [.., b'(', b'-'] => self.drop_last(1),
            [.., b',' | b'=' | b'<' | b'>', b' ', b'-'] => self.drop_last(2),
            _ => {}
        }
        match self.text[..] {
            [.., b'.', b'.', b'.', b','] => self.drop_last(1),
            [.., b'?', b','] => {
                self.drop_last(2);
                self.text.extend_from_slice(VALUES);
            }
            _ => _ = self.push(VALUE),
        }
    }

    fn open(&mut self, follows_name: bool) {
        match follows_name {
            true => self.text.push(b'('),
            false => _ = self.push(b"("),
        }
        self.open.push(self.text.len() - 1);
    }

    fn close(&mut self) {
        self.text.push(b')');
        let Some(start) = self.open.pop() else { return };
        let (before, group) = self.text.split_at(start);
        let rest = before.strip_suffix(b", ").and_then(|before| before.strip_suffix(group));
        // After a name, the earlier group is a call's arguments. `VALUE` is no reserved word.
        if rest.is_some_and(|rest| matches!(rest, [.., b' ' | b'(']) || rest.ends_with(b" value")) {
            self.text.truncate(start - 2);
        }
    }

    /// Ends the text so that it does not matter at which token of a row the reading stopped.
    fn abandon_list(&mut self) {
        self.text.truncate(self.open.last().copied().unwrap_or(usize::MAX));
        while matches!(self.text[..], [.., b',' | b' ']) {
            self.drop_last(1);
        }
        self.push(VALUES);
    }

    fn drop_last(&mut self, bytes: usize) {
        self.text.truncate(self.text.len() - bytes);
    }

    fn finish(self) -> Digest {
        Digest(self.text.into())
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn digest(sql: &str) -> String {
        String::from_utf8_lossy(Digest::of(sql.as_bytes(), Options::default()).as_bytes()).into()
    }

    #[test]
    fn values_spacing_and_comments_make_no_difference() {
        let cases = [
            ("SELECT  c FROM t /* x */ WHERE id=-7; select 2", "select c from t where id = ?"),
            ("select c from t where id = ?", "select c from t where id = ?"),
            ("select COUNT(*), a-1, `T`.b, @@x, @y", "select count(*), a - ?, `T`.b, @@x, @y"),
            (
                "select 1 from t where a in (-1,'b',x'00') and b",
                "select ? from t where a in (...) and b",
            ),
            ("select a is null limit 1, 2 for update", "select a is null limit ... for update"),
            ("insert t values (1,null),(-2,-3.5e1)", "insert t values (...)"),
            ("insert t values (1,now()),(2,now())", "insert t values (?, now())"),
            ("insert t value (1), (2)", "insert t value(?)"),
            ("select f(a), g(a), (a), (b)", "select f(a), g(a), (a), (b)"),
        ];
        for (sql, expected) in cases {
            assert_eq!(digest(sql), expected);
        }
    }

    #[test]
    fn a_bulk_insert_has_one_digest_wherever_it_is_cut() {
        for signs in 0..8 {
            let rows = "(-1, 2), ".repeat(signs) + &"(1, 2), ".repeat(MAX_TOKENS);
            assert_eq!(
                digest(&format!("insert t values {rows}(1, 2)")),
                "insert t values (...) ..."
            );
        }
    }

    #[test]
    fn a_digest_is_bounded() {
        assert!(digest(&format!("select `{}`", "n".repeat(100_000))).len() <= MAX_BYTES + 4);
        assert!(digest(&"select a, ".repeat(100_000)).len() <= MAX_BYTES + 4);
    }

    proptest! {
        #[test]
        fn no_string_is_kept(before in "[a(), .?=@1-]{0,24}", after in "[a(), .?=@1'-]{0,24}") {
            prop_assume!(!before.contains("--"));
            let sql = format!("{before} 'secret' {after}");
            prop_assert!(!digest(&sql).contains("secret"));
        }
    }
}
