//! The command line. The comments here are the text of `--help`.

use std::path::PathBuf;

use clap::{Args, Parser, Subcommand};

use crate::certs::CertsArgs;
use crate::cluster::ClusterCommand;
use crate::import::ImportArgs;
use crate::logging::LogFormat;
use crate::security::{RootPasswordArgs, SecurityArgs};
use crate::shell::ShellArgs;

pub const MYSQL_ADDR: &str = "127.0.0.1:4000";
pub const GRPC_ADDR: &str = "127.0.0.1:4001";
const COORDINATOR_ADDR: &str = "127.0.0.1:4100";
const KV_NODE_ADDR: &str = "127.0.0.1:4200";
/// The system picks a free port.
pub const ANY_PORT: &str = "127.0.0.1:0";

/// A MySQL-compatible distributed SQL database with column-speed scans.
#[derive(Parser)]
#[command(name = "copra", version)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
    /// How the log on standard error is written
    #[arg(
        long,
        global = true,
        env = "COPRA_LOG_FORMAT",
        value_name = "FORMAT",
        value_enum,
        default_value_t
    )]
    pub log_format: LogFormat,
    /// Stop when standard input closes, so that a parent's death ends this process too.
    #[arg(long, global = true, hide = true)]
    pub exit_with_stdin: bool,
}

#[derive(Subcommand)]
pub enum Command {
    /// Start a playground, load the paging example, show its plans and timings, open the shell
    Demo(DemoArgs),
    /// Run every role in one process, with one durable replica
    Serve(ServeArgs),
    /// Run a cluster on this machine, a process for each role
    Playground(PlaygroundArgs),
    /// Run one coordinator
    Coordinator(CoordinatorArgs),
    /// Run one KV node
    KvNode(KvNodeArgs),
    /// Run one SQL node
    SqlNode(SqlNodeArgs),
    /// Show or change a running cluster
    #[command(subcommand)]
    Cluster(ClusterCommand),
    /// Make a cluster's certificates, for --certs-dir
    Certs(CertsArgs),
    /// Open a SQL shell, or run a script from standard input
    Sql(ShellArgs),
    /// Load a CSV, TSV or Parquet file into a table: all of it, or nothing
    Import(ImportArgs),
}

#[derive(Args)]
pub struct DemoArgs {
    /// Rows to load
    #[arg(long, default_value_t = 1_998_985, value_parser = clap::value_parser!(u32).range(1..=100_000_000))]
    pub rows: u32,
    /// Where MySQL clients connect [default: 127.0.0.1:4000, or a free port if that is taken]
    #[arg(long, env = "COPRA_MYSQL_ADDR", value_name = "ADDR", value_parser = host_port)]
    pub mysql_addr: Option<String>,
    /// Where gRPC clients connect [default: 127.0.0.1:4001, or a free port if that is taken]
    #[arg(long, env = "COPRA_GRPC_ADDR", value_name = "ADDR", value_parser = host_port)]
    pub grpc_addr: Option<String>,
    #[command(flatten)]
    pub security: SecurityArgs,
}

#[derive(Args)]
pub struct ServeArgs {
    /// Where the data is kept
    #[arg(long, env = "COPRA_DATA_DIR", value_name = "DIR", default_value = "copra-data")]
    pub data_dir: PathBuf,
    #[command(flatten)]
    pub clients: ClientPorts,
    #[command(flatten)]
    pub http: HttpPort,
    #[command(flatten)]
    pub storage: StorageArgs,
    #[command(flatten)]
    pub security: SecurityArgs,
    #[command(flatten)]
    pub root_password: RootPasswordArgs,
}

#[derive(Args)]
pub struct PlaygroundArgs {
    /// KV nodes to start; each region has a replica on up to three
    #[arg(long, env = "COPRA_KV_NODES", value_name = "N", default_value_t = 3, value_parser = clap::value_parser!(u32).range(1..=32))]
    pub kv_nodes: u32,
    #[arg(from_global)]
    pub log_format: LogFormat,
    /// Keep the data and logs here [default: a temporary directory, removed on exit]
    #[arg(long, env = "COPRA_DATA_DIR", value_name = "DIR")]
    pub data_dir: Option<PathBuf>,
    #[command(flatten)]
    pub clients: ClientPorts,
    #[command(flatten)]
    pub http: HttpPort,
    #[command(flatten)]
    pub storage: StorageArgs,
    #[command(flatten)]
    pub security: SecurityArgs,
    #[command(flatten)]
    pub root_password: RootPasswordArgs,
}

