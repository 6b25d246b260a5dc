//! Nodes, regions, key ranges and lock holders (`metadata.proto`).

use bytes::Bytes;

use crate::ids::NodeId;

tonic::include_proto!("copra.metadata");

impl KeyRange {
    pub fn new(start: impl Into<Bytes>, end: impl Into<Bytes>) -> Self {
        Self { start: start.into(), end: end.into() }
    }

    /// Every key.
    pub fn all() -> Self {
        Self::default()
    }

    /// Just `key`.
    pub fn point(key: Bytes) -> Self {
        Self { end: key_after(&key), start: key }
    }

    /// Every key that begins with `prefix`.
    pub fn prefixed(prefix: &[u8]) -> Self {
        let mut end = prefix.to_vec();
        while end.pop_if(|byte| *byte == u8::MAX).is_some() {}
        if let Some(last) = end.last_mut() {
            *last += 1;
        }
        Self::new(prefix.to_vec(), end)
    }

    pub fn is_empty(&self) -> bool {
        !self.ends_after(&self.start)
    }

    /// Whether `key` is below the end bound.
    pub fn ends_after(&self, key: &[u8]) -> bool {
        self.end.is_empty() || key < &self.end[..]
    }

    pub fn contains(&self, key: &[u8]) -> bool {
        &self.start[..] <= key && self.ends_after(key)
    }

    /// Whether every key of `other` is in this range.
    pub fn covers(&self, other: &Self) -> bool {
        self.start <= other.start
            && (self.end.is_empty() || (!other.end.is_empty() && other.end <= self.end))
    }

    pub fn overlaps(&self, other: &Self) -> bool {
        let start = (&self.start).max(&other.start);
        self.ends_after(start) && other.ends_after(start)
    }

    /// The keys in both, or `None` if there are none.
    pub fn intersect(&self, other: &Self) -> Option<Self> {
        self.overlaps(other).then(|| {
            let self_ends_first = !self.end.is_empty() && other.ends_after(&self.end);
            let end = if self_ends_first { &self.end } else { &other.end };
            Self { start: (&self.start).max(&other.start).clone(), end: end.clone() }
        })
    }

    /// The items of `sorted` whose keys are in this range.
    pub fn select<'a, T>(&self, sorted: &'a [T], key: impl Fn(&T) -> &[u8]) -> &'a [T] {
        let rest = &sorted[sorted.partition_point(|item| key(item) < &self.start[..])..];
        &rest[..rest.partition_point(|item| self.ends_after(key(item)))]
    }
}

/// The smallest key greater than `key`.
pub fn key_after(key: &[u8]) -> Bytes {
    [key, &[0]].concat().into()
}

impl Region {
    pub fn peer_on(&self, node: NodeId) -> Option<&Peer> {
        self.peers.iter().find(|peer| peer.node == node)
    }

    /// During joint consensus, those of both configurations.
    pub fn voters(&self) -> impl Iterator<Item = &Peer> {
        self.peers.iter().filter(|peer| peer.role() != PeerRole::Learner)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn range(start: &'static str, end: &'static str) -> KeyRange {
        KeyRange::new(start, end)
    }

    #[test]
    fn an_empty_end_has_no_bound() {
        assert_eq!(range("b", "").intersect(&range("a", "d")), Some(range("b", "d")));
        assert_eq!(range("a", "d").intersect(&range("b", "")), Some(range("b", "d")));
        assert_eq!(range("b", "").intersect(&range("c", "")), Some(range("c", "")));
        assert!(range("a", "").covers(&range("b", "")));
        assert!(!range("a", "z").covers(&range("b", "")));
    }

    #[test]
    fn touching_and_empty_ranges_do_not_overlap() {
        assert_eq!(range("a", "b").intersect(&range("b", "c")), None);
        assert!(!range("c", "c").overlaps(&KeyRange::all()));
        assert!(range("d", "c").is_empty());
    }

    #[test]
    fn a_prefix_range_carries_over_full_bytes() {
        assert_eq!(KeyRange::prefixed(&[1, 255]), KeyRange::new(vec![1, 255], vec![2]));
        assert_eq!(KeyRange::prefixed(&[255]), KeyRange::new(vec![255], vec![]));
    }
}
