//! What becomes of the children of a key that is given up: RESTRICT, CASCADE and SET NULL.

use std::collections::BTreeMap;
use std::sync::Arc;

use copra_compute::{ErrorCode, EvalContext, Result, SqlError, Value};
use copra_kv_client::{KvError, LockMode, LockedRow, Snapshot};
use futures::FutureExt;
use futures::future::BoxFuture;

use super::children::{Candidate, Children};
use super::{Release, failure};
use crate::catalog::{Reference, ReferentialAction, Table, TableId};
use crate::executor::codec::{self, Arena};
use crate::executor::sql_error;
use crate::executor::write::changes::{Change, Changes};
use crate::executor::write::table::TableWriter;
use crate::executor::write::{Writing, columns};

/// MySQL's limit on a chain of actions, counting the statement's own change.
const MAX_DEPTH: usize = 15;

/// The actions that one statement has set off.
#[derive(Default)]
pub(in crate::executor::write) struct Cascades {
    /// Each child table's writer, and how many of its rows have changed.
    tables: BTreeMap<TableId, (Arc<TableWriter>, u64)>,
    /// For each action under way, outermost first, the parent table if its row was updated.
    chain: Vec<Option<TableId>>,
}

impl Cascades {
    pub fn into_counts(self) -> Vec<(Arc<Table>, u64)> {
        let changed = self.tables.into_values().filter(|(_, rows)| *rows > 0);
        changed.map(|(writer, rows)| (writer.codec.table().clone(), rows)).collect()
    }
}

/// Deals with the children of keys that were all deleted, or of one that was updated.
pub(super) fn act<'a>(
    link: &'a Reference,
    released: &'a [&'a Release],
    writing: &'a mut Writing<'_>,
) -> BoxFuture<'a, Result<()>> {
    async move {
        let is_update = released[0].successor.is_some();
        let parent = link.parent.as_ref().map(|parent| parent.table.id);
        writing.cascades.chain.push(parent.filter(|_| is_update));
        let outcome =
            async { Action::new(link, is_update, writing).run(released, writing).await }.await;
        writing.cascades.chain.pop();
        outcome
    }
    .boxed()
}

struct Action<'a> {
    link: &'a Reference,
    action: ReferentialAction,
    writer: Arc<TableWriter>,
}

impl<'a> Action<'a> {
    fn new(link: &'a Reference, is_update: bool, writing: &mut Writing) -> Self {
        let mut action = if is_update { link.key().on_update } else { link.key().on_delete };
        // As in InnoDB, an update may not come back to a table that it has updated: it might never end.
        let updates = is_update || action == ReferentialAction::SetNull;
        if updates && writing.cascades.chain.contains(&Some(link.child.id)) {
            action = ReferentialAction::Restrict;
        }
        let writer = match writing.cascades.tables.get(&link.child.id) {
            Some((writer, _)) => writer.clone(),
            None => Arc::new(TableWriter::unchecked(&link.child, writing)),
        };
        writing.cascades.tables.entry(link.child.id).or_insert((writer.clone(), 0));
        Self { link, action, writer }
    }

    async fn run(self, released: &[&Release], writing: &mut Writing<'_>) -> Result<()> {
        if !self.action.changes_children() && released.iter().any(|key| key.was_own_child) {
            return Err(self.refusal());
        }
        let snapshot = writing.context.kv.snapshot().await.map_err(sql_error)?;
        self.check_definition(&snapshot, writing).await?;
        let mut children = Children::new(released, snapshot);
        while let Some(page) = children.next_page(&self.writer.codec, writing.transaction).await? {
            if !self.action.changes_children() {
                self.restrict(&page, writing).await?;
                continue;
            }
            // Changing one of these rows may change the next, so each is then read just in time.
            let size = if self.writer.goes_row_by_row() { 1 } else { page.len().max(1) };
            for candidates in page.chunks(size) {
                self.change(candidates, writing).await?;
            }
            writing.pause().await?;
        }
        Ok(())
    }

