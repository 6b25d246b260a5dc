//! A page: a few thousand consecutive versions of one keyspace, the unit of decoding and caching.

use std::cmp::Ordering;
use std::ops::Range;
use std::sync::Arc;

use arrow_array::builder::BinaryBuilder;
use arrow_array::{Array, BinaryArray};
use bytes::Bytes;
use copra_proto::ids::Timestamp;
use copra_proto::metadata::KeyRange;

use super::cache::Cached;
use super::ranks::Ranks;
use super::version::{Keyspace, Kind, Version};

/// Larger pages scan faster; smaller ones make a point read that misses the cache cheaper.
/// Neither limit is part of the format. The test build makes many pages out of few rows.
const MAX_PAGE_VERSIONS: usize = if cfg!(test) { 32 } else { 8192 };
const MAX_PAGE_BYTES: u64 = 384 << 10;

/// What is known about a page without reading it. Stored in a run's index.
#[derive(Clone, PartialEq, prost::Message)]
pub(super) struct PageInfo {
    #[prost(bytes = "bytes", required, tag = "1")]
    pub first_key: Bytes,
    #[prost(bytes = "bytes", required, tag = "2")]
    pub last_key: Bytes,
    #[prost(message, required, tag = "3")]
    pub summary: Summary,
    /// Each key has one version here, and it is a put.
    #[prost(bool, required, tag = "4")]
    pub clean: bool,
}

/// Totals over the versions of a page or a part.
#[derive(Clone, Copy, PartialEq, prost::Message)]
pub(super) struct Summary {
    #[prost(uint64, required, tag = "1")]
    pub versions: u64,
    #[prost(uint64, required, tag = "2")]
    pub deletes: u64,
    /// Of keys and values, uncompressed.
    #[prost(uint64, required, tag = "3")]
    pub bytes: u64,
    #[prost(message, required, tag = "4")]
    pub min_ts: Timestamp,
    #[prost(message, required, tag = "5")]
    pub max_ts: Timestamp,
    /// Set if no read at this timestamp or later sees any of the versions: each is lock-only or
    /// has been superseded by then.
    #[prost(message, optional, tag = "6")]
    pub hidden_from: Option<Timestamp>,
    /// The part of `bytes` that is merge operands and their keys.
    #[prost(uint64, required, tag = "7")]
    pub operand_bytes: u64,
}

impl Summary {
    pub const EMPTY: Self = Self {
        versions: 0,
        deletes: 0,
        bytes: 0,
        min_ts: Timestamp::MAX,
        max_ts: Timestamp::ZERO,
        hidden_from: Some(Timestamp::ZERO),
        operand_bytes: 0,
    };

    pub fn plus(self, other: Self) -> Self {
        Self {
            versions: self.versions + other.versions,
            deletes: self.deletes + other.deletes,
            bytes: self.bytes + other.bytes,
            min_ts: self.min_ts.min(other.min_ts),
            max_ts: self.max_ts.max(other.max_ts),
            hidden_from: self.hidden_from.zip(other.hidden_from).map(|(a, b)| a.max(b)),
            operand_bytes: self.operand_bytes + other.operand_bytes,
        }
    }

    /// Whether a read at `ts` can see any of the versions.
    pub fn matters_at(&self, ts: Timestamp) -> bool {
        self.min_ts <= ts && self.hidden_from.is_none_or(|hidden_from| ts < hidden_from)
    }

    pub fn is_history(&self) -> bool {
        self.hidden_from.is_some()
    }

    /// Whether neither reads nor conflict checks at `safe_point` or later need any of the versions.
    pub fn expired_at(&self, safe_point: Timestamp) -> bool {
        self.hidden_from.is_some_and(|hidden_from| hidden_from.max(self.max_ts) <= safe_point)
    }
}

/// A page's keys, ascending. A key appears once for each of its versions.
pub(super) struct Keys {
    array: BinaryArray,
    /// Set if all have one length, as integer keys do. A search then touches no offsets.
    width: Option<usize>,
    pub ranks: Option<Arc<Ranks>>,
}

