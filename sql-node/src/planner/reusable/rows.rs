//! The reusable part of a query over one table: its rewritten operators, less its WHERE clause.

use copra_compute::{EvalContext, Expr};

use super::{TABLE_COLUMN_BYTES, kept_bytes, with_own_strings};
use crate::parser::hints::Hints;
use crate::planner::binder::{Binder, Rebound, check_depth};
use crate::planner::logical::{
    ColumnId, ColumnSet, Columns, Node, Op, Scan, as_equality, columns_of,
};
use crate::planner::plan::Plan;
use crate::planner::rules::{self, Rewriter};
use crate::planner::{Context, physical, point};

pub struct Rows {
    /// As it was bound, with no filter.
    scan: Scan,
    /// Nothing but a choice of columns follows the WHERE clause.
    is_plain: bool,
    /// Its scan holds only the filters that came from elsewhere, such as HAVING.
    rewritten: Node,
    /// With an aggregate, the equalities of the WHERE clause before and after it is rewritten. They
    /// decided which columns need no grouping, and whether MIN or MAX reads one end of an index.
    equalities: Option<[Vec<Side>; 2]>,
    output: Vec<ColumnId>,
    columns: Columns,
    hints: Hints,
    /// How many logical operators the binder made.
    pub operators: usize,
    pub bytes: usize,
}

/// One side of an equality: as a column, as a cast of one, and the columns that it uses.
type Side = (Option<ColumnId>, Option<ColumnId>, ColumnSet);

impl Rows {
    /// `node` is the whole query as `binder` made it, and `rebound` is its WHERE clause.
    pub fn new(
        node: Node,
        output: Vec<ColumnId>,
        Binder { mut columns, hints, .. }: Binder,
        rebound: Rebound,
        eval: &EvalContext,
    ) -> Option<Self> {
        check_depth(&node).ok()?;
        let scan = scan_of(&node)?.clone();
        let chain: Vec<&Node> =
            std::iter::successors(Some(&node), |at| at.inputs.first()).collect();
        let (operators, mut above) = (chain.len(), &chain[..chain.len() - 1]);
        if !rebound.conditions.is_empty() {
            let (filter, rest) = above.split_last()?;
            matches!(&filter.op, Op::Filter(own) if *own == rebound.conditions).then_some(())?;
            above = rest;
        }
        // Judged before the rules run, since folding leaves no sign of what it read.
        let exprs = || above.iter().flat_map(|node| node.op.exprs());
        if kept_bytes(exprs()).is_none() || exprs().any(may_fold_the_time) {
            return None;
        }
        let groups = above.iter().any(|node| matches!(node.op, Op::Aggregate { .. }));
        let is_plain = !rebound.conditions.is_empty() && point::filtered_scan(&node).is_some();

        let bound = sides(&rebound.conditions);
        let filters = rewrite(&scan, rebound, eval)?;
        let mut rewriter = Rewriter { columns: &mut columns, eval, required: &output };
        let mut rewritten = rules::optimize(node, &mut rewriter).ok()?;
        let all = &mut scan_mut(&mut rewritten)?.filters;
        *all = all.strip_prefix(&filters[..])?.to_vec();

        let mut exprs = Vec::new();
        rewritten.walk(&mut |node| exprs.extend(node.op.exprs()));
        let bytes = kept_bytes(exprs)? + (columns.count() + operators) * TABLE_COLUMN_BYTES;
        rewritten.rewrite_exprs(&mut with_own_strings);
        let equalities = groups.then(|| [bound, sides(&filters)]);
        Some(Self {
            scan,
            is_plain,
            rewritten,
            equalities,
            output,
            columns,
            hints,
            operators,
            bytes,
        })
    }

    /// Keys and costs depend on the values, so the way to the rows is chosen each time.
    pub fn plan(&self, rebound: Rebound, context: &dyn Context) -> Option<Plan> {
        let (eval, table) = (context.eval(), &self.scan.source.table);
        if self.is_plain
            && let Some(plan) = point::get(&self.scan, &rebound.conditions, &self.output, eval)
        {
            return Some(plan);
        }
        let equalities = self.equalities.as_ref();
        if equalities.is_some_and(|[bound, _]| *bound != sides(&rebound.conditions)) {
            return None;
        }
        let filters = rewrite(&self.scan, rebound, eval)?;
        if equalities.is_some_and(|[_, rewritten]| *rewritten != sides(&filters)) {
            return None;
        }
        let mut node = self.rewritten.clone();
        let scan = scan_mut(&mut node)?;
        scan.filters.splice(..0, filters);
        scan.statistics = context.statistics(table);
        let mut builder = physical::Builder::new(context, &self.columns, &self.hints, &node);
        builder.plan(node, &self.output).ok()
    }
}

/// The scan at the end of a chain of operators that each have one input.
pub fn scan_of(node: &Node) -> Option<&Scan> {
    match (&node.op, &node.inputs[..]) {
        (Op::Scan(scan), _) => Some(scan),
        // The binder evaluates a window's offsets, which may use the time.
        (Op::Window(_), _) => None,
        (_, [input]) => scan_of(input),
        _ => None,
    }
}

fn scan_mut(node: &mut Node) -> Option<&mut Scan> {
    match (&mut node.op, &mut node.inputs[..]) {
        (Op::Scan(scan), _) => Some(&mut **scan),
        (_, [input]) => scan_mut(input),
        _ => None,
    }
}

/// The filters that the rules make of a WHERE clause, if that is all that they make of it.
fn rewrite(scan: &Scan, rebound: Rebound, eval: &EvalContext) -> Option<Vec<Expr>> {
    let Rebound { conditions, mut columns } = rebound;
    let node = Node::leaf(Op::Scan(Box::new(scan.clone()))).filter(conditions);
    let mut rewriter = Rewriter { columns: &mut columns, eval, required: &[] };
    match rules::optimize_conditions(node, &mut rewriter).ok()?.op {
        Op::Scan(scan) => Some(scan.filters),
        _ => None,
    }
}

fn sides(conditions: &[Expr]) -> Vec<Side> {
    let side = |side: &Expr| {
        (side.as_column(), side.as_ordered_column().map(|(id, _)| id), columns_of([side]))
    };
    conditions.iter().filter_map(as_equality).flat_map(|(a, b)| [side(a), side(b)]).collect()
}

/// Besides NOW() and its like, a TIME takes today's date when it becomes a DATETIME.
fn may_fold_the_time(expr: &Expr) -> bool {
    let is_temporal = |expr: &Expr| expr.ty().is_temporal();
    let is_folded = expr.as_call().is_some() && expr.is_constant();
    expr.reads_clock()
        || (is_folded && (is_temporal(expr) || expr.args().iter().any(is_temporal)))
        || expr.args().iter().any(may_fold_the_time)
}
