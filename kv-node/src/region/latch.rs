//! A transaction's turn to change a region, from its checks until its entry is applied.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use copra_proto::ids::Timestamp;
use copra_proto::kv::{Commit, Mode, Mutation, Op, Prewrite, Reason};
use copra_proto::metadata::Empty;
use copra_replication::ProposeError;
use futures::future::Either;

use super::command::{Action, Command};
use super::wait::{Look, Queuing};
use super::{Replica, State};
use crate::storage::View;
use crate::txn::{CommitTime, Obstacle, Request, Staged};

/// A commit that changes more stored rows than this would keep their readers waiting noticeably.
const MOST_ROWS_IN_ONE_ENTRY: usize = 4096;
/// A larger commit would hold up the entry that it travelled with.
const MOST_ROWS_DEFERRED: usize = 128;

/// What the leader knew when the turn began. Nothing else can change the transaction's state here,
/// or give the latched keys a version that conflicts with it.
pub(super) struct Latch {
    replica: Arc<Replica>,
    start_ts: Timestamp,
    term: u64,
    pub view: View,
    pub last_commit: Timestamp,
    /// It has prewritten or staged here.
    pub is_pending: bool,
    pub staged: Option<Staged>,
    pub rolled_back: bool,
    /// Set if it staged here and has committed.
    pub committed: Option<Timestamp>,
    has_earlier_merge: bool,
    /// It has a small prewrite here, and its primary key elsewhere.
    is_secondary: bool,
}

impl Drop for Latch {
    fn drop(&mut self) {
        let mut state = self.replica.state.lock();
        state.transactions.latches.release(self.start_ts);
        self.replica.wake(&state);
    }
}

impl Latch {
    /// The transaction must not be latched, and nothing may be in the way of `writes`.
    pub fn take(
        replica: &Arc<Replica>,
        state: &mut State,
        term: u64,
        start_ts: Timestamp,
        writes: Option<Arc<Prewrite>>,
    ) -> Self {
        let transactions = &mut state.transactions;
        transactions.latches.take(start_ts, writes);
        let is_secondary = transactions.ledger.prewrite_of(start_ts).is_some_and(|prewrite| {
            prewrite.mutations.len() <= MOST_ROWS_DEFERRED
                && !replica.region.range.contains(&prewrite.primary)
        });
        Self {
            replica: replica.clone(),
            start_ts,
            term,
            view: replica.store.view(),
            last_commit: transactions.ledger.last_commit(),
            is_pending: transactions.has_pending(start_ts),
            staged: transactions.staged.get(&start_ts).cloned(),
            rolled_back: transactions.ledger.is_rolled_back(start_ts),
            committed: transactions.ledger.large_commit_of(start_ts),
            has_earlier_merge: transactions.latches.has_earlier_merge(start_ts),
            is_secondary,
        }
    }

    /// Refuses a transaction that may add nothing more here.
    pub fn check_open(&self) -> Result<(), Reason> {
        if self.rolled_back || self.committed.is_some() {
            return Err(Reason::RolledBack(Empty {}));
        }
        self.replica.context.check_history_kept(self.start_ts)
    }

    /// Waits until the merges that may commit earlier are in the log: not until they are synced.
    pub async fn follow_earlier_merges(&self) -> Result<(), Reason> {
        if !self.has_earlier_merge {
            return Ok(());
        }
        let look = |state: &mut State, _: u64| {
            Ok(match state.transactions.latches.has_earlier_merge(self.start_ts) {
                true => Look::Wait(Obstacle::Passing),
                false => Look::Clear(()),
            })
        };
        self.replica.when_clear(Duration::ZERO, look).await
    }

    /// Commits `writes`, which are among those latched, at a new timestamp.
    ///
    /// Readers wait from when that is asked for. A large update is therefore replicated first, as a
    /// prewrite that they pass while the latch lasts. If the latch goes, it is one like any other.
    pub async fn commit_in_one_phase(self, writes: &Prewrite) -> Result<Timestamp, Reason> {
        if is_large_update(&writes.mutations) {
            let latch = self.replicate(Action::Prewrite(Empty {}), Some(writes)).await?;
            let (start_ts, commit_ts) = (latch.start_ts, latch.commit_timestamp().await?);
            latch.propose(Action::Commit(Commit { start_ts, commit_ts }), None).await?;
            return Ok(commit_ts);
        }
        self.follow_earlier_merges().await?;
        let commit_ts = self.commit_timestamp().await?;
        self.propose(Action::OnePhase(commit_ts), Some(writes)).await?;
        Ok(commit_ts)
    }

    async fn commit_timestamp(&self) -> Result<Timestamp, Reason> {
        let stamp =
            |time| self.replica.state.lock().transactions.latches.stamp(self.start_ts, time);
        stamp(CommitTime::AskedFor);
        let commit_ts = self.replica.context.timestamp().await?;
        stamp(CommitTime::At(commit_ts));
        Ok(commit_ts)
    }

