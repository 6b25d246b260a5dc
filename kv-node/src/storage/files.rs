//! Where runs live: a flat set of write-once files, on disk or in memory.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;

/// Names a run file on one node. Replicas number their files independently.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct FileId(pub u64);

impl std::fmt::Display for FileId {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{:010}{EXTENSION}", self.0)
    }
}

const EXTENSION: &str = ".parquet";

pub trait Files: Send + Sync {
    /// Ascending.
    fn list(&self) -> io::Result<Vec<FileId>>;
    fn create(&self, id: FileId) -> io::Result<Box<dyn FileWriter>>;
    /// Reads exactly `len` bytes.
    fn read(&self, id: FileId, offset: u64, len: usize) -> io::Result<Bytes>;
    fn remove(&self, id: FileId) -> io::Result<()>;
    /// Makes the names of the files created so far durable.
    fn sync_names(&self) -> io::Result<()>;
    /// The room that is left for files.
    fn free_bytes(&self) -> io::Result<u64> {
        Ok(u64::MAX)
    }
}

pub trait FileWriter: Send {
    fn append(&mut self, bytes: &[u8]) -> io::Result<()>;
    /// Makes the contents durable. The name needs [`Files::sync_names`] as well.
    fn sync(&mut self) -> io::Result<()>;
}

/// Fails as on a full disk while there is still room, which the log and the manifests need more.
pub(super) struct Sparing {
    pub writer: Box<dyn FileWriter>,
    pub files: Arc<dyn Files>,
    pub keep_free_bytes: u64,
}

impl FileWriter for Sparing {
    fn append(&mut self, bytes: &[u8]) -> io::Result<()> {
        let needed = self.keep_free_bytes.saturating_add(bytes.len() as u64);
        if self.files.free_bytes().is_ok_and(|free_bytes| free_bytes < needed) {
            return Err(io::Error::new(io::ErrorKind::StorageFull, "the disk is full"));
        }
        self.writer.append(bytes)
    }

    fn sync(&mut self) -> io::Result<()> {
        self.writer.sync()
    }
}

/// One directory. It keeps no descriptors open: a read is followed by decoding a page, which
/// costs far more than opening the file, and a node may hold more runs than its descriptor limit.
pub struct DiskFiles {
    directory: PathBuf,
}

impl DiskFiles {
    /// Creates the directory if it is missing.
    pub fn open(directory: impl Into<PathBuf>) -> io::Result<Self> {
        let directory = std::path::absolute(directory.into())?;
        fs::create_dir_all(&directory)?;
        if let Some(parent) = directory.parent() {
            File::open(parent)?.sync_all()?;
        }
        Ok(Self { directory })
    }

    fn path(&self, id: FileId) -> PathBuf {
        self.directory.join(id.to_string())
    }
}

impl Files for DiskFiles {
    fn free_bytes(&self) -> io::Result<u64> {
        let disk = rustix::fs::statvfs(&self.directory)?;
        Ok(disk.f_bavail.saturating_mul(disk.f_frsize))
    }

    fn list(&self) -> io::Result<Vec<FileId>> {
        let mut ids = Vec::new();
        for entry in fs::read_dir(&self.directory)? {
            let name = entry?.file_name();
            let number = name.to_str().and_then(|name| name.strip_suffix(EXTENSION)?.parse().ok());
            ids.extend(number.map(FileId));
        }
        ids.sort();
        Ok(ids)
    }

    fn create(&self, id: FileId) -> io::Result<Box<dyn FileWriter>> {
        Ok(Box::new(File::create_new(self.path(id))?))
    }

    fn read(&self, id: FileId, offset: u64, len: usize) -> io::Result<Bytes> {
        let mut bytes = vec![0; len];
        File::open(self.path(id))?.read_exact_at(&mut bytes, offset)?;
        Ok(bytes.into())
    }

    fn remove(&self, id: FileId) -> io::Result<()> {
        fs::remove_file(self.path(id))
    }

    fn sync_names(&self) -> io::Result<()> {
        File::open(&self.directory)?.sync_all()
    }
}

impl FileWriter for File {
    fn append(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.write_all(bytes)
    }

    fn sync(&mut self) -> io::Result<()> {
        self.sync_all()
    }
}

