//! UPDATE and DELETE.
//!
//! The input is read with its rows locked and at their newest (see `locking`), and each target's
//! rows are then changed in the input's order. A statement that names its rows by key locks them
//! first and reads them from the locks: one trip, and no Arrow.
//!
//! A large input comes in segments, and a row may have changed between the scan and its lock. If the
//! statement only filters one table, the row's newest version is tested again. Otherwise the
//! statement starts over.

use std::sync::Arc;

use arrow_array::{BooleanArray, RecordBatch};
use bytes::Bytes;
use copra_compute::operators::batch;
use copra_compute::{DataType, Result, Value};
use copra_proto::ids::Timestamp;

use super::rewrite::{Rewriter, Rewritten};
use super::table::TableWriter;
use super::{CHUNK_ROWS, Writing, Written, chunks};
use crate::executor::locking::{LockedInput, Segment, has_join};
use crate::executor::pool::Jobs;
use crate::executor::{codec, short};
use crate::planner::plan::{Delete, LockedTable, Plan, Target, Update};

pub(super) async fn update(
    update: &Update,
    input: &Plan,
    writing: &mut Writing<'_>,
) -> Result<Option<Written>> {
    let counts = run(&update.targets, update.ignore, input, writing).await?;
    Ok(counts.map(|Counts { matched, changed }| {
        let warnings = writing.context.eval.warning_count();
        let info = format!("Rows matched: {matched}  Changed: {changed}  Warnings: {warnings}");
        Written { affected: changed, found: matched, info, ..Written::default() }
    }))
}

pub(super) async fn delete(
    delete: &Delete,
    input: &Plan,
    writing: &mut Writing<'_>,
) -> Result<Option<Written>> {
    let counts = run(&delete.targets, delete.ignore, input, writing).await?;
    Ok(counts.map(|Counts { changed, .. }| Written {
        affected: changed,
        found: changed,
        ..Written::default()
    }))
}

#[derive(Default)]
struct Counts {
    matched: u64,
    changed: u64,
}

async fn run(
    targets: &[Target],
    ignore: bool,
    plan: &Plan,
    writing: &mut Writing<'_>,
) -> Result<Option<Counts>> {
    let writers = targets.iter().map(|target| TableWriter::new(&target.table, ignore, writing));
    let writers = writers.collect::<Result<Vec<_>>>()?;
    let path = short::Path::of(plan).filter(|_| writing.context.statistics.is_none());
    if let (Some(path), [target], [writer]) = (path, targets, &writers[..])
        && (path.keys().len() == 1 || !cascades(target, writer))
    {
        writing.pause().await?;
        return change_by_key(&path, target, writer, writing).await.map(Some);
    }

    let tables: Vec<_> = targets.iter().map(locked_table).collect();
    // Changing one target may change the rows of another.
    let are_entangled = writers.iter().enumerate().any(|(position, writer)| {
        let is_twin = |other: &Arc<TableWriter>| other.table().id == writer.table().id;
        writers.len() > 1 && (writer.links.has_actions() || writers[..position].iter().any(is_twin))
    });
    let input = LockedInput::new(plan, &tables, writing.context, writing.fresh()?);
    let mut input = match (targets, &writers[..]) {
        _ if are_entangled => input.uncut(),
        ([target], [writer])
            if !(has_join(plan) || moves_rows(target) || cascades(target, writer)) =>
        {
            input.unread()
        }
        _ => input,
    };
    let mut changer = Changer {
        types: plan.types.as_slice().into(),
        has_join: has_join(plan),
        read_ts: Timestamp::ZERO,
        counts: Counts::default(),
    };
    let can_recheck = targets.iter().all(|target| target.conditions.is_some());
    while let Some(segment) = input.next(writing.transaction).await? {
        if !segment.is_whole() && !can_recheck && !writing.only_locks {
            writing.prepare_to_repeat();
            if segment.is_stale {
                return Ok(None);
            }
        }
        changer.read_ts = input.read_ts();
        for (position, (target, writer)) in targets.iter().zip(&writers).enumerate() {
            if !writing.only_locks {
                let rewriter =
                    Rewriter::new(target, writer.clone(), segment.newest_commit, writing);
                let is_disturbed = are_entangled && position > 0;
                changer.change(Arc::new(rewriter), &segment, is_disturbed, writing).await?;
            }
        }
        writing.pause().await?;
    }
    Ok((!writing.only_locks).then_some(changer.counts))
}

/// Whether deleting one row of the target may change another, by way of foreign keys.
fn cascades(target: &Target, writer: &TableWriter) -> bool {
    target.assignments.is_empty() && writer.links.has_actions()
}

