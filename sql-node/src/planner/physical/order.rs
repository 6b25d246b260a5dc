//! What it costs to get a subtree's rows, and to get them in an order that a key already has.

use copra_compute::Expr;
use copra_compute::operators::JoinKind;

use super::{Builder, Want, passed_down};
use crate::planner::logical::{ColumnId, Node, Op, Scan};

/// Columns, and whether each descends.
pub(super) type Order = Vec<(ColumnId, bool)>;

impl Builder<'_> {
    /// In rows scanned. Only a single table's cost is known well; any other is its `rows`.
    pub(super) fn read_cost(&self, node: &Node, rows: f64) -> f64 {
        underlying_scan(node).map_or(rows, |scan| self.best_path(scan, &Want::default()).cost)
    }

    /// How much more it costs to read `node` in `order`, or `None` if that takes a sort.
    pub(super) fn order_cost(&self, node: &Node, order: &[(ColumnId, bool)]) -> Option<f64> {
        let want = Want { order: order.to_vec(), insists: true, ..Want::default() };
        match &node.op {
            _ if order.is_empty() => Some(0.0),
            Op::Scan(scan) if order.iter().all(|(id, _)| scan.ids().contains(id)) => {
                let path = self.best_path(scan, &want);
                path.reverse.map(|_| path.cost - self.best_path(scan, &Want::default()).cost)
            }
            Op::Sort(keys) => {
                let own =
                    keys.iter().map_while(|key| Some((key.expr.as_column()?, key.descending)));
                own.collect::<Order>().starts_with(order).then_some(0.0)
            }
            Op::Limit { .. } if matches!(node.inputs[0].op, Op::Sort(_)) => {
                self.order_cost(&node.inputs[0], order)
            }
            Op::Filter(_) | Op::Project(_) | Op::Lock(_) => {
                let passed = passed_down(&node.op, &want).order;
                self.order_cost(&node.inputs[0], &passed).filter(|_| !passed.is_empty())
            }
            Op::Aggregate { keys, .. } if !has_join(node) => self
                .order_cost(&node.inputs[0], &grouping_order(keys, order).filter(|own| own.1)?.0),
            Op::Join(join) => {
                let may_swap = join.kind == JoinKind::Inner && !join.correlated && !join.straight;
                let mut sides = node.inputs.iter().take(1 + usize::from(may_swap));
                sides.find_map(|side| self.order_cost(side, order))
            }
            _ => None,
        }
    }
}

/// An order of an aggregate's input that brings each group together, if its keys are plain
/// columns, and whether the groups then come in the `wanted` order.
pub(super) fn grouping_order(
    keys: &[(ColumnId, Expr)],
    wanted: &[(ColumnId, bool)],
) -> Option<(Order, bool)> {
    let source = |&(id, descending): &(ColumnId, bool)| {
        Some((keys.iter().find(|key| key.0 == id)?.1.as_column()?, descending))
    };
    let leading: Option<Order> = wanted.iter().map(source).collect();
    let is_as_wanted = leading.is_some();
    let mut order = leading.unwrap_or_default();
    let descending = order.last().is_some_and(|last| last.1);
    for (_, key) in keys {
        let column = key.as_column()?;
        if order.iter().all(|(known, _)| *known != column) {
            order.push((column, descending));
        }
    }
    (!order.is_empty()).then_some((order, is_as_wanted))
}

/// The scan under operators that can run on part of their input.
pub(super) fn underlying_scan(node: &Node) -> Option<&Scan> {
    match &node.op {
        Op::Scan(scan) => Some(scan),
        op if !op.exprs().into_iter().all(Expr::is_deterministic) => None,
        Op::Filter(_) | Op::Project(_) | Op::Aggregate { .. } => underlying_scan(&node.inputs[0]),
        _ => None,
    }
}

/// A join may have to give up its best method to keep an order, at a cost that is not known here.
pub(super) fn has_join(node: &Node) -> bool {
    node.inputs.len() > 1 || node.inputs.iter().any(has_join)
}
