//! The node's cache of decoded pages and merge results, under one byte budget.

use std::any::Any;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use quick_cache::Weighter;
use quick_cache::sync::Cache;

use super::cells::ColumnKey;
use super::delta::{Delta, DeltaKey};
use super::error::Result;
use super::part::PageId;

/// Which piece of a page.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Piece {
    Keys,
    Stamps,
    Origins,
    Bloom,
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
/// Only sizes the cache's bookkeeping.
const TYPICAL_ENTRY_BYTES: u64 = 32 << 10;
/// Deltas get one part in this many of the budget.
const DELTA_SHARE: u64 = 8;
/// The cache gives way to the row stores in steps of one part in this many, down to half.
const SHRINK_STEPS: u64 = 32;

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

pub(super) struct PageCache {
    pieces: ByteCache<(PageId, Piece), Arc<dyn Any + Send + Sync>>,
    deltas: ByteCache<DeltaKey, Arc<Delta>>,
    budget: u64,
    steps_shrunk: AtomicU64,
}

impl PageCache {
    pub fn new(bytes: u64) -> Self {
        let for_deltas = bytes / DELTA_SHARE;
        let (pieces, deltas) = (byte_cache(bytes - for_deltas), byte_cache(for_deltas));
        Self { pieces, deltas, budget: bytes, steps_shrunk: AtomicU64::new(0) }
    }

    /// Shrinks by what the row stores hold, so that a large write adds little to the node's memory.
    pub fn make_room(&self, row_store_bytes: u64) {
        let step_bytes = self.budget / SHRINK_STEPS;
        let steps = row_store_bytes.checked_div(step_bytes).unwrap_or(0).min(SHRINK_STEPS / 2);
        if self.steps_shrunk.load(Ordering::Relaxed) != steps {
            self.steps_shrunk.store(steps, Ordering::Relaxed);
            self.pieces.set_capacity(self.budget - self.budget / DELTA_SHARE - steps * step_bytes);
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

    pub fn bytes(&self) -> u64 {
        self.pieces.weight() + self.deltas.weight()
    }
}
