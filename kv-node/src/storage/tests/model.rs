//! Random histories, with every kind of read compared with a plain map that forgets nothing.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use arrow_buffer::i256;
use bytes::Bytes;
use copra_compute::codec::row::{self, Cell, ColumnSpec};
use copra_compute::{DataType, PhysicalType, Value};
use copra_proto::ids::Timestamp;
use copra_proto::metadata::KeyRange;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::{complete, row};
use crate::storage::{
    Compaction, Files, Kind, Lookup, MemoryFiles, RegionStore, Rewrite, ScanColumn, Storage,
    VersionInfo, View, Write,
};

const TABLES: u32 = 3;
const IDS: u64 = 200;

#[test]
fn every_read_agrees_with_a_plain_map() {
    let seeds = std::env::var("COPRA_SEEDS").map_or(10, |seeds| seeds.parse().unwrap());
    for seed in 0..seeds {
        println!("seed {seed}");
        let mut world = World::new(seed);
        for _ in 0..150 {
            world.step();
        }
        world.check_that_no_file_leaks();
    }
}

#[derive(Clone)]
struct Version {
    commit_ts: Timestamp,
    kind: Kind,
    value: Bytes,
}

/// Each key's versions, oldest first.
#[derive(Clone, Default)]
struct Model(BTreeMap<Bytes, Vec<Version>>);

impl Model {
    fn get(&self, key: &Bytes, ts: Timestamp) -> Lookup {
        let mut versions = self.0.get(key).into_iter().flatten().rev();
        let found = versions.find(|version| version.commit_ts <= ts && version.kind != Kind::Lock);
        found.map_or_else(Lookup::default, |Version { commit_ts, kind, value }| Lookup {
            value: (*kind == Kind::Put).then(|| value.clone()),
            commit_ts: *commit_ts,
        })
    }

    fn scan(&self, range: &KeyRange, ts: Timestamp) -> Vec<(Bytes, Bytes)> {
        let keys = self.0.keys().filter(|key| range.contains(key));
        keys.filter_map(|key| Some((key.clone(), self.get(key, ts).value?))).collect()
    }
}

struct Region {
    store: RegionStore,
    /// A compaction that was planned some steps ago.
    compacting: Option<Rewrite>,
}

struct World {
    rng: ChaCha8Rng,
    files: MemoryFiles,
    storage: Storage,
    regions: Vec<Region>,
    model: Model,
    now: u64,
    safe_point: Timestamp,
    /// A view from an earlier step, with the model and safe point of that moment.
    pinned: Option<(View, Model, Timestamp)>,
}

impl World {
    fn new(seed: u64) -> Self {
        let files = MemoryFiles::default();
        let storage = Storage::open(Arc::new(files.clone()), 64 << 20, []).unwrap();
        let store = storage.open_region(KeyRange::all(), &[]).unwrap();
        Self {
            rng: ChaCha8Rng::seed_from_u64(seed),
            files,
            storage,
            regions: vec![Region { store, compacting: None }],
            model: Model::default(),
            now: 100,
            safe_point: Timestamp::ZERO,
            pinned: None,
        }
    }

    fn step(&mut self) {
        let index = self.rng.random_range(0..self.regions.len());
        match self.rng.random_range(0..100) {
            0..55 => self.commit(),
            55..70 => self.flush(index),
            70..82 => self.compact(index),
            82..88 => {
                let ts = Timestamp(self.now - self.rng.random_range(0..60));
                self.safe_point = self.safe_point.max(ts);
            }
            88..91 => self.split(index),
            91..93 => self.crash(),
            93..96 => self.replace_by_snapshot(index),
            _ => {
                if let Some((view, model, safe_point)) = self.pinned.take() {
                    check(&mut self.rng, &view, &model, safe_point, self.now);
                }
                let view = self.regions[index].store.view();
                self.pinned = Some((view, self.model.clone(), self.safe_point));
            }
        }
        let view = self.regions.choose(&mut self.rng).unwrap().store.view();
        check(&mut self.rng, &view, &self.model, self.safe_point, self.now);
    }

