//! What the regions of a node share: the files, the cache, and the count of who needs each file.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use copra_proto::metadata::KeyRange;
use parking_lot::Mutex;

use super::cache::PageCache;
use super::error::{Result, StorageError};
use super::files::{FileId, Files};
use super::part::{Part, PartId};
use super::run::{self, FileGuard, RunEntry};
use super::store::RegionStore;
use super::transfer::{Export, Import};

/// A node's storage. Clones share it.
#[derive(Clone)]
pub struct Storage {
    pub(super) resources: Arc<Resources>,
    claims: Arc<Mutex<BTreeMap<FileId, Claims>>>,
}

/// The durable manifests that list one file, or are about to.
#[derive(Default)]
struct Claims {
    count: usize,
    /// `None` until a region opens it.
    run: Option<Arc<Part>>,
}

pub(super) struct Resources {
    pub files: Arc<dyn Files>,
    pub cache: PageCache,
    pub row_store_bytes: AtomicU64,
    pub keep_free_bytes: AtomicU64,
    next_file: AtomicU64,
    next_part: AtomicU64,
}

impl Resources {
    pub fn next_file_id(&self) -> FileId {
        FileId(self.next_file.fetch_add(1, Ordering::Relaxed))
    }

    pub fn next_part_id(&self) -> PartId {
        PartId(self.next_part.fetch_add(1, Ordering::Relaxed))
    }
}

impl Storage {
    /// `listed` is every entry of every durable manifest, so a shared run comes once for each
    /// region. Other files were left by a crash, and are removed. If a listed file is missing,
    /// nothing is removed.
    pub fn open<'a>(
        files: Arc<dyn Files>,
        cache_bytes: u64,
        listed: impl IntoIterator<Item = &'a RunEntry>,
    ) -> Result<Self> {
        let mut claims = BTreeMap::<FileId, Claims>::new();
        for entry in listed {
            claims.entry(entry.file()).or_default().count += 1;
        }
        let present = files.list()?;
        // Manifests that do not match the directory cannot be trusted to say what is an orphan.
        if claims.keys().all(|id| present.binary_search(id).is_ok()) {
            for orphan in present.iter().filter(|id| !claims.contains_key(id)) {
                files.remove(*orphan)?;
            }
        }
        let last_file = present.iter().chain(claims.keys()).max().map_or(0, |id| id.0);
        let resources = Resources {
            files,
            cache: PageCache::new(cache_bytes),
            row_store_bytes: AtomicU64::new(0),
            keep_free_bytes: AtomicU64::new(0),
            next_file: AtomicU64::new(last_file + 1),
            next_part: AtomicU64::new(0),
        };
        Ok(Self { resources: Arc::new(resources), claims: Arc::new(Mutex::new(claims)) })
    }

    /// Opens the store of one manifest, which was passed to [`Self::open`] or made from an
    /// [`Import`]. Reads each run's index. If that is damaged or the file is missing, so is the store.
    pub fn open_region(&self, bounds: KeyRange, runs: &[RunEntry]) -> Result<RegionStore> {
        let runs = runs.iter().map(|entry| self.open_run(entry)).collect::<Result<_>>()?;
        Ok(RegionStore::new(self.clone(), bounds, runs, Vec::new()))
    }

    /// Starts to receive the bytes of an [`Export`](super::Export) with these entries.
    pub fn import(&self, runs: Vec<RunEntry>) -> Import {
        Import::new(self.clone(), runs)
    }

    /// Memory held by the row stores of all regions.
    pub fn row_store_bytes(&self) -> u64 {
        self.resources.row_store_bytes.load(Ordering::Relaxed)
    }

    /// Blocks.
    pub fn free_bytes(&self) -> std::io::Result<u64> {
        self.resources.files.free_bytes()
    }

    /// No run may grow into the last so many bytes of the disk.
    pub fn keep_free(&self, bytes: u64) {
        self.resources.keep_free_bytes.store(bytes, Ordering::Relaxed);
    }

    /// The files that manifests list.
    pub fn listed_files(&self) -> Vec<FileId> {
        self.claims.lock().keys().copied().collect()
    }

    /// `None` if no open region has the file any more.
    pub fn export_file(&self, file: FileId) -> Option<Export> {
        Some(Export::new(vec![self.claims.lock().get(&file)?.run.clone()?]))
    }

    pub fn empty_cache(&self) {
        self.resources.cache.clear();
    }

    /// Memory held by the cache.
    pub fn cache_bytes(&self) -> u64 {
        self.resources.cache.bytes()
    }

    fn open_run(&self, entry: &RunEntry) -> Result<Arc<Part>> {
        let mut claims = self.claims.lock();
        let unlisted = || StorageError::corrupt(entry.file(), "no manifest lists it");
        let claims = claims.get_mut(&entry.file()).ok_or_else(unlisted)?;
        if let Some(run) = &claims.run {
            return Ok(run.clone().listed_as(entry));
        }
        let guard = FileGuard::kept(entry.file(), self.resources.files.clone());
        let run = claims.run.insert(run::open_listed(entry.clone(), guard, &self.resources)?);
        Ok(run.clone().listed_as(entry))
    }

    /// Notes that one more manifest may list each of `runs`, from now on.
    pub(super) fn claim(&self, runs: &[Arc<Part>]) {
        let mut claims = self.claims.lock();
        for (part, run) in runs.iter().filter_map(|part| Some((part, part.run()?))) {
            run.guard.keep(true);
            let claims = claims.entry(run.entry.file()).or_default();
            claims.count += 1;
            claims.run = Some(part.as_written().clone());
        }
    }

    /// Notes that a manifest which listed `runs` is durably gone. A file without claims is
    /// unlinked when its last reader lets go.
    pub(super) fn release(&self, runs: &[Arc<Part>]) {
        let mut all = self.claims.lock();
        for run in runs.iter().filter_map(|part| part.run()) {
            let Some(claims) = all.get_mut(&run.entry.file()) else { continue };
            claims.count -= 1;
            if claims.count == 0 {
                run.guard.keep(false);
                all.remove(&run.entry.file());
            }
        }
    }
}
