//! Builds a join: an Apply for a correlated input, and otherwise by the method that costs least.

use copra_compute::operators::{self, JoinKey, JoinKind, JoinSide};
use copra_compute::{Expr, Result};

use super::access_path::Lookup;
use super::join_method::Method;
use super::{Builder, Built, Want, position};
use crate::planner::logical::{ColumnSet, Join, Node, Op, split_sides};
use crate::planner::plan::{Operator, Plan};

impl Builder<'_> {
    pub(super) fn join(&mut self, join: Join, inputs: [Node; 2], want: &Want) -> Result<Built> {
        let [mut left, mut right] = inputs;
        let mut estimates = [self.estimator.rows(&left), self.estimator.rows(&right)];
        let rows = self.estimator.output_rows(&Op::Join(join.clone()), &estimates);
        let (method, keeps_order) = if join.correlated {
            (Method::Hash, self.order_cost(&left, &want.order).is_some())
        } else {
            let choice = self.join_method(&join, [&left, &right], estimates, rows, want);
            if choice.swapped {
                std::mem::swap(&mut left, &mut right);
                estimates.reverse();
            }
            (choice.method, choice.keeps_order)
        };

        let correlated_on = if join.correlated { right.used_columns() } else { ColumnSet::new() };
        let left = match &method {
            Method::Merge(keys) => {
                self.build_in_order(left, keys.iter().map(|key| (key.0, false)).collect())?
            }
            _ if keeps_order => {
                let limit = want.limit.map(|_| (estimates[0] * want.share_of(rows)).ceil() as u64);
                let insists = want.insists || !join.correlated;
                self.build(left, Want { order: want.order.clone(), insists, limit, lookup: None })?
            }
            _ => self.build(left, Want::default())?,
        };
        let passed = left.columns.iter().enumerate().filter(|(_, id)| correlated_on.contains(id));
        let parameters: Vec<(usize, usize)> =
            passed.map(|(position, id)| (self.slot(*id), position)).collect();
        let supplied_before = self.supplied.len();
        self.supplied.extend(parameters.iter().map(|(_, position)| left.columns[*position]));
        let right = match &method {
            Method::Hash => self.build(right, Want::default())?,
            Method::Index(lookup) => {
                self.build(right, Want { lookup: Some(lookup.clone()), ..Want::default() })?
            }
            Method::Merge(keys) => {
                self.build_in_order(right, keys.iter().map(|key| (key.1, false)).collect())?
            }
        };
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

        let sorted = keeps_order && left.sorted && !want.order.is_empty();
        let operator = match method {
            Method::Index(Lookup { mut values, .. }) => {
                self.resolve_all(values.iter_mut(), &left.columns);
                Operator::IndexJoin { join: spec, lookup: values }
            }
            Method::Merge(keys) => {
                let positions = |(a, b)| (position(&left.columns, a), position(&right.columns, b));
                Operator::MergeJoin { join: spec, order: keys.into_iter().map(positions).collect() }
            }
            Method::Hash if join.volatile || !parameters.is_empty() => {
                Operator::Apply { join: spec, parameters }
            }
            Method::Hash if sorted => {
                Operator::HashJoin(operators::Join { keeps_order: true, ..spec })
            }
            Method::Hash if estimates[0] < estimates[1] => {
                Operator::HashJoin(operators::Join { build: JoinSide::Left, ..spec })
            }
            Method::Hash => Operator::HashJoin(spec),
        };
        let plan = Plan::new(operator, vec![left.plan, right.plan], types, rows);
        Ok(Built { plan, columns, sorted })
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
            keeps_order: false,
            output: Vec::new(),
        })
    }
}
