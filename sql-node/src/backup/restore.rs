//! Loads a backup where no session can see it, and then shows all of it in one catalog change.
//!
//! Each table is filled as a private table with a new id. So nothing that the cluster remembers of
//! an id applies to it, be that a fence, a dropped range, a counter or a node's cache. And a restore
//! that is cut short leaves only private tables, which are dropped like any whose owner has ended.

use std::collections::BTreeMap;
use std::mem;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use copra_compute::codec::key::{KEYSPACE_BYTES, split_keyspace};
use copra_compute::codec::operand::is_operand;
use copra_compute::{ErrorCode, Result, SqlError};
use copra_proto::metadata::KeyRange;
use copra_proto::sql::backup_part::Part;
use copra_proto::sql::{BackupPair, Restored};

use super::{COORDINATOR, COUNTERS, FORMAT, HISTORY};
use crate::SqlNode;
use crate::accounts::{Identity, Privileges, ROOT};
use crate::catalog::store::{self, BATCH_JOBS, ENTRIES};
use crate::catalog::{Catalog, Entry, EntryKey, IndexId, Relation, Table, TableId};
use crate::ddl::{Ownership, lease_end};
use crate::executor::sql_error;
use crate::node::FIRST_DATABASES;

pub struct Restore<'a> {
    node: &'a SqlNode,
    identity: &'a Identity,
    ownership: Ownership,
    has_started: bool,
    pairs: u64,
    /// All but the tables.
    entries: Vec<Entry>,
    /// By their ids in the backup. They have their new ones, and are private tables, once staged.
    tables: BTreeMap<TableId, Table>,
    is_staged: bool,
    history: Option<Duration>,
    batch_jobs: Vec<(Bytes, Bytes)>,
}

fn malformed(what: &str) -> SqlError {
    SqlError::new(ErrorCode::WrongArguments, format!("This is not a whole backup: {what}"))
}

/// The number that follows a key's keyspace.
fn id_in<const BYTES: usize>(key: &[u8]) -> Result<[u8; BYTES]> {
    let id = key.get(KEYSPACE_BYTES..).and_then(|rest| rest.first_chunk().copied());
    id.ok_or_else(|| malformed("a key is too short"))
}

impl<'a> Restore<'a> {
    pub async fn begin(node: &'a SqlNode, identity: &'a Identity) -> Result<Self> {
        admit(&node.catalog().latest().await?, identity)?;
        Ok(Self {
            node,
            identity,
            ownership: Ownership::new(node),
            has_started: false,
            pairs: 0,
            entries: Vec::new(),
            tables: BTreeMap::new(),
            is_staged: false,
            history: None,
            batch_jobs: Vec::new(),
        })
    }

    /// Gives a result once the last part has taken effect.
    pub async fn take(&mut self, part: Option<Part>) -> Result<Option<Restored>> {
        match (mem::replace(&mut self.has_started, true), part) {
            (false, Some(Part::Start(start))) if start.format == FORMAT => Ok(None),
            (false, Some(Part::Start(start))) => Err(SqlError::new(
                ErrorCode::NotSupportedYet,
                format!("The backup has format {}, and this node reads {FORMAT}", start.format),
            )),
            (true, Some(Part::Pairs(part))) => self.load(part.pairs).await.map(|()| None),
            (true, Some(Part::End(end))) if end.pairs == self.pairs => {
                self.publish().await.map(Some)
            }
            _ => Err(malformed("a part is missing")),
        }
    }

    async fn load(&mut self, pairs: Vec<BackupPair>) -> Result<()> {
        self.pairs += pairs.len() as u64;
        let mut rows: Vec<(Bytes, Bytes)> = Vec::new();
        for BackupPair { key, value } in pairs {
            match split_keyspace(&key).ok_or_else(|| malformed("a key is too short"))? {
                (ENTRIES, _) if !self.is_staged => match store::decode(&value)? {
                    Entry::Relation(Relation::Table(table)) => {
                        self.tables.insert(table.id, Arc::unwrap_or_clone(table));
                    }
                    entry => self.entries.push(entry),
                },
                (COORDINATOR, HISTORY) => {
                    self.history = Some(Duration::from_millis(store::decode(&value)?));
                }
                (BATCH_JOBS, _) => self.batch_jobs.push((key, value)),
                (COORDINATOR, COUNTERS) => {
                    let table = self.new_id(u32::from_be_bytes(id_in(&key)?)).await?;
                    self.node.ids().raise_counters(table, store::decode(&value)?).await?;
                }
                (table, index) => {
                    let id = self.new_id(table).await?.0.to_be_bytes();
                    let key = [&id, &key[id.len()..]].concat().into();
                    if IndexId(index) == IndexId::PRIMARY && is_operand(&value) {
                        // One transaction's operands would be joined into one write.
                        let mut transaction = self.node.kv().begin();
                        transaction.merge(key, value).map_err(sql_error)?;
                        transaction.commit().await.map_err(sql_error)?;
                    } else {
                        rows.push((key, value));
                    }
                }
            }
        }
        if !rows.is_sorted_by(|a, b| a.0 < b.0) {
            return Err(malformed("its keys are out of order"));
        }
        let snapshot = self.node.kv().snapshot().await.map_err(sql_error)?;
        match snapshot.ingest(rows).await.map_err(sql_error)?.is_empty() {
            true => Ok(()),
            false => Err(malformed("it has a key twice")),
        }
    }

