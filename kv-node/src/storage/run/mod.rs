//! Runs: immutable Parquet files of one keyspace, sorted by key and then newest first.
//!
//! ```text
//! "PAR1" (row group, Bloom filter, absence bitmaps)* index footer
//! ```
//!
//! Each page is a row group with the columns `key`, `commit_ts`, `start_ts`, `kind`, and
//! `c<id>_<physical type>` for each value column. Any Parquet reader can open the file. Copra itself
//! never parses the footer: its own index has each page's bounds, and the place and CRC-32 of every
//! piece. The manifest's entry has the place and CRC-32 of the index.

mod format;
mod reader;
mod writer;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

pub(super) use format::Advice;
pub use format::RunEntry;
pub(super) use reader::{RunFile, open};
pub(super) use writer::RunWriter;

use super::error::Result;
use super::files::{FileId, FileWriter, Files};
use super::node::Resources;

/// Unlinks a file when dropped, unless it is to be kept.
pub(super) struct FileGuard {
    id: FileId,
    files: Arc<dyn Files>,
    keep: AtomicBool,
    /// A read has found a wrong checksum.
    damaged: AtomicBool,
}

impl FileGuard {
    /// For a file that a manifest lists.
    pub fn kept(id: FileId, files: Arc<dyn Files>) -> Self {
        Self { id, files, keep: AtomicBool::new(true), damaged: AtomicBool::new(false) }
    }

    /// Creates a file that no manifest lists yet.
    pub fn create(resources: &Resources) -> Result<(Box<dyn FileWriter>, Self)> {
        let id = resources.next_file_id();
        let writer = resources.files.create(id)?;
        let guard = Self::kept(id, resources.files.clone());
        guard.keep(false);
        Ok((writer, guard))
    }

    pub fn id(&self) -> FileId {
        self.id
    }

    pub fn is_damaged(&self) -> bool {
        self.damaged.load(Ordering::Relaxed)
    }

    pub fn keep(&self, keep: bool) {
        self.keep.store(keep, Ordering::Relaxed);
    }
}

impl Drop for FileGuard {
    fn drop(&mut self) {
        if !*self.keep.get_mut()
            && let Err(error) = self.files.remove(self.id)
        {
            tracing::warn!(file = %self.id, %error, "an unused run stays until the next start");
        }
    }
}
