//! Reading and building the Arrow arrays of the physical types.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::{Decimal128Type, Decimal256Type, Float64Type, Int64Type, UInt64Type};
use arrow_array::{
    Array, ArrayRef, ArrowPrimitiveType, BinaryArray, PrimitiveArray, RecordBatch,
    RecordBatchOptions,
};
use arrow_buffer::{NullBuffer, NullBufferBuilder, OffsetBuffer, i256};
use arrow_schema::{DataType as ArrowType, Field, Schema, SchemaRef};

use super::{Cell, DataType, PhysicalType, TimeZone, Value};
use crate::{ErrorCode, Result, SqlError};

/// The schema of batches of these types. Columns are known by position, so fields are unnamed and nullable.
pub fn schema_of(types: &[DataType]) -> SchemaRef {
    unnamed_schema(types.iter().map(DataType::arrow))
}

fn unnamed_schema(types: impl Iterator<Item = ArrowType>) -> SchemaRef {
    Arc::new(Schema::new(types.map(|ty| Field::new("", ty, true)).collect::<Vec<_>>()))
}

/// A batch of `rows` rows, which may have no columns.
pub fn batch_of(columns: Vec<ArrayRef>, rows: usize) -> RecordBatch {
    let schema = unnamed_schema(columns.iter().map(|column| column.data_type().clone()));
    let options = RecordBatchOptions::new().with_row_count(Some(rows));
    RecordBatch::try_new_with_options(schema, columns, &options)
        .expect("every column has `rows` rows")
}

/// An array downcast once, for reading row by row.
#[derive(Clone, Copy)]
pub struct ColumnView<'a> {
    physical: PhysicalType,
    nulls: Option<&'a NullBuffer>,
    values: Values<'a>,
}

