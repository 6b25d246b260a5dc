//! Clients that send too much, too slowly, or nothing.

use std::io::{Read, Write};
use std::net::TcpStream;

use super::wire::{AUTOCOMMIT, Wire, error_number, frame, ok};
use crate::support::{Cluster, Node, PATIENCE};

#[test]
fn a_session_can_prepare_only_so_much() {
    let cluster = Cluster::serve();
    let mut wire = Wire::logged_in(&cluster);
    let prepare = [&b"\x16do 1 -- "[..], &vec![b'x'; 15 << 20]].concat();
    let refusals: Vec<_> = (0..9).map(|_| error_number(&wire.ask(&prepare))).collect();
    assert_eq!(refusals[..], [&[None; 8][..], &[Some(1461)]].concat());
    wire.write(0, b"\x19\x01\0\0\0");
    assert_eq!(error_number(&wire.ask(&prepare)), None);
}

#[test]
fn a_login_that_is_huge_misnumbered_or_never_comes_is_cut_off() {
    let cluster = Cluster::serve();
    let mut silent = Wire::greeted(cluster.mysql_addr(0));
    let others = [cluster.grpc_addr(0), cluster.http_addr(Node::Serve)];
    let silent_elsewhere = others.map(|addr| TcpStream::connect(addr).unwrap());
    for (header, expected) in
        [([0xFF, 0xFF, 0xFF, 1], 1153), ([0, 0, 0, 9], 1156), ([0, 0, 0, 1], 1043)]
    {
        let mut wire = Wire::greeted(cluster.mysql_addr(0));
        wire.socket.write_all(&header).unwrap();
        assert_eq!(error_number(&wire.read().unwrap()), Some(expected));
        assert_eq!(wire.read(), None);
    }
    assert_eq!(silent.read(), None);
    for mut socket in silent_elsewhere {
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        assert_eq!(socket.read(&mut [0]).unwrap(), 0);
    }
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
fn a_client_that_stalls_or_idles_loses_its_locks() {
    let cluster = Cluster::serve();
    let mut other = cluster.connect();
    other.run("create table t (id int primary key, n int); insert into t values (1, 0), (2, 0), (3, 0), (4, 0)");
    let endless = "\x03select repeat('x', 1000000 + a.id) from t a, t b, t c";
    let stalls = [
        ("wait_timeout = 1", Vec::new()),
        ("net_read_timeout = 1", frame(0, b"\x03select 1")[..7].to_vec()),
        ("net_write_timeout = 1", frame(0, endless.as_bytes())),
    ];
    let stall = |id: usize, setting: &str, last_words: &[u8]| {
        let mut wire = Wire::logged_in(&cluster);
        for sql in
            ["begin", &format!("update t set n = 9 where id = {id}"), &format!("set {setting}")]
        {
            assert_eq!(wire.ask(&[b"\x03", sql.as_bytes()].concat())[0], 0);
        }
        wire.socket.write_all(last_words).unwrap();
        wire
    };
    let stalled = (1..).zip(&stalls).map(|(id, (setting, bytes))| stall(id, setting, bytes));
    let _open: Vec<Wire> = stalled.collect();

    let mut killed = stall(4, "net_write_timeout = 100000", &stalls[2].1);
    killed.read();
    let kill = [&[0x0C][..], &killed.connection_id.to_le_bytes()].concat();
    assert_eq!(Wire::logged_in(&cluster).ask(&kill), ok(AUTOCOMMIT));

    other.run("update t set n = n + 1");
    assert_eq!(other.column::<i32>("select n from t"), [1; 4]);
}