impl Keys {
    pub fn new(array: BinaryArray) -> Self {
        let offsets = array.value_offsets();
        let width = offsets.get(1).copied().filter(|width| {
            offsets[0] == 0 && offsets.windows(2).all(|pair| pair[1] - pair[0] == *width)
        });
        let width = width.map(|width| width as usize);
        let ranks =
            width.and_then(|width| Ranks::new(&array.values()[..array.len() * width], width));
        Self { array, width, ranks: ranks.map(Arc::new) }
    }

    pub fn array(&self) -> &BinaryArray {
        &self.array
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.array.value_offsets().len() - 1
    }

    #[inline]
    pub fn get(&self, row: usize) -> &[u8] {
        match self.width {
            Some(width) => &self.array.values()[row * width..][..width],
            None => self.array.value(row),
        }
    }

    /// The first row whose key is not below `key`.
    pub fn lower_bound(&self, key: &[u8]) -> usize {
        match self.rank(key) {
            Some((row, _)) => row,
            None => partition_point(0, self.len(), |row| compare(self.get(row), key).is_lt()),
        }
    }

    #[inline(always)]
    fn rank(&self, key: &[u8]) -> Option<(usize, bool)> {
        self.ranks.as_ref()?.find(key)
    }

    pub fn rows_in(&self, range: &KeyRange) -> Range<usize> {
        let start = self.lower_bound(&range.start);
        start..partition_point(start, self.len(), |row| range.ends_after(self.get(row)))
    }

    /// As [`Self::lower_bound`] within `from..to`, in time logarithmic in the distance from `from`.
    #[inline]
    pub fn seek(&self, from: usize, to: usize, key: &[u8]) -> usize {
        match self.rank(key) {
            Some((row, _)) => row.max(from).min(to),
            None => gallop(from, to, |row| compare(self.get(row), key).is_lt()),
        }
    }

    /// As [`Self::seek`] for a key that belongs within `from..=to`, and whether that row has it.
    #[inline(always)]
    pub fn find(&self, from: usize, to: usize, key: &[u8]) -> (usize, bool) {
        self.rank(key).unwrap_or_else(|| {
            let row = self.seek(from, to, key);
            (row, row < to && compare(self.get(row), key).is_eq())
        })
    }

    /// The row after the last version of the key at `row`.
    #[inline]
    pub fn end_of_key(&self, row: usize) -> usize {
        let key = self.get(row);
        gallop(row + 1, self.len(), |row| compare(self.get(row), key).is_eq())
    }
}

/// Orders keys as bytes. A keyspace and one integer settle most comparisons, without a call.
#[inline(always)]
pub(super) fn compare(a: &[u8], b: &[u8]) -> Ordering {
    let (Some((a_head, a_rest)), Some((b_head, b_rest))) =
        (a.split_first_chunk(), b.split_first_chunk())
    else {
        return a.cmp(b);
    };
    match u128::from_be_bytes(*a_head).cmp(&u128::from_be_bytes(*b_head)) {
        Ordering::Equal if a_rest.is_empty() || b_rest.is_empty() => a.len().cmp(&b.len()),
        Ordering::Equal => a_rest.cmp(b_rest),
        unequal => unequal,
    }
}

/// The first of `from..to` that is not `before`, or `to`.
#[inline]
fn partition_point(mut from: usize, mut to: usize, before: impl Fn(usize) -> bool) -> usize {
    while from < to {
        let middle = from + (to - from) / 2;
        if before(middle) {
            from = middle + 1;
        } else {
            to = middle;
        }
    }
    from
}

/// As [`partition_point`], trying the nearest places first.
#[inline]
fn gallop(mut from: usize, to: usize, before: impl Fn(usize) -> bool) -> usize {
    let mut step = 1;
    while from + step <= to && before(from + step - 1) {
        from += step;
        step *= 2;
    }
    partition_point(from, (from + step - 1).min(to), before)
}

/// What decides whether a reader sees each version of a page.
#[derive(Default)]
pub(super) struct Stamps {
    pub commit_ts: Vec<Timestamp>,
    pub kinds: Vec<Kind>,
}

impl Stamps {
    /// The first of `rows`, which are the versions of one key, that was committed by `ts`.
    #[inline]
    pub fn first_committed(&self, rows: Range<usize>, ts: Timestamp) -> usize {
        gallop(rows.start, rows.end, |row| self.commit_ts[row] > ts)
    }
}

