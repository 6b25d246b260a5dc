//! Makes whole rows of a table from what an INSERT supplies.

use std::sync::Arc;

use copra_compute::{DataType, ErrorCode, EvalContext, Expr, Result, SqlMode, TypeKind, Value};

use super::columns::{self, admit_null};
use crate::catalog::{Column, ColumnDefault, Table};
use crate::planner::plan::Insert;

/// The rows that it makes hold NULL where an AUTO_INCREMENT value or a row id is still to come.
pub(super) struct RowMaker {
    table: Arc<Table>,
    /// The table's column for each supplied value.
    supplied: Vec<usize>,
    /// A row with the defaults that are the same every time, in the columns not supplied.
    template: Vec<Value>,
    default_exprs: Vec<(usize, Expr)>,
    generated: Vec<(usize, Expr)>,
    /// The columns that are not supplied and whose default is an expression.
    computed: Vec<usize>,
    is_null_fatal: bool,
    context: EvalContext,
}

impl RowMaker {
    /// `is_lone_row` is for a VALUES list of one row, which refuses a NULL even outside strict mode.
    pub fn new(insert: &Insert, is_lone_row: bool, context: &EvalContext) -> Result<Self> {
        let table = &insert.target.table;
        let mut maker = Self {
            table: table.clone(),
            supplied: insert.columns.clone(),
            template: vec![Value::Null; table.columns.len()],
            default_exprs: insert.target.default_exprs.clone(),
            generated: insert.target.generated.clone(),
            computed: Vec::new(),
            is_null_fatal: context.strict || is_lone_row && !insert.ignore,
            context: context.clone(),
        };
        let mut is_supplied = vec![false; table.columns.len()];
        insert.columns.iter().for_each(|&column| is_supplied[column] = true);
        for column in (0..table.columns.len()).filter(|&column| !is_supplied[column]) {
            match table.columns[column].default {
                ColumnDefault::Expression(_) => maker.computed.push(column),
                _ => maker.template[column] = maker.default(column, 1)?,
            }
        }
        Ok(maker)
    }

    fn default(&self, position: usize, number: u64) -> Result<Value> {
        let (column, context) = (&self.table.columns[position], &self.context);
        if column.auto_increment || column.hidden || column.generated.is_some() {
            return Ok(Value::Null);
        }
        if let Some((_, expr)) = self.default_exprs.iter().find(|(at, _)| *at == position) {
            let value = columns::evaluate(expr, &[], column, number, context)?;
            return admit_null(value, column, self.is_null_fatal, context);
        }
        match &column.default {
            ColumnDefault::Value(value) => Ok(value.clone()),
            ColumnDefault::CurrentTimestamp => Ok(columns::now(&column.data_type, context)),
            ColumnDefault::None | ColumnDefault::Expression(_) => {
                if column.data_type.kind != TypeKind::Enum {
                    let message = format!("Field '{}' doesn't have a default value", column.name);
                    context.complain(ErrorCode::NoDefaultForField, message)?;
                }
                Ok(column.data_type.zero_value())
            }
        }
    }

    /// `supply` gives the converted value for the nth supplied column, or `None` for DEFAULT.
    #[inline]
    fn make(
        &self,
        number: u64,
        mut supply: impl FnMut(usize, &Column) -> Result<Option<Value>>,
    ) -> Result<Vec<Value>> {
        let mut row = self.template.clone();
        for (nth, &position) in self.supplied.iter().enumerate() {
            let column = &self.table.columns[position];
            row[position] = match supply(nth, column)? {
                None => self.default(position, number)?,
                Some(_) if column.generated.is_some() => Value::Null,
                Some(value) if column.auto_increment => {
                    let keeps_zero = self.context.sql_mode.contains(SqlMode::NO_AUTO_VALUE_ON_ZERO);
                    if value.is_true() || keeps_zero { value } else { Value::Null }
                }
                Some(value) => admit_null(value, column, self.is_null_fatal, &self.context)?,
            };
        }
        for &position in &self.computed {
            row[position] = self.default(position, number)?;
        }
        columns::generate(&self.table, &self.generated, &mut row, number, &self.context)?;
        Ok(row)
    }

    /// Rows are numbered from 1, for error messages.
    pub fn of_literals(&self, values: &[Value], number: u64) -> Result<Vec<Value>> {
        self.make(number, |nth, column| {
            let value = &values[nth];
            columns::convert(value, &DataType::of(value), column, number, &self.context).map(Some)
        })
    }

    pub fn of_values(
        &self,
        values: &[Value],
        types: &[DataType],
        number: u64,
    ) -> Result<Vec<Value>> {
        self.make(number, |nth, column| {
            columns::convert(&values[nth], &types[nth], column, number, &self.context).map(Some)
        })
    }

    pub fn of_streamed(
        &self,
        values: &[Option<Value>],
        types: &[DataType],
        number: u64,
    ) -> Result<Vec<Value>> {
        self.make(number, |nth, column| {
            // Converting a value again would repeat its warnings.
            if types[nth] == column.data_type {
                return Ok(values[nth].clone());
            }
            let convert =
                |value| columns::convert(value, &types[nth], column, number, &self.context);
            values[nth].as_ref().map(convert).transpose()
        })
    }

    pub fn of_exprs(
        &self,
        exprs: &[Option<Expr>],
        input: &[Value],
        number: u64,
    ) -> Result<Vec<Value>> {
        self.make(number, |nth, column| {
            let evaluate = |expr| columns::evaluate(expr, input, column, number, &self.context);
            exprs[nth].as_ref().map(evaluate).transpose()
        })
    }
}
