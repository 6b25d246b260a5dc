//! Random keys, values and transactions.

use arrow_buffer::i256;
use bytes::Bytes;
use copra_compute::PhysicalType;
use copra_compute::codec::operand::Change;
use copra_compute::codec::row::Cell;
use copra_proto::ids::Timestamp;
use copra_proto::metadata::KeyRange;
use rand::Rng;
use rand::seq::IndexedRandom;
use rand_chacha::ChaCha8Rng;

use super::plain::{Insert, JSON_COLUMN, Version};
use crate::storage::Kind;
use crate::storage::tests::{self, row};

pub const TABLES: u32 = 3;
const IDS: u64 = 200;

/// The keys of table 2 vary in length, and some begin with others.
pub fn key(table: u32, id: u64) -> Bytes {
    if table != 2 {
        return tests::key(table, id);
    }
    let mut key = tests::key(table, id / 4).to_vec();
    key.resize(key.len() + (id % 4) as usize, 0);
    key.into()
}

pub fn random_key(rng: &mut ChaCha8Rng) -> Bytes {
    key(rng.random_range(0..TABLES), rng.random_range(0..IDS))
}

/// Ascending: a few, a stretch, many scattered, or the hot key.
pub fn random_keys(rng: &mut ChaCha8Rng) -> Vec<Bytes> {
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
    if irregular && key < &tests::key(1, 0)[..] {
        return bytes.into();
    }
    // Pages of regular rows can be packed.
    let wide = match irregular {
        true => i128::from(rng.random::<i64>()) << rng.random_range(0..60),
        false => rng.random::<i32>().into(),
    };
    let cells = [
        Cell::Int(rng.random::<i64>() >> if irregular { 0 } else { 56 }),
        Cell::UInt(rng.random::<u64>() >> if irregular { 0 } else { 48 }),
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

pub fn random_range(rng: &mut ChaCha8Rng) -> KeyRange {
    let mut ends = [random_key(rng), random_key(rng)];
    ends.sort();
    let [start, end] = ends.map(|key| if rng.random_bool(0.3) { Bytes::new() } else { key });
    KeyRange::new(start, end)
}

fn random_insert(rng: &mut ChaCha8Rng) -> Insert {
    const DOCUMENTS: [&str; 6] = ["[1]", r#"{"a": 1}"#, r#"{"a": 2}"#, r#"{"b": null}"#, "5", "[]"];
    let mut insert = Vec::new();
    for (id, cell) in [(1, Cell::Int(rng.random())), (2, Cell::UInt(rng.random()))] {
        let cell = if rng.random_bool(0.2) { Cell::Null(cell.physical()) } else { cell };
        insert
            .push((id, if rng.random_bool(0.6) { Change::Set(cell) } else { Change::IfNew(cell) }));
    }
    let json = DOCUMENTS.choose(rng).unwrap().as_bytes();
    let change = match rng.random_range(0..10) {
        // As from before the column was added.
        0 => return insert,
        1 => Change::Set(Cell::Null(PhysicalType::Binary)),
        2 => Change::IfNew(Cell::Bytes(json)),
        _ => Change::Concat { json, original: Some(br#"{"z": 0}"#) },
    };
    insert.push((JSON_COLUMN, change));
    insert
}

/// Ascending by key: about `share` of one table's keys, each with one of `kinds`.
pub fn scattered_transaction(
    rng: &mut ChaCha8Rng,
    commit_ts: Timestamp,
    table: u32,
    share: f64,
    kinds: &[Kind],
) -> Vec<(Bytes, Version)> {
    let start_ts = Timestamp(commit_ts.0 - 7);
    let mut versions = Vec::new();
    for key in (0..IDS).map(|id| key(table, id)) {
        if rng.random_bool(share) {
            let (kind, irregular) = (*kinds.choose(rng).unwrap(), rng.random_bool(0.02));
            let value = random_value(rng, &key, irregular);
            versions.push((key, Version { commit_ts, start_ts, kind, value, inserts: Vec::new() }));
        }
    }
    versions
}

/// Ascending by key.
pub fn random_transaction(
    rng: &mut ChaCha8Rng,
    commit_ts: Timestamp,
    start_ts: Timestamp,
) -> Vec<(Bytes, Version)> {
    use Kind::{Delete, Lock, Merge, Put, Share};
    let kinds = [Put, Put, Put, Put, Merge, Merge, Merge, Merge, Delete, Delete, Lock, Share];
    let uniform = rng.random_bool(0.7).then(|| *kinds.choose(rng).unwrap());
    let irregular = rng.random_bool(0.3);
    let mut versions = Vec::new();
    for key in random_keys(rng) {
        let kind = match uniform.unwrap_or_else(|| *kinds.choose(rng).unwrap()) {
            Merge if key < tests::key(1, 0) => Put,
            kind => kind,
        };
        let count = if kind == Merge { *[1, 1, 1, 3].choose(rng).unwrap() } else { 0 };
        let inserts = (0..count).map(|_| random_insert(rng)).collect();
        let value = random_value(rng, &key, irregular);
        versions.push((key, Version { commit_ts, start_ts, kind, value, inserts }));
    }
    versions
}
