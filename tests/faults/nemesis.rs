//! Causes each fault, makes sure that it had its effect, and undoes it.

use std::collections::BTreeMap;
use std::ops::Range;
use std::thread::sleep;
use std::time::{Duration, Instant, UNIX_EPOCH};

use copra_proto::ids::NodeId;
use rand::Rng;
use rand::seq::{IndexedRandom, SliceRandom};
use rand_chacha::ChaCha8Rng;
use rustix::process::Signal;

use super::connection::{Connection, Sql};
use super::fault::{Fault, Role};
use super::load::{Load, TABLES};
use super::network::{Lane, Network};
use super::stage::{SPARE, Stage};
use crate::support::{Client, Node, Reply, wait_for, wait_until};
use crate::workloads::ACCOUNTS;

/// From shorter than an election to longer than it takes to give a connection up.
const CUT_MS: Range<u64> = 500..3500;
/// Longer than a lease and an election.
const STRANDING: Duration = Duration::from_millis(2500);
const SERVE_PAUSE: Duration = Duration::from_millis(1200);
/// Time for the calls whose replies are held to take effect.
const REPLY_DELAY: Duration = Duration::from_millis(100);
/// One transaction over four regions.
const PROBE: &str = "update probes set writes = writes + 1";
const JUMP_SECONDS: [i64; 4] = [2, 30, 3600, 86_400];

pub struct Nemesis<'a> {
    stage: &'a Stage,
    load: &'a Load,
    random: ChaCha8Rng,
    /// The nodes that have joined.
    nodes: Vec<Node>,
    draining: Option<NodeId>,
    /// How many seconds each clock is ahead, and the most that any has been.
    clocks: BTreeMap<Node, i64>,
    furthest_clock: i64,
}

impl<'a> Nemesis<'a> {
    pub fn create_probes(client: &mut Client) {
        client.run("create table probes (id int primary key, writes int not null)");
        client.run("insert into probes values (0, 0), (1, 0), (2, 0), (3, 0)");
        client.run("split table probes by (1), (2), (3)");
    }

    pub fn new(stage: &'a Stage, load: &'a Load, random: ChaCha8Rng) -> Self {
        let (nodes, clocks) = (stage.founders(), BTreeMap::new());
        Self { stage, load, random, nodes, draining: None, clocks, furthest_clock: 0 }
    }

    /// Tells how long writes took to resume: from the loss of one process, which stays lost until
    /// they do, or else from the end of the fault. The cluster is whole again afterwards.
    pub fn inflict(&mut self, fault: Fault) -> Duration {
        let earlier_drain = self.draining;
        let outage = if fault.loses_one_process() {
            self.lose_one_process(fault)
        } else {
            self.disturb(fault);
            let ended = Instant::now();
            self.nodes.iter().for_each(|node| self.stage.cluster.restart(*node));
            for sql_node in 0..self.stage.cluster.sql_nodes() {
                self.run(sql_node, PROBE);
            }
            ended.elapsed()
        };
        self.stage.start(&self.nodes);
        if let Some(node) = self.draining.take_if(|node| Some(*node) == earlier_drain) {
            self.stage.drain(node, true);
        }
        outage
    }

    fn lose_one_process(&mut self, fault: Fault) -> Duration {
        let (Fault::Kill(role)
        | Fault::Pause(role)
        | Fault::Terminate(role)
        | Fault::Isolate(role)) = fault
        else {
            unreachable!("{fault:?} has no victim");
        };
        let (cluster, victim) = (&self.stage.cluster, self.victim(role, "probes"));
        match fault {
            Fault::Kill(_) => cluster.kill(victim),
            Fault::Pause(_) => cluster.signal(victim, Signal::STOP),
            Fault::Terminate(_) => assert!(cluster.terminate(victim).success()),
            _ => self.network().cut(Lane::between(&[victim], &self.all_but(&[victim]))),
        }
        let lost = Instant::now();
        self.resume_without(victim);
        let outage = lost.elapsed();
        if role == Role::Coordinator {
            wait_until("another coordinator to lead", || {
                self.stage.leading_coordinator() != victim
            });
        }
        match fault {
            Fault::Pause(_) => cluster.signal(victim, Signal::CONT),
            Fault::Isolate(_) => self.heal_after(Duration::ZERO),
            _ => {}
        }
        outage
    }

