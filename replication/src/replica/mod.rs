//! One group's replica inside the driver: a `raft` node, and what waits on it.
//!
//! A replica starts *empty*, with no machine, no entries and no members. It can vote, because a
//! group made by a split may need the vote of a node that missed the split. It gets its machine
//! when the application opens it or a snapshot arrives (`lifecycle`). From then on `ready` carries
//! out what `raft` decides.

mod lifecycle;
mod ready;
mod rest;
mod spares;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use copra_proto::ids::{NodeId, PeerId, RegionId};
use copra_proto::metadata::Peer;
use raft::eraftpb::{Message, MessageType};
use raft::{RawNode, SnapshotStatus, StateRole};
use tokio::sync::mpsc;

use self::lifecycle::Phase;
use self::ready::AfterSync;
use self::rest::Rest;
use self::spares::Spares;
use crate::apply::Work;
use crate::driver::{Command, Request};
use crate::group::{EntryKind, Proposal, ReplySender, Shared};
use crate::host::{Context, TaskGuard};
use crate::lease::{ELECTION_TICKS, HEARTBEAT_TICKS, Lease, PROMISE_TICKS};
use crate::outbox::Outbox;
use crate::storage::Storage;
use crate::{Fatal, Group, LogChange, ReplicaState, StateMachine, Status, membership};

const MAX_APPEND_BYTES: u64 = 512 << 10;
const MAX_APPENDS_IN_FLIGHT: usize = 64;
/// How soon an election that is known to be stuck is tried again.
const RETRY_TICKS: usize = 3;
/// The context by which `raft` marks the election that a transfer starts.
const TRANSFER_CONTEXT: &[u8] = b"CampaignTransfer";

/// What all replicas of a driver share.
pub(crate) struct Surroundings<M: StateMachine> {
    pub context: Arc<Context>,
    pub guard: TaskGuard,
    pub driver: mpsc::UnboundedSender<Command<M>>,
    pub outbox: Outbox,
    pub ticks: u64,
    /// The tick in which each node's pulse was last heard.
    pub pulses: BTreeMap<NodeId, u64>,
    /// The nodes that follow a group which rests under this one.
    pub awaiting_pulse: BTreeSet<NodeId>,
    /// The groups that hold proposals or appends back until the end of this lull.
    pub holding: BTreeSet<RegionId>,
}

impl<M: StateMachine> Surroundings<M> {
    fn ticks_ns(&self, ticks: u32) -> u64 {
        (self.context.config.tuning.tick * ticks).as_nanos() as u64
    }
}

pub(crate) struct Replica<M: StateMachine> {
    group: Group<M>,
    node: RawNode<Storage>,
    phase: Phase<M>,
    /// The apply task's queue.
    applier: Option<mpsc::UnboundedSender<Work<M>>>,
    peers: Vec<Peer>,
    /// The nodes of peers that have written to us and are not in `peers` yet.
    strangers: BTreeMap<u64, NodeId>,
    /// The index at which `peers` last may have changed.
    peers_index: u64,
    /// Membership entries that were handed to the apply task and have not come back.
    reconfiguring: VecDeque<u64>,
    /// The last index handed to the apply task.
    handed: u64,

    /// Present exactly while this replica leads.
    lease: Option<Lease>,
    /// The apply task has been sent `SetLeading` for the lease's term.
    told_leading: bool,
    queued: Vec<Proposal<M>>,
    /// Somebody waits for one of `queued`.
    is_awaited: bool,
    spares: Spares,
    /// While this replica leads, all entries above this are guarded ones.
    last_unguarded: u64,
    /// The proposers of this term's entries that are not handed over yet, by index.
    proposed: VecDeque<(u64, ReplySender<M>)>,
    snapshots_sending: usize,

    rest: Rest,
    election_timeout: usize,
    /// Until then this replica neither votes nor campaigns.
    promised_until_ns: u64,
    /// By the number of the log batch that each waits for.
    unsynced: VecDeque<(u64, AfterSync)>,
    /// The batch with the latest change of term or vote, until it is synced.
    unsynced_vote: Option<u64>,
}

fn raft_node(
    id: RegionId,
    state: ReplicaState,
    peers: &[Peer],
    applied: u64,
    context: &Context,
) -> Result<RawNode<Storage>, Fatal> {
    let config = raft::Config {
        id: state.peer,
        applied,
        election_tick: ELECTION_TICKS,
        heartbeat_tick: HEARTBEAT_TICKS,
        pre_vote: true,
        check_quorum: true,
        max_size_per_msg: MAX_APPEND_BYTES,
        max_inflight_msgs: MAX_APPENDS_IN_FLIGHT,
        // Followers serve nothing, so the commit index can wait for the next append or heartbeat.
        skip_bcast_commit: true,
        ..raft::Config::default()
    };
    let storage = Storage::new(
        id,
        context.config.log.clone(),
        context.read_budget.clone(),
        state,
        membership::conf_state(peers),
    );
    RawNode::new(&config, storage, &slog::Logger::root(slog::Discard, slog::o!()))
        .map_err(Fatal::new)
}

