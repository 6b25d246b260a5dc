//! When a store wants a flush, and the rewrites of its runs that can be asked for. Planning reads
//! nothing. Once a rewrite is installed, the store answers only for its safe point and later.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use copra_proto::ids::Timestamp;
use copra_proto::metadata::KeyRange;

use super::page::Summary;
use super::part::Part;
use super::policy::{self, Compaction, Vacuum};
use super::rewrite::{Horizon, Purpose, Rewrite};
use super::store::RegionStore;
use super::view::View;

/// A read folds this much of one key's operands in about a millisecond.
const MAX_CHAIN_BYTES: u64 = if cfg!(test) { 4 << 10 } else { 512 << 10 };
/// Reads that have folded so many rows have done more work than a flush would be.
const MAX_ROWS_FOLDED: u64 = if cfg!(test) { 256 } else { 64 << 10 };
/// So many deletes in the row store cost a scan some milliseconds.
const MAX_DELETES: u64 = if cfg!(test) { 256 } else { 64 << 10 };

impl RegionStore {
    /// Whether a flush now would speed reads up, or let compaction remove dead versions.
    pub fn wants_flush(&self, safe_point: Timestamp) -> bool {
        let (view, recent, _) = self.survey();
        let layers = &view.layers;
        let chunks =
            layers.row_store().map(|chunk| chunk.summary).fold(Summary::EMPTY, Summary::plus);
        let has_operands = chunks.operand_bytes + recent.deepest_chain > 0;
        let deepest_chain = layers.row_store().map(|chunk| chunk.deepest_chain()).sum::<u64>();
        let newest = chunks.max_ts.max(recent.max_ts);
        (Timestamp::ZERO < newest && newest <= safe_point)
            || chunks.deletes >= MAX_DELETES
            || deepest_chain + recent.deepest_chain >= MAX_CHAIN_BYTES
            || (has_operands && layers.rows_folded.load(Ordering::Relaxed) >= MAX_ROWS_FOLDED)
    }

    /// How many runs wait to be merged into one, or zero if that is only a few.
    pub fn compaction_backlog(&self) -> usize {
        let view = self.view();
        policy::backlog(&view.layers.runs, view.bounds()).len()
    }

    /// The compaction that is due, if any.
    pub fn plan_compaction(&self, safe_point: Timestamp, how: Compaction) -> Option<Rewrite> {
        if how == Compaction::Full {
            let full = Vacuum::Full { max_run_bytes: None };
            return self.plan_vacuum(safe_point, &KeyRange::all(), full);
        }
        let (view, horizon) = self.horizon(safe_point);
        let inputs = policy::choose(&view.layers.runs, view.bounds(), horizon);
        (!inputs.is_empty()).then(|| Rewrite::new(view, inputs, horizon, Purpose::Upkeep))
    }

    /// Removes what nobody can see from the tables and indexes that `range` meets. Flush first.
    pub fn plan_vacuum(
        &self,
        safe_point: Timestamp,
        range: &KeyRange,
        how: Vacuum,
    ) -> Option<Rewrite> {
        let (view, horizon) = self.horizon(safe_point);
        let runs = runs_where(&view, |run| run.keyspace().range().overlaps(range));
        let inputs = policy::to_vacuum(&runs, horizon.safe_point, how);
        let vacuum =
            (!inputs.is_empty()).then(|| Rewrite::new(view, inputs, horizon, Purpose::Vacuum))?;
        Some(match how {
            Vacuum::Plain => vacuum,
            Vacuum::Full { max_run_bytes } => vacuum.with_max_run_bytes(max_run_bytes),
        })
    }

    /// Gives up the runs of the tables and indexes whose share of the region `range` covers. Writes
    /// nothing. Flush first.
    pub fn plan_drop(&self, range: &KeyRange) -> Option<Rewrite> {
        let view = self.view();
        let inputs = runs_where(&view, |run| {
            run.keyspace().range().intersect(view.bounds()).is_some_and(|ours| range.covers(&ours))
        });
        let nothing = Purpose::KeepUntil(Timestamp::ZERO);
        (!inputs.is_empty()).then(|| Rewrite::new(view, inputs, Horizon::default(), nothing))
    }

    /// Takes a large transaction's side store back to its step `keep`. Flush first. Only runs that
    /// are partly kept are rewritten.
    pub fn plan_undo(&self, keep: Timestamp) -> Rewrite {
        let view = self.view();
        let inputs = runs_where(&view, |run| {
            run.summary.max_ts > keep || run.summary.hidden_from > Some(keep)
        });
        Rewrite::new(view, inputs, Horizon::default(), Purpose::KeepUntil(keep))
    }

    /// A rewrite of runs stays below the row store, which a restart may apply again beneath them.
    fn horizon(&self, safe_point: Timestamp) -> (View, Horizon) {
        let (view, recent, settled) = self.survey();
        let chunks = view.layers.row_store().map(|chunk| chunk.summary.min_ts);
        let flushed = Timestamp(chunks.fold(recent.min_ts, Ord::min).0.saturating_sub(1));
        (view, Horizon { safe_point: safe_point.min(flushed), settled: settled.min(flushed) })
    }
}

fn runs_where(view: &View, test: impl Fn(&Part) -> bool) -> Vec<Arc<Part>> {
    view.layers.runs.iter().filter(|run| test(run)).cloned().collect()
}
