//! Seeded rows, and a way to feed them to an operator in batches of any size.

use arrow_array::RecordBatch;
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::{Operator, SortKey, batch};
use crate::{DataType, Decimal, Expr, Value};

pub type Row = Vec<Value>;

/// One row at a time, sizes that share no factor with the data, and everything at once.
pub const BATCH_SIZES: [usize; 4] = [1, 7, 100, usize::MAX];

pub const SMALL: usize = 0;
pub const NAME: usize = 1;
pub const PRICE: usize = 2;
pub const RATIO: usize = 3;
pub const SERIAL: usize = 4;

/// Only [`SERIAL`], which counts the rows, is never NULL.
pub fn types() -> Vec<DataType> {
    let serial = DataType::bigint().not_null();
    vec![
        DataType::bigint(),
        DataType::varchar(20),
        DataType::decimal(10, 2),
        DataType::double(),
        serial,
    ]
}

pub fn column(index: usize) -> Expr {
    Expr::column(index, types().swap_remove(index))
}

pub fn sort_key(index: usize, descending: bool) -> SortKey {
    SortKey { expr: column(index), descending }
}

/// Rows with few distinct values, among them strings and doubles that differ yet are equal.
pub fn rows(seed: u64, count: usize) -> Vec<Row> {
    const NAMES: [&str; 8] = ["", "a", "A", "á", "a ", "b", "a long name", "A LONG NAME"];
    const RATIOS: [f64; 4] = [0.0, -0.0, 0.5, -2.25];
    let mut random = ChaCha8Rng::seed_from_u64(seed);
    let row = |serial: usize| {
        let mut row = vec![
            Value::Int(random.random_range(-3..4)),
            NAMES[random.random_range(0..NAMES.len())].into(),
            Decimal::from_i128(random.random_range(-4..5) * 125, 2).into(),
            RATIOS[random.random_range(0..RATIOS.len())].into(),
        ];
        row.iter_mut().filter(|_| random.random_ratio(1, 8)).for_each(|value| *value = Value::Null);
        row.push(Value::Int(serial as i64));
        row
    };
    (0..count).map(row).collect()
}

/// Slices of one batch, so that operators meet arrays that start at an offset.
pub fn batches(rows: &[Row], types: &[DataType], size: usize) -> Vec<RecordBatch> {
    let all = batch::from_rows(rows, types).unwrap();
    let starts = (0..rows.len()).step_by(size);
    starts.map(|start| all.slice(start, size.min(rows.len() - start))).collect()
}

pub fn rows_of(batches: &[RecordBatch], types: &[DataType]) -> Vec<Row> {
    batches.iter().flat_map(|batch| batch::to_rows(batch, types)).collect()
}

pub fn run(mut operator: impl Operator, input: Vec<RecordBatch>) -> Vec<RecordBatch> {
    let mut output: Vec<_> =
        input.into_iter().filter_map(|batch| operator.push(batch).unwrap()).collect();
    output.extend(operator.finish().unwrap());
    output
}

/// Compares two rows of [`types`] by keys that are plain columns.
pub fn compare(left: &Row, right: &Row, order_by: &[SortKey]) -> std::cmp::Ordering {
    let by_key = |key: &SortKey| {
        let column = key.expr.as_column().unwrap();
        let ordering = left[column].compare(&right[column], key.expr.ty());
        if key.descending { ordering.reverse() } else { ordering }
    };
    order_by
        .iter()
        .map(by_key)
        .find(|ordering| ordering.is_ne())
        .unwrap_or(std::cmp::Ordering::Equal)
}

pub fn sorted(mut rows: Vec<Row>, order_by: &[SortKey]) -> Vec<Row> {
    rows.sort_by(|left, right| compare(left, right, order_by));
    rows
}

/// The rows as text: cells apart by spaces, and rows by `|`.
pub fn show(rows: &[Row], types: &[DataType]) -> String {
    let cell = |(value, ty): (&Value, &DataType)| match value {
        Value::Null => "NULL".to_owned(),
        _ => {
            let mut text = Vec::new();
            value.write_text(ty, &crate::TimeZone::utc(), &mut text);
            String::from_utf8(text).unwrap()
        }
    };
    let row = |row: &Row| row.iter().zip(types).map(cell).collect::<Vec<_>>().join(" ");
    rows.iter().map(row).collect::<Vec<_>>().join("|")
}
