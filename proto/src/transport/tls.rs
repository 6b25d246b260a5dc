//! A node's certificates.
//!
//! Nodes know each other by one name, [`NODE_NAME`], and not by address. So a node can move without
//! a new certificate, and one that the same authority gave a client opens no internal port.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use tokio::net::TcpStream;
use tokio_rustls::client::TlsStream;
use tokio_rustls::rustls::client::verify_server_name;
use tokio_rustls::rustls::crypto::{self, CryptoProvider};
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use tokio_rustls::rustls::server::danger::ClientCertVerifier;
use tokio_rustls::rustls::server::{ParsedCertificate, WebPkiClientVerifier};
use tokio_rustls::rustls::{ClientConfig, RootCertStore, ServerConfig};
use tokio_rustls::{TlsAcceptor, TlsConnector};
use tonic::transport::{Certificate, ClientTlsConfig, Identity};

use super::HANDSHAKE_TIMEOUT;

pub const CA_FILE: &str = "ca.crt";
/// In the certificate of every node, and of nothing else.
pub const NODE_NAME: &str = "node.copra.internal";

#[derive(Debug, thiserror::Error)]
#[error("cannot use {}: {reason}", path.display())]
pub struct TlsError {
    path: PathBuf,
    reason: String,
}

pub struct Tls {
    pub mysql: TlsAcceptor,
    pub(super) grpc: TlsAcceptor,
    /// Asks for a certificate, but does without.
    pub(super) http: TlsAcceptor,
    pub(super) internal: TlsAcceptor,
    /// For calls to other nodes.
    pub(crate) dialing: Dialing,
}

#[derive(Clone)]
pub(crate) struct Dialing {
    pub grpc: ClientTlsConfig,
    links: TlsConnector,
}

impl Dialing {
    pub async fn encrypt(&self, socket: TcpStream) -> io::Result<TlsStream<TcpStream>> {
        self.links.connect(node_name(), socket).await
    }
}

/// A file that has been read.
struct Pem {
    path: PathBuf,
    text: Vec<u8>,
}

impl Pem {
    fn read(path: PathBuf) -> Result<Pem, TlsError> {
        match std::fs::read(&path) {
            Ok(text) => {
                let text = text.strip_prefix("\u{FEFF}".as_bytes()).unwrap_or(&text).to_vec();
                Ok(Pem { path, text })
            }
            Err(error) => Err(TlsError { path, reason: error.to_string() }),
        }
    }

    fn fault(&self, reason: impl ToString) -> TlsError {
        TlsError { path: self.path.clone(), reason: reason.to_string() }
    }

    /// At least one.
    fn certificates(&self) -> Result<Vec<CertificateDer<'static>>, TlsError> {
        let all: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(&self.text).collect();
        let all = all.ok().filter(|all| !all.is_empty());
        all.ok_or_else(|| self.fault("it holds no certificate in PEM form"))
    }
}

struct Pair {
    certificate: Pem,
    key: Pem,
}

impl Pair {
    fn read(dir: &Path, name: &str) -> Result<Pair, TlsError> {
        let read = |extension| Pem::read(dir.join(name).with_extension(extension));
        Ok(Pair { certificate: read("crt")?, key: read("key")? })
    }

    fn private_key(&self) -> Result<PrivateKeyDer<'static>, TlsError> {
        PrivateKeyDer::from_pem_slice(&self.key.text)
            .map_err(|_| self.key.fault("it holds no unencrypted private key in PEM form"))
    }

    fn connector(&self, roots: RootCertStore) -> Result<TlsConnector, TlsError> {
        let config = ClientConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()
            .map_err(|error| self.key.fault(error))?
            .with_root_certificates(roots)
            .with_client_auth_cert(self.certificate.certificates()?, self.private_key()?)
            .map_err(|error| self.key.fault(error))?;
        Ok(Arc::new(config).into())
    }

    fn acceptor(
        &self,
        clients: Arc<dyn ClientCertVerifier>,
        protocols: &[&str],
    ) -> Result<TlsAcceptor, TlsError> {
        let mut config = ServerConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()
            .map_err(|error| self.key.fault(error))?
            .with_client_cert_verifier(clients)
            .with_single_cert(self.certificate.certificates()?, self.private_key()?)
            .map_err(|error| {
                self.key.fault(format!("it does not fit its certificate ({error})"))
            })?;
        config.alpn_protocols = protocols.iter().map(|name| name.as_bytes().to_vec()).collect();
        Ok(Arc::new(config).into())
    }
}

impl Tls {
    /// Reads `ca.crt`, `node.crt` and `node.key`. Clients are shown `server.crt`, if there is one.
    pub fn load(dir: &Path) -> Result<Tls, TlsError> {
        let (authority, node) = (Pem::read(dir.join(CA_FILE))?, Pair::read(dir, "node")?);
        let server =
            dir.join("server.crt").exists().then(|| Pair::read(dir, "server")).transpose()?;
        let public = server.as_ref().unwrap_or(&node);

        let mut roots = RootCertStore::empty();
        for certificate in authority.certificates()? {
            roots.add(certificate).map_err(|error| authority.fault(error))?;
        }
        let verifier =
            WebPkiClientVerifier::builder_with_provider(roots.clone().into(), provider());
        let optional = verifier.clone().allow_unauthenticated().build();
        let optional = optional.map_err(|error| authority.fault(error))?;
        let required = verifier.build().map_err(|error| authority.fault(error))?;

        // Other nodes would refuse it, which is harder to diagnose.
        let chain = node.certificate.certificates()?;
        required.verify_client_cert(&chain[0], &chain[1..], UnixTime::now()).map_err(|error| {
            node.certificate.fault(format!("it is not valid under {CA_FILE} ({error})"))
        })?;
        if !names_a_node(&chain[0]) {
            return Err(node.certificate.fault(format!("it lacks the name {NODE_NAME}")));
        }
        Ok(Tls {
            mysql: public.acceptor(WebPkiClientVerifier::no_client_auth(), &[])?,
            grpc: public.acceptor(WebPkiClientVerifier::no_client_auth(), &["h2"])?,
            http: public.acceptor(optional, &["http/1.1"])?,
            internal: node.acceptor(required, &["h2"])?,
            dialing: Dialing {
                grpc: ClientTlsConfig::new()
                    .ca_certificate(Certificate::from_pem(&authority.text))
                    .identity(Identity::from_pem(&node.certificate.text, &node.key.text))
                    .domain_name(NODE_NAME)
                    .timeout(HANDSHAKE_TIMEOUT),
                links: node.connector(roots)?,
            },
        })
    }
}

#[allow(
    deprecated,
    reason = "it has no post-quantum key exchange, but builds with only a C compiler"
)]
pub fn provider() -> Arc<CryptoProvider> {
    Arc::new(crypto::ring::default_provider())
}

fn node_name() -> ServerName<'static> {
    ServerName::try_from(NODE_NAME).expect("the constant is a valid name")
}

pub(super) fn names_a_node(certificate: &CertificateDer) -> bool {
    ParsedCertificate::try_from(certificate)
        .is_ok_and(|parsed| verify_server_name(&parsed, &node_name()).is_ok())
}
