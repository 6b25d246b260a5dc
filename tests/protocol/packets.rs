//! The MySQL protocol byte by byte: what drivers hide, and what none would send.

use std::io::{Read, Write};
use std::net::TcpStream;

use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

use crate::support::{Cluster, PATIENCE};

/// Protocol 4.1 with a database, secure connection and plugins, but one statement at a time.
const CAPABILITIES: u32 = 1 << 3 | 1 << 9 | 1 << 15 | 1 << 19;
const IN_TRANSACTION: u8 = 1;
const AUTOCOMMIT: u8 = 2;
const MORE_RESULTS: u8 = 8;

struct Wire(TcpStream);

impl Wire {
    fn greeted(cluster: &Cluster) -> Wire {
        let socket = TcpStream::connect(cluster.mysql_addr(0)).unwrap();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        let mut wire = Wire(socket);
        assert!(wire.read().unwrap().starts_with(b"\x0a8.4."));
        wire
    }

    fn logged_in(cluster: &Cluster) -> Wire {
        let mut wire = Wire::greeted(cluster);
        wire.write(1, &login("mysql_native_password"));
        assert_eq!(wire.read().unwrap(), ok(AUTOCOMMIT));
        wire
    }

    /// A server that has hung up shows in the next read.
    fn write(&mut self, sequence: u8, payload: &[u8]) {
        let _ = self.0.write_all(&frame(sequence, payload));
    }

    /// `None` once the server has hung up.
    fn read(&mut self) -> Option<Vec<u8>> {
        let mut header = [0; 4];
        if let Err(error) = self.0.read_exact(&mut header) {
            assert_ne!(error.kind(), std::io::ErrorKind::WouldBlock, "the server is silent");
            return None;
        }
        let mut payload = vec![0; u32::from_le_bytes(header) as usize & 0xFF_FFFF];
        self.0.read_exact(&mut payload).unwrap();
        Some(payload)
    }

    /// Sends a command and returns the first packet of its reply.
    fn ask(&mut self, command: &[u8]) -> Vec<u8> {
        self.write(0, command);
        self.read().unwrap()
    }

    fn read_to_eof(&mut self) -> Vec<Vec<u8>> {
        std::iter::from_fn(|| self.read().filter(|packet| packet[0] != 0xFE)).collect()
    }
}

fn frame(sequence: u8, payload: &[u8]) -> Vec<u8> {
    [&(payload.len() as u32).to_le_bytes()[..3], &[sequence], payload].concat()
}

fn login(plugin: &str) -> Vec<u8> {
    let header = [&CAPABILITIES.to_le_bytes()[..], &[0, 0, 0, 1, 45], &[0; 23]].concat();
    [&header[..], b"root\0\0test\0", plugin.as_bytes(), b"\0"].concat()
}

fn ok(status: u8) -> Vec<u8> {
    vec![0, 0, 0, status, 0, 0, 0]
}

fn error_number(packet: &[u8]) -> Option<u16> {
    (packet.first() == Some(&0xFF)).then(|| u16::from_le_bytes([packet[1], packet[2]]))
}

#[test]
fn status_flags_tell_the_truth() {
    let cluster = Cluster::serve();
    let mut wire = Wire::logged_in(&cluster);
    assert_eq!(wire.ask(b"\x03begin"), ok(AUTOCOMMIT | IN_TRANSACTION));
    assert_eq!(wire.ask(b"\x0e"), ok(AUTOCOMMIT | IN_TRANSACTION));
    assert_eq!(wire.ask(b"\x03rollback"), ok(AUTOCOMMIT));
    assert_eq!(wire.ask(b"\x03set autocommit = 0"), ok(0));
    assert_eq!(wire.ask(b"\x03set sql_mode = 'NO_BACKSLASH_ESCAPES'")[3..5], [0, 2]);
    assert_eq!(wire.ask(b"\x1f"), ok(AUTOCOMMIT));

    assert_eq!(error_number(&wire.ask(b"\x03do 1; do 2")), Some(1064));
    assert_eq!(wire.ask(b"\x1b\0\0"), [0xFE, 0, 0, AUTOCOMMIT, 0]);
    assert_eq!(wire.ask(b"\x03do 1; do 2;"), ok(AUTOCOMMIT | MORE_RESULTS));
    assert_eq!(wire.read().unwrap(), ok(AUTOCOMMIT));
}

