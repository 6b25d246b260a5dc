//! Functions that make and inspect JSON documents.

use std::collections::BTreeMap;

use hashbrown::HashSet;

use super::Param::{Any, OwnText};
use super::{Args, Binding, Definition, MANY, MAX_RESULT_BYTES, returns, strict, total};
use crate::convert::{parse_json_argument, to_json, to_json_text};
use crate::json::path::{self, Path};
use crate::json::{self, Json, key_of};
use crate::{Collation, DataType, ErrorCode, LikePattern, Result, SqlError, TypeKind, Value};

pub const FUNCTIONS: &[Definition] = &[
    total("json_array", 0..=MANY, &[], json_type, array),
    total("json_object", 0..=MANY, &[], |call| paired_type(call, 0), object),
    strict("json_quote", 1..=1, &[OwnText], text_type, |args| result(args, &args.str(0).into())),
    strict("json_unquote", 1..=1, &[OwnText], text_type, |args| match args.bytes(0) {
        [b'"', .., b'"'] => {
            Ok(parse_json_argument(&args.values[0], &DataType::varchar(0), 1, "json_unquote")?
                .as_str()
                .into())
        }
        _ => Ok(args.values[0].clone()),
    }),
    strict("json_valid", 1..=1, &[], returns::boolean, |args| match &args.values[0] {
        Value::Bytes(_) if args.arg_type(0).kind == TypeKind::Json => Ok(true.into()),
        Value::Bytes(text) if !args.arg_type(0).is_binary_string() => {
            Ok(json::parse(text)?.is_ok().into())
        }
        _ => Ok(false.into()),
    }),
    strict("json_type", 1..=1, &[], text_type, |args| Ok(type_name(&document(args, 0)?).into())),
    strict(
        "json_depth",
        1..=1,
        &[],
        returns::integer,
        |args| Ok(depth(&document(args, 0)?).into()),
    ),
    strict("json_pretty", 1..=1, &[], text_type, |args| {
        let mut text = Vec::new();
        write_pretty(&document(args, 0)?, 0, &mut text);
        args.bounded(text.len(), || text)
    }),
    strict("json_extract", 2..=MANY, &[Any, OwnText], json_type, extract),
    strict("json_length", 1..=2, &[Any, OwnText], returns::integer, length),
    strict("json_keys", 1..=2, &[Any, OwnText], json_type, |args| {
        inspect(args, 1, |found| match found {
            Json::Object(members) => result(
                args,
                &json::ordered(members).into_iter().map(|(key, _)| key.as_str()).collect(),
            ),
            _ => Ok(Value::Null),
        })
    }),
    strict("json_contains", 2..=3, &[Any, Any, OwnText], returns::boolean, |args| {
        inspect(args, 2, |found| Ok(contains(found, &document(args, 1)?).into()))
    }),
    strict("json_contains_path", 3..=MANY, &[Any, OwnText], returns::boolean, contains_path),
    strict("json_overlaps", 2..=2, &[], returns::boolean, |args| {
        Ok(overlaps(document(args, 0)?, document(args, 1)?).into())
    }),
    strict("member_of", 2..=2, &[], returns::boolean, |args| {
        Ok(overlaps(Json::Array(vec![value(args, 0)?]), document(args, 1)?).into())
    }),
    total("json_search", 3..=MANY, &[Any, OwnText], json_type, search),
];

pub(super) fn json_type(_: &mut Binding) -> Result<DataType> {
    Ok(DataType::new(TypeKind::Json))
}

fn text_type(call: &mut Binding) -> Result<DataType> {
    Ok(call.text(u64::MAX)?.with_collation(Collation::Utf8mb4Bin))
}

/// For a function whose arguments come in pairs after the first `unpaired`.
pub(super) fn paired_type(call: &mut Binding, unpaired: usize) -> Result<DataType> {
    if call.args.len() % 2 != unpaired {
        let message =
            format!("Incorrect parameter count in the call to native function '{}'", call.name);
        return Err(SqlError::new(ErrorCode::WrongParamCount, message));
    }
    json_type(call)
}

pub(super) fn document(args: &Args<'_>, position: usize) -> Result<Json> {
    parse_json_argument(
        &args.values[position],
        args.arg_type(position),
        position + 1,
        args.call.name(),
    )
}

pub(super) fn value(args: &Args<'_>, position: usize) -> Result<Json> {
    to_json(&args.values[position], args.arg_type(position), args.ctx)
}

pub(super) fn path_at(args: &Args<'_>, position: usize) -> Result<Path> {
    Path::parse(&args.str(position))
}

pub(super) fn result(args: &Args<'_>, document: &Json) -> Result<Value> {
    let text = json::store(document)?;
    args.bounded(text.len(), || text)
}

fn value_text(args: &Args<'_>, position: usize) -> Result<bytes::Bytes> {
    let text = to_json_text(&args.values[position], args.arg_type(position), args.ctx)?;
    if json::text_depth(&text) < json::MAX_DEPTH { Ok(text) } else { Err(json::too_deep()) }
}

