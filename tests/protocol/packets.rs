//! The MySQL protocol byte by byte: what drivers hide, and what none would send.

use std::io::Write;

use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::wire::{AUTOCOMMIT, Wire, error_number, frame, login, login_as, ok};
use crate::support::Cluster;

const IN_TRANSACTION: u8 = 1;
const MORE_RESULTS: u8 = 8;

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
    wire.socket.write_all(&pipeline.map(|command| frame(0, command)).concat()).unwrap();
    let replies: Vec<_> = std::iter::from_fn(|| wire.read()).collect();
    assert_eq!(replies, [ok(AUTOCOMMIT | IN_TRANSACTION), ok(AUTOCOMMIT)]);
}

#[test]
fn an_unknown_plugin_is_switched_and_a_password_refused() {
    let cluster = Cluster::serve();
    for (response, expected) in [(&b""[..], None), (b"a scrambled password", Some(1045))] {
        let mut wire = Wire::greeted(cluster.mysql_addr(0));
        wire.write(1, &login("client_ed25519"));
        assert!(wire.read().unwrap().starts_with(b"\xFEcaching_sha2_password\0"));
        wire.write(3, response);
        if expected.is_some() {
            assert_eq!(wire.read().unwrap(), [1, 4], "asks for the password itself");
            wire.write(5, b"in the clear\0");
        }
        assert_eq!(error_number(&wire.read().unwrap()), expected);
    }
}

#[test]
fn a_client_that_prefers_another_plugin_and_sends_nothing_is_asked_again() {
    let cluster = Cluster::serve();
    cluster.connect().run("create user n identified with mysql_native_password by 'pw'");
    for (user, plugin) in [("root", "caching_sha2_password"), ("n", "mysql_native_password")] {
        let mut wire = Wire::greeted(cluster.mysql_addr(0));
        wire.write(1, &login_as(user, b"", "mysql_native_password"));
        assert!(wire.read().unwrap().starts_with(&[b"\xFE", plugin.as_bytes()].concat()));
    }
}

#[test]
fn damaged_packets_get_an_error_or_a_hang_up() {
    const SEED: u64 = 1;
    let mut random = ChaCha8Rng::seed_from_u64(SEED);
    let cluster = Cluster::serve();
    cluster.connect().run("create table t (id int primary key, name text)");
    let login = login("caching_sha2_password");
    let conversation: [&[u8]; 11] = [
        &login,
        b"\x16select ?, ? + 1, cast(? as date) from t limit 3",
        b"\x18\x01\0\0\0\0\0long",
        b"\x17\x01\0\0\0\0\x01\0\0\0\0\x01\xfe\0\xf6\0\x0c\0\x031.5\x07\xe8\x07\x02\x1d\x01\x02\x03",
        b"\x17\x01\0\0\0\x01\x01\0\0\0\x07\0",
        b"\x1c\x01\0\0\0\x02\0\0\0",
        b"\x1a\x01\0\0\0",
        b"\x03insert ignore into t values (1, _binary'\xff'), (2, 'b') /* c */",
        b"\x04t\0n%",
        b"\x11root\0\0test\0\x2d\0caching_sha2_password\0",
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

        let mut wire = Wire::greeted(cluster.mysql_addr(0));
        let _ = wire.socket.write_all(&frames.concat());
        while let Some(packet) = wire.read() {
            let shown = String::from_utf8_lossy(&packet);
            assert_ne!(error_number(&packet), Some(1815), "seed {SEED}, round {round}: {shown}");
        }
    }
    assert_eq!(cluster.connect().value::<i32>("select 1"), 1);
}

#[test]
fn a_damaged_password_exchange_never_logs_in() {
    const SEED: u64 = 2;
    let mut random = ChaCha8Rng::seed_from_u64(SEED);
    let cluster = Cluster::serve();
    cluster.connect().run(
        "create user sha identified by 'pw', native identified with mysql_native_password by 'pw'",
    );
    for round in 0..120 {
        let mut noise = |lengths: &[usize]| -> Vec<u8> {
            (0..lengths[random.random_range(0..lengths.len())]).map(|_| random.random()).collect()
        };
        let user = ["sha", "native", "nobody"][round % 3];
        let plugin = ["caching_sha2_password", "mysql_native_password"][round % 2];
        let mut wire = Wire::greeted(cluster.mysql_addr(0));
        wire.write(1, &login_as(user, &noise(&[0, 1, 19, 20, 32, 33, 250]), plugin));
        for sequence in (3..).step_by(2) {
            let packet = wire.read().unwrap();
            let answer = match &packet[..] {
                [0xFF, ..] => {
                    assert_eq!(error_number(&packet), Some(1045), "seed {SEED}, round {round}");
                    break;
                }
                [1, 4] if round % 5 == 0 => vec![2],
                [1 | 0xFE, ..] => noise(&[0, 1, 20, 32, 255, 256, 257, 5000]),
                _ => panic!("seed {SEED}, round {round}: {packet:?}"),
            };
            wire.write(sequence, &answer);
        }
    }
}

