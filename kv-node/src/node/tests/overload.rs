//! Writes that come faster than flush or compaction can take them.

use copra_kv_client::KvError;
use copra_proto::kv::{Commit, Rollback};
use tokio::time::{Instant, sleep};

use super::replicated::Trio;
use super::*;

const BUDGET: u64 = 128 << 10;
const VALUE_BYTES: usize = 2000;

impl World {
    /// One try at writing a new key. Gives how long it was held back, or why it was sent away.
    async fn offer(&self, number: usize) -> Result<Duration, Reason> {
        let (name, value) = (format!("k{number:03}"), noise(number, VALUE_BYTES));
        let write = prewrite(self.now().await, &name, &[(&name, &value)]);
        let start = Instant::now();
        self.send(&name, Prewrite { one_phase: true, ..write }).await.map(|_| start.elapsed())
    }

    /// Offers writes until one is refused, checks that they slowed down first, and counts them.
    async fn offer_until_refused(&self, cause: &str, flush_each: bool) -> usize {
        let mut delays = Vec::new();
        let refusal = loop {
            assert!(delays.len() < 200, "no write was refused");
            match self.offer(delays.len()).await {
                Ok(delay) => delays.push(delay),
                Err(refusal) => break refusal,
            }
            if flush_each {
                self.flush_only().await;
            }
        };
        assert!(matches!(&refusal, Reason::Busy(why) if why.contains(cause)), "{refusal:?}");
        let taken = delays.len();
        // The last few may have waited at the limit.
        let mut steps = delays.rsplit(Duration::is_zero).next().unwrap().to_vec();
        steps.truncate(steps.iter().take_while(|delay| delay.as_millis() < 100).count());
        steps.dedup();
        let is_gradual = steps.len() > 5 && steps.is_sorted() && delays[taken / 4].is_zero();
        assert!(is_gradual, "writes did not slow down gradually: {delays:?}");
        taken
    }
}

#[tokio::test(start_paused = true)]
async fn writes_slow_down_and_stop_when_flush_lags_but_commits_and_rollbacks_pass() {
    let world = World::with(KvNodeConfig { row_store_bytes: BUDGET, ..Default::default() }).await;
    let (kept, undone) = (world.now().await, world.now().await);
    world.send("a", prewrite(kept, "a", &[("a", "kept")])).await.unwrap();
    world.send("b", prewrite(undone, "b", &[("b", "undone")])).await.unwrap();
    world.files.fill_up_at(Some(100));
    let taken = world.offer_until_refused("cannot flush", false).await;

    let (commit_ts, start) = (world.now().await, Instant::now());
    world.send("a", Commit { start_ts: kept, commit_ts }).await.unwrap();
    world.send("b", Rollback { start_ts: undone }).await.unwrap();
    assert_eq!(start.elapsed(), Duration::ZERO);

    let mut txn = world.client.begin();
    set(&mut txn, "c", "refused").await;
    let error = txn.commit().await.unwrap_err();
    assert!(matches!(&error, KvError::Unavailable(why) if why.contains("cannot flush")), "{error}");
    let used = world.node.replicas.context.storage.row_store_bytes();
    assert!(used < BUDGET + 2 * VALUE_BYTES as u64, "the row stores hold {used} bytes");

    world.files.fill_up_at(None);
    world.write(&[("d", "later")]).await;
    let contents = world.contents().await;
    assert!(contents.starts_with("a=kept d=later k000="));
    assert_eq!(contents.split(' ').count(), taken + 2);
}

#[tokio::test(start_paused = true)]
async fn writes_slow_down_and_stop_when_compaction_lags() {
    let world = World::new().await;
    // A run of one value fits, and a merged one does not.
    world.files.fill_up_at(Some(3 * VALUE_BYTES));
    let taken = world.offer_until_refused("cannot compact", true).await;
    assert!(leaks_no_file(&world.node, &world.files));

    world.files.fill_up_at(None);
    world.write(&[("z", "later")]).await;
    assert!(runs_of(&world.node, "z").len() < 4);
    assert_eq!(world.contents().await.split(' ').count(), taken + 1);
}

#[tokio::test(start_paused = true)]
async fn a_follower_that_cannot_flush_stops_growing_and_catches_up_later() {
    let trio = Trio::with(KvNodeConfig { row_store_bytes: BUDGET, ..Default::default() }).await;
    trio.lead("a", 0).await;
    trio.machines.files[2].fill_up_at(Some(100));
    let value = noise(0, 4 * VALUE_BYTES);
    for number in 0..100 {
        trio.write(&format!("k{number:03}"), &value).await;
        sleep(Duration::from_millis(1)).await;
    }
    let used = trio.nodes[2].replicas.context.storage.row_store_bytes();
    assert!((2 * BUDGET..3 * BUDGET).contains(&used), "its row stores hold {used} bytes");

    trio.machines.files[2].fill_up_at(None);
    sleep(Duration::from_secs(5)).await;
    trio.lead("a", 2).await;
    assert_eq!(trio.get("k099").await, Some(value.into()));
}
