//! Carries out what `raft` decides: appending, sending and applying, each when it is safe.

use std::mem;
use std::sync::atomic::Ordering::SeqCst;

use protobuf::Message as _;
use raft::eraftpb::{Entry, EntryType, Message, MessageType};
use raft::{ProgressState, SnapshotStatus};
use tokio::sync::oneshot;

use super::{Replica, Surroundings};
use crate::apply::Work;
use crate::group::{EntryKind, Proposal};
use crate::lease::{LEASE_TICKS, Lease};
use crate::snapshot::Delivery;
use crate::storage::entry_bytes;
use crate::{Fatal, LogChange, ProposeError, StateMachine, membership};

/// Something that waits for a log write to be synced.
pub(super) enum AfterSync {
    /// Tell `raft` that its ready with this number is durable.
    Persisted(u64),
    Send(Vec<Message>),
    Install,
    Retired(oneshot::Sender<()>),
}

impl<M: StateMachine> Replica<M> {
    pub fn advance(&mut self, may_append: bool, around: &mut Surroundings<M>) -> Result<(), Fatal> {
        self.observe_role(around);
        if may_append && self.is_awaited {
            let lull = around.context.config.tuning.lull().as_nanos() as u64;
            self.spares.note_proposal(around.context.clock.now_ns(), lull);
            self.append_queued();
        }
        if self.lease.as_ref().is_some_and(Lease::needs_round) {
            self.node.ping();
        }
        for read in self.node.store().postponed.take() {
            self.node.on_entries_fetched(read);
        }
        if self.node.has_ready() {
            // Committed entries may have to be read. At least one is handed over in any case.
            self.node
                .raft
                .set_max_committed_size_per_ready(around.context.read_budget.load(SeqCst));
            self.handle_ready(around);
        }
        self.node.store().read_failure.get().cloned().map_or(Ok(()), Err)
    }

    pub fn has_proposals(&self) -> bool {
        self.is_awaited
    }

    /// Lets go of all that was held back.
    pub fn end_lull(&mut self, around: &mut Surroundings<M>) {
        self.is_awaited = !self.queued.is_empty();
        for append in self.spares.release() {
            if let Some(to) = self.node_of(append.to) {
                around.outbox.send(to, self.group.id, &append);
            }
        }
    }

    pub fn has_more_to_do(&self) -> bool {
        self.node.has_ready() || !self.node.store().postponed.borrow().is_empty()
    }

    /// Publishes a change of leadership. This precedes any message of the new role, a vote above all.
    pub(super) fn observe_role(&mut self, around: &Surroundings<M>) {
        let leading = self.is_leader().then_some(self.node.raft.term);
        if self.lease.as_ref().map(|lease| lease.term) == leading {
            return;
        }
        self.stop_leading();
        if let Some(term) = leading {
            tracing::debug!(group = self.group.id.0, term, "leading");
            self.lease = Some(Lease::new(term, self.node.raft.id));
            self.last_unguarded = self.node.raft.raft_log.last_index();
            self.settle_lease(around);
            self.group.shared.leading.store(term, SeqCst);
            self.node.ping();
        }
    }

    pub(super) fn stop_leading(&mut self) {
        let Some(lease) = self.lease.take() else { return };
        tracing::debug!(group = self.group.id.0, term = lease.term, "no longer leading");
        self.group.shared.leading.store(0, SeqCst);
        self.group.shared.changed.notify_waiters();
        if mem::take(&mut self.told_leading) {
            self.hand_over(Work::SetLeading(None));
        }
        // Dropping their replies tells the proposers that the outcome is unknown.
        self.proposed.clear();
    }

    pub(super) fn settle_lease(&mut self, around: &Surroundings<M>) {
        let raft = &self.node.raft;
        if let Some(lease) = self.lease.as_mut().filter(|lease| lease.term == raft.term) {
            let until = lease.settle(raft.prs(), around.ticks_ns(LEASE_TICKS));
            self.group.shared.lease_until_ns.store(until, SeqCst);
        }
    }

