//! The Raft transport (`raft.proto`), and its implementation over gRPC.

use std::collections::HashMap;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, future};
use parking_lot::Mutex;
use prost::Message;
use tokio::sync::mpsc;
use tokio::time::Instant;
use tokio_stream::wrappers::ReceiverStream;
use tonic::service::Routes;
use tonic::transport::Channel;
use tonic::{Code, Request, Response, Status, Streaming};

use self::raft_client::RaftClient;
use self::raft_server::{Raft, RaftServer};
use self::snapshot_frame::Frame;
use crate::metadata::Empty;

tonic::include_proto!("copra.raft");

/// Room for the largest entry on top of a full batch.
pub const MAX_RAFT_MESSAGE_BYTES: usize = 64 << 20;

/// Beyond either limit, batches are dropped rather than queued for a slow connection.
const LINK_QUEUE_BATCHES: usize = 4096;
const LINK_QUEUE_BYTES: usize = 32 << 20;
/// A batch this small is probably heartbeats and votes, and is spared the limit in bytes.
const SMALL_BATCH_BYTES: usize = 4 << 10;
const RECONNECT_INTERVAL: Duration = Duration::from_millis(100);
const WARNING_INTERVAL: Duration = Duration::from_secs(30);

/// A snapshot's contents. An error ends the stream and voids the snapshot.
pub type ChunkStream = BoxStream<'static, io::Result<Bytes>>;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum TransportError {
    #[error("no answer: {0}")]
    NoAnswer(String),
    #[error("refused: {0}")]
    Refused(String),
}

/// The receiving end, on every KV node and coordinator.
#[async_trait]
pub trait RaftService: Send + Sync + 'static {
    /// Queues the messages without waiting.
    fn deliver(&self, batch: RaftBatch) -> Result<(), TransportError>;

    async fn snapshot(
        &self,
        offer: SnapshotOffer,
        chunks: ChunkStream,
    ) -> Result<(), TransportError>;

    async fn introduce(&self, _: Introduction) -> Result<Roster, TransportError> {
        Err(TransportError::Refused("this is not a coordinator".to_owned()))
    }
}

/// The sending end.
#[async_trait]
pub trait RaftTransport: Send + Sync + 'static {
    /// Never waits. The batch may be lost, delayed, reordered or repeated.
    fn send(&self, addr: &str, batch: RaftBatch);

    async fn snapshot(
        &self,
        addr: &str,
        offer: SnapshotOffer,
        chunks: ChunkStream,
    ) -> Result<(), TransportError>;

    async fn introduce(
        &self,
        addr: &str,
        introduction: Introduction,
    ) -> Result<Roster, TransportError>;
}

/// Reaches services of this process by name, with no delay.
#[derive(Default)]
pub struct LocalRaftTransport(Mutex<HashMap<String, Arc<dyn RaftService>>>);

impl LocalRaftTransport {
    /// Puts a service at `addr`, or makes the address unreachable.
    pub fn set(&self, addr: &str, service: Option<Arc<dyn RaftService>>) {
        match service {
            Some(service) => self.0.lock().insert(addr.to_owned(), service),
            None => self.0.lock().remove(addr),
        };
    }

    fn find(&self, addr: &str) -> Result<Arc<dyn RaftService>, TransportError> {
        self.0.lock().get(addr).cloned().ok_or_else(|| TransportError::NoAnswer(addr.to_owned()))
    }
}

#[async_trait]
impl RaftTransport for LocalRaftTransport {
    fn send(&self, addr: &str, batch: RaftBatch) {
        let _ = self.find(addr).and_then(|service| service.deliver(batch));
    }

    async fn snapshot(
        &self,
        addr: &str,
        offer: SnapshotOffer,
        chunks: ChunkStream,
    ) -> Result<(), TransportError> {
        self.find(addr)?.snapshot(offer, chunks).await
    }

    async fn introduce(
        &self,
        addr: &str,
        introduction: Introduction,
    ) -> Result<Roster, TransportError> {
        self.find(addr)?.introduce(introduction).await
    }
}

/// Keeps one stream to each address, on a connection of its own so that heartbeats wait behind
/// neither queries nor snapshots. Nothing connects until something is sent.
#[derive(Default)]
pub struct GrpcRaftTransport {
    links: Mutex<HashMap<String, Link>>,
    last_warning: Arc<Mutex<Option<Instant>>>,
}

/// One attempt at a stream. Its queue closes when the attempt fails or the stream breaks.
struct Link {
    queue: mpsc::Sender<RaftBatch>,
    queued_bytes: Arc<AtomicUsize>,
    opened: Instant,
}

impl Link {
    fn offer(&self, batch: RaftBatch) {
        let bytes = batch.encoded_len();
        let has_room =
            bytes <= SMALL_BATCH_BYTES || self.queued_bytes.load(Relaxed) < LINK_QUEUE_BYTES;
        if has_room && let Ok(place) = self.queue.try_reserve() {
            self.queued_bytes.fetch_add(bytes, Relaxed);
            place.send(batch);
        }
    }
}

