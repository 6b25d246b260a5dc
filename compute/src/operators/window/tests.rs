use FrameBound::*;

use super::*;
use crate::Expr;
use crate::operators::testing::*;
use crate::operators::{AggregateFunction, SortKey};
use crate::{Decimal, Value};

fn call(function: WindowFunction, args: &[usize], frame: Frame) -> WindowCall {
    WindowCall::new(function, args.iter().copied().map(column).collect(), frame).unwrap()
}

/// The calls' results for each row of `input`, which is sorted already.
fn results(spec: &Window, input: &[Row], size: usize) -> Vec<Row> {
    let operator = WindowOperator::new(spec.clone(), &EvalContext::default());
    let output = run(operator, batches(input, &types(), size));
    let mut types = types();
    let width = types.len();
    types.extend(spec.calls.iter().map(WindowCall::result_type));
    rows_of(&output, &types).into_iter().map(|row| row[width..].to_vec()).collect()
}

#[test]
fn ranks_carry_over_batch_boundaries_whether_they_stream_or_not() {
    let (partition, order) = ([sort_key(NAME, false)], [sort_key(RATIO, true)]);
    let input = sorted(rows(1, 200), &[partition.clone(), order.clone()].concat());
    let expected = (0..input.len()).map(|at| {
        let row = &input[at];
        let earlier: Vec<_> =
            input[..=at].iter().filter(|other| compare(other, row, &partition).is_eq()).collect();
        let below = earlier.iter().filter(|other| compare(other, row, &order).is_lt()).count();
        let distinct = earlier.chunk_by(|a, b| compare(a, b, &order).is_eq()).count();
        [earlier.len(), below + 1, distinct].map(|number| Value::UInt(number as u64)).to_vec()
    });
    let expected: Vec<_> = expected.collect();

    let ranks = [WindowFunction::RowNumber, WindowFunction::Rank, WindowFunction::DenseRank];
    for held_back in [None, Some(WindowFunction::CumeDist)] {
        let functions = ranks.iter().cloned().chain(held_back);
        let calls = functions.map(|function| call(function, &[], Frame::default())).collect();
        let spec = Window { partition_by: vec![column(NAME)], order_by: order.to_vec(), calls };
        for size in BATCH_SIZES {
            let found: Vec<_> =
                results(&spec, &input, size).into_iter().map(|row| row[..3].to_vec()).collect();
            assert_eq!(found, expected, "by {size}");
        }
    }
}

#[test]
fn row_number_holds_nothing_back() {
    let calls = vec![call(WindowFunction::RowNumber, &[], Frame::default())];
    let spec = Window { partition_by: Vec::new(), order_by: vec![sort_key(SERIAL, false)], calls };
    let mut operator = WindowOperator::new(spec, &EvalContext::default());
    for batch in batches(&rows(1, 30), &types(), 10) {
        assert_eq!(operator.push(batch).unwrap().unwrap().num_rows(), 10);
        assert_eq!(operator.memory_bytes(), 0);
    }
}

/// How far `other` lies past `row` in a frame's units. A NULL key is far from all but its peers.
fn distance(input: &[Row], row: usize, other: usize, units: FrameUnits, order: &SortKey) -> i64 {
    if units == FrameUnits::Rows {
        return other as i64 - row as i64;
    }
    let key = |at: usize| input[at][SMALL].as_i64().unwrap_or(-1_000_000);
    (key(other) - key(row)) * if order.descending { -1 } else { 1 }
}

#[test]
fn frames_match_a_model_both_directly_and_through_the_tree() {
    let reaches = [
        (None, Some(0)),
        (Some(-2), Some(1)),
        (Some(1), Some(150)),
        (Some(-140), Some(-1)),
        (Some(0), None),
        (Some(3), Some(1)),
    ];
    for (units, descending) in
        [(FrameUnits::Rows, false), (FrameUnits::Range, false), (FrameUnits::Range, true)]
    {
        let order = sort_key(SMALL, descending);
        let input = sorted(rows(2, 250), std::slice::from_ref(&order));
        let offset = |amount: u64| match units {
            FrameUnits::Rows => FrameOffset::Rows(amount),
            FrameUnits::Range => FrameOffset::Distance(Expr::literal(amount)),
        };
        let bound = |reach: i64| match reach {
            0 => CurrentRow,
            ..0 => Preceding(offset(reach.unsigned_abs())),
            1.. => Following(offset(reach as u64)),
        };
        for (from, to) in reaches {
            let (start, end) =
                (from.map_or(UnboundedPreceding, bound), to.map_or(UnboundedFollowing, bound));
            let frame = Frame { units, start, end };
            let calls = vec![
                call(WindowFunction::Aggregate(AggregateFunction::Count), &[], frame.clone()),
                call(WindowFunction::Aggregate(AggregateFunction::Sum), &[SERIAL], frame.clone()),
                call(WindowFunction::Aggregate(AggregateFunction::Max), &[SERIAL], frame.clone()),
                call(WindowFunction::NthValue(2), &[SERIAL], frame.clone()),
            ];
            let expected = (0..input.len()).map(|row| {
                let is_member = |&other: &usize| {
                    let distance = distance(&input, row, other, units, &order);
                    // An offset from a NULL key reaches its peers and no further.
                    let is_null = units == FrameUnits::Range && input[row][SMALL].is_null();
                    let reach = |reach: i64| if is_null { 0 } else { reach };
                    from.is_none_or(|from| distance >= reach(from))
                        && to.is_none_or(|to| distance <= reach(to))
                };
                let members = (0..input.len()).filter(is_member);
                let serials: Vec<_> =
                    members.map(|other| input[other][SERIAL].as_i64().unwrap()).collect();
                vec![
                    Value::Int(serials.len() as i64),
                    serials.iter().copied().reduce(|a, b| a + b).map(Decimal::from).into(),
                    serials.iter().copied().max().into(),
                    serials.get(1).copied().into(),
                ]
            });
            let spec = Window { partition_by: Vec::new(), order_by: vec![order.clone()], calls };
            assert_eq!(results(&spec, &input, 100), expected.collect::<Vec<_>>(), "{frame:?}");
        }
    }
}
