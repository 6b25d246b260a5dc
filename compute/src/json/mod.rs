//! JSON documents.
//!
//! A JSON value is held as the text that MySQL would print for it: keys by length and then by bytes, no duplicate
//! keys, and a space after each `,` and `:`. So sending one is a copy, and functions parse it when they need to.

mod concatenation;
pub(crate) mod path;
pub mod table;

use std::cmp::Ordering;

pub use serde_json::Value as Json;
use serde_json::{Map, Number};

pub(crate) use self::concatenation::Concatenation;
pub use self::concatenation::pieces;
use crate::codec::key::{ordered_bits, terminate};
use crate::{ErrorCode, Result, SqlError, write_double};

/// The deepest nesting of arrays and objects.
pub const MAX_DEPTH: usize = 100;

/// Why text is not JSON, and the byte at which that showed.
#[derive(Debug)]
pub struct Invalid {
    pub reason: &'static str,
    pub position: usize,
}

/// The outer error is a document that is too deep.
pub fn parse(text: &[u8]) -> Result<Result<Json, Invalid>> {
    match serde_json::from_slice(text) {
        Ok(document) if depth(&document) > MAX_DEPTH => Err(too_deep()),
        Ok(document) => Ok(Ok(document)),
        Err(error) if error.to_string().starts_with("recursion limit") => Err(too_deep()),
        Err(error) => {
            let lines =
                text.split_inclusive(|byte| *byte == b'\n').take(error.line().saturating_sub(1));
            let position = lines.map(<[u8]>::len).sum::<usize>()
                + error.column().saturating_sub(usize::from(!error.is_eof()));
            let reason = if text.trim_ascii().is_empty() {
                "The document is empty."
            } else {
                "Invalid value."
            };
            Ok(Err(Invalid { reason, position }))
        }
    }
}

/// Parses the held form of a JSON value.
pub fn load(text: &[u8]) -> Result<Json> {
    serde_json::from_slice(text).map_err(SqlError::internal)
}

/// The held form of a document.
pub fn store(document: &Json) -> Result<Vec<u8>> {
    if depth(document) > MAX_DEPTH {
        return Err(too_deep());
    }
    let mut text = Vec::new();
    write(document, &mut text);
    Ok(text)
}

pub(crate) fn too_deep() -> SqlError {
    SqlError::new(ErrorCode::JsonDocumentTooDeep, "The JSON document exceeds the maximum depth.")
}

/// How many arrays and objects enclose the deepest value.
pub(crate) fn depth(document: &Json) -> usize {
    match document {
        Json::Array(items) => 1 + items.iter().map(depth).max().unwrap_or(0),
        Json::Object(members) => 1 + members.values().map(depth).max().unwrap_or(0),
        _ => 0,
    }
}

/// [`depth`] of a document in its held form.
pub(crate) fn text_depth(text: &[u8]) -> usize {
    let (mut bytes, mut in_string, mut depth, mut deepest) = (text.iter(), false, 0usize, 0);
    while let Some(byte) = bytes.next() {
        match byte {
            b'\\' => _ = bytes.next(),
            b'"' => in_string = !in_string,
            b'[' | b'{' if !in_string => depth += 1,
            b']' | b'}' if !in_string => depth = depth.saturating_sub(1),
            _ => {}
        }
        deepest = deepest.max(depth);
    }
    deepest
}

/// An object's members in MySQL's order.
pub(crate) fn ordered(members: &Map<String, Json>) -> Vec<(&String, &Json)> {
    let mut ordered: Vec<_> = members.iter().collect();
    ordered.sort_by_key(|(key, _)| (key.len(), *key));
    ordered
}

pub(crate) fn write_string(text: &str, out: &mut Vec<u8>) {
    serde_json::to_writer(out, text).expect("writing to a vector succeeds");
}

pub(crate) fn write(document: &Json, out: &mut Vec<u8>) {
    match document {
        Json::String(text) => write_string(text, out),
        Json::Number(number) if number.is_f64() => {
            let start = out.len();
            write_double(number.as_f64().unwrap_or_default(), out);
            if !out[start..].iter().any(|byte| matches!(byte, b'.' | b'e')) {
                out.extend_from_slice(b".0");
            }
        }
        Json::Array(items) => {
            out.push(b'[');
            for (position, item) in items.iter().enumerate() {
                out.extend_from_slice(if position > 0 { b", " } else { b"" });
                write(item, out);
            }
            out.push(b']');
        }
        Json::Object(members) => {
            out.push(b'{');
            for (position, (key, value)) in ordered(members).into_iter().enumerate() {
                out.extend_from_slice(if position > 0 { b", " } else { b"" });
                write_string(key, out);
                out.extend_from_slice(b": ");
                write(value, out);
            }
            out.push(b'}');
        }
        scalar => out.extend_from_slice(scalar.to_string().as_bytes()),
    }
}

/// PostgreSQL's `jsonb_concat`: two objects merge one level deep, and anything else joins as arrays.
pub fn concat(left: Json, right: Json) -> Json {
    match (left, right) {
        (Json::Object(mut left), Json::Object(right)) => {
            left.extend(right);
            Json::Object(left)
        }
        (left, right) => {
            let mut items = into_items(left);
            items.extend(into_items(right));
            Json::Array(items)
        }
    }
}

/// An array's items, or anything else as the only item.
pub(crate) fn into_items(document: Json) -> Vec<Json> {
    match document {
        Json::Array(items) => items,
        other => vec![other],
    }
}

/// Appends bytes that sort as MySQL sorts JSON: null, numbers, strings, objects, arrays, booleans.
pub(crate) fn sort_key(text: &[u8], out: &mut Vec<u8>) {
    write_key(&load(text).unwrap_or_default(), out);
}

pub(crate) fn compare_texts(left: &[u8], right: &[u8]) -> Ordering {
    key_of(&load(left).unwrap_or_default()).cmp(&key_of(&load(right).unwrap_or_default()))
}

/// Equal exactly when the documents are, with `1` equal to `1.0`.
pub(crate) fn key_of(document: &Json) -> Vec<u8> {
    let mut key = Vec::new();
    write_key(document, &mut key);
    key
}

fn write_key(document: &Json, out: &mut Vec<u8>) {
    let write_text = |text: &str, out: &mut Vec<u8>| {
        out.push(3);
        let start = out.len();
        out.extend_from_slice(text.as_bytes());
        terminate(out, start);
    };
    match document {
        Json::Null => out.push(1),
        Json::Number(number) => write_number_key(number, out),
        Json::String(text) => write_text(text, out),
        Json::Object(members) => {
            out.push(4);
            for (key, value) in ordered(members) {
                write_text(key, out);
                write_key(value, out);
            }
            out.push(0);
        }
        Json::Array(items) => {
            out.push(5);
            items.iter().for_each(|item| write_key(item, out));
            out.push(0);
        }
        Json::Bool(truth) => out.push(6 + u8::from(*truth)),
    }
}

/// The nearest double, and then how far a large integer is from it.
fn write_number_key(number: &Number, out: &mut Vec<u8>) {
    let nearest = number.as_f64().unwrap_or_default();
    let excess = number.as_i128().map_or(0, |exact| exact - nearest as i128) as i16;
    out.push(2);
    out.extend_from_slice(&ordered_bits(nearest).to_be_bytes());
    out.extend_from_slice(&(excess ^ i16::MIN).to_be_bytes());
}
