//! One replica of a region: the Raft state machine, and the calls that its leader serves.
//!
//! The leader checks a write under a latch and then proposes it in the same term. Applying it
//! depends only on the log, so every replica reaches the same state whenever it flushes or compacts.
//!
//! A [`Replica`] has one descriptor for life. A split, move or snapshot *retires* it and puts new
//! ones in its place; a call that was waiting on the old one is refused as stale, and an entry
//! proposed for it is skipped when applied. The version is thus checked both before proposing and
//! in the log.

mod admission;
mod command;
mod flush;
mod latch;
mod lock;
mod machine;
mod manifest;
mod placement;
mod read;
mod replicas;
mod snapshot;
mod space;
mod split;
mod stage;
mod wait;
mod write;

use std::sync::atomic::AtomicUsize;
use std::sync::{Arc, Weak};

use copra_proto::ids::Timestamp;
use copra_proto::kv::{NewRegions, NotLeader, Reason};
use copra_proto::metadata::Region;
use copra_replication::Group;
use parking_lot::{Mutex, MutexGuard};
use tokio::sync::Notify;

pub(crate) use self::machine::Machine;
pub(crate) use self::manifest::Manifest;
pub(crate) use self::replicas::Replicas;
pub(crate) use self::snapshot::Receiver;
use crate::node::Context;
use crate::storage::RegionStore;
use crate::txn::{RowLocks, Staged, Transactions};

pub(crate) struct Replica {
    pub region: Region,
    pub group: Group<Machine>,
    pub store: Arc<RegionStore>,
    context: Arc<Context>,
    state: Mutex<State>,
    /// Signalled when a latch or prewrite goes, and when leadership or the replica ends.
    changed: Notify,
    /// How many calls wait for another transaction.
    waiters: AtomicUsize,
    /// Held while an entry is applied, so that a flush sees the store and ledger at one index.
    applying: Mutex<()>,
    /// What is in sled. Held by whatever replaces it.
    durable: tokio::sync::Mutex<Manifest>,
    compacting: tokio::sync::Mutex<()>,
    backlog_runs: AtomicUsize,
}

struct State {
    transactions: Transactions,
    applied: u64,
    retired: bool,
    /// The stores of large transactions that have ended, but whose runs the manifest still lists
    /// as theirs. Until a flush has put that right, no other manifest may be written or sent.
    ended: Vec<Arc<RegionStore>>,
    /// The term whose leader has offered the row locks that are here to the next.
    handed_over_in: Option<u64>,
    /// Alive while a hand-over is under way, which may have begun on a replica that this replaces.
    handing_over: Weak<()>,
}

impl Replica {
    /// `staged` has a store for each of the manifest's large transactions.
    fn new(
        context: Arc<Context>,
        group: Group<Machine>,
        manifest: Manifest,
        store: RegionStore,
        staged: Vec<RegionStore>,
        row_locks: RowLocks,
    ) -> Arc<Self> {
        context.raise_safe_point(manifest.safe_point);
        let staged = manifest.staged.iter().zip(staged).map(|(stored, store)| {
            let header = stored.header.clone();
            (header.start_ts, Staged { header, store: Arc::new(store) })
        });
        let (ledger, staged) = (manifest.ledger.clone().into(), staged.collect());
        let transactions = Transactions { ledger, staged, row_locks, ..Transactions::default() };
        store.settle(transactions.settled());
        Arc::new(Self {
            region: manifest.region.clone(),
            group,
            store: Arc::new(store),
            context,
            state: Mutex::new(State {
                transactions,
                applied: manifest.applied,
                retired: false,
                ended: Vec::new(),
                handed_over_in: None,
                handing_over: Weak::new(),
            }),
            changed: Notify::new(),
            waiters: AtomicUsize::new(0),
            applying: Mutex::new(()),
            durable: tokio::sync::Mutex::new(manifest),
            compacting: tokio::sync::Mutex::new(()),
            backlog_runs: AtomicUsize::new(0),
        })
    }

    pub fn applied(&self) -> u64 {
        self.state.lock().applied
    }

    /// The term, once this replica is known to have led at some moment since the call.
    async fn confirm_leadership(&self) -> Result<u64, Reason> {
        self.group.read_barrier().await.map_err(|_| self.not_leader())
    }

    /// The state, if this replica still leads in `term`. Checking under the lock matters: a latch
    /// is also released when leadership is lost, although its write may yet be committed.
    fn state_in(&self, term: u64) -> Result<MutexGuard<'_, State>, Reason> {
        let state = self.state.lock();
        if state.retired {
            return Err(stale());
        }
        if self.group.leading_term() != Some(term) {
            return Err(self.not_leader());
        }
        Ok(state)
    }

    fn not_leader(&self) -> Reason {
        let leader = self.group.leader().map(|peer| peer.node);
        Reason::NotLeader(NotLeader { leader: leader.filter(|node| *node != self.context.node) })
    }

    /// Sends waiters to look again, after something was released.
    fn wake(&self, state: &State) {
        state.transactions.row_locks.wake_first_waiters();
        self.changed.notify_waiters();
    }

    /// Call once the transaction's versions are in the store, or its mark in the ledger.
    fn end_transaction(&self, state: &mut State, start_ts: Timestamp) {
        state.transactions.row_locks.release(start_ts);
        self.store.settle(state.transactions.settled());
        self.wake(state);
    }

    /// Ends every wait, and the row locks unless they have been handed over.
    fn abdicate(&self, state: &mut State) {
        if state.handed_over_in.is_none() {
            state.transactions.row_locks.release_all();
        }
        state.transactions.row_locks.wake_all_waiters();
        self.changed.notify_waiters();
    }

    fn retire(&self, state: &mut State) {
        state.retired = true;
        self.abdicate(state);
    }

    /// Refuses keys that are out of order or outside the region.
    fn check_keys<'k>(
        &self,
        mut keys: impl Iterator<Item = &'k bytes::Bytes>,
    ) -> Result<(), Reason> {
        let Some(first) = keys.next() else { return Ok(()) };
        let last = keys.try_fold(first, |previous, key| (previous < key).then_some(key));
        let range = &self.region.range;
        if range.contains(first) && last.is_some_and(|last| range.contains(last)) {
            return Ok(());
        }
        Err(Reason::Failed(format!("keys are unsorted or outside region {}", self.region.id)))
    }
}

/// The service fills in the regions.
fn stale() -> Reason {
    Reason::StaleRegion(NewRegions::default())
}
