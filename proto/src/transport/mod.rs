//! How a node's ports are opened and protected, below any protocol.

mod accept;
mod stream;
mod tls;

use std::net::IpAddr;
use std::sync::Arc;

pub use self::accept::{HANDSHAKE_TIMEOUT, Port, accept, next_socket, sockets};
pub(crate) use self::stream::Io;
pub use self::stream::{Busy, Origin, Stream};
pub(crate) use self::tls::Dialing;
pub use self::tls::{CA_FILE, NODE_NAME, Tls, TlsError, provider};

/// What a node demands of the connections that it takes.
#[derive(Clone, Default)]
pub struct Security {
    pub tls: Option<Arc<Tls>>,
    /// Clients beyond loopback may do without TLS.
    pub insecure: bool,
}

impl Security {
    /// Whether a client at `ip` may send a password or be sent data.
    pub fn admits(&self, ip: IpAddr, encrypted: bool) -> bool {
        encrypted || self.insecure || ip.is_loopback()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn beyond_loopback_a_client_needs_tls_unless_the_node_is_insecure() {
        let (local, remote) = ([127, 0, 0, 9].into(), [192, 0, 2, 1].into());
        let (secure, insecure) = (Security::default(), Security { tls: None, insecure: true });
        assert!(secure.admits(local, false) && secure.admits(remote, true));
        assert!(!secure.admits(remote, false) && insecure.admits(remote, false));
    }
}
