//! Whole coordinators over an in-process transport, on a paused clock.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use copra_proto::coordinator::refusal::Reason;
use copra_proto::coordinator::*;
use copra_proto::env::Env;
use copra_proto::ids::{ClientId, ClusterId, NodeId, Timestamp};
use copra_proto::metadata::{Holder, KeyRange, Node, Owner};
use copra_proto::raft::LocalRaftTransport;
use copra_proto::service::Call;
use tokio::time::{Instant, sleep};

use crate::{Coordinator, CoordinatorConfig, StartError, Stores};

const PEERS: [&str; 3] = ["a", "b", "c"];
const SECOND: Duration = Duration::from_secs(1);

struct Cluster {
    env: Env,
    transport: Arc<LocalRaftTransport>,
    stores: BTreeMap<&'static str, Stores>,
    running: BTreeMap<&'static str, Coordinator>,
}

impl Cluster {
    fn new() -> Self {
        let env = Env::seeded(1);
        Self { env, transport: Arc::default(), stores: BTreeMap::new(), running: BTreeMap::new() }
    }

    async fn of_three() -> Self {
        let mut cluster = Self::new();
        for addr in PEERS {
            cluster.start(addr, &PEERS, None).await;
        }
        cluster
    }

    async fn start(&mut self, addr: &'static str, peers: &[&str], join: Option<&str>) {
        let config = CoordinatorConfig {
            addr: addr.to_owned(),
            peers: peers.iter().map(ToString::to_string).collect(),
            join: join.map(str::to_owned),
            replicas: 1,
            history: SECOND,
            ..CoordinatorConfig::default()
        };
        let stores = self.stores.entry(addr).or_insert_with(Stores::in_memory).clone();
        let coordinator =
            Coordinator::start(config, self.env.clone(), stores, self.transport.clone())
                .await
                .unwrap();
        self.transport.set(addr, Some(coordinator.raft_service()));
        self.running.insert(addr, coordinator);
    }

    async fn stop(&mut self, addr: &str) {
        self.transport.set(addr, None);
        self.running.remove(addr).unwrap().stop().await;
    }

    /// Tries every member for a while, and tells who answered.
    async fn try_call<C: Call<request::Body, response::Body>>(
        &self,
        call: C,
    ) -> Option<(&'static str, C::Reply)> {
        let deadline = Instant::now() + 10 * SECOND;
        while Instant::now() < deadline {
            for (addr, coordinator) in &self.running {
                let request = Request { body: Some(call.clone().into()), ..Request::default() };
                if let Some(reply) =
                    C::reply(coordinator.service().call(request).await.unwrap().body.unwrap())
                {
                    return Some((addr, reply));
                }
            }
            sleep(SECOND / 20).await;
        }
        None
    }

    async fn call<C: Call<request::Body, response::Body>>(&self, call: C) -> C::Reply {
        self.try_call(call).await.expect("no coordinator answered").1
    }

    async fn next_id(&self) -> u64 {
        self.call(AllocateIds { counter: 5, count: 1, at_least: 0 }).await.first
    }
}

#[tokio::test(start_paused = true)]
async fn peers_start_in_any_order_and_wait_for_each_other() {
    let mut cluster = Cluster::new();
    for addr in ["c", "a", "b"] {
        assert_eq!(cluster.try_call(Hello {}).await, None);
        cluster.start(addr, &PEERS, None).await;
    }
    let (leader, welcome) = cluster.try_call(Hello {}).await.unwrap();
    assert!(!welcome.bootstrapped);

    sleep(SECOND).await;
    let follower = cluster.running[PEERS.iter().find(|addr| **addr != leader).unwrap()].service();
    for (cluster, reason) in [
        (welcome.cluster, Reason::NotLeader(leader.to_owned())),
        (ClusterId(9), Reason::WrongCluster(welcome.cluster)),
    ] {
        let request = Request { cluster, body: Some(Hello {}.into()) };
        assert_eq!(follower.call(request).await, Ok(Err(reason).into()));
    }
}

