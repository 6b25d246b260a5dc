//! Range reads: as keys and values, or as columns for the coprocessor.
//!
//! Both merge one window at a time into segments. A column scan passes a window of one segment on
//! as slices of the cached arrays, and copies the others together.

use std::ops::RangeInclusive;
use std::sync::Arc;

use arrow_array::{ArrayRef, BooleanArray, RecordBatch, Scalar, UInt32Array};
use arrow_select::take::take_arrays;
use arrow_select::zip::zip;
use bytes::Bytes;
use copra_compute::codec::row::{ColumnId, ColumnSpec, RowsToColumns};
use copra_compute::{PhysicalType, batch_of};
use copra_proto::ids::Timestamp;
use copra_proto::metadata::KeyRange;
use smallvec::SmallVec;

use super::cells::{Cells, Column, ColumnKey};
use super::error::Result;
use super::gather::gather;
use super::merge::{self, Segment};
use super::part::{Page, Part, Rows};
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
            let segments = merge::visible(&mut window, ts)?;
            selection.add(&window, segments.iter().copied());
            let keys =
                selection.pages.iter().map(|page| page.keys()).collect::<Result<Vec<_>>>()?;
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
        Scanner { source: Arc::new(Source { parts, ts, reverse }), ranges }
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
}

impl Scanner {
    /// The next stretch, of about `target_bytes` uncompressed but at least one window. Once the
    /// scan is finished it is empty.
    pub fn next_morsel(&mut self, target_bytes: u64) -> Morsel {
        let Source { parts, reverse, .. } = &*self.source;
        let mut ranges = Vec::new();
        let mut bytes = 0;
        let mut previous = SmallVec::<[_; 4]>::new();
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
                bytes += WINDOW_COST_BYTES + opened.map(|p| p.info().summary.bytes).sum::<u64>();
                previous = window.pages.iter().map(|page| page.id()).collect();
            }
            let Some(cut) = cut else {
                ranges.push(range);
                continue;
            };
            let below = KeyRange::new(range.start.clone(), cut.clone());
            let above = KeyRange::new(cut.clone(), range.end.clone());
            let (taken, left) = if *reverse { (above, below) } else { (below, above) };
            if left != range {
                ranges.push(taken);
            }
            self.ranges.push(left);
            break;
        }
        Morsel { source: self.source.clone(), ranges }
    }

    /// Where the morsels so far end: the keys from this one up are left, or in reverse those below
    /// it. `None` once the scan is finished.
    pub fn resume_key(&self) -> Option<Bytes> {
        let next = self.ranges.last()?;
        Some(if self.source.reverse { &next.end } else { &next.start }.clone())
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

    /// The visible rows in the order of the scan. No batch is empty. Rows outside `bounds` may be
    /// left out.
    pub fn batches<'a>(
        &'a self,
        columns: &'a [ScanColumn],
        bounds: &'a [IntegerBounds],
    ) -> impl Iterator<Item = Result<RecordBatch>> + 'a {
        let Source { ts, reverse, .. } = *self.source;
        let mut windows = self.windows();
        let mut held: Option<(Window, Arc<[Segment]>)> = None;
        let mut next_batch = move || {
            let mut selection = Selection::default();
            while selection.len < MIN_BATCH_ROWS && selection.page_bytes < MAX_BATCH_PAGE_BYTES {
                let (window, segments) = match held.take() {
                    Some(held) => held,
                    None => {
                        let Some(mut window) = windows.next() else { break };
                        let segments = merge::visible(&mut window, ts)?;
                        (window, segments)
                    }
                };
                if selection.len > 0
                    && matches!(*segments, [only] if only.rows().len() >= MIN_BATCH_ROWS)
                {
                    held = Some((window, segments));
                    break;
                }
                // Pages are ruled out after the merge, in which they still hide older versions.
                let useful = |page: &Page| !bounds.iter().any(|bounds| bounds.rule_out(*page));
                let useful: SmallVec<[bool; 8]> = window.pages.iter().map(useful).collect();
                let segments = segments.iter().copied().filter(|segment| useful[segment.source()]);
                if reverse {
                    selection.add(&window, segments.rev());
                } else {
                    selection.add(&window, segments);
                }
            }
            (selection.len > 0).then(|| selection.into_batch(columns, reverse)).transpose()
        };
        std::iter::from_fn(move || next_batch().transpose())
    }
}

/// Rows chosen from one or more windows.
#[derive(Default)]
struct Selection<'a> {
    /// Only pages that some segment refers to.
    pages: Vec<Page<'a>>,
    segments: Vec<Segment>,
    len: usize,
    page_bytes: u64,
}