/// Arrays and objects are put together as text, which spares parsing their parts.
fn enclose<T: std::borrow::Borrow<[u8]>>(
    args: &Args<'_>,
    brackets: &[u8; 2],
    entries: &[T],
) -> Result<Value> {
    let bytes = entries.iter().map(|entry| entry.borrow().len() + 2).sum();
    args.bounded(bytes, || [&brackets[..1], &entries.join(&b", "[..]), &brackets[1..]].concat())
}

fn array(args: &Args<'_>) -> Result<Value> {
    let items = (0..args.values.len()).map(|position| value_text(args, position));
    enclose(args, b"[]", &items.collect::<Result<Vec<_>>>()?)
}

fn object(args: &Args<'_>) -> Result<Value> {
    let mut members = BTreeMap::new();
    for (position, key) in args.values.iter().enumerate().step_by(2) {
        if key.is_null() {
            return Err(SqlError::new(
                ErrorCode::JsonDocumentNullKey,
                "JSON documents may not contain NULL member names.",
            ));
        }
        let (key, mut member) =
            (key.to_text(args.arg_type(position), &args.ctx.time_zone), Vec::new());
        json::write_string(&key, &mut member);
        member.extend_from_slice(b": ");
        member.extend_from_slice(&value_text(args, position + 1)?);
        members.insert((key.len(), key), member);
    }
    enclose(args, b"{}", &members.into_values().collect::<Vec<_>>())
}

fn type_name(document: &Json) -> &'static str {
    match document {
        Json::Null => "NULL",
        Json::Bool(_) => "BOOLEAN",
        Json::Number(number) if number.is_i64() => "INTEGER",
        Json::Number(number) if number.is_u64() => "UNSIGNED INTEGER",
        Json::Number(_) => "DOUBLE",
        Json::String(_) => "STRING",
        Json::Array(_) => "ARRAY",
        Json::Object(_) => "OBJECT",
    }
}

/// A scalar or an empty container has depth 1.
fn depth(document: &Json) -> i64 {
    let children = document
        .as_array()
        .into_iter()
        .flatten()
        .chain(document.as_object().into_iter().flat_map(|members| members.values()));
    1 + children.map(depth).max().unwrap_or(0)
}

fn write_pretty(document: &Json, level: usize, out: &mut Vec<u8>) {
    let (brackets, entries): (_, Vec<_>) = match document {
        Json::Array(items) if !items.is_empty() => {
            (b"[]", items.iter().map(|item| (None, item)).collect())
        }
        Json::Object(members) if !members.is_empty() => (
            b"{}",
            json::ordered(members).into_iter().map(|(key, member)| (Some(key), member)).collect(),
        ),
        _ => return json::write(document, out),
    };
    let new_line = |level: usize, out: &mut Vec<u8>| {
        out.extend([b'\n'].into_iter().chain(std::iter::repeat_n(b' ', 2 * level)))
    };
    for (position, (key, entry)) in entries.into_iter().enumerate() {
        if out.len() > MAX_RESULT_BYTES {
            return;
        }
        out.push(if position == 0 { brackets[0] } else { b',' });
        new_line(level + 1, out);
        if let Some(key) = key {
            json::write_string(key, out);
            out.extend_from_slice(b": ");
        }
        write_pretty(entry, level + 1, out);
    }
    new_line(level, out);
    out.push(brackets[1]);
}

/// Applies `look` to the part of the first argument that the path at `position`, if there is one, names.
fn inspect(
    args: &Args<'_>,
    position: usize,
    look: impl FnOnce(&Json) -> Result<Value>,
) -> Result<Value> {
    let document = document(args, 0)?;
    if position >= args.values.len() {
        return look(&document);
    }
    path_at(args, position)?
        .single()?
        .find(&document)
        .first()
        .map_or(Ok(Value::Null), |found| look(found))
}

fn length(args: &Args<'_>) -> Result<Value> {
    if args.values.len() > 1 && path_at(args, 1)?.has_wildcard() {
        let matches = path_at(args, 1)?.find(&document(args, 0)?).len() as i64;
        return Ok((matches > 0).then_some(matches).into());
    }
    inspect(args, 1, |found| {
        let members = found.as_object().map(|members| members.len());
        Ok((found.as_array().map(Vec::len).or(members).unwrap_or(1) as i64).into())
    })
}

fn extract(args: &Args<'_>) -> Result<Value> {
    let document = document(args, 0)?;
    let paths = (1..args.values.len())
        .map(|position| path_at(args, position))
        .collect::<Result<Vec<_>>>()?;
    let wraps = paths.len() > 1 || paths.iter().any(Path::has_wildcard);
    let mut text = Vec::new();
    for found in paths.iter().flat_map(|path| path.find(&document)) {
        if !wraps {
            return result(args, found);
        } else if text.len() > MAX_RESULT_BYTES {
            break;
        } else if json::depth(found) >= json::MAX_DEPTH {
            return Err(json::too_deep());
        }
        text.extend_from_slice(if text.is_empty() { b"[" } else { b", " });
        json::write(found, &mut text);
    }
    if text.is_empty() {
        Ok(Value::Null)
    } else {
        args.bounded(text.len() + 1, || [&text[..], b"]"].concat())
    }
}

