//! The server commands. Each binds its ports, locks its directory, announces its addresses, waits
//! for the rest of its cluster, and serves until it is told to stop or its disk fails.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use copra_coordinator::{Coordinator, CoordinatorConfig};
use copra_kv_client::KvClient;
use copra_kv_node::{KvNode, KvNodeConfig};
use copra_proto::env::Env;
use copra_proto::remote::{Services, TcpNetwork};
use copra_proto::service::{LocalNetwork, Network};
use copra_proto::transport::Security;
use copra_replication::{DataDir, Fatal};
use copra_sql_node::SqlNode;
use copra_sql_node::accounts::Secret;
use copra_sql_node::protocol::Frontend;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use crate::announcement::Announcement;
use crate::args::{CoordinatorArgs, KvNodeArgs, ServeArgs, SqlNodeArgs, StorageArgs};
use crate::http::Monitor;
use crate::listeners::{ClientListeners, Listener};

/// The address of each role inside `serve`.
const IN_PROCESS: &str = "local";
/// How long a stopping SQL node waits for open transactions.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(8);
/// Lets the last gRPC replies leave before the process does.
const LINGER_TIMEOUT: Duration = Duration::from_millis(200);

/// Its directory holds one for a coordinator and one for a KV node, which those commands can open.
pub async fn serve(args: ServeArgs, stop: CancellationToken) -> Result<()> {
    let (security, root_password) = (args.security.load()?, args.root_password.read()?);
    let listeners = ClientListeners::bind(&args.clients, &security).await?;
    let monitor = Monitor::start("serve", &args.http, &security).await?;
    let dir = DataDir::open(&args.data_dir, "serve")?;
    let (env, network) = (system(), Arc::new(LocalNetwork::default()));
    let in_process = vec![IN_PROCESS.to_owned()];

    let config =
        CoordinatorConfig { addr: IN_PROCESS.to_owned(), replicas: 1, ..Default::default() };
    let coordinator =
        Coordinator::open(&dir.path().join("coordinator"), config, env.clone()).await?;
    let coordinator = monitor.roles.watch_coordinator(coordinator);
    network.add_coordinator(IN_PROCESS, coordinator.service());

    let start = async {
        let config = kv_config(IN_PROCESS.to_owned(), in_process.clone(), &args.storage);
        let kv_node =
            KvNode::open(&dir.path().join("kv-node"), config, env.clone(), network.clone()).await?;
        let kv_node = monitor.roles.watch_kv_node(kv_node);
        network.add_kv(IN_PROCESS, kv_node.service());
        let sql_node = tokio::select! {
            sql_node = start_sql_node(env, network, &in_process, root_password) => sql_node?,
            cause = kv_node.failed() => return Err(stopped_by(cause)),
        };
        Ok((kv_node, sql_node))
    };
    let (kv_node, sql_node) = tokio::select! {
        started = start => started?,
        cause = coordinator.failed() => return Err(stopped_by(cause)),
        () = stop.cancelled() => return Ok(()),
    };
    announce_sql("serve", &listeners, &monitor);

    let frontend = Frontend::new(sql_node, args.clients.max_connections, security);
    tokio::select! {
        served = serve_clients(frontend, listeners, &monitor, &stop) => served?,
        cause = kv_node.failed() => return Err(stopped_by(cause)),
        cause = coordinator.failed() => return Err(stopped_by(cause)),
    }
    kv_node.stop().await;
    coordinator.stop().await;
    Ok(())
}

pub async fn coordinator(args: CoordinatorArgs, stop: CancellationToken) -> Result<()> {
    let security = args.security.load()?;
    let (listener, addr) = Listener::bind_internal(&args.addr, args.advertise, &security).await?;
    // One host has many names, so only a different port is sure to be a mistake.
    let port = |addr: &str| addr.rsplit(':').next().map(str::to_owned);
    let is_listed =
        args.peers.is_empty() || args.peers.iter().any(|peer| port(peer) == port(&addr));
    ensure!(is_listed, "--peers must include this coordinator's own address, {addr}");
    let monitor = Monitor::start("coordinator", &args.http, &security).await?;

    let config = CoordinatorConfig {
        addr,
        peers: args.peers,
        join: args.join,
        replicas: args.replicas as usize,
        replace_after: Duration::from_secs(args.replace_after.into()),
        ..Default::default()
    };
    let coordinator = Coordinator::open(&args.data_dir, config, system()).await?;
    let coordinator = monitor.roles.watch_coordinator(coordinator);
    Announcement::new("coordinator", &[("addr", listener.addr), ("http", monitor.addr)]).print();
    let (services, failed) = (coordinator.services(), coordinator.failed());
    let stopped = async {
        coordinator.hand_over().await;
        sleep(LINGER_TIMEOUT).await;
        coordinator.stop().await;
    };
    serve_nodes(listener, &security, services, &monitor, &stop, failed, stopped).await
}

