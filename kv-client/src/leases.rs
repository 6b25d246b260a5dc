//! Tells the coordinator which transactions and snapshots of this client are still in use.
//!
//! One heartbeat a client stands for all of them. It keeps others from rolling its transactions
//! back, and keeps the history that its snapshots read.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use copra_proto::coordinator::ClientHeartbeat;
use copra_proto::ids::{ClientId, Timestamp};
use copra_proto::metadata::Owner;
use parking_lot::Mutex;

pub(crate) struct Leases {
    pub client: ClientId,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    next_serial: u64,
    /// For each holder, a timestamp at or below any that it reads at.
    floors: BTreeMap<u64, Timestamp>,
    /// Heartbeats may have let the safe point rise this far.
    released: Timestamp,
}

/// Counts as running until dropped.
pub(crate) struct Lease {
    leases: Arc<Leases>,
    serial: u64,
    /// Its snapshot's timestamp is no longer free to be a transaction's identity.
    is_claimed: AtomicBool,
}

impl Leases {
    pub fn new(client: ClientId) -> Arc<Self> {
        Arc::new(Self { client, state: Mutex::default() })
    }

    pub fn take(self: &Arc<Self>, floor: Timestamp) -> Lease {
        let mut state = self.state.lock();
        let serial = state.next_serial;
        state.next_serial += 1;
        state.floors.insert(serial, floor);
        Lease { leases: self.clone(), serial, is_claimed: AtomicBool::new(false) }
    }

    /// `now` must have been fetched before this call.
    pub fn heartbeat(&self, now: Timestamp) -> ClientHeartbeat {
        let mut state = self.state.lock();
        state.released = state.released.max(now);
        ClientHeartbeat {
            client: self.client,
            next_serial: state.next_serial,
            running: state.floors.keys().copied().collect(),
            oldest_read: state.floors.values().copied().fold(now, Ord::min),
            taken_at: now,
        }
    }
}

impl Lease {
    /// Lower it before fetching a timestamp, so that no heartbeat falls in between.
    pub fn set_floor(&self, floor: Timestamp) {
        self.leases.state.lock().floors.insert(self.serial, floor);
    }

    /// For a timestamp that was fetched earlier. False if a heartbeat has given its history up.
    pub fn try_set_floor(&self, floor: Timestamp) -> bool {
        let mut state = self.leases.state.lock();
        let is_kept = floor >= state.released;
        if is_kept {
            state.floors.insert(self.serial, floor);
        }
        is_kept
    }

    /// True the first time only.
    pub fn claim(&self) -> bool {
        !self.is_claimed.swap(true, Relaxed)
    }

    pub fn owner(&self) -> Owner {
        Owner { client: self.leases.client, serial: self.serial }
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.leases.state.lock().floors.remove(&self.serial);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_timestamp_from_before_a_heartbeat_cannot_be_held() {
        let leases = Leases::new(ClientId(1));
        leases.heartbeat(Timestamp(30));
        let lease = leases.take(Timestamp::MAX);
        assert!(!lease.try_set_floor(Timestamp(29)));
        assert!(lease.try_set_floor(Timestamp(31)));
        assert_eq!(leases.heartbeat(Timestamp(40)).oldest_read, Timestamp(31));
    }

    #[test]
    fn a_heartbeat_holds_history_back_to_the_oldest_open_lease() {
        let leases = Leases::new(ClientId(1));
        let (first, second) = (leases.take(Timestamp(10)), leases.take(Timestamp(20)));
        assert_eq!(leases.heartbeat(Timestamp(30)).oldest_read, Timestamp(10));
        drop(first);
        let heartbeat = leases.heartbeat(Timestamp(30));
        assert_eq!(heartbeat.running, [second.owner().serial]);
        assert_eq!((heartbeat.oldest_read, heartbeat.next_serial), (Timestamp(20), 2));
        drop(second);
        assert_eq!(leases.heartbeat(Timestamp(30)).oldest_read, Timestamp(30));
    }
}
