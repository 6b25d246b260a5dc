//! The scheduler against imaginary nodes that obey at once.

use std::collections::BTreeSet;

use copra_proto::coordinator::RegionReport;
use copra_proto::ids::Timestamp;
use copra_proto::metadata::{KeyRange, Node, Peer, PeerRole};
use copra_proto::placement::order::Step;
use copra_proto::placement::{NodeSummary, Order};

use super::*;

const ROUND: Duration = Duration::from_millis(500);
const POLICY: Policy = Policy { replicas: 3, replace_after: Duration::from_secs(10) };

struct World {
    state: State,
    reports: Reports,
    placement: Placement,
    now: Instant,
    running: BTreeMap<NodeId, NodeStatus>,
    last_id: u64,
    replicas_made: u64,
    /// How often a node asks for orders between two plans.
    polls: usize,
    time_planning: Duration,
}

impl World {
    /// `holders` says which nodes, numbered from 0, hold each region. The first leads it.
    fn new(zones: &[&str], regions: u64, holders: impl Fn(u64) -> Vec<u64>) -> Self {
        let now = Instant::now();
        let mut world = Self {
            state: State::default(),
            reports: Reports::default(),
            placement: Placement::new(now),
            now,
            running: BTreeMap::new(),
            last_id: regions,
            replicas_made: 0,
            polls: 1,
            time_planning: Duration::ZERO,
        };
        zones.iter().for_each(|zone| world.start_node(zone));
        let key =
            |n: u64| if n.is_multiple_of(regions) { vec![] } else { n.to_be_bytes().to_vec() };
        for n in 0..regions {
            let peers: Vec<_> = holders(n)
                .into_iter()
                .map(|node| world.peer(NodeId(node), PeerRole::Voter))
                .collect();
            let (leader, range) = (peers[0].node, KeyRange::new(key(n), key(n + 1)));
            world.report(
                leader,
                Region { id: RegionId(n), range, version: 1, peers, sealed: false },
            );
        }
        world
    }

    fn start_node(&mut self, zone: &str) {
        let id = NodeId(self.state.nodes.len() as u64);
        self.state.nodes.insert(id, Node { id, addr: id.to_string() });
        self.running.insert(id, NodeStatus { node: id, zone: zone.into(), ..Default::default() });
    }

    fn peer(&mut self, node: NodeId, role: PeerRole) -> Peer {
        self.last_id += 1;
        Peer { id: PeerId(self.last_id), node, role: role.into() }
    }

    fn report(&mut self, leader: NodeId, region: Region) {
        self.last_id += 1;
        self.state.regions.insert(region.clone());
        let size_bytes = (region.id.0 * 7919 % 64) << 20;
        let report = RegionReport { region, term: self.last_id, size_bytes, ..Default::default() };
        self.reports.record(leader, Timestamp::ZERO, report);
    }

    fn kill(&mut self, node: u64) {
        self.running.remove(&NodeId(node));
        let orphans = self.state.regions.iter();
        let orphans = orphans.filter(|region| self.reports.leader(region.id) == Some(NodeId(node)));
        for region in orphans.cloned().collect::<Vec<_>>() {
            let heir = region.voters().find(|peer| self.running.contains_key(&peer.node));
            self.report(heir.unwrap().node, region);
        }
    }

    fn obey(&mut self, mut leader: NodeId, Order { region, version, step }: Order) {
        let mut region = self.state.regions.get(region).unwrap().clone();
        assert_eq!(region.version, version);
        region.version += 1;
        match step.unwrap() {
            Step::AddLearner(node) => {
                self.replicas_made += 1;
                region.peers.push(self.peer(node, PeerRole::Learner));
            }
            Step::SetPeers(set) => {
                for old in region.voters() {
                    assert!(set.peers.iter().any(|new| new.id == old.id), "a voter was dropped");
                }
                region.peers = set.peers;
            }
            Step::HandOver(to) => (leader, region.version) = (to.peers[0].node, version),
            Step::Seal(_) => region.sealed = true,
            Step::Absorb(over) => (region.range.start, region.version) = (over.start, over.version),
        }
        assert!(region.voters().any(|peer| peer.node == leader), "the leader lost its vote");
        for status in self.running.values_mut().filter(|s| region.peer_on(s.node).is_none()) {
            status.damaged.retain(|id| *id != region.id);
        }
        self.report(leader, region);
    }

    /// Returns whether there was any order.
    fn round(&mut self) -> bool {
        self.now += ROUND;
        let mut worked = false;
        let statuses: Vec<_> = self.running.values().cloned().collect();
        for status in std::iter::repeat_n(statuses, self.polls).flatten() {
            let Self { state, reports, now, .. } = self;
            let (node, cluster) =
                (status.node, Cluster { state, reports, policy: POLICY, now: *now });
            for order in self.placement.hear(cluster, status).steps {
                self.obey(node, order);
                worked = true;
            }
        }
        let Self { state, reports, now, .. } = self;
        let started = std::time::Instant::now();
        self.placement.plan(Cluster { state, reports, policy: POLICY, now: *now });
        self.time_planning += started.elapsed();
        worked || !self.placement.pursuits.is_empty()
    }

