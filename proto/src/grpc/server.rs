//! Serves a coordinator or KV node to other processes.

use std::sync::Arc;

use async_trait::async_trait;
use futures::StreamExt;
use futures::stream::BoxStream;
use tonic::service::Routes;
use tonic::{Request, Response, Status, Streaming};

use super::{MAX_MESSAGE_BYTES, multiplex};
use crate::coordinator::coordinator_server::{Coordinator, CoordinatorServer};
use crate::coordinator::{self, CoordinatorService};
use crate::coprocessor::coprocessor_server::{Coprocessor, CoprocessorServer};
use crate::coprocessor::{Frame, Task};
use crate::kv::kv_server::{Kv, KvServer};
use crate::kv::{self, KvService};

type Replies<T> = BoxStream<'static, Result<T, Status>>;

/// The gRPC routes of a coordinator, to which the caller adds Raft's.
pub fn coordinator_routes(service: Arc<dyn CoordinatorService>) -> Routes {
    Routes::new(
        CoordinatorServer::new(Served(service)).max_decoding_message_size(MAX_MESSAGE_BYTES),
    )
}

/// The gRPC routes of a KV node, to which the caller adds Raft's.
pub fn kv_routes(service: Arc<dyn KvService>) -> Routes {
    let calls = KvServer::new(Served(service.clone()));
    let tasks = CoprocessorServer::new(Served(service));
    Routes::new(calls.max_decoding_message_size(MAX_MESSAGE_BYTES))
        .add_service(tasks.max_decoding_message_size(MAX_MESSAGE_BYTES))
}

struct Served<S: ?Sized>(Arc<S>);

#[async_trait]
impl Coordinator for Served<dyn CoordinatorService> {
    type CallsStream = Replies<coordinator::Responses>;

    async fn calls(
        &self,
        requests: Request<Streaming<coordinator::Requests>>,
    ) -> Result<Response<Self::CallsStream>, Status> {
        let service = self.0.clone();
        let replies = multiplex::serve(requests.into_inner(), move |request| {
            let service = service.clone();
            async move { service.call(request).await }
        });
        Ok(Response::new(replies.boxed()))
    }
}

#[async_trait]
impl Kv for Served<dyn KvService> {
    type CallsStream = Replies<kv::Responses>;

    async fn calls(
        &self,
        requests: Request<Streaming<kv::Requests>>,
    ) -> Result<Response<Self::CallsStream>, Status> {
        let service = self.0.clone();
        let replies = multiplex::serve(requests.into_inner(), move |request| {
            let service = service.clone();
            async move { service.call(request).await }
        });
        Ok(Response::new(replies.boxed()))
    }
}

#[async_trait]
impl Coprocessor for Served<dyn KvService> {
    type RunStream = Replies<Frame>;

    async fn run(&self, task: Request<Task>) -> Result<Response<Self::RunStream>, Status> {
        let pages = self.0.coprocess(task.into_inner());
        Ok(Response::new(pages.map(Frame::encode_item).map(Ok).boxed()))
    }
}
