//! Functions that change and merge JSON documents.

use super::Param::{Any, OwnText};
use super::json::{document, json_type, paired_type, path_at, result, value};
use super::{Args, Definition, MANY, strict, total};
use crate::json::path::{self, Leg};
use crate::json::{self, Json};
use crate::{ErrorCode, Result, SqlError, Value};

pub const FUNCTIONS: &[Definition] = &[
    total(
        "json_set",
        3..=MANY,
        &[],
        |call| paired_type(call, 1),
        |args| edit(args, |document, legs, new| put(document, legs, new, true, true)),
    ),
    total(
        "json_insert",
        3..=MANY,
        &[],
        |call| paired_type(call, 1),
        |args| edit(args, |document, legs, new| put(document, legs, new, true, false)),
    ),
    total(
        "json_replace",
        3..=MANY,
        &[],
        |call| paired_type(call, 1),
        |args| edit(args, |document, legs, new| put(document, legs, new, false, true)),
    ),
    total(
        "json_array_append",
        3..=MANY,
        &[],
        |call| paired_type(call, 1),
        |args| {
            edit(args, |document, legs, new| {
                if let Some(target) = path::find_mut(document, legs) {
                    *target = json::concat(target.take(), Json::Array(vec![new]));
                }
                Ok(())
            })
        },
    ),
    total(
        "json_array_insert",
        3..=MANY,
        &[],
        |call| paired_type(call, 1),
        |args| edit(args, insert_item),
    ),
    strict("json_remove", 2..=MANY, &[Any, OwnText], json_type, remove),
    total("json_merge_patch", 2..=MANY, &[], json_type, merge_patch),
    strict("json_merge_preserve", 2..=MANY, &[], json_type, |args| merge(args, preserve))
        .alias(&["json_merge"]),
    strict("jsonb_concat", 2..=2, &[], json_type, |args| merge(args, json::concat)),
];

/// Applies `change` to the first argument for each pair of a path and a value after it.
fn edit(args: &Args<'_>, change: fn(&mut Json, &[Leg], Json) -> Result<()>) -> Result<Value> {
    let path_positions = (1..args.values.len()).step_by(2);
    if args.values[0].is_null()
        || path_positions.clone().any(|position| args.values[position].is_null())
    {
        return Ok(Value::Null);
    }
    let mut document = document(args, 0)?;
    for position in path_positions {
        change(
            &mut document,
            &path_at(args, position)?.single()?.legs,
            value(args, position + 1)?,
        )?;
    }
    result(args, &document)
}

fn put(document: &mut Json, legs: &[Leg], new: Json, inserts: bool, replaces: bool) -> Result<()> {
    if let Some(old) = path::find_mut(document, legs) {
        if replaces {
            *old = new;
        }
    } else if let Some((last, parents)) = legs.split_last().filter(|_| inserts) {
        match (last, path::find_mut(document, parents)) {
            (Leg::Member(name), Some(Json::Object(members))) => {
                drop(members.insert(name.clone(), new))
            }
            (Leg::Item(index), Some(parent)) => {
                let mut items = json::into_items(parent.take());
                items.insert(if index.resolve(items.len()) < 0 { 0 } else { items.len() }, new);
                *parent = items.into();
            }
            _ => {}
        }
    }
    Ok(())
}

fn insert_item(document: &mut Json, legs: &[Leg], new: Json) -> Result<()> {
    let Some((Leg::Item(index), parents)) = legs.split_last() else {
        return Err(SqlError::new(
            ErrorCode::InvalidJsonPathArrayCell,
            "A path expression is not a path to a cell in an array.",
        ));
    };
    if let Some(Json::Array(items)) = path::find_mut(document, parents) {
        items.insert(index.resolve(items.len()).clamp(0, items.len() as i64) as usize, new);
    }
    Ok(())
}

fn remove(args: &Args<'_>) -> Result<Value> {
    let mut document = document(args, 0)?;
    for position in 1..args.values.len() {
        let path = path_at(args, position)?.single()?;
        let vacuous = || {
            SqlError::new(
                ErrorCode::JsonVacuousPath,
                "The path expression '$' is not allowed in this context.",
            )
        };
        let (last, parents) = path.legs.split_last().ok_or_else(vacuous)?;
        match (last, path::find_mut(&mut document, parents)) {
            (Leg::Member(name), Some(Json::Object(members))) => drop(members.remove(name)),
            (Leg::Item(index), Some(Json::Array(items)))
                if (index.resolve(items.len()) as usize) < items.len() =>
            {
                items.remove(index.resolve(items.len()) as usize);
            }
            _ => {}
        }
    }
    result(args, &document)
}

fn merge(args: &Args<'_>, combine: fn(Json, Json) -> Json) -> Result<Value> {
    let merged = (1..args.values.len()).try_fold(document(args, 0)?, |merged, position| {
        document(args, position).map(|next| combine(merged, next))
    });
    result(args, &merged?)
}

/// A NULL makes the result unknown, until a patch that is not an object replaces all before it.
fn merge_patch(args: &Args<'_>) -> Result<Value> {
    let mut merged = None;
    for position in 0..args.values.len() {
        let next =
            (!args.values[position].is_null()).then(|| document(args, position)).transpose()?;
        merged = match next {
            Some(next) if position > 0 && next.is_object() => merged.map(|old| patch(old, next)),
            next => next,
        };
    }
    merged.map_or(Ok(Value::Null), |merged| result(args, &merged))
}

/// RFC 7396.
fn patch(target: Json, changes: Json) -> Json {
    let Json::Object(changes) = changes else { return changes };
    let mut members =
        if let Json::Object(members) = target { members } else { serde_json::Map::new() };
    for (key, change) in changes {
        let old = members.remove(&key).unwrap_or_default();
        if !change.is_null() {
            members.insert(key, patch(old, change));
        }
    }
    members.into()
}

fn preserve(left: Json, right: Json) -> Json {
    match (left, right) {
        (Json::Object(mut members), Json::Object(others)) => {
            for (key, other) in others {
                let merged =
                    if let Some(own) = members.remove(&key) { preserve(own, other) } else { other };
                members.insert(key, merged);
            }
            members.into()
        }
        (left, right) => json::concat(left, right),
    }
}