#[derive(Args)]
pub struct CoordinatorArgs {
    /// Where the data is kept
    #[arg(
        long,
        env = "COPRA_DATA_DIR",
        value_name = "DIR",
        default_value = "copra-data/coordinator"
    )]
    pub data_dir: PathBuf,
    /// Where other nodes connect
    #[arg(long, env = "COPRA_ADDR", default_value = COORDINATOR_ADDR, value_parser = host_port)]
    pub addr: String,
    #[command(flatten)]
    pub advertise: Advertise,
    /// The advertised address of every coordinator, this one included [default: this one alone]
    #[arg(long, env = "COPRA_PEERS", value_name = "ADDR,..", value_delimiter = ',', value_parser = host_port)]
    pub peers: Vec<String>,
    /// Join the running cluster of the coordinator at this address
    #[arg(long, env = "COPRA_JOIN", value_name = "ADDR", value_parser = host_port, conflicts_with = "peers")]
    pub join: Option<String>,
    /// Copies of each region. A new cluster waits for this many KV nodes
    #[arg(long, env = "COPRA_REPLICAS", value_name = "N", default_value_t = 3, value_parser = clap::value_parser!(u32).range(1..=7))]
    pub replicas: u32,
    /// Seconds that a KV node may be silent before its replicas are made again elsewhere
    #[arg(long, env = "COPRA_REPLACE_AFTER", value_name = "SECONDS", default_value_t = 300)]
    pub replace_after: u32,
    #[command(flatten)]
    pub http: HttpPort,
    #[command(flatten)]
    pub security: SecurityArgs,
}

#[derive(Args)]
pub struct KvNodeArgs {
    /// Where the data is kept
    #[arg(long, env = "COPRA_DATA_DIR", value_name = "DIR", default_value = "copra-data/kv-node")]
    pub data_dir: PathBuf,
    /// Where other nodes connect
    #[arg(long, env = "COPRA_ADDR", default_value = KV_NODE_ADDR, value_parser = host_port)]
    pub addr: String,
    #[command(flatten)]
    pub advertise: Advertise,
    /// A name shared by nodes that can fail together. A region's replicas go to different zones
    #[arg(long, env = "COPRA_ZONE", value_name = "NAME")]
    pub zone: Option<String>,
    #[command(flatten)]
    pub coordinators: Coordinators,
    #[command(flatten)]
    pub http: HttpPort,
    #[command(flatten)]
    pub storage: StorageArgs,
    #[command(flatten)]
    pub security: SecurityArgs,
}

#[derive(Args)]
pub struct SqlNodeArgs {
    #[command(flatten)]
    pub coordinators: Coordinators,
    #[command(flatten)]
    pub clients: ClientPorts,
    #[command(flatten)]
    pub http: HttpPort,
    #[command(flatten)]
    pub security: SecurityArgs,
    #[command(flatten)]
    pub root_password: RootPasswordArgs,
}

#[derive(Args)]
pub struct ClientPorts {
    /// Where MySQL clients connect
    #[arg(long, env = "COPRA_MYSQL_ADDR", value_name = "ADDR", default_value = MYSQL_ADDR, value_parser = host_port)]
    pub mysql_addr: String,
    /// Where gRPC clients and `copra sql` connect
    #[arg(long, env = "COPRA_GRPC_ADDR", value_name = "ADDR", default_value = GRPC_ADDR, value_parser = host_port)]
    pub grpc_addr: String,
    /// Client sessions allowed at once, over both protocols
    #[arg(long, env = "COPRA_MAX_CONNECTIONS", value_name = "N", default_value_t = DEFAULT_MAX_CONNECTIONS, value_parser = clap::value_parser!(u32).range(1..=1_000_000))]
    pub max_connections: u32,
}

