//! Chooses how to join. Costs are in rows scanned.
//!
//! An index join wins when few rows drive it, a merge join when both inputs come in the order of
//! their keys and most rows match, and otherwise a hash join. A method that keeps the order wanted
//! above saves a sort, and under a LIMIT reads only as much of its driving input as it has to.

use copra_compute::Expr;
use copra_compute::operators::JoinKind;

use super::access_path::{Lookup, SORT_COST};
use super::order::{Order, has_join, underlying_scan};
use super::{Builder, Want};
use crate::parser::hints::JoinMethod;
use crate::planner::logical::{ColumnId, Join, Node, Op, as_equality, split_sides};
use crate::planner::properties::{max_rows, same_representation};

/// What an index join pays for each outer row on top of reading its matches.
const PROBE_COST: f64 = 150.0;
/// What a hash join pays for each row that it builds or probes with.
const HASH_COST: f64 = 3.0;
/// What a merge join pays for each row of an input.
const MERGE_COST: f64 = 2.0;
/// A hash join that keeps an order cannot spill, so it may build only this many rows.
const MOST_UNSPILLED_ROWS: f64 = 100_000.0;

pub(super) enum Method {
    Hash,
    Index(Lookup),
    /// Pairs of a left and a right column, in the order that both inputs are read in.
    Merge(Vec<(ColumnId, ColumnId)>),
}

pub(super) struct Choice {
    pub method: Method,
    /// The right input drives the join.
    pub swapped: bool,
    /// The driving input is to be read in the wanted order, and the join is to keep it.
    pub keeps_order: bool,
    cost: f64,
}

/// One input, and the rows expected of it.
#[derive(Clone, Copy)]
struct Side<'a> {
    node: &'a Node,
    rows: f64,
}

