//! What to do about another transaction's lock.
//!
//! A KV node queues a blocked call for a slice of time and then names the holders. Between slices
//! the caller finishes a holder's work if its primary key has been decided, rolls it back if its
//! client is dead, and reports the wait so that the coordinator can find deadlocks.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use copra_proto::coordinator::ReportWait;
use copra_proto::ids::Timestamp;
use copra_proto::kv::{CheckStatus, Commit, Lock, Locked, Rollback, Status, Unlock};
use copra_proto::metadata::{Holder, KeyRange};
use tokio::time::Instant;

use crate::reach::Reach;
use crate::router::{Answer, KvCall};
use crate::routes::Route;
use crate::snapshot::first_call;
use crate::{KvClient, KvError, Result};

/// Most waits end within this, and never trouble the coordinator.
const FIRST_SLICE: Duration = Duration::from_millis(50);
const LATER_SLICE: Duration = Duration::from_millis(200);

/// How long to wait for a lock that another transaction holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LockWait {
    /// Fail with `LockNotAvailable`.
    NoWait,
    /// Fail with `LockWaitTimeout` once one key has been waited for this long.
    For(Duration),
}

/// How one call may queue.
#[derive(Clone, Copy)]
pub(crate) struct Slice {
    pub wait_ms: u32,
    /// Another will follow if this one runs out.
    pub goes_on: bool,
}

/// One operation's calls, waiting out the locks that they meet.
pub(crate) struct Caller<'a> {
    client: &'a KvClient,
    /// The caller's own transaction and patience. A reader has neither: it waits while the holder
    /// lives.
    writer: Option<(Timestamp, LockWait)>,
    blocked: Option<(Bytes, Instant)>,
    /// The coordinator has been told of a wait.
    reported: bool,
    /// Some try may have taken effect without saying so.
    pub uncertain: bool,
}

impl<'a> Caller<'a> {
    pub fn reader(client: &'a KvClient) -> Self {
        Self { client, writer: None, blocked: None, reported: false, uncertain: false }
    }

    pub fn writer(client: &'a KvClient, start_ts: Timestamp, wait: LockWait) -> Self {
        let mut caller = Self::reader(client);
        caller.writer = Some((start_ts, wait));
        caller
    }

    /// Sends what `make` builds, from a region's range and how it may queue, to
    /// the region that holds `key`.
    pub async fn call<C: KvCall>(
        &mut self,
        key: &Bytes,
        mut make: impl FnMut(&KeyRange, Slice) -> C,
    ) -> Result<(Arc<Route>, C::Reply)> {
        loop {
            let slice = self.slice();
            let make = |range: &KeyRange| make(range, slice);
            match self.client.router().send(key, &mut self.uncertain, make).await? {
                Answer::Done(route, reply) => {
                    self.blocked = None;
                    return Ok((route, reply));
                }
                Answer::Blocked(holders) => {
                    Box::pin(self.wait_for(holders)).await?;
                }
            }
        }
    }

    /// Locks sorted keys in order by calls like `empty`, handing over each call's keys and reply.
    pub async fn lock(
        &mut self,
        empty: &Lock,
        mut keys: &[Bytes],
        reach: &mut Reach,
        mut granted: impl FnMut(&[Bytes], Locked) -> Result<()>,
    ) -> Result<()> {
        while let Some(first) = keys.first() {
            let lock = |region: &KeyRange, Slice { wait_ms, goes_on }| {
                reach.add(region);
                let keys = first_call(keys, region).to_vec();
                Lock { keys, wait_ms, keep_place: goes_on, ..*empty }
            };
            let (route, locked) = self.call(first, lock).await?;
            let (sent, rest) = keys.split_at(first_call(keys, &route.region.range).len());
            granted(sent, locked)?;
            keys = rest;
        }
        Ok(())
    }

    /// How much longer it may wait for the key that it is blocked on.
    fn patience(&self) -> Duration {
        match (self.writer, &self.blocked) {
            (None, _) => Duration::MAX,
            (Some((_, LockWait::NoWait)), _) => Duration::ZERO,
            (Some((_, LockWait::For(limit))), None) => limit,
            (Some((_, LockWait::For(limit))), Some((_, since))) => {
                limit.saturating_sub(since.elapsed() + FIRST_SLICE)
            }
        }
    }

