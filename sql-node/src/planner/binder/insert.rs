//! INSERT and REPLACE.

use copra_compute::{ErrorCode, Expr, Result, SqlError, Target, assign};

use super::destination::Destination;
use super::from::rename;
use super::scope::{Scope, Slot, TableColumns, unknown_column};
use super::set_operation::ids;
use super::{Binder, Clause, Field, Input, Write};
use crate::catalog::{Column, Table, same_name};
use crate::parser::ast::{self, InsertSource};
use crate::planner::logical::{ColumnId, Node, Op, columns_of};
use crate::planner::plan::{
    ASSIGNED_ROW, AssignedQuery, Assignment, Insert, InsertRows, OnConflict, Operator,
};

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
        self.authorize_insert(insert)?;
        let destination = self.destination(name, super::access::of_insert(insert))?;
        let named = match (columns, source) {
            (Some(names), _) => destination.named_columns(names)?,
            (None, InsertSource::Rows(rows)) if rows[0].is_empty() => Vec::new(),
            (None, _) => (0..destination.width()).collect(),
        };
        let columns: Vec<_> = named.iter().map(|&column| destination.stored(column)).collect();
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
            InsertSource::Rows(rows) => self.in_block(|binder| {
                binder.block().scope = binder.destination_scope(&destination);
                binder.value_rows(&destination.table, rows, &columns)
            })?,
            InsertSource::Query(query) => {
                let relation = self.query(query)?;
                if relation.fields.len() != columns.len() {
                    return Err(wrong_value_count(0));
                }
                self.source_tables.take_if(|_| !matches!(query.body, ast::QueryBody::Select(_)));
                (InsertRows::Input, Some((relation.node, ids(&relation.fields))))
            }
        };
        for (nth, &position) in columns.iter().enumerate() {
            let column = &destination.table.columns[position];
            let is_given = || match &rows {
                InsertRows::Exprs(rows) => rows.iter().any(|row| row[nth].is_some()),
                // A file's field for the column is passed over.
                InsertRows::Stream(_) => false,
                InsertRows::Literals(_) | InsertRows::Input => true,
            };
            if column.generated.is_some() && is_given() {
                return Err(super::modify::value_for_generated(column));
            }
        }
        let mut subqueries = Vec::new();
        let on_conflict = match (replace, on_duplicate.is_empty()) {
            (true, _) => OnConflict::Replace,
            (false, true) => OnConflict::Fail,
            (false, false) => OnConflict::Update(self.in_block(|binder| {
                binder.on_duplicate(insert, &destination, &named, &mut input, &mut subqueries)
            })?),
        };
        let insert = Insert {
            target: self.written_table(&destination.table, destination.view())?,
            columns,
            rows,
            on_conflict,
            subqueries: Vec::new(),
            ignore: *ignore,
        };
        Ok(Write { operator: Operator::Insert(Box::new(insert)), input, subqueries })
    }

    /// The block's scope must be the new row.
    pub(super) fn value_rows(
        &mut self,
        table: &Table,
        rows: &[Vec<ast::Expr>],
        columns: &[usize],
    ) -> Result<(InsertRows, Option<Input>)> {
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
        destination: &Destination,
        named: &[usize],
        input: &mut Option<Input>,
        subqueries: &mut Vec<AssignedQuery<Input>>,
    ) -> Result<Vec<Assignment>> {
        let table = &destination.table;
        let stored = self.destination_scope(destination);
        let inserted = self.destination_scope(destination);
        let mut layout: Vec<ColumnId> = (self.block().first_column..self.columns.count()).collect();
        let mut scope = stored.clone();
        if let Some((alias, names)) = &insert.row_alias {
            if alias == destination.name() {
                return Err(SqlError::new(
                    ErrorCode::NonUniqTable,
                    format!("Not unique table/alias: '{alias}'"),
                ));
            }
            let field = |&column: &usize| destination.field(column, layout[table.columns.len()]);
            let mut fields: Vec<Field> = named.iter().map(field).collect();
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
            let column = destination.stored(column);
            let first_inner = self.columns.count();
            let mut value = self.assigned_value(value, &table.columns[column])?;
            let mut used = columns_of([&value]);
            self.block().subqueries.iter().for_each(|query| used.extend(query.used_columns()));
            let used: Vec<ColumnId> = used.into_iter().filter(|id| *id < first_inner).collect();
            for &id in &used {
                // The SELECT also outputs whatever the assignments use of its tables.
                if let Some((Node { op: Op::Project(items), .. }, output)) = &mut source
                    && !layout.contains(&id)
                {
                    items.push(self.columns.pass(id));
                    output.push(id);
                    layout.push(id);
                }
            }
            if !self.block().subqueries.is_empty() {
                let place = |&id: &ColumnId| {
                    Some((layout.iter().position(|own| *own == id)?, self.columns.ty(id).clone()))
                };
                let uses = used.iter().filter_map(place).collect();
                let plan = self.assigned_query(&value, &table.columns[column], used);
                subqueries.push(AssignedQuery { assignment: assignments.len(), uses, plan });
                value = Expr::null();
            }
            assignments.push(Assignment { column, value: by_position(&value, &layout) });
        }
        Ok(assignments)
    }

    /// The query for a `value` that has subqueries, over one row of the columns that it has `used`.
    fn assigned_query(&mut self, value: &Expr, column: &Column, used: Vec<ColumnId>) -> Input {
        let row = match used.is_empty() {
            true => Node::one_row(),
            false => Node::leaf(Op::WorkingTable { table: ASSIGNED_ROW, columns: used }),
        };
        let value = if column.data_type.is_numeric() { value.unrounded() } else { value };
        let (node, id) =
            (self.attach_subqueries(row, [value]), self.columns.add(value.ty().clone()));
        self.block().subqueries.clear();
        (node.then(Op::Project(vec![(id, value.clone())])), vec![id])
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

pub(super) fn wrong_value_count(row: usize) -> SqlError {
    SqlError::new(
        ErrorCode::WrongValueCountOnRow,
        format!("Column count doesn't match value count at row {}", row + 1),
    )
}
