//! INSERT and REPLACE.

use std::sync::Arc;

use copra_compute::{ErrorCode, Expr, Result, SqlError, Target, assign};

use super::from::rename;
use super::scope::{Scope, Slot, TableColumns, unknown_column};
use super::set_operation::ids;
use super::{Binder, Clause, Field, Input, Write};
use crate::catalog::{Column, Table, same_name};
use crate::parser::ast::{self, InsertSource};
use crate::planner::context::Relation;
use crate::planner::logical::{ColumnId, Node, Op, columns_of};
use crate::planner::plan::{Assignment, Insert, InsertRows, OnConflict, Operator};
use crate::session::ResultColumn;

impl Binder<'_> {
    pub fn insert(&mut self, insert: &ast::Insert) -> Result<Write> {
        let ast::Insert {
            table: name,
            columns,
            source,
            replace,
            ignore,
            row_alias: _,
            on_duplicate,
        } = insert;
        let table = match self.relation(name)? {
            Relation::Table(table) => table,
            Relation::View(_) => return Err(SqlError::unsupported("writing through a view")),
            Relation::Virtual { .. } => {
                let message =
                    format!("The target table {} of the INSERT is not insertable-into", name.name);
                return Err(SqlError::new(ErrorCode::NonInsertableTable, message));
            }
        };
        let columns = match (columns, source) {
            (Some(names), _) => named_columns(&table, names)?,
            (None, InsertSource::Rows(rows)) if rows[0].is_empty() => Vec::new(),
            (None, _) => (0..table.visible_columns().len()).collect(),
        };
        let (rows, mut input) = match source {
            InsertSource::Literals { width, values } if *width == columns.len() => {
                (InsertRows::Literals(values.clone()), None)
            }
            InsertSource::Stream(rows) if rows.types.len() == columns.len() => {
                (InsertRows::Stream(rows.clone()), None)
            }
            InsertSource::Literals { .. } | InsertSource::Stream(_) => {
                return Err(wrong_value_count(0));
            }
            InsertSource::Rows(rows) => {
                self.in_block(|binder| binder.value_rows(&table, rows, &columns))?
            }
            InsertSource::Query(query) => {
                let relation = self.query(query)?;
                if relation.fields.len() != columns.len() {
                    return Err(wrong_value_count(0));
                }
                self.source_tables.take_if(|_| !matches!(query.body, ast::QueryBody::Select(_)));
                (InsertRows::Input, Some((relation.node, ids(&relation.fields))))
            }
        };
        let on_conflict = match (replace, on_duplicate.is_empty()) {
            (true, _) => OnConflict::Replace,
            (false, true) => OnConflict::Fail,
            (false, false) => OnConflict::Update(
                self.in_block(|binder| binder.on_duplicate(insert, &table, &columns, &mut input))?,
            ),
        };
        let insert = Insert {
            target: self.written_table(&table)?,
            columns,
            rows,
            on_conflict,
            ignore: *ignore,
        };
        Ok(Write { operator: Operator::Insert(Box::new(insert)), input })
    }

    fn value_rows(
        &mut self,
        table: &Arc<Table>,
        rows: &[Vec<ast::Expr>],
        columns: &[usize],
    ) -> Result<(InsertRows, Option<Input>)> {
        self.block().scope = self.table_scope(table, table.name.as_str().into());
        let own_columns = self.block().first_column..self.columns.count();
        let mut bound = Vec::with_capacity(rows.len());
        for (number, row) in rows.iter().enumerate() {
            if row.len() != columns.len() {
                return Err(wrong_value_count(number));
            }
            let mut values = Vec::with_capacity(row.len());
            for value in row {
                let value =
                    (*value != ast::Expr::Default(None)).then(|| self.expr(value)).transpose()?;
                values.push(
                    value
                        .map(|value| self.with_earlier_values(value, table, columns, &values))
                        .transpose()?,
                );
            }
            bound.push(values);
        }
        let used: Vec<ColumnId> =
            columns_of(bound.iter().flatten().flatten()).into_iter().collect();
        if used.is_empty() {
            return Ok((InsertRows::Exprs(bound), None));
        }
        let node = self.attach_subqueries(Node::one_row(), bound.iter().flatten().flatten());
        if used.iter().chain(&node.used_columns()).any(|id| own_columns.contains(id)) {
            return Err(SqlError::unsupported("this use of the new row's columns in VALUES"));
        }
        bound.iter_mut().flatten().flatten().for_each(|value| *value = by_position(value, &used));
        Ok((InsertRows::Exprs(bound), Some((node, used))))
    }

    /// In `VALUES (1, a + 1)`, a column means the value that the row has just given it.
    fn with_earlier_values(
        &mut self,
        value: Expr,
        table: &Table,
        columns: &[usize],
        earlier: &[Option<Expr>],
    ) -> Result<Expr> {
        let first = self.block().first_column;
        let mut stored = Vec::new();
        for id in columns_of([&value]) {
            let given = columns.iter().zip(earlier).find(|(column, _)| first + **column == id);
            if let Some((column, Some(given))) = given
                && given.is_constant()
            {
                let Column { name, data_type, .. } = &table.columns[*column];
                // Storing the value itself reports any problem with it.
                let quiet = self.context.eval().detached();
                let given = assign(
                    &given.eval_row(&[], &quiet)?,
                    given.ty(),
                    data_type,
                    Target { column: name, row: 1 },
                    &quiet,
                )?;
                stored.push((id, Expr::typed_literal(given, data_type.clone())));
            }
        }
        Ok(value.map_columns(&mut |id, ty| {
            stored
                .iter()
                .find(|given| given.0 == id)
                .map_or_else(|| Expr::column(id, ty.clone()), |given| given.1.clone())
        }))
    }

    fn on_duplicate(
        &mut self,
        insert: &ast::Insert,
        table: &Arc<Table>,
        columns: &[usize],
        input: &mut Option<Input>,
    ) -> Result<Vec<Assignment>> {
        let stored = self.table_scope(table, table.name.as_str().into());
        let inserted = self.table_scope(table, table.name.as_str().into());
        let mut layout: Vec<ColumnId> = (self.block().first_column..self.columns.count()).collect();
        let mut scope = stored.clone();
        if let Some((alias, names)) = &insert.row_alias {
            if *alias == table.name {
                return Err(SqlError::new(
                    ErrorCode::NonUniqTable,
                    format!("Not unique table/alias: '{alias}'"),
                ));
            }
            let field = |&column: &usize| {
                let own = &table.columns[column];
                Field {
                    id: layout[table.columns.len() + column],
                    column: ResultColumn::computed(own.name.clone(), own.data_type.clone()),
                }
            };
            let mut fields: Vec<Field> = columns.iter().map(field).collect();
            rename(&mut fields, names)?;
            add_behind(
                &mut scope,
                Scope::of(
                    alias.as_str().into(),
                    TableColumns::Derived { database: None, fields: fields.into() },
                ),
            );
        }
        let mut source = input.as_mut().filter(|_| matches!(insert.source, InsertSource::Query(_)));
        if let Some(tables) = self.source_tables.take().filter(|_| source.is_some()) {
            add_behind(&mut scope, tables);
        }
        layout.extend(source.iter().flat_map(|(_, output)| output));
        (self.block().scope, self.block().inserted) = (scope, Some(inserted));
        let mut assignments = Vec::new();
        for ast::Assignment { column, value } in &insert.on_duplicate {
            let column = stored
                .find(column, Clause::Value)?
                .ok_or_else(|| unknown_column(column, Clause::Value))?
                .column;
            let value = self.assigned_value(value, &table.columns[column])?;
            if !self.block().subqueries.is_empty() {
                return Err(SqlError::unsupported("a subquery in ON DUPLICATE KEY UPDATE"));
            }
            // The SELECT also outputs whatever the assignments use of its tables.
            if let Some((Node { op: Op::Project(items), .. }, output)) = &mut source {
                for id in columns_of([&value])
                    .into_iter()
                    .filter(|id| !layout.contains(id))
                    .collect::<Vec<_>>()
                {
                    items.push(self.columns.pass(id));
                    output.push(id);
                    layout.push(id);
                }
            }
            assignments.push(Assignment { column, value: by_position(&value, &layout) });
        }
        Ok(assignments)
    }
}

/// Adds tables whose columns an unqualified name means only if it means nothing else.
fn add_behind(scope: &mut Scope, mut added: Scope) {
    let is_new = |slot: &Slot| {
        !scope.visible.iter().any(|taken| same_name(scope.name(*taken), added.name(*slot)))
    };
    added.visible = added.visible.iter().copied().filter(is_new).collect();
    scope.append(added);
}

/// Rewrites an expression to be over a row of the columns in `layout`.
pub(super) fn by_position(expr: &Expr, layout: &[ColumnId]) -> Expr {
    expr.remap(&|id| {
        layout
            .iter()
            .position(|column| *column == id)
            .expect("the layout has every column that is used")
    })
}

fn named_columns(table: &Table, names: &[ast::ColumnName]) -> Result<Vec<usize>> {
    let mut columns = Vec::with_capacity(names.len());
    for name in names {
        let is_own = name.table.as_ref().is_none_or(|qualifier| qualifier.name == table.name);
        let column = table
            .column_position(&name.name)
            .filter(|_| is_own)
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

pub(super) fn wrong_value_count(row: usize) -> SqlError {
    SqlError::new(
        ErrorCode::WrongValueCountOnRow,
        format!("Column count doesn't match value count at row {}", row + 1),
    )
}
