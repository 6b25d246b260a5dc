//! Keeps passwords out of the statement text that errors and the process list show.
//!
//! This looks at words and not at tokens, so that it also finds a password in a statement that
//! does not parse, or in the string of a PREPARE.

use std::ops::Range;

/// Anything after one of these may be a password.
const OPENINGS: [(&str, &str); 5] = [
    ("CREATE", "USER"),
    ("ALTER", "USER"),
    ("SET", "PASSWORD"),
    ("IDENTIFIED", "BY"),
    ("IDENTIFIED", "WITH"),
];

/// How far before a quoted part a password can have been announced.
const LOOK_BACK_BYTES: usize = 4096;

/// The offset from which `text` must not be shown.
fn password_start(text: &[u8]) -> Option<usize> {
    let is = |word: &[u8], name: &str| word.eq_ignore_ascii_case(name.as_bytes());
    // A comment's own words may stand between the two of an opening.
    let (mut previous, mut before_comment, mut offset) = (&[][..], &[][..], 0);
    for mut word in text.split(|byte| !byte.is_ascii_alphabetic()) {
        // In a string, a driver writes white space as an escape.
        if let ([.., b'\\'], [b'n' | b'r' | b't', rest @ ..]) = (&text[..offset], word) {
            (word, offset) = (rest, offset + 1);
        }
        let follows = |first: &str| is(previous, first) || is(before_comment, first);
        if OPENINGS.iter().any(|(first, second)| follows(first) && is(word, second)) {
            return Some(offset + word.len());
        }
        if !word.is_empty() {
            previous = word;
        }
        if matches!(text[offset + word.len()..], [b'#', ..] | [b'/', b'*', ..] | [b'-', b'-', ..])
            && OPENINGS.iter().any(|(first, _)| is(previous, first))
        {
            before_comment = previous;
        }
        offset += word.len() + 1;
    }
    None
}

pub fn may_hold_password(text: &[u8]) -> bool {
    password_start(text).is_some()
}

pub fn without_passwords(text: &[u8]) -> String {
    quote_without_passwords(text, 0..text.len())
}

/// A part of `text`, as far as it can be shown.
pub fn quote_without_passwords(text: &[u8], part: Range<usize>) -> String {
    let from = part.start.saturating_sub(LOOK_BACK_BYTES);
    match password_start(&text[from..part.end]).map(|start| from + start) {
        None => String::from_utf8_lossy(&text[part]).into_owned(),
        Some(start) if start <= part.start => "<secret>".to_owned(),
        Some(start) => format!("{} <secret>", String::from_utf8_lossy(&text[part.start..start])),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_statement_is_cut_where_a_password_could_begin() {
        let cases = [
            ("create\n user u identified by 'pw'", "create\n user <secret>"),
            ("SET/**/PASSWORD='pw'", "SET/**/PASSWORD <secret>"),
            ("set /* a */ -- b\n password='pw'", "set /* a */ -- b\n password <secret>"),
            ("creat user u identified by'pw'", "creat user u identified by <secret>"),
            (
                "prepare s from 'alter user u identified by ''pw'''",
                "prepare s from 'alter user <secret>",
            ),
            (r"set @s = '\nalter user u\nidentified by pw'", r"set @s = '\nalter user <secret>"),
            (r"set @s = 'set\r\n\tpassword = pw'", r"set @s = 'set\r\n\tpassword <secret>"),
            ("select user, password from identified", "select user, password from identified"),
        ];
        for (text, shown) in cases {
            assert_eq!(without_passwords(text.as_bytes()), shown);
        }
    }
}