impl<M: StateMachine> Replica<M> {
    /// A replica without a machine, whether or not `state` has a log.
    pub fn new(id: RegionId, state: ReplicaState, around: &Surroundings<M>) -> Result<Self, Fatal> {
        let context = &around.context;
        let shared = Arc::new(Shared::new(context.clock));
        Ok(Self {
            group: Group { id, shared, driver: around.driver.clone() },
            phase: if state.retired { Phase::Retired } else { Phase::empty(context) },
            node: raft_node(id, state, &[], 0, context)?,
            applier: None,
            peers: Vec::new(),
            strangers: BTreeMap::new(),
            peers_index: 0,
            reconfiguring: VecDeque::new(),
            handed: 0,
            lease: None,
            told_leading: false,
            queued: Vec::new(),
            is_awaited: false,
            spares: Spares::default(),
            last_unguarded: 0,
            proposed: VecDeque::new(),
            snapshots_sending: 0,
            rest: Rest::AWAKE,
            election_timeout: draw_election_timeout(context),
            promised_until_ns: 0,
            unsynced: VecDeque::new(),
            unsynced_vote: None,
        })
    }

    fn state(&self) -> &ReplicaState {
        &self.node.store().state
    }

    fn is_leader(&self) -> bool {
        self.node.raft.state == StateRole::Leader
    }

    fn node_of(&self, peer: u64) -> Option<NodeId> {
        let member = self.peers.iter().find(|member| member.id.0 == peer);
        member.map(|member| member.node).or_else(|| self.strangers.get(&peer).copied())
    }

    fn hand_over(&self, work: Work<M>) {
        // If the task has ended, it has failed the host.
        if let Some(applier) = &self.applier {
            let _ = applier.send(work);
        }
    }

    /// Supports the lease of whichever leader was just heard, or was heard before a restart.
    pub fn promise(&mut self, around: &Surroundings<M>) {
        self.promised_until_ns = around.context.clock.now_ns() + around.ticks_ns(PROMISE_TICKS);
    }

    fn has_promised(&self) -> bool {
        self.group.shared.clock.now_ns() < self.promised_until_ns
    }

    pub fn handle(
        &mut self,
        request: Request<M>,
        around: &mut Surroundings<M>,
    ) -> Result<(), Fatal> {
        if !matches!(request, Request::ConfirmLeadership(_) | Request::Status(_) | Request::Hurry) {
            self.wake();
        }
        match request {
            Request::Propose(proposal) => {
                if proposal.kind == EntryKind::Deferred {
                    around.holding.insert(self.group.id);
                } else {
                    self.is_awaited = true;
                }
                self.queued.push(proposal);
            }
            Request::Hurry => self.is_awaited = !self.queued.is_empty(),
            Request::ConfirmLeadership(reply) => {
                self.observe_role(around);
                if let Some(lease) = &mut self.lease {
                    lease.add_read(reply);
                    self.settle_lease(around);
                }
            }
            Request::Campaign => self.campaign(),
            Request::TransferLeader(to) => self.transfer_leader(to, around),
            Request::Status(reply) => drop(reply.send(self.status(around))),
            Request::Retire { reply, witness } => {
                self.hand_over(Work::End { _witness: witness });
                self.retire(reply, around)?;
            }
            Request::Open { machine, applied } => self.open(machine, applied, around)?,
            Request::Release => self.release(around),
            Request::Reconfigure { index, peers } => self.reconfigure(index, peers, around)?,
            Request::Installed(peers) => self.installed(peers, around)?,
            Request::SnapshotSent { to, delivered } => {
                self.snapshots_sending = self.snapshots_sending.saturating_sub(1);
                let status =
                    if delivered { SnapshotStatus::Finish } else { SnapshotStatus::Failure };
                self.node.report_snapshot(to, status);
            }
        }
        Ok(())
    }

