//! A summary of a join's build keys, which lets the probe side's cop tasks drop most rows that
//! cannot match before anything else is spent on them.

use std::ops::RangeInclusive;

use arrow_array::Array;
use arrow_array::cast::AsArray;
use arrow_array::types::Int64Type;
use arrow_buffer::BooleanBuffer;
use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::operators::keys::integer_words;

/// A filter takes up to this many bits for each key, which makes it exact for dense keys.
const BITS_PER_KEY: u64 = 256;
/// Every cop task carries its filters, so they stay within a mebibyte.
const MOST_BITS: u64 = 1 << 23;
/// With fewer bits for each key than this, a filter that is not exact lets too much through.
const LEAST_BITS_PER_KEY: u64 = 8;

/// A set of integers that may claim some that it lacks: their range, and a bit for each offset
/// into it, folded if the range is too wide.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct KeyFilter {
    /// The column to test, as a position in the rows that the filter is handed to.
    pub column: usize,
    is_signed: bool,
    least: u64,
    /// The greatest key less the least.
    span: u64,
    /// A power of two of them.
    bits: Bytes,
}

impl KeyFilter {
    /// `None` unless `keys` are integers, not all NULL, that a filter of bounded size would suit.
    pub(super) fn new(column: usize, keys: &dyn Array) -> Option<Self> {
        let words = integer_words(keys)?;
        let is_signed = keys.as_primitive_opt::<Int64Type>().is_some();
        let sign = u64::from(is_signed) << 63;
        let nulls = keys.nulls();
        let valid = words
            .iter()
            .enumerate()
            .filter(|(row, _)| nulls.is_none_or(|nulls| nulls.is_valid(*row)));
        let ordered = valid.map(|(_, word)| word ^ sign);
        let (least, most) = (ordered.clone().min()?, ordered.clone().max()?);
        let (span, count) = (most - least, words.len() as u64);
        if span >= MOST_BITS && count * LEAST_BITS_PER_KEY > MOST_BITS {
            return None;
        }
        let length = span
            .saturating_add(1)
            .min(count * BITS_PER_KEY)
            .clamp(8, MOST_BITS)
            .next_power_of_two();
        let mut bits = vec![0_u8; length as usize / 8];
        for bit in ordered.map(|key| (key - least) & (length - 1)) {
            bits[bit as usize / 8] |= 1 << (bit % 8);
        }
        Some(Self { column, is_signed, least: least ^ sign, span, bits: bits.into() })
    }

    /// The same filter for another column.
    pub fn at(&self, column: usize) -> Self {
        Self { column, ..self.clone() }
    }

    /// No key lies outside these.
    pub fn bounds(&self) -> RangeInclusive<i128> {
        let least =
            if self.is_signed { (self.least as i64).into() } else { i128::from(self.least) };
        least..=least + i128::from(self.span)
    }

    /// Which of `keys` may be in the set. The answer for a NULL is arbitrary.
    pub(in crate::operators) fn passes(&self, keys: &dyn Array) -> BooleanBuffer {
        let (Some(words), bits) = (integer_words(keys), &self.bits[..]) else {
            return BooleanBuffer::new_set(keys.len());
        };
        let byte_mask = bits.len().wrapping_sub(1);
        BooleanBuffer::collect_bool(words.len(), |row| {
            let offset = words[row].wrapping_sub(self.least);
            let byte = bits.get((offset / 8) as usize & byte_mask).copied().unwrap_or(u8::MAX);
            (offset <= self.span) & (byte >> (offset % 8) & 1 == 1)
        })
    }
}

#[cfg(test)]
mod tests {
    use arrow_array::{Int64Array, UInt64Array};

    use super::*;

    fn passing(filter: &KeyFilter, keys: &dyn Array) -> Vec<usize> {
        filter.passes(keys).set_indices().collect()
    }

    #[test]
    fn dense_keys_are_told_exactly_on_both_sides_of_zero() {
        let filter = KeyFilter::new(0, &Int64Array::from(vec![Some(5), None, Some(-3)])).unwrap();
        assert_eq!(filter.bounds(), -3..=5);
        assert_eq!(passing(&filter, &Int64Array::from(vec![-19, -4, -3, 0, 5, 6, 13])), [2, 4]);
    }

    #[test]
    fn sparse_keys_always_pass() {
        let signed = Int64Array::from(vec![i64::MIN, -1, 7, i64::MAX]);
        let unsigned = UInt64Array::from(vec![3, 1 << 63, u64::MAX]);
        for keys in [&signed as &dyn Array, &unsigned] {
            assert_eq!(passing(&KeyFilter::new(0, keys).unwrap(), keys).len(), keys.len());
        }
        let filter = KeyFilter::new(0, &unsigned).unwrap();
        assert_eq!(filter.bounds(), 3..=u64::MAX.into());
        assert!(passing(&filter, &UInt64Array::from(vec![2, 4])).is_empty());
    }
}
