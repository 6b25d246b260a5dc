//! Puts a line's fields into columns and variables, and applies the SET clause.
//!
//! The work is done in a row that has a slot for each of the table's columns, and then one for
//! each variable. SET's expressions are bound over that row.

use std::sync::Arc;

use copra_compute::{
    Coercibility, Collation, DataType, ErrorCode, EvalContext, Expr, Result, SqlError, Target,
    Value, assign,
};

use super::syntax::{Field, Load};
use crate::catalog::{Column, ColumnDefault, Table};
use crate::executor::StreamedRow;
use crate::parser::ast::{self, ColumnName};
use crate::planner::{self, Context};

pub struct Mapping {
    /// The table, with a column added for each variable.
    slots: Arc<Table>,
    /// Each variable's name and slot.
    variables: Vec<(String, usize)>,
    /// The slot for each field of a line.
    fields: Vec<usize>,
    assignments: Vec<(usize, Expr)>,
    /// The slots that the INSERT is given.
    inserted: Vec<usize>,
    field_type: DataType,
    eval: EvalContext,
}

/// Some of the file's rows.
pub struct Mapped {
    pub rows: Vec<StreamedRow>,
    /// What the last of them left in each variable.
    pub variables: Vec<(String, Value)>,
}

impl Mapping {
    /// `eval` says whether a fault is an error.
    pub fn new(
        load: &Load,
        table: &Table,
        charset: Collation,
        context: &dyn Context,
        eval: EvalContext,
    ) -> Result<Self> {
        let field_type = DataType::text(DataType::LONG_TEXT_BYTES)
            .with_collation(charset)
            .with_coercibility(Coercibility::Column);
        let (mut slots, mut variables) = (table.clone(), Vec::new());
        let mut fields = Vec::new();
        for field in load.fields.iter().flatten() {
            fields.push(match field {
                Field::Column(name) => position(table, name)?,
                Field::Variable(name) => {
                    variables.push((name.clone(), slots.columns.len()));
                    let (name, data_type) = (format!("@{name}"), field_type.clone());
                    slots.columns.push(Column { name, data_type, ..table.columns[0].clone() });
                    slots.columns.len() - 1
                }
            });
        }
        if load.fields.is_none() {
            fields.extend(0..table.visible_columns().len());
        }

        let slots = Arc::new(slots);
        let bind = |values: &[(usize, &ast::Expr)]| {
            planner::bind_loaded_values(values, &slots, &variables, context)
        };
        let set = load.set.iter().map(|set| Ok((position(table, &set.column)?, &set.value)));
        let set = set.collect::<Result<Vec<_>>>()?;
        let mut is_filled = vec![false; slots.columns.len()];
        fields.iter().for_each(|&slot| is_filled[slot] = true);
        let mut assignments = Vec::new();
        for (&(column, _), value) in set.iter().zip(bind(&set)?) {
            // A column that is read before it has a value holds its default.
            let mut read = Vec::new();
            value.for_each_column(&mut |slot| read.push(slot));
            for slot in read {
                if !std::mem::replace(&mut is_filled[slot], true) {
                    let default = bind(&[(slot, &ast::Expr::Default(None))])?;
                    assignments.extend([slot].into_iter().zip(default));
                }
            }
            is_filled[column] = true;
            assignments.push((column, value));
        }
        let inserted = (0..table.columns.len()).filter(|&slot| is_filled[slot]).collect();
        Ok(Self { slots, variables, fields, assignments, inserted, field_type, eval })
    }

    /// How many fields a line should have.
    pub fn width(&self) -> usize {
        self.fields.len()
    }

    pub fn field_type(&self) -> &DataType {
        &self.field_type
    }

    pub fn inserted_columns(&self) -> impl Iterator<Item = &Column> {
        self.inserted.iter().map(|&slot| &self.slots.columns[slot])
    }

    /// `first` is the number of the first line's row within the statement.
    pub fn map(&self, lines: Vec<Vec<Value>>, first: u64) -> Result<Mapped> {
        let mut slots = vec![Value::Null; self.slots.columns.len()];
        let mut rows = Vec::with_capacity(lines.len());
        for (line, number) in lines.into_iter().zip(first..) {
            self.fill(&mut slots, line, number)?;
            let take = |&slot: &usize| Some(std::mem::replace(&mut slots[slot], Value::Null));
            rows.push(self.inserted.iter().map(take).collect());
        }
        let held = |(name, slot): &(String, usize)| (name.clone(), slots[*slot].clone());
        Ok(Mapped { rows, variables: self.variables.iter().map(held).collect() })
    }

    fn fill(&self, slots: &mut [Value], line: Vec<Value>, row: u64) -> Result<()> {
        let first_variable = slots.len() - self.variables.len();
        let mut line = line.into_iter();
        for &slot in &self.fields {
            let column = &self.slots.columns[slot];
            slots[slot] = match line.next() {
                field if slot >= first_variable => field.unwrap_or(Value::Null),
                Some(Value::Null) if !takes_null(column) => self.null_field(column, row)?,
                Some(field) => self.convert(&field, &self.field_type, column, row)?,
                None => self.missing_field(column, row)?,
            };
        }
        for (slot, value) in &self.assignments {
            let column = &self.slots.columns[*slot];
            // A number takes as many digits of a quotient as it has room for.
            let value = if column.data_type.is_numeric() { value.unrounded() } else { value };
            let result = value.eval_row(slots, &self.eval)?;
            slots[*slot] = self.convert(&result, value.ty(), column, row)?;
        }
        if line.next().is_some() {
            let message = format!(
                "Row {row} was truncated; it contained more data than there were input columns"
            );
            self.eval.complain(ErrorCode::TooManyRecords, message)?;
        }
        Ok(())
    }

    fn convert(&self, value: &Value, from: &DataType, column: &Column, row: u64) -> Result<Value> {
        assign(value, from, &column.data_type, Target { column: &column.name, row }, &self.eval)
    }

    fn null_field(&self, column: &Column, row: u64) -> Result<Value> {
        let message = format!(
            "Column set to default value; NULL supplied to NOT NULL column '{}' at row {row}",
            column.name
        );
        self.eval.complain(ErrorCode::NullToNotNull, message)?;
        Ok(column.data_type.zero_value())
    }

    /// As in MySQL, the column gets its type's zero and not its default, unless that is NULL.
    fn missing_field(&self, column: &Column, row: u64) -> Result<Value> {
        let message = format!("Row {row} doesn't contain data for all columns");
        self.eval.complain(ErrorCode::TooFewRecords, message)?;
        let is_null = column.auto_increment || column.default == ColumnDefault::Value(Value::Null);
        Ok(if is_null { Value::Null } else { column.data_type.zero_value() })
    }
}

fn takes_null(column: &Column) -> bool {
    column.data_type.nullable || column.auto_increment
}

fn position(table: &Table, name: &ColumnName) -> Result<usize> {
    let is_own = name.table.as_ref().is_none_or(|qualifier| qualifier.name == table.name);
    table.column_position(&name.name).filter(|_| is_own).ok_or_else(|| {
        let message = format!("Unknown column '{}' in 'field list'", name.name);
        SqlError::new(ErrorCode::BadField, message)
    })
}
