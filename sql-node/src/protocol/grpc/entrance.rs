//! Opens a call's session from its headers, before any of its body is read. So a client that
//! cannot log in never gets to say how large a message is.

use std::convert::Infallible;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use copra_proto::sql::sql_server::SqlServer;
use copra_proto::transport::{Busy, Origin};
use futures::future::BoxFuture;
use parking_lot::Mutex;
use tokio::time::timeout;
use tonic::body::Body;
use tonic::codegen::{Service, http};
use tonic::server::NamedService;
use tonic::{Request, Status};

use super::call::{Call, Responses};
use super::{Methods, convert};
use crate::accounts::Peer;
use crate::protocol::Frontend;

/// For the one message of `Execute`, which may be as large as any packet.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(600);

#[derive(Clone)]
pub(super) struct Entrance {
    pub frontend: Arc<Frontend>,
    pub methods: SqlServer<Methods>,
}

pub struct Opened {
    pub call: Call,
    pub responses: Responses,
    pub busy: Busy,
}

/// A request's extensions must be cloneable.
type Handover = Arc<Mutex<Option<Opened>>>;

impl Opened {
    pub fn take<T>(request: &Request<T>) -> Result<Opened, Status> {
        let opened = request.extensions().get::<Handover>().and_then(|slot| slot.lock().take());
        opened.ok_or_else(|| Status::internal("the call has no session"))
    }
}

impl Entrance {
    async fn enter(
        mut self,
        mut request: http::Request<Body>,
    ) -> Result<http::Response<Body>, Status> {
        let origin = request.extensions().get::<Origin>().cloned();
        let origin = origin.ok_or_else(|| Status::internal("the call has no origin"))?;
        let header = request.headers_mut().remove(http::header::AUTHORIZATION);
        let authorization = header.as_ref().map(|header| header.as_bytes());
        let opened =
            Call::open(self.frontend, authorization, Peer { ip: origin.ip, tls: origin.tls });
        let (call, responses) = opened.await.map_err(|error| convert::status(&error))?;
        let opened = Opened { call, responses, busy: origin.busy() };
        request.extensions_mut().insert::<Handover>(Arc::new(Mutex::new(Some(opened))));
        match timeout(REQUEST_TIMEOUT, self.methods.call(request)).await {
            Ok(Ok(response)) => Ok(response),
            Err(_) => Err(Status::deadline_exceeded("the request took too long to arrive")),
        }
    }
}

impl NamedService for Entrance {
    const NAME: &'static str = <SqlServer<Methods> as NamedService>::NAME;
}

impl Service<http::Request<Body>> for Entrance {
    type Response = http::Response<Body>;
    type Error = Infallible;
    type Future = BoxFuture<'static, Result<Self::Response, Infallible>>;

    fn poll_ready(&mut self, _: &mut Context) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: http::Request<Body>) -> Self::Future {
        let answer = self.clone().enter(request);
        Box::pin(async move { Ok(answer.await.unwrap_or_else(Status::into_http)) })
    }
}
