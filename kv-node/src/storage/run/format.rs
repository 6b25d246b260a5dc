//! The stored messages that describe a run. Tags are part of the format.

use std::ops::Range;

use arrow_array::cast::AsArray;
use arrow_array::types::{Int64Type, UInt64Type};
use arrow_array::{Array, ArrowPrimitiveType, PrimitiveArray};
use bytes::Bytes;
use copra_proto::ids::Timestamp;
use parquet::basic::Compression;
use parquet::bloom_filter::Sbbf;

use crate::storage::cache::Cached;
use crate::storage::files::FileId;
use crate::storage::page::{Keys, PageInfo};

pub(super) const FORMAT_VERSION: u32 = 1;
pub(super) const COMPRESSION: Compression = Compression::LZ4_RAW;

/// A run, as a region's manifest lists it.
#[derive(Clone, PartialEq, prost::Message)]
pub struct RunEntry {
    #[prost(uint32, required, tag = "1")]
    pub(super) format: u32,
    #[prost(uint64, required, tag = "2")]
    pub(in crate::storage) file: u64,
    #[prost(uint64, required, tag = "3")]
    pub(in crate::storage) file_bytes: u64,
    /// CRC-32 of the whole file.
    #[prost(fixed32, required, tag = "4")]
    pub(in crate::storage) file_checksum: u32,
    #[prost(message, required, tag = "5")]
    pub(super) index: Extent,
    /// Added to the file's commit timestamps: it was a provisional run, and has been committed.
    #[prost(message, optional, tag = "6")]
    pub(in crate::storage) shift: Option<Timestamp>,
    #[prost(message, required, tag = "7")]
    pub(in crate::storage) advice: Advice,
    /// The whole run described as one page, which says what is lost if its index cannot be read.
    #[prost(message, optional, tag = "8")]
    pub(super) outline: Option<PageInfo>,
}

/// What later compactions should know of the one that wrote a run. No read depends on it.
#[derive(Clone, Copy, PartialEq, Eq, prost::Message)]
pub(in crate::storage) struct Advice {
    /// Operands up to here have been folded, as far as that pays.
    #[prost(message, required, tag = "1")]
    pub folded_through: Timestamp,
    /// The most bytes that a run of this keyspace should have.
    #[prost(uint64, optional, tag = "2")]
    pub max_run_bytes: Option<u64>,
    /// The run was ended at that limit.
    #[prost(bool, required, tag = "3")]
    pub full: bool,
}

impl RunEntry {
    pub fn file(&self) -> FileId {
        FileId(self.file)
    }

    /// The size on disk.
    pub fn file_bytes(&self) -> u64 {
        self.file_bytes
    }
}

/// Some bytes of the file, and their CRC-32.
#[derive(Clone, Copy, PartialEq, Eq, prost::Message)]
pub(super) struct Extent {
    #[prost(uint64, required, tag = "1")]
    pub offset: u64,
    #[prost(uint64, required, tag = "2")]
    pub len: u64,
    #[prost(fixed32, required, tag = "3")]
    pub checksum: u32,
}

#[derive(Clone, PartialEq, prost::Message)]
pub(super) struct Index {
    #[prost(message, repeated, tag = "1")]
    pub pages: Vec<PageInfo>,
    /// One for each of `pages`.
    #[prost(message, repeated, tag = "2")]
    pub layouts: Vec<PageLayout>,
}

/// Where the pieces of one page are.
#[derive(Clone, PartialEq, prost::Message)]
pub(super) struct PageLayout {
    #[prost(message, required, tag = "1")]
    pub key: Extent,
    #[prost(message, required, tag = "2")]
    pub commit_ts: Extent,
    #[prost(message, required, tag = "3")]
    pub start_ts: Extent,
    #[prost(message, required, tag = "4")]
    pub kind: Extent,
    /// The bit set of a Parquet split-block Bloom filter over the keys, unless there are `ranks`.
    #[prost(message, optional, tag = "5")]
    pub bloom: Option<Extent>,
    /// Ascending by id and type, without those that are absent from every row.
    #[prost(message, repeated, tag = "6")]
    pub columns: Vec<ColumnLayout>,
    /// The page's [`Signposts`], if it has any.
    #[prost(message, optional, tag = "7")]
    pub signposts: Option<Extent>,
    /// For nearly consecutive keys of one length: a bit for each number from the first key on.
    #[prost(message, optional, tag = "8")]
    pub ranks: Option<Extent>,
}

