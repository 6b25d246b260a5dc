# Each job is one cluster. alerts.test.yml has a case for every rule.
groups:
  - name: copra
    rules:
      - alert: CopraProcessDown
        expr: up{job=~"copra.*"} == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: A process does not answer. Start it again on its directory.

      - alert: CopraProcessNotReady
        expr: copra_ready == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A process has not joined its cluster. Its /ready and its log say why.

      - alert: CopraProcessRestarting
        expr: resets(copra_uptime_seconds[30m]) >= 3
        labels: {severity: warning}
        annotations:
          summary: A process keeps restarting. The last line of each run's log gives the cause.

      - alert: CopraFilesRunningOut
        expr: process_open_fds{job=~"copra.*"} / process_max_fds > 0.8
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A process is near its limit on open files. Raise the hard limit.

      - alert: CopraNoCoordinatorLeader
        # A coordinator that is down has no series to be 0.
        expr: max by (job) (up{job=~"copra.*"}) unless max by (job) (copra_coordinator_is_leader) == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: No coordinator leads, so statements fail. Bring most of them back.

      - alert: CopraRegionsWithoutLeader
        expr: max by (job) (copra_cluster_leaderless_regions) > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: Some data cannot be read or written. Bring the KV nodes back.

      - alert: CopraRegionsUnderReplicated
        expr: max by (job) (copra_cluster_under_replicated_regions) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Regions lack replicas. See `copra cluster status`, and add a KV node if too few remain.

      - alert: CopraKvNodeSilent
        expr: sum by (job) (copra_cluster_kv_nodes{state=~"down|lost"}) > 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: The coordinator does not hear from a KV node. Start it, or drain it if it is gone for good.

      - alert: CopraHistoryHeldBack
        expr: max by (job) (copra_cluster_safe_point_age_seconds - copra_cluster_history_seconds) > 3600
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Old row versions are piling up. Look for a long transaction or backup.

      - alert: CopraReplicaDamaged
        expr: copra_kv_damaged_replicas > 0
        labels: {severity: critical}
        annotations:
          summary: A run fails its checksum. Check the disk; with one replica, restore a backup.

      - alert: CopraDiskFull
        expr: copra_kv_disk_free_bytes < copra_kv_disk_reserve_bytes
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: A KV node refuses writes. Free space or add a node.

      - alert: CopraDiskFilling
        expr: predict_linear(copra_kv_disk_free_bytes[1h], 4 * 3600) < copra_kv_disk_reserve_bytes
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: At this rate a KV node will refuse writes within four hours.

      - alert: CopraWritesHeldBack
        expr: rate(copra_kv_write_delay_seconds_sum[5m]) > 0.25
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Flush or compaction cannot keep up with writes. Add a KV node or a faster disk.

      - alert: CopraSlowDisk
        expr: histogram_quantile(0.99, rate(copra_raft_sync_seconds_bucket[5m])) > 0.25
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Syncs of the Raft log are slow, and commits wait for them.

      - alert: CopraLeadersUnstable
        expr: increase(copra_raft_leader_changes_total{log="kv"}[10m]) > ignoring (log) 5 * (copra_kv_regions + 1)
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Regions keep changing leader. Check the network, the disks and the CPU.

      - alert: CopraStatementsFailing
        expr: sum by (job, instance) (increase(copra_sql_errors_total{code=~"1815|9001|9002"}[5m])) > 0
        labels: {severity: critical}
        annotations:
          summary: Statements fail because the cluster is unavailable or has hit a fault of its own.

      - alert: CopraManySlowQueries
        expr: rate(copra_sql_slow_queries_total[5m]) > 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Many statements are slow. See information_schema.copra_slow_queries.

      - alert: CopraConnectionsRunningOut
        expr: copra_sql_connections / copra_sql_max_connections > 0.9
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A SQL node will soon refuse clients. Add one, or raise --max-connections.
