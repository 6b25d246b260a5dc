//! The handle on a cluster.

use std::sync::{Arc, Weak};
use std::time::Duration;

use bytes::Bytes;
use copra_proto::env::Env;
use copra_proto::ids::{ClientId, Timestamp};
use copra_proto::service::Network;
use parking_lot::{Mutex, MutexGuard};
use tokio::time::sleep;

use crate::catalog_lease::LeasedCatalog;
use crate::leases::{Lease, Leases};
use crate::router::Router;
use crate::{CoordinatorClient, Now, Result, Snapshot, Transaction};

const HEARTBEAT_INTERVAL: Duration = Duration::from_millis(500);

/// A connection to a cluster. Cheap to clone.
#[derive(Clone)]
pub struct KvClient(Arc<Shared>);

struct Shared {
    env: Env,
    router: Router,
    leases: Arc<Leases>,
    catalog: Mutex<LeasedCatalog>,
}

impl KvClient {
    /// Waits, for as long as it takes, until a coordinator leads and the first region exists.
    pub async fn connect(
        env: Env,
        network: Arc<dyn Network>,
        coordinators: &[String],
    ) -> Result<Self> {
        let coordinator = CoordinatorClient::connect(network.clone(), coordinators, None).await?;
        coordinator.bootstrapped().await?;
        let leases = Leases::new(ClientId(env.random()));
        let router = Router::new(network, coordinator);
        let client = Self(Arc::new(Shared { env, router, leases, catalog: Mutex::default() }));
        client.heartbeat().await?;
        client.env().spawn(keep_alive(Arc::downgrade(&client.0)));
        Ok(client)
    }

    /// A timestamp above that of every commit acknowledged so far.
    pub async fn timestamp(&self) -> Result<Now> {
        self.router().coordinator.now().await
    }

    /// The first of `count` consecutive ids from a durable counter, none below `at_least` or 1.
    /// Counter 0 is the cluster's own.
    pub async fn allocate_ids(&self, counter: u64, count: u64, at_least: u64) -> Result<u64> {
        self.router().coordinator.allocate_ids(counter, count, at_least).await
    }

    /// A consistent view that holds every commit acknowledged so far.
    pub async fn snapshot(&self) -> Result<Snapshot> {
        let lease = self.lease_from(Timestamp::MAX);
        Ok(Snapshot::new(self.clone(), self.leased_timestamp(&lease).await?, lease))
    }

    /// A new timestamp whose history `lease` holds, and none before it.
    pub(crate) async fn leased_timestamp(&self, lease: &Lease) -> Result<Now> {
        lease.set_floor(self.router().coordinator.latest());
        let now = self.timestamp().await?;
        lease.set_floor(now.ts);
        Ok(now)
    }

    /// The newest committed values, in the order of `keys`. One key needs no timestamp.
    pub async fn get_latest(&self, keys: &[Bytes]) -> Result<Vec<Option<Bytes>>> {
        match keys {
            [] | [_] => self.get_at(Timestamp::MAX, None, keys).await,
            _ => self.snapshot().await?.get(keys).await,
        }
    }

    /// Starts a transaction. Nothing is sent until it first reads, locks or commits.
    pub fn begin(&self) -> Transaction {
        Transaction::new(self.clone(), self.lease_from(Timestamp::MAX))
    }

    pub(crate) fn env(&self) -> &Env {
        &self.0.env
    }

    pub(crate) fn router(&self) -> &Router {
        &self.0.router
    }

    pub(crate) fn id(&self) -> ClientId {
        self.0.leases.client
    }

    pub(crate) fn leased_catalog(&self) -> MutexGuard<'_, LeasedCatalog> {
        self.0.catalog.lock()
    }

    pub(crate) fn lease_from(&self, floor: Timestamp) -> Lease {
        self.0.leases.take(floor)
    }

    /// Gives the safe point as it was when the coordinator heard the heartbeat.
    pub(crate) async fn heartbeat(&self) -> Result<Timestamp> {
        let heartbeat = self.0.leases.heartbeat(self.timestamp().await?.ts);
        let orders = self.router().coordinator.call(heartbeat).await?;
        // Locks that nobody runs into would otherwise hold the safe point back for ever.
        for holder in orders.abandoned {
            let client = self.clone();
            self.env().spawn(async move {
                if let Err(error) = client.clear_dead(&holder).await {
                    tracing::debug!("an abandoned transaction is not resolved yet: {error}");
                }
            });
        }
        Ok(orders.safe_point)
    }
}

async fn keep_alive(client: Weak<Shared>) {
    loop {
        sleep(HEARTBEAT_INTERVAL).await;
        let Some(client) = client.upgrade() else { return };
        if let Err(error) = KvClient(client).heartbeat().await {
            tracing::warn!("a heartbeat failed: {error}");
        }
    }
}
