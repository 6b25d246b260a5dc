//! Many calls over one two-way stream.
//!
//! A unary gRPC call costs about 100 µs, most of it per call rather than per byte. Here whatever
//! is waiting goes out as one message, so the cost per call falls as the load rises.

use std::collections::HashMap;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use futures::stream::{self, BoxStream};
use futures::{FutureExt, Stream, StreamExt};
use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot, watch};
use tonic::{Status, Streaming};

use crate::service::RpcError;

/// A batch stops growing at this size, so that one message never nears the limit.
const BATCH_BYTES: usize = 1 << 20;

/// A request or response that carries the number of its call.
pub(super) trait Numbered: prost::Message + Send + 'static {
    /// The message that holds several of these.
    type Batch: Send + 'static;

    fn call(&mut self) -> &mut u64;
    fn pack(calls: Vec<Self>) -> Self::Batch
    where
        Self: Sized;
    fn unpack(batch: Self::Batch) -> Vec<Self>
    where
        Self: Sized;
}

macro_rules! numbered {
    ($($module:ident :: $one:ident in $batch:ident),*) => {$(
        impl Numbered for crate::$module::$one {
            type Batch = crate::$module::$batch;

            fn call(&mut self) -> &mut u64 {
                &mut self.call
            }

            fn pack(calls: Vec<Self>) -> Self::Batch {
                Self::Batch { calls }
            }

            fn unpack(batch: Self::Batch) -> Vec<Self> {
                batch.calls
            }
        }
    )*};
}

numbered!(
    kv::Request in Requests,
    kv::Response in Responses,
    coordinator::Request in Requests,
    coordinator::Response in Responses
);

/// Whatever is queued, a batch at a time.
pub(super) struct Batches<T: Numbered>(BoxStream<'static, T::Batch>);

impl<T: Numbered> Stream for Batches<T> {
    type Item = T::Batch;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<T::Batch>> {
        self.0.poll_next_unpin(context)
    }
}

fn batches<T: Numbered>(queue: mpsc::UnboundedReceiver<T>) -> Batches<T> {
    let next = |mut queue: mpsc::UnboundedReceiver<T>| async move {
        let first = queue.recv().await?;
        // A woken task runs next, ahead of the others that are about to add to the batch.
        tokio::task::yield_now().await;
        let mut bytes = first.encoded_len();
        let mut calls = vec![first];
        while bytes < BATCH_BYTES
            && let Ok(next) = queue.try_recv()
        {
            bytes += next.encoded_len();
            calls.push(next);
        }
        Some((T::pack(calls), queue))
    };
    Batches(stream::unfold(queue, next).fuse().boxed())
}

/// Answers each incoming call with `handle`, concurrently.
pub(super) fn serve<Req, Resp, Fut>(
    mut incoming: Streaming<Req::Batch>,
    handle: impl Fn(Req) -> Fut + Send + 'static,
) -> impl Stream<Item = Result<Resp::Batch, Status>> + Send + 'static
where
    Req: Numbered,
    Resp: Numbered,
    Fut: Future<Output = Result<Resp, RpcError>> + Send + 'static,
{
    let (responses, queue) = mpsc::unbounded_channel();
    tokio::spawn(async move {
        while let Ok(Some(batch)) = incoming.message().await {
            for mut request in Req::unpack(batch) {
                let call = *request.call();
                let responses = responses.clone();
                let mut answer = Box::pin(handle(request).map(move |response| {
                    if let Ok(mut response) = response {
                        *response.call() = call;
                        let _ = responses.send(response);
                    }
                }));
                // Most reads finish without waiting, and need no task of their own.
                if futures::poll!(&mut answer).is_pending() {
                    tokio::spawn(answer);
                }
            }
        }
    });
    batches::<Resp>(queue).map(Ok)
}

/// The calling side of one open stream.
pub(super) struct Link<Req, Resp> {
    requests: mpsc::UnboundedSender<Req>,
    waiting: Arc<Mutex<Waiting<Resp>>>,
    /// Its receiver goes when the stream breaks.
    alive: watch::Sender<()>,
}

struct Waiting<Resp> {
    last_call: u64,
    /// `None` once the stream has broken.
    callers: Option<HashMap<u64, oneshot::Sender<Resp>>>,
}

impl<Req: Numbered, Resp: Numbered> Link<Req, Resp> {
    /// `open` starts the streaming RPC.
    pub(super) async fn open<Fut>(open: impl FnOnce(Batches<Req>) -> Fut) -> Result<Self, Status>
    where
        Fut: Future<Output = Result<tonic::Response<Streaming<Resp::Batch>>, Status>>,
    {
        let (requests, queue) = mpsc::unbounded_channel();
        let mut incoming = open(batches::<Req>(queue)).await?.into_inner();
        let waiting = Arc::new(Mutex::new(Waiting { last_call: 0, callers: Some(HashMap::new()) }));
        let (alive, reading) = watch::channel(());
        let link = Self { requests, waiting: waiting.clone(), alive };
        tokio::spawn(async move {
            while let Ok(Some(batch)) = incoming.message().await {
                if let Some(callers) = &mut waiting.lock().callers {
                    for mut response in Resp::unpack(batch) {
                        if let Some(caller) = callers.remove(response.call()) {
                            let _ = caller.send(response);
                        }
                    }
                }
            }
            waiting.lock().callers = None;
            drop(reading);
        });
        Ok(link)
    }

    pub(super) fn is_open(&self) -> bool {
        self.waiting.lock().callers.is_some()
    }

    pub(super) async fn broken(&self) {
        self.alive.closed().await;
    }

    pub(super) async fn call(&self, addr: &str, mut request: Req) -> Result<Resp, RpcError> {
        let unreachable = || RpcError::Unreachable(addr.to_owned());
        let (caller, response) = oneshot::channel();
        {
            let mut waiting = self.waiting.lock();
            waiting.last_call += 1;
            *request.call() = waiting.last_call;
            waiting.callers.as_mut().ok_or_else(unreachable)?.insert(*request.call(), caller);
        }
        self.requests.send(request).map_err(|_| unreachable())?;
        response.await.map_err(|_| RpcError::NoAnswer(addr.to_owned()))
    }
}
