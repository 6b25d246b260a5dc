//! Real sockets on loopback.

use std::sync::Arc;

use async_trait::async_trait;
use futures::future::join_all;
use tokio::net::TcpListener;
use tokio_stream::wrappers::TcpListenerStream;

use super::{GrpcNetwork, coordinator_routes, server};
use crate::coordinator::{
    AllocateIds, CoordinatorService, Ids, Request, Response, request, response,
};
use crate::service::{Network, RpcError};

/// Answers with the number that it was sent, the higher numbers sooner.
struct Echo;

#[async_trait]
impl CoordinatorService for Echo {
    async fn call(&self, request: Request) -> Result<Response, RpcError> {
        let Some(request::Body::AllocateIds(asked)) = request.body else { panic!("{request:?}") };
        for _ in asked.at_least..100 {
            tokio::task::yield_now().await;
        }
        Ok(Ok(response::Body::AllocateIds(Ids { first: asked.at_least })).into())
    }
}

async fn echo(service: &dyn CoordinatorService, number: u64) -> Result<(), RpcError> {
    let body = Some(AllocateIds { at_least: number, ..AllocateIds::default() }.into());
    let response = service.call(Request { body, ..Request::default() }).await?;
    assert_eq!(response.body, Some(response::Body::AllocateIds(Ids { first: number })));
    Ok(())
}

#[tokio::test]
async fn a_silent_host_is_unreachable_until_it_answers_and_then_replies_find_their_callers() {
    // The kernel completes the handshake, as it does for a paused process.
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let addr = listener.local_addr().unwrap().to_string();
    let service = GrpcNetwork::default().coordinator(&addr);
    let unreachable = Err(RpcError::Unreachable(addr));
    let calls = || join_all((0..100).map(|number| echo(&*service, number)));
    assert_eq!(calls().await, vec![unreachable.clone(); 100]);
    assert_eq!(futures::poll!(Box::pin(echo(&*service, 0))), unreachable.into(), "no more waiting");

    let routes = server().add_routes(coordinator_routes(Arc::new(Echo)));
    tokio::spawn(routes.serve_with_incoming(TcpListenerStream::new(listener)));
    while echo(&*service, 0).await.is_err() {
        tokio::task::yield_now().await;
    }
    assert_eq!(calls().await, vec![Ok(()); 100]);
}
