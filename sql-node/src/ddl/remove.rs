//! DROP TABLE, TRUNCATE and RENAME TABLE. Each applies to all of its tables or to none.

use std::collections::BTreeSet;
use std::sync::Arc;

use copra_compute::{ErrorCode, Result, SqlError};
use copra_kv_client::LockWait;

use super::change::{self, Claim};
use super::{DdlContext, check, require_free};
use crate::catalog::{Entry, Relation, Table, View};
use crate::executor::sql_error;
use crate::parser::ast::TableName;

pub(super) async fn drop_tables(
    context: DdlContext<'_>,
    names: &[TableName],
    if_exists: bool,
) -> Result<()> {
    let names = context.qualify_all(names)?;
    let (claim, catalog) =
        Claim::take(context.node, names.clone(), LockWait::For(context.lock_wait)).await?;
    let outcome = async {
        let unknown: Vec<_> = names
            .iter()
            .filter(|(database, name)| catalog.table(database, name).is_none())
            .collect();
        context.report_unknown(&unknown, if_exists)?;
        let tables: Vec<_> =
            names.iter().filter_map(|(database, name)| catalog.table(database, name)).collect();
        change::retire(context.node, &tables).await?;
        let mut edit = context.node.catalog().edit().await?;
        for table in &tables {
            change::replace(&mut edit, table, None)?;
        }
        edit.commit().await
    };
    claim.release(outcome.await).await
}

/// The table moves to a new id, and so to empty keyspaces and new counters.
pub(super) async fn truncate(context: DdlContext<'_>, name: &TableName) -> Result<()> {
    let node = context.node;
    let (database, name) = context.qualify(name)?;
    let names = vec![(database.clone(), name.clone())];
    let (claim, catalog) = Claim::take(node, names, LockWait::For(context.lock_wait)).await?;
    let outcome = async {
        let Relation::Table(old) = catalog.require_relation(&database, &name)? else {
            return Err(SqlError::new(
                ErrorCode::NoSuchTable,
                format!("Table '{database}.{name}' doesn't exist"),
            ));
        };
        let mut new = Table {
            id: node.ids().table_id().await?,
            auto_increment_start: 1,
            ..Table::clone(&old)
        };
        change::retire(node, std::slice::from_ref(&old)).await?;
        new.primary_key.complete_since = node.kv().timestamp().await.map_err(sql_error)?.ts.0;
        change::succeed(node, &old, new).await.map(drop)
    };
    claim.release(outcome.await).await
}

/// The sources are retired first, so that no write reaches a table under its old name afterwards.
pub(super) async fn rename(
    context: DdlContext<'_>,
    pairs: &[(TableName, TableName)],
) -> Result<()> {
    let qualified =
        pairs.iter().map(|(from, to)| Ok((context.qualify(from)?, context.qualify(to)?)));
    let pairs = qualified.collect::<Result<Vec<_>>>()?;
    let sources: BTreeSet<_> = pairs.iter().map(|(from, _)| from.clone()).collect();
    let names = sources.iter().cloned().collect();
    let (claim, catalog) =
        Claim::take(context.node, names, LockWait::For(context.lock_wait)).await?;
    let outcome = async {
        let tables: Vec<_> =
            sources.iter().filter_map(|(database, name)| catalog.table(database, name)).collect();
        change::retire(context.node, &tables).await?;
        let mut edit = context.node.catalog().edit().await?;
        for (from, (database, name)) in pairs {
            let relation = edit.catalog().require_relation(&from.0, &from.1)?;
            require_free(edit.catalog(), &database, &name)?;
            match &relation {
                Relation::Table(table) => {
                    let mut renamed = Table::clone(table);
                    check::rename_table(&mut renamed, database, name);
                    change::replace(&mut edit, table, Some(renamed))?;
                }
                Relation::View(view) => {
                    edit.remove(relation.key())?;
                    edit.put(Entry::Relation(Relation::View(Arc::new(View {
                        database,
                        name,
                        ..View::clone(view)
                    }))))?;
                }
            }
        }
        edit.commit().await
    };
    claim.release(outcome.await).await
}
