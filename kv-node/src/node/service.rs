//! Hands each call to its region's replica.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use async_trait::async_trait;
use copra_proto::coprocessor::{PageStream, Task, TaskError};
use copra_proto::kv::request::Body as Call;
use copra_proto::kv::response::Body as Reply;
use copra_proto::kv::{KvService, NewRegions, NotLeader, Reason, Request, Response, Target};
use copra_proto::metadata::Empty;
use copra_proto::service::RpcError;
use futures::{FutureExt, StreamExt, TryFutureExt, TryStreamExt};
use tokio::sync::oneshot;

use crate::region::{Replica, Replicas};
use crate::storage::Compaction;

#[derive(Clone)]
pub(super) struct Service(pub Arc<Replicas>);

#[async_trait]
impl KvService for Service {
    async fn call(&self, Request { target, body, .. }: Request) -> Result<Response, RpcError> {
        self.0.context.activity.note_call();
        let outcome = match self.find(target) {
            // A panic may have struck after a proposal, so the caller must not count on either outcome.
            Ok(replica) => AssertUnwindSafe(self.dispatch(replica, body))
                .catch_unwind()
                .await
                .unwrap_or(Err(Reason::Interrupted(Empty {}))),
            Err(reason) => Err(reason),
        };
        Ok(outcome.map_err(|reason| self.with_directions(target, reason)).into())
    }

    fn coprocess(&self, task: Task) -> PageStream {
        // A task that is turned down as too long comes again, and is counted then.
        let may_come_again = task.only_if_short();
        if !may_come_again {
            self.0.context.activity.note_cop_task();
        }
        let (service, replicas) = (self.clone(), self.0.clone());
        let (guide, target) = (self.clone(), task.target);
        let start = async move { Ok(service.find(target)?.coprocess(task).await?) };
        let pages = start.try_flatten_stream().map_err(move |error| match error {
            TaskError::Refused(reason) => guide.with_directions(target, reason).into(),
            error => error,
        });
        let panicked = || Err(Reason::Failed("a cop task panicked".into()).into());
        let pages = AssertUnwindSafe(pages).catch_unwind();
        let deliver = move |page: std::thread::Result<_>| {
            if may_come_again {
                replicas.context.activity.note_cop_task();
            }
            page.unwrap_or_else(|_| panicked())
        };
        pages.map(deliver).boxed()
    }
}

impl Service {
    fn find(&self, target: Target) -> Result<Arc<Replica>, Reason> {
        // A node of another cluster may have taken over the address; the caller looks elsewhere.
        let ours = target.cluster == self.0.context.coordinator.cluster();
        match self.0.get(target.region).filter(|_| ours) {
            Some(replica) if replica.region.version == target.version => Ok(replica),
            Some(replica) if replica.region.version > target.version => {
                Err(Reason::StaleRegion(NewRegions::default()))
            }
            _ => Err(Reason::NotLeader(NotLeader::default())),
        }
    }

    fn with_directions(&self, target: Target, reason: Reason) -> Reason {
        match reason {
            Reason::StaleRegion(_) => {
                Reason::StaleRegion(NewRegions { regions: self.0.around(target.region) })
            }
            Reason::Failed(message) => match self.0.get(target.region).filter(|r| r.is_damaged()) {
                Some(replica) => replica.local_fault(format!(
                    "{message}; the replica of region {} on KV node {} is damaged",
                    target.region, self.0.context.node
                )),
                None => Reason::Failed(message),
            },
            reason => reason,
        }
    }

    async fn dispatch(&self, replica: Arc<Replica>, call: Option<Call>) -> Result<Reply, Reason> {
        match call.ok_or_else(|| Reason::Failed("a call of an unknown kind".into()))? {
            Call::Get(get) => replica.get(get).await.map(Reply::Get),
            Call::Scan(scan) => replica.scan(scan).await.map(Reply::Scan),
            Call::Lock(lock) => replica.lock(lock).await.map(Reply::Lock),
            Call::Unlock(unlock) => replica.unlock(unlock).map(Reply::Unlock),
            Call::Prewrite(prewrite) => replica.prewrite(prewrite).await.map(Reply::Prewrite),
            Call::Commit(commit) => replica.commit(commit).await.map(Reply::Commit),
            Call::Rollback(rollback) => replica.roll_back(rollback).await.map(Reply::Rollback),
            Call::CheckStatus(check) => replica.check_status(check).await.map(Reply::CheckStatus),
            Call::Fence(fence) => replica.fence(fence.schema).await.map(Reply::Fence),
            Call::Describe(_) => replica.describe().await.map(Reply::Describe),
            Call::Stage(stage) => replica.stage(stage).await.map(Reply::Stage),
            Call::Undo(undo) => replica.undo(undo).await.map(Reply::Undo),
            Call::Seal(seal) => replica.seal(seal).await.map(Reply::Seal),
            Call::Ingest(ingest) => replica.ingest(ingest).await.map(Reply::Ingest),
            Call::DropRange(dropped) => replica.drop_range(dropped).await.map(Reply::DropRange),
            Call::ListRuns(list) => replica.list_runs(list).await.map(Reply::ListRuns),
            Call::Vacuum(vacuum) => self
                .to_the_end(async move { replica.vacuum(vacuum).await })
                .await
                .map(Reply::Vacuum),
            Call::TransferLeader(transfer) => self
                .to_the_end(async move { replica.transfer_leader(transfer.to).await })
                .await
                .map(Reply::TransferLeader),
            Call::Split(split) => self
                .to_the_end(async move { replica.split(split.keys).await })
                .await
                .map(Reply::Split),
            Call::Flush(flush) => {
                self.to_the_end(rewrite(replica, flush.compact)).await.map(Reply::Flush)
            }
        }
    }

    /// Work that writes a manifest must not stop halfway because its caller has gone.
    async fn to_the_end<T: Send + 'static>(
        &self,
        work: impl Future<Output = Result<T, Reason>> + Send + 'static,
    ) -> Result<T, Reason> {
        let (answer, outcome) = oneshot::channel();
        self.0.context.spawn(work.map(|outcome| drop(answer.send(outcome))));
        outcome.await.unwrap_or(Err(Reason::Interrupted(Empty {})))
    }
}

async fn rewrite(replica: Arc<Replica>, compact: bool) -> Result<Empty, Reason> {
    let failed = |error: copra_replication::Fatal| Reason::Failed(error.to_string());
    replica.describe().await?;
    replica.flush().await.map_err(failed)?;
    if compact {
        replica.compact(Compaction::Full).await.map_err(failed)?;
    }
    // If it split meanwhile the work was dropped, and the caller goes on to the pieces.
    replica.describe().await.map(|_| Empty {})
}
