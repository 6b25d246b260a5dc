//! What each operator did, for EXPLAIN ANALYZE.

use std::collections::HashMap;
use std::fmt::Write;
use std::sync::Arc;
use std::time::Duration;

use copra_kv_client::CopStats;
use parking_lot::Mutex;

use crate::planner::Execution;

/// The counters of one statement's operators, by plan id. Clones share them.
#[derive(Clone, Default)]
pub struct Statistics(Arc<Mutex<HashMap<usize, Totals>>>);

/// One run of one operator.
#[derive(Default)]
pub(super) struct Counters {
    pub rows: u64,
    /// Includes the time spent waiting for its inputs.
    pub time: Duration,
    pub peak_memory_bytes: Option<u64>,
    pub spilled_bytes: Option<u64>,
    pub cop: Option<CopStats>,
}

/// An operator under an Apply, an IndexJoin or a recursive union runs many times.
#[derive(Default)]
struct Totals {
    runs: u64,
    counters: Counters,
}

impl Statistics {
    pub(super) fn clear(&self) {
        self.0.lock().clear();
    }

    pub(super) fn record(&self, plan_id: usize, run: Counters) {
        let mut operators = self.0.lock();
        let Totals { runs, counters } = operators.entry(plan_id).or_default();
        *runs += 1;
        counters.rows += run.rows;
        counters.time += run.time;
        counters.peak_memory_bytes = counters.peak_memory_bytes.max(run.peak_memory_bytes);
        if let Some(bytes) = run.spilled_bytes {
            *counters.spilled_bytes.get_or_insert(0) += bytes;
        }
        if let Some(run) = run.cop {
            let cop = counters.cop.get_or_insert_default();
            cop.tasks += run.tasks;
            cop.skipped += run.skipped;
            cop.pages += run.pages;
            cop.bytes += run.bytes;
            cop.operators.resize(cop.operators.len().max(run.operators.len()), Default::default());
            for (total, step) in cop.operators.iter_mut().zip(run.operators) {
                total.rows += step.rows;
                total.nanos += step.nanos;
            }
        }
    }

    /// What an operator did, once it has closed. `None` if it never ran.
    pub fn execution(&self, plan_id: usize) -> Option<Execution> {
        let operators = self.0.lock();
        let Totals { runs, counters } = operators.get(&plan_id)?;
        let mut info = format!("time:{:.2?}, loops:{runs}", counters.time);
        if let Some(CopStats { tasks, pages, bytes, .. }) = &counters.cop {
            let _ = write!(info, ", cop tasks:{tasks}, pages:{pages}, bytes received:{bytes}");
        }
        if let Some(cop) = counters.cop.as_ref().filter(|cop| cop.skipped > 0) {
            let _ = write!(info, ", rows skipped:{}", cop.skipped);
        }
        let steps = counters.cop.iter().flat_map(|cop| &cop.operators);
        Some(Execution {
            rows: counters.rows,
            info,
            memory: counters.peak_memory_bytes,
            disk: counters.spilled_bytes,
            cop_rows: steps.map(|step| step.rows).collect(),
        })
    }
}
