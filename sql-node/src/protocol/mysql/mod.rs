//! The server side of MySQL's client protocol, version 10.
//!
//! `connection` logs a client in and reads its commands, `commands` answers each, and the other
//! modules encode and decode without doing I/O of their own, but for `packet`.

mod authentication;
mod commands;
mod connection;
mod handshake;
mod packet;
mod parameters;
mod reply;
mod rows;

use std::sync::Arc;
use std::time::Duration;

use tokio::net::TcpListener;

pub(super) use self::authentication::PasswordKey;
use super::Frontend;

/// Accepting fails when the process is out of file descriptors, which trying again at once won't fix.
const ACCEPT_RETRY_PAUSE: Duration = Duration::from_millis(100);

pub(super) async fn serve(frontend: &Arc<Frontend>, listener: TcpListener) {
    while let Some(accepted) = frontend.stopping.run_until_cancelled(listener.accept()).await {
        match accepted {
            Ok((socket, peer)) => {
                drop(tokio::spawn(connection::run(frontend.clone(), socket, peer)))
            }
            Err(error) => {
                tracing::warn!("cannot accept a MySQL connection: {error}");
                tokio::time::sleep(ACCEPT_RETRY_PAUSE).await;
            }
        }
    }
}
