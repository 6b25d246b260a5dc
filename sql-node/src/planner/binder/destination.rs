//! What an INSERT names as its target: a table, or a view that shows columns of one.

use std::sync::Arc;

use copra_compute::{ErrorCode, Result, SqlError};

use super::scope::{Scope, TableColumns, unknown_column};
use super::updatable::{Base, Behind};
use super::{Binder, Clause, Field};
use crate::accounts::Privileges;
use crate::catalog::{Table, View, same_name};
use crate::parser::ast;
use crate::planner::context::Relation;
use crate::planner::logical::ColumnId;
use crate::session::ResultColumn;

/// Its columns are numbered as the statement sees them, which for a view is not as they are stored.
pub(super) struct Destination {
    pub table: Arc<Table>,
    /// The view, and the table's column for each of its own.
    through: Option<(Arc<View>, Vec<usize>)>,
}

impl Destination {
    pub fn view(&self) -> Option<&Arc<View>> {
        self.through.as_ref().map(|(view, _)| view)
    }

    pub fn name(&self) -> &str {
        self.view().map_or(&self.table.name, |view| &view.name)
    }

    pub fn width(&self) -> usize {
        self.view().map_or(self.table.visible_columns().len(), |view| view.columns.len())
    }

    /// A column's position in the table.
    pub fn stored(&self, column: usize) -> usize {
        self.through.as_ref().map_or(column, |(_, stored)| stored[column])
    }

    fn column_name(&self, column: usize) -> &str {
        self.view().map_or_else(|| &self.table.columns[column].name, |view| &view.columns[column])
    }

    /// A column of a row of the table whose ids start at `first`.
    pub fn field(&self, column: usize, first: ColumnId) -> Field {
        let stored = self.stored(column);
        let data_type = self.table.columns[stored].data_type.clone();
        Field {
            id: first + stored,
            column: ResultColumn::computed(self.column_name(column), data_type),
        }
    }

    pub fn named_columns(&self, names: &[ast::ColumnName]) -> Result<Vec<usize>> {
        let mut columns = Vec::with_capacity(names.len());
        for name in names {
            let is_own = name.table.as_ref().is_none_or(|qualifier| qualifier.name == self.name());
            let column = (0..self.width())
                .find(|&column| is_own && same_name(self.column_name(column), &name.name))
                .ok_or_else(|| unknown_column(name, Clause::Value))?;
            if columns.contains(&column) {
                return Err(SqlError::new(
                    ErrorCode::FieldSpecifiedTwice,
                    format!("Column '{}' specified twice", name.name),
                ));
            }
            columns.push(column);
        }
        Ok(columns)
    }
}

impl Binder<'_> {
    pub(super) fn destination(
        &mut self,
        name: &ast::TableName,
        needed: Privileges,
    ) -> Result<Destination> {
        let not_insertable = || {
            let message =
                format!("The target table {} of the INSERT is not insertable-into", name.name);
            SqlError::new(ErrorCode::NonInsertableTable, message)
        };
        let view = match self.relation(name)? {
            Relation::Table(table) => return Ok(Destination { table, through: None }),
            Relation::View(view) => view,
            Relation::Virtual { .. } => return Err(not_insertable()),
        };
        let mut binder = Binder::new(self.context);
        let mut bound = binder.view(&view)?;
        let Behind { bases, shown } =
            binder.look_behind(&mut bound.node, &bound.fields).ok_or_else(not_insertable)?;
        let [Base { table, first }] = &bases[..] else {
            return Err(SqlError::unsupported("inserting into a view of a join"));
        };
        binder.authorize_write(needed, table, *first)?;
        // As in MySQL, each column must be a different one of the table's.
        let mut stored = Vec::with_capacity(shown.len());
        for id in shown {
            let column = id.map(|id| id - first).filter(|column| !stored.contains(column));
            stored.push(column.ok_or_else(not_insertable)?);
        }
        Ok(Destination { table: table.clone(), through: Some((view, stored)) })
    }

    /// Gives each column of the table an id, and returns a scope of those that can be named.
    pub(super) fn destination_scope(&mut self, destination: &Destination) -> Scope {
        let first = self.columns.count();
        let scope = self.table_scope(&destination.table, destination.name().into());
        let Some(view) = destination.view() else { return scope };
        let fields = (0..destination.width()).map(|column| destination.field(column, first));
        let (database, fields) = (Some(view.database.clone()), fields.collect());
        Scope::of(destination.name().into(), TableColumns::Derived { database, fields })
    }
}
