//! LOCK TABLES, across all SQL nodes.
//!
//! A lock is an entry in the catalog, so every statement learns of it with its timestamp, at no
//! cost while there is none. Taking one has three steps:
//!
//! 1. Lock a key named after the entry. Others wait for the entry by waiting for that key, and the
//!    key comes free by itself if the holder's node dies.
//! 2. Store the entry, unless another conflicts with it. New statements now wait.
//! 3. Fence the tables, as a schema change does, so that no earlier write can still commit.
//!
//! Whoever gets the key and still finds the entry removes it. The holder looks for its entry in
//! each statement, so it is told if that happened to a lock that it was still using.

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
use crate::ddl::syntax::Ddl;
use crate::ddl::{self, qualify};
use crate::executor::{linked_tables, sql_error};
use crate::parser::ast::TableName;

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
        let names = if lock.all {
            let catalog = self.node.catalog().cached();
            let tables = catalog.relations().filter_map(Relation::as_table);
            tables.map(|table| name_of(table)).collect()
        } else {
            lock.read.iter().chain(&lock.write).cloned().collect()
        };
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
        Ok(TableLock { id, connection, all: items.is_empty(), read, write })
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

    /// Checks a statement against the session's lock, and returns any other that it must wait for.
    pub(super) fn check_table_locks(
        &self,
        named: &[Arc<Table>],
        written: impl FnOnce() -> Vec<Arc<Table>>,
    ) -> Result<Option<Arc<TableLock>>> {
        let catalog = self.node.catalog().cached();
        if named.is_empty() || (self.table_lock.is_none() && catalog.table_locks().next().is_none())
        {
            return Ok(None);
        }
        let mut written = written();
        let cascades = |child: &Arc<Table>| {
            let mut keys = child.foreign_keys.iter();
            keys.any(|key| key.on_delete.changes_children() || key.on_update.changes_children())
        };
        written.extend(linked_tables(&written, false, &catalog).into_iter().filter(cascades));
        let is_written = |table: &Table| written.iter().any(|target| target.id == table.id);
        let shared = |table: &&Arc<Table>| !table.is_private();
        let usage = |table: &Arc<Table>| (name_of(table), is_written(table));
        let named_uses: Vec<_> = named.iter().filter(shared).map(usage).collect();
        self.check_own_lock(&catalog, &named_uses)?;

        // A lock waits for the transactions that hold its tables, so those go on.
        let holds = |table: &Table| self.transaction.as_ref().is_some_and(|open| open.holds(table));
        // The node's own reads, such as those of ANALYZE, may be for the lock's holder.
        let is_exempt = |table: &Table| self.state.connection_id == 0 && !is_written(table);
        let uses = named.iter().chain(&written).filter(shared);
        let uses: Vec<_> =
            uses.filter(|table| !holds(table) && !is_exempt(table)).map(usage).collect();
        let Some(other) = self.lock_in_the_way(&catalog, &uses) else { return Ok(None) };
        let locked = other.read.iter().chain(&other.write);
        if locked.filter_map(|(database, name)| catalog.table(database, name)).any(|t| holds(&t)) {
            let message = "Deadlock found when trying to get lock; try restarting transaction";
            return Err(SqlError::new(ErrorCode::LockDeadlock, message));
        }
        Ok(Some(other))
    }

    /// A schema change counts as a write to all that it names.
    pub(super) async fn respect_table_locks(&mut self, ddl: &Ddl) -> Result<()> {
        loop {
            let catalog = self.node.catalog().latest().await?;
            if self.table_lock.is_none() && catalog.table_locks().next().is_none() {
                return Ok(());
            }
            let changed =
                changed_names(ddl, &self.own_view(&catalog), self.state.database.as_deref())?;
            let uses: Vec<_> = changed.into_iter().map(|name| (name, true)).collect();
            self.check_own_lock(&catalog, &uses)?;
            match self.lock_in_the_way(&catalog, &uses) {
                Some(other) => self.wait_for_lock(&other).await?,
                None => return Ok(()),
            }
        }
    }

    /// Each use is of a table, and says whether it writes.
    fn lock_in_the_way(&self, catalog: &Catalog, uses: &[(Name, bool)]) -> Option<Arc<TableLock>> {
        let own = self.table_lock.as_ref().map(|held| held.lock.id);
        let mut others = catalog.table_locks().filter(|lock| Some(lock.id) != own);
        others.find(|lock| uses.iter().any(|(name, write)| excludes(lock, name, *write))).cloned()
    }

    fn check_own_lock(&self, catalog: &Catalog, uses: &[(Name, bool)]) -> Result<()> {
        let Some(HeldLock { lock, .. }) = &self.table_lock else { return Ok(()) };
        if !catalog.table_locks().any(|stored| stored.id == lock.id) {
            let message = "The session's table locks were lost when a node failed; UNLOCK TABLES and start again";
            return Err(SqlError::new(ErrorCode::LockDeadlock, message));
        }
        for (name, write) in uses.iter().filter(|(name, _)| !lock.write.contains(name)) {
            let table = &name.1;
            let (code, message) = match (lock.all, lock.read.contains(name), write) {
                (true, _, false) | (_, true, false) => continue,
                (true, _, true) => (
                    ErrorCode::CantUpdateWithReadLock,
                    "Can't execute the query because you have a conflicting read lock".to_owned(),
                ),
                (_, true, true) => (
                    ErrorCode::TableNotLockedForWrite,
                    format!("Table '{table}' was locked with a READ lock and can't be updated"),
                ),
                (_, false, _) => (
                    ErrorCode::TableNotLocked,
                    format!("Table '{table}' was not locked with LOCK TABLES"),
                ),
            };
            return Err(SqlError::new(code, message));
        }
        Ok(())
    }
}

fn tables_are_locked() -> SqlError {
    let message = "Can't execute the given command because you have active locked tables or an active transaction";
    SqlError::new(ErrorCode::LockOrActiveTransaction, message)
}

fn changed_names(ddl: &Ddl, catalog: &Catalog, current: Option<&str>) -> Result<Vec<Name>> {
    let is_shared = |name: &&TableName| {
        let table = qualify(name, current).ok().and_then(|(db, name)| catalog.table(&db, &name));
        table.is_none_or(|table| !table.is_private())
    };
    let names = match ddl {
        Ddl::CreateDatabase { .. } | Ddl::AlterDatabase { .. } => Vec::new(),
        Ddl::DropTemporaryTables { .. } | Ddl::CreateTableLike { temporary: true, .. } => {
            Vec::new()
        }
        Ddl::CreateTable(create) if create.temporary => Vec::new(),
        Ddl::DropDatabase { name, .. } => {
            let names = catalog.relations_in(name).into_iter().map(Relation::full_name);
            return Ok(names.map(|(database, name)| (database.into(), name.into())).collect());
        }
        Ddl::CreateTable(create) => vec![&create.name],
        Ddl::CreateView(create) => vec![&create.name],
        Ddl::CreateTableLike { name, .. } => vec![name],
        Ddl::Truncate(name) | Ddl::AlterTable { name, .. } => {
            [name].into_iter().filter(is_shared).collect()
        }
        Ddl::DropTables { names, .. } => names.iter().filter(is_shared).collect(),
        Ddl::DropViews { names, .. } => names.iter().collect(),
        Ddl::Rename(pairs) => pairs.iter().map(|(from, _)| from).collect(),
    };
    names.into_iter().map(|name| qualify(name, current)).collect()
}