    /// Appends this turn's proposals together, so that they travel in one message.
    pub(super) fn append_queued(&mut self) {
        self.is_awaited = false;
        if self.queued.is_empty() {
            return;
        }
        let raft = &self.node.raft;
        let takes_proposals =
            self.is_leader() && self.told_leading && raft.lead_transferee.is_none();
        let mut is_reconfiguring = raft.has_pending_conf();
        let first_index = raft.raft_log.last_index() + 1;
        let mut entries = Vec::with_capacity(self.queued.len());
        for Proposal { term, data, kind, reply } in self.queued.drain(..) {
            let mut entry = Entry::default();
            if !takes_proposals || term != raft.term {
                let _ = reply.send(Err(ProposeError::NotLeader));
                continue;
            } else if kind != EntryKind::Membership {
                entry.data = data;
            } else if mem::replace(&mut is_reconfiguring, true) {
                let _ = reply.send(Err(ProposeError::MembershipBusy));
                continue;
            } else {
                let change = membership::placeholder(&self.peers).write_to_bytes();
                entry.entry_type = EntryType::EntryConfChangeV2;
                entry.data = change.expect("a change has no required field").into();
                entry.context = data;
            }
            let index = first_index + entries.len() as u64;
            if !matches!(kind, EntryKind::Guarded | EntryKind::Deferred) {
                self.last_unguarded = index;
            }
            self.proposed.push_back((index, reply));
            entries.push(entry);
        }
        if entries.is_empty() {
            return;
        }
        let msg_type = MessageType::MsgPropose;
        let message =
            Message { msg_type, from: raft.id, entries: entries.into(), ..Message::default() };
        if self.node.step(message).is_err() {
            let appended = self.proposed.partition_point(|(index, _)| *index < first_index);
            for (_, reply) in self.proposed.drain(appended..) {
                let _ = reply.send(Err(ProposeError::NotLeader));
            }
        }
    }

    fn handle_ready(&mut self, around: &mut Surroundings<M>) {
        let mut ready = self.node.ready();
        assert!(ready.snapshot().is_empty(), "snapshots are installed before `raft` sees them");
        if let Some(soft) = ready.ss() {
            let leader = self.peers.iter().find(|peer| peer.id.0 == soft.leader_id);
            let known = mem::replace(&mut *self.group.shared.leader.lock(), leader.copied());
            if leader.is_some_and(|leader| known.is_none_or(|known| known.id != leader.id)) {
                around.context.counters.leader_changes.fetch_add(1, SeqCst);
            }
        }
        if self.peers.len() > 1 {
            let committed = self.node.raft.raft_log.committed;
            self.group.shared.announced.store(committed.min(self.last_unguarded), SeqCst);
        }

        let storage = self.node.mut_store();
        let mut voted = false;
        if let Some(hard) = ready.hs() {
            let state = &mut storage.state;
            voted = (state.term, state.vote) != (hard.term, hard.vote);
            (state.term, state.vote, state.commit) = (hard.term, hard.vote, hard.commit);
        }
        let entries = ready.take_entries();
        if !entries.is_empty() {
            storage.append(&entries);
            around.outbox.write(self.group.id, LogChange::Append(entries));
        }
        let number = ready.number();
        let batch = if ready.must_sync() {
            self.write_state(around);
            Some(around.outbox.sync(self.group.id))
        } else {
            self.unsynced.back().map(|(batch, _)| *batch)
        };
        if voted {
            self.unsynced_vote = batch;
        }

        // A leader's messages and heartbeat replies say nothing about the local disk, except that
        // they name a term, which a restart must not go back on.
        let (mut prompt, mut held) = (ready.take_messages(), ready.take_persisted_messages());
        prompt.extend(
            held.extract_if(.., |message| message.msg_type == MessageType::MsgHeartbeatResponse),
        );
        if batch.is_none() {
            prompt.append(&mut held);
        } else if self.unsynced_vote.is_some() {
            held.append(&mut prompt);
        }
        let committed = ready.take_committed_entries();
        self.node.advance_append_async(ready);
        self.apply(committed, around);
        self.send(prompt, around);
        match batch {
            Some(batch) => {
                self.unsynced.push_back((batch, AfterSync::Persisted(number)));
                if !held.is_empty() {
                    self.unsynced.push_back((batch, AfterSync::Send(held)));
                }
            }
            None => self.node.on_persist_ready(number),
        }
    }

