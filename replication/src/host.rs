//! Starting and stopping the host, and opening groups on it.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use copra_proto::env::Env;
use copra_proto::ids::{ClusterId, NodeId, PeerId, RegionId};
use copra_proto::raft::{RaftService, RaftTransport};
use tokio::sync::{mpsc, oneshot, watch};

use crate::backlog::Backlog;
use crate::driver::{Command, Driver, Request};
use crate::lease::Clock;
use crate::snapshot::{Inbound, SnapshotSender};
use crate::statistics::{Counters, RaftStatistics};
use crate::{Application, Fatal, Group, LogStore, StateMachine};

/// Followers take no more entries while so much of what they have is still to be applied.
const MAX_BACKLOG_BYTES: u64 = 256 << 20;

/// Gives a node's present address. Called for every batch sent, so it must not block.
pub type Resolver = Arc<dyn Fn(NodeId) -> Option<String> + Send + Sync>;

/// Timing and size limits. Every node of a cluster must have the same `tick`.
#[derive(Clone, Debug)]
pub struct Tuning {
    /// Heartbeats go every 2 ticks, a lease lasts 8, and an election starts after 10 to 20.
    pub tick: Duration,
    /// A machine is asked to flush once it has applied this much since it was last durable.
    pub max_unflushed_bytes: u64,
    /// A leader keeps at most this many flushed entries for a replica that lags behind.
    pub max_retained_entries: u64,
}

impl Tuning {
    /// How long work that nobody waits for is held back, so that it can be done with other work.
    pub fn lull(&self) -> Duration {
        self.tick / 10
    }
}

impl Default for Tuning {
    fn default() -> Self {
        Self {
            tick: Duration::from_millis(100),
            max_unflushed_bytes: 128 << 20,
            max_retained_entries: 100_000,
        }
    }
}

/// Everything that a host needs from the outside.
pub struct HostConfig {
    pub env: Env,
    pub cluster: ClusterId,
    pub node: NodeId,
    pub log: Arc<dyn LogStore>,
    pub transport: Arc<dyn RaftTransport>,
    pub resolve: Resolver,
    pub tuning: Tuning,
}

/// The parts of a host that its tasks share.
pub(crate) struct Context {
    pub config: HostConfig,
    pub clock: Clock,
    pub snapshots: SnapshotSender,
    /// The bytes that the driver may still read from the log in this turn.
    pub read_budget: Arc<AtomicU64>,
    pub disk_full: AtomicBool,
    pub counters: Counters,
    pub backlog: Backlog,
    /// See [`Application::has_room`].
    has_room: Box<dyn Fn() -> bool + Send + Sync>,
    failure: watch::Sender<Option<Fatal>>,
}

impl Context {
    /// Whether a follower with this backlog may take more entries.
    pub fn takes_entries(&self, group: &Backlog) -> bool {
        !self.disk_full.load(Relaxed)
            && !group.is_full(&self.backlog, MAX_BACKLOG_BYTES)
            && (self.has_room)()
    }

    /// Stops the host. The first cause is the one reported.
    pub fn fail(&self, cause: Fatal) {
        self.failure.send_if_modified(|failure| {
            let first = failure.is_none();
            if first {
                tracing::error!("replication stops: {cause}");
                *failure = Some(cause);
            }
            first
        });
    }

    pub async fn failed(&self) -> Fatal {
        let mut failure = self.failure.subscribe();
        loop {
            if let Some(cause) = failure.borrow_and_update().clone() {
                return cause;
            }
            failure.changed().await.expect("the context holds the sender");
        }
    }
}

/// Held by each task that owns durable state. It turns a panic into a failure of the host, and
/// lets [`Host::stop`] wait for the task.
#[derive(Clone)]
pub(crate) struct TaskGuard {
    context: Arc<Context>,
    _running: watch::Receiver<()>,
}

impl Drop for TaskGuard {
    fn drop(&mut self) {
        if std::thread::panicking() {
            self.context.fail(Fatal::new("a replication task panicked"));
        }
    }
}

/// Runs all the Raft groups of one node. Cheap to clone.
pub struct Host<M: StateMachine> {
    context: Arc<Context>,
    driver: mpsc::UnboundedSender<Command<M>>,
    service: Arc<dyn RaftService>,
    tasks: watch::Sender<()>,
}

