//! Which conditions can be CHECK constraints, and what they are called.

use copra_compute::{ErrorCode, Expr, Result, SqlError};

use super::names::{self, Generated, Named};
use super::spelling;
use super::syntax::CheckSpec;
use crate::catalog::{Check, ReferentialAction, Table, same_name};
use crate::parser;
use crate::planner::{self, Context};

const MAX_CHECKS: usize = 1024;

pub(super) fn bind(check: &Check, table: &Table, context: &dyn Context) -> Result<Expr> {
    planner::bind_table_expr(&parser::parse_expr(&check.condition)?, table, context)
}

/// Adds the new checks, after making sure that the old ones still fit the columns.
pub(super) fn add_all(table: &mut Table, specs: &[CheckSpec], context: &dyn Context) -> Result<()> {
    if table.checks.len() + specs.len() > MAX_CHECKS {
        return Err(SqlError::unsupported(format!(
            "more than {MAX_CHECKS} CHECK constraints on a table"
        )));
    }
    for check in &table.checks {
        validate(check, None, table, context)?;
    }
    let existing = table.checks.iter().map(|check| &*check.name);
    let mut generated = Generated::after(&table.name, names::CHECK_INFIX, existing);
    for spec in specs {
        let name = spec.name.clone().unwrap_or_else(|| generated.next_name());
        names::validate(Named::Check, &name)?;
        if table.checks.iter().any(|check| same_name(&check.name, &name)) {
            let message = format!("Duplicate check constraint name '{name}'.");
            return Err(SqlError::new(ErrorCode::CheckConstraintDupName, message));
        }
        let mut check = Check { name, condition: spec.condition.clone(), enforced: spec.enforced };
        validate(&check, spec.column.as_deref(), table, context)?;
        check.condition = spelling::stored_expr(&check.condition);
        table.checks.push(check);
    }
    table.checks.sort_by_key(|check| check.name.to_lowercase());
    Ok(())
}

fn validate(
    check: &Check,
    own_column: Option<&str>,
    table: &Table,
    context: &dyn Context,
) -> Result<()> {
    let refusal = |code, fault: &str| {
        SqlError::new(code, format!("Check constraint '{}' {fault}.", check.name))
    };
    let condition = bind(check, table, context).map_err(|error| match error.code {
        ErrorCode::BadField => refusal(
            ErrorCode::CheckConstraintRefersUnknownColumn,
            &format!("is invalid: {}", error.message),
        ),
        ErrorCode::DefaultValGeneratedVariables => refusal(
            ErrorCode::CheckConstraintVariables,
            "cannot refer to variables or to the session",
        ),
        _ => error,
    })?;
    if !condition.is_deterministic() || condition.reads_clock() {
        return Err(refusal(
            ErrorCode::CheckConstraintFunctionNotAllowed,
            "contains a disallowed function",
        ));
    }
    let mut columns = Vec::new();
    condition.for_each_column(&mut |position| columns.push(&table.columns[position]));
    if own_column.is_some_and(|own| columns.iter().any(|column| !same_name(&column.name, own))) {
        return Err(refusal(
            ErrorCode::ColumnCheckConstraintReferencesOtherColumn,
            "references another column",
        ));
    }
    for key in &table.foreign_keys {
        let is_set =
            key.on_update.changes_children() || key.on_delete == ReferentialAction::SetNull;
        let mut own = key.columns.iter().map(|&position| &table.columns[position]);
        if is_set && let Some(column) = own.find(|column| columns.contains(column)) {
            let message = format!(
                "Column '{}' cannot be used in a check constraint '{}': needed in a foreign key \
                 constraint '{}' referential action.",
                column.name, check.name, key.name
            );
            return Err(SqlError::new(ErrorCode::CheckConstraintUsesFkActionColumn, message));
        }
    }
    if columns.iter().any(|column| column.auto_increment) {
        let fault = "cannot refer to an auto-increment column";
        return Err(refusal(ErrorCode::CheckConstraintRefersAutoIncrementColumn, fault));
    }
    Ok(())
}
