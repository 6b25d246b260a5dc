//! Opens connections to internal ports.

use std::io;
use std::sync::OnceLock;
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpStream, lookup_host};
use tokio::time::timeout;
use tonic::transport::Endpoint;

use super::wire::{PING_INTERVAL, PREFACE, SILENT_INTERVALS};
use super::{CONNECTION_WINDOW_BYTES, STREAM_WINDOW_BYTES};
use crate::transport::{Dialing, Io, Tls};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(1);

/// A process is one node with one certificate, which Raft and every other caller must show.
static DIALING: OnceLock<Dialing> = OnceLock::new();

/// Makes every later call to an internal port use mutual TLS.
pub fn dial_with(tls: &Tls) {
    DIALING.get_or_init(|| tls.dialing.clone());
}

/// How to reach the gRPC services at `addr` (`host:port`).
pub(super) fn endpoint(addr: &str) -> Result<Endpoint, tonic::transport::Error> {
    let endpoint = match DIALING.get() {
        Some(tls) => {
            Endpoint::from_shared(format!("https://{addr}"))?.tls_config(tls.grpc.clone())?
        }
        None => Endpoint::from_shared(format!("http://{addr}"))?,
    };
    Ok(endpoint
        .connect_timeout(CONNECT_TIMEOUT)
        .http2_keep_alive_interval(PING_INTERVAL)
        .keep_alive_timeout(PING_INTERVAL * SILENT_INTERVALS)
        .initial_stream_window_size(STREAM_WINDOW_BYTES)
        .initial_connection_window_size(CONNECTION_WINDOW_BYTES))
}

/// The lookup may take as long as it needs, and a silent address does not hide a name's others.
async fn reach(addr: &str) -> io::Result<TcpStream> {
    let mut outcome = Err(io::ErrorKind::AddrNotAvailable.into());
    for address in lookup_host(addr).await? {
        let attempt = timeout(CONNECT_TIMEOUT, TcpStream::connect(address)).await;
        outcome = attempt.unwrap_or_else(|elapsed| Err(elapsed.into()));
        if outcome.is_ok() {
            break;
        }
    }
    outcome
}

/// A connection for a link, once a running node has answered the preface.
pub(super) async fn connect(addr: &str) -> io::Result<Box<dyn Io>> {
    let socket = reach(addr).await?;
    socket.set_nodelay(true)?;
    let greet = async {
        let mut io: Box<dyn Io> = match DIALING.get() {
            Some(tls) => Box::new(tls.encrypt(socket).await?),
            None => Box::new(socket),
        };
        io.write_all(&PREFACE).await?;
        io.flush().await?;
        let mut answer = [0; PREFACE.len()];
        io.read_exact(&mut answer).await?;
        if answer == PREFACE { Ok(io) } else { Err(io::Error::other("it is not an internal port")) }
    };
    timeout(PING_INTERVAL * (SILENT_INTERVALS + 1), greet).await?
}
