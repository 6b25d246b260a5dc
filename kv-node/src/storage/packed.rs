//! A column in less memory, for a cache that is short of room. Any stretch of it can be unpacked
//! alone, many times faster than it could be read from its run again.

use std::ops::Range;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::{Decimal128Type, Int64Type, UInt64Type};
use arrow_array::{Array, ArrayRef, ArrowPrimitiveType, BinaryArray, PrimitiveArray};
use arrow_buffer::{BooleanBuffer, Buffer, NullBuffer, OffsetBuffer};
use copra_compute::PhysicalType;

use super::cache::Cached;
use super::cells::Column;

pub(super) struct Packed {
    physical: PhysicalType,
    values: Values,
    nulls: Option<NullBuffer>,
    absent: Option<BooleanBuffer>,
}

enum Values {
    /// Each is its distance from the least. Unsigned integers count by their bits.
    Numbers { least: i64, distances: Distances },
    /// Strings of one length need no offsets.
    Strings { width: usize, bytes: Buffer },
}

enum Distances {
    U8(Vec<u8>),
    U16(Vec<u16>),
    U32(Vec<u32>),
}

impl Packed {
    /// `None` if it would save nothing.
    pub fn new(physical: PhysicalType, column: &Column) -> Option<Self> {
        let array = &column.values;
        let values = match physical {
            PhysicalType::Int64 => numbers(array.as_primitive::<Int64Type>().values(), |v| v)?,
            PhysicalType::UInt64 => {
                numbers(array.as_primitive::<UInt64Type>().values(), |v| v as i64)?
            }
            PhysicalType::Decimal128 => {
                let values = array.as_primitive::<Decimal128Type>().values();
                let all_fit = values.iter().all(|value| i64::try_from(*value).is_ok());
                all_fit.then(|| numbers(values, |v| v as i64))??
            }
            PhysicalType::Binary => strings(array.as_binary())?,
            PhysicalType::Float64 | PhysicalType::Decimal256 => return None,
        };
        Some(Self {
            physical,
            values,
            nulls: array.nulls().cloned(),
            absent: column.absent.clone(),
        })
    }

    pub fn unpack(&self, rows: Range<usize>) -> Column {
        let (start, len) = (rows.start, rows.len());
        let nulls = self.nulls.as_ref().map(|nulls| nulls.slice(start, len));
        let values = match (&self.values, self.physical) {
            (Values::Strings { width, bytes }, _) => {
                let offsets = OffsetBuffer::from_repeated_length(*width, len);
                let bytes = bytes.slice_with_length(start * width, len * width);
                Arc::new(BinaryArray::new(offsets, bytes, nulls)) as ArrayRef
            }
            (Values::Numbers { least, distances }, PhysicalType::Decimal128) => {
                let values = distances.map(rows, |distance| i128::from(least + distance));
                self.array::<Decimal128Type>(values, nulls)
            }
            (Values::Numbers { least, distances }, PhysicalType::UInt64) => {
                let values = distances.map(rows, |distance| (least + distance) as u64);
                self.array::<UInt64Type>(values, nulls)
            }
            (Values::Numbers { least, distances }, _) => {
                self.array::<Int64Type>(distances.map(rows, |distance| least + distance), nulls)
            }
        };
        Column { values, absent: self.absent.as_ref().map(|absent| absent.slice(start, len)) }
    }

    fn array<T: ArrowPrimitiveType>(
        &self,
        values: Vec<T::Native>,
        nulls: Option<NullBuffer>,
    ) -> ArrayRef {
        let array = PrimitiveArray::<T>::new(values.into(), nulls);
        Arc::new(array.with_data_type(self.physical.arrow()))
    }
}

fn numbers<T: Copy>(values: &[T], number: impl Fn(T) -> i64) -> Option<Values> {
    let numbers = values.iter().map(|value| number(*value));
    let (least, most) = numbers
        .clone()
        .fold((i64::MAX, i64::MIN), |(least, most), number| (least.min(number), most.max(number)));
    let distances = numbers.map(|number| number - least);
    let distances = match most.checked_sub(least)? {
        0..=0xff => Distances::U8(distances.map(|distance| distance as u8).collect()),
        0x100..=0xffff => Distances::U16(distances.map(|distance| distance as u16).collect()),
        0x1_0000..=0xffff_ffff => {
            Distances::U32(distances.map(|distance| distance as u32).collect())
        }
        _ => return None,
    };
    Some(Values::Numbers { least, distances })
}

