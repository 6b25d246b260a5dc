//! Removes a DISTINCT over rows that are distinct already.
//!
//! It holds back on a unique index that allows NULL, since several rows may hold NULL.

use copra_compute::Result;

use super::{Rewriter, bottom_up};
use crate::planner::logical::{Node, Op};
use crate::planner::properties::is_unique_on;

pub fn apply(node: Node, _: &mut Rewriter) -> Result<Node> {
    bottom_up(node, &mut |mut node| {
        if let Op::Aggregate { keys, calls } = &mut node.op
            && calls.is_empty()
            && !keys.is_empty()
            && is_unique_on(
                &node.inputs[0],
                &keys.iter().filter_map(|(_, key)| key.as_column()).collect(),
            )
        {
            node.op = Op::Project(std::mem::take(keys));
        }
        Ok(node)
    })
}
