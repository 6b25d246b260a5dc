//! gRPC frame by frame, as a client that has not logged in could send it.

use std::io::{ErrorKind, Read, Write};
use std::net::{Shutdown, TcpStream};

use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

use crate::support::{Cluster, Node, PATIENCE};

const DATA: u8 = 0;
const HEADERS: u8 = 1;
const SETTINGS: u8 = 4;
const END_STREAM: u8 = 1;
const END_HEADERS: u8 = 4;
const PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";
const EXECUTE: &str = "/copra.sql.v1.Sql/Execute";
/// `root:` and `nobody:`.
const ROOT: &str = "Basic cm9vdDo=";
const NOBODY: &str = "Basic bm9ib2R5Og==";

fn frame(kind: u8, flags: u8, stream: u32, payload: &[u8]) -> Vec<u8> {
    let length = (payload.len() as u32).to_be_bytes();
    [&length[1..], &[kind, flags], &stream.to_be_bytes(), payload].concat()
}

/// The start of a connection and of its first call.
fn call(path: &str, authorization: &str, body: &[u8], flags: u8) -> Vec<u8> {
    let headers = [
        (":method", "POST"),
        (":scheme", "http"),
        (":path", path),
        ("content-type", "application/grpc"),
        ("authorization", authorization),
    ];
    let literal = |text: &str| [&[text.len() as u8], text.as_bytes()].concat();
    let block = headers.map(|(name, value)| [vec![0], literal(name), literal(value)].concat());
    let frames = [
        frame(SETTINGS, 0, 0, &[]),
        frame(HEADERS, END_HEADERS, 1, &block.concat()),
        frame(DATA, flags, 1, body),
    ];
    [PREFACE, &frames.concat()].concat()
}

fn send(cluster: &Cluster, bytes: &[u8]) -> TcpStream {
    let mut socket = TcpStream::connect(cluster.grpc_addr(0)).unwrap();
    socket.set_read_timeout(Some(PATIENCE)).unwrap();
    // A server that has hung up shows in the next read.
    let _ = socket.write_all(bytes);
    socket
}

/// The kind and flags of each frame, until the server hangs up.
fn frames(mut socket: TcpStream) -> impl Iterator<Item = (u8, u8)> {
    std::iter::from_fn(move || {
        let mut header = [0; 9];
        let read = socket.read_exact(&mut header).and_then(|()| {
            let length = u32::from_be_bytes([0, header[0], header[1], header[2]]);
            socket.read_exact(&mut vec![0; length as usize])
        });
        assert!(
            !read.as_ref().is_err_and(|e| e.kind() == ErrorKind::WouldBlock),
            "the server is silent"
        );
        read.ok().map(|()| (header[3], header[4]))
    })
}

#[test]
fn a_large_message_is_refused_before_it_comes_unless_its_sender_has_logged_in() {
    let cluster = Cluster::serve();
    let announced = [0, 0, 0x20, 0, 0];
    let health = "/grpc.health.v1.Health/Check";
    for path in [EXECUTE, health] {
        let mut answer = frames(send(&cluster, &call(path, NOBODY, &announced, 0)));
        let refusal = answer.find(|(kind, _)| *kind == HEADERS);
        assert_eq!(refusal, Some((HEADERS, END_HEADERS | END_STREAM)), "{path}");
    }
}

#[test]
fn damaged_calls_end_only_themselves() {
    const SEED: u64 = 1;
    let mut random = ChaCha8Rng::seed_from_u64(SEED);
    let cluster = Cluster::serve();
    let message = b"\0\0\0\0\x0e\x0a\x08select ?\x1a\x02\x10\x02";
    let whole = call(EXECUTE, ROOT, message, END_STREAM);
    for _ in 0..400 {
        let mut bytes = whole.clone();
        let at = random.random_range(0..bytes.len());
        match random.random_range(0..3) {
            0 => bytes.truncate(at),
            1 => bytes[at] = random.random(),
            _ => bytes[at] = 0xFF,
        }
        // The end of the call, where there is one, shows that the server has looked at all of it.
        let socket = send(&cluster, &bytes);
        if at < whole.len() - message.len() || bytes.len() < whole.len() {
            let _ = socket.shutdown(Shutdown::Write);
        }
        frames(socket).find(|&(kind, flags)| kind == HEADERS && flags & END_STREAM != 0);
    }
    assert!(frames(send(&cluster, &whole)).any(|(kind, _)| kind == DATA));
    let log = std::fs::read_to_string(cluster.data_dir(Node::Serve).with_extension("log")).unwrap();
    assert!(!log.contains("panicked"), "seed {SEED}: {log}");
}
