//! The leader's reads: points, ranges, cop tasks and locking reads.

use std::slice;
use std::time::Duration;

use bytes::Bytes;
use copra_proto::coordinator::RegionReport;
use copra_proto::coprocessor::{PageStream, Task};
use copra_proto::ids::Timestamp;
use copra_proto::kv::{Description, Get, Lock, Locked, Pair, Pairs, Reason, Scan, Value, Values};
use copra_proto::metadata::{Empty, Holder, KeyRange};

use super::Replica;
use super::wait::Look;
use crate::storage::View;
use crate::txn::Wanted;

/// A prewrite is normally gone well within this. After it the client checks on the holder.
pub(super) const READER_PATIENCE: Duration = Duration::from_millis(50);
/// Reading more keys than this leaves the threads that drive Raft and the network.
const INLINE_KEYS: usize = 128;

impl Replica {
    pub async fn get(&self, Get { ts, keys, .. }: Get) -> Result<Values, Reason> {
        self.check_keys(keys.iter())?;
        let view = self.view_at(ts, Wanted::Keys(&keys)).await?;
        Ok(Values { values: self.values(view, keys, ts).await? })
    }

    pub async fn scan(&self, Scan { ts, range, limit, .. }: Scan) -> Result<Pairs, Reason> {
        let view = self.view_of_ranges(ts, slice::from_ref(&range)).await?;
        let limit = limit as usize;
        let pairs = self.sized_for(limit, move || view.scan(&range, ts, limit)).await?;
        Ok(Pairs { pairs: pairs.into_iter().map(|(key, value)| Pair { key, value }).collect() })
    }

    /// The view is pinned, so the task runs to its end whatever becomes of the region.
    pub async fn coprocess(&self, task: Task) -> Result<PageStream, Reason> {
        let view = self.view_of_ranges(task.ts, &task.ranges).await?;
        Ok(crate::coprocessor::run(self.context.env.clone(), view, task))
    }

    /// Repeating a lock that was granted reads the keys again.
    pub async fn lock(
        &self,
        Lock { start_ts, owner, keys, wait_ms, .. }: Lock,
    ) -> Result<Locked, Reason> {
        self.check_keys(keys.iter())?;
        let patience = Duration::from_millis(wait_ms.into());
        let (view, as_of) = self
            .when_clear(patience, |state, _| {
                // Each look starts over, since locks granted by an earlier one may have been dropped.
                let transactions = &mut state.transactions;
                let obstacle = transactions.write_obstacle(start_ts, &keys, |key| key);
                let free = obstacle.as_ref().map_or(keys.len(), |(index, _)| *index);
                transactions.row_locks.grant(start_ts, owner, &keys[..free]);
                Ok(match obstacle {
                    Some((_, obstacle)) => Look::Queue(obstacle, keys[free].clone(), start_ts),
                    // The next writer of these keys fetches its commit timestamp after now, so
                    // above both of these.
                    None => Look::Clear((
                        self.store.view(),
                        transactions.ledger.last_commit().max(start_ts),
                    )),
                })
            })
            .await?;
        Ok(Locked {
            values: self.values(view, keys, Timestamp::MAX).await?,
            as_of,
            ..Locked::default()
        })
    }

    pub fn unlock(&self, start_ts: Timestamp) -> Result<Empty, Reason> {
        let mut state =
            self.state_in(self.group.leading_term().ok_or_else(|| self.not_leader())?)?;
        state.transactions.row_locks.release(start_ts);
        self.wake(&state);
        Ok(Empty {})
    }

    pub fn row_lock_holders(&self) -> Vec<Holder> {
        self.state.lock().transactions.row_locks.holders().collect()
    }

    /// The region as its leader sees it now.
    pub async fn report(&self) -> Result<RegionReport, Reason> {
        let term = self.confirm_leadership().await?;
        let oldest_prewrite = self.state_in(term)?.transactions.ledger.oldest_holder();
        let size = self.store.view().size(&self.region.range);
        let region = self.region.clone();
        Ok(RegionReport { region, term, size_bytes: size.bytes, rows: size.rows, oldest_prewrite })
    }

    pub async fn describe(&self) -> Result<Description, Reason> {
        let RegionReport { region, size_bytes, rows, .. } = self.report().await?;
        Ok(Description {
            region,
            leader: self.context.node,
            size_bytes,
            rows,
            applied: self.applied(),
        })
    }

    async fn view_of_ranges(&self, ts: Timestamp, ranges: &[KeyRange]) -> Result<View, Reason> {
        let ascending = ranges.is_sorted_by(|a, b| !a.ends_after(&b.start));
        if !ascending || !ranges.iter().all(|range| self.region.range.covers(range)) {
            let region = self.region.id;
            return Err(Reason::Failed(format!("ranges are unsorted or outside region {region}")));
        }
        self.view_at(ts, Wanted::Ranges(ranges)).await
    }

    /// A view that holds every version of the wanted keys that will ever be committed at or
    /// below `ts`.
    async fn view_at(&self, ts: Timestamp, wanted: Wanted<'_>) -> Result<View, Reason> {
        let view = self
            .when_clear(READER_PATIENCE, |state, _| {
                let obstacle = state.transactions.read_obstacle(ts, wanted);
                Ok(obstacle.map_or_else(|| Look::Clear(self.store.view()), Look::Wait))
            })
            .await?;
        self.context.check_history_kept(ts)?;
        Ok(view)
    }

    async fn values(
        &self,
        view: View,
        keys: Vec<Bytes>,
        ts: Timestamp,
    ) -> Result<Vec<Value>, Reason> {
        let found = self.sized_for(keys.len(), move || view.get_many(&keys, ts)).await?;
        Ok(found
            .into_iter()
            .map(|found| Value { value: found.value, commit_ts: found.commit_ts })
            .collect())
    }

    /// Runs a read of so many keys here if that is quicker than changing threads.
    pub(super) async fn sized_for<T: Send + 'static>(
        &self,
        keys: usize,
        read: impl FnOnce() -> T + Send + 'static,
    ) -> T {
        if keys <= INLINE_KEYS { read() } else { self.context.env.compute(read).await }
    }
}