#[tokio::test(start_paused = true)]
async fn timestamps_ids_and_the_catalog_version_only_rise_across_leaders() {
    let mut cluster = Cluster::of_three().await;
    let mut last = Timestamp::ZERO;
    for round in 1..=6 {
        let (leader, reply) = cluster.try_call(GetTimestamps { count: 1000 }).await.unwrap();
        assert!(reply.first > last);
        assert_eq!(reply.catalog_version, last);
        last = Timestamp(reply.first.0 + 999);
        cluster.call(PublishCatalog { version: last, client: None }).await;
        assert_eq!(cluster.next_id().await, round);
        cluster.stop(leader).await;
        cluster.start(leader, &PEERS, None).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_wiped_member_has_no_vote_until_it_is_added_as_a_new_one() {
    let mut cluster = Cluster::of_three().await;
    cluster.next_id().await;
    // Only a and b hold the second id. With a away, b's former vote must not let c forget it.
    cluster.stop("c").await;
    assert_eq!(cluster.next_id().await, 2);
    cluster.stop("a").await;
    cluster.stop("b").await;
    cluster.stores.remove("b");
    cluster.start("b", &PEERS, None).await;
    cluster.start("c", &PEERS, None).await;
    assert_eq!(cluster.try_call(Hello {}).await, None);

    cluster.start("a", &PEERS, None).await;
    assert_eq!(cluster.next_id().await, 3);
    sleep(10 * SECOND).await;
    cluster.stop("a").await;
    assert_eq!(cluster.next_id().await, 4);
}

#[tokio::test(start_paused = true)]
async fn a_lone_coordinator_moves_to_an_address_and_grows_to_three() {
    let mut cluster = Cluster::new();
    cluster.start("local", &[], None).await;
    cluster.next_id().await;
    cluster.stop("local").await;
    cluster.stores.insert("a", cluster.stores["local"].clone());
    cluster.start("b", &[], Some("a")).await;
    cluster.start("a", &["a"], None).await;
    cluster.start("c", &[], Some("b")).await;
    sleep(10 * SECOND).await;
    for (addr, id) in PEERS.into_iter().zip(2..) {
        cluster.stop(addr).await;
        assert_eq!(cluster.next_id().await, id);
        cluster.start(addr, &[], None).await;
    }
}

#[tokio::test(start_paused = true)]
async fn the_safe_point_waits_for_a_dead_clients_prewrite_and_survives_a_restart() {
    let mut cluster = Cluster::new();
    cluster.start("a", &[], None).await;
    let node = Node { id: NodeId(cluster.next_id().await), addr: "kv".to_owned() };
    cluster.call(RegisterNode { node: node.clone() }).await;
    let idle = NodeHeartbeat { node: node.id, regions: Vec::new(), taken_at: Timestamp(900) };
    let region = cluster.call(idle.clone()).await.first_region.unwrap();

    let holder = Holder {
        start_ts: Timestamp(500),
        owner: Owner { client: ClientId(1), serial: 1 },
        ..Holder::default()
    };
    let report = RegionReport {
        region,
        rows: 7,
        oldest_prewrite: Some(holder.clone()),
        ..RegionReport::default()
    };
    cluster.call(NodeHeartbeat { regions: vec![report], ..idle.clone() }).await;
    let found = cluster.call(ScanRegions { range: KeyRange::all(), limit: 9 }).await;
    assert_eq!(
        (found.regions[0].leader, found.regions[0].rows, found.nodes),
        (Some(node.id), 7, vec![node])
    );

    sleep(20 * SECOND).await;
    let survivor = ClientHeartbeat {
        client: ClientId(2),
        oldest_read: Timestamp(800),
        ..ClientHeartbeat::default()
    };
    assert_eq!(cluster.call(survivor).await.abandoned, [holder]);
    cluster.stop("a").await;
    cluster.start("a", &[], None).await;
    assert_eq!(cluster.call(idle).await.safe_point, Timestamp(499));
}

#[tokio::test]
async fn a_data_directory_has_one_coordinator() {
    let directory = tempfile::tempdir().unwrap();
    let mut cluster = Cluster { env: Env::system(), ..Cluster::new() };
    let env = cluster.env.clone();
    let open = || Coordinator::open(directory.path(), CoordinatorConfig::default(), env.clone());
    cluster.running.insert("a", open().await.unwrap());
    assert!(matches!(open().await, Err(StartError::DataDir(_))));
    assert_eq!(cluster.next_id().await, 1);
    cluster.stop("a").await;
}
