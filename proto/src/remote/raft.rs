//! Raft's traffic between processes: messages over links, and the rest over gRPC.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use foldhash::HashMap;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, future};
use parking_lot::Mutex;
use prost::Message;
use tokio::time::Instant;
use tonic::transport::Channel;
use tonic::{Code, Request, Response, Status, Streaming};

use super::dial;
use super::wire::{self, Encoded, End, Kind, Sender};
use crate::metadata::Empty;
use crate::raft::raft_client::RaftClient;
use crate::raft::raft_server::Raft;
use crate::raft::snapshot_frame::Frame;
use crate::raft::{
    ChunkStream, Introduction, RaftBatch, RaftService, RaftTransport, Roster, SnapshotFrame,
    SnapshotOffer, TransportError,
};

/// Room for the largest entry on top of a full batch.
pub(super) const MAX_MESSAGE_BYTES: usize = 64 << 20;

/// Beyond this, batches are dropped rather than queued for a slow connection.
const LINK_QUEUE_BYTES: usize = 32 << 20;
/// A batch this small is probably heartbeats and votes, and has a higher limit.
const SMALL_BATCH_BYTES: usize = 4 << 10;
const LINK_QUEUE_BYTES_FOR_SMALL: usize = 3 * LINK_QUEUE_BYTES;
pub(super) const RECONNECT_INTERVAL: Duration = Duration::from_millis(100);
const WARNING_INTERVAL: Duration = Duration::from_secs(30);

/// Keeps a link of its own to each address, so that heartbeats wait behind neither queries nor
/// snapshots. Nothing connects until something is sent.
#[derive(Default)]
pub struct TcpRaftTransport {
    /// The latest attempt at each link, and when it began.
    links: Mutex<HashMap<String, (Sender, Instant)>>,
    last_warning: Arc<Mutex<Option<Instant>>>,
}

impl TcpRaftTransport {
    fn open(&self, addr: &str) -> Sender {
        let (sender, queue) = wire::queue();
        let (addr, last_warning) = (addr.to_owned(), self.last_warning.clone());
        tokio::spawn(async move {
            let warn = |refusal: wire::Frame| {
                let mut last_warning = last_warning.lock();
                if last_warning.is_none_or(|at| at.elapsed() >= WARNING_INTERVAL) {
                    *last_warning = Some(Instant::now());
                    let reason = String::decode(refusal.body)?;
                    tracing::warn!("{addr} refuses Raft messages: {reason}");
                }
                // The name may lead to the right node next time.
                Err(io::ErrorKind::ConnectionRefused.into())
            };
            wire::run(dial::connect(&addr).await?, End::RaftCaller, queue, warn).await
        });
        sender
    }
}

#[async_trait]
impl RaftTransport for TcpRaftTransport {
    fn send(&self, addr: &str, batch: RaftBatch) {
        let frame = Encoded::new(Kind::Raft, 0, &batch);
        let is_small = frame.len() <= SMALL_BATCH_BYTES;
        let limit = if is_small { LINK_QUEUE_BYTES_FOR_SMALL } else { LINK_QUEUE_BYTES };
        let mut links = self.links.lock();
        match links.get(addr) {
            Some((link, opened)) if link.is_open() || opened.elapsed() < RECONNECT_INTERVAL => {
                if link.queued_bytes() < limit {
                    link.send(frame);
                }
            }
            _ => {
                let link = self.open(addr);
                link.send(frame);
                links.insert(addr.to_owned(), (link, Instant::now()));
            }
        }
    }

    async fn snapshot(
        &self,
        addr: &str,
        offer: SnapshotOffer,
        chunks: ChunkStream,
    ) -> Result<(), TransportError> {
        // A chunk that cannot be read ends the frames before `End`, which the receiver reports.
        let frames = stream::iter([Ok(Frame::Offer(offer))])
            .chain(chunks.map(|chunk| chunk.map(Frame::Chunk)))
            .chain(stream::iter([Ok(Frame::End(Empty {}))]))
            .scan((), |(), frame| {
                let frame =
                    frame.inspect_err(|error| tracing::warn!("cannot read a snapshot: {error}"));
                future::ready(frame.ok().map(|frame| SnapshotFrame { frame: Some(frame) }))
            });
        let frames: BoxStream<'static, SnapshotFrame> = frames.boxed();
        let mut client = connect(addr).await?;
        let sent: future::BoxFuture<'_, _> = Box::pin(client.snapshot(frames));
        sent.await?;
        Ok(())
    }

    async fn introduce(
        &self,
        addr: &str,
        introduction: Introduction,
    ) -> Result<Roster, TransportError> {
        Ok(connect(addr).await?.introduce(introduction).await?.into_inner())
    }
}

async fn connect(addr: &str) -> Result<RaftClient<Channel>, TransportError> {
    let channel = async { dial::endpoint(addr)?.connect().await }.await;
    channel.map(RaftClient::new).map_err(|error| TransportError::NoAnswer(error.to_string()))
}

impl From<Status> for TransportError {
    fn from(status: Status) -> Self {
        match status.code() {
            Code::FailedPrecondition => Self::Refused(status.message().to_owned()),
            _ => Self::NoAnswer(status.message().to_owned()),
        }
    }
}

impl From<TransportError> for Status {
    fn from(error: TransportError) -> Self {
        match error {
            TransportError::Refused(reason) => Self::failed_precondition(reason),
            TransportError::NoAnswer(reason) => Self::unavailable(reason),
        }
    }
}

pub(super) struct Served(pub Arc<dyn RaftService>);

#[async_trait]
impl Raft for Served {
    async fn snapshot(
        &self,
        request: Request<Streaming<SnapshotFrame>>,
    ) -> Result<Response<Empty>, Status> {
        let mut frames = request.into_inner();
        let Some(Frame::Offer(offer)) = frames.message().await?.and_then(|first| first.frame)
        else {
            return Err(Status::invalid_argument("a snapshot starts with an offer"));
        };
        let chunks = stream::try_unfold(frames, |mut frames| async {
            match frames.message().await.map_err(io::Error::other)?.and_then(|next| next.frame) {
                Some(Frame::Chunk(chunk)) => Ok(Some((chunk, frames))),
                Some(Frame::End(_)) => Ok(None),
                Some(Frame::Offer(_)) | None => Err(io::Error::other("the snapshot was cut short")),
            }
        });
        self.0.snapshot(offer, chunks.boxed()).await?;
        Ok(Response::new(Empty {}))
    }

    async fn introduce(&self, request: Request<Introduction>) -> Result<Response<Roster>, Status> {
        Ok(Response::new(self.0.introduce(request.into_inner()).await?))
    }
}
