//! Pessimistic locks in the leader's memory, and the queues for them.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use copra_proto::ids::Timestamp;
use copra_proto::kv::{Lock, Mode};
use copra_proto::metadata::{Holder, KeyRange, Owner};
use tokio::sync::Notify;
use tokio::time::Instant;

use super::sorted::KeySet;

/// How long a place in a queue is kept between one call of its waiter and the next.
const PLACE_KEPT: Duration = Duration::from_millis(250);
/// A transaction with more locks than this is looked at by every writer, instead of by key.
const MAX_INDEXED_KEYS: usize = 32;
const MODES: [Mode; 3] = [Mode::Exclusive, Mode::Shared, Mode::Merging];

#[derive(Default)]
pub(crate) struct RowLocks {
    held: BTreeMap<Timestamp, Held>,
    /// Who may hold each key, so that a short write costs the same however many others are open.
    index: BTreeSet<(Bytes, Timestamp)>,
    /// The holders that the index does not cover.
    unindexed: BTreeSet<Timestamp>,
    /// In order of arrival. None is empty.
    queues: BTreeMap<Bytes, VecDeque<Waiter>>,
}

struct Held {
    owner: Owner,
    /// By mode.
    keys: [KeySet; 3],
    /// Its keys in the index, some perhaps released.
    indexed: Vec<Bytes>,
}

impl Held {
    fn lists(&self, start_ts: Timestamp) -> impl Iterator<Item = (Request, &[Bytes])> {
        let owner = self.owner;
        MODES.into_iter().zip(&self.keys).flat_map(move |(mode, keys)| {
            keys.lists().map(move |list| (Request { start_ts, owner, mode }, list))
        })
    }
}

/// Who wants a key, and how.
#[derive(Clone, Copy)]
pub(crate) struct Request {
    pub start_ts: Timestamp,
    pub owner: Owner,
    pub mode: Mode,
}

struct Waiter {
    request: Request,
    turn: Arc<Notify>,
    /// Set between two calls.
    away_until: Option<Instant>,
}

impl Waiter {
    fn has_lapsed(&self) -> bool {
        self.away_until.is_some_and(|end| end <= Instant::now())
    }
}

/// One call's hold on a place in the queue for a key.
pub(crate) struct Ticket {
    pub key: Bytes,
    /// Signalled when the waiter is first and something has been released.
    pub turn: Arc<Notify>,
}

impl RowLocks {
    /// Each sorted list of locked keys, with who holds it and how.
    pub fn lists(&self) -> impl Iterator<Item = (Request, &[Bytes])> {
        self.held.iter().flat_map(|(&start_ts, held)| held.lists(start_ts))
    }

