//! Replaces a table's definition while other nodes write to the table.
//!
//! At any time only one version of a table can commit writes. Going from version `v` to `v + 1` is:
//!
//! 1. Store `v` as *retiring*. Statements that see this wait instead of starting to write.
//! 2. Give open transactions a moment to finish, and then fence the table at `v + 1`.
//!    The KV nodes now refuse every write made under `v`, from whichever node.
//! 3. Store `v + 1`.
//!
//! Because the fence comes before the new version exists, no two writers ever disagree about the
//! table. A column therefore needs no intermediate state, and an index only the one in which it is
//! filled. The price is that writes pause between steps 1 and 3, normally for milliseconds.
//!
//! The change holds a lock on the table's name throughout. If its node dies, the lock lapses, and
//! whoever takes it next finds the table still changing and restores it: the old definition under
//! a new version. Safety does not rest on that lock, since every step checks that the table is
//! still the version that it expects.

use std::sync::Arc;

use copra_compute::{ErrorCode, Result, SqlError};
use copra_kv_client::{LockWait, Transaction};
use futures::{StreamExt, TryStreamExt, stream};

use super::writers::wait_for_writers;
use crate::SqlNode;
use crate::catalog::{Catalog, Edit, EntryKey, IndexState, Table, name_lock_key};
use crate::executor::sql_error;

const PARALLEL_FENCES: usize = 32;

/// The right to change the tables of some names.
pub(super) struct Claim<'a> {
    node: &'a SqlNode,
    locks: Transaction,
    names: Vec<(String, String)>,
}

impl<'a> Claim<'a> {
    /// Also returns a catalog in which none of the tables is changing.
    pub async fn take(
        node: &'a SqlNode,
        names: Vec<(String, String)>,
        wait: LockWait,
    ) -> Result<(Self, Catalog)> {
        let keys: Vec<_> =
            names.iter().map(|(database, name)| name_lock_key(database, name)).collect();
        let mut locks = node.kv().begin();
        locks.lock(&keys, wait).await.map_err(sql_error)?;
        let catalog = restore(node, &names).await?;
        Ok((Self { node, locks, names }, catalog))
    }

    /// Ends the claim. If the change failed, the tables are first put back as they were.
    pub async fn release<T>(self, outcome: Result<T>) -> Result<T> {
        if outcome.is_err()
            && let Err(error) = restore(self.node, &self.names).await
        {
            tracing::warn!("a failed schema change will be undone later: {error}");
        }
        self.locks.rollback().await;
        outcome
    }
}

/// Steps 1 and 2. Afterwards the tables' rows do not change until [`replace`] commits.
pub(super) async fn retire(node: &SqlNode, tables: &[Arc<Table>]) -> Result<()> {
    let mut edit = node.catalog().edit().await?;
    for table in tables {
        expect_version(&edit, table)?;
        edit.put_table(Table { retiring: true, ..Table::clone(table) })?;
    }
    edit.commit().await?;
    wait_for_writers(node, tables).await;
    let fences: Vec<_> =
        tables.iter().map(|table| node.kv().fence(table.id.0, table.version + 1)).collect();
    stream::iter(fences).buffer_unordered(PARALLEL_FENCES).try_collect().await.map_err(sql_error)
}

/// Step 3: puts `new` in the place of a retired table, or with `None` drops it. Returns what it stored.
pub(super) fn replace(
    edit: &mut Edit,
    old: &Table,
    new: Option<Table>,
) -> Result<Option<Arc<Table>>> {
    let stored = expect_version(edit, old)?;
    edit.remove(EntryKey::Relation { database: old.database.clone(), name: old.name.clone() })?;
    let new_id = new.as_ref().map(|new| new.id);
    for id in
        [Some(old.id), stored.copying_to].into_iter().flatten().filter(|&id| Some(id) != new_id)
    {
        edit.abandon(id, None)?;
    }
    let Some(new) = new else { return Ok(None) };
    super::require_free(edit.catalog(), &new.database, &new.name)?;
    for index in old
        .indexes
        .iter()
        .filter(|old_index| new.indexes.iter().all(|index| index.id != old_index.id))
    {
        edit.abandon(old.id, Some(index.id))?;
    }
    let (database, name) = (new.database.clone(), new.name.clone());
    edit.put_table(Table { version: old.version + 1, retiring: false, copying_to: None, ..new })?;
    Ok(edit.catalog().table(&database, &name))
}

/// Step 3 for one table, as a change of its own.
pub(super) async fn succeed(node: &SqlNode, old: &Table, new: Table) -> Result<Arc<Table>> {
    let mut edit = node.catalog().edit().await?;
    let stored = replace(&mut edit, old, Some(new))?.expect("a table was stored");
    edit.commit().await?;
    Ok(stored)
}

fn expect_version(edit: &Edit, expected: &Table) -> Result<Arc<Table>> {
    let found = edit.catalog().table(&expected.database, &expected.name);
    found.filter(|found| (found.id, found.version) == (expected.id, expected.version)).ok_or_else(
        || {
            let message =
                format!("Table '{}' was changed by another statement; try again", expected.name);
            SqlError::new(ErrorCode::TableDefChanged, message)
        },
    )
}

/// Undoes the unfinished changes to these tables.
async fn restore(node: &SqlNode, names: &[(String, String)]) -> Result<Catalog> {
    let catalog = node.catalog().refresh().await?;
    let tables = names.iter().filter_map(|(database, name)| catalog.table(database, name));
    let mut changing: Vec<_> = tables.filter(|table| table.is_changing()).collect();
    if changing.is_empty() {
        return Ok(catalog);
    }
    changing.sort_by_key(|table| table.id);
    changing.dedup_by_key(|table| table.id);
    retire(node, &changing).await?;
    let mut edit = node.catalog().edit().await?;
    for table in &changing {
        let mut restored = Table::clone(table);
        restored.indexes.retain(|index| index.state == IndexState::Public);
        replace(&mut edit, table, Some(restored))?;
    }
    edit.commit().await?;
    Ok(node.catalog().cached())
}

/// Restores the tables whose change nobody is running any more.
pub async fn recover_abandoned(node: &SqlNode, catalog: &Catalog) -> Result<()> {
    for table in catalog
        .relations()
        .filter_map(|relation| relation.as_table())
        .filter(|table| table.is_changing())
    {
        let name = (table.database.clone(), table.name.clone());
        match Claim::take(node, vec![name], LockWait::NoWait).await {
            Ok((claim, _)) => claim.release(Ok(())).await?,
            Err(error) if error.code == ErrorCode::LockNowait => {}
            Err(error) => return Err(error),
        }
    }
    Ok(())
}

/// Returns once no write that was planned before this call can still commit to these tables.
pub async fn outlast_writers(
    node: &SqlNode,
    names: Vec<(String, String)>,
    wait: LockWait,
) -> Result<()> {
    let (claim, catalog) = Claim::take(node, names, wait).await?;
    let names = claim.names.iter();
    let mut tables: Vec<_> =
        names.filter_map(|(database, name)| catalog.table(database, name)).collect();
    tables.sort_by_key(|table| table.id);
    tables.dedup_by_key(|table| table.id);
    let outcome = async {
        retire(node, &tables).await?;
        let mut edit = node.catalog().edit().await?;
        for table in &tables {
            replace(&mut edit, table, Some(Table::clone(table)))?;
        }
        edit.commit().await
    };
    claim.release(outcome.await).await
}