    fn slice(&self) -> Slice {
        let longest = if self.blocked.is_none() { FIRST_SLICE } else { LATER_SLICE };
        let patience = self.patience();
        let wait_ms = longest.min(patience).as_micros().div_ceil(1000) as u32;
        Slice { wait_ms, goes_on: patience > longest }
    }

    /// Returns when the call is worth another try.
    pub async fn wait_for(&mut self, holders: Vec<Holder>) -> Result<()> {
        let key = holders.first().map(|holder| holder.key.clone()).unwrap_or_default();
        if self.blocked.as_ref().is_none_or(|(known, _)| *known != key) {
            self.blocked = Some((key, Instant::now()));
        }
        if self.client.settle_decided(&holders).await? {
            return Ok(());
        }
        let waiter = self.writer.filter(|(_, wait)| *wait != LockWait::NoWait).map(|(ts, _)| ts);
        self.reported |= waiter.is_some();
        let report = ReportWait { waiter, holders };
        let verdict = self.client.router().coordinator.call(report).await?;
        if verdict.deadlock {
            return Err(KvError::Deadlock);
        }
        for holder in &verdict.dead {
            self.client.clear_dead(holder).await?;
        }
        match (verdict.dead.is_empty() && self.patience().is_zero(), waiter) {
            (false, _) => Ok(()),
            (true, Some(_)) => Err(KvError::LockWaitTimeout),
            (true, None) => Err(KvError::LockNotAvailable),
        }
    }
}

impl Drop for Caller<'_> {
    /// Withdraws a wait that is over, which could otherwise be taken for a deadlock.
    fn drop(&mut self) {
        if let (true, Some((waiter, _))) = (self.reported, self.writer) {
            let client = self.client.clone();
            self.client.env().spawn(async move {
                let withdrawal = ReportWait { waiter: Some(waiter), holders: Vec::new() };
                // If this is lost the edge expires by itself.
                let _ = client.router().coordinator.call(withdrawal).await;
            });
        }
    }
}

impl KvClient {
    /// Removes what a dead transaction holds in one region, committing it there if it committed.
    pub(crate) async fn clear_dead(&self, holder: &Holder) -> Result<()> {
        match &holder.primary {
            Some(primary) => self.settle(holder, primary, true).await.map(drop),
            None => {
                let unlock = Unlock { start_ts: holder.start_ts, keys: Vec::new() };
                self.router().ask(&holder.key, unlock).await.map(drop)
            }
        }
    }

    /// Finishes the work of the holders whose fate is decided, and tells whether there were any.
    pub(crate) async fn settle_decided(&self, holders: &[Holder]) -> Result<bool> {
        let mut settled = false;
        for holder in holders {
            if let Some(primary) = &holder.primary {
                settled |= self.settle(holder, primary, false).await?;
            }
        }
        Ok(settled)
    }

    /// Makes the holder's region agree with its primary key. False if that is still undecided.
    async fn settle(&self, holder: &Holder, primary: &Bytes, abort: bool) -> Result<bool> {
        let start_ts = holder.start_ts;
        match self.status(start_ts, primary, abort).await? {
            Status { commit_ts: Some(commit_ts), .. } => {
                self.router().ask(&holder.key, Commit { start_ts, commit_ts }).await?;
            }
            Status { rolled_back: true, .. } => {
                self.router().ask(&holder.key, Rollback { start_ts }).await?;
            }
            _ => return Ok(false),
        }
        Ok(true)
    }

    /// With `abort`, the answer is final: committed or rolled back.
    pub(crate) async fn status(
        &self,
        start_ts: Timestamp,
        primary: &Bytes,
        abort: bool,
    ) -> Result<Status> {
        let check = CheckStatus { start_ts, primary: primary.clone(), abort };
        Ok(self.router().ask(primary, check).await?.1)
    }
}
