//! Reads and decodes one piece of one page. Caching is the caller's business.

use std::ops::{Range, RangeInclusive};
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
use parquet::arrow::arrow_reader::{ParquetRecordBatchReader, RowGroups};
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
};
use crate::storage::cells::{Column, ColumnKey};
use crate::storage::error::{Result, StorageError};
use crate::storage::node::Resources;
use crate::storage::page::{Keys, Origins, PageInfo, Stamps, Summary};
use crate::storage::part::{Body, Part, PartId};
use crate::storage::version::Kind;

pub(in crate::storage) struct RunFile {
    pub entry: RunEntry,
    pub guard: FileGuard,
    layouts: Vec<PageLayout>,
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
                bloom: nowhere,
                columns: Vec::new(),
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
        let body = Body::Run(Box::new(Self { entry, guard, layouts }));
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

    pub fn keys(&self, page: usize, rows: usize) -> Result<Keys> {
        let array = self.decode(self.layouts[page].key, PhysicalType::Binary, rows)?;
        Ok(Keys::new(array.as_binary().clone()))
    }

    pub fn stamps(&self, page: usize, rows: usize) -> Result<Stamps> {
        let layout = &self.layouts[page];
        let kinds = self.numbers(layout.kind, rows, Kind::from_code)?.into_iter();
        let kinds = kinds.collect::<Option<_>>().ok_or_else(|| StorageError::Unsupported {
            file: self.entry.file(),
            feature: "a kind of version".to_owned(),
        })?;
        Ok(Stamps { commit_ts: self.numbers(layout.commit_ts, rows, Timestamp)?, kinds })
    }

    pub fn origins(&self, page: usize, rows: usize) -> Result<Origins> {
        Ok(Origins { start_ts: self.numbers(self.layouts[page].start_ts, rows, Timestamp)? })
    }

    pub fn bloom(&self, page: usize) -> Result<Bloom> {
        Ok(Bloom(Sbbf::new(&self.read(self.layouts[page].bloom)?)))
    }

    /// `key` is one of [`Self::column_keys`].
    pub fn column(&self, page: usize, rows: usize, key: ColumnKey) -> Result<Column> {
        let column = self.column_layout(page, key);
        let values = self.decode(column.values, key.physical, rows)?;
        Ok(Column { values, absent: self.absent(column, rows)? })
    }

    /// Whether [`Self::column_rows`] can read the column.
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
        let (mut offset, mut start) = (column.values.offset, 0);
        let mut pieces = Vec::new();
        for block in &column.blocks {
            let (len, end) = (u64::from(block.len), start + block.rows as usize);
            let shared = wanted.start.max(start)..wanted.end.min(end);
            if !shared.is_empty() {
                let extent = Extent { offset, len, checksum: block.checksum };
                let values = self.decode(extent, key.physical, end - start)?;
                pieces.push(values.slice(shared.start - start, shared.len()));
            }
            (offset, start) = (offset.saturating_add(len), end);
        }
        if start != rows {
            return Err(StorageError::corrupt(self.entry.file(), "its index is inconsistent"));
        }
        let values = concat(&pieces.iter().map(|piece| &**piece).collect::<Vec<_>>())?;
        let absent = self.absent(column, rows)?;
        Ok(Column { values, absent: absent.map(|bits| bits.slice(wanted.start, wanted.len())) })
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

    fn numbers<T>(&self, extent: Extent, rows: usize, convert: fn(u64) -> T) -> Result<Vec<T>> {
        let array = self.decode(extent, PhysicalType::UInt64, rows)?;
        Ok(array
            .as_primitive::<UInt64Type>()
            .values()
            .iter()
            .map(|value| convert(*value))
            .collect())
    }

    fn decode(&self, extent: Extent, physical: PhysicalType, rows: usize) -> Result<ArrayRef> {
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
    rows: usize,
    shape: &'static Shape,
}

impl ColumnChunk {
    fn decode(&self) -> ParquetResult<ArrayRef> {
        let levels = &self.shape.levels;
        let mut reader =
            ParquetRecordBatchReader::try_new_with_row_groups(levels, self, self.rows, None)?;
        let batch = reader.next().transpose()?.filter(|batch| batch.num_rows() == self.rows);
        let batch = batch.ok_or_else(|| ParquetError::EOF("a column is too short".to_owned()))?;
        let mut array = batch.column(0).clone();
        drop(batch);
        array.shrink_to_fit();
        Ok(array)
    }
}

impl RowGroups for ColumnChunk {
    fn num_rows(&self) -> usize {
        self.rows
    }

    fn column_chunks(&self, column: usize) -> ParquetResult<Box<dyn PageIterator>> {
        let descriptor = self.shape.metadata.file_metadata().schema_descr().column(column);
        let chunk = ColumnChunkMetaData::builder(descriptor)
            .set_compression(COMPRESSION)
            .set_total_compressed_size(self.bytes.len() as i64)
            .set_num_values(self.rows as i64)
            .build()?;
        let pages =
            SerializedPageReader::new(Arc::new(self.bytes.clone()), &chunk, self.rows, None)?;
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
