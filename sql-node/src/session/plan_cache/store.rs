//! A session's cache entries, within its own share of memory and its node's.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use foldhash::HashMap;

const MAX_SESSION_BYTES: usize = 2 << 20;
const MAX_NODE_BYTES: usize = 128 << 20;
/// One entry cannot push out all the others.
const MAX_ENTRY_BYTES: usize = MAX_SESSION_BYTES / 4;

/// The memory that the caches of a node's sessions hold together.
#[derive(Clone, Default)]
pub(crate) struct PlanMemory(Arc<AtomicUsize>);

pub(super) struct Store<T> {
    entries: HashMap<Box<[u8]>, Stored<T>>,
    bytes: usize,
    node: PlanMemory,
    uses: u64,
}

struct Stored<T> {
    entry: T,
    bytes: usize,
    last_use: u64,
}

impl<T> Store<T> {
    pub fn new(node: PlanMemory) -> Self {
        Self { entries: HashMap::default(), bytes: 0, node, uses: 0 }
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn get(&mut self, key: &[u8]) -> Option<&mut T> {
        let stored = self.entries.get_mut(key)?;
        self.uses += 1;
        stored.last_use = self.uses;
        Some(&mut stored.entry)
    }

    /// Adds or replaces an entry that holds `held_bytes` elsewhere. One that does not fit is dropped.
    pub fn put(&mut self, key: &[u8], entry: T, held_bytes: usize) {
        // A hash table may be three times as large as its entries.
        let bytes = held_bytes + key.len() + 3 * size_of::<(Box<[u8]>, Stored<T>)>();
        if bytes > MAX_ENTRY_BYTES {
            return;
        }
        if let Some(old) = self.entries.remove(key) {
            self.release(old.bytes);
        }
        while !self.reserve(bytes) {
            if self.entries.is_empty() {
                return;
            }
            self.evict_older_half();
        }
        self.uses += 1;
        self.entries.insert(key.into(), Stored { entry, bytes, last_use: self.uses });
    }

    pub fn clear(&mut self) {
        if self.bytes > 0 {
            self.entries = HashMap::default();
            self.release(self.bytes);
        }
    }

    fn reserve(&mut self, bytes: usize) -> bool {
        let grown = |held: usize| Some(held + bytes).filter(|total| *total <= MAX_NODE_BYTES);
        let fits = self.bytes + bytes <= MAX_SESSION_BYTES
            && self.node.0.fetch_update(Ordering::Relaxed, Ordering::Relaxed, grown).is_ok();
        self.bytes += if fits { bytes } else { 0 };
        fits
    }

    fn release(&mut self, bytes: usize) {
        self.bytes -= bytes;
        self.node.0.fetch_sub(bytes, Ordering::Relaxed);
    }

    /// Half at a time, so that a use has only to write one number.
    fn evict_older_half(&mut self) {
        let mut uses: Vec<u64> = self.entries.values().map(|stored| stored.last_use).collect();
        let middle = (uses.len() - 1) / 2;
        let (median, mut freed) = (*uses.select_nth_unstable(middle).1, 0);
        self.entries.retain(|_, stored| {
            freed += if stored.last_use > median { 0 } else { stored.bytes };
            stored.last_use > median
        });
        self.entries.shrink_to_fit();
        self.release(freed);
    }
}

impl<T> Drop for Store<T> {
    fn drop(&mut self) {
        self.clear();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_session_keeps_what_it_uses() {
        let mut store = Store::new(PlanMemory::default());
        store.put(b"hot", (), 1000);
        for number in 0..10_000_u32 {
            store.put(&number.to_le_bytes(), (), 1000);
            assert!(store.get(b"hot").is_some() && store.bytes() <= MAX_SESSION_BYTES);
        }
        assert!(store.get(&0_u32.to_le_bytes()).is_none());
        store.put(b"huge", (), MAX_ENTRY_BYTES);
        assert!(store.get(b"huge").is_none() && store.get(b"hot").is_some());
    }

    #[test]
    fn sessions_share_the_memory_of_their_node_and_give_it_back() {
        let node = PlanMemory::default();
        let held = || node.0.load(Ordering::Relaxed);
        let mut stores: Vec<_> = (0..200).map(|_| Store::new(node.clone())).collect();
        for store in &mut stores {
            (0..4).for_each(|key| store.put(&[key], (), MAX_ENTRY_BYTES / 2));
        }
        assert_eq!(held(), stores.iter().map(Store::bytes).sum::<usize>());
        assert!((MAX_NODE_BYTES - MAX_ENTRY_BYTES..=MAX_NODE_BYTES).contains(&held()));
        drop(stores);
        assert_eq!(held(), 0);
    }
}
