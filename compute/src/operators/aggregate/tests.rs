use AggregateFunction::*;

use super::*;
use crate::operators::testing::*;
use crate::{DataType, Decimal, ErrorCode, Expr, Value};

fn call(function: AggregateFunction, args: &[usize], distinct: bool) -> AggregateCall {
    AggregateCall::new(function, args.iter().copied().map(column).collect(), distinct).unwrap()
}

fn complete(keys: &[usize], calls: Vec<AggregateCall>) -> Aggregation {
    let group_by = keys.iter().copied().map(column).collect();
    Aggregation { group_by, calls, mode: AggregateMode::Complete }
}

fn aggregate(spec: &Aggregation, input: Vec<RecordBatch>) -> Vec<RecordBatch> {
    run(Aggregator::new(spec.clone(), &EvalContext::default()), input)
}

/// Aggregates each batch apart and merges the states, as cop tasks and the root do.
fn aggregate_in_halves(spec: &Aggregation, input: Vec<RecordBatch>) -> Vec<RecordBatch> {
    let (partial, last) = spec.split().unwrap();
    let mut states = aggregate(&partial, Vec::new());
    states.extend(input.into_iter().flat_map(|batch| aggregate(&partial, vec![batch])));
    aggregate(&last, states)
}

fn exact_calls() -> Vec<AggregateCall> {
    vec![
        call(Count, &[], false),
        call(Count, &[NAME], false),
        call(Sum, &[SERIAL], false),
        call(Sum, &[PRICE], false),
        call(Min, &[SMALL], false),
        call(Max, &[NAME], false),
        call(AnyValue, &[RATIO], false),
    ]
}

/// [`exact_calls`], worked out a group at a time.
fn model(rows: &[Row], keys: &[usize]) -> Vec<Row> {
    let order: Vec<_> = keys.iter().map(|&key| sort_key(key, false)).collect();
    let mut groups: Vec<Vec<&Row>> = Vec::new();
    for row in rows {
        match groups.iter_mut().find(|group| compare(group[0], row, &order).is_eq()) {
            Some(group) => group.push(row),
            None => groups.push(vec![row]),
        }
    }
    let types = types();
    let result = |group: Vec<&Row>| {
        let values = |column: usize| {
            group.iter().map(move |row| row[column].clone()).filter(|value| !value.is_null())
        };
        let sum = |column| {
            values(column)
                .map(|value| value.as_decimal().unwrap())
                .reduce(|a, b| a.checked_add(&b).unwrap())
        };
        let mut row: Row = keys.iter().map(|&key| group[0][key].clone()).collect();
        row.extend([
            Value::Int(group.len() as i64),
            Value::Int(values(NAME).count() as i64),
            sum(SERIAL).into(),
            sum(PRICE).into(),
            values(SMALL).min_by(|a, b| a.compare(b, &types[SMALL])).into(),
            values(NAME).min_by(|a, b| b.compare(a, &types[NAME])).into(),
            group[0][RATIO].clone(),
        ]);
        row
    };
    groups.into_iter().map(result).collect()
}

#[test]
fn groups_match_a_model_for_any_keys_batches_and_input_order() {
    let key_sets: [&[usize]; 8] = [
        &[],
        &[SMALL],
        &[NAME],
        &[PRICE],
        &[RATIO],
        &[SERIAL],
        &[NAME, NAME, SMALL],
        &[PRICE, RATIO],
    ];
    for keys in key_sets {
        let spec = complete(keys, exact_calls());
        let order: Vec<_> = keys.iter().map(|&key| sort_key(key, false)).collect();
        for input in [rows(1, 300), sorted(rows(2, 300), &order)] {
            let expected = model(&input, keys);
            for size in BATCH_SIZES {
                for method in [aggregate, aggregate_in_halves] {
                    let output = method(&spec, batches(&input, &types(), size));
                    assert_eq!(
                        rows_of(&output, &spec.output_types()),
                        expected,
                        "{keys:?} by {size}"
                    );
                }
            }
        }
    }
}

#[test]
fn no_rows_give_one_row_only_without_keys() {
    let functions = [Count, Sum, Avg, Min, AnyValue, BitAnd, BitOr, VarPop];
    let calls: Vec<_> = functions.map(|function| call(function, &[SMALL], false)).into();
    let spec = complete(&[], calls.clone());
    for method in [aggregate, aggregate_in_halves] {
        let types = spec.output_types();
        let output = rows_of(&method(&spec, Vec::new()), &types);
        assert_eq!(show(&output, &types), "0 NULL NULL NULL NULL 18446744073709551615 0 NULL");
        assert!(method(&complete(&[NAME], calls.clone()), Vec::new()).is_empty());
    }
}

