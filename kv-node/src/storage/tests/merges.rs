//! What merge operands cost. That they fold rightly is the model test's business.

use copra_compute::codec::operand::Change;
use copra_compute::codec::row::{Cell, Row};
use copra_proto::ids::Timestamp;
use copra_proto::metadata::KeyRange;

use super::{Fixture, insert, key};

/// The bytes of operands that a read of row 0 has to fold.
fn left_to_fold(fixture: &Fixture, ts: u64) -> usize {
    fixture.store.view().stored(&[&key(1, 0)[..]], Timestamp(ts)).unwrap()[0].operands.len()
}

/// Merges into row 0 at each timestamp from 10 on, and flushes when asked, as a node does.
fn hammer(fixture: &Fixture, count: u64, operand: &[u8]) {
    for ts in 10..10 + count {
        fixture.merge(ts, [0], operand);
        fixture.store.settle(Timestamp(ts));
        if fixture.store.wants_flush(Timestamp::ZERO) {
            fixture.flush();
            fixture.compact(0);
        }
    }
}

#[test]
fn a_hot_key_has_few_operands_to_fold_at_any_time_in_its_history() {
    let fixture = Fixture::new();
    hammer(&fixture, 5000, &insert([(2, Change::Set(Cell::Int(7)))]));
    assert_eq!(fixture.census(), (1, 4999));
    for ts in (10..5010).step_by(199) {
        assert!(left_to_fold(&fixture, ts) <= 4096);
        let found = fixture.store.view().get(&key(1, 0), Timestamp(ts)).unwrap();
        assert_eq!(found.commit_ts, Timestamp(ts));
    }
}

#[test]
fn a_document_that_grows_by_appends_is_stored_in_linear_space() {
    let item = format!("\"{}\"", "x".repeat(1000));
    let append = insert([(2, Change::Concat { json: item.as_bytes(), original: None })]);
    let fixture = Fixture::new();
    hammer(&fixture, 600, &append);
    let size = fixture.store.view().size(&KeyRange::all());
    // A checkpoint at each of the 120 flushes would make this 60.
    assert!(size.bytes + size.history_bytes < 12 * 600 * item.len() as u64, "{size:?}");

    let value =
        |fixture: &Fixture| fixture.store.view().get(&key(1, 0), Timestamp::MAX).unwrap().value;
    let before = value(&fixture).unwrap();
    let expected = format!("[{}]", vec![item; 600].join(", "));
    assert!(Row::new(&before).unwrap().get(2) == Some(Cell::Bytes(expected.as_bytes())));
    fixture.flush();
    fixture.compact_fully(1000);
    assert_eq!((fixture.census(), left_to_fold(&fixture, 1000)), ((1, 0), 0));
    assert!(value(&fixture.restart()) == Some(before));
}

#[test]
fn operands_in_runs_are_folded_once_they_are_settled() {
    let fixture = Fixture::new();
    let operand = insert([(2, Change::Set(Cell::Int(7)))]);
    fixture.merge(20, 0..300, &operand);
    fixture.flush();
    assert_eq!((fixture.compact(0), left_to_fold(&fixture, 20)), (0, operand.len()));
    fixture.store.settle(Timestamp(20));
    fixture.compact(0);

    // Every page is clean again, so counting its rows reads nothing.
    let fixture = fixture.restart();
    assert_eq!((fixture.census(), fixture.storage.cache_bytes()), ((300, 0), 0));
}

#[test]
fn scans_that_keep_folding_ask_for_a_flush() {
    let fixture = Fixture::new();
    fixture.merge(20, 0..100, &insert([(2, Change::Set(Cell::Int(7)))]));
    for _ in 0..3 {
        assert!(!fixture.store.wants_flush(Timestamp::ZERO));
        let mut scanner = fixture.store.view().scanner(&[KeyRange::all()], Timestamp(20), false);
        assert_eq!(scanner.next_morsel(u64::MAX).skip(u64::MAX).unwrap(), 100);
    }
    assert!(fixture.store.wants_flush(Timestamp::ZERO));
    fixture.flush();
    assert!(!fixture.store.wants_flush(Timestamp::ZERO));
}

#[test]
fn point_reads_ask_for_a_flush_only_if_their_chains_are_long() {
    for (operands, asks) in [(10, false), (300, true)] {
        let fixture = Fixture::new();
        hammer(&fixture, operands, &insert([(2, Change::Set(Cell::Int(7)))]));
        for _ in 0..300 {
            fixture.store.view().get(&key(1, 0), Timestamp::MAX).unwrap();
        }
        let asked = fixture.store.wants_flush(Timestamp::ZERO);
        assert_eq!((fixture.store.runs().len(), asked), (0, asks));
    }
}

#[test]
fn a_row_that_cannot_be_folded_holds_up_no_other() {
    let fixture = Fixture::new();
    fixture.merge(20, [0], b"not an operand");
    fixture.merge(21, [1], &insert([(2, Change::Set(Cell::Int(7)))]));
    fixture.store.settle(Timestamp(21));
    fixture.flush();
    fixture.compact(21);
    fixture.compact_fully(21);
    let get = |id| fixture.store.view().get(&key(1, id), Timestamp::MAX);
    assert!(get(0).is_err());
    assert!(get(1).unwrap().value.is_some());
}
