//! Writes the backup that a SQL node streams to a directory.

pub mod directory;

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Error, Result, anyhow, bail};
use clap::Args;
use copra_proto::sql::BackupRequest;
use copra_proto::sql::backup_part::Part;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use tonic::Status;

use self::directory::Writer;
use crate::client::ClientArgs;

#[derive(Args)]
pub struct BackupArgs {
    /// A new or empty directory on this machine
    #[arg(long, value_name = "DIR")]
    to: PathBuf,
    #[command(flatten)]
    client: ClientArgs,
}

pub async fn run(BackupArgs { to, client }: BackupArgs) -> Result<()> {
    let call = client.connect().await?.backup(BackupRequest {}).await;
    let mut parts = call.map_err(unanswered)?.into_inner();
    let mut next =
        async || anyhow::Ok(parts.message().await.map_err(refusal)?.and_then(|m| m.part));
    let Some(Part::Start(start)) = next().await? else { bail!("the node sent no backup") };
    let mut writer = Writer::create(&to, &start)?;
    let bar = progress_bar("Backing up", start.estimated_pairs)?;
    let written = async {
        loop {
            match next().await? {
                Some(Part::Pairs(part)) => {
                    writer.write(&part.pairs)?;
                    bar.inc(part.pairs.len() as u64);
                }
                Some(Part::End(end)) => return writer.finish(end.pairs),
                _ => bail!("the node stopped sending"),
            }
        }
    };
    let manifest =
        written.await.with_context(|| format!("the backup in {} is unfinished", to.display()))?;
    drop(bar);
    println!("Wrote {manifest} to {}.", to.display());
    Ok(())
}

pub(super) fn progress_bar(activity: &'static str, length: u64) -> Result<ProgressBar> {
    let style = ProgressStyle::with_template("{msg} [{wide_bar}] {percent}% {elapsed}")?;
    let bar = ProgressBar::new(length)
        .with_style(style.progress_chars("=> "))
        .with_finish(ProgressFinish::AndClear)
        .with_message(activity);
    bar.enable_steady_tick(Duration::from_millis(200));
    Ok(bar)
}

/// For the start of a call. Another kind of port refuses with no message, or breaks the protocol.
pub(super) fn unanswered(status: Status) -> Error {
    const HINT: &str = "no SQL node answered; --addr must be the gRPC address of one";
    match status.message() {
        "" => anyhow!(HINT),
        cause if std::error::Error::source(&status).is_some() => anyhow!("{HINT} ({cause})"),
        _ => refusal(status),
    }
}

pub(super) fn refusal(status: Status) -> Error {
    anyhow!("{}", status.message())
}