pub async fn kv_node(args: KvNodeArgs, stop: CancellationToken) -> Result<()> {
    let security = args.security.load()?;
    let (listener, addr) = Listener::bind_internal(&args.addr, args.advertise, &security).await?;
    let monitor = Monitor::start("kv-node", &args.http, &security).await?;
    // Opening the node waits for a coordinator, but a locked directory should fail unannounced.
    drop(DataDir::open(&args.data_dir, "kv-node")?);
    Announcement::new("kv-node", &[("addr", listener.addr), ("http", monitor.addr)]).print();

    let zone = args.zone.unwrap_or_default();
    let config = KvNodeConfig { zone, ..kv_config(addr, args.coordinators.addrs, &args.storage) };
    let open = KvNode::open(&args.data_dir, config, system(), Arc::new(TcpNetwork::default()));
    let Some(node) = stop.run_until_cancelled(open).await.transpose()? else {
        return Ok(());
    };
    let node = monitor.roles.watch_kv_node(node);
    let stopped = async {
        node.hand_over().await;
        // Its votes are needed for the elections that it has started.
        sleep(LINGER_TIMEOUT).await;
        node.stop().await;
    };
    serve_nodes(listener, &security, node.services(), &monitor, &stop, node.failed(), stopped).await
}

pub async fn sql_node(args: SqlNodeArgs, stop: CancellationToken) -> Result<()> {
    let (security, root_password) = (args.security.load()?, args.root_password.read()?);
    let listeners = ClientListeners::bind(&args.clients, &security).await?;
    let monitor = Monitor::start("sql-node", &args.http, &security).await?;
    announce_sql("sql-node", &listeners, &monitor);

    let start = start_sql_node(
        system(),
        Arc::new(TcpNetwork::default()),
        &args.coordinators.addrs,
        root_password,
    );
    let Some(node) = stop.run_until_cancelled(start).await.transpose()? else {
        return Ok(());
    };
    serve_clients(
        Frontend::new(node, args.clients.max_connections, security),
        listeners,
        &monitor,
        &stop,
    )
    .await
}

/// The real machine, with as many open files as it will allow: each client and each run takes one.
fn system() -> Env {
    /// macOS reports no limit but refuses more than this.
    const PORTABLE_OPEN_FILES: u64 = 10_240;
    let maximum = getrlimit(Resource::Nofile).maximum;
    let raised = Rlimit { current: maximum.or(Some(PORTABLE_OPEN_FILES)), maximum };
    if let Err(error) = setrlimit(Resource::Nofile, raised) {
        tracing::warn!("cannot raise the limit on open files: {error}");
    }
    Env::system()
}

fn kv_config(addr: String, coordinators: Vec<String>, storage: &StorageArgs) -> KvNodeConfig {
    let defaults = KvNodeConfig::default();
    KvNodeConfig {
        addr,
        coordinators,
        region_bytes: storage.region_size.unwrap_or(defaults.region_bytes),
        row_store_bytes: storage.row_store_budget.unwrap_or(defaults.row_store_bytes),
        cache_bytes: storage.cache_size.unwrap_or(defaults.cache_bytes),
        disk_reserve_bytes: storage.disk_reserve.unwrap_or(defaults.disk_reserve_bytes),
        ..defaults
    }
}

async fn start_sql_node(
    env: Env,
    network: Arc<dyn Network>,
    coordinators: &[String],
    root_password: Option<Secret>,
) -> Result<SqlNode> {
    let kv = KvClient::connect(env.clone(), network, coordinators).await?;
    let node = SqlNode::start(kv, env).await?;
    if let Some(password) = root_password {
        node.set_first_root_password(password).await?;
    }
    Ok(node)
}

fn announce_sql(command: &str, listeners: &ClientListeners, monitor: &Monitor) {
    let addrs =
        [("mysql", listeners.mysql.addr), ("grpc", listeners.grpc.addr), ("http", monitor.addr)];
    Announcement::new(command, &addrs).print();
}

async fn serve_clients(
    frontend: Arc<Frontend>,
    listeners: ClientListeners,
    monitor: &Monitor,
    stop: &CancellationToken,
) -> Result<()> {
    let mut serving =
        tokio::spawn(frontend.clone().serve(listeners.mysql.socket, listeners.grpc.socket));
    monitor.watch(&frontend);
    monitor.set_ready(true);
    if let Some(ended) = stop.run_until_cancelled(&mut serving).await {
        return Ok(ended??);
    }
    monitor.set_ready(false);
    if tokio::time::timeout(DRAIN_TIMEOUT, frontend.drain()).await.is_err() {
        tracing::warn!("closing {} unfinished sessions", frontend.statistics().open_connections);
    }
    drop(tokio::time::timeout(LINGER_TIMEOUT, serving).await);
    Ok(())
}

/// Serves an internal port until `stop`, and on while `stopped` winds the role down.
async fn serve_nodes(
    listener: Listener,
    security: &Security,
    services: Services,
    monitor: &Monitor,
    stop: &CancellationToken,
    failed: impl Future<Output = Fatal>,
    stopped: impl Future<Output = ()>,
) -> Result<()> {
    let serving = tokio::spawn(services.serve(listener.socket, security.clone()));
    monitor.set_ready(true);
    tokio::select! {
        cause = failed => return Err(stopped_by(cause)),
        ended = serving => ended??,
        () = stop.cancelled() => {}
    }
    monitor.set_ready(false);
    stopped.await;
    Ok(())
}

fn stopped_by(cause: Fatal) -> anyhow::Error {
    anyhow!("stopping, because {cause}")
}
