//! Range reads: as keys and values, or as columns for the coprocessor.
//!
//! Both take the delta of one window at a time.

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use arrow_array::RecordBatch;
use arrow_buffer::BooleanBuffer;
use bytes::Bytes;
use copra_compute::PhysicalType;
use copra_compute::codec::row::{ColumnId, ColumnSpec};
use copra_proto::ids::Timestamp;
use copra_proto::metadata::KeyRange;
use smallvec::SmallVec;

use super::cells::ColumnKey;
use super::delta::{Delta, Order};
use super::error::Result;
use super::merge::Segment;
use super::part::{Page, Part, Rows};
use super::selection::Selection;
use super::view::View;
use super::window::{Window, Windows};

/// Windows with fewer rows are joined into one batch, as long as they are of few enough pages.
const MIN_BATCH_ROWS: usize = if cfg!(test) { 16 } else { 1024 };
const MAX_BATCH_PAGE_BYTES: u64 = 16 << 20;
/// What a morsel counts for a window, besides the pages that it opens.
const WINDOW_COST_BYTES: u64 = 512;

#[derive(Clone, Debug)]
pub enum ScanColumn {
    /// The row's key, as `Binary`.
    Key,
    Value(ColumnSpec),
}

/// Says that the reader has no use for a row unless this column is within these bounds.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct IntegerBounds {
    pub column: ColumnId,
    pub physical: PhysicalType,
    pub values: RangeInclusive<i128>,
}

impl IntegerBounds {
    fn rule_out(&self, page: Page) -> bool {
        let key = ColumnKey { id: self.column, physical: self.physical };
        let stored = page.part.run().and_then(|run| run.extremes(page.index, key));
        stored.is_some_and(|s| s.end() < self.values.start() || s.start() > self.values.end())
    }
}

impl View {
    /// The first `limit` keys of `range` that have a value at `ts`, with those values.
    pub fn scan(
        &self,
        range: &KeyRange,
        ts: Timestamp,
        limit: usize,
    ) -> Result<Vec<(Bytes, Bytes)>> {
        let Some(range) = range.intersect(self.bounds()) else { return Ok(Vec::new()) };
        let parts = self.parts_at(&range, ts);
        let (mut buffer, mut ends) = (Vec::new(), Vec::new());
        for mut window in Windows::forward(&parts, &range) {
            if ends.len() == limit {
                break;
            }
            let mut selection = Selection::default();
            let delta = Delta::of(&mut window, ts, Order::ByKey)?;
            selection.add(&window, &delta, delta.segments.iter().copied());
            let keys = selection.keys()?;
            let rows = selection.rows()?;
            let readers: Vec<_> = rows.iter().map(Rows::reader).collect();
            for (source, row) in selection.places().take(limit - ends.len()) {
                buffer.extend_from_slice(keys[source].get(row));
                let key_end = buffer.len();
                readers[source].append(row, &mut buffer);
                ends.push((key_end, buffer.len()));
            }
        }
        let mut buffer = Bytes::from(buffer);
        let mut start = 0;
        let mut cut = |end: usize| buffer.split_to(end - std::mem::replace(&mut start, end));
        Ok(ends.into_iter().map(|(key_end, value_end)| (cut(key_end), cut(value_end))).collect())
    }

    /// Prepares a column scan of `ranges`, which are ascending and disjoint. Reads nothing.
    pub fn scanner(&self, ranges: &[KeyRange], ts: Timestamp, reverse: bool) -> Scanner {
        let mut ranges: Vec<_> = ranges.iter().filter_map(|r| r.intersect(self.bounds())).collect();
        let parts = ranges.first().zip(ranges.last()).map_or_else(Vec::new, |(first, last)| {
            self.parts_at(&KeyRange::new(first.start.clone(), last.end.clone()), ts)
        });
        if !reverse {
            ranges.reverse();
        }
        let rows_folded = self.layers.rows_folded.clone();
        Scanner { source: Arc::new(Source { parts, ts, reverse, rows_folded }), ranges }
    }

    fn parts_at(&self, range: &KeyRange, ts: Timestamp) -> Vec<Arc<Part>> {
        let mut parts = self.parts_in(range);
        parts.retain(|part| part.summary.matters_at(ts));
        parts
    }
}

struct Source {
    parts: Vec<Arc<Part>>,
    ts: Timestamp,
    reverse: bool,
    rows_folded: Arc<AtomicU64>,
}

impl Source {
    fn delta(&self, window: &mut Window, order: Order) -> Result<Arc<Delta>> {
        let delta = Delta::of(window, self.ts, order)?;
        if let Some(folded) = &delta.folded {
            self.rows_folded.fetch_add(folded.keys.len() as u64, Ordering::Relaxed);
        }
        Ok(delta)
    }
}

/// Cuts a column scan into morsels, which can be read in parallel.
pub struct Scanner {
    source: Arc<Source>,
    /// What is left, with the next range last.
    ranges: Vec<KeyRange>,
}

/// A stretch of a scan.
pub struct Morsel {
    source: Arc<Source>,
    /// In the order of the scan.
    ranges: Vec<KeyRange>,
    /// It has so few rows that nothing is worth doing for their whole pages.
    is_short: bool,
}