    pub fn receive(&mut self, from: NodeId, message: Message, around: &mut Surroundings<M>) {
        if self.node_of(message.from).is_none() {
            self.strangers.insert(message.from, from);
        }
        let Some(message) = self.admit(message) else { return };
        let raft = &self.node.raft;
        match message.msg_type {
            MessageType::MsgRequestVote | MessageType::MsgRequestPreVote
                if self.has_promised() && message.context != TRANSFER_CONTEXT =>
            {
                return;
            }
            // Of two candidates in one term, one tries again soon, and the other then supports it.
            MessageType::MsgRequestVote
                if raft.state == StateRole::Candidate
                    && message.term == raft.term
                    && raft.id < message.from =>
            {
                self.hasten_election();
            }
            MessageType::MsgAppend
                if !around.outbox.takes_entries()
                    || !around.context.takes_entries(&self.group.shared.backlog) =>
            {
                return self.wake();
            }
            MessageType::MsgHeartbeat if message.term >= raft.term => {
                if message.commit > raft.raft_log.last_index() {
                    let cause =
                        format!("group {} has lost entries that it acknowledged", self.group.id);
                    return around.context.fail(Fatal::new(cause));
                }
                self.promise(around);
            }
            MessageType::MsgHeartbeatResponse => {
                if let Some(lease) = self.lease.as_mut().filter(|lease| lease.term == message.term)
                {
                    lease.record_echo(message.from, &message.context);
                    self.settle_lease(around);
                }
            }
            MessageType::MsgTimeoutNow if !self.prepare_campaign() => return,
            // Snapshots come with their contents, and nothing is forwarded to a leader.
            MessageType::MsgSnapshot
            | MessageType::MsgPropose
            | MessageType::MsgReadIndex
            | MessageType::MsgTransferLeader => return,
            _ => {}
        }
        let answers_append = message.msg_type == MessageType::MsgAppendResponse;
        self.step(message, around);
        if answers_append {
            self.spares.rank(self.node.raft.id, self.node.raft.prs());
        }
    }

    /// Advances the timers, and returns whether there may be something to do.
    pub fn tick(&mut self, around: &mut Surroundings<M>) -> bool {
        if !self.tick_at_rest(around) {
            self.tick_awake(around);
        }
        self.truncate_log(around.context.config.tuning.max_retained_entries, around);
        self.node.has_ready()
    }

    fn tick_awake(&mut self, around: &mut Surroundings<M>) {
        let may_campaign = self.prepare_campaign() && !self.has_promised();
        let raft = &mut self.node.raft;
        if raft.state != StateRole::Leader && !may_campaign {
            raft.election_elapsed += 1;
        } else {
            // `raft` draws its timeouts from a generator that cannot be seeded.
            raft.set_randomized_election_timeout(self.election_timeout);
            let was_transferring = raft.lead_transferee.is_some();
            raft.tick();
            if raft.election_elapsed == 0 {
                self.election_timeout = draw_election_timeout(&around.context);
            }
            if was_transferring && raft.lead_transferee.is_none() && raft.state == StateRole::Leader
            {
                self.start_new_term(around);
            }
        }
        // A pre-vote disturbs nobody, so one that went unanswered is soon repeated.
        if self.node.raft.state == StateRole::PreCandidate {
            self.hasten_election();
        }
    }

    fn hasten_election(&mut self) {
        let elapsed = &mut self.node.raft.election_elapsed;
        *elapsed = (self.election_timeout - RETRY_TICKS).max(*elapsed);
    }

    /// Tells `raft` what is applied, and says whether an election could be seen through.
    fn prepare_campaign(&mut self) -> bool {
        if !matches!(self.phase, Phase::Running) {
            return false;
        }
        let reconfigured = self.reconfiguring.front().map_or(self.handed, |index| index - 1);
        let applied = self.group.shared.applied.load(SeqCst).min(reconfigured);
        // The apply task reports a change of members just before it publishes that entry's index,
        // and `raft` panics if its own goes back.
        self.node.advance_apply_to(applied.max(self.node.raft.raft_log.applied));
        let log = &self.node.raft.raft_log;
        // `raft` asserts this of a winner, and a sole voter wins without waiting for a sync.
        log.persisted == log.last_index()
    }

    fn campaign(&mut self) {
        let is_alone = self.node.raft.prs().is_singleton();
        if self.prepare_campaign()
            && self.node.raft.promotable()
            && (is_alone || !self.has_promised())
        {
            let _ = self.node.campaign();
        }
    }

    fn transfer_leader(&mut self, to: PeerId, around: &mut Surroundings<M>) {
        self.observe_role(around);
        self.append_queued();
        if let Some(lease) = &mut self.lease {
            self.node.transfer_leader(to.0);
            lease.forfeited |= self.node.raft.lead_transferee.is_some();
            self.settle_lease(around);
        }
    }

    /// The local log has stalled. If the others commit without it, one of them should lead: this
    /// replica can apply nothing, and so answer nobody. If they are as slow, a change gains nothing.
    pub fn yield_to_faster_disks(&mut self, around: &mut Surroundings<M>) {
        let raft = &self.node.raft;
        if !self.is_leader()
            || raft.lead_transferee.is_some()
            || raft.raft_log.committed <= raft.raft_log.persisted
        {
            return;
        }
        let voters = raft.prs().iter().filter(|(id, _)| raft.prs().conf().voters().contains(**id));
        if let Some((_, best)) = voters.map(|(id, progress)| (progress.matched, *id)).max() {
            self.transfer_leader(PeerId(best), around);
        }
    }

