//! UPDATE and DELETE, and the parts of a table's definition that a write evaluates.

use std::sync::Arc;

use copra_compute::{ErrorCode, Expr, Result, SqlError, Value};

use super::insert::by_position;
use super::scope::{TableColumns, unknown_column};
use super::updatable::{Base, Behind, computed_column, not_updatable};
use super::{Binder, Clause, Input, Write};
use crate::accounts::Privileges;
use crate::catalog::{Column, ColumnDefault, Table, View};
use crate::parser::{ast, parse_expr};
use crate::planner::logical::{ColumnId, Node, Op, columns_of};
use crate::planner::plan::{Assignment, Delete, Operator, Target, Update, WrittenTable};

/// A table whose rows change. Its assignments are still by column id.
struct BoundTarget {
    table: Arc<Table>,
    first: ColumnId,
    /// Its place in the scope, and the view that stands there, if any.
    named: usize,
    view: Option<Arc<View>>,
    assignments: Vec<Assignment>,
}

impl Binder<'_> {
    pub fn update(&mut self, update: &ast::Update) -> Result<Write> {
        self.authorize_change(Privileges::UPDATE, &update.rows, &update.assignments)?;
        let (targets, input) = self.modify(&update.rows, |binder, from| {
            let mut targets = Vec::new();
            for ast::Assignment { column, value } in &update.assignments {
                let slot = binder
                    .block()
                    .scope
                    .find(column, Clause::Value)?
                    .ok_or_else(|| unknown_column(column, Clause::Value))?;
                let (target, column) =
                    binder.target(from, slot.table, Some(slot.column), &mut targets)?;
                let value = binder.assigned_value(value, &target.table.columns[column])?;
                target.assignments.push(Assignment { column, value });
            }
            check_moved_rows(&targets)?;
            Ok(targets)
        })?;
        Ok(Write {
            operator: Operator::Update(Box::new(Update { targets, ignore: update.ignore })),
            input: Some(input),
            subqueries: Vec::new(),
        })
    }

    pub fn delete(&mut self, delete: &ast::Delete) -> Result<Write> {
        self.authorize_change(Privileges::DELETE, &delete.rows, &[])?;
        let (targets, input) = self.modify(&delete.rows, |binder, from| {
            let mut targets = Vec::new();
            if delete.targets.is_empty() {
                binder.target(from, 0, None, &mut targets)?;
            }
            for name in &delete.targets {
                let unknown = || {
                    SqlError::new(
                        ErrorCode::UnknownTable,
                        format!("Unknown table '{}' in MULTI DELETE", name.name),
                    )
                };
                let table = binder
                    .block()
                    .scope
                    .tables
                    .iter()
                    .position(|table| table.is_called(name))
                    .ok_or_else(unknown)?;
                binder.target(from, table, None, &mut targets)?;
            }
            Ok(targets)
        })?;
        Ok(Write {
            operator: Operator::Delete(Box::new(Delete { targets, ignore: delete.ignore })),
            input: Some(input),
            subqueries: Vec::new(),
        })
    }

    /// Binds the query for the rows to change. It outputs every column of each target, and then
    /// whatever else the assignments use.
    fn modify(
        &mut self,
        rows: &ast::RowSelection,
        bind_targets: impl FnOnce(&mut Self, &mut Node) -> Result<Vec<BoundTarget>>,
    ) -> Result<(Vec<Target>, Input)> {
        let ast::RowSelection { with, from, filter, order_by, limit } = rows;
        let (node, targets) = self.in_query(with.as_ref(), |binder| {
            binder.in_block(|binder| {
                let node = binder.tables(from)?;
                let mut node = binder.where_clause(node, filter.as_ref())?;
                binder.block().clause = Clause::Value;
                let targets = bind_targets(binder, &mut node)?;
                let order_by = binder.order_by(order_by)?;
                if !binder.block().aggregates.is_empty()
                    || !binder.block().windows.is_empty()
                    || !binder.block().groupings.is_empty()
                {
                    return Err(super::aggregate::invalid_group_function());
                }
                let node = binder.attach_subqueries(
                    node,
                    values_of(&targets).chain(order_by.iter().map(|key| &key.expr)),
                );
                let node = if order_by.is_empty() { node } else { node.then(Op::Sort(order_by)) };
                Ok((binder.limit(node, limit.as_ref())?, targets))
            })
        })?;
        let mut layout: Vec<ColumnId> = targets
            .iter()
            .flat_map(|target| (target.first..).take(target.table.columns.len()))
            .collect();
        let others: Vec<ColumnId> =
            columns_of(values_of(&targets)).into_iter().filter(|id| !layout.contains(id)).collect();
        let conditions = sole_conditions(&node).filter(|_| others.is_empty()).map(|conditions| {
            conditions.iter().map(|condition| by_position(condition, &layout)).collect::<Vec<_>>()
        });
        layout.extend(others);
        let (mut placed, mut start) = (Vec::new(), 0);
        for BoundTarget { table, view, mut assignments, .. } in targets {
            assignments
                .iter_mut()
                .for_each(|assignment| assignment.value = by_position(&assignment.value, &layout));
            let columns = start..start + table.columns.len();
            start += table.columns.len();
            let view = view.as_ref().filter(|_| !assignments.is_empty());
            let table = self.written_table(&table, view)?;
            placed.push(Target { table, columns, assignments, conditions: conditions.clone() });
        }
        Ok((placed, (node, layout)))
    }

    /// The entry of `targets`, added if it is new, for an update of a `column` of the scope's table
    /// number `named`, or with none for a deletion. Also gives the column's place in the stored table.
    fn target<'t>(
        &mut self,
        from: &mut Node,
        named: usize,
        column: Option<usize>,
        targets: &'t mut Vec<BoundTarget>,
    ) -> Result<(&'t mut BoundTarget, usize)> {
        let scoped = self.block().scope.tables[named].clone();
        let verb = if column.is_some() { "UPDATE" } else { "DELETE" };
        let (Base { table, first }, column, view) = match scoped.columns {
            TableColumns::Stored { table, first } => (Base { table, first }, column, None),
            TableColumns::Derived { database, fields } => {
                let behind = database.and_then(|_| self.look_behind(from, &fields));
                let Behind { mut bases, shown } =
                    behind.ok_or_else(|| not_updatable(&scoped.alias, verb))?;
                let view = self.view_of(&fields)?;
                let stored =
                    |at: usize| shown[at].ok_or_else(|| computed_column(&fields[at].column.name));
                let id = column.map(stored).transpose()?;
                bases.retain(|base| id.is_none_or(|id| base.ids().contains(&id)));
                let base = bases.swap_remove(0);
                let name = format!("{}.{}", view.database, view.name);
                if !bases.is_empty() {
                    let message = format!("Can not delete from join view '{name}'");
                    return Err(SqlError::new(ErrorCode::ViewDeleteMergeView, message));
                }
                if targets.iter().any(|other| other.named == named && other.first != base.first) {
                    let message = format!(
                        "Can not modify more than one base table through a join view '{name}'"
                    );
                    return Err(SqlError::new(ErrorCode::ViewMultiUpdate, message));
                }
                let column = id.map(|id| id - base.first);
                (base, column, Some(view))
            }
        };
        let position =
            targets.iter().position(|target| target.first == first).unwrap_or(targets.len());
        if position == targets.len() {
            let needed = if column.is_some() { Privileges::UPDATE } else { Privileges::DELETE };
            self.authorize_write(needed, &table, first)?;
            targets.push(BoundTarget { table, first, named, view, assignments: Vec::new() });
        }
        Ok((&mut targets[position], column.unwrap_or(0)))
    }

    pub(super) fn assigned_value(&mut self, value: &ast::Expr, column: &Column) -> Result<Expr> {
        if column.generated.is_some() {
            // The executor passes over the assignment.
            let is_default = *value == ast::Expr::Default(None);
            is_default.then(Expr::null).ok_or_else(|| value_for_generated(column))
        } else if *value == ast::Expr::Default(None) {
            self.default_value(column)
        } else {
            self.expr(value)
        }
    }

    pub(super) fn default_value(&mut self, column: &Column) -> Result<Expr> {
        let ty = &column.data_type;
        match &column.default {
            ColumnDefault::Value(value) => Ok(Expr::typed_literal(value.clone(), ty.clone())),
            ColumnDefault::CurrentTimestamp => {
                Expr::call("now", vec![Expr::literal(Value::Int(ty.scale.into()))])
            }
            ColumnDefault::Expression(text) => {
                Binder::new(self.context).standalone_expr(&parse_expr(text)?, None)
            }
            ColumnDefault::None if column.auto_increment => {
                Ok(Expr::typed_literal(ty.zero_value(), ty.clone()))
            }
            ColumnDefault::None => {
                let message = format!("Field '{}' doesn't have a default value", column.name);
                self.context.eval().complain(ErrorCode::NoDefaultForField, message)?;
                Ok(Expr::typed_literal(ty.zero_value(), ty.clone()))
            }
        }
    }

    pub(super) fn written_table(
        &mut self,
        table: &Arc<Table>,
        view: Option<&Arc<View>>,
    ) -> Result<WrittenTable> {
        let mut written = WrittenTable {
            table: table.clone(),
            default_exprs: Vec::new(),
            generated: Vec::new(),
            checks: Vec::new(),
            view_check: view.map(|view| self.view_check(view)).transpose()?.flatten(),
        };
        for (position, column) in table.columns.iter().enumerate() {
            if let Some(text) = &column.generated {
                let value =
                    Binder::new(self.context).standalone_expr(&parse_expr(text)?, Some(table))?;
                written.generated.push((position, value));
            } else if matches!(column.default, ColumnDefault::Expression(_)) {
                written.default_exprs.push((position, self.default_value(column)?));
            }
        }
        for check in table.checks.iter().filter(|check| check.enforced) {
            let condition = Binder::new(self.context)
                .standalone_expr(&parse_expr(&check.condition)?, Some(table))?;
            // AND turns any value into a truth value, and keeps NULL.
            written
                .checks
                .push((check.name.clone(), Expr::and(vec![condition, Expr::literal(true)])?));
        }
        Ok(written)
    }
}

