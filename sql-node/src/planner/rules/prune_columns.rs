//! Removes the columns that nothing uses, and the joins and windows that only add such columns.
//!
//! It holds back from the keys of an aggregate, which decide how many rows there are, and from
//! assignments to variables.

use copra_compute::Result;
use copra_compute::operators::JoinKind;

use super::Rewriter;
use crate::planner::logical::{ColumnId, ColumnSet, Columns, Node, Op, columns_of};

pub fn apply(node: Node, rewriter: &mut Rewriter) -> Result<Node> {
    Ok(prune(node, &rewriter.required.iter().copied().collect(), rewriter.columns))
}

/// The result has the `wanted` columns that `node` had, and may have a few more.
fn prune(mut node: Node, wanted: &ColumnSet, columns: &Columns) -> Node {
    let is_wanted = |id: &ColumnId| wanted.contains(id);
    let mut needed = ColumnSet::new();
    match &mut node.op {
        Op::Scan(scan) => scan.columns.retain(is_wanted),
        Op::Values { .. } | Op::JsonTable { .. } | Op::WorkingTable { .. } => {}
        Op::Project(items) => items.retain(|item| is_wanted(&item.0) || item.1.is_stateful()),
        Op::Aggregate { calls, .. } => calls.retain(|call| is_wanted(&call.0)),
        Op::Expand { columns, copies } => {
            copies.iter_mut().for_each(|copy| retain_wanted(copy, columns, wanted));
            columns.retain(is_wanted);
        }
        Op::Union { columns, sources } => {
            sources.iter_mut().for_each(|sources| retain_wanted(sources, columns, wanted));
            columns.retain(is_wanted);
        }
        Op::RecursiveUnion { .. } => {}
        Op::Window(window) => {
            window.calls.retain(|call| is_wanted(&call.0));
            if window.calls.is_empty() {
                return prune(node.into_input(), wanted, columns);
            }
            needed.clone_from(wanted);
        }
        Op::Join(join) => {
            let keeps_left_rows = matches!(join.kind, JoinKind::Mark | JoinKind::Scalar);
            if keeps_left_rows && !node.inputs[1].output().iter().chain(&join.mark).any(is_wanted) {
                return prune(node.into_input(), wanted, columns);
            }
            return prune_join(node, wanted, columns);
        }
        Op::Lock(lock) => {
            needed.extend(wanted.iter().chain(lock.tables.iter().flat_map(|table| &table.key)))
        }
        Op::Filter(_) | Op::Sort(_) | Op::Limit { .. } => needed.clone_from(wanted),
    }
    needed.extend(columns_of(node.op.exprs()));
    let inputs = node.inputs.into_iter().enumerate().map(|(position, input)| match &node.op {
        Op::Union { sources, .. } | Op::RecursiveUnion { sources, .. } => {
            prune(input, &sources[position].iter().copied().collect(), columns)
        }
        _ => prune(input, &needed, columns),
    });
    node.inputs = inputs.collect();
    node
}

/// Keeps the items that stand where `columns` has a wanted column.
fn retain_wanted<T>(items: &mut Vec<T>, columns: &[ColumnId], wanted: &ColumnSet) {
    let mut columns = columns.iter();
    items.retain(|_| columns.next().is_some_and(|id| wanted.contains(id)));
}

/// A projection on top says which columns the join need not copy.
fn prune_join(mut node: Node, wanted: &ColumnSet, columns: &Columns) -> Node {
    let mut needed = columns_of(node.op.exprs());
    needed.extend(wanted);
    let [left, right] = Node::pair(node.inputs);
    let right = prune(right, &needed, columns);
    if matches!(&node.op, Op::Join(join) if join.correlated) {
        needed.extend(right.used_columns());
    }
    node.inputs = vec![prune(left, &needed, columns), right];
    let items = node
        .output()
        .into_iter()
        .filter(|id| wanted.contains(id))
        .map(|id| columns.pass(id))
        .collect();
    node.then(Op::Project(items))
}
