//! What batch evaluation passes around, and the loops that kernels are made of.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::{Decimal128Type, Decimal256Type, Float64Type, Int64Type, UInt64Type};
use arrow_array::{Array, ArrayRef, BinaryArray, BooleanArray, Int64Array, UInt64Array};
use arrow_buffer::{ArrowNativeType, BooleanBuffer, NullBuffer, ScalarBuffer, i256};

use super::Call;
use super::strings::strings_where;
use crate::types::primitive_array;
use crate::{ColumnView, DataType, Decimal, PhysicalType, Result, TimeZone, Value};

/// An expression's values for a batch.
#[derive(Clone)]
pub enum Vector {
    /// The same for every row.
    Scalar(Value),
    Array(ArrayRef),
    /// Ones and zeros, a bit each.
    Truth(BooleanArray),
}

pub fn all_rows(set: bool, rows: usize) -> BooleanBuffer {
    if set { BooleanBuffer::new_set(rows) } else { BooleanBuffer::new_unset(rows) }
}

/// The `active` rows that pass `test`, which is given no others.
#[inline]
pub fn active_rows_where(
    rows: usize,
    active: Option<&BooleanBuffer>,
    mut test: impl FnMut(usize) -> bool,
) -> BooleanBuffer {
    let Some(active) = active.filter(|active| active.has_false()) else {
        return BooleanBuffer::collect_bool(rows, test);
    };
    let mut bytes = vec![0_u8; rows.div_ceil(8)];
    active.set_indices().for_each(|row| bytes[row / 8] |= u8::from(test(row)) << (row % 8));
    BooleanBuffer::new(bytes.into(), 0, rows)
}

impl Vector {
    pub fn truth(values: BooleanBuffer, nulls: Option<NullBuffer>) -> Self {
        Self::Truth(BooleanArray::new(values, nulls))
    }

    pub fn to_array(&self, ty: &DataType, rows: usize) -> Result<ArrayRef> {
        match self {
            Self::Scalar(value) => value.to_array(ty, rows),
            Self::Array(array) => Ok(array.clone()),
            Self::Truth(truth) => Ok(Arc::new(Int64Array::new(
                truth.values().iter().map(i64::from).collect(),
                truth.nulls().cloned(),
            ))),
        }
    }

    pub fn nulls(&self, rows: usize) -> Option<NullBuffer> {
        match self {
            Self::Scalar(value) => value.is_null().then(|| NullBuffer::new_null(rows)),
            Self::Array(array) => array.nulls().cloned(),
            Self::Truth(truth) => truth.nulls().cloned(),
        }
    }

    pub fn non_null_rows(&self, rows: usize) -> BooleanBuffer {
        self.nulls(rows).map_or_else(|| BooleanBuffer::new_set(rows), NullBuffer::into_inner)
    }

    /// The rows that, as a condition, are true or are false. NULL is neither.
    pub fn rows_that_are(&self, wanted: bool, rows: usize) -> BooleanBuffer {
        let nonzero = match self {
            Self::Scalar(value) => all_rows(value.is_true(), rows),
            Self::Truth(truth) => truth.values().clone(),
            Self::Array(array) => match array
                .as_primitive_opt::<Int64Type>()
                .map(|ints| ints.values())
            {
                Some(ints) => BooleanBuffer::collect_bool(rows, |row| ints[row] != 0),
                None => {
                    let (view, any_scale) = (ColumnView::new(array), DataType::double());
                    BooleanBuffer::collect_bool(rows, |row| view.value(row, &any_scale).is_true())
                }
            },
        };
        let matching = if wanted { nonzero } else { !&nonzero };
        match self.nulls(rows) {
            Some(nulls) => &matching & nulls.inner(),
            None => matching,
        }
    }
}

/// One operand of a kernel.
pub enum Side<T: ArrowNativeType> {
    Scalar(T),
    Slice(ScalarBuffer<T>),
}

impl<T: ArrowNativeType> Side<T> {
    #[inline]
    pub fn at(&self, row: usize) -> T {
        match self {
            Self::Scalar(value) => *value,
            Self::Slice(values) => values[row],
        }
    }
}

