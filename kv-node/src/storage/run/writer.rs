//! Writes a run, a page at a time.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;

use arrow_array::{ArrayRef, RecordBatch, UInt64Array};
use arrow_schema::{Field, Schema, SchemaRef};
use copra_compute::PhysicalType;
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_writer::ArrowWriterOptions;
use parquet::basic::Encoding;
use parquet::file::metadata::KeyValue;
use parquet::file::properties::{EnabledStatistics, WriterProperties, WriterVersion};
use prost::Message;

use super::format::{
    Advice, Bloom, COMPRESSION, ColumnLayout, Extent, Extremes, FORMAT_VERSION, Index, PageLayout,
    RunEntry, Signposts,
};
use super::{FileGuard, RunFile, blocks};
use crate::storage::cache::Piece;
use crate::storage::cells::{Cells, ColumnKey};
use crate::storage::error::Result;
use crate::storage::files::FileWriter;
use crate::storage::node::Resources;
use crate::storage::page::{Keys, PageInfo, Versions};
use crate::storage::part::{PageId, Part, PartId};

/// The columns that every run begins with.
const VERSION_COLUMNS: [(&str, PhysicalType); 4] = [
    ("key", PhysicalType::Binary),
    ("commit_ts", PhysicalType::UInt64),
    ("start_ts", PhysicalType::UInt64),
    ("kind", PhysicalType::UInt64),
];

/// At most what the index and the footer say of one column of one page.
const COLUMN_DESCRIPTION_BYTES: usize = 128;
/// The same for one block.
const BLOCK_DESCRIPTION_BYTES: usize = 20;
/// A block of strings ends once it has this many bytes, which is checked every so many rows.
const BLOCK_BYTES: usize = if cfg!(test) { 64 } else { 8 << 10 };
const BLOCK_STEP_ROWS: usize = if cfg!(test) { 8 } else { 64 };
/// No block of any column has more rows.
const BLOCK_ROWS: usize = if cfg!(test) { 8 } else { 1024 };

pub(in crate::storage) struct RunWriter {
    /// Its buffer holds the bytes from `written` on, until they are checksummed and moved to `file`.
    parquet: ArrowWriter<Vec<u8>>,
    schema: SchemaRef,
    file: Box<dyn FileWriter>,
    guard: FileGuard,
    written: u64,
    checksum: crc32fast::Hasher,
    index: Index,
    blocks: usize,
    id: PartId,
    resources: Arc<Resources>,
}

impl RunWriter {
    pub fn create(columns: &BTreeSet<ColumnKey>, resources: &Arc<Resources>) -> Result<Self> {
        let versions = VERSION_COLUMNS.map(|(name, physical)| (name.to_owned(), physical));
        let values = columns.iter().map(|key| {
            (format!("c{}_{}", key.id, format!("{:?}", key.physical).to_lowercase()), key.physical)
        });
        let mut properties = WriterProperties::builder()
            .set_writer_version(WriterVersion::PARQUET_2_0)
            .set_compression(COMPRESSION)
            .set_dictionary_enabled(false)
            .set_statistics_enabled(EnabledStatistics::None)
            .set_offset_index_disabled(true)
            .set_write_batch_size(BLOCK_STEP_ROWS)
            .set_data_page_row_count_limit(BLOCK_ROWS)
            .set_created_by("copra".to_owned());
        let mut fields = Vec::new();
        for (name, physical) in versions.into_iter().chain(values) {
            let encoding = match physical {
                // Sorted keys share long prefixes.
                PhysicalType::Binary if fields.is_empty() => Encoding::DELTA_BYTE_ARRAY,
                PhysicalType::Binary => Encoding::DELTA_LENGTH_BYTE_ARRAY,
                PhysicalType::Int64 | PhysicalType::UInt64 => Encoding::DELTA_BINARY_PACKED,
                _ => Encoding::PLAIN,
            };
            properties = properties.set_column_encoding(name.as_str().into(), encoding);
            if encoding == Encoding::DELTA_LENGTH_BYTE_ARRAY {
                properties =
                    properties.set_column_data_page_size_limit(name.as_str().into(), BLOCK_BYTES);
            }
            fields.push(Field::new(name, physical.arrow(), true));
        }
        let schema = Arc::new(Schema::new(fields));
        let options = ArrowWriterOptions::new()
            .with_properties(properties.build())
            .with_skip_arrow_metadata(true);
        let parquet = ArrowWriter::try_new_with_options(Vec::new(), schema.clone(), options)?;
        let (file, guard) = FileGuard::create(resources)?;
        Ok(Self {
            parquet,
            schema,
            file,
            guard,
            written: 0,
            checksum: crc32fast::Hasher::new(),
            index: Index::default(),
            blocks: 0,
            id: resources.next_part_id(),
            resources: resources.clone(),
        })
    }

