//! Keeps a process's resident memory close to what it uses.

use std::cell::Cell;
use std::time::{Duration, Instant};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const COLLECT_INTERVAL: Duration = Duration::from_secs(2);

/// For a thread that is about to sleep. The allocator gives freed memory back to the system only
/// in the course of many further allocations, which an idle server does not make.
pub fn collect_now_and_then() {
    thread_local!(static LAST: Cell<Instant> = Cell::new(Instant::now()));
    if LAST.get().elapsed() >= COLLECT_INTERVAL {
        LAST.set(Instant::now());
        mimalloc::collect(false);
    }
}
