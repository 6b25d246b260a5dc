//! Copra's KV client: routing, transactions and cop task dispatch.
//!
//! This is all that a SQL node sees of the cluster. Splits, leader changes and the locks of dead
//! clients are dealt with here, so a caller meets only the errors of [`KvError`].

mod admin;
mod buffer;
mod catalog_lease;
mod client;
mod commit;
mod coordinator;
mod cop;
mod entry;
mod error;
mod history;
mod ingest;
mod key_map;
mod leases;
mod locking;
mod reach;
mod retry;
mod router;
mod routes;
mod snapshot;
mod space;
mod spill;
mod transaction;
mod waiting;
mod writes;

pub use admin::RegionInfo;
pub use buffer::{MAX_KEY_BYTES, MAX_VALUE_BYTES, Savepoint};
pub use client::KvClient;
pub use coordinator::{CoordinatorClient, Now};
pub use cop::{CopRequest, CopStats, CopStream};
pub use error::{KvError, Result};
pub use locking::{LockMode, LockedRow};
pub use snapshot::Snapshot;
pub use space::{ReplicaRuns, Unreachable, Vacuum};
pub use spill::DEFAULT_SPILL_BYTES;
pub use transaction::Transaction;
pub use waiting::LockWait;
pub use writes::Writes;
