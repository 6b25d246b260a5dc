//! The handle through which an application uses one group.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use bytes::Bytes;
use copra_proto::ids::{PeerId, RegionId};
use copra_proto::metadata::Peer;
use parking_lot::Mutex;
use tokio::sync::{Notify, mpsc, oneshot};

use crate::backlog::Backlog;
use crate::driver::{Command, Request};
use crate::lease::Clock;
use crate::{Fatal, StateMachine, Vacancy};

/// The largest entry that can be proposed. One must fit in a message of the transport.
pub const MAX_ENTRY_BYTES: usize = 32 << 20;

const KEEPING_UP_ENTRIES: u64 = 64;

/// Why a proposal has no reply. Only after `Unknown` can the entry still take effect.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ProposeError {
    #[error("this replica does not lead the group in that term")]
    NotLeader,
    #[error("a log entry of {0} bytes is too large")]
    TooLarge(usize),
    #[error("another membership change is under way")]
    MembershipBusy,
    #[error("leadership was lost after the entry was appended; it may or may not be committed")]
    Unknown,
}

/// This replica cannot serve a read.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("this replica does not lead the group")]
pub struct NotLeader;

/// A replica's view of its group, for administration and tests.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Status {
    pub term: u64,
    pub is_leader: bool,
    /// The log holds the entries in `truncated + 1..=last`.
    pub truncated: u64,
    pub last: u64,
    pub committed: u64,
    pub applied: u64,
    /// On a leader, the last index known to be synced on each replica.
    pub matched: Vec<(PeerId, u64)>,
    /// On a leader, by how many entries it lets a follower lag on purpose.
    pub held_back: u64,
    /// On a leader, the replicas that have answered within an election timeout.
    pub answering: Vec<PeerId>,
}

impl Status {
    /// Whether, as its leader knows, a replica runs, has data, and is at most a moment behind.
    pub fn keeps_up(&self, peer: PeerId) -> bool {
        let matched =
            self.matched.iter().find(|(id, _)| *id == peer).map_or(0, |(_, index)| *index);
        self.answering.contains(&peer)
            && matched > 0
            && matched >= self.truncated
            && matched + self.held_back + KEEPING_UP_ENTRIES >= self.committed
    }
}

/// What the driver and the apply task publish, so that a read needs neither.
pub(crate) struct Shared {
    pub clock: Clock,
    /// The term in which Raft says that this replica leads, or zero.
    pub leading: AtomicU64,
    /// The term in which the machine has been told that it leads, or zero.
    pub serving: AtomicU64,
    pub lease_until_ns: AtomicU64,
    /// The highest index that another replica can know to be committed, and that reads wait for.
    pub announced: AtomicU64,
    pub applied: AtomicU64,
    pub durable: AtomicU64,
    pub backlog: Backlog,
    pub leader: Mutex<Option<Peer>>,
    /// Signalled when `leading`, `serving` or `applied` changes.
    pub changed: Notify,
}

impl Shared {
    pub fn new(clock: Clock) -> Self {
        Self {
            clock,
            leading: AtomicU64::new(0),
            serving: AtomicU64::new(0),
            lease_until_ns: AtomicU64::new(0),
            announced: AtomicU64::new(0),
            applied: AtomicU64::new(0),
            durable: AtomicU64::new(0),
            backlog: Backlog::default(),
            leader: Mutex::new(None),
            changed: Notify::new(),
        }
    }

    /// The term, if a lease of that term holds now. The driver clears `leading` before it touches
    /// the lease of another term, so reading it on both sides ties the lease to the term.
    fn leased_term(&self) -> Option<u64> {
        let term = self.leading.load(SeqCst);
        let until = self.lease_until_ns.load(SeqCst);
        let holds = until == u64::MAX || self.clock.now_ns() < until;
        (term != 0 && holds && self.leading.load(SeqCst) == term).then_some(term)
    }

    fn has_applied(&self, term: u64, index: u64) -> bool {
        self.serving.load(SeqCst) == term && self.applied.load(SeqCst) >= index
    }
}