/// Which transaction wrote each version of a page. Reads of values never need this.
#[derive(Default)]
pub(super) struct Origins {
    pub start_ts: Vec<Timestamp>,
}

impl Cached for Keys {
    fn heap_bytes(&self) -> usize {
        self.array.get_buffer_memory_size() + self.ranks.as_deref().map_or(0, Ranks::heap_bytes)
    }
}

impl Cached for Stamps {
    fn heap_bytes(&self) -> usize {
        self.commit_ts.capacity() * size_of::<Timestamp>() + self.kinds.capacity()
    }
}

impl Cached for Origins {
    fn heap_bytes(&self) -> usize {
        self.start_ts.capacity() * size_of::<Timestamp>()
    }
}

/// Everything about a page's versions but their values.
#[derive(Clone)]
pub(super) struct Versions {
    pub keys: Arc<Keys>,
    pub stamps: Arc<Stamps>,
    pub origins: Arc<Origins>,
}

impl Versions {
    #[inline]
    pub fn get(&self, row: usize) -> Version {
        Version {
            commit_ts: self.stamps.commit_ts[row],
            start_ts: self.origins.start_ts[row],
            kind: self.stamps.kinds[row],
        }
    }
}

/// Collects the versions of one page, in order.
pub(super) struct PageBuilder {
    keys: BinaryBuilder,
    stamps: Stamps,
    origins: Origins,
    summary: Summary,
    clean: bool,
}

impl Default for PageBuilder {
    fn default() -> Self {
        Self {
            keys: BinaryBuilder::with_capacity(0, 0),
            stamps: Stamps::default(),
            origins: Origins::default(),
            summary: Summary::EMPTY,
            clean: true,
        }
    }
}

impl PageBuilder {
    pub fn is_empty(&self) -> bool {
        self.summary.versions == 0
    }

    pub fn last_key(&self) -> Option<&[u8]> {
        let [.., start, _] = self.keys.offsets_slice() else { return None };
        Some(&self.keys.values_slice()[*start as usize..])
    }

    /// Whether a version of `key` has to go to the next page.
    #[inline]
    pub fn ends_before(&self, key: &[u8]) -> bool {
        self.summary.versions as usize >= MAX_PAGE_VERSIONS
            || self.summary.bytes >= MAX_PAGE_BYTES
            || self.last_key().is_some_and(|last| Keyspace::of(last) != Keyspace::of(key))
    }

    /// `superseded_at` is the commit timestamp of a newer put or delete, if one is known.
    #[inline]
    pub fn push(
        &mut self,
        key: &[u8],
        version: Version,
        value_bytes: usize,
        superseded_at: Option<Timestamp>,
    ) {
        let Version { commit_ts, start_ts, kind } = version;
        let bytes = (key.len() + value_bytes) as u64;
        self.clean = self.clean && kind == Kind::Put && self.last_key() != Some(key);
        self.summary = self.summary.plus(Summary {
            versions: 1,
            deletes: u64::from(kind == Kind::Delete),
            bytes,
            min_ts: commit_ts,
            max_ts: commit_ts,
            hidden_from: if kind.is_lock() { Some(Timestamp::ZERO) } else { superseded_at },
            operand_bytes: if kind == Kind::Merge { bytes } else { 0 },
        });
        self.keys.append_value(key);
        self.stamps.commit_ts.push(commit_ts);
        self.stamps.kinds.push(kind);
        self.origins.start_ts.push(start_ts);
    }

    /// Takes the page, which must not be empty, and starts the next.
    pub fn finish(&mut self) -> (PageInfo, Versions) {
        let Self { mut keys, stamps, origins, summary, clean } = std::mem::take(self);
        let mut keys = keys.finish();
        keys.shrink_to_fit();
        let keys = Keys::new(keys);
        let first_key = Bytes::copy_from_slice(keys.get(0));
        let last_key = Bytes::copy_from_slice(keys.get(keys.len() - 1));
        let versions =
            Versions { keys: Arc::new(keys), stamps: Arc::new(stamps), origins: Arc::new(origins) };
        (PageInfo { first_key, last_key, summary, clean }, versions)
    }
}
