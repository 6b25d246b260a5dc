//! Finds the bounds that a plan's filters put on integer and temporal columns, so that the scan can
//! skip pages by their minimum and maximum. The filters still run on whatever is scanned.

use copra_compute::operators::{CopPlan, CopStep};
use copra_compute::{Expr, Located, Value, locate};

use crate::storage::IntegerBounds;

pub(super) fn implied_by(plan: &CopPlan) -> Vec<IntegerBounds> {
    let filters = plan.steps.iter().map_while(|step| match step {
        CopStep::Selection(condition) => Some(condition),
        _ => None,
    });
    let conditions = filters.flat_map(Expr::conjuncts);
    let from_joins = plan.key_filters.iter().filter_map(|filter| {
        let spec = plan.scan.columns.get(filter.column)?;
        Some(IntegerBounds {
            column: spec.id,
            physical: spec.ty.physical(),
            values: filter.bounds(),
        })
    });
    conditions.filter_map(|condition| of_comparison(&condition, plan)).chain(from_joins).collect()
}

fn of_comparison(condition: &Expr, plan: &CopPlan) -> Option<IntegerBounds> {
    let (operator, [left, right]) = condition.as_call()? else { return None };
    let (mut has_floor, mut has_ceiling) = match operator {
        "eq" => (true, true),
        "gt" | "ge" => (true, false),
        "lt" | "le" => (false, true),
        _ => return None,
    };
    let (mut column, mut constant) = (left, right);
    if left.as_literal().is_some() {
        (column, constant, has_floor, has_ceiling) = (right, left, has_ceiling, has_floor);
    }
    let (position, ty) = column.as_ordered_column()?;
    let (below, above) =
        match locate(constant.as_literal()?, constant.ty(), ty, &plan.context.detached()) {
            Located::Exact(value) => (integer(&value), integer(&value)),
            Located::Between { below, above } => {
                (below.as_ref().and_then(integer), above.as_ref().and_then(integer))
            }
            Located::Null | Located::Unusable => return None,
        };
    // Strictness is ignored: bounds that are a little wide only skip a little less.
    let floor = below.filter(|_| has_floor);
    let ceiling = above.filter(|_| has_ceiling);
    let spec = plan.scan.columns.get(position).filter(|_| floor.or(ceiling).is_some())?;
    let values = floor.unwrap_or(i128::MIN)..=ceiling.unwrap_or(i128::MAX);
    Some(IntegerBounds { column: spec.id, physical: spec.ty.physical(), values })
}

fn integer(value: &Value) -> Option<i128> {
    match *value {
        Value::Int(int) => Some(int.into()),
        Value::UInt(int) => Some(int.into()),
        _ => None,
    }
}
