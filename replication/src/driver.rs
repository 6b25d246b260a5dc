//! The one task that steps every group of a node. It never waits for a write or the network, and
//! reads only a little of the log in each turn.

use std::collections::{BTreeMap, BTreeSet, btree_map};
use std::future::pending;
use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use copra_proto::ids::{NodeId, PeerId, RegionId};
use copra_proto::metadata::Peer;
use futures::FutureExt;
use futures::future::BoxFuture;
use raft::eraftpb::{Message, MessageType};
use tokio::sync::{mpsc, oneshot};
use tokio::time::{self, MissedTickBehavior};

use crate::apply::Installer;
use crate::group::{EntryKind, Proposal};
use crate::host::{Context, TaskGuard};
use crate::lease::HEARTBEAT_TICKS;
use crate::outbox::{self, Outbox};
use crate::replica::{Replica, Surroundings};
use crate::snapshot::Verdict;
use crate::{Fatal, ReplicaState, StateMachine, Status, Vacancy};

/// Bounds one turn, so that ticks and finished syncs are seen under any load.
const MAX_COMMANDS_PER_TURN: usize = 1024;
/// One turn starts no further read of the log once it has read this much.
const READ_BYTES_PER_TURN: u64 = 4 << 20;
/// A log write that takes this long makes leaders consider handing over.
const STALLED_WRITE_TICKS: u64 = 20;
const TICKS_PER_PURGE: u64 = 20;

pub(crate) enum Command<M: StateMachine> {
    Group(RegionId, Request<M>),
    Messages(NodeId, Vec<(RegionId, Message)>),
    Pulse(NodeId),
    Reserve {
        group: RegionId,
        peer: PeerId,
        /// The group whose split asks.
        parent: Option<RegionId>,
        reply: oneshot::Sender<Option<Vacancy<M>>>,
    },
    /// Asks whether a snapshot is wanted or, given an installer, installs it if it still is.
    Snapshot {
        from: NodeId,
        group: RegionId,
        message: Box<Message>,
        installer: Option<Installer<M>>,
        reply: oneshot::Sender<Verdict>,
    },
    Stop,
}

/// Something for one replica to do.
pub(crate) enum Request<M: StateMachine> {
    Propose(Proposal<M>),
    Hurry,
    ConfirmLeadership(oneshot::Sender<u64>),
    Campaign,
    TransferLeader(PeerId),
    Status(oneshot::Sender<Status>),
    Retire {
        reply: oneshot::Sender<()>,
        witness: oneshot::Sender<()>,
    },
    /// From a vacancy.
    Open {
        machine: M,
        applied: u64,
    },
    Release,
    /// From the apply task.
    Reconfigure {
        index: u64,
        peers: Vec<Peer>,
    },
    Installed(Vec<Peer>),
    /// From the task that sent a snapshot.
    SnapshotSent {
        to: u64,
        delivered: bool,
    },
}

/// A finished log write: its number, and the groups that waited for it.
type Written = io::Result<(u64, Vec<RegionId>)>;

type Borrowed<'a, M> = (&'a mut Replica<M>, &'a mut Surroundings<M>);

pub(crate) struct Driver<M: StateMachine> {
    around: Surroundings<M>,
    /// States read at start, until `run` turns them into replicas.
    stored: Vec<(RegionId, ReplicaState)>,
    replicas: BTreeMap<RegionId, Replica<M>>,
    /// The replicas that may have something to write, send or apply.
    touched: BTreeSet<RegionId>,
    /// The replicas whose proposals wait for `writing` to end.
    gathering: BTreeSet<RegionId>,
    writing: Option<BoxFuture<'static, Written>>,
    /// The tick in which `writing` began.
    writing_since: u64,
    purging: Option<BoxFuture<'static, io::Result<Vec<RegionId>>>>,
    /// Runs while any group holds something back.
    lull: Option<BoxFuture<'static, ()>>,
    stopping: bool,
}

impl<M: StateMachine> Driver<M> {
    pub fn new(
        context: Arc<Context>,
        guard: TaskGuard,
        driver: mpsc::UnboundedSender<Command<M>>,
        stored: Vec<(RegionId, ReplicaState)>,
    ) -> Self {
        Self {
            around: Surroundings {
                context,
                guard,
                driver,
                outbox: Outbox::default(),
                ticks: 0,
                pulses: BTreeMap::new(),
                awaiting_pulse: BTreeSet::new(),
                holding: BTreeSet::new(),
            },
            stored,
            replicas: BTreeMap::new(),
            touched: BTreeSet::new(),
            gathering: BTreeSet::new(),
            writing: None,
            writing_since: 0,
            purging: None,
            lull: None,
            stopping: false,
        }
    }

