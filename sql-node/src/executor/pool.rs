//! Decides where work runs: inline if it is small, and on the compute pool if it is not.

use std::collections::VecDeque;

use copra_proto::env::Env;
use futures::FutureExt;
use futures::future::{self, BoxFuture, Either};

/// Work on no more rows than this costs less than the trip to another thread.
pub(super) const MOST_INLINE_ROWS: usize = 1024;

/// Starts `job`, whose cost is about that of handling `rows` rows.
pub(super) fn run<T, F>(
    env: &Env,
    rows: usize,
    job: F,
) -> impl Future<Output = T> + Send + use<T, F>
where
    T: Send + 'static,
    F: FnOnce() -> T + Send + 'static,
{
    if rows <= MOST_INLINE_ROWS {
        Either::Left(future::ready(job()))
    } else {
        Either::Right(env.compute(job))
    }
}

/// Jobs that run side by side and whose results are taken in order.
pub(super) struct Jobs<T> {
    env: Env,
    started: VecDeque<(BoxFuture<'static, T>, bool)>,
    most: usize,
}

impl<T: Send + 'static> Jobs<T> {
    /// Twice the cores, so that a core that finishes finds more to do.
    pub fn parallel(env: &Env) -> Self {
        Self { env: env.clone(), started: VecDeque::new(), most: 2 * env.cores() }
    }

    pub fn serial(env: &Env) -> Self {
        Self { most: 1, ..Self::parallel(env) }
    }

    /// Whether to start another job before taking a result. A result that is known to be ready
    /// goes first, so that small batches are not held up by the wait for more input.
    pub fn wants_more(&self) -> bool {
        self.started.len() < self.most
            && !self.started.front().is_some_and(|(_, is_ready)| *is_ready)
    }

    pub fn push(&mut self, rows: usize, job: impl FnOnce() -> T + Send + 'static) {
        self.started.push_back((run(&self.env, rows, job).boxed(), rows <= MOST_INLINE_ROWS));
    }

    /// Starts a job on the pool whose result comes before all the others.
    pub fn push_front(&mut self, job: impl FnOnce() -> T + Send + 'static) {
        self.started.push_front((self.env.compute(job).boxed(), false));
    }

    /// The oldest job's result.
    pub async fn pop(&mut self) -> Option<T> {
        Some(self.started.pop_front()?.0.await)
    }
}
