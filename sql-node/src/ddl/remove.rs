//! DROP TABLE, TRUNCATE and RENAME TABLE. Each applies to all of its tables or to none.

use std::collections::BTreeSet;
use std::sync::Arc;

use copra_compute::{ErrorCode, Result, SqlError};

use super::claim::Claim;
use super::foreign_key::{self, Linking};
use super::{DdlContext, change, names, private, require_free};
use crate::catalog::{Entry, Relation, Table, View};
use crate::parser::ast::TableName;

pub(super) async fn drop_tables(
    context: DdlContext<'_>,
    names: &[TableName],
    if_exists: bool,
) -> Result<()> {
    let names = context.locate_all(names)?;
    let (claim, catalog) =
        Claim::take(context.node, names.clone(), context.wait(), context.progress).await?;
    let outcome = async {
        let unknown: Vec<_> = names
            .iter()
            .filter(|(database, name)| catalog.table(database, name).is_none())
            .collect();
        context.report_unknown(&unknown, if_exists)?;
        let tables: Vec<_> =
            names.iter().filter_map(|(database, name)| catalog.table(database, name)).collect();
        if context.checks_keys() {
            foreign_key::require_droppable(&catalog, &tables)?;
        }
        change::retire(context.node, &tables).await?;
        let mut edit = context.node.catalog().edit().await?;
        for table in &tables {
            change::replace(&mut edit, table, None)?;
        }
        edit.commit().await
    };
    claim.release(outcome.await).await
}

pub(super) async fn drop_temporary_tables(
    context: DdlContext<'_>,
    names: &[TableName],
    if_exists: bool,
) -> Result<()> {
    let catalog = context.node.catalog().cached();
    let (mut tables, mut unknown) = (Vec::new(), Vec::new());
    for (database, name) in context.locate_all(names)? {
        match catalog.table(&database, &name).filter(|table| table.is_private()) {
            Some(table) => tables.push(table),
            None => unknown.push((database, name)),
        }
    }
    context.report_unknown(&unknown.iter().collect::<Vec<_>>(), if_exists)?;
    let ids: Vec<_> = tables.iter().map(|table| table.id).collect();
    private::drop_where(context.node, |table| ids.contains(&table.id)).await
}

/// The table moves to a new id, and so to empty keyspaces and new counters.
pub(super) async fn truncate(context: DdlContext<'_>, name: &TableName) -> Result<()> {
    let node = context.node;
    let (database, name) = context.locate(name)?;
    let names = vec![(database.clone(), name.clone())];
    let (claim, catalog) = Claim::take(node, names, context.wait(), context.progress).await?;
    let outcome = async {
        let Relation::Table(old) = catalog.require_relation(&database, &name)? else {
            return Err(SqlError::new(
                ErrorCode::NoSuchTable,
                format!("Table '{database}.{name}' doesn't exist"),
            ));
        };
        let child = foreign_key::find_outside_child(&catalog, std::slice::from_ref(&old));
        if let Some((child, key)) = child.filter(|_| context.checks_keys()) {
            let message = format!(
                "Cannot truncate a table referenced in a foreign key constraint (`{}`.`{}`, \
                 CONSTRAINT `{}`)",
                child.database, child.name, key.name
            );
            return Err(SqlError::new(ErrorCode::TruncateIllegalFk, message));
        }
        let id = node.ids().table_id().await?;
        let mut new = Table { id, auto_increment_start: 1, ..Table::clone(&old) };
        change::retire(node, std::slice::from_ref(&old)).await?;
        new.primary_key.complete_since = context.now().await?;
        let mut edit = node.catalog().edit().await?;
        change::replace(&mut edit, &old, Some(new))?;
        edit.commit().await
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
    let claimed = pairs.iter().flat_map(|(from, to)| [from.clone(), to.clone()]).collect();
    let (claim, catalog) =
        Claim::take(context.node, claimed, context.wait(), context.progress).await?;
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
                    names::rename_table(&mut renamed, database, name);
                    let linking = Linking { old: Some(table), added_keys: &[], checks: false };
                    for child in linking.link(edit.catalog(), &mut renamed)? {
                        edit.put_table(child)?;
                    }
                    change::replace(&mut edit, table, Some(renamed))?;
                }
                Relation::View(view) => {
                    edit.remove(relation.key())?;
                    edit.put(Entry::Relation(Relation::View(Arc::new(View {
                        short_query: view.short_query.clone().filter(|_| database == view.database),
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
