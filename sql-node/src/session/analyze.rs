//! Gathers statistics from a sample of a table's rows, on request and after many writes.

use std::sync::Arc;
use std::time::Duration;

use copra_compute::{Result, TypeKind, Value};
use foldhash::HashMap;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::Session;
use super::show::definition::quote_name;
use super::variables::{self, Variables};
use crate::SqlNode;
use crate::catalog::{Catalog, Column, ColumnStatistics, Entry, Statistics, Table, TableId};

const SAMPLE_ROWS: usize = 20_000;
/// Makes the sample of a wide table shorter.
const SAMPLE_CELLS: usize = 500_000;
const HISTOGRAM_BUCKETS: usize = 64;
const MAX_QUANTILE_BYTES: usize = 256;

/// A table is due once this many of its rows, and half of all, have changed.
const MIN_CHANGED_ROWS: u64 = 1000;
/// A due table is analysed when its writes pause, so that a bulk load is analysed once.
const QUIET: Duration = Duration::from_secs(1);
const MAX_POSTPONEMENT: Duration = Duration::from_secs(60);

/// How many rows this node has changed in each table since it last analysed it.
#[derive(Default)]
pub(crate) struct Activity(Mutex<HashMap<TableId, Changes>>);

struct Changes {
    rows: u64,
    first: Instant,
    last: Instant,
}

impl Activity {
    pub(super) fn record(&self, table: &Table, rows: u64) {
        let (mut tables, now) = (self.0.lock(), Instant::now());
        let changes = tables.entry(table.id).or_insert(Changes { rows: 0, first: now, last: now });
        changes.rows += rows;
        changes.last = now;
    }

    /// A guess at the size of a table that seems to have been loaded since it was last analysed.
    pub(super) fn guess(&self, table: TableId, known_rows: u64) -> Option<Statistics> {
        let rows = self.0.lock().get(&table)?.rows;
        (rows >= MIN_CHANGED_ROWS && known_rows < MIN_CHANGED_ROWS)
            .then(|| Statistics { rows, columns: Vec::new() })
    }

    /// The tables that are due. A small one counts when it has no statistics and its database holds a
    /// large one, since a join of the two would take it for large as well.
    fn due(&self, catalog: &Catalog) -> Vec<Arc<Table>> {
        if self.0.lock().is_empty() {
            return Vec::new();
        }
        let tables: HashMap<_, _> =
            catalog.relations().filter_map(|found| found.as_table()).map(|t| (t.id, t)).collect();
        let known_rows = |id| catalog.statistics(id).map(|statistics| statistics.rows);
        let large = tables.values().filter(|table| known_rows(table.id) >= Some(MIN_CHANGED_ROWS));
        let with_large: foldhash::HashSet<_> = large.map(|table| &table.database).collect();
        let mut changed = self.0.lock();
        changed.retain(|id, _| tables.contains_key(id));
        let is_due = |(id, changes): &(&TableId, &Changes)| {
            let threshold = match known_rows(**id) {
                Some(rows) => rows / 2 + rows.clamp(1, MIN_CHANGED_ROWS),
                None if with_large.contains(&tables[id].database) => 1,
                None => MIN_CHANGED_ROWS,
            };
            changes.rows >= threshold
                && (changes.last.elapsed() >= QUIET || changes.first.elapsed() >= MAX_POSTPONEMENT)
        };
        changed.iter().filter(is_due).map(|(id, _)| tables[id].clone()).collect()
    }
}

pub(crate) async fn analyze_changed_tables(node: &SqlNode) -> Result<()> {
    let catalog = node.catalog().cached();
    if Variables::initial(&catalog, &[]).get(variables::find("copra_auto_analyze")?).is_true() {
        for due in node.activity().due(&catalog) {
            table(node, &due).await?;
        }
    }
    Ok(())
}

