//! Turns the segments that a scan has chosen into a batch of columns.
//!
//! One segment passes as slices of the cached arrays. Several are copied together.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::Arc;

use arrow_array::builder::BinaryBuilder;
use arrow_array::{ArrayRef, BooleanArray, RecordBatch, Scalar, UInt32Array};
use arrow_buffer::BooleanBuffer;
use arrow_select::take::take_arrays;
use arrow_select::zip::zip;
use copra_compute::codec::row::{ColumnSpec, RowWriter, RowsToColumns};
use copra_compute::{PhysicalType, batch_of};
use smallvec::SmallVec;

use super::cells::{Cells, Column, ColumnKey};
use super::delta::{Delta, Folded};
use super::error::Result;
use super::gather::gather;
use super::merge::Segment;
use super::page::Keys;
use super::part::{Page, Rows, Stretch};
use super::scan::ScanColumn;
use super::version::Kind;
use super::window::Window;

enum Source<'a> {
    Stored(Page<'a>),
    Folded(Arc<Folded>),
}

impl Source<'_> {
    fn is_row_store(&self) -> bool {
        matches!(self, Self::Stored(page) if page.part.run().is_none())
    }
}

/// Rows chosen from one or more windows.
#[derive(Default)]
pub(super) struct Selection<'a> {
    /// Only those that some segment refers to.
    sources: Vec<Source<'a>>,
    segments: Vec<Segment>,
    pub len: usize,
    pub page_bytes: u64,
    /// Whether to decode only the chosen rows of the row store, and not their pages for the cache.
    is_short: bool,
    /// Which rows count, if not all. The others may be deletes or operands, and get any values.
    pub visible: Option<BooleanBuffer>,
}

impl<'a> Selection<'a> {
    pub fn new(is_short: bool) -> Self {
        Self { is_short, ..Self::default() }
    }

    /// `segments` are some of the window's `delta`.
    pub fn add(
        &mut self,
        window: &Window<'a>,
        delta: &Delta,
        segments: impl Iterator<Item = Segment>,
    ) {
        let mut places = SmallVec::<[_; 5]>::from_elem(None, window.pages.len() + 1);
        for segment in segments {
            let place = *places[segment.source()].get_or_insert_with(|| {
                match (window.pages.get(segment.source()), &delta.folded) {
                    (Some(page), _) => self.place_of(*page),
                    (None, Some(folded)) => self
                        .push(Source::Folded(folded.clone()), folded.values.values().len() as u64),
                    (None, None) => unreachable!("a delta refers to folded rows that it lacks"),
                }
            });
            self.len += segment.rows().len();
            self.segments.push(Segment::new(place, segment.rows()));
        }
    }

    fn place_of(&mut self, page: Page<'a>) -> usize {
        let is_page = |source: &Source| matches!(source, Source::Stored(p) if p.id() == page.id());
        let known = self.sources.iter().rposition(is_page);
        known.unwrap_or_else(|| self.push(Source::Stored(page), page.info().summary.bytes))
    }

    fn push(&mut self, source: Source<'a>, bytes: u64) -> usize {
        self.page_bytes += bytes;
        self.sources.push(source);
        self.sources.len() - 1
    }

    /// Each row, as its source's position and its own.
    pub fn places(&self) -> impl Iterator<Item = (usize, usize)> {
        self.segments.iter().flat_map(|segment| segment.rows().map(|row| (segment.source(), row)))
    }

    /// Each source, with its rows from the first that is chosen to the last.
    fn spans(&self) -> impl Iterator<Item = (&Source<'a>, Range<usize>)> {
        let mut spans = SmallVec::<[_; 8]>::from_elem((usize::MAX, 0), self.sources.len());
        for segment in &self.segments {
            let (start, end) = &mut spans[segment.source()];
            (*start, *end) = (segment.rows().start.min(*start), segment.rows().end.max(*end));
        }
        self.sources.iter().zip(spans.into_iter().map(|(start, end)| start..end))
    }

