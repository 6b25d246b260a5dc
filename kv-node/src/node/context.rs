//! What all the replicas of a node share.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use copra_kv_client::CoordinatorClient;
use copra_proto::env::Env;
use copra_proto::ids::{NodeId, Timestamp};
use copra_proto::kv::Reason;
use copra_replication::{Fatal, MetaStore};
use futures::FutureExt;
use tokio::sync::Notify;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::KvNodeConfig;
use super::activity::Activity;
use super::disk::Disk;
use super::statistics::Counters;
use crate::storage::Storage;

const TIMESTAMP_WAIT: Duration = Duration::from_secs(3);

pub(crate) struct Context {
    pub config: KvNodeConfig,
    pub env: Env,
    pub node: NodeId,
    pub coordinator: CoordinatorClient,
    pub storage: Storage,
    pub meta: Arc<dyn MetaStore>,
    /// A region split or gained a leader here, which the coordinator should hear at once.
    pub regions_changed: Notify,
    /// The row stores are near their budget.
    pub flush_wanted: Notify,
    /// A flush or compaction has finished.
    pub flushed: Notify,
    pub safe_point: AtomicU64,
    pub disk: Disk,
    pub counters: Counters,
    pub activity: Activity,
    /// It is giving its regions away before it stops.
    pub stopping: AtomicBool,
    /// Cancelled when the node stops or fails.
    pub ended: CancellationToken,
    pub failure: OnceLock<Fatal>,
}

impl Context {
    pub fn safe_point(&self) -> Timestamp {
        Timestamp(self.safe_point.load(SeqCst))
    }

    pub fn raise_safe_point(&self, to: Timestamp) {
        self.safe_point.fetch_max(to.0, SeqCst);
    }

    /// Call after pinning a view: whatever compacted it had raised the safe point first.
    pub fn check_history_kept(&self, ts: Timestamp) -> Result<(), Reason> {
        let safe_point = self.safe_point();
        if ts < safe_point { Err(Reason::TooOld(safe_point)) } else { Ok(()) }
    }

    /// Gives up sooner than the caller would, which then knows that nothing was written.
    pub async fn timestamp(&self) -> Result<Timestamp, Reason> {
        match timeout(TIMESTAMP_WAIT, self.coordinator.now()).await {
            Ok(Ok(now)) => Ok(now.ts),
            Ok(Err(error)) => Err(Reason::Busy(error.to_string())),
            Err(_) => Err(Reason::Busy(format!("node {} cannot reach a coordinator", self.node))),
        }
    }

    /// Runs a task until it ends or the node does.
    pub fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        self.env.spawn(self.ended.clone().run_until_cancelled_owned(task).map(drop));
    }

    /// Stops the node, and hands the cause back.
    pub fn fail(&self, cause: Fatal) -> Fatal {
        self.failure.get_or_init(|| cause.clone());
        self.ended.cancel();
        cause
    }
}
