//! The calling end of a link, which pairs answers with their calls.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use foldhash::HashMap;
use parking_lot::Mutex;
use prost::Message;
use tokio::sync::oneshot;

use super::dial;
use super::wire::{self, Encoded, End, Frame, Kind, Sender};
use crate::service::RpcError;

/// `None` once the link has broken.
type Callers = Mutex<Option<HashMap<u64, oneshot::Sender<Frame>>>>;

pub(super) struct Link {
    addr: String,
    sender: Sender,
    last_call: AtomicU64,
    callers: Arc<Callers>,
}

impl Link {
    pub async fn open(addr: &str) -> io::Result<Self> {
        let (io, (sender, queue)) = (dial::connect(addr).await?, wire::queue());
        let callers = Arc::new(Callers::new(Some(HashMap::default())));
        let link =
            Self { addr: addr.to_owned(), sender, last_call: 0.into(), callers: callers.clone() };
        tokio::spawn(async move {
            let hand_over = |frame: Frame| {
                let caller = callers.lock().as_mut().and_then(|all| all.remove(&frame.call));
                // The caller may have given up.
                let _ = caller.map(|caller| caller.send(frame));
                Ok(None)
            };
            let Err(error) = wire::run(io, End::Caller, queue, hand_over).await;
            tracing::debug!("a link has ended: {error}");
            *callers.lock() = None;
        });
        Ok(link)
    }

    pub fn is_open(&self) -> bool {
        self.sender.is_open()
    }

    pub async fn broken(&self) {
        self.sender.closed().await;
    }

    pub async fn call<R>(&self, kind: Kind, request: &impl Message) -> Result<R, RpcError>
    where
        R: Message + Default,
    {
        let unreachable = || RpcError::Unreachable(self.addr.clone());
        let call = self.last_call.fetch_add(1, Relaxed);
        let (caller, answer) = oneshot::channel();
        self.callers.lock().as_mut().ok_or_else(unreachable)?.insert(call, caller);
        if !self.sender.send(Encoded::new(kind, call, request)) {
            return Err(unreachable());
        }
        let response = match answer.await {
            Ok(Frame { kind: Some(Kind::Refusal), .. }) => return Err(unreachable()),
            Ok(Frame { kind: Some(Kind::Answer), body, .. }) => R::decode(body).ok(),
            _ => None,
        };
        response.ok_or_else(|| RpcError::NoAnswer(self.addr.clone()))
    }
}
