//! Runs the statements that change accounts. Each is one change of the catalog: all or nothing.

use std::sync::Arc;

use copra_compute::{ErrorCode, EvalContext, Result, SqlError};

use super::account::{AccountId, Grants};
use super::password::PasswordHash;
use super::syntax::{NewPassword, Options, UserSpec, Who};
use super::{Account, AccountCommand, AccountName, Identity, Plugin, Privileges, Rights, pattern};
use crate::SqlNode;
use crate::catalog::{Catalog, Edit, Entry, EntryKey};

/// What a statement about accounts needs of its session.
#[derive(Clone, Copy)]
pub struct AccountContext<'a> {
    pub node: &'a SqlNode,
    pub identity: &'a Identity,
    pub database: Option<&'a str>,
    pub eval: &'a EvalContext,
}

/// A [`UserSpec`] with its slow work done, which must not happen while the catalog is locked.
struct Hashed<'a> {
    who: &'a Who,
    password: Option<(Plugin, Option<PasswordHash>)>,
}

impl AccountCommand {
    /// Refuses an account that may not run this.
    pub fn authorize(&self, rights: Rights, database: Option<&str>) -> Result<()> {
        let is_own = |who: &Who| who.as_ref().is_none_or(|name| name == rights.account);
        let sets_own_password = |spec: &UserSpec| {
            let is_clear = matches!(spec.password, Some(NewPassword::Clear(_)));
            is_own(&spec.who) && spec.plugin.is_none() && is_clear
        };
        match self {
            // Only once, since each password costs a slow hash that KILL cannot stop.
            Self::Alter { users, options, .. }
                if *options == Options::default()
                    && matches!(&users[..], [only] if sets_own_password(only)) =>
            {
                Ok(())
            }
            Self::SetPassword(spec) if sets_own_password(spec) => Ok(()),
            Self::ShowGrants(who) | Self::ShowCreate(who) if is_own(who) => Ok(()),
            Self::Create { .. }
            | Self::Alter { .. }
            | Self::Drop { .. }
            | Self::Rename(_)
            | Self::RevokeAll { .. } => rights.require_global(Privileges::CREATE_USER),
            Self::SetPassword(_) | Self::ShowGrants(_) | Self::ShowCreate(_)
                if rights.has(Privileges::CREATE_USER) =>
            {
                Ok(())
            }
            // MySQL keeps accounts in this database, and guards these three by it.
            Self::SetPassword(_) => Err(rights.denied_database("mysql")),
            Self::ShowGrants(_) | Self::ShowCreate(_) => {
                rights.require_on_database(Privileges::SELECT, "mysql")
            }
            Self::Grant(grant) | Self::Revoke { grant, .. } => grant.authorize(rights, database),
            Self::FlushPrivileges => rights.require_global(Privileges::RELOAD),
        }
    }
}

impl AccountContext<'_> {
    pub async fn change(self, command: &AccountCommand) -> Result<()> {
        let specs = match command {
            AccountCommand::Create { users, .. } | AccountCommand::Alter { users, .. } => {
                &users[..]
            }
            AccountCommand::SetPassword(spec) => std::slice::from_ref(spec),
            _ => &[],
        };
        let (catalog, mut users) = (self.node.catalog().latest().await?, Vec::new());
        for spec in specs {
            users.push(self.hash(spec, &catalog).await?);
        }
        let mut edit = self.node.catalog().edit().await?;
        // A statement that drops its own account is still judged by the rights that it began with.
        let before = edit.catalog().clone();
        let rights = self.identity.rights(&before);
        command.authorize(rights, self.database)?;
        Change { context: self, rights, edit: &mut edit, failed: Vec::new() }
            .run(command, users)?;
        edit.commit().await
    }

    async fn hash<'a>(self, spec: &'a UserSpec, catalog: &Catalog) -> Result<Hashed<'a>> {
        let own = self.identity.rights(catalog).account;
        let name = spec.who.as_ref().unwrap_or(own);
        let account = catalog.account(name);
        if let Some(replaced) = spec.replaced.clone() {
            if name != own {
                let message =
                    "Do not specify the current password while changing it for other users.";
                return Err(SqlError::new(ErrorCode::CurrentPasswordNotRequired, message));
            }
            let hash = account.and_then(|account| account.password.clone());
            let check = move || hash.map_or(replaced.0.is_empty(), |hash| hash.matches(&replaced));
            if !self.node.env().blocking(check).await {
                let message = "Incorrect current password. Specify the correct password which has \
                               to be replaced.";
                return Err(SqlError::new(ErrorCode::IncorrectCurrentPassword, message));
            }
        }
        let plugin = spec.plugin.or(account.map(|known| known.plugin)).unwrap_or(Plugin::DEFAULT);
        let hash = match spec.password.clone() {
            None => return Ok(Hashed { who: &spec.who, password: None }),
            Some(NewPassword::Hashed(hash)) => Some(hash),
            Some(NewPassword::Clear(secret)) if secret.0.is_empty() => None,
            Some(NewPassword::Clear(secret)) => {
                Some(self.node.env().blocking(move || PasswordHash::new(plugin, &secret)).await)
            }
        };
        Ok(Hashed { who: &spec.who, password: Some((plugin, hash)) })
    }
}

pub(super) struct Change<'a, 'e> {
    pub context: AccountContext<'a>,
    pub rights: Rights<'a>,
    pub edit: &'a mut Edit<'e>,
    /// One error lists all of these.
    failed: Vec<AccountName>,
}

