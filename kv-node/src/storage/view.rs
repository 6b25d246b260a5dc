//! A pinned, unchanging picture of a store. Its reads are in `lookup`, `scan` and `size`.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use copra_proto::ids::Timestamp;
use copra_proto::metadata::KeyRange;

use super::node::Resources;
use super::part::Part;
use super::recent::Recent;
use super::version::Keyspace;

/// Everything applied to a region before the view was taken. Cheap to take and to clone.
#[derive(Clone)]
pub struct View {
    pub(super) layers: Arc<Layers>,
    /// How many entries of `layers.recent` belong to the view.
    pub(super) watermark: usize,
}

#[derive(Clone)]
pub(super) struct Layers {
    /// Parts shared with other regions hold keys outside these bounds, which are never read.
    pub bounds: KeyRange,
    pub recent: Arc<Recent>,
    pub chunks: Vec<Arc<Part>>,
    /// Chunks that a flush has taken. They stay as they are until it is installed.
    pub frozen: Vec<Arc<Part>>,
    /// By keyspace, and newest first within one.
    pub runs: Vec<Arc<Part>>,
    /// The timestamp that reads the newest versions.
    pub newest: Timestamp,
    /// How many rows reads have had to fold since the last flush began.
    pub rows_folded: Arc<AtomicU64>,
    pub resources: Arc<Resources>,
}

impl Layers {
    /// The row store's parts, roughly newest first.
    pub fn row_store(&self) -> impl Iterator<Item = &Arc<Part>> {
        self.frozen.iter().chain(&self.chunks).rev()
    }

    /// The parts that may have keys from `first` to `last` inclusive, roughly newest first.
    pub fn parts_between<'a>(
        &'a self,
        first: &[u8],
        last: Option<&[u8]>,
    ) -> impl Iterator<Item = &'a Arc<Part>> + use<'a> {
        let first = Keyspace::of(first);
        let last = last.map(Keyspace::of);
        let runs = self.runs[self.runs.partition_point(|run| run.keyspace() < first)..].iter();
        self.row_store()
            .chain(runs.take_while(move |run| last.is_none_or(|last| run.keyspace() <= last)))
    }
}

impl View {
    pub fn bounds(&self) -> &KeyRange {
        &self.layers.bounds
    }

    /// The parts that together hold every version in `range`.
    pub(super) fn parts_in(&self, range: &KeyRange) -> Vec<Arc<Part>> {
        let Layers { recent, resources, .. } = &*self.layers;
        let last = (!range.end.is_empty()).then_some(&range.end[..]);
        let parts = self.layers.parts_between(&range.start, last).filter(|p| p.overlaps(range));
        recent.part(self.watermark, range, resources).into_iter().chain(parts.cloned()).collect()
    }
}
