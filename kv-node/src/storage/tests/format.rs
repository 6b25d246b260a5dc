//! Format 1 of runs. `format_1.bin` is a manifest's entries and their files, written once by this
//! test with `COPRA_BLESS=1`. It must stay readable for ever: add a new file for a new format.

use arrow_array::cast::AsArray;
use arrow_array::types::{Int64Type, UInt64Type};
use arrow_buffer::i256;
use bytes::{Buf, Bytes};
use copra_compute::PhysicalType;
use copra_compute::codec::operand::Change;
use copra_compute::codec::row::Cell;
use copra_proto::ids::Timestamp;
use copra_proto::metadata::KeyRange;
use parquet::arrow::arrow_reader::ParquetRecordBatchReader;
use prost::Message;

use super::{Fixture, complete, insert, key, row};
use crate::storage::{Files, Kind, RunEntry, Storage, StorageError, View, Write};

const GOLDEN: &[u8] = include_bytes!("format_1.bin");

/// Each is a transaction of one write: commit timestamp, id, kind and value.
fn history() -> Vec<(u64, u64, Kind, Bytes)> {
    let every_type = row([
        (1, Cell::Int(i64::MIN)),
        (2, Cell::UInt(u64::MAX)),
        (3, Cell::Double(-0.0)),
        (4, Cell::Decimal128(-12_345)),
        (5, Cell::Decimal256(i256::from_i128(7) << 200)),
        (6, Cell::Bytes("贷款".as_bytes())),
    ]);
    vec![
        (10, 1, Kind::Put, every_type),
        (11, 2, Kind::Put, row([(1, Cell::Int(1))])),
        (12, 2, Kind::Put, row([(1, Cell::Int(2)), (6, Cell::Null(PhysicalType::Binary))])),
        (13, 3, Kind::Put, Bytes::from("not a row")),
        (14, 4, Kind::Delete, Bytes::new()),
        (15, 1, Kind::Lock, Bytes::new()),
        (16, 1, Kind::Share, Bytes::new()),
        (17, 2, Kind::Merge, insert([(7, Change::Concat { json: b"2", original: Some(b"1") })])),
        (18, 4, Kind::Merge, insert([(1, Change::IfNew(Cell::Int(4)))])),
        (19, 4, Kind::Merge, insert([(2, Change::Set(Cell::UInt(5)))])),
    ]
}

fn unflushed() -> Fixture {
    let fixture = Fixture::new();
    for (ts, id, kind, value) in history() {
        let writes = [Write { key: &key(1, id), kind, value: &value }];
        fixture.store.apply(Timestamp(ts), Timestamp(ts - 5), &writes);
    }
    // The first operand becomes a checkpoint.
    fixture.store.settle(Timestamp(17));
    // A large transaction's step, committed at 20.
    let side = fixture.storage.open_region(KeyRange::all(), &[]).unwrap();
    let writes = [Write { key: &key(1, 3), kind: Kind::Delete, value: &[] }];
    side.apply(Timestamp(1), Timestamp(7), &writes);
    complete(&side, side.freeze());
    fixture.store.adopt(&side, Timestamp(19));
    fixture
}

#[test]
fn runs_of_format_1_are_still_read() {
    if std::env::var_os("COPRA_BLESS").is_some() {
        let fixture = unflushed();
        let runs = fixture.flush();
        let mut golden: Vec<u8> =
            runs.iter().flat_map(Message::encode_length_delimited_to_vec).collect();
        for run in runs {
            golden.extend(fixture.files.read(run.file(), 0, run.file_bytes() as usize).unwrap());
        }
        return std::fs::write("src/storage/tests/format_1.bin", golden).unwrap();
    }

    let mut golden = GOLDEN;
    let runs = [(); 3].map(|()| RunEntry::decode_length_delimited(&mut golden).unwrap());
    let storage = Fixture::new().storage;
    let mut import = storage.import(runs.into());
    import.write(golden.chunk()).unwrap();
    let stored = storage.open_region(KeyRange::all(), &import.finish().unwrap()).unwrap().view();

    let expected = unflushed().store.view();
    let origins = |view: &View, keys: &[Bytes], ts| -> Vec<_> {
        let versions = view.versions_after(keys, ts).unwrap().into_iter();
        versions.map(|version| (version.index, version.commit_ts, version.start_ts)).collect()
    };
    let keys: Vec<_> = (0..6).map(|id| key(1, id)).collect();
    for ts in (9..21).map(Timestamp) {
        assert_eq!(stored.get_many(&keys, ts).unwrap(), expected.get_many(&keys, ts).unwrap());
        assert_eq!(origins(&stored, &keys, ts), origins(&expected, &keys, ts));
    }
}

#[test]
fn a_run_of_a_later_format_is_refused() {
    let fixture = unflushed();
    let mut run = fixture.flush().remove(0);
    run.merge(&[1 << 3, 2][..]).unwrap();
    let storage = Storage::open(std::sync::Arc::new(fixture.files.crash()), 0, [&run]).unwrap();
    let error = storage.open_region(KeyRange::all(), &[run]).err().unwrap();
    assert!(matches!(error, StorageError::Unsupported { .. }), "{error}");
}

#[test]
fn an_ordinary_parquet_reader_opens_a_run() {
    let fixture = Fixture::new();
    fixture.put(10, 0..100, 7);
    let run = fixture.flush().remove(0);
    let file = fixture.files.read(run.file(), 0, run.file_bytes() as usize).unwrap();
    let batch = ParquetRecordBatchReader::try_new(file, 1000).unwrap().next().unwrap().unwrap();

    let names: Vec<_> = batch.schema_ref().fields().iter().map(|field| field.name()).collect();
    assert_eq!(names, ["key", "commit_ts", "start_ts", "kind", "c1_int64", "c2_int64"]);
    assert_eq!(batch["key"].as_binary::<i32>().value(99), key(1, 99));
    assert_eq!(batch["start_ts"].as_primitive::<UInt64Type>().values()[..], [9; 100]);
    assert!(batch["c1_int64"].as_primitive::<Int64Type>().values().iter().copied().eq(0..100));
}
