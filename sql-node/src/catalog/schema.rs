//! What a database, a table and a view are made of.
//!
//! These types are stored, by field name. A field added later needs `#[serde(default)]`, and a
//! change that older nodes must not overlook needs a new format number in `store`.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use copra_compute::codec::key;
use copra_compute::codec::row::ColumnSpec;
use copra_compute::{Collation, DataType, Value};
use copra_proto::metadata::KeyRange;
use serde::{Deserialize, Serialize};

pub use copra_compute::codec::row::ColumnId;

use super::ForeignKey;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct TableId(pub u32);

/// Unique within a table.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct IndexId(pub u32);

impl IndexId {
    /// The keyspace of the rows themselves.
    pub const PRIMARY: Self = Self(0);
}

/// How the node's own statements name a hidden row id. No column can have this name.
pub const ROW_ID_REFERENCE: &str = "\0rowid";
pub const PRIMARY_KEY_NAME: &str = "PRIMARY";
/// The database that describes the others. It is computed, not stored, and its name ignores case.
pub const INFORMATION_SCHEMA: &str = "information_schema";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Database {
    pub name: String,
    /// The default for new tables.
    pub collation: Collation,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Table {
    /// Never reused. TRUNCATE, and an ALTER that rewrites the rows, give the table a new one.
    pub id: TableId,
    /// Grows with every change. Writes carry it, and the KV nodes refuse those of older versions.
    pub version: u64,
    /// A schema change is about to replace this version, so a write would be refused.
    pub retiring: bool,
    /// The keyspaces that the change is copying the rows to.
    pub copying_to: Option<TableId>,
    /// The ALTER TABLE that is under way.
    pub job: Option<Arc<Job>>,
    /// Set for a table that only one session sees, which is dropped unless its node renews this.
    pub private_until_ms: Option<u64>,
    pub database: String,
    pub name: String,
    /// In the order of `SELECT *`, and then the hidden row id if there is one.
    pub columns: Vec<Column>,
    /// The key of the rows themselves, with index id 0. Every table has one. A declared primary
    /// key that holds only a prefix of a column is instead a unique index named `PRIMARY`.
    pub primary_key: Index,
    /// The secondary indexes. A write maintains all of them, whatever their state.
    pub indexes: Vec<Index>,
    pub checks: Vec<Check>,
    /// In order of name.
    pub foreign_keys: Vec<ForeignKey>,
    /// An INSERT merges into the row that has its primary key. Such a table has no other unique
    /// key, and no foreign key.
    pub unique_mode: bool,
    /// In unique mode, an inserted NULL keeps the stored value.
    pub keep_on_null: bool,
    /// VACUUM FULL merges runs up to this size. `None` is as large as the region.
    pub max_runsize_mib: Option<u32>,
    /// The default for new columns.
    pub collation: Collation,
    pub comment: String,
    /// Options such as `ROW_FORMAT`, by name. They are only shown.
    pub storage_options: BTreeMap<String, String>,
    /// When the table was created, in milliseconds since 1970.
    pub created_ms: u64,
    /// The least value that AUTO_INCREMENT generates.
    pub auto_increment_start: u64,
    /// Ids are never reused, so a dropped column's cells can stay in the stored rows.
    pub next_column_id: ColumnId,
    pub next_index_id: u32,
}

/// All that another node needs to finish an ALTER TABLE.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Job {
    /// Identifies the attempt that is running the job.
    pub runner: u64,
    pub target: Table,
    /// The rows are copied to a new id.
    pub copies: bool,
    /// Otherwise a copy's AUTO_INCREMENT goes on from the greatest value in its rows.
    pub keeps_counter: bool,
    /// The names of the target's foreign keys that are new.
    pub added_keys: Vec<String>,
    /// The values of [`Job::VARIABLES`] in the statement's session.
    pub variables: BTreeMap<String, Value>,
}