    /// Fails if the children may have moved to other keys while the statement waited for the parent.
    /// No fence would tell, since a statement that finds none writes nothing in their table.
    async fn check_definition(&self, snapshot: &Snapshot, writing: &Writing<'_>) -> Result<()> {
        let catalog = writing.options.catalogs.at_least(snapshot.catalog_version()).await?;
        let (child, index) = (&self.link.child, self.link.child_index());
        let current = catalog.table(&child.database, &child.name);
        if current.is_some_and(|current| {
            current.id == child.id && current.declared_keys().any(|key| key.id == index.id)
        }) {
            return Ok(());
        }
        Err(sql_error(KvError::SchemaChanged { table: child.id.0 }))
    }

    /// Waits for each row's lock, since its holder may be deleting it.
    async fn restrict(&self, page: &[Candidate<'_>], writing: &mut Writing<'_>) -> Result<()> {
        for candidate in page {
            let key = std::slice::from_ref(&candidate.row_key);
            let locked = writing.lock_in(LockMode::Shared, key).await?;
            if self.child(candidate, &locked[0])?.is_some() {
                return Err(self.refusal());
            }
        }
        Ok(())
    }

    async fn change(&self, candidates: &[Candidate<'_>], writing: &mut Writing<'_>) -> Result<()> {
        let keys: Vec<_> = candidates.iter().map(|candidate| candidate.row_key.clone()).collect();
        let locked = writing.lock_in(LockMode::Exclusive, &keys).await?;
        let mut changes = Changes::default();
        for (candidate, locked) in candidates.iter().zip(locked) {
            let Some(old) = &self.child(candidate, &locked)? else { continue };
            if writing.cascades.chain.len() >= MAX_DEPTH {
                let message =
                    format!("Foreign key cascade delete/update exceeds max depth of {MAX_DEPTH}.");
                return Err(SqlError::new(ErrorCode::FkDepthExceeded, message));
            }
            let rewrites_entries = writing.passes_snapshot(locked.commit_ts);
            match self.updated(old, candidate.release)? {
                None => self.writer.encode(Change::Delete(old), &mut changes),
                Some(new) if new == *old => {}
                Some(new) => {
                    let change = Change::Update { old, new: &new, rewrites_entries };
                    self.writer.encode(change, &mut changes);
                }
            }
        }
        let changed = self.writer.apply(changes, writing).await?;
        writing.cascades.tables.entry(self.link.child.id).and_modify(|(_, rows)| *rows += changed);
        Ok(())
    }

    /// The candidate's newest version, if that still has the key.
    fn child(&self, candidate: &Candidate, locked: &LockedRow) -> Result<Option<Vec<Value>>> {
        let row = locked.value.as_ref().map(|value| self.writer.codec.decode(value)).transpose()?;
        Ok(row.filter(|row| {
            let values = self.link.key().columns.iter().map(|&column| &row[column]);
            let (child, index) = (&self.link.child, self.link.child_index());
            codec::key_prefix(&mut Arena::default(), child, index, values)
                == candidate.release.prefix
        }))
    }

    /// What the action makes of a child. `None` if it deletes it.
    fn updated(&self, old: &[Value], release: &Release) -> Result<Option<Vec<Value>>> {
        let (mut new, positions) = (old.to_vec(), &self.link.key().columns);
        match (self.action, &release.successor, &self.link.parent) {
            (ReferentialAction::SetNull, ..) => {
                positions.iter().for_each(|&column| new[column] = Value::Null);
            }
            (_, Some(successor), Some(parent)) => {
                // The child's column may be shorter than the parent's, or not take NULL.
                let strict = EvalContext { strict: true, ..self.writer.context.detached() };
                for ((&to, &from), value) in positions.iter().zip(&parent.columns).zip(successor) {
                    let (column, from) =
                        (&self.link.child.columns[to], &parent.table.columns[from]);
                    new[to] = columns::convert(value, &from.data_type, column, 1, &strict)
                        .and_then(|value| columns::admit_null(value, column, true, &strict))
                        .map_err(|_| self.refusal())?;
                }
            }
            _ => return Ok(None),
        }
        Ok(Some(new))
    }

    fn refusal(&self) -> SqlError {
        failure(ErrorCode::RowIsReferenced, "delete or update a parent", self.link)
    }
}
