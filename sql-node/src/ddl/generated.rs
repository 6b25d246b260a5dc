//! The rules of generated columns. Every write computes and stores them, virtual ones too.

use copra_compute::{ErrorCode, Expr, Result, SqlError};

use super::alter::find_column;
use crate::catalog::{ReferentialAction, Table, same_name};
use crate::parser;
use crate::planner::{self, Context};

/// Each generated column's position, and its expression over the table's row.
pub(super) fn bind_all(table: &Table, context: &dyn Context) -> Result<Vec<(usize, Expr)>> {
    let mut bound = Vec::new();
    for (position, column) in table.columns.iter().enumerate() {
        if let Some(text) = &column.generated {
            let expr = planner::bind_table_expr(&parser::parse_expr(text)?, table, context)?;
            bound.push((position, expr));
        }
    }
    Ok(bound)
}

fn used_columns(expr: &Expr) -> Vec<usize> {
    let mut used = Vec::new();
    expr.for_each_column(&mut |position| used.push(position));
    used
}

pub(super) fn validate(table: &Table, context: &dyn Context) -> Result<()> {
    for (position, expr) in bind_all(table, context)? {
        let (name, used) = (&table.columns[position].name, used_columns(&expr));
        let is_later = |&at: &usize| at >= position && table.columns[at].generated.is_some();
        let is_set_by_a_key = table.foreign_keys.iter().any(|key| {
            (key.on_update.changes_children() || key.on_delete == ReferentialAction::SetNull)
                && key.columns.iter().any(|column| *column == position || used.contains(column))
        });
        let (code, fault) = if !expr.is_deterministic() || expr.reads_clock() {
            (ErrorCode::GeneratedColumnFunctionNotAllowed, "contains a disallowed function")
        } else if used.iter().any(is_later) {
            (ErrorCode::GeneratedColumnNonPrior, "can refer only to earlier generated columns")
        } else if used.iter().any(|&at| table.columns[at].auto_increment) {
            (ErrorCode::GeneratedColumnRefAutoInc, "cannot refer to an auto-increment column")
        } else if is_set_by_a_key {
            (ErrorCode::CannotAddForeign, "cannot be changed by the action of a foreign key")
        } else if table.unique_mode {
            return Err(SqlError::unsupported("generated columns in unique mode"));
        } else {
            continue;
        };
        return Err(SqlError::new(code, format!("Generated column '{name}' {fault}.")));
    }
    Ok(())
}

/// Refuses to drop or rename a column that an unchanged expression names.
pub(super) fn require_inputs(old: &Table, new: &Table, context: &dyn Context) -> Result<()> {
    let now = |at: usize| find_column(new, old.columns[at].id).map(|at| &new.columns[at]);
    for (position, expr) in bind_all(old, context)? {
        let is_kept = now(position).is_some_and(|c| c.generated == old.columns[position].generated);
        let is_lost =
            |&at: &usize| now(at).is_none_or(|c| !same_name(&c.name, &old.columns[at].name));
        if is_kept && let Some(at) = used_columns(&expr).into_iter().find(is_lost) {
            let message =
                format!("Column '{}' has a generated column dependency.", old.columns[at].name);
            return Err(SqlError::new(ErrorCode::DependentByGeneratedColumn, message));
        }
    }
    Ok(())
}
