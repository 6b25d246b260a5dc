//! Applies a region's log.
//!
//! A refusal here is one that every replica makes alike, and goes to the proposer. A failure of
//! this machine alone stops the node.

use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use copra_proto::ids::Timestamp;
use copra_proto::kv::{Commit, Op, Prewrite, Reason, Rollback};
use copra_proto::metadata::Peer;
use copra_replication::{Fatal, Snapshot, SnapshotError, StateMachine};
use prost::Message;

use super::command::{Action, Command};
use super::{Replica, Replicas, stale};
use crate::storage::{Kind, RegionStore, Write};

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
        replica.context.activity.note_entry();
        let env = &self.replica.context.env;
        let large = data.len() > INLINE_ENTRY_BYTES;
        let command = match large {
            true => env.blocking(|| Command::decode(data)).await,
            false => Command::decode(data),
        };
        let Ok(Command { version, writes, action: Some(action) }) = command else {
            let region = replica.region.id;
            return Err(Fatal::new(format!(
                "entry {index} of region {region} is of an unknown kind"
            )));
        };
        if version != replica.region.version || replica.state.lock().retired {
            replica.state.lock().applied = index;
            return Ok(Err(stale()));
        }
        let is_staged = |start_ts| replica.state.lock().transactions.staged.contains_key(&start_ts);
        match action {
            Action::Split(pieces) => self.split(index, pieces.regions).await?,
            Action::Reshape(reshape) => self.reshape(index, reshape).await?,
            Action::Undo(undo) => replica.apply_undo(index, undo).await?,
            Action::Commit(Commit { start_ts, commit_ts }) if is_staged(start_ts) => {
                replica.end_staged(index, start_ts, Some(commit_ts)).await;
            }
            Action::Rollback(Rollback { start_ts }) if is_staged(start_ts) => {
                replica.end_staged(index, start_ts, None).await;
            }
            action => {
                let writes = writes.unwrap_or_default();
                return Ok(match large || replica.commits_many_keys(&action) {
                    true => env.blocking(move || replica.apply(index, action, writes)).await,
                    false => replica.apply(index, action, writes),
                });
            }
        }
        Ok(Ok(()))
    }

    fn set_leading(&mut self, term: Option<u64>) {
        match term {
            Some(term) => {
                self.replica.state.lock().begin_leading(term);
                self.replica.context.regions_changed.notify_one();
            }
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

    fn apply(&self, index: u64, action: Action, writes: Prewrite) -> Result<(), Reason> {
        let _applying = self.applying.lock();
        let mut state = self.state.lock();
        state.applied = index;
        let transactions = &mut state.transactions;
        transactions.ledger.check_fences(&writes.schemas)?;
        match action {
            Action::OnePhase(commit_ts) => {
                drop(state);
                self.commit_versions(&writes, commit_ts);
            }
            Action::Commit(Commit { start_ts, commit_ts }) => {
                let prewritten = transactions.ledger.prewrite_of(start_ts).cloned();
                drop(state);
                prewritten.iter().for_each(|writes| self.commit_versions(writes, commit_ts));
            }
            Action::Prewrite(_) => transactions.ledger.prewrite(writes),
            Action::Rollback(Rollback { start_ts }) => {
                transactions.ledger.roll_back(start_ts);
                self.end_transaction(&mut state, start_ts);
            }
            Action::Stage(step) => {
                let staged = self.begin_step(&mut state, step, &writes);
                drop(state);
                add_versions(&staged.store, &writes, Timestamp(step.into()));
            }
            Action::Seal(seal) => {
                transactions.ledger.check_fences(&seal.schemas)?;
                if let Some(staged) = transactions.staged.get_mut(&seal.start_ts) {
                    (staged.header.sealed, staged.header.schemas) = (true, seal.schemas);
                }
            }
            Action::Fence(schema) => transactions.ledger.raise_fence(schema),
            Action::DropRange(dropped) => transactions.ledger.drop_range(dropped),
            Action::HandOver(locks) => state.inherit(locks, self.group.leading_term()),
            Action::Split(_) | Action::Reshape(_) | Action::Undo(_) => {
                unreachable!("the machine applies these itself")
            }
        }
        Ok(())
    }

    /// The versions go in before the locks go, so a reader meets one or the other.
    fn commit_versions(&self, prewrite: &Prewrite, commit_ts: Timestamp) {
        add_versions(&self.store, prewrite, commit_ts);
        let mut state = self.state.lock();
        state.transactions.ledger.commit(prewrite.start_ts, commit_ts);
        self.end_transaction(&mut state, prewrite.start_ts);
    }
}

fn add_versions(store: &RegionStore, prewrite: &Prewrite, ts: Timestamp) {
    let writes = prewrite.mutations.iter().map(|mutation| {
        let kind = match mutation.op() {
            Op::Put => Kind::Put,
            Op::Delete => Kind::Delete,
            Op::LockOnly => Kind::Lock,
            Op::Merge => Kind::Merge,
            Op::Share => Kind::Share,
        };
        Write { key: &mutation.key, kind, value: &mutation.value }
    });
    store.apply(ts, prewrite.start_ts, &writes.collect::<Vec<_>>());
}
