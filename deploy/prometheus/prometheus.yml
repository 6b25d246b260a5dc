# Scrapes the cluster of deploy/compose.yaml. Put ca.crt, client.crt and client.key, which
# `copra certs` makes, in certs/ beside this file. See docs/observing.md.
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files: [alerts.yml]

scrape_configs:
  # The rules take each job whose name begins with `copra` for one cluster.
  - job_name: copra
    scheme: https
    tls_config:
      ca_file: certs/ca.crt
      cert_file: certs/client.crt
      key_file: certs/client.key
      # Every node's certificate has this name.
      server_name: node.copra.internal
    static_configs:
      - targets: [coordinator-1:4080, coordinator-2:4080, coordinator-3:4080]
      - targets: [kv-1:4080, kv-2:4080, kv-3:4080]
      - targets: [sql-1:4080, sql-2:4080]
