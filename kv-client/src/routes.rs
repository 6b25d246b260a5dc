//! The cache of which region holds which keys, and which node leads it. It may be stale: nodes
//! refuse what is misaddressed.

use std::collections::BTreeMap;
use std::ops::Bound;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use bytes::Bytes;
use copra_proto::ids::NodeId;
use copra_proto::metadata::{KeyRange, Region};

/// A region, and the best guess at its leader.
pub(crate) struct Route {
    pub region: Region,
    leader: AtomicU64,
}

impl Route {
    pub fn leader(&self) -> NodeId {
        NodeId(self.leader.load(Relaxed))
    }

    /// Stops using `failed`, unless another caller has already moved on.
    pub fn move_on(&self, failed: NodeId, hint: Option<NodeId>) {
        let nodes = self.region.peers.iter().map(|peer| peer.node);
        let after_failed = nodes.clone().skip_while(|node| *node != failed).nth(1);
        let next = hint.or(after_failed).or(nodes.clone().next()).unwrap_or(failed);
        let _ = self.leader.compare_exchange(failed.0, next.0, Relaxed, Relaxed);
    }
}

/// Disjoint routes by start key.
#[derive(Default)]
pub(crate) struct Routes(BTreeMap<Bytes, Arc<Route>>);

impl Routes {
    pub fn find(&self, key: &[u8]) -> Option<&Arc<Route>> {
        let mut at_or_before = self.0.range::<[u8], _>((Bound::Unbounded, Bound::Included(key)));
        at_or_before.next_back().map(|(_, route)| route).filter(|r| r.region.range.ends_after(key))
    }

    /// Records `region` in place of what it overlaps, unless some of that is as new.
    pub fn learn(&mut self, region: Region, leader: Option<NodeId>) {
        let replaced = self.overlapping(&region.range);
        if replaced.iter().any(|known| known.region.version >= region.version) {
            return;
        }
        for known in replaced {
            self.0.remove(&known.region.range.start);
        }
        let leader = leader.or(region.peers.first().map(|peer| peer.node)).unwrap_or_default();
        // The keys may be slices of a large message, which the cache must not keep alive.
        let range = KeyRange::new(region.range.start.to_vec(), region.range.end.to_vec());
        let route = Route { region: Region { range, ..region }, leader: AtomicU64::new(leader.0) };
        self.0.insert(route.region.range.start.clone(), Arc::new(route));
    }

    fn overlapping(&self, range: &KeyRange) -> Vec<Arc<Route>> {
        let first = self.find(&range.start).map_or(&range.start, |route| &route.region.range.start);
        let routes = self.0.range(first.clone()..).map(|(_, route)| route);
        routes.take_while(|route| route.region.range.overlaps(range)).cloned().collect()
    }
}

#[cfg(test)]
mod tests {
    use copra_proto::ids::{PeerId, RegionId};
    use copra_proto::metadata::Peer;

    use super::*;

    fn region(id: u64, start: &'static str, end: &'static str, version: u64) -> Region {
        let peers = (1..=3).map(|n| Peer { id: PeerId(n), node: NodeId(n), role: 0 }).collect();
        Region { id: RegionId(id), range: KeyRange::new(start, end), version, sealed: false, peers }
    }

    fn found(routes: &Routes, key: &str) -> Option<u64> {
        routes.find(key.as_bytes()).map(|route| route.region.id.0)
    }

    #[test]
    fn a_newer_region_evicts_its_parent_and_an_older_one_is_ignored() {
        let mut routes = Routes::default();
        routes.learn(region(1, "", "", 1), None);
        routes.learn(region(2, "m", "", 2), None);
        assert_eq!((found(&routes, "a"), found(&routes, "m")), (None, Some(2)));
        routes.learn(region(1, "", "", 1), None);
        assert_eq!((found(&routes, "a"), found(&routes, "z")), (None, Some(2)));
        routes.learn(region(1, "", "m", 2), None);
        assert_eq!((found(&routes, "l"), found(&routes, "m")), (Some(1), Some(2)));
    }

    #[test]
    fn callers_that_fail_together_move_on_only_once() {
        let mut routes = Routes::default();
        routes.learn(region(1, "", "", 1), Some(NodeId(3)));
        let route = routes.find(b"k").unwrap();
        route.move_on(NodeId(3), None);
        route.move_on(NodeId(3), None);
        assert_eq!(route.leader(), NodeId(1));
        route.move_on(NodeId(1), Some(NodeId(3)));
        assert_eq!(route.leader(), NodeId(3));
    }
}
