//! Giving disk back, and showing what takes it. Only the order to drop a range needs the leader.

use std::time::Duration;

use copra_proto::kv::{DropRange, ListRuns, Reason, RunInfo, Runs, Vacuum};
use copra_proto::metadata::Empty;
use copra_replication::Fatal;
use tokio::time::{sleep, timeout};

use super::command::Action;
use super::{Replica, stale};
use crate::storage::{self, PartStatistics, RegionStore};

/// How long one vacuum waits for a follower to catch up before its caller is sent away.
const CATCH_UP_WAIT: Duration = Duration::from_secs(1);
const CATCH_UP_POLL: Duration = Duration::from_millis(5);

impl Replica {
    pub async fn drop_range(&self, drop_range: DropRange) -> Result<Empty, Reason> {
        let term = self.confirm_leadership().await?;
        self.propose(term, Action::DropRange(drop_range), None).await.map(|()| Empty {})
    }

    /// Discards the dropped ranges that the safe point has passed. After a restart it may do so
    /// again, and find nothing.
    pub async fn discard_dropped(&self) -> Result<(), Fatal> {
        let safe_point = self.safe_point();
        let due = self.state.lock().transactions.ledger.dropped_by(safe_point);
        if !due.is_empty() {
            self.flush().await?;
        }
        for dropped in due {
            let plan = |store: &RegionStore, _| store.plan_drop(&dropped.range);
            self.rewrite((None, self.store.clone()), plan).await?;
            self.state.lock().transactions.ledger.forget_dropped(&dropped);
        }
        Ok(())
    }

    pub async fn vacuum(&self, vacuum: Vacuum) -> Result<Empty, Reason> {
        let Vacuum { range, max_run_bytes, safe_point, applied } = vacuum;
        let caught_up = async {
            while self.group.status().await.is_some_and(|status| status.applied < applied) {
                sleep(CATCH_UP_POLL).await;
            }
        };
        let behind = |_| Reason::Busy(format!("node {} is behind", self.context.node));
        timeout(CATCH_UP_WAIT, caught_up).await.map_err(behind)?;
        self.context.raise_safe_point(safe_point);

        let how = match max_run_bytes {
            Some(_) => storage::Vacuum::Full { max_run_bytes },
            None => storage::Vacuum::Plain,
        };
        let plan = |store: &RegionStore, safe_point| store.plan_vacuum(safe_point, &range, how);
        let failed = |error: Fatal| Reason::Failed(error.to_string());
        self.flush().await.map_err(failed)?;
        self.discard_dropped().await.map_err(failed)?;
        self.rewrite((None, self.store.clone()), plan).await.map_err(failed)?;
        // If it split meanwhile the work was dropped, and the caller goes on to the pieces.
        if self.state.lock().retired { Err(stale()) } else { Ok(Empty {}) }
    }

    pub async fn list_runs(&self, ListRuns { range }: ListRuns) -> Result<Runs, Reason> {
        let mut runs = Vec::new();
        for (owner, store) in self.stores() {
            let (view, range, provisional) = (store.view(), range.clone(), owner.is_some());
            for part in self.context.env.blocking(move || view.statistics(&range)).await? {
                let PartStatistics { table, index, file, rows, dead_rows, bytes } = part;
                let file = file.map(|file| file.0);
                runs.push(RunInfo { table, index, file, rows, dead_rows, bytes, provisional });
            }
        }
        Ok(Runs { runs })
    }
}
