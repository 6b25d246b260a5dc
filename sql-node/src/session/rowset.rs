//! A small result that the session computes itself.

use copra_compute::{Collation, DataType, Value};

use super::ResultColumn;

/// Long enough for any name or setting, and short enough that clients read it as a string.
const TEXT_CHARS: u32 = 16383;

pub(super) struct Rowset {
    pub columns: Vec<(String, DataType)>,
    pub rows: Vec<Vec<Value>>,
}

/// A row of anything that converts to a [`Value`].
macro_rules! row {
    ($($cell:expr),* $(,)?) => {
        vec![$(copra_compute::Value::from($cell)),*]
    };
}
pub(super) use row;

/// `headers` is a comma-separated list of text columns. `#` before a name makes it an unsigned
/// integer, `@` a DATETIME, and `=` text that compares exactly, as names of databases and tables do.
pub(super) fn columns_of(headers: &str) -> Vec<(String, DataType)> {
    let text = DataType::varchar(TEXT_CHARS);
    let column = |header: &str| match header.split_at_checked(1) {
        Some(("#", name)) => (name.to_owned(), DataType::unsigned_bigint()),
        Some(("@", name)) => (name.to_owned(), DataType::datetime(0)),
        Some(("=", name)) => (name.to_owned(), text.clone().with_collation(Collation::Utf8mb4Bin)),
        _ => (header.to_owned(), text.clone()),
    };
    headers.split(',').map(str::trim).map(column).collect()
}

impl Rowset {
    /// `headers` is as [`columns_of`] takes it.
    pub fn new(headers: &str, rows: impl IntoIterator<Item = Vec<Value>>) -> Self {
        let set = Self { columns: columns_of(headers), rows: Vec::from_iter(rows) };
        debug_assert!(
            set.rows.iter().all(|row| row.len() == set.columns.len()),
            "a row does not fit {headers}"
        );
        set
    }

    /// Keeps the columns at these positions, under new headers.
    pub fn select(self, headers: &str, positions: &[usize]) -> Self {
        Self::new(
            headers,
            self.rows.iter().map(|row| positions.iter().map(|&at| row[at].clone()).collect()),
        )
    }

    pub fn result_columns(&self) -> Vec<ResultColumn> {
        self.columns
            .iter()
            .map(|(name, data_type)| ResultColumn::computed(name.clone(), data_type.clone()))
            .collect()
    }
}
