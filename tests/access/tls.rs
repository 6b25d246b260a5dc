//! A cluster with the certificates of `copra certs`.

use std::fs;
use std::io::{ErrorKind, Read, Write};
use std::net::TcpStream;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;

use copra_proto::transport::provider;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::rustls::{ClientConfig, ClientConnection, RootCertStore, StreamOwned};

use super::{http_status, log_in, outcome, shell};
use crate::protocol::wire::{AUTOCOMMIT, Wire, error_number, login_as, ok};
use crate::support::{PATIENCE, Process, copra};

const ANY_PORT: &str = "127.0.0.1:0";
/// An HTTP/2 server answers this with its own settings.
const HTTP2_PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\x04\0\0\0\0\0";

fn make_certificates(dir: PathBuf) -> PathBuf {
    outcome(copra().args(["certs", "--host", "db.example.com", "--certs-dir"]).arg(&dir)).unwrap();
    dir
}

fn node(role: &str, certificates: &Path) -> Command {
    let mut command = copra();
    command.args([role, "--certs-dir"]).arg(certificates);
    command
}

/// Trusts the authority in `dir`, and shows the certificate at `identity`, less its extension.
fn encrypt(
    socket: TcpStream,
    dir: &Path,
    identity: Option<PathBuf>,
) -> StreamOwned<ClientConnection, TcpStream> {
    let mut roots = RootCertStore::empty();
    roots.add(CertificateDer::from_pem_file(dir.join("ca.crt")).unwrap()).unwrap();
    let config = ClientConfig::builder_with_provider(provider());
    let config =
        config.with_safe_default_protocol_versions().unwrap().with_root_certificates(roots);
    let config = match identity {
        None => config.with_no_client_auth(),
        Some(path) => {
            let certificate = CertificateDer::from_pem_file(path.with_extension("crt")).unwrap();
            let key = PrivateKeyDer::from_pem_file(path.with_extension("key")).unwrap();
            config.with_client_auth_cert(vec![certificate], key).unwrap()
        }
    };
    let name = "db.example.com".try_into().unwrap();
    StreamOwned::new(ClientConnection::new(Arc::new(config), name).unwrap(), socket)
}

fn speaks_http2(mut socket: impl Read + Write) -> bool {
    let mut frame = [0; 9];
    match socket.write_all(HTTP2_PREFACE).and_then(|()| socket.read_exact(&mut frame)) {
        Ok(()) => frame[..2] == [0, 0] && frame[3] == 4,
        Err(error) => {
            assert_ne!(error.kind(), ErrorKind::WouldBlock, "the server is silent");
            false
        }
    }
}

