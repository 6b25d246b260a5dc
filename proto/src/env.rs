//! The wall clock, randomness and scheduler, as a parameter.
//!
//! Code that takes an [`Env`] and reads monotonic time from `tokio::time` runs unchanged in the
//! seeded simulation, which supplies its own [`Platform`] on a paused single-thread runtime.

use std::panic::{self, AssertUnwindSafe};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::{SystemTime, UNIX_EPOCH};

use futures::FutureExt;
use futures::future::BoxFuture;
use parking_lot::Mutex;
use rand::rngs::StdRng;
use rand::{RngCore, SeedableRng};
use tokio::runtime::Handle;
use tokio::sync::oneshot;
use tokio::time::Instant;

/// Work that must stay off the threads that drive Raft and the network.
pub type Job = Box<dyn FnOnce() + Send>;

/// Where a [`Job`] runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pool {
    /// Waits for the disk; grows as needed.
    Blocking,
    /// Keeps a core busy; one thread a core.
    Compute,
}

/// What an [`Env`] is made of.
pub trait Platform: Send + Sync + 'static {
    fn wall_ms(&self) -> u64;
    fn random(&self) -> u64;
    fn spawn(&self, task: BoxFuture<'static, ()>);
    fn run(&self, pool: Pool, job: Job);
    /// How many jobs the compute pool runs at once.
    fn cores(&self) -> usize;
}

/// A cheap handle on a [`Platform`].
#[derive(Clone)]
pub struct Env(Arc<dyn Platform>);

impl Env {
    pub fn new(platform: Arc<dyn Platform>) -> Self {
        Self(platform)
    }

    /// The real machine, spawning on the tokio runtime that this is called from.
    pub fn system() -> Self {
        Self::new(Arc::new(System::new()))
    }

    /// For tests on a paused runtime: jobs run on the spot, and the wall clock follows tokio's.
    pub fn seeded(seed: u64) -> Self {
        let rng = Mutex::new(StdRng::seed_from_u64(seed));
        Self::new(Arc::new(Seeded { started: Instant::now(), rng }))
    }

    /// Milliseconds since the Unix epoch. May jump either way.
    pub fn wall_ms(&self) -> u64 {
        self.0.wall_ms()
    }

    pub fn random(&self) -> u64 {
        self.0.random()
    }

    pub fn cores(&self) -> usize {
        self.0.cores()
    }

    pub fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        self.0.spawn(Box::pin(task));
    }

    /// Runs `work` in the task that awaits it, which saves two wake-ups, and in a task of its own if
    /// the future is dropped before the end.
    pub fn uninterrupted<T, F>(&self, work: F) -> impl Future<Output = T> + Send + use<T, F>
    where
        T: 'static,
        F: Future<Output = T> + Send + 'static,
    {
        Uninterrupted { env: self.clone(), work: Some(Box::pin(work)) }
    }

    /// Starts disk work at once. It runs to its end even if the future is dropped.
    pub fn blocking<T, F>(&self, job: F) -> impl Future<Output = T> + Send + use<T, F>
    where
        T: Send + 'static,
        F: FnOnce() -> T + Send + 'static,
    {
        self.run(Pool::Blocking, job)
    }

    /// Queues CPU work at once. It is skipped if the future is dropped before its turn.
    pub fn compute<T, F>(&self, job: F) -> impl Future<Output = T> + Send + use<T, F>
    where
        T: Send + 'static,
        F: FnOnce() -> T + Send + 'static,
    {
        self.run(Pool::Compute, job)
    }

    /// A panic in `job` resumes in the task that awaits it, so the pool's thread survives.
    fn run<T, F>(&self, pool: Pool, job: F) -> impl Future<Output = T> + Send + use<T, F>
    where
        T: Send + 'static,
        F: FnOnce() -> T + Send + 'static,
    {
        let (done, result) = oneshot::channel();
        self.0.run(
            pool,
            Box::new(move || {
                if pool == Pool::Blocking || !done.is_closed() {
                    let _ = done.send(panic::catch_unwind(AssertUnwindSafe(job)));
                }
            }),
        );
        async move {
            match result.await {
                Ok(Ok(value)) => value,
                Ok(Err(payload)) => panic::resume_unwind(payload),
                // The platform is shutting down, and is about to drop this task too.
                Err(_) => std::future::pending().await,
            }
        }
    }
}

struct Uninterrupted<T: 'static> {
    env: Env,
    /// `None` once it has ended or panicked.
    work: Option<BoxFuture<'static, T>>,
}

impl<T: 'static> Future for Uninterrupted<T> {
    type Output = T;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<T> {
        let mut work = self.work.take().expect("a future is not polled after its end");
        let poll = work.as_mut().poll(context);
        self.work = poll.is_pending().then_some(work);
        poll
    }
}

impl<T: 'static> Drop for Uninterrupted<T> {
    fn drop(&mut self) {
        if let Some(work) = self.work.take() {
            self.env.spawn(work.map(drop));
        }
    }
}

/// Expressions are evaluated by recursion, to a bounded depth; untouched stack costs nothing.
const COMPUTE_STACK_BYTES: usize = 64 << 20;

struct System {
    runtime: Handle,
    compute: rayon::ThreadPool,
}

impl System {
    fn new() -> Self {
        let compute = rayon::ThreadPoolBuilder::new()
            .thread_name(|index| format!("compute-{index}"))
            .stack_size(COMPUTE_STACK_BYTES)
            .build()
            .expect("the compute pool's threads could not start");
        Self { runtime: Handle::current(), compute }
    }
}

impl Platform for System {
    fn wall_ms(&self) -> u64 {
        SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |since| since.as_millis() as u64)
    }

    fn random(&self) -> u64 {
        rand::random()
    }

    fn spawn(&self, task: BoxFuture<'static, ()>) {
        self.runtime.spawn(task);
    }

    fn run(&self, pool: Pool, job: Job) {
        match pool {
            Pool::Blocking => drop(self.runtime.spawn_blocking(job)),
            Pool::Compute => self.compute.spawn_fifo(job),
        }
    }

    fn cores(&self) -> usize {
        self.compute.current_num_threads()
    }
}

struct Seeded {
    started: Instant,
    rng: Mutex<StdRng>,
}

impl Platform for Seeded {
    fn wall_ms(&self) -> u64 {
        const EARLY_2027_MS: u64 = 1_800_000_000_000;
        EARLY_2027_MS + self.started.elapsed().as_millis() as u64
    }

    fn random(&self) -> u64 {
        self.rng.lock().next_u64()
    }

    fn spawn(&self, task: BoxFuture<'static, ()>) {
        tokio::spawn(task);
    }

    fn run(&self, _: Pool, job: Job) {
        job();
    }

    fn cores(&self) -> usize {
        2
    }
}
