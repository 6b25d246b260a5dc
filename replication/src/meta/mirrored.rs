//! Metadata in sled, made safe against power cuts.
//!
//! On Linux, sled 0.34's `flush` is a `sync_file_range`, which leaves data in the drive's cache, and
//! it never syncs the files that hold large values. We sync them ourselves. But sled also deletes and
//! overwrites old data as soon as its own flush returns, so a cut *during* a write can damage what
//! earlier writes made durable. Hence there are two copies, and only one is ever being changed.
//!
//! Each holds a [`Seal`], written in the same batch as the change. A copy is sound if its contents
//! match its seal. Every acknowledged write is in both, so any sound copy will do, and the other is
//! rebuilt from it.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io;
use std::panic;
use std::path::{Path, PathBuf};

use bytes::Bytes;
use parking_lot::Mutex;
use prost::Message;

use super::{MetaBatch, MetaStore};
use crate::data_dir::sync_with_parent;
use crate::room::Room;

const COPY_NAMES: [&str; 2] = ["a", "b"];
/// Exists once a copy has been sealed, which tells a damaged store from one never finished.
const CREATED_FILE: &str = "CREATED";
const SEAL_KEY: &[u8] = b"\xffseal";
/// Everything is read once at start, so a cache would only hold it a second time.
const CACHE_BYTES: u64 = 2 << 20;

#[derive(Clone, Copy, PartialEq, Eq, Message)]
struct Seal {
    /// Counts the writes.
    #[prost(uint64, tag = "1")]
    sequence: u64,
    /// The sum of every pair's checksum.
    #[prost(uint64, tag = "2")]
    checksum: u64,
}

fn checksum(key: &[u8], value: &[u8]) -> u64 {
    let mut hasher = crc32fast::Hasher::new();
    hasher.update(&(key.len() as u64).to_be_bytes());
    hasher.update(key);
    hasher.update(value);
    hasher.finalize().into()
}

/// One sled database.
struct Mirror {
    db: sled::Db,
    directory: PathBuf,
    /// The files that have been synced. Only `db` is ever written again.
    synced: BTreeSet<PathBuf>,
}

impl Mirror {
    fn open(directory: PathBuf) -> io::Result<Self> {
        // Every write flushes, so the background flusher would only wake an idle process.
        let config =
            sled::Config::new().path(&directory).cache_capacity(CACHE_BYTES).flush_every_ms(None);
        Ok(Self { db: config.open()?, directory, synced: BTreeSet::new() })
    }

    /// Opens and checks an existing copy. Opening writes to it, so it is synced too.
    fn recover(directory: &Path) -> io::Result<(Self, Seal)> {
        let recover = || {
            fs::metadata(directory)?;
            let mut mirror = Self::open(directory.to_owned())?;
            let seal =
                mirror.db.get(SEAL_KEY)?.ok_or_else(|| io::Error::other("it has no seal"))?;
            let seal = Seal::decode(&*seal)?;
            if mirror.pairs(b"")?.iter().map(|(key, value)| checksum(key, value)).sum::<u64>()
                != seal.checksum
            {
                return Err(io::Error::other("its checksum is wrong"));
            }
            mirror.sync()?;
            Ok((mirror, seal))
        };
        panic::catch_unwind(recover)
            .unwrap_or_else(|_| Err(io::Error::other("sled cannot read it")))
    }

    fn rebuild(directory: PathBuf, pairs: &[(Vec<u8>, Bytes)], seal: Seal) -> io::Result<Self> {
        if directory.exists() {
            fs::remove_dir_all(&directory)?;
        }
        let mut mirror = Self::open(directory)?;
        mirror.write(pairs.iter().map(|(key, value)| (key, Some(value))), seal)?;
        Ok(mirror)
    }

