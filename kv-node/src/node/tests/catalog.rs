//! Catalog leases, and transactions that start without a call.

use copra_kv_client::{KvError, Vacuum};
use tokio::time::{Instant, sleep};

use super::*;

async fn second_client(world: &World) -> KvClient {
    KvClient::connect(world.env.clone(), world.network.clone(), &["c".into()]).await.unwrap()
}

#[tokio::test(start_paused = true)]
async fn no_client_uses_a_version_while_another_counts_on_the_one_before() {
    let world = World::new().await;
    let (holder, publisher) = (world.client.clone(), second_client(&world).await);
    for _ in 0..5 {
        let version = world.now().await;
        assert!(holder.catalog_version().await.unwrap() < version);
        let watch = async {
            loop {
                let published = publisher.timestamp().await.unwrap().catalog_version;
                assert!(holder.catalog_version().await.unwrap() >= published);
                assert!(holder.begin().start_unread().await.unwrap() >= published);
                if published == version {
                    return;
                }
                sleep(Duration::from_millis(1)).await;
            }
        };
        tokio::join!(publisher.publish_catalog(version), watch).0.unwrap();
    }
}

#[tokio::test(start_paused = true)]
async fn a_publisher_gives_up_its_own_lease_instead_of_waiting_for_it() {
    let world = World::new().await;
    sleep(Duration::from_secs(1)).await;
    assert_eq!(world.client.catalog_version().await, Ok(Timestamp::ZERO));
    let (version, start) = (world.now().await, Instant::now());
    world.client.publish_catalog(version).await.unwrap();
    assert_eq!(world.client.catalog_version().await, Ok(version));
    assert_eq!(start.elapsed(), Duration::ZERO);
}

#[tokio::test(start_paused = true)]
async fn a_write_without_a_snapshot_is_not_lost_in_a_table_that_is_dropped_and_vacuumed() {
    let world = World::new().await;
    let (dropper, table) = (second_client(&world).await, KeyRange::prefixed(&TABLE.to_be_bytes()));
    dropper.set_history(Duration::ZERO).await.unwrap();
    dropper.split(vec![table.start.clone(), table.end.clone()]).await.unwrap();
    world.client.catalog_version().await.unwrap();
    let mut late = world.client.begin();
    assert_eq!(late.start_unread().await, Ok(Timestamp::ZERO));
    late.uses_schema(TABLE, 1);

    dropper.fence(TABLE, 2).await.unwrap();
    let version = world.now().await;
    dropper.publish_catalog(version).await.unwrap();
    dropper.drop_range(table).await.unwrap();
    dropper.vacuum(KeyRange::all(), Vacuum::Plain).await.unwrap();
    // Long enough for the table's region to be absorbed, if nothing held it.
    sleep(Duration::from_secs(60)).await;

    assert_eq!(world.client.begin().start_unread().await, Ok(version));
    late.insert(key("a"), "1".into()).unwrap();
    assert_eq!(late.commit().await, Err(KvError::SchemaChanged { table: TABLE }));
}

#[tokio::test(start_paused = true)]
async fn reserved_timestamps_are_distinct_and_never_below_the_safe_point() {
    let world = World::new().await;
    world.client.set_history(Duration::ZERO).await.unwrap();
    for round in 0..3 {
        let [mut first, mut second] = [(); 2].map(|()| world.client.begin());
        first.start_unread().await.unwrap();
        second.start_unread().await.unwrap();
        set(&mut first, "a", &round.to_string()).await;
        let refused = second.lock(&[key("a")], LockWait::NoWait).await;
        assert_eq!(refused, Err(KvError::LockNotAvailable));
        first.commit().await.unwrap();
        second.rollback().await;
        world.client.catalog_version().await.unwrap();
        world.client.vacuum(KeyRange::all(), Vacuum::Plain).await.unwrap();
    }
    assert_eq!(world.contents().await, "a=2");
}
