//! Finds a key among nearly consecutive integer keys with one memory access, where a search would
//! miss the processor's cache several times.

use super::cache::Cached;

/// The keys may be spread over this many times their number, which costs four bytes a key.
const MAX_SPREAD: u128 = 16;
/// Fewer keys are searched as quickly.
const MIN_KEYS: usize = 16;

/// A bit for each number from a page's first key to its last.
pub(super) struct Ranks {
    width: usize,
    head: u64,
    first: u128,
    words: Vec<Word>,
    len: usize,
}

#[derive(Clone, Copy, Default)]
struct Word {
    bits: u64,
    /// How many bits the earlier words have set.
    before: u32,
}

/// The first 8 bytes and the last 16, which between them are all of a key of up to 24.
#[inline(always)]
fn numbers(key: &[u8]) -> Option<(u64, u128)> {
    Some((u64::from_be_bytes(*key.first_chunk()?), u128::from_be_bytes(*key.last_chunk()?)))
}

impl Ranks {
    /// For ascending keys of `width` bytes, laid end to end. `None` unless they are close together
    /// and distinct.
    pub fn new(keys: &[u8], width: usize) -> Option<Self> {
        if !(16..=24).contains(&width) || keys.len() < MIN_KEYS * width {
            return None;
        }
        let len = keys.len() / width;
        let (head, first) = numbers(&keys[..width])?;
        let (last_head, last) = numbers(&keys[keys.len() - width..])?;
        let span = last.checked_sub(first).filter(|span| *span < len as u128 * MAX_SPREAD)?;
        if head != last_head {
            return None;
        }
        let mut words = vec![Word::default(); span as usize / 64 + 1];
        for key in keys.chunks_exact(width) {
            let offset = numbers(key)?.1.wrapping_sub(first) as usize;
            words.get_mut(offset / 64)?.bits |= 1 << (offset % 64);
        }
        Self::counted(width, head, first, words, len)
    }

    /// From what [`Self::to_bits`] gave for `len` keys, of which `first_key` is the first.
    pub fn from_bits(first_key: &[u8], len: usize, bits: &[u8]) -> Option<Self> {
        let (head, first) = numbers(first_key)?;
        let word = |bytes: &[u8; 8]| Word { bits: u64::from_le_bytes(*bytes), before: 0 };
        let words = bits.as_chunks().0.iter().map(word).collect();
        Self::counted(first_key.len(), head, first, words, len)
    }

    /// Lowest first, padded to 64. This is stored format.
    pub fn to_bits(&self) -> Vec<u8> {
        self.words.iter().flat_map(|word| word.bits.to_le_bytes()).collect()
    }

    fn counted(
        width: usize,
        head: u64,
        first: u128,
        mut words: Vec<Word>,
        len: usize,
    ) -> Option<Self> {
        let mut before = 0;
        for word in &mut words {
            word.before = before;
            before += word.bits.count_ones();
        }
        (before as usize == len).then_some(Self { width, head, first, words, len })
    }

    /// How many keys are below `key`, and whether it is one of them all. `None` if it has another
    /// shape than they have.
    #[inline(always)]
    pub fn find(&self, key: &[u8]) -> Option<(usize, bool)> {
        let (_, number) =
            numbers(key).filter(|(head, _)| *head == self.head && key.len() == self.width)?;
        let Some(offset) = number.checked_sub(self.first) else { return Some((0, false)) };
        let word = usize::try_from(offset / 64).ok().and_then(|index| self.words.get(index));
        let Some(Word { bits, before }) = word else { return Some((self.len, false)) };
        let bit = 1_u64 << (offset % 64) as u32;
        Some(((before + (bits & (bit - 1)).count_ones()) as usize, bits & bit != 0))
    }
}

impl Cached for Ranks {
    fn heap_bytes(&self) -> usize {
        size_of_val(&*self.words)
    }
}

#[cfg(test)]
mod tests {
    use super::Ranks;

    fn key(table: u64, id: u64) -> Vec<u8> {
        [&table.to_be_bytes()[..], &[1], &id.to_be_bytes()].concat()
    }

    fn ranks(ids: &[u64]) -> Option<Ranks> {
        Ranks::new(&ids.iter().flat_map(|id| key(7, *id)).collect::<Vec<_>>(), 17)
    }

    #[test]
    fn every_key_is_placed_as_a_search_would_place_it() {
        let ids: Vec<u64> =
            (200..600).filter(|id| id % 7 < 3 && !(300..450).contains(id)).collect();
        let bits = ranks(&ids).unwrap().to_bits();
        assert_eq!((bits[0], bits.len()), (0b1000_0111, 56));
        assert!(Ranks::from_bits(&key(7, ids[0]), ids.len() + 1, &bits).is_none());
        let ranks = Ranks::from_bits(&key(7, ids[0]), ids.len(), &bits).unwrap();
        for id in (0..800).chain([u64::MAX]) {
            let expected = (ids.partition_point(|other| *other < id), ids.contains(&id));
            assert_eq!(ranks.find(&key(7, id)), Some(expected));
        }
        assert_eq!((ranks.find(&key(8, 203)), ranks.find(&key(7, 203)[..16])), (None, None));
    }

    #[test]
    fn repeated_or_distant_keys_have_no_ranks() {
        assert!(ranks(&(0..40).map(|id| id / 2).collect::<Vec<_>>()).is_none());
        assert!(ranks(&(0..40).map(|id| id * 100).collect::<Vec<_>>()).is_none());
    }
}
