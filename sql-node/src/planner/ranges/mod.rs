//! Key ranges from conditions.
//!
//! The parts of a key are taken in order. While the conditions allow a part only single values,
//! each of them extends the key prefix, and the next part can narrow further. The first part that
//! gets a real interval is the last one used:
//!
//! ```text
//! KEY (a, b, c)   a IN (1, 2) AND b > 5 AND c = 0   =>   (1 5, 1 +inf], (2 5, 2 +inf]   c = 0 is left
//! ```

mod intervals;

use bytes::Bytes;
use copra_compute::codec::key::prefix_end;
use copra_compute::{DataType, EvalContext, Expr, Located, Value};

pub(super) use self::intervals::Part;
use self::intervals::{Edge, Interval, intersect_all};
use super::logical::{Scan, terms};
use super::plan::{KeyRange, Reader};
use crate::catalog::Index;

/// A further key part is not used if it would multiply the ranges to more than this.
const MAX_COMBINED_RANGES: usize = 100_000;
/// How many ranges EXPLAIN spells out.
const SHOWN_RANGES: usize = 8;

/// What some conditions make of one index.
pub(super) struct IndexRanges {
    /// Ascending and disjoint.
    pub ranges: Vec<KeyRange>,
    /// The first few ranges as text.
    shown: Vec<String>,
    /// The positions of the conditions that narrow the ranges.
    pub used: Vec<usize>,
    /// Those among them that every row in the ranges satisfies.
    pub satisfied: Vec<usize>,
    /// How many key parts are narrowed.
    parts: usize,
    /// How many leading parts have single values in each range.
    point_parts: usize,
    /// Whether one of those values is NULL, which many entries of a unique index may share.
    has_null: bool,
    /// The parts that have the same value in all ranges.
    pub fixed_parts: Vec<usize>,
}

impl IndexRanges {
    pub fn new(scan: &Scan, index: &Index, eval: &EvalContext) -> Self {
        let builder = Builder { scan, index, eval };
        let direct = builder.conjunction(&scan.filters);
        // `(a = 1 AND b = 2) OR (a = 3 AND b = 4)` says more than what it says of each part alone.
        let alternatives = scan.filters.iter().enumerate().filter(|(position, _)| {
            index.parts.len() > 1 && direct.satisfied.binary_search(position).is_err()
        });
        let split = alternatives
            .filter_map(|(position, condition)| builder.disjunction(position, condition));
        // With no other condition in use, the same number of parts can only be tighter.
        let is_better = |split: &Self| {
            split.parts > direct.parts || (split.parts == direct.parts && split.used == direct.used)
        };
        split.filter(is_better).max_by_key(|split| split.parts).unwrap_or(direct)
    }

    /// Whether each range can hold only the key that it starts at.
    pub fn are_unique_keys(&self, index: &Index) -> bool {
        index.unique && self.point_parts == index.parts.len() && !self.has_null
    }

    /// For EXPLAIN. `None` for the whole index.
    pub fn text(&self) -> Option<String> {
        let more = self.ranges.len().checked_sub(self.shown.len()).filter(|more| *more > 0);
        (self.parts > 0).then(|| {
            self.shown
                .iter()
                .cloned()
                .chain(more.map(|more| format!("and {more} more")))
                .collect::<Vec<_>>()
                .join(", ")
        })
    }
}

struct Builder<'a> {
    scan: &'a Scan,
    index: &'a Index,
    eval: &'a EvalContext,
}

