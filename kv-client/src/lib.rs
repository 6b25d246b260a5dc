//! Copra's KV client: routing, transactions and cop task dispatch.
//!
//! This is all that a SQL node sees of the cluster. Splits, leader changes and the locks of dead
//! clients are dealt with here, so a caller meets only the errors of [`KvError`].

mod admin;
mod buffer;
mod client;
mod commit;
mod coordinator;
mod cop;
mod error;
mod leases;
mod retry;
mod router;
mod routes;
mod snapshot;
mod transaction;
mod waiting;

pub use admin::RegionInfo;
pub use buffer::{MAX_KEY_BYTES, MAX_TRANSACTION_BYTES, MAX_VALUE_BYTES, Savepoint, Writes};
pub use client::KvClient;
pub use coordinator::{CoordinatorClient, Now};
pub use cop::{CopRequest, CopStats, CopStream};
pub use error::{KvError, Result};
pub use snapshot::Snapshot;
pub use transaction::{LockedRow, Transaction};
pub use waiting::LockWait;
