//! The roles that a process runs, as its HTTP port sees them: whether they are ready, and their
//! metrics. Each appears once it has started.

use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use copra_coordinator::Coordinator;
use copra_kv_node::KvNode;
use copra_sql_node::protocol::Frontend;
use tokio::time::timeout;

use crate::metrics::Page;

/// Long enough for a slow round trip, and short enough for a probe's own timeout.
const COORDINATOR_WAIT: Duration = Duration::from_secs(2);

/// Weak, so that a role closes its files when its command drops it.
#[derive(Default)]
pub struct Roles {
    coordinator: OnceLock<Weak<Coordinator>>,
    kv_node: OnceLock<Weak<KvNode>>,
}

impl Roles {
    pub fn watch_coordinator(&self, coordinator: Coordinator) -> Arc<Coordinator> {
        watch(&self.coordinator, coordinator)
    }

    pub fn watch_kv_node(&self, node: KvNode) -> Arc<KvNode> {
        watch(&self.kv_node, node)
    }

    /// Anyone may ask, so the reasons name no node and no table.
    pub async fn obstacles(&self, frontend: Option<&Frontend>) -> Vec<String> {
        let mut obstacles = Vec::new();
        if let Some(coordinator) = running(&self.coordinator) {
            obstacles.extend(coordinator.obstacle().map(str::to_owned));
        }
        let kv_node = running(&self.kv_node);
        let answered = async {
            match (frontend, &kv_node) {
                (Some(frontend), _) => frontend.reaches_coordinator().await,
                (None, Some(node)) => node.reaches_coordinator().await,
                (None, None) => true,
            }
        };
        if timeout(COORDINATOR_WAIT, answered).await != Ok(true) {
            obstacles.push("no leading coordinator answers".to_owned());
        }
        if let Some(count @ 1..) = kv_node.map(|node| node.leaderless_replicas()) {
            obstacles.push(format!("{count} of its replicas know no leader"));
        }
        obstacles
    }

    pub fn add_metrics(&self, page: &mut Page) {
        let mut logs = Vec::new();
        if let Some(coordinator) = running(&self.coordinator).map(|role| role.statistics()) {
            page.add_coordinator(&coordinator);
            logs.push(("coordinator", coordinator.raft));
        }
        if let Some(kv) = running(&self.kv_node).map(|role| role.statistics()) {
            page.add_kv(&kv);
            logs.push(("kv", kv.raft));
        }
        page.add_raft(&logs);
    }
}

fn watch<T>(place: &OnceLock<Weak<T>>, role: T) -> Arc<T> {
    let role = Arc::new(role);
    place.get_or_init(|| Arc::downgrade(&role));
    role
}

fn running<T>(place: &OnceLock<Weak<T>>) -> Option<Arc<T>> {
    place.get()?.upgrade()
}
