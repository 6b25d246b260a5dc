//! Real sockets on loopback.

use std::sync::Arc;

use async_trait::async_trait;
use futures::future::join_all;
use futures::{StreamExt, stream};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Notify;
use tokio_stream::wrappers::TcpListenerStream;

use super::{GrpcNetwork, coordinator_routes, kv_routes, server};
use crate::coordinator::{
    AllocateIds, CoordinatorService, Ids, Request, Response, request, response,
};
use crate::coprocessor::{PageStream, Task, TaskError};
use crate::kv::{self, KvService};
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

/// Takes cop tasks, and never answers them.
#[derive(Default)]
struct Stalled {
    asked: Notify,
}

#[async_trait]
impl KvService for Stalled {
    async fn call(&self, _: kv::Request) -> Result<kv::Response, RpcError> {
        Ok(kv::Response::default())
    }

    fn coprocess(&self, _: Task) -> PageStream {
        self.asked.notify_one();
        stream::pending().boxed()
    }
}

#[tokio::test]
async fn a_cop_task_fails_with_the_link_to_its_node_though_its_own_socket_is_open() {
    let (node, stalled) =
        (TcpListener::bind("127.0.0.1:0").await.unwrap(), Arc::<Stalled>::default());
    let node_addr = node.local_addr().unwrap();
    let routes = server().add_routes(kv_routes(stalled.clone()));
    tokio::spawn(routes.serve_with_incoming(TcpListenerStream::new(node)));

    let proxy = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let service = GrpcNetwork::default().kv(&proxy.local_addr().unwrap().to_string());
    let pass_one_on = async || {
        let mut caller = proxy.accept().await.unwrap().0;
        let mut callee = TcpStream::connect(node_addr).await.unwrap();
        tokio::spawn(async move { tokio::io::copy_bidirectional(&mut caller, &mut callee).await })
            .abort_handle()
    };
    let (link, ()) = tokio::join!(pass_one_on(), async {
        while service.call(kv::Request::default()).await.is_err() {
            tokio::task::yield_now().await;
        }
    });
    let mut pages = service.coprocess(Task::default());
    let (first, ()) = tokio::join!(pages.next(), async {
        pass_one_on().await;
        stalled.asked.notified().await;
        link.abort();
    });
    assert!(matches!(first, Some(Err(TaskError::Rpc(RpcError::NoAnswer(_))))));
}
