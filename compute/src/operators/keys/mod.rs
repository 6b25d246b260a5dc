//! Equality of keys, for grouping, joining and DISTINCT.
//!
//! A [`KeyTable`] numbers the distinct keys that it sees. It first turns each row's key into a few
//! 64-bit words, a column at a time: a number is its own bits, and a string is its id in a
//! dictionary that knows the collation. Hashing and comparing then never look at a type again.

mod bitmap;
mod runs;
mod strings;
mod words;

use std::borrow::Cow;
use std::hash::BuildHasher;

use arrow_array::cast::AsArray;
use arrow_array::types::{Decimal128Type, Decimal256Type, Float64Type, Int64Type, UInt64Type};
use arrow_array::{Array, ArrayRef, BinaryArray, BooleanArray, RecordBatch};
use arrow_buffer::BooleanBuffer;
use foldhash::quality::FixedState;

use bitmap::Bitmap;
pub(super) use runs::{Boundaries, long_runs};
use strings::StringTable;
use words::WordTable;

use super::batch;
use crate::codec::key::{KeyPart, encode_cell};
use crate::{DataType, PhysicalType, Result};

/// The id of a key that is not in the table.
pub(super) const MISSING: u32 = u32::MAX;

pub(super) struct KeyTable {
    layout: Layout,
    /// One for each string column.
    strings: Vec<StringTable>,
    words: WordTable,
    /// Once frozen, it answers look-ups in place of `words` if the keys are dense enough.
    bitmap: Option<Bitmap>,
}

/// Where each column goes in a key's words. Words of NULL flags follow once a NULL has been seen.
struct Layout {
    columns: Vec<Place>,
    value_words: usize,
}

struct Place {
    physical: PhysicalType,
    word: usize,
    /// Two strings' ids share a word.
    shift: u32,
}

impl KeyTable {
    pub fn new(types: &[DataType]) -> Self {
        let strings = types.iter().filter(|ty| ty.physical() == PhysicalType::Binary);
        let layout = Layout::new(types);
        Self {
            strings: strings.cloned().map(StringTable::new).collect(),
            words: WordTable::new(layout.value_words),
            layout,
            bitmap: None,
        }
    }

    pub fn len(&self) -> usize {
        self.words.len()
    }

    pub fn memory_bytes(&self) -> usize {
        let strings: usize = self.strings.iter().map(StringTable::memory_bytes).sum();
        let bitmap = self.bitmap.as_ref().map_or(0, Bitmap::memory_bytes);
        strings + bitmap + self.words.memory_bytes()
    }

    /// The id of each row's key. New keys get the next ids, in row order. NULL equals NULL.
    pub fn insert(&mut self, columns: &[ArrayRef], rows: usize) -> Vec<u32> {
        if !self.has_null_flags() && columns.iter().any(|column| column.null_count() > 0) {
            self.words.widen(columns.len().div_ceil(64));
        }
        let mut intern = |table: usize, strings: &BinaryArray| self.strings[table].insert(strings);
        let words = self.layout.encode(columns, rows, self.words.width(), &mut intern);
        let mut ids = Vec::with_capacity(rows);
        self.words.insert_all(&words, &mut ids);
        ids
    }

    /// Prepares for [`Self::find`]. Nothing is inserted afterwards.
    pub fn freeze(&mut self) {
        if self.words.width() == 1 {
            self.bitmap = Bitmap::new(self.words.keys());
        }
        if self.bitmap.is_none() {
            self.words.complete_index();
        }
    }

    /// The id of each row's key, or [`MISSING`].
    pub fn find(&self, columns: &[ArrayRef], rows: usize) -> Vec<u32> {
        let mut look_up = |table: usize, strings: &BinaryArray| self.strings[table].find(strings);
        let words = self.layout.encode(columns, rows, self.words.width(), &mut look_up);
        let mut ids = match &self.bitmap {
            Some(bitmap) => bitmap.find_all(&words),
            None => self.words.find_all(&words),
        };
        if !self.has_null_flags() {
            for row in columns.iter().flat_map(null_rows) {
                ids[row] = MISSING;
            }
        }
        ids
    }

    fn has_null_flags(&self) -> bool {
        self.words.width() > self.layout.value_words
    }
}

fn null_rows(column: &ArrayRef) -> Vec<usize> {
    let nulls = column.nulls().filter(|nulls| nulls.null_count() > 0);
    nulls.map_or_else(Vec::new, |nulls| (!nulls.inner()).set_indices().collect())
}

fn word_count(physical: PhysicalType) -> usize {
    match physical {
        PhysicalType::Decimal128 => 2,
        PhysicalType::Decimal256 => 4,
        _ => 1,
    }
}

impl Layout {
    fn new(types: &[DataType]) -> Self {
        let (mut next_word, mut half_free) = (0, None);
        let place = |ty: &DataType| {
            let physical = ty.physical();
            if physical == PhysicalType::Binary {
                if let Some(word) = half_free.take() {
                    return Place { physical, word, shift: 32 };
                }
                half_free = Some(next_word);
            }
            let word = next_word;
            next_word += word_count(physical);
            Place { physical, word, shift: 0 }
        };
        let columns = types.iter().map(place).collect();
        // With no columns, every row has the same key: one zero word.
        Self { columns, value_words: next_word.max(1) }
    }

