//! Flush and compaction: both merge parts into new runs, one keyspace at a time.
//!
//! A keyspace comes out as up to two runs. The *current* run has the newest put or delete of each
//! key, so its pages are mostly clean. The *history* run has the superseded and the lock-only
//! versions. Each of its pages records from when nobody sees it, so a fresh read skips it unopened,
//! and it is dropped unread once the safe point has passed.
//!
//! Nobody reads below the safe point, so at or below it compaction drops:
//! - a version that is superseded, or lock-only;
//! - a delete, unless a run outside the compaction may hold an older version of its key. The row
//!   store cannot, because a key's versions are applied in order.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::sync::Arc;

use copra_proto::ids::Timestamp;
use copra_proto::metadata::KeyRange;

use super::cells::{Cells, ColumnKey};
use super::error::Result;
use super::gather;
use super::merge::{self, Segment};
use super::node::Resources;
use super::page::{PageBuilder, Versions};
use super::part::{Page, PageId, Part, PartId};
use super::run::RunWriter;
use super::version::{Keyspace, Kind, Version};
use super::view::Layers;
use super::window::Windows;

/// A flush or compaction that is yet to be written. It pins its inputs.
pub struct Rewrite {
    inputs: Vec<Arc<Part>>,
    /// The region's other runs.
    others: Vec<Arc<Part>>,
    bounds: KeyRange,
    safe_point: Timestamp,
    resources: Arc<Resources>,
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
    pub(super) fn flush(layers: &Layers) -> Self {
        Self::compaction(layers, layers.frozen.clone(), Timestamp::ZERO)
    }

    pub(super) fn compaction(
        layers: &Layers,
        inputs: Vec<Arc<Part>>,
        safe_point: Timestamp,
    ) -> Self {
        let mut others = layers.runs.clone();
        others.retain(|run| inputs.iter().all(|input| input.id != run.id));
        let (bounds, resources) = (layers.bounds.clone(), layers.resources.clone());
        Self { inputs, others, bounds, safe_point, resources }
    }

    /// Writes and syncs the new runs. Slow; takes no lock.
    pub fn write(self) -> Result<RunChange> {
        let mut live = self.inputs.clone();
        live.retain(|part| !part.summary.expired_at(self.safe_point));
        let schemas = self.schemas(&live)?;

        let mut added = Vec::new();
        let mut windows = Windows::forward(&live, &self.bounds).peekable();
        for (keyspace, schema) in &schemas {
            let mut outputs = [(); 2].map(|()| Output::new(schema, &self.resources));
            let mut sources: Vec<Rc<Source>> = Vec::new();
            while let Some(window) =
                windows.next_if(|window| Keyspace::of(window.start) == *keyspace)
            {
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
            self.resources.files.sync_names()?;
        }
        let replaced = self.inputs.iter().map(|part| part.id).collect();
        Ok(RunChange { added, replaced, claimed: false })
    }

    /// A Parquet file's columns have to be known before its first page is written.
    fn schemas(&self, parts: &[Arc<Part>]) -> Result<BTreeMap<Keyspace, BTreeSet<ColumnKey>>> {
        let mut schemas = BTreeMap::<_, BTreeSet<_>>::new();
        for page in parts.iter().flat_map(|part| part.pages_in(&self.bounds)) {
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
        // The last put or delete that went by.
        let mut newer: Option<(&[u8], Timestamp)> = None;
        for segment in segments {
            let source = &sources[segment.source()];
            for row in segment.rows() {
                let (key, version) = (source.versions.keys.get(row), source.versions.get(row));
                let by_input = newer.filter(|(newer_key, _)| *newer_key == key).map(|(_, ts)| ts);
                let hidden_from = match version.kind {
                    Kind::Lock => Some(Timestamp::ZERO),
                    Kind::Put | Kind::Delete => {
                        newer = Some((key, version.commit_ts));
                        by_input.into_iter().chain(source.hidden_from).min()
                    }
                };
                let settled = |ts: Timestamp| ts <= self.safe_point;
                let needless = settled(version.commit_ts)
                    && match version.kind {
                        _ if hidden_from.is_some_and(settled) => true,
                        Kind::Delete => !self.may_have_older(key, version.commit_ts),
                        Kind::Put | Kind::Lock => false,
                    };
                if !needless {
                    let output = if hidden_from.is_some() { &mut *history } else { &mut *current };
                    output.push(source, row, version, hidden_from)?;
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

/// An input page, wholly decoded.
struct Source {
    id: PageId,
    versions: Versions,
    cells: Arc<Cells>,
    row_bytes: Vec<u32>,
    hidden_from: Option<Timestamp>,
}

impl Source {
    fn open(page: Page) -> Result<Self> {
        let cells = page.cells(|_| true)?;
        Ok(Self {
            id: page.id(),
            versions: page.versions()?,
            row_bytes: cells.row_bytes(page.len()),
            cells,
            hidden_from: page.info().summary.hidden_from,
        })
    }
}

/// A run in the making. Its file is created with the first page.
struct Output<'a> {
    schema: &'a BTreeSet<ColumnKey>,
    resources: &'a Arc<Resources>,
    writer: Option<RunWriter>,
    page: PageBuilder,
    /// Where the values of `page` come from.
    sources: Vec<Rc<Source>>,
    segments: Vec<Segment>,
}

impl<'a> Output<'a> {
    fn new(schema: &'a BTreeSet<ColumnKey>, resources: &'a Arc<Resources>) -> Self {
        let page = PageBuilder::default();
        Self { schema, resources, writer: None, page, sources: Vec::new(), segments: Vec::new() }
    }

    #[inline]
    fn push(
        &mut self,
        source: &Rc<Source>,
        row: usize,
        version: Version,
        hidden_from: Option<Timestamp>,
    ) -> Result<()> {
        let key = source.versions.keys.get(row);
        if self.page.ends_before(key) {
            self.write_page()?;
        }
        self.page.push(key, version, source.row_bytes[row] as usize, hidden_from);
        let place = self.sources.iter().rposition(|known| Rc::ptr_eq(known, source));
        let place = place.unwrap_or_else(|| {
            self.sources.push(source.clone());
            self.sources.len() - 1
        });
        Segment::new(place, row..row + 1).append_to(&mut self.segments);
        Ok(())
    }

    fn write_page(&mut self) -> Result<()> {
        let (info, versions) = self.page.finish();
        let columns = self.schema.iter().map(|key| {
            let sources: Vec<_> =
                self.sources.iter().map(|source| source.cells.get(*key)).collect();
            (*key, Arc::new(gather::copy(key.physical, &sources, &self.segments)))
        });
        let cells = Cells { columns: columns.collect() };
        self.sources.clear();
        self.segments.clear();
        let writer = match &mut self.writer {
            Some(writer) => writer,
            empty => empty.insert(RunWriter::create(self.schema, self.resources)?),
        };
        writer.write_page(info, versions, cells)
    }

    fn finish(mut self) -> Result<Option<Arc<Part>>> {
        if !self.page.is_empty() {
            self.write_page()?;
        }
        self.writer.map(RunWriter::finish).transpose()
    }
}
