//! Removes sorts whose order nothing above can see, and sort keys that order nothing.
//!
//! It holds back under a LIMIT, a window, GROUP_CONCAT and `@n := @n + 1`, all of which can see it.

use copra_compute::Result;
use copra_compute::operators::AggregateFunction;

use super::Rewriter;
use crate::planner::logical::{Node, Op};

pub fn apply(node: Node, _: &mut Rewriter) -> Result<Node> {
    visit(node, true)
}

fn visit(mut node: Node, order_is_seen: bool) -> Result<Node> {
    if node.op.is_stateful() {
        // Even through a join, as that is how the variable gets its first value.
        return Ok(node);
    }
    let input_order_is_seen = match &mut node.op {
        Op::Sort(keys) => {
            keys.retain(|key| key.expr.as_literal().is_none());
            if keys.is_empty() || !order_is_seen {
                return visit(node.into_input(), order_is_seen);
            }
            false
        }
        Op::Limit { .. } | Op::Window(_) => true,
        Op::Aggregate { calls, .. } => {
            use AggregateFunction::{AnyValue, GroupConcat, JsonArrayAgg, JsonObjectAgg};
            calls.iter().any(|(_, call)| {
                matches!(
                    call.function,
                    AnyValue | GroupConcat { .. } | JsonArrayAgg | JsonObjectAgg
                )
            })
        }
        Op::Filter(_) | Op::Project(_) | Op::Lock(_) => order_is_seen,
        _ => false,
    };
    node.map_inputs(|input| visit(input, input_order_is_seen))
}
