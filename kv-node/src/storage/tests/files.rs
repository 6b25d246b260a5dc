//! When files come and go, and what happens when they are damaged.

use std::sync::Arc;

use copra_proto::ids::Timestamp;
use copra_proto::metadata::KeyRange;

use super::{Fixture, complete, key};
use crate::storage::{Compaction, DiskFiles, Files, MemoryFiles, Result, RunEntry, Storage};

fn file_count(fixture: &Fixture) -> usize {
    fixture.files.list().unwrap().len()
}

#[test]
fn a_replaced_run_stays_until_its_last_reader_goes() {
    let fixture = Fixture::new();
    fixture.put(10, 0..100, 1);
    fixture.flush();
    let fixture = fixture.restart();
    let view = fixture.store.view();
    fixture.compact_fully(10);
    assert_eq!(file_count(&fixture), 2);
    assert_eq!(view.scan(&KeyRange::all(), Timestamp::MAX, 1000).unwrap().len(), 100);
    drop(view);
    assert_eq!(file_count(&fixture), 1);
}

#[test]
fn a_shared_run_stays_for_a_region_that_is_not_open_yet() {
    let fixture = Fixture::new();
    fixture.put(10, 0..100, 1);
    let runs = fixture.flush();
    let files = fixture.files.crash();
    let storage = Storage::open(Arc::new(files.clone()), 0, runs.iter().chain(&runs)).unwrap();

    let left = storage.open_region(KeyRange::new("", key(1, 50)), &runs).unwrap();
    complete(&left, left.plan_compaction(Timestamp(10), Compaction::Full).unwrap());
    let right = storage.open_region(KeyRange::new(key(1, 50), ""), &runs).unwrap();
    assert_eq!(right.view().scan(&KeyRange::all(), Timestamp::MAX, 1000).unwrap().len(), 50);

    right.destroy();
    drop(right);
    assert_eq!(files.list().unwrap(), [left.runs()[0].file()]);
}

#[test]
fn a_prepared_run_outlives_a_shutdown_and_is_an_orphan_only_if_no_manifest_lists_it() {
    let fixture = Fixture::new();
    fixture.put(10, 0..100, 1);
    drop(fixture.store.freeze().write().unwrap());
    assert_eq!(file_count(&fixture), 0);

    let mut change = fixture.store.freeze().write().unwrap();
    let runs = fixture.store.prepare(&mut change);
    let files = fixture.files.clone();
    drop((change, fixture));
    let view = Fixture::open(files.crash(), &runs).store.view();
    assert!(view.get(&key(1, 99), Timestamp::MAX).unwrap().value.is_some());
    assert_eq!(file_count(&Fixture::open(files.crash(), &[])), 0);
}

#[test]
fn a_stale_manifest_gives_a_damaged_store_and_removes_nothing() {
    let fixture = Fixture::new();
    fixture.put(10, 0..100, 1);
    let stale = fixture.flush();
    let current = fixture.compact_fully(10);
    let files = fixture.files.crash();
    let store = Fixture::open(files.clone(), &stale).store;
    assert!(store.is_damaged());
    let error = store.view().get(&key(1, 7), Timestamp::MAX).err().unwrap();
    assert!(error.to_string().contains("missing"), "{error}");
    assert_eq!(files.list().unwrap(), [current[0].file()]);
}

/// Reads every piece that a run's index knows of.
fn read_everything(files: MemoryFiles, runs: &[RunEntry]) -> Result<String> {
    let storage = Storage::open(Arc::new(files), 0, runs)?;
    let view = storage.open_region(KeyRange::all(), runs)?.view();
    let versions = view.versions_after(&[key(1, 1), key(1, 3)], Timestamp::ZERO)?;
    Ok(format!("{versions:?} {:?}", view.scan(&KeyRange::all(), Timestamp::MAX, 100)?))
}

#[test]
fn no_damaged_byte_changes_an_answer() {
    let fixture = Fixture::new();
    fixture.put(10, 0..5, 1);
    let runs = fixture.flush();
    let expected = read_everything(fixture.files.crash(), &runs).unwrap();
    let mut noticed = 0;
    for offset in 0..runs[0].file_bytes() as usize {
        let files = fixture.files.crash();
        files.flip_bit(runs[0].file(), offset).unwrap();
        match read_everything(files, &runs) {
            // Copra does not read Parquet's footer.
            Ok(answer) => assert_eq!(answer, expected, "byte {offset}"),
            Err(_) => noticed += 1,
        }
    }
    assert!(noticed > 300, "only {noticed} bytes are checked");
}

#[test]
fn a_damaged_or_incomplete_snapshot_is_refused_and_leaves_nothing() {
    let sender = Fixture::new();
    sender.put(10, 0..100, 1);
    sender.flush();
    let export = sender.store.export();
    let bytes = sender.store.export().read(usize::MAX).unwrap().unwrap().to_vec();
    let mut damaged = bytes.clone();
    damaged[bytes.len() - 20] ^= 1;

    let receiver = Fixture::new();
    for stream in [&damaged, &bytes[1..], &bytes[..50], &[&bytes[..], &[0]].concat()] {
        let mut import = receiver.storage.import(export.entries());
        assert!(import.write(stream).and_then(move |()| import.finish()).is_err());
        assert_eq!(file_count(&receiver), 0);
    }
}

#[test]
fn a_sender_finds_the_damage_in_what_it_exports() {
    let sender = Fixture::new();
    sender.put(10, 0..100, 1);
    let run = sender.flush().remove(0);
    sender.files.flip_bit(run.file(), run.file_bytes() as usize - 1).unwrap();
    let mut export = sender.store.export();
    assert!(export.read(100).is_ok() && !sender.store.is_damaged());
    assert!(export.read(usize::MAX).is_err() && sender.store.is_damaged());
}

#[test]
fn a_run_leaves_the_last_of_the_disk_to_the_log() {
    let fixture = Fixture::new();
    fixture.put(10, 0..100, 1);
    fixture.storage.keep_free(1 << 20);
    fixture.files.report_free_bytes(Some(1 << 20));
    let error = fixture.store.freeze().write().err().unwrap();
    assert!(error.to_string().contains("the disk is full"), "{error}");
    assert_eq!(file_count(&fixture), 0);
    fixture.files.report_free_bytes(Some(2 << 20));
    assert_eq!(fixture.flush().len(), 1);
}

#[test]
fn runs_on_disk_can_be_reopened() {
    let directory = tempfile::tempdir().unwrap();
    let open = |runs: &[RunEntry]| {
        let files = Arc::new(DiskFiles::open(directory.path().join("runs")).unwrap());
        let storage = Storage::open(files, 1 << 20, runs).unwrap();
        let store = storage.open_region(KeyRange::all(), runs).unwrap();
        Fixture { files: MemoryFiles::default(), storage, store }
    };
    let fixture = open(&[]);
    fixture.put(10, 0..100, 1);
    let expected = fixture.store.view().scan(&KeyRange::all(), Timestamp::MAX, 1000).unwrap();
    fixture.flush();
    let runs = fixture.compact_fully(10);
    drop(fixture);
    assert_eq!(std::fs::read_dir(directory.path().join("runs")).unwrap().count(), 1);
    let view = open(&runs).store.view();
    assert_eq!(view.scan(&KeyRange::all(), Timestamp::MAX, 1000).unwrap(), expected);
}
