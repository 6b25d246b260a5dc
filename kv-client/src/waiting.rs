//! What to do about another transaction's lock.
//!
//! A KV node queues a blocked call for a slice of time and then names the holder. Between slices
//! the caller finishes the holder's work if its primary key has been decided, rolls it back if its
//! client is dead, and reports the wait so that the coordinator can find deadlocks.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use copra_proto::coordinator::ReportWait;
use copra_proto::ids::Timestamp;
use copra_proto::kv::{CheckStatus, Commit, Lock, Locked, Rollback, Status, Unlock};
use copra_proto::metadata::{Holder, KeyRange, Owner};
use tokio::time::Instant;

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

    /// Sends what `make` builds, from a region's range and the milliseconds that it may queue, to
    /// the region that holds `key`.
    pub async fn call<C: KvCall>(
        &mut self,
        key: &Bytes,
        mut make: impl FnMut(&KeyRange, u32) -> C,
    ) -> Result<(Arc<Route>, C::Reply)> {
        loop {
            let wait_ms = self.slice().as_millis() as u32;
            let make = |range: &KeyRange| make(range, wait_ms);
            match self.client.router().send(key, &mut self.uncertain, make).await? {
                Answer::Done(route, reply) => {
                    self.blocked = None;
                    return Ok((route, reply));
                }
                Answer::Blocked(holder) => Box::pin(self.wait_for(holder)).await?,
            }
        }
    }

    /// Locks sorted keys in order, handing over each call's keys and reply as they are granted.
    pub async fn lock(
        &mut self,
        (start_ts, owner): (Timestamp, Owner),
        mut keys: &[Bytes],
        mut granted: impl FnMut(&[Bytes], Locked) -> Result<()>,
    ) -> Result<()> {
        while let Some(first) = keys.first() {
            let lock = |region: &KeyRange, wait_ms| Lock {
                start_ts,
                owner,
                keys: first_call(keys, region),
                wait_ms,
            };
            let (_, locked) = self.call(first, lock).await?;
            let (taken, rest) = keys.split_at(locked.values.len());
            granted(taken, locked)?;
            keys = rest;
        }
        Ok(())
    }

    fn slice(&self) -> Duration {
        match (self.writer, &self.blocked) {
            (Some((_, LockWait::NoWait)), _) => Duration::ZERO,
            (_, None) => FIRST_SLICE,
            (_, Some(_)) => LATER_SLICE,
        }
    }

    /// Returns when the call is worth another try.
    pub async fn wait_for(&mut self, holder: Holder) -> Result<()> {
        let since = match &self.blocked {
            Some((key, since)) if *key == holder.key => *since,
            _ => self.blocked.insert((holder.key.clone(), Instant::now())).1,
        };
        if let Some(primary) = &holder.primary
            && self.client.settle(&holder, primary, false).await?
        {
            return Ok(());
        }
        let waiter = self.writer.filter(|(_, wait)| *wait != LockWait::NoWait).map(|(ts, _)| ts);
        self.reported |= waiter.is_some();
        let report = ReportWait { waiter, holder: Some(holder.clone()) };
        let verdict = self.client.router().coordinator.call(report).await?;
        if verdict.deadlock {
            return Err(KvError::Deadlock);
        }
        if !verdict.holder_alive {
            return self.client.clear_dead(&holder).await;
        }
        match self.writer {
            Some((_, LockWait::NoWait)) => Err(KvError::LockNotAvailable),
            Some((_, LockWait::For(limit))) if since.elapsed() + FIRST_SLICE >= limit => {
                Err(KvError::LockWaitTimeout)
            }
            _ => Ok(()),
        }
    }
}

impl Drop for Caller<'_> {
    /// Withdraws a wait that is over, which could otherwise be taken for a deadlock.
    fn drop(&mut self) {
        if let (true, Some((waiter, _))) = (self.reported, self.writer) {
            let client = self.client.clone();
            self.client.env().spawn(async move {
                let withdrawal = ReportWait { waiter: Some(waiter), holder: None };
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
                self.router().ask(&holder.key, Unlock { start_ts: holder.start_ts }).await.map(drop)
            }
        }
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