fn strings(array: &BinaryArray) -> Option<Values> {
    let mut lengths = array.offsets().lengths();
    let width = lengths.next()?;
    lengths.all(|length| length == width).then(|| {
        let bytes = array.values().slice(array.value_offsets()[0] as usize);
        Values::Strings { width, bytes }
    })
}

impl Distances {
    #[inline]
    fn map<T>(&self, rows: Range<usize>, value: impl Fn(i64) -> T) -> Vec<T> {
        match self {
            Self::U8(all) => all[rows].iter().map(|distance| value((*distance).into())).collect(),
            Self::U16(all) => all[rows].iter().map(|distance| value((*distance).into())).collect(),
            Self::U32(all) => all[rows].iter().map(|distance| value((*distance).into())).collect(),
        }
    }
}

impl Cached for Packed {
    fn heap_bytes(&self) -> usize {
        let values = match &self.values {
            Values::Numbers { distances: Distances::U8(all), .. } => size_of_val(&all[..]),
            Values::Numbers { distances: Distances::U16(all), .. } => size_of_val(&all[..]),
            Values::Numbers { distances: Distances::U32(all), .. } => size_of_val(&all[..]),
            Values::Strings { bytes, .. } => bytes.capacity(),
        };
        let bitmaps = self.nulls.iter().map(NullBuffer::inner).chain(&self.absent);
        values + bitmaps.map(|bits| bits.len() / 8).sum::<usize>()
    }
}

#[cfg(test)]
mod tests {
    use copra_compute::{Cell, ColumnBuilder};

    use super::*;

    /// The bytes that the cells take when packed, once every stretch has come back as it was.
    fn packed_bytes(cells: [Cell; 3]) -> Option<usize> {
        let physical = cells[0].physical();
        let mut builder = ColumnBuilder::new(physical, 3);
        cells.into_iter().for_each(|cell| builder.push_cell(cell));
        let column = Column { values: builder.finish().unwrap(), absent: None };
        let packed = Packed::new(physical, &column)?;
        for rows in [0..3, 1..2, 2..3] {
            let expected = column.values.slice(rows.start, rows.len());
            assert_eq!(&packed.unpack(rows).values, &expected);
        }
        Some(packed.heap_bytes())
    }

    #[test]
    fn numbers_take_the_bytes_that_their_spread_needs() {
        for (spread, bytes) in [(255, 1), (256, 2), (65_535, 2), (65_536, 4), (0xffff_ffff, 4)] {
            for least in [i64::MIN, -9, i64::MAX - spread] {
                let values = [least + spread, least, least + 1];
                assert_eq!(packed_bytes(values.map(Cell::Int)), Some(3 * bytes));
                assert_eq!(packed_bytes(values.map(|v| Cell::UInt(v as u64))), Some(3 * bytes));
                assert_eq!(
                    packed_bytes(values.map(|v| Cell::Decimal128(v.into()))),
                    Some(3 * bytes)
                );
            }
        }
        let null = Cell::Null(PhysicalType::Int64);
        assert_eq!(packed_bytes([Cell::Int(-4), null, Cell::Int(9)]), Some(3));
        assert!(packed_bytes([b"ab", b"cd", b"ef"].map(|text| Cell::Bytes(text))).is_some());
    }

    #[test]
    fn what_would_not_fit_is_left_alone() {
        assert_eq!(packed_bytes([0, 1, 1 << 32].map(Cell::Int)), None);
        assert_eq!(packed_bytes([i64::MIN, 0, i64::MAX].map(Cell::Int)), None);
        assert_eq!(packed_bytes([0, 1, 1 << 64].map(Cell::Decimal128)), None);
        assert_eq!(packed_bytes(["ab", "c", "def"].map(|text| Cell::Bytes(text.as_bytes()))), None);
    }
}