    pub async fn run(mut self, mut commands: mpsc::UnboundedReceiver<Command<M>>) {
        let context = self.around.context.clone();
        if let Err(cause) = self.serve(&context, &mut commands).await {
            context.fail(cause);
        }
        self.replicas.clear();
        drop(commands);
        // Whoever waits for the host to stop may reopen the log at once.
        if let Some(writing) = self.writing.take() {
            let _ = writing.await;
        }
        if let Some(purging) = self.purging.take() {
            let _ = purging.await;
        }
    }

    async fn serve(
        &mut self,
        context: &Context,
        commands: &mut mpsc::UnboundedReceiver<Command<M>>,
    ) -> Result<(), Fatal> {
        for (id, state) in std::mem::take(&mut self.stored) {
            let mut replica = Replica::new(id, state, &self.around)?;
            replica.promise(&self.around);
            self.replicas.insert(id, replica);
        }
        let mut ticker = time::interval(context.config.tuning.tick);
        // After a stall, a burst of ticks would start elections before the waiting messages are read.
        ticker.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut failed = std::pin::pin!(context.failed());
        while !self.stopping {
            context.read_budget.store(READ_BYTES_PER_TURN, Relaxed);
            tokio::select! {
                biased;
                cause = &mut failed => return Err(cause),
                written = finish(&mut self.writing) => self.written(written?),
                laggards = finish(&mut self.purging) => self.purged(laggards?),
                () = finish(&mut self.lull) => self.end_lull(),
                _ = ticker.tick() => self.tick(),
                Some(command) = commands.recv() => {
                    let is_proposal = matches!(
                        &command,
                        Command::Group(_, Request::Propose(new)) if new.kind != EntryKind::Deferred
                    );
                    self.handle(command)?;
                    if is_proposal && self.writing.is_none() {
                        // The tasks that are about to propose would have to wait for a second sync.
                        tokio::task::yield_now().await;
                    }
                }
                () = tokio::task::yield_now(), if !self.touched.is_empty() => {}
            }
            for command in
                std::iter::from_fn(|| commands.try_recv().ok()).take(MAX_COMMANDS_PER_TURN)
            {
                self.handle(command)?;
            }
            self.advance()?;
            self.start_write();
            self.around.outbox.flush_messages(&context.config);
            if self.lull.is_none() && !self.around.holding.is_empty() {
                self.lull = Some(time::sleep(context.config.tuning.lull()).boxed());
            }
        }
        Ok(())
    }

    /// Proposals that come during a write could not be applied before the next has ended. They are
    /// appended when that begins, so each follower gets one message a sync. If a write outlasts its
    /// tick they go ahead, so that the followers can show that they are faster.
    fn advance(&mut self) -> Result<(), Fatal> {
        let may_append = self.writing.is_none() || self.around.ticks > self.writing_since;
        if may_append {
            self.touched.append(&mut self.gathering);
        }
        for id in std::mem::take(&mut self.touched) {
            if let Some(replica) = self.replicas.get_mut(&id) {
                replica.advance(may_append, &mut self.around)?;
                if replica.has_proposals() {
                    self.gathering.insert(id);
                }
                if replica.has_more_to_do() {
                    self.touched.insert(id);
                }
            }
        }
        Ok(())
    }

    fn start_write(&mut self) {
        if self.writing.is_none()
            && let Some((number, batch)) = self.around.outbox.take_writes()
        {
            let config = &self.around.context.config;
            let context = self.around.context.clone();
            let write = move || {
                let (started, sync) = (Instant::now(), !batch.waiting.is_empty());
                context.config.log.write(batch.changes, sync)?;
                context.counters.syncs.record(started.elapsed());
                Ok((number, batch.waiting))
            };
            self.writing_since = self.around.ticks;
            self.writing = Some(config.env.blocking(write).boxed());
        }
    }

    fn written(&mut self, (number, waiting): (u64, Vec<RegionId>)) {
        for id in waiting {
            if let Some(replica) = self.replicas.get_mut(&id) {
                replica.synced(number, &mut self.around);
                self.touched.insert(id);
            }
        }
    }

