//! Moves a region's runs to another replica, as one stream of bytes: the files in the order of
//! their entries.

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;

use bytes::Bytes;

use super::error::{Result, StorageError};
use super::files::FileWriter;
use super::node::Storage;
use super::part::Part;
use super::run::{self, FileGuard, RunEntry};
use super::store::entries;

/// Runs that stay on disk until they have been read, or this is dropped.
pub struct Export {
    runs: VecDeque<Arc<Part>>,
    /// How much of the first has been read, and the checksum of that.
    offset: u64,
    checksum: crc32fast::Hasher,
}

impl Export {
    pub(super) fn new(runs: Vec<Arc<Part>>) -> Self {
        Self { runs: runs.into(), offset: 0, checksum: crc32fast::Hasher::new() }
    }

    /// Those that have not been read to their end.
    pub fn entries(&self) -> Vec<RunEntry> {
        entries(&self.runs)
    }

    /// Up to `max_bytes` more of the stream, or `None` at its end. In place of the last bytes of a
    /// file that fails its checksum comes an error, and the run is marked as damaged.
    pub fn read(&mut self, max_bytes: usize) -> Result<Option<Bytes>> {
        let Some(run) = self.runs.front().and_then(|part| part.run()) else { return Ok(None) };
        let len = (run.entry.file_bytes - self.offset).min(max_bytes as u64);
        let bytes = run.guard.read(self.offset, len as usize)?;
        self.checksum.update(&bytes);
        self.offset += len;
        if self.offset == run.entry.file_bytes {
            if self.checksum.clone().finalize() != run.entry.file_checksum {
                return Err(run.guard.condemn("the file has a wrong checksum".to_owned()));
            }
            self.runs.pop_front();
            self.checksum.reset();
            self.offset = 0;
        }
        Ok(Some(bytes))
    }
}

/// Receives an [`Export`]. Dropping it removes what it has written.
pub struct Import {
    storage: Storage,
    /// The sender's entries for the files that are not complete yet.
    expected: VecDeque<RunEntry>,
    partial: Option<PartialFile>,
    received: Vec<Arc<Part>>,
}

struct PartialFile {
    writer: Box<dyn FileWriter>,
    guard: FileGuard,
    bytes: u64,
    checksum: crc32fast::Hasher,
}

impl Import {
    pub(super) fn new(storage: Storage, expected: Vec<RunEntry>) -> Self {
        Self { storage, expected: expected.into(), partial: None, received: Vec::new() }
    }

    /// Takes the next bytes of the stream.
    pub fn write(&mut self, mut bytes: &[u8]) -> Result<()> {
        let resources = &self.storage.resources;
        while !bytes.is_empty() {
            let entry = self.expected.front().ok_or_else(|| wrong_length("longer"))?;
            let mut file = match self.partial.take() {
                Some(file) => file,
                None => {
                    let (writer, guard) = FileGuard::create(resources)?;
                    PartialFile { writer, guard, bytes: 0, checksum: crc32fast::Hasher::new() }
                }
            };
            let wanted = (entry.file_bytes - file.bytes).min(bytes.len() as u64);
            let (ours, rest) = bytes.split_at(wanted as usize);
            file.writer.append(ours)?;
            file.checksum.update(ours);
            file.bytes += wanted;
            bytes = rest;
            if file.bytes < entry.file_bytes {
                self.partial = Some(file);
                continue;
            }

            if file.checksum.finalize() != entry.file_checksum {
                return Err(StorageError::corrupt(
                    entry.file(),
                    "it arrived with a wrong checksum",
                ));
            }
            file.writer.sync()?;
            let mut local = entry.clone();
            local.file = file.guard.id().0;
            self.received.push(run::open(local, file.guard, resources)?.listed_as(entry));
            self.expected.pop_front();
        }
        Ok(())
    }

    /// Makes the files durable, and returns this node's entries for them. They are kept from here
    /// on: to give them up, open the region and destroy it.
    pub fn finish(self) -> Result<Vec<RunEntry>> {
        if !self.expected.is_empty() {
            return Err(wrong_length("shorter"));
        }
        self.storage.resources.files.sync_names()?;
        self.storage.claim(&self.received);
        Ok(entries(&self.received))
    }
}

fn wrong_length(how: &str) -> StorageError {
    let message = format!("a snapshot's data is {how} than its manifest says");
    io::Error::new(io::ErrorKind::InvalidData, message).into()
}
