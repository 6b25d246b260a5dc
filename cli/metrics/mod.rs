//! The Prometheus metrics of each role. docs/observing.md lists them.

mod coordinator;
mod kv;
mod page;
mod process;
mod sql;

use copra_replication::RaftStatistics;
use prometheus_client::metrics::counter::ConstCounter;

use self::page::Histogram;
pub use self::page::Page;

impl Page {
    /// `groups` has an entry for each role of this process that replicates.
    pub fn add_raft(&mut self, groups: &[(&str, RaftStatistics)]) {
        if groups.is_empty() {
            return;
        }
        self.family(
            "copra_raft_sync_seconds",
            "Time to write and sync a batch of the Raft log",
            "log",
            groups.iter().map(|(log, raft)| (log, Histogram(raft.syncs))),
        );
        self.family(
            "copra_raft_leader_changes",
            "Times that a replica here learnt of a leader",
            "log",
            groups.iter().map(|(log, raft)| (log, ConstCounter::new(raft.leader_changes))),
        );
    }
}