/// Every so many of a page's keys, so that a read of one key need decode only those near it.
#[derive(Clone, PartialEq, prost::Message)]
pub(super) struct Signposts {
    #[prost(uint32, required, tag = "1")]
    pub rows_apart: u32,
    /// The first is that of row `rows_apart`.
    #[prost(bytes = "bytes", repeated, tag = "2")]
    pub keys: Vec<Bytes>,
}

impl Signposts {
    pub fn of(keys: &Keys, rows_apart: usize) -> Self {
        let rows = (rows_apart..keys.len()).step_by(rows_apart);
        let keys = rows.map(|row| Bytes::copy_from_slice(keys.get(row))).collect();
        Self { rows_apart: rows_apart as u32, keys }
    }

    /// The rows, among a page's `rows`, outside which `key` has no version.
    pub fn around(&self, key: &[u8], rows: usize) -> Range<usize> {
        let (below, through) = (
            self.keys.partition_point(|post| &post[..] < key),
            self.keys.partition_point(|post| &post[..] <= key),
        );
        let rows_apart = self.rows_apart as usize;
        below * rows_apart..rows.min((through + 1) * rows_apart)
    }
}

#[derive(Clone, PartialEq, prost::Message)]
pub(super) struct ColumnLayout {
    #[prost(uint32, required, tag = "1")]
    pub id: u32,
    #[prost(uint32, required, tag = "2")]
    pub physical: u32,
    #[prost(message, required, tag = "3")]
    pub values: Extent,
    /// A bit for each row, lowest first, set where the column is absent and not NULL.
    #[prost(message, optional, tag = "4")]
    pub absent: Option<Extent>,
    /// Of the values that are not NULL, for a column of integers that all fit.
    #[prost(message, optional, tag = "5")]
    pub extremes: Option<Extremes>,
    /// What `values` consists of, in order, if that is several Parquet data pages of strings.
    #[prost(message, repeated, tag = "6")]
    pub blocks: Vec<Block>,
}

#[derive(Clone, Copy, PartialEq, Eq, prost::Message)]
pub(super) struct Block {
    #[prost(uint32, required, tag = "1")]
    pub rows: u32,
    #[prost(uint32, required, tag = "2")]
    pub len: u32,
    #[prost(fixed32, required, tag = "3")]
    pub checksum: u32,
}

#[derive(Clone, Copy, PartialEq, Eq, prost::Message)]
pub(super) struct Extremes {
    #[prost(sint64, required, tag = "1")]
    pub min: i64,
    #[prost(sint64, required, tag = "2")]
    pub max: i64,
}

impl Extremes {
    pub fn of(array: &dyn Array) -> Option<Self> {
        fn extremes<T: ArrowPrimitiveType>(array: &PrimitiveArray<T>) -> Option<Extremes>
        where
            T::Native: Ord + TryInto<i64>,
        {
            let both = array.iter().flatten().map(|value| (value, value));
            let (min, max) = both.reduce(|a, b| (a.0.min(b.0), a.1.max(b.1)))?;
            Some(Extremes { min: min.try_into().ok()?, max: max.try_into().ok()? })
        }
        match array.as_primitive_opt::<Int64Type>() {
            Some(signed) => extremes(signed),
            None => extremes(array.as_primitive_opt::<UInt64Type>()?),
        }
    }
}

/// At least this many, so that about one lookup in a hundred decodes a page for nothing.
const BLOOM_BITS_PER_KEY: usize = 10;

pub(in crate::storage) struct Bloom(pub(super) Sbbf);

impl Bloom {
    pub(super) fn of(keys: &Keys) -> Self {
        let mut filter = Sbbf::new_with_num_of_bytes(keys.len() * BLOOM_BITS_PER_KEY / 8);
        (0..keys.len()).for_each(|row| filter.insert(keys.get(row)));
        Self(filter)
    }

    pub fn may_contain(&self, key: &[u8]) -> bool {
        self.0.check(key)
    }
}

impl Cached for Bloom {
    fn heap_bytes(&self) -> usize {
        self.0.num_blocks() * 32
    }
}