    fn disturb(&mut self, fault: Fault) {
        let cluster = &self.stage.cluster;
        match fault {
            Fault::Kill(_) | Fault::KillAll => cluster.kill_all(),
            Fault::Terminate(_) => assert!(cluster.terminate(Node::Serve).success()),
            Fault::Pause(_) => {
                cluster.signal(Node::Serve, Signal::STOP);
                sleep(SERVE_PAUSE);
                cluster.signal(Node::Serve, Signal::CONT);
            }
            Fault::Isolate(_) => unreachable!("`serve` has no links"),
            Fault::Strand(role) => {
                let (leader, follower) =
                    (self.victim(role, "registers"), self.victim(Role::Sql, ""));
                self.network().cut(Lane::between(&[leader], &self.all_but(&[leader, follower])));
                // The others then turn to the new leader as soon as there is one.
                self.network().reset_cut_connections();
                self.heal_after(STRANDING);
            }
            Fault::Partition | Fault::OneWay | Fault::Firewall => self.divide(fault),
            Fault::LoseReplies => {
                for _ in 0..3 {
                    let callers = (0..cluster.sql_nodes()).map(Node::Sql);
                    let pairs =
                        callers.flat_map(|sql| self.nodes.iter().map(move |node| (*node, sql)));
                    let lanes = pairs.filter(|(node, _)| matches!(node, Node::Kv(_)));
                    self.network().cut(lanes.flat_map(|(kv, sql)| Lane::bytes(kv, sql)));
                    wait_until("a reply to be held", || self.network().is_holding());
                    sleep(REPLY_DELAY);
                    self.network().reset_cut_connections();
                    self.network().heal();
                    self.run(0, PROBE);
                }
            }
            Fault::ClocksForward => self.jump_clocks(true),
            Fault::ClocksBack => self.jump_clocks(false),
            Fault::Split => {
                self.load.splits(&mut self.random).iter().for_each(|sql| drop(self.run(0, sql)));
            }
            Fault::Move => self.move_replicas(),
        }
    }

    fn divide(&mut self, fault: Fault) {
        // With a KV node and the leading coordinator apart, there is traffic to stop both ways.
        let mut sides = [self.victim(Role::Kv, "accounts"), self.stage.leading_coordinator()];
        if fault != Fault::Firewall {
            sides.shuffle(&mut self.random);
        }
        let mut groups = sides.map(|node| vec![node]);
        for node in self.all_but(&sides) {
            groups[usize::from(self.random.random::<bool>())].push(node);
        }
        let [ones, others] = &groups;
        println!("    {ones:?} from {others:?}");
        let pairs = ones.iter().flat_map(|one| others.iter().map(move |other| (*one, *other)));
        self.network().cut(match fault {
            Fault::OneWay => pairs.flat_map(|(from, to)| Lane::bytes(from, to)).collect(),
            Fault::Firewall => pairs.flat_map(|(from, to)| Lane::calls(from, to)).collect(),
            _ => Lane::between(ones, others),
        });
        let length = Duration::from_millis(self.random.random_range(CUT_MS));
        self.heal_after(length);
    }

    fn heal_after(&self, length: Duration) {
        sleep(length);
        wait_until("the cut to stop something", || self.network().is_holding());
        self.network().heal();
    }

