//! The tables of a FROM clause, and what a column name means in each clause.

use std::fmt::{self, Display};
use std::sync::Arc;

use copra_compute::{DataType, ErrorCode, Expr, Result, SqlError};

use super::{Binder, Block, Clause, Field, Item};
use crate::catalog::{ROW_ID_REFERENCE, Table, same_name};
use crate::parser::ast::{ColumnName, TableName};
use crate::planner::logical::ColumnId;
use crate::session::ResultColumn;

#[derive(Clone, Default)]
pub(super) struct Scope {
    pub tables: Vec<ScopeTable>,
    /// What `*` expands to and an unqualified name can mean. USING reorders and hides columns.
    pub visible: Vec<Slot>,
}

/// A column, as positions in [`Scope::tables`] and in that table.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Slot {
    pub table: usize,
    pub column: usize,
}

#[derive(Clone)]
pub(super) struct ScopeTable {
    pub alias: Arc<str>,
    pub columns: TableColumns,
    /// An outer join or ROLLUP may put NULL in any column.
    pub padded: bool,
}

#[derive(Clone)]
pub(super) enum TableColumns {
    Stored {
        table: Arc<Table>,
        first: ColumnId,
    },
    /// `database` is that of a view or a virtual table.
    Derived {
        database: Option<String>,
        fields: Arc<[Field]>,
    },
}

impl ScopeTable {
    pub fn width(&self) -> usize {
        match &self.columns {
            TableColumns::Stored { table, .. } => table.visible_columns().len(),
            TableColumns::Derived { fields, .. } => fields.len(),
        }
    }

    pub fn database(&self) -> Option<&str> {
        match &self.columns {
            TableColumns::Stored { table, .. } => Some(&table.database),
            TableColumns::Derived { database, .. } => database.as_deref(),
        }
    }

    /// A view or a virtual table.
    pub fn is_view(&self) -> bool {
        matches!(self.columns, TableColumns::Derived { database: Some(_), .. })
    }

    pub fn is_called(&self, name: &TableName) -> bool {
        *self.alias == name.name
            && name.database.as_deref().is_none_or(|database| self.database() == Some(database))
    }

    fn column(&self, position: usize) -> (ColumnId, &str, &DataType) {
        match &self.columns {
            TableColumns::Stored { table, first } => (
                first + position,
                &table.columns[position].name,
                &table.columns[position].data_type,
            ),
            TableColumns::Derived { fields, .. } => (
                fields[position].id,
                &fields[position].column.name,
                &fields[position].column.data_type,
            ),
        }
    }

    fn position_of(&self, id: ColumnId) -> Option<usize> {
        match &self.columns {
            TableColumns::Stored { table, first } => {
                id.checked_sub(*first).filter(|position| *position < table.columns.len())
            }
            TableColumns::Derived { fields, .. } => fields.iter().position(|field| field.id == id),
        }
    }
}

impl Scope {
    pub fn of(alias: Arc<str>, columns: TableColumns) -> Self {
        let table = ScopeTable { alias, columns, padded: false };
        Self {
            visible: (0..table.width()).map(|column| Slot { table: 0, column }).collect(),
            tables: vec![table],
        }
    }

    pub fn append(&mut self, other: Scope) {
        let shift = self.tables.len();
        self.visible.extend(
            other.visible.into_iter().map(|slot| Slot { table: slot.table + shift, ..slot }),
        );
        self.tables.extend(other.tables);
    }

    pub fn pad(&mut self) {
        self.tables.iter_mut().for_each(|table| table.padded = true);
    }

    pub fn name(&self, slot: Slot) -> &str {
        self.tables[slot.table].column(slot.column).1
    }

    pub fn expr(&self, slot: Slot) -> Expr {
        let table = &self.tables[slot.table];
        let (id, _, ty) = table.column(slot.column);
        Expr::column(id, ty.clone().with_nullable(ty.nullable || table.padded))
    }

    pub fn slot_of(&self, id: ColumnId) -> Option<Slot> {
        self.tables
            .iter()
            .enumerate()
            .find_map(|(table, own)| Some(Slot { table, column: own.position_of(id)? }))
    }

    /// The columns of the tables called `name`.
    pub fn columns_of(&self, name: &TableName) -> impl Iterator<Item = Slot> {
        let tables = self.tables.iter().enumerate().filter(|(_, table)| table.is_called(name));
        tables.flat_map(|(table, own)| (0..own.width()).map(move |column| Slot { table, column }))
    }

    fn row_id_of(&self, name: &TableName) -> Option<Slot> {
        let table = self.tables.iter().position(|table| table.is_called(name))?;
        let TableColumns::Stored { table: stored, .. } = &self.tables[table].columns else {
            return None;
        };
        Some(Slot { table, column: stored.row_id_column()? })
    }

    pub(super) fn find(&self, name: &ColumnName, clause: Clause) -> Result<Option<Slot>> {
        let is_named = |slot: &Slot| same_name(self.name(*slot), &name.name);
        let found = match &name.table {
            Some(table) if name.name == ROW_ID_REFERENCE => Some(self.row_id_of(table)),
            Some(table) => only(self.columns_of(table).filter(is_named)),
            None => only(self.visible.iter().copied().filter(is_named)),
        };
        found.ok_or_else(|| ambiguous(name, clause))
    }

