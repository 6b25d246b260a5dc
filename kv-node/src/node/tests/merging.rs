//! Merges: appends to a JSON array that take no exclusive lock.

use copra_compute::codec::operand::{self, Change};
use copra_compute::codec::row::{self, ColumnSpec};
use copra_compute::{DataType, Value};
use copra_kv_client::KvError;
use copra_proto::kv::Commit;
use futures::future::join_all;
use tokio::time::sleep;

use super::*;

fn appending(item: impl std::fmt::Display) -> Bytes {
    let (json, mut out) = (format!("[{item}]"), Vec::new());
    operand::encode(&mut out, [(1, Change::Concat { json: json.as_bytes(), original: None })]);
    out.into()
}

fn array_of(row: &Option<Bytes>) -> String {
    let Some(row) = row else { return "none".into() };
    let column = ColumnSpec { id: 1, ty: DataType::varbinary(65_535), default: Value::Null };
    let values = row::decode(row, &[column]).unwrap();
    String::from_utf8(values[0].as_bytes().unwrap().to_vec()).unwrap()
}

impl World {
    async fn array(&self, name: &str) -> String {
        array_of(&self.client.get_latest(&[key(name)]).await.unwrap()[0])
    }

    pub(super) async fn append(&self, names: &[&str], number: usize) -> Timestamp {
        let mut txn = self.client.begin();
        txn.set_commit_wait(LockWait::NoWait);
        names.iter().for_each(|name| txn.merge(key(name), appending(number)).unwrap());
        txn.commit().await.unwrap().unwrap()
    }
}