fn sum_and_average(ty: DataType, values: Vec<Value>) -> String {
    let call =
        |function| AggregateCall::new(function, vec![Expr::column(0, ty.clone())], false).unwrap();
    let spec = complete(&[], vec![call(Sum), call(Avg)]);
    let input: Vec<_> = values.into_iter().map(|value| vec![value]).collect();
    let types = spec.output_types();
    let [whole, halves] = [aggregate, aggregate_in_halves].map(|method| {
        show(
            &rows_of(&method(&spec, batches(&input, std::slice::from_ref(&ty), 2)), &types),
            &types,
        )
    });
    assert_eq!(whole, halves);
    whole
}

#[test]
fn sums_are_exact_past_64_and_128_bits() {
    assert_eq!(
        sum_and_average(DataType::bigint(), vec![i64::MIN.into(), i64::MIN.into(), (-1).into()]),
        "-18446744073709551617 -6148914691236517205.6667"
    );
    assert_eq!(
        sum_and_average(DataType::unsigned_bigint(), vec![u64::MAX.into(); 3]),
        "55340232221128654845 18446744073709551615.0000"
    );
    let mut values = vec![Value::from(Decimal::max_value(38, 0)); 3];
    values.push(Decimal::from_i128(3, 0).into());
    assert_eq!(
        sum_and_average(DataType::decimal(38, 0), values),
        "300000000000000000000000000000000000000 75000000000000000000000000000000000000.0000"
    );
}

#[test]
fn a_sum_of_doubles_that_overflows_is_an_error() {
    let mut aggregator =
        Aggregator::new(complete(&[], vec![call(Sum, &[RATIO], false)]), &EvalContext::default());
    let mut input = rows(1, 2);
    input.iter_mut().for_each(|row| row[RATIO] = f64::MAX.into());
    aggregator.push(batch::from_rows(&input, &types()).unwrap()).unwrap();
    assert_eq!(aggregator.finish().unwrap_err().code, ErrorCode::DataOutOfRange);
}

#[test]
fn distinct_goes_by_collation_and_by_group() {
    let spec = complete(&[RATIO], vec![call(Count, &[NAME], true), call(Sum, &[SMALL], true)]);
    for size in BATCH_SIZES {
        let output = aggregate(&spec, batches(&rows(3, 600), &types(), size));
        let counts: Vec<_> = rows_of(&output, &spec.output_types())
            .into_iter()
            .map(|row| row[1..].to_vec())
            .collect();
        assert_eq!(show(&counts, &spec.output_types()[1..]), "5 0|5 0|5 0|5 0");
    }
}

#[test]
fn a_frozen_table_hands_back_the_rows_of_new_groups() {
    let (spec, input) = (complete(&[SMALL, NAME], exact_calls()), rows(4, 200));
    let mut pieces = batches(&input, &types(), 10).into_iter();
    let mut table = Aggregator::new(spec.clone(), &EvalContext::default());
    table.push(pieces.next().unwrap()).unwrap();
    let refused = pieces.map(|piece| table.push_existing(&piece).unwrap());
    let later = aggregate(&spec, refused.filter(|rows| rows.num_rows() > 0).collect());
    assert!(table.groups() <= 10);
    let output = [vec![table.finish().unwrap().unwrap()], later].concat();
    assert_eq!(rows_of(&output, &spec.output_types()), model(&input, &[SMALL, NAME]));
}

#[test]
fn rows_that_are_not_chosen_count_for_nothing() {
    let input = rows(3, 200);
    let whole = batches(&input, &types(), 200).remove(0);
    for (keys, calls) in [(&[][..], 5), (&[], 7), (&[SMALL], 5)] {
        let spec = complete(keys, exact_calls()[..calls].to_vec());
        assert_eq!(spec.ignores_order(), keys.is_empty() && calls == 5);
        for period in [2, 50] {
            let chosen = BooleanBuffer::collect_bool(200, |row| row % period > 0);
            let mut aggregator = Aggregator::new(spec.clone(), &EvalContext::default());
            aggregator.push_where(whole.clone(), chosen.clone()).unwrap();
            let expected = aggregate(&spec, vec![batch::filter(&whole, &chosen.into()).unwrap()]);
            assert_eq!(run(aggregator, Vec::new()), expected);
        }
    }
}
