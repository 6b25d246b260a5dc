//! The tables that list grants.

use super::{CATALOG, Row, Rows, Source, SystemTable};
use crate::accounts::{Account, Privileges};
use crate::session::rowset::row;
use crate::session::show::definition::yes_or_no;

pub const USER_PRIVILEGES: SystemTable = SystemTable {
    name: "USER_PRIVILEGES",
    columns: "GRANTEE,TABLE_CATALOG,PRIVILEGE_TYPE,IS_GRANTABLE",
    rows: Rows::Computed(|source| list(source, |account| vec![(row![], account.grants.global)])),
};

pub const SCHEMA_PRIVILEGES: SystemTable = SystemTable {
    name: "SCHEMA_PRIVILEGES",
    columns: "GRANTEE,TABLE_CATALOG,=TABLE_SCHEMA,PRIVILEGE_TYPE,IS_GRANTABLE",
    rows: Rows::Computed(|source| {
        list(source, |account| {
            let grants = account.grants.databases.iter();
            grants.map(|(pattern, &held)| (row![&**pattern], held)).collect()
        })
    }),
};

pub const TABLE_PRIVILEGES: SystemTable = SystemTable {
    name: "TABLE_PRIVILEGES",
    columns: "GRANTEE,TABLE_CATALOG,=TABLE_SCHEMA,=TABLE_NAME,PRIVILEGE_TYPE,IS_GRANTABLE",
    rows: Rows::Computed(|source| {
        list(source, |account| {
            let grants = account.grants.tables.iter().flat_map(|(database, tables)| {
                tables.iter().map(move |(name, &held)| (row![&**database, &**name], held))
            });
            grants.collect()
        })
    }),
};

/// `grants` gives the cells that name each object, and what the account holds on it.
fn list(source: &Source, grants: fn(&Account) -> Vec<(Row, Privileges)>) -> Vec<Row> {
    let (rights, mut rows) = (source.context.rights(), Vec::new());
    // MySQL keeps accounts in this database, so who may read it may see every grant.
    let sees_all = rights.on_database("mysql").contains(Privileges::SELECT);
    let accounts = source.context.catalog.accounts();
    for account in accounts.filter(|account| sees_all || account.name == *rights.account) {
        for (object, held) in grants(account) {
            let grantable = yes_or_no(held.contains(Privileges::GRANT_OPTION));
            let names = (held - Privileges::GRANT_OPTION).names();
            for name in if names.is_empty() { vec!["USAGE"] } else { names } {
                let grantee = row![account.name.to_string(), CATALOG];
                rows.push([grantee, object.clone(), row![name, grantable]].concat());
            }
        }
    }
    rows
}