    /// The log batch with this number and all before it are durable.
    pub fn synced(&mut self, number: u64, around: &mut Surroundings<M>) {
        self.unsynced_vote.take_if(|batch| *batch <= number);
        while self.unsynced.front().is_some_and(|(batch, _)| *batch <= number) {
            match self.unsynced.pop_front().map(|(_, step)| step) {
                Some(AfterSync::Persisted(ready)) => self.node.on_persist_ready(ready),
                Some(AfterSync::Send(messages)) => self.send(messages, around),
                Some(AfterSync::Install) => self.start_install(around),
                Some(AfterSync::Retired(reply)) => drop(reply.send(())),
                None => {}
            }
        }
    }

    fn send(&mut self, messages: Vec<Message>, around: &mut Surroundings<M>) {
        let (mut stamp, resting_index) = (None, self.resting_index());
        for mut message in messages {
            let Some(to) = self.node_of(message.to) else { continue };
            let lease = self.lease.as_mut().filter(|lease| lease.term == message.term);
            match (message.msg_type, lease) {
                (MessageType::MsgHeartbeat, Some(lease)) => {
                    let clock = around.context.clock;
                    message.index = resting_index;
                    message.context =
                        stamp.get_or_insert_with(|| lease.stamp(clock.now_ns())).clone();
                }
                // The snapshot must list its receiver, whom a change that is under way may remove.
                (MessageType::MsgSnapshot, Some(_))
                    if !self.reconfiguring.is_empty()
                        || self.peers.iter().all(|peer| peer.id.0 != message.to) =>
                {
                    self.node.report_snapshot(message.to, SnapshotStatus::Failure);
                    continue;
                }
                (MessageType::MsgSnapshot, Some(_)) => {
                    // Nor can it predate the receiver's joining.
                    let at_least = self.state().truncated().index.max(self.peers_index);
                    let (reply, snapshot) = oneshot::channel();
                    self.hand_over(Work::Snapshot { at_least, reply });
                    self.snapshots_sending += 1;
                    let (group, log) = (self.group.clone(), self.state().clone());
                    Delivery { group, to, message, log, snapshot }.spawn(&around.context);
                    continue;
                }
                (MessageType::MsgSnapshot, None) => continue,
                (MessageType::MsgAppend, Some(_)) => {
                    let (id, raft) = (self.group.id, &self.node.raft);
                    // Splits and changes of members or leader need every replica to keep up.
                    let can_wait = !message.entries.is_empty()
                        && message.index >= self.last_unguarded
                        && raft.lead_transferee.is_none()
                        && self.spares.includes(message.to, raft.prs());
                    let send = |append: &Message| around.outbox.send(to, id, append);
                    if self.spares.pass(message, can_wait, send) {
                        around.holding.insert(id);
                    }
                    continue;
                }
                _ => {}
            }
            around.outbox.send(to, self.group.id, &message);
        }
    }

    fn apply(&mut self, entries: Vec<Entry>, around: &Surroundings<M>) {
        let Some(last) = entries.last() else { return };
        let last_term = last.term;
        self.handed = last.index;
        let bytes = entries.iter().map(entry_bytes).sum();
        let charge = self.group.shared.backlog.charge(&around.context.backlog, bytes);
        let mut work = Vec::with_capacity(entries.len());
        for entry in entries {
            if entry.entry_type != EntryType::EntryNormal {
                self.reconfiguring.push_back(entry.index);
            }
            // A leader's own entries are never overwritten, so the index identifies the proposal.
            let is_ours = self.proposed.front().is_some_and(|(index, _)| *index == entry.index);
            let reply =
                if is_ours { self.proposed.pop_front().map(|(_, reply)| reply) } else { None };
            work.push((entry, reply));
        }
        self.hand_over(Work::Apply(work, charge));
        if !self.told_leading && self.lease.as_ref().is_some_and(|lease| lease.term == last_term) {
            self.told_leading = true;
            self.hand_over(Work::SetLeading(Some(last_term)));
        }

        let raft = &self.node.raft;
        let streaming = raft.prs().iter().filter(|(id, progress)| {
            self.is_leader() && **id != raft.id && progress.state == ProgressState::Replicate
        });
        let sent = streaming.map(|(_, progress)| progress.next_idx - 1).min().unwrap_or(u64::MAX);
        self.node.mut_store().evict(sent, self.handed);
    }
}
