//! SUM, AVG, and the variances.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::{Decimal128Type, Decimal256Type, Float64Type, Int64Type, UInt64Type};
use arrow_array::{Array, ArrayRef, Float64Array, Int64Array};
use arrow_buffer::i256;
use arrow_schema::DataType as ArrowType;

use super::accumulator::{Accumulator, merge_counts, take_states};
use super::{AggregateCall, AggregateFunction, Groups, Members};
use crate::{Cell, ColumnBuilder, DataType, Decimal, ErrorCode, PhysicalType, Result, SqlError};

fn out_of_range(kind: &str) -> SqlError {
    SqlError::new(ErrorCode::DataOutOfRange, format!("{kind} value is out of range in 'sum'"))
}

/// SUM or AVG of integers or decimals, as unscaled integers.
///
/// A group's sum is `narrow + wide`. `wide` stays empty until a 128-bit addition would overflow,
/// so that the usual case pays nothing for the 65 digits that a sum may have.
pub(super) struct ExactSum {
    narrow: Vec<i128>,
    wide: Vec<i256>,
    counts: Vec<i64>,
    sum_type: DataType,
    result_type: DataType,
    is_average: bool,
}

impl ExactSum {
    pub fn new(call: &AggregateCall) -> Self {
        Self {
            narrow: Vec::new(),
            wide: Vec::new(),
            counts: Vec::new(),
            sum_type: call.state_types().swap_remove(0),
            result_type: call.result_type(),
            is_average: call.function == AggregateFunction::Avg,
        }
    }

    fn add(&mut self, column: &ArrayRef, groups: &Groups) -> Result<()> {
        match (column.data_type(), &groups.members) {
            (ArrowType::Int64, Members::Runs(runs)) if column.null_count() == 0 => {
                self.narrow.resize(groups.count, 0);
                let values = column.as_primitive::<Int64Type>().values();
                for (group, rows) in runs {
                    self.narrow[*group] += sum_by_halves(&values[rows.clone()]);
                }
            }
            // With few NULLs it is quicker to add everything, and take back what lies beneath them.
            (ArrowType::Int64, Members::Runs(runs))
                if runs.len() == 1
                    && runs[0].1.len() == column.len()
                    && column.null_count() < column.len() / 4 =>
            {
                self.narrow.resize(groups.count, 0);
                let values = column.as_primitive::<Int64Type>().values();
                let mut sum = sum_by_halves(values);
                if let Some(nulls) = column.nulls() {
                    (!nulls.inner()).set_indices().for_each(|row| sum -= i128::from(values[row]));
                }
                self.narrow[runs[0].0] += sum;
            }
            // It would take 2^63 rows to overflow these.
            (ArrowType::Int64, _) => {
                let add = |sum: &mut i128, value: i64| *sum += i128::from(value);
                groups.fold(&mut self.narrow, 0, column.as_primitive::<Int64Type>(), add);
            }
            (ArrowType::UInt64, _) => {
                let add = |sum: &mut i128, value: u64| *sum += i128::from(value);
                groups.fold(&mut self.narrow, 0, column.as_primitive::<UInt64Type>(), add);
            }
            (ArrowType::Decimal128(..), _) => self.add_decimals(column, groups),
            _ => {
                let mut overflowed = false;
                let add = |sum: &mut i256, value: i256| match sum.checked_add(value) {
                    Some(total) => *sum = total,
                    None => overflowed = true,
                };
                groups.fold(
                    &mut self.wide,
                    i256::ZERO,
                    column.as_primitive::<Decimal256Type>(),
                    add,
                );
                if overflowed {
                    return Err(out_of_range("DECIMAL"));
                }
            }
        }
        Ok(())
    }

    fn add_decimals(&mut self, column: &ArrayRef, groups: &Groups) {
        let column = column.as_primitive::<Decimal128Type>();
        let mut has_skipped = false;
        // Values under 2^80 cannot overflow in fewer than 2^47 rows. The rest go to `wide`.
        let is_narrow = |value: i128| ((value >> 80) as i64).wrapping_add(1) as u64 <= 1;
        groups.fold(&mut self.narrow, 0, column, |sum, value| {
            if is_narrow(value) { *sum += value } else { has_skipped = true }
        });
        if has_skipped {
            groups.fold(&mut self.wide, i256::ZERO, column, |sum, value| {
                if !is_narrow(value) {
                    *sum = sum.wrapping_add(i256::from_i128(value));
                }
            });
        }
    }

