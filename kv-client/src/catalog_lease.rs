//! Knowing the catalog version, and starting a transaction, without a call.
//!
//! One call leases the version for a moment and reserves a block of timestamps. The coordinator
//! publishes no other version while a lease runs. A reserved timestamp may be older than commits
//! that have been acknowledged, so it can name a transaction but is never read at.

use std::ops::Range;
use std::time::Duration;

use copra_proto::coordinator::{CatalogLease, LeaseCatalog, PublishCatalog};
use copra_proto::ids::Timestamp;
use tokio::time::Instant;

use crate::leases::Lease;
use crate::{KvClient, Now, Result};

const RESERVED_TIMESTAMPS: u32 = 1024;

#[derive(Default)]
pub(crate) struct LeasedCatalog {
    held: Option<Held>,
    /// The highest version that this client has set out to publish. The coordinator does not wait
    /// for its lease on an older one.
    wanted: Timestamp,
}

struct Held {
    version: Timestamp,
    end: Instant,
    unused: Range<u64>,
}

impl LeasedCatalog {
    fn running(&mut self) -> Option<&mut Held> {
        let wanted = self.wanted;
        self.held.as_mut().filter(|held| held.version >= wanted && Instant::now() < held.end)
    }

    fn next_start(&mut self) -> Option<Now> {
        let held = self.running()?;
        Some(Now { ts: Timestamp(held.unused.next()?), catalog_version: held.version })
    }
}

impl KvClient {
    /// The version that was the published one at some moment during this call. A read that names no
    /// timestamp was made under a catalog if this, asked *afterwards*, is still that catalog's.
    pub async fn catalog_version(&self) -> Result<Timestamp> {
        let leased = self.leased_catalog().running().map(|held| held.version);
        match leased {
            Some(version) => Ok(version),
            None => Ok(Box::pin(self.renew_catalog_lease()).await?.catalog_version),
        }
    }

    /// Makes every later timestamp carry at least this catalog version.
    pub async fn publish_catalog(&self, version: Timestamp) -> Result<()> {
        {
            let mut leased = self.leased_catalog();
            leased.wanted = leased.wanted.max(version);
        }
        let publish = PublishCatalog { version, client: Some(self.id()) };
        self.router().coordinator.call(publish).await.map(drop)
    }

    /// A timestamp that nobody else has and whose history `lease` holds, and a version that was the
    /// published one after it was issued.
    pub(crate) async fn reserved_timestamp(&self, lease: &Lease) -> Result<Now> {
        let reserved = self.leased_catalog().next_start();
        if let Some(start) = reserved.filter(|start| lease.try_set_floor(start.ts)) {
            return Ok(start);
        }
        lease.set_floor(self.router().coordinator.latest());
        let start = Box::pin(self.renew_catalog_lease()).await?;
        lease.set_floor(start.ts);
        Ok(start)
    }

    /// Gives the first of the timestamps, and keeps the rest.
    async fn renew_catalog_lease(&self) -> Result<Now> {
        let (sent, timestamps) = (Instant::now(), RESERVED_TIMESTAMPS);
        let CatalogLease { first, version, millis } =
            self.router().coordinator.call(LeaseCatalog { client: self.id(), timestamps }).await?;
        let end = sent + Duration::from_millis(millis.into());
        let mut leased = self.leased_catalog();
        if leased.held.as_ref().is_none_or(|held| held.end <= end) {
            let unused = first.0 + 1..first.0 + u64::from(timestamps);
            leased.held = Some(Held { version, end, unused });
        }
        Ok(Now { ts: first, catalog_version: version })
    }
}
