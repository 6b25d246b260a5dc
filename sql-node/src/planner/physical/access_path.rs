//! Chooses the key by which to read a table. Costs are in rows scanned.

use copra_compute::{DataType, Expr, TypeKind};

use super::{Builder, Want};
use crate::catalog::Index;
use crate::planner::estimate::table_rows;
use crate::planner::logical::{ColumnId, ColumnSet, Scan, any_column, as_equality, columns_of};
use crate::planner::ranges::IndexRanges;

/// Finding the start of a range.
const SEEK_COST: f64 = 20.0;
/// Fetching the row of an index entry.
const FETCH_COST: f64 = 25.0;
/// Sorting one row.
pub(super) const SORT_COST: f64 = 3.0;
/// What an index entry costs more than a row, so that the table wins a tie.
const INDEX_PENALTY: f64 = 1.05;

/// Reading by values that are known only when the plan runs.
#[derive(Clone)]
pub(super) struct Lookup {
    pub index: Option<usize>,
    /// What the index's leading parts must equal.
    pub values: Vec<Expr>,
    /// The rows expected for one set of values.
    pub rows: f64,
    pub cost: f64,
}

pub(super) enum Access {
    Ranges(IndexRanges),
    /// By an Apply's parameters.
    Computed(Vec<Expr>),
    Joined,
}

pub(super) struct Path {
    pub index: Option<usize>,
    pub access: Access,
    pub scanned_rows: f64,
    /// If the key has the wanted order, whether to read it backwards.
    pub reverse: Option<bool>,
    pub cost: f64,
}

impl Builder<'_> {
    pub(super) fn best_path(&self, scan: &Scan, want: &Want) -> Path {
        let by_values = |lookup: &Lookup, access| Path {
            index: lookup.index,
            access,
            scanned_rows: lookup.rows,
            reverse: None,
            cost: lookup.cost,
        };
        if let Some(lookup) = &want.lookup {
            return by_values(lookup, Access::Joined);
        }
        let output_rows = (table_rows(scan) * self.estimator.selectivity(&scan.filters)).max(1.0);
        let is_candidate = |index: &Option<usize>| {
            index.is_some() || !scan.prefers_index || scan.indexes.is_empty()
        };
        let paths = scan.access_paths().filter(|(index, _)| is_candidate(index));
        let paths = paths
            .map(|(position, index)| self.range_path(scan, position, index, want, output_rows));
        let computed = self
            .best_lookup(scan, &[])
            .map(|lookup| by_values(&lookup, Access::Computed(lookup.values.clone())));
        paths
            .chain(computed)
            .min_by(|a, b| a.cost.total_cmp(&b.cost))
            .expect("a table has a primary key")
    }

    fn range_path(
        &self,
        scan: &Scan,
        position: Option<usize>,
        index: &Index,
        want: &Want,
        output_rows: f64,
    ) -> Path {
        let ranges = IndexRanges::new(scan, index, self.context.eval());
        let share = self
            .estimator
            .selectivity(ranges.used.iter().map(|condition| &scan.filters[*condition]));
        let mut scanned_rows = (table_rows(scan) * share).max(1.0);
        if ranges.are_unique_keys(index) {
            scanned_rows = ranges.ranges.len() as f64;
        }
        let reverse = scan_direction(scan, index, &ranges.fixed_parts, &want.order);
        let mut cost = scanned_rows * row_cost(scan, position, index);
        match reverse {
            Some(_) => cost *= want.share_of(output_rows),
            None if want.insists => cost += f64::MAX / 2.0,
            None => cost += output_rows * SORT_COST,
        }
        cost += ranges.ranges.len() as f64 * SEEK_COST;
        Path { index: position, access: Access::Ranges(ranges), scanned_rows, reverse, cost }
    }

    /// The best index for equalities with columns from outside the table: those in its filters,
    /// and the pairs in `joined`.
    pub(super) fn best_lookup(&self, scan: &Scan, joined: &[(ColumnId, Expr)]) -> Option<Lookup> {
        let is_outside = |value: &Expr| {
            !any_column(value, &|id| scan.ids().contains(&id)) && value.is_deterministic()
        };
        let sides = scan.filters.iter().filter_map(as_equality).flat_map(|(a, b)| [(a, b), (b, a)]);
        let own = sides
            .filter(|(_, value)| is_outside(value))
            .filter_map(|(column, value)| Some((column.as_ordered_column()?.0, value)));
        let equalities: Vec<(ColumnId, &Expr)> =
            joined.iter().map(|(column, value)| (*column, value)).chain(own).collect();
        if equalities.iter().all(|(_, value)| value.is_constant()) {
            return None;
        }
        let lookups = scan.access_paths().filter_map(|(position, index)| {
            let value_of = |id: &ColumnId| {
                equalities.iter().find(|(column, value)| {
                    column == id && follows_key_order(value.ty(), self.columns.ty(*id))
                })
            };
            let matched: Vec<&(ColumnId, &Expr)> =
                scan.key_columns(index).iter().map_while(value_of).collect();
            let values: Vec<Expr> = matched.iter().map(|(_, value)| (*value).clone()).collect();
            let is_driver = |value: &Expr| {
                if joined.is_empty() {
                    !value.is_constant()
                } else {
                    joined.iter().any(|pair| pair.1 == *value)
                }
            };
            let shares = matched.iter().map(|(column, value)| {
                self.estimator.equal_share(&self.columns.reference(*column), value)
            });
            let is_one_row = index.unique && values.len() == index.parts.len();
            let rows = if is_one_row {
                1.0
            } else {
                (table_rows(scan) * shares.product::<f64>()).max(1.0)
            };
            let cost = SEEK_COST + rows * row_cost(scan, position, index);
            values.iter().any(is_driver).then_some(Lookup { index: position, values, rows, cost })
        });
        lookups.min_by(|a, b| a.cost.total_cmp(&b.cost))
    }
}

