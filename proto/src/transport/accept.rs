//! Accepts connections and does their TLS handshakes, each in a task of its own.

use std::convert::Infallible;
use std::io;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use tokio::io::AsyncBufReadExt;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{Semaphore, mpsc};
use tokio::time::{sleep, timeout};
use tokio_stream::wrappers::ReceiverStream;
use tonic::transport::server::TcpIncoming;

use super::stream::Io;
use super::tls::names_a_node;
use super::{Origin, Security, Stream, Tls};

pub const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// How long a gRPC connection may last without a login. Health checks need none, and reconnect.
const ANONYMOUS_LIFETIME: Duration = Duration::from_secs(60);
/// A host that vanishes without closing its socket is noticed after about two minutes.
const KEEPALIVE_IDLE: Duration = Duration::from_secs(60);
const KEEPALIVE_INTERVAL: Duration = Duration::from_secs(10);
const KEEPALIVE_PROBES: u32 = 6;
/// Accepting fails when the process is out of file descriptors, which trying again at once won't fix.
const ACCEPT_RETRY_PAUSE: Duration = Duration::from_millis(100);
/// The first byte of TLS, which starts neither HTTP/1 nor HTTP/2.
const TLS_HANDSHAKE: u8 = 0x16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Port {
    /// This and the next take connections with and without TLS. Each request decides what suffices.
    Grpc,
    Http,
    /// With TLS, only for other nodes.
    Internal,
}

pub fn sockets(listener: TcpListener) -> TcpIncoming {
    TcpIncoming::from(listener)
        .with_nodelay(Some(true))
        .with_keepalive(Some(KEEPALIVE_IDLE))
        .with_keepalive_interval(Some(KEEPALIVE_INTERVAL))
        .with_keepalive_retries(Some(KEEPALIVE_PROBES))
}

pub async fn next_socket(sockets: &mut TcpIncoming) -> (TcpStream, IpAddr) {
    loop {
        match sockets.next().await.expect("a listener never ends") {
            Ok(socket) => {
                // If this fails, the client has already gone.
                if let Ok(peer) = socket.peer_addr() {
                    return (socket, peer.ip().to_canonical());
                }
            }
            Err(error) => {
                tracing::warn!("cannot accept a connection: {error}");
                sleep(ACCEPT_RETRY_PAUSE).await;
            }
        }
    }
}

/// The connections that complete their handshake. Past `limit` open ones, others are closed at once.
pub fn accept(
    listener: TcpListener,
    port: Port,
    security: &Security,
    limit: usize,
) -> ReceiverStream<Result<Stream, Infallible>> {
    let (ready, streams) = mpsc::channel(1);
    let (tls, places) = (security.tls.clone(), Arc::new(Semaphore::new(limit)));
    let unused_for = match port {
        Port::Grpc => Some(ANONYMOUS_LIFETIME),
        Port::Http => Some(HANDSHAKE_TIMEOUT),
        Port::Internal => None,
    };
    tokio::spawn(async move {
        let mut sockets = sockets(listener);
        loop {
            let (socket, ip) = tokio::select! {
                accepted = next_socket(&mut sockets) => accepted,
                () = ready.closed() => return,
            };
            let Ok(place) = places.clone().try_acquire_owned() else { continue };
            let (ready, tls) = (ready.clone(), tls.clone());
            tokio::spawn(async move {
                let opened = timeout(HANDSHAKE_TIMEOUT, handshake(socket, ip, port, tls)).await;
                match opened.unwrap_or_else(|elapsed| Err(elapsed.into())) {
                    Ok((io, origin, first_byte)) => {
                        let stream = Stream::new(io, origin, first_byte, unused_for, place);
                        drop(ready.send(Ok(stream)).await)
                    }
                    Err(error) => tracing::debug!("refused {ip} at the {port:?} port: {error}"),
                }
            });
        }
    });
    streams.into()
}

/// Also gives the first byte that is left to read.
async fn handshake(
    socket: TcpStream,
    ip: IpAddr,
    port: Port,
    tls: Option<Arc<Tls>>,
) -> io::Result<(Box<dyn Io>, Origin, u8)> {
    let mut first = [0];
    socket.peek(&mut first).await?;
    let acceptor = match (&tls, port) {
        (Some(tls), Port::Internal) => &tls.internal,
        (Some(tls), Port::Grpc) if first == [TLS_HANDSHAKE] => &tls.grpc,
        (Some(tls), Port::Http) if first == [TLS_HANDSHAKE] => &tls.http,
        _ => return Ok((Box::new(socket), Origin::new(ip, false, false), first[0])),
    };
    let mut stream = acceptor.accept(socket).await?;
    let certificate = stream.get_ref().1.peer_certificates().and_then(|chain| chain.first());
    if port == Port::Internal && !certificate.is_some_and(names_a_node) {
        return Err(io::Error::other("its certificate is not a node's"));
    }
    let origin = Origin::new(ip, true, certificate.is_some());
    let first = *stream.fill_buf().await?.first().ok_or(io::ErrorKind::UnexpectedEof)?;
    Ok((Box::new(stream), origin, first))
}
