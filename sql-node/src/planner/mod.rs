//! From a syntax tree to a physical plan.
//!
//! `binder` resolves names and builds a `logical` plan. `rules` rewrite that. `physical` chooses
//! key `ranges`, join methods and what the cop tasks do, guided by `estimate`, and yields a
//! [`plan::Plan`]. A plan is made for one execution: parameters, variables and the state of the
//! transaction are built into it. `reusable` keeps the work that the next execution would repeat.

mod binder;
mod context;
mod estimate;
mod explain;
mod logical;
mod physical;
pub mod plan;
mod point;
mod properties;
mod ranges;
mod reusable;
mod rules;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use copra_compute::{Expr, Result, SqlError};

pub use self::binder::written_literal;
use self::binder::{Binder, Write};
pub use self::context::{Context, Relation, Settings};
pub use self::explain::{Execution, explain, outline};
use self::logical::{ColumnId, Node, Op};
use self::plan::{AssignedQuery, InsertRows, Operator, Plan};
pub use self::ranges::lookup_ranges;
pub use self::reusable::Reusable;
use crate::catalog::Table;
use crate::parser::{Statement, ast};
use crate::session::ResultColumn;

#[derive(Clone, Debug)]
pub struct Planned {
    pub plan: Plan,
    /// Empty for INSERT, UPDATE and DELETE.
    pub columns: Arc<[ResultColumn]>,
    /// `SELECT ... INTO`: the user variables that take the row in place of the client.
    pub into: Vec<String>,
    /// How many numbers the statement and its logical operators took. EXPLAIN goes on from there.
    numbered: usize,
}

/// Plans a query, INSERT, UPDATE or DELETE that a client sent.
pub fn plan(statement: &Statement, context: &dyn Context) -> Result<Planned> {
    let Statement::Query(query) = statement else {
        let (write, binder) = Binder::settled(context, |binder| bind_write(statement, binder))?;
        return plan_write(write, binder, context);
    };
    let planned = match query.limit.as_ref().filter(|_| query.body.counts_found_rows()) {
        Some(limit) => plan_counted(query, limit, context)?,
        None => {
            let (relation, binder) = bind_query(query, context)?;
            plan_relation(relation, binder, context)?
        }
    };
    Ok(Planned { into: query.into.clone(), ..planned })
}

fn bind_query<'a>(
    query: &ast::Query,
    context: &'a dyn Context,
) -> Result<(binder::Relation, Binder<'a>)> {
    let (mut relation, mut binder) =
        Binder::settled(context, |binder| binder.outermost_query(query))?;
    binder.keep_branch_scales(query, &mut relation);
    if let Some(count) = context.settings().select_limit.filter(|_| query.limit.is_none()) {
        relation.node = relation.node.then(Op::Limit { offset: 0, count });
    }
    Ok((relation, binder))
}

/// SQL_CALC_FOUND_ROWS needs every row, so nothing below the root may know of the limit.
fn plan_counted(query: &ast::Query, limit: &ast::Limit, context: &dyn Context) -> Result<Planned> {
    let whole = ast::Query { limit: None, ..query.clone() };
    let (relation, mut binder) = Binder::settled(context, |binder| binder.outermost_query(&whole))?;
    let (offset, count) = binder.offset_and_count(limit)?;
    let mut planned = plan_relation(relation, binder, context)?;
    let rows = planned.plan.estimated_rows.min(count as f64);
    planned.plan = planned.plan.then(Operator::CountingLimit { offset, count }, rows);
    planned.plan.assign_ids(&mut 0);
    Ok(planned)
}

/// Plans a query whose one row holds the values of `exprs`.
pub fn plan_exprs(exprs: &[ast::Expr], context: &dyn Context) -> Result<Planned> {
    let (relation, binder) = Binder::settled(context, |binder| binder.row_of(exprs))?;
    plan_relation(relation, binder, context)
}

/// Checks a statement that is being prepared, and returns its result columns.
pub fn describe(statement: &Statement, context: &dyn Context) -> Result<Vec<ResultColumn>> {
    match statement {
        Statement::Query(query) => {
            let (relation, _) = Binder::settled(context, |binder| binder.outermost_query(query))?;
            Ok(relation
                .fields
                .into_iter()
                .map(|field| field.column)
                .filter(|_| query.into.is_empty())
                .collect())
        }
        write => bind_write(write, &mut Binder::new(context)).map(|_| Vec::new()),
    }
}