#[test]
fn clients_and_nodes_use_tls_and_only_nodes_reach_internal_ports() {
    let dir = tempfile::tempdir().unwrap();
    let (certs, strangers) = (
        make_certificates(dir.path().join("certs")),
        make_certificates(dir.path().join("strangers")),
    );
    let log = dir.path().join("log");
    let stateful = |role: &str, name: &str, flags: [&str; 2]| {
        let mut command = node(role, &certs);
        command.args(["--addr", ANY_PORT]).args(flags).arg("--data-dir").arg(dir.path().join(name));
        Process::start(&mut command, &log)
    };
    // Two replicas, so that Raft goes over TLS too.
    let coordinator = stateful("coordinator", "c", ["--replicas", "2"]);
    let join = ["--coordinator", &coordinator.addr("addr").to_string()];
    let first = stateful("kv-node", "k1", join);
    // Nodes whose certificates were renewed at different times still know each other.
    make_certificates(certs.clone());
    let _second = stateful("kv-node", "k2", join);
    let ports = ["--mysql-addr", ANY_PORT, "--grpc-addr", ANY_PORT];
    let sql = Process::start(node("sql-node", &certs).args(join).args(ports), &log);

    let mut root = log_in(sql.addr("mysql"), "root", "").unwrap();
    root.run("create table test.t (n int); insert into test.t values (42)");
    root.run("create user u identified by 'pw' require ssl; grant select on test.* to u");

    for (password, expected) in [("wrong\0", Some(1045)), ("pw\0", None)] {
        let mut wire =
            Wire::greeted(sql.addr("mysql")).encrypted(|socket| encrypt(socket, &certs, None));
        wire.write(2, &login_as("u", &[7; 32], "caching_sha2_password"));
        assert_eq!(wire.read().unwrap(), [1, 4]);
        wire.write(4, password.as_bytes());
        assert_eq!(error_number(&wire.read().unwrap()), expected);
        if expected.is_none() {
            assert_eq!(wire.ask(b"\x0e"), ok(AUTOCOMMIT));
            wire.ask(b"\x03select repeat('x', 3000000) from t");
            wire.read_to_eof();
            assert_eq!(wire.read_to_eof()[0].len(), 3_000_004);
        }
    }

    let query = || shell(sql.addr("grpc"), "u", "pw", "select n from t");
    assert!(outcome(query().arg("--tls-ca").arg(certs.join("ca.crt"))).unwrap().contains("42"));
    assert!(outcome(&mut query()).unwrap_err().contains("ERROR 1045"));
    let distrusted = outcome(query().arg("--tls-ca").arg(strangers.join("ca.crt"))).unwrap_err();
    assert!(distrusted.contains("certificate"), "{distrusted}");

    let connect = |addr| {
        let socket = TcpStream::connect(addr).unwrap();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        socket
    };
    for addr in [coordinator.addr("addr"), first.addr("addr")] {
        let admits = |identity| speaks_http2(encrypt(connect(addr), &certs, identity));
        assert!(admits(Some(certs.join("node"))));
        assert!(!admits(Some(certs.join("client"))) && !admits(Some(strangers.join("node"))));
        assert!(!admits(None) && !speaks_http2(connect(addr)));
    }

    root.run("set password = 'secret'");
    let metrics = |identity| {
        http_status(encrypt(connect(sql.addr("http")), &certs, identity), "/metrics", "")
    };
    assert_eq!([metrics(None), metrics(Some(certs.join("client")))], [401, 200]);

    // The dashboard shows SQL text, which a certificate alone does not open.
    let dashboard = |identity, headers| {
        http_status(encrypt(connect(sql.addr("http")), &certs, identity), "/api/cluster", headers)
    };
    assert_eq!(dashboard(Some(certs.join("client")), ""), 401);
    assert_eq!(dashboard(None, "authorization: Basic cm9vdDpzZWNyZXQ=\r\n"), 200);
}

#[test]
fn no_port_opens_beyond_loopback_without_tls() {
    let dir = tempfile::tempdir().unwrap();
    let cases: [(&str, &str, &[&str]); 6] = [
        ("serve", "--mysql-addr", &["--grpc-addr", ANY_PORT]),
        ("serve", "--grpc-addr", &["--mysql-addr", ANY_PORT]),
        ("serve", "--http-addr", &["--mysql-addr", ANY_PORT, "--grpc-addr", ANY_PORT]),
        ("playground", "--mysql-addr", &["--grpc-addr", ANY_PORT]),
        ("coordinator", "--addr", &[]),
        ("kv-node", "--addr", &[]),
    ];
    for (role, flag, others) in cases {
        let mut command = copra();
        command.args([role, flag, "0.0.0.0:0", "--exit-with-stdin"]).args(others);
        let message = outcome(command.current_dir(dir.path())).unwrap_err();
        assert!(message.contains(flag) && message.contains("--insecure"), "{message}");
    }
    assert_eq!(fs::read_dir(dir.path()).unwrap().count(), 0);
}

#[test]
fn keys_are_private_and_a_wrong_file_is_named() {
    let dir = tempfile::tempdir().unwrap();
    let strangers = make_certificates(dir.path().join("strangers"));
    for key in ["ca.key", "node.key", "client.key"] {
        assert_eq!(fs::metadata(strangers.join(key)).unwrap().permissions().mode() & 0o077, 0);
    }
    let cases = [
        ("node.key", "../strangers/node.key", "does not fit its certificate"),
        ("node.key", "node.crt", "no unencrypted private key"),
        ("node.crt", "../strangers/node.crt", "not valid under ca.crt"),
        ("node.crt", "client.crt", "lacks the name"),
        ("ca.crt", "ca.key", "no certificate"),
    ];
    for (index, (replaced, by, reason)) in cases.into_iter().enumerate() {
        let certs = make_certificates(dir.path().join(index.to_string()));
        fs::copy(certs.join(by), certs.join(replaced)).unwrap();
        let mut command = node("coordinator", &certs);
        command.args(["--addr", ANY_PORT, "--exit-with-stdin"]).current_dir(dir.path());
        let message = outcome(&mut command).unwrap_err();
        assert!(message.contains(replaced) && message.contains(reason), "{message}");
    }
}