pub(super) async fn table(node: &SqlNode, table: &Arc<Table>) -> Result<()> {
    node.activity().0.lock().remove(&table.id);
    let settings = [("autocommit", true.into()), ("sql_select_limit", u64::MAX.into())];
    let mut session = Session::new(node.clone(), 0, settings.into())?;
    let name = format!("{}.{}", quote_name(&table.database), quote_name(&table.name));
    let counted = session.query_all(&format!("SELECT COUNT(*) FROM {name}")).await?;
    let rows = counted.first().and_then(|row| row.first()?.as_u64()).unwrap_or(0);

    let is_short =
        |column: &&Column| !matches!(column.data_type.kind, TypeKind::Text | TypeKind::Json);
    let columns: Vec<_> = table.visible_columns().iter().filter(is_short).cloned().collect();
    let mut sample = Vec::new();
    if rows > 0 && !columns.is_empty() {
        let wanted = SAMPLE_ROWS.min(SAMPLE_CELLS / columns.len());
        let names: Vec<_> = columns.iter().map(|column| quote_name(&column.name)).collect();
        let share = wanted as f64 / rows as f64;
        let query = format!(
            "SELECT {} FROM {name} WHERE RAND() < {share:e} LIMIT {}",
            names.join(","),
            2 * wanted
        );
        sample = session.query_all(&query).await?;
    }
    let statistics = node.env().compute(move || summarise(&columns, sample, rows)).await;

    let mut edit = node.catalog().edit().await?;
    if edit
        .catalog()
        .table(&table.database, &table.name)
        .is_some_and(|current| current.id == table.id)
    {
        edit.put(Entry::Statistics(table.id, Arc::new(statistics)))?;
    }
    edit.commit().await
}

fn summarise(columns: &[Column], mut sample: Vec<Vec<Value>>, rows: u64) -> Statistics {
    let summary = |(position, column): (usize, &Column)| {
        let values = sample.iter_mut().map(|row| std::mem::take(&mut row[position])).collect();
        summarise_column(column, values, rows)
    };
    let columns = columns.iter().enumerate().filter_map(summary).collect();
    Statistics { rows, columns }
}

fn summarise_column(
    column: &Column,
    mut values: Vec<Value>,
    rows: u64,
) -> Option<ColumnStatistics> {
    let sampled = Some(values.len()).filter(|&count| count > 0)?;
    let scale = (rows as f64 / sampled as f64).max(1.0);
    values.retain(|value| !value.is_null());
    let compare = |a: &Value, b: &Value| a.compare(b, &column.data_type);
    values.sort_unstable_by(compare);

    let runs = values.chunk_by(|a, b| compare(a, b).is_eq());
    let (seen, once) =
        runs.fold((0.0, 0.0), |(seen, once), run| (seen + 1.0, once + f64::from(run.len() == 1)));
    // Haas and Stokes's estimator: the more values were seen just once, the more were missed.
    let present = values.len() as f64;
    let distinct =
        if values.is_empty() { 0.0 } else { present * seen / (present - once + once / scale) };

    let last = values.len().saturating_sub(1);
    let buckets = HISTOGRAM_BUCKETS.min(last).max(1);
    let mut quantiles: Vec<_> =
        (0..=buckets).filter_map(|bucket| values.get(bucket * last / buckets).cloned()).collect();
    if quantiles
        .iter()
        .any(|value| value.as_bytes().is_some_and(|bytes| bytes.len() > MAX_QUANTILE_BYTES))
    {
        quantiles.clear();
    }
    let nulls = ((sampled - values.len()) as f64 * scale).round() as u64;
    Some(ColumnStatistics {
        column: column.id,
        nulls,
        distinct: distinct.round() as u64,
        quantiles,
    })
}

#[cfg(test)]
mod tests {
    use copra_compute::DataType;

    use super::*;

    fn summary(values: impl Iterator<Item = Option<i64>>, rows: u64) -> ColumnStatistics {
        let column = Column::new(1, "n".into(), DataType::bigint());
        summarise_column(&column, values.map(Value::from).collect(), rows).unwrap()
    }

    #[test]
    fn a_whole_table_is_counted_exactly() {
        let found = summary([Some(3), None, Some(1), Some(3)].into_iter(), 4);
        assert_eq!((found.nulls, found.distinct), (1, 2));
        assert_eq!(found.quantiles, [1, 3, 3].map(Value::Int));
    }

    #[test]
    fn only_values_that_do_not_repeat_are_scaled_up() {
        assert_eq!(summary((0..1000).map(Some), 50_000).distinct, 50_000);
        assert_eq!(summary((0..1000).map(|n| Some(n % 7)), 50_000).distinct, 7);
    }

    #[test]
    fn a_column_of_nulls_has_no_histogram() {
        let found = summary([None, None].into_iter(), 10);
        assert_eq!((found.nulls, found.distinct, found.quantiles.len()), (10, 0, 0));
    }
}