    fn pairs(&self, prefix: &[u8]) -> io::Result<Vec<(Vec<u8>, Bytes)>> {
        let mut pairs = Vec::new();
        for pair in self.db.scan_prefix(prefix) {
            let (key, value) = pair?;
            if key != SEAL_KEY {
                pairs.push((key.to_vec(), Bytes::copy_from_slice(&value)));
            }
        }
        Ok(pairs)
    }

    fn write<'a>(
        &mut self,
        changes: impl Iterator<Item = (&'a Vec<u8>, Option<&'a Bytes>)>,
        seal: Seal,
    ) -> io::Result<()> {
        let mut batch = sled::Batch::default();
        for (key, value) in changes {
            match value {
                Some(value) => batch.insert(&key[..], &value[..]),
                None => batch.remove(&key[..]),
            }
        }
        batch.insert(SEAL_KEY, seal.encode_to_vec());
        self.db.apply_batch(batch)?;
        self.sync()
    }

    fn sync(&mut self) -> io::Result<()> {
        self.db.flush()?;
        File::open(self.directory.join("db"))?.sync_data()?;
        let blobs = self.directory.join("blobs");
        let entries = fs::read_dir(&self.directory)?.chain(fs::read_dir(&blobs)?);
        let present =
            entries.map(|entry| Ok(entry?.path())).collect::<io::Result<BTreeSet<_>>>()?;
        for path in present.difference(&self.synced) {
            match File::open(path) {
                // sled deletes what it no longer needs in the background.
                Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                file => file?.sync_all()?,
            }
        }
        if !present.is_subset(&self.synced) {
            sync_with_parent(&blobs)?;
        }
        self.synced = present;
        Ok(())
    }
}

struct Mirrors {
    copies: Vec<Mirror>,
    /// `None` after a write has failed, when the copies may differ.
    seal: Option<Seal>,
    checksums: BTreeMap<Vec<u8>, u64>,
    room: Room,
}

/// Metadata on disk. Keys must not start with the byte `0xff`.
pub struct SledMeta(Mutex<Mirrors>);

impl SledMeta {
    pub fn open(directory: &Path) -> io::Result<Self> {
        let room = Room::of(directory)?;
        room.wait_for(0);
        let paths = COPY_NAMES.map(|name| directory.join(name));
        let found = paths.each_ref().map(|path| Mirror::recover(path));
        let was_created = directory.join(CREATED_FILE).try_exists()?;
        let (pairs, seal) = match found.iter().flatten().max_by_key(|(_, seal)| seal.sequence) {
            Some((newest, seal)) => (newest.pairs(b"")?, *seal),
            None if !was_created => (Vec::new(), Seal::default()),
            None => {
                let causes: Vec<_> = found
                    .iter()
                    .filter_map(|copy| Some(copy.as_ref().err()?.to_string()))
                    .collect();
                let (path, causes) = (directory.display(), causes.join("; "));
                return Err(io::Error::other(format!(
                    "both copies of the metadata in {path} are damaged: {causes}"
                )));
            }
        };

        let mut copies = Vec::new();
        for (path, copy) in paths.into_iter().zip(found) {
            if let (true, Err(cause)) = (was_created, &copy) {
                tracing::warn!("rebuilding {} from the other copy: {cause}", path.display());
            }
            let current = copy.ok().filter(|(_, its_seal)| *its_seal == seal);
            copies.push(match current {
                Some((mirror, _)) => mirror,
                None => Mirror::rebuild(path, &pairs, seal)?,
            });
            sync_with_parent(directory)?;
        }
        if !was_created {
            File::create(directory.join(CREATED_FILE))?;
            sync_with_parent(directory)?;
        }
        let checksums =
            pairs.iter().map(|(key, value)| (key.clone(), checksum(key, value))).collect();
        Ok(Self(Mutex::new(Mirrors { copies, seal: Some(seal), checksums, room })))
    }
}

impl MetaStore for SledMeta {
    fn load(&self, prefix: &[u8]) -> io::Result<Vec<(Vec<u8>, Bytes)>> {
        self.0.lock().copies[0].pairs(prefix)
    }

