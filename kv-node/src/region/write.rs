//! The leader's side of each step that changes a transaction's fate: latch, check, propose.

use std::sync::Arc;
use std::time::Duration;

use copra_proto::ids::Timestamp;
use copra_proto::kv::{
    CheckStatus, Commit, Differing, Ingest, Ingested, Mode, Prewrite, Prewritten, Reason, Rollback,
    SchemaVersion, Status,
};
use copra_proto::metadata::Empty;

use super::command::Action;
use super::latch::Latch;
use super::read::READER_PATIENCE;
use super::wait::Look;
use super::{Replica, State};
use crate::txn::{Obstacle, Request, committed_at, validate};

impl Replica {
    /// Repeating a prewrite changes nothing, also once it has been committed.
    pub async fn prewrite(self: &Arc<Self>, prewrite: Prewrite) -> Result<Prewritten, Reason> {
        self.admit(&prewrite).await?;
        let prewrite = Arc::new(prewrite);
        let latch = match self.latch(prewrite.start_ts, Some(&prewrite)).await {
            Ok(latch) => latch,
            // Another transaction may have the keys because an earlier try committed them.
            Err(refusal) => {
                let (view, first) = (self.store.view(), &prewrite.mutations[0].key);
                let commit_ts = committed_at(&view, prewrite.start_ts, first)?.ok_or(refusal)?;
                return Ok(Prewritten { commit_ts: Some(commit_ts) });
            }
        };
        latch.check_open()?;
        let (view, last_commit, checked) =
            (latch.view.clone(), latch.last_commit, prewrite.clone());
        let check = move || validate(&view, last_commit, &checked);
        let mut commit_ts = self.sized_for(prewrite.mutations.len(), check).await?;
        match (commit_ts, prewrite.one_phase) {
            (Some(_), _) => {}
            (None, true) => commit_ts = Some(latch.commit_in_one_phase(&prewrite).await?),
            (None, false) => latch.propose(Action::Prewrite(Empty {}), Some(&prewrite)).await?,
        }
        Ok(Prewritten { commit_ts })
    }

    /// It never waits for a lock: with steady writers some key of a large batch always has one.
    pub async fn ingest(self: &Arc<Self>, ingest: Ingest) -> Result<Ingested, Reason> {
        let Ingest { writes, since } = ingest;
        self.admit(&writes).await?;
        let writes = Arc::new(writes);
        let Prewrite { start_ts, owner, .. } = *writes;
        let look = |state: &mut State, term: u64| {
            if state.transactions.latches.contains(start_ts) {
                return Ok(Look::Wait(Obstacle::Passing));
            }
            let request = Request { start_ts, owner, mode: Mode::Exclusive };
            let mut is_locked = vec![false; writes.mutations.len()];
            for conflict in state.transactions.conflicts(request, &writes.mutations)? {
                is_locked[conflict.index] = true;
            }
            let latch = Latch::take(self, state, term, start_ts, Some(writes.clone()));
            Ok(Look::Clear((latch, is_locked)))
        };
        let (latch, is_locked) = self.when_clear(Duration::ZERO, look).await?;
        self.context.check_history_kept(since)?;

        let view = latch.view.clone();
        let sort_out = move || -> Result<(Prewrite, Vec<Differing>), Reason> {
            let keys: Vec<_> = writes.mutations.iter().map(|put| &put.key).collect();
            let stored = view.get_many(&keys, Timestamp::MAX)?;
            let (mut fresh, mut differing) = (Prewrite { start_ts, ..Prewrite::default() }, vec![]);
            for ((put, stored), is_locked) in writes.mutations.iter().zip(stored).zip(is_locked) {
                if !is_locked && stored.value.is_none() && stored.commit_ts <= since {
                    fresh.mutations.push(put.clone());
                } else if stored.value.as_ref() != Some(&put.value) {
                    differing.push(Differing { key: put.key.clone(), value: stored.value });
                }
            }
            Ok((fresh, differing))
        };
        let (fresh, keys) = self.context.env.compute(sort_out).await?;
        if !fresh.mutations.is_empty() {
            latch.commit_in_one_phase(&fresh).await?;
        }
        Ok(Ingested { keys })
    }

    /// Only sent once every key is prewritten, so finding no prewrite and no mark means that this
    /// repeats a commit that succeeded.
    pub async fn commit(self: &Arc<Self>, commit: Commit) -> Result<Empty, Reason> {
        let latch = self.latch(commit.start_ts, None).await?;
        if latch.is_pending {
            latch.follow_earlier_merges().await?;
            latch.propose(Action::Commit(commit), None).await?;
        } else if latch.committed.is_none() {
            latch.check_open()?;
        }
        Ok(Empty {})
    }

    pub async fn roll_back(self: &Arc<Self>, rollback: Rollback) -> Result<Empty, Reason> {
        let latch = self.latch(rollback.start_ts, None).await?;
        if !latch.rolled_back {
            latch.propose(Action::Rollback(rollback), None).await?;
        }
        Ok(Empty {})
    }

    /// Answers "rolled back" only once a mark that says so is replicated.
    pub async fn check_status(self: &Arc<Self>, check: CheckStatus) -> Result<Status, Reason> {
        let CheckStatus { start_ts, primary, abort } = check;
        self.check_keys([&primary].into_iter())?;
        let latch = self.latch(start_ts, None).await?;
        // A large transaction's versions are below its commit timestamp, which only its mark has.
        let commit_ts = match latch.committed {
            None => committed_at(&latch.view, start_ts, &primary)?,
            marked => marked,
        };
        if commit_ts.is_some() {
            return Ok(Status { commit_ts, rolled_back: false, forgotten: false });
        }
        let forgotten = !latch.is_pending && self.context.check_history_kept(start_ts).is_err();
        let rolled_back = latch.rolled_back || abort;
        if abort && !latch.rolled_back {
            latch.propose(Action::Rollback(Rollback { start_ts }), None).await?;
        }
        Ok(Status { commit_ts: None, rolled_back, forgotten })
    }

    pub async fn fence(&self, schema: SchemaVersion) -> Result<Empty, Reason> {
        let term = self.confirm_leadership().await?;
        let standing = self.state_in(term)?.transactions.ledger.fence_of(schema.table);
        if standing < schema.version {
            self.propose(term, Action::Fence(schema), None).await?;
        }
        self.when_clear(READER_PATIENCE, |state, _| {
            Ok(match state.transactions.holder_below(schema) {
                Some(holder) => Look::Wait(Obstacle::Held(vec![holder])),
                None => Look::Clear(Empty {}),
            })
        })
        .await
    }
}