/// Whether values of type `value` can be found in a key on a column of type `column`.
fn follows_key_order(value: &DataType, column: &DataType) -> bool {
    (value.is_numeric() && column.is_numeric())
        || (value.is_string() && column.is_string() && value.collation == column.collation)
        || (value.has_date() && column.has_date())
        || (value.kind == column.kind
            && matches!(column.kind, TypeKind::Time | TypeKind::Year | TypeKind::Bit))
}

/// The columns that an index entry holds in full.
pub(super) fn entry_columns(scan: &Scan, index: &Index) -> ColumnSet {
    let parts = index.parts.iter().chain(&scan.source.table.primary_key.parts);
    parts.filter(|part| part.prefix.is_none()).map(|part| scan.first + part.column).collect()
}

/// Whether the index's entries hold every column that the scan outputs or tests.
pub(super) fn is_covering(scan: &Scan, index: &Index) -> bool {
    let held = entry_columns(scan, index);
    scan.columns
        .iter()
        .chain(&columns_of(&scan.filters))
        .all(|id| held.contains(id) || !scan.ids().contains(id))
}

fn row_cost(scan: &Scan, position: Option<usize>, index: &Index) -> f64 {
    match position {
        None => 1.0,
        Some(_) if is_covering(scan, index) => INDEX_PENALTY,
        Some(_) => INDEX_PENALTY + FETCH_COST,
    }
}

/// Whether to read the index backwards to get `order`, or `None` if it does not have that order.
fn scan_direction(
    scan: &Scan,
    index: &Index,
    fixed_parts: &[usize],
    order: &[(ColumnId, bool)],
) -> Option<bool> {
    let table = &scan.source.table;
    let mut settled: ColumnSet =
        fixed_parts.iter().map(|part| scan.first + index.parts[*part].column).collect();
    // Entries with equal values are in the order of the primary key.
    let mut parts = index.parts.iter().chain(&table.primary_key.parts);
    let mut reverse = None;
    for &(column, descending) in order {
        let is_total = table
            .primary_key
            .parts
            .iter()
            .all(|part| settled.contains(&(scan.first + part.column)));
        if is_total || settled.contains(&column) {
            continue;
        }
        let part = parts.find(|part| !settled.contains(&(scan.first + part.column)))?;
        let backwards = descending != part.descending;
        if scan.first + part.column != column
            || part.prefix.is_some()
            || *reverse.get_or_insert(backwards) != backwards
        {
            return None;
        }
        settled.insert(column);
    }
    Some(reverse.unwrap_or(false))
}
