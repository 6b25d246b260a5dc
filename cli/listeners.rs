//! Binding ports. Every server does it first, so that a port in use leaves nothing changed.

use std::net::SocketAddr;

use anyhow::{Context, Result, anyhow, bail, ensure};
use copra_proto::transport::Security;
use tokio::net::{TcpListener, TcpSocket};

use crate::args::{Advertise, ClientPorts};

/// Room for every connection of a large pool to arrive at once.
const BACKLOG: u32 = 4096;

pub struct Listener {
    pub socket: TcpListener,
    /// With the port that the system chose, if it was asked for port 0.
    pub addr: SocketAddr,
}

impl Listener {
    pub async fn bind(addr: &str, flag: &str, security: &Security) -> Result<Listener> {
        let bind = async {
            // `localhost` has two addresses, and most clients try IPv4.
            let resolved = tokio::net::lookup_host(addr).await?.min_by_key(SocketAddr::is_ipv6);
            let resolved = resolved.ok_or_else(|| anyhow!("the name has no address"))?;
            ensure!(
                security.admits(resolved.ip().to_canonical(), security.tls.is_some()),
                "it is beyond loopback, which takes TLS: give --certs-dir (see `copra certs`), \
                 or --insecure"
            );
            let socket =
                if resolved.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
            socket.set_reuseaddr(true)?;
            socket.bind(resolved)?;
            let socket = socket.listen(BACKLOG)?;
            anyhow::Ok(Listener { addr: socket.local_addr()?, socket })
        };
        bind.await.with_context(|| format!("cannot listen on {addr} ({flag})"))
    }

    /// Binds the port that other nodes connect to, and gives the address that they should use.
    pub async fn bind_internal(
        addr: &str,
        advertise: Advertise,
        security: &Security,
    ) -> Result<(Listener, String)> {
        let listener = Listener::bind(addr, "--addr", security).await?;
        let ip = listener.addr.ip();
        let advertised = match (advertise.advertise_addr, addr.rsplit_once(':')) {
            (Some(advertised), _) => advertised,
            (None, Some((host, _))) if !ip.is_unspecified() => {
                format!("{host}:{}", listener.addr.port())
            }
            (None, _) => bail!("other nodes cannot connect to {addr}: give --advertise-addr too"),
        };
        if !ip.is_loopback() && security.tls.is_none() {
            tracing::warn!("anyone who can reach {addr} can read and change all data");
        }
        Ok((listener, advertised))
    }
}

pub struct ClientListeners {
    pub mysql: Listener,
    pub grpc: Listener,
}

impl ClientListeners {
    pub async fn bind(ports: &ClientPorts, security: &Security) -> Result<ClientListeners> {
        Ok(ClientListeners {
            mysql: Listener::bind(&ports.mysql_addr, "--mysql-addr", security).await?,
            grpc: Listener::bind(&ports.grpc_addr, "--grpc-addr", security).await?,
        })
    }
}
