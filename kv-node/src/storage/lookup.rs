//! Reads of given keys.
//!
//! Keys come sorted, so each part is walked once and each page is opened at most once: 50,000
//! neighbouring keys cost about as much as a scan of them. Parts and pages are ruled out by their
//! timestamps and bounds, then by ranks or a Bloom filter, before any key is decoded.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use bytes::Bytes;
use copra_compute::codec::operand;
use copra_proto::ids::Timestamp;
use smallvec::{SmallVec, smallvec};

use super::chain::Chain;
use super::error::Result;
use super::page::{Keys, Summary};
use super::part::{Page, Part};
use super::ranks::Ranks;
use super::version::Kind;
use super::view::View;

/// Sizes a buffer, and turns bytes of work into rows.
const TYPICAL_VALUE_BYTES: usize = 64;
/// Folding more than this for one key is most of a read's cost, and counts towards a flush.
const LONG_CHAIN_BYTES: usize = if cfg!(test) { 1 << 10 } else { 8 << 10 };
/// A read of more keys of one page decodes all its keys and timestamps.
const MAX_SHORT_READ_KEYS: usize = 2;

/// What a read finds at one key.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Lookup {
    /// `None` if the key is deleted or was never written.
    pub value: Option<Bytes>,
    /// Of the newest put, delete or merge that was found; zero if there is none.
    pub commit_ts: Timestamp,
}

/// A version, as a conflict check needs it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct VersionInfo {
    /// The key's position among those asked for.
    pub index: usize,
    pub commit_ts: Timestamp,
    pub start_ts: Timestamp,
    pub kind: Kind,
}

/// What is stored of a key's value, before it is folded.
pub(super) struct Stored {
    pub commit_ts: Timestamp,
    pub base: Option<Bytes>,
    /// Oldest first.
    pub operands: Vec<u8>,
}

impl Stored {
    pub fn into_value(self) -> Result<Option<Bytes>> {
        if self.operands.is_empty() {
            return Ok(self.base);
        }
        let mut row = Vec::with_capacity(self.base.as_ref().map_or(0, Bytes::len));
        operand::fold(self.base.as_deref(), &self.operands, &mut row)?;
        Ok(Some(row.into()))
    }
}

#[derive(Clone)]
enum Value<'a> {
    Ready(Bytes),
    At(Page<'a>, usize),
}

impl View {
    /// The key's value at `ts`.
    pub fn get(&self, key: &[u8], ts: Timestamp) -> Result<Lookup> {
        Ok(self.get_many(&[key], ts)?.pop().unwrap_or_default())
    }

    /// The value at `ts` of each of `keys`, which are ascending.
    pub fn get_many(&self, keys: &[impl AsRef<[u8]>], ts: Timestamp) -> Result<Vec<Lookup>> {
        let fold = |stored: Stored| {
            if stored.operands.len() > LONG_CHAIN_BYTES {
                let as_rows = (stored.operands.len() / TYPICAL_VALUE_BYTES) as u64;
                self.layers.rows_folded.fetch_add(as_rows, Ordering::Relaxed);
            }
            Ok(Lookup { commit_ts: stored.commit_ts, value: stored.into_value()? })
        };
        self.stored(&slices(keys), ts)?.into_iter().map(fold).collect()
    }

    pub(super) fn stored(&self, keys: &[&[u8]], ts: Timestamp) -> Result<Vec<Stored>> {
        read_values(&self.chains(keys, ts)?)
    }

    /// Whether each of `keys`, which are ascending, has a value now. Decodes no value.
    pub fn exists(&self, keys: &[impl AsRef<[u8]>]) -> Result<Vec<bool>> {
        Ok(self.chains(&slices(keys), self.layers.newest)?.iter().map(Chain::has_value).collect())
    }

