//! JSON paths, such as `$.items[last].name` and `$**.id`.

use hashbrown::HashSet;

use super::{Json, MAX_DEPTH, ordered, write_string};
use crate::{ErrorCode, Result, SqlError};

#[derive(Clone, Debug, PartialEq)]
pub struct Path {
    pub legs: Vec<Leg>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Leg {
    Member(String),
    Item(Index),
    AnyMember,
    AnyItem,
    Items(Index, Index),
    /// `**`: the value and everything in it.
    Descendants,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Index {
    offset: u32,
    from_last: bool,
}

impl Index {
    /// The position in an array of `len` items, which may be before its start or past its end.
    pub fn resolve(self, len: usize) -> i64 {
        if self.from_last { len as i64 - 1 - i64::from(self.offset) } else { self.offset.into() }
    }

    fn parse(text: &str) -> Option<Self> {
        let digits = |text: &str| text.trim().parse().ok().filter(|_| !text.contains('+'));
        match text.trim().strip_prefix("last").map(str::trim) {
            Some("") => Some(Self { offset: 0, from_last: true }),
            Some(rest) => Some(Self { offset: digits(rest.strip_prefix('-')?)?, from_last: true }),
            None => Some(Self { offset: digits(text)?, from_last: false }),
        }
    }
}

fn is_identifier(name: &str) -> bool {
    let starts_well = name.starts_with(|first: char| !first.is_ascii_digit());
    starts_well
        && name
            .chars()
            .all(|character| character.is_alphanumeric() || matches!(character, '_' | '$'))
}

/// Appends the leg that names an object's member.
pub fn write_member_leg(name: &str, out: &mut Vec<u8>) {
    out.push(b'.');
    if is_identifier(name) {
        out.extend_from_slice(name.as_bytes())
    } else {
        write_string(name, out)
    }
}

/// One leg, and the text after it.
fn parse_leg(text: &str) -> Option<(Leg, &str)> {
    if let Some(rest) = text.strip_prefix("**") {
        return rest.trim_start().starts_with(['.', '[']).then_some((Leg::Descendants, rest));
    }
    if let Some((inside, rest)) = text.strip_prefix('[').and_then(|rest| rest.split_once(']')) {
        let leg = match inside.split_once(" to ") {
            Some((first, last)) => Leg::Items(Index::parse(first)?, Index::parse(last)?),
            None if inside.trim() == "*" => Leg::AnyItem,
            None => Leg::Item(Index::parse(inside)?),
        };
        return Some((leg, rest));
    }
    let text = text.strip_prefix('.')?.trim_start();
    if let Some(rest) = text.strip_prefix('*') {
        return Some((Leg::AnyMember, rest));
    }
    if text.starts_with('"') {
        let mut strings = serde_json::Deserializer::from_str(text).into_iter::<String>();
        return Some((Leg::Member(strings.next()?.ok()?), &text[strings.byte_offset()..]));
    }
    let (name, rest) = text.split_at(text.find(['.', '[', '*', ' ']).unwrap_or(text.len()));
    is_identifier(name).then(|| (Leg::Member(name.to_owned()), rest))
}

impl Path {
    pub fn parse(text: &str) -> Result<Self> {
        let invalid = |position: usize| {
            let message = format!(
                "Invalid JSON path expression. The error is around character position {position}."
            );
            SqlError::new(ErrorCode::InvalidJsonPath, message)
        };
        let mut rest = text.trim().strip_prefix('$').ok_or_else(|| invalid(1))?;
        let mut legs = Vec::new();
        while !rest.is_empty() {
            let (leg, after) = parse_leg(rest.trim_start())
                .filter(|_| legs.len() < 2 * MAX_DEPTH)
                .ok_or_else(|| invalid(text.len() - rest.len() + 1))?;
            legs.push(leg);
            rest = after;
        }
        Ok(Self { legs })
    }

    pub fn has_wildcard(&self) -> bool {
        self.legs.iter().any(|leg| !matches!(leg, Leg::Member(_) | Leg::Item(_)))
    }

    /// The path, unless it could match several values.
    pub fn single(self) -> Result<Self> {
        let message = "In this situation, path expressions may not contain the * and ** tokens or an array range.";
        if self.has_wildcard() {
            Err(SqlError::new(ErrorCode::InvalidJsonPathWildcard, message))
        } else {
            Ok(self)
        }
    }

    /// Every value that the path matches, once each.
    pub fn find<'a>(&self, document: &'a Json) -> Vec<&'a Json> {
        let (mut found, may_repeat) = (vec![document], self.has_wildcard());
        for leg in &self.legs {
            let mut next = Vec::new();
            found.into_iter().for_each(|value| leg.step(value, &mut next));
            if may_repeat {
                let mut seen = HashSet::new();
                next.retain(|value| seen.insert(std::ptr::from_ref(*value)));
            }
            found = next;
        }
        found
    }
}

impl Leg {
    /// To an index, a value that is not an array is an array of itself.
    fn step<'a>(&self, value: &'a Json, out: &mut Vec<&'a Json>) {
        let items = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
        match (self, value) {
            (Self::Member(name), _) => out.extend(value.get(name)),
            (Self::Item(index), _) => out.extend(items.get(index.resolve(items.len()) as usize)),
            (Self::Items(first, last), _) => {
                let end = (last.resolve(items.len()) + 1).max(0) as usize;
                out.extend(items.iter().take(end).skip(first.resolve(items.len()).max(0) as usize));
            }
            (Self::AnyMember, Json::Object(_)) | (Self::AnyItem, Json::Array(_)) => {
                out.extend(children(value))
            }
            (Self::AnyMember | Self::AnyItem, _) => {}
            (Self::Descendants, _) => {
                out.push(value);
                children(value).into_iter().for_each(|child| self.step(child, out));
            }
        }
    }
}

fn children(value: &Json) -> Vec<&Json> {
    match value {
        Json::Array(items) => items.iter().collect(),
        Json::Object(members) => ordered(members).into_iter().map(|(_, member)| member).collect(),
        _ => Vec::new(),
    }
}

/// The one value that legs without wildcards lead to.
pub fn find_mut<'a>(document: &'a mut Json, legs: &[Leg]) -> Option<&'a mut Json> {
    legs.iter().try_fold(document, |value, leg| match (leg, value) {
        (Leg::Member(name), value) => value.get_mut(name),
        (Leg::Item(index), Json::Array(items)) => {
            let position = index.resolve(items.len());
            items.get_mut(position as usize)
        }
        (Leg::Item(index), value) => (index.resolve(1) == 0).then_some(value),
        _ => None,
    })
}
