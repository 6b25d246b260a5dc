//! Calls coordinators and KV nodes in other processes.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures::future::BoxFuture;
use futures::{FutureExt, StreamExt, TryFutureExt, stream};
use parking_lot::{Mutex, RwLock};
use tokio::sync::Notify;
use tokio::time::{Instant, timeout};
use tonic::Status;
use tonic::transport::Channel;

use super::multiplex::{Link, Numbered};
use super::{MAX_MESSAGE_BYTES, endpoint};
use crate::coordinator::coordinator_client::CoordinatorClient;
use crate::coordinator::{self, CoordinatorService};
use crate::coprocessor::coprocessor_client::CoprocessorClient;
use crate::coprocessor::{PageStream, Task, TaskError};
use crate::kv::kv_client::KvClient;
use crate::kv::{self, KvService};
use crate::service::{Network, RpcError};

/// How long a caller waits for a connection. The attempt itself may take longer.
const CONNECT_PATIENCE: Duration = Duration::from_millis(250);

/// Keeps one connection to each address, and reopens it when a call finds it broken.
#[derive(Default)]
pub struct GrpcNetwork {
    coordinators: RwLock<HashMap<String, Arc<Remote<coordinator::Request>>>>,
    kv_nodes: RwLock<HashMap<String, Arc<Remote<kv::Request>>>>,
}

impl Network for GrpcNetwork {
    fn coordinator(&self, addr: &str) -> Arc<dyn CoordinatorService> {
        Remote::find(&self.coordinators, addr)
    }

    fn kv(&self, addr: &str) -> Arc<dyn KvService> {
        Remote::find(&self.kv_nodes, addr)
    }
}

/// A service that takes many calls over one stream.
trait Calls: Numbered {
    type Response: Numbered;

    fn open(channel: Channel) -> BoxFuture<'static, Result<Link<Self, Self::Response>, Status>>
    where
        Self: Sized;
}

impl Calls for coordinator::Request {
    type Response = coordinator::Response;

    fn open(channel: Channel) -> BoxFuture<'static, Result<Link<Self, Self::Response>, Status>> {
        let mut client =
            CoordinatorClient::new(channel).max_decoding_message_size(MAX_MESSAGE_BYTES);
        Link::open(|requests| async move { client.calls(requests).await }).boxed()
    }
}

impl Calls for kv::Request {
    type Response = kv::Response;

    fn open(channel: Channel) -> BoxFuture<'static, Result<Link<Self, Self::Response>, Status>> {
        let mut client = KvClient::new(channel).max_decoding_message_size(MAX_MESSAGE_BYTES);
        Link::open(|requests| async move { client.calls(requests).await }).boxed()
    }
}

/// One address. A host that has gone silent costs its callers one short wait between them: after
/// that they are refused at once, and try other replicas, while one attempt at a time goes on.
struct Remote<Req: Calls>(Arc<Peer<Req>>);

struct Peer<Req: Calls> {
    addr: String,
    state: Mutex<State<Req>>,
    attempt_ended: Notify,
}

struct State<Req: Calls> {
    connection: Option<Arc<Connection<Req>>>,
    connecting: bool,
    /// The latest attempt has been slow.
    silent: bool,
}

struct Connection<Req: Calls> {
    link: Link<Req, Req::Response>,
    /// Cop tasks have a socket of their own, so that those of slow clients never hold up a commit.
    tasks: Channel,
}

impl<Req: Calls> Connection<Req> {
    /// Gives up when the link does. The tasks' socket is pinged only while it is in use, so by
    /// itself it could take twice as long to notice that the host has gone silent.
    async fn await_task<T>(
        &self,
        addr: &str,
        step: impl Future<Output = Result<T, Status>>,
    ) -> Result<T, TaskError> {
        let outcome = tokio::select! {
            biased;
            outcome = step => outcome.ok(),
            () = self.link.broken() => None,
        };
        outcome.ok_or_else(|| TaskError::Rpc(RpcError::NoAnswer(addr.to_owned())))
    }
}

impl<Req: Calls> Remote<Req> {
    fn find(known: &RwLock<HashMap<String, Arc<Self>>>, addr: &str) -> Arc<Self> {
        if let Some(remote) = known.read().get(addr) {
            return remote.clone();
        }
        let mut known = known.write();
        let remote = known.entry(addr.to_owned()).or_insert_with(|| {
            let state = Mutex::new(State { connection: None, connecting: false, silent: false });
            Arc::new(Self(Arc::new(Peer {
                addr: addr.to_owned(),
                state,
                attempt_ended: Notify::new(),
            })))
        });
        remote.clone()
    }

    async fn send(&self, request: Req) -> Result<Req::Response, RpcError> {
        self.0.connection().await?.link.call(&self.0.addr, request).await
    }
}

impl<Req: Calls> Peer<Req> {
    async fn connection(self: &Arc<Self>) -> Result<Arc<Connection<Req>>, RpcError> {
        let unreachable = || RpcError::Unreachable(self.addr.clone());
        let attempt_ended = {
            let mut state = self.state.lock();
            if let Some(open) = state.connection.as_ref().filter(|open| open.link.is_open()) {
                return Ok(open.clone());
            }
            if !std::mem::replace(&mut state.connecting, true) {
                tokio::spawn(self.clone().connect());
            }
            if state.silent {
                return Err(unreachable());
            }
            self.attempt_ended.notified()
        };
        let slow = timeout(CONNECT_PATIENCE, attempt_ended).await.is_err();
        let mut state = self.state.lock();
        state.silent |= slow && state.connecting;
        state.connection.clone().filter(|open| open.link.is_open()).ok_or_else(unreachable)
    }

    async fn connect(self: Arc<Self>) {
        let started = Instant::now();
        let attempt = async {
            let endpoint = endpoint(&self.addr).ok()?;
            let link = Req::open(endpoint.connect().await.ok()?).await.ok()?;
            Some(Arc::new(Connection { link, tasks: endpoint.connect_lazy() }))
        };
        let connection = attempt.await;
        let silent = connection.is_none() && started.elapsed() > CONNECT_PATIENCE;
        *self.state.lock() = State { connection, connecting: false, silent };
        self.attempt_ended.notify_waiters();
    }
}

#[async_trait]
impl CoordinatorService for Remote<coordinator::Request> {
    async fn call(&self, request: coordinator::Request) -> Result<coordinator::Response, RpcError> {
        self.send(request).await
    }
}

#[async_trait]
impl KvService for Remote<kv::Request> {
    async fn call(&self, request: kv::Request) -> Result<kv::Response, RpcError> {
        self.send(request).await
    }

    fn coprocess(&self, task: Task) -> PageStream {
        let peer = self.0.clone();
        async move {
            let connection = peer.connection().await.map_err(TaskError::Rpc)?;
            let mut client = CoprocessorClient::new(connection.tasks.clone())
                .max_decoding_message_size(MAX_MESSAGE_BYTES);
            let frames = connection.await_task(&peer.addr, client.run(task)).await?.into_inner();
            let frames = stream::try_unfold(frames, move |mut frames| {
                let (peer, connection) = (peer.clone(), connection.clone());
                async move {
                    let frame = connection.await_task(&peer.addr, frames.message()).await?;
                    Ok::<_, TaskError>(frame.map(|frame| (frame, frames)))
                }
            });
            Ok(frames.map(|frame| frame?.decode_item()))
        }
        .try_flatten_stream()
        .boxed()
    }
}
