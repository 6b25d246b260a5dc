//! Reports the regions that this node leads, and takes the coordinator's orders.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use copra_kv_client::KvError;
use copra_proto::coordinator::{NodeHeartbeat, NodeOrders};
use copra_proto::ids::{NodeId, RegionId, Timestamp};
use copra_replication::Host;
use futures::future::join_all;
use parking_lot::RwLock;
use tokio::time::{Instant, timeout};

use crate::region::{Machine, Replicas};

const INTERVAL: Duration = Duration::from_millis(500);
/// A node without replicas is probably waiting for the cluster to start.
const EMPTY_INTERVAL: Duration = Duration::from_millis(50);
/// Unchanged regions are reported this often, for a new coordinator and for the safe point.
const FULL_REPORT_INTERVAL: Duration = Duration::from_secs(3);
/// A region that cannot confirm its leadership in this time is left for the next heartbeat.
const REPORT_WAIT: Duration = Duration::from_millis(200);

/// Where the other KV nodes are.
pub(super) type Addresses = Arc<RwLock<BTreeMap<NodeId, String>>>;

pub(super) struct Heartbeat {
    pub replicas: Arc<Replicas>,
    pub host: Host<Machine>,
    pub addresses: Addresses,
    /// The term and applied index in each region's last report.
    pub reported: BTreeMap<RegionId, (u64, u64)>,
}

impl Heartbeat {
    pub async fn run(mut self) {
        let context = self.replicas.context.clone();
        let mut last_full = Instant::now();
        let mut answered = Timestamp::ZERO;
        loop {
            if last_full.elapsed() >= FULL_REPORT_INTERVAL {
                self.reported.clear();
                last_full = Instant::now();
            }
            match self.report().await {
                Ok(orders) if orders.report_all_after > answered => {
                    answered = orders.report_all_after;
                    self.obey(orders).await;
                    self.reported.clear();
                    continue;
                }
                Ok(orders) => self.obey(orders).await,
                Err(error) => tracing::warn!("a heartbeat failed: {error}"),
            }
            let interval = if self.replicas.all().is_empty() { EMPTY_INTERVAL } else { INTERVAL };
            let _ = timeout(interval, context.regions_changed.notified()).await;
        }
    }

    async fn report(&mut self) -> Result<NodeOrders, KvError> {
        let context = &self.replicas.context;
        let taken_at = context.coordinator.now().await?.ts;
        let known = &self.reported;
        let reports = self.replicas.all().into_iter().map(|replica| async move {
            let progress = (replica.group.leading_term()?, replica.applied());
            if known.get(&replica.region.id) == Some(&progress) {
                return None;
            }
            let report = timeout(REPORT_WAIT, replica.report()).await.ok()?.ok()?;
            Some(((replica.region.id, progress), report))
        });
        let (progress, regions): (Vec<_>, _) =
            join_all(reports).await.into_iter().flatten().unzip();
        let orders = context
            .coordinator
            .call(NodeHeartbeat { node: context.node, regions, taken_at })
            .await?;
        self.reported.extend(progress);
        Ok(orders)
    }

    async fn obey(&self, NodeOrders { nodes, first_region, safe_point, .. }: NodeOrders) {
        let context = &self.replicas.context;
        self.addresses.write().extend(nodes.into_iter().map(|node| (node.id, node.addr)));
        context.raise_safe_point(safe_point);
        if let Some(region) = first_region
            && let Err(cause) = self.replicas.bootstrap(&self.host, region).await
        {
            context.fail(cause);
        }
    }
}