#[derive(Clone, Copy)]
enum Values<'a> {
    Int(&'a [i64]),
    UInt(&'a [u64]),
    Double(&'a [f64]),
    Decimal128(&'a [i128]),
    Decimal256(&'a [i256]),
    Bytes(&'a BinaryArray),
}

impl<'a> ColumnView<'a> {
    /// Panics if the array is not of a [`PhysicalType`].
    pub fn new(array: &'a dyn Array) -> Self {
        use PhysicalType as P;
        let (physical, values) = match array.data_type() {
            ArrowType::Int64 => (P::Int64, Values::Int(array.as_primitive::<Int64Type>().values())),
            ArrowType::UInt64 => {
                (P::UInt64, Values::UInt(array.as_primitive::<UInt64Type>().values()))
            }
            ArrowType::Float64 => {
                (P::Float64, Values::Double(array.as_primitive::<Float64Type>().values()))
            }
            ArrowType::Decimal128(..) => {
                (P::Decimal128, Values::Decimal128(array.as_primitive::<Decimal128Type>().values()))
            }
            ArrowType::Decimal256(..) => {
                (P::Decimal256, Values::Decimal256(array.as_primitive::<Decimal256Type>().values()))
            }
            _ => (P::Binary, Values::Bytes(array.as_binary())),
        };
        Self { physical, nulls: array.nulls().filter(|nulls| nulls.null_count() > 0), values }
    }

    #[inline]
    pub fn is_null(&self, row: usize) -> bool {
        self.nulls.is_some_and(|nulls| nulls.is_null(row))
    }

    #[inline]
    pub fn cell(&self, row: usize) -> Cell<'a> {
        if self.is_null(row) {
            return Cell::Null(self.physical);
        }
        match self.values {
            Values::Int(values) => Cell::Int(values[row]),
            Values::UInt(values) => Cell::UInt(values[row]),
            Values::Double(values) => Cell::Double(values[row]),
            Values::Decimal128(values) => Cell::Decimal128(values[row]),
            Values::Decimal256(values) => Cell::Decimal256(values[row]),
            Values::Bytes(values) => Cell::Bytes(values.value(row)),
        }
    }

    #[inline]
    pub fn value(&self, row: usize, ty: &DataType) -> Value {
        self.cell(row).to_value(ty)
    }

    #[inline]
    pub fn write_text(&self, row: usize, ty: &DataType, zone: &TimeZone, out: &mut Vec<u8>) {
        self.cell(row).write_text(ty, zone, out);
    }
}

/// Builds an array of one physical type. Pushing cannot fail: [`ColumnBuilder::finish`] reports what went wrong.
pub struct ColumnBuilder {
    physical: PhysicalType,
    nulls: NullBufferBuilder,
    buffer: Buffer,
    failure: Option<SqlError>,
}

enum Buffer {
    Int(Vec<i64>),
    UInt(Vec<u64>),
    Double(Vec<f64>),
    Decimal128(Vec<i128>),
    Decimal256(Vec<i256>),
    Bytes { offsets: Vec<i32>, data: Vec<u8> },
}

impl ColumnBuilder {
    /// The most string bytes in one array, whose offsets have 32 bits.
    pub const MAX_BYTES: usize = 1 << 30;

    pub fn new(physical: PhysicalType, capacity: usize) -> Self {
        let buffer = match physical {
            PhysicalType::Int64 => Buffer::Int(Vec::with_capacity(capacity)),
            PhysicalType::UInt64 => Buffer::UInt(Vec::with_capacity(capacity)),
            PhysicalType::Float64 => Buffer::Double(Vec::with_capacity(capacity)),
            PhysicalType::Decimal128 => Buffer::Decimal128(Vec::with_capacity(capacity)),
            PhysicalType::Decimal256 => Buffer::Decimal256(Vec::with_capacity(capacity)),
            PhysicalType::Binary => {
                let mut offsets = Vec::with_capacity(capacity + 1);
                offsets.push(0);
                Buffer::Bytes { offsets, data: Vec::with_capacity(capacity * 8) }
            }
        };
        Self { physical, nulls: NullBufferBuilder::new(capacity), buffer, failure: None }
    }

    pub fn physical(&self) -> PhysicalType {
        self.physical
    }

    pub fn len(&self) -> usize {
        self.nulls.len()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    #[inline]
    pub fn push(&mut self, value: &Value) {
        self.push_cell(value.cell(self.physical));
    }

    #[inline]
    pub fn push_cell(&mut self, cell: Cell<'_>) {
        match (&mut self.buffer, cell) {
            (Buffer::Int(values), Cell::Int(value)) => values.push(value),
            (Buffer::UInt(values), Cell::UInt(value)) => values.push(value),
            (Buffer::Double(values), Cell::Double(value)) => values.push(value),
            (Buffer::Decimal128(values), Cell::Decimal128(value)) => values.push(value),
            (Buffer::Decimal256(values), Cell::Decimal256(value)) => values.push(value),
            (Buffer::Decimal256(values), Cell::Decimal128(value)) => {
                values.push(i256::from_i128(value))
            }
            (Buffer::Bytes { offsets, data }, Cell::Bytes(bytes))
                if data.len() + bytes.len() <= Self::MAX_BYTES =>
            {
                data.extend_from_slice(bytes);
                offsets.push(data.len() as i32);
            }
            (_, Cell::Null(_)) => return self.push_null(),
            _ => return self.refuse(cell.physical()),
        }
        self.nulls.append_non_null();
    }

    pub fn push_null(&mut self) {
        match &mut self.buffer {
            Buffer::Int(values) => values.push(0),
            Buffer::UInt(values) => values.push(0),
            Buffer::Double(values) => values.push(0.0),
            Buffer::Decimal128(values) => values.push(0),
            Buffer::Decimal256(values) => values.push(i256::ZERO),
            Buffer::Bytes { offsets, data } => offsets.push(data.len() as i32),
        }
        self.nulls.append_null();
    }

    pub fn push_repeated(&mut self, cell: Cell<'_>, count: usize) {
        match (&mut self.buffer, cell) {
            (Buffer::Int(values), Cell::Int(value)) => values.resize(values.len() + count, value),
            (Buffer::Decimal128(values), Cell::Decimal128(value)) => {
                values.resize(values.len() + count, value)
            }
            _ => return (0..count).for_each(|_| self.push_cell(cell)),
        }
        self.nulls.append_n_non_nulls(count);
    }

    #[cold]
    fn refuse(&mut self, given: PhysicalType) {
        let expected = self.physical;
        self.failure.get_or_insert_with(|| {
            if given == expected {
                SqlError::new(
                    ErrorCode::CapacityExceeded,
                    "The strings of one batch of rows exceed 1 GiB",
                )
            } else {
                SqlError::internal(format!(
                    "a column of {expected:?} was given a value of {given:?}"
                ))
            }
        });
        self.push_null();
    }

    /// Takes the array, and leaves the builder empty.
    pub fn finish(&mut self) -> Result<ArrayRef> {
        let Self { physical, mut nulls, buffer, failure } =
            std::mem::replace(self, Self::new(self.physical, 0));
        if let Some(error) = failure {
            return Err(error);
        }
        let nulls = nulls.finish();
        Ok(match buffer {
            Buffer::Int(values) => primitive_array::<Int64Type>(physical, values, nulls),
            Buffer::UInt(values) => primitive_array::<UInt64Type>(physical, values, nulls),
            Buffer::Double(values) => primitive_array::<Float64Type>(physical, values, nulls),
            Buffer::Decimal128(values) => {
                primitive_array::<Decimal128Type>(physical, values, nulls)
            }
            Buffer::Decimal256(values) => {
                primitive_array::<Decimal256Type>(physical, values, nulls)
            }
            Buffer::Bytes { offsets, data } => {
                Arc::new(BinaryArray::new(OffsetBuffer::new(offsets.into()), data.into(), nulls))
            }
        })
    }
}

pub(crate) fn primitive_array<T: ArrowPrimitiveType>(
    physical: PhysicalType,
    values: Vec<T::Native>,
    nulls: Option<NullBuffer>,
) -> ArrayRef {
    Arc::new(PrimitiveArray::<T>::new(values.into(), nulls).with_data_type(physical.arrow()))
}
