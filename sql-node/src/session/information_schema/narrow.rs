//! Finds which relations a query of `information_schema` can be about.
//!
//! ORMs ask about one table at a time. Describing every table for each such query would make
//! reading a schema take time in the square of its size. The query still applies its whole WHERE.

use copra_compute::{EvalContext, Expr, Value};

use super::{SystemTable, table_of};
use crate::catalog::INFORMATION_SCHEMA;
use crate::parser::Statement;
use crate::parser::ast::{self, JoinKind, QueryBody, TableRef};
use crate::planner::{self, Context};
use crate::session::context::StatementContext;
use crate::session::rowset::columns_of;

const DATABASE_COLUMNS: [&str; 2] = ["TABLE_SCHEMA", "CONSTRAINT_SCHEMA"];
const NAME_COLUMN: &str = "TABLE_NAME";

/// The terms of a WHERE that depend only on a relation's database and name.
pub(super) struct Filter {
    conditions: Vec<Expr>,
    /// For each column of the conditions, whether it is the name and not the database.
    is_name: Vec<bool>,
    eval: EvalContext,
}

impl Filter {
    pub fn new(
        table: &SystemTable,
        statement: Option<&Statement>,
        context: &StatementContext,
    ) -> Self {
        let mut columns = columns_of(table.columns);
        columns.retain(|(name, _)| name == NAME_COLUMN || DATABASE_COLUMNS.contains(&&**name));
        let is_name = columns.iter().map(|(name, _)| name == NAME_COLUMN).collect();
        // The query itself raises any warnings.
        let eval = context.eval.detached();
        let quiet = StatementContext { eval: &eval, ..*context };
        let bind = |(alias, terms): (&str, &[ast::Expr])| {
            let shape = table_of(INFORMATION_SCHEMA, alias, columns);
            let bound = terms.iter().filter_map(|term| {
                let term = planner::bind_table_expr(term, &shape, &quiet).ok()?;
                Expr::call("istrue", vec![term]).ok().filter(Expr::is_deterministic)
            });
            bound.collect::<Vec<_>>()
        };
        let found = statement.and_then(|statement| terms(statement, table, context.database()));
        let conditions = found.map(bind).unwrap_or_default();
        Self { conditions, is_name, eval }
    }

    pub fn admits(&self, database: &str, name: &str) -> bool {
        if self.conditions.is_empty() {
            return true;
        }
        let cell = |&is_name: &bool| Value::from(if is_name { name } else { database });
        let row: Vec<_> = self.is_name.iter().map(cell).collect();
        let holds = |term: &Expr| term.eval_condition(&row, &self.eval).unwrap_or(true);
        self.conditions.iter().all(holds)
    }
}

/// What a plain SELECT calls the table, and the terms of its WHERE.
fn terms<'a>(
    statement: &'a Statement,
    table: &SystemTable,
    current_database: Option<&str>,
) -> Option<(&'a str, &'a [ast::Expr])> {
    let Statement::Query(query) = statement else { return None };
    let (QueryBody::Select(select), None) = (&query.body, &query.with) else { return None };
    let is_table = |name: &ast::TableName| {
        let database = name.database.as_deref().or(current_database);
        name.name.eq_ignore_ascii_case(table.name)
            && database.is_some_and(|database| database.eq_ignore_ascii_case(INFORMATION_SCHEMA))
    };
    let alias = preserved_alias(select.from.as_ref()?, &is_table)?;
    Some(match select.filter.as_ref()? {
        ast::Expr::And(terms) => (alias, terms.as_slice()),
        term => (alias, std::slice::from_ref(term)),
    })
}

/// Skips the side that an outer join pads, where dropping a row would make a row of NULLs.
fn preserved_alias<'a>(
    from: &'a TableRef,
    is_table: &dyn Fn(&ast::TableName) -> bool,
) -> Option<&'a str> {
    match from {
        TableRef::Named { name, alias, .. } if is_table(name) => {
            Some(alias.as_deref().unwrap_or(&name.name))
        }
        TableRef::Join(join) => {
            let left = (join.kind != JoinKind::Right).then_some(&join.left);
            let right = (join.kind != JoinKind::Left).then_some(&join.right);
            left.into_iter().chain(right).find_map(|side| preserved_alias(side, is_table))
        }
        _ => None,
    }
}
