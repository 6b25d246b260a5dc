//! Holds a table's rows against its new checks and foreign keys. The table and the keys' parents
//! must be retired, so that what is found stays true.

use std::sync::Arc;

use copra_compute::{ErrorCode, Expr, Result, SqlError, Value};
use copra_kv_client::Snapshot;

use super::foreign_key::Linking;
use super::scan::Scan;
use super::{DdlContext, check};
use crate::catalog::{Catalog, Check, ForeignKey, IndexId, Parent, Table, quote_name};
use crate::executor::{TableCodec, sql_error};

/// The rows are known to pass the checks of `checked`. Returns how many rows were read.
pub(super) async fn run(
    context: DdlContext<'_>,
    catalog: &Catalog,
    table: &Table,
    checked: Option<&Table>,
    linking: Linking<'_>,
) -> Result<u64> {
    let is_known = |check: &Check, condition: &Expr| {
        let Some(old) = checked else { return false };
        // One statement can give a column's name to another.
        let mut same_columns = true;
        condition.for_each_column(&mut |at| {
            let column = &table.columns[at];
            same_columns &=
                old.column_position(&column.name).is_some_and(|at| old.columns[at].id == column.id);
        });
        same_columns
            && old.checks.iter().any(|known| known.enforced && known.condition == check.condition)
    };
    let mut checks = Vec::new();
    for check in table.checks.iter().filter(|check| check.enforced) {
        let condition = check::bind(check, table, context.isolated)?;
        if !is_known(check, &condition) {
            checks.push((&check.name, Expr::call("isfalse", vec![condition])?));
        }
    }
    let table = Arc::new(table.clone());
    let mut keys = Vec::new();
    for key in table.foreign_keys.iter().filter(|key| linking.checks && linking.is_added(key)) {
        let is_own = key.parent() == (&*table.database, &*table.name);
        let parent = if is_own {
            Some(table.clone())
        } else {
            catalog.table(key.parent().0, key.parent().1)
        };
        let parent = parent.and_then(|parent| Parent::of(key, parent));
        keys.push((key, parent.ok_or_else(|| orphan(&table, key))?));
    }
    if checks.is_empty() && keys.is_empty() {
        return Ok(0);
    }

    let (snapshot, codec) = (context.snapshot().await?, TableCodec::new(table.clone()));
    let (mut scan, mut count) = (Scan::new(snapshot.clone(), &table, IndexId::PRIMARY), 0);
    while let Some(pairs) = scan.next().await? {
        let rows =
            pairs.iter().map(|(_, value)| codec.decode(value)).collect::<Result<Vec<_>>>()?;
        for row in &rows {
            for (name, is_violated) in &checks {
                if is_violated.eval_row(row, context.session.eval())?.is_true() {
                    let message = format!("Check constraint '{name}' is violated.");
                    return Err(SqlError::new(ErrorCode::CheckConstraintViolated, message));
                }
            }
        }
        for (key, parent) in &keys {
            if !have_parents(&snapshot, &rows, key, parent).await? {
                return Err(orphan(&table, key));
            }
        }
        count += rows.len() as u64;
        context.report("validating", count)?;
    }
    Ok(count)
}

async fn have_parents(
    snapshot: &Snapshot,
    rows: &[Vec<Value>],
    key: &ForeignKey,
    parent: &Parent,
) -> Result<bool> {
    let (codec, index) = (TableCodec::new(parent.table.clone()), parent.index());
    let mut parent_row = vec![Value::Null; parent.table.columns.len()];
    let mut wanted = Vec::new();
    for row in rows.iter().filter(|row| key.columns.iter().all(|&at| !row[at].is_null())) {
        for (&own, &referenced) in key.columns.iter().zip(&parent.columns) {
            parent_row[referenced] = row[own].clone();
        }
        wanted.push(match index.id {
            IndexId::PRIMARY => codec.row_key(&parent_row),
            _ => codec.index_entry(index, &parent_row).0,
        });
    }
    Ok(snapshot.get(&wanted).await.map_err(sql_error)?.iter().all(Option::is_some))
}

fn orphan(table: &Table, key: &ForeignKey) -> SqlError {
    let message = format!(
        "Cannot add or update a child row: a foreign key constraint fails ({}.{}, {})",
        quote_name(&table.database),
        quote_name(&table.name),
        key.definition(table)
    );
    SqlError::new(ErrorCode::NoReferencedRow, message)
}
