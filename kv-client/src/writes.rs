//! Reading a transaction's own writes.

use bytes::Bytes;
use copra_proto::kv::Own;
use copra_proto::metadata::KeyRange;

use crate::entry::{Entry, Write};
use crate::key_map::KeyMap;
use crate::{Result, Snapshot};

/// A transaction's own writes as they were at one moment, whatever it writes or spills later.
/// Cheap to take, but the transaction's next change to a keyspace copies the buffered keys of that
/// keyspace unless this has been dropped.
#[derive(Clone, Default)]
pub struct Writes {
    pub(crate) buffered: KeyMap<Entry>,
    pub(crate) spilled: Option<Own>,
}

impl Writes {
    /// The snapshot with the spilled writes on top, for gets, scans and cop tasks. The buffered
    /// writes go on top of that.
    pub fn over(&self, snapshot: &Snapshot) -> Snapshot {
        snapshot.with_own(self.spilled)
    }

    /// Whether a buffered write replaces the stored row.
    pub fn touches(&self, key: &[u8]) -> bool {
        self.write_to(key).is_some()
    }

    /// The buffered put or delete of `key`, if any: `Some(None)` is a delete. A merge needs the
    /// stored row, and is not shown.
    pub fn get(&self, key: &[u8]) -> Option<Option<&Bytes>> {
        match self.write_to(key)? {
            Write::Put(value) => Some(Some(value)),
            Write::Delete => Some(None),
            Write::Merge(_) | Write::PutThenMerge(..) => None,
        }
    }

    /// The keys in `range` that buffered writes touch, in order.
    pub fn range<'a>(&'a self, range: &KeyRange) -> impl Iterator<Item = &'a Bytes> + use<'a> {
        self.buffered.range(range).filter(|(_, entry)| entry.write.is_some()).map(|(key, _)| key)
    }

    /// The values of `keys` in the snapshot with all the writes on top, in the order of `keys`.
    pub async fn read(&self, snapshot: &Snapshot, keys: &[Bytes]) -> Result<Vec<Option<Bytes>>> {
        let needs_stored = |key: &Bytes| self.get(key).is_none();
        let wanted: Vec<_> = keys.iter().filter(|key| needs_stored(key)).cloned().collect();
        let mut stored = self.over(snapshot).get(&wanted).await?.into_iter();
        let value = |key: &Bytes| {
            let stored = if needs_stored(key) { stored.next().flatten() } else { None };
            match self.write_to(key) {
                Some(write) => write.onto(stored.as_ref()),
                None => Ok(stored),
            }
        };
        keys.iter().map(value).collect()
    }

    /// The rows that the buffered writes leave in the ascending `ranges`, in key order. Merges are
    /// folded onto the snapshot's rows.
    pub async fn rows(
        &self,
        snapshot: &Snapshot,
        ranges: &[KeyRange],
    ) -> Result<Vec<(Bytes, Bytes)>> {
        let keys: Vec<_> = ranges.iter().flat_map(|range| self.range(range)).cloned().collect();
        let values = self.read(snapshot, &keys).await?;
        Ok(keys.into_iter().zip(values).filter_map(|(key, value)| Some((key, value?))).collect())
    }

    fn write_to(&self, key: &[u8]) -> Option<&Write> {
        self.buffered.get(key)?.write.as_ref()
    }
}
