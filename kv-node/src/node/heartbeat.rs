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

use crate::region::{Machine, Replica, Replicas};

const INTERVAL: Duration = Duration::from_millis(500);
/// A node without replicas is probably waiting for the cluster to start.
const EMPTY_INTERVAL: Duration = Duration::from_millis(50);
/// Regions whose logs stand still are looked at this often.
const REVIEW_INTERVAL: Duration = Duration::from_secs(3);
/// A region that cannot confirm its leadership in this time is left for the next heartbeat.
const REPORT_WAIT: Duration = Duration::from_millis(200);

/// Where the other KV nodes are.
pub(super) type Addresses = Arc<RwLock<BTreeMap<NodeId, String>>>;

pub(super) struct Heartbeat {
    pub replicas: Arc<Replicas>,
    pub host: Host<Machine>,
    pub addresses: Addresses,
    pub reported: BTreeMap<RegionId, Reported>,
}

/// What the coordinator last heard of a region.
pub(super) struct Reported {
    /// The term and applied index.
    progress: (u64, u64),
    /// Bytes and rows.
    size: (u64, u64),
    has_prewrite: bool,
}

impl Reported {
    /// A compaction changes the size without the log. A prewrite is reported again and again,
    /// since each report brings one attempt to resolve it if its client has died.
    fn still_holds(&self, replica: &Replica) -> bool {
        let size = replica.store.view().size(&replica.region.range);
        !self.has_prewrite && self.size == (size.bytes, size.rows)
    }
}

impl Heartbeat {
    pub async fn run(mut self) {
        let context = self.replicas.context.clone();
        let mut reviewed = Instant::now();
        let mut answered = Timestamp::ZERO;
        loop {
            if reviewed.elapsed() >= REVIEW_INTERVAL {
                self.reported.retain(|id, reported| {
                    let led = self.replicas.get(*id).filter(|r| r.group.leading_term().is_some());
                    led.is_some_and(|replica| reported.still_holds(&replica))
                });
                reviewed = Instant::now();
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
        let changed = self.replicas.all().into_iter().filter_map(|replica| {
            let progress = (replica.group.leading_term()?, replica.applied());
            let known = self.reported.get(&replica.region.id);
            known.is_none_or(|known| known.progress != progress).then_some((replica, progress))
        });
        let reports = changed.map(|(replica, progress)| async move {
            let report = timeout(REPORT_WAIT, replica.report()).await.ok()?.ok()?;
            let (size, has_prewrite) =
                ((report.size_bytes, report.rows), report.oldest_prewrite.is_some());
            Some(((replica.region.id, Reported { progress, size, has_prewrite }), report))
        });
        let (sent, regions): (Vec<_>, _) = join_all(reports).await.into_iter().flatten().unzip();
        let orders = context
            .coordinator
            .call(NodeHeartbeat { node: context.node, regions, taken_at })
            .await?;
        self.reported.extend(sent);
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
