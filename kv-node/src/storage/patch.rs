//! Lays a few newer versions over one page, by position.
//!
//! After scattered writes most windows are one full page, the *anchor*, beneath a few rows of each of
//! several newer pages. Merging those would compare every new key with all the other pages' heads.
//! Here each is only looked up in the anchor, which gives its *slot*:
//!
//! ```text
//! anchor        b       d       f
//! slots     0   1   2   3   4   5   6      odd: hides that row; even: falls in that gap
//! ```
//!
//! New versions are compared with each other only if they share a slot.

use std::cmp::{Ordering, Reverse};
use std::ops::Range;
use std::sync::Arc;

use arrow_buffer::{BooleanBuffer, BooleanBufferBuilder, bit_util};
use copra_proto::ids::Timestamp;
use smallvec::SmallVec;

use super::delta::Delta;
use super::error::Result;
use super::merge::{self, Segment, Spans};
use super::page::{Keys, Stamps, compare};
use super::version::Kind;
use super::window::Window;

/// The newer versions may be one for this many rows of the anchor.
const MIN_ROWS_PER_VERSION: usize = 2;

/// A stretch of one page of a window, of which a reader sees only some rows.
pub(super) struct Masked {
    pub rows: Segment,
    pub visible: BooleanBuffer,
}

pub(super) struct Patch {
    anchor: Masked,
    /// The visible puts of the newer pages, a page at a time.
    added: Vec<NewVersion>,
    newer: SmallVec<[Newer; 8]>,
}

/// One of the pages above the anchor.
struct Newer {
    source: usize,
    keys: Arc<Keys>,
    stamps: Arc<Stamps>,
}

#[derive(Clone, Copy)]
struct NewVersion {
    slot: u32,
    /// Among the newer pages.
    page: u32,
    row: u32,
    is_visible: bool,
}

/// A window's pages, by their positions in it.
struct Layers {
    /// Each version in these is newer than all in `beneath`, and none is an operand.
    above: SmallVec<[(usize, Range<usize>); 8]>,
    beneath: SmallVec<[(usize, Range<usize>); 4]>,
}

impl Layers {
    fn of(window: &Window, spans: &Spans) -> Result<Option<Self>> {
        let summary = |source: usize| &window.pages[source].info().summary;
        let mut above = SmallVec::<[(usize, Range<usize>); 8]>::new();
        for (source, (page, span)) in window.pages.iter().zip(spans).enumerate() {
            let rows = span.clone().map_or_else(|| merge::rows_within(window, *page), Ok)?;
            above.extend((!rows.is_empty()).then_some((source, rows)));
        }
        above.sort_by_key(|(source, _)| Reverse(summary(*source).max_ts));
        let most = above.iter().map(|(_, rows)| rows.len()).max().unwrap_or(0);
        let mut versions = 0;
        let few = above.iter().take_while(|(source, rows)| {
            versions += rows.len();
            versions * MIN_ROWS_PER_VERSION <= most && summary(*source).operand_bytes == 0
        });
        let count = few.count();
        let mut beneath: SmallVec<[_; 4]> = above.drain(count..).collect();
        let Some(floor) = beneath.first().map(|(source, _)| summary(*source).max_ts) else {
            return Ok(None);
        };
        beneath.sort_by_key(|(source, _)| *source);
        let is_layered =
            count > 0 && above.iter().all(|(source, _)| summary(*source).min_ts > floor);
        Ok(is_layered.then_some(Self { above, beneath }))
    }
}

impl Patch {
    /// For a read at `ts`, if the window has the shape for it.
    pub fn of(window: &Window, spans: &Spans, ts: Timestamp) -> Result<Option<Self>> {
        let Some(Layers { above, beneath }) = Layers::of(window, spans)? else { return Ok(None) };
        let pages = beneath.iter().map(|(source, _)| window.pages[*source]).collect();
        let older = Delta::by_merging(&Window { start: window.start, end: window.end, pages }, ts)?;
        let Some(only) = older.only_source() else { return Ok(None) };
        let (source, rows) = beneath[only].clone();
        let anchor = window.pages[source];

        let mut visible = BooleanBufferBuilder::new(rows.len());
        for segment in &older.segments {
            visible.append_n(segment.rows().start - rows.start - visible.len(), false);
            visible.append_n(segment.rows().len(), true);
        }
        visible.append_n(rows.len() - visible.len(), false);

        let (anchor_keys, is_clean) = (anchor.keys()?, anchor.info().clean);
        let mut slots = Slots::new(2 * rows.len() + 1);
        let mut added = Vec::with_capacity(above.iter().map(|(_, rows)| rows.len()).sum());
        let mut newer = SmallVec::new();
        let bits = visible.as_slice_mut();
        for (page, (source, new_rows)) in (0..).zip(above) {
            let (keys, stamps) = (window.pages[source].keys()?, window.pages[source].stamps()?);
            let info = window.pages[source].info();
            let all_puts = info.clean && info.summary.max_ts <= ts;
            let mut from = rows.start;
            for row in new_rows {
                if !all_puts && (stamps.commit_ts[row] > ts || stamps.kinds[row].is_lock()) {
                    continue;
                }
                let (place, is_there) = anchor_keys.find(from, rows.end, keys.get(row));
                from = place;
                if is_there && is_clean {
                    bit_util::unset_bit(bits, place - rows.start);
                } else if is_there {
                    let versions = place..anchor_keys.end_of_key(place);
                    versions.for_each(|hidden| bit_util::unset_bit(bits, hidden - rows.start));
                }
                let slot = 2 * (place - rows.start) + usize::from(is_there);
                slots.take(slot);
                let is_visible = all_puts || stamps.kinds[row] == Kind::Put;
                added.push(NewVersion { slot: slot as u32, page, row: row as u32, is_visible });
            }
            newer.push(Newer { source, keys, stamps });
        }
        if slots.any_shared {
            hide_superseded(&mut added, &newer, &slots);
        }
        added.retain(|version| version.is_visible);
        let anchor = Masked { rows: Segment::new(source, rows), visible: visible.finish() };
        Ok(Some(Self { anchor, added, newer }))
    }