    fn write(&self, batch: MetaBatch) -> io::Result<()> {
        let mirrors = &mut *self.0.lock();
        let bytes: usize = batch.changes.iter().flat_map(|(_, value)| value).map(Bytes::len).sum();
        mirrors.room.wait_for((bytes * COPY_NAMES.len()) as u64);
        let mut seal =
            mirrors.seal.take().ok_or_else(|| io::Error::other("an earlier write has failed"))?;
        seal.sequence += 1;
        for (key, value) in &batch.changes {
            seal.checksum -= mirrors.checksums.remove(key).unwrap_or(0);
            if let Some(value) = value {
                seal.checksum +=
                    *mirrors.checksums.entry(key.clone()).or_insert(checksum(key, value));
            }
        }
        for copy in &mut mirrors.copies {
            copy.write(batch.changes.iter().map(|(key, value)| (key, value.as_ref())), seal)?;
        }
        mirrors.seal = Some(seal);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Large enough for sled to give it a file of its own.
    fn value(version: u8) -> Bytes {
        vec![version; 1 << 20].into()
    }

    fn put(directory: &Path, version: u8) {
        let mut batch = MetaBatch::default();
        batch.put("key", value(version));
        SledMeta::open(directory).unwrap().write(batch).unwrap();
    }

    /// What is on the disk now. sled may still hold the original's locks, so tests open a copy.
    fn image(directory: &Path) -> tempfile::TempDir {
        let image = tempfile::tempdir().unwrap();
        for copy in COPY_NAMES {
            copy_mirror(directory, image.path(), copy);
        }
        File::create(image.path().join(CREATED_FILE)).unwrap();
        image
    }

    fn copy_mirror(from: &Path, to: &Path, copy: &str) {
        for part in [Path::new(copy), &Path::new(copy).join("blobs")] {
            fs::create_dir_all(to.join(part)).unwrap();
            for entry in fs::read_dir(from.join(part)).unwrap().flatten() {
                // Directories, and files that sled has just deleted, are left out.
                let _ = fs::copy(entry.path(), to.join(part).join(entry.file_name()));
            }
        }
    }

    fn lose_blobs(copy: &Path) {
        fs::remove_dir_all(copy.join("blobs")).unwrap();
    }

    fn lose_pages(copy: &Path) {
        fs::write(copy.join("db"), [7; 4096]).unwrap();
    }

    fn holds(directory: &Path, version: u8) -> bool {
        SledMeta::open(directory).unwrap().load(b"").unwrap() == [(b"key".to_vec(), value(version))]
    }

    #[test]
    fn either_copy_rebuilds_the_other_and_losing_both_is_an_error() {
        let original = tempfile::tempdir().unwrap();
        put(original.path(), 1);
        for damage in [lose_blobs, lose_pages] {
            let mut disk = image(original.path());
            for copy in COPY_NAMES {
                damage(&disk.path().join(copy));
                assert!(holds(disk.path(), 1));
                disk = image(disk.path());
            }
            COPY_NAMES.iter().for_each(|copy| damage(&disk.path().join(copy)));
            let error = SledMeta::open(disk.path()).err().unwrap().to_string();
            assert!(error.starts_with("both copies of the metadata"), "{error}");
        }
    }

    #[test]
    fn a_write_that_reached_one_copy_is_finished_at_start() {
        let before = tempfile::tempdir().unwrap();
        put(before.path(), 1);
        let after = image(before.path());
        put(after.path(), 2);
        let torn = tempfile::tempdir().unwrap();
        copy_mirror(after.path(), torn.path(), "a");
        copy_mirror(before.path(), torn.path(), "b");
        assert!(holds(torn.path(), 2));
        let disk = image(torn.path());
        lose_pages(&disk.path().join("a"));
        assert!(holds(disk.path(), 2));
    }
}
