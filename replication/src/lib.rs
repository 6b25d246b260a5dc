//! A multi-Raft host over `raft` and `raft-engine`, generic over a state machine.
//!
//! One *driver* task steps every group of a node. Each turn it takes what has arrived, sends the
//! leaders' messages, and adds all groups' log writes to one batch. One batch at a time is synced,
//! off the driver, while the next fills. Each group has an *apply task* that owns its
//! [`StateMachine`] and answers proposers.
//!
//! The invariants:
//!
//! - A vote or an acknowledgement of entries leaves only after the sync that covers it.
//! - An entry is applied only once it is committed and in the local log's synced part, so the
//!   machine's durable index is never beyond the log, and serves as a commit index at start.
//! - The log is truncated only up to the machine's durable index.
//! - A split or a snapshot makes the machine durable first. The log follows, then or at the next
//!   start, keeping its term and vote.
//! - No replica helps to elect a leader while a lease that it supported may hold (see `lease`).

mod apply;
mod backlog;
mod data_dir;
mod driver;
mod group;
mod host;
mod lease;
mod log;
mod machine;
mod membership;
mod meta;
mod outbox;
mod replica;
mod room;
mod snapshot;
mod statistics;
mod storage;

#[cfg(test)]
mod tests;

pub use data_dir::{DataDir, DataDirError, FORMAT_VERSION};
pub use group::{Group, MAX_ENTRY_BYTES, NotLeader, ProposeError, Status};
pub use host::{Host, HostConfig, Resolver, Tuning, Vacancy};
pub use log::{EngineLog, LogChange, LogStore, MemoryLog, Position, ReplicaState};
pub use machine::{Application, Fatal, INITIAL_INDEX, Snapshot, SnapshotError, StateMachine};
pub use meta::{MemoryMeta, MetaBatch, MetaStore, SledMeta};
pub use raft::eraftpb::Entry;
pub use statistics::RaftStatistics;
