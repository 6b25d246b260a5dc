//! Finds the stored rows behind a view, so that they can be written or locked.
//!
//! A view is bound as any query is. If each of its rows is one row of each of its tables, the
//! projections on the way can be widened to pass on those tables' columns, and the statement then
//! works on the tables themselves.

use std::ops::Range;
use std::sync::Arc;

use copra_compute::operators::JoinKind;
use copra_compute::{ErrorCode, Expr, Result, SqlError};

use super::{Binder, Field};
use crate::catalog::{CheckOption, Table, View};
use crate::parser::{ast, parse_query};
use crate::planner::context::Relation;
use crate::planner::logical::{ColumnId, Columns, Node, Op, columns_of};
use crate::planner::plan::ViewCheck;

/// Substituting the columns of nested views can double a condition at each level.
const MAX_CHECK_SIZE: u32 = 100_000;

/// A stored table as a statement has bound it.
#[derive(Clone)]
pub(super) struct Base {
    pub table: Arc<Table>,
    /// The id of its first column.
    pub first: ColumnId,
}

impl Base {
    pub fn ids(&self) -> Range<ColumnId> {
        self.first..self.first + self.table.columns.len()
    }
}

/// What lies behind a view.
pub(super) struct Behind {
    /// Never empty.
    pub bases: Vec<Base>,
    /// For each of the view's columns, the stored column that it shows unchanged.
    pub shown: Vec<Option<ColumnId>>,
}

impl Binder<'_> {
    /// Makes `from` also output the stored columns behind the view that has these `fields`. `None`
    /// if the view's rows are not rows of tables.
    pub(super) fn look_behind(&self, from: &mut Node, fields: &[Field]) -> Option<Behind> {
        let view = find_view(from, fields)?;
        let bases = widen(view, &self.columns);
        let is_stored = |id: &ColumnId| bases.iter().any(|base| base.ids().contains(id));
        let shown = fields.iter().map(|field| origin(view, field.id).filter(is_stored)).collect();
        (!bases.is_empty()).then_some(Behind { bases, shown })
    }

    /// The definition of the view that has these `fields`.
    pub(super) fn view_of(&self, fields: &[Field]) -> Result<Arc<View>> {
        let column = &fields[0].column;
        match self.context.relation(&column.database, &column.original_table)? {
            Relation::View(view) => Ok(view),
            _ => Err(SqlError::internal("a view's columns do not name it")),
        }
    }

    /// `view`, the view that it selects from, and so on down.
    fn nested_views(&self, view: &Arc<View>) -> Result<Vec<Arc<View>>> {
        let mut views = vec![view.clone()];
        loop {
            let outer = &views[views.len() - 1];
            let query = parse_query(&outer.query)?;
            let ast::QueryBody::Select(select) = &query.body else { break };
            let Some(ast::TableRef::Named { name, .. }) = &select.from else { break };
            let database = name.database.as_ref().or(outer.default_database.as_ref());
            match database.map(|database| self.context.shared_relation(database, &name.name)) {
                Some(Ok(Relation::View(inner))) if !views.contains(&inner) => views.push(inner),
                _ => break,
            }
        }
        Ok(views)
    }

    /// What WITH CHECK OPTION demands of the rows that are written through `view`.
    pub(super) fn view_check(&self, view: &Arc<View>) -> Result<Option<ViewCheck>> {
        let views = self.nested_views(view)?;
        if views.iter().all(|view| view.check_option.is_none()) {
            return Ok(None);
        }
        let unsupported = || SqlError::unsupported("CHECK OPTION on a join or with a subquery");
        let root = Binder::new(self.context).view(view)?.node;
        let (mut node, mut views) = (&root, views.iter());
        let (mut conditions, mut is_checked, mut cascades) = (Vec::<Expr>::new(), false, false);
        let first = loop {
            match &node.op {
                Op::Scan(scan) => break scan.first,
                Op::Project(items) => {
                    let option = views.next().and_then(|view| view.check_option);
                    cascades |= option == Some(CheckOption::Cascaded);
                    is_checked = cascades || option.is_some();
                    conditions.iter_mut().for_each(|test| *test = substitute(test, items));
                    if conditions.iter().any(|test| test.size() > MAX_CHECK_SIZE) {
                        return Err(SqlError::unsupported("CHECK OPTION on so complex a view"));
                    }
                }
                Op::Filter(own) if is_checked => conditions.extend(own.iter().cloned()),
                Op::Join(join)
                    if is_checked && !matches!(join.kind, JoinKind::Scalar | JoinKind::Mark) =>
                {
                    return Err(unsupported());
                }
                _ => {}
            }
            node = node.inputs.first().ok_or_else(unsupported)?;
        };
        if !columns_of(&conditions).is_subset(&node.output_set()) {
            return Err(unsupported());
        }
        conditions.push(Expr::literal(true));
        let condition = Expr::and(conditions)?.remap(&|id| id - first);
        Ok(Some(ViewCheck { view: format!("{}.{}", view.database, view.name), condition }))
    }
}

pub(super) fn not_updatable(name: &str, verb: &str) -> SqlError {
    let message = format!("The target table {name} of the {verb} is not updatable");
    SqlError::new(ErrorCode::NonUpdatableTable, message)
}

pub(super) fn computed_column(name: &str) -> SqlError {
    SqlError::new(ErrorCode::NonUpdatableColumn, format!("Column '{name}' is not updatable"))
}

/// The projection that outputs `fields`, among the tables that `from` joins.
fn find_view<'n>(from: &'n mut Node, fields: &[Field]) -> Option<&'n mut Node> {
    match &from.op {
        Op::Project(items) => {
            let is_output = |field: &Field| items.iter().any(|item| item.0 == field.id);
            fields.iter().all(is_output).then_some(from)
        }
        Op::Filter(_) | Op::Join(_) => {
            from.inputs.iter_mut().find_map(|input| find_view(input, fields))
        }
        _ => None,
    }
}

/// Passes up every column of the tables whose rows reach the top of `node` one for one.
fn widen(node: &mut Node, columns: &Columns) -> Vec<Base> {
    match &mut node.op {
        Op::Scan(scan) if scan.source.past.is_none() => {
            vec![Base { table: scan.source.table.clone(), first: scan.first }]
        }
        Op::Project(items) => {
            let bases = widen(&mut node.inputs[0], columns);
            let output: foldhash::HashSet<_> = items.iter().map(|item| item.0).collect();
            let missing = bases.iter().flat_map(Base::ids).filter(|id| !output.contains(id));
            items.extend(missing.map(|id| columns.pass(id)));
            bases
        }
        Op::Join(join) if matches!(join.kind, JoinKind::Inner | JoinKind::LeftOuter) => {
            node.inputs.iter_mut().flat_map(|input| widen(input, columns)).collect()
        }
        Op::Filter(_) | Op::Sort(_) | Op::Join(_) => widen(&mut node.inputs[0], columns),
        _ => Vec::new(),
    }
}

/// The column at the bottom of `node` of which `id` is a copy. `None` if it is computed.
fn origin(node: &Node, mut id: ColumnId) -> Option<ColumnId> {
    if let Op::Project(items) = &node.op
        && let Some((_, expr)) = items.iter().find(|item| item.0 == id)
    {
        id = expr.as_column()?;
    }
    node.inputs.iter().try_fold(id, |id, input| origin(input, id))
}

fn substitute(expr: &Expr, items: &[(ColumnId, Expr)]) -> Expr {
    expr.map_columns(&mut |id, ty| match items.iter().find(|item| item.0 == id) {
        Some((_, definition)) => definition.clone(),
        None => Expr::column(id, ty.clone()),
    })
}
