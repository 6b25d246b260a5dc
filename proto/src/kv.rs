//! A KV node's contract (`kv.proto`).

use async_trait::async_trait;

use crate::coprocessor::{PageStream, Task};
use crate::metadata::Empty;
use crate::service::{RpcError, calls};

tonic::include_proto!("copra.kv");

pub use refusal::Reason;

/// One KV node. The transport fills in the envelopes' `call` fields.
#[async_trait]
pub trait KvService: Send + Sync + 'static {
    async fn call(&self, request: Request) -> Result<Response, RpcError>;

    /// Runs a cop task while the stream is polled. Dropping the stream stops it.
    fn coprocess(&self, task: Task) -> PageStream;
}

calls! {
    Get => Values,
    Scan => Pairs,
    Lock => Locked,
    Unlock => Empty,
    Prewrite => Prewritten,
    Commit => Empty,
    Rollback => Empty,
    CheckStatus => Status,
    Fence => Empty,
    Split => NewRegions,
    Flush => Empty,
    Describe => Description,
}

impl From<Reason> for Refusal {
    fn from(reason: Reason) -> Self {
        Self { reason: Some(reason) }
    }
}

impl From<Result<response::Body, Reason>> for Response {
    fn from(outcome: Result<response::Body, Reason>) -> Self {
        let body = outcome.unwrap_or_else(|reason| response::Body::Refusal(reason.into()));
        Self { call: 0, body: Some(body) }
    }
}

impl Refusal {
    /// The reason, also when it is of a kind that only a later release knows.
    pub fn into_reason(self) -> Reason {
        self.reason.unwrap_or_else(|| Reason::Failed("refused for an unknown reason".into()))
    }
}
