//! SHOW GRANTS and SHOW CREATE USER: the statements that would make an account again.

use copra_compute::Result;

use super::account::Level;
use super::change::cannot;
use super::grant::no_such_grant;
use super::{Account, AccountCommand, AccountName, Privileges, Rights};
use crate::catalog::Catalog;

/// A result of one column.
pub struct Description {
    pub header: String,
    pub lines: Vec<String>,
}

impl AccountCommand {
    /// `None` for a statement that has no rows.
    pub fn describe(&self, rights: Rights, catalog: &Catalog) -> Result<Option<Description>> {
        let (Self::ShowGrants(who) | Self::ShowCreate(who)) = self else { return Ok(None) };
        let name = who.as_ref().unwrap_or(rights.account);
        let account = catalog.account(name);
        let (title, lines) = if matches!(self, Self::ShowGrants(_)) {
            ("Grants", grants(account.ok_or_else(|| no_such_grant(name, &Level::Global))?))
        } else {
            let missing = || cannot("SHOW CREATE USER", std::slice::from_ref(name));
            ("CREATE USER", vec![creation(account.ok_or_else(missing)?, rights)])
        };
        Ok(Some(Description { header: format!("{title} for {}@{}", name.user, name.host), lines }))
    }
}

fn quote(name: &str) -> String {
    format!("`{}`", name.replace('`', "``"))
}

fn quote_account(name: &AccountName) -> String {
    format!("{}@{}", quote(&name.user), quote(&name.host))
}

fn grants(account: &Account) -> Vec<String> {
    let line = |list: String, held: Privileges, on: String| {
        let list = if list.is_empty() { "USAGE".to_owned() } else { list };
        let option =
            if held.contains(Privileges::GRANT_OPTION) { " WITH GRANT OPTION" } else { "" };
        format!("GRANT {list} ON {on} TO {}{option}", quote_account(&account.name))
    };
    let list = |held: Privileges| (held - Privileges::GRANT_OPTION).names().join(", ");
    let list_of = |held: Privileges, all: Privileges| match held | Privileges::GRANT_OPTION == all {
        true => "ALL PRIVILEGES".to_owned(),
        false => list(held),
    };
    let global = account.grants.global;
    let mut lines = vec![line(list(global - Privileges::DYNAMIC), global, "*.*".into())];
    if global.intersects(Privileges::DYNAMIC) {
        lines.push(line((global & Privileges::DYNAMIC).names().join(","), global, "*.*".into()));
    }
    for (database, &held) in &account.grants.databases {
        let on = format!("{}.*", quote(database));
        lines.push(line(list_of(held, Privileges::OF_DATABASE), held, on));
    }
    for (database, tables) in &account.grants.tables {
        for (table, &held) in tables {
            let on = format!("{}.{}", quote(database), quote(table));
            lines.push(line(list_of(held, Privileges::OF_TABLE), held, on));
        }
    }
    lines
}

fn creation(account: &Account, viewer: Rights) -> String {
    // A hash is shown only to those who could replace it.
    let may_alter = viewer.has(Privileges::CREATE_USER) && viewer.require_over(account).is_ok();
    let hash = match &account.password {
        None => String::new(),
        Some(hash) if may_alter => format!(" AS '{}'", hash.to_text()),
        Some(_) => " AS <secret>".to_owned(),
    };
    format!(
        "CREATE USER {} IDENTIFIED WITH '{}'{hash} REQUIRE {} PASSWORD EXPIRE DEFAULT ACCOUNT {} \
         PASSWORD HISTORY DEFAULT PASSWORD REUSE INTERVAL DEFAULT PASSWORD REQUIRE CURRENT DEFAULT",
        quote_account(&account.name),
        account.plugin.name(),
        if account.requires_tls { "SSL" } else { "NONE" },
        if account.locked { "LOCK" } else { "UNLOCK" },
    )
}