/// A row that moves to a new key under one alias could not be found again under another.
fn check_moved_rows(targets: &[BoundTarget]) -> Result<()> {
    for BoundTarget { table, first, assignments, .. } in targets {
        let is_key = |assignment: &Assignment| {
            table.primary_key.parts.iter().any(|part| part.column == assignment.column)
        };
        let has_twin =
            targets.iter().any(|other| other.first != *first && other.table.id == table.id);
        if has_twin && assignments.iter().any(is_key) {
            return Err(SqlError::unsupported(
                "changing the primary key of a table that is updated under two names",
            ));
        }
    }
    Ok(())
}

/// The conditions of a query that only filters one table.
fn sole_conditions(node: &Node) -> Option<&[Expr]> {
    match (&node.op, &node.inputs[..]) {
        (Op::Scan(_), _) => Some(&[]),
        (Op::Filter(conditions), [Node { op: Op::Scan(_), .. }]) => Some(conditions),
        _ => None,
    }
}

fn values_of(targets: &[BoundTarget]) -> impl Iterator<Item = &Expr> {
    targets.iter().flat_map(|target| &target.assignments).map(|assignment| &assignment.value)
}

pub(super) fn value_for_generated(column: &Column) -> SqlError {
    let message =
        format!("The value specified for generated column '{}' is not allowed.", column.name);
    SqlError::new(ErrorCode::NonDefaultValueForGeneratedColumn, message)
}
