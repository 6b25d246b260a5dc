//! One immutable state of the catalog.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, Hash};
use std::sync::Arc;

use copra_compute::{ErrorCode, Result, SqlError};
use copra_proto::ids::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Database, Index, IndexState, Statistics, Table, TableId, View};

/// A change copies the list of buckets and one bucket, however many tables there are.
const BUCKETS: usize = 1024;

/// Names one stored entry. Tables and views share their names.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum EntryKey {
    Database(String),
    Relation { database: String, name: String },
    Statistics(TableId),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Entry {
    Database(Arc<Database>),
    Relation(Relation),
    Statistics(TableId, Arc<Statistics>),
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

/// The databases, tables, views and statistics after some number of changes. Cloning is cheap.
#[derive(Clone)]
pub struct Catalog {
    contents: Arc<Contents>,
    /// The snapshot that queries planned with this catalog read.
    read_ts: Timestamp,
}

#[derive(Clone, Default)]
struct Contents {
    sequence: u64,
    databases: Arc<BTreeMap<String, Arc<Database>>>,
    relations: Buckets<Relation>,
    statistics: Buckets<(TableId, Arc<Statistics>)>,
}

impl Default for Catalog {
    fn default() -> Self {
        Self { contents: Arc::default(), read_ts: Timestamp::MAX }
    }
}

impl Catalog {
    /// How many changes have been made. A plan stays valid while this stays the same.
    pub fn sequence(&self) -> u64 {
        self.contents.sequence
    }

    /// The same catalog for a reader of the snapshot at `read_ts`, from whom the indexes that were
    /// completed later are hidden.
    pub fn as_of(&self, read_ts: Timestamp) -> Self {
        Self { contents: self.contents.clone(), read_ts }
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

    pub fn relation(&self, database: &str, name: &str) -> Option<Relation> {
        let bucket = self.contents.relations.get((database, name));
        let found = bucket.iter().find(|relation| relation.full_name() == (database, name))?;
        let too_new = |index: &Index| index.complete_since > self.read_ts.0;
        match found {
            Relation::Table(table) if table.indexes.iter().any(too_new) => {
                let mut table = Table::clone(table);
                let hidden = table.indexes.iter_mut().filter(|index| too_new(index));
                hidden.for_each(|index| index.state = IndexState::WriteOnly);
                Some(Relation::Table(Arc::new(table)))
            }
            _ => Some(found.clone()),
        }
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

    pub fn table(&self, database: &str, name: &str) -> Option<Arc<Table>> {
        self.relation(database, name)?.as_table().cloned()
    }

    pub fn view(&self, database: &str, name: &str) -> Option<Arc<View>> {
        match self.relation(database, name)? {
            Relation::View(view) => Some(view),
            Relation::Table(_) => None,
        }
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

    pub fn statistics(&self, table: TableId) -> Option<Arc<Statistics>> {
        let bucket = self.contents.statistics.get(table);
        bucket.iter().find(|(id, _)| *id == table).map(|(_, statistics)| statistics.clone())
    }

    /// Adds an entry, or replaces the one with its key.
    pub fn insert(&mut self, entry: Entry) {
        self.remove(&entry.key());
        let contents = Arc::make_mut(&mut self.contents);
        match entry {
            Entry::Database(database) => {
                Arc::make_mut(&mut contents.databases).insert(database.name.clone(), database);
            }
            Entry::Relation(relation) => {
                contents.relations.get_mut(relation.full_name()).push(relation.clone())
            }
            Entry::Statistics(table, statistics) => {
                contents.statistics.get_mut(table).push((table, statistics))
            }
        }
    }

    pub fn remove(&mut self, key: &EntryKey) {
        let contents = Arc::make_mut(&mut self.contents);
        match key {
            EntryKey::Database(name) => drop(Arc::make_mut(&mut contents.databases).remove(name)),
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
        }
    }

    pub fn set_sequence(&mut self, sequence: u64) {
        Arc::make_mut(&mut self.contents).sequence = sequence;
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