pub const DEFAULT_MAX_CONNECTIONS: u32 = 4096;

#[derive(Args)]
pub struct HttpPort {
    /// Where the probes, /metrics and a SQL node's dashboard are served; port 0 takes any free port
    #[arg(long, env = "COPRA_HTTP_ADDR", value_name = "ADDR", default_value = ANY_PORT, value_parser = host_port)]
    pub http_addr: String,
}

#[derive(Args)]
pub struct Advertise {
    /// The address that other nodes use for this one [default: --addr]
    #[arg(long, env = "COPRA_ADVERTISE_ADDR", value_name = "ADDR", value_parser = host_port)]
    pub advertise_addr: Option<String>,
}

#[derive(Args)]
pub struct Coordinators {
    /// The coordinators' addresses
    #[arg(long = "coordinator", env = "COPRA_COORDINATOR", value_name = "ADDR,..", value_delimiter = ',', default_value = COORDINATOR_ADDR, value_parser = host_port)]
    pub addrs: Vec<String>,
}

#[derive(Args, Default)]
pub struct StorageArgs {
    /// A region splits when it outgrows this [default: 64MiB]
    #[arg(long, env = "COPRA_REGION_SIZE", value_name = "SIZE", value_parser = byte_size)]
    pub region_size: Option<u64>,
    /// Memory for recent writes on each KV node, past which they are flushed [default: 256MiB]
    #[arg(long, env = "COPRA_ROW_STORE_BUDGET", value_name = "SIZE", value_parser = byte_size)]
    pub row_store_budget: Option<u64>,
    /// Memory for decoded pages on each KV node [default: 384MiB]
    #[arg(long, env = "COPRA_CACHE_SIZE", value_name = "SIZE", value_parser = byte_size)]
    pub cache_size: Option<u64>,
    /// Writes are refused while less than this is free on a KV node's disk [default: 512MiB]
    #[arg(long, env = "COPRA_DISK_RESERVE", value_name = "SIZE", value_parser = byte_size)]
    pub disk_reserve: Option<u64>,
}

pub fn host_port(text: &str) -> Result<String, String> {
    match text.trim().rsplit_once(':') {
        Some((host, port))
            if !host.is_empty() && !host.contains('/') && port.parse::<u16>().is_ok() =>
        {
            Ok(text.trim().to_owned())
        }
        _ => Err("expected HOST:PORT, such as 127.0.0.1:4000".to_owned()),
    }
}

fn byte_size(text: &str) -> Result<u64, String> {
    let digits = text.trim_end_matches(|c: char| c.is_ascii_alphabetic());
    let unit = match text[digits.len()..].to_ascii_lowercase().as_str() {
        "" | "b" => Some(1),
        "k" | "kib" => Some(1 << 10),
        "m" | "mib" => Some(1 << 20),
        "g" | "gib" => Some(1 << 30),
        _ => None,
    };
    let bytes =
        digits.trim().parse::<u64>().ok().zip(unit).and_then(|(n, unit)| n.checked_mul(unit));
    bytes.filter(|&bytes| bytes >= 1 << 10).ok_or("expected 1KiB or more, such as 64MiB".to_owned())
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    use super::*;

    #[test]
    fn the_definition_is_consistent() {
        Cli::command().debug_assert();
    }

    #[test]
    fn sizes_take_binary_units() {
        assert_eq!(byte_size("4096"), Ok(4096));
        assert_eq!(byte_size("64KiB"), Ok(64 << 10));
        assert_eq!(byte_size("2 g"), Ok(2 << 30));
        for bad in ["", "0", "MiB", "-1MiB", "1.5GiB", "1XB", "99999999999999GiB"] {
            assert!(byte_size(bad).is_err(), "{bad}");
        }
    }

    #[test]
    fn addresses_need_a_host_and_a_port() {
        for good in ["127.0.0.1:0", "[::1]:4000", "kv-1.copra:4200"] {
            assert_eq!(host_port(good).as_deref(), Ok(good));
        }
        for bad in ["4000", ":4000", "host", "host:70000", "http://host:4000"] {
            assert!(host_port(bad).is_err(), "{bad}");
        }
    }
}
