//! A pessimistic transaction: it locks as it goes, buffers its writes, and sends them at commit or
//! when they outgrow the buffer.

use std::collections::BTreeMap;
use std::mem;
use std::time::Duration;

use bytes::Bytes;
use copra_proto::ids::Timestamp;
use copra_proto::kv::{Rollback, SchemaVersion, Unlock};
use copra_proto::metadata::Owner;

use crate::buffer::Buffer;
use crate::commit::{Committer, PREWRITE_BYTES};
use crate::leases::Lease;
use crate::reach::Reach;
use crate::spill::Staged;
use crate::{DEFAULT_SPILL_BYTES, KvClient, LockWait, Result, Savepoint, Snapshot, Writes};

/// MySQL's default for `innodb_lock_wait_timeout`.
const DEFAULT_COMMIT_WAIT: LockWait = LockWait::For(Duration::from_secs(50));

/// Dropping a transaction rolls it back. Any of its futures may be dropped safely.
pub struct Transaction {
    pub(crate) client: KvClient,
    /// `None` once a commit has taken it over.
    lease: Option<Lease>,
    /// Its identity, fetched when first needed. No two transactions share one.
    pub(crate) start_ts: Option<Timestamp>,
    snapshot: Option<Snapshot>,
    pub(crate) buffer: Buffer,
    pub(crate) spill_bytes: usize,
    pub(crate) staged: Option<Staged>,
    /// Where it may hold row locks.
    pub(crate) locked: Reach,
    /// It may hold row locks in a region to which the commit has nothing to send.
    pub(crate) has_stray_locks: bool,
    schemas: BTreeMap<u32, u64>,
    pub(crate) commit_wait: LockWait,
}

