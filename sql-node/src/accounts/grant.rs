//! GRANT and REVOKE.

use copra_compute::{ErrorCode, Result, SqlError};

use super::account::Level;
use super::change::Change;
use super::syntax::Grant;
use super::{AccountName, Privileges, Rights};
use crate::catalog::INFORMATION_SCHEMA;

impl Grant {
    /// An account can give or take only what it holds itself, with GRANT OPTION.
    pub(super) fn authorize(&self, rights: Rights, database: Option<&str>) -> Result<()> {
        let level = self.level(database)?;
        let missing = (self.privileges | Privileges::GRANT_OPTION) - rights.throughout(&level);
        match &level {
            Level::Database(database) | Level::Table { database, .. }
                if database.eq_ignore_ascii_case(INFORMATION_SCHEMA) =>
            {
                Err(rights.denied_database(database))
            }
            _ if missing.is_empty() => Ok(()),
            Level::Global => {
                let (account, missing) = (rights.account, missing.names().join(", "));
                let message = format!("Access denied for user {account}, which lacks {missing}");
                Err(SqlError::new(ErrorCode::AccessDenied, message))
            }
            Level::Database(database) => Err(rights.denied_database(database)),
            Level::Table { name, .. } => {
                Err(rights.denied_table(&missing.names().join(", "), name))
            }
        }
    }
}

impl Change<'_, '_> {
    pub fn grant(&mut self, grant: &Grant) -> Result<()> {
        let level = grant.level(self.context.database)?;
        if let Level::Table { database, name } = &level
            && !grant.privileges.contains(Privileges::CREATE)
            && self.edit.catalog().relation(database, name).is_none()
        {
            let message = format!("Table '{database}.{name}' doesn't exist");
            return Err(SqlError::new(ErrorCode::NoSuchTable, message));
        }
        for who in &grant.users {
            let mut account = self.find(who)?.ok_or_else(|| {
                let message = "You are not allowed to create a user with GRANT";
                SqlError::new(ErrorCode::CantCreateUserWithGrant, message)
            })?;
            account.grants.set(&level, account.grants.at(&level) | grant.privileges);
            self.put(account)?;
        }
        Ok(())
    }

    pub fn revoke(&mut self, grant: &Grant, if_exists: bool, ignore_unknown: bool) -> Result<()> {
        let level = grant.level(self.context.database)?;
        for who in &grant.users {
            let Some(mut account) = self.find(who)? else {
                if !ignore_unknown {
                    return Err(no_such_grant(&self.name(who), &Level::Global));
                }
                self.missing(who, true);
                continue;
            };
            let held = account.grants.at(&level);
            if level == Level::Global || held.intersects(grant.privileges) {
                account.grants.set(&level, held - grant.privileges);
                self.put(account)?;
                continue;
            }
            let error = no_such_grant(&account.name, &level);
            if !if_exists {
                return Err(error);
            }
            self.context.eval.warn(error.code, error.message);
        }
        Ok(())
    }
}

pub(super) fn no_such_grant(AccountName { user, host }: &AccountName, level: &Level) -> SqlError {
    let message = format!("There is no such grant defined for user '{user}' on host '{host}'");
    match level {
        Level::Table { name, .. } => {
            SqlError::new(ErrorCode::NonexistingTableGrant, format!("{message} on table '{name}'"))
        }
        _ => SqlError::new(ErrorCode::NonexistingGrant, message),
    }
}