    fn settle(&mut self) -> ClusterStatus {
        let turns = self.state.regions.iter().count().div_ceil(REGIONS_PER_PLAN);
        let is_still = (0..5000).any(|_| (0..turns).all(|_| !self.round()));
        assert!(is_still, "the regions never stop moving");
        let Self { state, reports, now, .. } = self;
        self.placement.status(Cluster { state, reports, policy: POLICY, now: *now })
    }

    fn wait_out_the_lost(&mut self) -> ClusterStatus {
        self.now += POLICY.replace_after;
        self.settle()
    }

    fn fewest_zones(&self) -> usize {
        let zones = |region: &Region| -> BTreeSet<_> {
            region.peers.iter().map(|peer| &self.running[&peer.node].zone).collect()
        };
        self.state.regions.iter().map(|region| zones(region).len()).min().unwrap()
    }
}

fn spread_of(nodes: &[NodeSummary], figure: impl Fn(&NodeSummary) -> u64) -> f64 {
    let figures = || nodes.iter().map(&figure);
    figures().max().unwrap() as f64 / figures().min().unwrap() as f64
}

#[test]
fn a_fourth_node_gets_its_share_and_little_else_moves() {
    let mut world = World::new(&[""; 3], 400, |_| vec![0, 1, 2]);
    assert!(spread_of(&world.settle().nodes, |node| node.leaders) < 1.1);
    world.start_node("");
    let nodes = world.settle().nodes;
    assert!(spread_of(&nodes, |node| node.size_bytes) < 1.1, "{nodes:?}");
    assert!(spread_of(&nodes, |node| node.leaders) < 1.1, "{nodes:?}");
    assert_eq!(world.replicas_made, nodes[3].replicas);
}

#[test]
fn a_silent_node_is_waited_for_and_then_replaced() {
    let mut world = World::new(&[""; 4], 40, |n| vec![n % 4, (n + 1) % 4, (n + 2) % 4]);
    let held = world.settle().nodes[0].replicas;
    world.kill(0);
    world.now += Duration::from_secs(3);
    let status = world.settle();
    assert_eq!((status.under_replicated, status.nodes[0].replicas), (held, held));
    let status = world.wait_out_the_lost();
    assert_eq!((status.under_replicated, status.nodes[0].replicas), (0, 0));
}

#[test]
fn a_lost_replica_stays_while_there_is_nowhere_to_replace_it() {
    let mut world = World::new(&[""; 3], 5, |_| vec![0, 1, 2]);
    world.kill(2);
    assert_eq!(world.wait_out_the_lost().nodes[2].replicas, 5);
}

#[test]
fn replicas_spread_over_zones_even_where_that_is_uneven() {
    let mut world = World::new(&["a", "a", "a", "b", "c"], 30, |_| vec![0, 1, 2]);
    let nodes = world.settle().nodes;
    assert_eq!((world.fewest_zones(), nodes[3].replicas, nodes[4].replicas), (3, 30, 30));
}

#[test]
fn one_replica_grows_to_three_and_its_first_node_can_be_drained() {
    let mut world = World::new(&[""; 4], 10, |_| vec![0]);
    assert_eq!(world.settle().under_replicated, 0);
    world.state.header.draining.push(NodeId(0));
    let held: Vec<_> = world.settle().nodes.iter().map(|node| node.replicas).collect();
    assert_eq!(held, [0, 10, 10, 10]);
}

#[test]
fn a_damaged_leader_is_made_again_on_the_same_node() {
    let mut world = World::new(&[""; 3], 1, |_| vec![0, 1, 2]);
    let before = world.state.regions.get(RegionId(0)).unwrap().clone();
    world.running.get_mut(&NodeId(0)).unwrap().damaged.push(before.id);
    assert_eq!((world.settle().under_replicated, world.replicas_made), (0, 1));
    let obsolete = [0, 1].map(|node| obsolete_peer(&world.state.regions, &before, NodeId(node)));
    assert_eq!(obsolete, [Some(before.peers[0].id), None]);
}

#[test]
fn damaged_replicas_are_made_again_only_from_a_sound_one() {
    for (damaged, under_replicated, made) in [(2, 0, 2), (3, 1, 0)] {
        let mut world = World::new(&[""; 3], 1, |_| vec![0, 1, 2]);
        for node in 0..damaged {
            world.running.get_mut(&NodeId(node)).unwrap().damaged.push(RegionId(0));
        }
        assert_eq!(
            (world.settle().under_replicated, world.replicas_made),
            (under_replicated, made)
        );
    }
}

#[test]
fn a_damaged_leader_hands_over_in_the_midst_of_a_move_even_to_a_draining_node() {
    let mut world = World::new(&[""; 4], 1, |_| vec![0, 1, 2]);
    world.state.header.draining.push(NodeId(2));
    while world.replicas_made == 0 {
        world.round();
    }
    for node in [0, 1] {
        world.running.get_mut(&NodeId(node)).unwrap().damaged.push(RegionId(0));
    }
    // The learner is never filled, so the next step is not taken.
    let cluster =
        Cluster { state: &world.state, reports: &world.reports, policy: POLICY, now: world.now };
    for status in world.running.values() {
        world.placement.hear(cluster, status.clone());
    }
    world.placement.plan(cluster);
    world.round();
    assert_eq!(world.reports.leader(RegionId(0)), Some(NodeId(2)));
}