/// The native types that kernels produce.
pub trait Output: ArrowNativeType {
    fn into_array(values: Vec<Self>, physical: PhysicalType, nulls: Option<NullBuffer>)
    -> ArrayRef;
}

impl Output for i64 {
    fn into_array(
        values: Vec<Self>,
        physical: PhysicalType,
        nulls: Option<NullBuffer>,
    ) -> ArrayRef {
        match physical {
            PhysicalType::UInt64 => {
                Arc::new(UInt64Array::new(ScalarBuffer::from(values).into_inner().into(), nulls))
            }
            _ => primitive_array::<Int64Type>(physical, values, nulls),
        }
    }
}

impl Output for f64 {
    fn into_array(
        values: Vec<Self>,
        physical: PhysicalType,
        nulls: Option<NullBuffer>,
    ) -> ArrayRef {
        primitive_array::<Float64Type>(physical, values, nulls)
    }
}

impl Output for i128 {
    fn into_array(
        values: Vec<Self>,
        physical: PhysicalType,
        nulls: Option<NullBuffer>,
    ) -> ArrayRef {
        match physical {
            PhysicalType::Decimal128 => primitive_array::<Decimal128Type>(physical, values, nulls),
            PhysicalType::Decimal256 => primitive_array::<Decimal256Type>(
                physical,
                values.into_iter().map(i256::from_i128).collect(),
                nulls,
            ),
            _ => i64::into_array(
                values.into_iter().map(|value| value as i64).collect(),
                physical,
                nulls,
            ),
        }
    }
}

/// A kernel's evaluated arguments. Every accessor and loop gives `None` when the kernel should decline.
pub struct Operands<'a> {
    pub vectors: &'a [Vector],
    pub call: &'a Call,
    /// The result's type.
    pub ty: &'a DataType,
    pub zone: &'a TimeZone,
    pub rows: usize,
    pub active: Option<&'a BooleanBuffer>,
}