#[test]
fn the_smaller_commands_are_answered() {
    let cluster = Cluster::serve();
    cluster.connect().run("create table t (id int primary key, name text)");
    let mut wire = Wire::logged_in(&cluster);
    assert_eq!(error_number(&wire.ask(b"\x02absent")), Some(1049));
    assert_eq!(wire.ask(b"\x02test"), ok(AUTOCOMMIT));
    assert!(wire.ask(b"\x09").starts_with(b"Uptime: "));
    assert_eq!(wire.ask(b"\x03-- only a comment"), ok(AUTOCOMMIT));
    assert_eq!(error_number(&wire.ask(b"\x03")), Some(1065));
    assert_eq!(error_number(&wire.ask(b"\x7f")), Some(1047));
    assert_eq!(error_number(&wire.ask(b"\x17\x63\0\0\0\0\x01\0\0\0")), Some(1243));

    wire.write(0, b"\x04t\0");
    let fields = wire.read_to_eof();
    assert_eq!(fields.len(), 2);
    assert!(fields[1].starts_with(b"\x03def\x04test\x01t\x01t\x04name\x04name"));

    // Pipelined commands are answered in order; closing a statement gets no answer.
    let pipeline = [&b"\x03begin"[..], b"\x19\x63\0\0\0", b"\x03commit", b"\x01"];
    wire.0.write_all(&pipeline.map(|command| frame(0, command)).concat()).unwrap();
    let replies: Vec<_> = std::iter::from_fn(|| wire.read()).collect();
    assert_eq!(replies, [ok(AUTOCOMMIT | IN_TRANSACTION), ok(AUTOCOMMIT)]);
}

#[test]
fn an_unknown_plugin_is_switched_and_a_password_refused() {
    let cluster = Cluster::serve();
    for (response, expected) in [(&b""[..], None), (b"a scrambled password", Some(1045))] {
        let mut wire = Wire::greeted(&cluster);
        wire.write(1, &login("client_ed25519"));
        assert!(wire.read().unwrap().starts_with(b"\xFEcaching_sha2_password\0"));
        wire.write(3, response);
        assert_eq!(error_number(&wire.read().unwrap()), expected);
    }
}

#[test]
fn a_login_that_is_huge_misnumbered_or_never_comes_is_cut_off() {
    let cluster = Cluster::serve();
    let mut silent = Wire::greeted(&cluster);
    for (header, expected) in
        [([0xFF, 0xFF, 0xFF, 1], 1153), ([0, 0, 0, 9], 1156), ([0, 0, 0, 1], 1043)]
    {
        let mut wire = Wire::greeted(&cluster);
        wire.0.write_all(&header).unwrap();
        assert_eq!(error_number(&wire.read().unwrap()), Some(expected));
        assert_eq!(wire.read(), None);
    }
    assert_eq!(silent.read(), None);
}

#[test]
fn a_client_that_vanishes_loses_its_statement_and_its_locks() {
    let cluster = Cluster::serve();
    let mut other = cluster.connect();
    other.run("create table t (id int primary key, n int); insert into t values (1, 0)");
    let mut wire = Wire::logged_in(&cluster);
    wire.ask(b"\x03begin");
    wire.ask(b"\x03update t set n = 100 where id = 1");
    wire.write(0, b"\x03select sleep(100000)");
    drop(wire);
    other.run("update t set n = n + 1 where id = 1");
    assert_eq!(other.value::<i32>("select n from t"), 1);
}

#[test]
fn damaged_packets_get_an_error_or_a_hang_up() {
    const SEED: u64 = 1;
    let mut random = ChaCha8Rng::seed_from_u64(SEED);
    let cluster = Cluster::serve();
    cluster.connect().run("create table t (id int primary key, name text)");
    let login = login("caching_sha2_password");
    let conversation: [&[u8]; 9] = [
        &login,
        b"\x16select ?, ? + 1, cast(? as date) from t limit 3",
        b"\x18\x01\0\0\0\0\0long",
        b"\x17\x01\0\0\0\0\x01\0\0\0\0\x01\xfe\0\xf6\0\x0c\0\x031.5\x07\xe8\x07\x02\x1d\x01\x02\x03",
        b"\x1a\x01\0\0\0",
        b"\x03insert ignore into t values (1, _binary'\xff'), (2, 'b') /* c */",
        b"\x04t\0n%",
        b"\x11root\0\0test\0\x2d\0mysql_native_password\0",
        b"\x19\x01\0\0\0",
    ];
    for round in 0..400 {
        let damaged = round % conversation.len();
        let mut frames: Vec<Vec<u8>> = Vec::new();
        for (index, payload) in conversation.iter().enumerate() {
            let mut payload = payload.to_vec();
            if index == damaged {
                let at = random.random_range(0..payload.len());
                match random.random_range(0..3) {
                    0 => payload.truncate(at),
                    1 => payload[at] = random.random(),
                    _ => payload[at] = random.random_range(0xFB..=0xFF),
                }
            }
            frames.push(frame(u8::from(index == 0), &payload));
        }
        // COM_QUIT, so that the server hangs up once it has answered the rest.
        frames.push(frame(0, b"\x01"));

        let mut wire = Wire::greeted(&cluster);
        let _ = wire.0.write_all(&frames.concat());
        while let Some(packet) = wire.read() {
            let shown = String::from_utf8_lossy(&packet);
            assert_ne!(error_number(&packet), Some(1815), "seed {SEED}, round {round}: {shown}");
        }
    }
    assert_eq!(cluster.connect().value::<i32>("select 1"), 1);
}