    /// Ends the turn with an entry.
    pub async fn propose(self, action: Action, writes: Option<&Prewrite>) -> Result<(), Reason> {
        self.replicate(action, writes).await.map(drop)
    }

    /// The latch outlasts the proposal even if the caller gives up. It stops the calls that the
    /// entry concerns, so no others wait for that to be applied, however large it is.
    async fn replicate(self, action: Action, writes: Option<&Prewrite>) -> Result<Self, Reason> {
        let ends = matches!(action, Action::OnePhase(_) | Action::Commit(_) | Action::Rollback(_));
        // The primary's region has decided the transaction, and its client has been answered.
        let can_wait = self.is_secondary && matches!(action, Action::Commit(_));
        let Replica { region, group, waiters, .. } = &*self.replica;
        let entry = Command::entry(region.version, action, writes);
        let proposal = match can_wait {
            true => Either::Left(group.propose_deferred(self.term, entry)),
            false => Either::Right(group.propose_guarded(self.term, entry)),
        };
        if can_wait {
            self.replica.state.lock().transactions.latches.note_deferred(self.start_ts);
            if waiters.load(SeqCst) > 0 {
                group.hurry();
            }
        }
        if self.replica.state.lock().transactions.latches.note_proposed(self.start_ts, ends) {
            self.replica.changed.notify_waiters();
        }
        let env = self.replica.context.env.clone();
        env.uninterrupted(async move {
            proposal.await.map_err(refusal)??;
            Ok(self)
        })
        .await
    }
}

impl Replica {
    /// Waits for the transaction's earlier call, and for others' holds on the keys of `writes`.
    pub(super) async fn latch(
        self: &Arc<Self>,
        start_ts: Timestamp,
        writes: Option<&Arc<Prewrite>>,
    ) -> Result<Latch, Reason> {
        let patience = Duration::from_millis(writes.map_or(0, |writes| writes.wait_ms.into()));
        self.when_clear(patience, |state, term| {
            if state.transactions.latches.contains(start_ts) {
                return Ok(Look::Wait(Obstacle::Passing));
            }
            if let Some(Prewrite { owner, mutations, .. }) = writes.map(Arc::as_ref) {
                let request = Request { start_ts, owner: *owner, mode: Mode::Exclusive };
                if let Some((index, obstacle)) =
                    state.transactions.write_obstacle(request, mutations)?
                {
                    let blocked = &mutations[index];
                    // Waiting for a key that was locked, and is now another's, would only hold up
                    // readers.
                    if blocked.unchanged_since.is_some() && matches!(obstacle, Obstacle::Held(_)) {
                        return Err(Reason::LockLost(blocked.key.clone()));
                    }
                    return Ok(Look::Queue(obstacle, Queuing::new(state, request, blocked, false)));
                }
            }
            Ok(Look::Clear(Latch::take(self, state, term, start_ts, writes.cloned())))
        })
        .await
    }

    /// For calls that report or rewrite what is stored, and so would not meet a deferred commit.
    pub(super) async fn await_deferred_commits(&self) -> Result<(), Reason> {
        let deferred = self.state.lock().transactions.latches.deferred();
        if deferred.is_empty() {
            return Ok(());
        }
        self.when_clear(Duration::ZERO, |state, _| {
            let remains = deferred.iter().any(|ts| state.transactions.latches.contains(*ts));
            Ok(if remains { Look::Wait(Obstacle::Passing) } else { Look::Clear(()) })
        })
        .await
    }

    /// Queues the action at once. Resolves when a majority has synced it and this replica has
    /// applied it.
    pub(super) fn propose(
        &self,
        term: u64,
        action: Action,
        writes: Option<&Prewrite>,
    ) -> impl Future<Output = Result<(), Reason>> + Send + use<> {
        let proposal =
            self.group.propose(term, Command::entry(self.region.version, action, writes));
        async move { proposal.await.unwrap_or_else(|error| Err(refusal(error))) }
    }
}

/// Merges are left out, since they must enter the log in the order of their commits.
fn is_large_update(mutations: &[Mutation]) -> bool {
    let locked = mutations.iter().filter(|mutation| mutation.unchanged_since.is_some());
    locked.count() > MOST_ROWS_IN_ONE_ENTRY && mutations.iter().all(|m| m.op() != Op::Merge)
}

fn refusal(error: ProposeError) -> Reason {
    match error {
        ProposeError::NotLeader => Reason::NotLeader(Default::default()),
        ProposeError::Unknown => Reason::Interrupted(Empty {}),
        large @ ProposeError::TooLarge(_) => Reason::Failed(large.to_string()),
        busy => Reason::Busy(busy.to_string()),
    }
}
