//! The slow-query log: an event for the node's log, and a ring of the latest.

use std::collections::VecDeque;
use std::fmt;
use std::sync::Arc;

use parking_lot::Mutex;
use serde::Serialize;

const MAX_KEPT: usize = 256;

/// A statement that took longer than `long_query_time`. It holds no password.
#[derive(Clone, Debug, Serialize)]
pub struct SlowQuery {
    /// Counts from 1 on each node.
    pub id: u64,
    /// Since the Unix epoch.
    pub started_micros: i64,
    pub micros: u64,
    pub connection_id: u32,
    pub user: String,
    pub host: String,
    pub database: Option<String>,
    pub text: String,
    pub digest: String,
    /// Returned or changed.
    pub rows: u64,
    pub error: Option<u16>,
    pub plan: Option<PlanNode>,
    /// The plan may show a view's definition, which its own user may have no right to see.
    #[serde(skip)]
    pub(crate) may_open_view: bool,
}

/// One operator of a plan, as EXPLAIN describes it, and those that feed it.
#[derive(Clone, Debug, Serialize)]
pub struct PlanNode {
    pub id: String,
    /// `root` or `cop[kv]`.
    pub task: &'static str,
    pub estimated_rows: f64,
    pub object: String,
    pub info: String,
    pub inputs: Vec<PlanNode>,
}

#[derive(Default)]
pub(crate) struct SlowLog(Mutex<VecDeque<Arc<SlowQuery>>>);

impl SlowLog {
    /// Gives the query its id.
    pub fn record(&self, mut query: SlowQuery) {
        tracing::info!(
            target: "copra::slow_query",
            seconds = query.micros as f64 / 1e6,
            rows = query.rows,
            error = query.error,
            connection = query.connection_id,
            user = query.user.as_str(),
            host = query.host.as_str(),
            database = query.database.as_deref(),
            digest = query.digest.as_str(),
            sql = query.text.as_str(),
            plan = query.plan.as_ref().map(PlanNode::to_string).as_deref(),
            "slow query"
        );
        let mut ring = self.0.lock();
        query.id = ring.front().map_or(0, |newest| newest.id) + 1;
        ring.truncate(MAX_KEPT - 1);
        ring.push_front(Arc::new(query));
    }

    pub fn count(&self) -> u64 {
        self.0.lock().front().map_or(0, |newest| newest.id)
    }

    pub fn newest_first(&self) -> Vec<Arc<SlowQuery>> {
        self.0.lock().iter().cloned().collect()
    }
}

impl PlanNode {
    fn draw(&self, branch: &str, indent: &str, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{branch}{}  {}  estRows:{:.2}", self.id, self.task, self.estimated_rows)?;
        for detail in [&self.object, &self.info].into_iter().filter(|text| !text.is_empty()) {
            write!(out, "  {detail}")?;
        }
        for (position, input) in self.inputs.iter().enumerate() {
            let is_last = position + 1 == self.inputs.len();
            let (branch, rail) = if is_last { ("└─", "  ") } else { ("├─", "│ ") };
            input.draw(&format!("\n{indent}{branch}"), &format!("{indent}{rail}"), out)?;
        }
        Ok(())
    }
}

/// A line for each operator.
impl fmt::Display for PlanNode {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        self.draw("", "", out)
    }
}
