//! A coordinator, a KV node and a client in memory on a paused clock, so waiting costs nothing.

mod catalog;
mod damage;
mod full_disk;
mod history;
mod large;
mod locking;
mod merging;
mod modes;
mod overload;
mod recovery;
mod regions;
mod replicated;
mod two_phases;
mod updates;

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use copra_coordinator::{Coordinator, CoordinatorConfig};
use copra_kv_client::{KvClient, LockWait, Transaction};
use copra_proto::coprocessor::{PageStream, Task};
use copra_proto::env::Env;
use copra_proto::ids::{ClientId, Timestamp};
use copra_proto::kv::{
    KvService, Mutation, Op, Prewrite, Reason, Request, Response, Target, request, response,
};
use copra_proto::metadata::{KeyRange, Owner};
use copra_proto::remote::TcpRaftTransport;
use copra_proto::service::{Call, LocalNetwork, RpcError};
use copra_replication::MemoryLog;

use super::{KvNode, KvNodeConfig, Stores};
use crate::storage::{FileId, Files, MemoryFiles};

const TABLE: u32 = 300;
const PATIENT: LockWait = LockWait::For(Duration::from_secs(50));

fn key(name: &str) -> Bytes {
    [&TABLE.to_be_bytes()[..], &[0; 4], name.as_bytes()].concat().into()
}

/// Locks the key and writes it.
async fn set(txn: &mut Transaction, name: &str, value: &str) {
    txn.lock(&[key(name)], PATIENT).await.unwrap();
    txn.put(key(name), value.to_owned().into()).unwrap();
}

/// Text of this length that does not compress.
fn noise(seed: usize, len: usize) -> String {
    let random = Env::seeded(seed as u64);
    (0..len).map(|_| char::from(b'a' + (random.random() % 26) as u8)).collect()
}

/// Whether the node has exactly the files that its replicas need.
fn leaks_no_file(node: &KvNode, files: &MemoryFiles) -> bool {
    files.list().unwrap() == node.replicas.context.storage.listed_files()
}

/// The files of the runs that a node has for the region of a key.
fn runs_of(node: &KvNode, name: &str) -> Vec<FileId> {
    let replicas = node.replicas.all();
    let replica = replicas.iter().find(|replica| replica.region.range.contains(&key(name)));
    replica.map_or(Vec::new(), |replica| replica.store.runs().iter().map(|r| r.file()).collect())
}

/// Passes calls on, but loses the replies to as many writes as it is told to.
struct Lossy {
    node: Arc<dyn KvService>,
    replies_to_lose: Arc<AtomicUsize>,
}

#[async_trait]
impl KvService for Lossy {
    async fn call(&self, request: Request) -> Result<Response, RpcError> {
        use request::Body::{Prewrite, Stage};
        let is_write = matches!(request.body, Some(Prewrite(_) | Stage(_)));
        let response = self.node.call(request).await;
        if is_write
            && self.replies_to_lose.fetch_update(SeqCst, SeqCst, |n| n.checked_sub(1)).is_ok()
        {
            return Err(RpcError::NoAnswer("kv".into()));
        }
        response
    }

    fn coprocess(&self, task: Task) -> PageStream {
        self.node.coprocess(task)
    }
}

struct World {
    client: KvClient,
    node: KvNode,
    replies_to_lose: Arc<AtomicUsize>,
    config: KvNodeConfig,
    env: Env,
    network: Arc<LocalNetwork>,
    stores: Stores,
    log: Arc<MemoryLog>,
    files: MemoryFiles,
    _coordinator: Coordinator,
}

impl World {
    async fn new() -> Self {
        Self::with(KvNodeConfig::default()).await
    }

