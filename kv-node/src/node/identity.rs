//! Who a node is, whatever its address. This is stored format.

use std::sync::Arc;

use copra_kv_client::CoordinatorClient;
use copra_proto::coordinator::{AllocateIds, CLUSTER_COUNTER};
use copra_proto::env::Env;
use copra_proto::ids::{ClusterId, NodeId};
use copra_replication::{Fatal, MetaBatch, MetaStore};
use prost::Message;

use super::StartError;

const KEY: &[u8] = b"identity";

#[derive(Clone, Copy, PartialEq, prost::Message)]
pub(super) struct Identity {
    #[prost(message, required, tag = "1")]
    pub cluster: ClusterId,
    #[prost(message, required, tag = "2")]
    pub node: NodeId,
}

impl Identity {
    /// `None` for a node that is new, or was wiped. Blocks.
    pub fn load(meta: &dyn MetaStore) -> Result<Option<Self>, Fatal> {
        let stored = meta.load(KEY)?.pop().map(|(_, value)| Self::decode(value));
        stored.transpose().map_err(|error| Fatal::new(format!("the node's id is damaged: {error}")))
    }

    /// Durable before the node registers, so that no id is ever registered and then forgotten.
    pub async fn create(
        env: &Env,
        meta: Arc<dyn MetaStore>,
        coordinator: &CoordinatorClient,
    ) -> Result<Self, StartError> {
        let one_id = AllocateIds { counter: CLUSTER_COUNTER, count: 1, at_least: 0 };
        let node = NodeId(coordinator.call_patiently(one_id).await?.first);
        let identity = Self { cluster: coordinator.cluster(), node };
        let mut batch = MetaBatch::default();
        batch.put(KEY, identity.encode_to_vec());
        env.blocking(move || meta.write(batch)).await.map_err(Fatal::from)?;
        Ok(identity)
    }
}