    /// Of each source.
    pub fn rows(&self) -> Result<Vec<Rows<'_>>> {
        let rows = self.spans().map(|(source, rows)| match source {
            Source::Stored(page) => page.rows_in(rows),
            Source::Folded(folded) => Ok(Rows::Encoded(&folded.values)),
        });
        rows.collect()
    }

    /// Of each source.
    pub fn keys(&self) -> Result<Vec<Arc<Keys>>> {
        let keys = self.sources.iter().map(|source| match source {
            Source::Stored(page) => page.keys(),
            Source::Folded(folded) => Ok(folded.keys.clone()),
        });
        keys.collect()
    }

    /// In reverse the segments were added last first, though each still runs forward.
    pub fn into_batch(mut self, columns: &[ScanColumn], reverse: bool) -> Result<RecordBatch> {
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
                ScanColumn::Key => arrays.push(self.key_column()?),
                ScanColumn::Value(_) => arrays.extend(values.next()),
            }
        }
        if reverse {
            let backwards = UInt32Array::from_iter_values((0..self.len as u32).rev());
            arrays = take_arrays(&arrays, &backwards, None)?;
        }
        Ok(batch_of(arrays, self.len))
    }

    fn key_column(&self) -> Result<ArrayRef> {
        let column =
            |keys: &Arc<Keys>| Column { values: Arc::new(keys.array().clone()), absent: None };
        let columns: Vec<_> = self.keys()?.iter().map(column).collect();
        let sources: Vec<_> = columns.iter().map(Some).collect();
        Ok(gather(PhysicalType::Binary, &sources, &self.segments).values)
    }

    fn values(&self, specs: &[&ColumnSpec]) -> Result<Vec<ArrayRef>> {
        if specs.is_empty() {
            return Ok(Vec::new());
        }
        let key_of = |spec: &ColumnSpec| ColumnKey { id: spec.id, physical: spec.ty.physical() };
        let wanted: SmallVec<[_; 8]> = specs.iter().map(|spec| key_of(spec)).collect();
        let excerpt = if self.is_short { self.excerpt(&wanted)? } else { None };
        let stretches = self.spans().map(|(source, rows)| match (source, &excerpt) {
            (_, Some((cells, _))) if source.is_row_store() => Ok(cells.clone().into()),
            (Source::Stored(page), _) => page.projection(rows, &wanted),
            (Source::Folded(folded), _) => folded.cells().map(Stretch::from),
        });
        let stretches = stretches.collect::<Result<SmallVec<[Stretch; 4]>>>()?;
        let mut segments = Cow::from(excerpt.as_ref().map_or(&self.segments, |(_, rows)| rows));
        if stretches.iter().any(|stretch| stretch.first_row > 0) {
            for segment in segments.to_mut() {
                let (rows, first) = (segment.rows(), stretches[segment.source()].first_row);
                *segment = Segment::new(segment.source(), rows.start - first..rows.end - first);
            }
        }
        let pages: SmallVec<[&Cells; 4]> =
            stretches.iter().map(|stretch| &*stretch.cells).collect();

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
            let Column { values, absent } = gather(key.physical, &sources, &segments);
            let Some(absent) = absent.filter(|_| !spec.default.is_null()) else {
                return Ok(values);
            };
            let default = Scalar::new(spec.default.to_array(&spec.ty, 1)?);
            Ok(zip(&BooleanArray::from(absent), &default, &values)?)
        };
        specs.iter().map(column).collect()
    }

    /// The chosen rows of the row store as one set of columns, and the segments with those rows
    /// renumbered to match. `None` if there are none, or they are not all as `wanted` expects.
    fn excerpt(&self, wanted: &[ColumnKey]) -> Result<Option<(Arc<Cells>, Vec<Segment>)>> {
        if !self.sources.iter().any(Source::is_row_store) {
            return Ok(None);
        }
        let (mut values, mut count) = (BinaryBuilder::with_capacity(self.len, 1024), 0);
        let mut segments = self.segments.clone();
        for segment in &mut segments {
            if let source @ Source::Stored(page) = &self.sources[segment.source()]
                && source.is_row_store()
                && let Rows::Encoded(encoded) = page.rows()?
            {
                segment.rows().for_each(|row| values.append_value(encoded.value(row)));
                let rows = count..count + segment.rows().len();
                count = rows.end;
                *segment = Segment::new(segment.source(), rows);
            }
        }
        let cells = Cells::project(&values.finish(), &vec![Kind::Put; count], wanted.to_vec());
        Ok(cells.map(|cells| (Arc::new(cells), segments)))
    }

    /// For pages with a column of another type than was asked for, or with values that are not plain
    /// rows. The row codec decides what can be converted.
    fn values_row_by_row(&self, specs: &[&ColumnSpec]) -> Result<Vec<ArrayRef>> {
        let specs: Vec<ColumnSpec> = specs.iter().copied().cloned().collect();
        let mut columns = RowsToColumns::new(&specs, self.len);
        let rows = self.rows()?;
        let readers: Vec<_> = rows.iter().map(Rows::reader).collect();
        let mut value = Vec::new();
        for (position, (source, row)) in self.places().enumerate() {
            value.clear();
            if self.visible.as_ref().is_none_or(|visible| visible.value(position)) {
                readers[source].append(row, &mut value);
            } else {
                RowWriter::new(&mut value);
            }
            columns.push(&value)?;
        }
        Ok(columns.finish()?)
    }
}
