//! Reads of tables that the cache cannot hold.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use bytes::Bytes;
use copra_compute::codec::row::Cell;
use copra_proto::ids::Timestamp;
use copra_proto::metadata::KeyRange;
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::{Fixture, key, row};
use crate::storage::{FileId, FileWriter, Files, Kind, MemoryFiles, Storage, View, Write};

const ROWS: u64 = 96;
const TEXT_BYTES: u64 = 2000;

/// Counts the bytes that are read.
struct Metered(MemoryFiles, AtomicU64);

impl Files for Metered {
    fn list(&self) -> io::Result<Vec<FileId>> {
        self.0.list()
    }

    fn create(&self, id: FileId) -> io::Result<Box<dyn FileWriter>> {
        self.0.create(id)
    }

    fn read(&self, id: FileId, offset: u64, len: usize) -> io::Result<Bytes> {
        self.1.fetch_add(len as u64, Ordering::Relaxed);
        self.0.read(id, offset, len)
    }

    fn remove(&self, id: FileId) -> io::Result<()> {
        self.0.remove(id)
    }

    fn sync_names(&self) -> io::Result<()> {
        self.0.sync_names()
    }
}

fn value(id: u64) -> Bytes {
    let mut text = vec![0; TEXT_BYTES as usize];
    ChaCha8Rng::seed_from_u64(id).fill(&mut text[..]);
    row([(1, Cell::Int(id as i64)), (2, Cell::Bytes(&text))])
}

/// One run of rows that do not compress, behind an empty cache.
fn restarted(cache_bytes: u64) -> (Arc<Metered>, View) {
    let fixture = Fixture::new();
    let pairs: Vec<_> = (0..ROWS).map(|id| (key(1, id), value(id))).collect();
    let writes = pairs.iter().map(|(key, value)| Write { key, kind: Kind::Put, value });
    fixture.store.apply(Timestamp(10), Timestamp(9), &writes.collect::<Vec<_>>());
    let runs = fixture.flush();
    let files = Arc::new(Metered(fixture.files.crash(), 0.into()));
    let storage = Storage::open(files.clone(), cache_bytes, &runs).unwrap();
    (files, storage.open_region(KeyRange::all(), &runs).unwrap().view())
}

#[test]
fn a_point_read_takes_only_its_block_unless_the_page_is_busy_and_the_cache_has_room() {
    let bytes_read = |cache_bytes| {
        let (files, view) = restarted(cache_bytes);
        let read = |id| {
            files.1.store(0, Ordering::Relaxed);
            assert_eq!(view.get(&key(1, id), Timestamp(10)).unwrap().value, Some(value(id)));
            files.1.load(Ordering::Relaxed)
        };
        (0..ROWS).map(read).collect::<Vec<_>>()
    };
    // A page has 32 rows, and a block at most 8. Its first three reads cache no column.
    let is_short = |bytes: &u64| (1..10 * TEXT_BYTES).contains(bytes);
    for page in bytes_read(64 << 20).chunks(32) {
        assert!(page[..3].iter().all(is_short) && page[3] > 32 * TEXT_BYTES, "{page:?}");
        assert_eq!(page[4..], [0; 28]);
    }
    // Without room, only one of the others in four tries to fill the cache.
    let whole = bytes_read(0).into_iter().filter(|bytes| !is_short(bytes));
    assert_eq!(whole.count() as u64, (ROWS - 3 * 3).div_ceil(4));
}

#[test]
fn the_first_read_of_a_page_finds_any_version_of_any_key() {
    let fixture = Fixture::new();
    // History holds five versions a key, so some straddle the blocks and the pages.
    let written = |id: u64, ts: u64| id.is_multiple_of(3) && !(id + ts).is_multiple_of(7);
    for ts in 10..16 {
        let (puts, deletes): (Vec<_>, Vec<_>) = (0..90).step_by(3).partition(|id| written(*id, ts));
        fixture.put(ts, puts, ts as i64);
        fixture.write(ts, deletes, Kind::Delete, 0);
    }
    let expected = fixture.store.view();
    let runs = fixture.flush();
    let files: Arc<dyn Files> = Arc::new(fixture.files.crash());
    for (id, ts) in (0..92).flat_map(|id| (9..16).map(move |ts| (id, ts))) {
        let storage = Storage::open(files.clone(), 64 << 20, &runs).unwrap();
        let cold = storage.open_region(KeyRange::all(), &runs).unwrap().view();
        let found = cold.get(&key(1, id), Timestamp(ts)).unwrap();
        assert_eq!(found, expected.get(&key(1, id), Timestamp(ts)).unwrap());
        assert_eq!(found.value.is_some(), id < 90 && ts >= 10 && written(id, ts));
    }
}

#[test]
fn a_damaged_block_fails_the_reads_that_need_it() {
    let (files, view) = restarted(0);
    let file = files.list().unwrap()[0];
    files.0.flip_bit(file, 3000).unwrap();
    for _ in 0..4 {
        let range = KeyRange::new(key(1, 0), key(1, 8));
        assert!(view.scan(&range, Timestamp(10), 8).is_err());
    }
    assert_eq!(view.get(&key(1, 40), Timestamp(10)).unwrap().value, Some(value(40)));
}
