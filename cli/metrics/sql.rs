//! A SQL node's connections, statements and transactions.

use copra_compute::ErrorCode;
use copra_sql_node::protocol::Frontend;
use prometheus_client::metrics::counter::ConstCounter;

use super::{Histogram, Page};

/// Errors that are not the client's doing. Their series start at 0, so that the first one shows as
/// an increase.
const SERVER_FAULTS: [ErrorCode; 3] =
    [ErrorCode::Unavailable, ErrorCode::OutcomeUnknown, ErrorCode::Internal];
const CONFLICTS: [(&str, ErrorCode); 3] = [
    ("deadlock", ErrorCode::LockDeadlock),
    ("lock_timeout", ErrorCode::LockWaitTimeout),
    ("nowait", ErrorCode::LockNowait),
];

impl Page {
    pub fn add_sql(&mut self, frontend: &Frontend) {
        let clients = frontend.statistics();
        self.gauge("copra_sql_connections", "Open client sessions", clients.open_connections);
        self.gauge("copra_sql_max_connections", "Sessions allowed", clients.max_connections);
        self.counter("copra_sql_requests", "Requests to run SQL", clients.requests);
        let failed = clients.failed_requests;
        self.counter("copra_sql_failed_requests", "Requests that ended in an error", failed);

        let mut totals = frontend.observer().totals();
        let kinds = || totals.kinds.iter();
        self.family(
            "copra_sql_statements",
            "Statements that have ended",
            "kind",
            kinds().map(|of| (of.kind, ConstCounter::new(of.latency.count()))),
        );
        self.family(
            "copra_sql_failed_statements",
            "Statements that ended in an error",
            "kind",
            kinds().map(|of| (of.kind, ConstCounter::new(of.errors))),
        );
        self.family(
            "copra_sql_statement_seconds",
            "Time from a statement's arrival to its last row",
            "kind",
            kinds().map(|of| (of.kind, Histogram(of.latency))),
        );
        self.counter("copra_sql_slow_queries", "Statements in the slow-query log", totals.slow);

        for code in SERVER_FAULTS {
            totals.errors.entry(code.number()).or_default();
        }
        self.family(
            "copra_sql_errors",
            "Failed statements, by error number",
            "code",
            totals.errors.iter().map(|(number, count)| (number, ConstCounter::new(*count))),
        );
        let count = |code: ErrorCode| totals.errors.get(&code.number()).copied().unwrap_or(0);
        self.family(
            "copra_sql_conflicts",
            "Statements that failed because of another transaction",
            "reason",
            CONFLICTS.map(|(reason, code)| (reason, ConstCounter::new(count(code)))),
        );
        self.counter("copra_sql_transactions", "Transactions begun", totals.transactions);
        self.counter("copra_sql_commits", "Transactions committed", totals.commits);
        self.counter("copra_sql_retries", "Statements that the node ran again", totals.retries);
    }
}
