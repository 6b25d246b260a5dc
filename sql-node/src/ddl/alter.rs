//! Runs ALTER TABLE by the cheapest means that is right.
//!
//! | The change                                          | Means                 | Writers        |
//! |-----------------------------------------------------|-----------------------|----------------|
//! | leaves every stored row and index entry valid       | a new version         | go on          |
//! | does, and adds indexes on columns already there     | a backfill first      | go on          |
//! | does, and adds a check or a foreign key             | a scan first          | wait for it    |
//! | anything else, such as a new type or primary key    | a copy under a new id | wait to the end |

use std::sync::Arc;

use copra_compute::{DataType, ErrorCode, Result, SqlError, TypeKind};

use super::claim::Claim;
use super::syntax::Alteration;
use super::{DdlContext, FullName, alteration, column, job};
use crate::catalog::{
    Column, ColumnDefault, ColumnId, Index, IndexState, Job, KeyPart, Owner, Table,
};
use crate::parser::ast::TableName;

/// Returns how many rows were copied or checked.
pub(super) async fn table(
    context: DdlContext<'_>,
    name: &TableName,
    changes: &[Alteration],
) -> Result<u64> {
    let (database, name) = context.locate(name)?;
    let (mut names, mut renamed) = (vec![(database.clone(), name.clone())], None);
    for change in changes {
        match change {
            Alteration::RenameTable(to) => renamed = Some(context.qualify(to)?),
            Alteration::AddForeignKey(key) => names.push(key.parent_name(&database)),
            _ => {}
        }
    }
    if let (Some((to, _)), Some(owner)) = (&mut renamed, Owner::of_database(&database)) {
        *to = owner.database(to);
    }
    names.extend(renamed.clone());
    let (claim, catalog) =
        Claim::take(context.node, names, context.wait(), context.progress).await?;
    let outcome = async {
        let old = catalog.require_table(&database, &name)?;
        if let Some((to_database, to)) =
            renamed.as_ref().filter(|to| (&to.0, &to.1) != (&database, &name))
        {
            super::require_free(&catalog, to_database, to)?;
        }
        match plan(context, &old, changes, renamed, claim.runner).await? {
            Some(job) => {
                let table = Table { job: Some(Arc::new(job)), ..Table::clone(&old) };
                match job::run(context, table).await {
                    Err(error) if was_taken_over(context, &old, claim.runner).await => {
                        let message = format!(
                            "The change was cut off, and another node may have finished it: {}",
                            error.message
                        );
                        Err(SqlError::new(ErrorCode::OutcomeUnknown, message))
                    }
                    outcome => outcome,
                }
            }
            None => Ok(0),
        }
    };
    let outcome = outcome.await;
    claim.release(outcome).await
}

/// Whether the table has moved on without this runner, as it does when a node pauses for too long.
async fn was_taken_over(context: DdlContext<'_>, old: &Table, runner: u64) -> bool {
    let Ok(catalog) = context.node.catalog().refresh().await else { return false };
    catalog.table(&old.database, &old.name).is_none_or(|stored| {
        (stored.id, stored.version) != (old.id, old.version)
            && stored.job.as_ref().is_none_or(|job| job.runner != runner)
    })
}

/// `None` if the statement changes nothing.
async fn plan(
    context: DdlContext<'_>,
    old: &Table,
    changes: &[Alteration],
    renamed: Option<FullName>,
    runner: u64,
) -> Result<Option<Job>> {
    let (mut target, added_keys) = alteration::apply(old, changes, renamed, context.isolated)?;
    let sets_counter = changes
        .iter()
        .any(|change| matches!(change, Alteration::Options(set) if set.auto_increment.is_some()));
    // A counter cannot go back, but a copy has a new one.
    let lowers_counter = sets_counter
        && old.auto_increment_column().is_some()
        && target.auto_increment_start < context.node.ids().next_auto_increment(old).await?;
    let copies = lowers_counter || !keeps_stored_data(old, &target);
    if !copies && target == *old && added_keys.is_empty() {
        return Ok(None);
    }
    for column in &mut target.columns {
        if !copies && find_column(old, column.id).is_none() {
            column.original_default = column::initial_value(column, 1, context.isolated)?;
        }
    }
    let variables = context.variables.clone();
    Ok(Some(Job { runner, target, copies, keeps_counter: !sets_counter, added_keys, variables }))
}

