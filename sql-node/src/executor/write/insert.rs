//! INSERT and REPLACE.

use std::sync::Arc;

use arrow_array::RecordBatch;
use copra_compute::operators::batch;
use copra_compute::{DataType, Result, Value};
use futures::TryStreamExt;

use super::auto_increment::Numbering;
use super::changes::{Change, Changes};
use super::conflict::Resolver;
use super::merge::Merger;
use super::new_rows::RowMaker;
use super::supply::{Spool, Supply};
use super::table::TableWriter;
use super::{CHUNK_ROWS, Writing, Written, chunks};
use crate::catalog::Table;
use crate::executor::locking::{LockedInput, read_locked};
use crate::executor::pool;
use crate::planner::plan::{Insert, InsertRows, OnConflict, Operator, Plan};

/// What became of a statement's rows.
#[derive(Default)]
pub(super) struct Tally {
    records: u64,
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

/// The input is read without locks. If the statement then overwrites a row that has changed since,
/// it could lose that change, so it has no result and runs again.
pub(super) async fn run(
    insert: &Insert,
    input: Option<&Plan>,
    writing: &mut Writing<'_>,
) -> Result<Option<Written>> {
    let may_lose_changes = input.is_some() && !matches!(insert.on_conflict, OnConflict::Fail);
    writing.only_locks &= matches!(insert.rows, InsertRows::Input);
    if may_lose_changes {
        writing.prepare_to_repeat();
    }
    let mut inserter = Inserter::new(insert, writing)?;
    let mut is_stale = false;
    match &insert.rows {
        InsertRows::Literals(values) => {
            let width = insert.columns.len();
            inserter.numbering.expect(values.len() / width);
            for rows in chunks(values.len() / width, CHUNK_ROWS) {
                inserter.store(Supply::Literals { values, width, rows }, writing).await?;
            }
        }
        InsertRows::Exprs(rows) => {
            let subqueries = only_row(input, writing).await?;
            inserter.numbering.expect(rows.len());
            for rows in rows.chunks(pool::MOST_INLINE_ROWS) {
                inserter.store(Supply::Exprs(rows, &subqueries), writing).await?;
            }
        }
        InsertRows::Stream(stream) => {
            let mut chunks = stream.take()?;
            while let Some(rows) = chunks.try_next().await? {
                inserter.numbering.expect(rows.len());
                inserter.store(Supply::Streamed(rows, stream.types.clone()), writing).await?;
            }
        }
        InsertRows::Input => {
            if let Some(plan) = input {
                is_stale = inserter.store_selected(plan, writing).await?;
            }
        }
    }
    if may_lose_changes && writing.newest_commit > writing.fresh()?.ts() {
        // A large statement might never find the table at rest, so it repeats only if it must.
        is_stale |= !writing.transaction.has_spilled()
            || input.is_some_and(|plan| reads(plan, &insert.target.table));
    }
    Ok((!is_stale).then(|| inserter.finish()))
}

fn reads(plan: &Plan, table: &Table) -> bool {
    let source = match &plan.operator {
        Operator::PointGet(get) | Operator::UniqueGet { get, .. } => &get.source,
        Operator::Reader(reader) => &reader.source,
        _ => return plan.inputs.iter().any(|input| reads(input, table)),
    };
    source.table.id == table.id && source.past.is_none()
}

/// The values of the subqueries in a VALUES list.
async fn only_row(input: Option<&Plan>, writing: &mut Writing<'_>) -> Result<Vec<Value>> {
    let Some(plan) = input else { return Ok(Vec::new()) };
    let fresh = writing.fresh()?;
    let batches = read_locked(plan, writing.context, fresh, writing.transaction).await?;
    let row = batches.iter().flat_map(|rows| batch::to_rows(rows, &plan.types)).next();
    Ok(row.unwrap_or_default())
}

/// How a row meets one that has its key.
enum Method<'a> {
    /// It is an error.
    Claim,
    Resolve(Resolver<'a>),
    Merge(Arc<Merger>),
}

struct Inserter<'a> {
    insert: &'a Insert,
    writer: Arc<TableWriter>,
    method: Method<'a>,
    /// Made for the first row, since a missing default is no error without one.
    maker: Option<Arc<RowMaker>>,
    numbering: Numbering<'a>,
    tally: Tally,
}

impl<'a> Inserter<'a> {
    fn new<'w: 'a>(insert: &'a Insert, writing: &mut Writing<'w>) -> Result<Self> {
        let writer = TableWriter::new(&insert.target, insert.ignore, writing)?;
        let table = &insert.target.table;
        let method = match insert.on_conflict {
            OnConflict::Fail if table.unique_mode => {
                Method::Merge(Arc::new(Merger::new(writer.clone(), &insert.columns)?))
            }
            OnConflict::Fail if !insert.ignore => Method::Claim,
            _ => Method::Resolve(Resolver::new(writer.clone(), insert, writing)),
        };
        let numbering = Numbering::new(table.clone(), writing.options.ids);
        Ok(Self { insert, writer, method, maker: None, numbering, tally: Tally::default() })
    }

