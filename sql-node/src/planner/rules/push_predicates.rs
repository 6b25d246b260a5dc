//! Moves each condition as far down as it can go, into a scan if possible.
//!
//! A condition on the inner side of an outer join stays above it: below, `o.id IS NULL` would make
//! customers with orders look as if they had none. But if the condition cannot be true of the row
//! of NULLs, the join is an inner one. Nothing passes a LIMIT, and a condition such as
//! `RAND() < 0.5` stays where it was written.

use copra_compute::operators::JoinKind;
use copra_compute::{Expr, Result};
use foldhash::HashSet;

use super::{Definitions, Rewriter};
use crate::planner::logical::{
    ColumnId, ColumnSet, Join, Node, Op, as_equality, columns_of, terms, uses_any,
};
use crate::planner::properties::{rejects_nulls, same_representation};

pub fn apply(node: Node, _: &mut Rewriter) -> Result<Node> {
    push(node, Vec::new())
}

/// Returns `node` filtered by `conditions`, which are all deterministic.
fn push(mut node: Node, mut conditions: Vec<Expr>) -> Result<Node> {
    let passed = match &mut node.op {
        Op::Scan(scan) => {
            scan.filters.append(&mut conditions);
            Vec::new()
        }
        Op::Filter(own) => {
            let (movable, fixed): (Vec<_>, Vec<_>) =
                own.iter().flat_map(|own| terms(own, "and")).partition(Expr::is_deterministic);
            if fixed.iter().any(Expr::is_stateful) {
                return Ok(push(node.into_input(), movable)?.filter(fixed).filter(conditions));
            }
            conditions.splice(..0, movable);
            return Ok(push(node.into_input(), conditions)?.filter(fixed));
        }
        Op::Join(_) => return push_into_join(node, conditions),
        Op::Union { columns, sources } => {
            let inputs = node.inputs.into_iter().zip(sources.iter()).map(|(input, sources)| {
                let source = |id| {
                    columns
                        .iter()
                        .position(|column| *column == id)
                        .map_or(id, |position| sources[position])
                };
                push(input, conditions.iter().map(|condition| condition.remap(&source)).collect())
            });
            node.inputs = inputs.collect::<Result<_>>()?;
            return Ok(node);
        }
        Op::Sort(_) => std::mem::take(&mut conditions),
        Op::Project(items) => {
            let definitions = Definitions::new(items);
            take(&mut conditions, |condition| definitions.inline(condition))
        }
        Op::Aggregate { keys, calls } if !keys.is_empty() => {
            let (definitions, results) =
                (Definitions::new(keys), calls.iter().map(|call| call.0).collect());
            take(&mut conditions, |condition| {
                (!uses_any(condition, &results) && treats_equal_values_alike(condition))
                    .then(|| definitions.inline(condition))?
            })
        }
        Op::Window(window) => {
            let partitions: ColumnSet =
                window.partition_by.iter().filter_map(Expr::as_column).collect();
            take(&mut conditions, |condition| {
                (columns_of([condition]).is_subset(&partitions)
                    && treats_equal_values_alike(condition))
                .then(|| condition.clone())
            })
        }
        _ => Vec::new(),
    };
    let mut passed = Some(passed);
    Ok(node.map_inputs(|input| push(input, passed.take().unwrap_or_default()))?.filter(conditions))
}

/// Removes the conditions that `rewrite` accepts, and returns what it made of them.
fn take(conditions: &mut Vec<Expr>, rewrite: impl Fn(&Expr) -> Option<Expr>) -> Vec<Expr> {
    let mut taken = Vec::new();
    conditions.retain(|condition| {
        rewrite(condition).map(|rewritten| taken.extend(terms(&rewritten, "and"))).is_none()
    });
    taken
}

/// The column of a test such as `column < constant` or `column IN (constants)`.
fn compared_column(condition: &Expr) -> Option<&Expr> {
    let ("eq" | "ne" | "lt" | "le" | "gt" | "ge" | "in" | "between", args) = condition.as_call()?
    else {
        return None;
    };
    let mut variable = args.iter().filter(|arg| !arg.is_constant());
    let column = variable.next().filter(|column| column.as_column().is_some())?;
    let is_same_collation =
        |arg: &Expr| !column.ty().has_collation() || arg.ty().collation == column.ty().collation;
    (variable.next().is_none() && args.iter().all(is_same_collation)).then_some(column)
}

