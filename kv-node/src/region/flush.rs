//! Flush and compaction: sync the files, then write the manifest, and only then let the log go.
//! Each replica does both on its own schedule, to its store and to those of large transactions.

use std::sync::Arc;
use std::time::Duration;

use copra_proto::ids::Timestamp;
use copra_replication::Fatal;
use tokio::time::{Instant, sleep, timeout};

use super::{Manifest, Replica};
use crate::storage::{Compaction, RegionStore, Rewrite, RunChange, StorageError};
use crate::txn::StoredStaged;

const SMALL_PREWRITE_BYTES: usize = 256 << 10;
const RETRY_PAUSE: Duration = Duration::from_secs(1);

/// A store, with the start timestamp of its transaction unless it is the region's own.
pub(super) type Store = (Option<Timestamp>, Arc<RegionStore>);

impl Replica {
    /// The region's own first.
    pub(super) fn stores(&self) -> Vec<Store> {
        let state = self.state.lock();
        let staged = state.transactions.staged.iter().map(|(ts, s)| (Some(*ts), s.store.clone()));
        std::iter::once((None, self.store.clone())).chain(staged).collect()
    }

    pub fn row_store_bytes(&self) -> u64 {
        self.stores().iter().map(|(_, store)| store.row_store_bytes()).sum()
    }

    /// Whether a large transaction has ended since the manifest listed its runs.
    pub fn owes_flush(&self) -> bool {
        !self.state.lock().ended.is_empty()
    }

    /// Gives up every file. Call once no durable manifest describes this replica.
    pub(super) fn destroy_stores(&self) {
        self.stores().iter().for_each(|(_, store)| store.destroy());
        self.destroy_ended();
    }

    fn destroy_ended(&self) {
        let ended = std::mem::take(&mut self.state.lock().ended);
        ended.iter().for_each(|store| store.destroy());
    }

    /// Entry `index` needs a run written, and that has failed, most likely on a full disk. Waits
    /// for the next try, or hands the cause back if the node or the replica has ended.
    pub(super) async fn pause_applying(&self, index: u64, cause: Fatal) -> Result<(), Fatal> {
        let has_log = self.group.status().await.is_some_and(|status| status.last >= index);
        if !has_log || self.context.ended.is_cancelled() {
            return Err(cause);
        }
        tracing::warn!("region {} cannot apply entry {index} yet: {cause}", self.region.id);
        // The usual hand-over goes through the log, which is stuck. This one loses the row locks.
        let successors: Vec<_> = self.successors().iter().map(|peer| peer.id).collect();
        let _ = timeout(RETRY_PAUSE, self.group.hand_over(&successors)).await;
        sleep(RETRY_PAUSE).await;
        Ok(())
    }

    /// Makes everything that has been applied durable without the log.
    pub async fn flush(&self) -> Result<(), Fatal> {
        self.flush_holding(&mut *self.durable.lock().await).await
    }

    /// For a flush that nobody waits for. The row store stays, and a later flush takes it.
    pub async fn flush_or_warn(&self) {
        if let Err(error) = self.flush().await {
            tracing::warn!("region {} could not flush: {error}", self.region.id);
        }
    }

    pub(super) async fn flush_holding(&self, durable: &mut Manifest) -> Result<(), Fatal> {
        let mut manifest = Manifest::empty(self.region.clone());
        manifest.safe_point = self.context.safe_point();
        let (flushes, ledger) = {
            let _applying = self.applying.lock();
            let mut state = self.state.lock();
            if state.retired || state.applied == durable.applied {
                return Ok(());
            }
            manifest.applied = state.applied;
            state.transactions.ledger.forget_marks_below(manifest.safe_point);
            let ledger = state.transactions.ledger.clone();
            let headers = state.transactions.staged.values().map(|staged| staged.header.clone());
            manifest.staged = headers.map(|header| StoredStaged { header, runs: vec![] }).collect();
            drop(state);
            let freeze = |(owner, store): Store| (store.freeze(), owner, store);
            (self.stores().into_iter().map(freeze).collect::<Vec<_>>(), ledger)
        };
        let started = Instant::now();
        let write = move || {
            let changes =
                flushes.into_iter().map(|(flush, owner, store)| Ok((owner, store, flush.write()?)));
            (changes.collect::<Result<Vec<_>, StorageError>>(), (&ledger).into())
        };
        let (changes, ledger) = self.context.env.upkeep(write).await;
        manifest.ledger = ledger;
        self.replace_runs(durable, manifest, changes.map_err(Fatal::new)?).await?;
        self.context.counters.flushes.record(started.elapsed());
        self.group.set_durable(durable.applied);
        self.destroy_ended();
        Ok(())
    }

