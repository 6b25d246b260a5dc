//! The only mutable piece of a store: a small ordered map that takes the writes of small
//! transactions until it is sealed into a chunk.
//!
//! Entries are numbered as they arrive and never removed. A view pins the map and the count of
//! entries at that moment, its *watermark*, and ignores what came later.

use std::collections::BTreeMap;
use std::ops::Bound;
use std::sync::Arc;

use bytes::Bytes;
use copra_proto::metadata::KeyRange;
use parking_lot::{Mutex, RwLock};
use smallvec::SmallVec;

use super::chunk::ChunkBuilder;
use super::node::Resources;
use super::part::{Body, Part};
use super::version::{Kind, Version, Write};

/// A reader lets the writer in after this many lookups.
const LOOKUPS_PER_LOCK: usize = 256;
/// A scan that meets more keys than this, and more than one in so many of the entries, reads a chunk
/// of the whole map, which later scans share.
const MAX_EXCERPT_KEYS: usize = 16;
const MAX_EXCERPT_SHARE: usize = 8;

pub(super) struct Entry {
    number: usize,
    pub version: Version,
    pub value: Bytes,
}

#[derive(Default)]
pub(super) struct History {
    /// Oldest first.
    entries: SmallVec<[Entry; 1]>,
    operand_bytes: u64,
}

impl History {
    /// Newest first.
    pub fn below(&self, watermark: usize) -> impl Iterator<Item = &Entry> {
        self.entries.iter().rev().filter(move |entry| entry.number < watermark)
    }
}

#[derive(Default)]
pub(super) struct Recent {
    histories: RwLock<BTreeMap<Box<[u8]>, History>>,
    /// The latest chunk of the whole map, with its watermark.
    as_chunk: Mutex<Option<(usize, Arc<Part>)>>,
}

impl Recent {
    /// Numbers the entries from `watermark` up. Returns the most bytes of operands that one of
    /// their keys now has here.
    pub fn insert<'a>(
        &self,
        watermark: usize,
        writes: impl Iterator<Item = (Write<'a>, Version)>,
    ) -> u64 {
        let mut histories = self.histories.write();
        let mut deepest_chain = 0;
        for (number, (write, version)) in (watermark..).zip(writes) {
            let History { entries, operand_bytes } = histories.entry(write.key.into()).or_default();
            let older = entries.iter().rposition(|e| e.version.commit_ts <= version.commit_ts);
            let entry = Entry { number, version, value: Bytes::copy_from_slice(write.value) };
            entries.insert(older.map_or(0, |older| older + 1), entry);
            if write.kind == Kind::Merge {
                *operand_bytes += write.value.len() as u64;
                deepest_chain = deepest_chain.max(*operand_bytes);
            }
        }
        deepest_chain
    }

    /// Calls `visit` with the position in `keys` and the history of each key that is here.
    pub fn visit(&self, watermark: usize, keys: &[&[u8]], mut visit: impl FnMut(usize, &History)) {
        if watermark == 0 {
            return;
        }
        for (batch, keys) in keys.chunks(LOOKUPS_PER_LOCK).enumerate() {
            let histories = self.histories.read();
            let bounds = (Bound::Included(keys[0]), Bound::Unbounded);
            let last = keys[keys.len() - 1];
            if keys.len() > 1
                && histories
                    .range::<[u8], _>(bounds)
                    .next()
                    .is_none_or(|(next, _)| &next[..] > last)
            {
                continue;
            }
            for (index, key) in (batch * LOOKUPS_PER_LOCK..).zip(keys) {
                if let Some(history) = histories.get(*key) {
                    visit(index, history);
                }
            }
        }
    }

    /// A part with at least the entries in `range`, or `None` if there are none.
    pub fn part(
        &self,
        watermark: usize,
        range: &KeyRange,
        resources: &Arc<Resources>,
    ) -> Option<Arc<Part>> {
        if watermark == 0 {
            return None;
        }
        let histories = self.histories.read();
        let in_range = histories
            .range::<[u8], _>((Bound::Included(&range.start[..]), Bound::Unbounded))
            .take_while(|(key, _)| range.ends_after(key));
        let most = MAX_EXCERPT_KEYS.max(watermark / MAX_EXCERPT_SHARE);
        if in_range.clone().nth(most).is_none() {
            return build(watermark, in_range).finish(Body::Excerpt, resources);
        }
        drop(histories);
        self.chunk(watermark, resources)
    }

    /// All the entries as a chunk, or `None` if there are none.
    pub fn chunk(&self, watermark: usize, resources: &Arc<Resources>) -> Option<Arc<Part>> {
        if watermark == 0 {
            return None;
        }
        if let Some((built_at, chunk)) = &*self.as_chunk.lock()
            && *built_at == watermark
        {
            return Some(chunk.clone());
        }
        let chunk =
            build(watermark, self.histories.read().iter()).finish(Body::Chunk, resources)?;
        *self.as_chunk.lock() = Some((watermark, chunk.clone()));
        Some(chunk)
    }
}

fn build<'a>(
    watermark: usize,
    histories: impl Iterator<Item = (&'a Box<[u8]>, &'a History)>,
) -> ChunkBuilder {
    let mut chunk = ChunkBuilder::new();
    for (key, history) in histories {
        for entry in history.below(watermark) {
            chunk.push(key, entry.version, &entry.value);
        }
    }
    chunk
}
