//! Background work: flushing, compacting, splitting by size, and dropping orphaned row locks.
//! Each is a loop of its own, so that a long compaction never delays a flush.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use copra_proto::coordinator::ReportWait;
use copra_proto::ids::RegionId;
use copra_proto::kv::Unlock;
use tokio::time::{Instant, sleep, timeout};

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

pub(super) fn start(replicas: &Arc<Replicas>) {
    let context = &replicas.context;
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
    loop {
        let _ = timeout(FLUSH_CHECK_INTERVAL, context.flush_wanted.notified()).await;
        let sized = replicas.all().into_iter().map(|replica| (replica.row_store_bytes(), replica));
        let mut unflushed: Vec<_> = sized.filter(|(bytes, _)| *bytes > 0).collect();
        unflushed.sort_by_key(|(bytes, _)| Reverse(*bytes));
        for (bytes, replica) in unflushed {
            let since = *unflushed_since.entry(replica.region.id).or_insert_with(Instant::now);
            let pressed = context.storage.row_store_bytes() > context.config.row_store_bytes / 2;
            let due = bytes > context.config.region_bytes / 2
                || since.elapsed() > MAX_ROW_STORE_AGE
                || (since.elapsed() > MIN_ROW_STORE_AGE
                    && replica.store.wants_flush(replica.safe_point()));
            if pressed || (due && !replica.has_large_prewrites()) {
                replica.flush_or_warn().await;
                unflushed_since.remove(&replica.region.id);
            }
        }
    }
}

async fn compact(replicas: Arc<Replicas>) {
    loop {
        let mut worked = false;
        for replica in replicas.all() {
            if let Err(error) = replica.discard_dropped().await {
                tracing::warn!("region {} could not drop a range: {error}", replica.region.id);
            }
            if !replicas.context.disk.takes_compactions() || replica.is_damaged() {
                continue;
            }
            match replica.compact(Compaction::AsNeeded).await {
                Ok(compacted) => worked |= compacted,
                Err(error) => {
                    tracing::warn!("region {} could not compact: {error}", replica.region.id)
                }
            }
        }
        if !worked {
            sleep(COMPACTION_CHECK_INTERVAL).await;
        }
    }
}

/// Cuts a region that has outgrown the limit into pieces of half that size.
async fn split(replicas: Arc<Replicas>) {
    let limit = replicas.context.config.region_bytes;
    let mut found_small_at = BTreeMap::<RegionId, u64>::new();
    loop {
        sleep(SPLIT_CHECK_INTERVAL).await;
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
