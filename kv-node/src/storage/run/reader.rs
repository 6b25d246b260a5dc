//! Reads and decodes one piece of one page. Caching is the caller's business.

use std::ops::{Range, RangeInclusive};
use std::sync::atomic::{AtomicU8, Ordering::Relaxed};
use std::sync::{Arc, LazyLock};

use arrow_array::cast::AsArray;
use arrow_array::types::UInt64Type;
use arrow_array::{Array, ArrayRef};
use arrow_buffer::BooleanBuffer;
use arrow_schema::{Field, Schema};
use arrow_select::concat::concat;
use bytes::Bytes;
use copra_compute::PhysicalType;
use copra_proto::ids::Timestamp;
use parquet::arrow::arrow_reader::{ParquetRecordBatchReader, RowGroups, RowSelection};
use parquet::arrow::{
    ArrowSchemaConverter, FieldLevels, ProjectionMask, parquet_to_arrow_field_levels,
};
use parquet::bloom_filter::Sbbf;
use parquet::column::page::{PageIterator, PageReader};
use parquet::errors::{ParquetError, Result as ParquetResult};
use parquet::file::metadata::{
    ColumnChunkMetaData, FileMetaData, ParquetMetaData, RowGroupMetaData,
};
use parquet::file::serialized_reader::SerializedPageReader;
use prost::Message;

use super::FileGuard;
use super::format::{
    Bloom, COMPRESSION, ColumnLayout, Extent, FORMAT_VERSION, Index, PageLayout, RunEntry,
    Signposts,
};
use crate::storage::cells::{Column, ColumnKey};
use crate::storage::error::{Result, StorageError};
use crate::storage::node::Resources;
use crate::storage::page::{Keys, Origins, PageInfo, Stamps, Summary};
use crate::storage::part::{Body, Part, PartId};
use crate::storage::ranks::Ranks;
use crate::storage::version::Kind;

/// Decoding a piece whole costs about as much as this many reads of a few of its rows.
const SHORT_READS_BEFORE_CACHING: u8 = if cfg!(test) { 6 } else { 16 };

pub(in crate::storage) struct RunFile {
    pub entry: RunEntry,
    pub guard: FileGuard,
    layouts: Vec<PageLayout>,
    /// For each page, up to [`SHORT_READS_BEFORE_CACHING`].
    short_reads: Box<[AtomicU8]>,
}

/// Reads a run's index.
pub(in crate::storage) fn open(
    entry: RunEntry,
    guard: FileGuard,
    resources: &Arc<Resources>,
) -> Result<Arc<Part>> {
    let index = read_index(&entry, &guard)?;
    RunFile::into_part(resources.next_part_id(), entry, guard, index, resources)
}

/// Like [`open`], but a run that is missing or has a damaged index becomes one page that cannot be
/// read. Whatever might need its versions then fails, and everything else goes on.
pub(in crate::storage) fn open_listed(
    entry: RunEntry,
    guard: FileGuard,
    resources: &Arc<Resources>,
) -> Result<Arc<Part>> {
    let index = match (read_index(&entry, &guard), &entry.outline) {
        (Err(_), Some(outline)) if guard.is_damaged() => {
            let nowhere = Extent { offset: u64::MAX, len: 1, checksum: 0 };
            let layout = PageLayout {
                key: nowhere,
                commit_ts: nowhere,
                start_ts: nowhere,
                kind: nowhere,
                ..PageLayout::default()
            };
            Index { pages: vec![outline.clone()], layouts: vec![layout] }
        }
        (index, _) => index?,
    };
    RunFile::into_part(resources.next_part_id(), entry, guard, index, resources)
}

fn read_index(entry: &RunEntry, guard: &FileGuard) -> Result<Index> {
    let file = entry.file();
    if entry.format != FORMAT_VERSION {
        return Err(StorageError::Unsupported {
            file,
            feature: format!("format {}", entry.format),
        });
    }
    let index = Index::decode(&read(entry, guard, entry.index)?[..]);
    index.map_err(|error| StorageError::corrupt(file, error))
}