    fn end_lull(&mut self) {
        for id in std::mem::take(&mut self.around.holding) {
            if let Some(replica) = self.replicas.get_mut(&id) {
                replica.end_lull(&mut self.around);
                self.touched.insert(id);
            }
        }
    }

    fn tick(&mut self) {
        let is_stalled =
            self.writing.is_some() && self.around.ticks >= self.writing_since + STALLED_WRITE_TICKS;
        for (id, replica) in &mut self.replicas {
            if is_stalled {
                replica.yield_to_faster_disks(&mut self.around);
            }
            if replica.tick(&mut self.around) {
                self.touched.insert(*id);
            }
        }
        self.around.ticks += 1;
        if self.around.ticks.is_multiple_of(HEARTBEAT_TICKS as u64) {
            for node in std::mem::take(&mut self.around.awaiting_pulse) {
                outbox::send_pulse(&self.around.context.config, node);
            }
        }
        if self.around.ticks.is_multiple_of(TICKS_PER_PURGE) && self.purging.is_none() {
            let config = &self.around.context.config;
            let log = config.log.clone();
            self.purging = Some(config.env.blocking(move || log.purge()).boxed());
        }
    }

    fn purged(&mut self, laggards: Vec<RegionId>) {
        for id in laggards {
            if let Some(replica) = self.replicas.get_mut(&id) {
                replica.shed_log(&mut self.around);
            }
        }
    }

    fn handle(&mut self, command: Command<M>) -> Result<(), Fatal> {
        match command {
            Command::Group(id, request) => {
                if let Some(replica) = self.replicas.get_mut(&id) {
                    replica.handle(request, &mut self.around)?;
                    self.touched.insert(id);
                }
            }
            Command::Messages(from, messages) => {
                for (id, message) in messages {
                    // Only a leader or a candidate can know that a replica belongs here.
                    let may_create = matches!(
                        message.msg_type,
                        MessageType::MsgAppend
                            | MessageType::MsgHeartbeat
                            | MessageType::MsgRequestPreVote
                            | MessageType::MsgRequestVote
                    );
                    if (may_create || self.replicas.contains_key(&id))
                        && let Some((replica, around)) = self.replica(id, message.to)?
                    {
                        replica.receive(from, message, around);
                    }
                }
            }
            Command::Pulse(from) => drop(self.around.pulses.insert(from, self.around.ticks)),
            Command::Reserve { group, peer, parent, reply } => {
                let parent_replica = parent.and_then(|id| self.replicas.get_mut(&id));
                let campaign = parent_replica.is_some_and(Replica::announce_split);
                self.touched.extend(parent);
                let replica = self.replica(group, peer.0)?;
                let vacancy =
                    replica.and_then(|(replica, _)| replica.reserve(parent.is_some(), campaign));
                let _ = reply.send(vacancy);
            }
            Command::Snapshot { from, group, message, installer, reply } => {
                if let Some((replica, around)) = self.replica(group, message.to)? {
                    replica.receive_snapshot(from, *message, installer, reply, around);
                }
            }
            Command::Stop => self.stopping = true,
        }
        Ok(())
    }

    /// The replica `peer` of a group, created empty if need be. `None` if it was retired, or if
    /// another replica of the group is in the way.
    fn replica(&mut self, id: RegionId, peer: u64) -> Result<Option<Borrowed<'_, M>>, Fatal> {
        if peer == raft::INVALID_ID {
            return Ok(None);
        }
        let empty =
            || Replica::new(id, ReplicaState { peer, ..ReplicaState::default() }, &self.around);
        let replica = match self.replicas.entry(id) {
            btree_map::Entry::Vacant(place) => place.insert(empty()?),
            btree_map::Entry::Occupied(mut place) => {
                if place.get().gives_way_to(peer) {
                    place.insert(empty()?);
                }
                place.into_mut()
            }
        };
        self.touched.insert(id);
        Ok(replica.is(peer).then_some((replica, &mut self.around)))
    }
}

/// Waits for the future in `slot`, for ever if there is none, and empties the slot.
async fn finish<T>(slot: &mut Option<BoxFuture<'static, T>>) -> T {
    let Some(future) = slot else { return pending().await };
    let output = future.await;
    *slot = None;
    output
}
