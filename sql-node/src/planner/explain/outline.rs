//! A plan as the slow-query log keeps it: EXPLAIN's tree, of a bounded size.

use super::line::Line;
use super::{Describer, Planned};
use crate::accounts::without_passwords;
use crate::observe::PlanNode;

const MAX_OPERATORS: usize = 100;
const MAX_DETAIL_BYTES: usize = 512;

/// Without `with_info` it shows no expression, and so nothing of the statement's values.
pub fn outline(planned: &Planned, with_info: bool) -> PlanNode {
    let mut describer = Describer { executions: None, operators: planned.numbered, columns: 0 };
    node(describer.describe(&planned.plan).0, with_info, &mut { MAX_OPERATORS })
}

fn node(line: Line, with_info: bool, room: &mut usize) -> PlanNode {
    *room -= 1;
    let (mut inputs, wanted) = (Vec::new(), line.inputs.len());
    for input in line.inputs {
        if *room > 0 {
            inputs.push(node(input, with_info, room));
        }
    }
    let mut info = if with_info { detail(&line.info) } else { String::new() };
    if inputs.len() < wanted {
        info += &format!(" ({} more inputs not shown)", wanted - inputs.len());
    }
    PlanNode {
        id: line.id,
        task: if line.in_cop { "cop[kv]" } else { "root" },
        estimated_rows: line.estimated_rows,
        object: detail(&line.object),
        info,
        inputs,
    }
}

fn detail(text: &str) -> String {
    let kept = &text.as_bytes()[..text.len().min(MAX_DETAIL_BYTES)];
    without_passwords(kept) + if kept.len() < text.len() { "..." } else { "" }
}
