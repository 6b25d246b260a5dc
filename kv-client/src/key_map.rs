//! An ordered map for a transaction's keys, which mostly come in ascending batches.
//!
//! Each keyspace (a table's rows, or one index) has a vector for the keys that arrived in order and
//! a tree for the rest. A batch that is locked and then written in order costs a push and a few
//! comparisons a key. Keys are never removed.

use std::collections::BTreeMap;
use std::ops::Bound;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use bytes::Bytes;
use copra_proto::metadata::KeyRange;

/// A clone shares each keyspace until either side changes it.
#[derive(Clone, Default)]
pub(crate) struct KeyMap<V>(BTreeMap<u64, Arc<Keyspace<V>>>);

#[derive(Default)]
struct Keyspace<V> {
    ascending: Vec<(Bytes, V)>,
    /// All are below the last of `ascending`.
    scattered: BTreeMap<Bytes, V>,
    /// Where in `ascending` the last search ended.
    cursor: AtomicUsize,
}

impl<V: Clone> Clone for Keyspace<V> {
    fn clone(&self) -> Self {
        let (ascending, scattered) = (self.ascending.clone(), self.scattered.clone());
        Self { ascending, scattered, cursor: AtomicUsize::new(0) }
    }
}

/// A key's first eight bytes, ordered as the keys are.
fn keyspace_of(key: &[u8]) -> u64 {
    u64::from_be_bytes(key.first_chunk().copied().unwrap_or_else(|| {
        let mut padded = [0; 8];
        padded[..key.len()].copy_from_slice(key);
        padded
    }))
}

enum Place {
    Ascending(usize),
    Scattered,
    PastTheEnd,
}

impl<V> Keyspace<V> {
    fn place(&self, key: &[u8]) -> Place {
        let next = self.cursor.load(Relaxed) + 1;
        let index = if self.ascending.get(next).is_some_and(|(known, _)| known == key) {
            next
        } else if self.ascending.last().is_none_or(|(last, _)| &last[..] < key) {
            return Place::PastTheEnd;
        } else {
            match self.ascending.binary_search_by(|(known, _)| known[..].cmp(key)) {
                Ok(index) => index,
                Err(_) => return Place::Scattered,
            }
        };
        self.cursor.store(index, Relaxed);
        Place::Ascending(index)
    }

    fn starting_at<'a>(
        &'a self,
        start: &[u8],
    ) -> impl Iterator<Item = (&'a Bytes, &'a V)> + use<'a, V> {
        let first = self.ascending.partition_point(|(key, _)| &key[..] < start);
        let mut ascending = self.ascending[first..].iter().peekable();
        let mut scattered =
            self.scattered.range::<[u8], _>((Bound::Included(start), Bound::Unbounded)).peekable();
        std::iter::from_fn(move || {
            let next: &(Bytes, V) = ascending.peek()?;
            let earlier = scattered.next_if(|(key, _)| **key < next.0);
            earlier.or_else(|| ascending.next().map(|(key, value)| (key, value)))
        })
    }
}

impl<V: Clone + Default> KeyMap<V> {
    pub fn get(&self, key: &[u8]) -> Option<&V> {
        let keyspace = self.0.get(&keyspace_of(key))?;
        match keyspace.place(key) {
            Place::Ascending(index) => Some(&keyspace.ascending[index].1),
            Place::Scattered => keyspace.scattered.get(key),
            Place::PastTheEnd => None,
        }
    }

    /// The key's value, which is the default if the key is new.
    pub fn entry(&mut self, key: Bytes) -> &mut V {
        let keyspace = Arc::make_mut(self.0.entry(keyspace_of(&key)).or_default());
        let index = match keyspace.place(&key) {
            Place::Ascending(index) => index,
            Place::Scattered => return keyspace.scattered.entry(key).or_default(),
            Place::PastTheEnd => {
                keyspace.ascending.push((key, V::default()));
                keyspace.ascending.len() - 1
            }
        };
        &mut keyspace.ascending[index].1
    }

    pub fn range<'a>(
        &'a self,
        range: &KeyRange,
    ) -> impl Iterator<Item = (&'a Bytes, &'a V)> + use<'a, V> {
        let (start, range) = (range.start.clone(), range.clone());
        let keyspaces = self.0.range(keyspace_of(&start)..);
        let entries = keyspaces.flat_map(move |(_, keyspace)| keyspace.starting_at(&start));
        entries.take_while(move |(key, _)| range.ends_after(key))
    }

    pub fn len(&self) -> usize {
        self.0.values().map(|keyspace| keyspace.ascending.len() + keyspace.scattered.len()).sum()
    }

    /// Hands over the entries in key order.
    pub fn drain(self, mut visit: impl FnMut(Bytes, V)) {
        for keyspace in self.0.into_values().map(Arc::unwrap_or_clone) {
            let mut scattered = keyspace.scattered.into_iter().peekable();
            for (key, value) in keyspace.ascending {
                while let Some((key, value)) = scattered.next_if(|(earlier, _)| *earlier < key) {
                    visit(key, value);
                }
                visit(key, value);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_agrees_with_a_tree_whatever_the_order_of_arrival() {
        let key = |n: u64| Bytes::from([(n % 3).to_be_bytes(), (n / 3).to_be_bytes()].concat());
        let (mut map, mut model) = (KeyMap::<u64>::default(), BTreeMap::<Bytes, u64>::new());
        for n in (100..200).chain((0..300).map(|n| n * 37 % 251)) {
            *map.entry(key(n)) += n;
            *model.entry(key(n)).or_default() += n;
        }
        assert!((0..300).all(|n| map.get(&key(n)) == model.get(&key(n))));
        assert!(map.range(&KeyRange::new(key(30), key(32))).eq(model.range(key(30)..key(32))));
        let mut drained = Vec::new();
        map.drain(|key, value| drained.push((key, value)));
        assert!(drained.into_iter().eq(model));
    }
}
