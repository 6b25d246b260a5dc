//! One region's store, and the steps that change it.
//!
//! Whatever changes the set of runs goes in the same steps, so that the caller can put its
//! manifest write between them:
//!
//! ```text
//! freeze / plan_compaction ─▶ Rewrite::write ─▶ prepare ─▶ (manifest durable) ─▶ install
//! ```
//!
//! Between `prepare` and `install` nothing else may change the runs. A compaction's `write` may
//! overlap flushes but not another compaction. Before `prepare`, dropping a step abandons it.

use std::cmp::Reverse;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use copra_proto::ids::Timestamp;
use copra_proto::metadata::KeyRange;
use parking_lot::{Mutex, MutexGuard};

use super::chunk::{self, ChunkBuilder};
use super::node::Storage;
use super::part::{Body, Part};
use super::retime::Retime;
use super::rewrite::{Horizon, Purpose, Rewrite, RunChange};
use super::run::RunEntry;
use super::transfer::Export;
use super::version::{Version, Write, one_for_each_key};
use super::view::{Layers, View};

/// A transaction with this many keys becomes a chunk at once.
const MIN_CHUNK_WRITES: usize = if cfg!(test) { 16 } else { 128 };
/// The map of recent writes is sealed at either limit.
const MAX_RECENT_VERSIONS: usize = if cfg!(test) { 64 } else { 2048 };
const MAX_RECENT_BYTES: u64 = 4 << 20;
/// What a version costs in that map besides its key and value.
const RECENT_OVERHEAD_BYTES: u64 = 128;

pub struct RegionStore {
    storage: Storage,
    /// Held while the next view is built. Readers never take it.
    writer: Mutex<Writer>,
    /// Held only to clone or replace the view.
    current: Mutex<View>,
    /// See [`Self::settle`].
    settled: AtomicU64,
}

/// Totals over the map of recent writes.
#[derive(Clone, Copy)]
pub(super) struct RecentTotals {
    bytes: u64,
    pub min_ts: Timestamp,
    pub max_ts: Timestamp,
    /// The most bytes of operands that one key has.
    pub deepest_chain: u64,
}

impl RecentTotals {
    const EMPTY: Self =
        Self { bytes: 0, min_ts: Timestamp::MAX, max_ts: Timestamp::ZERO, deepest_chain: 0 };
}

struct Writer {
    recent: RecentTotals,
    /// This store's share of the node's row-store bytes.
    charged_bytes: u64,
    /// False once the store has been split or destroyed.
    claims_runs: bool,
}

impl RegionStore {
    /// The caller has claimed `runs` for this store.
    pub(super) fn new(
        storage: Storage,
        bounds: KeyRange,
        mut runs: Vec<Arc<Part>>,
        chunks: Vec<Arc<Part>>,
    ) -> Self {
        sort_runs(&mut runs);
        let resources = storage.resources.clone();
        let layers = Layers {
            bounds,
            recent: Arc::default(),
            chunks,
            frozen: Vec::new(),
            runs,
            newest: Timestamp::MAX,
            rows_folded: Arc::default(),
            resources,
        };
        let view = View { layers: Arc::new(layers), watermark: 0 };
        let writer =
            Mutex::new(Writer { recent: RecentTotals::EMPTY, charged_bytes: 0, claims_runs: true });
        let store = Self { storage, writer, current: Mutex::new(view.clone()), settled: 0.into() };
        store.publish(&mut store.writer.lock(), view);
        store
    }

    pub fn view(&self) -> View {
        self.current.lock().clone()
    }

