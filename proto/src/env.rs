//! The wall clock, randomness and scheduler, as a parameter.
//!
//! Code that takes an [`Env`] and reads monotonic time from `tokio::time` runs unchanged in the
//! seeded simulation, which supplies its own [`Platform`] on a paused single-thread runtime.

use std::panic::{self, AssertUnwindSafe};
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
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
    /// As `Compute`, for long queries. Its threads give way to the others, and short jobs do not
    /// queue behind its jobs.
    Bulk,
    /// As `Blocking`, for flushes and compactions, on a thread that gives way to the others.
    Upkeep,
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

    /// As [`Self::compute`], for a piece of a long query.
    pub fn bulk<T, F>(&self, job: F) -> impl Future<Output = T> + Send + use<T, F>
    where
        T: Send + 'static,
        F: FnOnce() -> T + Send + 'static,
    {
        self.run(Pool::Bulk, job)
    }

    /// As [`Self::blocking`], for long work. It must hold no lock that a request needs.
    pub fn upkeep<T, F>(&self, job: F) -> impl Future<Output = T> + Send + use<T, F>
    where
        T: Send + 'static,
        F: FnOnce() -> T + Send + 'static,
    {
        self.run(Pool::Upkeep, job)
    }

    /// A handle for one query. Once that has shown itself to be long, its compute jobs are bulk.
    pub fn for_query(&self) -> Self {
        Self::new(Arc::new(Query { platform: self.0.clone(), jobs: 0.into() }))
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
                if matches!(pool, Pool::Blocking | Pool::Upkeep) || !done.is_closed() {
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

/// So many of a query's jobs run at the usual priority. Each is about a batch of rows.
const PROMPT_JOBS: u32 = 16;

struct Query {
    platform: Arc<dyn Platform>,
    jobs: AtomicU32,
}

impl Platform for Query {
    fn wall_ms(&self) -> u64 {
        self.platform.wall_ms()
    }

    fn random(&self) -> u64 {
        self.platform.random()
    }

    fn spawn(&self, task: BoxFuture<'static, ()>) {
        self.platform.spawn(task);
    }

    fn run(&self, pool: Pool, job: Job) {
        let is_long =
            pool == Pool::Compute && self.jobs.fetch_add(1, Ordering::Relaxed) >= PROMPT_JOBS;
        self.platform.run(if is_long { Pool::Bulk } else { pool }, job);
    }

    fn cores(&self) -> usize {
        self.platform.cores()
    }
}

/// Against a busy thread of the usual priority, these leave a tenth and a quarter of a core. Writes
/// are held back when flushes fall behind, so those give way less.
const BULK_NICENESS: i32 = 10;
const UPKEEP_NICENESS: i32 = 5;

/// Lowers the calling thread's priority for good. Only on Linux does a thread have one of its own.
fn give_way(niceness: i32) {
    if cfg!(target_os = "linux")
        && let Err(error) = rustix::process::nice(niceness)
    {
        tracing::debug!(%error, "a background thread keeps the usual priority");
    }
}

fn compute_pool(name: &'static str, niceness: i32) -> rayon::ThreadPool {
    rayon::ThreadPoolBuilder::new()
        .thread_name(move |index| format!("{name}-{index}"))
        .stack_size(COMPUTE_STACK_BYTES)
        .start_handler(move |_| give_way(niceness))
        .build()
        .expect("a compute pool's threads could not start")
}

/// A thread cannot take its priority back, so the job gets one of its own, if one can be had.
fn run_giving_way(job: Job) {
    let mut job = Some(job);
    std::thread::scope(|scope| {
        let _ = std::thread::Builder::new().name("upkeep".to_owned()).spawn_scoped(scope, || {
            give_way(UPKEEP_NICENESS);
            job.take().into_iter().for_each(|job| job());
        });
    });
    job.into_iter().for_each(|job| job());
}

struct System {
    runtime: Handle,
    compute: rayon::ThreadPool,
    bulk: rayon::ThreadPool,
}

impl System {
    fn new() -> Self {
        let (compute, bulk) = (compute_pool("compute", 0), compute_pool("bulk", BULK_NICENESS));
        Self { runtime: Handle::current(), compute, bulk }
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
            Pool::Bulk => self.bulk.spawn_fifo(job),
            Pool::Upkeep => drop(self.runtime.spawn_blocking(|| run_giving_way(job))),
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

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use super::*;

    fn niceness() -> i32 {
        rustix::process::getpriority_process(None).unwrap()
    }

    #[tokio::test]
    async fn only_long_work_gives_way() {
        let (env, usual) = (Env::system(), niceness());
        let lowered = |by: i32| (usual + by).min(19);
        assert_eq!(env.upkeep(niceness).await, lowered(UPKEEP_NICENESS));
        assert_eq!(env.blocking(niceness).await, usual);
        let query = env.for_query();
        for _ in 0..PROMPT_JOBS {
            assert_eq!(query.compute(niceness).await, usual);
        }
        assert_eq!(query.compute(niceness).await, lowered(BULK_NICENESS));
        assert_eq!((env.compute(niceness).await, niceness()), (usual, usual));
    }
}
