//! A large transaction in one region: the leader's checks, and applying what they let through.
//!
//! Whatever moves or removes provisional *runs* holds the manifest's lock until a manifest says so,
//! or leaves a flush owing. Otherwise a compaction could record the runs as they are now beside the
//! ledger as it was.

use std::sync::Arc;

use copra_proto::ids::Timestamp;
use copra_proto::kv::{Prewrite, Reason, Seal, Stage, Undo};
use copra_proto::metadata::Empty;
use copra_replication::Fatal;

use super::command::Action;
use super::latch::Latch;
use super::{Replica, State};
use crate::txn::{Staged, StagedHeader, validate_step};

impl Replica {
    /// Repeating a step stages only the keys that it has not staged yet.
    pub async fn stage(self: &Arc<Self>, Stage { writes, step }: Stage) -> Result<Empty, Reason> {
        self.admit(&writes).await?;
        let writes = Arc::new(writes);
        let latch = self.latch(writes.start_ts, Some(&writes)).await?;
        check_step(&latch, step)?;
        let (view, last_commit) = (latch.view.clone(), latch.last_commit);
        let (staged, keys) =
            (latch.staged.as_ref().map(|s| s.store.view()), writes.mutations.len());
        let check = move || validate_step(&view, last_commit, staged.as_ref(), step, writes);
        let writes = self.sized_for(keys, check).await?;
        if !writes.mutations.is_empty() {
            latch.propose(Action::Stage(step), Some(&writes)).await?;
        }
        Ok(Empty {})
    }

    pub async fn undo(self: &Arc<Self>, undo: Undo) -> Result<Empty, Reason> {
        let latch = self.latch(undo.start_ts, None).await?;
        check_step(&latch, undo.step)?;
        latch.propose(Action::Undo(undo), None).await.map(|()| Empty {})
    }

    pub async fn seal(self: &Arc<Self>, seal: Seal) -> Result<Empty, Reason> {
        let latch = self.latch(seal.start_ts, None).await?;
        latch.check_open()?;
        if latch.staged.as_ref().is_some_and(|staged| !staged.header.sealed) {
            latch.propose(Action::Seal(seal), None).await?;
        }
        Ok(Empty {})
    }

    /// The transaction's staged state, which begins with `header` if there is none.
    fn staged_mut<'s>(&self, state: &'s mut State, header: StagedHeader) -> &'s mut Staged {
        state.transactions.staged.entry(header.start_ts).or_insert_with(|| {
            let store = self.context.storage.open_region(self.region.range.clone(), &[]);
            Staged { header, store: Arc::new(store.expect("it has no runs to read")) }
        })
    }

    /// Gives the store that the step's versions go into.
    pub(super) fn begin_step(&self, state: &mut State, step: u32, writes: &Prewrite) -> Staged {
        let header = StagedHeader::new(writes.start_ts, writes.owner, &writes.primary);
        let staged = self.staged_mut(state, header);
        staged.header.note_step(step, &writes.mutations);
        staged.clone()
    }

    pub(super) async fn apply_undo(&self, index: u64, undo: Undo) -> Result<(), Fatal> {
        while let Err(cause) = self.try_undo(index, undo.clone()).await {
            self.pause_applying(index, cause).await?;
        }
        Ok(())
    }

    async fn try_undo(&self, index: u64, undo: Undo) -> Result<(), Fatal> {
        let Undo { start_ts, owner, primary, keep, step } = undo;
        let mut header = StagedHeader::new(start_ts, owner, &primary);
        let known = self.state.lock().transactions.staged.get(&start_ts).cloned();
        let finish = |header: StagedHeader| {
            let _applying = self.applying.lock();
            let mut state = self.state.lock();
            state.applied = index;
            let staged = self.staged_mut(&mut state, header);
            staged.header.step = step;
            staged.header.last_written = staged.header.last_written.min(keep);
            self.wake(&state);
        };
        let Some(staged) = known.filter(|staged| staged.header.last_written > keep) else {
            finish(header);
            return Ok(());
        };

        let _compacting = self.compacting.lock().await;
        let mut durable = self.durable.lock().await;
        self.flush_holding(&mut durable).await?;
        let rewrite = staged.store.plan_undo(Timestamp(keep.into()));
        let change = self.context.env.blocking(|| rewrite.write()).await.map_err(Fatal::new)?;
        header = StagedHeader { step, last_written: keep, ..staged.header };
        let mut manifest = durable.clone();
        manifest.applied = index;
        for stored in manifest.staged.iter_mut().filter(|s| s.header.start_ts == start_ts) {
            stored.header = header.clone();
        }
        self.replace_runs(&mut durable, manifest, vec![(Some(start_ts), staged.store, change)])
            .await?;
        finish(header);
        Ok(())
    }

    /// Commits what the transaction has staged, or without a timestamp drops it.
    pub(super) async fn end_staged(
        self: &Arc<Self>,
        index: u64,
        start_ts: Timestamp,
        commit_ts: Option<Timestamp>,
    ) {
        let _durable = self.durable.lock().await;
        let had_runs = {
            let _applying = self.applying.lock();
            let mut state = self.state.lock();
            state.applied = index;
            let transactions = &mut state.transactions;
            let Some(Staged { header, store }) = transactions.staged.remove(&start_ts) else {
                return;
            };
            let had_runs = !store.runs().is_empty();
            match commit_ts {
                Some(commit_ts) => {
                    self.store.adopt(&store, Timestamp(commit_ts.0 - u64::from(header.step)));
                    transactions.ledger.commit_large(start_ts, commit_ts);
                }
                None => transactions.ledger.roll_back(start_ts),
            }
            self.end_transaction(&mut state, start_ts);
            state.ended.extend(had_runs.then_some(store));
            had_runs
        };
        if had_runs {
            // Readers wait for the entry to be applied, and need not wait for this.
            let replica = self.clone();
            self.context.spawn(async move { replica.flush_or_warn().await });
        }
    }
}

fn check_step(latch: &Latch, step: u32) -> Result<(), Reason> {
    latch.check_open()?;
    if latch.staged.as_ref().is_some_and(|staged| staged.header.step > step) {
        return Err(Reason::Failed(format!("step {step} of a transaction came after a later one")));
    }
    Ok(())
}
