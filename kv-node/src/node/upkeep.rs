//! Background work: flushing, compacting, splitting by size, scrubbing, and dropping orphaned row locks.
//! Each is a loop of its own, so that a long compaction never delays a flush.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use copra_proto::coordinator::ReportWait;
use copra_proto::ids::RegionId;
use copra_proto::kv::Unlock;
use copra_replication::Fatal;
use tokio::time::{Instant, sleep};

use super::activity::{self, Pace};
use super::scrub;
use crate::region::{Replica, Replicas};
use crate::storage::Compaction;

const FLUSH_CHECK_INTERVAL: Duration = Duration::from_millis(100);
const COMPACTION_CHECK_INTERVAL: Duration = Duration::from_millis(500);
const SPLIT_CHECK_INTERVAL: Duration = Duration::from_millis(200);
const LOCK_SWEEP_INTERVAL: Duration = Duration::from_secs(2);
/// Speeding reads up is worth a flush at most this often.
const MIN_ROW_STORE_AGE: Duration = Duration::from_millis(250);
/// A row store is flushed at this age, which bounds what a restart replays.
const MAX_ROW_STORE_AGE: Duration = Duration::from_secs(60);
/// How long a region is left alone after it has failed, most likely on a full disk.
const FLUSH_RETRY_PAUSE: Duration = Duration::from_secs(1);
const COMPACTION_RETRY_PAUSE: Duration = Duration::from_secs(5);

/// The regions for which one kind of work has just failed, and when to try it again.
#[derive(Default)]
struct Setbacks(BTreeMap<RegionId, Instant>);

impl Setbacks {
    fn note(&mut self, replica: &Replica, work: &str, error: &Fatal, pause: Duration) {
        tracing::warn!("region {} could not {work}: {error}", replica.region.id);
        self.0.insert(replica.region.id, Instant::now() + pause);
    }

    fn holds_back(&mut self, replica: &Replica) -> bool {
        self.0.retain(|_, until| Instant::now() < *until);
        self.0.contains_key(&replica.region.id)
    }
}

pub(super) fn start(replicas: &Arc<Replicas>) {
    let context = &replicas.context;
    context.storage.keep_free(context.disk.last_bytes());
    context.spawn(scrub::run(context.clone()));
    context.spawn(activity::release_cache_when_idle(context.clone()));
    context.spawn(flush(replicas.clone()));
    context.spawn(compact(replicas.clone()));
    context.spawn(split(replicas.clone()));
    context.spawn(sweep_row_locks(replicas.clone()));
}

/// Flushes the largest row stores once the node has used half of its budget, so that writes rarely
/// have to wait, and any that is old or half a region in size.
async fn flush(replicas: Arc<Replicas>) {
    let context = &replicas.context;
    let mut unflushed_since = BTreeMap::<RegionId, Instant>::new();
    let mut setbacks = Setbacks::default();
    let mut pace = Pace::new(FLUSH_CHECK_INTERVAL);
    loop {
        tokio::select! {
            biased;
            () = context.flush_wanted.notified() => {}
            () = pace.pause(context) => {}
        }
        let sized = replicas.all().into_iter().map(|replica| (replica.row_store_bytes(), replica));
        let mut unflushed: Vec<_> =
            sized.filter(|(bytes, replica)| *bytes > 0 || replica.owes_flush()).collect();
        unflushed.sort_by_key(|(bytes, _)| Reverse(*bytes));
        for (bytes, replica) in unflushed {
            let since = *unflushed_since.entry(replica.region.id).or_insert_with(Instant::now);
            let pressed = context.storage.row_store_bytes() > context.config.row_store_bytes / 2;
            let due = bytes > context.config.region_bytes / 2
                || since.elapsed() > MAX_ROW_STORE_AGE
                || (since.elapsed() > MIN_ROW_STORE_AGE
                    && replica.store.wants_flush(replica.safe_point()));
            let wanted = pressed || replica.owes_flush() || (due && !replica.has_large_prewrites());
            if wanted && !setbacks.holds_back(&replica) {
                match replica.flush().await {
                    Ok(()) => drop(unflushed_since.remove(&replica.region.id)),
                    Err(error) => setbacks.note(&replica, "flush", &error, FLUSH_RETRY_PAUSE),
                }
            }
        }
    }
}

async fn compact(replicas: Arc<Replicas>) {
    let mut setbacks = Setbacks::default();
    let mut pace = Pace::new(COMPACTION_CHECK_INTERVAL);
    loop {
        let mut worked = false;
        for replica in replicas.all() {
            if compact_once(&replicas, &replica, &mut setbacks).await {
                worked = true;
                // A region whose writes are about to be slowed down does not wait for its turn.
                let behind = replicas.all().into_iter().filter(|r| r.compaction_backlog() > 0);
                if let Some(furthest) = behind.max_by_key(|r| r.compaction_backlog()) {
                    compact_once(&replicas, &furthest, &mut setbacks).await;
                }
            }
        }
        if !worked {
            pace.pause(&replicas.context).await;
        }
    }
}

/// Tells whether it compacted anything.
async fn compact_once(replicas: &Replicas, replica: &Replica, setbacks: &mut Setbacks) -> bool {
    if setbacks.holds_back(replica) {
        return false;
    }
    let mut outcome = replica.discard_dropped().await.map(|()| false);
    if outcome.is_ok() && replicas.context.disk.takes_compactions() {
        outcome = replica.compact(Compaction::AsNeeded).await;
    }
    outcome.unwrap_or_else(|error| {
        setbacks.note(replica, "compact", &error, COMPACTION_RETRY_PAUSE);
        false
    })
}

/// Cuts a region that has outgrown the limit into pieces of half that size.
async fn split(replicas: Arc<Replicas>) {
    let limit = replicas.context.config.region_bytes;
    let mut found_small_at = BTreeMap::<RegionId, u64>::new();
    let mut pace = Pace::new(SPLIT_CHECK_INTERVAL);
    loop {
        pace.pause(&replicas.context).await;
        for replica in replicas.all() {
            let (id, applied) = (replica.region.id, replica.applied());
            if replica.group.leading_term().is_none() || found_small_at.get(&id) == Some(&applied) {
                continue;
            }
            let keys = replica.split_keys(limit);
            if keys.is_empty() {
                found_small_at.insert(id, applied);
            } else if let Err(refusal) = replica.split(keys).await {
                tracing::debug!("region {id} did not split: {refusal:?}");
            }
        }
    }
}

/// A dead client's row locks are dropped by whoever meets them. This frees the memory of the rest,
/// and the rows that `SKIP LOCKED` would go on skipping.
async fn sweep_row_locks(replicas: Arc<Replicas>) {
    loop {
        sleep(LOCK_SWEEP_INTERVAL).await;
        for replica in replicas.all() {
            drop_orphans(&replicas, &replica).await;
        }
    }
}

async fn drop_orphans(replicas: &Replicas, replica: &Replica) {
    let holders = replica.row_lock_holders();
    if holders.is_empty() || replica.group.leading_term().is_none() {
        return;
    }
    let question = ReportWait { waiter: None, holders };
    let Ok(verdict) = replicas.context.coordinator.call(question).await else { return };
    for dead in verdict.dead {
        if replica.unlock(Unlock { start_ts: dead.start_ts, keys: Vec::new() }).is_err() {
            return;
        }
    }
}
