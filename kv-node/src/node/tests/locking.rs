//! Live transactions meeting each other.

use copra_kv_client::KvError;
use futures::future::join_all;
use tokio::time::sleep;

use super::*;

pub async fn increment(client: &KvClient, names: &[&str]) {
    let mut txn = client.begin();
    let keys: Vec<_> = names.iter().map(|name| key(name)).collect();
    for (key, row) in keys.iter().zip(txn.lock(&keys, PATIENT).await.unwrap()) {
        let count: u32 =
            row.value.map_or(0, |value| str::from_utf8(&value).unwrap().parse().unwrap());
        txn.put(key.clone(), (count + 1).to_string().into()).unwrap();
    }
    // Long enough for the others to queue, and for some of their waits to outlast a slice.
    sleep(Duration::from_millis(10)).await;
    txn.commit().await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn writers_of_the_same_rows_all_succeed_in_turn_while_the_region_splits() {
    let world = World::new().await;
    let orders = [["a", "z"], ["z", "a"]];
    let writers = join_all((0..40).map(|n| increment(&world.client, &orders[n % 2])));
    let splitter = async {
        sleep(Duration::from_millis(105)).await;
        world.split(&["m"]).await;
        world.client.flush(KeyRange::all(), true).await.unwrap();
    };
    tokio::join!(writers, splitter);
    assert_eq!(world.contents().await, "a=40 z=40");
}

#[tokio::test(start_paused = true)]
async fn a_snapshot_keeps_its_rows_while_a_lock_reads_the_newest() {
    let world = World::new().await;
    world.write(&[("a", "old")]).await;
    let mut txn = world.client.begin();
    let snapshot = txn.snapshot().await.unwrap();
    world.write(&[("a", "new"), ("b", "new")]).await;

    assert_eq!(
        snapshot.get(&[key("b"), key("a"), key("b")]).await.unwrap(),
        [None, Some("old".into()), None]
    );
    let row = txn.lock(&[key("a")], PATIENT).await.unwrap().remove(0);
    assert_eq!(row.value.unwrap(), "new");
    assert!(row.commit_ts > snapshot.ts());
    assert_eq!(world.contents().await, "a=new b=new", "a row lock stops no reader");
}

#[tokio::test(start_paused = true)]
async fn two_transactions_that_start_at_one_snapshot_stay_two() {
    let world = World::new().await;
    let snapshot = world.client.snapshot().await.unwrap();
    let [mut first, mut second] = [(); 2].map(|()| world.client.begin());
    first.start_at(&snapshot);
    second.start_at(&snapshot);
    set(&mut first, "a", "first").await;
    assert_eq!(second.lock(&[key("a")], LockWait::NoWait).await, Err(KvError::LockNotAvailable));
}

#[tokio::test(start_paused = true)]
async fn a_live_holder_is_waited_for_only_as_long_as_asked() {
    let world = World::new().await;
    let (mut holder, mut waiter) = (world.client.begin(), world.client.begin());
    set(&mut holder, "b", "held").await;
    let keys = [key("a"), key("b")];
    assert_eq!(waiter.lock(&keys, LockWait::NoWait).await, Err(KvError::LockNotAvailable));
    // Far longer than a dead client's locks last.
    let wait = LockWait::For(Duration::from_secs(30));
    assert_eq!(waiter.lock(&keys, wait).await, Err(KvError::LockWaitTimeout));

    waiter.rollback().await;
    holder.lock(&[key("a")], LockWait::NoWait).await.unwrap();
    holder.commit().await.unwrap();
    assert_eq!(world.contents().await, "b=held");
}

#[tokio::test(start_paused = true)]
async fn one_of_two_deadlocked_transactions_is_refused() {
    let world = World::new().await;
    world.split(&["m"]).await;
    let cross = async |first, second| {
        let mut txn = world.client.begin();
        set(&mut txn, first, first).await;
        sleep(Duration::from_millis(10)).await;
        txn.lock(&[key(second)], PATIENT).await?;
        txn.commit().await.map(drop)
    };
    let outcomes = tokio::join!(cross("a", "z"), cross("z", "a"));
    let survivor = match outcomes {
        (Ok(()), Err(KvError::Deadlock)) => "a=a",
        (Err(KvError::Deadlock), Ok(())) => "z=z",
        other => panic!("{other:?}"),
    };
    assert_eq!(world.contents().await, survivor);
}

#[tokio::test(start_paused = true)]
async fn an_insert_of_an_existing_key_writes_nothing_in_any_region() {
    let world = World::new().await;
    world.write(&[("z", "first")]).await;
    for split in [false, true] {
        if split {
            world.split(&["m"]).await;
        }
        let mut txn = world.client.begin();
        txn.insert(key("a"), "second".into()).unwrap();
        txn.insert(key("z"), "second".into()).unwrap();
        assert_eq!(txn.commit().await, Err(KvError::AlreadyExists { key: key("z") }));
        assert_eq!(world.contents().await, "z=first");
    }
}

#[tokio::test(start_paused = true)]
async fn a_commit_is_answered_only_once_its_row_locks_are_released() {
    let world = World::new().await;
    world.write(&[("z", "first")]).await;
    world.split(&["m"]).await;
    let is_unlocked = || world.node.replicas.all().iter().all(|r| r.row_lock_holders().is_empty());

    let mut refused = world.client.begin();
    set(&mut refused, "a", "second").await;
    refused.insert(key("z"), "second".into()).unwrap();
    assert_eq!(refused.commit().await, Err(KvError::AlreadyExists { key: key("z") }));
    assert!(is_unlocked());

    // The commit has nothing to send to the region of the merge lock.
    let mut committed = world.client.begin();
    committed.lock_for_merge(&[key("z")], PATIENT).await.unwrap();
    set(&mut committed, "a", "third").await;
    committed.commit().await.unwrap();
    assert!(is_unlocked());
    assert_eq!(world.contents().await, "a=third z=first");
}

#[tokio::test(start_paused = true)]
async fn an_unlocked_insert_waits_for_the_keys_holder() {
    let world = World::new().await;
    let (mut holder, mut inserter) = (world.client.begin(), world.client.begin());
    set(&mut holder, "a", "holder").await;
    inserter.insert(key("a"), "inserter".into()).unwrap();
    let slow_commit = async {
        sleep(Duration::from_secs(1)).await;
        holder.commit().await.unwrap();
    };
    let (inserted, ()) = tokio::join!(inserter.commit(), slow_commit);
    assert_eq!(inserted, Err(KvError::AlreadyExists { key: key("a") }));
    assert_eq!(world.contents().await, "a=holder");
}

#[tokio::test(start_paused = true)]
async fn a_lock_lost_in_a_crash_matters_only_if_another_took_it() {
    let mut world = World::new().await;
    let [mut undisturbed, mut overwritten, mut guard_only] = [(); 3].map(|()| world.client.begin());
    set(&mut undisturbed, "a", "kept").await;
    set(&mut overwritten, "b", "lost").await;
    set(&mut guard_only, "c", "lost").await;
    guard_only.lock(&[key("guard")], PATIENT).await.unwrap();
    world.crash().await;

    let mut thief = world.client.begin();
    set(&mut thief, "b", "thief").await;
    thief.lock(&[key("guard")], PATIENT).await.unwrap();
    thief.commit().await.unwrap();

    undisturbed.commit().await.unwrap();
    assert_eq!(overwritten.commit().await, Err(KvError::LockLost));
    assert_eq!(guard_only.commit().await, Err(KvError::LockLost));
    assert_eq!(world.contents().await, "a=kept b=thief");
}

#[tokio::test(start_paused = true)]
async fn an_insert_that_waits_in_one_region_holds_up_no_reader_in_another() {
    let world = World::new().await;
    world.split(&["m"]).await;
    let (mut holder, mut inserter) = (world.client.begin(), world.client.begin());
    set(&mut holder, "z", "holder").await;
    inserter.insert(key("a"), "inserter".into()).unwrap();
    inserter.insert(key("z"), "inserter".into()).unwrap();
    let read_then_give_way = async {
        sleep(Duration::from_secs(1)).await;
        assert_eq!(world.contents().await, "");
        holder.rollback().await;
    };
    tokio::join!(inserter.commit(), read_then_give_way).0.unwrap();
    assert_eq!(world.contents().await, "a=inserter z=inserter");
}

#[tokio::test(start_paused = true)]
async fn a_commit_does_not_wait_for_whoever_took_its_lost_lock() {
    let mut world = World::new().await;
    let (mut loser, mut thief) = (world.client.begin(), world.client.begin());
    set(&mut loser, "a", "loser").await;
    world.crash().await;
    set(&mut thief, "a", "thief").await;
    assert_eq!(loser.commit().await, Err(KvError::LockLost));
    thief.commit().await.unwrap();
}
