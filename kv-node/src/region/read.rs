//! The leader's reads: points, ranges and cop tasks.

use std::slice;
use std::time::Duration;

use bytes::Bytes;
use copra_proto::coordinator::RegionReport;
use copra_proto::coprocessor::{PageStream, Task};
use copra_proto::ids::Timestamp;
use copra_proto::kv::{Description, Get, Own, Pair, Pairs, Reason, Scan, Value, Values};
use copra_proto::metadata::{Empty, KeyRange};

use super::Replica;
use super::wait::Look;
use crate::storage::{Lookup, View};
use crate::txn::{Transactions, Wanted};

/// A prewrite is normally gone well within this. After it the client checks on the holder.
pub(super) const READER_PATIENCE: Duration = Duration::from_millis(50);
/// Reading more keys than this leaves the threads that drive Raft and the network.
const INLINE_KEYS: usize = 128;
/// A reader's own staged versions show timestamps from here up.
const FIRST_OWN: Timestamp = Timestamp(1 << 63);

impl Replica {
    pub async fn get(&self, Get { mut ts, keys, own }: Get) -> Result<Values, Reason> {
        self.check_keys(keys.iter())?;
        let wanted = Wanted::Keys(&keys);
        // Merges into one key overlap, so a read of the newest might never find it at rest.
        let must_pick_a_time = ts == Timestamp::MAX
            && self.state.lock().transactions.read_obstacle(ts, wanted).is_some();
        if must_pick_a_time {
            ts = self.context.timestamp().await?;
        }
        let (view, ts) = self.view_at(ts, own, wanted).await.map_err(|refusal| match refusal {
            Reason::TooOld(_) if must_pick_a_time => Reason::Busy("a read was slow".into()),
            refusal => refusal,
        })?;
        Ok(Values { values: self.values(view, keys, ts).await? })
    }

    pub async fn scan(&self, Scan { ts, range, limit, own }: Scan) -> Result<Pairs, Reason> {
        let (view, ts) = self.view_of_ranges(ts, own, slice::from_ref(&range)).await?;
        let limit = limit as usize;
        let pairs = self.sized_for(limit, move || view.scan(&range, ts, limit)).await?;
        Ok(Pairs { pairs: pairs.into_iter().map(|(key, value)| Pair { key, value }).collect() })
    }

    /// The view is pinned, so the task runs to its end whatever becomes of the region.
    pub async fn coprocess(&self, task: Task) -> Result<PageStream, Reason> {
        let (view, ts) = self.view_of_ranges(task.ts, task.own, &task.ranges).await?;
        Ok(crate::coprocessor::run(self.context.env.clone(), view, Task { ts, ..task }))
    }

    /// The region as its leader sees it now.
    pub async fn report(&self) -> Result<RegionReport, Reason> {
        let term = self.confirm_leadership().await?;
        let oldest_prewrite = self.state_in(term)?.transactions.oldest_holder();
        let size = self.store.view().size(&self.region.range);
        let region = self.region.clone();
        Ok(RegionReport { region, term, size_bytes: size.bytes, rows: size.rows, oldest_prewrite })
    }

    pub async fn describe(&self) -> Result<Description, Reason> {
        self.await_deferred_commits().await?;
        let RegionReport { region, size_bytes, rows, .. } = self.report().await?;
        Ok(Description {
            region,
            leader: self.context.node,
            size_bytes,
            rows,
            applied: self.applied(),
        })
    }

    async fn view_of_ranges(
        &self,
        ts: Timestamp,
        own: Option<Own>,
        ranges: &[KeyRange],
    ) -> Result<(View, Timestamp), Reason> {
        let ascending = ranges.is_sorted_by(|a, b| !a.ends_after(&b.start));
        if !ascending || !ranges.iter().all(|range| self.region.range.covers(range)) {
            let region = self.region.id;
            return Err(Reason::Failed(format!("ranges are unsorted or outside region {region}")));
        }
        self.view_at(ts, own, Wanted::Ranges(ranges)).await
    }

    /// A view that holds every version of the wanted keys that will ever be committed at or
    /// below `ts`, and the timestamp to read it at.
    async fn view_at(
        &self,
        ts: Timestamp,
        own: Option<Own>,
        wanted: Wanted<'_>,
    ) -> Result<(View, Timestamp), Reason> {
        let view = self
            .when_clear(READER_PATIENCE, |state, _| {
                match state.transactions.read_obstacle(ts, wanted) {
                    Some(obstacle) => Ok(Look::Wait(obstacle)),
                    None => self.view_for(&state.transactions, ts, own).map(Look::Clear),
                }
            })
            .await?;
        self.context.check_history_kept(ts)?;
        Ok(view)
    }

    /// The store as of `ts` under what the reader has staged, and the timestamp to read that at.
    pub(super) fn view_for(
        &self,
        transactions: &Transactions,
        ts: Timestamp,
        own: Option<Own>,
    ) -> Result<(View, Timestamp), Reason> {
        let view = self.store.view();
        let Some(Own { start_ts, step }) = own else { return Ok((view, ts)) };
        self.check_not_undone(transactions, start_ts)?;
        Ok(match transactions.staged.get(&start_ts) {
            Some(staged) => view.with_own(ts, &staged.store.view(), Timestamp(step.into())),
            None => (view, ts),
        })
    }

    /// Refuses a transaction that was taken for dead, and would no longer find what it staged.
    pub(super) fn check_not_undone(
        &self,
        transactions: &Transactions,
        start_ts: Timestamp,
    ) -> Result<(), Reason> {
        if transactions.ledger.is_rolled_back(start_ts) {
            return Err(Reason::RolledBack(Empty {}));
        }
        // Its mark may be gone.
        self.context.check_history_kept(start_ts)
    }

    pub(super) async fn values(
        &self,
        view: View,
        keys: Vec<Bytes>,
        ts: Timestamp,
    ) -> Result<Vec<Value>, Reason> {
        let found = self.sized_for(keys.len(), move || view.get_many(&keys, ts)).await?;
        let value = |Lookup { value, commit_ts }| Value {
            value,
            commit_ts: if commit_ts < FIRST_OWN { commit_ts } else { Timestamp::ZERO },
        };
        Ok(found.into_iter().map(value).collect())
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
