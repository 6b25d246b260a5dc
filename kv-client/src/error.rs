//! What can go wrong for a caller.

use bytes::Bytes;
use copra_proto::kv::Reason;

pub type Result<T> = std::result::Result<T, KvError>;

/// A failed call. A commit that fails with anything but `OutcomeUnknown` has changed nothing.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum KvError {
    #[error("the key already exists")]
    AlreadyExists { key: Bytes },
    #[error("the wait for a lock timed out")]
    LockWaitTimeout,
    #[error("a lock is held by another transaction")]
    LockNotAvailable,
    /// The transaction must be rolled back.
    #[error("waiting for the lock would deadlock")]
    Deadlock,
    /// A crash or partition let another transaction take this one's lock.
    #[error("the transaction lost a lock and was rolled back")]
    LockLost,
    #[error("the definition of table {table} changed during the transaction")]
    SchemaChanged { table: u32 },
    #[error("the {what} is larger than the limit of {limit} bytes")]
    TooLarge { what: &'static str, limit: usize },
    #[error("the snapshot is older than the history that is kept")]
    SnapshotTooOld,
    #[error("the time is in the future")]
    SnapshotInFuture,
    #[error("the cluster is unavailable: {0}")]
    Unavailable(String),
    #[error("the transaction may or may not have committed: {0}")]
    OutcomeUnknown(String),
    /// A cop task raised the SQL error with this MySQL number.
    #[error("{message}")]
    Coprocessor { code: u32, message: String },
    /// A node refused for good, or could not read its disk.
    #[error("{0}")]
    Failed(String),
}

impl From<Reason> for KvError {
    fn from(reason: Reason) -> Self {
        match reason {
            Reason::AlreadyExists(key) => Self::AlreadyExists { key },
            Reason::LockLost(_) | Reason::RolledBack(_) => Self::LockLost,
            Reason::SchemaChanged(table) => Self::SchemaChanged { table },
            Reason::TooOld(_) => Self::SnapshotTooOld,
            Reason::Blocked(_) => Self::LockNotAvailable,
            Reason::Failed(message) => Self::Failed(message),
            Reason::Busy(message) => Self::Unavailable(message),
            Reason::StaleRegion(_) => Self::Unavailable("the region keeps changing".into()),
            Reason::NotLeader(_) | Reason::Interrupted(_) => Self::Unavailable(
                "a region has no leader; a majority of its replicas may be down".into(),
            ),
        }
    }
}
