//! Chunks: the immutable, sorted pieces of the row store. Values stay in their row encoding.

use std::sync::Arc;

use arrow_array::builder::BinaryBuilder;
use arrow_array::{Array, BinaryArray};
use copra_proto::metadata::KeyRange;

use super::cells::Cells;
use super::error::Result;
use super::merge;
use super::node::Resources;
use super::page::{PageBuilder, PageInfo, Versions};
use super::part::{Body, Part};
use super::version::{Kind, Version};
use super::window::Windows;

/// What a version costs in a chunk besides its key and value.
pub(super) const VERSION_OVERHEAD_BYTES: u64 = 32;
/// This many chunks of similar size are merged, so that a read has few to search.
const MERGE_WIDTH: usize = 4;
/// Larger chunks are left alone, which bounds the time that one merge adds to an apply.
const MAX_MERGED_VERSIONS: u64 = 16 << 10;
const MAX_MERGED_BYTES: u64 = 2 << 20;

pub(super) struct ChunkPage {
    pub versions: Versions,
    pub values: BinaryArray,
    /// The most bytes of operands that one key has here.
    pub deepest_chain: u64,
}

impl ChunkPage {
    pub fn cells(&self) -> Result<Cells> {
        Cells::from_rows(&self.values, &self.versions.stamps.kinds)
    }
}

/// Takes versions by ascending key, and newest first within a key.
pub(super) struct ChunkBuilder {
    page: PageBuilder,
    values: BinaryBuilder,
    infos: Vec<PageInfo>,
    pages: Vec<ChunkPage>,
    /// Bytes of operands in the page: of its last key that has any, and the most of any key.
    chain: u64,
    deepest_chain: u64,
}

impl ChunkBuilder {
    pub fn new() -> Self {
        let values = BinaryBuilder::with_capacity(0, 0);
        let (infos, pages) = (Vec::new(), Vec::new());
        Self { page: PageBuilder::default(), values, infos, pages, chain: 0, deepest_chain: 0 }
    }

    pub fn push(&mut self, key: &[u8], version: Version, value: &[u8]) {
        if self.page.ends_before(key) {
            self.finish_page();
        }
        if version.kind == Kind::Merge {
            let earlier = if self.page.last_key() == Some(key) { self.chain } else { 0 };
            self.chain = earlier + value.len() as u64;
            self.deepest_chain = self.deepest_chain.max(self.chain);
        }
        self.page.push(key, version, value.len(), None);
        self.values.append_value(value);
    }

    fn finish_page(&mut self) {
        let (info, versions) = self.page.finish();
        let mut values = self.values.finish();
        values.shrink_to_fit();
        self.infos.push(info);
        let deepest_chain = std::mem::take(&mut self.deepest_chain);
        self.pages.push(ChunkPage { versions, values, deepest_chain });
    }

    /// `body` is [`Body::Chunk`] or [`Body::Excerpt`]. Returns `None` if nothing was pushed.
    pub fn finish(
        mut self,
        body: fn(Vec<ChunkPage>) -> Body,
        resources: &Arc<Resources>,
    ) -> Option<Arc<Part>> {
        if self.page.is_empty() {
            return None;
        }
        self.finish_page();
        let id = resources.next_part_id();
        Some(Arc::new(Part::new(id, self.infos, body(self.pages), resources.clone())))
    }
}

pub(super) fn memory_bytes(chunk: &Part) -> u64 {
    chunk.summary.bytes + chunk.summary.versions * VERSION_OVERHEAD_BYTES
}

/// Adds `chunk`, merging it with those of its size for as long as there are enough of them.
pub(super) fn add(chunks: &mut Vec<Arc<Part>>, mut chunk: Arc<Part>) {
    while let Some(tier) = tier_of(&chunk) {
        let mut peers: Vec<_> =
            chunks.iter().filter(|other| tier_of(other) == Some(tier)).cloned().collect();
        peers.push(chunk.clone());
        if peers.len() < MERGE_WIDTH {
            break;
        }
        let Ok(Some(merged)) = merge_chunks(&peers) else { break };
        chunks.retain(|other| tier_of(other) != Some(tier));
        chunk = merged;
    }
    chunks.push(chunk);
}

fn tier_of(chunk: &Part) -> Option<u32> {
    (chunk.summary.versions < MAX_MERGED_VERSIONS && chunk.summary.bytes < MAX_MERGED_BYTES)
        .then(|| chunk.summary.versions.ilog(MERGE_WIDTH as u64))
}

fn merge_chunks(chunks: &[Arc<Part>]) -> Result<Option<Arc<Part>>> {
    let mut merged = ChunkBuilder::new();
    let mut value = Vec::new();
    for window in Windows::forward(chunks, &KeyRange::all()) {
        let sources = window.pages.iter().map(|page| Ok((page.versions()?, page.rows()?)));
        let sources = sources.collect::<Result<Vec<_>>>()?;
        for segment in merge::all_versions(&window)? {
            let (versions, rows) = &sources[segment.source()];
            for row in segment.rows() {
                value.clear();
                rows.reader().append(row, &mut value);
                merged.push(versions.keys.get(row), versions.get(row), &value);
            }
        }
    }
    Ok(merged.finish(Body::Chunk, &chunks[0].resources))
}
