//! Stops a statement that was killed, whose client has gone, or whose time is up.

use std::future::pending;

use copra_compute::{ErrorCode, Result, SqlError};
use serde::{Deserialize, Serialize};
use tokio::sync::watch;
use tokio::time::{Instant, sleep_until};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Killed {
    #[default]
    Nothing,
    Statement,
    Session,
}

/// Reaches a session from outside. Its query or wait stops; a commit or a schema change finishes.
#[derive(Clone, Default)]
pub struct KillHandle(watch::Sender<Killed>);

impl KillHandle {
    pub fn kill(&self) {
        self.raise(Killed::Session);
    }

    /// As KILL QUERY.
    pub fn interrupt(&self) {
        self.raise(Killed::Statement);
    }

    /// Returns once the session, and not just a statement, has been killed.
    pub async fn killed(&self) {
        self.reaches(Killed::Session).await;
    }

    pub(super) fn is(&self, other: &Self) -> bool {
        self.0.same_channel(&other.0)
    }

    pub(super) fn raise(&self, what: Killed) {
        self.0.send_modify(|state| *state = what.max(*state));
    }

    async fn reaches(&self, what: Killed) {
        // This cannot fail, because `self` is a sender.
        let _ = self.0.subscribe().wait_for(|state| *state >= what).await;
    }

    /// A statement that starts is not the one that was killed.
    pub(super) fn rearm(&self) {
        self.0.send_if_modified(|state| {
            if *state == Killed::Statement {
                *state = Killed::Nothing;
            }
            false
        });
    }

    /// Runs `work`, but drops it if it is killed or the deadline passes.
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
        if *self.0.borrow() != Killed::Nothing {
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
            () = self.reaches(Killed::Statement) => Err(interrupted()),
            () = expiry => Err(timed_out()),
        }
    }
}