impl<M: StateMachine> Clone for Host<M> {
    fn clone(&self) -> Self {
        Self {
            context: self.context.clone(),
            driver: self.driver.clone(),
            service: self.service.clone(),
            tasks: self.tasks.clone(),
        }
    }
}

impl<M: StateMachine> Host<M> {
    /// Starts a host with no group open. Open every stored machine with [`Self::reserve`] before
    /// letting other nodes reach [`Self::service`].
    pub async fn start<A>(config: HostConfig, application: Arc<A>) -> Result<Self, Fatal>
    where
        A: Application<Machine = M>,
    {
        let log = config.log.clone();
        let stored = config.env.blocking(move || log.groups()).await?;
        let asked = Arc::downgrade(&application);
        let context = Arc::new(Context {
            config,
            clock: Clock::start(),
            snapshots: SnapshotSender::default(),
            read_budget: Arc::default(),
            disk_full: AtomicBool::new(false),
            counters: Counters::default(),
            backlog: Backlog::default(),
            has_room: Box::new(move || asked.upgrade().is_none_or(|asked| asked.has_room())),
            failure: watch::Sender::new(None),
        });
        let (tasks, running) = watch::channel(());
        let guard = TaskGuard { context: context.clone(), _running: running };
        let (driver, commands) = mpsc::unbounded_channel();
        let task = Driver::new(context.clone(), guard, driver.clone(), stored).run(commands);
        context.config.env.spawn(task);
        let service =
            Arc::new(Inbound { context: context.clone(), driver: driver.clone(), application });
        Ok(Self { context, driver, service, tasks })
    }

    /// Claims the place of a group whose machine is stored here or is about to be bootstrapped, in
    /// which this node is `peer`. `None` if the group is open already, is being made from a
    /// snapshot, or this peer was retired.
    pub async fn reserve(
        &self,
        group: RegionId,
        peer: PeerId,
    ) -> Result<Option<Vacancy<M>>, Fatal> {
        Vacancy::reserve(&self.driver, group, peer, None).await
    }

    /// Whether followers must stop growing the log, which cannot survive a failed write.
    pub fn set_disk_full(&self, full: bool) {
        self.context.disk_full.store(full, Relaxed);
    }

    pub fn statistics(&self) -> RaftStatistics {
        self.context.counters.read()
    }

    /// The receiving end of the transport.
    pub fn service(&self) -> Arc<dyn RaftService> {
        self.service.clone()
    }

    /// Resolves if the log or a machine fails. The host has then stopped, and so should the process.
    pub async fn failed(&self) -> Fatal {
        self.context.failed().await
    }

    /// Stops every group and waits until the machines are dropped. Nothing is flushed.
    pub async fn stop(&self) {
        // An error means that the driver has stopped already.
        let _ = self.driver.send(Command::Stop);
        self.tasks.closed().await;
    }
}

/// The exclusive right to give a group its machine. No snapshot is installed while it is held.
pub struct Vacancy<M: StateMachine> {
    group: Group<M>,
}

impl<M: StateMachine> Vacancy<M> {
    pub(crate) fn new(group: Group<M>) -> Self {
        Self { group }
    }

    pub(crate) async fn reserve(
        driver: &mpsc::UnboundedSender<Command<M>>,
        group: RegionId,
        peer: PeerId,
        parent: Option<RegionId>,
    ) -> Result<Option<Self>, Fatal> {
        let (reply, answer) = oneshot::channel();
        // If the driver has stopped, the dropped reply says so.
        let _ = driver.send(Command::Reserve { group, peer, parent, reply });
        answer.await.map_err(|_| Fatal::new("replication has stopped"))
    }

    /// The handle, for the machine to keep.
    pub fn group(&self) -> Group<M> {
        self.group.clone()
    }

    /// Starts the group. `machine` must be durable as of `applied`, which for a new group is
    /// [`crate::INITIAL_INDEX`]; the log above it is replayed. A sole voter leads at once.
    pub fn open(self, machine: M, applied: u64) -> Group<M> {
        self.group.request(Request::Open { machine, applied });
        self.group.clone()
    }
}

impl<M: StateMachine> Drop for Vacancy<M> {
    fn drop(&mut self) {
        self.group.request(Request::Release);
    }
}
