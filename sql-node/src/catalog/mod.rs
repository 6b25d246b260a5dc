//! The schemas of the cluster's databases, tables and views.

mod schema;
mod snapshot;
mod statistics;

pub use schema::{
    Check, Column, ColumnDefault, ColumnId, Database, Index, IndexId, IndexState, KeyPart, KeyRole,
    PRIMARY_KEY_NAME, Table, TableId, View, same_name,
};
pub use snapshot::{Catalog, Entry, EntryKey, Relation};
pub use statistics::{ColumnStatistics, Statistics};
