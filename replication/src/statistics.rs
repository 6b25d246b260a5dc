//! What a host has done since it started, over all its groups.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use copra_proto::latency::{Latencies, LatencyRecorder};

#[derive(Default)]
pub(crate) struct Counters {
    pub syncs: LatencyRecorder,
    pub leader_changes: AtomicU64,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct RaftStatistics {
    /// The log writes that were synced.
    pub syncs: Latencies,
    /// How often a replica has learnt of a leader, after knowing another or none.
    pub leader_changes: u64,
}

impl Counters {
    pub fn read(&self) -> RaftStatistics {
        RaftStatistics {
            syncs: self.syncs.read(),
            leader_changes: self.leader_changes.load(Relaxed),
        }
    }
}