    fn commit(&mut self) {
        self.now += 5;
        // Commits overtake each other, though never on one key or below the safe point.
        let commit_ts = (self.now - self.rng.random_range(0..30)).max(self.safe_point.0 + 1);
        let commit_ts = Timestamp(commit_ts);
        let mut keys = random_keys(&mut self.rng);
        keys.retain(|key| {
            self.model.0.get(key).is_none_or(|v| v[v.len() - 1].commit_ts < commit_ts)
        });
        let kinds = [Kind::Put, Kind::Put, Kind::Put, Kind::Put, Kind::Delete, Kind::Lock];
        let uniform = self.rng.random_bool(0.7).then(|| *kinds.choose(&mut self.rng).unwrap());
        let irregular = self.rng.random_bool(0.3);
        let mut versions = Vec::new();
        for key in keys {
            let kind = uniform.unwrap_or_else(|| *kinds.choose(&mut self.rng).unwrap());
            let value = random_value(&mut self.rng, &key, irregular);
            versions.push((key, Version { commit_ts, kind, value }));
        }
        for Region { store, .. } in &self.regions {
            let view = store.view();
            let ours = view.bounds().select(&versions, |(key, _)| key).iter();
            let writes =
                ours.map(|(key, Version { kind, value, .. })| Write { key, kind: *kind, value });
            store.apply(commit_ts, start_ts(commit_ts), &writes.collect::<Vec<_>>());
        }
        for (key, version) in versions {
            self.model.0.entry(key).or_default().push(version);
        }
    }

    fn flush(&mut self, index: usize) {
        let flush = self.regions[index].store.freeze();
        if self.rng.random_bool(0.3) {
            self.commit();
        }
        if self.rng.random_bool(0.1) {
            drop(flush.write().unwrap());
        } else {
            complete(&self.regions[index].store, flush);
        }
    }

    fn compact(&mut self, index: usize) {
        let Region { store, compacting } = &mut self.regions[index];
        if let Some(rewrite) = compacting.take() {
            complete(store, rewrite);
        } else if self.rng.random_bool(0.4) {
            let how = *[Compaction::AsNeeded, Compaction::Full].choose(&mut self.rng).unwrap();
            *compacting = store.plan_compaction(self.safe_point, how);
        } else {
            let mut rounds = 0..100;
            while let Some(rewrite) = store.plan_compaction(self.safe_point, Compaction::AsNeeded) {
                complete(store, rewrite);
                rounds.next().expect("compaction never comes to rest");
            }
        }
    }

    fn split(&mut self, index: usize) {
        if self.rng.random_bool(0.7) {
            self.flush(index);
        }
        let store = self.regions.remove(index).store;
        let view = store.view();
        let bounds = view.bounds();
        let mut cuts = view.split_keys(view.size(bounds).bytes * 2 / 3);
        assert!(cuts.iter().all(|cut| bounds.contains(cut) && *cut != bounds.start));
        cuts.extend(Some(random_key(&mut self.rng)).filter(|cut| bounds.contains(cut)));
        cuts.push(bounds.start.clone());
        cuts.sort();
        cuts.dedup();
        cuts.push(bounds.end.clone());
        let pieces: Vec<_> =
            cuts.windows(2).map(|w| KeyRange::new(w[0].clone(), w[1].clone())).collect();
        let manifests: Vec<_> = pieces.iter().map(|piece| store.runs_within(piece)).collect();
        for (store, manifest) in store.split(&pieces).into_iter().zip(manifests) {
            assert_eq!(store.runs(), manifest);
            self.regions.push(Region { store, compacting: None });
        }
    }

    /// Replaying what was not flushed is the Raft log's job, so everything is flushed first.
    fn crash(&mut self) {
        let manifest = |Region { store, .. }: &Region| {
            (store.view().bounds().clone(), complete(store, store.freeze()))
        };
        let manifests: Vec<_> = self.regions.iter().map(manifest).collect();
        assert_eq!(self.storage.row_store_bytes(), 0);
        self.files = self.files.crash();
        let cache_bytes = *[0, 64 << 10, 64 << 20].choose(&mut self.rng).unwrap();
        let listed = manifests.iter().flat_map(|(_, runs)| runs);
        self.storage = Storage::open(Arc::new(self.files.clone()), cache_bytes, listed).unwrap();
        let open = |(bounds, runs): (_, Vec<_>)| Region {
            store: self.storage.open_region(bounds, &runs).unwrap(),
            compacting: None,
        };
        self.regions = manifests.into_iter().map(open).collect();
    }

