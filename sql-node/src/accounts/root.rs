//! The account that a new cluster starts with.

use std::sync::Arc;

use copra_compute::Result;

use super::account::{Account, AccountId, AccountName, Grants};
use super::password::PasswordHash;
use super::pattern::LOCALHOST;
use super::{Plugin, Privileges, Secret};
use crate::SqlNode;
use crate::catalog::{Catalog, Entry};

pub const ROOT: &str = "root";

pub fn first_account() -> Entry {
    let account = Account::new(AccountId(0), AccountName::new(ROOT, LOCALHOST));
    Entry::Account(Arc::new(Account { grants: Grants::global(Privileges::EVERY), ..account }))
}

impl SqlNode {
    /// If `root@localhost` has no password, gives it this one and adds `root@%` with the same.
    pub async fn set_first_root_password(&self, password: Secret) -> Result<()> {
        let unprotected = |catalog: &Catalog| {
            let root = catalog.account(&AccountName::new(ROOT, LOCALHOST));
            root.filter(|root| root.password.is_none()).map(|root| Account::clone(root))
        };
        if unprotected(&self.catalog().latest().await?).is_none() {
            return Ok(());
        }
        password.check_length()?;
        let plugin = Plugin::DEFAULT;
        let hash = self.env().blocking(move || PasswordHash::new(plugin, &password)).await;
        let mut edit = self.catalog().edit().await?;
        if let Some(root) = unprotected(edit.catalog()) {
            let local = Account { plugin, password: Some(hash), ..root };
            let (id, name) = (AccountId(self.env().random()), AccountName::new(ROOT, "%"));
            if edit.catalog().account(&name).is_none() {
                edit.put(Entry::Account(Arc::new(Account { id, name, ..local.clone() })))?;
            }
            edit.put(Entry::Account(Arc::new(local)))?;
        }
        edit.commit().await
    }
}
