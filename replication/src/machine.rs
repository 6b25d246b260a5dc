//! What an application gives the host: a state machine per group, and a way to build one from a
//! snapshot.

use std::fmt::Display;

use async_trait::async_trait;
use bytes::Bytes;
use copra_proto::ids::RegionId;
use copra_proto::metadata::Peer;
use copra_proto::raft::ChunkStream;

use crate::Group;

/// The applied index of a group that was bootstrapped or made by a split. It is above zero so that
/// a replica with an empty log can only be filled by a snapshot.
pub const INITIAL_INDEX: u64 = 5;

/// The term of the imaginary entry at [`INITIAL_INDEX`].
pub(crate) const INITIAL_TERM: u64 = 5;

/// An error local to this machine, such as a failed disk, after which the node must stop.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Fatal(String);

impl Fatal {
    pub fn new(cause: impl Display) -> Self {
        Self(cause.to_string())
    }
}

impl From<std::io::Error> for Fatal {
    fn from(error: std::io::Error) -> Self {
        Self::new(error)
    }
}

/// A snapshot could not be made, sent or accepted. The leader offers another later.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct SnapshotError(String);

impl SnapshotError {
    pub fn new(cause: impl Display) -> Self {
        Self(cause.to_string())
    }
}

impl From<std::io::Error> for SnapshotError {
    fn from(error: std::io::Error) -> Self {
        Self::new(error)
    }
}

/// The state of a machine as of exactly one applied index.
pub struct Snapshot {
    pub index: u64,
    /// Small, and delivered first: enough for the receiver to refuse without reading any chunk.
    pub descriptor: Bytes,
    /// Arrive whole and in order. About 1 MiB each is best; 32 MiB is the limit. The stream is read
    /// while the machine goes on applying, so it must pin what it reads.
    pub chunks: ChunkStream,
}

/// The replicated state of one group. All methods run one at a time in the group's own task.
#[async_trait]
pub trait StateMachine: Send + 'static {
    /// What `apply` tells the local proposer.
    type Reply: Send + 'static;

    /// The group's replicas as of the last applied entry. May change only in an entry proposed
    /// with [`Group::propose_membership`].
    fn peers(&self) -> Vec<Peer>;

    /// Applies a committed entry. Must be deterministic. Indexes rise, but skip Raft's own entries.
    /// After a restart the entries above the durable index are applied again.
    async fn apply(&mut self, index: u64, data: Bytes) -> Result<Self::Reply, Fatal>;

    /// `Some(term)`: this replica leads, and has applied every entry of earlier terms. `None`: it
    /// no longer does. The two alternate, and [`Group::read_barrier`] gives a term only after this
    /// call for it has returned.
    fn set_leading(&mut self, term: Option<u64>);

    /// The log has grown too large. The machine should soon make its present state durable, best in
    /// the background, and then call [`Group::set_durable`]. That state is as of `applied`, which
    /// may be above the last index that `apply` saw.
    async fn flush(&mut self, applied: u64) -> Result<(), Fatal>;

    /// A snapshot at any index in `at_least..=applied`. `at_least` is normally no higher than the
    /// durable index, so that the durable state will do; if it is higher, flush first, or start a
    /// flush and fail.
    async fn snapshot(&mut self, at_least: u64, applied: u64) -> Result<Snapshot, SnapshotError>;
}

/// The node's side of receiving snapshots, for groups that it may never have heard of.
#[async_trait]
pub trait Application: Send + Sync + 'static {
    type Machine: StateMachine;

    /// A received snapshot that is not installed yet. The host may drop it instead of installing
    /// it, which should release its files and whatever it reserved.
    type Staged: Send + 'static;

    /// Whether the machines have memory for more entries. While they have not, followers take none.
    /// Called for every append, so it must not block.
    fn has_room(&self) -> bool {
        true
    }

    /// Receives a snapshot, changing nothing that is live. The group's machine, if it has one here,
    /// keeps running. The chunks end with an error if the transfer is cut short.
    async fn stage(
        &self,
        group: RegionId,
        snapshot: Snapshot,
    ) -> Result<Self::Staged, SnapshotError>;

    /// Durably and atomically replaces the group's state by the snapshot, and returns the machine
    /// that continues from it. `old` is `None` for a replica that is new on this node.
    async fn install(
        &self,
        group: Group<Self::Machine>,
        staged: Self::Staged,
        old: Option<Self::Machine>,
    ) -> Result<Self::Machine, Fatal>;
}