    fn replace_by_snapshot(&mut self, index: usize) {
        let old = self.regions.remove(index).store;
        complete(&old, old.freeze());
        let (bounds, export) = (old.view().bounds().clone(), old.export());
        old.destroy();
        drop(old);
        let mut import = self.storage.import(export.entries());
        let mut offset = 0;
        while offset < export.len() {
            let bytes = export.read(offset, self.rng.random_range(1..5000)).unwrap();
            import.write(&bytes).unwrap();
            offset += bytes.len() as u64;
        }
        let store = self.storage.open_region(bounds, &import.finish().unwrap()).unwrap();
        self.regions.push(Region { store, compacting: None });
    }

    fn check_that_no_file_leaks(mut self) {
        self.pinned = None;
        let runs = self.regions.drain(..).flat_map(|region| region.store.runs());
        let listed: BTreeSet<_> = runs.map(|run| run.file()).collect();
        assert_eq!(self.files.list().unwrap(), Vec::from_iter(listed));
        assert_eq!(self.storage.row_store_bytes(), 0);
    }
}

fn start_ts(commit_ts: Timestamp) -> Timestamp {
    Timestamp(commit_ts.0 - 7)
}

/// The keys of table 2 vary in length, and some begin with others.
fn key(table: u32, id: u64) -> Bytes {
    if table != 2 {
        return super::key(table, id);
    }
    let mut key = super::key(table, id / 4).to_vec();
    key.resize(key.len() + (id % 4) as usize, 0);
    key.into()
}

fn random_key(rng: &mut ChaCha8Rng) -> Bytes {
    key(rng.random_range(0..TABLES), rng.random_range(0..IDS))
}

/// Ascending: a few, a stretch, many scattered, or the hot key.
fn random_keys(rng: &mut ChaCha8Rng) -> Vec<Bytes> {
    let mut keys: Vec<_> = match rng.random_range(0..5) {
        0 | 1 => (0..rng.random_range(1..16)).map(|_| random_key(rng)).collect(),
        2 => {
            let (table, first) = (rng.random_range(0..TABLES), rng.random_range(0..IDS));
            (first..IDS).take(rng.random_range(1..120)).map(|id| key(table, id)).collect()
        }
        3 => (0..60).map(|_| random_key(rng)).collect(),
        _ => [key(1, 50)].into(),
    };
    keys.sort();
    keys.dedup();
    keys
}

/// Table 0 has values that are not rows. The others have a column of each type.
fn random_value(rng: &mut ChaCha8Rng, key: &[u8], irregular: bool) -> Bytes {
    let bytes: Vec<u8> = (0..rng.random_range(0..12)).map(|_| rng.random_range(0..20)).collect();
    if irregular && key < &super::key(1, 0)[..] {
        return bytes.into();
    }
    let wide = i128::from(rng.random::<i64>()) << rng.random_range(0..60);
    let cells = [
        Cell::Int(rng.random()),
        Cell::UInt(rng.random()),
        Cell::Double(rng.random()),
        Cell::Decimal128(wide),
        // As if the column had been widened.
        if irregular && rng.random_bool(0.05) {
            Cell::Decimal128(wide)
        } else {
            Cell::Decimal256(i256::from_i128(wide) << 100)
        },
        Cell::Bytes(&bytes),
    ];
    let cells = (1..).zip(cells).filter_map(|(id, cell)| match rng.random_range(0..8) {
        0 if irregular => None,
        1 if irregular => Some((id, Cell::Null(cell.physical()))),
        _ => Some((id, cell)),
    });
    row(cells)
}

fn random_range(rng: &mut ChaCha8Rng) -> KeyRange {
    let mut ends = [random_key(rng), random_key(rng)];
    ends.sort();
    let [start, end] = ends.map(|key| if rng.random_bool(0.3) { Bytes::new() } else { key });
    KeyRange::new(start, end)
}

