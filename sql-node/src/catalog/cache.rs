//! Keeps a node's copy of the catalog current, and changes the stored one.
//!
//! A change is one transaction. It locks the head, which puts all changes in one order, writes its
//! entries, and logs their keys under the next sequence number. Then it publishes its version to
//! the coordinator, whose every later timestamp carries it. A node that sees a version newer than
//! its own reads the log from where it stopped, so catching up costs as much as what changed.
//!
//! No node uses a catalog whose version is unpublished: whoever loads one publishes it first. So
//! once any statement has seen a change, every later statement on any node sees it too. Nodes also
//! poll the head, which publishes a change whose author died just after committing.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use copra_compute::{ErrorCode, Result, SqlError};
use copra_kv_client::{KvClient, LockWait, Snapshot, Transaction};
use copra_proto::ids::Timestamp;
use copra_proto::metadata::KeyRange;
use parking_lot::RwLock;
use tokio::sync::Mutex;

use super::store::{self, Dropped};
use super::{Catalog, Entry, EntryKey, Head, IndexId, Relation, Table, TableId};
use crate::executor::sql_error;

/// A node that is further behind than this reads the whole catalog again.
const LOGGED_CHANGES: u64 = 1000;
/// The head is held only while a change is written, never during a backfill or a wait.
const HEAD_LOCK_WAIT: Duration = Duration::from_secs(60);

pub struct CatalogCache {
    kv: KvClient,
    current: RwLock<Catalog>,
    /// Lets the statements that find the copy stale share one refresh.
    refreshing: Mutex<()>,
    /// The sequence number up to which dropped keys are known to have been handed over.
    reclaimed: Mutex<u64>,
}

/// A change in the making. Dropping it changes nothing.
pub struct Edit<'a> {
    cache: &'a CatalogCache,
    transaction: Transaction,
    catalog: Catalog,
    changed: BTreeSet<EntryKey>,
    dropped: Vec<(TableId, Option<IndexId>)>,
}

fn decode_head(stored: Option<Bytes>) -> Result<Head> {
    stored.map_or(Ok(Head::default()), |bytes| store::decode(&bytes))
}

impl CatalogCache {
    pub fn new(kv: KvClient) -> Self {
        Self {
            kv,
            current: RwLock::default(),
            refreshing: Mutex::default(),
            reclaimed: Mutex::default(),
        }
    }

    /// The node's copy, which may be behind.
    pub fn cached(&self) -> Catalog {
        self.current.read().clone()
    }

    /// A catalog with every change that had returned before this call.
    pub async fn latest(&self) -> Result<Catalog> {
        self.at_least(self.kv.timestamp().await.map_err(sql_error)?.catalog_version).await
    }

    pub async fn at_least(&self, version: Timestamp) -> Result<Catalog> {
        let is_recent = |catalog: &Catalog| catalog.head().version >= version.0;
        if let Some(catalog) = Some(self.cached()).filter(is_recent) {
            return Ok(catalog);
        }
        let _turn = self.refreshing.lock().await;
        match Some(self.cached()).filter(is_recent) {
            Some(catalog) => Ok(catalog),
            None => self.refresh().await,
        }
    }

    /// Catches up with every committed change, published or not.
    pub async fn refresh(&self) -> Result<Catalog> {
        let mut catalog = self.cached();
        let snapshot = self.kv.snapshot().await.map_err(sql_error)?;
        let head = decode_head(
            snapshot.get(&[store::head_key()]).await.map_err(sql_error)?.pop().flatten(),
        )?;
        match head.sequence.saturating_sub(catalog.head().sequence) {
            0 => return Ok(catalog),
            1..=LOGGED_CHANGES => apply_log(&mut catalog, head, &snapshot).await?,
            _ => catalog = load(&snapshot).await?,
        }
        catalog.set_head(head);
        if snapshot.catalog_version().0 < head.version {
            self.kv.publish_catalog(Timestamp(head.version)).await.map_err(sql_error)?;
        }
        Ok(self.install(catalog))
    }

    /// Hands the keys of dropped tables and indexes to the KV nodes, which discard them once no
    /// snapshot is old enough to read them.
    pub async fn reclaim(&self) -> Result<()> {
        let mut reclaimed = self.reclaimed.lock().await;
        let sequence = self.cached().head().sequence;
        if *reclaimed == sequence {
            return Ok(());
        }
        let snapshot = self.kv.snapshot().await.map_err(sql_error)?;
        let records = snapshot.scan(store::all_dropped(), usize::MAX).await.map_err(sql_error)?;
        drop(snapshot);
        if !records.is_empty() {
            // Until a drop is published, new snapshots may still read the keys.
            self.refresh().await?;
            let mut transaction = self.kv.begin();
            for (key, value) in records {
                let range = store::decode::<Dropped>(&value)?.range();
                self.kv.drop_range(range).await.map_err(sql_error)?;
                transaction.delete(key).map_err(sql_error)?;
            }
            transaction.commit().await.map_err(sql_error)?;
        }
        *reclaimed = sequence;
        Ok(())
    }

