//! Dead clients, lost replies and repeated calls.

use copra_kv_client::KvError;
use copra_proto::kv::{CheckStatus, Commit, Get, Lock};
use copra_proto::metadata::Empty;
use tokio::time::sleep;

use super::*;

/// A client prewrites `a`, its primary, and `z` in another region.
async fn half_done() -> (World, Timestamp) {
    let world = World::new().await;
    world.write(&[("a", "old"), ("z", "old")]).await;
    world.split(&["m"]).await;
    let start_ts = world.now().await;
    for name in ["a", "z"] {
        world.send(name, prewrite(start_ts, "a", &[(name, "new")])).await.unwrap();
    }
    (world, start_ts)
}

#[tokio::test(start_paused = true)]
async fn a_reader_finishes_a_commit_that_reached_its_primary() {
    let (mut world, start_ts) = half_done().await;
    world.send("a", Commit { start_ts, commit_ts: world.now().await }).await.unwrap();
    world.client.flush(KeyRange::all(), true).await.unwrap();
    world.crash().await;
    assert_eq!(world.client.get_latest(&[key("z")]).await.unwrap(), [Some("new".into())]);
    assert_eq!(world.contents().await, "a=new z=new");
}

#[tokio::test(start_paused = true)]
async fn a_reader_undoes_a_dead_clients_prewrite_for_good() {
    let (mut world, start_ts) = half_done().await;
    let earlier =
        world.send("z", Get { ts: start_ts, keys: vec![key("z")], own: None }).await.unwrap();
    assert_eq!(earlier.values[0].value.as_ref().unwrap(), "old", "it can only commit later");
    assert_eq!(world.contents().await, "a=old z=old");

    // The client was only slow. Its mark outlives a split, a flush and a crash.
    world.split(&["b"]).await;
    world.crash().await;
    let refused = Reason::RolledBack(Empty {});
    assert_eq!(
        world.send("a", Commit { start_ts, commit_ts: world.now().await }).await.unwrap_err(),
        refused
    );
    assert_eq!(
        world.send("a", prewrite(start_ts, "a", &[("a", "new")])).await.unwrap_err(),
        refused
    );
}

#[tokio::test(start_paused = true)]
async fn a_primary_that_never_arrived_can_no_longer_arrive() {
    let world = World::new().await;
    world.split(&["m"]).await;
    let start_ts = world.now().await;
    world.send("z", prewrite(start_ts, "a", &[("z", "new")])).await.unwrap();
    let undecided =
        world.send("a", CheckStatus { start_ts, primary: key("a"), abort: false }).await.unwrap();
    assert_eq!((undecided.commit_ts, undecided.rolled_back), (None, false));

    world.write(&[("z", "other")]).await;
    let late = world.send("a", prewrite(start_ts, "a", &[("a", "new")])).await;
    assert_eq!(late, Err(Reason::RolledBack(Empty {})));
    assert_eq!(world.contents().await, "z=other");
}

#[tokio::test(start_paused = true)]
async fn a_dead_clients_row_lock_is_dropped() {
    let world = World::new().await;
    let Prewrite { start_ts, owner, .. } = prewrite(world.now().await, "a", &[]);
    for name in ["met", "never met"] {
        world
            .send(name, Lock { start_ts, owner, keys: vec![key(name)], ..Lock::default() })
            .await
            .unwrap();
        match name {
            "met" => world.write(&[(name, "taken")]).await,
            _ => sleep(Duration::from_secs(30)).await,
        }
        assert_eq!(world.node.replicas.all()[0].row_lock_holders(), []);
    }
}

#[tokio::test(start_paused = true)]
async fn locks_that_nobody_meets_are_resolved_before_history_goes() {
    let (world, start_ts) = half_done().await;
    world.send("a", Commit { start_ts, commit_ts: world.now().await }).await.unwrap();
    world.write(&[("a", "newer")]).await;
    sleep(Duration::from_secs(120)).await;
    assert!(world.node.replicas.context.safe_point() > start_ts);
    world.client.flush(KeyRange::all(), true).await.unwrap();
    assert_eq!(world.contents().await, "a=newer z=new");
    let too_old = world.send("a", Get { ts: start_ts, keys: vec![key("a")], own: None }).await;
    assert!(matches!(too_old, Err(Reason::TooOld(_))), "{too_old:?}");
}