impl Job {
    /// The system variables that decide a job's outcome.
    pub const VARIABLES: [&str; 3] = ["foreign_key_checks", "sql_mode", "time_zone"];
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Column {
    pub id: ColumnId,
    pub name: String,
    /// Also says whether the column is nullable.
    pub data_type: DataType,
    pub default: ColumnDefault,
    /// The value in rows that were written before the column was added.
    pub original_default: Value,
    pub auto_increment: bool,
    /// `ON UPDATE CURRENT_TIMESTAMP`.
    pub on_update_now: bool,
    /// The row id of a table that declares no primary key. SQL cannot name it.
    pub hidden: bool,
    /// The definition names a character set or collation, so SHOW CREATE TABLE does.
    pub names_collation: bool,
    /// SQL text over the table's columns, whose value every write stores here.
    pub generated: Option<String>,
    /// `STORED` and not `VIRTUAL` was written. It is only shown.
    pub declared_stored: bool,
    pub comment: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum ColumnDefault {
    /// An INSERT must give a value (error 1364), unless the column is AUTO_INCREMENT.
    None,
    /// Already of the column's type. A nullable column with no DEFAULT clause has NULL here.
    Value(Value),
    CurrentTimestamp,
    /// The text of `DEFAULT (expression)`, which names no column.
    Expression(String),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Index {
    pub id: IndexId,
    pub name: String,
    pub unique: bool,
    pub parts: Vec<KeyPart>,
    pub state: IndexState,
    /// The index is complete in snapshots from this timestamp on. For the primary key, that is
    /// when the table was last truncated or rewritten.
    pub complete_since: u64,
    /// Made for a foreign key, and dropped if another index comes to serve as well.
    pub implicit: bool,
    /// `USING BTREE` was written. It is only shown.
    pub names_btree: bool,
    /// Maintained and enforced, but not used by queries.
    pub invisible: bool,
    pub comment: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct KeyPart {
    /// A position in [`Table::columns`].
    pub column: usize,
    /// Only this many leading characters are in the key. Never set in a primary key.
    pub prefix: Option<u32>,
    pub descending: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum IndexState {
    /// Being built: writes maintain it and reads must not use it.
    WriteOnly,
    Public,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Check {
    pub name: String,
    /// SQL text over the table's columns. A row is refused if it is false, not if it is NULL.
    pub condition: String,
    pub enforced: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct View {
    pub database: String,
    pub name: String,
    /// A name for each column of the query.
    pub columns: Vec<String>,
    /// The SQL text of the query.
    pub query: String,
    /// The same without the name of the view's database, if it reads no other.
    pub short_query: Option<String>,
    /// The query does not give the columns their names.
    pub lists_columns: bool,
    /// The database of the query's unqualified table names.
    pub default_database: Option<String>,
    pub definer: Definer,
    /// `SQL SECURITY INVOKER`: the query runs with its reader's privileges, not its definer's.
    pub invoker_rights: bool,
    /// `UNDEFINED`, `MERGE` or `TEMPTABLE`. It is only shown.
    pub algorithm: String,
    pub check_option: Option<CheckOption>,
}

/// `WITH ... CHECK OPTION`: a row written through the view must be one that it shows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum CheckOption {
    Local,
    Cascaded,
}

impl CheckOption {
    pub fn name(self) -> &'static str {
        match self {
            Self::Local => "LOCAL",
            Self::Cascaded => "CASCADED",
        }
    }
}

/// The account that a view was created for. It need not exist.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Definer {
    pub user: String,
    pub host: String,
}

/// What one session's LOCK TABLES holds. Tables are named by database and name.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TableLock {
    pub id: u64,
    pub connection: u32,
    /// It is still waiting for open transactions, which may go on.
    pub pending: bool,
    /// A read lock on every table.
    pub all: bool,
    pub read: BTreeSet<(String, String)>,
    pub write: BTreeSet<(String, String)>,
}

pub fn quote_name(name: &str) -> String {
    format!("`{}`", name.replace('`', "``"))
}

/// Whether two names of columns, indexes or savepoints are the same. Databases and tables are
/// matched exactly instead.
pub fn same_name(a: &str, b: &str) -> bool {
    if a.is_ascii() && b.is_ascii() {
        a.eq_ignore_ascii_case(b)
    } else {
        a.to_lowercase() == b.to_lowercase()
    }
}

impl Column {
    /// A column with no attributes.
    pub fn new(id: ColumnId, name: String, data_type: DataType) -> Self {
        Self {
            id,
            name,
            default: if data_type.nullable {
                ColumnDefault::Value(Value::Null)
            } else {
                ColumnDefault::None
            },
            data_type,
            original_default: Value::Null,
            auto_increment: false,
            on_update_now: false,
            hidden: false,
            names_collation: false,
            generated: None,
            declared_stored: false,
            comment: String::new(),
        }
    }

    /// How to read the column from a stored row.
    pub fn spec(&self) -> ColumnSpec {
        ColumnSpec {
            id: self.id,
            ty: self.data_type.clone(),
            default: self.original_default.clone(),
        }
    }
}

impl Index {
    /// Whether users know it as the primary key.
    pub fn is_primary(&self) -> bool {
        self.name == PRIMARY_KEY_NAME
    }

    pub fn new(id: IndexId, name: String, unique: bool, parts: Vec<KeyPart>) -> Self {
        Self {
            id,
            name,
            unique,
            parts,
            state: IndexState::Public,
            complete_since: 0,
            implicit: false,
            names_btree: false,
            invisible: false,
            comment: String::new(),
        }
    }
}

impl Table {
    /// A table with no id, columns or keys yet.
    pub fn blank(database: String, name: String, collation: Collation) -> Self {
        Self {
            id: TableId(0),
            version: 1,
            retiring: false,
            copying_to: None,
            job: None,
            private_until_ms: None,
            database,
            name,
            columns: Vec::new(),
            primary_key: Index::new(IndexId::PRIMARY, PRIMARY_KEY_NAME.into(), true, Vec::new()),
            indexes: Vec::new(),
            checks: Vec::new(),
            foreign_keys: Vec::new(),
            unique_mode: false,
            keep_on_null: false,
            max_runsize_mib: None,
            collation,
            comment: String::new(),
            storage_options: BTreeMap::new(),
            created_ms: 0,
            auto_increment_start: 1,
            next_column_id: 1,
            next_index_id: 1,
        }
    }

    /// The prefix of every key of an index, or of the rows.
    pub fn keyspace(&self, index: IndexId) -> [u8; key::KEYSPACE_BYTES] {
        key::keyspace(self.id.0, index.0)
    }

    /// Every key of the rows and of all indexes.
    pub fn key_range(&self) -> KeyRange {
        KeyRange::prefixed(&self.id.0.to_be_bytes())
    }

    /// Whether a schema change is under way, or was when its node died.
    pub fn is_changing(&self) -> bool {
        self.retiring || self.job.is_some() || self.built_indexes().count() < self.indexes.len()
    }

    /// A temporary table, or one that CREATE TABLE ... SELECT is still filling.
    pub fn is_private(&self) -> bool {
        self.private_until_ms.is_some()
    }

    /// The columns that SQL can name: a prefix of [`Table::columns`].
    pub fn visible_columns(&self) -> &[Column] {
        &self.columns[..self.row_id_column().unwrap_or(self.columns.len())]
    }

    /// The position of the hidden row id, in a table that declares no primary key.
    pub fn row_id_column(&self) -> Option<usize> {
        self.columns.last().filter(|column| column.hidden).map(|_| self.columns.len() - 1)
    }

    pub fn auto_increment_column(&self) -> Option<usize> {
        self.columns.iter().position(|column| column.auto_increment)
    }

    pub fn column_position(&self, name: &str) -> Option<usize> {
        self.visible_columns().iter().position(|column| same_name(&column.name, name))
    }

    /// The secondary indexes that a query may read.
    pub fn readable_indexes(&self) -> impl Iterator<Item = &Index> {
        self.built_indexes().filter(|index| !index.invisible)
    }

    /// The secondary indexes that have an entry for every row.
    pub fn built_indexes(&self) -> impl Iterator<Item = &Index> {
        self.indexes.iter().filter(|index| index.state == IndexState::Public)
    }

    /// The keys that users see: the primary key if one was declared, then the built indexes.
    pub fn declared_keys(&self) -> impl Iterator<Item = &Index> {
        self.row_id_column()
            .is_none()
            .then_some(&self.primary_key)
            .into_iter()
            .chain(self.built_indexes())
    }

    /// The strongest part that a column plays in a key.
    pub fn key_role(&self, column: usize) -> KeyRole {
        let holds = |index: &Index| index.parts.iter().any(|part| part.column == column);
        let mut led =
            self.built_indexes().filter(|index| index.parts[0].column == column).peekable();
        if self.declared_keys().any(|index| index.is_primary() && holds(index)) {
            KeyRole::Primary
        } else if led.peek().is_none() {
            KeyRole::None
        } else if led.any(|index| index.unique && index.parts.len() == 1) {
            KeyRole::Unique
        } else {
            KeyRole::Multiple
        }
    }
}

/// The `Key` column of DESCRIBE, and the key flags of a result column.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum KeyRole {
    #[default]
    None,
    /// Part of the primary key.
    Primary,
    /// A unique index by itself.
    Unique,
    /// The first part of another index.
    Multiple,
}
