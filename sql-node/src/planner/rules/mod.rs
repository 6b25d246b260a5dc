//! Rewrites of the logical plan. Each rule has a file, makes one pass, and keeps the ids of the
//! columns that anything above it uses.

mod decorrelate;
mod drop_projections;
mod drop_sorts;
mod enum_positions;
mod factor_disjunctions;
mod fold_constants;
mod merge_projections;
mod min_max_to_limit;
mod prune_columns;
mod push_limits;
mod push_predicates;
mod remove_distinct;
mod reorder_joins;
mod semi_join_to_inner;
mod simplify_subqueries;

use copra_compute::{EvalContext, Expr, Result};
use foldhash::HashMap;

use super::logical::{ColumnId, Columns, Node};

/// What a rule may need besides the plan.
pub struct Rewriter<'a> {
    pub columns: &'a mut Columns,
    pub eval: &'a EvalContext,
    /// The columns that the statement needs of the root.
    pub required: &'a [ColumnId],
}

type Rule = fn(Node, &mut Rewriter) -> Result<Node>;

const RULES: &[Rule] = &[
    drop_projections::apply,
    merge_projections::apply,
    fold_constants::apply,
    factor_disjunctions::apply,
    simplify_subqueries::apply,
    decorrelate::apply,
    push_predicates::apply,
    enum_positions::apply,
    // Pushing a condition through a projection can leave it constant.
    fold_constants::apply,
    drop_sorts::apply,
    remove_distinct::apply,
    semi_join_to_inner::apply,
    reorder_joins::apply,
    min_max_to_limit::apply,
    push_limits::apply,
    prune_columns::apply,
];

/// Those of [`RULES`] that change the conditions of a filter over a scan, in the same order. Any
/// other that reads such conditions must be provided for in `reusable::rows`.
const CONDITION_RULES: &[Rule] = &[
    fold_constants::apply,
    factor_disjunctions::apply,
    push_predicates::apply,
    enum_positions::apply,
    fold_constants::apply,
];

pub fn optimize_conditions(node: Node, rewriter: &mut Rewriter) -> Result<Node> {
    CONDITION_RULES.iter().try_fold(node, |node, rule| rule(node, rewriter))
}

pub fn optimize(node: Node, rewriter: &mut Rewriter) -> Result<Node> {
    RULES.iter().try_fold(node, |node, rule| rule(node, rewriter))
}

/// Applies `rewrite` to every node, inputs first.
fn bottom_up(node: Node, rewrite: &mut impl FnMut(Node) -> Result<Node>) -> Result<Node> {
    let node = node.map_inputs(|input| bottom_up(input, rewrite))?;
    rewrite(node)
}

/// The most nodes that inlining may grow an expression to. Without a bound, stacked projections
/// that each use a column twice would double it at every level.
const MAX_INLINED_SIZE: u32 = 256;

/// The columns that an operator computes, for rewriting expressions over its output into
/// expressions over its input.
struct Definitions<'a> {
    exprs: HashMap<ColumnId, &'a Expr>,
    /// Nothing may pass an operator that numbers its rows, or do without it.
    is_stateful: bool,
}

impl<'a> Definitions<'a> {
    fn new(items: &'a [(ColumnId, Expr)]) -> Self {
        Self {
            exprs: items.iter().map(|(id, expr)| (*id, expr)).collect(),
            is_stateful: items.iter().any(|item| item.1.is_stateful()),
        }
    }

    /// `None` if the result would be too large, or would evaluate something like RAND() anew.
    fn inline(&self, expr: &Expr) -> Option<Expr> {
        let (mut added, mut repeatable) = (0, !self.is_stateful);
        expr.for_each_column(&mut |id| {
            if let Some(definition) = self.exprs.get(&id).filter(|_| added <= MAX_INLINED_SIZE) {
                added += definition.size() - 1;
                repeatable &= definition.is_deterministic();
            }
        });
        let is_small = added == 0 || added + expr.size() <= MAX_INLINED_SIZE;
        (repeatable && is_small).then(|| {
            expr.map_columns(&mut |id, ty| match self.exprs.get(&id) {
                Some(definition) if definition.as_column() != Some(id) => (*definition).clone(),
                _ => Expr::column(id, ty.clone()),
            })
        })
    }

    /// Inlines all of `exprs`, or changes nothing and returns false.
    fn inline_all(&self, exprs: Vec<&mut Expr>) -> bool {
        let inlined: Option<Vec<Expr>> = exprs.iter().map(|expr| self.inline(expr)).collect();
        let Some(inlined) = inlined.filter(|_| !self.is_stateful) else { return false };
        exprs.into_iter().zip(inlined).for_each(|(expr, new)| *expr = new);
        true
    }
}
