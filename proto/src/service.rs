//! What the internal services have in common: typed calls, and how to find a service.

use std::collections::BTreeMap;
use std::sync::Arc;

use async_trait::async_trait;
use futures::{StreamExt, stream};
use parking_lot::RwLock;

use crate::coordinator::{self, CoordinatorService};
use crate::coprocessor::{PageStream, Task, TaskError};
use crate::kv::{self, KvService};

/// A call got no answer.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum RpcError {
    /// The request never left, so it had no effect.
    #[error("cannot reach {0}")]
    Unreachable(String),
    /// The request may have been carried out, or may be yet.
    #[error("no answer from {0}")]
    NoAnswer(String),
}

/// A request of the service whose envelopes hold `Request` and `Response` bodies.
pub trait Call<Request, Response>: Into<Request> + Clone + Send + Sync + 'static {
    type Reply: Send + 'static;

    /// `None` if the response answers another kind of request.
    fn reply(response: Response) -> Option<Self::Reply>;
}

/// Ties each request message to its reply; both envelopes name the variant after the request.
macro_rules! calls {
    ($($request:ident => $reply:ty,)*) => {$(
        impl From<$request> for request::Body {
            fn from(call: $request) -> Self {
                Self::$request(call)
            }
        }

        impl $crate::service::Call<request::Body, response::Body> for $request {
            type Reply = $reply;

            fn reply(response: response::Body) -> Option<$reply> {
                match response {
                    response::Body::$request(reply) => Some(reply),
                    _ => None,
                }
            }
        }
    )*};
}
pub(crate) use calls;

/// Turns addresses into services. Nothing connects until a call is made.
pub trait Network: Send + Sync + 'static {
    fn coordinator(&self, addr: &str) -> Arc<dyn CoordinatorService>;
    fn kv(&self, addr: &str) -> Arc<dyn KvService>;
}

/// The roles of one process, under names of the caller's choice. Calls are function calls.
#[derive(Default)]
pub struct LocalNetwork {
    coordinators: RwLock<BTreeMap<String, Arc<dyn CoordinatorService>>>,
    kv_nodes: RwLock<BTreeMap<String, Arc<dyn KvService>>>,
}

impl LocalNetwork {
    pub fn add_coordinator(&self, addr: &str, service: Arc<dyn CoordinatorService>) {
        self.coordinators.write().insert(addr.to_owned(), service);
    }

    pub fn add_kv(&self, addr: &str, service: Arc<dyn KvService>) {
        self.kv_nodes.write().insert(addr.to_owned(), service);
    }
}

impl Network for LocalNetwork {
    fn coordinator(&self, addr: &str) -> Arc<dyn CoordinatorService> {
        let found = self.coordinators.read().get(addr).cloned();
        found.unwrap_or_else(|| Arc::new(Nobody(addr.to_owned())))
    }

    fn kv(&self, addr: &str) -> Arc<dyn KvService> {
        let found = self.kv_nodes.read().get(addr).cloned();
        found.unwrap_or_else(|| Arc::new(Nobody(addr.to_owned())))
    }
}

/// Stands at an address where no role has been added yet.
struct Nobody(String);

impl Nobody {
    fn error(&self) -> RpcError {
        RpcError::Unreachable(self.0.clone())
    }
}

#[async_trait]
impl CoordinatorService for Nobody {
    async fn call(&self, _: coordinator::Request) -> Result<coordinator::Response, RpcError> {
        Err(self.error())
    }
}

#[async_trait]
impl KvService for Nobody {
    async fn call(&self, _: kv::Request) -> Result<kv::Response, RpcError> {
        Err(self.error())
    }

    fn coprocess(&self, _: Task) -> PageStream {
        stream::iter([Err(TaskError::Rpc(self.error()))]).boxed()
    }
}