    /// Whether the statement is a VALUES list of one row.
    fn is_lone_row(&self) -> bool {
        match &self.insert.rows {
            InsertRows::Literals(values) => values.len() == self.insert.columns.len(),
            InsertRows::Exprs(rows) => rows.len() == 1,
            InsertRows::Input | InsertRows::Stream(_) => false,
        }
    }

    /// Returns whether rows that the query locked had changed since it read them.
    async fn store_selected(&mut self, plan: &Plan, writing: &mut Writing<'_>) -> Result<bool> {
        let mut input = LockedInput::new(plan, &[], writing.context, writing.fresh()?);
        let mut spool = None;
        while let Some(segment) = input.next(writing.transaction).await? {
            if writing.only_locks {
                writing.pause().await?;
                continue;
            }
            if segment.is_first && !segment.is_last {
                writing.prepare_to_repeat();
                // AUTO_INCREMENT values are consecutive only if they are reserved all at once.
                if self.writer.table().auto_increment_column().is_some() {
                    spool = Some(Spool::new(&writing.context.env).await?);
                }
            }
            if segment.is_stale {
                return Ok(true);
            }
            self.numbering.expect(segment.batches.iter().map(RecordBatch::num_rows).sum());
            for rows in segment.batches {
                match &mut spool {
                    Some(spool) => spool.push(rows).await?,
                    None => self.store_batch(&rows, &plan.types, writing).await?,
                }
            }
            writing.pause().await?;
        }
        if let Some(mut spool) = spool {
            while let Some(rows) = spool.pop().await? {
                self.store_batch(&rows, &plan.types, writing).await?;
            }
        }
        Ok(writing.only_locks)
    }

    async fn store_batch(
        &mut self,
        rows: &RecordBatch,
        types: &[DataType],
        writing: &mut Writing<'_>,
    ) -> Result<()> {
        for range in chunks(rows.num_rows(), CHUNK_ROWS) {
            self.store(Supply::Selected(rows.slice(range.start, range.len()), types), writing)
                .await?;
        }
        Ok(())
    }

    async fn store(&mut self, supply: Supply<'_>, writing: &mut Writing<'_>) -> Result<()> {
        if supply.len() == 0 {
            return Ok(());
        }
        let context = writing.context;
        let maker = match &self.maker {
            Some(maker) => maker.clone(),
            None => Arc::new(RowMaker::new(self.insert, self.is_lone_row(), &context.eval)?),
        };
        self.maker = Some(maker.clone());
        let updates = matches!(self.insert.on_conflict, OnConflict::Update(_));
        let inputs = if updates { supply.inputs() } else { Vec::new() };
        let mut rows = supply.into_rows(maker, self.tally.records + 1, &context.env).await?;
        self.tally.records += rows.len() as u64;
        let generated = self.numbering.fill(&mut rows).await?;
        self.writer.suspect_ids(self.numbering.uses_only_reserve());

        if let Method::Resolve(resolver) = &mut self.method {
            resolver.store(rows, generated, inputs, &mut self.tally, writing).await?;
            return writing.pause().await;
        }
        if let Some(column) = self.writer.table().auto_increment_column() {
            let ids = rows.iter().zip(&generated);
            ids.for_each(|(row, &is_generated)| self.tally.note_id(&row[column], is_generated));
        }
        self.tally.inserted += match &self.method {
            Method::Merge(merger) => merger.store(rows, writing).await?,
            _ => store_new(&self.writer, rows, writing).await?,
        };
        writing.pause().await
    }

    fn finish(self) -> Written {
        let is_lone_row = self.is_lone_row();
        let Tally { records, inserted, deleted, updated, unchanged, first_generated_id, last_id } =
            self.tally;
        let warnings = self.writer.context.warning_count();
        let info = if matches!(self.insert.rows, InsertRows::Stream(_)) {
            let skipped = records - inserted;
            format!(
                "Records: {records}  Deleted: {deleted}  Skipped: {skipped}  Warnings: {warnings}"
            )
        } else if is_lone_row {
            String::new()
        } else {
            let duplicates =
                if self.insert.ignore { records - inserted - updated } else { deleted + updated };
            format!("Records: {records}  Duplicates: {duplicates}  Warnings: {warnings}")
        };
        let affected = inserted + deleted + 2 * updated;
        Written {
            affected,
            found: affected + unchanged,
            insert_id: first_generated_id.unwrap_or(last_id),
            generated_id: first_generated_id,
            info,
            ..Written::default()
        }
    }
}

/// Stores rows none of which may exist.
async fn store_new(
    writer: &Arc<TableWriter>,
    rows: Vec<Vec<Value>>,
    writing: &mut Writing<'_>,
) -> Result<u64> {
    let encoder = writer.clone();
    let encode = pool::run(&writing.context.env, rows.len(), move || -> Result<Changes> {
        let mut changes = Changes::default();
        for row in rows {
            if encoder.admits(&row)? {
                encoder.encode(Change::Insert(&row), &mut changes);
            }
        }
        Ok(changes)
    });
    let changes = encode.await?;
    if !writing.options.autocommit || !changes.duties.is_empty() {
        return writer.apply(changes, writing).await;
    }
    writing.unchecked.writer = Some(writer.clone());
    writing.unchecked.rows.extend(changes.claiming_rows());
    writer.write_all(changes.writes, writing.transaction)?;
    Ok(changes.rows.len() as u64)
}
