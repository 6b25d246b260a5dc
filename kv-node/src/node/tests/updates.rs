//! Updates of many rows in one region, which are replicated before they take a timestamp.

use copra_proto::coordinator::{self, CoordinatorService};
use tokio::sync::watch;
use tokio::time::sleep;

use super::*;
use crate::txn::{CommitTime, Obstacle, Transactions, Wanted};

/// Holds calls for timestamps back while it is closed.
struct Gated {
    coordinator: Arc<dyn CoordinatorService>,
    closed: watch::Receiver<bool>,
}

#[async_trait]
impl CoordinatorService for Gated {
    async fn call(&self, request: coordinator::Request) -> Result<coordinator::Response, RpcError> {
        if matches!(request.body, Some(coordinator::request::Body::GetTimestamps(_))) {
            self.closed.clone().wait_for(|closed| !closed).await.map(drop).unwrap();
        }
        self.coordinator.call(request).await
    }
}

#[test]
fn readers_pass_a_latched_update_only_while_it_must_commit_after_them() {
    let (start_ts, keys) = (Timestamp(10), [key("a")]);
    let writes = Prewrite { one_phase: true, ..prewrite(start_ts, "a", &[("a", "new")]) };
    let mut transactions = Transactions::default();
    transactions.latches.take(start_ts, Some(Arc::new(writes.clone())));
    transactions.ledger.prewrite(writes);
    for (time, waiting) in [
        (CommitTime::NotAskedFor, [false, false]),
        (CommitTime::AskedFor, [true, true]),
        (CommitTime::At(Timestamp(20)), [false, true]),
    ] {
        transactions.latches.stamp(start_ts, time);
        let found =
            [15, 25].map(|ts| transactions.read_obstacle(Timestamp(ts), Wanted::Keys(&keys)));
        assert_eq!(found, waiting.map(|waits| waits.then_some(Obstacle::Passing)));
    }
    transactions.latches.release(start_ts);
    let found = transactions.read_obstacle(Timestamp(15), Wanted::Keys(&keys));
    assert!(matches!(found, Some(Obstacle::Held(_))));
}

#[tokio::test(start_paused = true)]
async fn a_large_update_commits_whole_after_a_crash_or_split_between_its_entries() {
    for crashes in [true, false] {
        let mut world = World::new().await;
        let (gate, closed) = watch::channel(false);
        let coordinator = world._coordinator.service();
        world.network.add_coordinator("c", Arc::new(Gated { coordinator, closed }));
        let keys: Vec<_> = (0..5000).map(|number| key(&format!("{number:04}"))).collect();
        let mut update = world.client.begin();
        update.lock(&keys, PATIENT).await.unwrap();
        keys.iter().for_each(|key| update.put(key.clone(), "new".into()).unwrap());
        let before = world.client.snapshot().await.unwrap();

        gate.send_replace(true);
        let commit = tokio::spawn(update.commit());
        let replica = world.node.replicas.all().remove(0);
        while replica.report().await.unwrap().oldest_prewrite.is_none() {
            assert!(!commit.is_finished());
            sleep(Duration::from_millis(1)).await;
        }
        drop(replica);
        if crashes {
            world.node.stop().await;
            gate.send_replace(false);
            world.crash().await;
        } else {
            world.split(&["2500"]).await;
            gate.send_replace(false);
        }
        commit.await.unwrap().unwrap();
        assert_eq!(before.get(&keys).await.unwrap(), vec![None; keys.len()]);
        let after = world.client.get_latest(&keys).await.unwrap();
        assert_eq!(after, vec![Some("new".into()); keys.len()]);
    }
}