    fn install(&self, catalog: Catalog) -> Catalog {
        let mut current = self.current.write();
        if catalog.head().sequence > current.head().sequence {
            *current = catalog;
        }
        current.clone()
    }

    /// Waits until no other change is being written, and starts one.
    pub async fn edit(&self) -> Result<Edit<'_>> {
        let mut transaction = self.kv.begin();
        let mut locked = transaction
            .lock(&[store::head_key()], LockWait::For(HEAD_LOCK_WAIT))
            .await
            .map_err(sql_error)?;
        let head = decode_head(locked.pop().and_then(|row| row.value))?;
        let catalog =
            if self.cached().head() == head { self.cached() } else { self.refresh().await? };
        Ok(Edit {
            cache: self,
            transaction,
            catalog,
            changed: BTreeSet::new(),
            dropped: Vec::new(),
        })
    }
}

async fn load(snapshot: &Snapshot) -> Result<Catalog> {
    let mut catalog = Catalog::default();
    for (_, value) in snapshot.scan(store::all_entries(), usize::MAX).await.map_err(sql_error)? {
        catalog.insert(store::decode(&value)?);
    }
    Ok(catalog)
}

async fn apply_log(catalog: &mut Catalog, head: Head, snapshot: &Snapshot) -> Result<()> {
    let missed = KeyRange::new(
        store::change_key(catalog.head().sequence + 1),
        store::change_key(head.sequence + 1),
    );
    let mut changed = BTreeSet::new();
    for (_, value) in snapshot.scan(missed, usize::MAX).await.map_err(sql_error)? {
        changed.extend(store::decode::<Vec<EntryKey>>(&value)?);
    }
    let keys: Vec<_> = changed.iter().map(store::entry_key).collect();
    for (key, value) in changed.iter().zip(snapshot.get(&keys).await.map_err(sql_error)?) {
        match value {
            Some(bytes) => catalog.insert(store::decode(&bytes)?),
            None => catalog.remove(key),
        }
    }
    Ok(())
}

impl Edit<'_> {
    /// The newest catalog, with this change so far.
    pub fn catalog(&self) -> &Catalog {
        &self.catalog
    }

    /// For other keys that must change along with the catalog.
    pub(crate) fn transaction(&mut self) -> &mut Transaction {
        &mut self.transaction
    }

    pub fn put(&mut self, entry: Entry) -> Result<()> {
        self.transaction
            .put(store::entry_key(&entry.key()), store::encode(&entry)?)
            .map_err(sql_error)?;
        self.changed.insert(entry.key());
        self.catalog.insert(entry);
        Ok(())
    }

    pub fn put_table(&mut self, table: Table) -> Result<()> {
        self.put(Entry::Relation(Relation::Table(Arc::new(table))))
    }

    pub fn remove(&mut self, key: EntryKey) -> Result<()> {
        self.transaction.delete(store::entry_key(&key)).map_err(sql_error)?;
        self.catalog.remove(&key);
        self.changed.insert(key);
        Ok(())
    }

    /// Records that nothing refers any more to an index's keys, or with `None` to a table's.
    pub fn abandon(&mut self, table: TableId, index: Option<IndexId>) -> Result<()> {
        self.dropped.push((table, index));
        if index.is_none() && self.catalog.statistics(table).is_some() {
            self.remove(EntryKey::Statistics(table))?;
        }
        Ok(())
    }

    /// Once this returns, every node's next statement sees the change.
    pub async fn commit(self) -> Result<()> {
        let Self { cache, mut transaction, mut catalog, changed, dropped } = self;
        if changed.is_empty() {
            transaction.rollback().await;
            return Ok(());
        }
        let now = cache.kv.timestamp().await.map_err(sql_error)?.ts;
        let head = Head { sequence: catalog.head().sequence + 1, version: now.0 };
        let mut writes = vec![
            (store::head_key(), store::encode(&head)?),
            (store::change_key(head.sequence), store::encode(&changed)?),
        ];
        for (table, index) in dropped {
            let record = Dropped { table, index };
            writes.push((store::dropped_key(&record), store::encode(&record)?));
        }
        writes
            .into_iter()
            .try_for_each(|(key, value)| transaction.put(key, value))
            .map_err(sql_error)?;
        if head.sequence > LOGGED_CHANGES {
            transaction
                .delete(store::change_key(head.sequence - LOGGED_CHANGES))
                .map_err(sql_error)?;
        }
        transaction.commit().await.map_err(sql_error)?;
        cache.kv.publish_catalog(now).await.map_err(|error| {
            let message = format!(
                "The change is stored, and takes effect once the coordinator answers: {error}"
            );
            SqlError::new(ErrorCode::OutcomeUnknown, message)
        })?;
        catalog.set_head(head);
        cache.install(catalog);
        Ok(())
    }
}
