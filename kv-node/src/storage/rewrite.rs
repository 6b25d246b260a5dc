//! Flush and compaction: both merge parts into new runs, one keyspace at a time.
//!
//! A keyspace comes out as a current and a history run. The *current* run has the newest put or
//! delete of each key, and any operands above it, so its pages are mostly clean. The *history* run
//! has the superseded and the lock-only versions. Each of its pages records from when nobody sees
//! it, so a fresh read skips it unopened, and it is dropped unread once the safe point has passed.
//!
//! Nobody reads below the safe point, so at or below it compaction drops:
//! - a version that is superseded, by a checkpoint too, or lock-only;
//! - a delete, unless a run outside the compaction may hold an older version of its key.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::sync::Arc;

use copra_proto::ids::Timestamp;

use super::cells::ColumnKey;
use super::checkpoint::checkpoints;
use super::error::Result;
use super::merge::{self, Segment};
use super::output::{Output, Source};
use super::part::{Page, Part, PartId};
use super::run::Advice;
use super::version::{Keyspace, Kind, Version};
use super::view::View;
use super::window::Windows;

/// A vacuum gives this to rows whose timestamps nobody can tell apart any more. A column of equal
/// timestamps takes no space, where those of many small transactions take more than a narrow row.
const LONG_AGO: Version =
    Version { commit_ts: Timestamp(1), start_ts: Timestamp::ZERO, kind: Kind::Put };

/// How far a store's past is final. Both are below every version that is not in its runs or in the
/// rewrite.
#[derive(Clone, Copy, Default)]
pub(super) struct Horizon {
    /// Nobody reads below this.
    pub safe_point: Timestamp,
    /// See [`super::RegionStore::settle`].
    pub settled: Timestamp,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Purpose {
    /// A flush or an automatic compaction.
    Upkeep,
    /// Also does what saves space but does not pay for itself.
    Vacuum,
    /// Forgets the versions after this timestamp, and that they superseded any.
    KeepUntil(Timestamp),
}

/// A flush or compaction that is yet to be written. It pins its inputs.
pub struct Rewrite {
    view: View,
    inputs: Vec<Arc<Part>>,
    /// The other runs of the inputs' keyspaces that reach down to the safe point.
    others: Vec<Arc<Part>>,
    horizon: Horizon,
    purpose: Purpose,
    max_run_bytes: Option<u64>,
}

/// Durable new runs, and the parts that they replace. Dropping it before it is prepared removes
/// the new files.
pub struct RunChange {
    pub(super) added: Vec<Arc<Part>>,
    replaced: Vec<PartId>,
    pub(super) claimed: bool,
}

impl RunChange {
    pub(super) fn replaces(&self, part: &Part) -> bool {
        self.replaced.contains(&part.id)
    }
}

impl Rewrite {
    /// `inputs` are parts of `view`. The new runs keep to any limit that they were written with.
    pub(super) fn new(
        view: View,
        inputs: Vec<Arc<Part>>,
        horizon: Horizon,
        purpose: Purpose,
    ) -> Self {
        let mut others = view.layers.runs.clone();
        others.retain(|run| {
            run.summary.min_ts <= horizon.safe_point
                && inputs.iter().all(|input| input.id != run.id)
                && inputs.iter().any(|input| input.keyspace() == run.keyspace())
        });
        let limits = inputs.iter().filter_map(|input| input.run()?.entry.advice.max_run_bytes);
        Self { max_run_bytes: limits.max(), view, inputs, others, horizon, purpose }
    }

    pub(super) fn with_max_run_bytes(self, max_run_bytes: Option<u64>) -> Self {
        Self { max_run_bytes, ..self }
    }

    /// The newest timestamp whose versions are kept.
    fn last_kept(&self) -> Timestamp {
        match self.purpose {
            Purpose::KeepUntil(ts) => ts,
            Purpose::Upkeep | Purpose::Vacuum => Timestamp::MAX,
        }
    }