#[test]
fn a_file_is_asked_for_and_read_to_its_end_even_if_the_statement_fails() {
    let cluster = Cluster::serve();
    let mut other = cluster.connect();
    other.run("create table t (id int primary key)");
    let load = b"\x03load data local infile 'ids' replace into table t";
    let mut wire = Wire::logged_in(&cluster);
    let mut send = |parts: &[&[u8]]| {
        assert_eq!(wire.ask(load), b"\xFBids");
        for (index, part) in parts.iter().chain([&&b""[..]]).enumerate() {
            wire.write((2 + index) as u8, part);
        }
        let reply = wire.read().unwrap();
        assert_eq!(wire.last_sequence, (3 + parts.len()) as u8);
        reply
    };
    assert_eq!(send(&[b"1\n2", b"2\n3\n"])[..2], [0, 3]);
    assert_eq!(error_number(&send(&vec![&b"4\nnot a number\n"[..]; 300])), Some(1366));
    assert_eq!(send(&[])[..2], [0, 0]);

    wire.ask(b"\x03set net_read_timeout = 1");
    wire.ask(load);
    wire.write(2, b"5\n6\n");
    assert_eq!(error_number(&wire.read().unwrap()), Some(1159));
    assert_eq!(wire.read(), None);

    let mut vanishing = Wire::logged_in(&cluster);
    vanishing.ask(load);
    vanishing.write(2, b"7\n8\n");
    drop(vanishing);
    other.run("insert into t values (5), (7)");
    assert_eq!(other.column::<i32>("select id from t order by id"), [1, 3, 5, 7, 22]);
}

#[test]
fn a_cursor_gives_its_rows_on_demand_between_other_statements() {
    const CURSOR_EXISTS: u8 = 0x40;
    const LAST_ROW_SENT: u8 = 0x80;
    let cluster = Cluster::serve();
    cluster.connect().run(
        "create table t (id tinyint primary key); insert into t values (1), (2), (3), (4), (5)",
    );
    let mut wire = Wire::logged_in(&cluster);
    // Wide enough that some of the rows are in a file, and the last is not.
    wire.ask(b"\x16select id, repeat('x', 150000) from t order by id");
    wire.read_to_eof();
    // The first column of each row, and the status that follows them.
    let rest = |wire: &mut Wire, command: &[u8]| {
        let (mut packet, mut ids) = (wire.ask(command), Vec::new());
        while packet[0] != 0xFE {
            ids.extend((packet[0] == 0 && packet.len() > 150_000).then(|| packet[2]));
            packet = wire.read().unwrap();
        }
        (ids, packet[3] & !AUTOCOMMIT)
    };
    let (open, fetch) = (b"\x17\x01\0\0\0\x01\x01\0\0\0", b"\x1c\x01\0\0\0\x03\0\0\0");
    assert_eq!(rest(&mut wire, open), (vec![], CURSOR_EXISTS));
    assert_eq!(rest(&mut wire, fetch), (vec![1, 2, 3], CURSOR_EXISTS));
    assert_eq!(wire.ask(b"\x03delete from t")[..2], [0, 5]);
    assert_eq!(rest(&mut wire, fetch), (vec![4, 5], LAST_ROW_SENT));
    assert_eq!(error_number(&wire.ask(fetch)), Some(1421));

    assert_eq!(rest(&mut wire, open), (vec![], CURSOR_EXISTS));
    assert_eq!(rest(&mut wire, fetch), (vec![], LAST_ROW_SENT));
    rest(&mut wire, open);
    assert_eq!(wire.ask(b"\x1a\x01\0\0\0"), ok(AUTOCOMMIT));
    assert_eq!(error_number(&wire.ask(fetch)), Some(1421));
}
