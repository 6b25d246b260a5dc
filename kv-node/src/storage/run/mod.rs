//! Runs: immutable Parquet files of one keyspace, sorted by key and then newest first.
//!
//! ```text
//! "PAR1" (row group, ranks or a Bloom filter and signposts, absence bitmaps)* index footer
//! ```
//!
//! Each page is a row group with the columns `key`, `commit_ts`, `start_ts`, `kind`, and
//! `c<id>_<physical type>` for each value column. Any Parquet reader can open the file. Copra itself
//! never parses the footer: its own index has each page's bounds, and the place and CRC-32 of every
//! piece. The manifest's entry has the place and CRC-32 of the index.

mod blocks;
mod format;
mod reader;
mod writer;

use std::io::ErrorKind;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use bytes::Bytes;
pub(super) use format::Advice;
pub use format::RunEntry;
pub(super) use reader::{RunFile, open, open_listed};
use rustix::io::Errno;
pub(super) use writer::RunWriter;

use super::error::{Result, StorageError};
use super::files::{FileId, FileWriter, Files, Sparing};
use super::node::Resources;

/// Unlinks a file when dropped, unless it is to be kept.
pub(super) struct FileGuard {
    id: FileId,
    files: Arc<dyn Files>,
    keep: AtomicBool,
    /// The first thing that a read found wrong with it.
    damage: OnceLock<String>,
}

impl FileGuard {
    /// For a file that a manifest lists.
    pub fn kept(id: FileId, files: Arc<dyn Files>) -> Self {
        Self { id, files, keep: AtomicBool::new(true), damage: OnceLock::new() }
    }

    /// Creates a file that no manifest lists yet.
    pub fn create(resources: &Resources) -> Result<(Box<dyn FileWriter>, Self)> {
        let id = resources.next_file_id();
        let writer = resources.files.create(id)?;
        let guard = Self::kept(id, resources.files.clone());
        guard.keep(false);
        let keep_free_bytes = resources.keep_free_bytes.load(Ordering::Relaxed);
        Ok((Box::new(Sparing { writer, files: resources.files.clone(), keep_free_bytes }), guard))
    }

    pub fn id(&self) -> FileId {
        self.id
    }

    pub fn is_damaged(&self) -> bool {
        self.damage.get().is_some()
    }

    /// Marks the file as damaged. The error names the first fault that was found in it.
    pub fn condemn(&self, fault: String) -> StorageError {
        let fault = self.damage.get_or_init(|| {
            tracing::error!("run {} is damaged: {fault}", self.id);
            fault
        });
        StorageError::corrupt(self.id, fault)
    }

    /// The caller checks the bytes.
    pub fn read(&self, offset: u64, len: usize) -> Result<Bytes> {
        self.files.read(self.id, offset, len).map_err(|error| match error.kind() {
            ErrorKind::NotFound => self.condemn("the file is missing".to_owned()),
            ErrorKind::UnexpectedEof => self.condemn("the file is cut short".to_owned()),
            _ if Errno::from_io_error(&error) == Some(Errno::IO) => {
                self.condemn(format!("{error} at byte {offset}"))
            }
            // Others, such as too many open files, may pass.
            _ => StorageError::corrupt(self.id, format!("{error} at byte {offset}")),
        })
    }

    pub fn keep(&self, keep: bool) {
        self.keep.store(keep, Ordering::Relaxed);
    }
}

impl Drop for FileGuard {
    fn drop(&mut self) {
        if !*self.keep.get_mut()
            && let Err(error) = self.files.remove(self.id)
            && error.kind() != ErrorKind::NotFound
        {
            tracing::warn!(file = %self.id, %error, "an unused run stays until the next start");
        }
    }
}
