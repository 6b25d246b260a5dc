//! A pessimistic transaction: it locks as it goes, buffers its writes, and sends them at commit.

use std::collections::BTreeMap;
use std::mem;
use std::time::Duration;

use bytes::Bytes;
use copra_proto::ids::Timestamp;
use copra_proto::kv::{Locked, SchemaVersion, Unlock};

use crate::buffer::{Buffer, check_key};
use crate::commit::Committer;
use crate::leases::Lease;
use crate::snapshot::sorted_distinct;
use crate::waiting::Caller;
use crate::{KvClient, LockWait, Result, Savepoint, Snapshot, Writes};

/// MySQL's default for `innodb_lock_wait_timeout`.
const DEFAULT_COMMIT_WAIT: LockWait = LockWait::For(Duration::from_secs(50));

/// The newest state of a locked key.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LockedRow {
    /// `None` if the key does not exist.
    pub value: Option<Bytes>,
    /// When the value, or the deletion, was committed. Zero for the transaction's own write.
    pub commit_ts: Timestamp,
}

/// Dropping a transaction rolls it back. Any of its futures may be dropped safely.
pub struct Transaction {
    client: KvClient,
    /// `None` once a commit has taken it over.
    lease: Option<Lease>,
    /// Its identity, fetched when first needed. No two transactions share one.
    start_ts: Option<Timestamp>,
    snapshot: Option<Snapshot>,
    buffer: Buffer,
    /// Keys of lock calls that did not finish, and that may be locked all the same.
    strays: Vec<Bytes>,
    schemas: BTreeMap<u32, u64>,
    commit_wait: LockWait,
}

impl Transaction {
    pub(crate) fn new(client: KvClient, lease: Lease) -> Self {
        Self {
            client,
            lease: Some(lease),
            start_ts: None,
            snapshot: None,
            buffer: Buffer::default(),
            strays: Vec::new(),
            schemas: BTreeMap::new(),
            commit_wait: DEFAULT_COMMIT_WAIT,
        }
    }

    /// What plain reads see, taken on first use. It does not hold the transaction's own writes.
    pub async fn snapshot(&mut self) -> Result<Snapshot> {
        if let Some(snapshot) = &self.snapshot {
            return Ok(snapshot.clone());
        }
        let snapshot = self.client.snapshot().await?;
        self.start_ts.get_or_insert(snapshot.ts());
        Ok(self.snapshot.insert(snapshot).clone())
    }

    /// The snapshot, if one has been taken or set.
    pub fn current_snapshot(&self) -> Option<&Snapshot> {
        self.snapshot.as_ref()
    }

    /// Replaces the snapshot; after `None` the next read takes a new one.
    pub fn set_snapshot(&mut self, snapshot: Option<Snapshot>) {
        self.snapshot = snapshot;
    }

    /// How long the commit waits for others' locks on the keys that it did not lock itself.
    pub fn set_commit_wait(&mut self, wait: LockWait) {
        self.commit_wait = wait;
    }

    /// Locks `keys`, existing or not, until the transaction ends, and gives their newest state
    /// with its own writes on top, in the order of `keys`. They need not be sorted or distinct.
    ///
    /// Locks are taken in key order, so two calls cannot deadlock with each other.
    pub async fn lock(&mut self, keys: &[Bytes], wait: LockWait) -> Result<Vec<LockedRow>> {
        keys.iter().try_for_each(|key| check_key(key))?;
        let unguarded = keys.iter().filter(|key| self.buffer.guarded(key).is_none());
        let wanted = sorted_distinct(unguarded.cloned().collect());
        if !wanted.is_empty() {
            self.acquire(wanted, wait).await?;
        }
        Ok(keys.iter().map(|key| self.buffer.guarded(key).expect("it was just locked")).collect())
    }

