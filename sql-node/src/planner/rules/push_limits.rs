//! Moves a LIMIT, with the sort under it, towards the scans.
//!
//! It passes a projection. The inputs of a UNION ALL and the outer side of a LEFT JOIN get a copy
//! that keeps `offset + count` rows, since the offset must be applied only once. It holds back at
//! filters and inner joins, which may drop the rows that a copy kept.

use copra_compute::Result;
use copra_compute::operators::{JoinKind, SortKey};

use super::{Definitions, Rewriter};
use crate::planner::logical::{Node, Op, uses_any};

pub fn apply(node: Node, _: &mut Rewriter) -> Result<Node> {
    visit(node)
}

fn visit(mut node: Node) -> Result<Node> {
    match &mut node.op {
        &mut Op::Limit { offset, count } => {
            place(node.into_input(), Top { keys: Vec::new(), offset, count })
        }
        // One row settles an EXISTS.
        Op::Join(join)
            if !join.kind.pairs_rows()
                && join.conditions.is_empty()
                && join.membership.is_none() =>
        {
            let right = node.inputs.remove(1);
            node.inputs.push(right.then(Op::Limit { offset: 0, count: 1 }));
            node.map_inputs(visit)
        }
        _ => node.map_inputs(visit),
    }
}

/// A limit over an order, which may be empty.
struct Top {
    keys: Vec<SortKey>,
    offset: u64,
    count: u64,
}

impl Top {
    fn copy(&self, rewrite: impl Fn(&SortKey) -> SortKey) -> Self {
        Self {
            keys: self.keys.iter().map(rewrite).collect(),
            offset: 0,
            count: self.offset.saturating_add(self.count),
        }
    }

    fn over(self, node: Node) -> Node {
        let sorted = if self.keys.is_empty() { node } else { node.then(Op::Sort(self.keys)) };
        sorted.then(Op::Limit { offset: self.offset, count: self.count })
    }
}

fn place(mut node: Node, mut top: Top) -> Result<Node> {
    let is_repeatable = top.keys.iter().all(|key| key.expr.is_deterministic());
    match &mut node.op {
        Op::Sort(keys) if top.keys.is_empty() => {
            top.keys = std::mem::take(keys);
            return place(node.into_input(), top);
        }
        Op::Project(items) => {
            let keys = top.keys.iter_mut().map(|key| &mut key.expr).collect();
            return Ok(match Definitions::new(items).inline_all(keys) {
                true => place(node.inputs.remove(0), top)?.then(node.op),
                false => top.over(visit(node)?),
            });
        }
        Op::Union { columns, sources } if is_repeatable => {
            let inputs = node.inputs.into_iter().zip(sources.iter()).map(|(input, sources)| {
                let source = |id| {
                    columns
                        .iter()
                        .position(|column| *column == id)
                        .map_or(id, |position| sources[position])
                };
                place(input, top.copy(|key| SortKey { expr: key.expr.remap(&source), ..*key }))
            });
            node.inputs = inputs.collect::<Result<_>>()?;
            return Ok(top.over(node));
        }
        Op::Join(join)
            if is_repeatable
                && matches!(join.kind, JoinKind::LeftOuter | JoinKind::Scalar | JoinKind::Mark) =>
        {
            let mut added = node.inputs[1].output_set();
            added.extend(join.mark);
            if !top.keys.iter().any(|key| uses_any(&key.expr, &added)) {
                let [left, right] = Node::pair(node.inputs);
                node.inputs = vec![place(left, top.copy(SortKey::clone))?, visit(right)?];
                return Ok(top.over(node));
            }
        }
        _ => {}
    }
    Ok(top.over(visit(node)?))
}
