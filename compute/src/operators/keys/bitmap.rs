//! A perfect hash of one-word keys from a dense range.
//!
//! There is a bit for each value in the range, and a key's slot is the number of set bits before
//! its own. That is a few bits a key where a hash table has many bytes, so look-ups stay in cache,
//! and those in key order walk it from front to back.

use super::MISSING;

/// The range may be this many times the number of keys, or else [`SMALL_RANGE`].
const MOST_BITS_PER_KEY: u64 = 256;
const SMALL_RANGE: u64 = 1 << 14;

pub(super) struct Bitmap {
    least: u64,
    blocks: Vec<Block>,
    /// The id in each slot. Empty if the keys came in ascending order, so that slots are ids.
    ids: Vec<u32>,
}

#[derive(Clone, Copy, Default)]
struct Block {
    bits: u32,
    /// How many bits are set in the blocks before this one.
    earlier: u32,
}

impl Bitmap {
    /// `keys` are distinct, and each one's id is its position. `None` if they are too sparse.
    pub fn new(keys: &[u64]) -> Option<Self> {
        let least = *keys.iter().min()?;
        let span = keys.iter().max()? - least;
        if span > SMALL_RANGE.max(keys.len() as u64 * MOST_BITS_PER_KEY) {
            return None;
        }
        let mut blocks = vec![Block::default(); span as usize / 32 + 1];
        for offset in keys.iter().map(|key| key - least) {
            blocks[offset as usize / 32].bits |= 1 << (offset % 32);
        }
        let mut earlier = 0;
        for block in &mut blocks {
            block.earlier = earlier;
            earlier += block.bits.count_ones();
        }
        let mut bitmap = Self { least, blocks, ids: Vec::new() };
        if !keys.is_sorted() {
            let mut ids = vec![0; keys.len()];
            (0..).zip(keys).for_each(|(id, &key)| ids[bitmap.slot(key) as usize] = id);
            bitmap.ids = ids;
        }
        Some(bitmap)
    }

    /// The id of each key, or [`MISSING`].
    pub fn find_all(&self, keys: &[u64]) -> Vec<u32> {
        let slots = keys.iter().map(|&key| self.slot(key));
        slots.map(|slot| self.ids.get(slot as usize).copied().unwrap_or(slot)).collect()
    }

    #[inline]
    fn slot(&self, key: u64) -> u32 {
        let offset = key.wrapping_sub(self.least);
        let bit = 1 << (offset % 32);
        match self.blocks.get((offset / 32) as usize) {
            Some(block) if block.bits & bit != 0 => {
                block.earlier + (block.bits & (bit - 1)).count_ones()
            }
            _ => MISSING,
        }
    }

    pub fn memory_bytes(&self) -> usize {
        size_of_val(self.blocks.as_slice()) + size_of_val(self.ids.as_slice())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_keep_their_ids_in_any_order() {
        for keys in [[10, 41, 42, 500], [42, 500, 10, 41]] {
            let bitmap = Bitmap::new(&keys).unwrap();
            assert_eq!(bitmap.find_all(&keys), [0, 1, 2, 3]);
            assert_eq!(bitmap.find_all(&[0, 9, 11, 43, 501, u64::MAX]), [MISSING; 6]);
        }
        assert!(Bitmap::new(&[0, u64::MAX]).is_none());
    }
}
