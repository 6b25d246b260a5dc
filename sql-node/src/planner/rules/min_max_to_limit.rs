//! Answers a lone MIN or MAX from one end of an index, by reading the first row in its order.
//!
//! It holds back when no index has that order, as the aggregate is then cheaper than a sort.

use copra_compute::operators::{AggregateFunction, SortKey};
use copra_compute::{Expr, Result};

use super::{Rewriter, bottom_up};
use crate::planner::logical::{ColumnId, Node, Op, Scan, as_equality};

pub fn apply(node: Node, _: &mut Rewriter) -> Result<Node> {
    bottom_up(node, &mut |mut node| {
        if let (Op::Aggregate { keys, calls }, [Node { op: Op::Scan(scan), .. }]) =
            (&node.op, node.inputs.as_mut_slice())
            && let ([], [(_, call)]) = (&keys[..], &calls[..])
            && matches!(call.function, AggregateFunction::Min | AggregateFunction::Max)
            && call.args[0].as_column().is_some_and(|column| has_order_of(scan, column))
        {
            let expr = call.args[0].clone();
            if expr.ty().nullable {
                scan.filters
                    .push(Expr::call("not", vec![Expr::call("isnull", vec![expr.clone()])?])?);
            }
            let sort = Op::Sort(vec![SortKey {
                expr,
                descending: call.function == AggregateFunction::Max,
            }]);
            node.inputs =
                vec![node.inputs.remove(0).then(sort).then(Op::Limit { offset: 0, count: 1 })];
        }
        Ok(node)
    })
}

/// Whether `column` is the first part of some key that the filters do not fix.
fn has_order_of(scan: &Scan, column: ColumnId) -> bool {
    let is_fixed = |id: &ColumnId| {
        let mut equalities = scan.filters.iter().filter_map(as_equality);
        *id != column
            && equalities.any(|(a, b)| [a, b].iter().any(|side| side.as_column() == Some(*id)))
    };
    scan.access_paths().any(|(_, index)| {
        scan.key_columns(index).into_iter().find(|id| !is_fixed(id)) == Some(column)
    })
}