fn check(rng: &mut ChaCha8Rng, view: &View, model: &Model, safe_point: Timestamp, now: u64) {
    let past = Timestamp(rng.random_range(safe_point.0..=now));
    let ts = *[safe_point, past, Timestamp::MAX].choose(rng).unwrap();

    let mut keys = random_keys(rng);
    keys.retain(|key| view.bounds().contains(key));
    for (key, found) in keys.iter().zip(view.get_many(&keys, ts).unwrap()) {
        let expected = model.get(key, ts);
        let forgettable = expected.value.is_none() && expected.commit_ts <= safe_point;
        assert!(found == expected || forgettable && found == Lookup::default(), "{key:?} at {ts}");
        assert_eq!(view.get(key, ts).unwrap(), found);
    }
    let exists = keys.iter().map(|key| model.get(key, Timestamp::MAX).value.is_some());
    assert_eq!(view.exists(&keys).unwrap(), exists.collect::<Vec<_>>());

    let mut later = Vec::new();
    for (index, key) in keys.iter().enumerate() {
        let versions = model.0.get(key).into_iter().flatten().rev().filter(|v| v.commit_ts > ts);
        later.extend(versions.map(|&Version { commit_ts, kind, .. }| VersionInfo {
            index,
            commit_ts,
            start_ts: start_ts(commit_ts),
            kind,
        }));
    }
    assert_eq!(view.versions_after(&keys, ts).unwrap(), later);

    let (range, limit) = (random_range(rng), *[0, 1, 40, usize::MAX].choose(rng).unwrap());
    let mut pairs = range.intersect(view.bounds()).map_or(Vec::new(), |r| model.scan(&r, ts));
    pairs.truncate(limit);
    assert_eq!(view.scan(&range, ts, limit).unwrap(), pairs);

    check_columns(rng, view, model, ts);
}

fn check_columns(rng: &mut ChaCha8Rng, view: &View, model: &Model, ts: Timestamp) {
    let first = key(1, 0);
    let mut cuts: Vec<_> = random_keys(rng).into_iter().filter(|key| *key > first).collect();
    cuts.truncate(*[0, 3, 40].choose(rng).unwrap());
    cuts.insert(0, first);
    cuts.push(Bytes::new());
    let ranges: Vec<_> =
        cuts.chunks_exact(2).map(|ends| KeyRange::new(ends[0].clone(), ends[1].clone())).collect();

    let specs = [
        (6, DataType::varbinary(20), Value::from("default")),
        (1, DataType::bigint(), Value::Int(-1)),
        (2, DataType::unsigned_bigint(), Value::Null),
        (3, DataType::double(), Value::Double(0.5)),
        (4, DataType::decimal(38, 2), Value::Null),
        (5, DataType::decimal(65, 0), Value::Null),
        (9, DataType::bigint(), Value::Int(9)),
    ];
    assert_eq!(specs[5].1.physical(), PhysicalType::Decimal256);
    let specs = specs.into_iter().filter(|_| rng.random_bool(0.5));
    let specs: Vec<_> = specs.map(|(id, ty, default)| ColumnSpec { id, ty, default }).collect();
    let columns: Vec<_> =
        [ScanColumn::Key].into_iter().chain(specs.iter().cloned().map(ScanColumn::Value)).collect();

    let reverse = rng.random_bool(0.5);
    let mut scanner = view.scanner(&ranges, ts, reverse);
    let mut found = Vec::new();
    let mut resumed_at: Option<Bytes> = None;
    loop {
        let morsel = scanner.next_morsel(*[1, 5000, u64::MAX].choose(rng).unwrap());
        let resume = scanner.resume_key();
        let covered = match (resumed_at.unwrap_or_default(), resume.clone().unwrap_or_default()) {
            (end, start) if reverse => KeyRange::new(start, end),
            (start, end) => KeyRange::new(start, end),
        };
        for batch in morsel.batches(&columns, &[]) {
            let batch = batch.unwrap();
            for row in 0..batch.num_rows() {
                let key = Value::from_array(batch.column(0), row, &DataType::varbinary(16));
                let key = Bytes::copy_from_slice(key.as_bytes().unwrap());
                assert!(covered.contains(&key), "{key:?} is in the wrong morsel");
                let values = specs.iter().zip(&batch.columns()[1..]);
                let values = values.map(|(spec, array)| Value::from_array(array, row, &spec.ty));
                found.push((key, values.collect::<Vec<_>>()));
            }
        }
        resumed_at = resume;
        if resumed_at.is_none() {
            break;
        }
    }
    if reverse {
        found.reverse();
    }
    let ranges = ranges.iter().filter_map(|range| range.intersect(view.bounds()));
    let pairs = ranges.flat_map(|range| model.scan(&range, ts));
    let expected: Vec<_> =
        pairs.map(|(key, value)| (key, row::decode(&value, &specs).unwrap())).collect();
    assert_eq!(found, expected);
}
