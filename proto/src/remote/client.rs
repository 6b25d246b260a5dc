//! Calls coordinators and KV nodes in other processes.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use foldhash::HashMap;
use futures::{StreamExt, TryFutureExt, stream};
use parking_lot::{Mutex, RwLock};
use prost::Message;
use tokio::sync::Notify;
use tokio::time::{Instant, timeout};
use tonic::Status;
use tonic::transport::Channel;

use super::link::Link;
use super::wire::Kind;
use super::{MAX_MESSAGE_BYTES, dial};
use crate::coordinator::{self, CoordinatorService};
use crate::coprocessor::coprocessor_client::CoprocessorClient;
use crate::coprocessor::{Frame, PageStream, Task, TaskError};
use crate::kv::{self, KvService};
use crate::service::{Network, RpcError};

/// How long a caller waits for a connection. The attempt itself may take longer.
const CONNECT_PATIENCE: Duration = Duration::from_millis(250);
/// A larger cop task is not worth sending twice.
const MAX_SHORT_TASK_BYTES: usize = 16 << 10;

/// Keeps one link to each address, and reopens it when a call finds it broken.
#[derive(Default)]
pub struct TcpNetwork(RwLock<HashMap<String, Arc<Remote>>>);

impl Network for TcpNetwork {
    fn coordinator(&self, addr: &str) -> Arc<dyn CoordinatorService> {
        self.find(addr)
    }

    fn kv(&self, addr: &str) -> Arc<dyn KvService> {
        self.find(addr)
    }
}

impl TcpNetwork {
    fn find(&self, addr: &str) -> Arc<Remote> {
        if let Some(remote) = self.0.read().get(addr) {
            return remote.clone();
        }
        let new = || Arc::new(Remote(Arc::new(Peer { addr: addr.to_owned(), ..Peer::default() })));
        self.0.write().entry(addr.to_owned()).or_insert_with(new).clone()
    }
}

/// One address. A host that has gone silent costs its callers one short wait between them: after
/// that they are refused at once, and try other replicas, while one attempt at a time goes on.
struct Remote(Arc<Peer>);

#[derive(Default)]
struct Peer {
    addr: String,
    state: Mutex<State>,
    attempt_ended: Notify,
}

#[derive(Default)]
struct State {
    connection: Option<Arc<Connection>>,
    connecting: bool,
    /// The latest attempt has been slow.
    silent: bool,
}

struct Connection {
    link: Link,
    /// Long cop tasks have a socket of their own, so that their pages never hold up a commit.
    tasks: Channel,
}

impl Connection {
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

impl Peer {
    async fn connection(self: &Arc<Self>) -> Result<Arc<Connection>, RpcError> {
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
            let tasks = dial::endpoint(&self.addr).ok()?.connect_lazy();
            Some(Arc::new(Connection { link: Link::open(&self.addr).await.ok()?, tasks }))
        };
        let connection = attempt.await;
        let silent = connection.is_none() && started.elapsed() > CONNECT_PATIENCE;
        *self.state.lock() = State { connection, connecting: false, silent };
        self.attempt_ended.notify_waiters();
    }

    /// Most tasks read a few rows, and setting up a stream would be most of their cost. So each is
    /// first offered over the link. One that is turned down there has lost a round trip.
    async fn coprocess(self: Arc<Self>, task: Task) -> Result<PageStream, TaskError> {
        let connection = self.connection().await.map_err(TaskError::Rpc)?;
        if task.encoded_len() <= MAX_SHORT_TASK_BYTES {
            let offer = connection.link.call(Kind::ShortTask, &task);
            let frame: Frame = offer.await.map_err(TaskError::Rpc)?;
            if frame.body.is_some() {
                return Ok(stream::iter([frame.decode_item()]).boxed());
            }
        }
        Box::pin(self.stream(connection, task)).await
    }

    async fn stream(
        self: Arc<Self>,
        connection: Arc<Connection>,
        task: Task,
    ) -> Result<PageStream, TaskError> {
        let mut client = CoprocessorClient::new(connection.tasks.clone())
            .max_decoding_message_size(MAX_MESSAGE_BYTES);
        let frames = connection.await_task(&self.addr, client.run(task)).await?.into_inner();
        let frames = stream::try_unfold(frames, move |mut frames| {
            let (peer, connection) = (self.clone(), connection.clone());
            async move {
                let frame = connection.await_task(&peer.addr, frames.message()).await?;
                Ok::<_, TaskError>(frame.map(|frame| (frame, frames)))
            }
        });
        Ok(frames.map(|frame| frame?.decode_item()).boxed())
    }
}

#[async_trait]
impl CoordinatorService for Remote {
    async fn call(&self, request: coordinator::Request) -> Result<coordinator::Response, RpcError> {
        self.0.connection().await?.link.call(Kind::Coordinator, &request).await
    }
}

#[async_trait]
impl KvService for Remote {
    async fn call(&self, request: kv::Request) -> Result<kv::Response, RpcError> {
        self.0.connection().await?.link.call(Kind::Kv, &request).await
    }

    fn coprocess(&self, task: Task) -> PageStream {
        self.0.clone().coprocess(task).try_flatten_stream().boxed()
    }
}
