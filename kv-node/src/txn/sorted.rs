//! Sets of keys kept as sorted lists, which is how they arrive.

use bytes::Bytes;

/// The keys in both sorted lists, as a position among `items` and the element of `others`. Each
/// side leaps to the other's next key, so lists that are far apart or unequal in length cost little.
pub(super) fn common<'i, 'o, T, U, K: Fn(&T) -> &Bytes, L: Fn(&U) -> &Bytes>(
    items: &'i [T],
    key: K,
    mut others: &'o [U],
    other_key: L,
) -> impl Iterator<Item = (usize, &'o U)> + use<'i, 'o, T, U, K, L> {
    let mut index = 0;
    std::iter::from_fn(move || {
        loop {
            let ours = key(items.get(index)?);
            if other_key(others.first()?) < ours {
                others = &others[others.partition_point(|theirs| other_key(theirs) < ours)..];
            }
            let (theirs, rest) = others.split_first()?;
            if other_key(theirs) == ours {
                (index, others) = (index + 1, rest);
                return Some((index - 1, theirs));
            }
            index += items[index..].partition_point(|item| key(item) < other_key(theirs));
        }
    })
}

/// A few sorted lists, each more than twice as long as the next when that was added. Batches that
/// arrive in key order make one list.
#[derive(Default)]
pub(super) struct KeySet(Vec<Vec<Bytes>>);

impl KeySet {
    /// None is empty. A key may be in several.
    pub fn lists(&self) -> impl Iterator<Item = &[Bytes]> {
        self.0.iter().map(Vec::as_slice)
    }

    pub fn contains(&self, key: &Bytes) -> bool {
        self.lists().any(|list| list.binary_search(key).is_ok())
    }

    pub fn add(&mut self, sorted: &[Bytes]) {
        let Some(first) = sorted.first() else { return };
        match self.0.last_mut().filter(|list| list.last() < Some(first)) {
            Some(list) => list.extend_from_slice(sorted),
            None => self.0.push(sorted.to_vec()),
        }
        while let [.., earlier, later] = &mut self.0[..]
            && later.len() * 2 >= earlier.len()
        {
            earlier.append(later);
            // The stable sort finds the two runs and merges them.
            earlier.sort();
            earlier.dedup();
            self.0.pop();
        }
    }

    pub fn remove(&mut self, sorted: &[Bytes]) {
        for list in &mut self.0 {
            list.retain(|key| sorted.binary_search(key).is_err());
        }
        self.0.retain(|list| !list.is_empty());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn scattered_keys_make_few_lists() {
        let key = |n: u32| Bytes::from(n.to_be_bytes().to_vec());
        let mut set = KeySet::default();
        (0..1000).for_each(|n| set.add(&[key(n * 389 % 1000 * 2)]));
        set.remove(&[key(10), key(11)]);
        assert!(set.lists().count() <= 10);
        assert!((0..2000).all(|n| set.contains(&key(n)) == (n % 2 == 0 && n != 10)));
    }
}
