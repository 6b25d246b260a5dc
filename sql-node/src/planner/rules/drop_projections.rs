//! Removes projections that only pass columns on, so that other rules can see through them.
//! `prune_columns` later narrows every operator to what is used.

use copra_compute::Result;

use super::{Rewriter, bottom_up};
use crate::planner::logical::{Node, Op};

pub fn apply(node: Node, _: &mut Rewriter) -> Result<Node> {
    bottom_up(node, &mut |node| {
        Ok(match &node.op {
            Op::Project(items) if items.iter().all(|(id, expr)| expr.as_column() == Some(*id)) => {
                node.into_input()
            }
            _ => node,
        })
    })
}