pub(crate) type ReplySender<M> = oneshot::Sender<Result<<M as StateMachine>::Reply, ProposeError>>;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum EntryKind {
    Plain,
    /// Reads do not wait for it.
    Guarded,
    /// Guarded, and in no hurry.
    Deferred,
    Membership,
}

pub(crate) struct Proposal<M: StateMachine> {
    pub term: u64,
    pub data: Bytes,
    pub kind: EntryKind,
    pub reply: ReplySender<M>,
}

/// One group's replica on this node. Cheap to clone.
pub struct Group<M: StateMachine> {
    pub(crate) id: RegionId,
    pub(crate) shared: Arc<Shared>,
    pub(crate) driver: mpsc::UnboundedSender<Command<M>>,
}

impl<M: StateMachine> Clone for Group<M> {
    fn clone(&self) -> Self {
        Self { id: self.id, shared: self.shared.clone(), driver: self.driver.clone() }
    }
}

impl<M: StateMachine> Group<M> {
    pub fn id(&self) -> RegionId {
        self.id
    }

    /// Appends `data`, which must not be empty, if this replica still leads in `term`. Resolves once
    /// a majority has synced the entry and the local machine has applied it.
    ///
    /// The proposal is queued by the call itself, so calls are appended in order and dropping the
    /// future withdraws nothing. By the time it yields `Unknown`, [`Self::leading_term`] no longer
    /// gives `term`.
    pub fn propose(
        &self,
        term: u64,
        data: Bytes,
    ) -> impl Future<Output = Result<M::Reply, ProposeError>> + Send + use<M> {
        self.submit(term, data, EntryKind::Plain)
    }

    /// Like [`Self::propose`], but [`Self::read_barrier`] does not wait for the entry in this term.
    /// Until it is applied, the caller must itself hold back the reads that it would change.
    pub fn propose_guarded(
        &self,
        term: u64,
        data: Bytes,
    ) -> impl Future<Output = Result<M::Reply, ProposeError>> + Send + use<M> {
        self.submit(term, data, EntryKind::Guarded)
    }

    /// Like [`Self::propose_guarded`], for an entry that nobody waits for. It shares the messages and
    /// syncs of the group's next proposal, if that comes within a [lull](crate::Tuning::lull).
    pub fn propose_deferred(
        &self,
        term: u64,
        data: Bytes,
    ) -> impl Future<Output = Result<M::Reply, ProposeError>> + Send + use<M> {
        self.submit(term, data, EntryKind::Deferred)
    }

    /// Ends the wait of the deferred proposals made so far.
    pub fn hurry(&self) {
        self.request(Request::Hurry);
    }

    /// Like [`Self::propose`], for an entry after which [`StateMachine::peers`] may differ. One
    /// entry may add or remove learners, change one voter, enter a joint configuration or leave it.
    pub fn propose_membership(
        &self,
        term: u64,
        data: Bytes,
    ) -> impl Future<Output = Result<M::Reply, ProposeError>> + Send + use<M> {
        self.submit(term, data, EntryKind::Membership)
    }

    fn submit(
        &self,
        term: u64,
        data: Bytes,
        kind: EntryKind,
    ) -> impl Future<Output = Result<M::Reply, ProposeError>> + Send + use<M> {
        assert!(!data.is_empty(), "empty entries are Raft's own");
        let (reply, outcome) = oneshot::channel();
        let queued = if data.len() > MAX_ENTRY_BYTES {
            Err(ProposeError::TooLarge(data.len()))
        } else if self.request(Request::Propose(Proposal { term, data, kind, reply })) {
            Ok(())
        } else {
            Err(ProposeError::NotLeader)
        };
        async move {
            queued?;
            outcome.await.unwrap_or(Err(ProposeError::Unknown))
        }
    }

