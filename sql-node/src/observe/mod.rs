//! What a SQL node remembers of the statements that it has run: counts and times for the metrics,
//! a summary for each digest, and the latest slow ones. All of it is bounded and in memory.

mod kind;
mod slow;
mod summaries;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use copra_proto::latency::{Latencies, LatencyRecorder};
use parking_lot::Mutex;

pub(crate) use self::kind::StatementKind;
use self::slow::SlowLog;
pub use self::slow::{PlanNode, SlowQuery};
pub use self::summaries::StatementSummary;
use self::summaries::Summaries;
pub(crate) use self::summaries::{Execution, digest_id};

#[derive(Default)]
pub struct Observer {
    kinds: [KindCounters; StatementKind::ALL.len()],
    errors: Mutex<BTreeMap<u16, u64>>,
    pub(crate) transactions: Counter,
    pub(crate) commits: Counter,
    pub(crate) retries: Counter,
    pub(crate) slow: SlowLog,
    pub(crate) summaries: Summaries,
}

#[derive(Default)]
struct KindCounters {
    latency: LatencyRecorder,
    errors: Counter,
}

#[derive(Default)]
pub(crate) struct Counter(AtomicU64);

/// Counts since the node started.
#[derive(Clone, Debug)]
pub struct Totals {
    pub kinds: Vec<KindTotals>,
    /// By MySQL's error number.
    pub errors: BTreeMap<u16, u64>,
    pub slow: u64,
    /// Those begun, including the one around each write outside a transaction.
    pub transactions: u64,
    pub commits: u64,
    /// Statements that the node started again by itself, unseen by the client.
    pub retries: u64,
}

#[derive(Clone, Debug)]
pub struct KindTotals {
    pub kind: &'static str,
    pub errors: u64,
    /// Of every statement of the kind, failed or not.
    pub latency: Latencies,
}

impl Observer {
    pub fn totals(&self) -> Totals {
        let of_kind = |kind: StatementKind| {
            let KindCounters { latency, errors } = &self.kinds[kind as usize];
            KindTotals { kind: kind.name(), errors: errors.get(), latency: latency.read() }
        };
        Totals {
            kinds: StatementKind::ALL.map(of_kind).into(),
            errors: self.errors.lock().clone(),
            slow: self.slow.count(),
            transactions: self.transactions.get(),
            commits: self.commits.get(),
            retries: self.retries.get(),
        }
    }

    /// Those of every user, newest first.
    pub fn slow_queries(&self) -> Vec<Arc<SlowQuery>> {
        self.slow.newest_first()
    }

    /// Those of every user, with the most time first.
    pub fn summaries(&self) -> Vec<StatementSummary> {
        self.summaries.by_time()
    }

    pub(crate) fn count(&self, kind: StatementKind, time: Duration, error: Option<u16>) {
        let counters = &self.kinds[kind as usize];
        counters.latency.record(time);
        if let Some(number) = error {
            counters.errors.add();
            *self.errors.lock().entry(number).or_default() += 1;
        }
    }
}

impl Totals {
    /// Of all kinds together.
    pub fn latency(&self) -> Latencies {
        self.kinds.iter().map(|kind| kind.latency).sum()
    }
}

impl Counter {
    pub fn add(&self) {
        self.0.fetch_add(1, Ordering::Relaxed);
    }

    fn get(&self) -> u64 {
        self.0.load(Ordering::Relaxed)
    }
}
