//! Moves snapshots between nodes, outside the driver, and takes in the network's messages.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use copra_proto::ids::{NodeId, RegionId};
use copra_proto::raft::{ChunkStream, RaftBatch, RaftService, SnapshotOffer, TransportError};
use futures::{FutureExt, StreamExt, stream};
use protobuf::Message as _;
use raft::eraftpb::{Message, MessageType};
use tokio::sync::{Semaphore, mpsc, oneshot};
use tokio::time::{sleep, timeout};

use crate::apply::Installer;
use crate::driver::{Command, Request};
use crate::host::Context;
use crate::{Application, Group, ReplicaState, Snapshot, SnapshotError, StateMachine, outbox};

const MAX_CONCURRENT_SENDS: usize = 4;
const RETRY_AFTER_TICKS: u32 = 3;
/// A receiver gives up on a sender that is silent for this long.
const CHUNK_TIMEOUT: Duration = Duration::from_secs(15);

/// A replica's answer to a snapshot.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Verdict {
    Wanted,
    /// It is installed, or the replica had all that it holds.
    Done,
    /// The replica is busy, or the sender no longer leads.
    Refused,
}

/// Limits the snapshots that a node sends at once.
pub(crate) struct SnapshotSender(Semaphore);

impl Default for SnapshotSender {
    fn default() -> Self {
        Self(Semaphore::new(MAX_CONCURRENT_SENDS))
    }
}

/// One snapshot on its way from a leader.
pub(crate) struct Delivery<M: StateMachine> {
    pub group: Group<M>,
    pub to: NodeId,
    /// The `MsgSnapshot` that `raft` made.
    pub message: Message,
    /// As of the request, so it has the term of any index that the machine can choose.
    pub log: ReplicaState,
    pub snapshot: oneshot::Receiver<Result<Snapshot, SnapshotError>>,
}

impl<M: StateMachine> Delivery<M> {
    pub fn spawn(self, context: &Arc<Context>) {
        let host = context.clone();
        context.config.env.spawn(async move {
            let (group, to) = (self.group.clone(), self.message.to);
            let outcome = self.send(&host).await;
            if let Err(cause) = &outcome {
                tracing::debug!(group = group.id.0, to, "a snapshot failed: {cause}");
                sleep(host.config.tuning.tick * RETRY_AFTER_TICKS).await;
            }
            group.request(Request::SnapshotSent { to, delivered: outcome.is_ok() });
        });
    }

    async fn send(mut self, context: &Context) -> Result<(), SnapshotError> {
        let Snapshot { index, descriptor, chunks } =
            self.snapshot.await.map_err(SnapshotError::new)??;
        let outside_log = || SnapshotError::new(format!("index {index} is outside the log"));
        let metadata = self.message.mut_snapshot().mut_metadata();
        (metadata.index, metadata.term) = (index, self.log.term_at(index).ok_or_else(outside_log)?);

        let _turn = context.snapshots.0.acquire().await.map_err(SnapshotError::new)?;
        let config = &context.config;
        let addr = (config.resolve)(self.to)
            .ok_or_else(|| SnapshotError::new("the node has no address"))?;
        let batch =
            outbox::batch(config, self.to, vec![outbox::encode(self.group.id, &self.message)]);
        let offer = SnapshotOffer { batch, descriptor };
        config.transport.snapshot(&addr, offer, chunks).await.map_err(SnapshotError::new)
    }
}

/// The host's [`RaftService`].
pub(crate) struct Inbound<A: Application> {
    pub context: Arc<Context>,
    pub driver: mpsc::UnboundedSender<Command<A::Machine>>,
    pub application: Arc<A>,
}

fn refused(reason: impl ToString) -> TransportError {
    TransportError::Refused(reason.to_string())
}

impl<A: Application> Inbound<A> {
    /// The messages that are for this node. The others are for an earlier holder of its address.
    fn decode(&self, batch: RaftBatch) -> Result<Vec<(RegionId, Message)>, TransportError> {
        let config = &self.context.config;
        if batch.cluster != config.cluster {
            return Err(refused(format!(
                "this node is of cluster {}, not {}",
                config.cluster, batch.cluster
            )));
        }
        let ours = batch.messages.into_iter().filter(|_| batch.to == config.node);
        ours.map(|message| {
            Ok((
                message.group,
                Message::parse_from_carllerche_bytes(&message.body).map_err(refused)?,
            ))
        })
        .collect()
    }

    async fn judge(
        &self,
        from: NodeId,
        (group, message): (RegionId, Message),
        installer: Option<Installer<A::Machine>>,
    ) -> Result<Verdict, TransportError> {
        let (reply, verdict) = oneshot::channel();
        let _ = self.driver.send(Command::Snapshot {
            from,
            group,
            message: Box::new(message),
            installer,
            reply,
        });
        match verdict.await {
            Ok(Verdict::Refused) | Err(_) => Err(refused("the replica takes no snapshot now")),
            Ok(verdict) => Ok(verdict),
        }
    }
}

#[async_trait]
impl<A: Application> RaftService for Inbound<A> {
    fn deliver(&self, batch: RaftBatch) -> Result<(), TransportError> {
        let (from, is_pulse) = (batch.from, batch.messages.is_empty());
        let messages = self.decode(batch)?;
        let command =
            if is_pulse { Command::Pulse(from) } else { Command::Messages(from, messages) };
        self.driver
            .send(command)
            .map_err(|_| TransportError::NoAnswer("the node has stopped".to_owned()))
    }

    async fn snapshot(
        &self,
        offer: SnapshotOffer,
        chunks: ChunkStream,
    ) -> Result<(), TransportError> {
        let from = offer.batch.from;
        let offered = self.decode(offer.batch)?.pop();
        let offered = offered.filter(|(_, message)| message.msg_type == MessageType::MsgSnapshot);
        let offered = offered.ok_or_else(|| refused("the snapshot is not for this node"))?;
        if self.judge(from, offered.clone(), None).await? == Verdict::Done {
            return Ok(());
        }
        let index = offered.1.get_snapshot().get_metadata().index;
        let snapshot =
            Snapshot { index, descriptor: offer.descriptor, chunks: with_timeout(chunks) };
        let staged = self.application.stage(offered.0, snapshot).await.map_err(refused)?;
        let application = self.application.clone();
        let installer =
            move |group, old| async move { application.install(group, staged, old).await }.boxed();
        self.judge(from, offered, Some(Box::new(installer))).await.map(drop)
    }
}

fn with_timeout(chunks: ChunkStream) -> ChunkStream {
    let timed = stream::try_unfold(chunks, |mut chunks| async {
        let chunk = timeout(CHUNK_TIMEOUT, chunks.next()).await.map_err(io::Error::other)?;
        Ok(chunk.transpose()?.map(|chunk| (chunk, chunks)))
    });
    timed.boxed()
}
