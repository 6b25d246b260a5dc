//! Transactions that spill to the KV node.

use std::collections::BTreeMap;

use copra_kv_client::{KvError, LockMode};
use copra_proto::kv::{Commit, Rollback, Seal, Stage};
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use tokio::time::{Instant, sleep};

use super::*;

impl World {
    /// A transaction that spills whenever it may.
    pub(super) fn begin_large(&self) -> Transaction {
        let mut txn = self.client.begin();
        txn.set_spill_bytes(0);
        txn
    }

    async fn flush(&self) {
        self.client.flush(KeyRange::all(), true).await.unwrap();
    }
}

pub(super) async fn spill(txn: &mut Transaction, pairs: &[(&str, &str)]) {
    for (name, value) in pairs {
        set(txn, name, value).await;
    }
    txn.spill_if_full().await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn spilled_writes_stop_writers_and_no_reader_through_splits_and_crashes() {
    let mut world = World::new().await;
    world.write(&[("a", "old"), ("z", "old")]).await;
    let mut txn = world.begin_large();
    txn.lock(&[key("guard")], PATIENT).await.unwrap();
    txn.lock_in(LockMode::Shared, &[key("shared")], PATIENT).await.unwrap();
    spill(&mut txn, &[("a", "1"), ("z", "1")]).await;
    assert_eq!(world.node.replicas.all()[0].row_lock_holders(), [], "the locks left memory");
    world.split(&["m"]).await;
    spill(&mut txn, &[("a", "2"), ("b", "2")]).await;
    world.crash().await;

    let mut other = world.client.begin();
    for name in ["a", "b", "guard", "shared", "z"] {
        let locked = other.lock(&[key(name)], LockWait::NoWait).await;
        assert_eq!(locked, Err(KvError::LockNotAvailable), "{name}");
    }
    other.lock_in(LockMode::Shared, &[key("shared")], LockWait::NoWait).await.unwrap();
    world.write(&[("c", "other")]).await;
    let (start, before) = (Instant::now(), world.client.snapshot().await.unwrap());
    assert_eq!(world.contents().await, "a=old c=other z=old");
    assert_eq!(start.elapsed(), Duration::ZERO);

    txn.commit().await.unwrap();
    for _ in 0..2 {
        assert_eq!(world.contents().await, "a=2 b=2 c=other z=1");
        assert_eq!(before.get(&[key("a"), key("b")]).await.unwrap(), [Some("old".into()), None]);
        world.crash().await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_spill_finds_duplicates_among_its_own_and_can_be_rolled_back_after_failing() {
    let world = World::new().await;
    world.split(&["m"]).await;
    world.write(&[("y", "stored"), ("z", "stored")]).await;
    let mut txn = world.begin_large();
    txn.insert(key("x"), "own".into()).unwrap();
    txn.lock(&[key("y")], PATIENT).await.unwrap();
    txn.delete(key("y")).unwrap();
    txn.spill_if_full().await.unwrap();
    txn.insert(key("y"), "again".into()).unwrap();
    for taken in ["x", "z"] {
        let statement = txn.savepoint();
        txn.insert(key("a"), "undone".into()).unwrap();
        txn.insert(key(taken), "undone".into()).unwrap();
        assert_eq!(txn.spill_if_full().await, Err(KvError::AlreadyExists { key: key(taken) }));
        txn.rollback_to(statement);
        txn.release(statement);
    }
    txn.commit().await.unwrap();
    assert_eq!(world.contents().await, "x=own y=again z=stored");
}

#[tokio::test(start_paused = true)]
async fn a_dead_clients_spill_is_all_committed_or_all_removed() {
    for commits in [false, true] {
        let mut world = World::new().await;
        world.split(&["m"]).await;
        let start_ts = world.now().await;
        let stage = |name| Stage { writes: prewrite(start_ts, "a", &[(name, "new")]), step: 1 };
        for name in ["a", "z"] {
            world.send(name, stage(name)).await.unwrap();
            world.send(name, Seal { start_ts, schemas: Vec::new() }).await.unwrap();
        }
        world.flush().await;
        if commits {
            world.now().await;
            world.send("a", Commit { start_ts, commit_ts: world.now().await }).await.unwrap();
        }
        world.crash().await;
        // Nobody meets it.
        sleep(Duration::from_secs(15)).await;
        assert_eq!(world.files.list().unwrap().is_empty(), !commits);
        assert!(matches!(world.send("z", stage("z")).await, Err(Reason::RolledBack(_))));
        assert_eq!(world.contents().await, if commits { "a=new z=new" } else { "" });
    }
}

#[tokio::test(start_paused = true)]
async fn a_transaction_that_was_taken_for_dead_cannot_read_past_its_lost_writes() {
    let world = World::new().await;
    let mut txn = world.begin_large();
    let snapshot = txn.snapshot().await.unwrap();
    spill(&mut txn, &[("a", "1")]).await;
    world.send("a", Rollback { start_ts: snapshot.ts() }).await.unwrap();
    assert_eq!(txn.writes().read(&snapshot, &[key("a")]).await, Err(KvError::LockLost));
    assert_eq!(txn.lock(&[key("a")], PATIENT).await, Err(KvError::LockLost));
    assert_eq!(txn.commit().await, Err(KvError::LockLost));
}

#[tokio::test(start_paused = true)]
async fn a_fence_refuses_a_spilled_transaction_without_waiting_for_it() {
    let world = World::new().await;
    let mut txn = world.begin_large();
    txn.uses_schema(TABLE, 1);
    spill(&mut txn, &[("a", "1")]).await;
    world.client.fence(TABLE, 2).await.unwrap();
    assert_eq!(txn.commit().await, Err(KvError::SchemaChanged { table: TABLE }));
    world.write(&[("a", "other")]).await;
    assert_eq!(world.contents().await, "a=other");
}

#[tokio::test(start_paused = true)]
async fn a_load_stays_within_the_row_store_budget_and_splits_its_region() {
    let (region_bytes, row_store_bytes) = (64 << 10, 32 << 10);
    let world = World::with(KvNodeConfig { region_bytes, row_store_bytes, ..Default::default() });
    let world = world.await;
    let mut txn = world.client.begin();
    txn.set_spill_bytes(16 << 10);
    for n in 0..3000 {
        txn.insert(key(&format!("{n:04}")), vec![b'x'; 100].into()).unwrap();
        txn.spill_if_full().await.unwrap();
        assert!(world.node.replicas.context.storage.row_store_bytes() < 2 * row_store_bytes);
    }
    sleep(Duration::from_secs(1)).await;
    assert!(world.client.regions(KeyRange::all()).await.unwrap().len() >= 5);
    assert_eq!(world.contents().await, "");
    txn.commit().await.unwrap();
    assert_eq!(world.contents().await.split(' ').count(), 3000);
}

/// Writes, savepoints and the owner's reads, against a map, while the node is disturbed.
#[tokio::test(start_paused = true)]
async fn spilling_changes_nothing_that_a_transaction_sees() {
    let names: Vec<_> = (0..40).map(|n| format!("{n:02}")).collect();
    let keys: Vec<_> = names.iter().map(|name| key(name)).collect();
    let (mut random, mut world) = (ChaCha8Rng::seed_from_u64(1), World::new().await);
    let mut committed = BTreeMap::<Bytes, Bytes>::new();
    let values = |model: &BTreeMap<Bytes, Bytes>| -> Vec<_> {
        keys.iter().map(|key| model.get(key).cloned()).collect()
    };
    for _ in 0..12 {
        let (mut txn, mut model) = (world.begin_large(), committed.clone());
        let snapshot = txn.snapshot().await.unwrap();
        let mut savepoints = Vec::new();
        for step in 0..60 {
            let chosen = random.random_range(0..keys.len());
            match random.random_range(0..20) {
                0..9 => {
                    let batch = &keys[chosen..keys.len().min(chosen + random.random_range(1..25))];
                    for (key, row) in batch.iter().zip(txn.lock(batch, PATIENT).await.unwrap()) {
                        assert_eq!(row.value.as_ref(), model.get(key));
                        if random.random_ratio(1, 4) {
                            txn.delete(key.clone()).unwrap();
                            model.remove(key);
                        } else {
                            txn.put(key.clone(), step.to_string().into()).unwrap();
                            model.insert(key.clone(), step.to_string().into());
                        }
                    }
                }
                9..13 => {
                    let before = txn.writes();
                    txn.spill_if_full().await.unwrap();
                    assert_eq!(before.read(&snapshot, &keys).await.unwrap(), values(&model));
                    let spilled = txn.writes().over(&snapshot);
                    let scanned = spilled.scan(KeyRange::all(), usize::MAX).await.unwrap();
                    assert!(scanned.into_iter().eq(model.clone()));
                }
                13..15 => savepoints.push((txn.savepoint(), model.clone())),
                15 if !savepoints.is_empty() => {
                    savepoints.truncate(chosen % savepoints.len() + 1);
                    let (savepoint, earlier) = &savepoints[savepoints.len() - 1];
                    txn.rollback_to(*savepoint);
                    model = earlier.clone();
                }
                16 if !savepoints.is_empty() => {
                    txn.release(savepoints.remove(chosen % savepoints.len()).0);
                }
                17 => world.flush().await,
                18 if chosen % 8 == 0 => world.split(&[&names[chosen]]).await,
                19 if chosen % 3 == 0 => world.crash().await,
                _ => assert_eq!(snapshot.get(&keys).await.unwrap(), values(&committed)),
            }
            assert_eq!(txn.writes().read(&snapshot, &keys).await.unwrap(), values(&model));
        }
        if random.random_ratio(1, 4) {
            txn.rollback().await;
        } else {
            txn.commit().await.unwrap();
            committed = model;
        }
        assert_eq!(world.client.get_latest(&keys).await.unwrap(), values(&committed));
    }
}