pub fn describe_query(query: &ast::Query, context: &dyn Context) -> Result<Vec<ResultColumn>> {
    Ok(Binder::new(context).query(query)?.fields.into_iter().map(|field| field.column).collect())
}

/// Binds an expression that has no column and no subquery.
pub fn bind_constant(expr: &ast::Expr, context: &dyn Context) -> Result<Expr> {
    Binder::new(context).standalone_expr(expr, None)
}

/// Binds an expression over a row of all of `table`'s columns.
pub fn bind_table_expr(expr: &ast::Expr, table: &Table, context: &dyn Context) -> Result<Expr> {
    Binder::new(context).standalone_expr(expr, Some(&Arc::new(table.clone())))
}

/// Binds what LOAD DATA's SET gives to these columns. Each of `variables` reads a column of `table`.
pub fn bind_loaded_values(
    values: &[(usize, &ast::Expr)],
    table: &Arc<Table>,
    variables: &[(String, usize)],
    context: &dyn Context,
) -> Result<Vec<Expr>> {
    Binder::loaded_values(context, values, table, variables)
}

fn bind_write(statement: &Statement, binder: &mut Binder) -> Result<Write> {
    match statement {
        Statement::Insert(insert) => binder.insert(insert),
        Statement::Update(update) => binder.update(update),
        Statement::Delete(delete) => binder.delete(delete),
        Statement::Query(_) | Statement::Command(_) => {
            Err(SqlError::unsupported("a plan for this statement"))
        }
    }
}

fn plan_relation(
    relation: binder::Relation,
    mut binder: Binder,
    context: &dyn Context,
) -> Result<Planned> {
    let (output, result): (Vec<_>, Vec<_>) =
        relation.fields.into_iter().map(|field| (field.id, field.column)).unzip();
    let (plan, operators) = optimize(relation.node, &output, &mut binder, context)?;
    Ok(finish(plan, result.into(), operators))
}

fn plan_write(mut write: Write, mut binder: Binder, context: &dyn Context) -> Result<Planned> {
    if let Operator::Insert(insert) = &mut write.operator {
        for AssignedQuery { assignment, uses, plan: (node, output) } in write.subqueries {
            let (plan, _) = optimize(node, &output, &mut binder, context)?;
            insert.subqueries.push(AssignedQuery { assignment, uses, plan });
        }
    }
    let input = write
        .input
        .map(|(node, output)| optimize(node, &output, &mut binder, context))
        .transpose()?;
    let (input, operators) = input.unzip();
    Ok(finish(write_plan(write.operator, input), Arc::default(), operators.unwrap_or(0)))
}

fn write_plan(operator: Operator, input: Option<Plan>) -> Plan {
    let rows = match &operator {
        Operator::Insert(insert) => match &insert.rows {
            InsertRows::Literals(values) => Some(values.len() / insert.columns.len()),
            InsertRows::Exprs(rows) => Some(rows.len()),
            InsertRows::Input | InsertRows::Stream(_) => None,
        },
        _ => None,
    };
    let rows = rows
        .map(|rows| rows as f64)
        .or(input.as_ref().map(|input| input.estimated_rows))
        .unwrap_or_default();
    Plan::new(operator, input.into_iter().collect(), Vec::new(), rows)
}

/// Returns the plan, and how many logical operators the binder made.
fn optimize(
    node: Node,
    output: &[ColumnId],
    Binder { columns, hints, .. }: &mut Binder,
    context: &dyn Context,
) -> Result<(Plan, usize)> {
    binder::check_depth(&node)?;
    let mut operators = 0;
    node.walk(&mut |_| operators += 1);
    if let Some(plan) = point::plan(&node, output, context.eval()) {
        return Ok((plan, operators));
    }
    let node = rules::optimize(
        node,
        &mut rules::Rewriter { columns, eval: context.eval(), required: output },
    )?;
    Ok((physical::Builder::new(context, columns, hints, &node).plan(node, output)?, operators))
}

fn finish(mut plan: Plan, columns: Arc<[ResultColumn]>, logical_operators: usize) -> Planned {
    plan.assign_ids(&mut 0);
    Planned { plan, columns, into: Vec::new(), numbered: 1 + logical_operators }
}
