//! A window's *delta*: which rows of which page a reader sees, and the rows that it has to fold.
//!
//! It is the same for every read that is later than all the window's commits, and pages never
//! change, so it is cached: a repeated scan compares no keys and folds nothing. A lone clean page
//! needs no merge at all, and a page beneath a few newer rows is patched instead.

use std::sync::{Arc, OnceLock};

use arrow_array::BinaryArray;
use arrow_array::builder::BinaryBuilder;
use arrow_buffer::OffsetBuffer;
use arrow_schema::ArrowError;
use copra_compute::codec::operand;
use copra_proto::ids::Timestamp;
use smallvec::SmallVec;

use super::cache::Cached;
use super::cells::Cells;
use super::error::Result;
use super::merge::{self, Place, Segment, Visible};
use super::page::Keys;
use super::part::{Page, PageId, Rows};
use super::patch::{Masked, Patch};
use super::version::Kind;
use super::window::Window;

/// Merges of fewer versions than this are quicker to repeat than to remember.
const MIN_CACHED_VERSIONS: usize = if cfg!(test) { 8 } else { 256 };
/// About how many times their encoding rows take, with their columns.
const FOLDED_MEMORY_FACTOR: usize = 3;

/// The order in which a reader needs the rows of a window.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Order {
    ByKey,
    Any,
}

#[derive(Default)]
pub(super) struct Delta {
    /// The source after the window's last page is `folded`.
    pub segments: Vec<Segment>,
    pub folded: Option<Arc<Folded>>,
    /// Further rows, only in [`Order::Any`].
    pub masked: Option<Masked>,
}

/// The rows of a window whose newest version is a merge operand.
pub(super) struct Folded {
    pub keys: Arc<Keys>,
    pub values: BinaryArray,
    cells: OnceLock<Arc<Cells>>,
}

impl Delta {
    /// For a read at `ts`. Takes the pages that play no part out of the window.
    pub fn of(window: &mut Window, ts: Timestamp, order: Order) -> Result<Arc<Self>> {
        let spans = merge::drop_idle_pages(window, ts)?;
        let window = &*window;
        Self::cached(window, ts, order, || {
            let Some(patch) = Patch::of(window, &spans, ts)? else {
                return Self::merge(window, ts);
            };
            let versions = patch.versions();
            let delta = match order {
                Order::ByKey => Self { segments: patch.in_key_order(), ..Self::default() },
                Order::Any => {
                    let (anchor, segments) = patch.in_any_order();
                    Self { segments, folded: None, masked: Some(anchor) }
                }
            };
            Ok((delta, versions))
        })
    }

    /// In key order, for a window without idle pages.
    pub fn by_merging(window: &Window, ts: Timestamp) -> Result<Arc<Self>> {
        Self::cached(window, ts, Order::ByKey, || Self::merge(window, ts))
    }

    /// `work_out` also says how many versions it went through.
    fn cached(
        window: &Window,
        ts: Timestamp,
        order: Order,
        work_out: impl FnOnce() -> Result<(Self, usize)>,
    ) -> Result<Arc<Self>> {
        if let Some(segments) = merge::visible_unread(window, ts)? {
            return Ok(Arc::new(Self { segments, ..Self::default() }));
        }
        let cache = &window.pages[0].part.resources.cache;
        let lasting = |page: &Page| page.info().summary.max_ts <= ts && !page.part.is_transient();
        let key = window.pages.iter().all(lasting).then(|| DeltaKey::of(window, order));
        if let Some(delta) = key.as_ref().and_then(|key| cache.delta(key)) {
            return Ok(delta);
        }
        let (mut delta, versions) = work_out()?;
        let Some(key) = key.filter(|_| versions >= MIN_CACHED_VERSIONS) else {
            return Ok(Arc::new(delta));
        };
        delta.segments.shrink_to_fit();
        let delta = Arc::new(delta);
        cache.insert_delta(key, delta.clone());
        Ok(delta)
    }

