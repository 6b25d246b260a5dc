//! Tests of storage through its public interface, and what they share.

mod cold;
mod files;
mod format;
mod merges;
mod model;
mod space;

use std::sync::Arc;

use bytes::Bytes;
use copra_compute::codec::operand::{self, Change};
use copra_compute::codec::row::{Cell, ColumnSpec, RowWriter};
use copra_compute::{DataType, Value};
use copra_proto::ids::Timestamp;
use copra_proto::metadata::KeyRange;

use super::{Compaction, Kind, MemoryFiles, RegionStore, Rewrite, RunEntry, Storage, Write};

pub(crate) fn key(table: u32, id: u64) -> Bytes {
    [&table.to_be_bytes()[..], &[0; 4], &id.to_be_bytes()].concat().into()
}

pub(crate) fn row<'a>(cells: impl IntoIterator<Item = (u32, Cell<'a>)>) -> Bytes {
    let mut row = Vec::new();
    let mut writer = RowWriter::new(&mut row);
    cells.into_iter().for_each(|(id, cell)| writer.push(id, cell));
    row.into()
}

pub(crate) fn insert<'a>(changes: impl IntoIterator<Item = (u32, Change<'a>)>) -> Bytes {
    let mut encoded = Vec::new();
    operand::encode(&mut encoded, changes);
    encoded.into()
}

pub(crate) fn int_column(id: u32) -> ColumnSpec {
    ColumnSpec { id, ty: DataType::bigint(), default: Value::Null }
}

/// Takes a flush or compaction through its steps, and returns the manifest's runs.
pub(crate) fn complete(store: &RegionStore, rewrite: Rewrite) -> Vec<RunEntry> {
    let mut change = rewrite.write().unwrap();
    let runs = store.prepare(&mut change);
    store.install(change);
    assert_eq!(store.runs(), runs);
    runs
}

fn disk_bytes(runs: &[RunEntry]) -> u64 {
    runs.iter().map(RunEntry::file_bytes).sum()
}

/// One region that holds table 1, whose rows are `(1: id, 2: value)`.
pub(crate) struct Fixture {
    pub files: MemoryFiles,
    pub storage: Storage,
    pub store: RegionStore,
}

impl Fixture {
    pub fn new() -> Self {
        Self::open(MemoryFiles::default(), &[])
    }

    pub fn open(files: MemoryFiles, runs: &[RunEntry]) -> Self {
        let storage = Storage::open(Arc::new(files.clone()), 64 << 20, runs).unwrap();
        let store = storage.open_region(KeyRange::all(), runs).unwrap();
        Self { files, storage, store }
    }

    /// What a node finds after a crash, with an empty cache.
    pub fn restart(&self) -> Self {
        Self::open(self.files.crash(), &self.store.runs())
    }

    pub fn put(&self, ts: u64, ids: impl IntoIterator<Item = u64>, value: i64) {
        self.write(ts, ids, Kind::Put, value);
    }

    pub fn write(&self, ts: u64, ids: impl IntoIterator<Item = u64>, kind: Kind, value: i64) {
        let pair = |id| (key(1, id), row([(1, Cell::Int(id as i64)), (2, Cell::Int(value))]));
        let pairs: Vec<_> = ids.into_iter().map(pair).collect();
        let writes: Vec<_> = pairs.iter().map(|(key, value)| Write { key, kind, value }).collect();
        self.store.apply(Timestamp(ts), Timestamp(ts - 1), &writes);
    }

    pub fn merge(&self, ts: u64, ids: impl IntoIterator<Item = u64>, value: &[u8]) {
        let keys: Vec<_> = ids.into_iter().map(|id| key(1, id)).collect();
        let writes: Vec<_> =
            keys.iter().map(|key| Write { key, kind: Kind::Merge, value }).collect();
        self.store.apply(Timestamp(ts), Timestamp(ts - 1), &writes);
    }

    /// Compacts until nothing is due, and returns the bytes that were written.
    pub fn compact(&self, safe_point: u64) -> u64 {
        let mut written = 0;
        while let Some(due) =
            self.store.plan_compaction(Timestamp(safe_point), Compaction::AsNeeded)
        {
            let before = self.store.runs();
            let mut added = complete(&self.store, due);
            added.retain(|run| !before.contains(run));
            written += disk_bytes(&added);
        }
        written
    }

    /// Live and dead rows.
    pub fn census(&self) -> (u64, u64) {
        let parts = self.store.view().statistics(&KeyRange::all()).unwrap();
        let dead = parts.iter().map(|part| part.dead_rows).sum();
        (parts.iter().map(|part| part.rows).sum::<u64>() - dead, dead)
    }

    pub fn flush(&self) -> Vec<RunEntry> {
        complete(&self.store, self.store.freeze())
    }

    pub fn compact_fully(&self, safe_point: u64) -> Vec<RunEntry> {
        let rewrite = self.store.plan_compaction(Timestamp(safe_point), Compaction::Full);
        complete(&self.store, rewrite.unwrap())
    }
}
