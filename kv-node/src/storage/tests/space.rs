//! What compaction keeps, what it costs, and what a scan has to decode.

use copra_proto::ids::Timestamp;
use copra_proto::metadata::KeyRange;

use super::{Fixture, complete, disk_bytes, int_column, key};
use crate::storage::{Files, Kind, ScanColumn, Vacuum, Write};

#[test]
fn a_table_rewritten_ten_times_compacts_to_its_fresh_size() {
    let fixture = Fixture::new();
    fixture.put(10, 0..300, 1);
    let fresh = disk_bytes(&fixture.flush());
    let mut ts = 10;
    for round in 0..10 {
        // A transaction for each row, in scattered order, with timestamps as far apart as real ones.
        for id in 0..300 {
            ts += 1 << Timestamp::LOGICAL_BITS;
            fixture.put(ts, [(id * 131 + round) % 300], 1);
        }
        fixture.flush();
        fixture.compact(0);
    }
    assert_eq!(fixture.census(), (300, 3000));
    let vacuumed = disk_bytes(&fixture.compact_fully(ts));
    assert!(vacuumed <= fresh + fresh / 50, "{vacuumed} against {fresh}");
    assert_eq!(fixture.census(), (300, 0));
}

#[test]
fn dead_versions_go_by_their_share_with_no_further_write() {
    for (updated, dead_afterwards) in [(500, 500), (3500, 0)] {
        let fixture = Fixture::new();
        fixture.put(10, 0..12_000, 1);
        fixture.flush();
        fixture.put(20, 0..updated, 2);
        assert!(!fixture.store.wants_flush(Timestamp(19)));
        assert!(fixture.store.wants_flush(Timestamp(20)));
        fixture.flush();
        assert!(!fixture.store.wants_flush(Timestamp(20)));
        assert_eq!(fixture.compact(19), 0);
        fixture.compact(20);
        assert_eq!(fixture.census(), (12_000, dead_afterwards));
    }
}

#[test]
fn the_deleted_head_of_a_queue_is_passed_unread_while_its_history_is_kept() {
    let fixture = Fixture::new();
    fixture.put(10, 0..1000, 1);
    fixture.flush();
    fixture.write(20, 0..960, Kind::Delete, 0);
    assert!(fixture.store.wants_flush(Timestamp::ZERO));
    fixture.flush();
    fixture.compact(0);
    let fixture = fixture.restart();
    let mut scanner = fixture.store.view().scanner(&[KeyRange::all()], Timestamp(20), false);
    assert_eq!(scanner.next_morsel(u64::MAX).skip(u64::MAX).unwrap(), 40);
    assert_eq!(fixture.storage.cache_bytes(), 0);
}

#[test]
fn a_full_vacuum_keeps_to_the_run_size_and_compaction_leaves_it_so() {
    let fixture = Fixture::new();
    fixture.put(10, 0..3000, 1);
    fixture.flush();
    let how = Vacuum::Full { max_run_bytes: Some(8000) };
    let vacuum = fixture.store.plan_vacuum(Timestamp(10), &KeyRange::all(), how).unwrap();
    let runs = complete(&fixture.store, vacuum);
    assert!(runs.len() > 4 && runs.iter().all(|run| run.file_bytes() <= 8000), "{runs:?}");
    assert_eq!(fixture.restart().compact(10), 0);
    assert_eq!(fixture.census(), (3000, 0));
}

#[test]
fn a_dropped_table_gives_its_files_back() {
    let fixture = Fixture::new();
    fixture.put(10, 0..100, 1);
    fixture.put(20, 0..100, 2);
    fixture.flush();
    let table = |id: u32| KeyRange::prefixed(&id.to_be_bytes());
    assert!(fixture.store.plan_drop(&table(2)).is_none());
    complete(&fixture.store, fixture.store.plan_drop(&table(1)).unwrap());
    assert_eq!(fixture.files.list().unwrap(), []);
}

#[test]
fn a_provisional_run_is_committed_without_a_rewrite() {
    let fixture = Fixture::new();
    let side = fixture.storage.open_region(KeyRange::all(), &[]).unwrap();
    let (key, value) = (key(1, 1), b"value");
    side.apply(Timestamp(1), Timestamp(50), &[Write { key: &key, kind: Kind::Put, value }]);
    let file = complete(&side, side.freeze())[0].file();
    fixture.store.adopt(&side, Timestamp(100));
    side.destroy();
    let fixture = fixture.restart();
    assert_eq!(fixture.files.list().unwrap(), [file]);
    let exists_at = |ts| fixture.store.view().get(&key, Timestamp(ts)).unwrap().value.is_some();
    assert_eq!([exists_at(100), exists_at(101)], [false, true]);
}

#[test]
fn expired_history_goes_without_a_write() {
    let fixture = Fixture::new();
    fixture.put(10, 0..100, 1);
    fixture.put(20, 0..100, 2);
    fixture.write(30, 0..100, Kind::Lock, 0);
    assert_eq!(fixture.flush().len(), 2);
    assert_eq!((fixture.compact(29), fixture.store.runs().len()), (0, 2));
    assert_eq!((fixture.compact(30), fixture.store.runs().len()), (0, 1));
}