    /// Adds a transaction's versions, all at once for readers. It is quickest if each key comes once,
    /// ascending. Merges of one key are folded in the order given.
    pub fn apply(&self, commit_ts: Timestamp, start_ts: Timestamp, writes: &[Write]) {
        if !writes.is_sorted_by(|a, b| a.key < b.key) {
            let combined = one_for_each_key(writes);
            let writes =
                combined.iter().map(|(key, kind, value)| Write { key, kind: *kind, value });
            return self.apply(commit_ts, start_ts, &writes.collect::<Vec<_>>());
        }
        if writes.is_empty() {
            return;
        }
        let versions = writes.iter().map(|&write| {
            let value = if write.kind.has_value() { write.value } else { &[] };
            (Write { value, ..write }, Version { commit_ts, start_ts, kind: write.kind })
        });
        if writes.len() >= MIN_CHUNK_WRITES {
            let mut chunk = ChunkBuilder::new();
            versions.for_each(|(write, version)| chunk.push(write.key, version, write.value));
            let Some(chunk) = chunk.finish(Body::Chunk, &self.storage.resources) else { return };
            let (mut writer, mut view) = self.edit();
            chunk::add(&mut Arc::make_mut(&mut view.layers).chunks, chunk);
            return self.publish(&mut writer, view);
        }

        let (mut writer, mut view) = self.edit();
        let deepest_chain = view.layers.recent.insert(view.watermark, versions);
        view.watermark += writes.len();
        let recent = &mut writer.recent;
        for Write { key, value, .. } in writes {
            recent.bytes += (key.len() + value.len()) as u64 + RECENT_OVERHEAD_BYTES;
        }
        recent.min_ts = recent.min_ts.min(commit_ts);
        recent.max_ts = recent.max_ts.max(commit_ts);
        recent.deepest_chain = recent.deepest_chain.max(deepest_chain);
        if (view.watermark >= MAX_RECENT_VERSIONS || recent.bytes >= MAX_RECENT_BYTES)
            && let Some(chunk) = seal_recent(&mut writer, &mut view)
        {
            chunk::add(&mut Arc::make_mut(&mut view.layers).chunks, chunk);
        }
        self.publish(&mut writer, view);
    }

    /// Promises that no merge at or below `ts` is still to be applied beneath a later one of its key.
    /// Merges may arrive out of commit order, so flush and compaction fold only up to this.
    pub fn settle(&self, ts: Timestamp) {
        self.settled.fetch_max(ts.0, Ordering::Release);
    }

    /// Takes all of `side`, a large transaction's store with the same bounds, with `base` added to
    /// its commit timestamps. No file is rewritten. Nothing else may be changing either store's runs.
    pub fn adopt(&self, side: &RegionStore, base: Timestamp) {
        let (mut side_writer, mut side_view) = side.edit();
        let sealed = seal_recent(&mut side_writer, &mut side_view);
        let theirs = Arc::make_mut(&mut side_view.layers);
        let committed = |part| Retime::Committed(base).part(part);

        let (mut writer, mut view) = self.edit();
        let ours = Arc::make_mut(&mut view.layers);
        ours.runs.extend(theirs.runs.drain(..).map(committed));
        sort_runs(&mut ours.runs);
        for chunk in theirs.frozen.drain(..).chain(theirs.chunks.drain(..)).chain(sealed) {
            chunk::add(&mut ours.chunks, committed(chunk));
        }
        side.publish(&mut side_writer, side_view);
        self.publish(&mut writer, view);
    }

    /// Memory held by versions that are in no installed run.
    pub fn row_store_bytes(&self) -> u64 {
        self.writer.lock().charged_bytes
    }

    /// The installed runs, as the manifest lists them.
    pub fn runs(&self) -> Vec<RunEntry> {
        entries(&self.view().layers.runs)
    }

    /// Starts a flush of exactly what has been applied so far.
    pub fn freeze(&self) -> Rewrite {
        let (mut writer, mut view) = self.edit();
        let sealed = seal_recent(&mut writer, &mut view);
        let layers = Arc::make_mut(&mut view.layers);
        layers.frozen.extend(layers.chunks.drain(..).chain(sealed));
        layers.rows_folded.store(0, Ordering::Relaxed);
        let frozen = layers.frozen.clone();
        let horizon = Horizon { safe_point: Timestamp::ZERO, settled: self.settled() };
        self.publish(&mut writer, view.clone());
        Rewrite::new(view, frozen, horizon, Purpose::Upkeep)
    }

    /// The view, what its map of recent writes holds, and how far it is settled.
    pub(super) fn survey(&self) -> (View, RecentTotals, Timestamp) {
        let (writer, view) = self.edit();
        (view, writer.recent, self.settled())
    }

    /// It holds for the current view only while the writer's lock is held.
    fn settled(&self) -> Timestamp {
        Timestamp(self.settled.load(Ordering::Acquire))
    }

    /// The runs as they will be after `change`, for the manifest. From here on the new files are
    /// kept even if the change is dropped, because the manifest may have become durable.
    pub fn prepare(&self, change: &mut RunChange) -> Vec<RunEntry> {
        if !std::mem::replace(&mut change.claimed, true) {
            self.storage.claim(&change.added);
        }
        entries(&runs_after(&self.view().layers, change))
    }