#[tokio::test(start_paused = true)]
async fn merges_pass_each_other_and_apply_in_commit_order() {
    let world = World::new().await;
    world.split(&["m"]).await;
    let mut open = world.client.begin();
    open.lock_for_merge(&[key("a"), key("z")], LockWait::NoWait).await.unwrap();
    open.merge(key("a"), appending(99)).unwrap();

    let shapes = [&["a"][..], &["a", "z"]];
    let commits = join_all((0..20).map(|n| world.append(shapes[n % 2], n))).await;
    open.commit().await.unwrap();
    let mut order: Vec<_> = (0..20).collect();
    order.sort_by_key(|n| commits[*n]);
    order.push(99);
    assert_eq!(world.array("a").await, format!("{order:?}"));
    order.retain(|n| n % 2 == 1 && *n != 99);
    assert_eq!(world.array("z").await, format!("{order:?}"));

    let mut writer = world.client.begin();
    writer.lock(&[key("z")], LockWait::NoWait).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_merge_that_commits_late_still_goes_beneath_a_later_one() {
    let mut world = World::new().await;
    world.append(&["a"], 1).await;
    let start_ts = world.now().await;
    let mut slow = prewrite(start_ts, "a", &[("a", "")]);
    (slow.mutations[0].op, slow.mutations[0].value) = (Op::Merge.into(), appending(2));
    world.send("a", slow).await.unwrap();
    let commit_ts = world.now().await;

    world.append(&["a"], 3).await;
    world.client.flush(KeyRange::all(), true).await.unwrap();
    world.crash().await;
    world.client.flush(KeyRange::all(), true).await.unwrap();
    world.send("a", Commit { start_ts, commit_ts }).await.unwrap();
    assert_eq!(world.array("a").await, "[1, 2, 3]");
    world.client.flush(KeyRange::all(), true).await.unwrap();
    assert_eq!(world.array("a").await, "[1, 2, 3]");
}

#[tokio::test(start_paused = true)]
async fn a_merge_and_a_row_lock_wait_for_each_other() {
    let world = World::new().await;
    world.append(&["a"], 1).await;
    let [mut deleter, mut merger, mut locker] = [(); 3].map(|()| world.client.begin());
    deleter.lock(&[key("a")], PATIENT).await.unwrap();
    deleter.delete(key("a")).unwrap();
    merger.merge(key("a"), appending(2)).unwrap();
    let slow_delete = async {
        sleep(Duration::from_secs(1)).await;
        deleter.commit().await.unwrap();
    };
    tokio::join!(merger.commit(), slow_delete).0.unwrap();
    assert_eq!(world.array("a").await, "[2]");

    let mut merger = world.client.begin();
    merger.lock_for_merge(&[key("a")], PATIENT).await.unwrap();
    assert_eq!(locker.lock(&[key("a")], LockWait::NoWait).await, Err(KvError::LockNotAvailable));
}

#[tokio::test(start_paused = true)]
async fn a_transaction_sees_its_own_merges_whether_or_not_they_have_spilled() {
    for spill_bytes in [usize::MAX, 0] {
        let world = World::new().await;
        world.append(&["a"], 1).await;
        let mut txn = world.client.begin();
        txn.set_spill_bytes(spill_bytes);
        let snapshot = txn.snapshot().await.unwrap();
        txn.merge(key("a"), appending(3)).unwrap();
        let savepoint = txn.savepoint();
        txn.merge(key("a"), appending(0)).unwrap();
        txn.spill_if_full().await.unwrap();
        txn.rollback_to(savepoint);
        txn.merge(key("a"), appending(4)).unwrap();
        txn.spill_if_full().await.unwrap();
        txn.merge(key("a"), appending(5)).unwrap();
        let newest = world.append(&["a"], 2).await;

        let seen = txn.writes().read(&snapshot, &[key("a")]).await.unwrap();
        assert_eq!(array_of(&seen[0]), "[1, 3, 4, 5]");
        let locked = txn.lock(&[key("a")], PATIENT).await.unwrap();
        assert_eq!(array_of(&locked[0].value), "[1, 2, 3, 4, 5]");
        assert_eq!(locked[0].commit_ts, newest, "the lock tells that the snapshot is out of date");
        txn.spill_if_full().await.unwrap();
        let merging = world.client.begin().lock_for_merge(&[key("a")], LockWait::NoWait).await;
        assert_eq!(merging, Err(KvError::LockNotAvailable));
        txn.commit().await.unwrap();
        assert_eq!(world.array("a").await, "[1, 2, 3, 4, 5]");
    }
}

#[tokio::test(start_paused = true)]
async fn merges_on_to_an_own_put_keep_their_order_through_savepoints_and_spills() {
    for spill_bytes in [usize::MAX, 0] {
        let world = World::new().await;
        world.append(&["a"], 0).await;
        let mut txn = world.client.begin();
        txn.set_spill_bytes(spill_bytes);
        txn.merge(key("a"), appending(0)).unwrap();
        txn.savepoint();
        txn.lock(&[key("a")], PATIENT).await.unwrap();
        txn.delete(key("a")).unwrap();
        (1..=3).for_each(|number| txn.merge(key("a"), appending(number)).unwrap());
        let savepoint = txn.savepoint();
        txn.merge(key("a"), appending(0)).unwrap();
        txn.spill_if_full().await.unwrap();
        txn.rollback_to(savepoint);
        txn.merge(key("a"), appending(4)).unwrap();
        let locked = txn.lock(&[key("a")], PATIENT).await.unwrap();
        assert_eq!(array_of(&locked[0].value), "[1, 2, 3, 4]");
        txn.commit().await.unwrap();
        assert_eq!(world.array("a").await, "[1, 2, 3, 4]");
    }
}

#[tokio::test(start_paused = true)]
async fn the_merges_of_one_key_may_outgrow_a_log_entry() {
    let items = ["x", "y", "z"].map(|letter| format!("\"{}\"", letter.repeat(11 << 20)));
    for starts_afresh in [false, true] {
        let world = World::new().await;
        let mut txn = world.client.begin();
        if starts_afresh {
            txn.lock(&[key("a")], PATIENT).await.unwrap();
            txn.delete(key("a")).unwrap();
        }
        items.iter().for_each(|item| txn.merge(key("a"), appending(item)).unwrap());
        txn.commit().await.unwrap();
        assert!(world.array("a").await == format!("[{}]", items.join(", ")));
    }
}

#[tokio::test(start_paused = true)]
async fn no_retry_appends_twice() {
    let world = World::new().await;
    world.replies_to_lose.store(3, SeqCst);
    world.append(&["a", "z"], 1).await;

    // The retries of this one go on until after a split and a flush, and so take two phases.
    world.replies_to_lose.store(usize::MAX, SeqCst);
    let disturb = async {
        sleep(Duration::from_millis(300)).await;
        world.split(&["m"]).await;
        world.client.flush(KeyRange::all(), true).await.unwrap();
        world.replies_to_lose.store(0, SeqCst);
    };
    tokio::join!(world.append(&["a", "z"], 2), disturb);
    world.replies_to_lose.store(3, SeqCst);
    world.append(&["a", "z"], 3).await;

    let mut large = world.client.begin();
    large.set_spill_bytes(0);
    ["a", "z"].iter().for_each(|name| large.merge(key(name), appending(4)).unwrap());
    world.replies_to_lose.store(3, SeqCst);
    large.spill_if_full().await.unwrap();
    large.commit().await.unwrap();
    assert_eq!([world.array("a").await, world.array("z").await], ["[1, 2, 3, 4]"; 2]);
}
