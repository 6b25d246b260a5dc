//! SHOW STATUS. The counts are those of one SQL node.

use crate::session::context::StatementContext;
use crate::session::process::COUNTERS;
use crate::session::rowset::{Rowset, row};

pub fn rows(global: bool, context: &StatementContext) -> Rowset {
    let totals = context.node.connections().totals();
    let counts = if global { totals.statements } else { context.process.counts() };
    let numbers = [
        ("Connections", totals.logins),
        ("Max_used_connections", totals.most_open),
        ("Queries", totals.statements[0]),
        ("Threads_connected", totals.open),
        ("Threads_running", totals.running),
        ("Uptime", context.node.uptime().as_secs()),
    ];
    let numbers = numbers.into_iter().chain(COUNTERS.into_iter().zip(counts));
    let mut all: Vec<_> = numbers.map(|(name, number)| (name, number.to_string())).collect();
    let tls = context.tls.filter(|_| !global).cloned().unwrap_or_default();
    all.extend([("Ssl_cipher", tls.cipher), ("Ssl_version", tls.version)]);
    all.sort();
    Rowset::new("Variable_name,Value", all.into_iter().map(|(name, value)| row![name, value]))
}
