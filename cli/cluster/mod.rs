//! `copra cluster`: administration. Placement goes through the coordinators, and backups through a
//! SQL node, which `serve` has too.

mod backup;
mod drain;
mod restore;
mod status;

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use clap::{Args, Subcommand};
use copra_kv_client::CoordinatorClient;
use copra_proto::remote::TcpNetwork;
use tokio::time::timeout;

pub use self::status::health_name;
use crate::args::Coordinators;
use crate::security::SecurityArgs;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Subcommand)]
pub enum ClusterCommand {
    /// Show the nodes, the regions, and any that lack replicas
    Status(status::StatusArgs),
    /// Move every replica off a KV node, and wait until it is empty
    Drain(drain::DrainArgs),
    /// Write one consistent snapshot of all databases and accounts to a directory
    Backup(backup::BackupArgs),
    /// Load a backup into an empty cluster: all of it, or nothing
    Restore(restore::RestoreArgs),
}

/// How to reach a cluster's internal ports.
#[derive(Args)]
struct ClusterArgs {
    #[command(flatten)]
    coordinators: Coordinators,
    #[command(flatten)]
    security: SecurityArgs,
}

impl ClusterArgs {
    async fn connect(&self) -> Result<CoordinatorClient> {
        self.security.load()?;
        let addrs = &self.coordinators.addrs;
        let connect = CoordinatorClient::connect(Arc::new(TcpNetwork::default()), addrs, None);
        let silent = || format!("no coordinator leads at {}", addrs.join(", "));
        Ok(timeout(CONNECT_TIMEOUT, connect).await.ok().with_context(silent)??)
    }
}

pub async fn run(command: ClusterCommand) -> Result<()> {
    match command {
        ClusterCommand::Status(args) => status::run(args).await,
        ClusterCommand::Drain(args) => drain::run(args).await,
        ClusterCommand::Backup(args) => backup::run(args).await,
        ClusterCommand::Restore(args) => restore::run(args).await,
    }
}
