//! What a node stops doing as its disk fills. Nothing moves without the Raft log, so a
//! reserve is kept free, and given up in this order:
//!
//! | Free space under | Stops |
//! |---|---|
//! | the reserve | writes to tables, and new replicas; deletes and schema changes go on |
//! | half of it | compaction |
//! | a quarter | every write, and following other leaders |
//! | an eighth | any run that is being written; its file is removed, and the work is tried again |

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

/// More than a node writes in a millisecond.
const BYTES_PER_MILLISECOND: u64 = 1 << 20;
/// The log and the manifests stop at half of this, however small the reserve is.
const MIN_LAST_BYTES: u64 = 16 << 20;

pub(crate) struct Disk {
    reserve_bytes: u64,
    free_bytes: AtomicU64,
}

impl Disk {
    pub fn new(reserve_bytes: u64) -> Self {
        Self { reserve_bytes, free_bytes: AtomicU64::new(u64::MAX) }
    }

    pub fn note(&self, free_bytes: u64) {
        let took_writes = self.takes_writes();
        self.free_bytes.store(free_bytes, Relaxed);
        match (took_writes, self.takes_writes()) {
            (true, false) => tracing::error!(free_bytes, "the disk is full, so writes are refused"),
            (false, true) => tracing::info!(free_bytes, "the disk has room again"),
            _ => {}
        }
    }

    /// Before the room that is left can have been used up.
    pub fn next_look(&self) -> Duration {
        Duration::from_millis((self.free_bytes() / 2 / BYTES_PER_MILLISECOND).clamp(20, 1000))
    }

    pub fn free_bytes(&self) -> u64 {
        self.free_bytes.load(Relaxed)
    }

    pub fn takes_writes(&self) -> bool {
        self.free_bytes() >= self.reserve_bytes
    }

    pub fn takes_compactions(&self) -> bool {
        self.free_bytes() >= self.reserve_bytes / 2
    }

    /// What is left to the log and the manifests alone.
    pub fn last_bytes(&self) -> u64 {
        (self.reserve_bytes / 8).max(MIN_LAST_BYTES)
    }

    pub fn takes_entries(&self) -> bool {
        self.free_bytes() >= self.reserve_bytes / 4
    }
}
