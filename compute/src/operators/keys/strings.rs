//! A dictionary that gives strings the same id exactly when their collation holds them equal.

use std::hash::BuildHasher;

use arrow_array::{Array, BinaryArray};
use foldhash::fast::RandomState;
use hashbrown::HashTable;

use super::MISSING;
use crate::codec::key::{KeyPart, encode_cell};
use crate::{Cell, DataType};

const MEMO_SLOTS: usize = 256;

pub(super) struct StringTable {
    ty: DataType,
    /// The sort keys end to end. Id `n`'s lies between `bounds[n]` and `bounds[n + 1]`.
    sort_keys: Vec<u8>,
    bounds: Vec<usize>,
    index: HashTable<u32>,
    hasher: RandomState,
}

impl StringTable {
    pub fn new(ty: DataType) -> Self {
        let (index, hasher) = Default::default();
        Self { ty, sort_keys: Vec::new(), bounds: vec![0], index, hasher }
    }

    pub fn memory_bytes(&self) -> usize {
        self.sort_keys.len() + size_of_val(self.bounds.as_slice()) + self.index.allocation_size()
    }

    /// The id of each string, adding the new ones. NULL gets [`MISSING`].
    pub fn insert(&mut self, strings: &BinaryArray) -> Vec<u32> {
        let mut key = Vec::new();
        memoized_ids(strings, &mut |string| {
            self.look_up(string, &mut key).unwrap_or_else(|hash| {
                let id = self.index.len() as u32;
                self.sort_keys.extend_from_slice(&key);
                self.bounds.push(self.sort_keys.len());
                let stored = |id: usize| &self.sort_keys[self.bounds[id]..self.bounds[id + 1]];
                self.index.insert_unique(hash, id, |&id| self.hasher.hash_one(stored(id as usize)));
                id
            })
        })
    }

    /// The id of each string, or [`MISSING`].
    pub fn find(&self, strings: &BinaryArray) -> Vec<u32> {
        let mut key = Vec::new();
        memoized_ids(strings, &mut |string| self.look_up(string, &mut key).unwrap_or(MISSING))
    }

    /// The id of `string`, or else the hash of its sort key, which is left in `key`.
    fn look_up(&self, string: &[u8], key: &mut Vec<u8>) -> Result<u32, u64> {
        key.clear();
        encode_cell(key, Cell::Bytes(string), &self.ty, KeyPart::default());
        let key = key.as_slice();
        let hash = self.hasher.hash_one(key);
        let stored = |id: usize| &self.sort_keys[self.bounds[id]..self.bounds[id + 1]];
        self.index.find(hash, |&id| stored(id as usize) == key).copied().ok_or(hash)
    }
}

/// Applies `id_of` to each string. A small cache, keyed by the raw bytes, spares a column of few
/// distinct values nearly all of its sort keys.
fn memoized_ids(strings: &BinaryArray, id_of: &mut dyn FnMut(&[u8]) -> u32) -> Vec<u32> {
    let (data, nulls) = (strings.value_data(), strings.nulls());
    let hasher = RandomState::default();
    // A slot holds a fingerprint, the row that it came from and that row's id.
    let mut memo = [(u64::MAX, 0, MISSING); MEMO_SLOTS];
    let rows = strings.value_offsets().windows(2).enumerate();
    rows.map(|(row, bounds)| {
        if nulls.is_some_and(|nulls| nulls.is_null(row)) {
            return MISSING;
        }
        let (start, length) = (bounds[0] as usize, (bounds[1] - bounds[0]) as usize);
        let string = &data[start..start + length];
        // A short string is its own fingerprint, with its length in the top byte. Those of longer
        // strings have 0x80 there, so neither is ever that of an empty slot.
        let is_short = length < 8;
        let fingerprint = if is_short {
            let bytes = match data[start..].first_chunk() {
                Some(word) => u64::from_le_bytes(*word) & ((1 << (8 * length)) - 1),
                None => string.iter().rfold(0, |word, &byte| word << 8 | u64::from(byte)),
            };
            bytes | (length as u64) << 56
        } else {
            hasher.hash_one(string) >> 8 | 1 << 63
        };
        let slot = &mut memo[(fingerprint.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 56) as usize];
        if slot.0 != fingerprint || !is_short && strings.value(slot.1 as usize) != string {
            *slot = (fingerprint, row as u32, id_of(string));
        }
        slot.2
    })
    .collect()
}
