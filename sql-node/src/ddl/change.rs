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
//! The change holds a `Claim` on the table's name throughout. Safety does not rest on that, since
//! every step checks that the table is still the version that it expects.

use std::sync::Arc;

use copra_compute::{ErrorCode, Result, SqlError};
use futures::{StreamExt, TryStreamExt, stream};

use super::writers::wait_for_writers;
use crate::SqlNode;
use crate::catalog::{Edit, EntryKey, Table};
use crate::executor::sql_error;

const PARALLEL_FENCES: usize = 32;

/// Steps 1 and 2. Afterwards the tables' rows do not change until [`replace`] commits.
pub(super) async fn retire(node: &SqlNode, tables: &[Arc<Table>]) -> Result<()> {
    if tables.is_empty() {
        return Ok(());
    }
    let mut edit = node.catalog().edit().await?;
    for table in tables {
        let private_until_ms = expect_version(&edit, table)?.private_until_ms;
        edit.put_table(Table { retiring: true, private_until_ms, ..Table::clone(table) })?;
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
    let (version, private_until_ms) = (old.version + 1, stored.private_until_ms);
    edit.put_table(Table { version, retiring: false, copying_to: None, private_until_ms, ..new })?;
    Ok(edit.catalog().table(&database, &name))
}

/// Step 3 for retired tables that stay as they are.
pub(super) fn renew(edit: &mut Edit, tables: &[Arc<Table>]) -> Result<()> {
    for table in tables {
        let stored = expect_version(edit, table)?;
        replace(edit, table, Some(Table::clone(&stored)))?;
    }
    Ok(())
}

/// All three steps for one table.
pub(super) async fn advance(node: &SqlNode, old: &Arc<Table>, new: Table) -> Result<Arc<Table>> {
    retire(node, std::slice::from_ref(old)).await?;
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
