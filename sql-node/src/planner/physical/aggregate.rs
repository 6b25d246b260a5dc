//! Chooses how to group: as a stream if a key brings each group's rows together at little cost,
//! and otherwise by hashing. Either way the cop tasks do the first half if they can.

use copra_compute::operators::{AggregateCall, AggregateMode, Aggregation, CopStep};
use copra_compute::{Expr, Result};

use super::access_path::SORT_COST;
use super::order::{grouping_order, has_join};
use super::{Builder, Built, Want};
use crate::parser::hints::GroupingMethod;
use crate::planner::logical::{ColumnId, Node, Op};
use crate::planner::plan::{Operator, Plan};

/// What hashing pays for each input row beyond what a stream does, in rows scanned.
const GROUP_HASH_COST: f64 = 1.0;

impl Builder<'_> {
    pub(super) fn aggregate(
        &mut self,
        keys: Vec<(ColumnId, Expr)>,
        calls: Vec<(ColumnId, AggregateCall)>,
        input: Node,
        want: &Want,
    ) -> Result<Built> {
        let grouping = Op::Aggregate { keys: keys.clone(), calls: Vec::new() };
        let is_forced = self.hints.grouping == Some(GroupingMethod::Stream);
        let stream = grouping_order(&keys, &want.order)
            .filter(|_| want.lookup.is_none() && self.hints.grouping != Some(GroupingMethod::Hash))
            .filter(|(order, is_as_wanted)| {
                let extra = self.order_cost(&input, order).filter(|_| !has_join(&input));
                let saved = || {
                    let rows = self.estimator.rows(&input);
                    let sorted = *is_as_wanted && !want.order.is_empty();
                    let groups = self.estimator.output_rows(&grouping, &[rows]);
                    rows * GROUP_HASH_COST + if sorted { groups * SORT_COST } else { 0.0 }
                };
                is_forced || extra.is_some_and(|extra| want.insists || extra <= saved())
            });
        let input = match &stream {
            Some((order, _)) => self.build_in_order(input, order.clone())?,
            None => self.build(input, Want { lookup: want.lookup.clone(), ..Want::default() })?,
        };

        let rows = self.estimator.output_rows(&grouping, &[input.plan.estimated_rows]);
        let ((mut columns, group_by), (results, calls)): ((Vec<_>, _), (Vec<_>, _)) =
            (keys.into_iter().unzip(), calls.into_iter().unzip());
        columns.extend(results);
        let mut aggregation = Aggregation { group_by, calls, mode: AggregateMode::Complete };
        self.resolve_all(aggregation.exprs_mut(), &input.columns);
        let (types, mut plan) = (aggregation.output_types(), input.plan);
        if aggregation.split().is_some() && aggregation.exprs().all(Expr::is_deterministic) {
            Self::absorb_projection(&mut plan, aggregation.exprs_mut());
        }
        // Partial states come in the order in which their groups first appear.
        if let Some((partial, finish)) = aggregation.split()
            && self.push_down(&mut plan, CopStep::Aggregation(partial), rows)
        {
            aggregation = finish;
        }
        let (operator, sorted) = match stream {
            Some((_, is_as_wanted)) => (Operator::StreamAggregate(aggregation), is_as_wanted),
            None => (Operator::Aggregate(aggregation), false),
        };
        Ok(Built { plan: Plan::new(operator, vec![plan], types, rows), columns, sorted })
    }
}