/// False if the condition might tell 'a' from 'A', which are one group.
fn treats_equal_values_alike(condition: &Expr) -> bool {
    match condition.as_call() {
        _ if compared_column(condition).is_some() => true,
        Some((_, args)) => args.iter().all(treats_equal_values_alike),
        None => condition.as_column().is_none() || !condition.ty().has_collation(),
    }
}

fn push_into_join(node: Node, mut above: Vec<Expr>) -> Result<Node> {
    let Node { op: Op::Join(mut join), inputs } = node else { return Ok(node.filter(above)) };
    let [left, right] = Node::pair(inputs);
    let (left_columns, mut right_columns) = (left.output_set(), right.output_set());
    right_columns.extend(join.mark);
    if join.kind == JoinKind::LeftOuter
        && above.iter().any(|condition| rejects_nulls(condition, &right_columns))
    {
        join.kind = JoinKind::Inner;
    }
    if join.kind == JoinKind::Inner {
        join.conditions.append(&mut above);
    }
    let implied = implied_by_equalities(&join, &above);
    let without = |other: &ColumnSet, condition: &Expr| {
        (!uses_any(condition, other) && condition.is_deterministic()).then(|| condition.clone())
    };

    let mut to_left = take(&mut above, |condition| without(&right_columns, condition));
    // Only these joins drop the left rows that match nothing.
    let filters_left = matches!(join.kind, JoinKind::Inner | JoinKind::Semi);
    if filters_left {
        to_left.extend(take(&mut join.conditions, |condition| without(&right_columns, condition)));
        to_left.extend(implied.iter().filter_map(|condition| without(&right_columns, condition)));
        to_left.extend(implied_by_disjunctions(&join.conditions, &left_columns, &right_columns)?);
    }
    let mut to_right = take(&mut join.conditions, |condition| without(&left_columns, condition));
    to_right.extend(implied.iter().filter_map(|condition| without(&left_columns, condition)));
    to_right.extend(implied_by_disjunctions(&join.conditions, &right_columns, &left_columns)?);
    Ok(push(left, to_left)?.join(push(right, to_right)?, join).filter(above))
}

/// Where rows match on `a = b`, `a < 5` says that `b < 5`.
fn implied_by_equalities(join: &Join, above: &[Expr]) -> Vec<Expr> {
    /// Bounds the work, which is the product of the equalities and the tests.
    const MAX_EQUALITIES: usize = 256;
    let as_pair = |(a, b): (&Expr, &Expr)| {
        same_representation(a.ty(), b.ty())
            .then_some((a.as_column()?, b.clone()))
            .filter(|_| b.as_column().is_some())
    };
    let equalities =
        join.conditions.iter().filter_map(as_equality).flat_map(|(a, b)| [(a, b), (b, a)]);
    let equalities: Vec<(ColumnId, Expr)> =
        equalities.filter_map(as_pair).take(MAX_EQUALITIES).collect();
    let tests = || {
        join.conditions
            .iter()
            .chain(above)
            .filter_map(|test| Some((test, compared_column(test)?.as_column()?)))
    };
    let mut known: HashSet<Expr> =
        tests().filter(|_| !equalities.is_empty()).map(|(test, _)| test.clone()).collect();
    let mut implied = Vec::new();
    for (test, column) in tests() {
        let equals = equalities.iter().filter(|(from, _)| *from == column);
        implied.extend(
            equals
                .map(|(_, to)| test.map_columns(&mut |_, _| to.clone()))
                .filter(|new| known.insert(new.clone())),
        );
    }
    implied
}

/// `(a1 AND b1) OR (a2 AND b2)` says that `a1 OR a2`, which one side can test alone.
fn implied_by_disjunctions(
    conditions: &[Expr],
    own: &ColumnSet,
    other: &ColumnSet,
) -> Result<Vec<Expr>> {
    let mut implied = Vec::new();
    for condition in
        conditions.iter().filter(|condition| matches!(condition.as_call(), Some(("or", _))))
    {
        let own_part = |branch: &Expr| {
            let mut part = terms(branch, "and");
            part.retain(|term| {
                uses_any(term, own) && !uses_any(term, other) && term.is_infallible()
            });
            (!part.is_empty()).then(|| Expr::and(part))
        };
        if let Some(parts) =
            terms(condition, "or").iter().map(own_part).collect::<Option<Result<Vec<_>>>>()
        {
            implied.push(Expr::or(parts?)?);
        }
    }
    Ok(implied)
}
