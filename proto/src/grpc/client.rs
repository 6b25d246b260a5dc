//! Calls coordinators and KV nodes in other processes.

use std::collections::HashMap;
use std::sync::Arc;

use async_trait::async_trait;
use futures::{StreamExt, TryFutureExt, TryStreamExt};
use parking_lot::{Mutex, RwLock};
use tonic::transport::Channel;
use tonic::{Status, Streaming};

use super::multiplex::{Batches, Link, Numbered};
use super::{MAX_MESSAGE_BYTES, endpoint};
use crate::coordinator::coordinator_client::CoordinatorClient;
use crate::coordinator::{self, CoordinatorService};
use crate::coprocessor::coprocessor_client::CoprocessorClient;
use crate::coprocessor::{PageStream, Task, TaskError};
use crate::kv::kv_client::KvClient;
use crate::kv::{self, KvService};
use crate::service::{Network, RpcError};

type RemoteCoordinator = Remote<coordinator::Request, coordinator::Response>;
type RemoteKv = Remote<kv::Request, kv::Response>;

/// Keeps one connection to each address, and reopens it when a call finds it broken.
#[derive(Default)]
pub struct GrpcNetwork {
    coordinators: RwLock<HashMap<String, Arc<RemoteCoordinator>>>,
    kv_nodes: RwLock<HashMap<String, Arc<RemoteKv>>>,
}

impl Network for GrpcNetwork {
    fn coordinator(&self, addr: &str) -> Arc<dyn CoordinatorService> {
        Remote::find(&self.coordinators, addr)
    }

    fn kv(&self, addr: &str) -> Arc<dyn KvService> {
        Remote::find(&self.kv_nodes, addr)
    }
}

struct Remote<Req, Resp> {
    addr: String,
    /// `None` if the address is malformed.
    channel: Option<Channel>,
    link: Mutex<Option<Arc<Link<Req, Resp>>>>,
}

impl<Req: Numbered, Resp: Numbered> Remote<Req, Resp> {
    fn find(known: &RwLock<HashMap<String, Arc<Self>>>, addr: &str) -> Arc<Self> {
        if let Some(remote) = known.read().get(addr) {
            return remote.clone();
        }
        let mut known = known.write();
        let remote = known.entry(addr.to_owned()).or_insert_with(|| {
            let channel = endpoint(addr).ok().map(|endpoint| endpoint.connect_lazy());
            Arc::new(Self { addr: addr.to_owned(), channel, link: Mutex::new(None) })
        });
        remote.clone()
    }

    fn channel(&self) -> Result<Channel, RpcError> {
        let malformed = || RpcError::Unreachable(format!("{} (not host:port)", self.addr));
        self.channel.clone().ok_or_else(malformed)
    }

    async fn call_over<Fut>(
        &self,
        request: Req,
        open: impl FnOnce(Channel, Batches<Req>) -> Fut,
    ) -> Result<Resp, RpcError>
    where
        Fut: Future<Output = Result<tonic::Response<Streaming<Resp::Batch>>, Status>>,
    {
        let current = self.link.lock().clone().filter(|link| link.is_open());
        let link = match current {
            Some(link) => link,
            // Callers that race here each open a stream; all but the last end after their call.
            None => {
                let channel = self.channel()?;
                let opened = Link::open(|requests| open(channel, requests)).await;
                let link = opened.map_err(|_| RpcError::Unreachable(self.addr.clone()))?;
                self.link.lock().insert(Arc::new(link)).clone()
            }
        };
        link.call(&self.addr, request).await
    }
}

#[async_trait]
impl CoordinatorService for RemoteCoordinator {
    async fn call(&self, request: coordinator::Request) -> Result<coordinator::Response, RpcError> {
        self.call_over(request, |channel, requests| async {
            let client = CoordinatorClient::new(channel);
            client.max_decoding_message_size(MAX_MESSAGE_BYTES).calls(requests).await
        })
        .await
    }
}

#[async_trait]
impl KvService for RemoteKv {
    async fn call(&self, request: kv::Request) -> Result<kv::Response, RpcError> {
        self.call_over(request, |channel, requests| async {
            KvClient::new(channel)
                .max_decoding_message_size(MAX_MESSAGE_BYTES)
                .calls(requests)
                .await
        })
        .await
    }

    fn coprocess(&self, task: Task) -> PageStream {
        let channel = self.channel();
        let addr = self.addr.clone();
        let broken = move |_: Status| TaskError::Rpc(RpcError::NoAnswer(addr.clone()));
        async move {
            let client = CoprocessorClient::new(channel.map_err(TaskError::Rpc)?);
            let frames = client.max_decoding_message_size(MAX_MESSAGE_BYTES).run(task).await;
            let frames = frames.map_err(&broken)?.into_inner().map_err(broken);
            Ok(frames.map(|frame| frame?.decode_item()))
        }
        .try_flatten_stream()
        .boxed()
    }
}
