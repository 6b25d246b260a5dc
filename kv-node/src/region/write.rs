//! The leader's side of each step that changes a transaction's fate: latch, check, propose.

use std::sync::Arc;
use std::time::Duration;

use copra_proto::ids::Timestamp;
use copra_proto::kv::{
    CheckStatus, Commit, Mutation, Prewrite, Prewritten, Reason, Rollback, SchemaVersion, Status,
};
use copra_proto::metadata::Empty;
use copra_replication::ProposeError;
use prost::Message;
use tokio::sync::oneshot;

use super::Replica;
use super::command::{Action, Command, OnePhase};
use super::read::READER_PATIENCE;
use super::wait::Look;
use crate::storage::View;
use crate::txn::{Obstacle, committed_at, validate};

/// A transaction's exclusive turn in the region, with what the leader knew when it began. Nothing
/// else can change the transaction's state here, or give the latched keys a version.
struct Latch {
    replica: Arc<Replica>,
    start_ts: Timestamp,
    term: u64,
    view: View,
    last_commit: Timestamp,
    prewritten: bool,
    rolled_back: bool,
}

impl Drop for Latch {
    fn drop(&mut self) {
        let mut state = self.replica.state.lock();
        state.transactions.unlatch(self.start_ts);
        self.replica.wake(&state);
    }
}

impl Latch {
    /// The latch must outlast the proposal even if the caller gives up, so a task holds it.
    async fn propose(self, action: Action) -> Result<(), Reason> {
        let (answer, outcome) = oneshot::channel();
        self.replica.context.env.clone().spawn(async move {
            let outcome = self.replica.propose(self.term, action).await;
            drop(self);
            let _ = answer.send(outcome);
        });
        outcome.await.unwrap_or(Err(Reason::Interrupted(Empty {})))
    }
}

impl Replica {
    /// Repeating a prewrite changes nothing, also once it has been committed.
    pub async fn prewrite(self: &Arc<Self>, prewrite: Prewrite) -> Result<Prewritten, Reason> {
        self.check_keys(prewrite.mutations.iter().map(|mutation| &mutation.key))?;
        if prewrite.mutations.is_empty() {
            return Err(Reason::Failed("a prewrite has no keys".into()));
        }
        self.context.admit_write().await?;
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
        if latch.rolled_back {
            return Err(Reason::RolledBack(Empty {}));
        }
        self.context.check_history_kept(prewrite.start_ts)?;

        let (view, last_commit, checked) =
            (latch.view.clone(), latch.last_commit, prewrite.clone());
        let (earlier_commit, writes) = self
            .sized_for(prewrite.mutations.len(), move || {
                validate(&view, last_commit, &checked)
                    .map(|earlier| (earlier, Prewrite::clone(&checked)))
            })
            .await?;
        if earlier_commit.is_some() {
            return Ok(Prewritten { commit_ts: earlier_commit });
        }
        if !prewrite.one_phase {
            latch.propose(Action::Prewrite(writes)).await?;
            return Ok(Prewritten { commit_ts: None });
        }
        let commit_ts = self.context.timestamp().await?;
        self.state.lock().transactions.stamp_latch(prewrite.start_ts, commit_ts);
        latch.propose(Action::OnePhase(OnePhase { writes, commit_ts })).await?;
        Ok(Prewritten { commit_ts: Some(commit_ts) })
    }

    /// Only sent once every key is prewritten, so finding no prewrite and no mark means that this
    /// repeats a commit that succeeded.
    pub async fn commit(self: &Arc<Self>, commit: Commit) -> Result<Empty, Reason> {
        let latch = self.latch(commit.start_ts, None).await?;
        if latch.prewritten {
            latch.propose(Action::Commit(commit)).await?;
        } else if latch.rolled_back {
            return Err(Reason::RolledBack(Empty {}));
        } else {
            self.context.check_history_kept(commit.start_ts)?;
        }
        Ok(Empty {})
    }

