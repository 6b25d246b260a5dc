//! Three KV nodes: moving leaders, and work for every replica.

use copra_kv_client::{KvError, Vacuum};
use copra_proto::coordinator::{self, CoordinatorService};
use copra_proto::raft::LocalRaftTransport;
use copra_proto::service::Network;
use copra_replication::Tuning;
use futures::future::join_all;
use tokio::time::sleep;

use super::locking::increment;
use super::*;
use crate::region::Replica;

pub(super) struct Trio {
    pub client: KvClient,
    pub nodes: Vec<KvNode>,
    pub machines: Machines,
    _coordinator: Coordinator,
}

pub(super) struct Machines {
    env: Env,
    /// The client's.
    network: Arc<LocalNetwork>,
    /// Each node's own way to the coordinator.
    uplinks: [Arc<LocalNetwork>; 3],
    transport: Arc<LocalRaftTransport>,
    config: KvNodeConfig,
    stores: [Stores; 3],
    pub files: [MemoryFiles; 3],
}

/// Where a node that has been stopped was.
struct Down;

#[async_trait]
impl KvService for Down {
    async fn call(&self, _: Request) -> Result<Response, RpcError> {
        Err(RpcError::Unreachable("kv".into()))
    }

    fn coprocess(&self, _: Task) -> PageStream {
        unreachable!("these tests send no cop task")
    }
}

impl Machines {
    pub async fn start(&self, number: usize) -> KvNode {
        let addr = format!("kv{number}");
        // A replica that has been away for a few entries is sent a snapshot.
        let tuning = Tuning { max_retained_entries: 1, ..Tuning::default() };
        let coordinators = vec!["c".into()];
        let config =
            KvNodeConfig { addr: addr.clone(), coordinators, tuning, ..self.config.clone() };
        let (stores, network) = (self.stores[number].clone(), self.uplinks[number].clone());
        let node = KvNode::start(config, self.env.clone(), stores, network, self.transport.clone());
        let node = node.await.unwrap();
        self.network.add_kv(&addr, node.service());
        self.transport.set(&addr, Some(node.raft_service()));
        node
    }
}

impl Trio {
    pub async fn new() -> Self {
        Self::with(KvNodeConfig::default()).await
    }

    pub async fn with(config: KvNodeConfig) -> Self {
        let files = [(); 3].map(|()| MemoryFiles::default());
        let stores = |files| Stores { files: Arc::new(files), ..Stores::in_memory() };
        let machines = Machines {
            env: Env::seeded(7),
            network: Arc::default(),
            uplinks: Default::default(),
            transport: Arc::default(),
            config,
            stores: files.clone().map(stores),
            files,
        };
        let Machines { env, network, transport, .. } = &machines;
        let settings = CoordinatorConfig { addr: "c".into(), ..Default::default() };
        let stores = copra_coordinator::Stores::in_memory();
        let coordinator = Coordinator::start(settings, env.clone(), stores, transport.clone());
        let coordinator = coordinator.await.unwrap();
        for network in machines.uplinks.iter().chain([network]) {
            network.add_coordinator("c", coordinator.service());
        }
        let nodes = join_all((0..3).map(|number| machines.start(number))).await;
        let client = KvClient::connect(env.clone(), network.clone(), &["c".into()]).await.unwrap();
        Self { client, nodes, machines, _coordinator: coordinator }
    }

    pub async fn lead(&self, name: &str, number: usize) {
        let to = self.nodes[number].id();
        self.client.transfer_leader(&key(name), to).await.unwrap();
        assert_eq!(self.client.regions(KeyRange::point(key(name))).await.unwrap()[0].leader, to);
    }

    fn replica(&self, name: &str, number: usize) -> Arc<Replica> {
        let mut replicas = self.nodes[number].replicas.all().into_iter();
        replicas.find(|replica| replica.region.range.contains(&key(name))).unwrap()
    }

