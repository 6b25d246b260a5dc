//! Tests of a column of strings that work out each answer once for a value that repeats.

use arrow_array::{Array, BinaryArray};
use arrow_buffer::BooleanBuffer;

use super::vector::active_rows_where;

const SLOTS: usize = 64;
/// A string of up to this many bytes fits a fingerprint, with its length.
const MAX_REMEMBERED_BYTES: usize = 15;

/// The `active` rows whose strings pass `test`, which depends on nothing else. Under a collation
/// even equality is slow, and the short strings of a column are often a few codes or names.
#[inline]
pub fn strings_where(
    strings: &BinaryArray,
    active: Option<&BooleanBuffer>,
    mut test: impl FnMut(&[u8]) -> bool,
) -> BooleanBuffer {
    let (data, offsets) = (strings.value_data(), strings.value_offsets());
    // No fingerprint has a length of 255.
    let mut answers = [(u128::MAX, false); SLOTS];
    active_rows_where(strings.len(), active, |row| {
        let (start, end) = (offsets[row] as usize, offsets[row + 1] as usize);
        let length = end - start;
        let Some(window) = data[start..].first_chunk().filter(|_| length <= MAX_REMEMBERED_BYTES)
        else {
            return test(&data[start..end]);
        };
        let fingerprint = u128::from_le_bytes(*window) & MASKS[length] | (length as u128) << 120;
        let hash = (fingerprint as u64 ^ ((fingerprint >> 64) as u64).rotate_left(29))
            .wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let slot = &mut answers[(hash >> (64 - SLOTS.ilog2())) as usize];
        if slot.0 != fingerprint {
            *slot = (fingerprint, test(&data[start..end]));
        }
        slot.1
    })
}

/// For each length, the bits of that many bytes.
static MASKS: [u128; MAX_REMEMBERED_BYTES + 1] = {
    let mut masks = [0; MAX_REMEMBERED_BYTES + 1];
    let mut length = 0;
    while length < masks.len() {
        masks[length] = (1 << (8 * length)) - 1;
        length += 1;
    }
    masks
};

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_remembered_answer_is_given_only_for_the_same_bytes() {
        let values = (0..4000).map(|row| vec![[0, 1, 255][row % 3]; row % 19]);
        let strings = BinaryArray::from_iter_values(values).slice(5, 3990);
        let test = |string: &[u8]| (string.len() + usize::from(string.contains(&1))) % 2 == 1;
        let expected = BooleanBuffer::collect_bool(3990, |row| test(strings.value(row)));
        assert_eq!(strings_where(&strings, None, test), expected);
        let active = BooleanBuffer::collect_bool(3990, |row| row % 7 < 2);
        assert_eq!(strings_where(&strings, Some(&active), test), &expected & &active);
    }
}
