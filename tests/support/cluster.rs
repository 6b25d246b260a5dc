//! A cluster of real processes, any of which can be killed and restarted.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::ExitStatus;

use parking_lot::Mutex;
use rustix::process::Signal;
use tempfile::TempDir;

use super::process::log_tail;
use super::{Client, Port, Process, copra, wait_for};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Node {
    /// The one process of `copra serve`.
    Serve,
    Coordinator(usize),
    Kv(usize),
    Sql(usize),
}

#[derive(Clone, Debug)]
pub struct Topology {
    pub coordinators: usize,
    pub kv_nodes: usize,
    pub sql_nodes: usize,
    /// More flags for each KV node, such as `["--region-size", "64KiB"]`.
    pub kv_flags: Vec<&'static str>,
}

impl Default for Topology {
    fn default() -> Self {
        Topology { coordinators: 1, kv_nodes: 3, sql_nodes: 1, kv_flags: Vec::new() }
    }
}

/// Methods take `&self`, so one thread can inject faults while others run a workload.
/// Addresses stay the same over restarts. A failing test prints the end of each log.
pub struct Cluster {
    // Declared before `dir`, so that the processes end before their files are removed.
    members: BTreeMap<Node, Member>,
    kv_flags: Vec<&'static str>,
    dir: TempDir,
}

struct Member {
    process: Mutex<Option<Process>>,
    /// The MySQL port of a node that speaks SQL, or else its internal port.
    main: Port,
    grpc: Port,
    flags: Mutex<Vec<String>>,
    environment: Mutex<Vec<(&'static str, OsString)>>,
    advertised: Mutex<Option<SocketAddr>>,
}

impl Cluster {
    /// Starts `copra serve` and waits until it takes statements.
    pub fn serve() -> Cluster {
        Cluster::serve_with(&[])
    }

