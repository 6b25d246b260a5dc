//! Prints what the leading coordinator knows of the cluster.

use std::io::{self, Write};

use anyhow::{Result, ensure};
use clap::Args;
use copra_proto::placement::{ClusterStatus, DescribeCluster, Health, NodeSummary};
use indicatif::HumanBytes;

use super::ClusterArgs;
use crate::shell::table::{Heading, Table};

#[derive(Args)]
pub struct StatusArgs {
    /// Exit with an error unless every region has all its replicas
    #[arg(long)]
    check: bool,
    #[command(flatten)]
    cluster: ClusterArgs,
}

pub async fn run(StatusArgs { check, cluster }: StatusArgs) -> Result<()> {
    let status = cluster.connect().await?.call(DescribeCluster {}).await?;
    print(&status, &mut io::stdout().lock())?;
    ensure!(!check || status.regions > 0, "the cluster is waiting for its KV nodes");
    ensure!(!check || status.under_replicated == 0, "some regions lack replicas");
    Ok(())
}

fn print(status: &ClusterStatus, out: &mut impl Write) -> io::Result<()> {
    let coordinators = status.coordinators.iter().map(|node| {
        let role = if node.id == status.leader { "leader" } else { "follower" };
        vec![node.addr.clone(), role.to_owned()]
    });
    table(&["coordinator", "role"], 0, coordinators).write(out)?;

    let nodes = status.nodes.iter().map(|summary| {
        let NodeSummary { node, zone, replicas, leaders, size_bytes, free_bytes, .. } = summary;
        let figures = [replicas, leaders].map(u64::to_string);
        let sizes = [size_bytes, free_bytes].map(|bytes| HumanBytes(*bytes).to_string());
        let names = [node.id.to_string(), node.addr.clone(), zone.clone(), state(summary)];
        [&names[..], &figures, &sizes].concat()
    });
    let names = ["KV node", "address", "zone", "state", "replicas", "leaders", "data", "free"];
    table(&names, 4, nodes).write(out)?;

    let ClusterStatus { regions, replicas, under_replicated, moving, .. } = status;
    writeln!(
        out,
        "{regions} regions of {replicas} replicas: {under_replicated} under-replicated, {moving} moving"
    )?;
    if *under_replicated > 0 {
        let regions = status.shortfalls.iter().map(|shortfall| {
            let nodes: Vec<_> =
                shortfall.region.voters().map(|peer| peer.node.to_string()).collect();
            vec![
                shortfall.region.id.to_string(),
                nodes.join(", "),
                shortfall.sound_voters.to_string(),
            ]
        });
        table(&["region", "on nodes", "sound replicas"], 1, regions).write(out)?;
    }
    Ok(())
}

pub fn health_name(health: Health) -> &'static str {
    match health {
        Health::Up => "up",
        Health::DiskFull => "disk full",
        Health::Stopping => "stopping",
        Health::Down => "down",
        Health::Lost => "lost",
    }
}

fn state(node: &NodeSummary) -> String {
    let health = health_name(node.health());
    match (node.draining, node.replicas) {
        (false, _) => health.to_owned(),
        (true, 0) => format!("{health}, drained"),
        (true, _) => format!("{health}, draining"),
    }
}

/// The last `figures` columns are aligned on the right.
fn table(names: &[&str], figures: usize, rows: impl Iterator<Item = Vec<String>>) -> Table {
    let heading = |(index, name): (usize, &&str)| Heading {
        name: (*name).to_owned(),
        numeric: index + figures >= names.len(),
    };
    Table { headings: names.iter().enumerate().map(heading).collect(), rows: rows.collect() }
}
