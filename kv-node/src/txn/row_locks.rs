//! Pessimistic locks in the leader's memory, and the queues for them.

use std::collections::BTreeMap;
use std::collections::hash_map::Entry;
use std::sync::Arc;

use bytes::Bytes;
use copra_proto::ids::Timestamp;
use copra_proto::metadata::{Holder, KeyRange, Owner};
use foldhash::HashMap;
use tokio::sync::Notify;

/// A table that has grown past this many slots is given back when it empties.
const KEPT_CAPACITY: usize = 1 << 16;

#[derive(Default)]
pub(crate) struct RowLocks {
    holders: HashMap<Bytes, Timestamp>,
    held: BTreeMap<Timestamp, Held>,
    /// The oldest transaction goes first, so a waiter that asks again keeps its place.
    queues: BTreeMap<Bytes, BTreeMap<(Timestamp, u64), Arc<Notify>>>,
    tickets: u64,
}

struct Held {
    owner: Owner,
    keys: Vec<Bytes>,
}

/// A place in the queue for one key.
pub(crate) struct Ticket {
    pub key: Bytes,
    place: (Timestamp, u64),
    /// Signalled when the waiter is first and something has been released.
    pub turn: Arc<Notify>,
}

impl RowLocks {
    pub fn is_idle(&self) -> bool {
        self.holders.is_empty() && self.queues.is_empty()
    }

    pub fn holder_of(&self, key: &[u8]) -> Option<Timestamp> {
        self.holders.get(key).copied()
    }

    pub fn describe(&self, start_ts: Timestamp, key: &Bytes) -> Holder {
        Holder { start_ts, owner: self.held[&start_ts].owner, key: key.clone(), primary: None }
    }

    /// Every transaction that holds a lock, oldest first.
    pub fn holders(&self) -> impl Iterator<Item = Holder> {
        self.held.iter().map(|(start_ts, held)| self.describe(*start_ts, &held.keys[0]))
    }

    /// Whether an older transaction is queued for `key`.
    pub fn is_promised(&self, key: &[u8], start_ts: Timestamp) -> bool {
        let first = self.queues.get(key).and_then(BTreeMap::first_key_value);
        first.is_some_and(|((waiter, _), _)| *waiter < start_ts)
    }

    /// No other transaction may hold any of `keys`.
    pub fn grant(&mut self, start_ts: Timestamp, owner: Owner, keys: &[Bytes]) {
        if keys.is_empty() {
            return;
        }
        let held = self.held.entry(start_ts).or_insert(Held { owner, keys: Vec::new() });
        self.holders.reserve(keys.len());
        for key in keys {
            if let Entry::Vacant(slot) = self.holders.entry(key.clone()) {
                slot.insert(start_ts);
                held.keys.push(key.clone());
            }
        }
    }

    pub fn release(&mut self, start_ts: Timestamp) {
        let Some(held) = self.held.remove(&start_ts) else { return };
        if self.held.is_empty() && held.keys.len() > self.holders.capacity() / 64 {
            self.holders.clear();
            self.holders.shrink_to(KEPT_CAPACITY);
        } else {
            for key in &held.keys {
                self.holders.remove(key);
            }
        }
    }

    /// Drops every lock, and sends every waiter to look again.
    pub fn clear(&mut self) {
        (self.holders, self.held) = Default::default();
        self.queues.values().flat_map(BTreeMap::values).for_each(|turn| turn.notify_one());
    }

    /// The locks of a region that is split off. Its waiters queue anew.
    pub fn within(&self, range: &KeyRange) -> Self {
        let mut share = Self::default();
        for (start_ts, held) in &self.held {
            let keys: Vec<_> =
                held.keys.iter().filter(|key| range.contains(key)).cloned().collect();
            share.grant(*start_ts, held.owner, &keys);
        }
        share
    }

    pub fn enqueue(&mut self, key: Bytes, start_ts: Timestamp) -> Ticket {
        self.tickets += 1;
        let ticket =
            Ticket { key: key.clone(), place: (start_ts, self.tickets), turn: Arc::default() };
        self.queues.entry(key).or_default().insert(ticket.place, ticket.turn.clone());
        ticket
    }

    pub fn leave(&mut self, ticket: &Ticket) {
        let Some(queue) = self.queues.get_mut(&ticket.key) else { return };
        queue.remove(&ticket.place);
        match queue.values().next() {
            Some(next) => next.notify_one(),
            None => drop(self.queues.remove(&ticket.key)),
        }
    }

    /// Sends the first waiter for each key to look again.
    pub fn wake_first_waiters(&self) {
        self.queues
            .values()
            .filter_map(|queue| queue.values().next())
            .for_each(|turn| turn.notify_one());
    }
}
