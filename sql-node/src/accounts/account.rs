//! An account, as the catalog stores it.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};

use super::password::{PasswordHash, Plugin};
use super::{Privileges, pattern};

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct AccountName {
    pub user: String,
    /// A pattern for the client's address, in lower case.
    pub host: String,
}

impl AccountName {
    pub fn new(user: &str, host: &str) -> Self {
        Self { user: user.to_owned(), host: host.to_lowercase() }
    }
}

/// As error messages show it.
impl fmt::Display for AccountName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "'{}'@'{}'", self.user, self.host)
    }
}

/// Survives a rename. An account that is dropped and made again has another, so the sessions of
/// the old one gain nothing from it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct AccountId(pub u64);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Account {
    pub id: AccountId,
    pub name: AccountName,
    pub plugin: Plugin,
    /// `None` for the empty password.
    pub password: Option<PasswordHash>,
    pub requires_tls: bool,
    pub locked: bool,
    pub grants: Grants,
}

impl Account {
    pub fn new(id: AccountId, name: AccountName) -> Self {
        let (plugin, grants) = (Plugin::DEFAULT, Grants::default());
        Self { id, name, plugin, password: None, requires_tls: false, locked: false, grants }
    }
}

/// What a grant is on. A grant outlives its object, and applies to the next one of that name.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Level {
    Global,
    /// A pattern of names.
    Database(String),
    Table {
        database: String,
        name: String,
    },
}

impl Level {
    /// The privileges that can be granted here.
    pub fn grantable(&self) -> Privileges {
        match self {
            Level::Global => Privileges::EVERY,
            Level::Database(_) => Privileges::OF_DATABASE,
            Level::Table { .. } => Privileges::OF_TABLE,
        }
    }
}

/// No map holds an empty set or an empty map.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Grants {
    pub global: Privileges,
    pub databases: BTreeMap<String, Privileges>,
    /// By database, and then by table.
    pub tables: BTreeMap<String, BTreeMap<String, Privileges>>,
}

impl Grants {
    pub const fn global(global: Privileges) -> Self {
        Self { global, databases: BTreeMap::new(), tables: BTreeMap::new() }
    }

    /// What was granted at exactly this level.
    pub fn at(&self, level: &Level) -> Privileges {
        match level {
            Level::Global => self.global,
            Level::Database(pattern) => self.databases.get(pattern).copied().unwrap_or_default(),
            Level::Table { database, name } => self.of_table(database, name),
        }
    }

    pub fn set(&mut self, level: &Level, privileges: Privileges) {
        let set = |map: &mut BTreeMap<String, Privileges>, key: &str| match privileges.is_empty() {
            true => map.remove(key),
            false => map.insert(key.to_owned(), privileges),
        };
        match level {
            Level::Global => self.global = privileges,
            Level::Database(pattern) => _ = set(&mut self.databases, pattern),
            Level::Table { database, name } => {
                set(self.tables.entry(database.clone()).or_default(), name);
                self.tables.retain(|_, tables| !tables.is_empty());
            }
        }
    }

    pub(super) fn of_table(&self, database: &str, name: &str) -> Privileges {
        self.tables.get(database).and_then(|tables| tables.get(name)).copied().unwrap_or_default()
    }

    /// As in MySQL, only the narrowest of the patterns that `apply` counts.
    pub(super) fn of_database(&self, apply: impl Fn(&str) -> bool) -> Privileges {
        let applying = self.databases.iter().filter(|(pattern, _)| apply(pattern));
        let narrowest = applying.max_by_key(|(pattern, _)| pattern::rank(pattern));
        narrowest.map_or(Privileges::NONE, |(_, privileges)| *privileges)
    }
}
