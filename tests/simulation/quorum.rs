//! How long reads and writes wait for a majority that is gone, on a clock that is exact.

use std::time::Duration;

use copra_kv_client::{KvClient, KvError};
use tokio::time::{Instant, sleep};

use super::cluster::Cluster;
use super::in_world;
use super::session::{LISTS, key};

/// A call is retried for 20 s, and a failed commit then tries as long to undo itself.
const LIMIT: Duration = Duration::from_secs(45);

async fn insert(client: &KvClient, id: u64) -> Result<(), KvError> {
    let mut transaction = client.begin();
    transaction.insert(key(LISTS, id), "row".into())?;
    transaction.commit().await.map(drop)
}

#[test]
fn reads_and_writes_give_up_in_bounded_time() {
    for lost in [["k0", "k1"], ["k1", "k2"], ["c0", "c1"], ["c1", "c2"]] {
        let outcome = in_world(1, async |world| {
            let cluster = Cluster::scripted(world.clone(), 3, 3);
            cluster.cycle_power();
            let client = cluster.connect(&cluster.boot("examiner")).await;
            insert(&client, 1).await.unwrap();
            lost.iter().for_each(|addr| world.process(addr).unwrap().kill());
            sleep(Duration::from_secs(3)).await;

            let start = Instant::now();
            let read = async { client.snapshot().await?.get(&[key(LISTS, 1)]).await.map(drop) };
            let (read, written) = tokio::join!(read, insert(&client, 2));
            assert!(start.elapsed() < LIMIT, "without {lost:?}: {:?}", start.elapsed());
            for outcome in [read, written] {
                let says_why =
                    matches!(&outcome, Err(KvError::Unavailable(why)) if why.contains("majority"));
                assert!(says_why, "without {lost:?}: {outcome:?}");
            }
            cluster.servers().into_iter().for_each(|addr| cluster.start(addr));
            insert(&client, 2).await.map_err(|error| error.to_string())
        });
        outcome.unwrap_or_else(|cause| panic!("{cause}"));
    }
}
