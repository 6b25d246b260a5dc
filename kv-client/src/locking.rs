//! Taking and giving up a transaction's row locks.

use bytes::Bytes;
use copra_proto::ids::Timestamp;
use copra_proto::kv::{Lock, Locked, Mode, Unlock};
use copra_proto::metadata::{Holder, KeyRange};

use crate::buffer::check_key;
use crate::entry::Guard;
use crate::snapshot::{first_call, sorted_distinct};
use crate::waiting::Caller;
use crate::{LockWait, Result, Transaction};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LockMode {
    Exclusive,
    /// Others may hold it too. Asking for an exclusive lock later upgrades it.
    Shared,
}

/// The newest state of a locked key.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LockedRow {
    /// `None` if the key does not exist.
    pub value: Option<Bytes>,
    /// When the value, or the deletion, was committed. Zero for the transaction's own write,
    /// except that merges show the timestamp of the row beneath them.
    pub commit_ts: Timestamp,
}

impl Transaction {
    /// [`Self::lock_in`] exclusive mode.
    pub async fn lock(&mut self, keys: &[Bytes], wait: LockWait) -> Result<Vec<LockedRow>> {
        self.lock_in(LockMode::Exclusive, keys, wait).await
    }

    /// Locks `keys`, existing or not, until the transaction ends, and gives their newest state
    /// with its own writes on top, in the order of `keys`. They need not be sorted or distinct.
    ///
    /// Locks are taken in key order, so two calls cannot deadlock with each other.
    pub async fn lock_in(
        &mut self,
        mode: LockMode,
        keys: &[Bytes],
        wait: LockWait,
    ) -> Result<Vec<LockedRow>> {
        self.acquire(Some(mode), keys, Some(wait)).await?;
        let held = |key: &Bytes| self.buffer.held(key, mode).expect("it was just locked").row();
        keys.iter().map(held).collect()
    }

    /// Like [`Self::lock`], for existing rows that the caller has read already. In place of the rows it
    /// gives the latest commit that changed any of them, or perhaps an earlier time if none came
    /// after `since`, which must not go back between calls.
    pub async fn lock_unread(
        &mut self,
        keys: &[Bytes],
        since: Timestamp,
        wait: LockWait,
    ) -> Result<Timestamp> {
        let (mut newest, mut known, mut wanted) = (Timestamp::ZERO, Vec::new(), Vec::new());
        for key in keys {
            match self.buffer.entries.get(key).map(|entry| &entry.guard) {
                Some(Guard::Unread { newest_change, .. }) => newest = newest.max(*newest_change),
                Some(Guard::Locked { .. } | Guard::Absent) => known.push(key.clone()),
                Some(Guard::Blind | Guard::Merging) | None => wanted.push(key.clone()),
            }
        }
        newest =
            self.lock(&known, wait).await?.iter().map(|row| row.commit_ts).fold(newest, Ord::max);
        if wanted.is_empty() {
            return Ok(newest);
        }
        self.finish_undo().await?;
        let empty = Lock {
            start_ts: self.start_ts().await?,
            owner: self.owner(),
            mode: Mode::Exclusive.into(),
            changed_since: Some(since.0),
            ..Lock::default()
        };
        let buffer = &mut self.buffer;
        let record = |keys: &[Bytes], locked: Locked| {
            let change = Timestamp(locked.newest_change.unwrap_or(0));
            newest = newest.max(change);
            keys.iter()
                .for_each(|key| buffer.record_unread_lock(key.clone(), locked.as_of, change));
            Ok(())
        };
        let had_strays = std::mem::replace(&mut self.has_stray_locks, true);
        let mut caller = Caller::writer(&self.client, empty.start_ts, wait);
        caller.lock(&empty, &sorted_distinct(wanted), &mut self.locked, record).await?;
        self.has_stray_locks = had_strays;
        Ok(newest)
    }

    /// Like [`Self::lock_in`], but gives `None` for each key that it would have to wait for.
    pub async fn lock_available(
        &mut self,
        mode: LockMode,
        keys: &[Bytes],
    ) -> Result<Vec<Option<LockedRow>>> {
        let committing = self.acquire(Some(mode), keys, None).await?;
        if self.client.settle_decided(&committing).await? {
            self.acquire(Some(mode), keys, None).await?;
        }
        let held = |key: &Bytes| self.buffer.held(key, mode).map(|entry| entry.row()).transpose();
        keys.iter().map(held).collect()
    }

