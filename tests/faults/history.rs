//! What clients did to single keys, and when.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use parking_lot::Mutex;
use rand::Rng;
use rand_chacha::ChaCha8Rng;

/// The keys in use lie this far apart, so that each is in a region of its own.
pub const LANE_WIDTH: u64 = 1_000_000;
pub const LANES: u64 = 3;
/// A key is then left for good, which bounds the work of checking it.
const PICKS_PER_KEY: u64 = 100;
/// When an operation of unknown outcome ends: it may take effect at any later time.
pub const NEVER: u64 = i64::MAX as u64;

#[derive(Clone, Debug)]
pub struct Event<T> {
    pub began: u64,
    pub ended: u64,
    pub op: T,
}

pub struct History<T> {
    events: Mutex<BTreeMap<u64, Vec<Event<T>>>>,
    clock: AtomicU64,
    picks: AtomicU64,
}

impl<T> Default for History<T> {
    fn default() -> Self {
        Self { events: Mutex::default(), clock: AtomicU64::new(0), picks: AtomicU64::new(0) }
    }
}

impl<T: Clone> History<T> {
    /// Above zero, and above every earlier reading.
    pub fn now(&self) -> u64 {
        self.clock.fetch_add(1, SeqCst) + 1
    }

    /// One of the keys that are in use.
    pub fn pick(&self, random: &mut ChaCha8Rng) -> u64 {
        let generation = self.picks.fetch_add(1, SeqCst) / (PICKS_PER_KEY * LANES);
        random.random_range(0..LANES) * LANE_WIDTH + generation
    }

    pub fn record(&self, key: u64, began: u64, ended: u64, op: T) {
        self.events.lock().entry(key).or_default().push(Event { began, ended, op });
    }

    /// The answer for the newest event of `key` that has one, after skipping some.
    pub fn recent<U>(&self, key: u64, skip: usize, find: impl Fn(&T) -> Option<U>) -> Option<U> {
        self.events.lock().get(&key)?.iter().rev().filter_map(|event| find(&event.op)).nth(skip)
    }

    pub fn by_key(&self) -> BTreeMap<u64, Vec<Event<T>>> {
        self.events.lock().clone()
    }

    pub fn count(&self, counts: impl Fn(&Event<T>) -> bool) -> usize {
        self.events.lock().values().flatten().filter(|event| counts(event)).count()
    }
}
