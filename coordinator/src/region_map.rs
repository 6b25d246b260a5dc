//! Which region holds which keys, as far as the coordinator has heard.

use std::collections::{BTreeMap, HashMap};
use std::ops::Bound;

use bytes::Bytes;
use copra_proto::ids::RegionId;
use copra_proto::metadata::{KeyRange, Region};

/// Regions that do not overlap, by start key. There are gaps while a split is half reported.
#[derive(Debug, Default, PartialEq)]
pub(crate) struct RegionMap {
    by_start: BTreeMap<Bytes, Region>,
    starts: HashMap<RegionId, Bytes>,
}

/// How a reported region compares with the map.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Freshness {
    Stale,
    Known,
    Newer,
}

impl RegionMap {
    /// In key order.
    pub fn iter(&self) -> impl Iterator<Item = &Region> {
        self.by_start.values()
    }

    pub fn get(&self, id: RegionId) -> Option<&Region> {
        self.by_start.get(self.starts.get(&id)?)
    }

    /// The regions that start below `key`, nearest first.
    pub fn before(&self, key: &Bytes) -> impl Iterator<Item = &Region> {
        self.by_start.range::<Bytes, _>(..key).rev().map(|(_, region)| region)
    }

    /// In key order.
    pub fn overlapping<'a>(&'a self, range: &'a KeyRange) -> impl Iterator<Item = &'a Region> {
        let holding_start = self.by_start.range(..=range.start.clone()).next_back();
        let later = self.by_start.range((Bound::Excluded(range.start.clone()), Bound::Unbounded));
        let candidates =
            holding_start.into_iter().chain(later.take_while(|(start, _)| range.ends_after(start)));
        candidates.map(|(_, region)| region).filter(|region| region.range.overlaps(range))
    }

    pub fn freshness(&self, region: &Region) -> Freshness {
        let mut freshness =
            if region.range.is_empty() { Freshness::Stale } else { Freshness::Newer };
        for held in self.overlapping(&region.range) {
            if held.version > region.version {
                return Freshness::Stale;
            }
            if held == region {
                freshness = Freshness::Known;
            }
        }
        freshness
    }

    /// Adds `region` in place of those that it overlaps, and returns them.
    pub fn insert(&mut self, region: Region) -> Vec<Region> {
        let starts: Vec<_> =
            self.overlapping(&region.range).map(|held| held.range.start.clone()).collect();
        let replaced: Vec<_> =
            starts.iter().filter_map(|start| self.by_start.remove(start)).collect();
        for old in &replaced {
            self.starts.remove(&old.id);
        }
        self.starts.insert(region.id, region.range.start.clone());
        self.by_start.insert(region.range.start.clone(), region);
        replaced
    }
}

#[cfg(test)]
pub(crate) mod tests {
    use super::*;

    pub fn region(id: u64, start: &'static str, end: &'static str, version: u64) -> Region {
        Region { id: RegionId(id), range: KeyRange::new(start, end), version, ..Region::default() }
    }

    #[test]
    fn the_halves_of_a_split_replace_their_parent_in_either_order() {
        let (parent, left, right) =
            (region(1, "", "", 1), region(1, "", "m", 2), region(2, "m", "", 2));
        for halves in [[&left, &right], [&right, &left]] {
            let mut map = RegionMap::default();
            map.insert(parent.clone());
            for half in halves {
                assert_eq!(map.freshness(half), Freshness::Newer);
                map.insert(half.clone());
                assert_eq!(map.freshness(half), Freshness::Known);
                assert_eq!(map.freshness(&parent), Freshness::Stale);
            }
            assert!(map.iter().eq([&left, &right]));
        }
    }

    #[test]
    fn a_scan_skips_gaps_and_touching_regions() {
        let mut map = RegionMap::default();
        for held in [region(1, "", "c", 3), region(2, "f", "k", 3), region(3, "k", "", 3)] {
            map.insert(held);
        }
        let scan = |start, end| {
            map.overlapping(&KeyRange::new(start, end)).map(|r| r.id.0).collect::<Vec<_>>()
        };
        assert_eq!(scan("", ""), [1, 2, 3]);
        assert_eq!(scan("c", "k"), [2]);
        assert_eq!(scan("g", "ka"), [2, 3]);
        assert_eq!(scan("d", "e"), [0; 0]);
        assert_eq!(scan("z", "a"), [0; 0]);
    }
}
