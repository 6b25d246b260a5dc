//! The short way to a plan for the commonest statement: some columns of the one row with a given
//! primary key. It needs no rule and no estimate, and gives the plan that they would.

use copra_compute::{EvalContext, Expr, Located};

use super::logical::{ColumnId, Node, Op, Scan, as_equality};
use super::plan::{Operator, Plan, PointGet};
use super::ranges::Part;

/// The plan for `node` if it is such a statement, with `output` as its columns.
pub fn plan(node: &Node, output: &[ColumnId], eval: &EvalContext) -> Option<Plan> {
    let (conditions, scan) = filtered_scan(node)?;
    get(scan, conditions, output, eval)
}

/// The conditions and the scan of a query that otherwise only chooses columns.
pub fn filtered_scan(node: &Node) -> Option<(&[Expr], &Scan)> {
    let filter = match &node.op {
        Op::Project(items) if items.iter().all(|(id, expr)| expr.as_column() == Some(*id)) => {
            &node.inputs[0]
        }
        _ => node,
    };
    match (&filter.op, &filter.inputs[..]) {
        (Op::Filter(conditions), [Node { op: Op::Scan(scan), .. }]) => Some((conditions, scan)),
        _ => None,
    }
}

/// The plan, if `conditions` are exactly one value for each part of the primary key.
pub fn get(
    scan: &Scan,
    conditions: &[Expr],
    output: &[ColumnId],
    eval: &EvalContext,
) -> Option<Plan> {
    let table = &scan.source.table;
    if conditions.len() != table.primary_key.parts.len() {
        return None;
    }
    let mut key = Vec::with_capacity(32);
    key.extend_from_slice(&table.keyspace(table.primary_key.id));
    for key_part in &table.primary_key.parts {
        let is_part = |side: &Expr| {
            side.as_ordered_column().is_some_and(|(id, _)| id == scan.first + key_part.column)
        };
        let (_, constant) =
            conditions.iter().filter_map(as_equality).find(|(column, _)| is_part(column))?;
        let part = Part::new(table, key_part, eval);
        let Located::Exact(value) = part.locate(constant.as_literal()?, constant.ty()) else {
            return None;
        };
        part.encode(&mut key, &value);
    }
    let columns: Vec<usize> = output.iter().map(|id| id - scan.first).collect();
    let types = columns.iter().map(|column| table.columns[*column].data_type.clone()).collect();
    let get = PointGet { source: scan.source.clone(), keys: vec![key.into()], columns };
    Some(Plan::new(Operator::PointGet(get), Vec::new(), types, 1.0))
}
