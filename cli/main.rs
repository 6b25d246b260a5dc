//! The `copra` binary: every server, the playground, the demo and the shell.

mod announcement;
mod args;
mod certs;
mod client;
mod cluster;
mod dashboard;
mod demo;
mod http;
mod import;
mod listeners;
mod logging;
mod memory;
mod metrics;
mod playground;
mod roles;
mod security;
mod server;
mod shell;

use std::io;
use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

use crate::args::{Cli, Command};
use crate::logging::LogFormat;

fn main() -> ExitCode {
    let cli = Cli::parse();
    // The demo's output is a story, which its own progress notes would interrupt.
    let default_filter =
        if matches!(cli.command, Command::Demo(_)) { "warn" } else { logging::DEFAULT_FILTER };
    let log_format = cli.log_format;
    logging::start(log_format, default_filter);

    let runtime = tokio::runtime::Builder::new_multi_thread()
        .thread_stack_size(copra_sql_node::STACK_BYTES)
        .on_thread_park(memory::collect_now_and_then)
        .enable_all()
        .build();
    let result = runtime.map_err(anyhow::Error::from).and_then(|runtime| {
        let result = runtime.block_on(run(cli));
        // A thread may still be reading the terminal.
        runtime.shutdown_background();
        result
    });
    match result {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            let reader_left = error
                .downcast_ref()
                .is_some_and(|e: &io::Error| e.kind() == io::ErrorKind::BrokenPipe);
            match log_format {
                _ if reader_left => {}
                LogFormat::Text => {
                    eprintln!("copra: {}", shell::harmless_lines(&format!("{error:#}")))
                }
                LogFormat::Json => tracing::error!("{error:#}"),
            }
            ExitCode::FAILURE
        }
    }
}

async fn run(cli: Cli) -> Result<()> {
    let stop =
        || stop_requested(&[SignalKind::terminate(), SignalKind::interrupt()], cli.exit_with_stdin);
    match cli.command {
        Command::Serve(args) => server::serve(args, stop()?).await,
        Command::Coordinator(args) => server::coordinator(args, stop()?).await,
        Command::KvNode(args) => server::kv_node(args, stop()?).await,
        Command::SqlNode(args) => server::sql_node(args, stop()?).await,
        Command::Playground(args) => playground::run(args, stop()?).await,
        // In the demo's shell, Ctrl-C cancels a statement.
        Command::Demo(args) => {
            demo::run(
                args,
                stop_requested(&[SignalKind::terminate(), SignalKind::hangup()], false)?,
            )
            .await
        }
        Command::Cluster(command) => cluster::run(command).await,
        Command::Certs(args) => certs::run(args),
        Command::Sql(args) => shell::run(args).await,
        Command::Import(args) => import::run(args).await,
    }
}

/// A token that any of `signals` cancels, and also the end of standard input if `with_stdin`.
fn stop_requested(signals: &[SignalKind], with_stdin: bool) -> Result<CancellationToken> {
    let token = CancellationToken::new();
    for &kind in signals {
        let (mut signal, token) = (signal(kind)?, token.clone());
        tokio::spawn(async move {
            signal.recv().await;
            token.cancel();
        });
    }
    if with_stdin {
        let token = token.clone();
        std::thread::spawn(move || {
            // An error means the same as the end.
            let _ = io::copy(&mut io::stdin(), &mut io::sink());
            token.cancel();
        });
    }
    Ok(token)
}