    /// Call once the manifest from [`Self::prepare`] is durable.
    pub fn install(&self, change: RunChange) {
        assert!(change.claimed, "a run change was installed before it was prepared");
        let (mut writer, mut view) = self.edit();
        let layers = Arc::make_mut(&mut view.layers);
        let mut replaced = layers.runs.clone();
        replaced.retain(|run| change.replaces(run));
        layers.runs = runs_after(layers, &change);
        layers.frozen.retain(|chunk| !change.replaces(chunk));
        self.publish(&mut writer, view);
        if writer.claims_runs {
            self.storage.release(&replaced);
        }
    }

    /// Whether a read has found one of its runs damaged.
    pub fn is_damaged(&self) -> bool {
        let view = self.view();
        view.layers.runs.iter().filter_map(|part| part.run()).any(|run| run.guard.is_damaged())
    }

    /// The manifest's runs for the piece of a split that has these bounds.
    pub fn runs_within(&self, bounds: &KeyRange) -> Vec<RunEntry> {
        entries(self.view().layers.runs.iter().filter(|run| run.overlaps(bounds)))
    }

    /// Hands the data to a store for each of `pieces`. Call once their manifests have durably
    /// replaced this store's. Afterwards this store can still be read but must not be changed.
    pub fn split(&self, pieces: &[KeyRange]) -> Vec<RegionStore> {
        let (mut writer, mut view) = self.edit();
        let sealed = seal_recent(&mut writer, &mut view);
        let piece = |bounds: &KeyRange| {
            let inside = |part: &&Arc<Part>| part.overlaps(bounds);
            let runs: Vec<_> = view.layers.runs.iter().filter(inside).cloned().collect();
            let chunks = view.layers.row_store().chain(&sealed).filter(inside).cloned().collect();
            self.storage.claim(&runs);
            let piece = Self::new(self.storage.clone(), bounds.clone(), runs, chunks);
            piece.settle(self.settled());
            piece
        };
        let pieces = pieces.iter().map(piece).collect();
        drop(writer);
        self.destroy();
        pieces
    }

    /// Gives up the store's files. Call once no durable manifest describes it. Views stay valid.
    pub fn destroy(&self) {
        let (mut writer, view) = self.edit();
        if std::mem::take(&mut writer.claims_runs) {
            self.storage.release(&view.layers.runs);
        }
        self.charge(&mut writer, 0);
    }

    /// Pins the installed runs, to be sent to another replica. The row store is not included.
    pub fn export(&self) -> Export {
        Export::new(self.view().layers.runs.clone())
    }

    fn edit(&self) -> (MutexGuard<'_, Writer>, View) {
        let writer = self.writer.lock();
        (writer, self.view())
    }

    fn publish(&self, writer: &mut Writer, view: View) {
        let chunks = view.layers.row_store().map(|chunk| chunk::memory_bytes(chunk));
        self.charge(writer, writer.recent.bytes + chunks.sum::<u64>());
        // Dropping the old view may unlink files, so that happens outside the lock.
        let old = std::mem::replace(&mut *self.current.lock(), view);
        drop(old);
    }

    fn charge(&self, writer: &mut Writer, bytes: u64) {
        let change = bytes.wrapping_sub(std::mem::replace(&mut writer.charged_bytes, bytes));
        let resources = &self.storage.resources;
        let before = resources.row_store_bytes.fetch_add(change, Ordering::Relaxed);
        resources.cache.make_room(before.wrapping_add(change));
    }
}

impl Drop for RegionStore {
    fn drop(&mut self) {
        self.charge(&mut self.writer.lock(), 0);
    }
}

/// Starts a new map of recent writes, and returns the old one's entries.
fn seal_recent(writer: &mut Writer, view: &mut View) -> Option<Arc<Part>> {
    let chunk = view.layers.recent.chunk(view.watermark, &view.layers.resources)?;
    Arc::make_mut(&mut view.layers).recent = Arc::default();
    view.watermark = 0;
    writer.recent = RecentTotals::EMPTY;
    Some(chunk)
}

fn sort_runs(runs: &mut [Arc<Part>]) {
    runs.sort_by_key(|run| (run.keyspace(), run.summary.is_history(), Reverse(run.summary.max_ts)));
}

fn runs_after(layers: &Layers, change: &RunChange) -> Vec<Arc<Part>> {
    let kept = layers.runs.iter().filter(|run| !change.replaces(run));
    let mut runs: Vec<_> = kept.chain(&change.added).cloned().collect();
    sort_runs(&mut runs);
    runs
}

pub(super) fn entries<'a>(runs: impl IntoIterator<Item = &'a Arc<Part>>) -> Vec<RunEntry> {
    runs.into_iter().filter_map(|part| part.entry()).collect()
}
