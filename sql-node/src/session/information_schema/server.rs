//! The tables that describe what Copra has built in.

use copra_compute::Collation;

use super::{NULL, Row, Rows, SystemTable};
use crate::parser;
use crate::session::rowset::row;

/// Clients compare an engine's name to learn whether its tables have transactions.
pub const ENGINE: &str = "InnoDB";
const ENGINE_COMMENT: &str = "Copra's replicated storage, under the name that clients expect";

pub const COLLATIONS: SystemTable = SystemTable {
    name: "COLLATIONS",
    columns: "COLLATION_NAME,CHARACTER_SET_NAME,#ID,IS_DEFAULT,IS_COMPILED,#SORTLEN,PAD_ATTRIBUTE",
    rows: Rows::Computed(|_| Collation::ALL.iter().map(collation).collect()),
};

pub const COLLATION_CHARACTER_SET_APPLICABILITY: SystemTable = SystemTable {
    name: "COLLATION_CHARACTER_SET_APPLICABILITY",
    columns: "COLLATION_NAME,CHARACTER_SET_NAME",
    rows: Rows::Computed(|_| {
        Collation::ALL.iter().map(|collation| row![collation.name(), collation.charset()]).collect()
    }),
};

pub const CHARACTER_SETS: SystemTable = SystemTable {
    name: "CHARACTER_SETS",
    columns: "CHARACTER_SET_NAME,DEFAULT_COLLATE_NAME,DESCRIPTION,#MAXLEN",
    rows: Rows::Computed(|_| {
        Collation::ALL.iter().filter(|found| found.is_default()).map(character_set).collect()
    }),
};

pub const ENGINES: SystemTable = SystemTable {
    name: "ENGINES",
    columns: "ENGINE,SUPPORT,COMMENT,TRANSACTIONS,XA,SAVEPOINTS",
    rows: Rows::Computed(|_| vec![row![ENGINE, "DEFAULT", ENGINE_COMMENT, "YES", "NO", "YES"]]),
};

pub const KEYWORDS: SystemTable = SystemTable {
    name: "KEYWORDS",
    columns: "WORD,#RESERVED",
    rows: Rows::Computed(|_| parser::reserved_words().map(|word| row![word, 1u64]).collect()),
};

pub const PLUGINS: SystemTable = SystemTable {
    name: "PLUGINS",
    columns: "PLUGIN_NAME,PLUGIN_VERSION,PLUGIN_STATUS,PLUGIN_TYPE,PLUGIN_TYPE_VERSION,\
        PLUGIN_LIBRARY,PLUGIN_LIBRARY_VERSION,PLUGIN_AUTHOR,PLUGIN_DESCRIPTION,PLUGIN_LICENSE,\
        LOAD_OPTION",
    rows: Rows::Computed(|_| {
        vec![
            plugin(ENGINE, "STORAGE ENGINE", ENGINE_COMMENT),
            plugin("caching_sha2_password", "AUTHENTICATION", "Logs in with SHA-256"),
            plugin("mysql_native_password", "AUTHENTICATION", "Logs in with SHA-1"),
        ]
    }),
};

fn collation(collation: &Collation) -> Row {
    let default = if collation.is_default() { "Yes" } else { "" };
    let padding = if collation.pads_spaces() { "PAD SPACE" } else { "NO PAD" };
    let id = u64::from(collation.id());
    row![collation.name(), collation.charset(), id, default, "Yes", 0u64, padding]
}

fn character_set(default: &Collation) -> Row {
    let description = match default.charset() {
        "ascii" => "US ASCII",
        "binary" => "Binary pseudo charset",
        "latin1" => "cp1252 West European",
        _ => "UTF-8 Unicode",
    };
    row![default.charset(), default.name(), description, u64::from(default.max_char_bytes())]
}

fn plugin(name: &str, kind: &str, description: &str) -> Row {
    let (version, license) = (env!("CARGO_PKG_VERSION"), env!("CARGO_PKG_LICENSE"));
    row![name, version, "ACTIVE", kind, version, NULL, NULL, "Copra", description, license, "FORCE"]
}
