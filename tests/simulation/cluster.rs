//! The real coordinator, KV node and KV client, started in simulated processes.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::time::Duration;

use copra_coordinator::{Coordinator, CoordinatorConfig};
use copra_kv_client::{KvClient, Vacuum};
use copra_kv_node::{KvNode, KvNodeConfig};
use copra_proto::metadata::KeyRange;
use copra_replication::Tuning;
use tokio::sync::RwLock;
use tokio::time::sleep;

use super::disk::Runs;
use super::network::Endpoint;
use super::operator;
use super::process::{Process, Services};
use super::session::{BALANCES, KvSession, LEDGER, LISTS, key};
use super::world::World;
use crate::workloads::{ACCOUNTS, Attempt, LIST_KEYS, Session, Workload};

const COORDINATORS: &[&str] = &["c0", "c1", "c2"];
const KV_NODES: &[&str] = &["k0", "k1", "k2", "k3", "k4"];
const SESSIONS_PER_CLIENT: usize = 3;
pub const PACE_MS: u64 = 120;

/// The sizes are tiny, so that a short run flushes, compacts, splits, truncates and collects.
pub struct Cluster {
    pub world: Arc<World>,
    pub coordinators: &'static [&'static str],
    pub kv_nodes: &'static [&'static str],
    pub clients: &'static [&'static str],
    pub workload: Workload,
    /// The longest that a session rests between transactions.
    pub pace_ms: AtomicU64,
    tuning: Tuning,
    region_bytes: u64,
    row_store_bytes: u64,
    pub stopping: AtomicBool,
    /// Each session holds a share while it runs.
    sessions: RwLock<()>,
}

impl Cluster {
    /// Draws a shape and sizes. Nothing runs yet.
    pub fn new(world: Arc<World>) -> Arc<Self> {
        Arc::new(Self {
            coordinators: &COORDINATORS[..world.choose(&[1, 3])],
            kv_nodes: &KV_NODES[..world.choose(&[1, 3, 3, 4, 4, 4, 5])],
            clients: &["s0", "s1"],
            workload: Workload::default(),
            pace_ms: AtomicU64::new(PACE_MS),
            tuning: Tuning {
                max_unflushed_bytes: world.choose(&[2 << 10, 16 << 10, 1 << 20]),
                max_retained_entries: world.choose(&[1, 4, 64]),
                ..Tuning::default()
            },
            region_bytes: world.choose(&[16 << 10, 1 << 20]),
            row_store_bytes: world.choose(&[32 << 10, 64 << 20]),
            stopping: AtomicBool::new(false),
            sessions: RwLock::new(()),
            world,
        })
    }

    /// A cluster without clients, that flushes and splits only when it is told to.
    pub fn scripted(world: Arc<World>, coordinators: usize, kv_nodes: usize) -> Arc<Self> {
        world.is_scripted.store(true, SeqCst);
        let defaults = KvNodeConfig::default();
        Arc::new(Self {
            coordinators: &COORDINATORS[..coordinators],
            kv_nodes: &KV_NODES[..kv_nodes],
            clients: &[],
            tuning: Tuning { max_retained_entries: 1, ..Tuning::default() },
            region_bytes: defaults.region_bytes,
            row_store_bytes: defaults.row_store_bytes,
            ..Arc::into_inner(Self::new(world)).unwrap()
        })
    }

    /// Cuts the power of every server, and starts them again.
    pub fn cycle_power(self: &Arc<Self>) {
        self.servers().iter().filter_map(|addr| self.world.process(addr)).for_each(|p| p.kill());
        self.servers().into_iter().for_each(|addr| self.start(addr));
    }