impl Transaction {
    pub(crate) fn new(client: KvClient, lease: Lease) -> Self {
        Self {
            client,
            lease: Some(lease),
            start_ts: None,
            snapshot: None,
            buffer: Buffer::default(),
            spill_bytes: DEFAULT_SPILL_BYTES,
            staged: None,
            locked: Reach::default(),
            has_stray_locks: false,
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
        self.start_at(&snapshot);
        Ok(self.snapshot.insert(snapshot).clone())
    }

    /// Saves fetching a start timestamp, unless it has one or another transaction took the snapshot's.
    pub fn start_at(&mut self, snapshot: &Snapshot) {
        if self.start_ts.is_none() && snapshot.lease.claim() {
            self.lease().set_floor(snapshot.ts());
            self.start_ts = Some(snapshot.ts());
        }
    }

    /// In place of a snapshot, for a statement that reads only what it locks. Gives the published
    /// catalog version, and usually makes no call.
    ///
    /// The version is later than the start timestamp. A table that it shows is therefore dropped
    /// above that timestamp, and its fence stays until the safe point refuses the transaction.
    pub async fn start_unread(&mut self) -> Result<Timestamp> {
        if self.start_ts.is_some() {
            return self.client.catalog_version().await;
        }
        let start = self.client.reserved_timestamp(self.lease()).await?;
        self.start_ts = Some(start.ts);
        Ok(start.catalog_version)
    }

    /// Stops holding history back, so that locks can be kept for any length of time. Afterwards the
    /// transaction may only be rolled back.
    pub fn keep_only_locks(&self) {
        self.lease().set_floor(Timestamp::MAX);
    }

    /// The snapshot, if one has been taken or set.
    pub fn current_snapshot(&self) -> Option<&Snapshot> {
        self.snapshot.as_ref()
    }

    /// Replaces the snapshot; after `None` the next read takes a new one.
    pub fn set_snapshot(&mut self, snapshot: Option<Snapshot>) {
        self.snapshot = snapshot;
    }

    /// How long a commit or spill waits for others' locks on the keys that it did not lock itself.
    pub fn set_commit_wait(&mut self, wait: LockWait) {
        self.commit_wait = wait;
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
    /// here if the key's lock or write is buffered, and otherwise from the next spill or the commit.
    pub fn insert(&mut self, key: Bytes, value: Bytes) -> Result<()> {
        self.buffer.write(key, Some(value), true)
    }

    /// Folds `operand` onto whatever row the key has at commit, without locking or reading it.
    pub fn merge(&mut self, key: Bytes, operand: Bytes) -> Result<()> {
        self.buffer.merge(key, operand)
    }

    pub fn has_writes(&self) -> bool {
        self.buffer.has_writes() || self.staged.as_ref().is_some_and(|staged| staged.has_writes)
    }

    pub fn writes(&self) -> Writes {
        let staged = self.staged.as_ref().zip(self.start_ts);
        let spilled = staged.map(|(staged, start_ts)| staged.own(start_ts));
        Writes { buffered: self.buffer.entries.clone(), spilled }
    }

    /// It costs memory, and a step of the next spill, until it is released.
    pub fn savepoint(&mut self) -> Savepoint {
        self.buffer.savepoint()
    }

    /// Says that nothing will be rolled back to `savepoint`. The other savepoints stay.
    pub fn release(&mut self, savepoint: Savepoint) {
        self.buffer.release(savepoint);
    }

    /// Undoes the writes since `savepoint`, which stays valid, and releases the later savepoints.
    /// Locks are kept, unless the transaction has spilled since: then those taken since may go.
    pub fn rollback_to(&mut self, savepoint: Savepoint) {
        if let Some(step) = self.buffer.rollback_to(savepoint) {
            self.has_stray_locks = true;
            self.staged.iter_mut().for_each(|staged| staged.roll_back_to(step));
        }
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
        self.buffer.release_all();
        // Prewrites stay in memory and in manifests until they commit, and readers wait for them.
        let prepared = match self.has_spilled() || self.buffer.bytes_to_send() > PREWRITE_BYTES {
            true => Box::pin(self.spill()).await,
            false => self.upgrade_written_locks().await,
        };
        let mutations = match prepared.and_then(|()| mem::take(&mut self.buffer).into_mutations()) {
            Ok(mutations) => mutations,
            Err(error) => {
                self.rollback().await;
                return Err(error);
            }
        };
        let start_ts = self.start_ts().await?;
        let locked = mem::take(&mut self.locked);
        let committer = Committer {
            client: self.client.clone(),
            lease: self.lease.take().expect("a transaction commits once"),
            start_ts,
            mutations,
            staged: self.staged.take(),
            strays: if self.has_stray_locks { locked } else { Reach::default() },
            schemas: self.schema_versions(),
            wait: self.commit_wait,
        };
        committer.run().await.map(Some)
    }

    /// Like dropping, but returns only once the locks are released.
    pub async fn rollback(mut self) {
        if let Some(clean_up) = self.clean_up() {
            Box::pin(clean_up).await;
        }
    }

    fn lease(&self) -> &Lease {
        self.lease.as_ref().expect("only a commit takes the lease")
    }

    pub(crate) fn owner(&self) -> Owner {
        self.lease().owner()
    }

    pub(crate) async fn start_ts(&mut self) -> Result<Timestamp> {
        match self.start_ts {
            Some(start_ts) => Ok(start_ts),
            None => {
                let now = self.client.leased_timestamp(self.lease()).await?;
                Ok(*self.start_ts.insert(now.ts))
            }
        }
    }

    pub(crate) fn schema_versions(&self) -> Vec<SchemaVersion> {
        self.schemas.iter().map(|(&table, &version)| SchemaVersion { table, version }).collect()
    }

    /// The work of removing what no commit has taken over, if there is anything.
    fn clean_up(&mut self) -> Option<impl Future<Output = ()> + use<>> {
        let (locked, staged) = (mem::take(&mut self.locked), self.staged.take());
        let start_ts = self.start_ts.filter(|_| !locked.is_empty() || staged.is_some())?;
        let client = self.client.clone();
        Some(async move {
            client.tell_all(&locked, Unlock { start_ts, keys: Vec::new() }).await;
            if let Some(staged) = staged {
                client.tell_all(&staged.reach.into_inner(), Rollback { start_ts }).await;
            }
        })
    }
}

impl Drop for Transaction {
    fn drop(&mut self) {
        if let Some(clean_up) = self.clean_up() {
            self.client.env().spawn(clean_up);
        }
    }
}
