//! Expressions, keys, frames and tables as EXPLAIN spells them.

use copra_compute::Expr;
use copra_compute::operators::{Frame, FrameBound, FrameOffset, SortKey};

use super::Names;
use crate::catalog::Index;
use crate::planner::logical::terms;
use crate::planner::plan::Source;

pub(super) fn list(items: impl IntoIterator<Item = String>) -> String {
    items.into_iter().collect::<Vec<_>>().join(", ")
}

pub(super) fn shown<'a>(exprs: impl IntoIterator<Item = &'a Expr>, input: &[String]) -> String {
    list(exprs.into_iter().map(|expr| expr.display(&|position| input[position].clone())))
}

pub(super) fn conditions(condition: &Expr, input: &[String]) -> String {
    shown(&terms(condition, "and"), input)
}

pub(super) fn sort_keys(keys: &[SortKey], input: &[String]) -> String {
    list(
        keys.iter()
            .map(|key| shown([&key.expr], input) + if key.descending { ":desc" } else { "" }),
    )
}

pub(super) fn frame(frame: &Frame) -> String {
    let amount = |offset: &FrameOffset| match offset {
        FrameOffset::Rows(rows) => rows.to_string(),
        FrameOffset::Distance(distance) => shown([distance], &[]),
        FrameOffset::Interval(amount, unit) => {
            format!("interval {} {}", shown([amount], &[]), unit.to_lowercase())
        }
    };
    let bound = |bound: &FrameBound| match bound {
        FrameBound::UnboundedPreceding => "unbounded preceding".to_owned(),
        FrameBound::Preceding(offset) => amount(offset) + " preceding",
        FrameBound::CurrentRow => "current row".to_owned(),
        FrameBound::Following(offset) => amount(offset) + " following",
        FrameBound::UnboundedFollowing => "unbounded following".to_owned(),
    };
    if *frame == Frame::default() {
        return String::new();
    }
    format!(
        " {} between {} and {}",
        format!("{:?}", frame.units).to_lowercase(),
        bound(&frame.start),
        bound(&frame.end)
    )
}

pub(super) fn names(source: &Source, columns: &[usize]) -> Names {
    columns
        .iter()
        .map(|column| format!("{}.{}", source.alias, source.table.columns[*column].name))
        .collect()
}

pub(super) fn object(source: &Source, index: Option<&Index>) -> String {
    let index = index.map(|index| {
        let columns = index.parts.iter().map(|part| source.table.columns[part.column].name.clone());
        format!("index:{}({})", index.name, list(columns))
    });
    list(std::iter::once(format!("table:{}", source.alias)).chain(index))
}
