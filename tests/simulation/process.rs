//! A simulated machine, and one run of a process on it.

use std::io;
use std::panic::AssertUnwindSafe;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicI64, Ordering::SeqCst};
use std::task::{Poll, ready};
use std::time::Duration;

use copra_kv_node::storage::MemoryFiles;
use copra_proto::coordinator::CoordinatorService;
use copra_proto::env::{Env, Job, Platform, Pool};
use copra_proto::kv::KvService;
use copra_proto::raft::RaftService;
use copra_replication::{MemoryLog, MemoryMeta};
use futures::FutureExt;
use futures::future::{BoxFuture, poll_fn};
use parking_lot::Mutex;
use tokio::task::AbortHandle;
use tokio::time::{Instant, Sleep, sleep, sleep_until};

use super::world::World;

/// Any date will do, as long as every run has the same.
const EPOCH_MS: i64 = 1_800_000_000_000;

/// What survives a crash.
#[derive(Default)]
pub struct Machine {
    pub log: MemoryLog,
    pub meta: MemoryMeta,
    pub files: Mutex<MemoryFiles>,
    pub clock_error_ms: AtomicI64,
    /// Becomes its process's aim when that is next offered a snapshot.
    pub aim_in_snapshot: Mutex<Option<Aim>>,
    /// A planted bug: steps of this kind are left out.
    pub skipped: Mutex<Option<CrashPoint>>,
}

/// A kind of step, just before or just after which a process can be made to die.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CrashPoint {
    RunCreate,
    RunWrite,
    RunSync,
    /// The sync of the runs' directory.
    NameSync,
    RunRemove,
    /// A flush, compaction, split or snapshot, at its manifest.
    Meta,
    /// Several records at once, which on a KV node are the manifests of a split.
    MetaOfSplit,
    /// The log's note that a snapshot is about to be installed.
    InstallNote,
    Append,
    Truncation,
    /// A log's reset to a snapshot or to the start of a new region.
    Reset,
    /// A client's sending of either phase of a commit.
    Prewrite,
    Commit,
}

/// Where a process is to die.
#[derive(Clone, Copy, Debug)]
pub struct Aim {
    pub point: CrashPoint,
    /// The step is taken first.
    pub after: bool,
}

#[derive(Clone, Default)]
pub struct Services {
    pub raft: Option<Arc<dyn RaftService>>,
    pub kv: Option<Arc<dyn KvService>>,
    pub coordinator: Option<Arc<dyn CoordinatorService>>,
}

pub struct Process {
    pub addr: String,
    pub world: Arc<World>,
    pub machine: Arc<Machine>,
    pub services: Mutex<Services>,
    pub aim: Mutex<Option<Aim>>,
    paused_until: Mutex<Instant>,
    dead: AtomicBool,
    tasks: Mutex<Vec<AbortHandle>>,
}

impl Process {
    pub fn new(world: Arc<World>, addr: &str, machine: Arc<Machine>) -> Arc<Self> {
        Arc::new(Self {
            addr: addr.to_owned(),
            world,
            machine,
            services: Mutex::default(),
            aim: Mutex::default(),
            paused_until: Mutex::new(Instant::now()),
            dead: AtomicBool::new(false),
            tasks: Mutex::default(),
        })
    }

    pub fn env(self: &Arc<Self>) -> Env {
        Env::new(Arc::new(Scheduler(self.clone())))
    }

    pub fn is_dead(&self) -> bool {
        self.dead.load(SeqCst)
    }

    /// A power cut: no task runs again, and what was not synced is lost.
    pub fn kill(&self) {
        if self.dead.swap(true, SeqCst) {
            return;
        }
        self.world.note(format_args!("{} dies", self.addr));
        self.machine.log.crash();
        let mut files = self.machine.files.lock();
        *files = files.crash();
        let services = std::mem::take(&mut *self.services.lock());
        drop((files, services));
        std::mem::take(&mut *self.tasks.lock()).iter().for_each(AbortHandle::abort);
    }

    /// As SIGSTOP does: its clocks run on, and it cannot tell until it looks.
    pub fn pause(&self, duration: Duration) {
        *self.paused_until.lock() = Instant::now() + duration;
    }

    pub fn is_paused(&self) -> bool {
        Instant::now() < *self.paused_until.lock()
    }

    pub fn spawn(self: &Arc<Self>, task: impl Future<Output = ()> + Send + 'static) {
        if self.is_dead() {
            return;
        }
        let process = self.clone();
        let mut task = Box::pin(AssertUnwindSafe(task).catch_unwind());
        let mut pause: Option<Pin<Box<Sleep>>> = None;
        let handle = tokio::spawn(poll_fn(move |context| {
            if process.is_dead() {
                return Poll::Ready(());
            }
            let until = *process.paused_until.lock();
            if Instant::now() < until {
                ready!(pause.insert(Box::pin(sleep_until(until))).as_mut().poll(context));
            }
            if ready!(task.as_mut().poll(context)).is_err() {
                process.world.fail(format!("a task of {} panicked", process.addr));
            }
            Poll::Ready(())
        }));
        let mut tasks = self.tasks.lock();
        if tasks.len() == tasks.capacity() {
            tasks.retain(|task| !task.is_finished());
        }
        tasks.push(handle.abort_handle());
    }

    /// Takes a step, unless the process is dead, or dies just before it. It may die just after.
    pub fn step(
        &self,
        kinds: &[CrashPoint],
        step: impl FnOnce() -> io::Result<()>,
    ) -> io::Result<()> {
        let aim = self.aim.lock().take_if(|aim| !self.is_dead() && kinds.contains(&aim.point));
        let is_skipped = self.machine.skipped.lock().is_some_and(|point| kinds.contains(&point));
        if !self.is_dead() && !is_skipped && aim.is_none_or(|aim| aim.after) {
            step()?;
        }
        if let Some(aim) = aim {
            self.world.note(format_args!("{} has reached {aim:?}", self.addr));
            self.world.count("crash points");
            self.kill();
        }
        if self.is_dead() { Err(io::Error::other("the power is off")) } else { Ok(()) }
    }
}

struct Scheduler(Arc<Process>);

impl Platform for Scheduler {
    fn wall_ms(&self) -> u64 {
        let elapsed_ms = self.0.world.elapsed().as_millis() as i64;
        (EPOCH_MS + elapsed_ms + self.0.machine.clock_error_ms.load(SeqCst)) as u64
    }

    fn random(&self) -> u64 {
        self.0.world.pick(0..u64::MAX)
    }

    fn spawn(&self, task: BoxFuture<'static, ()>) {
        self.0.spawn(task);
    }

    /// Jobs take a random time, so they finish in any order.
    fn run(&self, _: Pool, job: Job) {
        let duration = self.0.world.disk_delay();
        self.0.spawn(async move {
            sleep(duration).await;
            job();
        });
    }

    fn cores(&self) -> usize {
        2
    }
}