impl<'a> Selection<'a> {
    fn add(&mut self, window: &Window<'a>, segments: impl Iterator<Item = Segment>) {
        let mut places = SmallVec::<[_; 4]>::from_elem(None, window.pages.len());
        for segment in segments {
            let place = *places[segment.source()].get_or_insert_with(|| {
                let page = window.pages[segment.source()];
                self.pages.iter().rposition(|known| known.id() == page.id()).unwrap_or_else(|| {
                    self.page_bytes += page.info().summary.bytes;
                    self.pages.push(page);
                    self.pages.len() - 1
                })
            });
            self.len += segment.rows().len();
            self.segments.push(Segment::new(place, segment.rows()));
        }
    }

    /// Each row, as its page's position and its own.
    fn places(&self) -> impl Iterator<Item = (usize, usize)> {
        self.segments.iter().flat_map(|segment| segment.rows().map(|row| (segment.source(), row)))
    }

    fn rows(&self) -> Result<Vec<Rows<'a>>> {
        self.pages.iter().map(|page| page.rows()).collect()
    }

    /// In reverse the segments were added last first, though each still runs forward.
    fn into_batch(mut self, columns: &[ScanColumn], reverse: bool) -> Result<RecordBatch> {
        if reverse {
            self.segments.reverse();
        }
        let specs = columns.iter().filter_map(|column| match column {
            ScanColumn::Key => None,
            ScanColumn::Value(spec) => Some(spec),
        });
        let mut values = self.values(&specs.collect::<Vec<_>>())?.into_iter();
        let mut arrays = Vec::with_capacity(columns.len());
        for column in columns {
            match column {
                ScanColumn::Key => arrays.push(self.keys()?),
                ScanColumn::Value(_) => arrays.extend(values.next()),
            }
        }
        if reverse {
            let backwards = UInt32Array::from_iter_values((0..self.len as u32).rev());
            arrays = take_arrays(&arrays, &backwards, None)?;
        }
        Ok(batch_of(arrays, self.len))
    }

    fn keys(&self) -> Result<ArrayRef> {
        let column = |page: &Page| {
            Ok(Column { values: Arc::new(page.keys()?.array().clone()), absent: None })
        };
        let columns = self.pages.iter().map(column).collect::<Result<Vec<_>>>()?;
        let sources: Vec<_> = columns.iter().map(Some).collect();
        Ok(gather(PhysicalType::Binary, &sources, &self.segments).values)
    }

    fn values(&self, specs: &[&ColumnSpec]) -> Result<Vec<ArrayRef>> {
        if specs.is_empty() {
            return Ok(Vec::new());
        }
        let key_of = |spec: &ColumnSpec| ColumnKey { id: spec.id, physical: spec.ty.physical() };
        let wanted: SmallVec<[_; 8]> = specs.iter().map(|spec| key_of(spec)).collect();
        let pages = self.pages.iter().map(|page| page.projection(&wanted));
        let pages = pages.collect::<Result<Vec<Arc<Cells>>>>()?;

        let unexpected = |key: ColumnKey| {
            key == ColumnKey::OPAQUE || wanted.iter().any(|want| want.id == key.id && *want != key)
        };
        if pages.iter().flat_map(|cells| &cells.columns).any(|(key, _)| unexpected(*key)) {
            return self.values_row_by_row(specs);
        }
        let column = |spec: &&ColumnSpec| {
            let key = key_of(spec);
            let sources: Vec<_> = pages.iter().map(|cells| cells.get(key)).collect();
            if sources.iter().all(Option::is_none) {
                return Ok(spec.default.to_array(&spec.ty, self.len)?);
            }
            let Column { values, absent } = gather(key.physical, &sources, &self.segments);
            let Some(absent) = absent.filter(|_| !spec.default.is_null()) else {
                return Ok(values);
            };
            let default = Scalar::new(spec.default.to_array(&spec.ty, 1)?);
            Ok(zip(&BooleanArray::from(absent), &default, &values)?)
        };
        specs.iter().map(column).collect()
    }

    /// For pages with a column of another type than was asked for, or with values that are not plain
    /// rows. The row codec decides what can be converted.
    fn values_row_by_row(&self, specs: &[&ColumnSpec]) -> Result<Vec<ArrayRef>> {
        let specs: Vec<ColumnSpec> = specs.iter().copied().cloned().collect();
        let mut columns = RowsToColumns::new(&specs, self.len);
        let rows = self.rows()?;
        let readers: Vec<_> = rows.iter().map(Rows::reader).collect();
        let mut value = Vec::new();
        for (source, row) in self.places() {
            value.clear();
            readers[source].append(row, &mut value);
            columns.push(&value)?;
        }
        Ok(columns.finish()?)
    }
}