    pub fn serve_with(flags: &[&'static str]) -> Cluster {
        let cluster = Cluster::stopped([Node::Serve], flags.to_vec());
        cluster.restart_all();
        cluster
    }

    /// Chooses the addresses and the directory of `copra serve`, but does not start it.
    pub fn unstarted_serve() -> Cluster {
        Cluster::stopped([Node::Serve], Vec::new())
    }

    /// Starts a process for each role and waits until every SQL node takes statements.
    pub fn start(topology: Topology) -> Cluster {
        let cluster = Cluster::plan(topology);
        cluster.restart_all();
        cluster
    }

    /// Chooses addresses and directories but starts nothing.
    pub fn plan(topology: Topology) -> Cluster {
        let nodes = (0..topology.coordinators)
            .map(Node::Coordinator)
            .chain((0..topology.kv_nodes).map(Node::Kv))
            .chain((0..topology.sql_nodes).map(Node::Sql));
        Cluster::stopped(nodes, topology.kv_flags)
    }

    fn stopped(nodes: impl IntoIterator<Item = Node>, kv_flags: Vec<&'static str>) -> Cluster {
        let member = || Member {
            process: Mutex::new(None),
            main: Port::reserve(),
            grpc: Port::reserve(),
            flags: Mutex::default(),
            environment: Mutex::default(),
            advertised: Mutex::default(),
        };
        let members = nodes.into_iter().map(|node| (node, member())).collect();
        Cluster { members, kv_flags, dir: tempfile::tempdir().unwrap() }
    }

    pub fn nodes(&self) -> Vec<Node> {
        self.members.keys().copied().collect()
    }

    /// How many nodes speak SQL.
    pub fn sql_nodes(&self) -> usize {
        self.members.keys().filter(|node| matches!(node, Node::Serve | Node::Sql(_))).count()
    }

    /// A connection to database `test` on the first SQL node.
    pub fn connect(&self) -> Client {
        self.connect_to(0)
    }

    /// Waits until the given SQL node takes a connection to database `test`.
    pub fn connect_to(&self, sql_node: usize) -> Client {
        wait_for("a MySQL connection", || {
            for member in self.members.values() {
                if let Some(process) = member.process.lock().as_mut() {
                    process.assert_running();
                }
            }
            self.try_connect_to(sql_node).ok()
        })
    }

    /// One attempt, for workloads that expect nodes to be down.
    pub fn try_connect_to(&self, sql_node: usize) -> mysql::Result<Client> {
        let member = self.sql_member(sql_node);
        if member.process.lock().is_none() {
            return Err(std::io::Error::from(std::io::ErrorKind::ConnectionRefused).into());
        }
        Client::connect(member.main.addr)
    }

    pub fn mysql_addr(&self, sql_node: usize) -> SocketAddr {
        self.sql_member(sql_node).main.addr
    }

    pub fn grpc_addr(&self, sql_node: usize) -> SocketAddr {
        self.sql_member(sql_node).grpc.addr
    }

    pub fn http_addr(&self, node: Node) -> SocketAddr {
        self.with_process(node, |process| process.addr("http"))
    }

    pub fn data_dir(&self, node: Node) -> PathBuf {
        self.dir.path().join(node.name())
    }

    /// The MySQL port of a node that speaks SQL, or else its internal port.
    pub fn addr(&self, node: Node) -> SocketAddr {
        self.members[&node].main.addr
    }

    /// Flags of its own, from its next start on.
    pub fn set_flags(&self, node: Node, flags: &[&str]) {
        *self.members[&node].flags.lock() = flags.iter().map(ToString::to_string).collect();
    }

    /// An environment variable of its own, from its next start on.
    pub fn set_env(&self, node: Node, name: &'static str, value: impl Into<OsString>) {
        self.members[&node].environment.lock().push((name, value.into()));
    }

    /// Has the others reach a coordinator or KV node at `addr`. Call it before any of them starts.
    pub fn advertise(&self, node: Node, addr: SocketAddr) {
        *self.members[&node].advertised.lock() = Some(addr);
    }

    /// The address by which the cluster knows a coordinator or KV node.
    pub fn advertised_addr(&self, node: Node) -> SocketAddr {
        self.members[&node].advertised.lock().unwrap_or(self.addr(node))
    }

    /// `kill -9`. Does nothing to a node that is down.
    pub fn kill(&self, node: Node) {
        self.members[&node].process.lock().take();
    }

    /// Kills every process at the same moment, as a power cut would.
    pub fn kill_all(&self) {
        let processes: Vec<Process> =
            self.members.values().filter_map(|member| member.process.lock().take()).collect();
        for process in &processes {
            process.signal(Signal::KILL);
        }
    }

    /// Sends SIGTERM and waits for the exit.
    pub fn terminate(&self, node: Node) -> ExitStatus {
        self.members[&node].process.lock().take().expect("the node is down").terminate()
    }

    /// Sends a signal, such as STOP or CONT.
    pub fn signal(&self, node: Node, signal: Signal) {
        self.with_process(node, |process| process.signal(signal));
    }

    /// Starts a node that is down and waits until it listens, though not until it has caught up.
    pub fn restart(&self, node: Node) {
        let member = &self.members[&node];
        if member.process.lock().is_some() {
            return;
        }
        let (main, grpc) = (member.main.addr.to_string(), member.grpc.addr.to_string());
        let coordinators = self.coordinator_addrs();
        let mut command = copra();
        match node {
            Node::Serve => command
                .args(["serve", "--mysql-addr", &main, "--grpc-addr", &grpc])
                .args(&self.kv_flags),
            Node::Coordinator(_) => {
                command.args(["coordinator", "--addr", &main, "--peers", &coordinators])
            }
            Node::Kv(_) => command
                .args(["kv-node", "--addr", &main, "--coordinator", &coordinators])
                .args(&self.kv_flags),
            Node::Sql(_) => command.args(["sql-node", "--coordinator", &coordinators]).args([
                "--mysql-addr",
                &main,
                "--grpc-addr",
                &grpc,
            ]),
        };
        if !matches!(node, Node::Sql(_)) {
            command.arg("--data-dir").arg(self.data_dir(node));
        }
        if let Some(addr) = *member.advertised.lock() {
            command.args(["--advertise-addr", &addr.to_string()]);
        }
        command.args(member.flags.lock().iter()).envs(member.environment.lock().clone());
        let process = Process::start(&mut command, &self.log(node));
        *member.process.lock() = Some(process);
    }

    /// Starts every node that is down and waits until every SQL node takes statements.
    pub fn restart_all(&self) {
        for node in self.nodes() {
            self.restart(node);
        }
        for sql_node in 0..self.sql_nodes() {
            self.connect_to(sql_node);
        }
    }

    /// The value of `--coordinator`.
    pub fn coordinator_addrs(&self) -> String {
        let coordinators = self.members.keys().filter(|node| matches!(node, Node::Coordinator(_)));
        coordinators
            .map(|node| self.advertised_addr(*node).to_string())
            .collect::<Vec<_>>()
            .join(",")
    }

    fn sql_member(&self, index: usize) -> &Member {
        self.members.get(&Node::Serve).unwrap_or_else(|| &self.members[&Node::Sql(index)])
    }

    fn with_process<T>(&self, node: Node, read: impl FnOnce(&Process) -> T) -> T {
        read(self.members[&node].process.lock().as_ref().expect("the node is down"))
    }

    /// What the node has logged, over all its starts.
    pub fn log(&self, node: Node) -> PathBuf {
        self.dir.path().join(format!("{}.log", node.name()))
    }
}

impl Node {
    fn name(self) -> String {
        match self {
            Node::Serve => "serve".to_owned(),
            Node::Coordinator(index) => format!("coordinator-{index}"),
            Node::Kv(index) => format!("kv-node-{index}"),
            Node::Sql(index) => format!("sql-node-{index}"),
        }
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        if std::thread::panicking() {
            for node in self.nodes() {
                eprintln!("---- {} ----\n{}", node.name(), log_tail(&self.log(node)));
            }
        }
    }
}
