//! A part: an immutable sorted sequence of pages, either a chunk in memory or a run on disk.

use std::cell::LazyCell;
use std::ops::Range;
use std::sync::Arc;

use arrow_array::BinaryArray;
use copra_proto::metadata::KeyRange;
use smallvec::SmallVec;

use super::cache::{Cached, HeldColumn, Piece};
use super::cells::{Assembler, Cells, ColumnKey};
use super::chunk::ChunkPage;
use super::error::Result;
use super::node::Resources;
use super::page::{Keys, Origins, PageInfo, Stamps, Summary, Versions};
use super::ranks::Ranks;
use super::retime::Retime;
use super::run::{RunEntry, RunFile};
use super::version::Keyspace;

/// A read of up to this many rows of a page may decode only the blocks that hold them.
const MAX_SHORT_READ_ROWS: usize = if cfg!(test) { 12 } else { 256 };

/// Unique within a process, and never reused: cache entries cannot go stale.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct PartId(pub u64);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct PageId {
    pub part: PartId,
    pub index: usize,
}

pub(super) struct Part {
    pub id: PartId,
    /// Never empty. The versions of one key may span pages.
    pub pages: Vec<PageInfo>,
    pub summary: Summary,
    pub body: Body,
    pub resources: Arc<Resources>,
}

pub(super) enum Body {
    Chunk(Vec<ChunkPage>),
    /// A chunk made for one read, so that nothing about it is worth caching.
    Excerpt(Vec<ChunkPage>),
    Run(Box<RunFile>),
    /// Another part's pages, at other timestamps.
    Retimed(Arc<Part>, Retime),
}

impl Part {
    pub fn new(id: PartId, pages: Vec<PageInfo>, body: Body, resources: Arc<Resources>) -> Self {
        let summary = pages.iter().map(|page| page.summary).fold(Summary::EMPTY, Summary::plus);
        Self { id, pages, summary, body, resources }
    }

    pub fn first_key(&self) -> &[u8] {
        &self.pages[0].first_key
    }

    pub fn last_key(&self) -> &[u8] {
        &self.pages[self.pages.len() - 1].last_key
    }

    /// Of the first key. A run has no other.
    pub fn keyspace(&self) -> Keyspace {
        Keyspace::of(self.first_key())
    }

    pub fn run(&self) -> Option<&RunFile> {
        match &self.body {
            Body::Run(run) => Some(run),
            Body::Retimed(part, _) => part.run(),
            Body::Chunk(_) | Body::Excerpt(_) => None,
        }
    }

    /// How a manifest lists it, if it is a run.
    pub fn entry(&self) -> Option<RunEntry> {
        let mut entry = self.run()?.entry.clone();
        entry.shift = match self.body {
            Body::Retimed(_, Retime::Committed(base)) => Some(base),
            _ => None,
        };
        Some(entry)
    }

    /// A run's file as `entry` lists it.
    pub fn listed_as(self: Arc<Self>, entry: &RunEntry) -> Arc<Self> {
        match entry.shift {
            Some(base) => Retime::Committed(base).part(self),
            None => self,
        }
    }

    /// The part with the timestamps that it was written with.
    pub fn as_written(self: &Arc<Self>) -> &Arc<Self> {
        match &self.body {
            Body::Retimed(part, _) => part.as_written(),
            _ => self,
        }
    }

    /// Whether it was made for one read.
    pub fn is_transient(&self) -> bool {
        matches!(self.body, Body::Excerpt(_) | Body::Retimed(_, Retime::Own | Retime::Until(_)))
    }

    /// At least the bytes of operands that any one key has in this chunk.
    pub fn deepest_chain(&self) -> u64 {
        let pages = (0..self.pages.len()).map(|index| match self.page(index).place() {
            Place::Memory(page) => page.deepest_chain,
            Place::Disk(_) => 0,
        });
        pages.sum()
    }

