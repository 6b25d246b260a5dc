//! Chooses how to join: Apply for a correlated input, an index join when few rows drive it, and
//! otherwise a hash join that keeps the smaller side in memory.

use copra_compute::operators::{self, JoinKey, JoinKind, JoinSide};
use copra_compute::{Expr, Result};

use super::access_path::Lookup;
use super::{Builder, Built, Want};
use crate::planner::logical::{
    ColumnId, ColumnSet, Join, Node, Op, Scan, as_equality, split_sides,
};
use crate::planner::plan::{Operator, Plan};
use crate::planner::properties::max_rows;

/// What an index join pays for each outer row on top of reading its matches, in rows scanned.
const PROBE_COST: f64 = 150.0;
/// What a hash join pays for each row of an input.
const HASH_COST: f64 = 3.0;

impl Builder<'_> {
    pub(super) fn join(&mut self, join: Join, [mut left, mut right]: [Node; 2]) -> Result<Built> {
        let estimates = [self.estimator.rows(&left), self.estimator.rows(&right)];
        let rows = self.estimator.output_rows(&Op::Join(join.clone()), &estimates);
        let mut lookup = self.index_lookup(&join, &left, &right, estimates);
        if join.kind == JoinKind::Inner
            && let Some(swapped) =
                self.index_lookup(&join, &right, &left, [estimates[1], estimates[0]])
            && lookup.as_ref().is_none_or(|direct| swapped.cost < direct.cost)
        {
            (left, right, lookup) = (right, left, Some(swapped));
        }
        let correlated_on = if join.correlated { right.used_columns() } else { ColumnSet::new() };
        let left = self.build(left, Want::default())?;
        let passed = left.columns.iter().enumerate().filter(|(_, id)| correlated_on.contains(id));
        let parameters: Vec<(usize, usize)> =
            passed.map(|(position, id)| (self.slot(*id), position)).collect();
        let supplied_before = self.supplied.len();
        self.supplied.extend(parameters.iter().map(|(_, position)| left.columns[*position]));
        let right = self.build(right, Want { lookup: lookup.clone(), ..Want::default() })?;
        self.supplied.truncate(supplied_before);

        let mut spec = self.join_spec(&join, &left, &right)?;
        let (mut columns, mut types) = (left.columns.clone(), left.plan.types.clone());
        if join.kind.pairs_rows() {
            let padded = join.kind != JoinKind::Inner;
            columns.extend(&right.columns);
            types.extend(
                right.plan.types.iter().map(|ty| ty.clone().with_nullable(ty.nullable || padded)),
            );
        }
        columns.extend(join.mark);
        types.extend(join.mark.map(|mark| self.columns.ty(mark).clone()));
        spec.output = (0..columns.len()).collect();

        let operator = match lookup {
            Some(Lookup { mut values, .. }) => {
                self.resolve_all(values.iter_mut(), &left.columns);
                Operator::IndexJoin { join: spec, lookup: values }
            }
            None if !parameters.is_empty() => Operator::Apply { join: spec, parameters },
            None if estimates[0] < estimates[1] => {
                Operator::HashJoin(operators::Join { build: JoinSide::Left, ..spec })
            }
            None => Operator::HashJoin(spec),
        };
        Ok(Built {
            plan: Plan::new(operator, vec![left.plan, right.plan], types, rows),
            columns,
            sorted: false,
        })
    }

    /// Sorts the conditions into hash keys and the rest.
    fn join_spec(&mut self, join: &Join, left: &Built, right: &Built) -> Result<operators::Join> {
        let [left_columns, right_columns] =
            [left, right].map(|side| side.columns.iter().copied().collect::<ColumnSet>());
        let (mut keys, mut others) = (Vec::new(), Vec::new());
        for condition in &join.conditions {
            let key = match condition.as_call() {
                Some((op @ ("eq" | "nulleq"), [a, b])) => {
                    split_sides((a, b), &left_columns, &right_columns).map(|sides| (sides, op))
                }
                _ => None,
            };
            let Some(((left_side, right_side), op)) = key else {
                others.push(condition.clone());
                continue;
            };
            let (left_key, right_key) = Expr::comparable(left_side.clone(), right_side.clone())?;
            let (left, right) =
                (self.resolve(&left_key, &left.columns), self.resolve(&right_key, &right.columns));
            keys.push(JoinKey { left, right, null_safe: op == "nulleq" });
        }
        let both = [&left.columns[..], &right.columns].concat();
        let condition = (!others.is_empty()).then(|| Expr::and(others)).transpose()?;
        Ok(operators::Join {
            kind: join.kind,
            keys,
            condition: condition.map(|condition| self.resolve(&condition, &both)),
            membership: join.membership.as_ref().map(|test| self.resolve(test, &both)),
            build: JoinSide::Right,
            output: Vec::new(),
        })
    }

    /// How `outer` could look its matches up in `inner`, if that beats reading all of `inner`.
    /// The cost is that of the whole join.
    fn index_lookup(
        &self,
        join: &Join,
        outer: &Node,
        inner: &Node,
        [outer_rows, inner_rows]: [f64; 2],
    ) -> Option<Lookup> {
        let scan = underlying_scan(inner).filter(|_| !join.correlated)?;
        let (outer_columns, inner_columns) = (outer.output_set(), inner.output_set());
        let sides = join.conditions.iter().filter_map(|condition| {
            split_sides(as_equality(condition)?, &outer_columns, &inner_columns)
        });
        let joined: Vec<_> = sides
            .filter_map(|(value, key)| Some((scanned_column(inner, key)?, value.clone())))
            .collect();
        let lookup = self.best_lookup(scan, &joined).filter(|_| !joined.is_empty())?;
        let cost = outer_rows * (PROBE_COST + lookup.cost);
        let read_all = self.best_path(scan, &Want::default());
        // A side with a known bound is worth more than a guess at the size of a whole table.
        let is_bounded =
            scan.statistics.is_none() && scan.filters.is_empty() && max_rows(outer).is_some();
        (is_bounded || cost < read_all.cost + inner_rows * HASH_COST)
            .then_some(Lookup { cost, ..lookup })
    }
}

/// The scan under operators that can run on part of their input.
fn underlying_scan(node: &Node) -> Option<&Scan> {
    match &node.op {
        Op::Scan(scan) => Some(scan),
        op if !op.exprs().into_iter().all(Expr::is_deterministic) => None,
        Op::Filter(_) | Op::Project(_) | Op::Aggregate { .. } => underlying_scan(&node.inputs[0]),
        _ => None,
    }
}

/// The column of the underlying scan that `expr` is. It passes an aggregate only as a key, so that
/// a lookup by it reads whole groups.
fn scanned_column(node: &Node, expr: &Expr) -> Option<ColumnId> {
    let id = expr.as_ordered_column()?.0;
    match &node.op {
        Op::Project(items) | Op::Aggregate { keys: items, .. } => {
            let (_, source) =
                items.iter().find(|item| item.0 == id && item.1.as_column().is_some())?;
            scanned_column(&node.inputs[0], source)
        }
        Op::Filter(_) => scanned_column(&node.inputs[0], expr),
        _ => Some(id),
    }
}
