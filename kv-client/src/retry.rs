//! Pacing and bounding the retries of one operation.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use crate::{KvError, Result};

/// How long an operation goes on failing before it gives up. Many elections fit in it.
const GIVE_UP_AFTER: Duration = Duration::from_secs(20);
/// Short, so that work resumes soon after an election ends.
const LONGEST_PAUSE: Duration = Duration::from_millis(100);

/// The failures in a row of one operation.
#[derive(Default)]
pub(crate) struct Retry {
    failures: u32,
    since: Option<Instant>,
}

impl Retry {
    pub fn failures(&self) -> u32 {
        self.failures
    }

    /// Pauses before the next try, or gives up with `cause`. The first retry is immediate, since a
    /// refusal usually says where to go instead.
    pub async fn pause(&mut self, cause: KvError) -> Result<()> {
        if self.since.get_or_insert_with(Instant::now).elapsed() > GIVE_UP_AFTER {
            return Err(cause);
        }
        if self.failures > 0 {
            sleep(Duration::from_millis(1 << self.failures.min(10)).min(LONGEST_PAUSE)).await;
        }
        self.failures += 1;
        Ok(())
    }
}
