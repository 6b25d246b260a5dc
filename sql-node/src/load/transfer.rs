//! How a client's file reaches the statement that asked for it.
//!
//! A protocol runs the statement and the transfer side by side:
//!
//! ```text
//! let (offer, wanted) = offer_file();
//! join!(session.execute_with_file(script, offer), async {
//!     let Some(file) = wanted.request().await else { return };
//!     ask the client for file.name, file.send() each part, and file.finish()
//! })
//! ```

use bytes::Bytes;
use copra_compute::{ErrorCode, Result, SqlError};
use tokio::sync::{mpsc, oneshot};

/// The client is held back once this many parts are waiting.
const QUEUED_PARTS: usize = 4;

/// Lets one statement ask for one file.
pub struct FileOffer(oneshot::Sender<FileRequest>);

/// The protocol's end of a [`FileOffer`].
pub struct FileWanted(oneshot::Receiver<FileRequest>);

/// Dropping this before [`FileRequest::finish`] fails the statement, which then loads nothing.
pub struct FileRequest {
    /// As the statement spells it.
    pub name: Bytes,
    /// `None` marks the end.
    parts: mpsc::Sender<Option<Bytes>>,
}

/// The statement's end of a [`FileRequest`].
pub(crate) struct FileParts(mpsc::Receiver<Option<Bytes>>);

pub fn offer_file() -> (FileOffer, FileWanted) {
    let (offer, wanted) = oneshot::channel();
    (FileOffer(offer), FileWanted(wanted))
}

impl FileWanted {
    /// `None` once the statement has ended without asking, as nearly all do.
    pub async fn request(self) -> Option<FileRequest> {
        self.0.await.ok()
    }
}

impl FileRequest {
    /// Waits for room. If the statement has failed, the part is dropped at once.
    pub async fn send(&self, part: Bytes) {
        drop(self.parts.send(Some(part)).await);
    }

    /// Says that the whole file has been sent.
    pub async fn finish(self) {
        drop(self.parts.send(None).await);
    }

    /// Returns once the statement wants no more of the file.
    pub async fn abandoned(&self) {
        self.parts.closed().await;
    }
}

impl FileOffer {
    pub(crate) fn ask_for(self, name: Bytes) -> FileParts {
        let (parts, received) = mpsc::channel(QUEUED_PARTS);
        // If the protocol has gone, reading the first part says so.
        drop(self.0.send(FileRequest { name, parts }));
        FileParts(received)
    }
}

impl FileParts {
    /// `None` at the end of the file, after which it must not be called again.
    pub async fn next(&mut self) -> Result<Option<Bytes>> {
        self.0.recv().await.ok_or_else(|| {
            let message = "Query execution was interrupted before the end of the file";
            SqlError::new(ErrorCode::QueryInterrupted, message)
        })
    }
}