impl Builder<'_> {
    fn conjunction(&self, conditions: &[Expr]) -> IndexRanges {
        let table = &self.scan.source.table;
        let mut found = IndexRanges {
            ranges: Vec::new(),
            shown: Vec::new(),
            used: Vec::new(),
            satisfied: Vec::new(),
            parts: 0,
            point_parts: 0,
            has_null: false,
            fixed_parts: Vec::new(),
        };
        let (mut narrowed, mut combinations) = (Vec::new(), 1_usize);
        for (key_part, column) in self.index.parts.iter().zip(self.scan.key_columns(self.index)) {
            let part = Part::new(table, key_part, self.eval);
            let allowed = conditions.iter().enumerate().filter_map(|(position, condition)| {
                Some((position, part.allowed(condition, column)?))
            });
            let (used, each): (Vec<_>, Vec<_>) = allowed
                .map(|(position, allowed)| ((position, allowed.exact), allowed.intervals))
                .unzip();
            let Some(intervals) = intersect_all(each) else { break };
            if found.parts > 0
                && intervals.len() > 1
                && combinations.saturating_mul(intervals.len()) > MAX_COMBINED_RANGES
            {
                break;
            }
            combinations *= intervals.len();
            found.used.extend(used.iter().map(|(position, _)| position));
            found
                .satisfied
                .extend(used.iter().filter(|(_, exact)| *exact).map(|(position, _)| position));
            let all_points = intervals.iter().all(|interval| interval.is_point);
            if all_points && intervals.len() == 1 && key_part.prefix.is_none() {
                found.fixed_parts.push(found.parts);
            }
            found.parts += 1;
            found.has_null |= intervals.iter().any(Interval::is_null);
            narrowed.push((part, intervals));
            if !all_points {
                break;
            }
            found.point_parts += 1;
        }
        found.used.sort_unstable();
        found.used.dedup();
        found.satisfied.sort_unstable();
        self.combine(&narrowed, &mut table.keyspace(self.index.id).to_vec(), "", &mut found);
        found
    }

    /// Adds a range for each combination of the parts' intervals, after the bytes in `prefix`.
    fn combine(
        &self,
        parts: &[(Part, Vec<Interval>)],
        prefix: &mut Vec<u8>,
        label: &str,
        found: &mut IndexRanges,
    ) {
        let [(part, intervals), later @ ..] = parts else {
            return found.ranges.push(prefix_range(prefix));
        };
        for interval in intervals {
            let is_shown = found.shown.len() < SHOWN_RANGES;
            if !later.is_empty() {
                let label = if is_shown {
                    format!("{label}{} ", self.edge_text(part, &interval.start, ""))
                } else {
                    String::new()
                };
                let length = prefix.len();
                prefix.extend(&interval.start.bytes);
                self.combine(later, prefix, &label, found);
                prefix.truncate(length);
                continue;
            }
            let key = |edge: &Edge| {
                Bytes::from(if edge.is_top() {
                    prefix_end(prefix)
                } else {
                    [&prefix[..], &edge.bytes].concat()
                })
            };
            found.ranges.push(KeyRange { start: key(&interval.start), end: key(&interval.end) });
            if is_shown {
                found.shown.push(self.interval_text(part, interval, label));
            }
        }
    }

    /// The union of the ranges of an OR's branches.
    fn disjunction(&self, position: usize, condition: &Expr) -> Option<IndexRanges> {
        let ("or", branches) = condition.as_call()? else { return None };
        let mut exact = true;
        let mut branches = branches.iter().map(|branch| {
            let conditions = terms(branch, "and");
            let found = self.conjunction(&conditions);
            exact &= found.satisfied.len() == conditions.len();
            found
        });
        let mut all = branches.next().filter(|first| first.parts > 0)?;
        for branch in branches {
            if branch.parts == 0 || all.ranges.len() + branch.ranges.len() > MAX_COMBINED_RANGES {
                return None;
            }
            (all.parts, all.point_parts) =
                (all.parts.max(branch.parts), all.point_parts.min(branch.point_parts));
            all.has_null |= branch.has_null;
            all.ranges.extend(branch.ranges);
            all.shown.extend(branch.shown.into_iter().take(SHOWN_RANGES - all.shown.len()));
        }
        Some(IndexRanges {
            ranges: merge(all.ranges),
            used: vec![position],
            satisfied: if exact { vec![position] } else { Vec::new() },
            fixed_parts: Vec::new(),
            ..all
        })
    }

    fn interval_text(&self, part: &Part, interval: &Interval, label: &str) -> String {
        let (low, high) = if part.is_descending() {
            (&interval.end, &interval.start)
        } else {
            (&interval.start, &interval.end)
        };
        let is_open = |edge: &Edge| matches!(&edge.bound, Some((value, false)) if !value.is_null());
        let (open, close) =
            (if is_open(low) { '(' } else { '[' }, if is_open(high) { ')' } else { ']' });
        format!(
            "{open}{label}{},{label}{}{close}",
            self.edge_text(part, low, "-inf"),
            self.edge_text(part, high, "+inf")
        )
    }

    fn edge_text(&self, part: &Part, edge: &Edge, unbounded: &str) -> String {
        match &edge.bound {
            None | Some((Value::Null, false)) => unbounded.to_owned(),
            Some((value, _)) => {
                Expr::typed_literal(value.clone(), part.ty.clone()).display(&|_| String::new())
            }
        }
    }
}

fn prefix_range(prefix: &[u8]) -> KeyRange {
    KeyRange { start: Bytes::copy_from_slice(prefix), end: prefix_end(prefix).into() }
}

fn merge(mut ranges: Vec<KeyRange>) -> Vec<KeyRange> {
    ranges.sort_unstable();
    ranges.dedup_by(|next, kept| {
        let overlaps = next.start < kept.end;
        if overlaps && next.end > kept.end {
            kept.end = next.end.clone();
        }
        overlaps
    });
    ranges
}

/// The ranges of a reader's index whose leading parts equal one of `rows`, ascending and disjoint.
///
/// They may hold more rows than that: the plan always tests the equalities again.
pub fn lookup_ranges(
    reader: &Reader,
    types: &[DataType],
    rows: impl Iterator<Item = Vec<Value>>,
    eval: &EvalContext,
) -> Vec<KeyRange> {
    let (table, index) = (&reader.source.table, reader.scanned_index());
    let parts: Vec<Part> = index.parts.iter().map(|part| Part::new(table, part, eval)).collect();
    let range = |row: Vec<Value>| {
        let mut prefix = table.keyspace(index.id).to_vec();
        for ((value, ty), part) in row.iter().zip(types).zip(&parts) {
            match part.locate(value, ty) {
                Located::Exact(value) => part.encode(&mut prefix, &value),
                Located::Null | Located::Between { .. } => return None,
                Located::Unusable => break,
            }
        }
        Some(prefix_range(&prefix))
    };
    merge(rows.filter_map(range).collect())
}