impl GrpcRaftTransport {
    fn open(&self, addr: &str, first: RaftBatch) -> Link {
        let (queue, batches) = mpsc::channel(LINK_QUEUE_BATCHES);
        let queued_bytes = Arc::new(AtomicUsize::new(first.encoded_len()));
        let counter = queued_bytes.clone();
        let batches = stream::iter([first]).chain(ReceiverStream::new(batches)).map(move |batch| {
            counter.fetch_sub(batch.encoded_len(), Relaxed);
            batch
        });
        let (addr, last_warning) = (addr.to_owned(), self.last_warning.clone());
        tokio::spawn(async move {
            let streamed = async { Ok(connect(&addr).await?.messages(batches).await?) };
            if let Err(TransportError::Refused(reason)) = streamed.await {
                let mut last_warning = last_warning.lock();
                if last_warning.is_none_or(|at| at.elapsed() >= WARNING_INTERVAL) {
                    *last_warning = Some(Instant::now());
                    tracing::warn!("{addr} refuses Raft messages: {reason}");
                }
            }
        });
        Link { queue, queued_bytes, opened: Instant::now() }
    }
}

#[async_trait]
impl RaftTransport for GrpcRaftTransport {
    fn send(&self, addr: &str, batch: RaftBatch) {
        let mut links = self.links.lock();
        match links.get(addr) {
            Some(link) if !link.queue.is_closed() || link.opened.elapsed() < RECONNECT_INTERVAL => {
                link.offer(batch)
            }
            _ => drop(links.insert(addr.to_owned(), self.open(addr, batch))),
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
    let channel = async { crate::grpc::endpoint(addr)?.connect().await }.await;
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

/// Adds the Raft service to a coordinator's or KV node's routes.
pub fn add_raft_routes(routes: Routes, service: Arc<dyn RaftService>) -> Routes {
    routes.add_service(
        RaftServer::new(Served(service)).max_decoding_message_size(MAX_RAFT_MESSAGE_BYTES),
    )
}

struct Served(Arc<dyn RaftService>);

#[async_trait]
impl Raft for Served {
    async fn messages(
        &self,
        request: Request<Streaming<RaftBatch>>,
    ) -> Result<Response<Empty>, Status> {
        let mut batches = request.into_inner();
        while let Some(batch) = batches.message().await? {
            self.0.deliver(batch)?;
        }
        Ok(Response::new(Empty {}))
    }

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

#[cfg(test)]
mod tests {
    use futures::TryStreamExt;
    use tokio::net::TcpListener;
    use tokio_stream::wrappers::TcpListenerStream;

    use super::*;
    use crate::ids::{ClusterId, RegionId};

    /// Reports the size of each message and snapshot, and refuses every cluster but the first.
    struct Sizes(mpsc::UnboundedSender<usize>);

    #[async_trait]
    impl RaftService for Sizes {
        fn deliver(&self, batch: RaftBatch) -> Result<(), TransportError> {
            if batch.cluster != ClusterId(1) {
                return Err(TransportError::Refused("another cluster".to_owned()));
            }
            self.0.send(batch.messages[0].body.len()).unwrap();
            Ok(())
        }

        async fn snapshot(
            &self,
            _: SnapshotOffer,
            chunks: ChunkStream,
        ) -> Result<(), TransportError> {
            let chunks: io::Result<Vec<Bytes>> = chunks.try_collect().await;
            let chunks = chunks.map_err(|error| TransportError::Refused(error.to_string()))?;
            self.0.send(chunks.concat().len()).unwrap();
            Ok(())
        }
    }

    async fn start() -> (String, mpsc::UnboundedReceiver<usize>) {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let addr = listener.local_addr().unwrap().to_string();
        let (sizes, received) = mpsc::unbounded_channel();
        let routes = add_raft_routes(Routes::default(), Arc::new(Sizes(sizes)));
        let server = crate::grpc::server().add_routes(routes);
        tokio::spawn(server.serve_with_incoming(TcpListenerStream::new(listener)));
        (addr, received)
    }

    fn batch(cluster: u64, bytes: usize) -> RaftBatch {
        let messages = vec![RaftMessage { group: RegionId(1), body: vec![0; bytes].into() }];
        RaftBatch { cluster: ClusterId(cluster), messages, ..RaftBatch::default() }
    }

    #[tokio::test]
    async fn a_link_carries_large_messages_and_reopens_after_it_breaks() {
        let (addr, mut received) = start().await;
        let transport = GrpcRaftTransport::default();
        transport.send(&addr, batch(1, 33 << 20));
        assert_eq!(received.recv().await, Some(33 << 20));
        transport.send(&addr, batch(2, 1));
        while received.is_empty() {
            transport.send(&addr, batch(1, 2));
            tokio::time::sleep(RECONNECT_INTERVAL / 4).await;
        }
        assert_eq!(received.recv().await, Some(2));
    }

    #[tokio::test]
    async fn a_snapshot_that_is_cut_short_is_not_taken_for_a_whole_one() {
        let (addr, mut received) = start().await;
        let transport = GrpcRaftTransport::default();
        let send = |second| {
            let chunks = stream::iter([Ok(Bytes::from("abc")), second]).boxed();
            transport.snapshot(&addr, SnapshotOffer::default(), chunks)
        };
        let cut_short = TransportError::Refused("the snapshot was cut short".to_owned());
        assert_eq!(send(Err(io::Error::other("unreadable"))).await, Err(cut_short));
        assert_eq!(send(Ok(Bytes::from("de"))).await, Ok(()));
        assert_eq!(received.recv().await, Some(5));
    }
}