    pub async fn stop(&self, number: usize) {
        self.nodes[number].stop().await;
        self.machines.network.add_kv(&format!("kv{number}"), Arc::new(Down));
    }

    pub async fn write(&self, name: &str, value: &str) {
        let mut txn = self.client.begin();
        set(&mut txn, name, value).await;
        txn.commit().await.unwrap();
    }

    pub async fn get(&self, name: &str) -> Option<Bytes> {
        self.client.get_latest(&[key(name)]).await.unwrap().remove(0)
    }
}

#[tokio::test(start_paused = true)]
async fn row_locks_move_with_the_leader() {
    let trio = Trio::new().await;
    let (mut holder, mut other) = (trio.client.begin(), trio.client.begin());
    set(&mut holder, "a", "held").await;
    for number in [0, 1, 2, 0] {
        trio.lead("a", number).await;
        assert_eq!(other.lock(&[key("a")], LockWait::NoWait).await, Err(KvError::LockNotAvailable));
    }
    holder.commit().await.unwrap();
    trio.lead("a", 1).await;
    other.lock(&[key("a")], LockWait::NoWait).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_hand_over_that_failed_brings_no_released_lock_back() {
    let trio = Trio::new().await;
    trio.lead("a", 0).await;
    let (mut first, mut second) = (trio.client.begin(), trio.client.begin());
    set(&mut first, "a", "first").await;
    assert!(matches!(trio.replica("a", 0).hand_over(&[]).await, Err(Reason::Busy(_))));
    first.rollback().await;
    set(&mut second, "a", "second").await;
    trio.lead("a", 1).await;
    second.commit().await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_hand_over_that_a_split_overtakes_leaves_the_region_granting_locks() {
    let trio = Trio::new().await;
    trio.lead("z", 0).await;
    let connect_followers = |is_connected: bool| {
        for number in [1, 2] {
            let service = is_connected.then(|| trio.nodes[number].raft_service());
            trio.machines.transport.set(&format!("kv{number}"), service);
        }
    };
    // The split is in the log, and cannot commit until the hand-over has begun.
    connect_followers(false);
    let replica = trio.replica("z", 0);
    let hand_over = async {
        sleep(Duration::from_millis(10)).await;
        let mut hand_over = std::pin::pin!(replica.hand_over(&[]));
        assert!(futures::poll!(&mut hand_over).is_pending());
        connect_followers(true);
        hand_over.await
    };
    let (split, handed) = tokio::join!(replica.split(vec![key("m")]), hand_over);
    split.unwrap();
    assert!(matches!(handed, Err(Reason::StaleRegion(_))), "{handed:?}");
    trio.client.begin().lock(&[key("z")], LockWait::NoWait).await.unwrap();
    trio.lead("z", 1).await;
}

#[tokio::test(start_paused = true)]
async fn updates_of_one_row_all_succeed_while_its_leader_moves_and_it_splits() {
    let trio = Trio::new().await;
    let writers = join_all((0..60).map(|_| increment(&trio.client, &["a", "z"])));
    let disturb = async {
        for turn in 0..9 {
            sleep(Duration::from_millis(45)).await;
            trio.lead(["a", "z"][turn % 2], turn % 3).await;
            if turn == 4 {
                trio.client.split(vec![key("m")]).await.unwrap();
            }
            trio.client.flush(KeyRange::all(), true).await.unwrap();
        }
    };
    tokio::join!(writers, disturb);
    assert_eq!([trio.get("a").await, trio.get("z").await], [Some("60".into()), Some("60".into())]);
}

#[tokio::test(start_paused = true)]
async fn a_raft_snapshot_carries_a_spilled_transaction() {
    let mut trio = Trio::new().await;
    trio.lead("a", 0).await;
    trio.stop(2).await;
    let mut txn = trio.client.begin();
    txn.set_spill_bytes(0);
    for name in ["a", "b", "c", "d"] {
        set(&mut txn, name, name).await;
        txn.spill_if_full().await.unwrap();
        trio.client.flush(KeyRange::all(), false).await.unwrap();
    }
    sleep(Duration::from_secs(10)).await;
    trio.nodes[2] = trio.machines.start(2).await;
    sleep(Duration::from_secs(5)).await;
    // Replaying the log would have left it in the row store.
    let (replicas, _) = trio.client.run_statistics(KeyRange::all()).await.unwrap();
    let returned = replicas.iter().find(|replica| replica.node == trio.nodes[2].id()).unwrap();
    assert!(returned.runs.iter().any(|run| run.provisional && run.file.is_some()));

    trio.lead("a", 2).await;
    assert_eq!(trio.get("c").await, None);
    txn.commit().await.unwrap();
    assert_eq!(trio.get("c").await, Some("c".into()));
}

#[tokio::test(start_paused = true)]
async fn a_vacuum_reaches_followers_and_names_the_node_that_is_down() {
    let trio = Trio::new().await;
    trio.lead("a", 0).await;
    for _ in 0..5 {
        increment(&trio.client, &["a"]).await;
    }
    trio.stop(1).await;
    trio.client.set_history(Duration::ZERO).await.unwrap();
    let unreachable = trio.client.vacuum(KeyRange::all(), Vacuum::Plain).await.unwrap();
    assert_eq!(unreachable.iter().map(|node| &*node.addr).collect::<Vec<_>>(), ["kv1"]);

    let (replicas, also_unreachable) = trio.client.run_statistics(KeyRange::all()).await.unwrap();
    assert_eq!((replicas.len(), also_unreachable), (2, unreachable));
    for replica in replicas {
        let runs: Vec<_> = replica.runs.iter().filter(|run| run.rows > 0).collect();
        assert!(matches!(runs[..], [run] if run.rows == 1 && run.file.is_some()), "{runs:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_leader_that_is_cut_off_from_the_coordinator_hands_over() {
    let trio = Trio::new().await;
    trio.lead("a", 0).await;
    trio.machines.uplinks[0].add_coordinator("c", LocalNetwork::default().coordinator("c"));
    increment(&trio.client, &["a"]).await;
    assert_eq!(trio.get("a").await, Some("1".into()));
    sleep(Duration::from_secs(5)).await;
    assert_eq!(trio.replica("a", 0).group.leading_term(), None);
}

#[tokio::test(start_paused = true)]
async fn idle_regions_are_reported_only_when_the_safe_point_needs_it() {
    /// Counts the regions in heartbeats.
    struct Counting(Arc<dyn CoordinatorService>, Arc<AtomicUsize>);

    #[async_trait]
    impl CoordinatorService for Counting {
        async fn call(
            &self,
            call: coordinator::Request,
        ) -> Result<coordinator::Response, RpcError> {
            if let Some(coordinator::request::Body::NodeHeartbeat(heartbeat)) = &call.body {
                self.1.fetch_add(heartbeat.regions.len(), SeqCst);
            }
            self.0.call(call).await
        }
    }

    let (trio, reports) = (Trio::new().await, Arc::new(AtomicUsize::new(0)));
    trio.client.set_history(Duration::from_secs(60)).await.unwrap();
    trio.client.split(vec![key("g"), key("m")]).await.unwrap();
    sleep(Duration::from_secs(10)).await;
    for uplink in &trio.machines.uplinks {
        uplink.add_coordinator("c", Arc::new(Counting(uplink.coordinator("c"), reports.clone())));
    }
    sleep(Duration::from_secs(20)).await;
    assert_eq!(reports.load(SeqCst), 0);

    let quiet_at = trio.client.timestamp().await.unwrap().ts;
    sleep(Duration::from_secs(75)).await;
    assert!(trio.nodes[0].replicas.context.safe_point() > quiet_at);
    assert!((3..=6).contains(&reports.load(SeqCst)), "{reports:?}");
}
