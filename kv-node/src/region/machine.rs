//! Applies a region's log.
//!
//! A refusal here is one that every replica makes alike, and goes to the proposer. A failure of
//! this machine alone stops the node.

use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use copra_proto::ids::Timestamp;
use copra_proto::kv::{Op, Prewrite, Reason};
use copra_proto::metadata::Peer;
use copra_replication::{Fatal, Snapshot, SnapshotError, StateMachine};
use prost::Message;

use super::command::{Action, Command, OnePhase};
use super::{Replica, Replicas, stale};
use crate::storage::{Kind, Write};

/// Work on more than this leaves the threads that drive Raft and the network.
const INLINE_ENTRY_BYTES: usize = 64 << 10;
const INLINE_KEYS: usize = 1024;

pub(crate) struct Machine {
    pub(super) replica: Arc<Replica>,
    pub(super) replicas: Arc<Replicas>,
}

#[async_trait]
impl StateMachine for Machine {
    type Reply = Result<(), Reason>;

    fn peers(&self) -> Vec<Peer> {
        self.replica.region.peers.clone()
    }

    async fn apply(&mut self, index: u64, data: Bytes) -> Result<Self::Reply, Fatal> {
        let replica = self.replica.clone();
        let env = &self.replica.context.env;
        let large = data.len() > INLINE_ENTRY_BYTES;
        let command = match large {
            true => env.blocking(|| Command::decode(data)).await,
            false => Command::decode(data),
        };
        let Ok(Command { version, action: Some(action) }) = command else {
            let region = replica.region.id;
            return Err(Fatal::new(format!(
                "entry {index} of region {region} is of an unknown kind"
            )));
        };
        if version != replica.region.version {
            replica.state.lock().applied = index;
            return Ok(Err(stale()));
        }
        if let Action::Split(pieces) = action {
            return self.split(index, pieces.regions).await.map(Ok);
        }
        Ok(match large || replica.commits_many_keys(&action) {
            true => env.blocking(move || replica.apply(index, action)).await,
            false => replica.apply(index, action),
        })
    }

    fn set_leading(&mut self, term: Option<u64>) {
        match term {
            Some(_) => self.replica.context.regions_changed.notify_one(),
            None => self.replica.abdicate(&mut self.replica.state.lock()),
        }
    }

    async fn flush(&mut self, applied: u64) -> Result<(), Fatal> {
        let replica = self.replica.clone();
        replica.state.lock().applied = applied;
        if !replica.has_large_prewrites() {
            self.replica.context.spawn(async move { replica.flush_or_warn().await });
        }
        Ok(())
    }

    async fn snapshot(&mut self, at_least: u64, applied: u64) -> Result<Snapshot, SnapshotError> {
        self.replica.state.lock().applied = applied;
        self.replica.snapshot(at_least).await
    }
}

impl Replica {
    fn commits_many_keys(&self, action: &Action) -> bool {
        let Action::Commit(commit) = action else { return false };
        let state = self.state.lock();
        let prewrite = state.transactions.ledger.prewrite_of(commit.start_ts);
        prewrite.is_some_and(|prewrite| prewrite.mutations.len() > INLINE_KEYS)
    }

    fn apply(&self, index: u64, action: Action) -> Result<(), Reason> {
        let _applying = self.applying.lock();
        let mut state = self.state.lock();
        state.applied = index;
        let transactions = &mut state.transactions;
        let (writes, commit_ts) = match action {
            Action::OnePhase(OnePhase { writes, commit_ts }) => {
                transactions.ledger.check_fences(&writes.schemas)?;
                (Arc::new(writes), commit_ts)
            }
            Action::Commit(commit) => match transactions.ledger.prewrite_of(commit.start_ts) {
                Some(writes) => (writes.clone(), commit.commit_ts),
                None => return Ok(()),
            },
            Action::Prewrite(prewrite) => {
                transactions.ledger.check_fences(&prewrite.schemas)?;
                transactions.ledger.prewrite(prewrite);
                return Ok(());
            }
            Action::Rollback(rollback) => {
                transactions.ledger.roll_back(rollback.start_ts);
                transactions.row_locks.release(rollback.start_ts);
                self.wake(&state);
                return Ok(());
            }
            Action::Fence(schema) => {
                transactions.ledger.raise_fence(schema);
                return Ok(());
            }
            Action::Split(_) => unreachable!("the machine applies splits itself"),
        };
        drop(state);
        self.commit_versions(&writes, commit_ts);
        Ok(())
    }

    /// The versions go in before the locks go, so a reader meets one or the other.
    fn commit_versions(&self, prewrite: &Prewrite, commit_ts: Timestamp) {
        let writes = prewrite.mutations.iter().map(|mutation| {
            let kind = match mutation.op() {
                Op::Put => Kind::Put,
                Op::Delete => Kind::Delete,
                Op::LockOnly | Op::Share | Op::Merge => Kind::Lock,
            };
            Write { key: &mutation.key, kind, value: &mutation.value }
        });
        self.store.apply(commit_ts, prewrite.start_ts, &writes.collect::<Vec<_>>());

        let mut state = self.state.lock();
        state.transactions.ledger.commit(prewrite.start_ts, commit_ts);
        state.transactions.row_locks.release(prewrite.start_ts);
        self.wake(&state);
    }
}