    /// Returns the term once the machine reflects everything that any replica had applied when the
    /// call began, except for guarded entries. Check the key range afterwards: a split may have been
    /// among the others.
    ///
    /// Under a lease this is a few atomic loads. Otherwise it waits for a round of heartbeats.
    pub async fn read_barrier(&self) -> Result<u64, NotLeader> {
        let shared = &*self.shared;
        let term = match shared.leased_term() {
            Some(term) => term,
            None if shared.leading.load(SeqCst) == 0 => return Err(NotLeader),
            None => self.ask(Request::ConfirmLeadership).await.ok_or(NotLeader)?,
        };
        let index = shared.announced.load(SeqCst);
        while !shared.has_applied(term, index) {
            let changed = shared.changed.notified();
            if shared.leading.load(SeqCst) != term {
                return Err(NotLeader);
            }
            if !shared.has_applied(term, index) {
                changed.await;
            }
        }
        Ok(term)
    }

    /// The term in which this replica believes that it leads and the machine has been told so.
    /// Enough for proposing, but not for reading.
    pub fn leading_term(&self) -> Option<u64> {
        let term = self.shared.leading.load(SeqCst);
        (term != 0 && self.shared.serving.load(SeqCst) == term).then_some(term)
    }

    /// Who probably leads.
    pub fn leader(&self) -> Option<Peer> {
        *self.shared.leader.lock()
    }

    /// Says that the machine would restart from `index` or later, so the log up to it may go.
    pub fn set_durable(&self, index: u64) {
        self.shared.durable.fetch_max(index, SeqCst);
    }

    /// Starts an election without waiting for the timeout, unless a live leader is known.
    pub fn campaign(&self) {
        self.request(Request::Campaign);
    }

    /// Starts handing leadership to `to`. Proposals are refused meanwhile.
    pub fn transfer_leader(&self, to: PeerId) {
        self.request(Request::TransferLeader(to));
    }

    /// Hands leadership to whichever of `candidates` has most of the log, and waits for the
    /// term to end. Returns false if none keeps up. They must be voters.
    pub async fn hand_over(&self, candidates: &[PeerId]) -> bool {
        let Some(status) = self.status().await.filter(|status| status.is_leader) else {
            return true;
        };
        let able = status
            .matched
            .iter()
            .filter(|(peer, _)| candidates.contains(peer) && status.keeps_up(*peer));
        let Some((successor, _)) = able.max_by_key(|(_, matched)| *matched) else { return false };
        self.transfer_leader(*successor);
        loop {
            let changed = self.shared.changed.notified();
            // A transfer that fails ends the term too.
            if self.shared.leading.load(SeqCst) != status.term {
                return true;
            }
            changed.await;
        }
    }

    /// `None` once the replica or the host has stopped.
    pub async fn status(&self) -> Option<Status> {
        self.ask(Request::Status).await
    }

    /// Claims the place of a group that a split creates, in which this node is `peer`. Call it from
    /// `apply`, make the child's machine durable, and then [`Vacancy::open`] it at
    /// [`crate::INITIAL_INDEX`]. If this replica leads, the child campaigns at once.
    ///
    /// `None` means that the child already exists here or was removed: leave its state alone.
    pub async fn split_off(
        &self,
        child: RegionId,
        peer: PeerId,
    ) -> Result<Option<Vacancy<M>>, Fatal> {
        Vacancy::reserve(&self.driver, child, peer, Some(self.id)).await
    }

    /// Ends a replica that is no longer a member: drops its log and leaves a tombstone, so that its
    /// peer id is never used here again. Returns once the machine is dropped: then delete its
    /// state.
    pub async fn retire(&self) -> Result<(), Fatal> {
        let (witness, applier_gone) = oneshot::channel();
        let retired = self.ask(|reply| Request::Retire { reply, witness }).await;
        let _ = applier_gone.await;
        retired.ok_or_else(|| Fatal::new("the replica has stopped"))
    }

    pub(crate) fn request(&self, request: Request<M>) -> bool {
        self.driver.send(Command::Group(self.id, request)).is_ok()
    }

    async fn ask<T>(&self, request: impl FnOnce(oneshot::Sender<T>) -> Request<M>) -> Option<T> {
        let (reply, answer) = oneshot::channel();
        self.request(request(reply));
        answer.await.ok()
    }
}