fn read(entry: &RunEntry, guard: &FileGuard, extent: Extent) -> Result<Bytes> {
    let Extent { offset, len, checksum } = extent;
    if offset.saturating_add(len) > entry.file_bytes {
        return Err(guard.condemn(format!("the piece at byte {offset} runs past the end")));
    }
    let bytes = guard.read(offset, len as usize)?;
    if crc32fast::hash(&bytes) != checksum {
        return Err(guard.condemn(format!("wrong checksum at byte {offset}")));
    }
    Ok(bytes)
}

fn column_key(column: &ColumnLayout) -> Option<ColumnKey> {
    Some(ColumnKey { id: column.id, physical: *PhysicalType::ALL.get(column.physical as usize)? })
}

impl RunFile {
    pub(super) fn into_part(
        id: PartId,
        mut entry: RunEntry,
        guard: FileGuard,
        Index { pages, layouts }: Index,
        resources: &Arc<Resources>,
    ) -> Result<Arc<Part>> {
        let file = entry.file();
        if pages.is_empty()
            || pages.len() != layouts.len()
            || pages.iter().any(|page| page.summary.versions == 0)
        {
            return Err(StorageError::corrupt(file, "its index is inconsistent"));
        }
        if layouts.iter().flat_map(|page| &page.columns).any(|column| column_key(column).is_none())
        {
            return Err(StorageError::Unsupported { file, feature: "a column type".to_owned() });
        }
        entry.outline = Some(PageInfo {
            first_key: pages[0].first_key.clone(),
            last_key: pages[pages.len() - 1].last_key.clone(),
            summary: pages.iter().map(|page| page.summary).fold(Summary::EMPTY, Summary::plus),
            // The rows of a clean page are counted without reading it.
            clean: false,
        });
        let short_reads = pages.iter().map(|_| AtomicU8::new(0)).collect();
        let body = Body::Run(Box::new(Self { entry, guard, layouts, short_reads }));
        Ok(Arc::new(Part::new(id, pages, body, resources.clone())))
    }

    pub fn column_keys(&self, page: usize) -> impl Iterator<Item = ColumnKey> {
        self.layouts[page].columns.iter().filter_map(column_key)
    }

    /// Bounds on the column's values that are not NULL, if every put of the page has the column.
    pub fn extremes(&self, page: usize, key: ColumnKey) -> Option<RangeInclusive<i128>> {
        let mut columns = self.layouts[page].columns.iter();
        let column = columns.find(|column| column_key(column) == Some(key))?;
        let extremes = column.extremes.filter(|_| column.absent.is_none())?;
        Some(extremes.min.into()..=extremes.max.into())
    }

    /// Counts a read of a few rows that missed the cache, and says whether the page has had too few
    /// of them to be worth decoding whole.
    pub fn is_seldom_read(&self, page: usize) -> bool {
        let count = |reads| (reads < SHORT_READS_BEFORE_CACHING).then(|| reads + 1);
        self.short_reads[page].fetch_update(Relaxed, Relaxed, count).is_ok()
    }

    /// The rows, among the page's `rows`, outside which `key` has no version.
    pub fn rows_around(&self, page: usize, rows: usize, key: &[u8]) -> Result<Range<usize>> {
        let Some(extent) = self.layouts[page].signposts else { return Ok(0..rows) };
        let signposts = Signposts::decode(self.read(extent)?);
        let signposts = signposts.map_err(|error| StorageError::corrupt(self.entry.file(), error));
        Ok(signposts?.around(key, rows))
    }

    pub fn keys(&self, page: usize, wanted: Range<usize>) -> Result<Keys> {
        let array = self.decode(self.layouts[page].key, PhysicalType::Binary, wanted)?;
        Ok(Keys::new(array.as_binary().clone()))
    }

    pub fn stamps(&self, page: usize, info: &PageInfo, wanted: Range<usize>) -> Result<Stamps> {
        let layout = &self.layouts[page];
        let kinds = if info.clean {
            vec![Kind::Put; wanted.len()]
        } else {
            let kinds = self.numbers(layout.kind, wanted.clone(), Kind::from_code)?.into_iter();
            kinds.collect::<Option<_>>().ok_or_else(|| StorageError::Unsupported {
                file: self.entry.file(),
                feature: "a kind of version".to_owned(),
            })?
        };
        Ok(Stamps { commit_ts: self.numbers(layout.commit_ts, wanted, Timestamp)?, kinds })
    }

