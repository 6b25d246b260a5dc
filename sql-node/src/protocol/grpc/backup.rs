//! The `Backup` and `Restore` methods.

use std::sync::Arc;

use copra_compute::{ErrorCode, Result, SqlError};
use copra_proto::sql::backup_part::Part;
use copra_proto::sql::{BackupPart, Restored};
use futures::FutureExt;
use futures::future::BoxFuture;
use tokio::sync::mpsc;
use tokio::time::timeout;
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Status, Streaming};

use super::call::Call;
use super::convert;
use super::entrance::Opened;
use crate::backup::{self, Restore};
use crate::protocol::{Frontend, shutting_down};

type Replies<T> = mpsc::Sender<Result<T, Status>>;

/// One part, and the status.
const QUEUED_MESSAGES: usize = 2;

fn interrupted(message: &str) -> SqlError {
    SqlError::new(ErrorCode::QueryInterrupted, message)
}

pub fn backup(opened: Opened) -> ReceiverStream<Result<BackupPart, Status>> {
    let (replies, stream) = mpsc::channel(QUEUED_MESSAGES);
    let Call { frontend, identity, session, .. } = &opened.call;
    let (node, identity, sender) = (frontend.node.clone(), identity.clone(), replies.clone());
    let patience = session.net_write_timeout();
    let send = move |part: Part| -> BoxFuture<'static, Result<()>> {
        let sender = sender.clone();
        Box::pin(async move {
            let sent = sender.send_timeout(Ok(BackupPart { part: Some(part) }), patience).await;
            sent.map_err(|_| interrupted("The client stopped reading"))
        })
    };
    run(opened, replies, async move { backup::write(&node, &identity, &send).await }.boxed());
    stream.into()
}

pub fn restore(
    opened: Opened,
    mut parts: Streaming<BackupPart>,
) -> ReceiverStream<Result<Restored, Status>> {
    let (replies, stream) = mpsc::channel(QUEUED_MESSAGES);
    let Call { frontend, identity, session, .. } = &opened.call;
    let (node, identity, sender) = (frontend.node.clone(), identity.clone(), replies.clone());
    let patience = session.wait_timeout();
    let work = async move {
        let mut restore = Restore::begin(&node, &identity).await?;
        while let Ok(Ok(Some(BackupPart { part }))) = timeout(patience, parts.message()).await {
            if let Some(restored) = restore.take(part).await? {
                drop(sender.send(Ok(restored)).await);
                return Ok(());
            }
        }
        Err(interrupted("The backup was cut short, so nothing was restored"))
    };
    run(opened, replies, work.boxed());
    stream.into()
}

/// Runs `work` until it ends, its client leaves, its session is killed or the node stops.
fn run<T: Send + 'static>(
    opened: Opened,
    replies: Replies<T>,
    work: BoxFuture<'static, Result<()>>,
) {
    let frontend: Arc<Frontend> = opened.call.frontend.clone();
    let kill_handle = opened.call.session.kill_handle();
    // A client that has stalled would never make room for the status.
    let last_word = replies.clone().try_reserve_owned().expect("nothing has been sent");
    tokio::spawn(async move {
        let outcome = tokio::select! {
            outcome = work => outcome,
            () = replies.closed() => Ok(()),
            () = kill_handle.killed() => Err(interrupted("The session was killed")),
            () = frontend.stopping.cancelled() => Err(shutting_down()),
        };
        drop(opened);
        if let Err(error) = outcome {
            last_word.send(Err(convert::status(&error)));
        }
    });
}
