//! Starting and stopping a KV node.

mod activity;
mod context;
mod disk;
mod heartbeat;
mod identity;
mod placement;
mod scrub;
mod service;
mod statistics;
#[cfg(test)]
mod tests;
mod upkeep;

use std::io;
use std::path::Path;
use std::sync::Arc;

use copra_kv_client::{CoordinatorClient, KvError};
use copra_proto::coordinator::RegisterNode;
use copra_proto::env::Env;
use copra_proto::ids::NodeId;
use copra_proto::kv::KvService;
use copra_proto::metadata::Node;
use copra_proto::raft::{RaftService, RaftTransport};
use copra_proto::remote::{Services, TcpRaftTransport};
use copra_proto::service::Network;
use copra_replication::{
    DataDir, DataDirError, EngineLog, Fatal, Host, HostConfig, LogStore, MemoryLog, MemoryMeta,
    MetaStore, SledMeta, Tuning,
};

pub(crate) use self::context::Context;
use self::disk::Disk;
use self::heartbeat::{Addresses, Heartbeat};
use self::identity::Identity;
use self::placement::Placement;
use self::service::Service;
pub use self::statistics::KvStatistics;
use crate::region::{Machine, Manifest, Receiver, Replicas};
use crate::storage::{DiskFiles, Files, MemoryFiles, Storage};

#[derive(Clone, Debug)]
pub struct KvNodeConfig {
    /// Where the other roles reach this node.
    pub addr: String,
    pub coordinators: Vec<String>,
    /// A region splits above this many uncompressed bytes.
    pub region_bytes: u64,
    /// The memory that all row stores share. Flushing starts at half, writes slow down from three
    /// quarters, and they wait above it.
    pub row_store_bytes: u64,
    /// The memory for decoded pages of runs.
    pub cache_bytes: u64,
    /// The free disk space under which writes are refused.
    pub disk_reserve_bytes: u64,
    /// Nodes that can fail together share one. May be empty.
    pub zone: String,
    pub tuning: Tuning,
}

impl Default for KvNodeConfig {
    fn default() -> Self {
        Self {
            addr: String::new(),
            coordinators: Vec::new(),
            region_bytes: 64 << 20,
            row_store_bytes: 256 << 20,
            cache_bytes: 384 << 20,
            disk_reserve_bytes: 512 << 20,
            zone: String::new(),
            tuning: Tuning::default(),
        }
    }
}

/// Everything that a node keeps.
#[derive(Clone)]
pub struct Stores {
    pub log: Arc<dyn LogStore>,
    pub meta: Arc<dyn MetaStore>,
    pub files: Arc<dyn Files>,
}

impl Stores {
    pub fn in_memory() -> Self {
        Self {
            log: Arc::new(MemoryLog::default()),
            meta: Arc::new(MemoryMeta::default()),
            files: Arc::new(MemoryFiles::default()),
        }
    }

    fn on_disk(directory: &Path) -> io::Result<Self> {
        Ok(Self {
            log: Arc::new(EngineLog::open(&directory.join("raft"))?),
            files: Arc::new(DiskFiles::open(directory.join("runs"))?),
            meta: Arc::new(SledMeta::open(&directory.join("meta"))?),
        })
    }
}

