//! Evaluates constant expressions once, and removes what a constant condition or LIMIT 0 rules out.

use copra_compute::operators::JoinKind;
use copra_compute::{Expr, Result};

use super::{Rewriter, bottom_up};
use crate::planner::logical::{Node, Op};

pub fn apply(node: Node, rewriter: &mut Rewriter) -> Result<Node> {
    bottom_up(node, &mut |mut node| {
        // SUM(1/3) adds up more digits than the folded 0.3333 would have.
        let sums = matches!(node.op, Op::Aggregate { .. } | Op::Window(_));
        for expr in node.op.exprs_mut() {
            let is_rounded = sums && !std::ptr::eq(expr, expr.unrounded());
            *expr = if is_rounded {
                expr.with_args(vec![expr.unrounded().fold(rewriter.eval)])
            } else {
                expr.fold(rewriter.eval)
            };
        }
        let is_empty = match &mut node.op {
            Op::Filter(conditions) => is_contradiction(conditions),
            Op::Scan(scan) => is_contradiction(&mut scan.filters),
            Op::Join(join) => {
                is_contradiction(&mut join.conditions)
                    && matches!(join.kind, JoinKind::Inner | JoinKind::Semi)
            }
            Op::Limit { count, .. } => *count == 0,
            _ => false,
        };
        Ok(match &node.op {
            _ if is_empty => Node::empty(node.output()),
            Op::Filter(conditions) if conditions.is_empty() => node.into_input(),
            _ => node,
        })
    })
}

/// Drops the conditions that are always true, and says whether one is never true.
fn is_contradiction(conditions: &mut Vec<Expr>) -> bool {
    conditions.retain(|condition| !condition.as_literal().is_some_and(|value| value.is_true()));
    conditions.iter().any(|condition| condition.as_literal().is_some())
}
