//! Turns the input rows of an UPDATE or DELETE into one target's changes.

use std::sync::Arc;

use arrow_array::RecordBatch;
use copra_compute::operators::batch;
use copra_compute::{DataType, Result, Value};
use copra_proto::ids::Timestamp;

use super::Writing;
use super::auto_increment::counter_value;
use super::changes::{Change, Changes};
use super::columns::Assignments;
use super::table::TableWriter;
use crate::planner::plan::Target;

/// A target with no assignments is deleted from.
pub(super) struct Rewriter {
    pub target: Target,
    pub writer: Arc<TableWriter>,
    rewrites_entries: bool,
}

#[derive(Default)]
pub(super) struct Rewritten {
    changes: Changes,
    /// The greatest value that was put in the AUTO_INCREMENT column.
    greatest_id: Option<u64>,
    /// Room for a row as it was.
    old: Vec<Value>,
}

impl Rewriter {
    /// `newest_commit` is the latest among the rows that it will be given.
    pub fn new(
        target: &Target,
        writer: Arc<TableWriter>,
        newest_commit: Timestamp,
        writing: &mut Writing,
    ) -> Self {
        let rewrites_entries = writing.passes_snapshot(newest_commit);
        Self { target: target.clone(), writer, rewrites_entries }
    }

    /// `earlier` rows of the statement came before these.
    pub fn rewrite_batch(
        &self,
        rows: &RecordBatch,
        types: &[DataType],
        earlier: u64,
    ) -> Result<Rewritten> {
        let views = batch::views(rows.columns());
        let (mut input, mut out) = (Vec::new(), Rewritten::default());
        for row in 0..rows.num_rows() {
            input.clear();
            input.extend(views.iter().zip(types).map(|(view, ty)| view.value(row, ty)));
            self.rewrite(&mut input, earlier + 1 + row as u64, &mut out)?;
        }
        Ok(out)
    }

    pub fn rewrite(&self, input: &mut [Value], number: u64, out: &mut Rewritten) -> Result<()> {
        let (writer, Target { assignments, columns, .. }) = (&*self.writer, &self.target);
        if assignments.is_empty() {
            writer.encode(Change::Delete(&input[columns.clone()]), &mut out.changes);
            return Ok(());
        }
        out.old.clear();
        out.old.extend_from_slice(&input[columns.clone()]);
        let (table, old) = (writer.table(), &out.old[..]);
        let set = Assignments {
            table,
            assignments,
            generated: &writer.generated,
            first: columns.start,
            context: &writer.context,
        };
        for assignment in assignments {
            set.assign(assignment.column, &assignment.value, input, number)?;
        }
        if let Some(new) = set.finish(input, old, number)?
            && writer.admits(new)?
        {
            let rewrites_entries = self.rewrites_entries;
            writer.encode(Change::Update { old, new, rewrites_entries }, &mut out.changes);
            let is_id = |column: &usize| table.columns[*column].auto_increment;
            let new_id = assignments.iter().map(|assignment| assignment.column).find(is_id);
            let new_id = new_id.filter(|&column| new[column] != old[column]);
            out.greatest_id =
                out.greatest_id.max(new_id.and_then(|column| counter_value(&new[column])));
        }
        Ok(())
    }

    /// Returns how many rows changed.
    pub async fn apply(&self, rewritten: Rewritten, writing: &mut Writing<'_>) -> Result<u64> {
        if let Some(id) = rewritten.greatest_id {
            writing.options.ids.observe(self.writer.table(), id).await?;
        }
        self.writer.apply(rewritten.changes, writing).await
    }
}
