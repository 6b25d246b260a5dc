//! Splits, flushes, fences and restarts.

use copra_kv_client::{KvError, MAX_VALUE_BYTES};
use copra_proto::kv::{Commit, Get, SchemaVersion};
use tokio::time::sleep;

use super::*;

#[tokio::test(start_paused = true)]
async fn small_limits_force_splits_and_flushes_and_a_crash_loses_nothing() {
    let config =
        KvNodeConfig { region_bytes: 64 << 10, row_store_bytes: 128 << 10, ..Default::default() };
    let mut world = World::with(config).await;
    let name = |n: usize| format!("{:05}", n * 7919 % 10_000);
    for batch in 0..50 {
        let mut txn = world.client.begin();
        for n in batch * 200..(batch + 1) * 200 {
            txn.insert(key(&name(n)), name(n).repeat(10).into()).unwrap();
        }
        txn.commit().await.unwrap();
        sleep(Duration::from_millis(50)).await;
    }
    sleep(Duration::from_secs(2)).await;
    let regions = world.client.regions(KeyRange::all()).await.unwrap();
    assert!(regions.len() >= 8, "{regions:?}");
    assert!(regions.iter().all(|info| info.size_bytes <= 64 << 10), "{regions:?}");
    assert!(regions.is_sorted_by(|a, b| a.region.range.end == b.region.range.start));

    world.crash().await;
    let expected: Vec<_> =
        (0..10_000).map(|n| format!("{n:05}={}", format!("{n:05}").repeat(10))).collect();
    assert_eq!(world.contents().await, expected.join(" "));
}

#[tokio::test(start_paused = true)]
async fn a_prewrite_is_shared_out_by_a_split() {
    let world = World::new().await;
    let start_ts = world.now().await;
    world.send("a", prewrite(start_ts, "a", &[("z", "new")])).await.unwrap();
    world.send("a", prewrite(start_ts, "a", &[("a", "new"), ("z", "new")])).await.unwrap();
    world.split(&["m"]).await;
    world.send("a", Commit { start_ts, commit_ts: world.now().await }).await.unwrap();

    let blocked =
        world.send("z", Get { ts: world.now().await, keys: vec![key("z")], own: None }).await;
    assert!(matches!(blocked, Err(Reason::Blocked(by)) if by.holders[0].primary == Some(key("a"))));
    assert_eq!(world.contents().await, "a=new z=new");
}

#[tokio::test(start_paused = true)]
async fn splitting_at_an_existing_boundary_does_nothing() {
    let world = World::new().await;
    assert_eq!(world.client.split(vec![key("p"), key("g"), key("p")]).await, Ok(2));
    assert_eq!(world.client.split(vec![key("g"), key("h"), key("p")]).await, Ok(1));
    let regions = world.client.regions(KeyRange::new(key("g"), key("q"))).await.unwrap();
    let starts: Vec<_> = regions.into_iter().map(|info| info.region.range.start).collect();
    assert_eq!(starts, [key("g"), key("h"), key("p")]);
}

#[tokio::test(start_paused = true)]
async fn keys_that_are_unsorted_or_elsewhere_are_refused() {
    let world = World::new().await;
    world.split(&["m"]).await;
    for keys in [vec![key("b"), key("a")], vec![key("a"), key("a")], vec![key("a"), key("z")]] {
        let refused = world.send("a", Get { ts: Timestamp::MAX, keys, own: None }).await;
        assert!(matches!(refused, Err(Reason::Failed(_))), "{refused:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_fence_stops_older_schemas_in_every_later_piece_and_waits_for_their_prewrites() {
    let mut world = World::new().await;
    let start_ts = world.now().await;
    let schemas = vec![SchemaVersion { table: TABLE, version: 1 }];
    world
        .send("a", Prewrite { schemas, ..prewrite(start_ts, "a", &[("a", "dead")]) })
        .await
        .unwrap();
    world.client.fence(TABLE, 2).await.unwrap();
    assert_eq!(world.node.replicas.all()[0].report().await.unwrap().oldest_prewrite, None);

    world.split(&["m"]).await;
    world.crash().await;
    for (version, expected) in [(1, Err(KvError::SchemaChanged { table: TABLE })), (2, Ok(()))] {
        for name in ["a", "z"] {
            let mut txn = world.client.begin();
            txn.uses_schema(TABLE, version);
            txn.insert(key(name), version.to_string().into()).unwrap();
            assert_eq!(txn.commit().await.map(drop), expected);
        }
    }
    assert_eq!(world.contents().await, "a=2 z=2");
}

#[tokio::test(start_paused = true)]
async fn a_transaction_larger_than_a_log_entry_commits_whole() {
    let mut world = World::new().await;
    let rows = [("a", 5 << 20), ("b", MAX_VALUE_BYTES), ("c", 5 << 20), ("d", 1)];
    let mut txn = world.client.begin();
    for (name, bytes) in rows {
        txn.insert(key(name), vec![b'x'; bytes].into()).unwrap();
    }
    txn.commit().await.unwrap();
    world.crash().await;
    let values = world.client.get_latest(&rows.map(|(name, _)| key(name))).await.unwrap();
    let lengths: Vec<_> = values.iter().map(|value| value.as_ref().unwrap().len()).collect();
    assert_eq!(lengths, rows.map(|(_, bytes)| bytes));
}

#[tokio::test(start_paused = true)]
async fn a_node_refuses_another_cluster() {
    let world = World::new().await;
    world.node.stop().await;
    let settings = CoordinatorConfig { addr: "c".into(), replicas: 1, ..Default::default() };
    let (stores, transport) =
        (copra_coordinator::Stores::in_memory(), Arc::new(TcpRaftTransport::default()));
    let other =
        Coordinator::start(settings, Env::seeded(8), stores, transport.clone()).await.unwrap();
    world.network.add_coordinator("c", other.service());
    let refused =
        KvNode::start(world.config, world.env, world.stores, world.network, transport).await;
    assert!(refused.err().unwrap().to_string().contains("but this node is of cluster"));
}