impl Operands<'_> {
    pub fn arg_type(&self, position: usize) -> &DataType {
        self.call.args[position].ty()
    }

    pub fn scalar(&self, position: usize) -> Option<&Value> {
        match self.vectors.get(position)? {
            Vector::Scalar(value) => Some(value),
            _ => None,
        }
    }

    pub fn strings(&self, position: usize) -> Option<&BinaryArray> {
        match &self.vectors[position] {
            Vector::Array(array) => array.as_binary_opt(),
            _ => None,
        }
    }

    /// Integers of either sign, if all fit `i64`.
    pub fn ints(&self, position: usize) -> Option<Side<i64>> {
        match &self.vectors[position] {
            Vector::Scalar(value) => value.as_i64().map(Side::Scalar),
            Vector::Truth(truth) => {
                Some(Side::Slice(truth.values().iter().map(i64::from).collect()))
            }
            Vector::Array(array) => match array
                .as_primitive_opt::<UInt64Type>()
                .map(|unsigned| unsigned.values())
            {
                Some(values) if values.iter().fold(0, |bits, value| bits | value) >> 63 == 1 => {
                    None
                }
                Some(values) => Some(Side::Slice(values.inner().clone().into())),
                None => Some(Side::Slice(array.as_primitive_opt::<Int64Type>()?.values().clone())),
            },
        }
    }

    pub fn doubles(&self, position: usize) -> Option<Side<f64>> {
        match &self.vectors[position] {
            Vector::Scalar(Value::Double(double)) => Some(Side::Scalar(*double)),
            Vector::Array(array) => {
                Some(Side::Slice(array.as_primitive_opt::<Float64Type>()?.values().clone()))
            }
            _ => None,
        }
    }

    /// Integers and unscaled decimals, if all fit `i128`.
    pub fn unscaled(&self, position: usize) -> Option<Side<i128>> {
        match (&self.vectors[position], self.arg_type(position).physical()) {
            (Vector::Scalar(value), _) => {
                value.as_decimal()?.unscaled().to_i128().map(Side::Scalar)
            }
            (Vector::Array(array), PhysicalType::Decimal128) => {
                Some(Side::Slice(array.as_primitive_opt::<Decimal128Type>()?.values().clone()))
            }
            (Vector::Array(array), PhysicalType::Decimal256) => {
                let wide = array.as_primitive_opt::<Decimal256Type>()?.values();
                wide.iter()
                    .all(|value| value.to_i128().is_some())
                    .then(|| Side::Slice(wide.iter().map(|value| value.as_i128()).collect()))
            }
            _ => match self.ints(position)? {
                Side::Scalar(int) => Some(Side::Scalar(int.into())),
                Side::Slice(ints) => {
                    Some(Side::Slice(ints.iter().map(|int| i128::from(*int)).collect()))
                }
            },
        }
    }

    /// The unscaled values that the result's type holds.
    pub fn result_range(&self) -> std::ops::RangeInclusive<i128> {
        match self.ty.physical() {
            PhysicalType::Int64 | PhysicalType::UInt64 => {
                self.ty.integer_range().0..=self.ty.integer_range().1
            }
            _ => {
                let max =
                    Decimal::power_of_ten(self.ty.length).map_or(i128::MAX, |limit| limit - 1);
                -max..=max
            }
        }
    }

    /// The rows in which any argument is NULL.
    pub fn nulls(&self) -> Option<NullBuffer> {
        self.vectors.iter().fold(None, |nulls, vector| {
            NullBuffer::union(nulls.as_ref(), vector.nulls(self.rows).as_ref())
        })
    }

    #[inline]
    pub fn is_active(&self, row: usize) -> bool {
        self.active.is_none_or(|active| active.value(row))
    }

    #[inline]
    pub fn map<A: ArrowNativeType, R: Output>(
        &self,
        side: &Side<A>,
        apply: impl Fn(A) -> Option<R>,
    ) -> Option<Vector> {
        let Side::Slice(inputs) = side else { return None };
        let mut failed = false;
        let values = inputs.iter().map(|input| or_flag(apply(*input), &mut failed)).collect();
        self.finish(values, failed, &|row| apply(inputs[row]).is_none())
    }

    #[inline]
    pub fn zip<A: ArrowNativeType, R: Output>(
        &self,
        left: &Side<A>,
        right: &Side<A>,
        apply: impl Fn(A, A) -> Option<R>,
    ) -> Option<Vector> {
        match (left, right) {
            (_, Side::Scalar(right)) => self.map(left, |left| apply(left, *right)),
            (Side::Scalar(left), _) => self.map(right, |right| apply(*left, right)),
            (Side::Slice(lefts), Side::Slice(rights)) => {
                let mut failed = false;
                let values = lefts
                    .iter()
                    .zip(rights.iter())
                    .map(|(left, right)| or_flag(apply(*left, *right), &mut failed))
                    .collect();
                self.finish(values, failed, &|row| apply(lefts[row], rights[row]).is_none())
            }
        }
    }

    /// A failure counts only in a row that is active and has no NULL argument.
    fn finish<R: Output>(
        &self,
        values: Vec<R>,
        failed: bool,
        fails_at: &dyn Fn(usize) -> bool,
    ) -> Option<Vector> {
        let nulls = self.nulls();
        let matters =
            |row| self.is_active(row) && nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row));
        if failed && (0..self.rows).any(|row| matters(row) && fails_at(row)) {
            return None;
        }
        Some(Vector::Array(R::into_array(values, self.ty.physical(), nulls)))
    }

    /// As [`Self::test`], for a predicate of one column of strings that is slow to work out.
    #[inline]
    pub fn test_strings(
        &self,
        strings: &BinaryArray,
        holds: impl FnMut(&[u8]) -> bool,
    ) -> Option<Vector> {
        Some(Vector::truth(strings_where(strings, self.active, holds), self.nulls()))
    }

    /// A predicate's result, NULL wherever an argument is.
    #[inline]
    pub fn test(&self, holds: impl FnMut(usize) -> bool) -> Option<Vector> {
        Some(Vector::truth(BooleanBuffer::collect_bool(self.rows, holds), self.nulls()))
    }
}

#[inline]
fn or_flag<R: Default>(result: Option<R>, failed: &mut bool) -> R {
    *failed |= result.is_none();
    result.unwrap_or_default()
}
