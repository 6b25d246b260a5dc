//! The network between simulated processes.
//!
//! Raft's messages are delayed, reordered, lost and repeated at will. A call is carried out at most
//! once, as over TCP, but a caller that hears nothing cannot tell whether it was lost, ran, was
//! cancelled halfway, or is yet to arrive.

use std::io;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use async_trait::async_trait;
use copra_proto::coordinator::{self, CoordinatorService};
use copra_proto::coprocessor::{PageStream, Task, TaskError};
use copra_proto::kv::{self, KvService};
use copra_proto::raft::{
    ChunkStream, Introduction, RaftBatch, RaftTransport, Roster, SnapshotOffer, TransportError,
};
use copra_proto::service::{Network, RpcError};
use futures::future::maybe_done;
use futures::{FutureExt, StreamExt, TryFutureExt, stream};
use tokio::sync::oneshot;
use tokio::time::{sleep, timeout};

use super::process::{CrashPoint, Process, Services};
use super::world::World;

/// The longest that anything stays in the network.
pub const MAX_DELAY_MS: u64 = 4000;

/// One process's view of the network.
pub struct Endpoint(pub Arc<Process>);

/// From one process to whichever is at an address.
#[derive(Clone)]
struct Link {
    from: Arc<Process>,
    to: String,
}

impl Endpoint {
    fn link(&self, to: &str) -> Link {
        Link { from: self.0.clone(), to: to.to_owned() }
    }
}

impl Link {
    fn world(&self) -> &World {
        &self.from.world
    }

    fn latency(&self) -> Duration {
        self.world().millis(0..3)
    }

    fn loses_request(&self) -> bool {
        self.from.is_dead()
            || self.world().is_cut(&self.from.addr, &self.to)
            || self.world().mishap()
    }

    fn loses_reply(&self) -> bool {
        self.world().is_cut(&self.to, &self.from.addr) || self.world().mishap()
    }

    /// Waits as a transport does before it gives up.
    async fn silence(&self) -> RpcError {
        sleep(self.world().millis(1..800)).await;
        RpcError::NoAnswer(self.to.clone())
    }

    /// Runs `handle` in the receiving process, on the service that `find` picks there.
    async fn call<S, Reply, Handling>(
        &self,
        find: fn(Services) -> Option<S>,
        handle: impl FnOnce(S) -> Handling + Send + 'static,
    ) -> Result<Reply, RpcError>
    where
        S: Send + 'static,
        Reply: Send + 'static,
        Handling: Future<Output = Reply> + Send,
    {
        let world = self.world();
        if self.loses_request() {
            return Err(self.silence().await);
        }
        let receiver = world.process(&self.to);
        let service = receiver.as_ref().and_then(|process| find(process.services.lock().clone()));
        let (Some(receiver), Some(service)) = (receiver, service) else {
            sleep(self.latency()).await;
            return Err(RpcError::Unreachable(self.to.clone()));
        };
        let is_late = world.mishap();
        let delay = if is_late { world.millis(0..MAX_DELAY_MS) } else { self.latency() };
        let patience = if world.mishap() { world.millis(0..12) } else { Duration::from_secs(3600) };
        let (answer, reply) = oneshot::channel();
        receiver.spawn(async move {
            sleep(delay).await;
            if let Ok(reply) = timeout(patience, handle(service)).await {
                let _ = answer.send(reply);
            }
        });
        if is_late {
            return Err(self.silence().await);
        }
        // A transport gives up on a peer that answers no pings, sooner or later.
        let mut reply = pin!(reply);
        let reply = loop {
            match timeout(world.millis(500..4000), &mut reply).await {
                Ok(Ok(reply)) => break reply,
                Err(_) if !receiver.is_paused() => {}
                _ => return Err(RpcError::NoAnswer(self.to.clone())),
            }
        };
        if self.loses_reply() {
            return Err(self.silence().await);
        }
        sleep(self.latency()).await;
        Ok(reply)
    }
}

impl Network for Endpoint {
    fn coordinator(&self, addr: &str) -> Arc<dyn CoordinatorService> {
        Arc::new(self.link(addr))
    }

    fn kv(&self, addr: &str) -> Arc<dyn KvService> {
        Arc::new(self.link(addr))
    }
}

