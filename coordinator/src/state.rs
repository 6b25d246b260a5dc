//! The replicated state, the commands that change it, and the records that store it.
//!
//! Applying a command is a pure function. It also lists the records that changed, and the same
//! records, all of them, make a snapshot.

use std::collections::BTreeMap;

use bytes::Bytes;
use copra_proto::coordinator::{AllocateIds, CLUSTER_COUNTER};
use copra_proto::ids::{NodeId, PeerId, RegionId, Timestamp};
use copra_proto::metadata::{KeyRange, Node, Peer, PeerRole, Region};
use copra_proto::placement::Drain;
use copra_replication::{Fatal, INITIAL_INDEX, MetaBatch};
use prost::Message;

use crate::region_map::{Freshness, RegionMap};

/// Every record's key is this, a letter for its kind, and an id.
pub(crate) const PREFIX: &[u8] = b"state/";
const HEADER: u8 = b'h';
const COUNTER: u8 = b'c';
const NODE: u8 = b'n';
const REGION: u8 = b'r';

fn key(kind: u8, id: u64) -> Vec<u8> {
    [PREFIX, &[kind], &id.to_be_bytes()].concat()
}

/// A log entry.
#[derive(Clone, PartialEq, Message)]
pub(crate) struct Entry {
    #[prost(oneof = "Command", tags = "1, 2, 3, 4, 5, 6, 7, 8, 9, 10")]
    pub command: Option<Command>,
}

