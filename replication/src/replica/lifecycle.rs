//! How a replica gets its machine, replaces it by a snapshot, and ends.
//!
//! The machine always moves first, durably, and the log is then reset to the machine's index:
//!
//! - *Bootstrap or split.* The machine is at `INITIAL_INDEX`, whose term is fixed.
//! - *Snapshot.* The replica stops taking entries and syncs a note of the snapshot's index and term.
//!   Then the machine installs it.
//!
//! After a crash in between, opening the machine finds the same facts and finishes the reset. The
//! reset keeps the term and the vote, so an empty replica's vote still counts once it is filled.
//! A split and a snapshot each need the replica to themselves, so the later one changes nothing.

use std::mem;
use std::sync::atomic::Ordering::SeqCst;

use copra_proto::ids::NodeId;
use copra_proto::metadata::Peer;
use raft::StateRole;
use raft::eraftpb::{Message, MessageType};
use tokio::sync::oneshot;

use super::ready::AfterSync;
use super::{Replica, Surroundings, raft_node};
use crate::apply::{self, Installer, Work};
use crate::host::Context;
use crate::machine::INITIAL_TERM;
use crate::snapshot::Verdict;
use crate::{Fatal, INITIAL_INDEX, LogChange, Position, ReplicaState, StateMachine, Vacancy};

/// How long an empty replica waits for a split before it lets the leader send a snapshot.
const SPLIT_GRACE_TICKS: u32 = 10;

pub(super) enum Phase<M: StateMachine> {
    Empty {
        wait_until_ns: u64,
        /// The last append, to answer as soon as a split has been applied.
        deferred: Option<Box<Message>>,
    },
    /// A [`Vacancy`] exists.
    Reserved {
        campaign: bool,
        deferred: Option<Box<Message>>,
    },
    Running,
    Installing {
        message: Box<Message>,
        installer: Option<Installer<M>>,
        reply: oneshot::Sender<Verdict>,
    },
    Retired,
}

impl<M: StateMachine> Phase<M> {
    pub fn empty(context: &Context) -> Self {
        let grace = context.config.tuning.tick * SPLIT_GRACE_TICKS;
        Self::Empty {
            wait_until_ns: context.clock.now_ns() + grace.as_nanos() as u64,
            deferred: None,
        }
    }
}

impl<M: StateMachine> Replica<M> {
    pub fn is(&self, peer: u64) -> bool {
        self.state().peer == peer && !matches!(self.phase, Phase::Retired)
    }

    /// Peer ids only grow, so a higher one on this node means that ours has left the group.
    pub fn gives_way_to(&self, peer: u64) -> bool {
        let holds_nothing = matches!(self.phase, Phase::Empty { .. } | Phase::Retired)
            && !self.state().is_initialized()
            && self.unsynced.is_empty();
        holds_nothing && peer > self.state().peer
    }

    /// Holds back the messages that the replica cannot act on in its phase.
    pub(super) fn admit(&mut self, message: Message) -> Option<Message> {
        let is_append = message.msg_type == MessageType::MsgAppend;
        let has_log = self.state().is_initialized();
        let clock = self.group.shared.clock;
        let deferred = match &mut self.phase {
            Phase::Running => return Some(message),
            Phase::Installing { .. } => return (!is_append).then_some(message),
            Phase::Retired => return None,
            // Its stored machine is about to be opened.
            _ if has_log => return None,
            Phase::Empty { wait_until_ns, deferred }
                if is_append && clock.now_ns() < *wait_until_ns =>
            {
                deferred
            }
            Phase::Reserved { deferred, .. } if is_append => deferred,
            Phase::Empty { .. } | Phase::Reserved { .. } => return Some(message),
        };
        *deferred = Some(Box::new(message));
        None
    }

