//! How many rows to expect: from a table's statistics, or without them from fixed guesses.
//!
//! Conditions on different columns are taken to be independent. In a join, each value on the side
//! with fewer distinct values is taken to occur on the other, as with a foreign key.

use std::collections::BTreeMap;
use std::sync::Arc;

use copra_compute::operators::JoinKind;
use copra_compute::{EvalContext, Expr, Located, Value, locate};
use foldhash::HashMap;

use super::logical::{ColumnId, Join, Node, Op, Scan, as_equality};
use crate::catalog::{ColumnStatistics, Statistics, Table};

/// The rows of a table that has no statistics.
const PSEUDO_ROWS: f64 = 10_000.0;
/// The rows that share a value of an indexed column, when that is not known.
const PSEUDO_ROWS_PER_KEY: f64 = 10.0;
/// The distinct values of any other column, when they are not known.
const PSEUDO_DISTINCT: f64 = 200.0;
/// The share of rows that pass an unknown test, or lie on one side of a value.
const PSEUDO_SHARE: f64 = 1.0 / 3.0;
/// The share of rows between two values.
const PSEUDO_RANGE_SHARE: f64 = 1.0 / 40.0;
const PSEUDO_LIKE_SHARE: f64 = 0.1;
/// Keeps the product of many tables finite.
const MAX_ROWS: f64 = 1e30;

pub struct Estimator<'a> {
    /// By the id of their first column.
    tables: BTreeMap<ColumnId, TableFacts>,
    /// Columns that are copies of others.
    origins: HashMap<ColumnId, ColumnId>,
    eval: &'a EvalContext,
}

struct TableFacts {
    table: Arc<Table>,
    statistics: Option<Arc<Statistics>>,
    rows: f64,
}

/// A stored column.
#[derive(Clone, Copy)]
struct ColumnFacts<'a> {
    of: &'a TableFacts,
    first: ColumnId,
    position: usize,
}

/// The shares of a column's rows that lie above its lower bound and below its upper one.
#[derive(Clone, Copy, Default)]
struct Bounds {
    lower: Option<Option<f64>>,
    upper: Option<Option<f64>>,
}

pub fn table_rows(scan: &Scan) -> f64 {
    scan.statistics.as_ref().map_or(PSEUDO_ROWS, |statistics| statistics.rows.max(1) as f64)
}

impl<'a> Estimator<'a> {
    pub fn new(root: &Node, eval: &'a EvalContext) -> Self {
        let mut estimator = Self { tables: BTreeMap::new(), origins: HashMap::default(), eval };
        root.walk(&mut |node| match &node.op {
            Op::Scan(scan) => {
                let facts = TableFacts {
                    table: scan.source.table.clone(),
                    statistics: scan.statistics.clone(),
                    rows: table_rows(scan),
                };
                estimator.tables.insert(scan.first, facts);
            }
            Op::Project(items) | Op::Aggregate { keys: items, .. } => {
                let copies = items.iter().filter_map(|(id, expr)| {
                    Some((*id, expr.as_column().filter(|source| source < id)?))
                });
                estimator.origins.extend(copies);
            }
            _ => {}
        });
        estimator
    }

    pub fn rows(&self, node: &Node) -> f64 {
        let inputs: Vec<f64> = node.inputs.iter().map(|input| self.rows(input)).collect();
        self.output_rows(&node.op, &inputs)
    }

    /// The rows of an operator, given those of its inputs.
    pub fn output_rows(&self, op: &Op, inputs: &[f64]) -> f64 {
        let rows = match op {
            Op::Values { rows, .. } => return rows.len() as f64,
            Op::Scan(scan) => table_rows(scan) * self.selectivity(&scan.filters),
            Op::Filter(conditions) => inputs[0] * self.selectivity(conditions),
            Op::Project(_) | Op::Window(_) | Op::Sort(_) | Op::Lock(_) => inputs[0],
            Op::Expand { copies, .. } => inputs[0] * copies.len() as f64,
            Op::Aggregate { keys, .. } => {
                let distinct = |key: &Expr| {
                    self.column(key).map_or(PSEUDO_DISTINCT, ColumnFacts::distinct_or_guess)
                };
                keys.iter().map(|(_, key)| distinct(key)).product::<f64>().min(inputs[0])
            }
            // The offset says more about the input than a guess at its size does.
            Op::Limit { count, .. } => inputs[0].min(*count as f64),
            Op::Join(join) => self.join_rows(join, inputs[0], inputs[1]),
            Op::Union { .. } => inputs.iter().sum(),
            Op::RecursiveUnion { .. } => inputs[0] + inputs[1] * PSEUDO_ROWS_PER_KEY,
            Op::WorkingTable { .. } | Op::JsonTable { .. } => PSEUDO_ROWS_PER_KEY,
        };
        rows.clamp(1.0, MAX_ROWS)
    }

