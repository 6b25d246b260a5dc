//! The coordinator's contract (`coordinator.proto`).

use async_trait::async_trait;

use crate::metadata::Empty;
use crate::placement::{ClusterStatus, DescribeCluster, Drain, NodeStatus, Orders};
use crate::service::{RpcError, calls};

tonic::include_proto!("copra.coordinator");

/// The id counter that nodes, regions and peers share.
pub const CLUSTER_COUNTER: u64 = 0;

/// One coordinator.
#[async_trait]
pub trait CoordinatorService: Send + Sync + 'static {
    async fn call(&self, request: Request) -> Result<Response, RpcError>;
}

calls! {
    Hello => Welcome,
    GetTimestamps => Timestamps,
    AllocateIds => Ids,
    PublishCatalog => Empty,
    LeaseCatalog => CatalogLease,
    RegisterNode => Empty,
    NodeHeartbeat => NodeOrders,
    ScanRegions => Regions,
    ClientHeartbeat => ClientOrders,
    ReportWait => WaitVerdict,
    KeepHistory => History,
    AdvanceSafePoint => SafePoint,
    Listen => Questions,
    Ask => Answers,
    NodeStatus => Orders,
    Drain => Empty,
    DescribeCluster => ClusterStatus,
}

impl From<Result<response::Body, refusal::Reason>> for Response {
    fn from(outcome: Result<response::Body, refusal::Reason>) -> Self {
        let refuse = |reason| response::Body::Refusal(Refusal { reason: Some(reason) });
        Self { body: Some(outcome.unwrap_or_else(refuse)) }
    }
}