    /// The sums, or with `average` the means, as a column of type `ty`.
    fn column(&self, ty: &DataType, average: bool) -> Result<ArrayRef> {
        let mut builder = ColumnBuilder::new(ty.physical(), self.counts.len());
        for (group, &count) in self.counts.iter().enumerate() {
            let narrow = self.narrow.get(group).copied().unwrap_or(0);
            if count == 0 {
                builder.push_null();
                continue;
            }
            if !average && self.wide.is_empty() && ty.scale == self.sum_type.scale {
                builder.push_cell(Cell::Decimal128(narrow));
                continue;
            }
            let wide = self.wide.get(group).copied().unwrap_or(i256::ZERO);
            let total = wide.checked_add(i256::from_i128(narrow));
            let sum = total.map(|total| Decimal::new(total, self.sum_type.scale));
            let result = sum.and_then(|sum| match average {
                true => sum.checked_div(&count.into(), ty.scale),
                false => sum.rescale(ty.scale),
            });
            let digits = match ty.physical() {
                PhysicalType::Decimal128 => 38,
                _ => Decimal::MAX_WORKING_PRECISION,
            };
            let result = result.filter(|result| result.fits(digits));
            builder.push(&result.ok_or_else(|| out_of_range("DECIMAL"))?.into());
        }
        builder.finish()
    }
}

/// Sums the top and bottom 32 bits apart: neither overflows within a batch, and both vectorise.
fn sum_by_halves(values: &[i64]) -> i128 {
    let (mut high, mut low) = (0_u64, 0_u64);
    for &value in values {
        let biased = value as u64 ^ (1 << 63);
        high = high.wrapping_add(biased >> 32);
        low = low.wrapping_add(biased & 0xffff_ffff);
    }
    (i128::from(high) << 32) + i128::from(low) - ((values.len() as i128) << 63)
}

impl Accumulator for ExactSum {
    fn update(&mut self, inputs: &[ArrayRef], groups: &Groups) -> Result<()> {
        groups.count_into(&mut self.counts, inputs[0].nulls());
        self.add(&inputs[0], groups)
    }

    fn merge(&mut self, states: &[ArrayRef], groups: &Groups) -> Result<()> {
        match states {
            [sums, counts] => {
                merge_counts(&mut self.counts, counts, groups);
                self.add(sums, groups)
            }
            _ => self.update(states, groups),
        }
    }

    fn states(&mut self, count: usize) -> Result<Vec<ArrayRef>> {
        self.counts.resize(count, 0);
        let mut states = vec![self.column(&self.sum_type, false)?];
        if self.is_average {
            states.push(Arc::new(Int64Array::from(std::mem::take(&mut self.counts))));
        }
        Ok(states)
    }

    fn results(&mut self, count: usize) -> Result<ArrayRef> {
        self.counts.resize(count, 0);
        self.column(&self.result_type, self.is_average)
    }

    fn memory_bytes(&self) -> usize {
        size_of_val(self.narrow.as_slice())
            + size_of_val(self.wide.as_slice())
            + size_of_val(self.counts.as_slice())
    }
}

/// SUM or AVG of doubles, added in row order.
pub(super) struct FloatSum {
    sums: Vec<f64>,
    counts: Vec<i64>,
    is_average: bool,
}

impl FloatSum {
    pub fn new(call: &AggregateCall) -> Self {
        let is_average = call.function == AggregateFunction::Avg;
        Self { sums: Vec::new(), counts: Vec::new(), is_average }
    }

    fn add(&mut self, column: &ArrayRef, groups: &Groups) {
        let column = column.as_primitive::<Float64Type>();
        groups.fold(&mut self.sums, 0.0, column, |sum, value| *sum += value);
    }

    fn column(&mut self, count: usize, average: bool) -> Result<ArrayRef> {
        self.counts.resize(count, 0);
        let sums = take_states(&mut self.sums, count, 0.0);
        finite_column(
            sums.into_iter().zip(&self.counts).map(|(sum, &rows)| {
                (rows > 0).then(|| if average { sum / rows as f64 } else { sum })
            }),
        )
    }
}

