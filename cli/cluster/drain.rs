//! Empties a KV node. The coordinator does the work, so it goes on if this command ends.

use std::time::Duration;

use anyhow::{Context, Result};
use clap::Args;
use copra_proto::placement::{DescribeCluster, Drain, NodeSummary};
use indicatif::ProgressBar;

use super::ClusterArgs;

const POLL_INTERVAL: Duration = Duration::from_millis(250);

#[derive(Args)]
pub struct DrainArgs {
    /// The node's id or address, as `copra cluster status` shows them
    node: String,
    /// Let the node hold replicas again
    #[arg(long)]
    cancel: bool,
    #[command(flatten)]
    cluster: ClusterArgs,
}

pub async fn run(DrainArgs { node: name, cancel, cluster }: DrainArgs) -> Result<()> {
    let coordinator = cluster.connect().await?;
    let nodes = async || coordinator.call(DescribeCluster {}).await.map(|status| status.nodes);
    let is_named =
        |summary: &NodeSummary| summary.node.addr == name || summary.node.id.to_string() == name;
    // Of two nodes at one address, the older was wiped.
    let found = nodes().await?.into_iter().rfind(is_named);
    let found = found.with_context(|| format!("no KV node has the id or address {name}"))?;
    let node = found.node.id;
    coordinator.call(Drain { node, cancel }).await?;
    if cancel {
        println!("KV node {node} takes replicas again.");
        return Ok(());
    }
    let bar = ProgressBar::new(found.replicas);
    while let Some(left) = nodes().await?.iter().find(|summary| summary.node.id == node) {
        anyhow::ensure!(left.draining, "the drain was cancelled");
        if left.replicas == 0 {
            break;
        }
        bar.set_position(found.replicas.saturating_sub(left.replicas));
        tokio::time::sleep(POLL_INTERVAL).await;
    }
    bar.finish_and_clear();
    println!("KV node {node} is empty, and can be stopped.");
    Ok(())
}
