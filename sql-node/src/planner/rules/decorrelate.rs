//! Turns a subquery that would run for each outer row into a join that runs it once.
//!
//! The conditions that use outer columns are lifted out of the subquery until they reach the join.
//! An equality passes an aggregate by becoming one of its keys. Whatever cannot be lifted, as from
//! under a LIMIT, leaves the join correlated. So does RAND(), unless it ends up above the join.
//!
//! An aggregate with no GROUP BY has a row even for an outer row that matches nothing, and grouping
//! loses that row. So it is joined as an outer join, and COUNT is turned from NULL back into 0.

use copra_compute::operators::{AggregateFunction, JoinKind};
use copra_compute::{Expr, Result};

use super::{Rewriter, bottom_up};
use crate::planner::logical::{
    ColumnId, ColumnSet, Columns, Join, Node, Op, as_equality, columns_of, split_sides, uses_any,
};
use crate::planner::properties::has_exactly_one_row;

pub fn apply(node: Node, rewriter: &mut Rewriter) -> Result<Node> {
    bottom_up(node, &mut |node| {
        let Node { op: Op::Join(mut join), inputs } = node else { return Ok(node) };
        let [left, right] = Node::pair(inputs);
        let has_one_row = has_exactly_one_row(&right);
        if join.kind == JoinKind::Scalar && has_one_row {
            join.kind = JoinKind::Inner;
        }
        if !join.correlated {
            return Ok(left.join(right, join));
        }
        let mut lifter = Lifter { outer: left.output_set(), columns: rewriter.columns };
        let varies = join.volatile || right.uses_any(&lifter.outer);
        if has_one_row && join.kind == JoinKind::Inner && varies {
            let single = lifter.lift_single_row(right.clone());
            if let Some(single) = single.filter(|single| !join.volatile || single.may_be_shared()) {
                return Ok(single.join_to(left, lifter.columns).filter(join.conditions));
            }
        } else if !join.volatile
            && let Some((right, conditions)) = lifter.lift(right.clone())
        {
            join.conditions.extend(conditions);
            return Ok(left.join(right, Join { correlated: false, ..join }));
        }
        Ok(left.join(right, join))
    })
}

struct Lifter<'a> {
    outer: ColumnSet,
    columns: &'a mut Columns,
}

/// A subquery of exactly one row, taken apart.
struct SingleRow {
    /// What is left to join, and on what. `None` for a SELECT without FROM.
    joined: Option<(Node, Vec<Expr>)>,
    /// The projections to compute above the join, lowest first.
    projections: Vec<Vec<(ColumnId, Expr)>>,
}

impl SingleRow {
    /// Whether what is left to join gives the same rows on every run.
    fn may_be_shared(&self) -> bool {
        let mut is_deterministic = true;
        if let Some((node, _)) = &self.joined {
            node.walk(&mut |node| {
                is_deterministic &= node.op.exprs().into_iter().all(Expr::is_deterministic);
            });
        }
        is_deterministic
    }

    fn join_to(self, left: Node, columns: &Columns) -> Node {
        let passed = left.output();
        let node = match self.joined {
            Some((right, conditions)) => {
                left.join(right, Join::new(JoinKind::LeftOuter, conditions))
            }
            None => left,
        };
        self.projections.into_iter().fold(node, |node, mut items| {
            items.extend(passed.iter().map(|id| columns.pass(*id)));
            node.then(Op::Project(items))
        })
    }
}