    /// How many versions it covers.
    pub fn versions(&self) -> usize {
        self.anchor.visible.len() + self.added.len()
    }

    /// The anchor, and the rows that are added to it.
    pub fn in_any_order(self) -> (Masked, Vec<Segment>) {
        let mut segments = Vec::with_capacity(2 * self.newer.len());
        self.added.iter().for_each(|new| new.segment(&self.newer).append_to(&mut segments));
        (self.anchor, segments)
    }

    pub fn in_key_order(self) -> Vec<Segment> {
        let Self { anchor: Masked { rows, visible }, mut added, newer } = self;
        added.sort_by(|a, b| a.by_key(b, &newer));
        let (source, first) = (rows.source(), rows.rows().start);
        let mut segments = Vec::with_capacity(2 * added.len() + 1);
        let mut added = added.iter().peekable();
        for (mut start, end) in visible.set_slices() {
            while let Some(new) = added.next_if(|new| (new.slot as usize) < 2 * end) {
                let place = new.slot as usize / 2;
                if place > start {
                    segments.push(Segment::new(source, first + start..first + place));
                    start = place;
                }
                new.segment(&newer).append_to(&mut segments);
            }
            segments.push(Segment::new(source, first + start..first + end));
        }
        added.for_each(|new| new.segment(&newer).append_to(&mut segments));
        segments
    }
}

impl NewVersion {
    #[inline]
    fn key<'a>(&self, newer: &'a [Newer]) -> &'a [u8] {
        newer[self.page as usize].keys.get(self.row as usize)
    }

    #[inline]
    fn by_key(&self, other: &Self, newer: &[Newer]) -> Ordering {
        self.slot.cmp(&other.slot).then_with(|| compare(self.key(newer), other.key(newer)))
    }

    #[inline]
    fn segment(&self, newer: &[Newer]) -> Segment {
        let row = self.row as usize;
        Segment::new(newer[self.page as usize].source, row..row + 1)
    }
}

/// Of the versions of one key, leaves only the newest as it is.
fn hide_superseded(versions: &mut [NewVersion], newer: &[Newer], slots: &Slots) {
    let commit_ts = |new: &NewVersion| newer[new.page as usize].stamps.commit_ts[new.row as usize];
    // Those that hide one row of the anchor have its key, so only those in a gap need sorting.
    let mut newest_over_row = vec![u32::MAX; slots.count / 2];
    for index in 0..versions.len() {
        let new = versions[index];
        if new.slot % 2 == 1 {
            let newest = &mut newest_over_row[new.slot as usize / 2];
            match versions.get_mut(*newest as usize) {
                Some(rival) if commit_ts(rival) >= commit_ts(&new) => {
                    versions[index].is_visible = false;
                }
                older => {
                    older.into_iter().for_each(|older| older.is_visible = false);
                    *newest = index as u32;
                }
            }
        }
    }
    let shares_gap =
        |new: &NewVersion| new.slot.is_multiple_of(2) && slots.is_shared(new.slot as usize);
    let mut rivals: Vec<_> = versions.iter_mut().filter(|new| shares_gap(new)).collect();
    rivals.sort_by(|a, b| a.by_key(b, newer).then_with(|| commit_ts(b).cmp(&commit_ts(a))));
    for of_one_key in rivals.chunk_by_mut(|a, b| a.by_key(b, newer).is_eq()) {
        of_one_key[1..].iter_mut().for_each(|older| older.is_visible = false);
    }
}

/// Which slots have a new version, and which have several.
struct Slots {
    /// Those two sets of bits, for 64 slots at a time.
    words: Vec<[u64; 2]>,
    count: usize,
    any_shared: bool,
}

impl Slots {
    fn new(count: usize) -> Self {
        Self { words: vec![[0; 2]; count.div_ceil(64)], count, any_shared: false }
    }

    #[inline]
    fn take(&mut self, slot: usize) {
        let [taken, shared] = &mut self.words[slot / 64];
        let bit = 1_u64 << (slot % 64);
        self.any_shared |= *taken & bit != 0;
        *shared |= *taken & bit;
        *taken |= bit;
    }

    #[inline]
    fn is_shared(&self, slot: usize) -> bool {
        self.words[slot / 64][1] & (1 << (slot % 64)) != 0
    }
}