    async fn with(config: KvNodeConfig) -> Self {
        let (env, network) = (Env::seeded(7), Arc::new(LocalNetwork::default()));
        let history = Duration::from_secs(60);
        let settings =
            CoordinatorConfig { addr: "c".into(), replicas: 1, history, ..Default::default() };
        let stores = copra_coordinator::Stores::in_memory();
        let transport = Arc::new(TcpRaftTransport::default());
        let coordinator =
            Coordinator::start(settings, env.clone(), stores, transport).await.unwrap();
        network.add_coordinator("c", coordinator.service());

        let config = KvNodeConfig { addr: "kv".into(), coordinators: vec!["c".into()], ..config };
        let (log, files) = (Arc::new(MemoryLog::default()), MemoryFiles::default());
        let stores =
            Stores { log: log.clone(), files: Arc::new(files.clone()), ..Stores::in_memory() };
        let replies_to_lose = Arc::default();
        let node = start_node(&config, &env, &stores, &network, &replies_to_lose).await;
        let client =
            KvClient::connect(env.clone(), network.clone(), &config.coordinators).await.unwrap();
        Self {
            client,
            node,
            replies_to_lose,
            config,
            env,
            network,
            stores,
            log,
            files,
            _coordinator: coordinator,
        }
    }

    /// Restarts the KV node without whatever it had not synced.
    async fn crash(&mut self) {
        self.node.stop().await;
        self.log.crash();
        self.files = self.files.crash();
        self.stores.files = Arc::new(self.files.clone());
        self.node =
            start_node(&self.config, &self.env, &self.stores, &self.network, &self.replies_to_lose)
                .await;
    }

    async fn write(&self, pairs: &[(&str, &str)]) {
        let mut txn = self.client.begin();
        for (name, value) in pairs {
            set(&mut txn, name, value).await;
        }
        txn.commit().await.unwrap();
    }

    async fn flush_only(&self) {
        self.client.flush(KeyRange::all(), false).await.unwrap();
    }

    async fn split(&self, names: &[&str]) {
        self.client.split(names.iter().map(|name| key(name)).collect()).await.unwrap();
    }

    /// Everything, as in `a=1 b=2`.
    async fn contents(&self) -> String {
        let snapshot = self.client.snapshot().await.unwrap();
        let pairs = snapshot.scan(KeyRange::all(), usize::MAX).await.unwrap();
        let shown = pairs
            .iter()
            .map(|(key, value)| format!("{}={}", key[8..].escape_ascii(), value.escape_ascii()));
        shown.collect::<Vec<_>>().join(" ")
    }

    async fn now(&self) -> Timestamp {
        self.client.timestamp().await.unwrap().ts
    }

    /// One call straight to the region of a key, as a client that then dies would make it.
    async fn send<C>(&self, name: &str, call: C) -> Result<C::Reply, Reason>
    where
        C: Call<request::Body, response::Body>,
    {
        let region =
            self.client.regions(KeyRange::point(key(name))).await.unwrap().remove(0).region;
        let cluster = self.node.replicas.context.coordinator.cluster();
        let target = Target { cluster, region: region.id, version: region.version };
        let request = Request { target, body: Some(call.into()) };
        match self.node.service().call(request).await.unwrap().body.unwrap() {
            response::Body::Refusal(refusal) => Err(refusal.into_reason()),
            body => Ok(C::reply(body).unwrap()),
        }
    }
}

async fn start_node(
    config: &KvNodeConfig,
    env: &Env,
    stores: &Stores,
    network: &Arc<LocalNetwork>,
    replies_to_lose: &Arc<AtomicUsize>,
) -> KvNode {
    let transport = Arc::new(TcpRaftTransport::default());
    let node =
        KvNode::start(config.clone(), env.clone(), stores.clone(), network.clone(), transport);
    let node = node.await.unwrap();
    network.add_kv(
        "kv",
        Arc::new(Lossy { node: node.service(), replies_to_lose: replies_to_lose.clone() }),
    );
    node
}

/// A first-phase prewrite by a client that never sends a heartbeat.
fn prewrite(start_ts: Timestamp, primary: &str, pairs: &[(&str, &str)]) -> Prewrite {
    let put = |(name, value): &(&str, &str)| Mutation {
        key: key(name),
        op: Op::Put.into(),
        value: value.to_string().into(),
        ..Mutation::default()
    };
    Prewrite {
        start_ts,
        owner: Owner { client: ClientId(1), serial: 0 },
        primary: key(primary),
        mutations: pairs.iter().map(put).collect(),
        ..Prewrite::default()
    }
}
