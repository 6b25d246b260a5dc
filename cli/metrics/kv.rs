//! A KV node's replicas, storage and admission of writes.

use copra_kv_node::KvStatistics;
use prometheus_client::metrics::counter::ConstCounter;

use super::Page;

impl Page {
    pub fn add_kv(&mut self, kv: &KvStatistics) {
        for (name, help, value) in [
            ("regions", "Regions with a replica here", kv.regions),
            ("leaders", "Regions led here", kv.leaders),
            ("leaderless_replicas", "Voters here that know no leader", kv.leaderless),
            ("damaged_replicas", "Replicas here with a run that fails its checksum", kv.damaged),
            ("row_store_bytes", "Memory held by unflushed writes", kv.row_store_bytes),
            ("row_store_budget_bytes", "--row-store-budget", kv.row_store_budget_bytes),
            ("cache_bytes", "Memory held by decoded pages", kv.cache_bytes),
            ("runs", "Run files", kv.runs),
            ("run_bytes", "Size of the run files", kv.run_bytes),
            ("compaction_backlog_runs", "Most runs waiting to be merged", kv.backlog_runs),
            ("disk_reserve_bytes", "--disk-reserve", kv.disk_reserve_bytes),
        ] {
            self.gauge(&format!("copra_kv_{name}"), help, value as f64);
        }
        if let Some(bytes) = kv.disk_free_bytes {
            self.gauge("copra_kv_disk_free_bytes", "Free space on the data's disk", bytes as f64);
        }
        self.histogram("copra_kv_flush_seconds", "Time to flush a region", kv.flushes);
        self.histogram("copra_kv_compaction_seconds", "Time to rewrite runs", kv.compactions);
        self.histogram(
            "copra_kv_write_delay_seconds",
            "Time that writes were held back, of those that were",
            kv.write_delays,
        );
        self.family(
            "copra_kv_refused_writes",
            "Writes sent away",
            "reason",
            [("behind", kv.refused_behind), ("disk_full", kv.refused_disk_full)]
                .map(|(reason, count)| (reason, ConstCounter::new(count))),
        );
    }
}