impl Change<'_, '_> {
    fn run(mut self, command: &AccountCommand, users: Vec<Hashed>) -> Result<()> {
        let operation = match command {
            AccountCommand::Create { if_not_exists, options, .. } => {
                users
                    .into_iter()
                    .try_for_each(|user| self.create(user, *options, *if_not_exists))?;
                "CREATE USER"
            }
            AccountCommand::Alter { if_exists, options, .. } => {
                users.into_iter().try_for_each(|user| self.alter(user, *options, *if_exists))?;
                "ALTER USER"
            }
            AccountCommand::SetPassword(spec) => {
                if self.find(&spec.who)?.is_none() {
                    let message = "Can't find any matching row in the user table";
                    return Err(SqlError::new(ErrorCode::PasswordNoMatch, message));
                }
                let mut users = users.into_iter();
                return users.try_for_each(|user| self.alter(user, Options::default(), false));
            }
            AccountCommand::Drop { if_exists, users } => {
                for who in users {
                    match self.find(who)? {
                        Some(account) => self.edit.remove(EntryKey::Account(account.name))?,
                        None => self.missing(who, *if_exists),
                    }
                }
                "DROP USER"
            }
            AccountCommand::Rename(pairs) => {
                pairs.iter().try_for_each(|(from, to)| self.rename(from, to))?;
                "RENAME USER"
            }
            AccountCommand::Grant(grant) => return self.grant(grant),
            AccountCommand::Revoke { grant, if_exists, ignore_unknown } => {
                return self.revoke(grant, *if_exists, *ignore_unknown);
            }
            AccountCommand::RevokeAll { users, ignore_unknown } => {
                return users.iter().try_for_each(|who| self.revoke_all(who, *ignore_unknown));
            }
            AccountCommand::ShowGrants(_)
            | AccountCommand::ShowCreate(_)
            | AccountCommand::FlushPrivileges => return Ok(()),
        };
        if self.failed.is_empty() { Ok(()) } else { Err(cannot(operation, &self.failed)) }
    }

    fn create(&mut self, user: Hashed, options: Options, if_not_exists: bool) -> Result<()> {
        let name = self.name(user.who);
        if self.edit.catalog().account(&name).is_none() {
            self.check_new(&name)?;
            let account = Account::new(AccountId(self.context.node.env().random()), name);
            return self.configure(account, user, options);
        }
        if if_not_exists {
            let message = format!("Authorization ID {name} already exists.");
            self.context.eval.note(ErrorCode::UserAlreadyExists, message);
        } else {
            self.failed.push(name);
        }
        Ok(())
    }

    fn alter(&mut self, user: Hashed, options: Options, if_exists: bool) -> Result<()> {
        let Some(account) = self.find(user.who)? else {
            self.missing(user.who, if_exists);
            return Ok(());
        };
        self.configure(account, user, options)
    }

    fn configure(&mut self, mut account: Account, user: Hashed, options: Options) -> Result<()> {
        if let Some(password) = user.password {
            (account.plugin, account.password) = password;
        }
        account.requires_tls = options.requires_tls.unwrap_or(account.requires_tls);
        account.locked = options.locked.unwrap_or(account.locked);
        self.put(account)
    }

    fn rename(&mut self, from: &Who, to: &AccountName) -> Result<()> {
        let Some(account) = self.find(from)?.filter(|_| self.edit.catalog().account(to).is_none())
        else {
            self.missing(from, false);
            return Ok(());
        };
        self.check_new(to)?;
        self.edit.remove(EntryKey::Account(account.name.clone()))?;
        self.put(Account { name: to.clone(), ..account })
    }

    fn revoke_all(&mut self, who: &Who, ignore_unknown: bool) -> Result<()> {
        match self.find(who)? {
            Some(account) => self.put(Account { grants: Grants::default(), ..account }),
            None if ignore_unknown => {
                self.missing(who, true);
                Ok(())
            }
            None => {
                let message = "Can't revoke all privileges for one or more of the requested users";
                Err(SqlError::new(ErrorCode::RevokeGrants, message))
            }
        }
    }

    fn check_new(&self, name: &AccountName) -> Result<()> {
        if name.user.is_empty() {
            return Err(SqlError::unsupported("anonymous accounts"));
        }
        if pattern::needs_lookup(&name.host) {
            let message =
                format!("Copra looks up no host names, so no client can log in as {name}");
            self.context.eval.warn(ErrorCode::HostnameWontWork, message);
        }
        Ok(())
    }

    pub fn name(&self, who: &Who) -> AccountName {
        who.as_ref().unwrap_or(self.rights.account).clone()
    }

    /// An account that is about to be changed.
    pub fn find(&self, who: &Who) -> Result<Option<Account>> {
        let Some(account) = self.edit.catalog().account(&self.name(who)) else { return Ok(None) };
        if !self.context.identity.owns(account) {
            // The session's own account was dropped, and this one has taken its name.
            if account.name == *self.rights.account {
                return Ok(None);
            }
            self.rights.require_over(account)?;
        }
        Ok(Some(Account::clone(account)))
    }

    pub fn put(&mut self, account: Account) -> Result<()> {
        self.edit.put(Entry::Account(Arc::new(account)))
    }

    pub fn missing(&mut self, who: &Who, tolerated: bool) {
        let name = self.name(who);
        if tolerated {
            let message = format!("Authorization ID {name} does not exist.");
            self.context.eval.note(ErrorCode::UserDoesNotExist, message);
        } else {
            self.failed.push(name);
        }
    }
}

pub(super) fn cannot(operation: &str, names: &[AccountName]) -> SqlError {
    let names: Vec<_> = names.iter().map(AccountName::to_string).collect();
    let message = format!("Operation {operation} failed for {}", names.join(","));
    SqlError::new(ErrorCode::CannotUser, message)
}
