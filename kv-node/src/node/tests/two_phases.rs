//! Commits in several regions.

use copra_kv_client::KvError;
use copra_proto::kv::{CheckStatus, Commit};
use tokio::time::{Instant, sleep};

use super::*;

async fn two_regions() -> World {
    let world = World::new().await;
    world.write(&[("a", "old"), ("y", "old"), ("z", "old")]).await;
    world.split(&["m"]).await;
    world
}

fn applied(world: &World) -> Vec<u64> {
    let mut replicas = world.node.replicas.all();
    replicas.sort_by_key(|replica| replica.region.range.start.clone());
    replicas.iter().map(|replica| replica.applied()).collect()
}

#[tokio::test(start_paused = true)]
async fn the_largest_share_takes_one_entry_unless_the_rest_is_large_too() {
    for (low, high, expected) in [(1, 2, [2, 1]), (2, 1, [1, 2]), (1100, 1200, [2, 2])] {
        let world = two_regions().await;
        world.write(&[("a", "new")]).await;
        world.write(&[("z", "new")]).await;
        let (before, mut txn) = (applied(&world), world.client.begin());
        let names = (0..low).map(|n| format!("b{n}")).chain((0..high).map(|n| format!("x{n}")));
        names.for_each(|name| txn.insert(key(&name), "new".into()).unwrap());
        txn.commit().await.unwrap();
        sleep(Duration::from_secs(1)).await;
        let entries: Vec<_> =
            applied(&world).iter().zip(before).map(|(now, was)| now - was).collect();
        assert_eq!(entries, expected);
        assert_eq!(world.contents().await.matches("=new").count(), low + high + 2);
    }
}

#[tokio::test(start_paused = true)]
async fn a_refusal_of_the_last_share_undoes_the_others() {
    let world = two_regions().await;
    let mut txn = world.client.begin();
    set(&mut txn, "a", "new").await;
    set(&mut txn, "y", "new").await;
    txn.insert(key("z"), "new".into()).unwrap();
    assert!(matches!(txn.commit().await, Err(KvError::AlreadyExists { .. })));
    let started = Instant::now();
    world.write(&[("a", "next"), ("y", "next")]).await;
    assert_eq!(world.contents().await, "a=next y=next z=old");
    assert_eq!(started.elapsed(), Duration::ZERO, "no lock was left");
}

#[tokio::test(start_paused = true)]
async fn a_last_share_that_another_client_has_split_commits_whole() {
    let world = two_regions().await;
    let mut txn = world.client.begin();
    for name in ["a", "y", "z"] {
        set(&mut txn, name, "new").await;
    }
    let coordinators = &world.config.coordinators;
    let other = KvClient::connect(world.env.clone(), world.network.clone(), coordinators).await;
    other.unwrap().split(vec![key("z")]).await.unwrap();
    txn.commit().await.unwrap();
    assert_eq!(world.contents().await, "a=new y=new z=new");
}

#[tokio::test(start_paused = true)]
async fn the_last_share_decides_for_a_client_that_then_dies() {
    for is_in_time in [true, false] {
        let mut world = two_regions().await;
        let start_ts = world.now().await;
        world.send("a", prewrite(start_ts, "y", &[("a", "new")])).await.unwrap();
        if !is_in_time {
            world
                .send("y", CheckStatus { start_ts, primary: key("y"), abort: true })
                .await
                .unwrap();
        }
        let last = prewrite(start_ts, "y", &[("y", "new"), ("z", "new")]);
        let outcome = world.send("y", Prewrite { one_phase: true, ..last }).await;
        assert_eq!(outcome.is_ok(), is_in_time);
        world.crash().await;
        let expected = if is_in_time { "a=new y=new z=new" } else { "a=old y=old z=old" };
        assert_eq!(world.contents().await, expected);
    }
}

#[tokio::test(start_paused = true)]
async fn a_secondarys_commit_is_deferred_only_while_nobody_waits_for_it() {
    let world = two_regions().await;
    let moment = Duration::from_millis(2);
    for reader_comes_first in [true, false] {
        let (start_ts, value) = (world.now().await, reader_comes_first.to_string());
        world.send("a", prewrite(start_ts, "z", &[("a", &value)])).await.unwrap();
        let (commit, started) = (Commit { start_ts, commit_ts: world.now().await }, Instant::now());
        let commit = async {
            sleep(moment * u32::from(reader_comes_first)).await;
            world.send("a", commit).await.unwrap();
            started.elapsed()
        };
        let read = async {
            sleep(moment * u32::from(!reader_comes_first)).await;
            world.client.get_latest(&[key("a")]).await.unwrap()
        };
        assert_eq!(tokio::join!(commit, read), (moment, vec![Some(value.into())]));
    }
}
