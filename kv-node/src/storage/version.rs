//! What a version is.

use copra_proto::ids::Timestamp;

/// What a version does to its key. The numbers are stored in runs; 3 is reserved for merge
/// operands.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Put = 0,
    Delete = 1,
    /// Leaves the value alone. Reads pass over it; conflict checks see it.
    Lock = 2,
}

impl Kind {
    pub(super) fn from_code(code: u64) -> Option<Self> {
        [Self::Put, Self::Delete, Self::Lock].into_iter().find(|kind| *kind as u64 == code)
    }
}

/// One key of a committed transaction. Only a put has a value.
#[derive(Clone, Copy, Debug)]
pub struct Write<'a> {
    pub key: &'a [u8],
    pub kind: Kind,
    pub value: &'a [u8],
}

/// A version without its key and value.
#[derive(Clone, Copy, Debug)]
pub(super) struct Version {
    pub commit_ts: Timestamp,
    pub start_ts: Timestamp,
    /// Orders a transaction's versions of one key. Only merge operands can make it nonzero.
    pub sequence: u32,
    pub kind: Kind,
}

/// The table and index that a key belongs to: its first eight bytes. Ordered as the keys are.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Keyspace(u64);

impl Keyspace {
    pub fn of(key: &[u8]) -> Self {
        let prefix = key.first_chunk().copied().unwrap_or_else(|| {
            let mut padded = [0; 8];
            padded[..key.len()].copy_from_slice(key);
            padded
        });
        Self(u64::from_be_bytes(prefix))
    }
}