#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error(transparent)]
    Directory(#[from] DataDirError),
    #[error("cannot open the KV node's data: {0}")]
    Data(#[from] Fatal),
    #[error("cannot join the cluster: {0}")]
    Cluster(#[from] KvError),
}

/// A running KV node. Dropping it ends its background work.
pub struct KvNode {
    replicas: Arc<Replicas>,
    host: Host<Machine>,
    placement: Placement,
    _directory: Option<DataDir>,
}

impl KvNode {
    /// Starts the node whose data is in `directory`, once a coordinator answers.
    pub async fn open(
        directory: &Path,
        config: KvNodeConfig,
        env: Env,
        network: Arc<dyn Network>,
    ) -> Result<Self, StartError> {
        let directory = DataDir::open(directory, "kv-node")?;
        let path = directory.path().to_owned();
        let stores = env.blocking(move || Stores::on_disk(&path)).await.map_err(Fatal::from)?;
        let transport = Arc::new(TcpRaftTransport::default());
        let mut node = Self::start(config, env, stores, network, transport).await?;
        node._directory = Some(directory);
        Ok(node)
    }

    /// Like [`Self::open`], on any stores and transport.
    pub async fn start(
        config: KvNodeConfig,
        env: Env,
        Stores { log, meta, files }: Stores,
        network: Arc<dyn Network>,
        transport: Arc<dyn RaftTransport>,
    ) -> Result<Self, StartError> {
        let stored = Stores { log: log.clone(), meta: meta.clone(), files };
        let cache_bytes = config.cache_bytes;
        let (identity, manifests, storage) =
            env.blocking(move || load(stored, cache_bytes)).await?;
        let cluster = identity.map(|identity| identity.cluster);
        let coordinator =
            CoordinatorClient::connect(network, &config.coordinators, cluster).await?;
        let Identity { cluster, node } = match identity {
            Some(identity) => identity,
            None => Identity::create(&env, meta.clone(), &coordinator).await?,
        };
        coordinator
            .call_patiently(RegisterNode { node: Node { id: node, addr: config.addr.clone() } })
            .await?;

        let addresses = Addresses::default();
        let known = addresses.clone();
        let resolve = Arc::new(move |node| known.read().get(&node).cloned());
        let tuning = config.tuning.clone();
        let host = HostConfig { env: env.clone(), cluster, node, log, transport, resolve, tuning };
        let replicas = Replicas::new(Arc::new(Context {
            disk: Disk::new(config.disk_reserve_bytes),
            counters: Default::default(),
            stopping: Default::default(),
            config,
            env,
            node,
            coordinator,
            storage,
            meta,
            regions_changed: Default::default(),
            activity: Default::default(),
            flush_wanted: Default::default(),
            flushed: Default::default(),
            safe_point: Default::default(),
            ended: Default::default(),
            failure: Default::default(),
        }));
        let host = Host::start(host, Arc::new(Receiver(replicas.clone()))).await?;
        for manifest in manifests {
            replicas.resume(&host, manifest).await?;
        }
        upkeep::start(&replicas);
        let heartbeat = Heartbeat {
            replicas: replicas.clone(),
            host: host.clone(),
            addresses,
            reported: Default::default(),
        };
        replicas.context.spawn(heartbeat.run());
        let placement = Placement::new(replicas.clone(), host.clone());
        replicas.context.spawn(placement.clone().watch_disk());
        replicas.context.spawn(placement.clone().run());
        Ok(Self { replicas, host, placement, _directory: None })
    }

    pub fn id(&self) -> NodeId {
        self.replicas.context.node
    }

    pub fn service(&self) -> Arc<dyn KvService> {
        Arc::new(Service(self.replicas.clone()))
    }

    pub fn raft_service(&self) -> Arc<dyn RaftService> {
        self.host.service()
    }

    /// For the port at the configured address.
    pub fn services(&self) -> Services {
        Services { raft: self.raft_service(), coordinator: None, kv: Some(self.service()) }
    }

    /// Resolves if a disk fails. The process should then exit.
    pub async fn failed(&self) -> Fatal {
        let context = &self.replicas.context;
        let own_failure = async {
            context.ended.cancelled().await;
            match context.failure.get() {
                Some(cause) => cause.clone(),
                None => std::future::pending().await,
            }
        };
        tokio::select! {
            biased;
            cause = self.host.failed() => cause,
            cause = own_failure => cause,
        }
    }

    /// Lets other nodes lead this one's regions. Call it before [`Self::stop`], while still serving.
    pub async fn hand_over(&self) {
        self.placement.hand_over().await;
    }

    /// Stops replication and background work. Nothing needs flushing: the log has it all.
    pub async fn stop(&self) {
        self.host.stop().await;
        self.replicas.context.ended.cancel();
    }
}

impl Drop for KvNode {
    fn drop(&mut self) {
        self.replicas.context.ended.cancel();
    }
}

/// Reads what the node knew when it last ran, and removes the files that a crash orphaned. Blocks.
fn load(
    Stores { log, meta, files }: Stores,
    cache_bytes: u64,
) -> Result<(Option<Identity>, Vec<Manifest>, Storage), Fatal> {
    let identity = Identity::load(&*meta)?;
    // With the metadata gone every run would look orphaned, and the only copy might be deleted.
    // The old log would keep the new node from ever holding the same regions.
    if identity.is_none() && !(files.list()?.is_empty() && log.groups()?.is_empty()) {
        return Err(Fatal::new("it has data but no metadata; restore the directory or empty it"));
    }
    let manifests = Manifest::load_all(&*meta)?;
    let listed = manifests.iter().flat_map(Manifest::all_runs);
    let storage = Storage::open(files, cache_bytes, listed).map_err(Fatal::new)?;
    Ok((identity, manifests, storage))
}
