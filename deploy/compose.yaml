# Three coordinators, three KV nodes and two SQL nodes on one machine. See docs/operations.md.
# Each has the image's health check, which asks /ready.

x-node: &node
  image: ${COPRA_IMAGE:-copra}
  restart: unless-stopped
  stop_grace_period: 30s
  depends_on:
    certs:
      condition: service_completed_successfully

x-environment: &environment
  COPRA_CERTS_DIR: /certs
  COPRA_COORDINATOR: &coordinators coordinator-1:4100,coordinator-2:4100,coordinator-3:4100
  COPRA_PEERS: *coordinators

x-sql-node: &sql-node
  <<: *node
  command: sql-node --mysql-addr=0.0.0.0:4000 --grpc-addr=0.0.0.0:4001
  environment:
    <<: *environment
    COPRA_ROOT_PASSWORD: ${COPRA_ROOT_PASSWORD:?choose a password for root}
  volumes: ["certs:/certs:ro", "backups:/backups"]

services:
  # Runs once. The authority's key stays in a volume that no node mounts.
  certs:
    image: ${COPRA_IMAGE:-copra}
    entrypoint: [bash, -ec]
    command:
      - |
        [[ -f /certs/ca.crt ]] && exit
        copra certs --certs-dir /authority --host sql-1,sql-2
        cp /authority/{node.key,node.crt,ca.crt} /certs
    healthcheck:
      disable: true
    volumes: ["authority:/authority", "certs:/certs"]

  coordinator-1:
    <<: *node
    command: coordinator --addr=0.0.0.0:4100 --advertise-addr=coordinator-1:4100
    environment: *environment
    volumes: ["certs:/certs:ro", "coordinator-1:/data"]

  coordinator-2:
    <<: *node
    command: coordinator --addr=0.0.0.0:4100 --advertise-addr=coordinator-2:4100
    environment: *environment
    volumes: ["certs:/certs:ro", "coordinator-2:/data"]

  coordinator-3:
    <<: *node
    command: coordinator --addr=0.0.0.0:4100 --advertise-addr=coordinator-3:4100
    environment: *environment
    volumes: ["certs:/certs:ro", "coordinator-3:/data"]

  kv-1:
    <<: *node
    command: kv-node --addr=0.0.0.0:4200 --advertise-addr=kv-1:4200
    environment: *environment
    volumes: ["certs:/certs:ro", "kv-1:/data"]

  kv-2:
    <<: *node
    command: kv-node --addr=0.0.0.0:4200 --advertise-addr=kv-2:4200
    environment: *environment
    volumes: ["certs:/certs:ro", "kv-2:/data"]

  kv-3:
    <<: *node
    command: kv-node --addr=0.0.0.0:4200 --advertise-addr=kv-3:4200
    environment: *environment
    volumes: ["certs:/certs:ro", "kv-3:/data"]

  sql-1:
    <<: *sql-node
    ports:
      - "127.0.0.1:${COPRA_SQL_1_PORTS-4000-4001}:4000-4001"
      - "127.0.0.1:${COPRA_SQL_1_HTTP_PORT-4080}:4080"

  sql-2:
    <<: *sql-node
    ports:
      - "127.0.0.1:${COPRA_SQL_2_PORTS-4010-4011}:4000-4001"
      - "127.0.0.1:${COPRA_SQL_2_HTTP_PORT-4090}:4080"

volumes:
  authority:
  certs:
  backups:
  coordinator-1:
  coordinator-2:
  coordinator-3:
  kv-1:
  kv-2:
  kv-3:
