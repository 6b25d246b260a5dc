//! Runs ALTER TABLE by the cheapest means that is right.
//!
//! | The change                                          | Means                 | Writers        |
//! |-----------------------------------------------------|-----------------------|----------------|
//! | leaves every stored row and index entry valid       | a new version         | go on          |
//! | does, and adds indexes on columns already there     | a backfill first      | go on          |
//! | anything else, such as a new type or primary key    | a copy under a new id | wait to the end |

use std::slice;
use std::sync::Arc;

use copra_compute::{DataType, Result, TypeKind};
use copra_kv_client::LockWait;

use super::change::{self, Claim};
use super::syntax::Alteration;
use super::{DdlContext, alteration, backfill, column, rewrite};
use crate::catalog::{Column, ColumnDefault, ColumnId, Index, IndexState, KeyPart, Table};
use crate::executor::sql_error;
use crate::parser::ast::TableName;

/// Returns how many rows were copied.
pub(super) async fn table(
    context: DdlContext<'_>,
    name: &TableName,
    changes: &[Alteration],
) -> Result<u64> {
    let (database, name) = context.qualify(name)?;
    let names = vec![(database.clone(), name.clone())];
    let (claim, catalog) =
        Claim::take(context.node, names, LockWait::For(context.lock_wait)).await?;
    let outcome = async { run(context, catalog.require_table(&database, &name)?, changes).await };
    claim.release(outcome.await).await
}

async fn run(context: DdlContext<'_>, old: Arc<Table>, changes: &[Alteration]) -> Result<u64> {
    let node = context.node;
    let mut new = alteration::apply(&old, changes, context.isolated)?;
    let sets_counter = changes
        .iter()
        .any(|change| matches!(change, Alteration::Options(set) if set.auto_increment.is_some()));
    // A counter cannot go back, but a copy has a new one.
    let lowers_counter = sets_counter
        && old.auto_increment_column().is_some()
        && new.auto_increment_start < node.ids().next_auto_increment(&old).await?;
    if lowers_counter || !keeps_stored_data(&old, &new) {
        return rewrite::copy(context, &old, new, !sets_counter).await;
    }
    if new == *old {
        return Ok(0);
    }
    for column in new.columns.iter_mut().filter(|column| find_column(&old, column.id).is_none()) {
        column.original_default = column::initial_value(column, 1, context.isolated)?;
    }
    let mut current = old.clone();
    if let Some(interim) = with_new_indexes(&old, &new) {
        change::retire(node, slice::from_ref(&old)).await?;
        current = change::succeed(node, &old, interim).await?;
        backfill::fill(context, &current).await?;
        let filled_at = node.kv().timestamp().await.map_err(sql_error)?.ts.0;
        new.indexes
            .iter_mut()
            .filter(|index| is_new(&old, index))
            .for_each(|index| index.complete_since = filled_at);
    }
    change::retire(node, slice::from_ref(&current)).await?;
    change::succeed(node, &current, new).await?;
    Ok(0)
}

pub(super) fn find_column(table: &Table, id: ColumnId) -> Option<usize> {
    table.columns.iter().position(|column| column.id == id)
}

fn is_new(old: &Table, index: &Index) -> bool {
    index.id.0 >= old.next_index_id
}

/// The old table with the new one's added indexes, write-only. `None` if there are none.
fn with_new_indexes(old: &Table, new: &Table) -> Option<Table> {
    let mut interim = Table { next_index_id: new.next_index_id, ..old.clone() };
    for index in new.indexes.iter().filter(|index| is_new(old, index)) {
        let parts = parts_in(old, new, index)
            .expect("a change that needs no copy indexes only old columns");
        interim.indexes.push(Index { parts, state: IndexState::WriteOnly, ..index.clone() });
    }
    interim.is_changing().then_some(interim)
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
            }
            None => has_one_initial_value(column),
        };
    let key_is_kept = |index: &Index| {
        let before =
            old.indexes.iter().chain([&old.primary_key]).find(|before| before.id == index.id);
        parts_in(old, new, index)
            .is_some_and(|parts| before.is_none_or(|before| before.parts == parts))
    };
    new.columns.iter().all(column_is_kept)
        && new.indexes.iter().chain([&new.primary_key]).all(key_is_kept)
        && new.checks.iter().filter(|check| check.enforced).all(|check| {
            old.checks.iter().any(|before| before.enforced && before.condition == check.condition)
        })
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
fn widens(from: &DataType, to: &DataType) -> bool {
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
