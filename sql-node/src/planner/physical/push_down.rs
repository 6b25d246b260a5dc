//! Hands an operator's work to the cop tasks of the reader below it.

use copra_compute::operators::CopStep;
use copra_compute::{DataType, Expr};

use super::Builder;
use crate::planner::plan::{Operator, Plan, Reader};

impl Builder<'_> {
    /// Adds `step` to the cop tasks of `plan`, if it is a reader that can take it.
    pub(super) fn push_down(&self, plan: &mut Plan, mut step: CopStep, rows: f64) -> bool {
        let Operator::Reader(Reader { steps, merges_writes, estimated_rows, .. }) =
            &mut plan.operator
        else {
            return false;
        };
        let is_accepted = self.settings.pushdown
            && (!*merges_writes || matches!(step, CopStep::Selection(_)))
            && steps
                .last()
                .is_none_or(|last| matches!(last, CopStep::Selection(_) | CopStep::Projection(_)))
            && step.exprs_mut().iter().all(|expr| expr.is_deterministic());
        if is_accepted {
            (plan.types, plan.estimated_rows) = (step.output_types(&plan.types), rows);
            steps.push(step);
            estimated_rows.push(rows);
        }
        is_accepted
    }

    /// Takes back a reader's last step if it only picks columns, and rewrites `exprs` to do without it.
    pub(super) fn absorb_projection<'e>(
        plan: &mut Plan,
        exprs: impl Iterator<Item = &'e mut Expr>,
    ) {
        let Operator::Reader(reader) = &mut plan.operator else { return };
        let only_picks = |step: &mut CopStep| matches!(step, CopStep::Projection(items) if items.iter().all(|item| item.as_column().is_some()));
        let Some(CopStep::Projection(items)) = reader.steps.pop_if(only_picks) else { return };
        reader.estimated_rows.pop();
        let scanned: Vec<DataType> = reader
            .columns
            .iter()
            .map(|column| reader.source.table.columns[*column].data_type.clone())
            .collect();
        plan.types = reader.steps.iter().fold(scanned, |types, step| step.output_types(&types));
        exprs.for_each(|expr| {
            *expr = expr.remap(&|position| items[position].as_column().unwrap_or(position))
        });
    }

    pub(super) fn project(&self, mut plan: Plan, mut exprs: Vec<Expr>) -> Plan {
        // A constant is not worth sending over the network with each row.
        let suits_cop = exprs.iter().all(|expr| expr.is_deterministic() && !expr.is_constant());
        if suits_cop {
            Self::absorb_projection(&mut plan, exprs.iter_mut());
        }
        let (rows, types) =
            (plan.estimated_rows, exprs.iter().map(|expr| expr.ty().clone()).collect());
        if let Some(picked) = exprs.iter().map(Expr::as_column).collect::<Option<Vec<usize>>>()
            && pick(&mut plan, &picked)
        {
            return plan;
        }
        if suits_cop && self.push_down(&mut plan, CopStep::Projection(exprs.clone()), rows) {
            return plan;
        }
        Plan::new(Operator::Projection(exprs), vec![plan], types, rows)
    }

    pub(super) fn limit(&self, mut plan: Plan, mut offset: u64, count: u64) -> Plan {
        let rows = plan.estimated_rows;
        if matches!(plan.operator, Operator::IndexLookUp { .. }) {
            // Each index entry is one row, so the skipped ones need not be fetched.
            let entries = self.limit(plan.inputs.remove(0), offset, count);
            return Plan { estimated_rows: entries.estimated_rows, inputs: vec![entries], ..plan };
        }
        let rows = rows.min(count as f64);
        if self.push_down(&mut plan, CopStep::Limit(count), rows)
            && let Operator::Reader(reader) = &mut plan.operator
        {
            reader.skip = std::mem::take(&mut offset);
        }
        plan.then(Operator::Limit { offset, count }, rows)
    }
}

/// Makes `plan` output only the columns at `picked`, if that takes no further operator.
fn pick(plan: &mut Plan, picked: &[usize]) -> bool {
    fn select<T: Clone>(items: &mut Vec<T>, picked: &[usize]) {
        *items = picked.iter().map(|position| items[*position].clone()).collect();
    }
    let mut seen = vec![false; plan.types.len()];
    let has_repeats = picked.iter().any(|position| std::mem::replace(&mut seen[*position], true));
    match &mut plan.operator {
        _ if picked.iter().copied().eq(0..plan.types.len()) => {}
        _ if has_repeats => return false,
        Operator::Projection(exprs) if !exprs.iter().any(Expr::is_stateful) => {
            select(exprs, picked)
        }
        Operator::HashJoin(join)
        | Operator::MergeJoin { join, .. }
        | Operator::IndexJoin { join, .. }
        | Operator::Apply { join, .. } => select(&mut join.output, picked),
        Operator::PointGet(get) | Operator::UniqueGet { get, .. } => {
            select(&mut get.columns, picked)
        }
        Operator::IndexLookUp { columns, .. } => select(columns, picked),
        Operator::Reader(reader) => match &mut reader.steps[..] {
            [] => select(&mut reader.columns, picked),
            [.., CopStep::Projection(exprs)] => select(exprs, picked),
            _ => return false,
        },
        _ => return false,
    }
    select(&mut plan.types, picked);
    true
}
