//! A set of keys that are a fixed number of 64-bit words, numbered in order of arrival.

use std::hash::{BuildHasher, Hasher};

use foldhash::fast::RandomState;
use hashbrown::HashTable;

use super::MISSING;

/// Keys that arrive in ascending order must be new, so they are only appended. The hash index
/// catches up when a key first arrives out of order; input sorted by its key never pays for it.
#[derive(Default)]
pub(super) struct WordTable {
    width: usize,
    keys: Vec<u64>,
    index: HashTable<u32>,
    hasher: RandomState,
}

#[inline(always)]
fn hash(hasher: &RandomState, key: &[u64]) -> u64 {
    let mut state = hasher.build_hasher();
    for &word in key {
        state.write_u64(word);
    }
    state.finish()
}

/// `==` on slices calls `memcmp`, which costs more than the few words it would compare.
#[inline(always)]
fn same(left: &[u64], right: &[u64]) -> bool {
    left.iter().zip(right).all(|(left, right)| left == right)
}

impl WordTable {
    pub fn new(width: usize) -> Self {
        Self { width, ..Self::default() }
    }

    pub fn width(&self) -> usize {
        self.width
    }

    pub fn len(&self) -> usize {
        self.keys.len() / self.width
    }

    pub fn keys(&self) -> &[u64] {
        &self.keys
    }

    pub fn memory_bytes(&self) -> usize {
        self.keys.capacity() * size_of::<u64>() + self.index.allocation_size()
    }

    /// Appends `extra` zero words to every key.
    pub fn widen(&mut self, extra: usize) {
        let mut keys = Vec::with_capacity(self.len() * (self.width + extra));
        for key in self.keys.chunks_exact(self.width) {
            keys.extend_from_slice(key);
            keys.resize(keys.len() + extra, 0);
        }
        self.keys = keys;
        self.width += extra;
        if !self.index.is_empty() {
            self.index.clear();
            self.complete_index();
        }
    }

    /// Indexes the keys that were only appended. [`Self::find_all`] needs this.
    pub fn complete_index(&mut self) {
        let (width, len) = (self.width, self.len());
        let rehash = |id: &u32| hash(&self.hasher, &self.keys[*id as usize * width..][..width]);
        self.index.reserve(len - self.index.len(), rehash);
        for id in self.index.len() as u32..len as u32 {
            self.index.insert_unique(rehash(&id), id, rehash);
        }
    }

    /// Appends the id of each key in `rows` to `ids`, adding the keys that are new.
    pub fn insert_all(&mut self, rows: &[u64], ids: &mut Vec<u32>) {
        // Constant widths let the compiler unroll the hashing and the comparisons.
        match self.width {
            1 => self.insert_rows(1, rows, ids),
            2 => self.insert_rows(2, rows, ids),
            width => self.insert_rows(width, rows, ids),
        }
    }

    #[inline(always)]
    fn insert_rows(&mut self, width: usize, rows: &[u64], ids: &mut Vec<u32>) {
        let mut rows = rows.chunks_exact(width).peekable();
        if self.index.is_empty() {
            let mut len = self.len() as u32;
            while let Some(&key) = rows.peek() {
                let last = &self.keys[self.keys.len().saturating_sub(width)..];
                if last.is_empty() || key.iter().gt(last) {
                    self.keys.extend_from_slice(key);
                    len += 1;
                } else if !same(key, last) {
                    self.complete_index();
                    break;
                }
                ids.push(len - 1);
                rows.next();
            }
        }
        for key in rows {
            let key_hash = hash(&self.hasher, key);
            let stored = |id: &u32| &self.keys[*id as usize * width..][..width];
            if let Some(&id) = self.index.find(key_hash, |id| same(stored(id), key)) {
                ids.push(id);
                continue;
            }
            let id = self.index.len() as u32;
            self.index.insert_unique(key_hash, id, |id| hash(&self.hasher, stored(id)));
            self.keys.extend_from_slice(key);
            ids.push(id);
        }
    }

    /// The id of each key in `rows`, or [`MISSING`].
    pub fn find_all(&self, rows: &[u64]) -> Vec<u32> {
        debug_assert_eq!(self.index.len(), self.len(), "the index is incomplete");
        match self.width {
            1 => rows.chunks_exact(1).map(|key| self.find(1, key)).collect(),
            2 => rows.chunks_exact(2).map(|key| self.find(2, key)).collect(),
            width => rows.chunks_exact(width).map(|key| self.find(width, key)).collect(),
        }
    }

    #[inline(always)]
    fn find(&self, width: usize, key: &[u64]) -> u32 {
        let is_key = |id: &u32| same(&self.keys[*id as usize * width..][..width], key);
        self.index.find(hash(&self.hasher, key), is_key).copied().unwrap_or(MISSING)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ascending_keys_are_found_once_the_order_breaks() {
        let mut table = WordTable::new(1);
        let mut ids = Vec::new();
        table.insert_all(&[3, 3, 5], &mut ids);
        table.insert_all(&[5, 9], &mut ids);
        assert!(table.index.is_empty());
        table.insert_all(&[3, 4, 9, 10], &mut ids);
        assert_eq!(ids, [0, 0, 1, 1, 2, 0, 3, 2, 4]);
        assert_eq!(table.find_all(&[10, 6, 3]), [4, MISSING, 0]);
    }

    #[test]
    fn widening_keeps_the_ids() {
        let mut table = WordTable::new(1);
        table.insert_all(&[7, 2], &mut Vec::new());
        table.widen(1);
        let mut ids = Vec::new();
        table.insert_all(&[2, 0, 2, 1, 7, 0], &mut ids);
        assert_eq!(ids, [1, 2, 0]);
    }
}
