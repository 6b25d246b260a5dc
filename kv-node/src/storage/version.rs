//! What a version is.

use std::borrow::Cow;

use copra_compute::codec::operand;
use copra_proto::ids::Timestamp;
use copra_proto::metadata::KeyRange;

/// What a version does to its key. The numbers are stored in runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Put = 0,
    Delete = 1,
    /// Leaves the value alone. Reads pass over it; conflict checks see it.
    Lock = 2,
    /// Changes the value by one or more operands of [`copra_compute::codec::operand`].
    Merge = 3,
    /// As [`Self::Lock`], for a shared lock.
    Share = 4,
}

impl Kind {
    pub(super) fn from_code(code: u64) -> Option<Self> {
        let all = [Self::Put, Self::Delete, Self::Lock, Self::Merge, Self::Share];
        all.into_iter().find(|kind| *kind as u64 == code)
    }

    #[inline]
    pub(super) fn is_lock(self) -> bool {
        matches!(self, Self::Lock | Self::Share)
    }

    #[inline]
    pub(super) fn has_value(self) -> bool {
        matches!(self, Self::Put | Self::Merge)
    }
}

/// One key of a committed transaction. Only a put or a merge has a value.
#[derive(Clone, Copy, Debug)]
pub struct Write<'a> {
    pub key: &'a [u8],
    pub kind: Kind,
    pub value: &'a [u8],
}

/// A key, and the kind and value of all that a transaction did to it.
type Combined<'a> = (&'a [u8], Kind, Cow<'a, [u8]>);

/// Sorts the writes, and makes one of those for each key that does what they do in turn.
pub(super) fn one_for_each_key<'a>(writes: &[Write<'a>]) -> Vec<Combined<'a>> {
    let mut sorted = writes.to_vec();
    sorted.sort_by_key(|write| write.key);
    let combine = |writes: &[Write<'a>]| {
        let key = writes[0].key;
        let base = writes.iter().rposition(|write| matches!(write.kind, Kind::Put | Kind::Delete));
        let after_base = writes[base.map_or(0, |base| base + 1)..].iter();
        let mut operands = Cow::Borrowed(&[][..]);
        for write in after_base.filter(|write| write.kind == Kind::Merge) {
            match operands.is_empty() {
                true => operands = Cow::Borrowed(write.value),
                false => operands.to_mut().extend_from_slice(write.value),
            }
        }
        let mut row = Vec::new();
        match base.map(|base| writes[base]) {
            Some(base) if operands.is_empty() => (key, base.kind, Cow::Borrowed(base.value)),
            Some(base) => {
                let stored = (base.kind == Kind::Put).then_some(base.value);
                // Applying cannot fail. A malformed value stays so, for its readers to report.
                let folded = operand::fold(stored, &operands, &mut row);
                (key, Kind::Put, folded.map_or(operands, |()| Cow::Owned(row)))
            }
            None if !operands.is_empty() => (key, Kind::Merge, operands),
            None if writes.iter().any(|w| w.kind == Kind::Lock) => (key, Kind::Lock, operands),
            None => (key, Kind::Share, operands),
        }
    };
    sorted.chunk_by(|a, b| a.key == b.key).map(combine).collect()
}

/// A version without its key and value.
#[derive(Clone, Copy, Debug)]
pub(super) struct Version {
    pub commit_ts: Timestamp,
    pub start_ts: Timestamp,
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

    /// The table's and the index's.
    pub fn ids(self) -> (u32, u32) {
        ((self.0 >> 32) as u32, self.0 as u32)
    }

    pub fn range(self) -> KeyRange {
        KeyRange::prefixed(&self.0.to_be_bytes())
    }
}
