//! Turns a test of one ENUM column into the list of the positions that pass it. `size = 'large'`
//! compares names, but rows and keys hold positions: only the list can become key ranges.
//!
//! It holds back from a test that warns or fails for some member.

use copra_compute::{DataType, EvalContext, Expr, Result, TypeKind, Value};

use super::{Rewriter, bottom_up};
use crate::planner::logical::{ColumnId, Node, Op, columns_of};

/// Bounds the work, which is the product of the members and the size of the test.
const MAX_EVALUATED_NODES: usize = 100_000;

pub fn apply(node: Node, rewriter: &mut Rewriter) -> Result<Node> {
    bottom_up(node, &mut |mut node| {
        let Op::Scan(scan) = &mut node.op else { return Ok(node) };
        let own = scan.ids();
        for filter in &mut scan.filters {
            let used = columns_of([&*filter]);
            if let Some(&id) = used.first().filter(|id| used.len() == 1 && own.contains(*id))
                && let Some(test) = by_position(filter, id, rewriter.columns.ty(id), rewriter.eval)
            {
                *filter = test;
            }
        }
        Ok(node)
    })
}

fn by_position(test: &Expr, id: ColumnId, ty: &DataType, eval: &EvalContext) -> Option<Expr> {
    let members = ty.member_names().len();
    if ty.kind != TypeKind::Enum || members * test.size() as usize > MAX_EVALUATED_NODES {
        return None;
    }
    let (test, trial) = (test.remap(&|_| 0), eval.detached());
    let passes =
        |value| test.eval_condition(&[value], &trial).ok().filter(|_| trial.warning_count() == 0);
    let column = Expr::column(id, DataType::unsigned_bigint());
    let (mut listed, mut tests) = (vec![column.clone()], Vec::new());
    // Position 0 is the empty string that stands for an invalid value.
    for position in 0..=members as u64 {
        listed.extend(passes(Value::UInt(position))?.then(|| Expr::literal(position)));
    }
    if listed.len() > 1 {
        tests.push(Expr::call("in", listed).ok()?);
    }
    if passes(Value::Null)? {
        tests.push(Expr::call("isnull", vec![column]).ok()?);
    }
    Expr::or(tests).ok()
}
