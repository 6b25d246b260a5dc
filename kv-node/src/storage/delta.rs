//! A window's *delta*: which rows of which page a reader sees, and the rows that it has to fold.
//!
//! It is the same for every read that is later than all the window's commits, and pages never
//! change, so it is cached: a repeated scan compares no keys and folds nothing. A lone clean page
//! needs no merge at all.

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
use super::version::Kind;
use super::window::Window;

/// Merges of fewer versions than this are quicker to repeat than to remember.
const MIN_CACHED_VERSIONS: usize = if cfg!(test) { 8 } else { 256 };
/// About how many times their encoding rows take, with their columns.
const FOLDED_MEMORY_FACTOR: usize = 3;

pub(super) struct Delta {
    /// In key order. The source after the window's last page is `folded`.
    pub segments: Vec<Segment>,
    pub folded: Option<Arc<Folded>>,
}

/// The rows of a window whose newest version is a merge operand.
pub(super) struct Folded {
    pub keys: Arc<Keys>,
    pub values: BinaryArray,
    cells: OnceLock<Arc<Cells>>,
}

impl Delta {
    /// For a read at `ts`. Takes the pages that play no part out of the window.
    pub fn of(window: &mut Window, ts: Timestamp) -> Result<Arc<Self>> {
        if let Some(segments) = merge::visible_unread(window, ts)? {
            return Ok(Arc::new(Self { segments, folded: None }));
        }
        let cache = &window.pages[0].part.resources.cache;
        let lasting = |page: &Page| page.info().summary.max_ts <= ts && !page.part.is_transient();
        let key = window.pages.iter().all(lasting).then(|| DeltaKey::of(window));
        if let Some(delta) = key.as_ref().and_then(|key| cache.delta(key)) {
            return Ok(delta);
        }
        let mut visible = merge::visible(window, ts)?;
        let folded = (!visible.chains.is_empty()).then(|| Folded::of(window, &visible));
        let folded = folded.transpose()?.map(Arc::new);
        visible.segments.shrink_to_fit();
        let delta = Arc::new(Self { segments: visible.segments, folded });
        if let Some(key) = key.filter(|_| visible.versions >= MIN_CACHED_VERSIONS) {
            cache.insert_delta(key, delta.clone());
        }
        Ok(delta)
    }

    pub fn rows(&self) -> usize {
        self.segments.iter().map(|segment| segment.rows().len()).sum()
    }

    pub fn heap_bytes(&self) -> usize {
        let folded = self.folded.as_ref().map_or(0, |folded| {
            folded.keys.heap_bytes() + folded.values.values().len() * FOLDED_MEMORY_FACTOR
        });
        size_of_val(&*self.segments) + folded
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
}

impl DeltaKey {
    fn of(window: &Window) -> Self {
        let pages = window.pages.iter().map(|page| page.id()).collect();
        Self { start: window.start.into(), end: window.end.map(Into::into), pages }
    }

    pub fn heap_bytes(&self) -> usize {
        self.start.len() + self.end.as_ref().map_or(0, |end| end.len()) + size_of_val(&*self.pages)
    }
}
