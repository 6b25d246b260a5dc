//! Which region holds which keys, as far as the coordinator has heard.

use std::collections::BTreeMap;
use std::ops::Bound;

use bytes::Bytes;
use copra_proto::metadata::{KeyRange, Region};

/// Regions that do not overlap, by start key. There are gaps while a split is half reported.
#[derive(Debug, Default, PartialEq)]
pub(crate) struct RegionMap(BTreeMap<Bytes, Region>);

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
        self.0.values()
    }

    /// In key order.
    pub fn overlapping<'a>(&'a self, range: &'a KeyRange) -> impl Iterator<Item = &'a Region> {
        let holding_start = self.0.range(..=range.start.clone()).next_back();
        let later = self.0.range((Bound::Excluded(range.start.clone()), Bound::Unbounded));
        let candidates =
            holding_start.into_iter().chain(later.take_while(|(start, _)| range.ends_after(start)));
        candidates.map(|(_, region)| region).filter(|region| region.range.overlaps(range))
    }

    pub fn freshness(&self, region: &Region) -> Freshness {
        let mut freshness =
            if region.range.is_empty() { Freshness::Stale } else { Freshness::Newer };
        for held in self.overlapping(&region.range) {
            if held.version > region.version
                || (held.id == region.id && held.peers_version > region.peers_version)
            {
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
        let replaced = starts.iter().filter_map(|start| self.0.remove(start)).collect();
        self.0.insert(region.range.start.clone(), region);
        replaced
    }
}

#[cfg(test)]
pub(crate) mod tests {
    use copra_proto::ids::RegionId;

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
    fn older_members_are_stale() {
        let mut map = RegionMap::default();
        map.insert(Region { peers_version: 2, ..region(1, "", "", 1) });
        assert_eq!(
            map.freshness(&Region { peers_version: 1, ..region(1, "", "", 1) }),
            Freshness::Stale
        );
        assert_eq!(
            map.freshness(&Region { peers_version: 3, ..region(1, "", "", 1) }),
            Freshness::Newer
        );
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