    fn join_rows(&self, join: &Join, left: f64, right: f64) -> f64 {
        let pairs = self.inner_join_rows(
            left,
            right,
            join.conditions.iter().chain(&join.membership).collect(),
        );
        match join.kind {
            JoinKind::Inner => pairs,
            JoinKind::LeftOuter => pairs.max(left),
            JoinKind::Semi => pairs.min(left),
            JoinKind::Anti => (left - pairs).max(left * PSEUDO_SHARE),
            JoinKind::Scalar | JoinKind::Mark => left,
        }
    }

    pub fn inner_join_rows(&self, left: f64, right: f64, conditions: Vec<&Expr>) -> f64 {
        let mut rows = left * right;
        // The parts of a composite key are far from independent, so each pair of tables counts once.
        let mut keys: BTreeMap<(ColumnId, ColumnId), (f64, f64)> = BTreeMap::new();
        for condition in conditions {
            match as_equality(condition).map(|(a, b)| (self.column(a), self.column(b))) {
                Some((Some(a), Some(b))) => {
                    let smaller_table = a.of.rows.min(b.of.rows);
                    let known =
                        [a, b].into_iter().filter_map(ColumnFacts::distinct).reduce(f64::max);
                    let distinct = known.unwrap_or(smaller_table / PSEUDO_ROWS_PER_KEY).max(1.0);
                    let (product, most) = keys
                        .entry((a.first.min(b.first), a.first.max(b.first)))
                        .or_insert((1.0, smaller_table));
                    (*product, *most) = (*product * distinct, most.max(distinct));
                }
                Some(_) => rows /= left.max(right).max(1.0),
                None => rows *= self.share(condition),
            }
        }
        keys.into_values()
            .fold(rows, |rows, (product, most)| rows / product.min(most))
            .clamp(1.0, MAX_ROWS)
    }

