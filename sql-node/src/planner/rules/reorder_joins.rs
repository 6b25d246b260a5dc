//! Orders each group of inner joins greedily: it keeps joining the two connected parts whose result
//! is expected to be smallest. That takes one pass over the conditions for each table.
//!
//! Outer, semi, correlated and straight joins stay where they are, and count as one table of a group.

use std::collections::BTreeMap;

use copra_compute::operators::JoinKind;
use copra_compute::{Expr, Result};
use foldhash::HashMap;

use super::Rewriter;
use crate::planner::estimate::Estimator;
use crate::planner::logical::{ColumnId, Join, Node, Op, columns_of};

pub fn apply(node: Node, rewriter: &mut Rewriter) -> Result<Node> {
    let estimator = Estimator::new(&node, rewriter.eval);
    reorder(node, &estimator)
}

/// Some of a group's tables, already joined.
struct Part {
    node: Node,
    rows: f64,
}

/// A condition, and the parts whose columns it uses.
struct Edge {
    condition: Expr,
    parts: Vec<usize>,
}

fn is_reorderable(node: &Node) -> bool {
    matches!(&node.op, Op::Join(join) if join.kind == JoinKind::Inner && !join.correlated && !join.straight)
}

fn reorder(node: Node, estimator: &Estimator) -> Result<Node> {
    if !is_reorderable(&node) {
        return node.map_inputs(|input| reorder(input, estimator));
    }
    let (mut tables, mut conditions) = (Vec::new(), Vec::new());
    flatten(node, &mut tables, &mut conditions);
    let (mut parts, mut owners) = (BTreeMap::new(), HashMap::<ColumnId, usize>::default());
    for (number, table) in tables.into_iter().enumerate() {
        let node = reorder(table, estimator)?;
        owners.extend(node.output().into_iter().map(|id| (id, number)));
        parts.insert(number, Part { rows: estimator.rows(&node), node });
    }
    let edge = |condition: Expr| {
        let mut parts: Vec<usize> =
            columns_of([&condition]).iter().filter_map(|id| owners.get(id).copied()).collect();
        parts.sort_unstable();
        parts.dedup();
        Edge { condition, parts }
    };
    let mut edges: Vec<Edge> = conditions.into_iter().map(edge).collect();
    while let Some((first, second, rows)) = best_pair(&parts, &edges, estimator) {
        for edge in edges.iter_mut().filter(|edge| edge.parts.contains(&second)) {
            edge.parts.retain(|part| ![first, second].contains(part));
            edge.parts.insert(edge.parts.partition_point(|part| *part < first), first);
        }
        let conditions = edges
            .extract_if(.., |edge| edge.parts.iter().all(|part| *part == first))
            .map(|edge| edge.condition)
            .collect();
        let [left, right] = [first, second]
            .map(|number| parts.remove(&number).expect("the pair was chosen among the parts").node);
        parts.insert(
            first,
            Part { node: left.join(right, Join::new(JoinKind::Inner, conditions)), rows },
        );
    }
    Ok(parts.pop_first().expect("a join has tables").1.node)
}

fn flatten(node: Node, tables: &mut Vec<Node>, conditions: &mut Vec<Expr>) {
    if !is_reorderable(&node) {
        return tables.push(node);
    }
    if let Op::Join(join) = node.op {
        conditions.extend(join.conditions);
    }
    node.inputs.into_iter().for_each(|input| flatten(input, tables, conditions));
}

/// The two parts to join next, the lesser number first, and the rows expected.
fn best_pair(
    parts: &BTreeMap<usize, Part>,
    edges: &[Edge],
    estimator: &Estimator,
) -> Option<(usize, usize, f64)> {
    let mut connected: BTreeMap<(usize, usize), Vec<&Expr>> = BTreeMap::new();
    for edge in edges {
        if let [first, second] = edge.parts[..] {
            connected.entry((first, second)).or_default().push(&edge.condition);
        }
    }
    if connected.is_empty() {
        let mut by_size: Vec<usize> = parts.keys().copied().collect();
        by_size.sort_by(|a, b| parts[a].rows.total_cmp(&parts[b].rows));
        let [a, b, ..] = by_size[..] else { return None };
        connected.insert((a.min(b), a.max(b)), Vec::new());
    }
    let estimates = connected.into_iter().map(|((first, second), conditions)| {
        (
            first,
            second,
            estimator.inner_join_rows(parts[&first].rows, parts[&second].rows, conditions),
        )
    });
    // Of equal results, the one from the smallest part comes first: it can drive index lookups.
    let smaller =
        |&(first, second, _): &(usize, usize, f64)| parts[&first].rows.min(parts[&second].rows);
    estimates.min_by(|a, b| a.2.total_cmp(&b.2).then(smaller(a).total_cmp(&smaller(b))))
}
