//! A query: its WITH clause, its body, and the ORDER BY, LIMIT and locks that follow.

use copra_compute::{ErrorCode, Result, SqlError};

use super::scope::{Scope, TableColumns};
use super::{Binder, Item, MAX_NESTED_QUERIES, Relation, too_complex};
use crate::parser::ast::{self, QueryBody};
use crate::planner::logical::{Node, Op};

/// The clauses that follow a query's body.
#[derive(Clone, Copy, Default)]
pub(super) struct Tail<'q> {
    pub order_by: &'q [ast::OrderItem],
    pub limit: Option<&'q ast::Limit>,
    pub locks: &'q [ast::Lock],
}

impl<'q> Tail<'q> {
    pub fn of(query: &'q ast::Query) -> Self {
        let ast::Query { with: _, body: _, order_by, limit, locks, into: _, max_execution_ms: _ } =
            query;
        Self { order_by, limit: limit.as_ref(), locks }
    }
}

impl Binder<'_> {
    /// A query that is a whole statement.
    pub fn outermost_query(&mut self, query: &ast::Query) -> Result<Relation> {
        let relation = self.query(query)?;
        if !query.into.is_empty() && query.into.len() != relation.fields.len() {
            return Err(super::set_operation::different_widths());
        }
        Ok(relation)
    }

    /// Sends each IF and CASE of a plain SELECT as the text of the branch that it takes. Clients get
    /// every DECIMAL as text, so the column's type can stay. As in MySQL, rows that are grouped or
    /// come from another query have the one scale of their column.
    pub fn keep_branch_scales(&mut self, query: &ast::Query, relation: &mut Relation) {
        let is_plain =
            matches!(&query.body, QueryBody::Select(select) if select.group_by.is_empty());
        let (Op::Project(items), true) = (&mut relation.node.op, is_plain && query.into.is_empty())
        else {
            return;
        };
        for (item, field) in items.iter_mut().zip(&mut relation.fields) {
            if let Some(text) = item.1.text_of_branch() {
                *item = self.columns.name(text);
                field.id = item.0;
            }
        }
    }

    pub fn query(&mut self, query: &ast::Query) -> Result<Relation> {
        self.in_query(query.with.as_ref(), |binder| binder.body(&query.body, Tail::of(query)))
    }

    /// Binds one level of query, which sees the tables of `with`.
    pub(super) fn in_query<T>(
        &mut self,
        with: Option<&ast::With>,
        bind: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<T> {
        if self.nested_queries == MAX_NESTED_QUERIES {
            return Err(too_complex("nested queries", MAX_NESTED_QUERIES));
        }
        let outer_tables = self.common_tables.declare(with, self.blocks.len())?;
        self.nested_queries += 1;
        let bound = bind(self);
        self.nested_queries -= 1;
        self.common_tables.truncate(outer_tables);
        bound
    }

    pub(super) fn body(&mut self, body: &QueryBody, tail: Tail) -> Result<Relation> {
        let relation = match body {
            QueryBody::Select(select) => {
                return self.in_block(|binder| binder.select(select, tail));
            }
            QueryBody::Values(rows) => self.values(rows)?,
            QueryBody::Nested(query) => self.query(query)?,
            QueryBody::SetOperations { first, rest } => self.set_operations(first, rest)?,
        };
        self.order_and_limit(relation, tail)
    }

    fn values(&mut self, rows: &[Vec<ast::Expr>]) -> Result<Relation> {
        if let Some(row) = rows.iter().position(|row| row.len() != rows[0].len()) {
            return Err(super::insert::wrong_value_count(row));
        }
        let rows = rows.iter().map(|row| self.row_of(row)).collect::<Result<_>>()?;
        self.union_all(rows)
    }

    /// Applies a tail to a finished query, whose output is all that ORDER BY can name.
    pub(super) fn order_and_limit(&mut self, relation: Relation, tail: Tail) -> Result<Relation> {
        if !tail.locks.is_empty() {
            return Err(SqlError::unsupported("a locking clause outside the SELECT that it locks"));
        }
        if tail.order_by.is_empty() {
            return Ok(Relation { node: self.limit(relation.node, tail.limit)?, ..relation });
        }
        self.in_block(|binder| {
            let Relation { node, fields } = relation;
            let block = binder.block();
            block.items = fields.iter().map(|field| Item { expr: field.expr(), column: field.column.clone() }).collect();
            block.scope = Scope::of("".into(), TableColumns::Derived { database: None, fields: fields.as_slice().into() });
            let order_by = binder.order_by(tail.order_by)?;
            if !binder.block().aggregates.is_empty() || !binder.block().windows.is_empty() {
                let message = "ORDER BY contains an aggregate or window function and applies to a UNION, EXCEPT or INTERSECT";
                return Err(SqlError::new(ErrorCode::AggregateOrderForUnion, message));
            }
            let node = binder.attach_subqueries(node, order_by.iter().map(|key| &key.expr));
            Ok(Relation { node: binder.limit(node.then(Op::Sort(order_by)), tail.limit)?, fields })
        })
    }

    pub(super) fn limit(&mut self, node: Node, limit: Option<&ast::Limit>) -> Result<Node> {
        let Some(limit) = limit else { return Ok(node) };
        let (offset, count) = self.offset_and_count(limit)?;
        Ok(node.then(Op::Limit { offset, count }))
    }

    pub fn offset_and_count(&mut self, limit: &ast::Limit) -> Result<(u64, u64)> {
        let ast::Limit { offset, count } = limit;
        let offset =
            offset.as_ref().map(|offset| self.count(offset, "LIMIT")).transpose()?.unwrap_or(0);
        Ok((offset, self.count(count, "LIMIT")?))
    }
}