    pub fn reserve(&mut self, for_split: bool, campaign: bool) -> Option<Vacancy<M>> {
        let existed = for_split && self.state().is_initialized();
        match &mut self.phase {
            Phase::Empty { deferred, .. } if !existed => {
                self.phase = Phase::Reserved { campaign, deferred: deferred.take() };
                Some(Vacancy::new(self.group.clone()))
            }
            _ => None,
        }
    }

    pub(super) fn release(&mut self, around: &Surroundings<M>) {
        if matches!(self.phase, Phase::Reserved { .. }) {
            self.phase = Phase::empty(&around.context);
        }
    }

    pub(super) fn open(
        &mut self,
        machine: M,
        applied: u64,
        around: &mut Surroundings<M>,
    ) -> Result<(), Fatal> {
        if matches!(self.phase, Phase::Retired) {
            // It was found obsolete as soon as the application had listed it.
            return Ok(());
        }
        let Phase::Reserved { campaign, deferred } = mem::replace(&mut self.phase, Phase::Running)
        else {
            return Err(Fatal::new(format!(
                "group {} was opened without a vacancy",
                self.group.id
            )));
        };
        self.group.shared.applied.store(applied, SeqCst);
        self.group.set_durable(applied);
        self.restart(machine.peers(), applied, around)?;
        self.spawn_applier(Some(machine), around);
        if let Some(append) = deferred {
            let _ = self.node.step(*append);
        }
        let raft = &self.node.raft;
        if raft.prs().is_singleton() || (campaign && raft.leader_id == raft::INVALID_ID) {
            self.campaign();
            self.observe_role(around);
        }
        Ok(())
    }

    fn spawn_applier(&mut self, machine: Option<M>, around: &Surroundings<M>) {
        self.applier =
            Some(apply::spawn(&around.context, around.guard.clone(), self.group.clone(), machine));
    }

    /// Brings the log in line with a machine that is durable at `applied`, and starts `raft` on it.
    fn restart(
        &mut self,
        peers: Vec<Peer>,
        applied: u64,
        around: &mut Surroundings<M>,
    ) -> Result<(), Fatal> {
        // A vote that `raft` has cast must reach the stored state before the node is replaced.
        self.advance(true, around)?;
        let id = self.group.id;
        let mut state = self.state().clone();
        let reset_to = match state.installing.take() {
            Some(snapshot) if snapshot.index == applied => Some(snapshot),
            _ if !state.is_initialized() => {
                Some(Position { index: INITIAL_INDEX, term: INITIAL_TERM })
            }
            _ => None,
        };
        if let Some(start) = reset_to {
            if state.term < start.term {
                (state.term, state.vote) = (start.term, raft::INVALID_ID);
            }
            (state.terms, state.last, state.commit) = (vec![start], start.index, start.index);
        }
        if state.term_at(applied).is_none() {
            let (first, last) = (state.truncated().index, state.last);
            let cause = format!(
                "group {id} is stored as of index {applied}, but its log spans {first} to {last}"
            );
            return Err(Fatal::new(cause));
        }
        state.commit = state.commit.max(applied);
        if reset_to.is_some() {
            around.outbox.write(id, LogChange::Clear);
        }
        self.replace_node(state, peers, applied, around)?;
        if reset_to.is_some() {
            self.write_state(around);
            // Whatever the new node acknowledges queues behind this.
            self.unsynced.push_back((around.outbox.sync(id), AfterSync::Send(Vec::new())));
        }
        Ok(())
    }

    fn replace_node(
        &mut self,
        state: ReplicaState,
        peers: Vec<Peer>,
        applied: u64,
        around: &Surroundings<M>,
    ) -> Result<(), Fatal> {
        self.node = raft_node(self.group.id, state, &peers, applied, &around.context)?;
        self.unsynced.retain(|(_, step)| !matches!(step, AfterSync::Persisted(_)));
        self.reconfiguring.clear();
        (self.peers, self.peers_index, self.handed) = (peers, applied, applied);
        Ok(())
    }

