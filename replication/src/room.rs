//! Neither `raft-engine` nor sled goes on safely after a failed write, so on a disk that is quite
//! full their writes wait. To the rest of the node that is a slow disk.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

/// Both grow their files by several MiB at a time.
const MARGIN_BYTES: u64 = 8 << 20;
const POLL_INTERVAL: Duration = Duration::from_millis(100);

/// The free space of the disk that holds one directory.
pub(crate) struct Room {
    path: PathBuf,
    directory: File,
}

impl Room {
    /// Creates the directory if it is missing.
    pub fn of(path: &Path) -> io::Result<Self> {
        std::fs::create_dir_all(path)?;
        Ok(Self { path: path.to_owned(), directory: File::open(path)? })
    }

    /// A disk that cannot be measured is taken to have room.
    pub fn has(&self, bytes: u64) -> bool {
        let disk = rustix::fs::fstatvfs(&self.directory).ok().filter(|disk| disk.f_blocks > 0);
        disk.is_none_or(|disk| disk.f_bavail.saturating_mul(disk.f_frsize) >= bytes + MARGIN_BYTES)
    }

    pub fn wait_for(&self, bytes: u64) {
        if self.has(bytes) {
            return;
        }
        tracing::error!("the disk is full, so writes to {} wait", self.path.display());
        while !self.has(bytes) {
            std::thread::sleep(POLL_INTERVAL);
        }
        tracing::info!("writes to {} go on", self.path.display());
    }
}
