//! The values of one key part that a condition allows, as intervals of their encodings.
//!
//! Working on encodings makes collations and descending parts need no special care: a value `v`
//! covers the bytes from `encode(v)` up to `prefix_end(encode(v))`, and all else is byte order.
//!
//! A constant that the column cannot hold is replaced by its neighbour, so on an INT column
//! `> 2.6` is `>= 3`, `= 2.4` is nothing, and `< 1e30` is everything but NULL.

use copra_compute::codec::key::{self, prefix_end};
use copra_compute::{Collation, DataType, EvalContext, Expr, Located, Value, locate};

use crate::catalog::{KeyPart, Table};
use crate::planner::logical::ColumnId;

/// Above every encoding: none is longer than this and made only of 0xff bytes.
const TOP: &[u8] = &[0xff; 40];

/// From `start` up to but not including `end`.
#[derive(Clone, Debug)]
pub struct Interval {
    pub start: Edge,
    pub end: Edge,
    /// It holds the one value that `start` encodes.
    pub is_point: bool,
}

#[derive(Clone, Debug)]
pub struct Edge {
    pub bytes: Vec<u8>,
    /// The value at the edge and whether it is included, for EXPLAIN. `None` for no bound.
    pub bound: Option<(Value, bool)>,
}

impl Interval {
    pub fn is_null(&self) -> bool {
        self.is_point && matches!(self.start.bound, Some((Value::Null, _)))
    }
}

impl Edge {
    pub fn is_top(&self) -> bool {
        self.bytes == TOP
    }
}

/// Ascending and disjoint intervals.
pub struct Allowed {
    pub intervals: Vec<Interval>,
    /// Every value in the intervals satisfies the condition, which then need not be tested.
    pub exact: bool,
}

/// One part of a key.
pub struct Part<'a> {
    pub ty: &'a DataType,
    layout: key::KeyPart,
    prefix: Option<u32>,
    eval: &'a EvalContext,
}

impl<'a> Part<'a> {
    pub fn new(table: &'a Table, part: &KeyPart, eval: &'a EvalContext) -> Self {
        let ty = &table.columns[part.column].data_type;
        Self {
            ty,
            layout: key::KeyPart { nullable: ty.nullable, descending: part.descending },
            prefix: part.prefix,
            eval,
        }
    }

    pub fn is_descending(&self) -> bool {
        self.layout.descending
    }

    pub fn locate(&self, value: &Value, ty: &DataType) -> Located {
        locate(value, ty, self.ty, self.eval)
    }

    pub fn encode(&self, out: &mut Vec<u8>, value: &Value) {
        match (value, self.prefix) {
            (Value::Bytes(text), Some(chars)) => {
                let kept = text.slice(..self.ty.collation.prefix_bytes(text, chars as usize));
                key::encode(out, &Value::Bytes(kept), self.ty, self.layout);
            }
            _ => key::encode(out, value, self.ty, self.layout),
        }
    }

    /// What `condition` allows of `column`, or `None` if it does not narrow it down.
    pub fn allowed(&self, condition: &Expr, column: ColumnId) -> Option<Allowed> {
        let is_column = |expr: &Expr| expr.as_ordered_column().is_some_and(|(id, _)| id == column);
        let intervals = match condition.as_call()? {
            ("and", terms) => return self.all_of(terms, column),
            ("or", terms) => {
                let branches: Vec<Allowed> =
                    terms.iter().map(|term| self.allowed(term, column)).collect::<Option<_>>()?;
                let exact = branches.iter().all(|branch| branch.exact);
                return Some(Allowed {
                    intervals: union(
                        branches.into_iter().flat_map(|branch| branch.intervals).collect(),
                    ),
                    exact,
                });
            }
            ("isnull", [value]) if is_column(value) => self.null(),
            ("not", [inner]) if matches!(inner.as_call(), Some(("isnull", [value])) if is_column(value)) => {
                self.between(None, None)
            }
            ("in", [value, list @ ..]) if is_column(value) => {
                let points: Vec<Vec<Interval>> =
                    list.iter().map(|item| self.compare("eq", item)).collect::<Option<_>>()?;
                union(points.into_iter().flatten().collect())
            }
            ("between", [value, low, high]) if is_column(value) => {
                intersect(&self.compare("ge", low)?, &self.compare("le", high)?)
            }
            ("like", [value, pattern, escape @ ..]) if is_column(value) => {
                return Some(Allowed {
                    intervals: vec![self.like(pattern, escape.first())?],
                    exact: false,
                });
            }
            (op, [left, right]) if is_column(left) => self.compare(op, right)?,
            (op, [left, right]) if is_column(right) => self.compare(mirrored(op), left)?,
            _ => return None,
        };
        Some(Allowed { intervals, exact: self.prefix.is_none() })
    }

    fn all_of(&self, terms: &[Expr], column: ColumnId) -> Option<Allowed> {
        let narrowing: Vec<Allowed> =
            terms.iter().filter_map(|term| self.allowed(term, column)).collect();
        let exact = narrowing.len() == terms.len() && narrowing.iter().all(|term| term.exact);
        let intervals = intersect_all(narrowing.into_iter().map(|term| term.intervals).collect())?;
        Some(Allowed { intervals, exact })
    }

