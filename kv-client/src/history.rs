//! How much history the cluster keeps, and reading it.

use std::time::Duration;

use copra_proto::coordinator::{AdvanceSafePoint, KeepHistory};
use copra_proto::ids::Timestamp;
use tokio::time::{Instant, sleep};

use crate::{KvClient, KvError, Now, Result, Snapshot};

/// Every live node reports well within this, even to a coordinator that has just been elected.
const CATCH_UP_WAIT: Duration = Duration::from_secs(5);
const CATCH_UP_POLL: Duration = Duration::from_millis(25);

impl KvClient {
    /// The database as it was at `ts`. The catalog version is today's.
    pub async fn snapshot_at(&self, ts: Timestamp) -> Result<Snapshot> {
        let now = self.timestamp().await?;
        if ts > now.ts {
            return Err(KvError::SnapshotInFuture);
        }
        let lease = self.lease_from(ts);
        // The timestamp was not issued to this client.
        lease.claim();
        if ts < self.heartbeat().await? {
            return Err(KvError::SnapshotTooOld);
        }
        Ok(Snapshot::new(self.clone(), Now { ts, ..now }, lease))
    }

    /// How far back reads stay possible, at least.
    pub async fn history(&self) -> Result<Duration> {
        let kept = self.router().coordinator.call(KeepHistory { millis: None }).await?;
        Ok(Duration::from_millis(kept.millis))
    }

    /// Durable, and for the whole cluster. Zero keeps only what open snapshots need.
    pub async fn set_history(&self, history: Duration) -> Result<()> {
        let millis = Some(u64::try_from(history.as_millis()).unwrap_or(u64::MAX));
        self.router().coordinator.call(KeepHistory { millis }).await.map(drop)
    }

    /// Raises the safe point as far as the history and the open snapshots allow, and gives it.
    pub(crate) async fn advance_safe_point(&self) -> Result<Timestamp> {
        let advance = AdvanceSafePoint { now: self.timestamp().await?.ts };
        self.heartbeat().await?;
        let deadline = Instant::now() + CATCH_UP_WAIT;
        loop {
            let progress = self.router().coordinator.call(advance).await?;
            if progress.caught_up || Instant::now() >= deadline {
                return Ok(progress.safe_point);
            }
            sleep(CATCH_UP_POLL).await;
        }
    }
}
