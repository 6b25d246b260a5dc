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
use super::version::{Version, Write};

/// A reader lets the writer in after this many lookups.
const LOOKUPS_PER_LOCK: usize = 256;
/// A scan that meets more keys than this reads a chunk of the whole map, which later scans share.
const MAX_EXCERPT_KEYS: usize = 16;

pub(super) struct Entry {
    number: usize,
    pub version: Version,
    pub value: Bytes,
}

/// A key's entries, oldest first.
type Chain = SmallVec<[Entry; 1]>;

#[derive(Default)]
pub(super) struct Recent {
    chains: RwLock<BTreeMap<Box<[u8]>, Chain>>,
    /// The latest chunk of the whole map, with its watermark.
    as_chunk: Mutex<Option<(usize, Arc<Part>)>>,
}

impl Recent {
    /// Numbers the entries from `watermark` up.
    pub fn insert<'a>(&self, watermark: usize, writes: impl Iterator<Item = (Write<'a>, Version)>) {
        let mut chains = self.chains.write();
        for (number, (write, version)) in (watermark..).zip(writes) {
            let entry = Entry { number, version, value: Bytes::copy_from_slice(write.value) };
            chains.entry(write.key.into()).or_default().push(entry);
        }
    }

    /// Calls `visit` with the position in `keys` and the entries, oldest first, of each key here.
    pub fn visit(&self, watermark: usize, keys: &[&[u8]], mut visit: impl FnMut(usize, &[Entry])) {
        if watermark == 0 {
            return;
        }
        for (batch, keys) in keys.chunks(LOOKUPS_PER_LOCK).enumerate() {
            let chains = self.chains.read();
            let bounds = (Bound::Included(keys[0]), Bound::Unbounded);
            let last = keys[keys.len() - 1];
            if keys.len() > 1
                && chains.range::<[u8], _>(bounds).next().is_none_or(|(next, _)| &next[..] > last)
            {
                continue;
            }
            for (index, key) in (batch * LOOKUPS_PER_LOCK..).zip(keys) {
                if let Some(chain) = chains.get(*key) {
                    visit(index, below(watermark, chain));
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
        let chains = self.chains.read();
        let in_range = chains
            .range::<[u8], _>((Bound::Included(&range.start[..]), Bound::Unbounded))
            .take_while(|(key, _)| range.ends_after(key));
        if in_range.clone().nth(MAX_EXCERPT_KEYS).is_none() {
            return build(watermark, in_range).finish(Body::Excerpt, resources);
        }
        drop(chains);
        self.chunk(watermark, resources)
    }

    /// All the entries as a chunk, or `None` if there are none.
    pub fn chunk(&self, watermark: usize, resources: &Arc<Resources>) -> Option<Arc<Part>> {
        if let Some((built_at, chunk)) = &*self.as_chunk.lock()
            && *built_at == watermark
        {
            return Some(chunk.clone());
        }
        let chunk = build(watermark, self.chains.read().iter()).finish(Body::Chunk, resources)?;
        *self.as_chunk.lock() = Some((watermark, chunk.clone()));
        Some(chunk)
    }
}

fn below(watermark: usize, chain: &[Entry]) -> &[Entry] {
    &chain[..chain.partition_point(|entry| entry.number < watermark)]
}

fn build<'a>(
    watermark: usize,
    chains: impl Iterator<Item = (&'a Box<[u8]>, &'a Chain)>,
) -> ChunkBuilder {
    let mut chunk = ChunkBuilder::new();
    for (key, chain) in chains {
        for entry in below(watermark, chain).iter().rev() {
            chunk.push(key, entry.version, &entry.value);
        }
    }
    chunk
}