    /// Runs one compaction of each store that is due for one, and tells whether any was.
    pub async fn compact(&self, how: Compaction) -> Result<bool, Fatal> {
        let mut compacted = false;
        for store in self.stores() {
            let plan = |store: &RegionStore, safe_point| store.plan_compaction(safe_point, how);
            compacted |= self.rewrite(store, plan).await?;
        }
        if !compacted && self.compaction_backlog() > 0 {
            self.count_backlog();
        }
        Ok(compacted)
    }

    /// The node's safe point, unless this replica has yet to learn what became of an older write.
    pub fn safe_point(&self) -> Timestamp {
        let published = self.context.safe_point();
        let oldest = self.state.lock().transactions.oldest_holder();
        oldest.map_or(published, |holder| holder.start_ts.min(published))
    }

    /// Carries out what `plan` makes of the store and its safe point, and tells whether it did.
    pub(super) async fn rewrite(
        &self,
        (owner, store): Store,
        plan: impl FnOnce(&RegionStore, Timestamp) -> Option<Rewrite>,
    ) -> Result<bool, Fatal> {
        let _compacting = self.compacting.lock().await;
        // A savepoint may go back to any step.
        let safe_point = if owner.is_some() { Timestamp::ZERO } else { self.safe_point() };
        let Some(rewrite) = plan(&store, safe_point) else { return Ok(false) };
        let started = Instant::now();
        let change = self.context.env.upkeep(|| rewrite.write()).await.map_err(Fatal::new)?;
        self.context.counters.compactions.record(started.elapsed());

        let mut durable = self.durable.lock().await;
        let is_gone = {
            let state = self.state.lock();
            state.retired || owner.is_some_and(|ts| !state.transactions.staged.contains_key(&ts))
        };
        if is_gone {
            return Ok(false);
        }
        if self.owes_flush() {
            self.flush_holding(&mut durable).await?;
        }
        let mut manifest = durable.clone();
        manifest.safe_point = manifest.safe_point.max(safe_point);
        self.replace_runs(&mut durable, manifest, vec![(owner, store, change)]).await?;
        Ok(true)
    }

    /// Must not be cancelled: the stores and `durable` would fall behind sled.
    pub(super) async fn replace_runs(
        &self,
        durable: &mut Manifest,
        mut manifest: Manifest,
        mut changes: Vec<(Option<Timestamp>, Arc<RegionStore>, RunChange)>,
    ) -> Result<(), Fatal> {
        for (owner, store, change) in &mut changes {
            let listed = match *owner {
                None => &mut manifest.runs,
                Some(start_ts) => {
                    let mut staged = manifest.staged.iter_mut();
                    let stored = staged.find(|stored| stored.header.start_ts == start_ts);
                    &mut stored.expect("a store with runs is in the manifest").runs
                }
            };
            *listed = store.prepare(change);
        }
        Manifest::save_all(&self.context, &[&manifest]).await?;
        for (_, store, change) in changes {
            store.install(change);
        }
        *durable = manifest;
        self.count_backlog();
        self.context.flushed.notify_waiters();
        Ok(())
    }

    /// Whether a flush now would copy much prewritten data into sled. That data is about to be
    /// committed or dropped, so a flush that can wait should.
    pub fn has_large_prewrites(&self) -> bool {
        self.state.lock().transactions.ledger.is_larger_than(SMALL_PREWRITE_BYTES)
    }
}
