//! Builds the reader of a table along its chosen path.

use std::sync::Arc;

use copra_compute::{DataType, Expr, Result};

use super::access_path::{Access, Path, entry_columns, is_covering};
use super::{Builder, Built, Want};
use crate::planner::estimate::table_rows;
use crate::planner::logical::{ColumnId, Scan, any_column, columns_of};
use crate::planner::plan::{Keys, Operator, Plan, PointGet, Reader};

impl Builder<'_> {
    pub(super) fn scan(&mut self, scan: &Scan, want: &Want) -> Result<Built> {
        let path = self.best_path(scan, want);
        let is_satisfied = |position: &usize| matches!(&path.access, Access::Ranges(ranges) if ranges.satisfied.binary_search(position).is_ok());
        let filters: Vec<Expr> = (0..scan.filters.len())
            .filter(|position| !is_satisfied(position))
            .map(|position| scan.filters[position].clone())
            .collect();
        let rows = (table_rows(scan) * self.estimator.selectivity(&scan.filters))
            .max(1.0)
            .min(path.scanned_rows);
        let table = &scan.source.table;

        let (input, filters) = match path.index.map(|position| &table.indexes[position]) {
            Some(index) if !is_covering(scan, index) && !self.gets_by_key(scan, &path) => {
                let held = entry_columns(scan, index);
                let needs_row = |filter: &Expr| {
                    any_column(filter, &|id| scan.ids().contains(&id) && !held.contains(&id))
                };
                let (on_rows, on_entries): (Vec<Expr>, Vec<Expr>) =
                    filters.into_iter().partition(needs_row);
                let handle = scan.key_columns(&table.primary_key);
                let entry_rows =
                    (path.scanned_rows * self.estimator.selectivity(&on_entries)).max(rows);
                let entries = self.read(scan, path, with_tested(scan, &handle, &on_entries), want);
                let entries = self.selection(entries, on_entries, entry_rows)?;
                let entries = self.arrange(entries, &handle);
                let columns = with_tested(scan, &scan.columns, &on_rows);
                let operator = Operator::IndexLookUp {
                    source: scan.source.clone(),
                    columns: positions(scan, &columns),
                };
                let plan =
                    Plan::new(operator, vec![entries.plan], types(scan, &columns), entry_rows);
                (Built { plan, columns, sorted: entries.sorted }, on_rows)
            }
            _ => (self.read(scan, path, with_tested(scan, &scan.columns, &filters), want), filters),
        };
        let filtered = self.selection(input, filters, rows)?;
        // Dropping the columns that were only tested pays when it saves sending them.
        let is_remote =
            matches!(&filtered.plan.operator, Operator::Reader(reader) if !reader.merges_writes);
        Ok(if is_remote { self.arrange(filtered, &scan.columns) } else { filtered })
    }

    /// Whether the path names whole unique keys. A transaction's own changes to an index take a
    /// UnionScan to merge in.
    fn gets_by_key(&self, scan: &Scan, path: &Path) -> bool {
        let table = &scan.source.table;
        let index = path.index.map_or(&table.primary_key, |position| &table.indexes[position]);
        matches!(&path.access, Access::Ranges(found) if found.are_unique_keys(index))
            && (path.index.is_none() || !self.context.has_written(table))
    }

    fn read(&mut self, scan: &Scan, path: Path, columns: Vec<ColumnId>, want: &Want) -> Built {
        let gets_by_key = self.gets_by_key(scan, &path);
        let Path { index, access, scanned_rows, reverse, cost: _ } = path;
        let (source, backwards) = (scan.source.clone(), reverse == Some(true));
        let reader = |keys| {
            Operator::Reader(Reader {
                source: source.clone(),
                index,
                keys,
                columns: positions(scan, &columns),
                keep_order: reverse.is_some() && !want.order.is_empty(),
                reverse: backwards,
                steps: Vec::new(),
                skip: 0,
                merges_writes: self.context.has_written(&source.table),
                estimated_rows: vec![scanned_rows],
                analyzed: scan.statistics.is_some(),
            })
        };
        let (operator, rows) = match access {
            Access::Ranges(found) if found.ranges.is_empty() => {
                (Operator::Values(Arc::default()), 0.0)
            }
            Access::Ranges(found) if gets_by_key => {
                let mut keys: Vec<_> = found.ranges.into_iter().map(|range| range.start).collect();
                if backwards {
                    keys.reverse();
                }
                let get =
                    PointGet { source: source.clone(), keys, columns: positions(scan, &columns) };
                match index {
                    Some(index) => (Operator::UniqueGet { get, index }, scanned_rows),
                    None => (Operator::PointGet(get), scanned_rows),
                }
            }
            Access::Ranges(found) => {
                (reader(Keys::Ranges { text: found.text(), ranges: found.ranges }), scanned_rows)
            }
            Access::Computed(values) => (reader(Keys::Computed(values)), scanned_rows),
            Access::Joined => (reader(Keys::Joined), scanned_rows),
        };
        let mut plan = Plan::new(operator, Vec::new(), types(scan, &columns), rows);
        if let Operator::Reader(Reader { keys: Keys::Computed(values), .. }) = &mut plan.operator {
            self.resolve_all(values.iter_mut(), &[]);
        }
        Built { plan, columns, sorted: reverse.is_some() }
    }
}

/// `columns`, and then the table's other columns that `filters` use.
fn with_tested(scan: &Scan, columns: &[ColumnId], filters: &[Expr]) -> Vec<ColumnId> {
    let tested = columns_of(filters)
        .into_iter()
        .filter(|id| scan.ids().contains(id) && !columns.contains(id));
    columns.iter().copied().chain(tested).collect()
}

fn positions(scan: &Scan, columns: &[ColumnId]) -> Vec<usize> {
    columns.iter().map(|id| id - scan.first).collect()
}

fn types(scan: &Scan, columns: &[ColumnId]) -> Vec<DataType> {
    columns.iter().map(|id| scan.source.table.columns[id - scan.first].data_type.clone()).collect()
}
