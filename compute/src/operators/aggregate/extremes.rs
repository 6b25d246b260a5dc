//! The aggregates that pick one of their inputs: MIN, MAX and ANY_VALUE.

use std::cmp::Ordering;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::Int64Type;
use arrow_array::{ArrayRef, ArrowPrimitiveType, Int64Array, PrimitiveArray, UInt32Array};

use super::Groups;
use super::accumulator::{Accumulator, take_states};
use crate::operators::batch;
use crate::{Cell, ColumnBuilder, ColumnView, DataType, PhysicalType, Result, TypeKind, json};

pub(super) struct NumberExtreme<T: ArrowPrimitiveType> {
    best: Vec<Option<T::Native>>,
    physical: PhysicalType,
    is_max: bool,
}

impl<T: ArrowPrimitiveType> NumberExtreme<T> {
    pub fn boxed(ty: &DataType, is_max: bool) -> Box<dyn Accumulator> {
        Box::new(Self { best: Vec::new(), physical: ty.physical(), is_max })
    }
}

impl<T: ArrowPrimitiveType> Accumulator for NumberExtreme<T> {
    fn update(&mut self, inputs: &[ArrayRef], groups: &Groups) -> Result<()> {
        let column = inputs[0].as_primitive::<T>();
        if self.is_max {
            groups.fold(&mut self.best, None, column, |best, value| {
                *best = Some(best.filter(|best| *best >= value).unwrap_or(value));
            });
        } else {
            groups.fold(&mut self.best, None, column, |best, value| {
                *best = Some(best.filter(|best| *best <= value).unwrap_or(value));
            });
        }
        Ok(())
    }

    fn results(&mut self, count: usize) -> Result<ArrayRef> {
        let column: PrimitiveArray<T> =
            take_states(&mut self.best, count, None).into_iter().collect();
        Ok(Arc::new(column.with_data_type(self.physical.arrow())))
    }

    fn memory_bytes(&self) -> usize {
        size_of_val(self.best.as_slice())
    }
}

pub(super) struct StringExtreme {
    best: Vec<Option<Vec<u8>>>,
    string_bytes: usize,
    ty: DataType,
    /// How a better value compares with the best so far.
    better: Ordering,
}

impl StringExtreme {
    pub fn new(ty: DataType, is_max: bool) -> Self {
        let better = if is_max { Ordering::Greater } else { Ordering::Less };
        Self { best: Vec::new(), string_bytes: 0, ty, better }
    }
}

impl Accumulator for StringExtreme {
    fn update(&mut self, inputs: &[ArrayRef], groups: &Groups) -> Result<()> {
        self.best.resize(groups.count, None);
        let compare = |left: &[u8], right: &[u8]| match self.ty.kind {
            TypeKind::Json => json::compare_texts(left, right),
            _ => self.ty.collation.compare(left, right),
        };
        for (string, &group) in inputs[0].as_binary::<i32>().iter().zip(groups.ids().iter()) {
            let best = &mut self.best[group as usize];
            if let Some(string) = string
                && best.as_ref().is_none_or(|best| compare(string, best) == self.better)
            {
                let best = best.get_or_insert_default();
                self.string_bytes = self.string_bytes - best.len() + string.len();
                string.clone_into(best);
            }
        }
        Ok(())
    }

    fn results(&mut self, count: usize) -> Result<ArrayRef> {
        let mut builder = ColumnBuilder::new(PhysicalType::Binary, count);
        for best in take_states(&mut self.best, count, None) {
            builder
                .push_cell(best.as_deref().map_or(Cell::Null(PhysicalType::Binary), Cell::Bytes));
        }
        builder.finish()
    }

    fn memory_bytes(&self) -> usize {
        size_of_val(self.best.as_slice()) + self.string_bytes
    }
}

/// The value in each group's first row.
pub(super) struct FirstValue {
    values: ColumnBuilder,
    /// Where each group's value is in `values`, once it has had a row.
    positions: Vec<Option<u32>>,
    value_bytes: usize,
}

impl FirstValue {
    pub fn new(ty: DataType) -> Self {
        Self { values: ColumnBuilder::new(ty.physical(), 0), positions: Vec::new(), value_bytes: 0 }
    }

    fn offer(&mut self, column: &ArrayRef, groups: &Groups, is_real: impl Fn(usize) -> bool) {
        self.positions.resize(groups.count, None);
        if self.values.len() == groups.count {
            return;
        }
        let view = ColumnView::new(column);
        for (row, &group) in groups.ids().iter().enumerate() {
            let position = &mut self.positions[group as usize];
            if position.is_none() && is_real(row) {
                *position = Some(self.values.len() as u32);
                let cell = view.cell(row);
                self.value_bytes +=
                    if let Cell::Bytes(bytes) = cell { bytes.len() + 4 } else { 16 };
                self.values.push_cell(cell);
            }
        }
    }
}

impl Accumulator for FirstValue {
    fn update(&mut self, inputs: &[ArrayRef], groups: &Groups) -> Result<()> {
        self.offer(&inputs[0], groups, |_| true);
        Ok(())
    }

    fn merge(&mut self, states: &[ArrayRef], groups: &Groups) -> Result<()> {
        let had_rows = states[1].as_primitive::<Int64Type>();
        self.offer(&states[0], groups, |row| had_rows.value(row) != 0);
        Ok(())
    }

    fn states(&mut self, count: usize) -> Result<Vec<ArrayRef>> {
        self.positions.resize(count, None);
        let had_rows = self.positions.iter().map(|position| position.is_some().into());
        let had_rows = Arc::new(Int64Array::from_iter_values(had_rows));
        Ok(vec![self.results(count)?, had_rows])
    }

    fn results(&mut self, count: usize) -> Result<ArrayRef> {
        let positions = UInt32Array::from(take_states(&mut self.positions, count, None));
        batch::take_column(&self.values.finish()?, &positions)
    }

    fn memory_bytes(&self) -> usize {
        size_of_val(self.positions.as_slice()) + self.value_bytes
    }
}
