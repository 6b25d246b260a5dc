//! Facts about a subtree's rows that hold whatever the data is.

use copra_compute::operators::JoinKind;
use copra_compute::{DataType, Expr};

use super::logical::{ColumnId, ColumnSet, Node, Op, Scan, any_column, as_equality, columns_of};

/// The most rows that `node` can output, if that is known.
pub fn max_rows(node: &Node) -> Option<u64> {
    match &node.op {
        Op::Values { rows, .. } => Some(rows.len() as u64),
        Op::Aggregate { keys, .. } if keys.is_empty() => Some(1),
        Op::Limit { count, .. } => {
            Some(max_rows(&node.inputs[0]).map_or(*count, |rows| rows.min(*count)))
        }
        Op::Join(join) if matches!(join.kind, JoinKind::Inner | JoinKind::LeftOuter) => {
            max_rows(&node.inputs[0])?.checked_mul(max_rows(&node.inputs[1])?.max(1))
        }
        Op::Filter(_)
        | Op::Project(_)
        | Op::Aggregate { .. }
        | Op::Window(_)
        | Op::Sort(_)
        | Op::Lock(_)
        | Op::Join(_) => max_rows(&node.inputs[0]),
        Op::Scan(_)
        | Op::JsonTable { .. }
        | Op::Expand { .. }
        | Op::Union { .. }
        | Op::RecursiveUnion { .. }
        | Op::WorkingTable { .. } => None,
    }
}

pub fn has_exactly_one_row(node: &Node) -> bool {
    match &node.op {
        Op::Values { rows, .. } => rows.len() == 1,
        Op::Aggregate { keys, .. } => keys.is_empty(),
        Op::Project(_) | Op::Sort(_) | Op::Window(_) => has_exactly_one_row(&node.inputs[0]),
        Op::Join(join) if matches!(join.kind, JoinKind::Scalar | JoinKind::Mark) => {
            has_exactly_one_row(&node.inputs[0])
        }
        _ => false,
    }
}

/// Whether no two rows agree on all of `columns`.
pub fn is_unique_on(node: &Node, columns: &ColumnSet) -> bool {
    match &node.op {
        Op::Scan(scan) => unique_keys(scan).any(|key| key.iter().all(|id| columns.contains(id))),
        Op::Aggregate { keys, .. } => keys.iter().all(|(id, _)| columns.contains(id)),
        Op::Project(items) => {
            let passed = items
                .iter()
                .filter(|(id, _)| columns.contains(id))
                .filter_map(|(_, expr)| expr.as_column());
            is_unique_on(&node.inputs[0], &passed.collect())
        }
        Op::Join(join) if matches!(join.kind, JoinKind::Inner | JoinKind::LeftOuter) => false,
        Op::Filter(_)
        | Op::Sort(_)
        | Op::Limit { .. }
        | Op::Window(_)
        | Op::Lock(_)
        | Op::Join(_) => is_unique_on(&node.inputs[0], columns),
        _ => false,
    }
}

/// The keys that identify a row. A unique index that allows NULL does not.
fn unique_keys(scan: &Scan) -> impl Iterator<Item = Vec<ColumnId>> {
    let table = &scan.source.table;
    std::iter::once(&table.primary_key)
        .chain(table.readable_indexes().filter(|index| index.unique))
        .filter(|index| {
            index.parts.iter().all(|part| !table.columns[part.column].data_type.nullable)
        })
        .map(|index| scan.key_columns(index))
}

/// Adds to `known` every column that is functionally dependent on it: rows of `node` that agree on
/// `known` agree on those too. Columns below `first_local` belong to outer queries, and are constant.
pub fn add_dependent_columns(node: &Node, first_local: ColumnId, known: &mut ColumnSet) {
    let mut dependencies = Vec::new();
    collect_dependencies(node, false, &mut dependencies);
    loop {
        let before = known.len();
        for (from, to) in &dependencies {
            if from.iter().all(|id| *id < first_local || known.contains(id)) {
                known.extend(to);
            }
        }
        if known.len() == before {
            return;
        }
    }
}

