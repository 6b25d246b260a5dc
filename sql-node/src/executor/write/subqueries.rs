//! Runs the subqueries of ON DUPLICATE KEY UPDATE.

use copra_compute::operators::batch;
use copra_compute::{Expr, Result, SqlError, Value};

use super::Writing;
use crate::executor::scope::Scope;
use crate::executor::{Context, no_snapshot};
use crate::planner::plan::{ASSIGNED_ROW, AssignedQuery};

/// They see the tables as they were when the statement began.
pub(super) struct Subqueries<'a> {
    /// Each with its value, if that is the same for every row and is known.
    queries: Vec<(&'a AssignedQuery, Option<Expr>)>,
    scope: Option<Scope>,
}

impl<'a> Subqueries<'a> {
    pub fn new(queries: &'a [AssignedQuery], writing: &Writing) -> Self {
        let scope = writing.fresh.as_ref().filter(|_| !queries.is_empty()).map(|fresh| {
            let transaction = &*writing.transaction;
            let writes = transaction.has_writes().then(|| transaction.writes());
            let context = Context { statistics: None, ..writing.context.clone() };
            Scope::new(context, fresh.clone(), writes)
        });
        Self { queries: queries.iter().map(|query| (query, None)).collect(), scope }
    }

    /// The value of an assignment over `input`, as a literal, if it has a subquery.
    pub async fn value(&mut self, assignment: usize, input: &[Value]) -> Result<Option<Expr>> {
        let found = self.queries.iter_mut().find(|(query, _)| query.assignment == assignment);
        let Some((query, known)) = found else { return Ok(None) };
        let scope = self.scope.as_ref().ok_or_else(no_snapshot)?;
        if query.uses.is_empty() && known.is_some() {
            return Ok(known.clone());
        }
        let (row, types): (Vec<_>, Vec<_>) =
            query.uses.iter().map(|(position, ty)| (input[*position].clone(), ty.clone())).unzip();
        let mut scope = scope.clone();
        scope.working_tables.push((ASSIGNED_ROW, [batch::from_rows(&[row], &types)?].into()));
        let root = scope.build(&query.plan)?;
        let batches = root.collect().await?;
        let rows = batches.first().ok_or_else(|| SqlError::internal("a value has no row"))?;
        let ty = &query.plan.types[0];
        *known = Some(Expr::typed_literal(Value::from_array(rows.column(0), 0, ty), ty.clone()));
        Ok(known.clone())
    }
}
