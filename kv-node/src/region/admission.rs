//! Whether the leader takes a new write, and how soon.
//!
//! A write is delayed more and more as flush or compaction falls behind, and at the limit it is sent
//! away to try again. Commits and rollbacks never come this way: they free locks that others wait for.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use copra_proto::kv::{Op, Prewrite, Reason};
use tokio::time::{Instant, sleep, timeout};

use super::Replica;

/// The share of the row stores' budget from which writes are delayed. Flushing starts at half.
const SLOW_ROW_STORE_SHARE: f64 = 0.75;
/// Writes are delayed when this many runs wait to be merged into one, and refused at the second.
const SLOW_BACKLOG_RUNS: usize = 32;
const MAX_BACKLOG_RUNS: usize = 96;
/// Just under the limit a write waits this long, and as long again for each `DELAY_BYTES` of it.
const DELAY: Duration = Duration::from_millis(50);
const DELAY_BYTES: f64 = 512.0 * 1024.0;
/// No write is held for longer in one try.
const MAX_WAIT: Duration = Duration::from_secs(1);

/// How far `value` is on the way from `slow` to `limit`.
fn between(value: f64, slow: f64, limit: f64) -> f64 {
    ((value - slow) / (limit - slow)).max(0.0)
}

impl Replica {
    pub(super) async fn admit(&self, writes: &Prewrite) -> Result<(), Reason> {
        self.check_keys(writes.mutations.iter().map(|mutation| &mutation.key))?;
        if writes.mutations.is_empty() {
            return Err(Reason::Failed("a write has no keys".into()));
        }
        let disk = &self.context.disk;
        // The catalog has no schema version, and dropping a table writes to it.
        let makes_room = || {
            writes.schemas.is_empty()
                || writes.mutations.iter().all(|m| m.op() != Op::Put && m.op() != Op::Merge)
        };
        let fits = disk.takes_writes() || (disk.takes_entries() && makes_room());
        if !fits {
            self.context.counters.refused_disk_full.fetch_add(1, Relaxed);
            let full = format!("the disk of KV node {} is full", self.context.node);
            return Err(self.local_fault(full));
        }
        match self.pressure() {
            0.0 => Ok(()),
            pressure => Box::pin(self.hold_back(writes, pressure)).await,
        }
    }

    async fn hold_back(&self, writes: &Prewrite, pressure: f64) -> Result<(), Reason> {
        let (context, started) = (&self.context, Instant::now());
        let room = async {
            loop {
                let progress = context.flushed.notified();
                context.flush_wanted.notify_one();
                if self.pressure() <= 1.0 {
                    return;
                }
                progress.await;
            }
        };
        let mut delay = Duration::ZERO;
        if pressure <= 1.0 {
            let bytes: usize = writes.mutations.iter().map(|m| m.key.len() + m.value.len()).sum();
            let scale = pressure * pressure * (1.0 + bytes as f64 / DELAY_BYTES);
            delay = DELAY.mul_f64(scale).min(MAX_WAIT);
            sleep(delay).await;
        }
        let admitted = timeout(MAX_WAIT - delay, room).await;
        context.counters.write_delays.record(started.elapsed());
        // Memory also comes free without a flush, as when a replica is deleted.
        if admitted.is_ok() || self.pressure() <= 1.0 {
            return Ok(());
        }
        context.counters.refused_behind.fetch_add(1, Relaxed);
        let work = if self.flush_pressure() > 1.0 { "flush" } else { "compact" };
        Err(Reason::Busy(format!("KV node {} cannot {work} fast enough", context.node)))
    }

    /// Zero while both keep up, and over one when writes must stop.
    fn pressure(&self) -> f64 {
        self.flush_pressure().max(self.compaction_pressure())
    }

    fn flush_pressure(&self) -> f64 {
        let (used, budget) =
            (self.context.storage.row_store_bytes(), self.context.config.row_store_bytes);
        between(used as f64 / budget.max(1) as f64, SLOW_ROW_STORE_SHARE, 1.0)
    }

    fn compaction_pressure(&self) -> f64 {
        // On a full disk compaction waits for the very writes that make room.
        if !self.context.disk.takes_compactions() {
            return 0.0;
        }
        let runs = self.compaction_backlog() as f64;
        between(runs, SLOW_BACKLOG_RUNS as f64, MAX_BACKLOG_RUNS as f64)
    }

    /// As of the last flush or compaction.
    pub fn compaction_backlog(&self) -> usize {
        self.backlog_runs.load(Relaxed)
    }

    pub(super) fn count_backlog(&self) {
        let backlogs = self.stores().into_iter().map(|(_, store)| store.compaction_backlog());
        self.backlog_runs.store(backlogs.max().unwrap_or(0), Relaxed);
    }
}
