//! What the regions' leaders have reported since this coordinator began to lead.

use std::collections::{BTreeMap, HashMap};

use copra_proto::coordinator::{RegionReport, RegionStatus};
use copra_proto::ids::{NodeId, RegionId, Timestamp};
use copra_proto::metadata::{Holder, Region};

use crate::region_map::RegionMap;

struct Report {
    leader: NodeId,
    term: u64,
    taken_at: Timestamp,
    /// The region's version, which stands for the keys that the report covers.
    version: u64,
    size_bytes: u64,
    rows: u64,
    /// No unresolved prewrite can commit at or below this.
    resolved: Timestamp,
}

#[derive(Default)]
pub(crate) struct Reports {
    latest: HashMap<RegionId, Report>,
    /// Each region's oldest prewrite, until a client is asked to resolve it.
    prewrites: BTreeMap<RegionId, Holder>,
    /// Someone is waiting for every region to be reported after this.
    pub wanted_after: Timestamp,
}

impl Reports {
    /// Keeps the report unless a later one is known.
    pub fn record(&mut self, leader: NodeId, taken_at: Timestamp, report: RegionReport) {
        let RegionReport { region, term, size_bytes, rows, oldest_prewrite } = report;
        let is_later = |known: &Report| {
            (known.term, known.version, known.taken_at) > (term, region.version, taken_at)
        };
        if self.latest.get(&region.id).is_some_and(is_later) {
            return;
        }
        let mut resolved = taken_at;
        self.prewrites.remove(&region.id);
        if let Some(holder) = oldest_prewrite {
            resolved = resolved.min(Timestamp(holder.start_ts.0.saturating_sub(1)));
            self.prewrites.insert(region.id, holder);
        }
        let version = region.version;
        self.latest.insert(
            region.id,
            Report { leader, term, taken_at, version, size_bytes, rows, resolved },
        );
    }

    pub fn leader(&self, region: RegionId) -> Option<NodeId> {
        self.latest.get(&region).map(|report| report.leader)
    }

    pub fn size_bytes(&self, region: RegionId) -> u64 {
        self.latest.get(&region).map_or(0, |report| report.size_bytes)
    }

    pub fn status(&self, region: &Region) -> RegionStatus {
        let report = self.latest.get(&region.id);
        RegionStatus {
            region: region.clone(),
            leader: report.map(|report| report.leader),
            size_bytes: report.map_or(0, |report| report.size_bytes),
            rows: report.map_or(0, |report| report.rows),
        }
    }

    /// Hands out, once a report, the prewrites whose transactions have died.
    pub fn take_abandoned(&mut self, is_alive: impl Fn(&Holder) -> bool) -> Vec<Holder> {
        let mut abandoned = Vec::new();
        self.prewrites.retain(|_, holder| {
            let alive = is_alive(holder);
            if !alive {
                abandoned.push(holder.clone());
            }
            alive
        });
        abandoned
    }

    /// The highest safe point that the regions allow: zero unless the reports cover every key.
    pub fn resolved(&self, map: &RegionMap) -> Timestamp {
        self.least(map, |report| report.resolved)
    }

    /// When the oldest report was taken: zero unless the reports cover every key.
    pub fn complete_at(&self, map: &RegionMap) -> Timestamp {
        self.least(map, |report| report.taken_at)
    }

    fn least(&self, map: &RegionMap, of: fn(&Report) -> Timestamp) -> Timestamp {
        let (mut covered_to, mut least): (&[u8], _) = (&[], Timestamp::MAX);
        for region in map.iter() {
            let report =
                self.latest.get(&region.id).filter(|report| report.version == region.version);
            let Some(report) = report.filter(|_| region.range.start == covered_to) else { break };
            (covered_to, least) = (&region.range.end, least.min(of(report)));
            if covered_to.is_empty() {
                return least;
            }
        }
        Timestamp::ZERO
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::region_map::tests::region;

    fn report(region: &Region, term: u64, prewrite: Option<u64>) -> RegionReport {
        let oldest_prewrite =
            prewrite.map(|ts| Holder { start_ts: Timestamp(ts), ..Holder::default() });
        RegionReport { region: region.clone(), term, oldest_prewrite, ..RegionReport::default() }
    }

    #[test]
    fn the_safe_point_needs_a_report_for_every_key() {
        let (mut map, mut reports) = (RegionMap::default(), Reports::default());
        let (whole, left, right) =
            (region(1, "", "", 1), region(1, "", "m", 2), region(2, "m", "", 2));
        map.insert(whole.clone());
        assert_eq!(reports.resolved(&map), Timestamp::ZERO);
        reports.record(NodeId(1), Timestamp(100), report(&whole, 6, None));
        assert_eq!(reports.resolved(&map), Timestamp(100));

        // The left half's report says nothing about the keys that it gave away.
        reports.record(NodeId(1), Timestamp(200), report(&left, 6, None));
        assert_eq!(reports.resolved(&map), Timestamp::ZERO);
        map.insert(left);
        assert_eq!(reports.resolved(&map), Timestamp::ZERO);
        map.insert(right.clone());
        reports.record(NodeId(2), Timestamp(300), report(&right, 6, Some(150)));
        assert_eq!(reports.resolved(&map), Timestamp(149));
    }

    #[test]
    fn a_deposed_leader_is_ignored_and_a_dead_prewrite_is_handed_out_once() {
        let (whole, mut reports) = (region(1, "", "", 1), Reports::default());
        reports.record(NodeId(2), Timestamp(100), report(&whole, 7, Some(50)));
        reports.record(NodeId(1), Timestamp(200), report(&whole, 6, None));
        assert_eq!(reports.status(&whole).leader, Some(NodeId(2)));
        let handed = [true, false, false].map(|alive| reports.take_abandoned(|_| alive).len());
        assert_eq!(handed, [0, 1, 0]);
    }
}