    /// `cells` has every column that the run was created with.
    pub fn write_page(
        &mut self,
        info: PageInfo,
        versions: Versions,
        mut cells: Cells,
    ) -> Result<()> {
        let mut arrays = version_arrays(&versions);
        arrays.extend(cells.columns.iter().map(|(_, column)| column.values.clone()));
        self.parquet.write(&RecordBatch::try_new(self.schema.clone(), arrays)?)?;
        self.parquet.flush()?;
        self.parquet.sync()?;
        let groups = self.parquet.flushed_row_groups();
        assert_eq!(groups.len(), self.index.pages.len() + 1, "a page must be one row group");
        let chunks = groups[groups.len() - 1].columns().iter().map(|chunk| chunk.byte_range());
        let extents: Vec<_> = chunks.map(|(start, len)| self.extent(start..start + len)).collect();

        let mut layout = PageLayout {
            key: extents[0],
            commit_ts: extents[1],
            start_ts: extents[2],
            kind: extents[3],
            ..PageLayout::default()
        };
        self.write_key_finders(&versions.keys, &mut layout)?;
        for ((key, column), &values) in cells.columns.iter().zip(&extents[VERSION_COLUMNS.len()..])
        {
            if !column.is_all_absent() {
                let absent = column.absent.as_ref().map(|bits| self.write_extra(&bits.sliced()));
                let (id, physical) = (key.id, key.physical as u32);
                let chunk = self.buffered(values.offset..values.offset + values.len);
                // Numbers are so small that reading past their other blocks beats listing them.
                let blocks = match key.physical {
                    PhysicalType::Binary => blocks::find(chunk, versions.keys.len()),
                    _ => Vec::new(),
                };
                self.blocks += blocks.len();
                layout.columns.push(ColumnLayout {
                    id,
                    physical,
                    values,
                    absent: absent.transpose()?,
                    extremes: Extremes::of(&column.values),
                    blocks,
                });
            }
        }
        if !info.summary.is_history() {
            cells.columns.retain(|(_, column)| !column.is_all_absent());
            self.warm_cache(versions, cells);
        }
        self.index.pages.push(info);
        self.index.layouts.push(layout);
        self.drain()
    }

    /// What lets a read of one key do without decoding all of `keys`.
    fn write_key_finders(&mut self, keys: &Keys, layout: &mut PageLayout) -> Result<()> {
        if let Some(ranks) = &keys.ranks {
            layout.ranks = Some(self.write_extra(&ranks.to_bits())?);
            return Ok(());
        }
        let mut bloom = Vec::new();
        Bloom::of(keys).0.write_bitset(&mut bloom)?;
        layout.bloom = Some(self.write_extra(&bloom)?);
        let signposts = Signposts::of(keys, BLOCK_ROWS);
        if !signposts.keys.is_empty() {
            layout.signposts = Some(self.write_extra(&signposts.encode_to_vec())?);
        }
        Ok(())
    }

    /// Whether the file would outgrow `max_bytes` with this page, and may end before it.
    pub fn ends_before(&self, page: &PageInfo, max_bytes: u64) -> bool {
        let description =
            self.schema.fields().len() * COLUMN_DESCRIPTION_BYTES + 2 * page.last_key.len();
        let index_and_footer =
            (self.index.pages.len() + 2) * description + self.blocks * BLOCK_DESCRIPTION_BYTES;
        self.written + page.summary.bytes + index_and_footer as u64 > max_bytes
            && self.index.pages.last().is_some_and(|last| last.last_key != page.first_key)
    }

    /// Syncs the file's contents. The run must have a page.
    pub fn finish(mut self, advice: Advice) -> Result<Arc<Part>> {
        let index = self.write_extra(&self.index.encode_to_vec())?;
        let Extent { offset, len, checksum } = index;
        let place = format!("format={FORMAT_VERSION} offset={offset} len={len} crc32={checksum}");
        self.parquet.append_key_value_metadata(KeyValue::new("copra.index".to_owned(), place));
        self.parquet.finish()?;
        self.drain()?;
        self.file.sync()?;
        let entry = RunEntry {
            format: FORMAT_VERSION,
            file: self.guard.id().0,
            file_bytes: self.written,
            file_checksum: self.checksum.finalize(),
            index,
            shift: None,
            advice,
            outline: None,
        };
        RunFile::into_part(self.id, entry, self.guard, self.index, &self.resources)
    }

    /// The rows were in memory a moment ago, and reads should not slow down because they moved.
    fn warm_cache(&self, versions: Versions, cells: Cells) {
        let page = PageId { part: self.id, index: self.index.pages.len() };
        let cache = &self.resources.cache;
        if let Some(ranks) = &versions.keys.ranks {
            cache.insert(page, Piece::Ranks, ranks.clone());
        }
        cache.insert(page, Piece::Keys, versions.keys);
        cache.insert(page, Piece::Stamps, versions.stamps);
        for (key, column) in cells.columns {
            cache.insert_column(page, key, column);
        }
    }

    /// Puts bytes between row groups, where Parquet readers do not look.
    fn write_extra(&mut self, bytes: &[u8]) -> Result<Extent> {
        let start = self.parquet.bytes_written() as u64;
        self.parquet.write_all(bytes)?;
        self.parquet.sync()?;
        Ok(self.extent(start..start + bytes.len() as u64))
    }

    fn extent(&self, Range { start, end }: Range<u64>) -> Extent {
        let checksum = crc32fast::hash(self.buffered(start..end));
        Extent { offset: start, len: end - start, checksum }
    }

    fn buffered(&self, Range { start, end }: Range<u64>) -> &[u8] {
        &self.parquet.inner()[(start - self.written) as usize..(end - self.written) as usize]
    }

    fn drain(&mut self) -> Result<()> {
        let buffer = self.parquet.inner_mut();
        self.file.append(buffer)?;
        self.checksum.update(buffer);
        self.written += buffer.len() as u64;
        buffer.clear();
        Ok(())
    }
}

fn version_arrays(Versions { keys, stamps, origins }: &Versions) -> Vec<ArrayRef> {
    let numbers = |values: Vec<u64>| Arc::new(UInt64Array::from(values)) as ArrayRef;
    vec![
        Arc::new(keys.array().clone()),
        numbers(stamps.commit_ts.iter().map(|ts| ts.0).collect()),
        numbers(origins.start_ts.iter().map(|ts| ts.0).collect()),
        numbers(stamps.kinds.iter().map(|kind| *kind as u64).collect()),
    ]
}
