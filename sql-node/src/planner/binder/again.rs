//! Binds once more the parts of a one-table statement that change from one execution to the next.

use copra_compute::Expr;

use super::{Binder, Clause};
use crate::parser::{Statement, ast};
use crate::planner::Context;
use crate::planner::logical::{Columns, terms};
use crate::planner::plan::{InsertRows, Operator, Source};

/// What a statement's WHERE clause is for one execution.
pub struct Rebound {
    pub conditions: Vec<Expr>,
    /// The table's.
    pub columns: Columns,
}

impl Binder<'_> {
    /// Binds the WHERE clause over `source`, and puts this execution's assigned or inserted values
    /// in `write`. `None` if that fails or takes a subquery.
    pub fn again(
        context: &dyn Context,
        statement: &Statement,
        source: &Source,
        write: Option<&mut Operator>,
    ) -> Option<Rebound> {
        let mut binder = Binder::new(context);
        let bind = |binder: &mut Binder| {
            binder.block().scope = binder.table_scope(&source.table, source.alias.clone());
            binder.block().clause = Clause::Where;
            let condition = filter_of(statement).map(|filter| binder.condition(filter));
            let conditions = condition.transpose()?.map(|condition| terms(&condition, "and"));
            let conditions = conditions.unwrap_or_default();
            binder.block().clause = Clause::Value;
            let is_bound = write
                .is_none_or(|write| binder.values_again(statement, &conditions, write).is_some());
            Ok(is_bound.then_some(conditions))
        };
        let conditions = binder.in_block(bind).ok()??;
        (binder.bound_blocks == 1).then_some(Rebound { conditions, columns: binder.columns })
    }

    /// The table's columns have the first ids, so those are their positions too.
    fn values_again(
        &mut self,
        statement: &Statement,
        conditions: &[Expr],
        write: &mut Operator,
    ) -> Option<()> {
        let (targets, assignments) = match (statement, write) {
            (Statement::Update(given), Operator::Update(update)) => {
                (&mut update.targets, &given.assignments[..])
            }
            (Statement::Delete(_), Operator::Delete(delete)) => (&mut delete.targets, &[][..]),
            (Statement::Insert(given), Operator::Insert(insert)) => {
                insert.rows = match &given.source {
                    ast::InsertSource::Literals { values, .. } => {
                        InsertRows::Literals(values.clone())
                    }
                    ast::InsertSource::Rows(rows) => {
                        let bound = self.value_rows(&insert.target.table, rows, &insert.columns);
                        bound.ok().filter(|(_, input)| input.is_none())?.0
                    }
                    ast::InsertSource::Query(_) | ast::InsertSource::Stream(_) => return None,
                };
                return Some(());
            }
            _ => return None,
        };
        let [target] = &mut targets[..] else { return None };
        if let Some(own) = &mut target.conditions {
            *own = conditions.to_vec();
        }
        for (assignment, given) in target.assignments.iter_mut().zip(assignments) {
            let column = &target.table.table.columns[assignment.column];
            assignment.value = self.assigned_value(&given.value, column).ok()?;
        }
        Some(())
    }
}

fn filter_of(statement: &Statement) -> Option<&ast::Expr> {
    match statement {
        Statement::Query(query) => match &query.body {
            ast::QueryBody::Select(select) => select.filter.as_ref(),
            _ => None,
        },
        Statement::Update(update) => update.rows.filter.as_ref(),
        Statement::Delete(delete) => delete.rows.filter.as_ref(),
        Statement::Insert(_) | Statement::Command(_) => None,
    }
}
