//! INSERT and REPLACE.

use std::ops::Range;
use std::sync::Arc;

use arrow_array::RecordBatch;
use copra_compute::operators::batch;
use copra_compute::{DataType, Expr, Result, Value};

use super::auto_increment::Numbering;
use super::conflict::Resolver;
use super::new_rows::RowMaker;
use super::table::{Change, Changes, TableWriter};
use super::{CHUNK_ROWS, Writing, Written};
use crate::executor::locking::{Retries, read_locked};
use crate::executor::pool;
use crate::planner::plan::{Insert, InsertRows, OnConflict, Plan};

/// Some of a statement's rows, as it supplies them.
enum Supply<'a> {
    /// These rows of the list.
    Literals(&'a Arc<Vec<Value>>, Range<usize>),
    /// Expressions, and the row of subquery values that they are over.
    Exprs(&'a [Vec<Option<Expr>>], &'a [Value]),
    Selected(RecordBatch, &'a [DataType]),
    Streamed(Arc<Vec<super::StreamedRow>>, Arc<[DataType]>),
}

impl Supply<'_> {
    fn len(&self) -> usize {
        match self {
            Self::Literals(_, rows) => rows.len(),
            Self::Exprs(rows, _) => rows.len(),
            Self::Selected(rows, _) => rows.num_rows(),
            Self::Streamed(rows, _) => rows.len(),
        }
    }

    /// The table's rows. `first` is the number of the first within the statement.
    async fn rows(
        &self,
        maker: Arc<RowMaker>,
        width: usize,
        first: u64,
        writing: &Writing<'_>,
    ) -> Result<Vec<Vec<Value>>> {
        let env = &writing.context.env;
        match self {
            Self::Literals(values, rows) => {
                let (values, range) = (Arc::clone(values), rows.start * width..rows.end * width);
                pool::run(env, rows.len(), move || {
                    let rows = values[range].chunks(width).zip(first..);
                    rows.map(|(values, number)| maker.of_literals(values, number)).collect()
                })
                .await
            }
            Self::Exprs(rows, input) => {
                let rows = rows.iter().zip(first..);
                rows.map(|(exprs, number)| maker.of_exprs(exprs, input, number)).collect()
            }
            Self::Streamed(rows, types) => {
                let (rows, types) = (rows.clone(), types.clone());
                pool::run(env, rows.len(), move || {
                    let rows = rows.iter().zip(first..);
                    rows.map(|(values, number)| maker.of_streamed(values, &types, number)).collect()
                })
                .await
            }
            Self::Selected(rows, types) => {
                let (rows, types) = (rows.clone(), types.to_vec());
                pool::run(env, rows.num_rows(), move || {
                    let rows = batch::to_rows(&rows, &types).zip(first..);
                    rows.map(|(values, number)| maker.of_values(&values, &types, number)).collect()
                })
                .await
            }
        }
    }
}

/// What became of a statement's rows.
#[derive(Default)]
pub(super) struct Tally {
    pub inserted: u64,
    /// By REPLACE.
    pub deleted: u64,
    /// By ON DUPLICATE KEY UPDATE.
    pub updated: u64,
    pub unchanged: u64,
    first_generated_id: Option<u64>,
    last_id: u64,
}

impl Tally {
    /// Notes the AUTO_INCREMENT value of a row that was stored.
    pub fn note_id(&mut self, value: &Value, is_generated: bool) {
        self.last_id = value.as_i128().or(value.as_f64().map(|id| id as i128)).unwrap_or(0) as u64;
        if is_generated {
            self.first_generated_id.get_or_insert(self.last_id);
        }
    }
}

pub(super) fn chunks(rows: usize) -> impl Iterator<Item = Range<usize>> {
    (0..rows).step_by(CHUNK_ROWS).map(move |start| start..rows.min(start + CHUNK_ROWS))
}

/// The input is read without locks. If the statement then overwrites a row that has changed since,
/// it could lose that change, so it is undone and runs again with its locks kept.
pub(super) async fn run(
    insert: &Insert,
    input: Option<&Plan>,
    writing: &mut Writing<'_>,
) -> Result<Written> {
    if !insert.subqueries.is_empty() {
        return Err(copra_compute::SqlError::unsupported("a subquery in ON DUPLICATE KEY UPDATE"));
    }
    if input.is_none() || matches!(insert.on_conflict, OnConflict::Fail) {
        return run_once(insert, input, writing).await;
    }
    let (context, savepoint) = (writing.context, writing.transaction.savepoint());
    let earlier_warnings = context.eval.take_warnings();
    let mut retries = Retries::default();
    loop {
        context.eval.add_warnings(earlier_warnings.clone());
        let written = run_once(insert, input, writing).await?;
        if writing.newest_commit <= writing.fresh.ts() {
            return Ok(written);
        }
        writing.transaction.rollback_to(savepoint);
        context.eval.take_warnings();
        writing.fresh = retries.next_snapshot(context).await?;
    }
}

