//! Reading and assigning user variables.
//!
//! A variable that the statement never assigns is a constant of the plan, and can narrow a scan.
//! Any other is read anew for each row, as the one type that holds all the values it may have.
//! Neither is known until the whole statement has been seen, so one that reads a variable and later
//! assigns it, as `@n := @n + 1` does, is bound again.

use std::sync::Arc;

use copra_compute::{DataType, Decimal, Expr, Result, SqlError, TypeKind};
use foldhash::{HashMap, HashSet};

use super::Binder;
use crate::catalog::Table;
use crate::parser::ast::{self, Variable};
use crate::planner::Context;

/// Enough for `@x := @x * 1.1` to reach the greatest scale.
const MOST_PASSES: usize = 32;

#[derive(Default)]
pub(super) struct Variables {
    /// The type of each variable that is assigned.
    assigned: HashMap<String, DataType>,
    read: HashSet<String>,
    /// One that has been read has since got a new type.
    is_stale: bool,
    /// The fields that LOAD DATA has put in variables.
    loaded: HashMap<String, Expr>,
}

impl<'a> Binder<'a> {
    /// Runs `bind` on new binders until the types of the variables have settled.
    pub fn settled<T>(
        context: &'a dyn Context,
        bind: impl Fn(&mut Self) -> Result<T>,
    ) -> Result<(T, Self)> {
        let mut binder = Self::new(context);
        let mut bound = bind(&mut binder)?;
        for _ in 1..MOST_PASSES {
            if !binder.variables.is_stale {
                break;
            }
            let variables =
                Variables { assigned: binder.variables.assigned, ..Variables::default() };
            binder = Self { variables, ..Self::new(context) };
            bound = bind(&mut binder)?;
        }
        Ok((bound, binder))
    }

    pub(super) fn variable(&mut self, variable: &Variable) -> Result<Expr> {
        let initial = self.context.variable(variable)?;
        let Variable::User(name) = variable else { return Ok(initial) };
        self.variables.read.insert(name.clone());
        Ok(match (self.variables.assigned.get(name), self.variables.loaded.get(name)) {
            (_, Some(field)) => field.clone(),
            (Some(ty), None) => Expr::variable(name, initial, ty.clone()),
            (None, None) => initial,
        })
    }

    /// `@name := value`.
    pub(super) fn assignment(&mut self, name: &str, value: &ast::Expr) -> Result<Expr> {
        let initial = self.context.variable(&Variable::User(name.to_owned()))?;
        if self.variables.loaded.contains_key(name) {
            return Err(SqlError::unsupported(
                "assigning a variable that holds a field of the file",
            ));
        }
        let value = self.expr(value)?;
        let Variables { assigned, read, is_stale, .. } = &mut self.variables;
        let (before, new) = (assigned.get(name), value.ty().in_variable());
        let mut ty = DataType::common(&[before.unwrap_or(initial.ty()), &new])
            .map_or(new, |common| common.in_variable())
            .with_nullable(true);
        if ty.kind == TypeKind::Decimal {
            ty.length = Decimal::MAX_PRECISION;
        }
        *is_stale |= before != Some(&ty) && read.contains(name);
        assigned.insert(name.to_owned(), ty);
        Expr::assignment(name, value)
    }

    /// Binds what LOAD DATA's SET gives to these columns. Each of `variables` reads a column of `table`.
    pub fn loaded_values(
        context: &'a dyn Context,
        values: &[(usize, &ast::Expr)],
        table: &Arc<Table>,
        variables: &[(String, usize)],
    ) -> Result<Vec<Expr>> {
        let bind_all = |outer: &mut Self| {
            for (name, column) in variables.iter().cloned() {
                let field = Expr::column(column, table.columns[column].data_type.clone());
                outer.variables.loaded.insert(name, field);
            }
            let bind = |&(column, value): &(usize, &ast::Expr)| {
                // A new binder numbers the table's columns from 0.
                let variables = std::mem::take(&mut outer.variables);
                let mut binder = Self { variables, ..Self::new(context) };
                let bound = match value {
                    ast::Expr::Default(None) => binder.default_value(&table.columns[column]),
                    _ => binder.standalone_expr(value, Some(table)),
                };
                outer.variables = binder.variables;
                bound
            };
            values.iter().map(bind).collect::<Result<Vec<Expr>>>()
        };
        Ok(Self::settled(context, bind_all)?.0)
    }
}
