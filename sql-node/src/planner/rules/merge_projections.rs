//! Merges a projection into the projection or aggregate above it.
//!
//! It holds back from `SELECT r - r FROM (SELECT RAND() r) t`, which must be 0.

use copra_compute::Result;

use super::{Definitions, Rewriter, bottom_up};
use crate::planner::logical::{Node, Op};

pub fn apply(node: Node, _: &mut Rewriter) -> Result<Node> {
    bottom_up(node, &mut |mut node| {
        if let (Op::Project(_) | Op::Aggregate { .. }, [Node { op: Op::Project(items), .. }]) =
            (&node.op, node.inputs.as_slice())
            && Definitions::new(items).inline_all(node.op.exprs_mut())
        {
            node.inputs = node.inputs.remove(0).inputs;
        }
        Ok(node)
    })
}