async fn run_once(
    insert: &Insert,
    input: Option<&Plan>,
    writing: &mut Writing<'_>,
) -> Result<Written> {
    let writer = TableWriter::new(&insert.target, insert.ignore, writing)?;
    let (batches, types) = match input {
        Some(plan) => {
            let fresh = writing.fresh.clone();
            let read = read_locked(plan, &[], writing.context, fresh, writing.transaction).await?;
            (read.batches, plan.types.as_slice())
        }
        None => (Vec::new(), &[][..]),
    };
    let subqueries;
    let supplies: Vec<_> = match &insert.rows {
        InsertRows::Literals(values) => chunks(values.len() / insert.columns.len())
            .map(|rows| Supply::Literals(values, rows))
            .collect(),
        InsertRows::Exprs(rows) => {
            subqueries = batches
                .iter()
                .flat_map(|rows| batch::to_rows(rows, types))
                .next()
                .unwrap_or_default();
            rows.chunks(pool::MOST_INLINE_ROWS)
                .map(|rows| Supply::Exprs(rows, &subqueries))
                .collect()
        }
        InsertRows::Stream(_) => Vec::new(),
        InsertRows::Input => {
            let slices = batches.iter().flat_map(|rows| {
                chunks(rows.num_rows()).map(|range| rows.slice(range.start, range.len()))
            });
            slices.map(|rows| Supply::Selected(rows, types)).collect()
        }
    };

    let mut records: usize = supplies.iter().map(Supply::len).sum();
    let is_lone_row = records == 1 && !matches!(insert.rows, InsertRows::Input);
    let mut inserter = Inserter { insert, writer, tally: Tally::default(), unchecked: Vec::new() };
    inserter.store_all(&supplies, is_lone_row, 1, writing).await?;
    if let InsertRows::Stream(stream) = &insert.rows {
        let mut chunks = stream.take()?;
        while let Some(rows) = futures::TryStreamExt::try_next(&mut chunks).await? {
            let supplies = [Supply::Streamed(Arc::new(rows), stream.types.clone())];
            inserter.store_all(&supplies, false, records as u64 + 1, writing).await?;
            records += supplies[0].len();
        }
    }

    let Inserter { writer, tally, unchecked, .. } = inserter;
    let affected = tally.inserted + tally.deleted + 2 * tally.updated;
    let mut info = String::new();
    if matches!(insert.rows, InsertRows::Stream(_)) {
        let (deleted, skipped) = (tally.deleted, records as u64 - tally.inserted);
        let warnings = writer.context.warning_count();
        info = format!(
            "Records: {records}  Deleted: {deleted}  Skipped: {skipped}  Warnings: {warnings}"
        );
    } else if !is_lone_row {
        let duplicates = match insert.ignore {
            true => records as u64 - tally.inserted - tally.updated,
            false => tally.deleted + tally.updated,
        };
        let warnings = writer.context.warning_count();
        info = format!("Records: {records}  Duplicates: {duplicates}  Warnings: {warnings}");
    }
    Ok(Written {
        affected,
        found: affected + tally.unchanged,
        insert_id: tally.first_generated_id.unwrap_or(tally.last_id),
        generated_id: tally.first_generated_id,
        info,
        unchecked: Some((writer, unchecked)),
    })
}

struct Inserter<'a> {
    insert: &'a Insert,
    writer: Arc<TableWriter>,
    tally: Tally,
    /// The stored form of the rows whose keys were neither locked nor read.
    unchecked: Vec<bytes::Bytes>,
}

impl Inserter<'_> {
    async fn store_all(
        &mut self,
        supplies: &[Supply<'_>],
        is_lone_row: bool,
        mut number: u64,
        writing: &mut Writing<'_>,
    ) -> Result<()> {
        let records = supplies.iter().map(Supply::len).sum();
        if records == 0 {
            return Ok(());
        }
        let insert = self.insert;
        let maker = Arc::new(RowMaker::new(insert, is_lone_row, &writing.context.eval)?);
        let mut numbering = Numbering::new(insert.target.table.clone(), writing.ids);
        numbering.expect(records);
        let may_conflict = insert.ignore || !matches!(insert.on_conflict, OnConflict::Fail);
        let mut resolver =
            may_conflict.then(|| Resolver::new(self.writer.clone(), &insert.on_conflict));
        for supply in supplies {
            let mut rows =
                supply.rows(maker.clone(), insert.columns.len(), number, writing).await?;
            let generated = numbering.fill(&mut rows).await?;
            match &mut resolver {
                Some(resolver) => {
                    let inputs = match supply {
                        Supply::Selected(rows, types) => batch::to_rows(rows, types).collect(),
                        _ => Vec::new(),
                    };
                    resolver.store(rows, generated, inputs, &mut self.tally, writing).await?;
                }
                None => self.store_new(rows, &generated, writing).await?,
            }
            number += supply.len() as u64;
            tokio::task::coop::consume_budget().await;
        }
        Ok(())
    }

    /// Stores rows none of which may exist.
    async fn store_new(
        &mut self,
        rows: Vec<Vec<Value>>,
        generated: &[bool],
        writing: &mut Writing<'_>,
    ) -> Result<()> {
        if let Some(column) = self.writer.table().auto_increment_column() {
            let ids = rows.iter().zip(generated);
            ids.for_each(|(row, &is_generated)| self.tally.note_id(&row[column], is_generated));
        }
        let writer = self.writer.clone();
        let encode = pool::run(&writing.context.env, rows.len(), move || -> Result<Changes> {
            let mut changes = Changes::default();
            for row in rows {
                if writer.admits(&row)? {
                    writer.encode(Change::Insert(&row), &mut changes);
                }
            }
            Ok(changes)
        });
        let changes = encode.await?;
        self.tally.inserted += if writing.autocommit {
            self.unchecked.extend(changes.claiming_rows());
            self.writer.apply_unlocked(changes, writing.transaction)?
        } else {
            self.writer.apply(changes, writing).await?
        };
        Ok(())
    }
}
