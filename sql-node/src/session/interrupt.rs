//! Stops a statement whose client has gone, or whose time is up.

use std::future::pending;

use copra_compute::{ErrorCode, Result, SqlError};
use tokio::time::{Instant, sleep_until};
use tokio_util::sync::CancellationToken;

/// Ends a session from outside. Its query or wait stops; a commit or a schema change finishes.
#[derive(Clone, Default)]
pub struct KillHandle(CancellationToken);

impl KillHandle {
    pub fn kill(&self) {
        self.0.cancel();
    }

    pub async fn killed(&self) {
        self.0.cancelled().await;
    }

    /// Runs `work`, but drops it if the session is killed or the deadline passes.
    pub(super) async fn guard<T>(
        &self,
        deadline: Option<Instant>,
        work: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        let interrupted =
            || SqlError::new(ErrorCode::QueryInterrupted, "Query execution was interrupted");
        let timed_out = || {
            let message =
                "Query execution was interrupted, maximum statement execution time exceeded";
            SqlError::new(ErrorCode::QueryTimeout, message)
        };
        // Work that is always ready would otherwise never be stopped.
        if self.0.is_cancelled() {
            return Err(interrupted());
        }
        if deadline.is_some_and(|deadline| deadline <= Instant::now()) {
            return Err(timed_out());
        }
        let expiry = async {
            match deadline {
                Some(deadline) => sleep_until(deadline).await,
                None => pending().await,
            }
        };
        tokio::select! {
            biased;
            result = work => result,
            () = self.killed() => Err(interrupted()),
            () = expiry => Err(timed_out()),
        }
    }
}
