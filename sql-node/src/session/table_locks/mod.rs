//! LOCK TABLES, across all SQL nodes.
//!
//! A lock is an entry in the catalog, so every statement learns of it with its timestamp, at no
//! cost while there is none. Taking one has four steps:
//!
//! 1. Lock a key named after the entry. Others wait for the entry by waiting for that key, and the
//!    key comes free by itself if the holder's node dies.
//! 2. Store the entry as *pending*, unless another conflicts with it. Statements now wait, but for
//!    those of transactions that already hold one of the tables. Give these a moment to finish.
//! 3. Store it as firm, which stops them too.
//! 4. Fence the tables, as a schema change does, so that no earlier write can still commit.
//!
//! Whoever gets the key and still finds the entry removes it. The holder looks for its entry in
//! each statement, so it is told if that happened to a lock that it was still using.

mod admission;

use std::collections::BTreeSet;
use std::sync::Arc;

use copra_compute::{ErrorCode, Result, SqlError};
use copra_kv_client::{LockWait, Transaction};

use super::Session;
use super::admin::LockItem;
use super::information_schema::tables::tables_beneath;
use crate::SqlNode;
use crate::catalog::{
    Catalog, Entry, EntryKey, INFORMATION_SCHEMA, Relation, Table, TableLock, table_lock_key,
};
use crate::ddl::{self, qualify};
use crate::executor::sql_error;

/// A table's database and name.
type Name = (String, String);

/// A session's lock. Dropping it frees the tables soon after.
pub(super) struct HeldLock {
    node: SqlNode,
    lock: Arc<TableLock>,
    key: Option<Transaction>,
}

impl HeldLock {
    async fn release(mut self) -> Result<()> {
        match self.key.take() {
            Some(key) => remove(&self.node, self.lock.id, key).await,
            None => Ok(()),
        }
    }
}

impl Drop for HeldLock {
    fn drop(&mut self) {
        let (node, id) = (self.node.clone(), self.lock.id);
        if let Some(key) = self.key.take() {
            // If this fails, the next statement to meet the entry removes it.
            self.node.env().spawn(async move { drop(remove(&node, id, key).await) });
        }
    }
}

/// `key` must have locked the entry's key.
async fn remove(node: &SqlNode, id: u64, key: Transaction) -> Result<()> {
    let mut edit = node.catalog().edit().await?;
    if edit.catalog().table_locks().any(|lock| lock.id == id) {
        edit.remove(EntryKey::TableLock(id))?;
    }
    edit.commit().await?;
    key.rollback().await;
    Ok(())
}

/// Whether the lock stops other sessions from reading the table, or with `write` from changing it.
fn excludes(lock: &TableLock, name: &Name, write: bool) -> bool {
    lock.write.contains(name) || (write && (lock.all || lock.read.contains(name)))
}

fn conflict(a: &TableLock, b: &TableLock) -> bool {
    let stops = |a: &TableLock, b: &TableLock| b.write.iter().any(|name| excludes(a, name, true));
    stops(a, b) || stops(b, a)
}

fn covered(lock: &TableLock, catalog: &Catalog) -> Vec<Arc<Table>> {
    if lock.all {
        return catalog.relations().filter_map(Relation::as_table).cloned().collect();
    }
    let names = lock.read.iter().chain(&lock.write);
    names.filter_map(|(database, name)| catalog.table(database, name)).collect()
}

fn require_stored(lock: &TableLock, catalog: &Catalog) -> Result<()> {
    if catalog.table_locks().any(|stored| stored.id == lock.id) {
        return Ok(());
    }
    let message =
        "The session's table locks were lost when a node failed; UNLOCK TABLES and start again";
    Err(SqlError::new(ErrorCode::LockDeadlock, message))
}

fn name_of(table: &Table) -> Name {
    (table.database.clone(), table.name.clone())
}

