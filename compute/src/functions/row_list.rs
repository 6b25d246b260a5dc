//! A long OR of equalities with literals, hashed. `(a, b) IN ((1, 2), ...)` is spelled out as one,
//! and testing each of its terms on each row would take their product in time.

use std::sync::OnceLock;

use arrow_array::Array;
use arrow_buffer::{BooleanBuffer, NullBuffer};
use hashbrown::{HashMap, HashSet};

use super::compare::{is_hashable_with, small_number};
use crate::codec::key::{self, KeyPart};
use crate::expr::{BatchInput, Call};
use crate::{Cell, ColumnView, DataType, Expr, Result};

/// Fewer terms are quicker to test one by one.
const LEAST_TERMS: usize = 32;

/// A value's encoding, which is the same for equal values.
type Key = Vec<u8>;

pub(super) struct RowList {
    /// What each hashed term compares with its literals.
    columns: Vec<Expr>,
    rows: HashSet<Vec<Key>>,
    /// For each column, the rows that have each key there. Only a NULL makes it needed.
    by_column: OnceLock<(Vec<Vec<Key>>, Vec<Positions>)>,
    /// The terms that are not hashed.
    pub others: Vec<Expr>,
}

type Positions = HashMap<Key, Vec<usize>>;

fn key_of(cell: Cell<'_>, ty: &DataType, key: &mut Key) {
    key.clear();
    match small_number(cell) {
        Some(number) => key.extend(number.to_le_bytes()),
        None => key::encode_cell(key, cell, ty, KeyPart::default()),
    }
}

/// The two sides of `a = 1 AND b = 2`.
fn as_row(term: &Expr) -> Option<(Vec<&Expr>, Vec<Key>)> {
    let equalities = match term.as_call()? {
        ("and", equalities) => equalities,
        _ => std::slice::from_ref(term),
    };
    let sides = equalities.iter().map(|equality| {
        let ("eq", [column, literal]) = equality.as_call()? else { return None };
        let value = literal.as_literal().filter(|value| !value.is_null())?;
        is_hashable_with(column.ty(), literal.ty()).then(|| {
            let mut key = Key::new();
            key_of(value.cell(literal.ty().physical()), column.ty(), &mut key);
            (column, key)
        })
    });
    sides.collect()
}

impl RowList {
    /// The hashed form of an OR, if enough of its terms compare what the first such term does.
    pub fn of(call: &Call) -> Option<&Self> {
        call.prepared(|| Self::new(&call.args)).as_ref()
    }

    fn new(terms: &[Expr]) -> Option<Self> {
        if terms.len() < LEAST_TERMS || !terms.iter().all(Expr::is_deterministic) {
            return None;
        }
        // The columns are evaluated first, so no earlier term may be what keeps them from failing.
        let columns = terms.iter().enumerate().find_map(|(position, term)| {
            let (columns, _) = as_row(term)?;
            let is_safe = |(number, column): (usize, &&Expr)| {
                position + number == 0 || column.is_infallible()
            };
            columns.iter().enumerate().all(is_safe).then_some(columns)
        })?;
        let (mut rows, mut others) = (HashSet::new(), Vec::new());
        for term in terms {
            match as_row(term) {
                Some((own, keys)) if own == columns => drop(rows.insert(keys)),
                _ => others.push(term.clone()),
            }
        }
        let columns = columns.into_iter().cloned().collect();
        let is_long = terms.len() - others.len() >= LEAST_TERMS;
        is_long.then(|| Self { columns, rows, by_column: OnceLock::new(), others })
    }

    /// The active rows for which a hashed term is true, and those for which the terms' OR is NULL.
    pub fn test(&self, input: &BatchInput<'_>) -> Result<(BooleanBuffer, Option<NullBuffer>)> {
        let arrays = (self.columns.iter())
            .map(|column| input.eval(column)?.to_array(column.ty(), input.rows()))
            .collect::<Result<Vec<_>>>()?;
        let views: Vec<_> = arrays.iter().map(|array| ColumnView::new(array)).collect();
        let has_nulls = arrays.iter().any(|array| array.null_count() > 0);
        let (mut keys, mut is_known) = (vec![Key::new(); views.len()], vec![true; input.rows()]);
        let found = BooleanBuffer::collect_bool(input.rows(), |row| {
            if input.active.is_some_and(|active| !active.value(row)) {
                return false;
            }
            let present = || (0..views.len()).filter(|column| !views[*column].is_null(row));
            for column in present() {
                key_of(views[column].cell(row), self.columns[column].ty(), &mut keys[column]);
            }
            if has_nulls && present().count() < views.len() {
                is_known[row] = !self.has_row_like(&keys, &present().collect::<Vec<_>>());
                return false;
            }
            self.rows.contains(&keys)
        });
        Ok((found, has_nulls.then(|| NullBuffer::from(is_known))))
    }

    /// Whether some row agrees with `keys` in the `present` columns.
    fn has_row_like(&self, keys: &[Key], present: &[usize]) -> bool {
        let (rows, by_column) = self.by_column.get_or_init(|| {
            let rows: Vec<Vec<Key>> = self.rows.iter().cloned().collect();
            let mut by_column = vec![Positions::new(); self.columns.len()];
            for (position, row) in rows.iter().enumerate() {
                for (positions, key) in by_column.iter_mut().zip(row) {
                    positions.entry(key.clone()).or_default().push(position);
                }
            }
            (rows, by_column)
        });
        let candidates = present
            .iter()
            .map(|&column| by_column[column].get(&keys[column]).map_or(&[][..], Vec::as_slice));
        let agrees = |&row: &usize| present.iter().all(|&column| rows[row][column] == keys[column]);
        candidates.min_by_key(|rows| rows.len()).is_none_or(|rows| rows.iter().any(agrees))
    }
}
