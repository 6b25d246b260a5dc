//! Flush and compaction: sync the files, then write the manifest, and only then let the log go.
//! Each replica does both on its own schedule.

use copra_replication::Fatal;

use super::{Manifest, Replica};
use crate::storage::{Compaction, RunChange};

const SMALL_PREWRITE_BYTES: usize = 256 << 10;

impl Replica {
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
        let (flush, ledger) = {
            let _applying = self.applying.lock();
            let mut state = self.state.lock();
            if state.retired || state.applied == durable.applied {
                return Ok(());
            }
            manifest.applied = state.applied;
            state.transactions.ledger.forget_rollbacks_below(manifest.safe_point);
            let ledger = state.transactions.ledger.clone();
            drop(state);
            (self.store.freeze(), ledger)
        };
        let (change, ledger) =
            self.context.env.blocking(move || (flush.write(), (&ledger).into())).await;
        manifest.ledger = ledger;
        self.replace_runs(durable, manifest, change.map_err(Fatal::new)?).await?;
        self.group.set_durable(durable.applied);
        Ok(())
    }

    /// Runs one compaction if one is due, and tells whether it did.
    pub async fn compact(&self, how: Compaction) -> Result<bool, Fatal> {
        let _compacting = self.compacting.lock().await;
        let safe_point = self.context.safe_point();
        let Some(compaction) = self.store.plan_compaction(safe_point, how) else {
            return Ok(false);
        };
        let change = self.context.env.blocking(|| compaction.write()).await.map_err(Fatal::new)?;

        let mut durable = self.durable.lock().await;
        if self.state.lock().retired {
            return Ok(false);
        }
        let mut manifest = durable.clone();
        manifest.safe_point = manifest.safe_point.max(safe_point);
        self.replace_runs(&mut durable, manifest, change).await?;
        Ok(true)
    }

    /// Must not be cancelled: the store and `durable` would fall behind sled.
    async fn replace_runs(
        &self,
        durable: &mut Manifest,
        mut manifest: Manifest,
        mut change: RunChange,
    ) -> Result<(), Fatal> {
        manifest.runs = self.store.prepare(&mut change);
        Manifest::save_all(&self.context, &[&manifest]).await?;
        self.store.install(change);
        *durable = manifest;
        self.context.flushed.notify_waiters();
        Ok(())
    }

    /// Whether a flush now would copy much prewritten data into sled. That data is about to be
    /// committed or dropped, so a flush that can wait should.
    pub fn has_large_prewrites(&self) -> bool {
        self.state.lock().transactions.ledger.is_larger_than(SMALL_PREWRITE_BYTES)
    }
}
