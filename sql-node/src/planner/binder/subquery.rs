//! Subqueries in expressions. Each becomes a join that adds the columns which stand for it.

use copra_compute::operators::{AggregateCall, AggregateFunction, JoinKind};
use copra_compute::{DataType, Expr, Result};

use super::row::{Row, compare_rows};
use super::{Binder, Clause, MAX_PLAN_DEPTH, Relation, too_complex};
use crate::parser::ast;
use crate::planner::logical::{ColumnId, ColumnSet, Join, Node, Op, columns_of, uses_any};
use crate::planner::properties::{has_exactly_one_row, max_rows};

/// A subquery that is bound, but not yet joined to the rows of its block.
pub(super) struct Subquery {
    pub node: Node,
    pub join: Join,
    /// The columns that stand for it in expressions.
    pub outputs: Vec<ColumnId>,
}

impl Subquery {
    pub fn used_columns(&self) -> ColumnSet {
        let mut used = self.node.used_columns();
        used.extend(columns_of(&self.join.membership));
        used
    }

    pub fn attach_to(self, outer: Node) -> Node {
        let correlated = self.join.volatile || self.node.uses_any(&outer.output_set());
        outer.join(self.node, Join { correlated, ..self.join })
    }

    /// Makes the join do the filtering, if `condition` is just this subquery's mark or its negation.
    fn absorb(&mut self, condition: &Expr) -> bool {
        let (kind, mark) = match condition.as_call() {
            Some(("not", [mark])) => (JoinKind::Anti, mark),
            _ => (JoinKind::Semi, condition),
        };
        if self.join.mark.is_none() || self.join.mark != mark.as_column() {
            return false;
        }
        (self.join.kind, self.join.mark) = (kind, None);
        true
    }
}

