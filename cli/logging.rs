//! The log, on standard error.

use std::backtrace::{Backtrace, BacktraceStatus};
use std::io;

use clap::ValueEnum;
use tracing_subscriber::EnvFilter;

pub const FILTER_VARIABLE: &str = "COPRA_LOG";
pub const DEFAULT_FILTER: &str = "warn,copra=info";

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, ValueEnum)]
pub enum LogFormat {
    /// A line for each event
    #[default]
    Text,
    /// An object on each line
    Json,
}

pub fn start(format: LogFormat, default_filter: &str) {
    let filter = EnvFilter::try_from_env(FILTER_VARIABLE).unwrap_or_else(|_| default_filter.into());
    let log = tracing_subscriber::fmt()
        .with_env_filter(filter)
        .with_writer(io::stderr)
        .log_internal_errors(false);
    match format {
        LogFormat::Text => log.init(),
        LogFormat::Json => {
            log.json().flatten_event(true).init();
            // The usual report of a panic would be lines that no collector can parse.
            std::panic::set_hook(Box::new(|panic| {
                let trace = Backtrace::capture();
                let trace =
                    (trace.status() == BacktraceStatus::Captured).then(|| trace.to_string());
                tracing::error!(backtrace = trace.as_deref(), "{panic}");
            }));
        }
    }
}