    /// The share of rows for which all of `conditions` are true.
    pub fn selectivity<'e>(&self, conditions: impl IntoIterator<Item = &'e Expr>) -> f64 {
        let mut share = 1.0;
        let mut bounded: BTreeMap<ColumnId, Bounds> = BTreeMap::new();
        for condition in conditions {
            match self.bounds(condition) {
                Some((column, Bounds { lower, upper })) => {
                    let known = bounded.entry(column).or_default();
                    *known = Bounds { lower: lower.or(known.lower), upper: upper.or(known.upper) };
                }
                None => share *= self.share(condition),
            }
        }
        share * bounded.into_values().map(Bounds::share).product::<f64>()
    }

    fn share(&self, condition: &Expr) -> f64 {
        let share = match condition.as_call() {
            Some(("and", terms)) => self.selectivity(terms),
            Some(("or", terms)) => {
                1.0 - terms.iter().map(|term| 1.0 - self.share(term)).product::<f64>()
            }
            Some(("not", [inner])) => (1.0 - self.share(inner)).max(0.01),
            Some(("eq" | "nulleq", [a, b])) => self.equality_share(a, b),
            Some(("ne", [a, b])) => (1.0 - self.equality_share(a, b)).max(0.01),
            Some(("in", [value, list @ ..])) => {
                self.equal_share(value, &list[0]) * list.len() as f64
            }
            Some(("isnull", [value])) => {
                self.column(value).map_or(PSEUDO_LIKE_SHARE, ColumnFacts::null_share)
            }
            Some(("like", _)) => PSEUDO_LIKE_SHARE,
            _ => self.bounds(condition).map_or(PSEUDO_SHARE, |(_, bounds)| bounds.share()),
        };
        share.clamp(0.0, 1.0)
    }

    /// Only a side that is a column has a say, since a guess for the other would cap its answer.
    fn equality_share(&self, a: &Expr, b: &Expr) -> f64 {
        let sides = [(a, b), (b, a)].into_iter().filter(|(side, _)| self.column(side).is_some());
        let shares = sides.map(|(column, value)| self.equal_share(column, value));
        shares.reduce(f64::min).unwrap_or(PSEUDO_LIKE_SHARE)
    }

    /// The share of rows in which `column` equals `value`.
    pub fn equal_share(&self, column: &Expr, value: &Expr) -> f64 {
        let Some(column) = self.column(column) else { return PSEUDO_LIKE_SHARE };
        let average = 1.0 / column.distinct_or_guess();
        // A value that spans several quantiles is more frequent than the average.
        let frequent = self.quantile_ranks(column, value).map_or(0.0, |(below, up_to, count)| {
            (up_to - below).saturating_sub(1) as f64 / count as f64
        });
        average.max(frequent)
    }

    fn bounds(&self, condition: &Expr) -> Option<(ColumnId, Bounds)> {
        let (value, lower, upper) = match condition.as_call()? {
            ("between", [value, lower, upper]) => (value, Some(lower), Some(upper)),
            ("lt" | "le", [a, b]) | ("gt" | "ge", [b, a]) if b.as_literal().is_some() => {
                (a, None, Some(b))
            }
            ("lt" | "le", [a, b]) | ("gt" | "ge", [b, a]) if a.as_literal().is_some() => {
                (b, Some(a), None)
            }
            _ => return None,
        };
        let below = |bound: &Expr| self.share_below(self.column(value)?, bound);
        let bounds = Bounds {
            lower: lower.map(|bound| below(bound).map(|share| 1.0 - share)),
            upper: upper.map(below),
        };
        Some((value.as_ordered_column()?.0, bounds))
    }

    fn share_below(&self, column: ColumnFacts, bound: &Expr) -> Option<f64> {
        let (below, _, count) = self.quantile_ranks(column, bound)?;
        let quantiles = &column.statistics()?.quantiles;
        if below == 0 || below == count {
            return Some(if below == 0 { 0.0 } else { 1.0 });
        }
        let number = |value: &Value| value.as_f64();
        let ends = number(&quantiles[below - 1])
            .zip(number(&quantiles[below]))
            .zip(number(&self.as_column_value(column, bound)?));
        let within = ends
            .filter(|((low, high), _)| low < high)
            .map_or(0.5, |((low, high), value)| (value - low) / (high - low));
        Some((below as f64 - 1.0 + within) / (count - 1) as f64)
    }

    /// How many quantiles are below a constant, how many are at most it, and how many there are.
    fn quantile_ranks(
        &self,
        column: ColumnFacts,
        constant: &Expr,
    ) -> Option<(usize, usize, usize)> {
        let quantiles =
            Some(&column.statistics()?.quantiles).filter(|quantiles| quantiles.len() > 1)?;
        let (value, ty) = (
            self.as_column_value(column, constant)?,
            &column.of.table.columns[column.position].data_type,
        );
        let below = quantiles.partition_point(|quantile| quantile.compare(&value, ty).is_lt());
        Some((
            below,
            quantiles.partition_point(|quantile| quantile.compare(&value, ty).is_le()).max(below),
            quantiles.len(),
        ))
    }

    fn as_column_value(&self, column: ColumnFacts, constant: &Expr) -> Option<Value> {
        match locate(
            constant.as_literal()?,
            constant.ty(),
            &column.of.table.columns[column.position].data_type,
            self.eval,
        ) {
            Located::Exact(value) => Some(value),
            Located::Between { below, above } => below.or(above),
            Located::Null | Located::Unusable => None,
        }
    }

    fn column(&self, expr: &Expr) -> Option<ColumnFacts<'_>> {
        let mut id = expr.as_ordered_column()?.0;
        while let Some(origin) = self.origins.get(&id) {
            id = *origin;
        }
        let (&first, of) = self.tables.range(..=id).next_back()?;
        (id - first < of.table.columns.len()).then_some(ColumnFacts {
            of,
            first,
            position: id - first,
        })
    }
}

impl<'a> ColumnFacts<'a> {
    fn statistics(self) -> Option<&'a ColumnStatistics> {
        self.of.statistics.as_ref()?.column(self.of.table.columns[self.position].id)
    }

    fn distinct(self) -> Option<f64> {
        let is_unique = self.of.table.declared_keys().any(|index| {
            index.unique && matches!(index.parts[..], [part] if part.column == self.position)
        });
        if is_unique {
            Some(self.of.rows)
        } else {
            self.statistics().map(|statistics| statistics.distinct.max(1) as f64)
        }
    }

    fn distinct_or_guess(self) -> f64 {
        self.distinct().unwrap_or_else(|| {
            let is_indexed =
                self.of.table.declared_keys().any(|index| index.parts[0].column == self.position);
            if is_indexed {
                (self.of.rows / PSEUDO_ROWS_PER_KEY).max(1.0)
            } else {
                PSEUDO_DISTINCT.min(self.of.rows)
            }
        })
    }

    fn null_share(self) -> f64 {
        match self.statistics() {
            _ if !self.of.table.columns[self.position].data_type.nullable => 0.0,
            Some(statistics) => statistics.nulls as f64 / self.of.rows,
            None => 1.0 / self.distinct_or_guess(),
        }
    }
}

impl Bounds {
    fn share(self) -> f64 {
        match (self.lower, self.upper) {
            (Some(Some(above)), Some(Some(below))) => (above + below - 1.0).max(0.0),
            (Some(_), Some(_)) => PSEUDO_RANGE_SHARE,
            (Some(share), None) | (None, Some(share)) => share.unwrap_or(PSEUDO_SHARE),
            (None, None) => 1.0,
        }
    }
}
