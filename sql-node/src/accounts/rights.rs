//! Who a session is, and what it may do and see under one state of the catalog.

use std::net::IpAddr;

use copra_compute::{ErrorCode, Result, SqlError};
use serde::{Deserialize, Serialize};

use super::account::{Account, AccountId, AccountName, Grants, Level};
use super::{Privileges, pattern};
use crate::catalog::{Catalog, INFORMATION_SCHEMA};

static EVERYTHING: Grants = Grants::global(Privileges::EVERY);
static NOTHING: Grants = Grants::global(Privileges::NONE);

/// A client that has proved who it is. Only a login makes one, and a batch job keeps its own.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Identity {
    /// `None` for the node's own work, which no privilege limits.
    id: Option<AccountId>,
    account: AccountName,
    host: String,
}

impl Identity {
    pub(super) fn of(account: &Account, peer: IpAddr) -> Self {
        Self { id: Some(account.id), account: account.name.clone(), host: host_of(peer) }
    }

    pub(crate) fn node() -> Self {
        let account = AccountName::new("system user", pattern::LOCALHOST);
        Self { id: None, host: account.host.clone(), account }
    }

    pub fn user(&self) -> &str {
        &self.account.user
    }

    /// The client's address, or `localhost`.
    pub fn host(&self) -> &str {
        &self.host
    }

    /// Looked up for each statement, so that a change to the account reaches its open sessions.
    pub(crate) fn rights<'a>(&'a self, catalog: &'a Catalog) -> Rights<'a> {
        let unknown = |grants| Rights { account: &self.account, host: &self.host, grants };
        let Some(id) = self.id else { return unknown(&EVERYTHING) };
        let named = catalog.account(&self.account).filter(|account| account.id == id);
        match named.or_else(|| catalog.accounts().find(|account| account.id == id)) {
            Some(account) => Rights { host: &self.host, ..Rights::of(account) },
            None => unknown(&NOTHING),
        }
    }

    /// A user name is not enough to tell: each of its hosts has other privileges.
    pub(crate) fn is_same_account(&self, other: &Self) -> bool {
        self.id == other.id
    }

    /// Whether this is the session's own account, under its present name.
    pub(crate) fn owns(&self, account: &Account) -> bool {
        self.id == Some(account.id)
    }
}

pub(super) fn host_of(peer: IpAddr) -> String {
    if peer.is_loopback() { pattern::LOCALHOST.to_owned() } else { peer.to_string() }
}

#[derive(Clone, Copy)]
pub struct Rights<'a> {
    pub account: &'a AccountName,
    /// The client's, for messages.
    host: &'a str,
    grants: &'a Grants,
}

fn is_system(database: &str) -> bool {
    database.eq_ignore_ascii_case(INFORMATION_SCHEMA)
}

impl<'a> Rights<'a> {
    pub(crate) fn unrestricted() -> Self {
        static NOBODY: AccountName = AccountName { user: String::new(), host: String::new() };
        Self { account: &NOBODY, host: "", grants: &EVERYTHING }
    }

    pub fn of(account: &'a Account) -> Self {
        Self { account: &account.name, host: &account.name.host, grants: &account.grants }
    }

    /// Whether any one of these is held globally.
    pub fn has(&self, any: Privileges) -> bool {
        self.grants.global.intersects(any)
    }

    /// Everyone may read `information_schema`, which shows each only what they may see.
    pub fn on_database(&self, database: &str) -> Privileges {
        let granted = self.grants.of_database(|pattern| pattern::matches(pattern, database));
        let implied = if is_system(database) { Privileges::SELECT } else { Privileges::NONE };
        (self.grants.global & Privileges::OF_DATABASE) | granted | implied
    }

    pub fn on_table(&self, database: &str, name: &str) -> Privileges {
        // CREATE TABLE ... SELECT fills its table in a private database.
        let database = crate::catalog::public_database(database).unwrap_or(database);
        self.on_database(database) | self.grants.of_table(database, name)
    }

    /// What is held on everything that a grant at `level` would reach.
    pub(super) fn throughout(&self, level: &Level) -> Privileges {
        match level {
            Level::Global => self.grants.global,
            Level::Database(other) => {
                self.grants.global | self.grants.of_database(|own| pattern::covers(own, other))
            }
            Level::Table { database, name } => self.on_table(database, name),
        }
    }

    /// Whether it is listed. That needs less than using it does.
    pub fn sees_database(&self, database: &str) -> bool {
        self.has(Privileges::SHOW_DATABASES) || self.require_use(database).is_ok()
    }

    pub fn sees_table(&self, database: &str, name: &str) -> bool {
        self.on_table(database, name).intersects(Privileges::OF_TABLE - Privileges::GRANT_OPTION)
    }

    pub fn sees_sessions_of(&self, user: &str) -> bool {
        self.account.user == user || self.has(Privileges::PROCESS)
    }

    /// The only user whose sessions it may end, unless it may end anyone's.
    pub fn kills_only(&self) -> Option<&'a str> {
        let kills_any = self.has(Privileges::SUPER | Privileges::CONNECTION_ADMIN);
        (!kills_any).then_some(self.account.user.as_str())
    }

    /// Requires any one of these, globally.
    pub fn require_global(&self, any: Privileges) -> Result<()> {
        if self.has(any) {
            return Ok(());
        }
        let names = any.names().join(" or ");
        let message = format!(
            "Access denied; you need (at least one of) the {names} privilege(s) for this operation"
        );
        Err(SqlError::new(ErrorCode::SpecificAccessDenied, message))
    }

    /// An account that holds SYSTEM_USER can be changed only by another that does.
    pub fn require_over(&self, account: &Account) -> Result<()> {
        match account.grants.global.contains(Privileges::SYSTEM_USER) {
            true => self.require_global(Privileges::SYSTEM_USER),
            false => Ok(()),
        }
    }

    /// Requires some privilege on the database or on one of its tables.
    pub fn require_use(&self, database: &str) -> Result<()> {
        let on_database = self.on_database(database) - Privileges::GRANT_OPTION;
        let allowed = !on_database.is_empty() || self.grants.tables.contains_key(database);
        if allowed { Ok(()) } else { Err(self.denied_database(database)) }
    }

    pub fn require_on_database(&self, all: Privileges, database: &str) -> Result<()> {
        let allowed = self.on_database(database).contains(all);
        if allowed { Ok(()) } else { Err(self.denied_database(database)) }
    }

    pub fn require_on_table(&self, all: Privileges, database: &str, name: &str) -> Result<()> {
        if self.grants.global.contains(all) {
            return Ok(());
        }
        match all - self.on_table(database, name) {
            Privileges::NONE => Ok(()),
            _ if is_system(database) => Err(self.denied_database(database)),
            missing => Err(self.denied_table(&missing.names().join(", "), name)),
        }
    }

    pub fn denied_database(&self, database: &str) -> SqlError {
        let message = format!("Access denied for user {} to database '{database}'", self.account);
        SqlError::new(ErrorCode::DbAccessDenied, message)
    }

    pub fn denied_table(&self, command: &str, table: &str) -> SqlError {
        let (user, host) = (&self.account.user, self.host);
        let message =
            format!("{command} command denied to user '{user}'@'{host}' for table '{table}'");
        SqlError::new(ErrorCode::TableAccessDenied, message)
    }

    pub fn denied_column(&self, column: &str, table: &str) -> SqlError {
        let (user, host) = (&self.account.user, self.host);
        let message = format!(
            "SELECT command denied to user '{user}'@'{host}' for column '{column}' in table '{table}'"
        );
        SqlError::new(ErrorCode::ColumnAccessDenied, message)
    }
}
