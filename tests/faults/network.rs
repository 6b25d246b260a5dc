//! A TCP proxy at the advertised address of each coordinator and KV node, so that any link can be cut.
//!
//! A cut is silent, as a real one is. Bytes wait at the proxy, and arrive late if the link heals
//! while their connection lasts. The proxy knows a caller by the address that the shim gives it.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{Read, Write};
use std::net::{Ipv4Addr, Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;
use std::thread;

use parking_lot::{Condvar, Mutex};

use super::shim::source_ip;
use crate::support::{Cluster, Node};

/// One direction of the connections that one node opens to another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Lane {
    pub caller: Node,
    pub callee: Node,
    pub replies: bool,
}

impl Lane {
    /// All that `from` sends to `to`, whichever of them connected.
    pub fn bytes(from: Node, to: Node) -> [Self; 2] {
        let requests = Self { caller: from, callee: to, replies: false };
        [requests, Self { caller: to, callee: from, replies: true }]
    }

    /// What a firewall stops: `caller` cannot call `callee`, but can still answer its calls.
    pub fn calls(caller: Node, callee: Node) -> [Self; 2] {
        [false, true].map(|replies| Self { caller, callee, replies })
    }

    /// Everything between two groups.
    pub fn between(ones: &[Node], others: &[Node]) -> Vec<Self> {
        let pairs = ones.iter().flat_map(|one| others.iter().map(move |other| (*one, *other)));
        pairs
            .flat_map(|(one, other)| [Self::bytes(one, other), Self::bytes(other, one)])
            .flatten()
            .collect()
    }
}

pub struct Network {
    shared: Arc<Shared>,
    proxies: Vec<SocketAddr>,
}

#[derive(Default)]
struct Shared {
    state: Mutex<State>,
    healed: Condvar,
}

#[derive(Default)]
struct State {
    cut: BTreeSet<Lane>,
    /// How many directions of connections are waiting for a lane to heal.
    held: usize,
    /// By the caller's address, and the callee.
    connections: BTreeMap<(SocketAddr, Node), Arc<Connection>>,
    closed: bool,
}

struct Connection {
    /// `None` for the test itself, which is never cut off.
    caller: Option<Node>,
    callee: Node,
    to_caller: TcpStream,
    to_callee: TcpStream,
}

impl Network {
    /// The cluster must have the shim, and not have started.
    pub fn install(cluster: &Cluster) -> Self {
        let mut network = Self { shared: Arc::default(), proxies: Vec::new() };
        for callee in cluster.nodes() {
            if matches!(callee, Node::Coordinator(_) | Node::Kv(_)) {
                let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
                let addr = listener.local_addr().unwrap();
                cluster.advertise(callee, addr);
                network.proxies.push(addr);
                let (shared, nodes) = (network.shared.clone(), cluster.nodes());
                let target = cluster.addr(callee);
                thread::spawn(move || shared.serve(&listener, callee, target, &nodes));
            }
        }
        network
    }

    pub fn cut(&self, lanes: impl IntoIterator<Item = Lane>) {
        self.shared.state.lock().cut.extend(lanes);
    }

    /// Whether a cut is holding something up.
    pub fn is_holding(&self) -> bool {
        self.shared.state.lock().held > 0
    }

    pub fn heal(&self) {
        self.shared.state.lock().cut.clear();
        self.shared.healed.notify_all();
    }

    /// Breaks the connections that have a cut lane. What was waiting on them never arrives.
    pub fn reset_cut_connections(&self) {
        let state = self.shared.state.lock();
        for connection in state.connections.values() {
            if [false, true].into_iter().any(|replies| state.stops(connection, replies)) {
                connection.close();
            }
        }
    }
}

impl Drop for Network {
    fn drop(&mut self) {
        self.shared.state.lock().closed = true;
        self.heal();
        // Wakes each listener.
        self.proxies.iter().for_each(|addr| drop(TcpStream::connect(addr)));
    }
}

impl State {
    fn stops(&self, connection: &Connection, replies: bool) -> bool {
        let lane = |caller| Lane { caller, callee: connection.callee, replies };
        connection.caller.is_some_and(|caller| self.cut.contains(&lane(caller)))
    }
}

impl Connection {
    fn close(&self) {
        // These fail only for a socket that is closed already.
        let _ = self.to_caller.shutdown(Shutdown::Both);
        let _ = self.to_callee.shutdown(Shutdown::Both);
    }
}

impl Shared {
    fn serve(
        self: Arc<Self>,
        proxy: &TcpListener,
        callee: Node,
        target: SocketAddr,
        nodes: &[Node],
    ) {
        loop {
            let (to_caller, from) = proxy.accept().unwrap();
            if self.state.lock().closed {
                return;
            }
            let Ok(to_callee) = TcpStream::connect(target) else { continue };
            if to_caller.set_nodelay(true).and(to_callee.set_nodelay(true)).is_err() {
                continue;
            }
            let caller = nodes.iter().copied().find(|node| source_ip(*node) == from.ip());
            let connection = Arc::new(Connection { caller, callee, to_caller, to_callee });
            self.state.lock().connections.insert((from, callee), connection.clone());
            for replies in [false, true] {
                let (shared, connection) = (self.clone(), connection.clone());
                thread::spawn(move || {
                    shared.carry(&connection, replies);
                    shared.state.lock().connections.remove(&(from, callee));
                    connection.close();
                });
            }
        }
    }

    /// Copies one direction until either end goes away. The news of that waits at a cut too.
    fn carry(&self, connection: &Connection, replies: bool) {
        let Connection { to_caller, to_callee, .. } = connection;
        let (mut from, mut to) =
            if replies { (to_callee, to_caller) } else { (to_caller, to_callee) };
        let mut buffer = vec![0; 64 << 10];
        loop {
            let length = from.read(&mut buffer).unwrap_or(0);
            let mut state = self.state.lock();
            state.held += 1;
            self.healed.wait_while(&mut state, |state| state.stops(connection, replies));
            state.held -= 1;
            drop(state);
            if length == 0 || to.write_all(&buffer[..length]).is_err() {
                return;
            }
        }
    }
}
