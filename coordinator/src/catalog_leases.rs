//! Promises that the catalog version will not change for a moment, which spare SQL nodes asking.
//!
//! A new version is published only after every lease has ended, and none is granted meanwhile. So
//! a lease tells exactly what a call would, and no node can use a version while another still
//! counts on the one before.

use std::collections::BTreeMap;
use std::time::Duration;

use copra_proto::ids::{ClientId, Timestamp};
use tokio::time::Instant;

const LENGTH: Duration = Duration::from_millis(50);
/// The same on this clock, which may run faster than the holder's.
const HONOURED_FOR: Duration = Duration::from_millis(57);

pub(crate) struct CatalogLeases {
    ends: BTreeMap<ClientId, Instant>,
    /// When those of earlier leaders, whose holders are not known, have ended.
    inherited_end: Instant,
    /// The highest version that may be on its way into the log.
    wanted: Timestamp,
}

impl CatalogLeases {
    pub fn new(now: Instant) -> Self {
        Self { ends: BTreeMap::new(), inherited_end: now, wanted: Timestamp::ZERO }
    }

    pub fn take_over(&mut self, now: Instant) {
        self.inherited_end = now + HONOURED_FOR;
    }

    /// How long `client` may count on `version`, which has been published.
    pub fn grant(&mut self, now: Instant, client: ClientId, version: Timestamp) -> Duration {
        if version < self.wanted {
            return Duration::ZERO;
        }
        self.ends.insert(client, now + HONOURED_FOR);
        LENGTH
    }

    /// Stops granting until `version` is published, and tells when it may be.
    pub fn make_way(&mut self, version: Timestamp, publisher: Option<ClientId>) -> Instant {
        self.wanted = self.wanted.max(version);
        let others = self.ends.iter().filter(|(client, _)| Some(**client) != publisher);
        others.map(|(_, end)| *end).fold(self.inherited_end, Ord::max)
    }

    pub fn expire(&mut self, now: Instant) {
        self.ends.retain(|_, end| now < *end);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_version_waits_for_all_leases_but_its_publishers_and_stops_new_ones() {
        let (start, old, new) = (Instant::now(), Timestamp(1), Timestamp(2));
        let (later, mut leases) = (start + LENGTH, CatalogLeases::new(start));
        assert_eq!(leases.grant(start, ClientId(1), old), LENGTH);
        assert_eq!(leases.grant(later, ClientId(2), old), LENGTH);
        assert_eq!(leases.make_way(new, Some(ClientId(2))), start + HONOURED_FOR);
        assert_eq!(leases.make_way(new, Some(ClientId(1))), later + HONOURED_FOR);
        assert_eq!(leases.grant(later, ClientId(1), old), Duration::ZERO);
        assert_eq!(leases.grant(later, ClientId(1), new), LENGTH);
    }

    #[test]
    fn a_new_leader_waits_for_leases_that_it_did_not_grant() {
        let start = Instant::now();
        let mut leases = CatalogLeases::new(start);
        leases.take_over(start);
        assert_eq!(leases.make_way(Timestamp(1), Some(ClientId(1))), start + HONOURED_FOR);
    }
}
