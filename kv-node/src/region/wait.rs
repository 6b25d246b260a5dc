//! Waiting, on the leader, until nothing is in a call's way.

use std::pin::pin;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use bytes::Bytes;
use copra_proto::kv::{Blockers, Reason};
use tokio::time::{Instant, timeout_at};

use super::{Replica, State};
use crate::txn::{Claim, Obstacle, Request, Ticket};

/// The longest that one call queues. The client then checks on the holders and asks again.
const LONGEST_WAIT: Duration = Duration::from_secs(1);

/// What one look at the state came to.
pub(super) enum Look<T> {
    Clear(T),
    /// Look again when a latch or prewrite goes.
    Wait(Obstacle),
    /// Look again when this transaction is first in the key's queue.
    Queue(Obstacle, Queuing),
}

pub(super) struct Queuing {
    key: Bytes,
    request: Request,
    at_front: bool,
    /// If the wait runs out, keep the place for the next call.
    keep_place: bool,
}

impl Queuing {
    pub fn new(state: &State, request: Request, claim: &impl Claim, keep_place: bool) -> Self {
        Self {
            key: Bytes::copy_from_slice(claim.key()),
            request: Request { mode: claim.mode_in(request.mode), ..request },
            at_front: state.transactions.goes_first(request.start_ts, claim),
            keep_place,
        }
    }
}

/// Leaves a queue however the wait ends.
struct Place<'a> {
    replica: &'a Replica,
    ticket: Option<Ticket>,
    is_kept: bool,
    /// It is among the replica's `waiters`.
    is_counted: bool,
}

impl Place<'_> {
    /// No commit stays deferred while anybody waits: either its proposer sees the count, or this
    /// comes after the proposal.
    fn begin_waiting(&mut self) {
        if !std::mem::replace(&mut self.is_counted, true) {
            self.replica.waiters.fetch_add(1, SeqCst);
            self.replica.group.hurry();
        }
    }
}

impl Drop for Place<'_> {
    fn drop(&mut self) {
        if self.is_counted {
            self.replica.waiters.fetch_sub(1, SeqCst);
        }
        if let Some(ticket) = &self.ticket {
            self.replica.state.lock().transactions.row_locks.leave(ticket, self.is_kept);
        }
    }
}

impl Replica {
    /// Calls `look` with the state and term, as the confirmed leader, until it is clear. Other
    /// transactions are waited for no longer than `patience`, and then named in the refusal.
    pub(super) async fn when_clear<T>(
        &self,
        patience: Duration,
        mut look: impl FnMut(&mut State, u64) -> Result<Look<T>, Reason>,
    ) -> Result<T, Reason> {
        let mut place = Place { replica: self, ticket: None, is_kept: false, is_counted: false };
        let mut waiting_since = None;
        loop {
            let term = self.confirm_leadership().await?;
            let changed = pin!(self.changed.notified());
            let (obstacle, turn, keep_place) = {
                let mut state = self.state_in(term)?;
                match look(&mut state, term)? {
                    Look::Clear(found) => return Ok(found),
                    Look::Wait(obstacle) => (obstacle, None, false),
                    Look::Queue(obstacle, Queuing { key, request, at_front, keep_place }) => {
                        let row_locks = &mut state.transactions.row_locks;
                        if let Some(elsewhere) = place.ticket.take_if(|ticket| ticket.key != key) {
                            row_locks.leave(&elsewhere, false);
                        }
                        let enqueue = || row_locks.enqueue(key, request, at_front);
                        let ticket = place.ticket.get_or_insert_with(enqueue);
                        (obstacle, Some(ticket.turn.clone()), keep_place)
                    }
                }
            };
            place.begin_waiting();
            let since = *waiting_since.get_or_insert_with(Instant::now);
            let blocked = |holders| {
                (since + patience.min(LONGEST_WAIT), Reason::Blocked(Blockers { holders }))
            };
            let (deadline, refusal) = match obstacle {
                Obstacle::Held(holders) => blocked(holders),
                Obstacle::Promised(waiter) => blocked(vec![waiter]),
                Obstacle::Passing => (since + LONGEST_WAIT, Reason::Busy("a write is slow".into())),
            };
            let now = Instant::now();
            if now >= deadline {
                place.is_kept = keep_place;
                return Err(refusal);
            }
            // A latch in the way may turn into a lock, which this waiter would not be woken for.
            let deadline =
                if now < since + patience { deadline.min(since + patience) } else { deadline };
            let _ = match turn {
                Some(turn) => timeout_at(deadline, turn.notified()).await,
                None => timeout_at(deadline, changed).await,
            };
        }
    }
}