    /// Gets the lease back after a transfer that failed, by handing over to ourselves.
    fn start_new_term(&mut self, around: &mut Surroundings<M>) {
        let (term, id) = (self.node.raft.term, self.node.raft.id);
        self.node.raft.become_follower(term, raft::INVALID_ID);
        self.observe_role(around);
        if self.prepare_campaign() {
            let msg_type = MessageType::MsgTimeoutNow;
            let _ =
                self.node.step(Message { msg_type, from: id, to: id, term, ..Message::default() });
        }
    }

    /// Lets the followers apply a split at the same time as we do. Returns whether we lead.
    pub fn announce_split(&mut self) -> bool {
        if self.is_leader() {
            self.node.raft.bcast_append();
        }
        self.is_leader()
    }

    fn reconfigure(
        &mut self,
        index: u64,
        peers: Vec<Peer>,
        around: &mut Surroundings<M>,
    ) -> Result<(), Fatal> {
        if self.reconfiguring.front() != Some(&index) {
            // The replica was retired meanwhile.
            return Ok(());
        }
        self.reconfiguring.pop_front();
        for change in membership::changes(&self.peers, &peers) {
            self.node.apply_conf_change(&change).map_err(Fatal::new)?;
        }
        self.node.advance_apply_to(index);
        (self.peers, self.peers_index) = (peers, index);
        if self.is_leader() && !self.node.raft.promotable() {
            let term = self.node.raft.term;
            self.node.raft.become_follower(term, raft::INVALID_ID);
        }
        self.settle_lease(around);
        Ok(())
    }

    /// The log store wants this group's old entries gone, whoever lags behind.
    pub fn shed_log(&mut self, around: &mut Surroundings<M>) {
        if matches!(self.phase, Phase::Running) {
            self.hand_over(Work::Flush);
            let log = &self.node.raft.raft_log;
            let unflushed = log.last_index().saturating_sub(self.group.shared.durable.load(SeqCst));
            // A follower that is merely a moment behind is not worth a snapshot.
            self.truncate_log(unflushed.min(MAX_APPENDS_IN_FLIGHT as u64), around);
        }
    }

    fn truncate_log(&mut self, max_retained: u64, around: &mut Surroundings<M>) {
        // A replica that is sent a snapshot continues from the entries after it.
        if !matches!(self.phase, Phase::Running) || self.snapshots_sending > 0 {
            return;
        }
        let durable = self.group.shared.durable.load(SeqCst).min(self.node.raft.raft_log.applied);
        let truncated = self.state().truncated().index;
        if durable <= truncated {
            return;
        }
        let mut index = durable;
        if self.is_leader() {
            let wanted_after =
                self.node.raft.prs().iter().map(|(_, progress)| progress.matched.max(truncated));
            index = wanted_after
                .filter(|&after| after + max_retained >= durable)
                .fold(durable, u64::min);
        }
        if index > truncated {
            self.node.mut_store().truncate(index);
            around.outbox.write(self.group.id, LogChange::Truncate(index));
            self.write_state(around);
        }
    }

    fn write_state(&self, around: &mut Surroundings<M>) {
        around.outbox.write(self.group.id, LogChange::SetState(self.state().clone()));
    }

    /// Whether this leader has heard from `peer` within an election timeout.
    fn answers(&self, peer: u64, around: &Surroundings<M>) -> bool {
        let timeout_ns = around.ticks_ns(ELECTION_TICKS as u32);
        let since_ns = around.context.clock.now_ns().saturating_sub(timeout_ns);
        self.lease.as_ref().is_some_and(|lease| lease.echoed_since(peer, since_ns))
    }

    fn status(&self, around: &Surroundings<M>) -> Status {
        let raft = &self.node.raft;
        let tracked = raft.prs().iter().filter(|_| self.is_leader());
        let mut matched: Vec<_> =
            tracked.map(|(id, progress)| (PeerId(*id), progress.matched)).collect();
        matched.sort_unstable();
        Status {
            term: raft.term,
            is_leader: self.is_leader(),
            truncated: self.state().truncated().index,
            last: raft.raft_log.last_index(),
            committed: raft.raft_log.committed,
            applied: self.group.shared.applied.load(SeqCst),
            answering: matched
                .iter()
                .map(|(id, _)| *id)
                .filter(|id| self.answers(id.0, around))
                .collect(),
            matched,
            held_back: self.spares.entries_held_back(),
        }
    }
}

impl<M: StateMachine> Drop for Replica<M> {
    fn drop(&mut self) {
        self.stop_leading();
    }
}

fn draw_election_timeout(context: &Context) -> usize {
    ELECTION_TICKS + (context.config.env.random() % ELECTION_TICKS as u64) as usize
}