impl Lifter<'_> {
    fn is_correlated(&self, op: &Op) -> bool {
        op.exprs().into_iter().any(|expr| uses_any(expr, &self.outer))
    }

    /// Splits `node` into an uncorrelated subtree and conditions over its output and the outer columns.
    fn lift(&mut self, node: Node) -> Option<(Node, Vec<Expr>)> {
        if !node.uses_any(&self.outer) {
            return Some((node, Vec::new()));
        }
        match node.op {
            Op::Filter(conditions) => {
                let (input, mut lifted) = self.lift(node.inputs.into_iter().next()?)?;
                let kept = self.take_correlated(conditions, &mut lifted)?;
                Some((input.filter(kept), lifted))
            }
            Op::Join(mut join) if join.kind == JoinKind::Inner && !join.correlated => {
                let [left, right] = Node::pair(node.inputs);
                let ((left, mut lifted), (right, from_right)) =
                    (self.lift(left)?, self.lift(right)?);
                lifted.extend(from_right);
                join.conditions = self.take_correlated(join.conditions, &mut lifted)?;
                Some((left.join(right, join), lifted))
            }
            ref op if self.is_correlated(op) => None,
            Op::Join(join) => {
                let [left, right] = Node::pair(node.inputs);
                let (left, lifted) = self.lift(left).filter(|_| !right.uses_any(&self.outer))?;
                Some((left.join(right, join), lifted))
            }
            Op::Sort(_) => self.lift(node.into_input()),
            Op::Project(mut items) => {
                let (input, lifted) = self.lift(node.inputs.into_iter().next()?)?;
                let needed = columns_of(&lifted);
                let missing =
                    |id: &ColumnId| needed.contains(id) && items.iter().all(|item| item.0 != *id);
                let added: Vec<_> = input
                    .output()
                    .into_iter()
                    .filter(missing)
                    .map(|id| self.columns.pass(id))
                    .collect();
                items.extend(added);
                Some((input.then(Op::Project(items)), lifted))
            }
            Op::Aggregate { ref keys, .. } if !keys.is_empty() => self.lift_from_aggregate(node),
            _ => None,
        }
    }

    /// Moves the correlated conditions to `lifted`, and returns the others.
    fn take_correlated(&self, conditions: Vec<Expr>, lifted: &mut Vec<Expr>) -> Option<Vec<Expr>> {
        let (correlated, kept): (Vec<_>, Vec<_>) =
            conditions.into_iter().partition(|condition| uses_any(condition, &self.outer));
        lifted.extend(correlated);
        lifted.iter().all(Expr::is_deterministic).then_some(kept)
    }

    fn lift_from_aggregate(&mut self, node: Node) -> Option<(Node, Vec<Expr>)> {
        let Node { op: Op::Aggregate { mut keys, calls }, inputs } = node else { return None };
        let (input, mut lifted) = self.lift(inputs.into_iter().next()?)?;
        let inner = input.output_set();
        for condition in lifted.iter_mut().filter(|condition| uses_any(condition, &inner)) {
            let (outer_side, inner_side) =
                split_sides(as_equality(condition)?, &self.outer, &inner)?;
            // Grouping in the type of the comparison leaves at most one group equal to any outer value.
            let (outer_side, inner_side) =
                Expr::comparable(outer_side.clone(), inner_side.clone()).ok()?;
            let ty = inner_side.ty().clone().with_nullable(true);
            let key = self.columns.add(ty.clone());
            keys.push((key, inner_side));
            *condition = Expr::call("eq", vec![outer_side, Expr::column(key, ty)]).ok()?;
        }
        Some((input.then(Op::Aggregate { keys, calls }), lifted))
    }

    fn lift_single_row(&mut self, mut node: Node) -> Option<SingleRow> {
        let mut projections = Vec::new();
        while let Op::Project(items) = node.op {
            projections.push(items);
            node = node.inputs.pop()?;
        }
        let is_correlated = self.is_correlated(&node.op);
        let joined = match &mut node.op {
            Op::Values { columns, .. } if columns.is_empty() => None,
            Op::Aggregate { calls, .. } if !is_correlated => {
                let mut results = Vec::new();
                for (id, call) in calls {
                    let result = *id;
                    let ty = call.result_type();
                    if call.function == AggregateFunction::Count {
                        *id = self.columns.add(ty.clone());
                        let zero = Expr::typed_literal(ty.zero_value(), ty);
                        results.push((
                            result,
                            Expr::call("ifnull", vec![self.columns.reference(*id), zero]).ok()?,
                        ));
                    } else if ty.nullable {
                        results.push(self.columns.pass(result));
                    } else {
                        return None;
                    }
                }
                projections.push(results);
                Some(self.lift_from_aggregate(node)?)
            }
            _ => return None,
        };
        projections.reverse();
        Some(SingleRow { joined, projections })
    }
}
