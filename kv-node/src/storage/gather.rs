//! Builds one column out of segments of several pages, a `memcpy` for each segment.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::{Decimal128Type, Decimal256Type, Float64Type, Int64Type, UInt64Type};
use arrow_array::{ArrayRef, ArrowPrimitiveType, BinaryArray, PrimitiveArray};
use arrow_buffer::{BooleanBuffer, BooleanBufferBuilder, NullBuffer, OffsetBuffer};
use copra_compute::PhysicalType;

use super::cells::Column;
use super::merge::Segment;

/// Shares the source's memory if there is one segment. `None` is a page without the column.
pub(super) fn gather(
    physical: PhysicalType,
    sources: &[Option<&Column>],
    segments: &[Segment],
) -> Column {
    if let [segment] = segments
        && let Some(column) = sources[segment.source()]
    {
        let (offset, len) = (segment.rows().start, segment.rows().len());
        let absent = column.absent.as_ref().map(|absent| absent.slice(offset, len));
        return Column { values: column.values.slice(offset, len), absent };
    }
    copy(physical, sources, segments)
}

/// As [`gather`], into memory of exactly the right size.
pub(super) fn copy(
    physical: PhysicalType,
    sources: &[Option<&Column>],
    segments: &[Segment],
) -> Column {
    let rows = segments.iter().map(|segment| segment.rows().len()).sum();
    let plan = Plan { physical, sources, segments, rows };
    let nulls = plan.bits(true, |column| column.values.nulls().map(NullBuffer::inner));
    let nulls = nulls.map(NullBuffer::new).filter(|nulls| nulls.null_count() > 0);
    let values = match physical {
        PhysicalType::Int64 => plan.numbers::<Int64Type>(nulls),
        PhysicalType::UInt64 => plan.numbers::<UInt64Type>(nulls),
        PhysicalType::Float64 => plan.numbers::<Float64Type>(nulls),
        PhysicalType::Decimal128 => plan.numbers::<Decimal128Type>(nulls),
        PhysicalType::Decimal256 => plan.numbers::<Decimal256Type>(nulls),
        PhysicalType::Binary => plan.strings(nulls),
    };
    let absent = plan.bits(false, |column| column.absent.as_ref());
    Column { values, absent: absent.filter(|absent| absent.count_set_bits() > 0) }
}

struct Plan<'a> {
    physical: PhysicalType,
    sources: &'a [Option<&'a Column>],
    segments: &'a [Segment],
    rows: usize,
}

impl Plan<'_> {
    /// A column without a bitmap has the `usual` bit throughout, and a missing column the other.
    fn bits(
        &self,
        usual: bool,
        bitmap: impl Fn(&Column) -> Option<&BooleanBuffer>,
    ) -> Option<BooleanBuffer> {
        if self.sources.iter().all(|source| source.is_some_and(|column| bitmap(column).is_none())) {
            return None;
        }
        let mut bits = BooleanBufferBuilder::new(self.rows);
        for segment in self.segments {
            let rows = segment.rows();
            match self.sources[segment.source()].map(&bitmap) {
                None => bits.append_n(rows.len(), !usual),
                Some(None) => bits.append_n(rows.len(), usual),
                Some(Some(source)) => {
                    let range = source.offset() + rows.start..source.offset() + rows.end;
                    bits.append_packed_range(range, source.values());
                }
            }
        }
        Some(bits.finish())
    }

    fn numbers<T: ArrowPrimitiveType>(&self, nulls: Option<NullBuffer>) -> ArrayRef {
        let sources = self.sources.iter();
        let sources: Vec<Option<&[T::Native]>> = sources
            .map(|source| Some(&(*source)?.values.as_primitive::<T>().values()[..]))
            .collect();
        let mut values = Vec::with_capacity(self.rows);
        for segment in self.segments {
            match sources[segment.source()].map(|source| &source[segment.rows()]) {
                Some([value]) => values.push(*value),
                Some(several) => values.extend_from_slice(several),
                None => values.resize(values.len() + segment.rows().len(), T::Native::default()),
            }
        }
        let array = PrimitiveArray::<T>::new(values.into(), nulls);
        Arc::new(array.with_data_type(self.physical.arrow()))
    }

    fn strings(&self, nulls: Option<NullBuffer>) -> ArrayRef {
        let sources: Vec<Option<&BinaryArray>> =
            self.sources.iter().map(|source| Some((*source)?.values.as_binary())).collect();
        let span = |segment: &Segment| {
            let source = sources[segment.source()]?;
            let ends = &source.value_offsets()[segment.rows().start..=segment.rows().end];
            Some((ends, &source.value_data()[ends[0] as usize..ends[ends.len() - 1] as usize]))
        };
        let bytes = self.segments.iter().filter_map(span).map(|(_, data)| data.len()).sum();
        let mut data = Vec::with_capacity(bytes);
        let mut offsets = Vec::with_capacity(self.rows + 1);
        offsets.push(0);
        for segment in self.segments {
            let end = data.len() as i32;
            match span(segment) {
                Some((ends, bytes)) => {
                    offsets.extend(ends[1..].iter().map(|offset| offset - ends[0] + end));
                    data.extend_from_slice(bytes);
                }
                None => offsets.resize(offsets.len() + segment.rows().len(), end),
            }
        }
        Arc::new(BinaryArray::new(OffsetBuffer::new(offsets.into()), data.into(), nulls))
    }
}
