//! Checks a backup, and then streams it to a SQL node, which loads all of it or nothing.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result};
use clap::Args;
use copra_proto::sql::backup_part::Part;
use copra_proto::sql::{BackupEnd, BackupPairs, BackupPart, BackupStart, Restored};
use tokio::sync::mpsc;
use tokio::task::spawn_blocking;
use tokio_stream::wrappers::ReceiverStream;

use super::backup::directory::Reader;
use super::backup::{progress_bar, refusal, unanswered};
use crate::client::ClientArgs;

#[derive(Args)]
pub struct RestoreArgs {
    /// The directory that `copra cluster backup` wrote
    #[arg(long, value_name = "DIR")]
    from: PathBuf,
    /// Only check the backup's files. This needs no cluster
    #[arg(long)]
    verify_only: bool,
    #[command(flatten)]
    client: ClientArgs,
}

pub async fn run(RestoreArgs { from, verify_only, client }: RestoreArgs) -> Result<()> {
    let reader = Arc::new(Reader::open(&from)?);
    // Asks for the password before the wait.
    let client = if verify_only { None } else { Some(client.connect().await?) };
    let bar = progress_bar("Verifying", reader.manifest.bytes())?;
    reader.verify(|bytes| bar.inc(bytes))?;
    drop(bar);
    let Some(mut client) = client else {
        println!("Verified {}.", reader.manifest);
        return Ok(());
    };

    let (sender, parts) = mpsc::channel(1);
    let source = reader.clone();
    let sending = async { spawn_blocking(move || send(&source, &sender)).await? };
    let answer = async {
        let call = client.restore(ReceiverStream::new(parts)).await;
        let restored = call.map_err(unanswered)?.into_inner().message().await.map_err(refusal)?;
        restored.context("the node did not say whether the restore took effect")
    };
    let (Restored { tables, accounts }, ()) = tokio::try_join!(answer, sending)?;
    println!("Restored {}: {tables} tables, {accounts} accounts.", reader.manifest);
    Ok(())
}

/// Stops early if the node does, which then says why.
fn send(reader: &Reader, sender: &mpsc::Sender<BackupPart>) -> Result<()> {
    let (format, pairs) = (reader.manifest.format, reader.manifest.pairs);
    let send = |part| sender.blocking_send(BackupPart { part: Some(part) }).is_ok();
    let bar = progress_bar("Restoring", pairs)?;
    send(Part::Start(BackupStart { format, ..BackupStart::default() }));
    reader.read(|pairs| {
        bar.inc(pairs.len() as u64);
        send(Part::Pairs(BackupPairs { pairs }))
    })?;
    send(Part::End(BackupEnd { pairs }));
    Ok(())
}