    pub fn page(&self, index: usize) -> Page<'_> {
        Page { part: self, index }
    }

    /// The pages from the first that can hold `key` or a greater one.
    pub fn pages_from(&self, key: &[u8]) -> impl Iterator<Item = Page<'_>> + use<'_> {
        let first = self.pages.partition_point(|page| &page.last_key[..] < key);
        (first..self.pages.len()).map(|index| self.page(index))
    }

    /// The pages whose key bounds meet `range`.
    pub fn pages_in<'a>(&'a self, range: &KeyRange) -> impl Iterator<Item = Page<'a>> {
        self.pages_from(&range.start).take_while(|page| range.ends_after(&page.info().first_key))
    }

    pub fn overlaps(&self, range: &KeyRange) -> bool {
        self.last_key() >= &range.start[..]
            && range.ends_after(self.first_key())
            && self.pages_in(range).next().is_some()
    }
}

impl Drop for Part {
    fn drop(&mut self) {
        for index in 0..self.pages.len() {
            let evict = |piece| self.resources.cache.remove(self.page(index).id(), piece);
            match &self.body {
                Body::Chunk(_) => [Piece::Cells, Piece::Projection].into_iter().for_each(evict),
                Body::Retimed(_, Retime::Committed(_)) => evict(Piece::Stamps),
                Body::Excerpt(_) | Body::Retimed(..) => {}
                Body::Run(run) => {
                    let columns = run.column_keys(index).map(Piece::Column);
                    columns
                        .chain([
                            Piece::Keys,
                            Piece::Stamps,
                            Piece::Origins,
                            Piece::Bloom,
                            Piece::Ranks,
                        ])
                        .for_each(evict);
                }
            }
        }
    }
}

/// One page of a part. Its pieces are read on demand, through the cache.
#[derive(Clone, Copy)]
pub(super) struct Page<'a> {
    pub part: &'a Part,
    pub index: usize,
}

/// Columns of a page, from one of its rows on.
#[derive(Clone)]
pub(super) struct Stretch {
    pub cells: Arc<Cells>,
    pub first_row: usize,
}

impl From<Arc<Cells>> for Stretch {
    fn from(cells: Arc<Cells>) -> Self {
        Self { cells, first_row: 0 }
    }
}

/// A page's values, ready to be read as rows.
pub(super) enum Rows<'a> {
    Encoded(&'a BinaryArray),
    Columns(Stretch),
}

impl Rows<'_> {
    pub fn reader(&self) -> RowReader<'_> {
        match self {
            Self::Encoded(values) => RowReader::Encoded(values),
            Self::Columns(Stretch { cells, first_row }) => {
                RowReader::Columns(cells.assembler(), *first_row)
            }
        }
    }
}

pub(super) enum RowReader<'a> {
    Encoded(&'a BinaryArray),
    /// With the page's row that they begin at.
    Columns(Assembler<'a>, usize),
}

impl RowReader<'_> {
    /// Appends the value of the put or merge at `row`.
    #[inline]
    pub fn append(&self, row: usize, out: &mut Vec<u8>) {
        match self {
            Self::Encoded(values) => out.extend_from_slice(values.value(row)),
            Self::Columns(assembler, first_row) => assembler.append(row - first_row, out),
        }
    }
}