    async fn new_id(&mut self, old: u32) -> Result<TableId> {
        self.stage().await?;
        let table = self.tables.get(&TableId(old));
        table.map(|table| table.id).ok_or_else(|| malformed("a key belongs to no table"))
    }

    /// The new ids ascend as the old ones do, so keys keep their order.
    async fn stage(&mut self) -> Result<()> {
        if mem::replace(&mut self.is_staged, true) {
            return Ok(());
        }
        for table in self.tables.values_mut() {
            table.id = self.node.ids().table_id().await?;
        }
        let mut edit = self.node.catalog().edit().await?;
        for table in self.tables.values() {
            edit.put_table(Table {
                database: self.ownership.owner.database(&table.database),
                private_until_ms: Some(lease_end(self.node)),
                ..table.clone()
            })?;
        }
        edit.commit().await
    }

    async fn publish(&mut self) -> Result<Restored> {
        self.stage().await?;
        let (node, kv) = (self.node, self.node.kv());
        let history = self.history.ok_or_else(|| malformed("it has no settings"))?;
        for (key, _) in &self.batch_jobs {
            node.ids().observe_batch_job(u64::from_be_bytes(id_in(key)?)).await?;
        }

        let mut edit = node.catalog().edit().await?;
        let old = edit.catalog().clone();
        admit(&old, self.identity)?;
        let mut replaced: Vec<_> =
            old.variables().keys().cloned().map(EntryKey::Variable).collect();
        replaced.extend(old.accounts().map(|account| EntryKey::Account(account.name.clone())));
        replaced.extend(old.databases().map(|database| EntryKey::Database(database.name.clone())));
        replaced.into_iter().try_for_each(|key| edit.remove(key))?;

        // The backup's timestamps are of another clock, which may have been ahead of this one.
        let loaded = kv.snapshot().await.map_err(sql_error)?;
        for table in self.tables.values() {
            let database = self.ownership.owner.database(&table.database);
            if old.table(&database, &table.name).is_none_or(|staged| staged.id != table.id) {
                let message = "The restore was out of touch for too long; run it again";
                return Err(SqlError::new(ErrorCode::TableDefChanged, message));
            }
            edit.remove(EntryKey::Relation { database, name: table.name.clone() })?;
            let mut table = table.clone();
            for index in table.indexes.iter_mut().chain([&mut table.primary_key]) {
                index.complete_since = loaded.ts().0;
            }
            edit.put_table(table)?;
        }
        for entry in mem::take(&mut self.entries) {
            match entry {
                Entry::Statistics(table, statistics) => {
                    let Some(table) = self.tables.get(&table) else { continue };
                    edit.put(Entry::Statistics(table.id, statistics))?;
                }
                entry => edit.put(entry)?,
            }
        }
        // Any jobs that are here worked on tables that have been dropped.
        let jobs = KeyRange::prefixed(&BATCH_JOBS.to_be_bytes());
        for (key, _) in loaded.scan(jobs, usize::MAX).await.map_err(sql_error)? {
            edit.transaction().delete(key).map_err(sql_error)?;
        }
        for (key, value) in mem::take(&mut self.batch_jobs) {
            edit.transaction().put(key, value).map_err(sql_error)?;
        }
        kv.set_history(history).await.map_err(sql_error)?;
        let accounts = edit.catalog().accounts().count() as u64;
        edit.commit().await?;
        Ok(Restored { tables: self.tables.len() as u64, accounts })
    }
}

/// Only an account that may do anything can replace all accounts, and only where nothing is lost.
fn admit(catalog: &Catalog, identity: &Identity) -> Result<()> {
    for (privilege, _) in Privileges::NAMED {
        identity.rights(catalog).require_global(*privilege)?;
    }
    let relation = catalog.relations().next().map(Relation::full_name);
    let database =
        catalog.databases().find(|database| !FIRST_DATABASES.contains(&database.name.as_str()));
    let account =
        catalog.accounts().find(|account| account.name.user != ROOT && !identity.owns(account));
    let found = match (relation, database, account) {
        (Some((database, name)), ..) => format!("'{database}.{name}'"),
        (_, Some(database), _) => format!("the database '{}'", database.name),
        (.., Some(account)) => format!("the account {}", account.name),
        (None, None, None) => return Ok(()),
    };
    let message = format!("A backup is restored only into an empty cluster, and this has {found}");
    Err(SqlError::new(ErrorCode::TableExists, message))
}