    /// The values for which `value op constant` is true.
    fn compare(&self, op: &str, constant: &Expr) -> Option<Vec<Interval>> {
        let is_equality = matches!(op, "eq" | "nulleq");
        // Cutting strings to a prefix keeps equal ones equal, but need not keep their order.
        if !(is_equality || (matches!(op, "lt" | "le" | "gt" | "ge") && self.prefix.is_none())) {
            return None;
        }
        let is_lower_bound = matches!(op, "gt" | "ge");
        let bound = match self.locate(constant.as_literal()?, constant.ty()) {
            Located::Unusable => return None,
            Located::Null if op == "nulleq" => return Some(self.null()),
            Located::Null => None,
            Located::Exact(value) if is_equality => return Some(vec![self.point(value)]),
            Located::Between { .. } if is_equality => None,
            Located::Exact(value) => Some((value, matches!(op, "le" | "ge"))),
            Located::Between { below, above } => {
                if is_lower_bound { above } else { below }.map(|value| (value, true))
            }
        };
        Some(match bound {
            None => Vec::new(),
            bound if is_lower_bound => self.between(bound, None),
            bound => self.between(None, bound),
        })
    }

    fn null(&self) -> Vec<Interval> {
        if self.ty.nullable { vec![self.point(Value::Null)] } else { Vec::new() }
    }

    fn point(&self, value: Value) -> Interval {
        Interval {
            start: self.edge(value.clone(), true, true),
            end: self.edge(value, true, false),
            is_point: true,
        }
    }

    /// The values from `low` to `high`, which never include NULL.
    fn between(&self, low: Option<(Value, bool)>, high: Option<(Value, bool)>) -> Vec<Interval> {
        let low = low.or(self.ty.nullable.then_some((Value::Null, false)));
        let (start, end) = if self.layout.descending { (high, low) } else { (low, high) };
        let start = start.map_or(Edge { bytes: Vec::new(), bound: None }, |(value, included)| {
            self.edge(value, included, true)
        });
        let end = end.map_or(Edge { bytes: TOP.to_vec(), bound: None }, |(value, included)| {
            self.edge(value, included, false)
        });
        if start.bytes < end.bytes {
            vec![Interval { start, end, is_point: false }]
        } else {
            Vec::new()
        }
    }

    fn edge(&self, value: Value, included: bool, is_start: bool) -> Edge {
        let mut bytes = Vec::new();
        self.encode(&mut bytes, &value);
        Edge {
            bytes: if included == is_start { bytes } else { after(&bytes) },
            bound: Some((value, included)),
        }
    }

    /// The strings that start with the pattern's fixed prefix. In these collations, their sort keys
    /// start with the prefix's.
    fn like(&self, pattern: &Expr, escape: Option<&Expr>) -> Option<Interval> {
        let collation = self.ty.collation;
        if !self.ty.is_string()
            || pattern.ty().collation != collation
            || !(collation.is_bytewise() || collation == Collation::DEFAULT)
        {
            return None;
        }
        let escape = match escape {
            Some(escape) => escape.as_literal()?.as_bytes()?.first().copied(),
            None => Some(b'\\'),
        };
        let text = pattern.as_literal()?.as_bytes()?;
        let length = text
            .iter()
            .position(|byte| matches!(byte, b'%' | b'_') || Some(*byte) == escape)
            .unwrap_or(text.len());
        let prefix = Value::from(&text[..length]);
        let mut bytes = Vec::new();
        self.encode(&mut bytes, &prefix);
        // Without its two closing bytes, the encoding is a prefix of the longer strings' encodings.
        bytes.truncate(bytes.len() - 2);
        let end = Edge {
            bytes: after(&bytes),
            bound: Some((Value::from([&text[..length], b"%"].concat()), true)),
        };
        (length > 0).then_some(Interval {
            start: Edge { bytes, bound: Some((prefix, true)) },
            end,
            is_point: false,
        })
    }
}

/// The least bytes above everything that starts with `prefix`.
fn after(prefix: &[u8]) -> Vec<u8> {
    Some(prefix_end(prefix)).filter(|end| !end.is_empty()).unwrap_or_else(|| TOP.to_vec())
}

fn mirrored(op: &str) -> &str {
    match op {
        "lt" => "gt",
        "le" => "ge",
        "gt" => "lt",
        "ge" => "le",
        other => other,
    }
}

/// Neighbours that only touch stay apart, so that points stay points.
fn union(mut intervals: Vec<Interval>) -> Vec<Interval> {
    intervals.sort_by(|a, b| a.start.bytes.cmp(&b.start.bytes));
    intervals.dedup_by(|next, kept| {
        let overlaps = next.start.bytes < kept.end.bytes;
        if overlaps && next.end.bytes > kept.end.bytes {
            (kept.end, kept.is_point) = (next.end.clone(), false);
        }
        overlaps
    });
    intervals
}

/// What all of `sets` have in common, or `None` if there are none. Taking them in halves keeps a
/// long list from being copied once for each other condition.
pub fn intersect_all(mut sets: Vec<Vec<Interval>>) -> Option<Vec<Interval>> {
    if sets.len() <= 1 {
        return sets.pop();
    }
    let second_half = sets.split_off(sets.len() / 2);
    Some(intersect(&intersect_all(sets)?, &intersect_all(second_half)?))
}

fn intersect(mut a: &[Interval], mut b: &[Interval]) -> Vec<Interval> {
    let mut common = Vec::new();
    while let ([x, later_a @ ..], [y, later_b @ ..]) = (a, b) {
        let start = if x.start.bytes >= y.start.bytes { &x.start } else { &y.start };
        let end = if x.end.bytes <= y.end.bytes { &x.end } else { &y.end };
        if start.bytes < end.bytes {
            // No edge falls inside a value's encodings, so a point is kept whole or not at all.
            let point = [x, y].into_iter().find(|interval| interval.is_point).cloned();
            common.push(point.unwrap_or_else(|| Interval {
                start: start.clone(),
                end: end.clone(),
                is_point: false,
            }));
        }
        if x.end.bytes <= y.end.bytes { a = later_a } else { b = later_b }
    }
    common
}