/// Rows of a scan in no particular order.
pub struct MaskedBatch {
    pub rows: RecordBatch,
    /// The rows that the reader sees, if not all. The others must have no effect.
    pub visible: Option<BooleanBuffer>,
}

impl Scanner {
    /// All that is left, if that is known to hold at most `limit` versions without reading anything.
    pub fn rest_if_within(&mut self, limit: usize) -> Option<Morsel> {
        if self.ranges.len() > limit {
            return None;
        }
        let morsel = self.short_morsel(self.ranges.iter().rev().cloned().collect(), limit)?;
        self.ranges.clear();
        Some(morsel)
    }

    /// A next stretch that ends within its first window, after about `rows` rows of the densest page,
    /// if that is known to hold at most `limit` versions without reading anything.
    pub fn next_rows_if_within(&mut self, rows: usize, limit: usize) -> Option<Morsel> {
        let Source { parts, reverse, .. } = &*self.source;
        let range = self.ranges.last()?;
        let window = Windows::new(parts, range, *reverse).next()?;
        let cuts = window.pages.iter().filter_map(|page| {
            let keys = page.cached_keys()?;
            let row = match *reverse {
                true => {
                    window.end.map_or(keys.len(), |end| keys.lower_bound(end)).checked_sub(rows)?
                }
                false => keys.lower_bound(window.start) + rows,
            };
            (row < keys.len()).then(|| Bytes::copy_from_slice(keys.get(row)))
        });
        let cut = if *reverse { cuts.max() } else { cuts.min() };
        let cut = cut.filter(|cut| *cut > range.start && range.ends_after(cut))?;
        let (taken, left) = cut_at(range, cut, *reverse);
        drop(window);
        let morsel = self.short_morsel(vec![taken], limit)?;
        *self.ranges.last_mut()? = left;
        Some(morsel)
    }

    fn short_morsel(&self, ranges: Vec<KeyRange>, limit: usize) -> Option<Morsel> {
        let morsel = Morsel { source: self.source.clone(), ranges, is_short: true };
        morsel.is_within(limit).then_some(morsel)
    }

    /// The next stretch, of about `target_bytes` uncompressed but at least one window. Once the
    /// scan is finished it is empty.
    pub fn next_morsel(&mut self, target_bytes: u64) -> Morsel {
        let Source { parts, reverse, .. } = &*self.source;
        let mut ranges = Vec::new();
        let mut bytes = 0;
        let mut previous = SmallVec::<[_; 8]>::new();
        while let Some(range) = self.ranges.pop() {
            let mut cut = None;
            for window in Windows::new(parts, &range, *reverse) {
                if bytes >= target_bytes.max(1) {
                    // Only the last window in key order has no end, and in reverse it comes first.
                    let edge = if *reverse { window.end } else { Some(window.start) };
                    cut = Some(Bytes::copy_from_slice(edge.unwrap_or_default()));
                    break;
                }
                let opened = window.pages.iter().filter(|page| !previous.contains(&page.id()));
                let opened = opened.map(|page| page.info().summary.bytes);
                // Sparse pages reach into many morsels, and would fill each with its first window.
                let cost = if bytes == 0 { opened.max().unwrap_or(0) } else { opened.sum() };
                bytes += WINDOW_COST_BYTES + cost;
                previous = window.pages.iter().map(|page| page.id()).collect();
            }
            let Some(cut) = cut else {
                ranges.push(range);
                continue;
            };
            let (taken, left) = cut_at(&range, cut, *reverse);
            if left != range {
                ranges.push(taken);
            }
            self.ranges.push(left);
            break;
        }
        Morsel { source: self.source.clone(), ranges, is_short: false }
    }

    /// Where the morsels so far end: the keys from this one up are left, or in reverse those below
    /// it. `None` once the scan is finished.
    pub fn resume_key(&self) -> Option<Bytes> {
        let next = self.ranges.last()?;
        Some(if self.source.reverse { &next.end } else { &next.start }.clone())
    }
}

/// The piece of `range` that a scan meets before `cut`, and the rest.
fn cut_at(range: &KeyRange, cut: Bytes, reverse: bool) -> (KeyRange, KeyRange) {
    let below = KeyRange::new(range.start.clone(), cut.clone());
    let above = KeyRange::new(cut, range.end.clone());
    if reverse { (above, below) } else { (below, above) }
}

/// Whether a segment may have rows within `bounds`. Pages are ruled out after the merge, in which
/// they still hide older versions.
fn usefulness(window: &Window, bounds: &[IntegerBounds]) -> impl Fn(&Segment) -> bool + use<> {
    let useful = |page: &Page| !bounds.iter().any(|bounds| bounds.rule_out(*page));
    let useful: SmallVec<[bool; 16]> = window.pages.iter().map(useful).collect();
    move |segment| useful.get(segment.source()).is_none_or(|useful| *useful)
}

fn is_full(selection: &Selection) -> bool {
    selection.len >= MIN_BATCH_ROWS || selection.page_bytes >= MAX_BATCH_PAGE_BYTES
}

