//! The schemas of the cluster's databases, tables and views, and the counters that number things.

mod cache;
mod foreign_key;
mod ids;
mod past;
mod private;
mod schema;
mod snapshot;
mod statistics;
pub(crate) mod store;

pub use cache::{CatalogCache, Edit};
pub use foreign_key::{ForeignKey, Parent, Reference, ReferentialAction};
pub use ids::{IdAllocator, TableCounters};
pub use past::PastTables;
pub use private::{Owner, public_database};
pub use schema::{
    Check, CheckOption, Column, ColumnDefault, ColumnId, Database, Definer, INFORMATION_SCHEMA,
    Index, IndexId, IndexState, Job, KeyPart, KeyRole, PRIMARY_KEY_NAME, ROW_ID_REFERENCE, Table,
    TableId, TableLock, View, quote_name, same_name,
};
pub use snapshot::{Catalog, Entry, EntryKey, Head, Relation};
pub use statistics::{ColumnStatistics, Statistics};
pub use store::{name_lock_key, named_lock_key, table_lock_key, writer_slot_key};
