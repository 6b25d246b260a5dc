//! What a KV node tells its operator. All but a few counters is read from its state when asked for.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use copra_proto::latency::{Latencies, LatencyRecorder};
use copra_proto::metadata::PeerRole;
use copra_replication::RaftStatistics;

use super::KvNode;
use crate::region::Replica;

#[derive(Default)]
pub(crate) struct Counters {
    pub flushes: LatencyRecorder,
    pub compactions: LatencyRecorder,
    pub write_delays: LatencyRecorder,
    pub refused_behind: AtomicU64,
    pub refused_disk_full: AtomicU64,
}

#[derive(Clone, Debug)]
pub struct KvStatistics {
    pub regions: u64,
    pub leaders: u64,
    pub leaderless: u64,
    pub damaged: u64,
    pub row_store_bytes: u64,
    pub row_store_budget_bytes: u64,
    pub cache_bytes: u64,
    /// Files, so a run that regions share counts once.
    pub runs: u64,
    pub run_bytes: u64,
    /// The most runs that wait to be merged in any one replica.
    pub backlog_runs: u64,
    /// `None` until it has been measured.
    pub disk_free_bytes: Option<u64>,
    pub disk_reserve_bytes: u64,
    pub flushes: Latencies,
    pub compactions: Latencies,
    /// Of the writes that had to wait for flush or compaction.
    pub write_delays: Latencies,
    pub refused_behind: u64,
    pub refused_disk_full: u64,
    pub raft: RaftStatistics,
}

impl KvNode {
    pub fn statistics(&self) -> KvStatistics {
        let (context, replicas) = (&self.replicas.context, self.replicas.all());
        let count = |test: fn(&Replica) -> bool| {
            replicas.iter().filter(|replica| test(replica)).count() as u64
        };
        let runs = replicas.iter().flat_map(|replica| replica.store.runs());
        let files: BTreeMap<_, _> = runs.map(|run| (run.file(), run.file_bytes())).collect();
        let counters = &context.counters;
        KvStatistics {
            regions: replicas.len() as u64,
            leaders: count(|replica| replica.group.leading_term().is_some()),
            leaderless: count(is_leaderless),
            damaged: count(Replica::is_damaged),
            row_store_bytes: context.storage.row_store_bytes(),
            row_store_budget_bytes: context.config.row_store_bytes,
            cache_bytes: context.storage.cache_bytes(),
            runs: files.len() as u64,
            run_bytes: files.values().sum(),
            backlog_runs: replicas
                .iter()
                .map(|replica| replica.compaction_backlog() as u64)
                .max()
                .unwrap_or(0),
            disk_free_bytes: Some(context.disk.free_bytes()).filter(|&bytes| bytes < u64::MAX),
            disk_reserve_bytes: context.config.disk_reserve_bytes,
            flushes: counters.flushes.read(),
            compactions: counters.compactions.read(),
            write_delays: counters.write_delays.read(),
            refused_behind: counters.refused_behind.load(Relaxed),
            refused_disk_full: counters.refused_disk_full.load(Relaxed),
            raft: self.host.statistics(),
        }
    }

    pub fn leaderless_replicas(&self) -> usize {
        self.replicas.all().iter().filter(|replica| is_leaderless(replica)).count()
    }

    pub async fn reaches_coordinator(&self) -> bool {
        self.replicas.context.coordinator.now().await.is_ok()
    }
}

/// A replica that is joining, leaving or sealed serves nobody, and may well know no leader.
fn is_leaderless(replica: &Replica) -> bool {
    let votes = replica.peer().is_some_and(|peer| peer.role() == PeerRole::Voter);
    votes && !replica.region.sealed && replica.group.leader().is_none()
}