impl Builder<'_> {
    /// `estimates` are the rows of each input, and `rows` those of the join.
    pub(super) fn join_method(
        &self,
        join: &Join,
        inputs: [&Node; 2],
        estimates: [f64; 2],
        rows: f64,
        want: &Want,
    ) -> Choice {
        let sides = [0, 1].map(|side| Side { node: inputs[side], rows: estimates[side] });
        let may_swap = join.kind == JoinKind::Inner && !join.straight;
        let directions = || (0..=usize::from(may_swap)).map(|side| (side, 1 - side));
        let hinted = self.hinted_method(sides);
        let mut lookups = [None, None];
        for (outer, inner) in directions() {
            let is_allowed = match hinted {
                Some((method, side)) => {
                    method == JoinMethod::Index && side.is_none_or(|side| side == inner)
                }
                None => true,
            };
            lookups[outer] =
                is_allowed.then(|| self.index_lookup(join, sides[outer], sides[inner])).flatten();
        }
        let merge_keys = self.merge_keys(join, inputs);
        let plain = |method, swapped, cost| Choice { method, swapped, keeps_order: false, cost };
        if let (Some((JoinMethod::Merge, _)), Some(keys)) = (hinted, merge_keys.first()) {
            return plain(Method::Merge(keys.clone()), false, 0.0);
        }

        let reads = sides.map(|side| self.read_cost(side.node, side.rows));
        let (fewer, more) = (estimates[0].min(estimates[1]), estimates[0].max(estimates[1]));
        // The build side's keys filter the probe side's scan.
        let filters_probes =
            matches!(join.kind, JoinKind::Inner | JoinKind::Semi) || estimates[0] < estimates[1];
        let probes = if filters_probes { more.min(rows) } else { more };
        let hash_cost = reads[0] + reads[1] + (fewer + probes) * HASH_COST;
        // A side with a known bound is worth more than a guess at the size of a whole table.
        let is_bounded = |outer: usize| {
            underlying_scan(inputs[1 - outer])
                .is_some_and(|scan| scan.statistics.is_none() && scan.filters.is_empty())
                && max_rows(inputs[outer]).is_some()
        };
        let worthwhile = directions().filter_map(|(outer, inner)| {
            let lookup = lookups[outer].as_ref()?;
            // Integer keys filter the scan, so that only matches are hashed. That is trusted only
            // where the size of the table is known.
            let is_filtered = lookup.values.iter().all(|value| value.ty().is_integer())
                && underlying_scan(inputs[inner]).is_some_and(|scan| scan.statistics.is_some());
            let matches = if is_filtered { estimates[outer] * lookup.rows } else { f64::MAX };
            let is_cheaper = lookup.cost < reads[inner] + estimates[inner].min(matches) * HASH_COST;
            (hinted.is_some() || is_cheaper || is_bounded(outer)).then_some((outer, lookup))
        });
        let mut best = match worthwhile.min_by(|a, b| a.1.cost.total_cmp(&b.1.cost)) {
            Some((outer, lookup)) => {
                plain(Method::Index(lookup.clone()), outer == 1, reads[outer] + lookup.cost)
            }
            None => plain(Method::Hash, false, hash_cost),
        };
        let may_read_both = matches!(best.method, Method::Hash);
        let sort_cost = if want.order.is_empty() { 0.0 } else { rows * SORT_COST };
        best.cost += sort_cost;
        let mut consider = |method, swapped, keeps_order, cost| {
            if cost < best.cost {
                best = Choice { method, swapped, keeps_order, cost };
            }
        };

        let share = want.share_of(rows);
        let may_merge = may_read_both && hinted.is_none() && !inputs.into_iter().any(has_join);
        for keys in merge_keys.into_iter().filter(|_| may_merge) {
            let orders: [Order; 2] = [0, 1].map(|side| {
                keys.iter().map(|key| (if side == 0 { key.0 } else { key.1 }, false)).collect()
            });
            let Some((left, right)) =
                self.order_cost(inputs[0], &orders[0]).zip(self.order_cost(inputs[1], &orders[1]))
            else {
                continue;
            };
            let cost = reads[0] + reads[1] + left + right + (fewer + more) * MERGE_COST;
            let is_wanted = |order: &Order| order.starts_with(&want.order);
            let keeps_order =
                is_wanted(&orders[0]) || (join.kind == JoinKind::Inner && is_wanted(&orders[1]));
            let cost = if keeps_order { cost * share } else { cost + sort_cost };
            consider(Method::Merge(keys), false, keeps_order, cost);
        }
        for (outer, inner) in directions().filter(|_| !want.order.is_empty() || share < 1.0) {
            let Some(extra) = self.order_cost(inputs[outer], &want.order) else { continue };
            let driving = reads[outer] + extra;
            if let Some(lookup) = lookups[outer].take() {
                let cost = (driving + lookup.cost) * share;
                consider(Method::Index(lookup), outer == 1, true, cost);
            }
            let is_top_n = !want.order.is_empty() && share < 1.0;
            if may_read_both && is_top_n && estimates[inner] <= MOST_UNSPILLED_ROWS {
                let probing = (driving + estimates[outer] * HASH_COST) * share;
                let cost = probing + reads[inner] + estimates[inner] * HASH_COST;
                consider(Method::Hash, outer == 1, true, cost);
            }
        }
        best
    }

    /// The method that a hint asks for, and the input whose table it names.
    fn hinted_method(&self, sides: [Side; 2]) -> Option<(JoinMethod, Option<usize>)> {
        self.hints.joins.iter().find_map(|(method, alias)| {
            let Some(alias) = alias else { return Some((*method, None)) };
            let is_named = |side: &Side| {
                underlying_scan(side.node).is_some_and(|scan| *scan.source.alias == **alias)
            };
            Some((*method, Some(sides.iter().position(is_named)?)))
        })
    }

    /// The orders of the join's equalities between plain columns that are worth trying: as they
    /// were written, and as each input's primary key has them.
    fn merge_keys(&self, join: &Join, inputs: [&Node; 2]) -> Vec<Vec<(ColumnId, ColumnId)>> {
        let [left, right] = inputs.map(Node::output_set);
        let pair = |condition: &Expr| {
            let (a, b) = split_sides(as_equality(condition)?, &left, &right)?;
            same_representation(a.ty(), b.ty()).then_some((a.as_column()?, b.as_column()?))
        };
        let mut keys: Vec<_> = join.conditions.iter().filter_map(pair).collect();
        let mut orders = Vec::from_iter((!keys.is_empty()).then(|| keys.clone()));
        for scan in inputs.into_iter().filter_map(underlying_scan) {
            let parts = scan.key_columns(&scan.source.table.primary_key);
            keys.sort_by_key(|(a, b)| {
                parts.iter().position(|part| part == a || part == b).unwrap_or(usize::MAX)
            });
            if !keys.is_empty() && !orders.contains(&keys) {
                orders.push(keys.clone());
            }
        }
        orders
    }

    /// How `outer` could look its matches up in `inner`. The cost is that of all the lookups.
    fn index_lookup(&self, join: &Join, outer: Side, inner: Side) -> Option<Lookup> {
        let scan = underlying_scan(inner.node)?;
        let (outer_columns, inner_columns) = (outer.node.output_set(), inner.node.output_set());
        let sides = join.conditions.iter().filter_map(|condition| {
            split_sides(as_equality(condition)?, &outer_columns, &inner_columns)
        });
        let joined: Vec<_> = sides
            .filter_map(|(value, key)| Some((scanned_column(inner.node, key)?, value.clone())))
            .collect();
        let lookup = self.best_lookup(scan, &joined).filter(|_| !joined.is_empty())?;
        Some(Lookup { cost: outer.rows * (PROBE_COST + lookup.cost), ..lookup })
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
