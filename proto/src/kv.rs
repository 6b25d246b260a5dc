//! A KV node's contract (`kv.proto`).

use async_trait::async_trait;

use crate::coprocessor::{PageStream, Task};
use crate::metadata::Empty;
use crate::service::{RpcError, calls};

tonic::include_proto!("copra.kv");

pub use refusal::Reason;

/// One KV node.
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
    Stage => Empty,
    Undo => Empty,
    Seal => Empty,
    Ingest => Ingested,
    DropRange => Empty,
    Vacuum => Empty,
    ListRuns => Runs,
    TransferLeader => Empty,
}

impl Mode {
    /// Whether two transactions cannot hold one key in these modes.
    pub fn conflicts_with(self, other: Self) -> bool {
        self == Self::Exclusive || self != other
    }
}

impl Mutation {
    /// The lock that it amounts to.
    pub fn mode(&self) -> Mode {
        match self.op() {
            Op::Share => Mode::Shared,
            Op::Merge if self.unchanged_since.is_none() => Mode::Merging,
            Op::Put | Op::Delete | Op::LockOnly | Op::Merge => Mode::Exclusive,
        }
    }
}

impl From<Reason> for Refusal {
    fn from(reason: Reason) -> Self {
        Self { reason: Some(reason) }
    }
}

impl From<Result<response::Body, Reason>> for Response {
    fn from(outcome: Result<response::Body, Reason>) -> Self {
        let body = outcome.unwrap_or_else(|reason| response::Body::Refusal(reason.into()));
        Self { body: Some(body) }
    }
}

impl Refusal {
    /// The reason, also when it is of a kind that only a later release knows.
    pub fn into_reason(self) -> Reason {
        self.reason.unwrap_or_else(|| Reason::Failed("refused for an unknown reason".into()))
    }
}
