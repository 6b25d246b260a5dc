//! Strips from an EXISTS or IN subquery what cannot change the answer, and turns the test of IN
//! into an ordinary join condition where NULL and FALSE need not be told apart.
//!
//! It holds back from `x NOT IN (SELECT y ...)` with a nullable side: one NULL rejects every row.

use copra_compute::Result;
use copra_compute::operators::JoinKind;

use super::{Definitions, Rewriter, bottom_up};
use crate::planner::logical::{Join, Node, Op, terms};

pub fn apply(node: Node, _: &mut Rewriter) -> Result<Node> {
    bottom_up(node, &mut |node| {
        let Node { op: Op::Join(mut join), inputs } = node else { return Ok(node) };
        let [left, mut right] = Node::pair(inputs);
        if !join.kind.pairs_rows() {
            if let Some(test) =
                join.membership.take_if(|test| join.kind == JoinKind::Semi || !test.ty().nullable)
            {
                join.conditions.extend(terms(&test, "and"));
            }
            right = strip(right, &mut join);
        }
        Ok(left.join(right, join))
    })
}

fn strip(mut right: Node, join: &mut Join) -> Node {
    loop {
        let tests_only_existence = join.conditions.is_empty() && join.membership.is_none();
        let is_redundant = match &right.op {
            Op::Sort(_) => true,
            Op::Limit { offset, count } => tests_only_existence && *offset == 0 && *count > 0,
            Op::Project(items) => Definitions::new(items)
                .inline_all(join.conditions.iter_mut().chain(&mut join.membership).collect()),
            // A DISTINCT of plain columns.
            Op::Aggregate { keys, calls } => {
                calls.is_empty()
                    && !keys.is_empty()
                    && keys
                        .iter()
                        .all(|(id, key)| key.as_column() == Some(*id) && !key.ty().has_collation())
            }
            _ => false,
        };
        if !is_redundant {
            return right;
        }
        right = right.into_input();
    }
}
