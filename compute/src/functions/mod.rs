//! Every operator and function, each declared once: its name, arity, parameters, type rule, body and maybe a kernel.

mod arithmetic;
mod bits;
mod calendar;
pub mod casts;
pub mod compare;
pub mod control;
mod date_format;
mod definition;
mod encoding;
mod interval;
mod json;
mod json_edit;
pub mod json_value;
mod math;
mod pattern;
mod rounding;
mod row_list;
pub mod session;
mod string;

use std::sync::LazyLock;

pub use definition::{Args, Binding, Body, Definition, MAX_RESULT_BYTES};
use definition::{MANY, Param, lazy, returns, rewrite, strict, total};
use hashbrown::HashMap;

static FAMILIES: &[&[Definition]] = &[
    arithmetic::FUNCTIONS,
    bits::FUNCTIONS,
    calendar::FUNCTIONS,
    compare::FUNCTIONS,
    control::FUNCTIONS,
    date_format::FUNCTIONS,
    encoding::FUNCTIONS,
    interval::FUNCTIONS,
    json::FUNCTIONS,
    json_edit::FUNCTIONS,
    math::FUNCTIONS,
    pattern::FUNCTIONS,
    rounding::FUNCTIONS,
    session::FUNCTIONS,
    string::FUNCTIONS,
];

/// Functions that only constructors insert.
static INTERNAL: &[&Definition] = &[
    &casts::CAST,
    &casts::COLLATE,
    &casts::SHOWN,
    &casts::TO_JSON,
    &casts::WIDEN,
    &casts::DATE_OR_ZERO,
    &json_value::JSON_VALUE,
    &compare::POSITION,
    &compare::BETWEEN,
    &compare::NULL_IF,
    &control::CHOOSE,
    &control::SINGLE_ROW,
    &rounding::FLOOR_DIV,
    &session::ASSIGN,
    &session::VARIABLE,
];

static BY_NAME: LazyLock<HashMap<&'static str, &'static Definition>> = LazyLock::new(|| {
    let functions = public().chain(INTERNAL.iter().copied());
    functions
        .flat_map(|function| {
            function.aliases.iter().chain([&function.name]).map(move |name| (*name, function))
        })
        .collect()
});

/// Everything that can be called by name.
pub fn public() -> impl Iterator<Item = &'static Definition> {
    FAMILIES.iter().copied().flatten()
}

/// Names are matched without regard to case.
pub fn find(name: &str) -> Option<&'static Definition> {
    BY_NAME.get(name).or_else(|| BY_NAME.get(name.to_ascii_lowercase().as_str())).copied()
}