enum Place<'a> {
    Memory(&'a ChunkPage),
    Disk(&'a RunFile),
}

impl<'a> Page<'a> {
    pub fn id(self) -> PageId {
        PageId { part: self.part.id, index: self.index }
    }

    pub fn info(self) -> &'a PageInfo {
        &self.part.pages[self.index]
    }

    pub fn len(self) -> usize {
        self.info().summary.versions as usize
    }

    fn place(self) -> Place<'a> {
        match &self.part.body {
            Body::Chunk(pages) | Body::Excerpt(pages) => Place::Memory(&pages[self.index]),
            Body::Run(run) => Place::Disk(run),
            Body::Retimed(part, _) => part.page(self.index).place(),
        }
    }

    /// The page that holds the data, and under whose id that is cached.
    fn as_written(self) -> Self {
        match &self.part.body {
            Body::Retimed(part, _) => part.page(self.index).as_written(),
            _ => self,
        }
    }

    fn cached<T: Cached>(self, piece: Piece, load: impl FnOnce() -> Result<T>) -> Result<Arc<T>> {
        self.part.resources.cache.get_or_load(self.as_written().id(), piece, load)
    }

    pub fn keys(self) -> Result<Arc<Keys>> {
        match self.place() {
            Place::Memory(page) => Ok(page.versions.keys.clone()),
            Place::Disk(run) => self.cached(Piece::Keys, || run.keys(self.index, 0..self.len())),
        }
    }

    /// The keys, if they need no decoding.
    pub fn cached_keys(self) -> Option<Arc<Keys>> {
        match self.place() {
            Place::Memory(page) => Some(page.versions.keys.clone()),
            Place::Disk(_) => self.part.resources.cache.get(self.as_written().id(), Piece::Keys),
        }
    }

    /// Those of a run's page. They are so small that in the cache they outlast its keys.
    pub fn ranks(self) -> Result<Option<Arc<Ranks>>> {
        let load = self.part.run().and_then(|run| run.ranks(self.index, self.info()));
        load.map(|load| self.cached(Piece::Ranks, load)).transpose()
    }

    /// False if a Bloom filter rules `key` out.
    pub fn may_have(self, key: &[u8]) -> Result<bool> {
        let Some(load) = self.part.run().and_then(|run| run.bloom(self.index)) else {
            return Ok(true);
        };
        Ok(self.cached(Piece::Bloom, load)?.may_contain(key))
    }

    /// For a page that is seldom read: keys that include any versions of `key`, and their first row.
    pub fn keys_around(self, key: &[u8]) -> Result<Option<(Keys, usize)>> {
        let Some(run) = self.part.run().filter(|run| run.is_seldom_read(self.index)) else {
            return Ok(None);
        };
        let rows = run.rows_around(self.index, self.len(), key)?;
        Ok(Some((run.keys(self.index, rows.clone())?, rows.start)))
    }

    /// The stamps of at least `rows`, and their first row.
    pub fn stamps_of(self, rows: Range<usize>) -> Result<(Arc<Stamps>, usize)> {
        if let Body::Run(run) = &self.part.body {
            if let Some(stamps) = self.part.resources.cache.get(self.id(), Piece::Stamps) {
                return Ok((stamps, 0));
            }
            if run.is_seldom_read(self.index) {
                return Ok((run.stamps(self.index, self.info(), rows.clone())?.into(), rows.start));
            }
        }
        Ok((self.stamps()?, 0))
    }

    pub fn stamps(self) -> Result<Arc<Stamps>> {
        if let Body::Retimed(part, retime) = &self.part.body {
            let retimed = || -> Result<Stamps> {
                let written = part.page(self.index).stamps()?;
                let commit_ts = written.commit_ts.iter().map(|ts| retime.apply(*ts)).collect();
                Ok(Stamps { commit_ts, kinds: written.kinds.clone() })
            };
            return match self.part.is_transient() {
                true => retimed().map(Arc::new),
                false => self.part.resources.cache.get_or_load(self.id(), Piece::Stamps, retimed),
            };
        }
        match self.place() {
            Place::Memory(page) => Ok(page.versions.stamps.clone()),
            Place::Disk(run) => {
                self.cached(Piece::Stamps, || run.stamps(self.index, self.info(), 0..self.len()))
            }
        }
    }

    pub fn origins(self) -> Result<Arc<Origins>> {
        match self.place() {
            Place::Memory(page) => Ok(page.versions.origins.clone()),
            Place::Disk(run) => self.cached(Piece::Origins, || run.origins(self.index, self.len())),
        }
    }

    pub fn versions(self) -> Result<Versions> {
        Ok(Versions { keys: self.keys()?, stamps: self.stamps()?, origins: self.origins()? })
    }

    /// The page's values as columns. From a run, only those that are `wanted` are decoded.
    pub fn cells(self, wanted: impl Fn(ColumnKey) -> bool) -> Result<Arc<Cells>> {
        match &self.part.body {
            Body::Chunk(pages) => self.cached(Piece::Cells, || pages[self.index].cells()),
            Body::Excerpt(pages) => pages[self.index].cells().map(Arc::new),
            Body::Retimed(..) => self.as_written().cells(wanted),
            Body::Run(run) => Ok(self.stretch(run, 0..self.len(), wanted)?.cells),
        }
    }

    /// The `wanted` columns of a run's page, for at least `rows`.
    fn stretch(
        self,
        run: &RunFile,
        rows: Range<usize>,
        wanted: impl Fn(ColumnKey) -> bool,
    ) -> Result<Stretch> {
        let (cache, id) = (&self.part.resources.cache, self.as_written().id());
        let is_short = rows.len() <= MAX_SHORT_READ_ROWS && rows.len() < self.len();
        let is_seldom_read = LazyCell::new(|| run.is_seldom_read(self.index));
        let stays_out = |key| {
            is_short
                && (*is_seldom_read
                    || run.has_blocks(self.index, key) && !cache.admits_short_read())
        };
        let mut held = SmallVec::<[_; 8]>::new();
        for key in run.column_keys(self.index).filter(|key| wanted(*key)) {
            let mut column = cache.column(id, key);
            if column.is_none() && !stays_out(key) {
                let decoded = Arc::new(run.column(self.index, self.len(), key)?);
                cache.insert_column(id, key, decoded.clone());
                column = Some(HeldColumn::Plain(decoded));
            }
            held.push((key, column));
        }
        let is_whole = rows.len() == self.len()
            || held.iter().all(|(_, column)| matches!(column, Some(HeldColumn::Plain(_))));
        let mut columns = Vec::with_capacity(held.len());
        for (key, column) in held {
            let column = match column {
                Some(HeldColumn::Plain(column)) if is_whole => column,
                Some(HeldColumn::Plain(column)) => Arc::new(column.slice(rows.clone())),
                Some(HeldColumn::Packed(packed)) => Arc::new(packed.unpack(rows.clone())),
                None => Arc::new(run.column_rows(self.index, self.len(), key, rows.clone())?),
            };
            columns.push((key, column));
        }
        let first_row = if is_whole { 0 } else { rows.start };
        Ok(Stretch { cells: Arc::new(Cells { columns }), first_row })
    }

    /// For at least `rows`: the `wanted` columns, any with their ids and other types, and the opaque
    /// one. There may be more.
    pub fn projection(self, rows: Range<usize>, wanted: &[ColumnKey]) -> Result<Stretch> {
        let related =
            |key: ColumnKey| key == ColumnKey::OPAQUE || wanted.iter().any(|w| w.id == key.id);
        match self.place() {
            Place::Disk(run) => self.stretch(run, rows, related),
            Place::Memory(_) => self.chunk_projection(wanted).map(Stretch::from),
        }
    }

    fn chunk_projection(self, wanted: &[ColumnKey]) -> Result<Arc<Cells>> {
        let page = self.as_written();
        let Body::Chunk(pages) = &page.part.body else { return self.cells(|_| true) };
        let cache = &self.part.resources.cache;
        let known = cache.get::<Cells>(page.id(), Piece::Projection);
        let is_missing =
            |key: &ColumnKey| known.as_ref().is_none_or(|known| known.get(*key).is_none());
        let missing: Vec<_> = wanted.iter().copied().filter(is_missing).collect();
        if missing.is_empty()
            && let Some(known) = known
        {
            return Ok(known);
        }
        if let Some(all) = cache.get(page.id(), Piece::Cells) {
            return Ok(all);
        }
        let ChunkPage { values, versions, .. } = &pages[self.index];
        let Some(mut cells) = Cells::project(values, &versions.stamps.kinds, missing) else {
            return self.cells(|_| true);
        };
        cells.columns.extend(known.iter().flat_map(|known| known.columns.iter().cloned()));
        cells.columns.sort_by_key(|(key, _)| *key);
        let cells = Arc::new(cells);
        cache.insert(page.id(), Piece::Projection, cells.clone());
        Ok(cells)
    }

    /// The columns that some version of the page has.
    pub fn column_keys(self) -> Result<Vec<ColumnKey>> {
        Ok(match self.place() {
            Place::Memory(_) => self.cells(|_| true)?.columns.iter().map(|(key, _)| *key).collect(),
            Place::Disk(run) => run.column_keys(self.index).collect(),
        })
    }

    pub fn rows(self) -> Result<Rows<'a>> {
        self.rows_in(0..self.len())
    }

    /// Only `rows` may be read from the result.
    pub fn rows_in(self, rows: Range<usize>) -> Result<Rows<'a>> {
        Ok(match self.place() {
            Place::Memory(page) => Rows::Encoded(&page.values),
            Place::Disk(run) => Rows::Columns(self.stretch(run, rows, |_| true)?),
        })
    }
}
