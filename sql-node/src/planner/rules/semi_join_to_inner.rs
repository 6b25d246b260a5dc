//! Turns `x IN (a few rows)` into an inner join with the distinct rows. The small side can then
//! come first, and look its keys up in the large one.
//!
//! It holds back when a condition is not an equality, as one left row could then match two rows.

use copra_compute::operators::JoinKind;
use copra_compute::{Expr, Result};

use super::{Rewriter, bottom_up};
use crate::planner::estimate::Estimator;
use crate::planner::logical::{Join, Node, Op, as_equality, split_sides};
use crate::planner::properties::{is_unique_on, max_rows};

/// How many times larger the left side has to be.
const MIN_RATIO: f64 = 10.0;

pub fn apply(node: Node, rewriter: &mut Rewriter) -> Result<Node> {
    let estimator = Estimator::new(&node, rewriter.eval);
    bottom_up(node, &mut |node| {
        let (
            Op::Join(Join { kind: JoinKind::Semi, conditions, correlated: false, .. }),
            [left, right],
        ) = (&node.op, &node.inputs[..])
        else {
            return Ok(node);
        };
        let (left_columns, right_columns) = (left.output_set(), right.output_set());
        let sides = |condition| split_sides(as_equality(condition)?, &left_columns, &right_columns);
        let is_small =
            max_rows(right).is_some() || estimator.rows(right) * MIN_RATIO <= estimator.rows(left);
        let Some(pairs) = conditions
            .iter()
            .map(sides)
            .collect::<Option<Vec<_>>>()
            .filter(|pairs| is_small && !pairs.is_empty())
        else {
            return Ok(node);
        };
        let (mut keys, mut equalities) = (Vec::new(), Vec::new());
        for (left_side, right_side) in pairs {
            let (left_side, right_side) = Expr::comparable(left_side.clone(), right_side.clone())?;
            let (id, key) = rewriter.columns.name(right_side);
            equalities.push(Expr::call("eq", vec![left_side, Expr::column(id, key.ty().clone())])?);
            if keys.iter().all(|(known, _)| *known != id) {
                keys.push((id, key));
            }
        }
        let is_distinct =
            is_unique_on(right, &keys.iter().filter_map(|(_, key)| key.as_column()).collect());
        let [left, right] = Node::pair(node.inputs);
        let right = right.then(if is_distinct {
            Op::Project(keys)
        } else {
            Op::Aggregate { keys, calls: Vec::new() }
        });
        Ok(left.join(right, Join::new(JoinKind::Inner, equalities)))
    })
}