    fn merge(window: &Window, ts: Timestamp) -> Result<(Self, usize)> {
        let visible = merge::visible(window, ts)?;
        let folded = (!visible.chains.is_empty()).then(|| Folded::of(window, &visible));
        let folded = folded.transpose()?.map(Arc::new);
        Ok((Self { segments: visible.segments, folded, masked: None }, visible.versions))
    }

    /// The position of the page that has all the rows, if there is one.
    pub fn only_source(&self) -> Option<usize> {
        let source = self.segments.first().filter(|_| self.folded.is_none())?.source();
        self.segments.iter().all(|segment| segment.source() == source).then_some(source)
    }

    pub fn rows(&self) -> usize {
        let masked = self.masked.as_ref().map_or(0, |masked| masked.visible.count_set_bits());
        masked + self.segments.iter().map(|segment| segment.rows().len()).sum::<usize>()
    }

    pub fn heap_bytes(&self) -> usize {
        let folded = self.folded.as_ref().map_or(0, |folded| {
            folded.keys.heap_bytes() + folded.values.values().len() * FOLDED_MEMORY_FACTOR
        });
        let mask = self.masked.as_ref().map_or(0, |masked| masked.visible.inner().capacity());
        size_of_val(&*self.segments) + folded + mask
    }
}

impl Folded {
    fn of(window: &Window, visible: &Visible) -> Result<Self> {
        let mut needed = vec![false; window.pages.len()];
        let places = visible.chains.iter().flat_map(|chain| chain.places());
        places.for_each(|place| needed[place.source] = true);
        let open = |(page, needed): (&_, bool)| needed.then(|| Page::rows(*page)).transpose();
        let rows = window.pages.iter().zip(needed).map(open).collect::<Result<Vec<_>>>()?;
        let readers: Vec<_> = rows.iter().map(|rows| rows.as_ref().map(Rows::reader)).collect();
        let read = |place: &Place, out: &mut Vec<u8>| {
            readers[place.source].iter().for_each(|reader| reader.append(place.row, out));
        };
        let page_keys = window.pages.iter().map(|page| page.keys()).collect::<Result<Vec<_>>>()?;

        let mut keys = BinaryBuilder::with_capacity(visible.chains.len(), 0);
        let (mut values, mut offsets) = (Vec::new(), vec![0]);
        let (mut base, mut operands) = (Vec::new(), Vec::new());
        for chain in &visible.chains {
            let (_, first) = chain.operands[0];
            keys.append_value(page_keys[first.source].get(first.row));
            base.clear();
            operands.clear();
            chain.base.iter().for_each(|place| read(place, &mut base));
            chain.operands.iter().for_each(|(_, place)| read(place, &mut operands));
            operand::fold(chain.base.map(|_| &base[..]), &operands, &mut values)?;
            let end = i32::try_from(values.len());
            offsets.push(end.map_err(|_| ArrowError::OffsetOverflowError(values.len()))?);
        }
        let values = BinaryArray::new(OffsetBuffer::new(offsets.into()), values.into(), None);
        Ok(Self { keys: Arc::new(Keys::new(keys.finish())), values, cells: OnceLock::new() })
    }

    pub fn cells(&self) -> Result<Arc<Cells>> {
        if let Some(cells) = self.cells.get() {
            return Ok(cells.clone());
        }
        let cells = Cells::from_rows(&self.values, &vec![Kind::Put; self.keys.len()])?;
        Ok(self.cells.get_or_init(|| Arc::new(cells)).clone())
    }
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct DeltaKey {
    start: SmallVec<[u8; 24]>,
    end: Option<SmallVec<[u8; 24]>>,
    pages: SmallVec<[PageId; 4]>,
    order: Order,
}

impl DeltaKey {
    fn of(window: &Window, order: Order) -> Self {
        let pages = window.pages.iter().map(|page| page.id()).collect();
        Self { start: window.start.into(), end: window.end.map(Into::into), pages, order }
    }

    pub fn heap_bytes(&self) -> usize {
        self.start.len() + self.end.as_ref().map_or(0, |end| end.len()) + size_of_val(&*self.pages)
    }
}