/// The delta's one stretch of rows, if it is long enough to pass as a batch of its own, uncopied.
fn long_stretch(delta: &Delta) -> Option<Segment> {
    match delta.segments[..] {
        [only] if only.rows().len() >= MIN_BATCH_ROWS => Some(only),
        _ => None,
    }
}

impl Morsel {
    fn windows(&self) -> impl Iterator<Item = Window<'_>> {
        let Source { parts, reverse, .. } = &*self.source;
        self.ranges.iter().flat_map(|range| Windows::new(parts, range, *reverse))
    }

    /// Whether the morsel is known, without reading anything, to hold at most `limit` versions.
    pub fn is_within(&self, limit: usize) -> bool {
        let mut versions = 0;
        self.windows().all(|window| {
            for page in &window.pages {
                versions += page.cached_keys().map_or(page.len(), |keys| {
                    let start = keys.lower_bound(window.start);
                    window.end.map_or(keys.len(), |end| keys.seek(start, keys.len(), end)) - start
                });
            }
            versions += 1;
            versions <= limit
        })
    }

    /// Leaves out whole windows from the front, as long as they have at most `limit` visible rows
    /// together, and says how many they had. A clean page is counted without being read.
    pub fn skip(&mut self, limit: u64) -> Result<u64> {
        let Source { parts, reverse, .. } = &*self.source;
        let mut skipped = 0;
        let mut left = Vec::new();
        'counting: for (index, range) in self.ranges.iter().enumerate() {
            for mut window in Windows::new(parts, range, *reverse) {
                let rows = self.source.delta(&mut window, Order::Any)?.rows() as u64;
                if skipped + rows > limit {
                    left = self.ranges[index..].to_vec();
                    match *reverse {
                        true => {
                            left[0].end = Bytes::copy_from_slice(window.end.unwrap_or_default())
                        }
                        false => left[0].start = Bytes::copy_from_slice(window.start),
                    }
                    break 'counting;
                }
                skipped += rows;
            }
        }
        self.ranges = left;
        Ok(skipped)
    }

    /// The visible rows in the order of the scan. No batch is empty. Rows outside `bounds` may be
    /// left out.
    pub fn batches<'a>(
        &'a self,
        columns: &'a [ScanColumn],
        bounds: &'a [IntegerBounds],
    ) -> impl Iterator<Item = Result<RecordBatch>> + 'a {
        let reverse = self.source.reverse;
        let mut windows = self.windows();
        let mut held: Option<(Window, Arc<Delta>)> = None;
        let mut next_batch = move || {
            let mut selection = Selection::new(self.is_short);
            while !is_full(&selection) {
                let (window, delta) = match held.take() {
                    Some(held) => held,
                    None => {
                        let Some(mut window) = windows.next() else { break };
                        let delta = self.source.delta(&mut window, Order::ByKey)?;
                        (window, delta)
                    }
                };
                if selection.len > 0 && long_stretch(&delta).is_some() {
                    held = Some((window, delta));
                    break;
                }
                let segments = delta.segments.iter().copied().filter(usefulness(&window, bounds));
                if reverse {
                    selection.add(&window, &delta, segments.rev());
                } else {
                    selection.add(&window, &delta, segments);
                }
            }
            (selection.len > 0).then(|| selection.into_batch(columns, reverse)).transpose()
        };
        std::iter::from_fn(move || next_batch().transpose())
    }

    /// As [`Self::batches`], for a reader to whom order means nothing. A page beneath scattered
    /// writes passes uncopied, with a mask, and the new rows follow in batches of their own.
    pub fn masked_batches<'a>(
        &'a self,
        columns: &'a [ScanColumn],
        bounds: &'a [IntegerBounds],
    ) -> impl Iterator<Item = Result<MaskedBatch>> + 'a {
        let mut windows = self.windows();
        let mut loose = Selection::new(self.is_short);
        let mut next_batch = move || -> Result<Option<MaskedBatch>> {
            while !is_full(&loose)
                && let Some(mut window) = windows.next()
            {
                let delta = self.source.delta(&mut window, Order::Any)?;
                let is_useful = usefulness(&window, bounds);
                let masked = delta.masked.as_ref();
                let alone = masked.map(|masked| masked.rows).or_else(|| long_stretch(&delta));
                if masked.is_some() || alone.is_none() {
                    loose.add(&window, &delta, delta.segments.iter().copied().filter(&is_useful));
                }
                if let Some(alone) = alone.filter(&is_useful) {
                    let mut selection = Selection::new(self.is_short);
                    selection.add(&window, &delta, [alone].into_iter());
                    let visible = masked.map(|masked| masked.visible.clone());
                    selection.visible = visible.clone();
                    let rows = selection.into_batch(columns, false)?;
                    return Ok(Some(MaskedBatch { rows, visible }));
                }
            }
            let selection = std::mem::replace(&mut loose, Selection::new(self.is_short));
            let rows = (selection.len > 0).then(|| selection.into_batch(columns, false));
            Ok(rows.transpose()?.map(|rows| MaskedBatch { rows, visible: None }))
        };
        std::iter::from_fn(move || next_batch().transpose())
    }
}
