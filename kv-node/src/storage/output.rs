//! Collects the versions that a rewrite keeps into pages and runs.

use std::collections::BTreeSet;
use std::rc::Rc;
use std::sync::Arc;

use copra_proto::ids::Timestamp;

use super::cells::{Cells, ColumnKey};
use super::error::Result;
use super::gather;
use super::merge::Segment;
use super::node::Resources;
use super::page::{PageBuilder, Versions};
use super::part::{Page, PageId, Part};
use super::run::{Advice, RunWriter};
use super::version::Version;

/// An input page, wholly decoded.
pub(super) struct Source {
    pub id: PageId,
    pub versions: Versions,
    cells: Arc<Cells>,
    row_bytes: Vec<u32>,
    pub hidden_from: Option<Timestamp>,
}

impl Source {
    pub fn open(page: Page) -> Result<Self> {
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

/// Runs in the making, one after another. A file is created with its first page.
pub(super) struct Output<'a> {
    schema: &'a BTreeSet<ColumnKey>,
    resources: &'a Arc<Resources>,
    advice: Advice,
    finished: Vec<Arc<Part>>,
    writer: Option<RunWriter>,
    page: PageBuilder,
    /// Where the values of `page` come from.
    sources: Vec<Rc<Source>>,
    segments: Vec<Segment>,
}

impl<'a> Output<'a> {
    pub fn new(
        schema: &'a BTreeSet<ColumnKey>,
        advice: Advice,
        resources: &'a Arc<Resources>,
    ) -> Self {
        Self {
            schema,
            resources,
            advice,
            finished: Vec::new(),
            writer: None,
            page: PageBuilder::default(),
            sources: Vec::new(),
            segments: Vec::new(),
        }
    }

    #[inline]
    pub fn push(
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
        if let Some(limit) = self.advice.max_run_bytes
            && let Some(writer) = self.writer.take_if(|writer| writer.ends_before(&info, limit))
        {
            self.finished.push(writer.finish(Advice { full: true, ..self.advice })?);
        }
        let writer = match &mut self.writer {
            Some(writer) => writer,
            empty => empty.insert(RunWriter::create(self.schema, self.resources)?),
        };
        writer.write_page(info, versions, cells)
    }

    pub fn finish(mut self) -> Result<Vec<Arc<Part>>> {
        if !self.page.is_empty() {
            self.write_page()?;
        }
        if let Some(writer) = self.writer {
            self.finished.push(writer.finish(self.advice)?);
        }
        Ok(self.finished)
    }
}
