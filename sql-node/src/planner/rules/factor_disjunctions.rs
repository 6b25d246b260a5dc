//! Takes what all branches of an OR share out of it: `(a AND b) OR (a AND c)` becomes `a` and
//! `b OR c`. Then `a` can be a join key or a key range.
//!
//! It holds back from a term that may fail, unless nothing stands before it to guard it.

use copra_compute::{Expr, Result};
use foldhash::HashSet;

use super::{Rewriter, bottom_up};
use crate::planner::logical::{Node, Op, terms};

pub fn apply(node: Node, _: &mut Rewriter) -> Result<Node> {
    bottom_up(node, &mut |mut node| {
        let conditions = match &mut node.op {
            Op::Filter(conditions) => conditions,
            Op::Join(join) => &mut join.conditions,
            _ => return Ok(node),
        };
        for condition in std::mem::take(conditions) {
            factor(condition, conditions)?;
        }
        Ok(node)
    })
}

fn factor(condition: Expr, conjuncts: &mut Vec<Expr>) -> Result<()> {
    if !matches!(condition.as_call(), Some(("or", _))) || !condition.is_deterministic() {
        conjuncts.push(condition);
        return Ok(());
    }
    let mut branches: Vec<Vec<Expr>> =
        terms(&condition, "or").iter().map(|branch| terms(branch, "and")).collect();
    let mut shared = branches[0].clone();
    for branch in &branches[1..] {
        let own: HashSet<&Expr> = branch.iter().collect();
        shared.retain(|term| own.contains(term));
    }
    let leading = shared.iter().zip(&branches[0]).take_while(|(a, b)| a == b).count();
    let guarded = shared.split_off(leading);
    shared.extend(guarded.into_iter().filter(Expr::is_infallible));
    if shared.is_empty() {
        conjuncts.push(condition);
        return Ok(());
    }
    let taken: HashSet<&Expr> = shared.iter().collect();
    branches.iter_mut().for_each(|branch| branch.retain(|term| !taken.contains(term)));
    conjuncts.extend(shared);
    // A branch with nothing left is true whenever the shared terms are.
    if branches.iter().all(|branch| !branch.is_empty()) {
        conjuncts.push(Expr::or(branches.into_iter().map(Expr::and).collect::<Result<_>>()?)?);
    }
    Ok(())
}