    pub fn origins(&self, page: usize, rows: usize) -> Result<Origins> {
        Ok(Origins { start_ts: self.numbers(self.layouts[page].start_ts, 0..rows, Timestamp)? })
    }

    /// What loads the page's Bloom filter, if it has one.
    pub fn bloom(&self, page: usize) -> Option<impl FnOnce() -> Result<Bloom>> {
        let extent = self.layouts[page].bloom?;
        Some(move || Ok(Bloom(Sbbf::new(&self.read(extent)?))))
    }

    /// What loads the page's ranks, if it has them.
    pub fn ranks(&self, page: usize, info: &PageInfo) -> Option<impl FnOnce() -> Result<Ranks>> {
        let (extent, rows) = (self.layouts[page].ranks?, info.summary.versions as usize);
        Some(move || {
            let ranks = Ranks::from_bits(&info.first_key, rows, &self.read(extent)?);
            ranks
                .ok_or_else(|| StorageError::corrupt(self.entry.file(), "its ranks are miscounted"))
        })
    }

    /// `key` is one of [`Self::column_keys`].
    pub fn column(&self, page: usize, rows: usize, key: ColumnKey) -> Result<Column> {
        let column = self.column_layout(page, key);
        let values = self.decode(column.values, key.physical, 0..rows)?;
        Ok(Column { values, absent: self.absent(column, rows)? })
    }

    /// Whether it is a long column of strings.
    pub fn has_blocks(&self, page: usize, key: ColumnKey) -> bool {
        !self.column_layout(page, key).blocks.is_empty()
    }

    /// The `wanted` rows of a column, which are some but not none, from only the blocks that hold them.
    pub fn column_rows(
        &self,
        page: usize,
        rows: usize,
        key: ColumnKey,
        wanted: Range<usize>,
    ) -> Result<Column> {
        let column = self.column_layout(page, key);
        let values = match column.blocks[..] {
            [] => self.decode(column.values, key.physical, wanted.clone())?,
            _ => self.decode_blocks(column, key.physical, rows, &wanted)?,
        };
        let absent = self.absent(column, rows)?;
        Ok(Column { values, absent: absent.map(|bits| bits.slice(wanted.start, wanted.len())) })
    }

    fn decode_blocks(
        &self,
        column: &ColumnLayout,
        physical: PhysicalType,
        rows: usize,
        wanted: &Range<usize>,
    ) -> Result<ArrayRef> {
        let (mut offset, mut start) = (column.values.offset, 0);
        let mut pieces = Vec::new();
        for block in &column.blocks {
            let (len, end) = (u64::from(block.len), start + block.rows as usize);
            let shared = wanted.start.max(start)..wanted.end.min(end);
            if !shared.is_empty() {
                let extent = Extent { offset, len, checksum: block.checksum };
                pieces.push(self.decode(
                    extent,
                    physical,
                    shared.start - start..shared.end - start,
                )?);
            }
            (offset, start) = (offset.saturating_add(len), end);
        }
        if start != rows {
            return Err(StorageError::corrupt(self.entry.file(), "its index is inconsistent"));
        }
        Ok(concat(&pieces.iter().map(|piece| &**piece).collect::<Vec<_>>())?)
    }

    fn column_layout(&self, page: usize, key: ColumnKey) -> &ColumnLayout {
        let columns = &self.layouts[page].columns;
        &columns[columns.partition_point(|column| column_key(column) < Some(key))]
    }

    fn absent(&self, column: &ColumnLayout, rows: usize) -> Result<Option<BooleanBuffer>> {
        let absent = column.absent.map(|extent| match self.read(extent)? {
            bits if bits.len() * 8 >= rows => Ok(BooleanBuffer::new(bits.into(), 0, rows)),
            _ => Err(StorageError::corrupt(self.entry.file(), "a bitmap is too short")),
        });
        absent.transpose()
    }

