//! CREATE, ALTER and DROP DATABASE.

use std::sync::Arc;

use copra_compute::{ErrorCode, Result, SqlError};

use super::claim::Claim;
use super::names::{self, Named};
use super::syntax::TextOptions;
use super::{DdlContext, change, current_database, foreign_key, refuse_system_database};
use crate::catalog::{Catalog, Database, Entry, EntryKey, Relation, Table};

pub(super) async fn create(
    context: DdlContext<'_>,
    name: &str,
    if_not_exists: bool,
    text: &TextOptions,
) -> Result<()> {
    names::validate(Named::Database, name)?;
    refuse_system_database(name)?;
    let database =
        Database { name: name.into(), collation: text.resolve(context.server_collation)? };
    let mut edit = context.node.catalog().edit().await?;
    if edit.catalog().database(name).is_some() {
        let message = format!("Can't create database '{name}'; database exists");
        return context.tolerate(SqlError::new(ErrorCode::DbCreateExists, message), if_not_exists);
    }
    edit.put(Entry::Database(Arc::new(database)))?;
    edit.commit().await
}

pub(super) async fn alter(
    context: DdlContext<'_>,
    name: Option<&str>,
    text: &TextOptions,
) -> Result<()> {
    let name = current_database(name.or(context.session.database()))?;
    let mut edit = context.node.catalog().edit().await?;
    let collation = text.resolve(edit.catalog().require_database(name)?.collation)?;
    edit.put(Entry::Database(Arc::new(Database { name: name.into(), collation })))?;
    edit.commit().await
}

/// Returns how many tables and views went with the database.
pub(super) async fn drop(context: DdlContext<'_>, name: &str, if_exists: bool) -> Result<u64> {
    refuse_system_database(name)?;
    loop {
        let catalog = context.node.catalog().latest().await?;
        if catalog.database(name).is_none() {
            let message = format!("Can't drop database '{name}'; database doesn't exist");
            return context
                .tolerate(SqlError::new(ErrorCode::DbDropExists, message), if_exists)
                .map(|()| 0);
        }
        let names = table_names(&catalog, name);
        let (claim, catalog) =
            Claim::take(context.node, names.clone(), context.wait(), context.progress).await?;
        let outcome = if table_names(&catalog, name) == names {
            drop_claimed(context, name, &catalog).await
        } else {
            Err(tables_changed())
        };
        match claim.release(outcome).await {
            Err(error) if error == tables_changed() => {}
            outcome => return outcome,
        }
    }
}

/// Makes DROP DATABASE start again, to claim a table that was created meanwhile.
fn tables_changed() -> SqlError {
    SqlError::new(ErrorCode::TableDefChanged, "The database's tables changed")
}

fn tables(catalog: &Catalog, database: &str) -> Vec<Arc<Table>> {
    catalog.relations_in(database).into_iter().filter_map(Relation::as_table).cloned().collect()
}

fn table_names(catalog: &Catalog, database: &str) -> Vec<(String, String)> {
    tables(catalog, database)
        .iter()
        .map(|table| (table.database.clone(), table.name.clone()))
        .collect()
}

async fn drop_claimed(context: DdlContext<'_>, name: &str, catalog: &Catalog) -> Result<u64> {
    let doomed = tables(catalog, name);
    if context.checks_keys() {
        foreign_key::require_droppable(catalog, &doomed)?;
    }
    change::retire(context.node, &doomed).await?;
    let mut edit = context.node.catalog().edit().await?;
    for table in &doomed {
        change::replace(&mut edit, table, None)?;
    }
    if !tables(edit.catalog(), name).is_empty() {
        return Err(tables_changed());
    }
    let views: Vec<_> = edit.catalog().relations_in(name).into_iter().map(Relation::key).collect();
    let dropped = doomed.len() + views.len();
    views
        .into_iter()
        .chain([EntryKey::Database(name.into())])
        .try_for_each(|key| edit.remove(key))?;
    edit.commit().await?;
    Ok(dropped as u64)
}
