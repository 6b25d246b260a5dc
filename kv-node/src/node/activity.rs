//! Notices that a node has nothing to do, so that it spends less time and memory on its regions.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::Context;

/// Once no entry has been applied for this long, the regions are looked over only this often.
const QUIET: Duration = Duration::from_secs(2);
const IDLE: Duration = Duration::from_secs(60);
/// Even an idle SQL node reads its catalog a few times a second.
const MAX_IDLE_CALLS: u64 = 20 * IDLE.as_secs();
const IDLE_CHECK_INTERVAL: Duration = Duration::from_secs(5);

/// Counts since the node started.
#[derive(Default)]
pub(crate) struct Activity {
    entries: AtomicU64,
    cop_tasks: AtomicU64,
    calls: AtomicU64,
}

impl Activity {
    pub fn note_entry(&self) {
        self.entries.fetch_add(1, Relaxed);
    }

    pub fn note_cop_task(&self) {
        self.cop_tasks.fetch_add(1, Relaxed);
    }

    pub fn note_call(&self) {
        self.calls.fetch_add(1, Relaxed);
    }
}

/// The pauses of a loop that looks over every region.
pub(super) struct Pace {
    interval: Duration,
    entries: u64,
    changed: Instant,
}

impl Pace {
    pub fn new(interval: Duration) -> Self {
        Self { interval, entries: 0, changed: Instant::now() }
    }

    /// Waits for one interval, or on a quiet node until it is written to or a while has passed.
    pub async fn pause(&mut self, context: &Context) {
        let started = Instant::now();
        loop {
            sleep(self.interval).await;
            let entries = context.activity.entries.load(Relaxed);
            if std::mem::replace(&mut self.entries, entries) != entries {
                self.changed = Instant::now();
            }
            if self.changed.elapsed() < QUIET || started.elapsed() >= QUIET {
                return;
            }
        }
    }
}

/// Empties the page cache, once, when the node has had no writes or scans and few reads for a while.
pub(super) async fn release_cache_when_idle(context: Arc<Context>) {
    let Activity { entries, cop_tasks, calls } = &context.activity;
    let counts = || (entries.load(Relaxed) + cop_tasks.load(Relaxed), calls.load(Relaxed));
    let (mut before, mut since, mut released) = (counts(), Instant::now(), false);
    loop {
        sleep(IDLE_CHECK_INTERVAL).await;
        let now = counts();
        let is_busy = now.0 != before.0 || now.1 > before.1 + MAX_IDLE_CALLS;
        if !is_busy && since.elapsed() < IDLE {
            continue;
        }
        if !is_busy && !released {
            let storage = context.storage.clone();
            context.env.blocking(move || storage.empty_cache()).await;
        }
        (before, since, released) = (now, Instant::now(), !is_busy);
    }
}
