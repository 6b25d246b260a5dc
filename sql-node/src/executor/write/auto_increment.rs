//! Fills in the columns that number a table's rows.

use std::ops::Range;
use std::sync::Arc;

use copra_compute::{PhysicalType, Result, Value};

use crate::catalog::{IdAllocator, Table};

/// The AUTO_INCREMENT values and row ids of one statement.
///
/// The first row that needs a value reserves enough for all the rows left, so a statement's values
/// are consecutive whatever other sessions do. As in MySQL, an explicit value moves the next past it.
pub(super) struct Numbering<'a> {
    table: Arc<Table>,
    ids: &'a IdAllocator,
    rows_left: u64,
    reserved: Range<u64>,
    /// The greatest explicit value that the allocator has not been told of.
    unobserved: Option<u64>,
    /// Whether the node had spare values when the statement first needed one.
    had_reserve: Option<bool>,
    has_explicit: bool,
}

/// A stored AUTO_INCREMENT value as the counter sees it. A negative one does not move the counter.
pub(super) fn counter_value(value: &Value) -> Option<u64> {
    match value {
        Value::Double(double) if *double >= 0.0 => Some(double.round() as u64),
        _ => value.as_u64(),
    }
}

impl<'a> Numbering<'a> {
    pub fn new(table: Arc<Table>, ids: &'a IdAllocator) -> Self {
        Self {
            table,
            ids,
            rows_left: 0,
            reserved: 0..0,
            unobserved: None,
            had_reserve: None,
            has_explicit: false,
        }
    }

    /// Whether every value so far was generated, by a node that had reserved values earlier.
    pub fn uses_only_reserve(&self) -> bool {
        self.had_reserve == Some(true) && !self.has_explicit
    }

    /// Announces rows before they are filled in. Those announced together get consecutive values.
    pub fn expect(&mut self, rows: usize) {
        self.rows_left += rows as u64;
    }

    /// Fills in the statement's next rows. Returns for each whether it got a generated value.
    pub async fn fill(&mut self, rows: &mut [Vec<Value>]) -> Result<Vec<bool>> {
        if let Some(column) = self.table.row_id_column() {
            let first = self.ids.row_ids(&self.table, rows.len() as u64).await?;
            (first..).zip(&mut *rows).for_each(|(id, row)| row[column] = Value::Int(id as i64));
        }
        let mut generated = vec![false; rows.len()];
        let Some(column) = self.table.auto_increment_column() else { return Ok(generated) };
        for (row, generated) in rows.iter_mut().zip(&mut generated) {
            if row[column].is_null() {
                row[column] = self.generate(column).await?;
                *generated = true;
            } else if let Some(value) = counter_value(&row[column]) {
                self.reserved.start = self.reserved.start.max(value.saturating_add(1));
                self.unobserved = self.unobserved.max(Some(value));
            }
            self.has_explicit |= !*generated;
            self.rows_left -= 1;
        }
        self.observe().await?;
        Ok(generated)
    }

    async fn generate(&mut self, column: usize) -> Result<Value> {
        if self.reserved.is_empty() {
            self.observe().await?;
            if self.had_reserve.is_none() {
                self.had_reserve = Some(self.ids.has_spare(&self.table).await);
            }
            let first = self.ids.auto_increment(&self.table, self.rows_left).await?;
            self.reserved = first..first.saturating_add(self.rows_left);
        }
        let id = self.reserved.next().unwrap_or(u64::MAX);
        // A column that has run out repeats its greatest value, which is then a duplicate.
        let ty = &self.table.columns[column].data_type;
        let id = i128::from(id).min(ty.integer_range().1);
        Ok(match ty.physical() {
            PhysicalType::UInt64 => Value::UInt(id as u64),
            PhysicalType::Float64 => Value::Double(id as f64),
            _ => Value::Int(id as i64),
        })
    }

    async fn observe(&mut self) -> Result<()> {
        match self.unobserved.take() {
            Some(value) => self.ids.observe(&self.table, value).await,
            None => Ok(()),
        }
    }
}
