//! One immutable state of the catalog.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, Hash};
use std::sync::Arc;

use copra_compute::{ErrorCode, Result, SqlError, Value};
use serde::{Deserialize, Serialize};

use super::{Database, Owner, Statistics, Table, TableId, TableLock, View, public_database};
use crate::accounts::{Account, AccountName};

/// A change copies the list of buckets and one bucket, however many tables there are.
const BUCKETS: usize = 1024;

/// Names one stored entry. Tables and views share their names.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum EntryKey {
    Database(String),
    Relation { database: String, name: String },
    Statistics(TableId),
    Variable(String),
    Account(AccountName),
    TableLock(u64),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Entry {
    Database(Arc<Database>),
    Relation(Relation),
    Statistics(TableId, Arc<Statistics>),
    /// A system variable that SET GLOBAL has changed.
    Variable(String, Value),
    Account(Arc<Account>),
    TableLock(Arc<TableLock>),
}

/// What a name in a FROM clause stands for.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Relation {
    Table(Arc<Table>),
    View(Arc<View>),
}

impl Entry {
    pub fn key(&self) -> EntryKey {
        match self {
            Self::Database(database) => EntryKey::Database(database.name.clone()),
            Self::Relation(relation) => relation.key(),
            Self::Statistics(table, _) => EntryKey::Statistics(*table),
            Self::Account(account) => EntryKey::Account(account.name.clone()),
            Self::Variable(name, _) => EntryKey::Variable(name.clone()),
            Self::TableLock(lock) => EntryKey::TableLock(lock.id),
        }
    }
}

impl Relation {
    /// The database's name and its own.
    pub fn full_name(&self) -> (&str, &str) {
        match self {
            Self::Table(table) => (&table.database, &table.name),
            Self::View(view) => (&view.database, &view.name),
        }
    }

    pub fn key(&self) -> EntryKey {
        let (database, name) = self.full_name();
        EntryKey::Relation { database: database.into(), name: name.into() }
    }

    pub fn as_table(&self) -> Option<&Arc<Table>> {
        match self {
            Self::Table(table) => Some(table),
            Self::View(_) => None,
        }
    }
}

/// Identifies a state of the catalog. Both numbers grow with every change.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Head {
    /// How many changes have been made.
    pub sequence: u64,
    /// A timestamp from just before the last change committed. This is what gets published.
    pub version: u64,
}

/// The databases, tables, views and statistics after some number of changes. Cloning is cheap.
#[derive(Clone, Default)]
pub struct Catalog {
    contents: Arc<Contents>,
    /// Whose private tables hide the others of their names.
    viewer: Option<Owner>,
}

#[derive(Clone, Default)]
struct Contents {
    head: Head,
    databases: Arc<BTreeMap<String, Arc<Database>>>,
    relations: Buckets<Relation>,
    /// By private database and name. They are in no list but [`Catalog::private_tables`].
    private: BTreeMap<(String, String), Arc<Table>>,
    /// Each table with a foreign key, in the bucket of the name that the key refers to.
    children: Buckets<Arc<Table>>,
    statistics: Buckets<(TableId, Arc<Statistics>)>,
    variables: BTreeMap<String, Value>,
    accounts: Arc<BTreeMap<AccountName, Arc<Account>>>,
    table_locks: BTreeMap<u64, Arc<TableLock>>,
}

impl Catalog {
    pub fn head(&self) -> Head {
        self.contents.head
    }

    pub fn database(&self, name: &str) -> Option<&Arc<Database>> {
        self.contents.databases.get(name)
    }

    /// Like [`Catalog::database`], with error 1049 for a name that is not there.
    pub fn require_database(&self, name: &str) -> Result<&Arc<Database>> {
        self.database(name)
            .ok_or_else(|| SqlError::new(ErrorCode::BadDb, format!("Unknown database '{name}'")))
    }

    /// In order of name.
    pub fn databases(&self) -> impl Iterator<Item = &Arc<Database>> {
        self.contents.databases.values()
    }

    /// The catalog as a session with temporary tables sees it.
    pub fn seen_by(&self, viewer: Option<Owner>) -> Self {
        Self { contents: self.contents.clone(), viewer }
    }

    pub fn relation(&self, database: &str, name: &str) -> Option<Relation> {
        let own = self.viewer.and_then(|owner| self.private_table(&owner.database(database), name));
        match own {
            Some(table) => {
                let shown = Table { database: database.into(), ..Table::clone(table) };
                Some(Relation::Table(Arc::new(shown)))
            }
            None => self.stored_relation(database, name),
        }
    }

    pub fn private_tables(&self) -> impl Iterator<Item = &Arc<Table>> {
        self.contents.private.values()
    }

    fn private_table(&self, database: &str, name: &str) -> Option<&Arc<Table>> {
        self.contents.private.get(&(database.into(), name.into()))
    }

    /// What the name means to every session, whatever temporary tables it has.
    pub fn stored_relation(&self, database: &str, name: &str) -> Option<Relation> {
        if public_database(database).is_some() {
            return self.private_table(database, name).cloned().map(Relation::Table);
        }
        let bucket = self.contents.relations.get((database, name));
        bucket.iter().find(|relation| relation.full_name() == (database, name)).cloned()
    }

    /// Like [`Catalog::relation`], with MySQL's error for a name that is not there.
    pub fn require_relation(&self, database: &str, name: &str) -> Result<Relation> {
        self.relation(database, name).ok_or_else(|| {
            let no_table = || {
                SqlError::new(
                    ErrorCode::NoSuchTable,
                    format!("Table '{database}.{name}' doesn't exist"),
                )
            };
            self.require_database(database).err().unwrap_or_else(no_table)
        })
    }

