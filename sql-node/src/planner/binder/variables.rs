//! Reading user variables, and assigning them in a select list.
//!
//! A plan holds a variable as a constant, and the session stores an assigned column when the query
//! ends. That is the same as MySQL's row-by-row assignment unless a query over tables both reads
//! and assigns a variable, as in `@n := @n + 1`, which is therefore refused.

use std::sync::Arc;

use copra_compute::{Expr, Result, SqlError};
use foldhash::HashSet;

use super::Binder;
use crate::catalog::Table;
use crate::parser::ast::{self, Variable};

#[derive(Default)]
pub(super) struct Variables {
    /// The statement is a plain SELECT, whose items may assign.
    pub is_enabled: bool,
    read: HashSet<String>,
    assigned: Vec<Assigned>,
}

struct Assigned {
    name: String,
    column: usize,
    /// What later items read, if there is only one row and its value is known.
    value: Option<Expr>,
}

impl Variables {
    pub fn assigned_columns(&self) -> Vec<(usize, String)> {
        self.assigned.iter().map(|assigned| (assigned.column, assigned.name.clone())).collect()
    }
}

fn read_and_assigned() -> SqlError {
    SqlError::unsupported("reading a user variable in the query that assigns it")
}

impl Binder<'_> {
    pub(super) fn variable(&mut self, variable: &Variable) -> Result<Expr> {
        if let Variable::User(name) = variable {
            if let Some(assigned) =
                self.variables.assigned.iter().rfind(|assigned| assigned.name == *name)
            {
                return assigned.value.clone().ok_or_else(read_and_assigned);
            }
            self.variables.read.insert(name.clone());
        }
        self.context.variable(variable)
    }

    /// Binds what LOAD DATA's SET gives to `column`. Each of `variables` reads a column of `table`.
    pub fn loaded_value(
        &mut self,
        value: &ast::Expr,
        table: &Arc<Table>,
        column: usize,
        variables: &[(String, usize)],
    ) -> Result<Expr> {
        if *value == ast::Expr::Default(None) {
            return self.default_value(&table.columns[column]);
        }
        for (name, column) in variables.iter().cloned() {
            let value = Some(Expr::column(column, table.columns[column].data_type.clone()));
            self.variables.assigned.push(Assigned { name, column, value });
        }
        self.standalone_expr(value, Some(table))
    }

    /// Binds the block's next select item.
    pub(super) fn item_expr(&mut self, expr: &ast::Expr) -> Result<Expr> {
        let is_outermost = self.variables.is_enabled && self.nested_queries == 1;
        let (ast::Expr::Assign { name, value }, true) = (expr, is_outermost) else {
            return self.expr(expr);
        };
        let bound = self.expr(value)?;
        let has_tables = !self.block().scope.tables.is_empty();
        if has_tables && self.variables.read.contains(name) {
            return Err(read_and_assigned());
        }
        let value = (!has_tables && bound.is_constant()).then(|| bound.fold(self.context.eval()));
        let column = self.block().items.len();
        self.variables.assigned.push(Assigned { name: name.clone(), column, value });
        Ok(bound)
    }
}