fn finite_column(values: impl Iterator<Item = Option<f64>>) -> Result<ArrayRef> {
    let column: Float64Array = values.collect();
    if column.values().iter().all(|value| value.is_finite()) {
        Ok(Arc::new(column))
    } else {
        Err(out_of_range("DOUBLE"))
    }
}

impl Accumulator for FloatSum {
    fn update(&mut self, inputs: &[ArrayRef], groups: &Groups) -> Result<()> {
        groups.count_into(&mut self.counts, inputs[0].nulls());
        self.add(&inputs[0], groups);
        Ok(())
    }

    fn merge(&mut self, states: &[ArrayRef], groups: &Groups) -> Result<()> {
        let [sums, counts] = states else { return self.update(states, groups) };
        merge_counts(&mut self.counts, counts, groups);
        self.add(sums, groups);
        Ok(())
    }

    fn states(&mut self, count: usize) -> Result<Vec<ArrayRef>> {
        let mut states = vec![self.column(count, false)?];
        if self.is_average {
            states.push(Arc::new(Int64Array::from(std::mem::take(&mut self.counts))));
        }
        Ok(states)
    }

    fn results(&mut self, count: usize) -> Result<ArrayRef> {
        self.column(count, self.is_average)
    }

    fn memory_bytes(&self) -> usize {
        size_of_val(self.sums.as_slice()) + size_of_val(self.counts.as_slice())
    }
}

/// Variance and standard deviation by Welford's recurrence, which does not cancel as a difference
/// of squares would.
pub(super) struct Variance {
    states: Vec<Moments>,
    is_sample: bool,
    is_deviation: bool,
}

#[derive(Clone, Copy, Default)]
struct Moments {
    count: i64,
    mean: f64,
    /// The sum of squared distances from the mean.
    spread: f64,
}

impl Moments {
    fn add(&mut self, value: f64) {
        let distance = value - self.mean;
        self.count += 1;
        self.mean += distance / self.count as f64;
        self.spread += distance * (value - self.mean);
    }

    fn merge(&mut self, other: Self) {
        if other.count == 0 {
            return;
        }
        let distance = other.mean - self.mean;
        let share = other.count as f64 / (self.count + other.count) as f64;
        self.spread += other.spread + self.count as f64 * share * distance * distance;
        self.mean += distance * share;
        self.count += other.count;
    }
}

impl Variance {
    pub fn new(function: &AggregateFunction) -> Self {
        use AggregateFunction::*;
        Self {
            states: Vec::new(),
            is_sample: matches!(function, VarSamp | StddevSamp),
            is_deviation: matches!(function, StddevPop | StddevSamp),
        }
    }
}

impl Accumulator for Variance {
    fn update(&mut self, inputs: &[ArrayRef], groups: &Groups) -> Result<()> {
        let column = inputs[0].as_primitive::<Float64Type>();
        groups.fold(&mut self.states, Moments::default(), column, Moments::add);
        Ok(())
    }

    fn merge(&mut self, states: &[ArrayRef], groups: &Groups) -> Result<()> {
        self.states.resize(groups.count, Moments::default());
        let counts = states[0].as_primitive::<Int64Type>();
        let [means, spreads] = [1, 2].map(|column| states[column].as_primitive::<Float64Type>());
        for (row, &group) in groups.ids().iter().enumerate() {
            let (count, mean, spread) = (counts.value(row), means.value(row), spreads.value(row));
            self.states[group as usize].merge(Moments { count, mean, spread });
        }
        Ok(())
    }

    fn states(&mut self, count: usize) -> Result<Vec<ArrayRef>> {
        let states = take_states(&mut self.states, count, Moments::default());
        Ok(vec![
            Arc::new(Int64Array::from_iter_values(states.iter().map(|state| state.count))),
            Arc::new(Float64Array::from_iter_values(states.iter().map(|state| state.mean))),
            Arc::new(Float64Array::from_iter_values(states.iter().map(|state| state.spread))),
        ])
    }

    fn results(&mut self, count: usize) -> Result<ArrayRef> {
        let states = take_states(&mut self.states, count, Moments::default());
        finite_column(states.into_iter().map(|state| {
            let freedom = state.count - i64::from(self.is_sample);
            let variance = (freedom > 0).then(|| state.spread / freedom as f64)?;
            Some(if self.is_deviation { variance.sqrt() } else { variance })
        }))
    }

    fn memory_bytes(&self) -> usize {
        size_of_val(self.states.as_slice())
    }
}