    /// Every version of `keys`, which are ascending, that was committed after `ts`: by key, then
    /// newest first.
    pub fn versions_after(
        &self,
        keys: &[impl AsRef<[u8]>],
        ts: Timestamp,
    ) -> Result<Vec<VersionInfo>> {
        let keys = slices(keys);
        let (first, keys) = self.within_bounds(&keys);
        let mut found = Vec::new();
        let mut add = |index, commit_ts, start_ts, kind| {
            found.push(VersionInfo { index: first + index, commit_ts, start_ts, kind });
        };
        self.layers.recent.visit(self.watermark, keys, |index, history| {
            let versions = history.below(self.watermark).map(|entry| entry.version);
            for version in versions.take_while(|version| version.commit_ts > ts) {
                add(index, version.commit_ts, version.start_ts, version.kind);
            }
        });
        for (page, wanted) in self.pages_with(keys, |summary| summary.max_ts > ts) {
            let mut probe = Probe::new(page, &wanted);
            let mut opened = None;
            for index in wanted {
                let Some(rows) = probe.find(keys[index])? else { continue };
                let versions = match &opened {
                    Some(versions) => versions,
                    None => opened.insert(page.versions()?),
                };
                let versions = rows.map(|row| versions.get(row));
                for version in versions.take_while(|version| version.commit_ts > ts) {
                    add(index, version.commit_ts, version.start_ts, version.kind);
                }
            }
        }
        found.sort_by_key(|version| (version.index, std::cmp::Reverse(version.commit_ts)));
        Ok(found)
    }

    fn chains(&self, keys: &[&[u8]], ts: Timestamp) -> Result<Vec<Chain<Value<'_>>>> {
        let mut all = vec![Chain::new(); keys.len()];
        let (first, keys) = self.within_bounds(keys);
        let chains = &mut all[first..];
        self.layers.recent.visit(self.watermark, keys, |index, history| {
            for entry in history.below(self.watermark).filter(|e| e.version.commit_ts <= ts) {
                let value = || Value::Ready(entry.value.clone());
                if !chains[index].offer(entry.version.commit_ts, entry.version.kind, value) {
                    break;
                }
            }
        });
        for (page, wanted) in self.pages_with(keys, |summary| summary.matters_at(ts)) {
            let mut probe = Probe::new(page, &wanted);
            let mut opened = None;
            for index in wanted {
                if chains[index].base_ts >= page.info().summary.max_ts {
                    continue;
                }
                let Some(rows) = probe.find(keys[index])? else { continue };
                let (stamps, first) = match &opened {
                    _ if probe.is_short => opened.insert(page.stamps_of(rows.clone())?),
                    Some(opened) => opened,
                    None => opened.insert((page.stamps()?, 0)),
                };
                let rows = rows.start - first..rows.end - first;
                chains[index].offer_rows(stamps, rows, ts, |row| Value::At(page, first + row));
            }
        }
        all.iter_mut().for_each(Chain::finish);
        Ok(all)
    }

    /// The keys that are the region's, and the position of the first of them.
    fn within_bounds<'a, 'k>(&self, keys: &'a [&'k [u8]]) -> (usize, &'a [&'k [u8]]) {
        debug_assert!(keys.is_sorted(), "keys must be ascending");
        let first = keys.partition_point(|key| *key < &self.bounds().start[..]);
        let rest = &keys[first..];
        (first, &rest[..rest.partition_point(|key| self.bounds().ends_after(key))])
    }

    /// The `relevant` pages, each with the positions of the keys that fall within its bounds.
    fn pages_with<'a>(
        &'a self,
        keys: &[&[u8]],
        relevant: impl Fn(&Summary) -> bool + Copy,
    ) -> impl Iterator<Item = (Page<'a>, Range<usize>)> {
        let ends = keys.first().zip(keys.last());
        ends.into_iter()
            .flat_map(|(first, last)| {
                let meets = |part: &Part| part.first_key() <= *last && part.last_key() >= *first;
                self.layers.parts_between(first, Some(last)).filter(move |part| meets(part))
            })
            .filter(move |part| relevant(&part.summary))
            .flat_map(|part| pages_of(part, keys))
            .filter(move |(page, _)| relevant(&page.info().summary))
    }
}

fn slices(keys: &[impl AsRef<[u8]>]) -> SmallVec<[&[u8]; 4]> {
    keys.iter().map(AsRef::as_ref).collect()
}

fn pages_of<'a>(part: &'a Part, keys: &[&[u8]]) -> impl Iterator<Item = (Page<'a>, Range<usize>)> {
    let (mut next_page, mut next_key) = (0, 0);
    std::iter::from_fn(move || {
        loop {
            let key = *keys.get(next_key)?;
            next_page += part.pages[next_page..].partition_point(|page| &page.last_key[..] < key);
            let info = part.pages.get(next_page)?;
            next_key += keys[next_key..].partition_point(|key| *key < &info.first_key[..]);
            let count = keys[next_key..].partition_point(|key| *key <= &info.last_key[..]);
            next_page += 1;
            if count > 0 {
                return Some((part.page(next_page - 1), next_key..next_key + count));
            }
        }
    })
}

