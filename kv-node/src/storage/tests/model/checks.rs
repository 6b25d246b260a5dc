//! Every kind of read of a view, compared with the model.

use arrow_array::RecordBatch;
use bytes::Bytes;
use copra_compute::codec::row::{self, ColumnSpec};
use copra_compute::{DataType, PhysicalType, Value};
use copra_proto::ids::Timestamp;
use copra_proto::metadata::KeyRange;
use rand::Rng;
use rand::seq::IndexedRandom;
use rand_chacha::ChaCha8Rng;

use super::plain::{JSON_COLUMN, Model, Version};
use super::random::{key, random_keys, random_range};
use crate::storage::{Kind, MaskedBatch, ScanColumn, VersionInfo, View};

pub fn check(rng: &mut ChaCha8Rng, view: &View, model: &Model, safe_point: Timestamp, now: u64) {
    let past = Timestamp(rng.random_range(safe_point.0..=now));
    let ts = *[safe_point, past, Timestamp::MAX].choose(rng).unwrap();
    check_values(rng, view, model, safe_point, ts);
    check_versions(rng, view, model, ts);
    if rng.random_bool(0.2) {
        let parts = view.statistics(&KeyRange::all()).unwrap();
        let live: u64 = parts.iter().map(|part| part.rows - part.dead_rows).sum();
        assert_eq!(live as usize, model.scan(view.bounds(), Timestamp::MAX).len());
    }
}

fn check_versions(rng: &mut ChaCha8Rng, view: &View, model: &Model, ts: Timestamp) {
    let mut keys = random_keys(rng);
    keys.retain(|key| view.bounds().contains(key));
    let mut later = Vec::new();
    for (index, key) in keys.iter().enumerate() {
        let versions = model.versions(key).rev().filter(|version| version.commit_ts > ts);
        later.extend(versions.map(|&Version { commit_ts, start_ts, kind, .. }| VersionInfo {
            index,
            commit_ts,
            start_ts,
            kind,
        }));
    }
    let found = view.versions_after(&keys, ts).unwrap();
    assert_eq!(found.len(), later.len());
    for (found, expected) in found.into_iter().zip(later) {
        let checkpoint = VersionInfo { kind: Kind::Put, ..expected };
        assert!(found == expected || (expected.kind == Kind::Merge && found == checkpoint));
    }
}

pub fn check_values(
    rng: &mut ChaCha8Rng,
    view: &View,
    model: &Model,
    safe_point: Timestamp,
    ts: Timestamp,
) {
    let mut keys = random_keys(rng);
    keys.retain(|key| view.bounds().contains(key));
    for (key, found) in keys.iter().zip(view.get_many(&keys, ts).unwrap()) {
        let expected = model.get(key, ts);
        assert_eq!(found.value, expected.value, "{key:?} at {ts}");
        assert_eq!(found.commit_ts.max(safe_point), expected.commit_ts.max(safe_point));
        assert_eq!(view.get(key, ts).unwrap(), found);
    }
    let exists = keys.iter().map(|key| model.get(key, Timestamp::MAX).value.is_some());
    assert_eq!(view.exists(&keys).unwrap(), exists.collect::<Vec<_>>());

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
        (JSON_COLUMN, DataType::varbinary(9999), Value::from(r#"{"z": 0}"#)),
        (9, DataType::bigint(), Value::Int(9)),
    ];
    assert_eq!(specs[5].1.physical(), PhysicalType::Decimal256);
    let specs = specs.into_iter().filter(|_| rng.random_bool(0.5));
    let specs: Vec<_> = specs.map(|(id, ty, default)| ColumnSpec { id, ty, default }).collect();
    let columns: Vec<_> =
        [ScanColumn::Key].into_iter().chain(specs.iter().cloned().map(ScanColumn::Value)).collect();

    let reverse = rng.random_bool(0.5);
    let mut scanner = view.scanner(&ranges, ts, reverse);
    let (to_skip, mut skipped) = (*[0, 0, 50, 150].choose(rng).unwrap(), 0);
    let mut found = Vec::new();
    let mut resumed_at: Option<Bytes> = None;
    loop {
        let short = match rng.random_range(0..4) {
            0 => scanner.rest_if_within(300),
            1 => scanner.next_rows_if_within(rng.random_range(0..20), 300),
            _ => None,
        };
        let bytes = *[1, 5000, u64::MAX].choose(rng).unwrap();
        let mut morsel = short.unwrap_or_else(|| scanner.next_morsel(bytes));
        if found.is_empty() {
            skipped += morsel.skip(to_skip - skipped).unwrap();
        }
        let resume = scanner.resume_key();
        let covered = match (resumed_at.unwrap_or_default(), resume.clone().unwrap_or_default()) {
            (end, start) if reverse => KeyRange::new(start, end),
            (start, end) => KeyRange::new(start, end),
        };
        let mut rows = Vec::new();
        if rng.random_bool(0.5) {
            for batch in morsel.batches(&columns, &[]) {
                let batch = batch.unwrap();
                rows.extend((0..batch.num_rows()).map(|row| keyed_row(&batch, row, &specs)));
            }
        } else {
            for batch in morsel.masked_batches(&columns, &[]) {
                let MaskedBatch { rows: batch, visible } = batch.unwrap();
                let is_seen = |row: &usize| visible.as_ref().is_none_or(|mask| mask.value(*row));
                let seen = (0..batch.num_rows()).filter(is_seen);
                rows.extend(seen.map(|row| keyed_row(&batch, row, &specs)));
            }
            rows.sort_by(|(a, _), (b, _)| if reverse { b.cmp(a) } else { a.cmp(b) });
        }
        assert!(rows.iter().all(|(key, _)| covered.contains(key)), "a row is in the wrong morsel");
        found.extend(rows);
        resumed_at = resume;
        if resumed_at.is_none() {
            break;
        }
    }
    let ranges = ranges.iter().filter_map(|range| range.intersect(view.bounds()));
    let pairs = ranges.flat_map(|range| model.scan(&range, ts));
    let mut expected: Vec<_> =
        pairs.map(|(key, value)| (key, row::decode(&value, &specs).unwrap())).collect();
    if reverse {
        expected.reverse();
    }
    assert_eq!(found, expected[skipped as usize..]);
}

fn keyed_row(batch: &RecordBatch, row: usize, specs: &[ColumnSpec]) -> (Bytes, Vec<Value>) {
    let key = Value::from_array(batch.column(0), row, &DataType::varbinary(16));
    let values = specs.iter().zip(&batch.columns()[1..]);
    let values = values.map(|(spec, array)| Value::from_array(array, row, &spec.ty));
    (Bytes::copy_from_slice(key.as_bytes().unwrap()), values.collect())
}
