//! Issues timestamps below a ceiling that Raft has committed.
//!
//! A leader starts at the ceiling that it inherits, so it is above all its predecessors whatever
//! the clocks say. Issuing is one compare-and-swap. The leader raises the ceiling ahead of need.

use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use copra_proto::ids::Timestamp;

/// How far ahead of the clock the ceiling is put, and so how far ahead a successor may start.
const WINDOW_MS: u64 = 3000;
/// The room made when the clock is behind the timestamps: some 26 million of them.
const MIN_WINDOW_MS: u64 = 100;

#[derive(Default)]
pub(crate) struct Oracle {
    next: AtomicU64,
    ceiling: AtomicU64,
}

impl Oracle {
    /// Follows the replicated ceiling.
    pub fn set_ceiling(&self, ceiling: Timestamp) {
        self.ceiling.store(ceiling.0, SeqCst);
    }

    /// Skips all that an earlier leader may have issued.
    pub fn take_over(&self) {
        self.next.fetch_max(self.ceiling.load(SeqCst), SeqCst);
    }

    /// The first of `count` timestamps, or `None` if the ceiling must be raised first. The caller
    /// must have led in one term from before the call until after it, or the ceiling may be another
    /// leader's.
    pub fn issue(&self, wall_ms: u64, count: u32) -> Option<Timestamp> {
        let (floor, ceiling) = (Timestamp::from_physical_ms(wall_ms).0, self.ceiling.load(SeqCst));
        let advance =
            |next: u64| next.max(floor).checked_add(count.into()).filter(|end| *end <= ceiling);
        self.next.fetch_update(SeqCst, SeqCst, advance).ok().map(|next| Timestamp(next.max(floor)))
    }

    /// A higher ceiling, if the present one leaves too little room after `count` more timestamps.
    pub fn wanted_ceiling(&self, wall_ms: u64, count: u32) -> Option<Timestamp> {
        let floor = Timestamp::from_physical_ms(wall_ms).0;
        let end_ms = Timestamp(self.next.load(SeqCst).max(floor) + u64::from(count)).physical_ms();
        let ahead = |share: u64| {
            Timestamp::from_physical_ms(
                (wall_ms + WINDOW_MS / share).max(end_ms + MIN_WINDOW_MS / share),
            )
        };
        (self.ceiling.load(SeqCst) < ahead(2).0).then(|| ahead(1))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn issue(oracle: &Oracle, wall_ms: u64, count: u32) -> Timestamp {
        if let Some(ceiling) = oracle.wanted_ceiling(wall_ms, count) {
            oracle.set_ceiling(ceiling);
        }
        oracle.issue(wall_ms, count).unwrap()
    }

    #[test]
    fn timestamps_follow_the_clock_but_never_go_back() {
        let oracle = Oracle::default();
        assert_eq!(oracle.issue(10_000, 1), None);
        let start = Timestamp::from_physical_ms(10_000);
        assert_eq!(issue(&oracle, 10_000, 5), start);
        assert_eq!(issue(&oracle, 2_000, u32::MAX), Timestamp(start.0 + 5));
        assert_eq!(issue(&oracle, 2_000, 1), Timestamp(start.0 + 5 + u64::from(u32::MAX)));
        assert_eq!(oracle.issue(90_000, 1), None);
        assert_eq!(issue(&oracle, 90_000, 1), Timestamp::from_physical_ms(90_000));
    }

    #[test]
    fn successors_start_above_the_ceiling_without_running_away_from_the_clock() {
        let oracle = Oracle::default();
        issue(&oracle, 10_000, 1);
        for successor in 0..5 {
            oracle.take_over();
            assert_eq!(issue(&oracle, 10_000, 1).physical_ms(), 13_000 + successor * MIN_WINDOW_MS);
        }
    }
}
