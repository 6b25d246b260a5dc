//! Small durable metadata: callers keep the live copy in memory and write through in batches.

mod mirrored;

use std::collections::BTreeMap;
use std::io;

use bytes::Bytes;
use parking_lot::Mutex;

pub use self::mirrored::SledMeta;

/// Changes that take effect together, in order.
#[derive(Clone, Debug, Default)]
pub struct MetaBatch {
    changes: Vec<(Vec<u8>, Option<Bytes>)>,
}

impl MetaBatch {
    pub fn put(&mut self, key: impl Into<Vec<u8>>, value: impl Into<Bytes>) {
        self.changes.push((key.into(), Some(value.into())));
    }

    pub fn delete(&mut self, key: impl Into<Vec<u8>>) {
        self.changes.push((key.into(), None));
    }

    pub fn is_empty(&self) -> bool {
        self.changes.is_empty()
    }

    pub fn len(&self) -> usize {
        self.changes.len()
    }
}

/// A durable ordered map. Both methods block: call them through `Env::blocking`.
pub trait MetaStore: Send + Sync + 'static {
    /// Every pair whose key starts with `prefix`, in key order.
    fn load(&self, prefix: &[u8]) -> io::Result<Vec<(Vec<u8>, Bytes)>>;

    /// Applies the whole batch or none of it, and returns once it is synced.
    fn write(&self, batch: MetaBatch) -> io::Result<()>;
}

/// Metadata in memory, for tests. Every write is synced, so a crash loses nothing.
#[derive(Default)]
pub struct MemoryMeta(Mutex<BTreeMap<Vec<u8>, Bytes>>);

impl MetaStore for MemoryMeta {
    fn load(&self, prefix: &[u8]) -> io::Result<Vec<(Vec<u8>, Bytes)>> {
        let pairs = self.0.lock();
        let matching =
            pairs.range(prefix.to_vec()..).take_while(|(key, _)| key.starts_with(prefix));
        Ok(matching.map(|(key, value)| (key.clone(), value.clone())).collect())
    }

    fn write(&self, batch: MetaBatch) -> io::Result<()> {
        let mut pairs = self.0.lock();
        for (key, value) in batch.changes {
            match value {
                Some(value) => pairs.insert(key, value),
                None => pairs.remove(&key),
            };
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn check(store: &dyn MetaStore) {
        let mut batch = MetaBatch::default();
        for key in ["a/2", "a/1", "a/3", "b/1"] {
            batch.put(key, "old");
        }
        batch.delete("a/3");
        batch.put("a/2", "new");
        store.write(batch).unwrap();
        let expected =
            [(b"a/1".to_vec(), Bytes::from("old")), (b"a/2".to_vec(), Bytes::from("new"))];
        assert_eq!(store.load(b"a/").unwrap(), expected);
    }

    #[test]
    fn both_stores_apply_a_batch_in_order_and_load_by_prefix() {
        check(&MemoryMeta::default());
        let directory = tempfile::tempdir().unwrap();
        check(&SledMeta::open(directory.path()).unwrap());
    }
}