impl Session {
    /// No items mean a read lock on every table.
    pub(super) async fn lock_tables(&mut self, items: &[LockItem]) -> Result<()> {
        if self.table_lock.as_ref().is_some_and(|held| held.lock.all != items.is_empty()) {
            return Err(tables_are_locked());
        }
        self.commit().await?;
        self.unlock_tables().await?;
        let catalog = self.node.catalog().latest().await?;
        let lock = Arc::new(self.resolve_lock(items, &self.own_view(&catalog))?);
        let mut key = self.node.kv().begin();
        key.lock(&[table_lock_key(lock.id)], LockWait::NoWait).await.map_err(sql_error)?;
        key.keep_only_locks();
        let held = HeldLock { node: self.node.clone(), lock: lock.clone(), key: Some(key) };
        loop {
            let mut edit = self.node.catalog().edit().await?;
            let other = edit.catalog().table_locks().find(|other| conflict(other, &lock)).cloned();
            if other.is_none() {
                edit.put(Entry::TableLock(lock.clone()))?;
            }
            edit.commit().await?;
            match other {
                Some(other) => self.wait_for_lock(&other).await?,
                None => break,
            }
        }
        let tables = covered(&lock, &self.node.catalog().cached());
        ddl::wait_for_writers(&self.node, &tables).await;

        let mut edit = self.node.catalog().edit().await?;
        require_stored(&lock, edit.catalog())?;
        edit.put(Entry::TableLock(Arc::new(TableLock {
            pending: false,
            ..TableLock::clone(&lock)
        })))?;
        let names = covered(&lock, edit.catalog()).iter().map(|table| name_of(table)).collect();
        edit.commit().await?;
        let wait = LockWait::For(self.state.config.table_lock_wait);
        ddl::outlast_writers(&self.node, names, wait, &self.reporter()).await?;
        self.table_lock = Some(held);
        Ok(())
    }

    /// A view stands for the tables beneath it too.
    fn resolve_lock(&self, items: &[LockItem], catalog: &Catalog) -> Result<TableLock> {
        let context = self.context(catalog);
        let (mut read, mut write) = (BTreeSet::new(), BTreeSet::new());
        for item in items {
            let (database, name) = qualify(&item.table, self.state.database.as_deref())?;
            if database.eq_ignore_ascii_case(INFORMATION_SCHEMA) {
                return Err(context.rights().denied_database(&database));
            }
            let names = if item.write { &mut write } else { &mut read };
            match catalog.require_relation(&database, &name)? {
                Relation::Table(table) if table.is_private() => continue,
                Relation::Table(_) => {}
                Relation::View(view) => names.extend(tables_beneath(&view, &context)?),
            }
            names.insert((database, name));
        }
        read.retain(|name| !write.contains(name));
        let (id, connection) = (self.node.env().random(), self.state.connection_id);
        Ok(TableLock { id, connection, pending: true, all: items.is_empty(), read, write })
    }

    /// As in MySQL, this commits if it ends a LOCK TABLES, but not a lock on every table.
    pub(super) async fn unlock_tables(&mut self) -> Result<()> {
        let Some(held) = self.table_lock.take() else { return Ok(()) };
        let committed = if held.lock.all { Ok(()) } else { self.commit().await };
        let released = held.release().await;
        committed.and(released)
    }

    /// A transaction's start ends a LOCK TABLES. Dumps rely on a lock on every table to outlast it.
    pub(super) async fn unlock_named_tables(&mut self) -> Result<()> {
        match &self.table_lock {
            Some(held) if !held.lock.all => self.unlock_tables().await,
            _ => Ok(()),
        }
    }

    pub(super) async fn wait_for_lock(&mut self, lock: &TableLock) -> Result<()> {
        let config = &self.state.config;
        // The holder may be waiting for this session's locks, which no deadlock search would find.
        let holds_any = self.table_lock.is_some() || self.transaction.is_some();
        let patience = config.table_lock_wait;
        let patience = if holds_any { patience.min(config.row_lock_wait) } else { patience };
        self.process.set_progress(format!("Waiting for the table lock of {}", lock.connection));
        let kv = self.node.kv();
        let (mut key, keys) = (kv.begin(), [table_lock_key(lock.id)]);
        let wait = async { key.lock(&keys, LockWait::For(patience)).await.map_err(sql_error) };
        self.kill.guard(None, wait).await?;
        self.process.set_progress("");
        remove(&self.node, lock.id, key).await
    }
}

fn tables_are_locked() -> SqlError {
    let message = "Can't execute the given command because you have active locked tables or an active transaction";
    SqlError::new(ErrorCode::LockOrActiveTransaction, message)
}
