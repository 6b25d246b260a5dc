//! The Raft transport (`raft.proto`).

use std::collections::HashMap;
use std::io;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use futures::stream::BoxStream;
use parking_lot::Mutex;

tonic::include_proto!("copra.raft");

/// A snapshot's contents. An error ends the stream and voids the snapshot.
pub type ChunkStream = BoxStream<'static, io::Result<Bytes>>;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum TransportError {
    #[error("no answer: {0}")]
    NoAnswer(String),
    #[error("refused: {0}")]
    Refused(String),
}

/// The receiving end, on every KV node and coordinator.
#[async_trait]
pub trait RaftService: Send + Sync + 'static {
    /// Queues the messages without waiting.
    fn deliver(&self, batch: RaftBatch) -> Result<(), TransportError>;

    async fn snapshot(
        &self,
        offer: SnapshotOffer,
        chunks: ChunkStream,
    ) -> Result<(), TransportError>;

    async fn introduce(&self, _: Introduction) -> Result<Roster, TransportError> {
        Err(TransportError::Refused("this is not a coordinator".to_owned()))
    }
}

/// The sending end.
#[async_trait]
pub trait RaftTransport: Send + Sync + 'static {
    /// Never waits. The batch may be lost, delayed, reordered or repeated.
    fn send(&self, addr: &str, batch: RaftBatch);

    async fn snapshot(
        &self,
        addr: &str,
        offer: SnapshotOffer,
        chunks: ChunkStream,
    ) -> Result<(), TransportError>;

    async fn introduce(
        &self,
        addr: &str,
        introduction: Introduction,
    ) -> Result<Roster, TransportError>;
}

/// Reaches services of this process by name, with no delay.
#[derive(Default)]
pub struct LocalRaftTransport(Mutex<HashMap<String, Arc<dyn RaftService>>>);

impl LocalRaftTransport {
    /// Puts a service at `addr`, or makes the address unreachable.
    pub fn set(&self, addr: &str, service: Option<Arc<dyn RaftService>>) {
        match service {
            Some(service) => self.0.lock().insert(addr.to_owned(), service),
            None => self.0.lock().remove(addr),
        };
    }

    fn find(&self, addr: &str) -> Result<Arc<dyn RaftService>, TransportError> {
        self.0.lock().get(addr).cloned().ok_or_else(|| TransportError::NoAnswer(addr.to_owned()))
    }
}

#[async_trait]
impl RaftTransport for LocalRaftTransport {
    fn send(&self, addr: &str, batch: RaftBatch) {
        let _ = self.find(addr).and_then(|service| service.deliver(batch));
    }

    async fn snapshot(
        &self,
        addr: &str,
        offer: SnapshotOffer,
        chunks: ChunkStream,
    ) -> Result<(), TransportError> {
        self.find(addr)?.snapshot(offer, chunks).await
    }

    async fn introduce(
        &self,
        addr: &str,
        introduction: Introduction,
    ) -> Result<Roster, TransportError> {
        self.find(addr)?.introduce(introduction).await
    }
}
