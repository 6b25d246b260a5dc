//! Random histories, with every kind of read compared with a plain map that forgets nothing.

mod checks;
mod plain;
mod random;

use std::collections::BTreeSet;
use std::sync::Arc;

use bytes::Bytes;
use copra_compute::codec::operand;
use copra_proto::ids::Timestamp;
use copra_proto::metadata::KeyRange;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

use self::checks::{check, check_values};
use self::plain::{Model, Version};
use self::random::{TABLES, random_key, random_transaction, scattered_transaction};
use super::complete;
use crate::storage::{
    Compaction, Files, Kind, MemoryFiles, RegionStore, Rewrite, Storage, Vacuum, View, Write,
};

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

/// The shape that is patched by position, which the histories above seldom leave alone for long.
#[test]
fn scattered_writes_over_full_pages_agree_with_a_plain_map() {
    use Kind::{Delete, Lock, Put};
    let seeds = std::env::var("COPRA_SEEDS").map_or(8, |seeds| seeds.parse().unwrap());
    for seed in 0..seeds {
        println!("seed {seed}");
        let mut world = World::new(seed);
        let table = 1 + seed as u32 % 2;
        // The full pages are clean or not, in the row store or in runs, alone or over others.
        let kinds = if seed % 4 < 2 { &[Put][..] } else { &[Put, Put, Put, Delete] };
        for _ in 0..=seed % 3 {
            world.scatter(table, 0.8, kinds);
            if world.rng.random_bool(0.6) {
                world.flush(0);
            }
        }
        world.now += 30;
        for _ in 0..14 {
            let share = *[0.02, 0.04, 0.1].choose(&mut world.rng).unwrap();
            world.scatter(table, share, &[Put, Put, Put, Delete, Lock]);
            if world.rng.random_bool(0.15) {
                complete(&world.regions[0].store, world.regions[0].store.freeze());
            }
            let view = world.regions[0].store.view();
            for ts in [world.now - 15, world.now, world.now] {
                check_values(&mut world.rng, &view, &world.model, Timestamp::ZERO, Timestamp(ts));
            }
        }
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
    settled: Timestamp,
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
            settled: Timestamp::ZERO,
            pinned: None,
        }
    }

    fn step(&mut self) {
        let index = self.rng.random_range(0..self.regions.len());
        match self.rng.random_range(0..100) {
            0..44 => self.commit(),
            44..48 => self.large_transaction(index),
            48..62 => self.flush(index),
            62..72 => self.compact(index),
            72..76 => self.vacuum(index),
            76 => self.drop_table(),
            77..83 => {
                let lag = self.rng.random_range(0..15);
                self.settle(Timestamp(self.now - lag));
            }
            83..88 => {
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
        self.commit_with(|rng, ts| random_transaction(rng, ts, Timestamp(ts.0 - 7)));
    }

    fn scatter(&mut self, table: u32, share: f64, kinds: &[Kind]) {
        self.commit_with(|rng, ts| scattered_transaction(rng, ts, table, share, kinds));
    }

    fn commit_with(
        &mut self,
        make: impl FnOnce(&mut ChaCha8Rng, Timestamp) -> Vec<(Bytes, Version)>,
    ) {
        self.now += 5;
        // Commits overtake each other, on one key too, but keep above what has been promised.
        let floor = self.safe_point.max(self.settled).0 + 1;
        let commit_ts = Timestamp((self.now - self.rng.random_range(0..30)).max(floor));
        let mut versions = make(&mut self.rng, commit_ts);
        versions.retain(|(key, _)| self.model.versions(key).all(|v| v.commit_ts != commit_ts));
        for Region { store, .. } in &self.regions {
            apply(store, &versions);
        }
        versions.into_iter().for_each(|(key, version)| self.model.add(key, version));
    }

    fn settle(&mut self, ts: Timestamp) {
        self.settled = self.settled.max(ts);
        self.regions.iter().for_each(|region| region.store.settle(ts));
    }

    /// Writes steps to a side store, undoes some, reads its own writes, and commits or rolls back.
    fn large_transaction(&mut self, index: usize) {
        let view = self.regions[index].store.view();
        let side = self.storage.open_region(view.bounds().clone(), &[]).unwrap();
        let (rng, start_ts, steps) = (&mut self.rng, Timestamp(self.now), 8);
        let mut written = Vec::new();
        for step in 1..=steps {
            let mut versions = random_transaction(rng, Timestamp(step), start_ts);
            versions.retain(|(key, _)| view.bounds().contains(key));
            apply(&side, &versions);
            written.extend(versions);
            let undo = rng.random_bool(0.15);
            if undo || rng.random_bool(0.4) {
                complete(&side, side.freeze());
                while let Some(due) = side.plan_compaction(Timestamp::ZERO, Compaction::AsNeeded) {
                    complete(&side, due);
                }
            }
            if undo {
                let keep = Timestamp(rng.random_range(0..step));
                complete(&side, side.plan_undo(keep));
                written.retain(|(_, version)| version.commit_ts <= keep);
            }
        }
        let add = |model: &mut Model, base: u64, last: u64| {
            for (key, version) in written.iter().filter(|(_, v)| v.commit_ts.0 <= last) {
                let commit_ts = Timestamp(base + version.commit_ts.0);
                model.add(key.clone(), Version { commit_ts, ..version.clone() });
            }
        };

        for ts in [Timestamp(rng.random_range(self.safe_point.0..=self.now)), Timestamp::MAX] {
            let step = rng.random_range(0..=steps);
            let (own, read_ts) = view.with_own(ts, &side.view(), Timestamp(step));
            let mut expected = self.model.until(ts);
            add(&mut expected, read_ts.0 - step, step);
            check_values(rng, &own, &expected, self.safe_point, read_ts);
        }
        if rng.random_bool(0.8) {
            self.regions[index].store.adopt(&side, Timestamp(self.now));
            add(&mut self.model, self.now, steps);
            self.now += steps;
        }
        side.destroy();
    }

    fn vacuum(&mut self, index: usize) {
        let thorough = self.rng.random_bool(0.3);
        if thorough {
            self.safe_point = Timestamp(self.now);
            self.settle(self.safe_point);
        }
        let Region { store, compacting } = &mut self.regions[index];
        *compacting = None;
        complete(store, store.freeze());
        let full = |max_run_bytes| Vacuum::Full { max_run_bytes };
        let how = *[Vacuum::Plain, full(None), full(Some(6000))].choose(&mut self.rng).unwrap();
        if let Some(vacuum) = store.plan_vacuum(self.safe_point, &KeyRange::all(), how) {
            complete(store, vacuum);
        }
        let parts = store.view().statistics(&KeyRange::all()).unwrap();
        assert!(!thorough || parts.iter().all(|part| part.dead_rows == 0), "{parts:?}");
    }

    fn drop_table(&mut self) {
        let table = KeyRange::prefixed(&self.rng.random_range(0..TABLES).to_be_bytes());
        for Region { store, compacting } in &mut self.regions {
            *compacting = None;
            complete(store, store.freeze());
            if let Some(drop) = store.plan_drop(&table) {
                complete(store, drop);
            }
            assert_eq!(store.view().statistics(&table).unwrap(), []);
        }
        self.model.forget(&table);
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
        let (bounds, mut export) = (old.view().bounds().clone(), old.export());
        old.destroy();
        drop(old);
        let mut import = self.storage.import(export.entries());
        while let Some(bytes) = export.read(self.rng.random_range(1..5000)).unwrap() {
            import.write(&bytes).unwrap();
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

/// Applies the store's share of one transaction, with each insert as a write of its own.
fn apply(store: &RegionStore, versions: &[(Bytes, Version)]) {
    let view = store.view();
    let ours = view.bounds().select(versions, |(key, _)| key);
    let Some((_, Version { commit_ts, start_ts, .. })) = ours.first() else { return };
    let mut values = Vec::new();
    for (key, Version { kind, value, inserts, .. }) in ours {
        if *kind != Kind::Merge {
            values.push((key, *kind, value.to_vec()));
        }
        for insert in inserts {
            let mut value = Vec::new();
            operand::encode(&mut value, insert.iter().copied());
            values.push((key, *kind, value));
        }
    }
    let writes = values.iter().map(|(key, kind, value)| Write { key, kind: *kind, value });
    store.apply(*commit_ts, *start_ts, &writes.collect::<Vec<_>>());
}