/// `padded` says that an outer join may replace this subtree's row by NULLs. What is constant in
/// the subtree is then not constant in the result.
fn collect_dependencies(node: &Node, padded: bool, found: &mut Vec<(ColumnSet, Vec<ColumnId>)>) {
    let mut add = |from: ColumnSet, to: Vec<ColumnId>| {
        if !(padded && from.is_empty()) {
            found.push((from, to));
        }
    };
    match &node.op {
        Op::Scan(scan) => {
            unique_keys(scan).for_each(|key| add(key.into_iter().collect(), scan.ids().collect()))
        }
        Op::Filter(conditions) => equalities(conditions).for_each(|(from, to)| add(from, vec![to])),
        Op::Join(join) if join.kind == JoinKind::Inner => {
            equalities(&join.conditions).for_each(|(from, to)| add(from, vec![to]))
        }
        Op::Join(join) if join.kind == JoinKind::LeftOuter => {
            // Whether a left row finds a match depends on all the left columns of the condition.
            let right = node.inputs[1].output_set();
            let left: ColumnSet =
                columns_of(&join.conditions).difference(&right).copied().collect();
            for (from, to) in equalities(&join.conditions).filter(|(_, to)| right.contains(to)) {
                add(from.union(&left).copied().collect(), vec![to]);
            }
        }
        Op::Project(items) => {
            for (id, expr) in items.iter().filter(|(_, expr)| expr.is_deterministic()) {
                add(columns_of([expr]), vec![*id]);
                if let Some(source) = expr.as_column() {
                    add([*id].into(), vec![source]);
                }
            }
        }
        Op::Aggregate { keys, .. } => add(keys.iter().map(|key| key.0).collect(), node.output()),
        Op::Expand { .. } | Op::Union { .. } | Op::RecursiveUnion { .. } => return,
        _ => {}
    }
    for (position, input) in node.inputs.iter().enumerate() {
        let pads =
            matches!(&node.op, Op::Join(join) if join.kind != JoinKind::Inner && position == 1);
        collect_dependencies(input, padded || pads, found);
    }
}

/// For each `column = expression`, the columns of the expression and then the column.
fn equalities(conditions: &[Expr]) -> impl Iterator<Item = (ColumnSet, ColumnId)> {
    let sides =
        conditions.iter().filter(|condition| condition.is_deterministic()).filter_map(as_equality);
    sides
        .flat_map(|(a, b)| [(a, b), (b, a)])
        .filter_map(|(column, value)| Some((columns_of([value]), column.as_ordered_column()?.0)))
}

/// Whether `condition` cannot be true when all of `columns` are NULL.
pub fn rejects_nulls(condition: &Expr, columns: &ColumnSet) -> bool {
    match condition.as_call() {
        Some(("and", terms)) => terms.iter().any(|term| rejects_nulls(term, columns)),
        Some(("or", terms)) => terms.iter().all(|term| rejects_nulls(term, columns)),
        Some(("istrue", [inner])) => rejects_nulls(inner, columns),
        Some(("not", [inner])) => match inner.as_call() {
            Some(("isnull", [value])) => becomes_null(value, columns),
            _ => becomes_null(inner, columns),
        },
        _ => becomes_null(condition, columns),
    }
}

fn becomes_null(expr: &Expr, columns: &ColumnSet) -> bool {
    match expr.as_call() {
        None => any_column(expr, &|id| columns.contains(&id)),
        Some((
            "eq" | "ne" | "lt" | "le" | "gt" | "ge" | "not" | "cast" | "plus" | "minus" | "mul"
            | "div" | "intdiv" | "mod" | "unaryminus" | "abs" | "lower" | "upper" | "year" | "date",
            args,
        )) => args.iter().any(|arg| becomes_null(arg, columns)),
        Some(("in" | "between" | "like", [value, ..])) => becomes_null(value, columns),
        Some(_) => false,
    }
}

/// Whether values of these types are held and compared alike, so that one can stand for the other.
pub fn same_representation(a: &DataType, b: &DataType) -> bool {
    let same_kind =
        a.kind == b.kind || (a.is_integer() && b.is_integer()) || (a.is_string() && b.is_string());
    same_kind
        && a.physical() == b.physical()
        && a.scale == b.scale
        && a.collation == b.collation
        && a.members == b.members
}