impl Binder<'_> {
    /// Binds a subquery, and the join of this `kind` that will add it to its block's rows.
    fn subquery(&mut self, query: &ast::Query, kind: JoinKind) -> Result<(Relation, Join)> {
        let before = self.volatile_exprs;
        let relation = self.query(query)?;
        Ok((
            relation,
            Join { volatile: self.volatile_exprs > before, ..Join::new(kind, Vec::new()) },
        ))
    }

    /// The columns of a subquery that yields at most one row.
    pub(super) fn scalar_subquery(&mut self, query: &ast::Query) -> Result<Vec<Expr>> {
        let (relation, join) = self.subquery(query, JoinKind::Scalar)?;
        if self.block().in_branch && max_rows(&relation.node).is_none_or(|rows| rows > 1) {
            return self.counted_subquery(relation, join);
        }
        // New ids, because a field may be a column of the outer query, which an empty result must not null.
        let items: Vec<_> = relation
            .fields
            .iter()
            .map(|field| (self.columns.add(field.column.data_type.clone()), field.expr()))
            .collect();
        let outputs: Vec<ColumnId> = items.iter().map(|item| item.0).collect();
        let values = outputs.iter().map(|id| self.columns.reference(*id)).collect();
        self.add_subquery(Subquery {
            node: relation.node.then(Op::Project(items)),
            join,
            outputs,
        })?;
        Ok(values)
    }

    /// A join would fail on a second row even for the outer rows that never use the subquery. So its
    /// rows are counted instead, and it is an error only to use a value that is one of several.
    fn counted_subquery(&mut self, relation: Relation, join: Join) -> Result<Vec<Expr>> {
        let first = |expr| (AggregateFunction::AnyValue, vec![expr]);
        let firsts = relation.fields.iter().map(|field| first(field.expr()));
        let mut calls = Vec::new();
        for (function, args) in
            std::iter::once((AggregateFunction::Count, Vec::new())).chain(firsts)
        {
            let call = AggregateCall::new(function, args, false)?;
            calls.push((self.columns.add(call.result_type()), call));
        }
        let outputs: Vec<ColumnId> = calls.iter().map(|call| call.0).collect();
        let [rows, values] = [&outputs[..1], &outputs[1..]]
            .map(|ids| ids.iter().map(|id| self.columns.reference(*id)).collect::<Vec<_>>());
        self.add_subquery(Subquery {
            node: relation.node.then(Op::Aggregate { keys: Vec::new(), calls }),
            join,
            outputs,
        })?;
        Ok(values.into_iter().map(|value| Expr::single_row(value, rows[0].clone())).collect())
    }

    pub(super) fn exists(&mut self, query: &ast::Query) -> Result<Expr> {
        let (relation, join) = self.subquery(query, JoinKind::Mark)?;
        self.marked_subquery(relation.node, join)
    }

    pub(super) fn any(
        &mut self,
        op: ast::Comparison,
        value: &ast::Expr,
        query: &ast::Query,
    ) -> Result<Expr> {
        let Row { values, shape } = self.row(value)?;
        if values.len() > 1 && op != ast::Comparison::Equal {
            return Err(super::expr::operand_columns(1));
        }
        let relation = self.query(query)?;
        let fields = Row::flat(relation.fields.iter().map(|field| field.expr()).collect());
        let membership = compare_rows(op, values, fields.shaped(&shape)?)?;
        let join = Join { membership: Some(membership), ..Join::new(JoinKind::Mark, Vec::new()) };
        self.marked_subquery(relation.node, join)
    }

    fn marked_subquery(&mut self, node: Node, join: Join) -> Result<Expr> {
        let ty = DataType::boolean()
            .with_nullable(join.membership.as_ref().is_some_and(|test| test.ty().nullable));
        let mark = self.columns.add(ty.clone());
        let join = Join { mark: Some(mark), ..join };
        self.add_subquery(Subquery { node, join, outputs: vec![mark] })?;
        Ok(Expr::column(mark, ty))
    }

    fn add_subquery(&mut self, subquery: Subquery) -> Result<()> {
        super::check_depth(&subquery.node)?;
        self.block().subqueries.push(subquery);
        if self.block().subqueries.len() > MAX_PLAN_DEPTH {
            return Err(too_complex("joins and subqueries", MAX_PLAN_DEPTH));
        }
        Ok(())
    }

    /// Removes the subqueries that produce `needed`, and those that they use in turn.
    pub(super) fn take_subqueries(&mut self, mut needed: ColumnSet) -> Vec<Subquery> {
        let (mut taken, mut kept) = (Vec::new(), Vec::new());
        while let Some(subquery) = self.block().subqueries.pop() {
            if subquery.outputs.iter().any(|id| needed.contains(id)) {
                needed.extend(subquery.used_columns());
                taken.push(subquery);
            } else {
                kept.push(subquery);
            }
        }
        taken.reverse();
        kept.reverse();
        self.block().subqueries = kept;
        taken
    }

    /// Joins to `node` the subqueries that `exprs` use.
    pub(super) fn attach_subqueries<'e>(
        &mut self,
        node: Node,
        exprs: impl IntoIterator<Item = &'e Expr>,
    ) -> Node {
        if self.block().subqueries.is_empty() {
            return node;
        }
        self.take_subqueries(columns_of(exprs))
            .into_iter()
            .fold(node, |node, subquery| subquery.attach_to(node))
    }

    /// Filters `node`: first by the conditions without a subquery, so that fewer rows reach the others.
    pub(super) fn filter(&mut self, node: Node, conditions: Vec<Expr>) -> Node {
        if self.block().subqueries.is_empty() {
            return node.filter(conditions);
        }
        let pending: ColumnSet = self
            .block()
            .subqueries
            .iter()
            .flat_map(|subquery| &subquery.outputs)
            .copied()
            .collect();
        let (dependent, plain): (Vec<_>, Vec<_>) =
            conditions.into_iter().partition(|condition| uses_any(condition, &pending));
        // HAVING can share a subquery with the select items, which then need its mark.
        let may_absorb = matches!(self.block().clause, Clause::From | Clause::Where);
        dependent.into_iter().fold(node.filter(plain), |mut node, condition| {
            let mut absorbed = false;
            for mut subquery in self.take_subqueries(columns_of([&condition])) {
                absorbed |= may_absorb && subquery.absorb(&condition);
                node = as_constant_row(subquery, &node).attach_to(node);
            }
            if absorbed { node } else { node.filter(vec![condition]) }
        })
    }
}

/// Turns an uncorrelated scalar subquery of a condition into a table of exactly one row, so that
/// the condition becomes an ordinary join condition and can use an index.
fn as_constant_row(subquery: Subquery, outer: &Node) -> Subquery {
    if subquery.join.kind != JoinKind::Scalar
        || subquery.join.volatile
        || subquery.node.uses_any(&outer.output_set())
    {
        return subquery;
    }
    let Subquery { node, join, outputs } = subquery;
    let node = if has_exactly_one_row(&node) { node } else { Node::one_row().join(node, join) };
    Subquery { node, join: Join::new(JoinKind::Inner, Vec::new()), outputs }
}
