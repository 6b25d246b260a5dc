//! A cluster with what it takes to disturb it, and an operator's view of it.

use std::fs;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::sync::Arc;

use copra_kv_client::CoordinatorClient;
use copra_proto::ids::NodeId;
use copra_proto::placement::{ClusterStatus, DescribeCluster, Drain, Health, NodeSummary};
use copra_proto::remote::TcpNetwork;
use tokio::runtime::{Builder, Runtime};

use super::network::Network;
use super::shim::Shim;
use crate::support::{Cluster, Node, PATIENCE, Topology, wait_for, wait_until};

/// A KV node that is left out at first, to join under load.
pub const SPARE: Node = Node::Kv(3);

pub struct Stage {
    /// `None` for `serve`.
    operator: Option<Operator>,
    // Declared before the shim, so that the processes end before its files are removed.
    pub cluster: Cluster,
    /// `None` for `serve`, and where there is no shim.
    pub network: Option<Network>,
    pub shim: Option<Shim>,
}

struct Operator {
    coordinators: CoordinatorClient,
    runtime: Runtime,
}

impl Stage {
    pub fn cluster(topology: Topology) -> Self {
        let cluster = Cluster::plan(topology);
        let shim = Shim::install(&cluster);
        let network = shim.as_ref().map(|_| Network::install(&cluster));
        let mut stage = Self { operator: None, cluster, network, shim };
        stage.start(&stage.founders());
        let runtime = Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        let addrs: Vec<_> = stage.cluster.coordinator_addrs().split(',').map(Into::into).collect();
        let connect = CoordinatorClient::connect(Arc::new(TcpNetwork::default()), &addrs, None);
        stage.operator =
            Some(Operator { coordinators: runtime.block_on(connect).unwrap(), runtime });
        stage
    }

    pub fn serve(flags: &[&'static str]) -> Self {
        let cluster = Cluster::serve_with(flags);
        cluster.kill_all();
        let shim = Shim::install(&cluster);
        cluster.restart_all();
        Self { operator: None, cluster, network: None, shim }
    }

    pub fn founders(&self) -> Vec<Node> {
        self.cluster.nodes().into_iter().filter(|node| *node != SPARE).collect()
    }

    pub fn is_serve(&self) -> bool {
        self.operator.is_none()
    }

    /// Starts those of `nodes` that are down, and waits as an operator would before going on.
    pub fn start(&self, nodes: &[Node]) {
        nodes.iter().for_each(|node| self.cluster.restart(*node));
        // This fails if any process has ended by itself.
        self.cluster.connect();
        for node in nodes {
            wait_until("a node's health", || self.is_healthy(*node).unwrap_or(false));
        }
        if !self.is_serve() {
            wait_until("every replica", || {
                let status = self.status();
                let is_up = |node: &NodeSummary| node.health() == Health::Up;
                status.under_replicated == 0 && status.nodes.iter().all(is_up)
            });
        }
    }

    fn is_healthy(&self, node: Node) -> std::io::Result<bool> {
        let mut stream = TcpStream::connect(self.cluster.http_addr(node))?;
        stream.set_read_timeout(Some(PATIENCE))?;
        stream.write_all(b"GET /health HTTP/1.1\r\nHost: localhost\r\n\r\n")?;
        let mut start = [0; 12];
        stream.read_exact(&mut start)?;
        Ok(&start == b"HTTP/1.1 200")
    }

    fn operator(&self) -> &Operator {
        self.operator.as_ref().expect("`serve` has no internal port")
    }

    pub fn status(&self) -> ClusterStatus {
        let Operator { coordinators, runtime } = self.operator();
        wait_for("the status", || runtime.block_on(coordinators.call(DescribeCluster {})).ok())
    }

    /// The time in a new timestamp, in milliseconds since the epoch.
    pub fn timestamp_ms(&self) -> u64 {
        let Operator { coordinators, runtime } = self.operator();
        wait_for("a timestamp", || runtime.block_on(coordinators.now()).ok()).ts.physical_ms()
    }

    /// Begins or cancels a drain. The coordinator refuses one until it has heard from enough nodes.
    pub fn drain(&self, node: NodeId, cancel: bool) {
        let Operator { coordinators, runtime } = self.operator();
        wait_for("a drain", || runtime.block_on(coordinators.call(Drain { node, cancel })).ok());
    }

    pub fn leading_coordinator(&self) -> Node {
        let status = self.status();
        self.node_at(
            &status.coordinators.iter().find(|node| node.id == status.leader).unwrap().addr,
        )
    }

    pub fn kv_node(&self, id: &str) -> Node {
        let nodes = self.status().nodes;
        self.node_at(&nodes.iter().find(|kv| kv.node.id.to_string() == id).unwrap().node.addr)
    }

    pub fn node_at(&self, addr: &str) -> Node {
        let is_there = |node: &Node| self.cluster.advertised_addr(*node).to_string() == addr;
        self.cluster.nodes().into_iter().find(is_there).unwrap()
    }

    /// A panic in a task need not end its process, or fail a statement.
    pub fn assert_nothing_panicked(&self) {
        for node in self.cluster.nodes() {
            let log = fs::read(self.cluster.log(node)).unwrap_or_default();
            let log = String::from_utf8_lossy(&log);
            if let Some(at) = log.find("panicked at") {
                panic!("{node:?} {:.2000}", &log[at..]);
            }
        }
    }
}