pub(super) fn find_column(table: &Table, id: ColumnId) -> Option<usize> {
    table.columns.iter().position(|column| column.id == id)
}

/// Whether `old` lacks one of the new table's indexes, or is still building it.
pub(super) fn is_new(old: &Table, index: &Index) -> bool {
    old.built_indexes().all(|built| built.id != index.id)
}

/// The old table with the new one's added indexes, write-only. `None` if there are none.
pub(super) fn with_new_indexes(old: &Table, new: &Table) -> Option<Table> {
    let indexes = old.built_indexes().cloned().collect();
    let mut interim = Table { next_index_id: new.next_index_id, indexes, ..old.clone() };
    for index in new.indexes.iter().filter(|index| is_new(old, index)) {
        let parts = parts_in(old, new, index)
            .expect("a change that needs no copy indexes only old columns");
        interim.indexes.push(Index { parts, state: IndexState::WriteOnly, ..index.clone() });
    }
    new.indexes.iter().any(|index| is_new(old, index)).then_some(interim)
}

/// The parts of one of `new`'s keys over the columns of `old`, if those encode the same.
fn parts_in(old: &Table, new: &Table, index: &Index) -> Option<Vec<KeyPart>> {
    let part_in_old = |part: &KeyPart| {
        let column = find_column(old, new.columns[part.column].id)?;
        // A part that can be NULL starts with a mark that says whether it is.
        let same_mark =
            old.columns[column].data_type.nullable == new.columns[part.column].data_type.nullable;
        same_mark.then_some(KeyPart { column, ..*part })
    };
    index.parts.iter().map(part_in_old).collect()
}

/// Whether the rows and index entries of `old` are valid for `new` as they are.
fn keeps_stored_data(old: &Table, new: &Table) -> bool {
    let column_is_kept =
        |column: &Column| match find_column(old, column.id).map(|at| &old.columns[at]) {
            Some(before) => {
                widens(&before.data_type, &column.data_type)
                    && (before.auto_increment || !column.auto_increment)
                    && (column.generated.is_none() || column.generated == before.generated)
            }
            None => column.generated.is_none() && has_one_initial_value(column),
        };
    let key_is_kept = |index: &Index| {
        let before =
            old.indexes.iter().chain([&old.primary_key]).find(|before| before.id == index.id);
        parts_in(old, new, index)
            .is_some_and(|parts| before.is_none_or(|before| before.parts == parts))
    };
    new.columns.iter().all(column_is_kept)
        && new.indexes.iter().chain([&new.primary_key]).all(key_is_kept)
}

/// Whether an added column has the same good value in every old row.
fn has_one_initial_value(column: &Column) -> bool {
    match column.default {
        ColumnDefault::Value(_) | ColumnDefault::CurrentTimestamp => true,
        // A zero date may be refused, but only if there are rows.
        ColumnDefault::None => {
            !(column.auto_increment || column.hidden || column.data_type.has_date())
        }
        ColumnDefault::Expression(_) => false,
    }
}

/// Whether every value of `from` is a value of `to`, stored in the same way.
pub fn widens(from: &DataType, to: &DataType) -> bool {
    let holds_values = if from.is_integer() && to.is_integer() {
        from.kind <= to.kind
    } else {
        from.kind == to.kind
            && match from.kind {
                TypeKind::VarChar | TypeKind::Text | TypeKind::Decimal => from.length <= to.length,
                TypeKind::Enum | TypeKind::Set => {
                    to.member_names().starts_with(from.member_names())
                }
                _ => from.length == to.length,
            }
    };
    holds_values
        && (from.physical(), from.unsigned, from.scale, from.collation)
            == (to.physical(), to.unsigned, to.scale, to.collation)
        && (to.nullable || !from.nullable)
}
