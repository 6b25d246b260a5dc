//! Shared locks, skipping, and the order in which waiters are served.

use copra_kv_client::{KvError, LockMode};
use futures::future::join_all;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use super::*;

async fn share(txn: &mut Transaction, name: &str, wait: LockWait) -> Result<(), KvError> {
    txn.lock_in(LockMode::Shared, &[key(name)], wait).await.map(drop)
}

#[tokio::test(start_paused = true)]
async fn sharers_keep_out_writers_but_not_each_other() {
    let world = World::new().await;
    let [mut first, mut second, mut writer] = [(); 3].map(|()| world.client.begin());
    share(&mut first, "a", LockWait::NoWait).await.unwrap();
    share(&mut second, "a", LockWait::NoWait).await.unwrap();
    let refused = Err(KvError::LockNotAvailable);
    assert_eq!(writer.lock(&[key("a")], LockWait::NoWait).await, refused);
    assert_eq!(first.lock(&[key("a")], LockWait::NoWait).await, refused);

    set(&mut second, "b", "second").await;
    second.commit().await.unwrap();
    set(&mut first, "a", "upgraded").await;
    assert_eq!(share(&mut writer, "a", LockWait::NoWait).await, Err(KvError::LockNotAvailable));
    first.commit().await.unwrap();
    assert_eq!(world.contents().await, "a=upgraded b=second");
}

#[tokio::test(start_paused = true)]
async fn waiters_are_served_in_order_of_arrival_however_long_they_wait() {
    let (world, served) = (World::new().await, Mutex::new(Vec::new()));
    let mut holder = world.client.begin();
    share(&mut holder, "a", PATIENT).await.unwrap();
    // The later a transaction began, the sooner it asks. The sharers could all have joined in.
    let modes = [LockMode::Exclusive, LockMode::Shared, LockMode::Exclusive, LockMode::Shared];
    let wait = async |arrival: usize| {
        let mut txn = world.client.begin();
        txn.snapshot().await.unwrap();
        sleep(Duration::from_millis(70 * arrival as u64)).await;
        txn.lock_in(modes[arrival], &[key("a")], PATIENT).await.unwrap();
        served.lock().push(arrival);
        sleep(Duration::from_millis(330)).await;
        txn.rollback().await;
    };
    let release = async {
        sleep(Duration::from_secs(2)).await;
        assert_eq!(*served.lock(), [0; 0]);
        holder.rollback().await;
    };
    tokio::join!(join_all([3, 2, 1, 0].map(wait)), release);
    assert_eq!(*served.lock(), [0, 1, 2, 3]);
}

#[tokio::test(start_paused = true)]
async fn a_deadlock_through_any_of_several_sharers_is_found_at_once() {
    let world = World::new().await;
    world.split(&["m"]).await;
    let [mut idle, mut sharer, mut writer] = [(); 3].map(|()| world.client.begin());
    share(&mut idle, "a", PATIENT).await.unwrap();
    share(&mut sharer, "a", PATIENT).await.unwrap();
    set(&mut writer, "z", "writer").await;

    let (start, wanted) = (Instant::now(), [key("a")]);
    let close_the_cycle = async {
        sleep(Duration::from_millis(100)).await;
        assert_eq!(share(&mut sharer, "z", PATIENT).await, Err(KvError::Deadlock));
        assert!(start.elapsed() < Duration::from_millis(300));
        sharer.rollback().await;
        idle.rollback().await;
    };
    tokio::join!(writer.lock(&wanted, PATIENT), close_the_cycle).0.unwrap();
}

#[tokio::test(start_paused = true)]
async fn one_of_two_upgrading_sharers_is_refused() {
    let world = World::new().await;
    let upgrade = async || {
        let mut txn = world.client.begin();
        share(&mut txn, "a", PATIENT).await?;
        sleep(Duration::from_millis(10)).await;
        txn.lock(&[key("a")], PATIENT).await.map(drop)
    };
    let outcomes = <[_; 2]>::from(tokio::join!(upgrade(), upgrade()));
    assert!(
        outcomes.contains(&Ok(())) && outcomes.contains(&Err(KvError::Deadlock)),
        "{outcomes:?}"
    );
}

#[tokio::test(start_paused = true)]
async fn a_deadlock_through_a_queued_writer_is_found() {
    let world = World::new().await;
    let [mut sharer, mut queued, mut late] = [(); 3].map(|()| world.client.begin());
    share(&mut sharer, "a", PATIENT).await.unwrap();
    set(&mut late, "b", "late").await;
    let wanted = [key("a")];
    let behind_the_writer = async {
        sleep(Duration::from_millis(100)).await;
        share(&mut late, "a", PATIENT).await
    };
    let close_the_cycle = async {
        sleep(Duration::from_millis(200)).await;
        share(&mut sharer, "b", PATIENT).await
    };
    tokio::select! {
        outcome = queued.lock(&wanted, PATIENT) => panic!("{outcome:?}"),
        outcome = behind_the_writer => panic!("{outcome:?}"),
        outcome = close_the_cycle => assert_eq!(outcome, Err(KvError::Deadlock)),
    }
}

#[tokio::test(start_paused = true)]
async fn skipping_takes_just_the_free_keys_and_unlocking_frees_them() {
    let world = World::new().await;
    world.write(&[("a", "1"), ("b", "2"), ("y", "3"), ("z", "4")]).await;
    world.split(&["m"]).await;
    let [mut first, mut second] = [(); 2].map(|()| world.client.begin());
    first.lock(&[key("a"), key("z")], PATIENT).await.unwrap();
    let all = ["z", "y", "b", "a"].map(key);
    let mut take = async || {
        let rows = second.lock_available(LockMode::Exclusive, &all).await.unwrap();
        rows.into_iter()
            .map(|row| row.map_or(b'-', |row| row.value.unwrap()[0]))
            .collect::<Vec<_>>()
    };
    assert_eq!(take().await, b"-32-");
    first.unlock(&[key("z")]).await.unwrap();
    assert_eq!(take().await, b"432-");
}

#[tokio::test(start_paused = true)]
async fn of_a_sharer_and_a_writer_that_a_crash_let_meet_only_the_first_commits() {
    let mut world = World::new().await;
    let [mut child, mut other_child, mut parent] = [(); 3].map(|()| world.client.begin());
    share(&mut child, "p", PATIENT).await.unwrap();
    set(&mut child, "c", "orphan").await;
    share(&mut other_child, "r", PATIENT).await.unwrap();
    set(&mut parent, "q", "lost").await;
    world.crash().await;

    world.write(&[("p", "changed"), ("r", "changed")]).await;
    assert_eq!(child.commit().await, Err(KvError::LockLost));
    assert_eq!(other_child.lock(&[key("r")], PATIENT).await, Err(KvError::LockLost));

    let mut sharer = world.client.begin();
    share(&mut sharer, "q", PATIENT).await.unwrap();
    set(&mut sharer, "d", "child").await;
    sharer.commit().await.unwrap();
    assert_eq!(parent.commit().await, Err(KvError::LockLost));
    assert_eq!(world.contents().await, "d=child p=changed r=changed");
}
