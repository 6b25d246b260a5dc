//! Runs the replicated state under Raft, and keeps it in the metadata store.

use std::collections::BTreeMap;
use std::mem;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use copra_proto::env::Env;
use copra_proto::ids::{NodeId, RegionId, Timestamp};
use copra_proto::metadata::Peer;
use copra_replication::{
    Application, Fatal, Group, MetaBatch, MetaStore, Snapshot, SnapshotError, StateMachine,
};
use futures::{StreamExt, TryStreamExt, stream};
use parking_lot::{Mutex, RwLock};
use prost::Message;
use tokio::time::Instant;

use crate::catalog_leases::CatalogLeases;
use crate::clients::Clients;
use crate::placement::Placement;
use crate::relay::Relay;
use crate::reports::Reports;
use crate::state::{self, Command, Entry, State};
use crate::timestamps::Oracle;
use crate::waits::WaitGraph;

/// The log makes each command durable, so the store is only written after this many.
const ENTRIES_PER_FLUSH: u64 = 128;

/// What the machine shares with the service. Take `state` before any other lock, and `reports`
/// before `clients` or `placement`.
pub(crate) struct Core {
    pub env: Env,
    pub meta: Arc<dyn MetaStore>,
    pub state: RwLock<State>,
    pub oracle: Oracle,
    /// A copy from `state`, so that issuing timestamps takes no lock.
    pub catalog_version: AtomicU64,
    pub catalog_leases: Mutex<CatalogLeases>,
    /// Where each coordinator is now, which may not be where it joined from.
    pub addresses: RwLock<BTreeMap<NodeId, String>>,
    pub reports: Mutex<Reports>,
    pub clients: Mutex<Clients>,
    pub waits: Mutex<WaitGraph>,
    pub placement: Mutex<Placement>,
    pub relay: Relay,
}

impl Core {
    pub fn new(env: Env, meta: Arc<dyn MetaStore>, read_lease: Duration) -> Self {
        Self {
            env,
            meta,
            state: RwLock::default(),
            oracle: Oracle::default(),
            catalog_version: AtomicU64::new(0),
            catalog_leases: Mutex::new(CatalogLeases::new(Instant::now())),
            addresses: RwLock::default(),
            reports: Mutex::default(),
            clients: Mutex::new(Clients::new(Instant::now(), read_lease)),
            waits: Mutex::default(),
            placement: Mutex::new(Placement::new(Instant::now())),
            relay: Relay::default(),
        }
    }

    pub async fn load(&self, prefix: &'static [u8]) -> Result<Vec<(Vec<u8>, Bytes)>, Fatal> {
        let meta = self.meta.clone();
        Ok(self.env.blocking(move || meta.load(prefix)).await?)
    }

    pub async fn write(&self, batch: MetaBatch) -> Result<(), Fatal> {
        let meta = self.meta.clone();
        Ok(self.env.blocking(move || meta.write(batch)).await?)
    }

    fn publish(&self, state: &State) {
        self.oracle.set_ceiling(state.header.ceiling);
        self.catalog_version.store(state.header.catalog_version.0, SeqCst);
    }

    fn note_members(&self, state: &State) {
        let mut addresses = self.addresses.write();
        for member in state.header.members.iter() {
            addresses.entry(member.id).or_insert_with(|| member.addr.clone());
        }
    }
}

pub(crate) struct Machine {
    core: Arc<Core>,
    group: Group<Self>,
    /// The records changed since the index `durable`.
    changes: MetaBatch,
    durable: u64,
}

impl Machine {
    /// `state` must be what the store holds.
    pub fn new(core: Arc<Core>, group: Group<Self>, state: State) -> Self {
        let durable = state.header.applied;
        core.publish(&state);
        core.note_members(&state);
        *core.state.write() = state;
        Self { core, group, changes: MetaBatch::default(), durable }
    }
}

#[async_trait]
impl StateMachine for Machine {
    /// The first id of an allocation that succeeded.
    type Reply = Option<u64>;

    fn peers(&self) -> Vec<Peer> {
        self.core.state.read().header.members.peers()
    }

    async fn apply(&mut self, index: u64, data: Bytes) -> Result<Option<u64>, Fatal> {
        let command = Entry::decode(data).map_err(Fatal::new)?.command;
        let command =
            command.ok_or_else(|| Fatal::new("the log holds a command of a newer version"))?;
        let sets_members = matches!(command, Command::SetMembers(_));
        let reply = {
            let mut state = self.core.state.write();
            let reply = state.apply(command, &mut self.changes);
            self.core.publish(&state);
            if sets_members {
                self.core.note_members(&state);
            }
            reply
        };
        // At start the stored members are the only ones whose addresses are known.
        if sets_members || index >= self.durable + ENTRIES_PER_FLUSH {
            self.flush(index).await?;
        }
        Ok(reply)
    }

    fn set_leading(&mut self, term: Option<u64>) {
        if let Some(term) = term {
            tracing::info!(term, "this coordinator leads");
            self.core.oracle.take_over();
        }
        *self.core.reports.lock() = Reports::default();
        let is_first = self.core.state.read().header.ceiling == Timestamp::ZERO;
        self.core.clients.lock().forget_all(Instant::now(), is_first);
        if !is_first {
            self.core.catalog_leases.lock().take_over(Instant::now());
        }
        *self.core.placement.lock() = Placement::new(Instant::now());
        *self.core.waits.lock() = WaitGraph::default();
    }

    async fn flush(&mut self, applied: u64) -> Result<(), Fatal> {
        let (key, header) = {
            let mut state = self.core.state.write();
            state.header.applied = applied;
            state.header_record()
        };
        self.changes.put(key, header);
        self.core.write(mem::take(&mut self.changes)).await?;
        self.durable = applied;
        self.group.set_durable(applied);
        Ok(())
    }

    /// The chunks are the records' keys and values in turn.
    async fn snapshot(&mut self, _: u64, applied: u64) -> Result<Snapshot, SnapshotError> {
        let state = self.core.state.read();
        let chunks: Vec<Bytes> =
            state.records().flat_map(|(key, value)| [key.into(), value.into()]).collect();
        Ok(Snapshot {
            index: applied,
            descriptor: Bytes::new(),
            chunks: stream::iter(chunks).map(Ok).boxed(),
        })
    }
}

/// Builds the machine from a snapshot.
pub(crate) struct Restorer(pub Arc<Core>);

#[async_trait]
impl Application for Restorer {
    type Machine = Machine;
    type Staged = State;

    async fn stage(&self, _: RegionId, snapshot: Snapshot) -> Result<State, SnapshotError> {
        let chunks: Vec<Bytes> = snapshot.chunks.try_collect().await?;
        let records = chunks.chunks_exact(2).map(|pair| (pair[0].to_vec(), pair[1].clone()));
        let mut state = State::from_records(records.collect()).map_err(SnapshotError::new)?;
        state.header.applied = snapshot.index;
        Ok(state)
    }

    async fn install(
        &self,
        group: Group<Machine>,
        state: State,
        _: Option<Machine>,
    ) -> Result<Machine, Fatal> {
        let mut batch = MetaBatch::default();
        for (key, _) in self.0.load(state::PREFIX).await? {
            batch.delete(key);
        }
        for (key, value) in state.records() {
            batch.put(key, value);
        }
        self.0.write(batch).await?;
        Ok(Machine::new(self.0.clone(), group, state))
    }
}
