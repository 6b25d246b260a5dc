//! `JSON_TABLE(document, path COLUMNS (...)) AS alias`, and the arguments of JSON_VALUE.

use std::sync::Arc;

use copra_compute::json::table::{Column, Fallback, JsonTable, Path, Source};
use copra_compute::{DataType, ErrorCode, Result, SqlError, TypeKind, json};

use super::ast::{Expr, JsonValue, Literal, TableRef};
use super::{Cursor, QUERY_DEPTH};

/// As many as a query's result may have.
const MAX_COLUMNS: usize = 4096;

impl Cursor<'_> {
    /// What follows the word JSON_TABLE.
    pub(super) fn json_table(&mut self) -> Result<TableRef> {
        let (document, table) = self.parenthesized(|cursor| {
            let document = cursor.expr()?;
            cursor.expect(",")?;
            Ok((Box::new(document), Arc::new(cursor.json_rows(&mut 0)?)))
        })?;
        let alias = self.table_alias()?.ok_or_else(|| {
            let message = "Every table function must have an alias";
            SqlError::new(ErrorCode::TableFunctionMustHaveAlias, message)
        })?;
        Ok(TableRef::Json { document, table, alias })
    }

    /// `width` counts the columns so far, those of the tables around this one included.
    fn json_rows(&mut self, width: &mut usize) -> Result<JsonTable> {
        let mut table =
            JsonTable { path: self.json_path()?, columns: Vec::new(), nested: Vec::new() };
        self.expect("COLUMNS (")?;
        self.comma_separated(|cursor| {
            if cursor.eat("NESTED PATH") {
                table.nested.push(cursor.nested(QUERY_DEPTH, |cursor| cursor.json_rows(width))?);
            } else if *width == MAX_COLUMNS {
                return Err(SqlError::new(ErrorCode::TooManyFields, "Too many columns"));
            } else {
                table.columns.push(cursor.json_column(*width)?);
                *width += 1;
            }
            Ok(())
        })?;
        self.expect(")")?;
        Ok(table)
    }

    fn json_column(&mut self, position: usize) -> Result<Column> {
        let name = self.identifier()?;
        if self.eat("FOR ORDINALITY") {
            let ty = DataType::new(TypeKind::BigInt).with_unsigned(true).with_length(10);
            return Ok(Column { name, position, ty, source: Source::Ordinality });
        }
        let ty = crate::ddl::parse_type(self, &name)?;
        if self.eat("EXISTS PATH") {
            return Ok(Column { name, position, ty, source: Source::Exists(self.json_path()?) });
        }
        self.expect("PATH")?;
        let path = self.json_path()?;
        let (mut on_empty, mut on_error) = (Fallback::Null, Fallback::Null);
        while let Some(fallback) = self.json_fallback(&name)? {
            if self.eat("ON EMPTY") {
                on_empty = fallback;
            } else {
                self.expect("ON ERROR")?;
                on_error = fallback;
            }
        }
        Ok(Column { name, position, ty, source: Source::Value { path, on_empty, on_error } })
    }

    fn json_fallback(&mut self, column: &str) -> Result<Option<Fallback>> {
        if self.eat("NULL") {
            return Ok(Some(Fallback::Null));
        } else if self.eat("ERROR") {
            return Ok(Some(Fallback::Error));
        }
        self.after("DEFAULT", |cursor| {
            json::parse(&cursor.string()?)?.map(Fallback::Default).map_err(|invalid| {
                let message =
                    format!("Invalid JSON text in the default of '{column}': {}", invalid.reason);
                SqlError::new(ErrorCode::InvalidJsonTextInParam, message)
            })
        })
    }

    pub(super) fn json_value(&mut self) -> Result<Expr> {
        let document = self.expr()?;
        self.expect(",")?;
        let (path, returning) = (self.expr()?, self.after("RETURNING", Self::cast_type)?);
        let null = Some(Expr::Literal(Literal::Null));
        let mut fallbacks = [null.clone(), null.clone()];
        while !self.at_symbol(b')') {
            let fallback = if self.eat("ERROR") {
                None
            } else if self.eat("NULL") {
                null.clone()
            } else {
                self.expect("DEFAULT")?;
                Some(self.primary()?)
            };
            let clause = ["ON EMPTY", "ON ERROR"].iter().position(|words| self.eat(words));
            fallbacks[clause.ok_or_else(|| self.error())?] = fallback;
        }
        Ok(Expr::JsonValue(Box::new(JsonValue { document, path, returning, fallbacks })))
    }

    fn json_path(&mut self) -> Result<Path> {
        Path::parse(&String::from_utf8_lossy(&self.string()?))
    }
}