    /// Keeps others from locking `keys`, though not from merging into them, and reads nothing.
    /// Without this a merge waits for others' locks at commit.
    pub async fn lock_for_merge(&mut self, keys: &[Bytes], wait: LockWait) -> Result<()> {
        self.acquire(None, keys, Some(wait)).await.map(drop)
    }

    /// Whether it has locked `key` since it last spilled.
    pub fn holds(&self, key: &[u8]) -> bool {
        self.buffer.held(key, LockMode::Shared).is_some()
    }

    /// Gives up the locks on those of `keys` that have been neither written nor spilled.
    pub async fn unlock(&mut self, keys: &[Bytes]) -> Result<()> {
        let idle = keys.iter().filter(|key| self.buffer.forget_lock(key)).cloned().collect();
        let (idle, start_ts) = (sorted_distinct(idle), self.start_ts().await?);
        let had_strays = std::mem::replace(&mut self.has_stray_locks, true);
        let (mut caller, mut rest) = (Caller::reader(&self.client), &idle[..]);
        while let Some(first) = rest.first() {
            let unlock =
                |region: &KeyRange, _| Unlock { start_ts, keys: first_call(rest, region).to_vec() };
            let (route, _) = caller.call(first, unlock).await?;
            rest = &rest[first_call(rest, &route.region.range).len()..];
        }
        self.has_stray_locks = had_strays;
        Ok(())
    }

    pub(crate) async fn upgrade_written_locks(&mut self) -> Result<()> {
        let keys = self.buffer.written_under_shared_locks();
        if !keys.is_empty() {
            Box::pin(self.lock(&keys, self.commit_wait)).await?;
        }
        Ok(())
    }

    /// Without a `mode` the locks are for merging. Without a `wait` locked keys are skipped, and
    /// those of their holders that are committing are returned.
    async fn acquire(
        &mut self,
        mode: Option<LockMode>,
        keys: &[Bytes],
        wait: Option<LockWait>,
    ) -> Result<Vec<Holder>> {
        keys.iter().try_for_each(|key| check_key(key))?;
        let is_wanted = |key: &&Bytes| match mode {
            Some(mode) => self.buffer.held(key, mode).is_none(),
            None => self.buffer.is_unguarded(key),
        };
        let wanted = sorted_distinct(keys.iter().filter(is_wanted).cloned().collect());
        let mut committing = Vec::new();
        if wanted.is_empty() {
            return Ok(committing);
        }
        self.finish_undo().await?;
        let empty = Lock {
            start_ts: self.start_ts().await?,
            owner: self.owner(),
            mode: i32::from(match mode {
                Some(LockMode::Exclusive) => Mode::Exclusive,
                Some(LockMode::Shared) => Mode::Shared,
                None => Mode::Merging,
            }),
            read: mode.is_some(),
            skip_locked: wait.is_none(),
            ..Lock::default()
        };
        let buffer = &mut self.buffer;
        let record = |keys: &[Bytes], locked: Locked| {
            committing.extend(locked.committing);
            let Some(mode) = mode else {
                keys.iter().for_each(|key| buffer.record_merge_lock(key.clone()));
                return Ok(());
            };
            let mut skipped = locked.skipped.into_iter().peekable();
            let granted = keys.iter().zip(0..).filter(|(_, n)| skipped.next_if_eq(n).is_none());
            granted.zip(locked.values).try_for_each(|((key, _), stored)| {
                buffer.record_lock(key.clone(), mode, locked.as_of, stored)
            })
        };
        // A call that fails or is cancelled may have locked some keys, and a merge may be undone.
        let had_strays = std::mem::replace(&mut self.has_stray_locks, true);
        let wait = wait.unwrap_or(LockWait::NoWait);
        let mut caller = Caller::writer(&self.client, empty.start_ts, wait);
        caller.lock(&empty, &wanted, &mut self.locked, record).await?;
        self.has_stray_locks = had_strays || mode.is_none();
        Ok(committing)
    }
}
