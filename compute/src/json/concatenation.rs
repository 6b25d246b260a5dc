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

fn write_object(members: &Members, out: &mut Vec<u8>) {
    out.push(b'{');
    for (position, member) in members.values().enumerate() {
        out.extend_from_slice(if position > 0 { b", " } else { b"" });
        out.extend_from_slice(member);
    }
    out.push(b'}');
}

/// Each `"key": value` of what lies between an object's braces.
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
    use super::Concatenation;
    use crate::json::{concat, load, store};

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
                }
            }
        }
    }
}
