//! UPDATE and DELETE.
//!
//! The input is read with its rows locked and at their newest (see `locking`), and each target's
//! rows are then changed in the input's order. A statement that names its rows by key locks them
//! first and reads them from the locks: one trip, and no Arrow.

use std::sync::Arc;

use arrow_array::{BooleanArray, RecordBatch};
use bytes::Bytes;
use copra_compute::operators::batch;
use copra_compute::{DataType, Result, Value};
use copra_proto::ids::Timestamp;

use super::auto_increment::counter_value;
use super::columns::Assignments;
use super::insert::chunks;
use super::table::{Change, Changes, TableWriter};
use super::{Writing, Written};
use crate::executor::locking::{has_join, read_locked};
use crate::executor::pool::Jobs;
use crate::executor::{codec, short};
use crate::planner::plan::{Delete, LockedTable, Plan, Target, Update};

pub(super) async fn update(
    update: &Update,
    input: &Plan,
    writing: &mut Writing<'_>,
) -> Result<Written> {
    let Counts { matched, changed } = run(&update.targets, update.ignore, input, writing).await?;
    let warnings = writing.context.eval.warning_count();
    let info = format!("Rows matched: {matched}  Changed: {changed}  Warnings: {warnings}");
    Ok(Written { affected: changed, found: matched, info, ..Written::default() })
}

pub(super) async fn delete(
    delete: &Delete,
    input: &Plan,
    writing: &mut Writing<'_>,
) -> Result<Written> {
    let Counts { changed, .. } = run(&delete.targets, delete.ignore, input, writing).await?;
    Ok(Written { affected: changed, found: changed, ..Written::default() })
}

#[derive(Default)]
struct Counts {
    matched: u64,
    changed: u64,
}

/// Turns input rows into one target's changes. A target with no assignments is deleted from.
struct Rewriter {
    target: Target,
    writer: Arc<TableWriter>,
    rewrites_entries: bool,
}

struct Rewritten {
    changes: Changes,
    /// The greatest value that was put in the AUTO_INCREMENT column.
    greatest_id: Option<u64>,
}

impl Rewriter {
    fn new(
        target: &Target,
        ignore: bool,
        newest_commit: Timestamp,
        writing: &mut Writing,
    ) -> Result<Self> {
        Ok(Self {
            target: target.clone(),
            writer: TableWriter::new(&target.table, ignore, writing)?,
            rewrites_entries: writing.is_past_snapshot(newest_commit),
        })
    }

    /// `earlier` rows of the statement came before these.
    fn rewrite(
        &self,
        inputs: impl IntoIterator<Item = Vec<Value>>,
        earlier: u64,
    ) -> Result<Rewritten> {
        let (writer, Target { assignments, columns, .. }) = (&*self.writer, &self.target);
        let set =
            Assignments { table: writer.table(), assignments, columns, context: &writer.context };
        let id_column = writer.table().auto_increment_column();
        let (mut changes, mut greatest_id) = (Changes::default(), None);
        for (input, number) in inputs.into_iter().zip(earlier + 1..) {
            let old = &set.row_of(&input);
            if assignments.is_empty() {
                writer.encode(Change::Delete(old), &mut changes);
            } else if let Some(new) = &set.apply(input, old, number)?
                && writer.admits(new)?
            {
                let rewrites_entries = self.rewrites_entries;
                writer.encode(Change::Update { old, new, rewrites_entries }, &mut changes);
                let new_id = id_column.filter(|&column| new[column] != old[column]);
                greatest_id =
                    greatest_id.max(new_id.and_then(|column| counter_value(&new[column])));
            }
        }
        Ok(Rewritten { changes, greatest_id })
    }

    /// Returns how many rows changed.
    async fn apply(&self, rewritten: Rewritten, writing: &mut Writing<'_>) -> Result<u64> {
        if let Some(id) = rewritten.greatest_id {
            writing.ids.observe(self.writer.table(), id).await?;
        }
        self.writer.apply(rewritten.changes, writing).await
    }
}

