//! Which clients and transactions are alive, and how far back they read.

use std::collections::BTreeMap;
use std::time::Duration;

use copra_proto::coordinator::ClientHeartbeat;
use copra_proto::ids::{ClientId, Timestamp};
use copra_proto::metadata::Owner;
use tokio::time::Instant;

/// A client that is silent for this long may have its transactions rolled back.
const LIVENESS: Duration = Duration::from_secs(3);
/// A client that is silent for this long no longer holds the safe point back.
const READ_LEASE: Duration = Duration::from_secs(60);
/// How long a new leader waits for clients to renew their read leases with it.
const RENEWAL: Duration = Duration::from_secs(15);

pub(crate) struct Clients {
    leading_since: Instant,
    heard: BTreeMap<ClientId, (Instant, ClientHeartbeat)>,
}

impl Clients {
    pub fn new(leading_since: Instant) -> Self {
        Self { leading_since, heard: BTreeMap::new() }
    }

    pub fn hear(&mut self, now: Instant, mut heartbeat: ClientHeartbeat) {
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
        self.heard.retain(|_, (heard, _)| now < *heard + READ_LEASE);
    }

    /// The highest safe point that the clients allow.
    pub fn oldest_read(&self, now: Instant) -> Timestamp {
        if now < self.leading_since + RENEWAL {
            return Timestamp::ZERO;
        }
        self.heard.values().map(|(_, last)| last.oldest_read).min().unwrap_or(Timestamp::MAX)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn heartbeat() -> ClientHeartbeat {
        ClientHeartbeat {
            client: ClientId(1),
            next_serial: 10,
            running: vec![7, 3],
            oldest_read: Timestamp(50),
        }
    }

    #[test]
    fn a_transaction_lives_while_its_client_may_still_run_it() {
        let start = Instant::now();
        let mut clients = Clients::new(start);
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
    fn a_read_lease_outlasts_liveness() {
        let start = Instant::now();
        let mut clients = Clients::new(start);
        assert_eq!(clients.oldest_read(start), Timestamp::ZERO);
        clients.hear(start, heartbeat());
        for (elapsed, oldest) in [(RENEWAL, Timestamp(50)), (READ_LEASE, Timestamp::MAX)] {
            clients.expire(start + elapsed);
            assert_eq!(clients.oldest_read(start + elapsed), oldest);
        }
    }
}
