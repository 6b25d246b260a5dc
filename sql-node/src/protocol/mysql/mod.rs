//! The server side of MySQL's client protocol, version 10.
//!
//! `connection` greets a client and reads its commands, `authentication` checks its password,
//! `commands` and `prepared` answer each command, and `upload` receives a file for one. The other modules encode
//! and decode without doing I/O of their own, but for `packet` and `cursor`.

mod authentication;
mod commands;
mod connection;
mod cursor;
mod handshake;
mod packet;
mod parameters;
mod prepared;
mod reply;
mod rows;
mod upload;

use std::sync::Arc;

use copra_proto::transport::{next_socket, sockets};
use tokio::net::TcpListener;

pub(super) use self::authentication::PasswordKey;
use super::Frontend;

pub(super) async fn serve(frontend: &Arc<Frontend>, listener: TcpListener) {
    let (mut sockets, stopping) = (sockets(listener), &frontend.stopping);
    while let Some((socket, ip)) = stopping.run_until_cancelled(next_socket(&mut sockets)).await {
        tokio::spawn(connection::run(frontend.clone(), socket, ip));
    }
}