#[test]
fn a_new_coordinator_tidies_up_whatever_step_the_last_one_reached() {
    for rounds in 1..6 {
        let mut world = World::new(&[""; 4], 8, |_| vec![0, 1, 2]);
        world.state.header.draining.push(NodeId(2));
        for _ in 0..rounds {
            world.round();
        }
        world.placement = Placement::new(world.now);
        let held: Vec<_> = world.settle().nodes.iter().map(|node| node.replicas).collect();
        assert_eq!(held, [8, 8, 0, 8]);
    }
}

#[test]
fn unused_regions_are_absorbed_by_the_next() {
    let mut world = World::new(&[""; 3], 6, |_| vec![0, 1, 2]);
    let before: Vec<_> = world.state.regions.iter().cloned().collect();
    for status in world.running.values_mut() {
        status.unused = [1, 2, 4, 5].map(RegionId).into();
    }
    world.settle();
    let starts: Vec<_> = world.state.regions.iter().map(|r| (r.id.0, &r.range.start)).collect();
    let start = |n: usize| &before[n].range.start;
    assert_eq!(starts, [(0, start(0)), (3, start(1)), (5, start(4))]);
    let obsolete = |held| obsolete_peer(&world.state.regions, held, NodeId(0)).is_some();
    assert!(before.iter().map(obsolete).eq([false, true, true, false, true, false]));
}

#[test]
fn a_region_that_splits_before_it_absorbs_does_not_swallow_its_own_piece() {
    let mut world = World::new(&[""; 3], 3, |n| vec![n, (n + 1) % 3, (n + 2) % 3]);
    let before: Vec<_> = world.state.regions.iter().cloned().collect();
    world.running.values_mut().for_each(|status| status.unused = vec![RegionId(1)]);
    let is_about_to_absorb = |world: &World| {
        world.placement.pursuits.values().any(|pursuit| matches!(pursuit.goal, Goal::Absorb { .. }))
    };
    assert!((0..10).any(|_| world.round() && is_about_to_absorb(&world)));

    let cut = bytes::Bytes::from_static(b"cut");
    let mut rest = Region { version: before[2].version + 1, ..before[2].clone() };
    let range = KeyRange::new(std::mem::replace(&mut rest.range.start, cut.clone()), cut.clone());
    world.report(NodeId(2), Region { id: RegionId(99), range, ..rest.clone() });
    world.report(NodeId(2), rest);
    world.settle();
    let starts: Vec<_> = world.state.regions.iter().map(|r| (r.id.0, &r.range.start)).collect();
    assert_eq!(starts, [(0, &before[0].range.start), (99, &before[1].range.start), (2, &cut)]);
}

#[test]
fn every_region_has_its_turn_when_one_plan_cannot_take_them_all() {
    let regions = REGIONS_PER_PLAN as u64 + 10;
    let mut world = World::new(&[""; 3], regions, |n| vec![n % 3, (n + 1) % 3, (n + 2) % 3]);
    world.settle();
    world.running.get_mut(&NodeId(0)).unwrap().damaged = vec![RegionId(0), RegionId(regions - 1)];
    assert_eq!((world.settle().under_replicated, world.replicas_made), (0, 2));
}

/// `COPRA_PLACEMENT_REGIONS=100000` is the long form.
#[test]
fn a_hundred_nodes_take_in_new_ones_and_get_over_a_loss() {
    let regions = std::env::var("COPRA_PLACEMENT_REGIONS").map_or(2000, |n| n.parse().unwrap());
    let zones: Vec<_> = (0..100).map(|node| ["a", "b", "c"][node % 3]).collect();
    // One node in each zone, and nothing on the last four.
    let holders = |n: u64| (0..3).map(|k| (n / (k + 1) + k * 11) % 32 * 3 + (n + k) % 3).collect();
    let mut world = World::new(&zones, regions, holders);
    // A node that has had orders asks again after a fifth of a round.
    world.polls = 5;
    let started = world.now;
    world.settle();
    world.kill(99);
    let status = world.wait_out_the_lost();
    assert_eq!((status.under_replicated, world.fewest_zones()), (0, 3));
    let weight = |node: &NodeSummary| node.size_bytes + node.replicas * survey::EMPTY_REGION_BYTES;
    assert!(spread_of(&status.nodes[..99], weight) < 1.15);
    assert!(spread_of(&status.nodes[..99], |node| node.leaders) < 1.35);
    let rounds = (world.now - started - POLICY.replace_after).div_duration_f64(ROUND);
    let each = world.time_planning.div_f64(rounds);
    println!("{} replicas moved in {rounds} rounds; a plan took {each:?}", world.replicas_made);
}