/// Finds ascending keys in one page.
struct Probe<'a> {
    page: Page<'a>,
    /// Only very few keys are looked for.
    is_short: bool,
    /// The keys, once they were needed, and where the last search ended.
    opened: Option<(Arc<Keys>, usize)>,
    /// `None` until they have been looked for.
    ranks: Option<Option<Arc<Ranks>>>,
}

impl<'a> Probe<'a> {
    fn new(page: Page<'a>, wanted: &Range<usize>) -> Self {
        Self { page, is_short: wanted.len() <= MAX_SHORT_READ_KEYS, opened: None, ranks: None }
    }

    /// The rows that are versions of `key`.
    #[inline]
    fn find(&mut self, key: &[u8]) -> Result<Option<Range<usize>>> {
        let ranks = match &self.ranks {
            Some(ranks) => ranks,
            None => self.ranks.insert(self.page.ranks()?),
        };
        if let Some((row, is_there)) = ranks.as_ref().and_then(|ranks| ranks.find(key)) {
            return Ok(is_there.then_some(row..row + 1));
        }
        let (keys, row) = match &mut self.opened {
            Some((keys, row)) => {
                *row = keys.seek(*row, keys.len(), key);
                (&*keys, *row)
            }
            unopened => {
                let cached = self.page.cached_keys();
                if cached.is_none() {
                    if !self.page.may_have(key)? {
                        return Ok(None);
                    }
                    if self.is_short
                        && let Some((keys, first)) = self.page.keys_around(key)?
                    {
                        let rows = rows_of(self.page, &keys, keys.lower_bound(key), key);
                        return Ok(rows.map(|rows| first + rows.start..first + rows.end));
                    }
                }
                let keys = cached.map_or_else(|| self.page.keys(), Ok)?;
                let row = keys.lower_bound(key);
                (&unopened.insert((keys, row)).0, row)
            }
        };
        Ok(rows_of(self.page, keys, row, key))
    }
}

/// The versions of `key`, which begin at `row` if there are any.
#[inline]
fn rows_of(page: Page, keys: &Keys, row: usize, key: &[u8]) -> Option<Range<usize>> {
    let is_there = row < keys.len() && keys.get(row) == key;
    is_there.then(|| row..if page.info().clean { row + 1 } else { keys.end_of_key(row) })
}

/// Copies the values out of their pages, into one buffer.
fn read_values(chains: &[Chain<Value>]) -> Result<Vec<Stored>> {
    let values = chains.iter().flat_map(Chain::places);
    let places = values.filter_map(|value| match value {
        Value::At(page, row) => Some((*page, *row)),
        Value::Ready(_) => None,
    });
    let mut places: SmallVec<[_; 4]> = places.enumerate().collect();
    places.sort_by_key(|(_, (page, _))| (page.part.id.0, page.index));

    let mut buffer = Vec::with_capacity(places.len() * TYPICAL_VALUE_BYTES);
    let mut spans: SmallVec<[_; 4]> = smallvec![0..0; places.len()];
    for places in places.chunk_by(|(_, (a, _)), (_, (b, _))| a.id() == b.id()) {
        let (_, (page, some_row)) = places[0];
        let rows = places.iter().map(|(_, (_, row))| *row);
        let (first, last) =
            rows.fold((some_row, some_row), |(first, last), row| (first.min(row), last.max(row)));
        let rows = page.rows_in(first..last + 1)?;
        let reader = rows.reader();
        for &(index, (_, row)) in places {
            let start = buffer.len();
            reader.append(row, &mut buffer);
            spans[index] = start..buffer.len();
        }
    }

    let buffer = Bytes::from(buffer);
    let mut spans = spans.into_iter();
    let mut bytes_of = |value: &Value| match value {
        Value::Ready(bytes) => bytes.clone(),
        Value::At(..) => buffer.slice(spans.next().unwrap_or_default()),
    };
    let stored = chains.iter().map(|chain| {
        let base = chain.base.as_ref().map(&mut bytes_of);
        let mut operands = Vec::new();
        for (_, value) in &chain.operands {
            operands.extend_from_slice(&bytes_of(value));
        }
        Stored { commit_ts: chain.commit_ts(), base, operands }
    });
    Ok(stored.collect())
}