    /// Writes and syncs the new runs. Slow; takes no lock.
    pub fn write(self) -> Result<RunChange> {
        let Horizon { safe_point, settled } = self.horizon;
        let resources = &self.view.layers.resources;
        let mut live = self.inputs.clone();
        live.retain(|part| {
            !part.summary.expired_at(safe_point) && part.summary.min_ts <= self.last_kept()
        });
        let any_size = if self.purpose == Purpose::Vacuum { safe_point } else { Timestamp::ZERO };
        live.extend(checkpoints(&self.view, &live, settled, any_size)?);
        let schemas = self.schemas(&live)?;
        let advice =
            Advice { folded_through: settled, max_run_bytes: self.max_run_bytes, full: false };

        let mut added = Vec::new();
        let mut windows = Windows::forward(&live, self.view.bounds()).peekable();
        for (keyspace, schema) in &schemas {
            let mut outputs = [(); 2].map(|()| Output::new(schema, advice, resources));
            let mut sources: Vec<Rc<Source>> = Vec::new();
            while let Some(mut window) =
                windows.next_if(|window| Keyspace::of(window.start) == *keyspace)
            {
                window.pages.retain(|page| !page.info().summary.expired_at(safe_point));
                let open = |page: &Page| match sources.iter().find(|open| open.id == page.id()) {
                    Some(open) => Ok(open.clone()),
                    None => Source::open(*page).map(Rc::new),
                };
                sources = window.pages.iter().map(open).collect::<Result<_>>()?;
                self.sift(&sources, &merge::all_versions(&window)?, &mut outputs)?;
            }
            for output in outputs {
                added.extend(output.finish()?);
            }
        }
        assert!(windows.next().is_none(), "a rewrite met a keyspace that it had not surveyed");
        if !added.is_empty() {
            resources.files.sync_names()?;
        }
        let replaced = self.inputs.iter().map(|part| part.id).collect();
        Ok(RunChange { added, replaced, claimed: false })
    }

    /// A Parquet file's columns have to be known before its first page is written.
    fn schemas(&self, parts: &[Arc<Part>]) -> Result<BTreeMap<Keyspace, BTreeSet<ColumnKey>>> {
        let mut schemas = BTreeMap::<_, BTreeSet<_>>::new();
        for page in parts.iter().flat_map(|part| part.pages_in(self.view.bounds())) {
            let keyspace = Keyspace::of(&page.info().first_key);
            schemas.entry(keyspace).or_default().extend(page.column_keys()?);
        }
        Ok(schemas)
    }

    /// Sends each version of one window to the current run, to history, or nowhere.
    fn sift(
        &self,
        sources: &[Rc<Source>],
        segments: &[Segment],
        [current, history]: &mut [Output; 2],
    ) -> Result<()> {
        let last_kept = self.last_kept();
        let is_past = |ts: Timestamp| ts <= self.horizon.safe_point;
        // The last put or delete that went by.
        let mut newer: Option<(&[u8], Timestamp)> = None;
        for segment in segments {
            let source = &sources[segment.source()];
            let by_page = source.hidden_from.filter(|ts| *ts <= last_kept);
            for row in segment.rows() {
                let (key, version) = (source.versions.keys.get(row), source.versions.get(row));
                let Version { commit_ts, kind, .. } = version;
                let by_input = newer.filter(|(newer_key, _)| *newer_key == key).map(|(_, ts)| ts);
                // The second is an operand that a checkpoint replaces, or a version applied twice.
                if commit_ts > last_kept || (by_input == Some(commit_ts) && !kind.is_lock()) {
                    continue;
                }
                if matches!(kind, Kind::Put | Kind::Delete) {
                    newer = Some((key, commit_ts));
                }
                let hidden_from = match kind.is_lock() {
                    true => Some(Timestamp::ZERO),
                    false => by_input.into_iter().chain(by_page).min(),
                };
                let is_oldest = || is_past(commit_ts) && !self.may_have_older(key, commit_ts);
                match (hidden_from, kind) {
                    (Some(ts), _) if is_past(ts) && is_past(commit_ts) => {}
                    (_, Kind::Delete) if is_oldest() => {}
                    (Some(_), _) => history.push(source, row, version, hidden_from)?,
                    (None, Kind::Put) if self.purpose == Purpose::Vacuum && is_oldest() => {
                        current.push(source, row, LONG_AGO, None)?;
                    }
                    (None, _) => current.push(source, row, version, None)?,
                }
            }
        }
        Ok(())
    }

    fn may_have_older(&self, key: &[u8], ts: Timestamp) -> bool {
        let runs = self.others.iter().filter(|run| run.first_key() <= key && key <= run.last_key());
        runs.flat_map(|run| run.pages_from(key).take_while(|page| page.info().first_key <= key))
            .any(|page| page.info().summary.min_ts < ts)
    }
}