    /// Moves every clock, each by its own amount. Forward is past all that any has shown.
    fn jump_clocks(&mut self, forward: bool) {
        let (stage, furthest) = (self.stage, self.furthest_clock);
        for node in stage.cluster.nodes() {
            let jump = *JUMP_SECONDS.choose(&mut self.random).unwrap();
            let ahead = self.clocks.entry(node).or_default();
            *ahead = if forward { furthest + jump } else { *ahead - jump };
            self.furthest_clock = self.furthest_clock.max(*ahead);
            stage.shim.as_ref().unwrap().set_clock(node, *ahead);
        }
        let true_time = || UNIX_EPOCH.elapsed().unwrap().as_secs() as i64;
        for sql_node in 0..stage.cluster.sql_nodes() {
            let node = if stage.is_serve() { Node::Serve } else { Node::Sql(sql_node) };
            let before = true_time();
            let shown: i64 =
                self.run(sql_node, "select unix_timestamp()").rows[0][0].parse().unwrap();
            let ahead = self.clocks[&node];
            assert!((before..=true_time()).contains(&(shown - ahead)), "{node:?} shows {shown}");
        }
        if forward && !stage.is_serve() {
            let least = true_time() + furthest + JUMP_SECONDS[0];
            assert!(stage.timestamp_ms() as i64 / 1000 >= least, "timestamps did not jump");
        }
    }

    /// Returns with the moves under way, so that the next fault meets them.
    fn move_replicas(&mut self) {
        let stage = self.stage;
        if !self.nodes.contains(&SPARE) {
            self.nodes.push(SPARE);
            stage.start(&self.nodes);
            return wait_until("a replica on the new node", || {
                let nodes = stage.status().nodes;
                nodes.iter().any(|kv| stage.node_at(&kv.node.addr) == SPARE && kv.replicas > 0)
            });
        }
        if let Some(node) = self.draining.take() {
            stage.drain(node, true);
        }
        let fullest = stage.status().nodes.into_iter().max_by_key(|kv| kv.replicas).unwrap();
        stage.drain(fullest.node.id, false);
        self.draining = Some(fullest.node.id);
        wait_until("a replica to leave", || {
            let nodes = stage.status().nodes;
            nodes.iter().any(|kv| kv.node.id == fullest.node.id && kv.replicas < fullest.replicas)
        });
    }

    /// A KV node is one that leads a region of `table`.
    fn victim(&mut self, role: Role, table: &str) -> Node {
        let victim = match role {
            Role::Coordinator => self.stage.leading_coordinator(),
            Role::Kv => {
                let regions = self.run(0, &format!("show table {table} regions")).rows;
                self.stage.kv_node(&regions.choose(&mut self.random).unwrap()[3])
            }
            Role::Sql => Node::Sql(self.random.random_range(0..self.stage.cluster.sql_nodes())),
            Role::Serve => Node::Serve,
        };
        println!("    {victim:?}");
        victim
    }

    /// Returns once every region has a leader, and no lock of the victim's stands in the way.
    fn resume_without(&self, victim: Node) {
        let counts = TABLES.map(|table| format!("(select count(*) from {table})"));
        let mut statements = vec![PROBE.to_owned(), format!("select {}", counts.join(", "))];
        if let Node::Sql(_) = victim {
            // One at a time, which cannot deadlock.
            let lock = |id| format!("select balance from accounts where id = {id} for update");
            statements.extend((0..ACCOUNTS).map(lock));
        }
        let sql_node = usize::from(victim == Node::Sql(0));
        let mut connection = Connection::new(&self.stage.cluster, sql_node);
        for sql in statements {
            wait_for("writes to resume", || connection.run(&sql).ok());
        }
    }

    fn run(&self, sql_node: usize, sql: &str) -> Reply {
        let mut connection = Connection::new(&self.stage.cluster, sql_node);
        wait_for(sql, || connection.run(sql).ok())
    }

    fn all_but(&self, excluded: &[Node]) -> Vec<Node> {
        self.nodes.iter().copied().filter(|node| !excluded.contains(node)).collect()
    }

    fn network(&self) -> &'a Network {
        self.stage.network.as_ref().unwrap()
    }
}