    /// Judges a `MsgSnapshot`, and if there is an installer and the snapshot is needed, installs it.
    pub fn receive_snapshot(
        &mut self,
        from: NodeId,
        message: Message,
        installer: Option<Installer<M>>,
        reply: oneshot::Sender<Verdict>,
        around: &mut Surroundings<M>,
    ) {
        let is_free = match self.phase {
            Phase::Running => true,
            Phase::Empty { .. } => !self.state().is_initialized(),
            _ => false,
        };
        if !is_free || message.term < self.node.raft.term {
            let _ = reply.send(Verdict::Refused);
            return;
        }
        let (msg_type, Message { from: leader, to, term, .. }) =
            (MessageType::MsgHeartbeat, &message);
        let heartbeat =
            Message { msg_type, from: *leader, to: *to, term: *term, ..Message::default() };
        self.receive(from, heartbeat, around);
        assert_eq!(self.node.raft.state, StateRole::Follower, "two leaders in term {term}");

        let metadata = message.get_snapshot().get_metadata();
        let snapshot = Position { index: metadata.index, term: metadata.term };
        let log = &self.node.raft.raft_log;
        if snapshot.index <= log.committed || log.match_term(snapshot.index, snapshot.term) {
            self.acknowledge_snapshot(message);
            let _ = reply.send(Verdict::Done);
            return;
        }
        if installer.is_none() {
            let _ = reply.send(Verdict::Wanted);
            return;
        }
        self.phase = Phase::Installing { message: Box::new(message), installer, reply };
        self.node.mut_store().state.installing = Some(snapshot);
        // The note follows every entry taken so far into the log.
        if let Err(cause) = self.advance(true, around) {
            return around.context.fail(cause);
        }
        self.write_state(around);
        self.unsynced.push_back((around.outbox.sync(self.group.id), AfterSync::Install));
    }

    /// Answers as `raft` does to an empty append at the snapshot's position, which the log has.
    fn acknowledge_snapshot(&mut self, mut message: Message) {
        let snapshot = message.take_snapshot();
        let metadata = snapshot.get_metadata();
        message.msg_type = MessageType::MsgAppend;
        (message.index, message.log_term, message.commit) =
            (metadata.index, metadata.term, metadata.index);
        let _ = self.node.step(message);
    }

    pub(super) fn start_install(&mut self, around: &Surroundings<M>) {
        let Phase::Installing { message, installer, .. } = &mut self.phase else { return };
        let index = message.get_snapshot().get_metadata().index;
        let Some(installer) = installer.take() else { return };
        if self.applier.is_none() {
            self.spawn_applier(None, around);
        }
        self.hand_over(Work::Install { index, installer });
    }

    pub(super) fn installed(
        &mut self,
        peers: Vec<Peer>,
        around: &mut Surroundings<M>,
    ) -> Result<(), Fatal> {
        if matches!(self.phase, Phase::Installing { .. })
            && let Phase::Installing { message, reply, .. } =
                mem::replace(&mut self.phase, Phase::Running)
        {
            let index = message.get_snapshot().get_metadata().index;
            tracing::info!(group = self.group.id.0, index, "installed a snapshot");
            self.restart(peers, index, around)?;
            self.acknowledge_snapshot(*message);
            let _ = reply.send(Verdict::Done);
        }
        Ok(())
    }

    pub(super) fn retire(
        &mut self,
        reply: oneshot::Sender<()>,
        around: &mut Surroundings<M>,
    ) -> Result<(), Fatal> {
        self.stop_leading();
        (self.phase, self.applier) = (Phase::Retired, None);
        *self.group.shared.leader.lock() = None;
        let tombstone =
            ReplicaState { peer: self.state().peer, retired: true, ..ReplicaState::default() };
        self.replace_node(tombstone, Vec::new(), 0, around)?;
        around.outbox.write(self.group.id, LogChange::Clear);
        self.write_state(around);
        self.unsynced.push_back((around.outbox.sync(self.group.id), AfterSync::Retired(reply)));
        Ok(())
    }
}
