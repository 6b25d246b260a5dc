//! INSERT, REPLACE, UPDATE and DELETE.

use std::sync::Arc;

use copra_compute::{ErrorCode, Result, SqlError, Value};

use super::Cursor;
use super::ast::{
    Assignment, ColumnName, Delete, Expr, Insert, InsertSource, Limit, Literal, RowSelection,
    TableName, TableRef, Update, With,
};

impl Cursor<'_> {
    pub(super) fn insert(&mut self) -> Result<Insert> {
        let replace = self.advance().eq_ignore_ascii_case(b"REPLACE");
        _ = self.eat("LOW_PRIORITY") || self.eat("DELAYED") || self.eat("HIGH_PRIORITY");
        let ignore = !replace && self.eat("IGNORE");
        self.eat("INTO");
        let table = self.table_name()?;
        self.refuse("PARTITION", "partitions")?;
        let mut columns = self.insert_columns()?;
        let source = if self.eat("VALUES") || self.eat("VALUE") {
            self.values_in(Self::insert_rows)?
        } else if columns.is_none() && self.eat("SET") {
            let (names, row) = self
                .values_in(Self::assignments)?
                .into_iter()
                .map(|set| (set.column, set.value))
                .unzip();
            columns = Some(names);
            InsertSource::Rows(vec![row])
        } else {
            InsertSource::Query(Box::new(self.query()?))
        };
        let (mut row_alias, mut on_duplicate) = (None, Vec::new());
        if !replace {
            if !matches!(source, InsertSource::Query(_)) {
                row_alias =
                    self.after("AS", |cursor| Ok((cursor.identifier()?, cursor.column_list()?)))?;
            }
            on_duplicate =
                self.after("ON DUPLICATE KEY UPDATE", Self::assignments)?.unwrap_or_default();
        }
        Ok(Insert { table, columns, source, replace, ignore, row_alias, on_duplicate })
    }

    fn insert_columns(&mut self) -> Result<Option<Vec<ColumnName>>> {
        let start = self.position();
        // MySQL reads an empty list as no list.
        if self.eat("( )") || !self.eat_symbol(b'(') {
            return Ok(None);
        }
        if !self.peek_identifier() {
            self.rewind(start);
            return Ok(None);
        }
        let columns = self.comma_separated(Self::column_name)?;
        self.expect(")")?;
        Ok(Some(columns))
    }

    /// Reads rows as plain literals for as long as they are, and any that remain as expressions.
    fn insert_rows(&mut self) -> Result<InsertSource> {
        let (mut values, mut width) = (Vec::new(), 0);
        loop {
            let (row_start, complete) = (self.position(), values.len());
            if !self.literal_row(&mut values)? || (complete > 0 && values.len() - complete != width)
            {
                self.rewind(row_start);
                self.forget_literals(0);
                values.truncate(complete);
                break;
            }
            width = values.len() - complete;
            if !self.eat_symbol(b',') {
                return Ok(InsertSource::Literals { width, values: Arc::new(values) });
            }
        }
        let literal = |value: &Value| Expr::Literal(Literal::Value(value.clone()));
        let mut rows: Vec<Vec<Expr>> =
            values.chunks(width.max(1)).map(|row| row.iter().map(literal).collect()).collect();
        rows.extend(self.comma_separated(|cursor| {
            cursor.eat("ROW");
            if cursor.eat("( )") {
                return Ok(Vec::new());
            }
            cursor.parenthesized(|cursor| cursor.comma_separated(Self::value_or_default))
        })?);
        Ok(InsertSource::Rows(rows))
    }

    /// Appends a row's values, and returns false at the first thing that is not a plain literal.
    fn literal_row(&mut self, values: &mut Vec<Value>) -> Result<bool> {
        let mut separator = b'(';
        while self.eat_symbol(separator) {
            self.note_row_value();
            let Some(value) = self.signed_literal()? else { return Ok(false) };
            values.push(value);
            separator = b',';
        }
        Ok(separator == b',' && self.eat_symbol(b')'))
    }

    fn value_or_default(&mut self) -> Result<Expr> {
        if !self.peek_is("DEFAULT (") && self.eat("DEFAULT") {
            Ok(Expr::Default(None))
        } else {
            self.expr()
        }
    }

    pub fn assignments(&mut self) -> Result<Vec<Assignment>> {
        self.comma_separated(|cursor| {
            let column = cursor.column_name()?;
            if !cursor.eat(":=") {
                cursor.expect("=")?;
            }
            Ok(Assignment { column, value: cursor.value_or_default()? })
        })
    }

    pub(super) fn update(&mut self, with: Option<With>) -> Result<Update> {
        self.expect("UPDATE")?;
        self.eat("LOW_PRIORITY");
        let ignore = self.eat("IGNORE");
        let from = self.table_references()?;
        self.expect("SET")?;
        let assignments = self.values_in(Self::assignments)?;
        let rows = self.row_selection(with, from)?;
        if matches!(rows.from, TableRef::Join(_))
            && (!rows.order_by.is_empty() || rows.limit.is_some())
        {
            let clause = if rows.order_by.is_empty() { "LIMIT" } else { "ORDER BY" };
            return Err(SqlError::new(
                ErrorCode::WrongUsage,
                format!("Incorrect usage of UPDATE and {clause}"),
            ));
        }
        Ok(Update { rows, assignments, ignore })
    }

    pub(super) fn delete(&mut self, with: Option<With>) -> Result<Delete> {
        self.expect("DELETE")?;
        let mut ignore = false;
        while let word @ ("LOW_PRIORITY" | "QUICK" | "IGNORE") = self.keyword().as_str() {
            ignore |= word == "IGNORE";
            self.advance();
        }
        let from_first = self.eat("FROM");
        let mut targets = self.comma_separated(Self::delete_target)?;
        if from_first && targets.len() == 1 && !self.peek_is("USING") {
            let from = TableRef::Named {
                name: targets.remove(0),
                alias: self.table_alias()?,
                hints: Vec::new(),
            };
            self.refuse("PARTITION", "partitions")?;
            return Ok(Delete { rows: self.row_selection(with, from)?, targets, ignore });
        }
        self.expect(if from_first { "USING" } else { "FROM" })?;
        let (from, filter) = (self.table_references()?, self.after("WHERE", Self::expr)?);
        Ok(Delete {
            rows: RowSelection { with, from, filter, order_by: Vec::new(), limit: None },
            targets,
            ignore,
        })
    }

    fn delete_target(&mut self) -> Result<TableName> {
        let name = self.table_name()?;
        self.eat(". *");
        Ok(name)
    }

    fn row_selection(&mut self, with: Option<With>, from: TableRef) -> Result<RowSelection> {
        Ok(RowSelection {
            with,
            from,
            filter: self.where_clause()?,
            order_by: self.order_by()?,
            limit: self.after("LIMIT", Self::row_count)?.map(|count| Limit { offset: None, count }),
        })
    }
}