async fn run(
    targets: &[Target],
    ignore: bool,
    input: &Plan,
    writing: &mut Writing<'_>,
) -> Result<Counts> {
    let path = short::Path::of(input).filter(|_| writing.context.statistics.is_none());
    if let (Some(path), [target]) = (path, targets) {
        let locked = writing.lock(path.keys()).await?;
        let rows = path.finish(locked.into_iter().map(|row| row.value), &writing.context.eval)?;
        let rewriter = Rewriter::new(target, ignore, writing.newest_commit, writing)?;
        let matched = rows.len() as u64;
        let changed = rewriter.apply(rewriter.rewrite(rows, 0)?, writing).await?;
        return Ok(Counts { matched, changed });
    }

    let tables: Vec<_> = targets.iter().map(locked_table).collect();
    let fresh = writing.fresh.clone();
    let read = read_locked(input, &tables, writing.context, fresh, writing.transaction).await?;
    let mut counts = Counts::default();
    for (position, (target, table)) in targets.iter().zip(&tables).enumerate() {
        let mut batches = read.batches.clone();
        if has_join(input) {
            batches = first_appearances(&batches, table).await?;
        }
        if tables[..position].iter().any(|earlier| earlier.table.id == table.table.id) {
            for rows in &mut batches {
                *rows = reread(rows, &input.types, target, writing).await?;
            }
        }
        let rewriter = Arc::new(Rewriter::new(target, ignore, read.newest_commit, writing)?);
        change_all(rewriter, &batches, input.types.as_slice().into(), &mut counts, writing).await?;
    }
    Ok(counts)
}

/// Rewrites chunks on all cores, and applies them in order.
async fn change_all(
    rewriter: Arc<Rewriter>,
    batches: &[RecordBatch],
    types: Arc<[DataType]>,
    counts: &mut Counts,
    writing: &mut Writing<'_>,
) -> Result<()> {
    let slice = |rows: &RecordBatch| {
        chunks(rows.num_rows())
            .map(|range| rows.slice(range.start, range.len()))
            .collect::<Vec<_>>()
    };
    let mut chunks = batches.iter().flat_map(slice).collect::<Vec<_>>().into_iter();
    let mut jobs = Jobs::parallel(&writing.context.env);
    loop {
        while jobs.wants_more()
            && let Some(rows) = chunks.next()
        {
            let (rewriter, types, earlier) = (rewriter.clone(), types.clone(), counts.matched);
            counts.matched += rows.num_rows() as u64;
            jobs.push(rows.num_rows(), move || {
                rewriter.rewrite(batch::to_rows(&rows, &types), earlier)
            });
        }
        let Some(rewritten) = jobs.pop().await else { return Ok(()) };
        counts.changed += rewriter.apply(rewritten?, writing).await?;
        tokio::task::yield_now().await;
    }
}

fn locked_table(target: &Target) -> LockedTable {
    let table = target.table.table.clone();
    let key = table.primary_key.parts.iter().map(|part| target.columns[part.column]).collect();
    LockedTable { table, key }
}

fn keys_of(rows: &RecordBatch, table: &LockedTable) -> Vec<Option<Bytes>> {
    codec::row_keys(&table.table, batch::project(rows, &table.key).columns())
}

/// A join may repeat a row of the target, or have none: keeps the first appearance of each.
async fn first_appearances(
    batches: &[RecordBatch],
    table: &LockedTable,
) -> Result<Vec<RecordBatch>> {
    let mut seen = foldhash::HashSet::<Bytes>::default();
    let mut kept = Vec::with_capacity(batches.len());
    for rows in batches {
        let is_first =
            keys_of(rows, table).into_iter().map(|key| key.is_some_and(|key| seen.insert(key)));
        kept.push(batch::filter(rows, &BooleanArray::from(is_first.collect::<Vec<_>>()))?);
        tokio::task::coop::consume_budget().await;
    }
    Ok(kept)
}

/// The input with the target's columns as the statement has left them, for a table that it also
/// changes under another name. Rows that are gone are dropped.
async fn reread(
    rows: &RecordBatch,
    types: &[DataType],
    target: &Target,
    writing: &mut Writing<'_>,
) -> Result<RecordBatch> {
    let codec = codec::TableCodec::new(target.table.table.clone());
    let keys: Vec<_> = keys_of(rows, &locked_table(target)).into_iter().flatten().collect();
    let locked = writing.lock(&keys).await?;
    let mut current = Vec::with_capacity(keys.len());
    for (mut input, locked) in batch::to_rows(rows, types).zip(locked) {
        let Some(value) = locked.value else { continue };
        for (&position, value) in target.columns.iter().zip(codec.decode(&value)?) {
            input[position] = value;
        }
        current.push(input);
    }
    batch::from_rows(&current, types)
}