    /// Like [`Catalog::require_relation`], and a view is an error too.
    pub fn require_table(&self, database: &str, name: &str) -> Result<Arc<Table>> {
        let not_a_table = || {
            SqlError::new(ErrorCode::WrongObject, format!("'{database}.{name}' is not BASE TABLE"))
        };
        self.require_relation(database, name)?.as_table().cloned().ok_or_else(not_a_table)
    }

    pub fn table(&self, database: &str, name: &str) -> Option<Arc<Table>> {
        self.relation(database, name)?.as_table().cloned()
    }

    /// The tables and views of every database, in no order.
    pub fn relations(&self) -> impl Iterator<Item = &Relation> {
        self.contents.relations.0.iter().flat_map(|bucket| bucket.iter())
    }

    /// A database's tables and views, in order of name.
    pub fn relations_in(&self, database: &str) -> Vec<&Relation> {
        let mut found: Vec<_> =
            self.relations().filter(|relation| relation.full_name().0 == database).collect();
        found.sort_by(|a, b| a.full_name().cmp(&b.full_name()));
        found
    }

    /// The tables that have a foreign key to this name, in order of id.
    pub fn children(&self, database: &str, name: &str) -> Vec<&Arc<Table>> {
        let bucket = self.contents.children.get((database, name)).iter();
        let mut children: Vec<_> = bucket
            .filter(|child| child.foreign_keys.iter().any(|key| key.parent() == (database, name)))
            .collect();
        children.sort_by_key(|child| child.id);
        children.dedup_by_key(|child| child.id);
        children
    }

    pub fn statistics(&self, table: TableId) -> Option<Arc<Statistics>> {
        let bucket = self.contents.statistics.get(table);
        bucket.iter().find(|(id, _)| *id == table).map(|(_, statistics)| statistics.clone())
    }

    /// The system variables that SET GLOBAL has changed.
    pub fn variables(&self) -> &BTreeMap<String, Value> {
        &self.contents.variables
    }

    pub fn table_locks(&self) -> impl Iterator<Item = &Arc<TableLock>> {
        self.contents.table_locks.values()
    }

    pub fn account(&self, name: &AccountName) -> Option<&Arc<Account>> {
        self.contents.accounts.get(name)
    }

    /// In order of name.
    pub fn accounts(&self) -> impl Iterator<Item = &Arc<Account>> {
        self.contents.accounts.values()
    }

    /// Adds an entry, or replaces the one with its key.
    pub fn insert(&mut self, entry: Entry) {
        self.remove(&entry.key());
        let contents = Arc::make_mut(&mut self.contents);
        match entry {
            Entry::Database(database) => {
                Arc::make_mut(&mut contents.databases).insert(database.name.clone(), database);
            }
            Entry::Relation(Relation::Table(table)) if table.is_private() => {
                contents.private.insert((table.database.clone(), table.name.clone()), table);
            }
            Entry::Relation(relation) => {
                if let Relation::Table(table) = &relation {
                    for key in &table.foreign_keys {
                        contents.children.get_mut(key.parent()).push(table.clone());
                    }
                }
                contents.relations.get_mut(relation.full_name()).push(relation.clone())
            }
            Entry::Statistics(table, statistics) => {
                contents.statistics.get_mut(table).push((table, statistics))
            }
            Entry::Account(account) => {
                Arc::make_mut(&mut contents.accounts).insert(account.name.clone(), account);
            }
            Entry::Variable(name, value) => drop(contents.variables.insert(name, value)),
            Entry::TableLock(lock) => drop(contents.table_locks.insert(lock.id, lock)),
        }
    }

    pub fn remove(&mut self, key: &EntryKey) {
        let table = match key {
            EntryKey::Relation { database, name } => self.table(database, name),
            _ => None,
        };
        let contents = Arc::make_mut(&mut self.contents);
        if let Some(table) = table {
            for key in &table.foreign_keys {
                contents.children.get_mut(key.parent()).retain(|child| !Arc::ptr_eq(child, &table));
            }
        }
        match key {
            EntryKey::Database(name) => drop(Arc::make_mut(&mut contents.databases).remove(name)),
            EntryKey::Relation { database, name } if public_database(database).is_some() => {
                contents.private.remove(&(database.clone(), name.clone()));
            }
            EntryKey::Relation { database, name } => {
                let full_name = (database.as_str(), name.as_str());
                contents
                    .relations
                    .get_mut(full_name)
                    .retain(|relation| relation.full_name() != full_name);
            }
            EntryKey::Statistics(table) => {
                contents.statistics.get_mut(table).retain(|(id, _)| id != table)
            }
            EntryKey::Account(name) => drop(Arc::make_mut(&mut contents.accounts).remove(name)),
            EntryKey::Variable(name) => drop(contents.variables.remove(name)),
            EntryKey::TableLock(id) => drop(contents.table_locks.remove(id)),
        }
    }

    pub fn set_head(&mut self, head: Head) {
        Arc::make_mut(&mut self.contents).head = head;
    }
}

/// A hash table whose copies share the buckets that they have not changed.
#[derive(Clone)]
struct Buckets<T>(Vec<Arc<Vec<T>>>);

impl<T> Default for Buckets<T> {
    fn default() -> Self {
        Self(std::iter::repeat_n(Arc::default(), BUCKETS).collect())
    }
}

impl<T: Clone> Buckets<T> {
    fn position(key: impl Hash) -> usize {
        foldhash::quality::FixedState::default().hash_one(key) as usize % BUCKETS
    }

    fn get(&self, key: impl Hash) -> &[T] {
        &self.0[Self::position(key)]
    }

    fn get_mut(&mut self, key: impl Hash) -> &mut Vec<T> {
        Arc::make_mut(&mut self.0[Self::position(key)])
    }
}