#[derive(Clone, PartialEq, prost::Oneof)]
pub(crate) enum Command {
    #[prost(message, tag = "1")]
    RaiseCeiling(Timestamp),
    #[prost(message, tag = "2")]
    RaiseCatalogVersion(Timestamp),
    #[prost(message, tag = "3")]
    RaiseSafePoint(Timestamp),
    #[prost(message, tag = "4")]
    AllocateIds(AllocateIds),
    #[prost(message, tag = "5")]
    RegisterNode(Registration),
    #[prost(message, tag = "6")]
    PutRegions(RegionList),
    #[prost(message, tag = "7")]
    SetMembers(Members),
    /// In milliseconds.
    #[prost(uint64, tag = "8")]
    SetHistory(u64),
    #[prost(message, tag = "9")]
    Drain(Drain),
    #[prost(message, tag = "10")]
    ForgetNode(NodeId),
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct Registration {
    #[prost(message, required, tag = "1")]
    pub node: Node,
    /// The proposer's setting, so that members with different flags still agree.
    #[prost(uint64, tag = "2")]
    pub replicas: u64,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct RegionList {
    #[prost(message, repeated, tag = "1")]
    pub regions: Vec<Region>,
}

/// The coordinators. Each one's peer id is its node id.
#[derive(Clone, PartialEq, Message)]
pub(crate) struct Members {
    #[prost(message, repeated, tag = "1")]
    pub voters: Vec<Node>,
    #[prost(message, repeated, tag = "2")]
    pub learners: Vec<Node>,
}

impl Members {
    pub fn iter(&self) -> impl Iterator<Item = &Node> {
        self.voters.iter().chain(&self.learners)
    }

    pub fn peers(&self) -> Vec<Peer> {
        let peer = |node: &Node, role: PeerRole| Peer {
            id: PeerId(node.id.0),
            node: node.id,
            role: role.into(),
        };
        let voters = self.voters.iter().map(|node| peer(node, PeerRole::Voter));
        voters.chain(self.learners.iter().map(|node| peer(node, PeerRole::Learner))).collect()
    }
}

/// The parts of the state that are small, stored as one record.
#[derive(Clone, PartialEq, Message)]
pub(crate) struct Header {
    #[prost(uint64, tag = "1")]
    pub applied: u64,
    #[prost(message, required, tag = "2")]
    pub members: Members,
    /// Every timestamp ever issued is below this.
    #[prost(message, required, tag = "3")]
    pub ceiling: Timestamp,
    #[prost(message, required, tag = "4")]
    pub catalog_version: Timestamp,
    #[prost(message, required, tag = "5")]
    pub safe_point: Timestamp,
    #[prost(message, optional, tag = "6")]
    pub first_region: Option<Region>,
    /// Once set, it overrides the configured history.
    #[prost(uint64, optional, tag = "7")]
    pub history_ms: Option<u64>,
    /// The KV nodes that are to be emptied.
    #[prost(message, repeated, tag = "8")]
    pub draining: Vec<NodeId>,
}

#[derive(Debug, Default, PartialEq)]
pub(crate) struct State {
    pub header: Header,
    /// The highest id that each counter has given out or skipped.
    counters: BTreeMap<u64, u64>,
    pub nodes: BTreeMap<NodeId, Node>,
    pub regions: RegionMap,
}

impl State {
    pub fn founded_by(voters: Vec<Node>) -> Self {
        let members = Members { voters, learners: Vec::new() };
        Self {
            header: Header { applied: INITIAL_INDEX, members, ..Header::default() },
            ..Self::default()
        }
    }

    /// Adds the changed records to `changes`, except the header. Returns the first id of an
    /// allocation that succeeded.
    pub fn apply(&mut self, command: Command, changes: &mut MetaBatch) -> Option<u64> {
        let header = &mut self.header;
        match command {
            Command::RaiseCeiling(to) => header.ceiling = header.ceiling.max(to),
            Command::RaiseCatalogVersion(to) => {
                header.catalog_version = header.catalog_version.max(to)
            }
            Command::RaiseSafePoint(to) => header.safe_point = header.safe_point.max(to),
            Command::SetHistory(millis) => header.history_ms = Some(millis),
            Command::SetMembers(members) => header.members = members,
            Command::Drain(Drain { node, cancel }) => {
                header.draining.retain(|other| *other != node);
                header.draining.extend((!cancel).then_some(node));
            }
            Command::ForgetNode(node) => {
                header.draining.retain(|other| *other != node);
                self.nodes.remove(&node);
                changes.delete(key(NODE, node.0));
            }
            Command::AllocateIds(request) => return self.allocate(&request, changes),
            Command::RegisterNode(registration) => self.register(registration, changes),
            Command::PutRegions(list) => {
                for region in list.regions {
                    self.put_region(region, changes);
                }
            }
        }
        None
    }

    pub fn is_draining(&self, node: NodeId) -> bool {
        self.header.draining.contains(&node)
    }

    /// The id that `counter` would give next, unless it is exhausted.
    pub fn next_id(&self, counter: u64) -> Option<u64> {
        self.counters.get(&counter).unwrap_or(&0).checked_add(1)
    }

    fn allocate(&mut self, request: &AllocateIds, changes: &mut MetaBatch) -> Option<u64> {
        let first = self.next_id(request.counter)?.max(request.at_least);
        let last = (first - 1).checked_add(request.count)?;
        self.counters.insert(request.counter, last);
        changes.put(key(COUNTER, request.counter), last.encode_to_vec());
        Some(first)
    }

    fn register(&mut self, Registration { node, replicas }: Registration, changes: &mut MetaBatch) {
        let is_bootstrapped = self.header.first_region.is_some();
        if !is_bootstrapped {
            // An earlier holder of the address was wiped, or will register again from elsewhere.
            self.nodes.retain(|id, other| {
                let displaced = other.addr == node.addr;
                if displaced {
                    changes.delete(key(NODE, id.0));
                }
                !displaced
            });
        }
        changes.put(key(NODE, node.id.0), node.encode_to_vec());
        self.nodes.insert(node.id, node);
        if !is_bootstrapped && self.nodes.len() as u64 >= replicas {
            self.make_first_region(replicas, changes);
        }
    }

    fn make_first_region(&mut self, replicas: u64, changes: &mut MetaBatch) {
        let ids = AllocateIds { counter: CLUSTER_COUNTER, count: replicas + 1, at_least: 0 };
        let Some(id) = self.allocate(&ids, changes) else { return };
        let peers = (1..=replicas).zip(self.nodes.keys()).map(|(offset, node)| Peer {
            id: PeerId(id + offset),
            node: *node,
            role: PeerRole::Voter.into(),
        });
        let region = Region {
            id: RegionId(id),
            range: KeyRange::all(),
            version: 1,
            sealed: false,
            peers: peers.collect(),
        };
        self.header.first_region = Some(region.clone());
        self.put_region(region, changes);
    }

    fn put_region(&mut self, region: Region, changes: &mut MetaBatch) {
        if self.regions.freshness(&region) == Freshness::Newer {
            let record = (key(REGION, region.id.0), region.encode_to_vec());
            for replaced in self.regions.insert(region) {
                changes.delete(key(REGION, replaced.id.0));
            }
            changes.put(record.0, record.1);
        }
    }

    pub fn header_record(&self) -> (Vec<u8>, Vec<u8>) {
        (key(HEADER, 0), self.header.encode_to_vec())
    }

    pub fn records(&self) -> impl Iterator<Item = (Vec<u8>, Vec<u8>)> {
        let counters =
            self.counters.iter().map(|(id, last)| (key(COUNTER, *id), last.encode_to_vec()));
        let nodes = self.nodes.values().map(|node| (key(NODE, node.id.0), node.encode_to_vec()));
        let regions =
            self.regions.iter().map(|region| (key(REGION, region.id.0), region.encode_to_vec()));
        std::iter::once(self.header_record()).chain(counters).chain(nodes).chain(regions)
    }

    pub fn from_records(records: Vec<(Vec<u8>, Bytes)>) -> Result<Self, Fatal> {
        let mut state = Self::default();
        for (key, value) in records {
            let unknown =
                || Fatal::new(format!("unknown coordinator record {}", key.escape_ascii()));
            let (kind, id) =
                key.strip_prefix(PREFIX).and_then(<[u8]>::split_first).ok_or_else(unknown)?;
            let id = u64::from_be_bytes(id.try_into().map_err(|_| unknown())?);
            match *kind {
                HEADER => state.header = Header::decode(value).map_err(Fatal::new)?,
                COUNTER => {
                    state.counters.insert(id, u64::decode(value).map_err(Fatal::new)?);
                }
                NODE => {
                    state.nodes.insert(NodeId(id), Node::decode(value).map_err(Fatal::new)?);
                }
                REGION => {
                    state.regions.insert(Region::decode(value).map_err(Fatal::new)?);
                }
                _ => return Err(unknown()),
            }
        }
        Ok(state)
    }
}

#[cfg(test)]
mod tests {
    use copra_replication::{MemoryMeta, MetaStore};

    use super::*;
    use crate::region_map::tests::region;

    fn allocate(counter: u64, count: u64, at_least: u64) -> Command {
        Command::AllocateIds(AllocateIds { counter, count, at_least })
    }

    fn register(id: u64, addr: &str) -> Command {
        Command::RegisterNode(Registration {
            node: Node { id: NodeId(id), addr: addr.to_owned() },
            replicas: 3,
        })
    }

    #[test]
    fn a_counter_gives_each_id_once_up_to_the_last() {
        let mut state = State::default();
        let mut ids =
            |count, at_least| state.apply(allocate(9, count, at_least), &mut MetaBatch::default());
        assert_eq!(ids(10, 0), Some(1));
        assert_eq!(ids(1, 5), Some(11));
        assert_eq!(ids(0, 100), Some(100));
        assert_eq!(ids(1, 0), Some(100));
        assert_eq!(ids(3, u64::MAX - 1), None);
        assert_eq!(ids(1, 0), Some(101));
        assert_eq!(ids(2, u64::MAX - 1), Some(u64::MAX - 1));
        assert_eq!(ids(1, 0), None);
    }

    #[test]
    fn the_first_region_waits_for_three_nodes_that_are_not_wiped() {
        let (mut state, changes) = (State::default(), &mut MetaBatch::default());
        for command in
            [allocate(CLUSTER_COUNTER, 5, 0), register(1, "a"), register(2, "b"), register(3, "a")]
        {
            state.apply(command, changes);
        }
        assert_eq!(state.header.first_region, None);
        state.apply(register(4, "c"), changes);
        state.apply(register(5, "d"), changes);
        let first = state.header.first_region.unwrap();
        let peers: Vec<_> = first.peers.iter().map(|peer| (peer.id.0, peer.node.0)).collect();
        assert_eq!((first.id, peers), (RegionId(6), vec![(7, 2), (8, 3), (9, 4)]));
    }

    #[test]
    fn the_changed_records_and_the_snapshot_both_rebuild_the_state() {
        let (mut state, mut changes) = (State::default(), MetaBatch::default());
        let put = |regions| Command::PutRegions(RegionList { regions });
        for command in [
            register(1, "a"),
            register(2, "a"),
            allocate(7, 3, 0),
            Command::RaiseCeiling(Timestamp(9)),
            put(vec![region(1, "", "", 1)]),
            put(vec![region(2, "m", "", 2), region(1, "", "", 1)]),
        ] {
            state.apply(command, &mut changes);
        }
        assert!(state.regions.iter().eq([&region(2, "m", "", 2)]));
        let (key, header) = state.header_record();
        changes.put(key, header);
        let meta = MemoryMeta::default();
        meta.write(changes).unwrap();
        assert_eq!(State::from_records(meta.load(PREFIX).unwrap()).unwrap(), state);
        let snapshot = state.records().map(|(key, value)| (key, value.into())).collect();
        assert_eq!(State::from_records(snapshot).unwrap(), state);
    }
}