    /// The rows' keys, `width` words each. `string_ids` is given each string column in turn.
    fn encode<'a>(
        &self,
        columns: &'a [ArrayRef],
        rows: usize,
        width: usize,
        string_ids: &mut dyn FnMut(usize, &BinaryArray) -> Vec<u32>,
    ) -> Cow<'a, [u64]> {
        if let ([column], 1) = (columns, width)
            && let Some(words) = integer_words(column)
        {
            return Cow::Borrowed(words);
        }
        let mut words = vec![0; rows * width];
        let mut string_columns = 0;
        for (position, (place, column)) in self.columns.iter().zip(columns).enumerate() {
            let keys = words.chunks_exact_mut(width).map(|key| &mut key[place.word..]);
            match place.physical {
                PhysicalType::Int64 | PhysicalType::UInt64 => {
                    let values = integer_words(column).expect("an integer column");
                    keys.zip(values).for_each(|(key, value)| key[0] = *value);
                }
                PhysicalType::Float64 => {
                    // Adding zero turns -0 into 0.
                    let values = column.as_primitive::<Float64Type>().values();
                    keys.zip(values).for_each(|(key, value)| key[0] = (value + 0.0).to_bits());
                }
                PhysicalType::Decimal128 => {
                    let values = column.as_primitive::<Decimal128Type>().values();
                    keys.zip(values).for_each(|(key, value)| write_wide(key, *value));
                }
                PhysicalType::Decimal256 => {
                    for (key, value) in keys.zip(column.as_primitive::<Decimal256Type>().values()) {
                        let (low, high) = value.to_parts();
                        write_wide(key, high);
                        write_wide(&mut key[2..], low as i128);
                    }
                }
                PhysicalType::Binary => {
                    let ids = string_ids(string_columns, column.as_binary());
                    string_columns += 1;
                    keys.zip(ids).for_each(|(key, id)| key[0] |= u64::from(id) << place.shift);
                }
            }
            if width > self.value_words {
                for row in null_rows(column) {
                    let key = &mut words[row * width..][..width];
                    // What lies under a NULL is arbitrary. A NULL string's id is always the same.
                    if place.physical != PhysicalType::Binary {
                        key[place.word..][..word_count(place.physical)].fill(0);
                    }
                    key[self.value_words + position / 64] |= 1 << (position % 64);
                }
            }
        }
        Cow::Owned(words)
    }
}

fn write_wide(key: &mut [u64], value: i128) {
    key[0] = (value >> 64) as u64;
    key[1] = value as u64;
}

/// The bits of a column of signed or unsigned integers.
pub(super) fn integer_words(column: &dyn Array) -> Option<&[u64]> {
    match column.as_primitive_opt::<Int64Type>() {
        Some(signed) => Some(signed.values().inner().typed_data()),
        None => column.as_primitive_opt::<UInt64Type>().map(|unsigned| &**unsigned.values()),
    }
}

/// The rows that hold the first appearance of an id from `known` on, given what `insert` returned.
pub(super) fn first_rows(ids: &[u32], known: usize) -> Vec<u32> {
    let mut rows = Vec::new();
    for (row, &id) in ids.iter().enumerate() {
        if id as usize == known + rows.len() {
            rows.push(row as u32);
        }
    }
    rows
}

/// Drops the rows that it has seen before.
pub struct DistinctRows(KeyTable);

impl DistinctRows {
    pub fn new(types: &[DataType]) -> Self {
        Self(KeyTable::new(types))
    }

    pub fn retain_new(&mut self, input: &RecordBatch) -> Result<RecordBatch> {
        let known = self.0.len();
        let ids = self.0.insert(input.columns(), input.num_rows());
        batch::take(input, first_rows(&ids, known))
    }

    pub fn memory_bytes(&self) -> usize {
        self.0.memory_bytes()
    }
}

/// Which rows have no NULL in any of `columns`.
pub(super) fn all_valid<'a>(
    columns: impl IntoIterator<Item = &'a ArrayRef>,
    rows: usize,
) -> BooleanArray {
    let nulls = columns.into_iter().filter_map(|column| column.nulls());
    nulls.fold(BooleanBuffer::new_set(rows), |valid, nulls| &valid & nulls.inner()).into()
}

/// Cuts a batch into `parts` by the hash of its keys, so that equal keys always meet in one part.
/// Another `seed` cuts each part afresh.
pub fn partition(
    input: &RecordBatch,
    keys: &[ArrayRef],
    types: &[DataType],
    seed: u64,
    parts: usize,
) -> Result<Vec<RecordBatch>> {
    let hasher = FixedState::with_seed(seed);
    let columns = batch::views(keys);
    let mut members = vec![Vec::new(); parts];
    let mut key = Vec::new();
    for row in 0..input.num_rows() {
        key.clear();
        for (column, ty) in columns.iter().zip(types) {
            let part = KeyPart { nullable: true, descending: false };
            encode_cell(&mut key, column.cell(row), ty, part);
        }
        members[hasher.hash_one(&key) as usize % parts].push(row as u32);
    }
    members.into_iter().map(|rows| batch::take(input, rows)).collect()
}