fn contains(target: &Json, candidate: &Json) -> bool {
    match (target, candidate) {
        (Json::Object(members), Json::Object(wanted)) => wanted
            .iter()
            .all(|(key, part)| members.get(key).is_some_and(|member| contains(member, part))),
        (Json::Array(items), _) => {
            let wanted =
                candidate.as_array().map_or(std::slice::from_ref(candidate), Vec::as_slice);
            let is_container = |value: &&Json| value.is_array() || value.is_object();
            let scalars: HashSet<_> =
                items.iter().filter(|item| !is_container(item)).map(key_of).collect();
            let is_within =
                |part: &Json| items.iter().filter(is_container).any(|item| contains(item, part));
            wanted.iter().all(|part| scalars.contains(&key_of(part)) || is_within(part))
        }
        _ => key_of(target) == key_of(candidate),
    }
}

fn wants_all(args: &Args<'_>) -> Result<bool> {
    match args.str(1).to_ascii_lowercase().as_str() {
        mode @ ("one" | "all") => Ok(mode == "all"),
        _ => {
            let message = format!(
                "The oneOrAll argument to {} may take these values: 'one' or 'all'.",
                args.call.name()
            );
            Err(SqlError::new(ErrorCode::JsonBadOneOrAllArg, message))
        }
    }
}

fn contains_path(args: &Args<'_>) -> Result<Value> {
    let (document, all) = (document(args, 0)?, wants_all(args)?);
    let present = (2..args.values.len())
        .map(|position| Ok(!path_at(args, position)?.find(&document).is_empty()))
        .collect::<Result<Vec<_>>>()?;
    Ok(if all { !present.contains(&false) } else { present.contains(&true) }.into())
}

fn overlaps(left: Json, right: Json) -> bool {
    if let (Json::Object(left), Json::Object(right)) = (&left, &right) {
        return left.iter().any(|(key, member)| {
            right.get(key).is_some_and(|other| key_of(member) == key_of(other))
        });
    }
    let keys: HashSet<_> = json::into_items(left).iter().map(key_of).collect();
    json::into_items(right).iter().any(|item| keys.contains(&key_of(item)))
}

/// Finds the paths of the strings that match a pattern, within chosen parts of a document.
struct Search {
    pattern: LikePattern,
    roots: HashSet<*const Json>,
    path: Vec<u8>,
    found: Vec<Json>,
    found_bytes: usize,
}

impl Search {
    fn visit(&mut self, value: &Json, within_root: bool) {
        let (within_root, path_length) =
            (within_root || self.roots.contains(&std::ptr::from_ref(value)), self.path.len());
        match value {
            Json::String(text)
                if within_root
                    && self.found_bytes <= MAX_RESULT_BYTES
                    && self.pattern.matches(text.as_bytes()) =>
            {
                self.found_bytes += path_length;
                self.found.push(String::from_utf8_lossy(&self.path).into());
            }
            Json::Array(items) => {
                for (position, item) in items.iter().enumerate() {
                    self.path.extend_from_slice(format!("[{position}]").as_bytes());
                    self.visit(item, within_root);
                    self.path.truncate(path_length);
                }
            }
            Json::Object(members) => {
                for (key, member) in json::ordered(members) {
                    path::write_member_leg(key, &mut self.path);
                    self.visit(member, within_root);
                    self.path.truncate(path_length);
                }
            }
            _ => {}
        }
    }
}

fn search(args: &Args<'_>) -> Result<Value> {
    const ESCAPE: usize = 3;
    if args.values.iter().enumerate().any(|(position, value)| position != ESCAPE && value.is_null())
    {
        return Ok(Value::Null);
    }
    let (document, all) = (document(args, 0)?, wants_all(args)?);
    let pattern = LikePattern::new(
        args.bytes(2),
        args.str(ESCAPE).chars().next().or(Some('\\')),
        Collation::Utf8mb4Bin,
    );
    let mut search = Search {
        pattern,
        roots: HashSet::new(),
        path: b"$".to_vec(),
        found: Vec::new(),
        found_bytes: 0,
    };
    for position in ESCAPE + 1..args.values.len() {
        search
            .roots
            .extend(path_at(args, position)?.find(&document).into_iter().map(std::ptr::from_ref));
    }
    search.visit(&document, args.values.len() <= ESCAPE + 1);
    match &search.found[..] {
        [] => Ok(Value::Null),
        [_, _, ..] if all => result(args, &search.found.into()),
        [first, ..] => result(args, first),
    }
}