/// Files for tests and the simulation, which can lose what was not synced.
#[derive(Clone, Default)]
pub struct MemoryFiles {
    files: Arc<Mutex<BTreeMap<FileId, MemoryFile>>>,
    space: Arc<Mutex<Space>>,
}

#[derive(Default)]
struct Space {
    free_bytes: Option<u64>,
    max_file_bytes: Option<usize>,
}

#[derive(Default)]
struct MemoryFile {
    bytes: Vec<u8>,
    synced_len: usize,
    name_synced: bool,
}

impl MemoryFiles {
    /// Returns what a power cut would leave. The result is a separate disk, so whatever the dead
    /// node still does with this one cannot reach its successor.
    #[must_use]
    pub fn crash(&self) -> Self {
        let files = self.files.lock();
        let survivors = files.iter().filter(|(_, file)| file.name_synced).map(|(&id, file)| {
            (id, MemoryFile { bytes: file.bytes[..file.synced_len].to_vec(), ..*file })
        });
        Self { files: Arc::new(Mutex::new(survivors.collect())), space: Arc::default() }
    }

    /// Sets what [`Files::free_bytes`] answers.
    pub fn report_free_bytes(&self, free_bytes: Option<u64>) {
        self.space.lock().free_bytes = free_bytes;
    }

    /// Makes the disk turn out to be full, without warning, when a file reaches this size.
    pub fn fill_up_at(&self, max_file_bytes: Option<usize>) {
        self.space.lock().max_file_bytes = max_file_bytes;
    }

    /// Damages one stored byte.
    pub fn flip_bit(&self, id: FileId, offset: usize) -> io::Result<()> {
        self.with_file(id, |file| {
            *file.bytes.get_mut(offset).ok_or(io::ErrorKind::UnexpectedEof)? ^= 1;
            Ok(())
        })
    }

    fn with_file<T>(
        &self,
        id: FileId,
        action: impl FnOnce(&mut MemoryFile) -> io::Result<T>,
    ) -> io::Result<T> {
        action(self.files.lock().get_mut(&id).ok_or(io::ErrorKind::NotFound)?)
    }
}

impl Files for MemoryFiles {
    fn free_bytes(&self) -> io::Result<u64> {
        Ok(self.space.lock().free_bytes.unwrap_or(u64::MAX))
    }

    fn list(&self) -> io::Result<Vec<FileId>> {
        Ok(self.files.lock().keys().copied().collect())
    }

    fn create(&self, id: FileId) -> io::Result<Box<dyn FileWriter>> {
        let mut files = self.files.lock();
        if files.contains_key(&id) {
            return Err(io::ErrorKind::AlreadyExists.into());
        }
        files.insert(id, MemoryFile::default());
        Ok(Box::new(MemoryWriter { files: self.clone(), id }))
    }

    fn read(&self, id: FileId, offset: u64, len: usize) -> io::Result<Bytes> {
        self.with_file(id, |file| {
            let bytes = file.bytes.get(offset as usize..).and_then(|rest| rest.get(..len));
            Ok(Bytes::copy_from_slice(bytes.ok_or(io::ErrorKind::UnexpectedEof)?))
        })
    }

    fn remove(&self, id: FileId) -> io::Result<()> {
        self.files.lock().remove(&id).map(drop).ok_or(io::ErrorKind::NotFound.into())
    }

    fn sync_names(&self) -> io::Result<()> {
        self.files.lock().values_mut().for_each(|file| file.name_synced = true);
        Ok(())
    }
}

struct MemoryWriter {
    files: MemoryFiles,
    id: FileId,
}

impl FileWriter for MemoryWriter {
    fn append(&mut self, bytes: &[u8]) -> io::Result<()> {
        let max_file_bytes = self.files.space.lock().max_file_bytes.unwrap_or(usize::MAX);
        self.files.with_file(self.id, |file| {
            let fitting = bytes.len().min(max_file_bytes.saturating_sub(file.bytes.len()));
            file.bytes.extend_from_slice(&bytes[..fitting]);
            if fitting < bytes.len() { Err(io::ErrorKind::StorageFull.into()) } else { Ok(()) }
        })
    }

    fn sync(&mut self) -> io::Result<()> {
        self.files.with_file(self.id, |file| {
            file.synced_len = file.bytes.len();
            Ok(())
        })
    }
}
