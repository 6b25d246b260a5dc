//! Which clients and transactions are alive, and how far back they read.

use std::collections::BTreeMap;
use std::time::Duration;

use copra_proto::coordinator::ClientHeartbeat;
use copra_proto::ids::{ClientId, Timestamp};
use copra_proto::metadata::Owner;
use tokio::time::Instant;

/// A client that is silent for this long may have its transactions rolled back.
pub(crate) const LIVENESS: Duration = Duration::from_secs(3);
/// A new leader waits this long for clients to renew their read leases with it.
const RENEWAL_WAIT: Duration = Duration::from_secs(4);

pub(crate) struct Clients {
    pub leading_since: Instant,
    renewed_by: Instant,
    read_lease: Duration,
    heard: BTreeMap<ClientId, (Instant, ClientHeartbeat)>,
}

impl Clients {
    pub fn new(leading_since: Instant, read_lease: Duration) -> Self {
        Self {
            leading_since,
            renewed_by: leading_since + RENEWAL_WAIT,
            read_lease,
            heard: BTreeMap::new(),
        }
    }

    /// Starts again, as a new leader. Nobody has a lease to renew with a cluster's first.
    pub fn forget_all(&mut self, now: Instant, is_first: bool) {
        *self = Self::new(now, self.read_lease);
        if is_first {
            self.renewed_by = now;
        }
    }

    pub fn hear(&mut self, now: Instant, mut heartbeat: ClientHeartbeat) {
        // One that was overtaken would take back a lease that its client counts on.
        let last = self.heard.get(&heartbeat.client);
        if last.is_some_and(|(_, last)| last.next_serial > heartbeat.next_serial) {
            return;
        }
        heartbeat.running.sort_unstable();
        self.heard.insert(heartbeat.client, (now, heartbeat));
    }

    pub fn is_alive(&self, now: Instant, owner: &Owner) -> bool {
        match self.heard.get(&owner.client) {
            None => now < self.leading_since + LIVENESS,
            Some((heard, last)) => {
                now < *heard + LIVENESS
                    && (owner.serial >= last.next_serial
                        || last.running.binary_search(&owner.serial).is_ok())
            }
        }
    }

    pub fn expire(&mut self, now: Instant) {
        self.heard.retain(|_, (heard, _)| now < *heard + self.read_lease);
    }

    /// When the oldest heartbeat of a live client was taken.
    pub fn heard_at(&self, now: Instant) -> Timestamp {
        if now < self.renewed_by {
            return Timestamp::ZERO;
        }
        let live = self.heard.values().filter(|(heard, _)| now < *heard + LIVENESS);
        live.map(|(_, last)| last.taken_at).min().unwrap_or(Timestamp::MAX)
    }

    /// The highest safe point that the clients allow.
    pub fn oldest_read(&self, now: Instant) -> Timestamp {
        if now < self.renewed_by {
            return Timestamp::ZERO;
        }
        self.heard.values().map(|(_, last)| last.oldest_read).min().unwrap_or(Timestamp::MAX)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const READ_LEASE: Duration = Duration::from_secs(60);

    fn heartbeat() -> ClientHeartbeat {
        ClientHeartbeat {
            client: ClientId(1),
            next_serial: 10,
            running: vec![7, 3],
            oldest_read: Timestamp(50),
            taken_at: Timestamp(60),
        }
    }

    #[test]
    fn a_transaction_lives_while_its_client_may_still_run_it() {
        let start = Instant::now();
        let mut clients = Clients::new(start, READ_LEASE);
        clients.hear(start + Duration::from_secs(2), heartbeat());
        let alive = |seconds, client, serial| {
            clients.is_alive(
                start + Duration::from_secs(seconds),
                &Owner { client: ClientId(client), serial },
            )
        };
        assert_eq!(
            [3, 4, 7, 10, 11].map(|serial| alive(4, 1, serial)),
            [true, false, true, true, true]
        );
        assert!(!alive(5, 1, 7));
        assert_eq!((alive(2, 2, 0), alive(3, 2, 0)), (true, false));
    }

    #[test]
    fn a_late_heartbeat_ends_no_newer_lease() {
        let now = Instant::now();
        let mut clients = Clients::new(now, READ_LEASE);
        clients.hear(
            now,
            ClientHeartbeat { next_serial: 11, oldest_read: Timestamp(5), ..heartbeat() },
        );
        clients.hear(now, heartbeat());
        assert_eq!(clients.oldest_read(now + RENEWAL_WAIT), Timestamp(5));
    }

    #[test]
    fn a_read_lease_outlasts_liveness() {
        let start = Instant::now();
        let mut clients = Clients::new(start, READ_LEASE);
        assert_eq!(clients.oldest_read(start), Timestamp::ZERO);
        clients.hear(start, heartbeat());
        for (elapsed, oldest) in [(READ_LEASE / 2, Timestamp(50)), (READ_LEASE, Timestamp::MAX)] {
            clients.expire(start + elapsed);
            assert_eq!(clients.oldest_read(start + elapsed), oldest);
        }
    }
}