    pub fn servers(&self) -> Vec<&'static str> {
        [self.coordinators, self.kv_nodes].concat()
    }

    pub fn everyone(&self) -> Vec<&'static str> {
        [self.coordinators, self.kv_nodes, self.clients].concat()
    }

    pub fn coordinator_addrs(&self) -> Vec<String> {
        self.coordinators.iter().map(ToString::to_string).collect()
    }

    /// A new process on the machine at `addr`.
    pub fn boot(&self, addr: &str) -> Arc<Process> {
        let mut processes = self.world.processes.lock();
        let machine =
            processes.get(addr).map(|process| process.machine.clone()).unwrap_or_default();
        let process = Process::new(self.world.clone(), addr, machine);
        processes.insert(addr.to_owned(), process.clone());
        process
    }

    /// Starts the role that belongs at `addr`, unless it is running.
    pub fn start(self: &Arc<Self>, addr: &'static str) {
        if self.world.process(addr).is_some() {
            return;
        }
        self.world.note(format_args!("{addr} starts"));
        let (cluster, process) = (self.clone(), self.boot(addr));
        process.clone().spawn(async move {
            let ended = if cluster.coordinators.contains(&addr) {
                cluster.run_coordinator(process).await
            } else if cluster.kv_nodes.contains(&addr) {
                cluster.run_kv_node(process).await
            } else {
                cluster.run_client(process).await
            };
            if let Err(cause) = ended {
                cluster.world.fail(format!("{addr} stopped: {cause}"));
            }
        });
    }

    async fn run_coordinator(&self, process: Arc<Process>) -> anyhow::Result<()> {
        let config = CoordinatorConfig {
            replace_after: Duration::from_secs(5),
            addr: process.addr.clone(),
            peers: self.coordinator_addrs(),
            join: None,
            replicas: self.kv_nodes.len().min(3),
            history: Duration::from_secs(1),
            read_lease: Duration::from_secs(4),
            tuning: self.tuning.clone(),
        };
        let stores = copra_coordinator::Stores { log: process.clone(), meta: process.clone() };
        let coordinator =
            Coordinator::start(config, process.env(), stores, Arc::new(Endpoint(process.clone())))
                .await?;
        let (raft, service) = (coordinator.raft_service(), coordinator.service());
        *process.services.lock() =
            Services { raft: Some(raft), coordinator: Some(service), kv: None };
        Err(coordinator.failed().await.into())
    }

    async fn run_kv_node(&self, process: Arc<Process>) -> anyhow::Result<()> {
        let config = KvNodeConfig {
            addr: process.addr.clone(),
            coordinators: self.coordinator_addrs(),
            region_bytes: self.region_bytes,
            row_store_bytes: self.row_store_bytes,
            tuning: self.tuning.clone(),
            ..KvNodeConfig::default()
        };
        let files = Arc::new(Runs::of(&process));
        let stores = copra_kv_node::Stores { log: process.clone(), meta: process.clone(), files };
        let endpoint = Arc::new(Endpoint(process.clone()));
        let node = KvNode::start(config, process.env(), stores, endpoint.clone(), endpoint).await?;
        *process.services.lock() = Services {
            raft: Some(node.raft_service()),
            kv: Some(node.service()),
            coordinator: None,
        };
        Err(node.failed().await.into())
    }

    pub async fn connect(&self, process: &Arc<Process>) -> KvClient {
        let network = Arc::new(Endpoint(process.clone()));
        loop {
            match KvClient::connect(process.env(), network.clone(), &self.coordinator_addrs()).await
            {
                Ok(client) => return client,
                Err(_) => sleep(Duration::from_millis(100)).await,
            }
        }
    }

    async fn run_client(self: &Arc<Self>, process: Arc<Process>) -> anyhow::Result<()> {
        let client = self.connect(&process).await;
        for _ in 0..SESSIONS_PER_CLIENT {
            let (cluster, mut session) =
                (self.clone(), KvSession::new(self.world.clone(), client.clone()));
            process.spawn(async move {
                let _running = cluster.sessions.read().await;
                let mut random = cluster.world.fork_random();
                while !cluster.stopping.load(SeqCst) {
                    cluster.workload.step(&mut session, &mut random).await;
                    sleep(cluster.world.millis(0..cluster.pace_ms.load(SeqCst))).await;
                }
            });
        }
        process.spawn(self.clone().reread(client.clone()));
        process.spawn(super::catalog::run(self.clone(), client.clone()));
        process.spawn(operator::run(self.clone(), process.clone(), client.clone()));
        while !self.stopping.load(SeqCst) {
            sleep(self.world.millis(0..3000)).await;
            self.administer(&client).await;
        }
        Ok(())
    }

    /// Holds snapshots for so long that only their leases keep their history.
    async fn reread(self: Arc<Self>, client: KvClient) {
        let mut session = KvSession::new(self.world.clone(), client);
        while !self.stopping.load(SeqCst) {
            let readings = async {
                session.begin().await?;
                let first = session.balances().await?;
                sleep(self.world.millis(0..8000)).await;
                Attempt::Ok((first, session.balances().await?))
            };
            if let Ok((first, second)) = readings.await
                && first != second
            {
                self.world.fail(format!("a snapshot changed from {first:?} to {second:?}"));
            }
            session.rollback().await;
            sleep(self.world.millis(0..8000)).await;
        }
    }

    /// Splits, flushes, vacuums or moves something.
    async fn administer(&self, client: &KvClient) {
        let world = &self.world;
        let (table, ids) = world.choose(&[
            (LISTS, LIST_KEYS),
            (LISTS, LIST_KEYS),
            (BALANCES, ACCOUNTS),
            (LEDGER, 200),
        ]);
        let (range, some_key) =
            (KeyRange::prefixed(&table.to_be_bytes()), || key(table, world.pick(0..ids)));
        let (what, done) = match world.pick(0..6) {
            0..2 => {
                let keys = (0..world.pick(1..3)).map(|_| some_key()).collect();
                ("splits", client.split(keys).await.is_ok())
            }
            2..4 => ("flushes", client.flush(range, world.chance(0.5)).await.is_ok()),
            4 => {
                let how = world.choose(&[Vacuum::Plain, Vacuum::Full { max_run_bytes: 4 << 10 }]);
                ("vacuums", client.vacuum(range, how).await.is_ok())
            }
            _ => {
                let key = some_key();
                let Ok(found) = client.regions(KeyRange::point(key.clone())).await else { return };
                let to = world.choose(&found[0].region.peers).node;
                ("transfers", client.transfer_leader(&key, to).await.is_ok())
            }
        };
        if done {
            world.count(what);
        }
    }

    /// Lets every session finish its transaction.
    pub async fn stop_workload(&self) {
        self.stopping.store(true, SeqCst);
        drop(self.sessions.write().await);
    }
}