    /// Some of [`Self::lists`], among them all that have any of `keys`.
    pub fn lists_near<'k>(
        &self,
        keys: impl ExactSizeIterator<Item = &'k Bytes>,
    ) -> Vec<(Request, &[Bytes])> {
        if keys.len() >= self.held.len() {
            return self.lists().collect();
        }
        let mut holders: Vec<_> = self.unindexed.iter().copied().collect();
        for key in keys {
            let entries = (key.clone(), Timestamp::ZERO)..=(key.clone(), Timestamp::MAX);
            holders.extend(self.index.range(entries).map(|(_, start_ts)| *start_ts));
        }
        holders.sort_unstable();
        holders.dedup();
        holders.into_iter().flat_map(|start_ts| self.held[&start_ts].lists(start_ts)).collect()
    }

    /// Every transaction that holds a lock, oldest first.
    pub fn holders(&self) -> Vec<Holder> {
        let holder = |(Request { start_ts, owner, .. }, keys): (Request, &[Bytes])| Holder {
            start_ts,
            owner,
            key: keys[0].clone(),
            primary: None,
        };
        let mut holders: Vec<_> = self.lists().map(holder).collect();
        holders.dedup_by_key(|holder| holder.start_ts);
        holders
    }

    pub fn holds(&self, start_ts: Timestamp, key: &Bytes) -> bool {
        self.held.get(&start_ts).is_some_and(|held| held.keys.iter().any(|set| set.contains(key)))
    }

    /// The keys from `first` to `last` that have a queue.
    pub fn queued_keys(&self, first: &Bytes, last: &Bytes) -> impl Iterator<Item = &Bytes> {
        self.queues.range::<Bytes, _>(first..=last).map(|(key, _)| key)
    }

    /// The first waiter for `key` that is ahead of `request` and cannot share the key with it.
    pub fn waiter_ahead(&self, key: &Bytes, request: Request) -> Option<Request> {
        let waiting = self.queues.get(key)?.iter().filter(|waiter| !waiter.has_lapsed());
        let mut ahead = waiting.map(|w| w.request).take_while(|w| w.start_ts != request.start_ts);
        ahead.find(|waiter| waiter.mode.conflicts_with(request.mode))
    }

    /// No other transaction may hold any of the sorted keys in a conflicting mode.
    pub fn grant(&mut self, Request { start_ts, owner, mode }: Request, keys: &[Bytes]) {
        if keys.is_empty() {
            return;
        }
        let empty = || Held { owner, keys: Default::default(), indexed: Vec::new() };
        let held = self.held.entry(start_ts).or_insert_with(empty);
        held.keys[mode as usize].add(keys);
        if held.indexed.len() + keys.len() > MAX_INDEXED_KEYS {
            self.unindexed.insert(start_ts);
        } else {
            held.indexed.extend_from_slice(keys);
            self.index.extend(keys.iter().map(|key| (key.clone(), start_ts)));
        }
    }

    pub fn release(&mut self, start_ts: Timestamp) {
        for key in self.held.remove(&start_ts).into_iter().flat_map(|held| held.indexed) {
            self.index.remove(&(key, start_ts));
        }
        self.unindexed.remove(&start_ts);
        self.give_up_kept_places(start_ts);
    }

    pub fn release_keys(&mut self, start_ts: Timestamp, sorted: &[Bytes]) {
        let sets = self.held.get_mut(&start_ts).into_iter().flat_map(|held| &mut held.keys);
        sets.for_each(|set| set.remove(sorted));
    }

    pub fn release_all(&mut self) {
        self.held.clear();
        self.index.clear();
        self.unindexed.clear();
    }

    /// The locks of a region that is split off. Its waiters queue anew.
    pub fn within(&self, range: &KeyRange) -> Self {
        let mut share = Self::default();
        for (request, keys) in self.lists() {
            share.grant(request, range.select(keys, |key| key));
        }
        share
    }

    /// Takes the place that was kept for the transaction, or else a new one at the back. One that
    /// already holds the key goes to the front, since the others wait for it.
    pub fn enqueue(&mut self, key: Bytes, request: Request, at_front: bool) -> Ticket {
        let ticket = Ticket { key: key.clone(), turn: Arc::default() };
        let waiter = Waiter { request, turn: ticket.turn.clone(), away_until: None };
        let queue = self.queues.entry(key).or_default();
        queue.retain(|waiter| !waiter.has_lapsed());
        match queue.iter_mut().find(|known| known.request.start_ts == request.start_ts) {
            Some(kept) => *kept = waiter,
            None if at_front => queue.push_front(waiter),
            None => queue.push_back(waiter),
        }
        ticket
    }

    /// With `keep_place`, the transaction's next call goes on from here if it comes soon.
    pub fn leave(&mut self, ticket: &Ticket, keep_place: bool) {
        let Some(queue) = self.queues.get_mut(&ticket.key) else { return };
        let position = queue.iter().position(|waiter| Arc::ptr_eq(&waiter.turn, &ticket.turn));
        match position {
            Some(position) if keep_place => {
                queue[position].away_until = Some(Instant::now() + PLACE_KEPT);
            }
            Some(position) => drop(queue.remove(position)),
            None => {}
        }
        wake_first(queue);
        if queue.is_empty() {
            self.queues.remove(&ticket.key);
        }
    }

    /// Drops the places that are kept for the transaction, and those that have lapsed.
    pub fn give_up_kept_places(&mut self, start_ts: Timestamp) {
        self.queues.retain(|_, queue| {
            let length = queue.len();
            queue.retain(|waiter| {
                waiter.away_until.is_none()
                    || (waiter.request.start_ts != start_ts && !waiter.has_lapsed())
            });
            if queue.len() < length {
                wake_first(queue);
            }
            !queue.is_empty()
        });
    }

    /// Sends the first waiter for each key to look again.
    pub fn wake_first_waiters(&self) {
        self.queues.values().for_each(wake_first);
    }

    pub fn wake_all_waiters(&self) {
        self.queues.values().flatten().for_each(|waiter| waiter.turn.notify_one());
    }
}

fn wake_first(queue: &VecDeque<Waiter>) {
    if let Some(first) = queue.iter().find(|waiter| waiter.away_until.is_none()) {
        first.turn.notify_one();
    }
}

impl From<&Lock> for Request {
    fn from(lock: &Lock) -> Self {
        Self { start_ts: lock.start_ts, owner: lock.owner, mode: lock.mode() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn key(number: u64) -> Bytes {
        number.to_be_bytes().to_vec().into()
    }

    #[test]
    fn a_short_write_meets_only_the_holders_of_its_keys_and_the_large_ones() {
        let mut locks = RowLocks::default();
        let request =
            |ts| Request { start_ts: Timestamp(ts), owner: Owner::default(), mode: Mode::Shared };
        (1..=1000).for_each(|ts| locks.grant(request(ts), &[key(ts), key(ts + 1)]));
        locks.grant(request(500), &(2000..2100).map(key).collect::<Vec<_>>());
        let near = |locks: &RowLocks, number| -> BTreeSet<u64> {
            let lists = locks.lists_near([key(number)].iter());
            lists.iter().map(|(holder, _)| holder.start_ts.0).collect()
        };
        assert_eq!(near(&locks, 8), [7, 8, 500].into());
        assert_eq!(near(&locks, 2050), [500].into());
        locks.release(Timestamp(500));
        locks.release(Timestamp(7));
        assert_eq!(near(&locks, 8), [8].into());
        (1..=1000).for_each(|ts| locks.release(Timestamp(ts)));
        assert!(locks.index.is_empty());
    }
}
