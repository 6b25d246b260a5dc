//! The node's cache of decoded pages and merge results, under one byte budget.

use std::any::Any;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;
use quick_cache::Weighter;
use quick_cache::sync::Cache;

use super::cells::{Column, ColumnKey};
use super::delta::{Delta, DeltaKey};
use super::error::Result;
use super::packed::Packed;
use super::part::PageId;

/// Which piece of a page.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Piece {
    Keys,
    Stamps,
    Origins,
    Bloom,
    /// What finds a key without the keys.
    Ranks,
    /// One column of a run's page.
    Column(ColumnKey),
    /// All the columns of a chunk's page.
    Cells,
    /// The columns of a chunk's page that scans have asked for so far.
    Projection,
}

pub(super) trait Cached: Any + Send + Sync {
    fn heap_bytes(&self) -> usize;
}

/// Charged for each entry on top of its contents.
const ENTRY_OVERHEAD_BYTES: usize = 256;
/// Sizes the cache's memory of evicted keys. An entry is kept for good if it comes back while that
/// remembers it, so a repeated scan of what would fit has to fit there too.
const TYPICAL_ENTRY_BYTES: u64 = 4 << 10;
/// A full cache takes a column for one in this many of the reads that need only a few of its rows.
const SHORT_READS_PER_ADMISSION: u64 = if cfg!(test) { 4 } else { 64 };
/// Deltas get one part in this many of the budget.
const DELTA_SHARE: u64 = 8;
/// The cache is halved once the row stores hold one part in this many of its budget, and grows back
/// once they hold a quarter of that.
const CROWDED_SHARE: u64 = 8;

#[derive(Clone)]
struct Weighed<T> {
    value: T,
    bytes: usize,
}

#[derive(Clone)]
struct ByBytes;

impl<K, T> Weighter<K, Weighed<T>> for ByBytes {
    fn weight(&self, _: &K, entry: &Weighed<T>) -> u64 {
        (entry.bytes + ENTRY_OVERHEAD_BYTES) as u64
    }
}

type ByteCache<K, T> = Cache<K, Weighed<T>, ByBytes, foldhash::fast::FixedState>;

fn byte_cache<K: Eq + std::hash::Hash, T: Clone>(bytes: u64) -> ByteCache<K, T> {
    let entries = (bytes / TYPICAL_ENTRY_BYTES).max(1) as usize;
    Cache::with(entries, bytes, ByBytes, Default::default(), Default::default())
}

/// A run's column, as the cache holds it.
pub(super) enum HeldColumn {
    Plain(Arc<Column>),
    Packed(Arc<Packed>),
}

pub(super) struct PageCache {
    pieces: ByteCache<(PageId, Piece), Arc<dyn Any + Send + Sync>>,
    deltas: ByteCache<DeltaKey, Arc<Delta>>,
    budget: u64,
    halved: Mutex<bool>,
    short_reads: AtomicU64,
}

impl PageCache {
    pub fn new(bytes: u64) -> Self {
        let for_deltas = bytes / DELTA_SHARE;
        let (pieces, deltas) = (byte_cache(bytes - for_deltas), byte_cache(for_deltas));
        Self { pieces, deltas, budget: bytes, halved: Mutex::new(false), short_reads: 0.into() }
    }

    /// Gives way to heavy writes, so that they add little to the node's memory. There are only two
    /// sizes because `quick_cache` rounds its memory of evicted keys down at any other ratio.
    pub fn make_room(&self, row_store_bytes: u64) {
        let mut halved = self.halved.lock();
        let crowded = row_store_bytes * if *halved { 4 } else { 1 } > self.budget / CROWDED_SHARE;
        if std::mem::replace(&mut *halved, crowded) != crowded {
            let whole = self.budget - self.budget / DELTA_SHARE;
            self.pieces.set_capacity(if crowded { whole / 2 } else { whole });
        }
    }

    pub fn get<T: Cached>(&self, page: PageId, piece: Piece) -> Option<Arc<T>> {
        self.pieces.get(&(page, piece))?.value.downcast().ok()
    }

    pub fn insert<T: Cached>(&self, page: PageId, piece: Piece, value: Arc<T>) {
        self.pieces.insert((page, piece), Weighed { bytes: value.heap_bytes(), value });
    }

    pub fn get_or_load<T: Cached>(
        &self,
        page: PageId,
        piece: Piece,
        load: impl FnOnce() -> Result<T>,
    ) -> Result<Arc<T>> {
        if let Some(value) = self.get(page, piece) {
            return Ok(value);
        }
        let value = Arc::new(load()?);
        self.insert(page, piece, value.clone());
        Ok(value)
    }

    pub fn column(&self, page: PageId, key: ColumnKey) -> Option<HeldColumn> {
        match self.pieces.get(&(page, Piece::Column(key)))?.value.downcast() {
            Ok(plain) => Some(HeldColumn::Plain(plain)),
            Err(other) => other.downcast().ok().map(HeldColumn::Packed),
        }
    }

    /// Packs the column once the cache is half full. Until then scans need copy nothing.
    pub fn insert_column(&self, page: PageId, key: ColumnKey, column: Arc<Column>) {
        let is_half_full = self.pieces.weight() >= self.pieces.capacity() / 2;
        match is_half_full.then(|| Packed::new(key.physical, &column)).flatten() {
            Some(packed) => self.insert(page, Piece::Column(key), Arc::new(packed)),
            None => self.insert(page, Piece::Column(key), column),
        }
    }

    /// Whether to decode and cache a whole column for a read of a few rows. Once there is no room
    /// that is done seldom, so that columns which are often read still come in.
    pub fn admits_short_read(&self) -> bool {
        self.pieces.weight() < self.pieces.capacity() / 8 * 7
            || self
                .short_reads
                .fetch_add(1, Ordering::Relaxed)
                .is_multiple_of(SHORT_READS_PER_ADMISSION)
    }

    pub fn remove(&self, page: PageId, piece: Piece) {
        self.pieces.remove(&(page, piece));
    }

    pub fn delta(&self, key: &DeltaKey) -> Option<Arc<Delta>> {
        self.deltas.get(key).map(|entry| entry.value)
    }

    pub fn insert_delta(&self, key: DeltaKey, value: Arc<Delta>) {
        let bytes = value.heap_bytes() + key.heap_bytes();
        self.deltas.insert(key, Weighed { bytes, value });
    }

    pub fn clear(&self) {
        self.pieces.clear();
        self.deltas.clear();
    }

    pub fn bytes(&self) -> u64 {
        self.pieces.weight() + self.deltas.weight()
    }
}

#[cfg(test)]
mod tests {
    use super::PageCache;

    #[test]
    fn the_cache_is_halved_until_the_row_stores_have_drained() {
        let cache = PageCache::new(512 << 20);
        let capacities = [64, 65, 17, 16, 40].map(|row_store_mib| {
            cache.make_room(row_store_mib << 20);
            cache.pieces.capacity() >> 20
        });
        assert_eq!(capacities, [448, 224, 224, 448, 448]);
    }
}
