# For `promtool test rules`. Each fault begins after 30 minutes; what comes before must not fire.
rule_files: [alerts.yml]
evaluation_interval: 1m

tests:
  - interval: 1m
    input_series:
      - {series: 'up{job="copra", instance="a"}', values: 1x29 0x30}
    alert_rule_test:
      - {alertname: CopraProcessDown, eval_time: 29m, exp_alerts: []}
      - alertname: CopraProcessDown
        eval_time: 59m
        exp_alerts:
          - exp_labels: {job: copra, instance: a, severity: warning}
            exp_annotations:
              summary: A process does not answer. Start it again on its directory.

  - interval: 1m
    input_series:
      - {series: 'copra_ready{job="copra", instance="a"}', values: 1x29 0x30}
    alert_rule_test:
      - {alertname: CopraProcessNotReady, eval_time: 29m, exp_alerts: []}
      - alertname: CopraProcessNotReady
        eval_time: 59m
        exp_alerts:
          - exp_labels: {job: copra, instance: a, severity: warning}
            exp_annotations:
              summary: A process has not joined its cluster. Its /ready and its log say why.

  - interval: 1m
    input_series:
      - {series: 'copra_uptime_seconds{job="copra", instance="a"}', values: 0+60x29 5 65 5 65 5+60x26}
    alert_rule_test:
      - {alertname: CopraProcessRestarting, eval_time: 29m, exp_alerts: []}
      - alertname: CopraProcessRestarting
        eval_time: 59m
        exp_alerts:
          - exp_labels: {job: copra, instance: a, severity: warning}
            exp_annotations:
              summary: A process keeps restarting. The last line of each run's log gives the cause.

  - interval: 1m
    input_series:
      - {series: 'process_open_fds{job="copra", instance="a"}', values: 800x29 801x30}
      - {series: 'process_max_fds{job="copra", instance="a"}', values: 1000x60}
    alert_rule_test:
      - {alertname: CopraFilesRunningOut, eval_time: 29m, exp_alerts: []}
      - alertname: CopraFilesRunningOut
        eval_time: 59m
        exp_alerts:
          - exp_labels: {job: copra, instance: a, severity: warning}
            exp_annotations:
              summary: A process is near its limit on open files. Raise the hard limit.

  - interval: 1m
    input_series:
      - {series: 'copra_coordinator_is_leader{job="copra", instance="a"}', values: 1x29 0x30}
      - {series: 'copra_coordinator_is_leader{job="copra", instance="b"}', values: 0x60}
      - {series: 'up{job="copra", instance="a"}', values: 1x60}
      - {series: 'copra_coordinator_is_leader{job="copra-gone", instance="c"}', values: 1x29 stale}
      - {series: 'up{job="copra-gone", instance="c"}', values: 1x29 0x30}
    alert_rule_test:
      - {alertname: CopraNoCoordinatorLeader, eval_time: 29m, exp_alerts: []}
      - alertname: CopraNoCoordinatorLeader
        eval_time: 59m
        exp_alerts:
          - exp_labels: {job: copra, severity: critical}
            exp_annotations:
              summary: No coordinator leads, so statements fail. Bring most of them back.
          - exp_labels: {job: copra-gone, severity: critical}
            exp_annotations:
              summary: No coordinator leads, so statements fail. Bring most of them back.

  - interval: 1m
    input_series:
      - {series: 'copra_cluster_leaderless_regions{job="copra", instance="a"}', values: 0x9 4 0x18 2x30}
    alert_rule_test:
      - {alertname: CopraRegionsWithoutLeader, eval_time: 10m, exp_alerts: []}
      - alertname: CopraRegionsWithoutLeader
        eval_time: 59m
        exp_alerts:
          - exp_labels: {job: copra, severity: critical}
            exp_annotations:
              summary: Some data cannot be read or written. Bring the KV nodes back.

  - interval: 1m
    input_series:
      - {series: 'copra_cluster_under_replicated_regions{job="copra", instance="a"}', values: 0x4 9x9 0x14 3x30}
    alert_rule_test:
      - {alertname: CopraRegionsUnderReplicated, eval_time: 14m, exp_alerts: []}
      - alertname: CopraRegionsUnderReplicated
        eval_time: 59m
        exp_alerts:
          - exp_labels: {job: copra, severity: warning}
            exp_annotations:
              summary: Regions lack replicas. See `copra cluster status`, and add a KV node if too few remain.

  - interval: 1m
    input_series:
      - {series: 'copra_cluster_kv_nodes{job="copra", instance="a", state="up"}', values: 3x29 2x30}
      - {series: 'copra_cluster_kv_nodes{job="copra", instance="a", state="down"}', values: 0x29 1x4 0x25}
      - {series: 'copra_cluster_kv_nodes{job="copra", instance="a", state="lost"}', values: 0x34 1x25}
    alert_rule_test:
      - {alertname: CopraKvNodeSilent, eval_time: 29m, exp_alerts: []}
      - alertname: CopraKvNodeSilent
        eval_time: 59m
        exp_alerts:
          - exp_labels: {job: copra, severity: warning}
            exp_annotations:
              summary: The coordinator does not hear from a KV node. Start it, or drain it if it is gone for good.

  - interval: 1m
    input_series:
      - {series: 'copra_cluster_safe_point_age_seconds{job="copra", instance="a"}', values: 4000x29 4300+60x30}
      - {series: 'copra_cluster_history_seconds{job="copra", instance="a"}', values: 600x60}
    alert_rule_test:
      - {alertname: CopraHistoryHeldBack, eval_time: 29m, exp_alerts: []}
      - alertname: CopraHistoryHeldBack
        eval_time: 59m
        exp_alerts:
          - exp_labels: {job: copra, severity: warning}
            exp_annotations:
              summary: Old row versions are piling up. Look for a long transaction or backup.

  - interval: 1m
    input_series:
      - {series: 'copra_kv_damaged_replicas{job="copra", instance="a"}', values: 0x29 1x30}
    alert_rule_test:
      - {alertname: CopraReplicaDamaged, eval_time: 29m, exp_alerts: []}
      - alertname: CopraReplicaDamaged
        eval_time: 59m
        exp_alerts:
          - exp_labels: {job: copra, instance: a, severity: critical}
            exp_annotations:
              summary: A run fails its checksum. Check the disk; with one replica, restore a backup.

  - interval: 1m
    input_series:
      - {series: 'copra_kv_disk_free_bytes{job="copra", instance="a"}', values: 500x29 499x30}
      - {series: 'copra_kv_disk_reserve_bytes{job="copra", instance="a"}', values: 500x60}
    alert_rule_test:
      - {alertname: CopraDiskFull, eval_time: 29m, exp_alerts: []}
      - alertname: CopraDiskFull
        eval_time: 59m
        exp_alerts:
          - exp_labels: {job: copra, instance: a, severity: critical}
            exp_annotations:
              summary: A KV node refuses writes. Free space or add a node.

  - interval: 1m
    input_series:
      - {series: 'copra_kv_disk_free_bytes{job="copra", instance="a"}', values: 100000x29 98000-2000x30}
      - {series: 'copra_kv_disk_reserve_bytes{job="copra", instance="a"}', values: 500x60}
    alert_rule_test:
      - {alertname: CopraDiskFilling, eval_time: 29m, exp_alerts: []}
      - alertname: CopraDiskFilling
        eval_time: 59m
        exp_alerts:
          - exp_labels: {job: copra, instance: a, severity: warning}
            exp_annotations:
              summary: At this rate a KV node will refuse writes within four hours.

  - interval: 1m
    input_series:
      - {series: 'copra_kv_write_delay_seconds_sum{job="copra", instance="a"}', values: 0+6x29 234+60x30}
    alert_rule_test:
      - {alertname: CopraWritesHeldBack, eval_time: 29m, exp_alerts: []}
      - alertname: CopraWritesHeldBack
        eval_time: 59m
        exp_alerts:
          - exp_labels: {job: copra, instance: a, severity: warning}
            exp_annotations:
              summary: Flush or compaction cannot keep up with writes. Add a KV node or a faster disk.

  - interval: 1m
    input_series:
      - {series: 'copra_raft_sync_seconds_bucket{job="copra", instance="a", le="0.25"}', values: 0+100x29 2900x30}
      - {series: 'copra_raft_sync_seconds_bucket{job="copra", instance="a", le="0.5"}', values: 0+100x60}
      - {series: 'copra_raft_sync_seconds_bucket{job="copra", instance="a", le="+Inf"}', values: 0+100x60}
    alert_rule_test:
      - {alertname: CopraSlowDisk, eval_time: 29m, exp_alerts: []}
      - alertname: CopraSlowDisk
        eval_time: 59m
        exp_alerts:
          - exp_labels: {job: copra, instance: a, severity: warning}
            exp_annotations:
              summary: Syncs of the Raft log are slow, and commits wait for them.

  - interval: 1m
    input_series:
      - {series: 'copra_raft_leader_changes_total{job="copra", instance="a", log="kv"}', values: 0+10x29 390+100x30}
      - {series: 'copra_kv_regions{job="copra", instance="a"}', values: 40x60}
    alert_rule_test:
      - {alertname: CopraLeadersUnstable, eval_time: 29m, exp_alerts: []}
      - alertname: CopraLeadersUnstable
        eval_time: 59m
        exp_alerts:
          - exp_labels: {job: copra, instance: a, severity: warning}
            exp_annotations:
              summary: Regions keep changing leader. Check the network, the disks and the CPU.

  - interval: 1m
    input_series:
      - {series: 'copra_sql_errors_total{job="copra", instance="a", code="1062"}', values: 0+50x60}
      - {series: 'copra_sql_errors_total{job="copra", instance="a", code="9001"}', values: 0x29 1+1x30}
    alert_rule_test:
      - {alertname: CopraStatementsFailing, eval_time: 29m, exp_alerts: []}
      - alertname: CopraStatementsFailing
        eval_time: 59m
        exp_alerts:
          - exp_labels: {job: copra, instance: a, severity: critical}
            exp_annotations:
              summary: Statements fail because the cluster is unavailable or has hit a fault of its own.

  - interval: 1m
    input_series:
      - {series: 'copra_sql_slow_queries_total{job="copra", instance="a"}', values: 0+30x29 990+120x30}
    alert_rule_test:
      - {alertname: CopraManySlowQueries, eval_time: 29m, exp_alerts: []}
      - alertname: CopraManySlowQueries
        eval_time: 59m
        exp_alerts:
          - exp_labels: {job: copra, instance: a, severity: warning}
            exp_annotations:
              summary: Many statements are slow. See information_schema.copra_slow_queries.

  - interval: 1m
    input_series:
      - {series: 'copra_sql_connections{job="copra", instance="a"}', values: 90x29 91x30}
      - {series: 'copra_sql_max_connections{job="copra", instance="a"}', values: 100x60}
    alert_rule_test:
      - {alertname: CopraConnectionsRunningOut, eval_time: 29m, exp_alerts: []}
      - alertname: CopraConnectionsRunningOut
        eval_time: 59m
        exp_alerts:
          - exp_labels: {job: copra, instance: a, severity: warning}
            exp_annotations:
              summary: A SQL node will soon refuse clients. Add one, or raise --max-connections.
