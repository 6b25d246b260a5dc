//! The internal services over gRPC: [`GrpcNetwork`] calls them, and [`coordinator_routes`] and
//! [`kv_routes`] serve them.

mod client;
mod multiplex;
mod server;
#[cfg(test)]
mod tests;

use std::sync::OnceLock;
use std::time::Duration;

pub use client::GrpcNetwork;
pub use server::{coordinator_routes, kv_routes};
use tonic::transport::{ClientTlsConfig, Endpoint, Server};

use crate::transport::Tls;

/// Above the largest Raft entry, cop page or batch of calls that we send.
pub const MAX_MESSAGE_BYTES: usize = 1 << 30;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(1);
/// A peer that vanishes without closing its socket is noticed within the sum of these two.
const PING_INTERVAL: Duration = Duration::from_millis(500);
const PING_TIMEOUT: Duration = Duration::from_millis(2500);
const STREAM_WINDOW_BYTES: u32 = 4 << 20;
/// Cop streams that a slow client has stalled must not use up the window that others need.
const CONNECTION_WINDOW_BYTES: u32 = i32::MAX as u32;
const MAX_FRAME_BYTES: u32 = 256 << 10;

/// A process is one node with one certificate, which Raft and every other caller must show.
static DIALING: OnceLock<ClientTlsConfig> = OnceLock::new();

/// Makes every later call to an internal port use mutual TLS.
pub fn dial_with(tls: &Tls) {
    DIALING.get_or_init(|| tls.dialing.clone());
}

/// How to connect to the internal port at `addr` (`host:port`).
pub fn endpoint(addr: &str) -> Result<Endpoint, tonic::transport::Error> {
    let endpoint = match DIALING.get() {
        Some(tls) => Endpoint::from_shared(format!("https://{addr}"))?.tls_config(tls.clone())?,
        None => Endpoint::from_shared(format!("http://{addr}"))?,
    };
    Ok(endpoint
        .connect_timeout(CONNECT_TIMEOUT)
        .http2_keep_alive_interval(PING_INTERVAL)
        .keep_alive_timeout(PING_TIMEOUT)
        .initial_stream_window_size(STREAM_WINDOW_BYTES)
        .initial_connection_window_size(CONNECTION_WINDOW_BYTES))
}

/// A server for an internal port. The caller's listener must set `TCP_NODELAY` on what it accepts.
pub fn server() -> Server {
    Server::builder()
        .http2_keepalive_interval(Some(PING_INTERVAL * 10))
        .http2_keepalive_timeout(Some(PING_TIMEOUT * 10))
        .initial_stream_window_size(STREAM_WINDOW_BYTES)
        .initial_connection_window_size(CONNECTION_WINDOW_BYTES)
        .max_frame_size(MAX_FRAME_BYTES)
        .max_concurrent_streams(None)
}