async fn change_by_key(
    path: &short::Path<'_>,
    target: &Target,
    writer: &Arc<TableWriter>,
    writing: &mut Writing<'_>,
) -> Result<Counts> {
    let locked = writing.lock(path.keys()).await?;
    let rows = path.finish(locked.into_iter().map(|row| row.value), &writing.context.eval)?;
    let rewriter = Rewriter::new(target, writer.clone(), writing.newest_commit, writing);
    let (matched, mut rewritten) = (rows.len() as u64, Rewritten::default());
    for (mut input, number) in rows.into_iter().zip(1..) {
        rewriter.rewrite(&mut input, number, &mut rewritten)?;
    }
    Ok(Counts { matched, changed: rewriter.apply(rewritten, writing).await? })
}

struct Changer {
    /// Those of the input.
    types: Arc<[DataType]>,
    has_join: bool,
    read_ts: Timestamp,
    counts: Counts,
}

impl Changer {
    /// Rewrites chunks on all cores, and applies them in order. With `is_disturbed`, changing the
    /// earlier targets may have changed these rows.
    async fn change(
        &mut self,
        rewriter: Arc<Rewriter>,
        segment: &Segment,
        is_disturbed: bool,
        writing: &mut Writing<'_>,
    ) -> Result<()> {
        let (target, writer) = (&rewriter.target, &rewriter.writer);
        let mut batches = segment.batches.clone();
        if self.has_join {
            batches = first_appearances(&batches, &locked_table(target)).await?;
        }
        let cascades = cascades(target, writer);
        let may_repeat = self.has_join || moves_rows(target);
        let was_met_before = may_repeat && !segment.is_first && segment.has_own_rows;
        let may_differ = segment.is_stale || was_met_before || is_disturbed || cascades;
        let size = if cascades && writer.goes_row_by_row() { 1 } else { CHUNK_ROWS };
        let mut pieces = slices(&batches, size);

        let is_in_order =
            cascades || target.assignments.iter().any(|set| !set.value.is_deterministic());
        let env = &writing.context.env;
        let mut jobs = if is_in_order { Jobs::serial(env) } else { Jobs::parallel(env) };
        loop {
            while jobs.wants_more()
                && let Some(mut rows) = pieces.next()
            {
                if may_differ {
                    rows = self.reread(&rows, &rewriter, was_met_before, writing).await?;
                }
                let (rewriter, types) = (rewriter.clone(), self.types.clone());
                let earlier = self.counts.matched;
                self.counts.matched += rows.num_rows() as u64;
                jobs.push(rows.num_rows(), move || rewriter.rewrite_batch(&rows, &types, earlier));
            }
            let Some(rewritten) = jobs.pop().await else { return Ok(()) };
            self.counts.changed += rewriter.apply(rewritten?, writing).await?;
            // Later segments are small, and a spill in the midst of one would send its keys twice.
            if segment.is_first {
                writing.pause().await?;
            }
        }
    }

    /// The input with the target's columns as they now are. It drops the rows that are gone or no
    /// longer match and, with `was_met_before`, those that an earlier segment has updated.
    async fn reread(
        &self,
        rows: &RecordBatch,
        Rewriter { target, writer, .. }: &Rewriter,
        was_met_before: bool,
        writing: &mut Writing<'_>,
    ) -> Result<RecordBatch> {
        let keys: Vec<_> = keys_of(rows, &locked_table(target)).into_iter().flatten().collect();
        let locked = writing.lock(&keys).await?;
        let mut current = Vec::with_capacity(keys.len());
        for (mut input, locked) in batch::to_rows(rows, &self.types).zip(locked) {
            let Some(value) = locked.value else { continue };
            let row = writer.codec.decode(&value)?;
            let is_updated = was_met_before
                && !target.assignments.is_empty()
                && locked.commit_ts <= self.read_ts;
            let is_kept = row == input[target.columns.clone()]
                || (!is_updated && matches(&row, target, writer)?);
            if is_kept {
                input.splice(target.columns.clone(), row);
                current.push(input);
            }
        }
        batch::from_rows(&current, &self.types)
    }
}

fn moves_rows(target: &Target) -> bool {
    let parts = &target.table.table.primary_key.parts;
    target.assignments.iter().any(|set| parts.iter().any(|part| part.column == set.column))
}

fn matches(row: &[Value], target: &Target, writer: &TableWriter) -> Result<bool> {
    for condition in target.conditions.iter().flatten() {
        if !condition.eval_condition(row, &writer.context)? {
            return Ok(false);
        }
    }
    Ok(true)
}

fn slices(batches: &[RecordBatch], size: usize) -> std::vec::IntoIter<RecordBatch> {
    let mut slices = Vec::new();
    for rows in batches {
        slices.extend(
            chunks(rows.num_rows(), size).map(|range| rows.slice(range.start, range.len())),
        );
    }
    slices.into_iter()
}

fn locked_table(target: &Target) -> LockedTable {
    let table = target.table.table.clone();
    let key = table.primary_key.parts.iter().map(|part| target.columns.start + part.column);
    LockedTable { key: key.collect(), table }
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
