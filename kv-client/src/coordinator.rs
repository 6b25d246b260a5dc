//! Calls whichever coordinator leads.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use copra_proto::coordinator::refusal::Reason;
use copra_proto::coordinator::{
    AllocateIds, Answers, Ask, GetTimestamps, Hello, Listen, Note, Request, request, response,
};
use copra_proto::ids::{ClusterId, Timestamp};
use copra_proto::service::{Call, Network};
use parking_lot::RwLock;
use tokio::time::{sleep, timeout};

use crate::retry::Retry;
use crate::{KvClient, KvError, Result};

/// A leader that takes longer than this has probably been replaced.
const CALL_TIMEOUT: Duration = Duration::from_secs(2);
const BOOTSTRAP_POLL: Duration = Duration::from_millis(20);

/// A new timestamp, and the catalog version that was published when it was issued.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Now {
    pub ts: Timestamp,
    pub catalog_version: Timestamp,
}

/// The coordinators of one cluster.
pub struct CoordinatorClient {
    network: Arc<dyn Network>,
    addrs: Vec<Arc<str>>,
    leader: RwLock<Arc<str>>,
    cluster: ClusterId,
    latest: AtomicU64,
}

impl CoordinatorClient {
    /// Waits, for as long as it takes, until a coordinator leads. A node that has joined a cluster
    /// before passes its id as `cluster`, and any other is then an error.
    pub async fn connect(
        network: Arc<dyn Network>,
        addrs: &[String],
        cluster: Option<ClusterId>,
    ) -> Result<Self> {
        let addrs: Vec<Arc<str>> = addrs.iter().map(|addr| addr.as_str().into()).collect();
        let first = addrs.first().ok_or(KvError::Failed("no coordinator address".into()))?;
        let mut client = Self {
            network,
            leader: RwLock::new(first.clone()),
            addrs,
            cluster: cluster.unwrap_or_default(),
            latest: AtomicU64::new(0),
        };
        client.cluster = client.call_patiently(Hello {}).await?.cluster;
        Ok(client)
    }

    /// Waits until the cluster has its first region.
    pub(crate) async fn bootstrapped(&self) -> Result<()> {
        let mut polls = 0_u64;
        while !self.call_patiently(Hello {}).await?.bootstrapped {
            polls += 1;
            if polls % 500 == 100 {
                tracing::info!("waiting for the cluster's KV nodes to start");
            }
            sleep(BOOTSTRAP_POLL).await;
        }
        Ok(())
    }

    pub fn cluster(&self) -> ClusterId {
        self.cluster
    }

    /// A timestamp above all issued before this call. Concurrent calls share a message.
    pub async fn now(&self) -> Result<Now> {
        let reply = self.call(GetTimestamps { count: 1 }).await?;
        self.latest.fetch_max(reply.first.0, Relaxed);
        Ok(Now { ts: reply.first, catalog_version: reply.catalog_version })
    }

    /// The highest timestamp received so far; any later one is above it.
    pub(crate) fn latest(&self) -> Timestamp {
        Timestamp(self.latest.load(Relaxed))
    }

    /// The first of `count` consecutive ids from a durable counter, none below `at_least` or 1.
    pub async fn allocate_ids(&self, counter: u64, count: u64, at_least: u64) -> Result<u64> {
        Ok(self.call(AllocateIds { counter, count, at_least }).await?.first)
    }

    /// Like [`Self::call`], but waits for a leader without limit.
    pub async fn call_patiently<C>(&self, call: C) -> Result<C::Reply>
    where
        C: Call<request::Body, response::Body>,
    {
        loop {
            match self.call(call.clone()).await {
                Err(KvError::Unavailable(cause)) => tracing::info!("still waiting: {cause}"),
                outcome => return outcome,
            }
        }
    }

    /// Calls the leader, looking for a new one for a bounded time if need be.
    pub async fn call<C: Call<request::Body, response::Body>>(&self, call: C) -> Result<C::Reply> {
        let mut retry = Retry::default();
        loop {
            let addr = self.leader.read().clone();
            let request = Request { cluster: self.cluster, body: Some(call.clone().into()) };
            let service = self.network.coordinator(&addr);
            let mut hint = String::new();
            let cause = match timeout(CALL_TIMEOUT, service.call(request)).await {
                Ok(Ok(response)) => match response.body {
                    Some(response::Body::Refusal(refusal)) => {
                        hint = self.leader_hint(&addr, refusal.reason)?;
                        format!("{addr} does not lead")
                    }
                    body => return body.and_then(C::reply).ok_or_else(|| unintelligible(&addr)),
                },
                Ok(Err(error)) => error.to_string(),
                Err(_) => format!("no answer from {addr}"),
            };
            let cause = format!("no coordinator leads; a majority of them may be down ({cause})");
            self.move_on(&addr, &hint);
            retry.pause(KvError::Unavailable(cause)).await?;
        }
    }

    fn leader_hint(&self, addr: &str, reason: Option<Reason>) -> Result<String> {
        match reason {
            Some(Reason::NotLeader(hint)) => Ok(hint),
            Some(Reason::WrongCluster(other)) => Err(KvError::Failed(format!(
                "the coordinator at {addr} is of cluster {other}, but this node is of cluster {}",
                self.cluster
            ))),
            Some(Reason::Invalid(message)) => Err(KvError::Failed(message)),
            None => Err(unintelligible(addr)),
        }
    }

    /// Stops using `failed`, unless another caller has already moved on.
    fn move_on(&self, failed: &str, hint: &str) {
        let mut leader = self.leader.write();
        if **leader != *failed {
            return;
        }
        *leader = if hint.is_empty() || hint == failed {
            let position = self.addrs.iter().position(|addr| **addr == *failed);
            self.addrs[position.map_or(0, |position| (position + 1) % self.addrs.len())].clone()
        } else {
            hint.into()
        };
    }
}

impl KvClient {
    /// Puts a question to the other SQL nodes.
    pub async fn ask(&self, ask: Ask) -> Result<Answers> {
        self.router().coordinator.call(ask).await
    }

    /// Hands in answers, and waits a moment for the other SQL nodes' next questions.
    pub async fn listen(&self, listen: Listen) -> Result<Vec<Note>> {
        Ok(self.router().coordinator.call(listen).await?.questions)
    }
}

pub(crate) fn unintelligible(from: &str) -> KvError {
    KvError::Failed(format!("{from} sent a reply of an unexpected kind"))
}