#[tokio::test(start_paused = true)]
async fn an_open_snapshot_keeps_its_history() {
    let world = World::new().await;
    world.write(&[("a", "old")]).await;
    let snapshot = world.client.snapshot().await.unwrap();
    world.write(&[("a", "new")]).await;
    sleep(Duration::from_secs(300)).await;
    world.client.flush(KeyRange::all(), true).await.unwrap();
    assert_eq!(snapshot.get(&[key("a")]).await.unwrap(), [Some("old".into())]);
}

#[tokio::test(start_paused = true)]
async fn a_repeated_one_phase_commit_is_not_applied_again() {
    let world = World::new().await;
    let start_ts = world.now().await;
    let one_phase = |pairs| Prewrite { one_phase: true, ..prewrite(start_ts, "a", pairs) };
    let first = world.send("a", one_phase(&[("a", "1"), ("z", "1")])).await.unwrap();
    world.write(&[("a", "2"), ("z", "2")]).await;
    assert_eq!(world.send("a", one_phase(&[("a", "1"), ("z", "1")])).await.unwrap(), first);

    // After a split the client would try two phases, and others may have the keys by then.
    let mut next = world.client.begin();
    set(&mut next, "z", "3").await;
    world.split(&["m"]).await;
    assert_eq!(world.send("z", prewrite(start_ts, "a", &[("z", "1")])).await.unwrap(), first);
    assert_eq!(world.contents().await, "a=2 z=2");
}

#[tokio::test(start_paused = true)]
async fn a_commit_whose_replies_are_lost_still_learns_that_it_happened() {
    let world = World::new().await;
    for (name, lost) in [("a", 1), ("b", usize::MAX)] {
        world.replies_to_lose.store(lost, SeqCst);
        let mut txn = world.client.begin();
        txn.insert(key(name), "once".into()).unwrap();
        txn.commit().await.unwrap().unwrap();
    }
    assert_eq!(world.contents().await, "a=once b=once");
}

#[tokio::test(start_paused = true)]
async fn a_commit_that_cannot_reach_its_region_says_whether_it_might_have_happened() {
    let world = World::new().await;
    world.write(&[("a", "old")]).await;
    let [mut unanswered, mut refused] = [(); 2].map(|()| world.client.begin());
    set(&mut unanswered, "a", "new").await;
    set(&mut refused, "b", "new").await;
    world.node.stop().await;

    world.replies_to_lose.store(1, SeqCst);
    assert!(matches!(unanswered.commit().await, Err(KvError::OutcomeUnknown(_))));
    assert!(matches!(refused.commit().await, Err(KvError::Unavailable(_))));
}

#[tokio::test(start_paused = true)]
async fn the_cache_is_kept_under_a_trickle_of_work_and_emptied_when_that_ends() {
    let world = World::new().await;
    world.write(&[("a", "1")]).await;
    world.client.flush(KeyRange::all(), false).await.unwrap();
    assert_eq!(world.contents().await, "a=1");
    for _ in 0..3 {
        tokio::time::sleep(Duration::from_secs(40)).await;
        assert!(world.node.statistics().cache_bytes > 0);
        world.write(&[("z", "2")]).await;
    }
    tokio::time::sleep(Duration::from_secs(70)).await;
    assert_eq!(world.node.statistics().cache_bytes, 0);
    assert_eq!(world.contents().await, "a=1 z=2");
}

#[tokio::test(start_paused = true)]
async fn a_node_with_a_log_or_runs_but_no_metadata_does_not_start_as_a_new_one() {
    let world = World::new().await;
    world.write(&[("a", "1")]).await;
    world.flush_only().await;
    world.node.stop().await;
    let Stores { log, files, .. } = world.stores.clone();
    for stores in [Stores { log, ..Stores::in_memory() }, Stores { files, ..Stores::in_memory() }] {
        let (config, env) = (world.config.clone(), world.env.clone());
        let transport = Arc::new(TcpRaftTransport::default());
        let started = KvNode::start(config, env, stores, world.network.clone(), transport).await;
        let error = started.err().unwrap().to_string();
        assert!(error.contains("no metadata"), "{error}");
    }
}
