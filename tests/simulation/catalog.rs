//! Publishes catalog versions, and checks that no lease shows one after a later one has been seen.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use copra_kv_client::{KvClient, KvError};
use tokio::time::sleep;

use super::cluster::Cluster;
use super::world::World;

pub async fn run(cluster: Arc<Cluster>, client: KvClient) {
    let world = &cluster.world;
    while !cluster.stopping.load(SeqCst) {
        sleep(world.millis(0..400)).await;
        // Faults explain every error here.
        let _ = if world.chance(0.3) {
            publish(world, &client).await
        } else {
            watch(world, &client).await
        };
    }
}

async fn publish(world: &World, client: &KvClient) -> Result<(), KvError> {
    let version = client.timestamp().await?.ts;
    client.publish_catalog(version).await?;
    world.catalog_version.fetch_max(version.0, SeqCst);
    world.count("catalog versions");
    Ok(())
}

/// Asks several times within one lease.
async fn watch(world: &World, client: &KvClient) -> Result<(), KvError> {
    for _ in 0..6 {
        let seen = world.catalog_version.load(SeqCst);
        let version = client.catalog_version().await?.0;
        if version < seen {
            world.fail(format!("catalog version {version} was current after {seen}"));
        }
        world.catalog_version.fetch_max(version, SeqCst);
        sleep(world.millis(0..20)).await;
    }
    Ok(())
}