    fn read(&self, extent: Extent) -> Result<Bytes> {
        read(&self.entry, &self.guard, extent)
    }

    fn numbers<T>(
        &self,
        extent: Extent,
        rows: Range<usize>,
        convert: fn(u64) -> T,
    ) -> Result<Vec<T>> {
        let array = self.decode(extent, PhysicalType::UInt64, rows)?;
        Ok(array
            .as_primitive::<UInt64Type>()
            .values()
            .iter()
            .map(|value| convert(*value))
            .collect())
    }

    fn decode(
        &self,
        extent: Extent,
        physical: PhysicalType,
        rows: Range<usize>,
    ) -> Result<ArrayRef> {
        let shape = &SHAPES[physical as usize];
        let chunk = ColumnChunk { bytes: self.read(extent)?, rows, shape };
        chunk.decode().map_err(|error| StorageError::corrupt(self.entry.file(), error))
    }
}

/// The description of a file with one column. A column chunk is decoded as such a file's only
/// one, which spares keeping each run's footer in memory.
struct Shape {
    metadata: ParquetMetaData,
    levels: FieldLevels,
}

static SHAPES: LazyLock<[Shape; PhysicalType::ALL.len()]> = LazyLock::new(|| {
    let shape = |physical: PhysicalType| -> ParquetResult<Shape> {
        let schema = Schema::new(vec![Field::new("values", physical.arrow(), true)]);
        let descriptor = Arc::new(ArrowSchemaConverter::new().convert(&schema)?);
        let levels = parquet_to_arrow_field_levels(
            &descriptor,
            ProjectionMask::all(),
            Some(schema.fields()),
        )?;
        let file = FileMetaData::new(2, 0, None, None, descriptor, None);
        Ok(Shape { metadata: ParquetMetaData::new(file, Vec::new()), levels })
    };
    PhysicalType::ALL.map(|physical| shape(physical).expect("Parquet has every physical type"))
});

struct ColumnChunk {
    bytes: Bytes,
    /// Those to decode. The blocks before them are passed over.
    rows: Range<usize>,
    shape: &'static Shape,
}

impl ColumnChunk {
    fn decode(&self) -> ParquetResult<ArrayRef> {
        let (levels, rows) = (&self.shape.levels, self.rows.len());
        let selection = (self.rows.start > 0).then(|| {
            RowSelection::from_consecutive_ranges(std::iter::once(self.rows.clone()), self.rows.end)
        });
        let mut reader =
            ParquetRecordBatchReader::try_new_with_row_groups(levels, self, rows, selection)?;
        let batch = reader.next().transpose()?.filter(|batch| batch.num_rows() == rows);
        let batch = batch.ok_or_else(|| ParquetError::EOF("a column is too short".to_owned()))?;
        let mut array = batch.column(0).clone();
        drop(batch);
        array.shrink_to_fit();
        Ok(array)
    }
}

impl RowGroups for ColumnChunk {
    fn num_rows(&self) -> usize {
        self.rows.end
    }

    fn column_chunks(&self, column: usize) -> ParquetResult<Box<dyn PageIterator>> {
        let descriptor = self.shape.metadata.file_metadata().schema_descr().column(column);
        let chunk = ColumnChunkMetaData::builder(descriptor)
            .set_compression(COMPRESSION)
            .set_total_compressed_size(self.bytes.len() as i64)
            .set_num_values(self.rows.end as i64)
            .build()?;
        let pages =
            SerializedPageReader::new(Arc::new(self.bytes.clone()), &chunk, self.rows.end, None)?;
        Ok(Box::new(OneChunk(Some(Box::new(pages)))))
    }

    fn row_groups(&self) -> Box<dyn Iterator<Item = &RowGroupMetaData> + '_> {
        Box::new(std::iter::empty())
    }

    fn metadata(&self) -> &ParquetMetaData {
        &self.shape.metadata
    }
}

struct OneChunk(Option<Box<dyn PageReader>>);

impl Iterator for OneChunk {
    type Item = ParquetResult<Box<dyn PageReader>>;

    fn next(&mut self) -> Option<Self::Item> {
        self.0.take().map(Ok)
    }
}

impl PageIterator for OneChunk {}
