//! What a `Session` client sends: requests, and follow-ups to the one that is running.

use std::convert::Infallible;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use copra_compute::{ErrorCode, Result, SqlError};
use copra_proto::sql::ExecuteRequest;
use copra_proto::sql::execute_request::FollowUp;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::sleep;
use tonic::{Status, Streaming};

use crate::load::FileRequest;
use crate::session::KillHandle;

/// `None` is the end of the stream.
type Received = Result<Option<ExecuteRequest>, Status>;

pub struct Inbox {
    stream: Streaming<ExecuteRequest>,
    /// What came early, while an earlier request was running. Nothing is read past it.
    early: Option<Received>,
}

/// What a running request shares with [`Inbox::follow`].
#[derive(Default)]
pub struct Running {
    is_cancelled: AtomicBool,
    wanted_file: Mutex<Option<FileRequest>>,
    wants_file: Notify,
}

impl Running {
    /// A cancel that falls between two statements of a request stops the second.
    pub fn check(&self) -> Result<()> {
        if self.is_cancelled.load(Ordering::Relaxed) {
            let message = "Query execution was interrupted";
            return Err(SqlError::new(ErrorCode::QueryInterrupted, message));
        }
        Ok(())
    }

    pub fn expect_file(&self, file: FileRequest) {
        *self.wanted_file.lock() = Some(file);
        self.wants_file.notify_one();
    }
}

impl Inbox {
    pub fn new(stream: Streaming<ExecuteRequest>) -> Inbox {
        Inbox { stream, early: None }
    }

    /// Passes over follow-ups that came too late.
    pub async fn next_request(&mut self) -> Received {
        if let Some(received) = self.early.take() {
            return received;
        }
        loop {
            match self.stream.message().await {
                Ok(Some(ExecuteRequest { follow_up: Some(_), .. })) => {}
                received => return received,
            }
        }
    }

    /// Acts on follow-ups until it is dropped. A file that stops short, or that stalls for longer
    /// than `patience`, is dropped unfinished, which fails its statement.
    pub async fn follow(
        &mut self,
        running: &Running,
        session: &KillHandle,
        patience: Duration,
    ) -> Infallible {
        let mut file: Option<FileRequest> = None;
        loop {
            file.take_if(|_| self.early.is_some());
            let received = tokio::select! {
                biased;
                () = running.wants_file.notified() => {
                    file = running.wanted_file.lock().take();
                    continue;
                }
                received = self.stream.message(), if self.early.is_none() => received,
                () = sleep(patience), if file.is_some() => {
                    file = None;
                    continue;
                }
            };
            let Ok(Some(ExecuteRequest { follow_up: Some(follow_up), .. })) = received else {
                self.early = Some(received);
                continue;
            };
            match (follow_up, file.take()) {
                (FollowUp::FilePart(part), Some(open)) => {
                    open.send(part).await;
                    file = Some(open);
                }
                (FollowUp::FileEnd(_), Some(open)) => open.finish().await,
                (FollowUp::Cancel(_), _) => {
                    running.is_cancelled.store(true, Ordering::Relaxed);
                    session.interrupt();
                }
                (FollowUp::FilePart(_) | FollowUp::FileEnd(_), None) => {}
            }
        }
    }
}