    /// The select item that outputs a column as it is.
    pub(super) fn item(&self, slot: Slot, name: String) -> Item {
        let (table, expr) = (&self.tables[slot.table], self.expr(slot));
        let data_type = expr.ty().clone();
        let origin = match &table.columns {
            TableColumns::Stored { table, .. } => ResultColumn {
                original_name: table.columns[slot.column].name.clone(),
                original_table: table.name.clone(),
                database: table.database.clone(),
                key: table.key_role(slot.column),
                auto_increment: table.columns[slot.column].auto_increment,
                ..ResultColumn::computed(name, data_type)
            },
            TableColumns::Derived { fields, .. } => {
                ResultColumn { name, data_type, ..fields[slot.column].column.clone() }
            }
        };
        Item { expr, column: ResultColumn { table: table.alias.to_string(), ..origin } }
    }

    /// A column's full name, for messages.
    pub fn describe(&self, id: ColumnId) -> String {
        let Some(slot) = self.slot_of(id) else { return "?".to_owned() };
        let table = &self.tables[slot.table];
        let database = table.database().map(|database| format!("{database}.")).unwrap_or_default();
        format!("{database}{}.{}", table.alias, self.name(slot))
    }
}

/// The one item, or none. The outer `None` means that there are several.
fn only<T>(mut items: impl Iterator<Item = T>) -> Option<Option<T>> {
    let first = items.next();
    items.next().is_none().then_some(first)
}

impl Block {
    /// The select item called `name`. Several may be, if they are the same expression.
    pub(super) fn item_named(&self, name: &ColumnName) -> Result<Option<Expr>> {
        let mut named = self
            .items
            .iter()
            .filter(|item| name.table.is_none() && same_name(&item.column.name, &name.name));
        let Some(first) = named.next() else { return Ok(None) };
        // Only two different columns are ambiguous: MySQL takes the first item that is not a column.
        let mut found = &first.expr;
        while found.as_column().is_some_and(|id| self.scope.slot_of(id).is_some())
            && let Some(next) = named.next()
        {
            if next.expr != *found
                && next.expr.as_column().is_some_and(|id| self.scope.slot_of(id).is_some())
            {
                return Err(ambiguous(name, self.clause));
            }
            found = &next.expr;
        }
        Ok(Some(found.clone()))
    }

    fn resolve(
        &self,
        name: &ColumnName,
        from_subquery: bool,
        in_aggregate: bool,
    ) -> Result<Option<Expr>> {
        if self.clause == Clause::Having && !in_aggregate {
            return self.resolve_in_having(name);
        }
        if let Some(slot) = self.scope.find(name, self.clause)? {
            return Ok(Some(self.scope.expr(slot)));
        }
        match self.clause {
            Clause::GroupBy | Clause::Having | Clause::OrderBy => self.item_named(name),
            Clause::Items if from_subquery || self.in_window => self.item_named(name),
            _ => Ok(None),
        }
    }

    /// HAVING sees the columns of GROUP BY, then the select items, and no other column.
    fn resolve_in_having(&self, name: &ColumnName) -> Result<Option<Expr>> {
        let among = |exprs: &mut dyn Iterator<Item = &Expr>| {
            let is_named = |slot: &Slot| {
                same_name(self.scope.name(*slot), &name.name)
                    && name
                        .table
                        .as_ref()
                        .is_none_or(|table| self.scope.tables[slot.table].is_called(table))
            };
            let mut slots =
                exprs.filter_map(|expr| self.scope.slot_of(expr.as_column()?)).filter(is_named);
            match slots.next() {
                Some(first) if slots.any(|other| other != first) => {
                    Err(ambiguous(name, self.clause))
                }
                first => Ok(first.map(|slot| self.scope.expr(slot))),
            }
        };
        if let Some(key) = among(&mut self.group_by.iter())? {
            return Ok(Some(key));
        }
        match self.item_named(name)? {
            Some(item) => Ok(Some(item)),
            None => among(&mut self.items.iter().map(|item| &item.expr)),
        }
    }
}

impl Binder<'_> {
    /// Looks a name up from the innermost block outwards.
    pub(super) fn column(&mut self, name: &ColumnName) -> Result<Expr> {
        let mut in_aggregate = false;
        for (distance, block) in self.blocks.iter().rev().enumerate() {
            in_aggregate |= block.in_aggregate;
            if let Some(expr) = block.resolve(name, distance > 0, in_aggregate)? {
                return Ok(expr);
            }
        }
        let clause = self.block().clause;
        Err(match &name.table {
            Some(table) if self.blocks.iter().all(|block| block.scope.tables.is_empty()) => {
                SqlError::new(
                    ErrorCode::UnknownTable,
                    format!("Unknown table '{}' in {}", table.name, clause.name()),
                )
            }
            _ => unknown_column(name, clause),
        })
    }

    /// Gives each column of a table an id, and returns a scope of them.
    pub(super) fn table_scope(&mut self, table: &Arc<Table>, alias: Arc<str>) -> Scope {
        let first = self.columns.count();
        table.columns.iter().for_each(|column| _ = self.columns.add(column.data_type.clone()));
        Scope::of(alias, TableColumns::Stored { table: table.clone(), first })
    }
}

pub(super) fn unknown_column(name: &dyn Display, clause: Clause) -> SqlError {
    SqlError::new(ErrorCode::BadField, format!("Unknown column '{name}' in '{}'", clause.name()))
}

fn ambiguous(name: &ColumnName, clause: Clause) -> SqlError {
    SqlError::new(ErrorCode::NonUniq, format!("Column '{name}' in {} is ambiguous", clause.name()))
}

impl Display for ColumnName {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(TableName { database, name }) = &self.table {
            database.iter().chain([name]).try_for_each(|qualifier| write!(out, "{qualifier}."))?;
        }
        out.write_str(&self.name)
    }
}
