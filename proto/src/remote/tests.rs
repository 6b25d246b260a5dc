//! Real sockets on loopback, and links in memory.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use futures::future::join_all;
use futures::{StreamExt, TryStreamExt, stream};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{Notify, mpsc};
use tokio::time::{Instant, sleep, timeout};

use super::link::Link;
use super::wire::{self, Encoded, End, Kind, PREFACE};
use super::{Services, TcpNetwork, TcpRaftTransport};
use crate::coordinator::{
    AllocateIds, CoordinatorService, Ids, Request, Response, request, response,
};
use crate::coprocessor::{Condition, Page, PageStream, Task, TaskError};
use crate::ids::{ClusterId, RegionId, Timestamp};
use crate::kv::{self, KvService};
use crate::raft::{
    ChunkStream, RaftBatch, RaftMessage, RaftService, RaftTransport, SnapshotOffer, TransportError,
};
use crate::service::{Network, RpcError};
use crate::transport::Security;

/// Answers with the number that it was sent, the higher numbers sooner.
struct Echo;

#[async_trait]
impl CoordinatorService for Echo {
    async fn call(&self, request: Request) -> Result<Response, RpcError> {
        let Some(request::Body::AllocateIds(asked)) = request.body else { panic!("{request:?}") };
        for _ in asked.at_least..99 {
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

    async fn snapshot(&self, _: SnapshotOffer, chunks: ChunkStream) -> Result<(), TransportError> {
        let chunks: io::Result<Vec<Bytes>> = chunks.try_collect().await;
        let chunks = chunks.map_err(|error| TransportError::Refused(error.to_string()))?;
        self.0.send(chunks.concat().len()).unwrap();
        Ok(())
    }
}

/// Gives a task as many pages as it has rows to skip, each as long as its timestamp. It never answers
/// a stream that has none.
#[derive(Default)]
struct Pager {
    stalled: Notify,
}

#[async_trait]
impl KvService for Pager {
    async fn call(&self, _: kv::Request) -> Result<kv::Response, RpcError> {
        Ok(kv::Response::default())
    }

    fn coprocess(&self, task: Task) -> PageStream {
        let warnings = vec![Condition { code: 0, message: "w".repeat(task.ts.0 as usize) }];
        let page = Page { skipped: task.only_if_short().into(), warnings, ..Page::default() };
        match (task.skip(), task.only_if_short()) {
            (0 | 2.., true) => stream::empty().boxed(),
            (0, false) => {
                self.stalled.notify_one();
                stream::pending().boxed()
            }
            (pages, _) => stream::repeat(Ok(page)).take(pages as usize).boxed(),
        }
    }
}

async fn listen() -> (TcpListener, String) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let addr = listener.local_addr().unwrap().to_string();
    (listener, addr)
}

/// A KV node if there is a `kv`, and otherwise a coordinator.
fn serve(listener: TcpListener, kv: Option<Arc<dyn KvService>>) -> mpsc::UnboundedReceiver<usize> {
    let (sizes, received) = mpsc::unbounded_channel();
    let coordinator = kv.is_none().then(|| Arc::new(Echo) as _);
    let services = Services { raft: Arc::new(Sizes(sizes)), coordinator, kv };
    tokio::spawn(services.serve(listener, Security::default()));
    received
}

async fn await_link(service: &dyn KvService) {
    while service.call(kv::Request::default()).await.is_err() {
        tokio::task::yield_now().await;
    }
}

#[tokio::test]
async fn a_silent_host_is_unreachable_until_it_answers_and_then_replies_find_their_callers() {
    // The kernel completes the handshake, as it does for a paused process.
    let (listener, addr) = listen().await;
    let network = TcpNetwork::default();
    let service = network.coordinator(&addr);
    let unreachable = Err(RpcError::Unreachable(addr.clone()));
    let calls = || join_all((0..100).map(|number| echo(&*service, number)));
    assert_eq!(calls().await, vec![unreachable.clone(); 100]);
    let once_more = futures::poll!(Box::pin(echo(&*service, 0)));
    assert_eq!(once_more, unreachable.clone().into(), "no more waiting");

    serve(listener, None);
    while echo(&*service, 0).await.is_err() {
        tokio::task::yield_now().await;
    }
    assert_eq!(calls().await, vec![Ok(()); 100]);
    let misdirected = network.kv(&addr).call(kv::Request::default()).await;
    assert_eq!(misdirected.map(drop), unreachable, "it is known to have had no effect");
}

#[tokio::test]
async fn a_short_task_ends_on_the_link_and_a_long_or_large_one_is_sent_again_as_a_stream() {
    let (listener, addr) = listen().await;
    serve(listener, Some(Arc::new(Pager::default())));
    let service = TcpNetwork::default().kv(&addr);
    await_link(&*service).await;
    for (skip, bytes, on_the_link) in [(1, 9, vec![1]), (3, 9, vec![0; 3]), (1, 2 << 20, vec![0])] {
        let task = Task { skip: Some(skip), ts: Timestamp(bytes), ..Task::default() };
        let pages = service.coprocess(task);
        assert_eq!(pages.map_ok(|page| page.skipped).try_collect().await, Ok(on_the_link));
    }
}

#[tokio::test]
async fn a_cop_task_fails_with_the_link_to_its_node_though_its_own_socket_is_open() {
    let ((node, node_addr), pager) = (listen().await, Arc::<Pager>::default());
    serve(node, Some(pager.clone()));
    let (proxy, proxy_addr) = listen().await;
    let service = TcpNetwork::default().kv(&proxy_addr);
    let pass_one_on = async || {
        let mut caller = proxy.accept().await.unwrap().0;
        let mut callee = TcpStream::connect(&node_addr).await.unwrap();
        tokio::spawn(async move { tokio::io::copy_bidirectional(&mut caller, &mut callee).await })
            .abort_handle()
    };
    let (link, ()) = tokio::join!(pass_one_on(), await_link(&*service));
    let mut pages = service.coprocess(Task::default());
    let (first, ()) = tokio::join!(pages.next(), async {
        pass_one_on().await;
        pager.stalled.notified().await;
        link.abort();
    });
    assert!(matches!(first, Some(Err(TaskError::Rpc(RpcError::NoAnswer(_))))));
}

#[tokio::test]
async fn a_malformed_frame_ends_only_its_own_link() {
    let (listener, addr) = listen().await;
    serve(listener, Some(Arc::new(Pager::default())));
    let service = TcpNetwork::default().kv(&addr);
    await_link(&*service).await;
    let too_long = &b"\xff\xff\xff\xff"[..];
    let (headless, not_protobuf) = (b"\0\0\0\x01\x04", b"\0\0\0\x0a\x04\0\0\0\0\0\0\0\0\xff");
    for frame in [too_long, headless, not_protobuf] {
        let (mut socket, mut heard) = (TcpStream::connect(&addr).await.unwrap(), Vec::new());
        socket.write_all(&[&PREFACE, frame].concat()).await.unwrap();
        socket.read_to_end(&mut heard).await.unwrap();
        assert_eq!(heard, PREFACE);
    }
    assert_eq!(service.call(kv::Request::default()).await, Ok(kv::Response::default()));
}

#[tokio::test(start_paused = true)]
async fn each_end_gives_up_on_silence() {
    for (end, seconds) in [(End::Caller, 3), (End::Callee, 30)] {
        let ((near, _far), (_sender, queue)) = (tokio::io::duplex(1 << 10), wire::queue());
        let started = Instant::now();
        let Err(error) = wire::run(near, end, queue, |_| Ok(None)).await;
        assert_eq!((error.kind(), started.elapsed().as_secs()), (io::ErrorKind::TimedOut, seconds));
    }
}

#[tokio::test(start_paused = true)]
async fn a_link_lasts_while_it_is_idle_and_while_a_frame_crawls_through_it() {
    let ((caller, near), (far, callee)) = (tokio::io::duplex(1 << 16), tokio::io::duplex(1 << 16));
    let ((mut from_near, mut to_near), (mut from_far, mut to_far)) =
        (tokio::io::split(near), tokio::io::split(far));
    tokio::spawn(async move { tokio::io::copy(&mut from_far, &mut to_near).await });
    tokio::spawn(async move {
        let mut piece = vec![0; 1 << 16];
        while let Ok(bytes @ 1..) = from_near.read(&mut piece).await {
            to_far.write_all(&piece[..bytes]).await.unwrap();
            sleep(Duration::from_millis(100)).await;
        }
    });
    let ((sender, calls), (_replier, replies)) = (wire::queue(), wire::queue());
    let measure = |frame: wire::Frame| {
        Ok(Some(Encoded::new(Kind::Answer, frame.body.len() as u64 >> 20, &())))
    };
    tokio::spawn(wire::run(callee, End::Callee, replies, measure));
    sender.send(Encoded::new(Kind::Kv, 0, &vec![0_u8; 8 << 20]));
    let mut mebibytes = Vec::new();
    let link = wire::run(caller, End::Caller, calls, |frame| {
        mebibytes.push(frame.call);
        Ok(None)
    });
    assert!(timeout(Duration::from_secs(100), link).await.is_err(), "it is still open");
    assert_eq!((mebibytes, sender.queued_bytes()), (vec![8], 0));
}

fn batch(cluster: u64, bytes: usize) -> RaftBatch {
    let messages = vec![RaftMessage { group: RegionId(1), body: vec![0; bytes].into() }];
    RaftBatch { cluster: ClusterId(cluster), messages, ..RaftBatch::default() }
}

#[tokio::test]
async fn a_raft_link_reopens_after_a_refusal_and_carries_large_messages() {
    let ((listener, addr), transport) = (listen().await, TcpRaftTransport::default());
    transport.send(&addr, batch(1, 1));
    let (mut stranger, (refuser, queue)) = (listener.accept().await.unwrap().0, wire::queue());
    stranger.read_exact(&mut [0; PREFACE.len()]).await.unwrap();
    stranger.write_all(&PREFACE).await.unwrap();
    refuser.send(Encoded::new(Kind::Refusal, 0, &"another cluster".to_owned()));
    let Err(_) = wire::run(stranger, End::Callee, queue, |_| Ok(None)).await;
    let mut received = serve(listener, None);
    while received.is_empty() {
        transport.send(&addr, batch(1, 2));
        sleep(super::raft::RECONNECT_INTERVAL / 4).await;
    }
    transport.send(&addr, batch(1, 33 << 20));
    transport.send(&addr, batch(1, 4));
    let sizes = stream::poll_fn(|context| received.poll_recv(context));
    let later = sizes.skip_while(|size| std::future::ready(*size == 2)).take(2);
    assert_eq!(later.collect::<Vec<_>>().await, [33 << 20, 4]);
}

#[tokio::test]
async fn a_raft_message_or_snapshot_chunk_over_the_limit_is_refused() {
    let ((listener, addr), bytes) = (listen().await, (64 << 20) + 1);
    let received = serve(listener, None);
    let link = Link::open(&addr).await.unwrap();
    let refused = link.call::<()>(Kind::Raft, &batch(1, bytes)).await;
    assert_eq!(refused, Err(RpcError::Unreachable(addr.clone())));
    let chunks = stream::iter([Ok(Bytes::from(vec![0; bytes]))]).boxed();
    let transport = TcpRaftTransport::default();
    assert!(transport.snapshot(&addr, SnapshotOffer::default(), chunks).await.is_err());
    assert!(received.is_empty());
}

#[tokio::test]
async fn a_snapshot_that_is_cut_short_is_not_taken_for_a_whole_one() {
    let ((listener, addr), transport) = (listen().await, TcpRaftTransport::default());
    let mut received = serve(listener, None);
    let send = |second| {
        let chunks = stream::iter([Ok(Bytes::from("abc")), second]).boxed();
        transport.snapshot(&addr, SnapshotOffer::default(), chunks)
    };
    let cut_short = TransportError::Refused("the snapshot was cut short".to_owned());
    assert_eq!(send(Err(io::Error::other("unreadable"))).await, Err(cut_short));
    assert_eq!(send(Ok(Bytes::from("de"))).await, Ok(()));
    assert_eq!(received.recv().await, Some(5));
}
