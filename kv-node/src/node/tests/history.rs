//! Reading the past, giving it up, and bulk writes made from it.

use copra_kv_client::{KvError, Vacuum};
use tokio::time::{Instant, sleep};

use super::*;
use crate::storage::Files;

async fn stored_versions(client: &KvClient) -> u64 {
    let (replicas, _) = client.run_statistics(KeyRange::all()).await.unwrap();
    replicas.iter().flat_map(|replica| &replica.runs).map(|run| run.rows).sum()
}

#[tokio::test(start_paused = true)]
async fn a_snapshot_of_the_past_holds_its_history() {
    let world = World::new().await;
    world.write(&[("a", "old")]).await;
    let then = world.now().await;
    world.write(&[("a", "new")]).await;
    sleep(Duration::from_secs(30)).await;
    let future = Timestamp(world.now().await.0 + (1 << 30));
    assert_eq!(world.client.snapshot_at(future).await.err(), Some(KvError::SnapshotInFuture));

    let past = world.client.snapshot_at(then).await.unwrap();
    sleep(Duration::from_secs(120)).await;
    world.client.vacuum(KeyRange::all(), Vacuum::Plain).await.unwrap();
    assert_eq!(past.get(&[key("a")]).await.unwrap(), [Some("old".into())]);
    drop(past);
    world.client.vacuum(KeyRange::all(), Vacuum::Plain).await.unwrap();
    assert_eq!(world.client.snapshot_at(then).await.err(), Some(KvError::SnapshotTooOld));
}

#[tokio::test(start_paused = true)]
async fn with_no_history_a_vacuum_promptly_keeps_only_what_snapshots_need() {
    let world = World::new().await;
    let idle = KvClient::connect(world.env.clone(), world.network.clone(), &["c".into()]).await;
    let (idle, full) = (idle.unwrap(), Vacuum::Full { max_run_bytes: 1 << 20 });
    world.split(&["m"]).await;
    for value in ["1", "2", "3"] {
        world.write(&[("a", value), ("z", value)]).await;
    }
    let open = idle.snapshot().await.unwrap();
    world.write(&[("a", "4")]).await;
    assert_eq!(world.client.vacuum(KeyRange::all(), full).await.unwrap(), []);
    assert_eq!(stored_versions(&world.client).await, 7);

    idle.set_history(Duration::ZERO).await.unwrap();
    assert_eq!(world.client.history().await.unwrap(), Duration::ZERO);
    let start = Instant::now();
    world.client.vacuum(KeyRange::all(), full).await.unwrap();
    assert!(start.elapsed() < Duration::from_secs(1));
    assert_eq!(open.get(&[key("a")]).await.unwrap(), [Some("3".into())]);
    assert_eq!(stored_versions(&world.client).await, 3);
    drop(open);
    world.client.vacuum(KeyRange::all(), full).await.unwrap();
    assert_eq!(stored_versions(&world.client).await, 2);
}

#[tokio::test(start_paused = true)]
async fn a_dropped_range_goes_once_its_last_reader_has() {
    let mut world = World::new().await;
    world.write(&[("a", "1"), ("z", "1")]).await;
    let reader = world.client.snapshot().await.unwrap();
    world.client.drop_range(KeyRange::prefixed(&TABLE.to_be_bytes())).await.unwrap();
    world.split(&["m"]).await;
    world.crash().await;
    sleep(Duration::from_secs(120)).await;
    assert_eq!(reader.get(&[key("z")]).await.unwrap(), [Some("1".into())]);
    drop(reader);
    sleep(Duration::from_secs(30)).await;
    assert_eq!(world.files.list().unwrap(), []);
}

#[tokio::test(start_paused = true)]
async fn an_ingest_yields_to_whatever_happened_since_its_snapshot() {
    let world = World::new().await;
    world.split(&["m"]).await;
    world.write(&[("before", "other")]).await;
    let snapshot = world.client.snapshot().await.unwrap();
    world.write(&[("same", "entry"), ("since", "other")]).await;
    let [mut deleter, mut holder] = [(); 2].map(|()| world.client.begin());
    deleter.delete(key("deleted")).unwrap();
    deleter.commit().await.unwrap();
    holder.lock(&[key("locked")], PATIENT).await.unwrap();

    let names = ["before", "deleted", "free", "locked", "same", "since", "z"];
    let entries = names.map(|name| (key(name), Bytes::from("entry"))).to_vec();
    let other = Some(Bytes::from("other"));
    let left_out =
        [("before", other.clone()), ("deleted", None), ("locked", None), ("since", other)];
    let left_out = left_out.map(|(name, value)| (key(name), value));
    for _ in 0..2 {
        assert_eq!(snapshot.ingest(entries.clone()).await.unwrap(), left_out);
    }
    assert_eq!(world.contents().await, "before=other free=entry same=entry since=other z=entry");
}
