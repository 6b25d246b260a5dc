//! [`concat`](super::concat) over many documents in their held form, without parsing their values.
//!
//! Values are copied as text, so a result is the same however often it was stored on the way, and
//! a chain of appends takes time linear in its bytes.

use std::borrow::Cow;
use std::collections::BTreeMap;

/// An object's members as text, in the order of the held form: by the key's length and bytes.
type Members<'a> = BTreeMap<(usize, Cow<'a, [u8]>), &'a [u8]>;

pub(crate) enum Concatenation<'a> {
    Object(Members<'a>),
    /// Without its closing bracket.
    Array(Vec<u8>),
}

impl<'a> Concatenation<'a> {
    pub fn of(left: &'a [u8], right: &'a [u8]) -> Self {
        let mut joined = match left {
            [b'{', ..] if right.starts_with(b"{") => Self::Object(Members::new()),
            _ => Self::Array(vec![b'[']),
        };
        joined.push(left);
        joined.push(right);
        joined
    }

    pub fn push(&mut self, document: &'a [u8]) {
        match (&mut *self, document) {
            (Self::Object(members), [b'{', inside @ .., b'}']) => {
                members.extend(split_members(inside).map(|member| (key_of(member), member)));
            }
            (Self::Object(members), _) => {
                let mut array = vec![b'['];
                write_object(members, &mut array);
                *self = Self::Array(array);
                self.push(document);
            }
            (Self::Array(_), b"[]") => {}
            (Self::Array(array), [b'[', items @ .., b']'] | items) => {
                if array.len() > 1 {
                    array.extend_from_slice(b", ");
                }
                array.extend_from_slice(items);
            }
        }
    }

    pub fn finish(self) -> Vec<u8> {
        match self {
            Self::Object(members) => {
                let mut text = Vec::new();
                write_object(&members, &mut text);
                text
            }
            Self::Array(mut text) => {
                text.push(b']');
                text
            }
        }
    }
}

/// Documents that join to make `document`. Each has about `most_bytes`, or one larger item.
pub fn pieces(document: &[u8], most_bytes: usize) -> Vec<Vec<u8>> {
    let (open, inside, close) = match *document {
        [open @ (b'[' | b'{'), ref inside @ .., close] => (open, inside, close),
        _ => return vec![document.to_vec()],
    };
    let mut items = split_members(inside).peekable();
    // An object can have grown before it became an array's first item. No other item can.
    let grown = items.next_if(|item| item.starts_with(b"{"));
    let mut all = grown.map_or_else(Vec::new, |object| pieces(object, most_bytes));
    let mut piece = vec![open];
    for item in items {
        if piece.len() > 1 && piece.len() + item.len() > most_bytes {
            piece.push(close);
            all.push(std::mem::replace(&mut piece, vec![open]));
        }
        piece.extend_from_slice(if piece.len() > 1 { b", " } else { b"" });
        piece.extend_from_slice(item);
    }
    piece.push(close);
    all.push(piece);
    all
}

fn write_object(members: &Members, out: &mut Vec<u8>) {
    out.push(b'{');
    for (position, member) in members.values().enumerate() {
        out.extend_from_slice(if position > 0 { b", " } else { b"" });
        out.extend_from_slice(member);
    }
    out.push(b'}');
}

/// Each `"key": value` of what lies between an object's braces, or each item of an array.
fn split_members(mut rest: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        let (mut end, mut depth) = (0, 0usize);
        while let Some(byte) = rest.get(end).filter(|byte| depth > 0 || **byte != b',') {
            match byte {
                b'"' => end += string_length(&rest[end..]) - 1,
                b'[' | b'{' => depth += 1,
                b']' | b'}' => depth = depth.saturating_sub(1),
                _ => {}
            }
            end += 1;
        }
        let member = rest[..end].trim_ascii();
        rest = rest.get(end + 1..).unwrap_or_default();
        (!member.is_empty()).then_some(member)
    })
}

/// Of the string at the front of `text`, with its quotes.
fn string_length(text: &[u8]) -> usize {
    let mut end = 1;
    while let Some(byte) = text.get(end) {
        match byte {
            b'"' => return end + 1,
            b'\\' => end += 2,
            _ => end += 1,
        }
    }
    text.len()
}

fn key_of(member: &[u8]) -> (usize, Cow<'_, [u8]>) {
    let key = match &member[..string_length(member)] {
        [b'"', plain @ .., b'"'] if !plain.contains(&b'\\') => Cow::Borrowed(plain),
        escaped => serde_json::from_slice::<String>(escaped)
            .map_or(Cow::Borrowed(escaped), |key| Cow::Owned(key.into_bytes())),
    };
    (key.len(), key)
}

#[cfg(test)]
mod tests {
    use super::{Concatenation, pieces};
    use crate::json::{concat, load, store};

    #[test]
    fn an_object_that_became_a_first_item_is_cut_too() {
        let cut = pieces(br#"[{"a": 1, "b": 2}, 3, [4], {"c": 5, "d": 6}]"#, 8);
        let expected = [r#"{"a": 1}"#, r#"{"b": 2}"#, "[3, [4]]", r#"[{"c": 5, "d": 6}]"#];
        assert_eq!(cut, expected.map(str::as_bytes));
    }

    #[test]
    fn text_joins_as_documents_do() {
        let documents = [
            "[]",
            "{}",
            "null",
            "5",
            r#""a, ]""#,
            "[[1], 2.5]",
            r#"{"a": 1, "bb": {"c": [1, 2], "d": "}"}}"#,
            r#"{"a": null, "b": "x\\", "zz": 0}"#,
            r#"{"": 1, "\n": 2, "\"": 3, "é": 4, "a,": 5}"#,
        ];
        let documents = documents.map(|text| store(&load(text.as_bytes()).unwrap()).unwrap());
        for first in &documents {
            for second in &documents {
                for third in &documents {
                    let all = [first, second, third].map(|text| load(text).unwrap());
                    let expected = store(&all.into_iter().reduce(concat).unwrap()).unwrap();
                    let mut joined = Concatenation::of(first, second);
                    joined.push(third);
                    assert_eq!(joined.finish(), expected);
                    let stored = Concatenation::of(first, second).finish();
                    assert_eq!(Concatenation::of(&stored, third).finish(), expected);
                    for (whole, most_bytes) in [(first, 0), (&expected, 0), (&expected, 12)] {
                        let join = |a: Vec<u8>, b: Vec<u8>| Concatenation::of(&a, &b).finish();
                        let rejoined = pieces(whole, most_bytes).into_iter().reduce(join);
                        assert_eq!(rejoined.as_ref(), Some(whole));
                    }
                }
            }
        }
    }
}
