//! Gives placement work: drains nodes, and drops ranges that have regions of their own.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use bytes::Bytes;
use copra_kv_client::{CoordinatorClient, KvClient, KvError};
use copra_proto::metadata::KeyRange;
use copra_proto::placement::{DescribeCluster, Drain};
use tokio::time::{Instant, sleep};

use super::cluster::Cluster;
use super::network::Endpoint;
use super::process::Process;

const SETTLING_LIMIT: Duration = Duration::from_secs(200);

async fn connect(cluster: &Cluster, process: Arc<Process>) -> Result<CoordinatorClient, KvError> {
    CoordinatorClient::connect(Arc::new(Endpoint(process)), &cluster.coordinator_addrs(), None)
        .await
}

pub async fn run(cluster: Arc<Cluster>, process: Arc<Process>, client: KvClient) {
    let Ok(coordinator) = connect(&cluster, process).await else { return };
    let world = &cluster.world;
    loop {
        sleep(world.millis(0..12_000)).await;
        if cluster.stopping.load(SeqCst) {
            return;
        }
        if world.chance(0.7) {
            let Ok(status) = coordinator.call(DescribeCluster {}).await else { continue };
            let nodes: Vec<_> = status.nodes.iter().map(|n| (n.node.id, n.draining)).collect();
            let draining = nodes.iter().copied().find(|(_, draining)| *draining);
            let (node, cancel) = draining.unwrap_or_else(|| world.choose(&nodes));
            if coordinator.call(Drain { node, cancel }).await.is_ok() && !cancel {
                world.count("drains");
            }
        } else {
            // An index of table 0, which lies just before the workloads' tables.
            let keyspace = world.pick(0..u32::MAX.into()).to_be_bytes();
            let keys = (1..4).map(|key| Bytes::from([&keyspace[..], &[key]].concat())).collect();
            if client.split(keys).await.is_ok()
                && client.drop_range(KeyRange::prefixed(&keyspace)).await.is_ok()
            {
                world.count("drops");
            }
        }
    }
}

/// Waits until no region lacks a replica or moves.
pub async fn expect_order(cluster: &Cluster) -> Result<(), String> {
    let failed = |error: KvError| error.to_string();
    let coordinator = connect(cluster, cluster.boot("operator")).await.map_err(failed)?;
    let (started, mut calm_looks) = (Instant::now(), 0);
    while calm_looks < 3 {
        sleep(Duration::from_millis(500)).await;
        let status = coordinator.call(DescribeCluster {}).await.map_err(failed)?;
        let is_emptied = status.nodes.iter().all(|node| !node.draining || node.replicas == 0);
        let is_calm = status.under_replicated == 0 && status.moving == 0 && is_emptied;
        calm_looks = if is_calm { calm_looks + 1 } else { 0 };
        if started.elapsed() > SETTLING_LIMIT {
            return Err(format!("the regions have not settled: {status:?}"));
        }
    }
    Ok(())
}
