//! Serves a coordinator or KV node to other processes.

use std::convert::Infallible;
use std::io;
use std::sync::Arc;

use async_trait::async_trait;
use futures::stream::BoxStream;
use futures::{FutureExt, StreamExt};
use prost::Message;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpListener;
use tokio::time::timeout;
use tonic::transport::Server;
use tonic::{Request, Response, Status};

use super::wire::{self, Encoded, End, Kind, PING_INTERVAL, PREFACE, SILENT_INTERVALS, Sender};
use super::{CONNECTION_WINDOW_BYTES, MAX_MESSAGE_BYTES, STREAM_WINDOW_BYTES, raft};
use crate::coordinator::{self, CoordinatorService};
use crate::coprocessor::coprocessor_server::{Coprocessor, CoprocessorServer};
use crate::coprocessor::{Frame, Task};
use crate::kv::{self, KvService};
use crate::raft::raft_server::RaftServer;
use crate::raft::{RaftBatch, RaftService, TransportError};
use crate::service::RpcError;
use crate::transport::{self, HANDSHAKE_TIMEOUT, Port, Security, Stream};

/// Each other node takes a few.
const MAX_CONNECTIONS: usize = 65_536;
/// A few long rows would hold up the commits that share their link, so they go by a stream.
const MAX_SHORT_PAGE_BYTES: usize = 1 << 20;
const MAX_HTTP2_FRAME_BYTES: u32 = 256 << 10;

/// What an internal port offers.
#[derive(Clone)]
pub struct Services {
    pub raft: Arc<dyn RaftService>,
    pub coordinator: Option<Arc<dyn CoordinatorService>>,
    pub kv: Option<Arc<dyn KvService>>,
}

impl Services {
    pub async fn serve(
        self,
        listener: TcpListener,
        security: Security,
    ) -> Result<(), tonic::transport::Error> {
        let raft = RaftServer::new(raft::Served(self.raft.clone()))
            .max_decoding_message_size(raft::MAX_MESSAGE_BYTES);
        let tasks = self.kv.clone().map(|kv| {
            CoprocessorServer::new(Tasks(kv)).max_decoding_message_size(MAX_MESSAGE_BYTES)
        });
        let connections = transport::accept(listener, Port::Internal, &security, MAX_CONNECTIONS);
        let all_but_links = connections.filter_map(move |Ok(stream)| {
            std::future::ready(if stream.first_byte == PREFACE[0] {
                tokio::spawn(self.clone().serve_link(stream));
                None
            } else {
                Some(Ok::<_, Infallible>(stream))
            })
        });
        Server::builder()
            .http2_keepalive_interval(Some(PING_INTERVAL * 10))
            .http2_keepalive_timeout(Some(PING_INTERVAL * 10 * SILENT_INTERVALS))
            .initial_stream_window_size(STREAM_WINDOW_BYTES)
            .initial_connection_window_size(CONNECTION_WINDOW_BYTES)
            .max_frame_size(MAX_HTTP2_FRAME_BYTES)
            .max_concurrent_streams(None)
            .add_service(raft)
            .add_optional_service(tasks)
            .serve_with_incoming(all_but_links)
            .await
    }

    async fn serve_link(self, mut stream: Stream) -> io::Result<Infallible> {
        let mut preface = [0; PREFACE.len()];
        timeout(HANDSHAKE_TIMEOUT, stream.read_exact(&mut preface)).await??;
        if preface != PREFACE {
            return Err(io::ErrorKind::InvalidData.into());
        }
        stream.write_all(&PREFACE).await?;
        stream.flush().await?;
        let (sender, queue) = wire::queue();
        wire::run(stream, End::Callee, queue, move |frame| self.receive(frame, &sender)).await
    }

    fn receive(&self, frame: wire::Frame, sender: &Sender) -> io::Result<Option<Encoded>> {
        let wire::Frame { kind, call, body } = frame;
        let refuse = |reason: String| Some(Encoded::new(Kind::Refusal, call, &reason));
        Ok(match (kind, &self.coordinator, &self.kv) {
            (Some(Kind::Raft), ..) if body.len() > raft::MAX_MESSAGE_BYTES => {
                refuse(format!("a batch of {} bytes is too large", body.len()))
            }
            (Some(Kind::Raft), ..) => match self.raft.deliver(RaftBatch::decode(body)?) {
                Err(TransportError::Refused(reason)) => refuse(reason),
                Ok(()) | Err(TransportError::NoAnswer(_)) => None,
            },
            (Some(Kind::Coordinator), Some(service), _) => {
                let (service, request) = (service.clone(), coordinator::Request::decode(body)?);
                answer(call, sender, async move { service.call(request).await })
            }
            (Some(Kind::Kv), _, Some(service)) => {
                let (service, request) = (service.clone(), kv::Request::decode(body)?);
                answer(call, sender, async move { service.call(request).await })
            }
            (Some(Kind::ShortTask), _, Some(service)) => {
                let task = Task { only_if_short: Some(true), ..Task::decode(body)? };
                let (service, sender) = (service.clone(), sender.clone());
                // Even a short task costs many times a call, so other cores may take it.
                tokio::spawn(async move {
                    let page = service.coprocess(task).next().await;
                    let fits = |frame: &Frame| frame.encoded_len() <= MAX_SHORT_PAGE_BYTES;
                    let frame = page.map(Frame::encode_item).filter(fits).unwrap_or_default();
                    sender.send(Encoded::new(Kind::Answer, call, &frame));
                });
                None
            }
            _ => refuse("no such service".to_owned()),
        })
    }
}

/// Gives the answer if it is ready at once, as that of most reads is, and otherwise sends it later.
fn answer(
    call: u64,
    sender: &Sender,
    response: impl Future<Output = Result<impl Message, RpcError>> + Send + 'static,
) -> Option<Encoded> {
    let encode = move |response| Encoded::new(Kind::Answer, call, &response);
    let mut answer = Box::pin(response.map(move |response| response.ok().map(encode)));
    (&mut answer).now_or_never().unwrap_or_else(|| {
        let sender = sender.clone();
        tokio::spawn(async move { answer.await.map(|frame| sender.send(frame)) });
        None
    })
}

struct Tasks(Arc<dyn KvService>);

#[async_trait]
impl Coprocessor for Tasks {
    type RunStream = BoxStream<'static, Result<Frame, Status>>;

    async fn run(&self, task: Request<Task>) -> Result<Response<Self::RunStream>, Status> {
        let pages = self.0.coprocess(task.into_inner());
        Ok(Response::new(pages.map(Frame::encode_item).map(Ok).boxed()))
    }
}