#[test]
fn deleted_rows_give_their_space_back_once_the_safe_point_passes() {
    let fixture = Fixture::new();
    fixture.put(10, 0..300, 1);
    fixture.flush();
    fixture.write(20, 0..300, Kind::Delete, 0);
    fixture.flush();
    fixture.compact(19);
    assert!(fixture.store.view().get(&key(1, 7), Timestamp(19)).unwrap().value.is_some());
    fixture.compact(20);
    assert_eq!(fixture.store.runs(), []);
}

#[test]
fn a_delete_stays_while_a_run_outside_the_compaction_has_the_row() {
    let fixture = Fixture::new();
    fixture.put(10, 0..12_000, 1);
    fixture.flush();
    for id in 0..4 {
        fixture.write(20 + id, [id], Kind::Delete, 0);
        fixture.flush();
    }
    fixture.compact(30);
    assert_eq!(fixture.store.runs().len(), 2);
    assert_eq!(fixture.store.view().exists(&[key(1, 3), key(1, 4)]).unwrap(), [false, true]);
}

#[test]
fn many_flushes_leave_few_runs_and_are_rewritten_few_times() {
    let fixture = Fixture::new();
    let mut written = 0;
    for round in 0..32 {
        fixture.put(10 + round, (0..100).map(|id| id * 32 + round), 1);
        fixture.flush();
        written += fixture.compact(0);
        assert!(fixture.store.runs().len() <= 6);
    }
    assert!(written < 8 * disk_bytes(&fixture.store.runs()));
}

#[test]
fn a_clean_scan_decodes_only_what_it_is_asked_for() {
    let fixture = Fixture::new();
    fixture.put(10, 0..320, 1);
    fixture.put(20, 0..320, 2);
    fixture.flush();
    let fixture = fixture.restart();
    let scan = |columns: &[ScanColumn]| {
        let mut scanner = fixture.store.view().scanner(&[KeyRange::all()], Timestamp(20), false);
        let morsel = scanner.next_morsel(u64::MAX);
        assert_eq!(
            morsel.batches(columns, &[]).map(|batch| batch.unwrap().num_rows()).sum::<usize>(),
            320
        );
        fixture.storage.cache_bytes()
    };
    assert_eq!(scan(&[]), 0);
    let one_column = scan(&[ScanColumn::Value(int_column(1))]);
    assert_eq!(scan(&[ScanColumn::Value(int_column(2))]), 2 * one_column);
}

#[test]
fn a_key_with_many_versions_is_readable_at_each() {
    let fixture = Fixture::new();
    for ts in 10..300 {
        fixture.write(ts, [5], if ts % 100 < 60 { Kind::Put } else { Kind::Lock }, 0);
    }
    let unflushed = fixture.store.view();
    fixture.flush();
    for view in [unflushed, fixture.store.view()] {
        for ts in 10..300 {
            let expected = Timestamp(ts.min(ts / 100 * 100 + 59));
            assert_eq!(view.get(&key(1, 5), Timestamp(ts)).unwrap().commit_ts, expected);
            assert_eq!(view.scan(&KeyRange::all(), Timestamp(ts), 9).unwrap().len(), 1);
        }
        assert_eq!(view.versions_after(&[key(1, 5)], Timestamp(99)).unwrap().len(), 200);
        assert!(view.split_keys(10).is_empty());
    }
}

#[test]
fn split_keys_make_even_pieces() {
    let fixture = Fixture::new();
    fixture.put(10, 0..600, 1);
    fixture.flush();
    fixture.put(20, 600..1000, 1);
    let view = fixture.store.view();
    let size = view.size(&KeyRange::all());
    assert_eq!(size.rows, 1000);
    assert_eq!(view.size(&KeyRange::new(key(1, 590), key(1, 615))).rows, 25);
    assert!(view.split_keys(size.bytes).is_empty());

    let cuts = view.split_keys(size.bytes * 3 / 10);
    assert_eq!(cuts.len(), 3);
    for (pieces, cut) in (1..).zip(cuts) {
        let share = view.size(&KeyRange::new("", cut)).bytes as f64 / size.bytes as f64;
        assert!((share - 0.25 * f64::from(pieces)).abs() < 0.03, "{share}");
    }
}

#[test]
fn unsorted_writes_are_put_in_order() {
    let fixture = Fixture::new();
    let (a, b) = (key(1, 1), key(1, 2));
    let write = |key, kind, value| Write { key, kind, value };
    let writes = [
        write(&b, Kind::Put, b"first"),
        write(&a, Kind::Put, b"only"),
        write(&b, Kind::Put, b"second"),
        write(&b, Kind::Lock, b""),
    ];
    fixture.store.apply(Timestamp(2), Timestamp(1), &writes);
    let found = fixture.store.view().scan(&KeyRange::all(), Timestamp::MAX, 9).unwrap();
    assert_eq!(found, [(a, "only".into()), (b, "second".into())]);
}