#[async_trait]
impl CoordinatorService for Link {
    async fn call(&self, request: coordinator::Request) -> Result<coordinator::Response, RpcError> {
        let run = |service: Arc<dyn CoordinatorService>| async move { service.call(request).await };
        let response = Link::call(self, |services| services.coordinator, run).await??;
        if let Some(coordinator::response::Body::NodeHeartbeat(orders)) = &response.body
            && self.world().safe_point.fetch_max(orders.safe_point.0, SeqCst) < orders.safe_point.0
        {
            self.world().count("safe points");
        }
        Ok(response)
    }
}

#[async_trait]
impl KvService for Link {
    async fn call(&self, request: kv::Request) -> Result<kv::Response, RpcError> {
        let kinds: &[_] = match &request.body {
            Some(kv::request::Body::Prewrite(prewrite)) if prewrite.one_phase => {
                &[CrashPoint::Prewrite, CrashPoint::Commit]
            }
            Some(kv::request::Body::Prewrite(_) | kv::request::Body::Seal(_)) => {
                &[CrashPoint::Prewrite]
            }
            Some(kv::request::Body::Commit(_)) => &[CrashPoint::Commit],
            _ => &[],
        };
        let run = |service: Arc<dyn KvService>| async move { service.call(request).await };
        let mut call = pin!(maybe_done(Link::call(self, |services| services.kv, run)));
        // The first poll sends the request.
        let send = || {
            call.as_mut().now_or_never();
            Ok(())
        };
        self.from.step(kinds, send).map_err(|_| RpcError::NoAnswer(self.to.clone()))?;
        call.as_mut().await;
        call.take_output().unwrap()?
    }

    /// The task runs to its end at once, and the stream of its pages may then break anywhere.
    fn coprocess(&self, task: Task) -> PageStream {
        let link = self.clone();
        let pages = async move {
            let run = |service: Arc<dyn KvService>| service.coprocess(task).collect::<Vec<_>>();
            let mut pages =
                Link::call(&link, |services| services.kv, run).await.map_err(TaskError::Rpc)?;
            if link.world().mishap() {
                pages.truncate(link.world().pick(0..pages.len().max(1) as u64) as usize);
                pages.push(Err(TaskError::Rpc(RpcError::NoAnswer(link.to))));
            }
            Ok(stream::iter(pages))
        };
        pages.try_flatten_stream().boxed()
    }
}

#[async_trait]
impl RaftTransport for Endpoint {
    fn send(&self, addr: &str, batch: RaftBatch) {
        let link = self.link(addr);
        let world = link.world();
        let Some(receiver) = world.process(addr).filter(|_| !link.loses_request()) else { return };
        let Some(service) = receiver.services.lock().raft.clone() else { return };
        for _ in 0..if world.mishap() { 2 } else { 1 } {
            let delay = if world.mishap() { world.millis(0..MAX_DELAY_MS) } else { link.latency() };
            let (service, batch) = (service.clone(), batch.clone());
            receiver.spawn(async move {
                sleep(delay).await;
                let _ = service.deliver(batch);
            });
        }
    }

    async fn snapshot(
        &self,
        addr: &str,
        offer: SnapshotOffer,
        chunks: ChunkStream,
    ) -> Result<(), TransportError> {
        let link = self.link(addr);
        if let Some(receiver) = link.world().process(addr)
            && let Some(aim) = receiver.machine.aim_in_snapshot.lock().take()
        {
            *receiver.aim.lock() = Some(aim);
        }
        let carrier = link.clone();
        let chunks = stream::try_unfold((chunks, carrier), |(mut chunks, link)| async move {
            sleep(link.latency()).await;
            if link.loses_request() {
                return Err(io::Error::other("the snapshot was cut short"));
            }
            Ok(chunks.next().await.transpose()?.map(|chunk| (chunk, (chunks, link))))
        });
        let sent = link.call(
            |services| services.raft,
            |service| async move { service.snapshot(offer, chunks.boxed()).await },
        );
        sent.await.map_err(|error| TransportError::NoAnswer(error.to_string()))?
    }

    async fn introduce(
        &self,
        addr: &str,
        introduction: Introduction,
    ) -> Result<Roster, TransportError> {
        let link = self.link(addr);
        let asked = link.call(
            |services| services.raft,
            |service| async move { service.introduce(introduction).await },
        );
        asked.await.map_err(|error| TransportError::NoAnswer(error.to_string()))?
    }
}