    async fn acquire(&mut self, wanted: Vec<Bytes>, wait: LockWait) -> Result<()> {
        let start_ts = self.start_ts().await?;
        let owner = self.lease.as_ref().expect("only a commit takes the lease").owner();
        let earlier_strays = self.strays.len();
        self.strays.extend(wanted);
        let record = |keys: &[Bytes], Locked { values, as_of }| {
            let mut rows = keys.iter().zip(values);
            rows.try_for_each(|(key, value)| self.buffer.record_lock(key.clone(), as_of, value))
        };
        let mut caller = Caller::writer(&self.client, start_ts, wait);
        caller.lock((start_ts, owner), &self.strays[earlier_strays..], record).await?;
        self.strays.truncate(earlier_strays);
        Ok(())
    }

    /// Writes a key that is locked, or that the lock on another key protects (an index entry).
    pub fn put(&mut self, key: Bytes, value: Bytes) -> Result<()> {
        self.buffer.write(key, Some(value), false)
    }

    /// Deletes a key that is locked, or that the lock on another key protects.
    pub fn delete(&mut self, key: Bytes) -> Result<()> {
        self.buffer.write(key, None, false)
    }

    /// Writes a key that must not exist, without locking or reading it. `AlreadyExists` comes from
    /// here if the transaction has locked or written the key, and otherwise from the commit.
    pub fn insert(&mut self, key: Bytes, value: Bytes) -> Result<()> {
        self.buffer.write(key, Some(value), true)
    }

    pub fn has_writes(&self) -> bool {
        self.buffer.has_writes()
    }

    pub fn writes(&self) -> Writes {
        self.buffer.writes()
    }

    pub fn savepoint(&mut self) -> Savepoint {
        self.buffer.savepoint()
    }

    /// Undoes the writes since `savepoint`, which stays valid. Locks are kept.
    pub fn rollback_to(&mut self, savepoint: Savepoint) {
        self.buffer.rollback_to(savepoint);
    }

    /// Makes the commit fail with `SchemaChanged` if the table is fenced above `version` by then.
    pub fn uses_schema(&mut self, table: u32, version: u64) {
        self.schemas
            .entry(table)
            .and_modify(|oldest| *oldest = version.min(*oldest))
            .or_insert(version);
    }

    /// Gives the commit timestamp, or `None` if there was nothing to write. The writes are then
    /// synced on a majority of each region's replicas.
    pub async fn commit(mut self) -> Result<Option<Timestamp>> {
        if !self.has_writes() {
            self.rollback().await;
            return Ok(None);
        }
        let start_ts = self.start_ts().await?;
        let schemas =
            self.schemas.iter().map(|(&table, &version)| SchemaVersion { table, version });
        let committer = Committer {
            client: self.client.clone(),
            lease: self.lease.take().expect("a transaction commits once"),
            start_ts,
            mutations: mem::take(&mut self.buffer).into_mutations(),
            schemas: schemas.collect(),
            wait: self.commit_wait,
        };
        committer.run().await.map(Some)
    }

    /// Like dropping, but returns only once the locks are released.
    pub async fn rollback(mut self) {
        if let Some(release) = self.release() {
            release.await;
        }
    }

    async fn start_ts(&mut self) -> Result<Timestamp> {
        match self.start_ts {
            Some(start_ts) => Ok(start_ts),
            None => Ok(*self.start_ts.insert(self.client.timestamp().await?.ts)),
        }
    }

    /// The work of releasing the locks that no commit has taken over, if there are any.
    fn release(&mut self) -> Option<impl Future<Output = ()> + use<>> {
        let mut keys = mem::take(&mut self.strays);
        keys.extend(mem::take(&mut self.buffer).into_locked_keys());
        let start_ts = self.start_ts.filter(|_| !keys.is_empty())?;
        let client = self.client.clone();
        Some(async move {
            let keys = sorted_distinct(keys);
            client.tell_regions(&keys, |key| key, Unlock { start_ts }).await;
        })
    }
}

impl Drop for Transaction {
    fn drop(&mut self) {
        if let Some(release) = self.release() {
            self.client.env().spawn(release);
        }
    }
}