    pub async fn roll_back(self: &Arc<Self>, rollback: Rollback) -> Result<Empty, Reason> {
        let latch = self.latch(rollback.start_ts, None).await?;
        if !latch.rolled_back {
            latch.propose(Action::Rollback(rollback)).await?;
        }
        Ok(Empty {})
    }

    /// Answers "rolled back" only once a mark that says so is replicated.
    pub async fn check_status(self: &Arc<Self>, check: CheckStatus) -> Result<Status, Reason> {
        let CheckStatus { start_ts, primary, abort } = check;
        self.check_keys([&primary].into_iter())?;
        let latch = self.latch(start_ts, None).await?;
        if let Some(commit_ts) = committed_at(&latch.view, start_ts, &primary)? {
            return Ok(Status { commit_ts: Some(commit_ts), rolled_back: false, forgotten: false });
        }
        let forgotten = !latch.prewritten && self.context.check_history_kept(start_ts).is_err();
        let rolled_back = latch.rolled_back || abort;
        if abort && !latch.rolled_back {
            latch.propose(Action::Rollback(Rollback { start_ts })).await?;
        }
        Ok(Status { commit_ts: None, rolled_back, forgotten })
    }

    pub async fn fence(&self, schema: SchemaVersion) -> Result<Empty, Reason> {
        let term = self.confirm_leadership().await?;
        let standing = self.state_in(term)?.transactions.ledger.fence_of(schema.table);
        if standing < schema.version {
            self.propose(term, Action::Fence(schema)).await?;
        }
        self.when_clear(READER_PATIENCE, |state, _| {
            let older = state.transactions.ledger.holder_below(schema);
            Ok(older.map_or(Look::Clear(Empty {}), |holder| Look::Wait(Obstacle::Held(holder))))
        })
        .await
    }

    async fn latch(
        self: &Arc<Self>,
        start_ts: Timestamp,
        prewrite: Option<&Arc<Prewrite>>,
    ) -> Result<Latch, Reason> {
        let (mutations, wait_ms) = prewrite.map_or((&[][..], 0), |p| (&p.mutations[..], p.wait_ms));
        self.when_clear(Duration::from_millis(wait_ms.into()), |state, term| {
            let transactions = &mut state.transactions;
            if transactions.is_latched(start_ts) {
                return Ok(Look::Wait(Obstacle::Passing));
            }
            if let Some((index, obstacle)) =
                transactions.write_obstacle(start_ts, mutations, |m| &m.key)
            {
                let Mutation { key, unchanged_since, .. } = &mutations[index];
                // Waiting for a key that was locked, and is now another's, would only hold up readers.
                if unchanged_since.is_some() && matches!(obstacle, Obstacle::Held(_)) {
                    return Err(Reason::LockLost(key.clone()));
                }
                return Ok(Look::Queue(obstacle, key.clone(), start_ts));
            }
            transactions.latch(start_ts, prewrite.cloned());
            Ok(Look::Clear(Latch {
                replica: self.clone(),
                start_ts,
                term,
                view: self.store.view(),
                last_commit: transactions.ledger.last_commit(),
                prewritten: transactions.ledger.prewrite_of(start_ts).is_some(),
                rolled_back: transactions.ledger.is_rolled_back(start_ts),
            }))
        })
        .await
    }

    /// Returns once a majority has synced the action and this replica has applied it.
    pub(super) async fn propose(&self, term: u64, action: Action) -> Result<(), Reason> {
        let command = Command { version: self.region.version, action: Some(action) };
        let proposal = self.group.propose(term, command.encode_to_vec().into());
        drop(command);
        match proposal.await {
            Ok(reply) => reply,
            Err(ProposeError::NotLeader) => Err(self.not_leader()),
            Err(ProposeError::Unknown) => Err(Reason::Interrupted(Empty {})),
            Err(busy @ ProposeError::MembershipBusy) => Err(Reason::Busy(busy.to_string())),
            Err(large @ ProposeError::TooLarge(_)) => Err(Reason::Failed(large.to_string())),
        }
    }
}
