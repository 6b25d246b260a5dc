//! A page's values as columns, and back. Rows describe themselves, so no schema is needed.
//!
//! The round trip is exact for any bytes: a value that is not a plain, canonically encoded row is
//! kept whole, in a column of its own. Merge operands are kept whole in another, and leave the
//! other columns as a delete does.

use std::ops::Range;
use std::sync::Arc;

use arrow_array::{Array, ArrayRef, BinaryArray};
use arrow_buffer::{BooleanBuffer, BooleanBufferBuilder};
use copra_compute::codec::row::{Cell, ColumnId, Row, RowWriter};
use copra_compute::{ColumnBuilder, ColumnView, PhysicalType};

use super::cache::Cached;
use super::error::Result;
use super::version::Kind;

/// A stored column. One id may occur with several types, in different rows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct ColumnKey {
    pub id: ColumnId,
    pub physical: PhysicalType,
}

impl ColumnKey {
    /// Holds the values that are kept whole.
    pub const OPAQUE: Self = Self { id: ColumnId::MAX, physical: PhysicalType::Binary };
    /// Holds merge operands. No row's column has this id or a higher one.
    const OPERANDS: Self = Self { id: ColumnId::MAX - 1, physical: PhysicalType::Binary };
}

pub(super) struct Column {
    /// NULL where the column is absent, and in versions that are not puts.
    pub values: ArrayRef,
    /// Set for the puts that have no cell for this column. `None` if all have one.
    pub absent: Option<BooleanBuffer>,
}

impl Column {
    #[inline]
    fn has(&self, row: usize) -> bool {
        self.absent.as_ref().is_none_or(|absent| !absent.value(row))
    }

    pub fn slice(&self, rows: Range<usize>) -> Self {
        let absent = self.absent.as_ref().map(|absent| absent.slice(rows.start, rows.len()));
        Self { values: self.values.slice(rows.start, rows.len()), absent }
    }

    pub fn is_all_absent(&self) -> bool {
        self.absent.as_ref().is_some_and(|absent| absent.count_set_bits() == absent.len())
    }
}

pub(super) struct Cells {
    /// Ascending. A column that is not here is absent from every row.
    pub columns: Vec<(ColumnKey, Arc<Column>)>,
}

impl Cells {
    pub fn from_rows(values: &BinaryArray, kinds: &[Kind]) -> Result<Self> {
        let mut shredder = Shredder { columns: Vec::new(), kinds };
        let (mut cells, mut scratch) = (Vec::new(), Vec::new());
        for (row, kind) in kinds.iter().enumerate() {
            let value = values.value(row);
            match kind {
                Kind::Put if parse_exactly(value, &mut cells, &mut scratch) => {
                    shredder.push(row, &cells);
                }
                Kind::Put => shredder.push(row, &[(ColumnKey::OPAQUE.id, Cell::Bytes(value))]),
                Kind::Merge => shredder.push(row, &[(ColumnKey::OPERANDS.id, Cell::Bytes(value))]),
                Kind::Delete | Kind::Lock | Kind::Share => {}
            }
        }
        shredder.finish()
    }

    /// Only the `wanted` columns, which is several times quicker. `None` if a value is not a row, or
    /// has one of them with another type.
    pub fn project(
        values: &BinaryArray,
        kinds: &[Kind],
        mut wanted: Vec<ColumnKey>,
    ) -> Option<Self> {
        wanted.sort();
        wanted.dedup();
        let mut columns: Vec<_> =
            wanted.iter().map(|key| GrowingColumn::new(*key, kinds.len())).collect();
        for row in (0..kinds.len()).filter(|row| kinds[*row] == Kind::Put) {
            let mut cells = Row::new(values.value(row)).ok()?.cells();
            let mut next = 0;
            while let Some(column) = columns.get_mut(next) {
                match cells.next() {
                    None => {
                        cells.finish().ok()?;
                        break;
                    }
                    Some((id, _)) if id < column.key.id => {}
                    Some((id, cell)) => {
                        while let Some(column) = columns.get_mut(next).filter(|c| c.key.id <= id) {
                            if column.key.id == id {
                                if column.key.physical != cell.physical() {
                                    return None;
                                }
                                column.push(row, cell, kinds);
                            }
                            next += 1;
                        }
                    }
                }
            }
        }
        Shredder { columns, kinds }.finish().ok()
    }

    pub fn get(&self, key: ColumnKey) -> Option<&Column> {
        let place = self.columns.binary_search_by_key(&key, |(key, _)| *key).ok()?;
        Some(&self.columns[place].1)
    }

    /// For reading whole rows. Needs all the page's columns.
    pub fn assembler(&self) -> Assembler<'_> {
        fn view(column: &Column) -> ColumnView<'_> {
            ColumnView::new(&*column.values)
        }
        let columns = self.columns.iter().filter(|(key, _)| key.id < ColumnKey::OPERANDS.id);
        Assembler {
            columns: columns.map(|(key, column)| (key.id, &**column, view(column))).collect(),
            whole: [ColumnKey::OPAQUE, ColumnKey::OPERANDS].map(|key| self.get(key).map(view)),
        }
    }

    /// About how long each row's encoding is.
    pub fn row_bytes(&self, rows: usize) -> Vec<u32> {
        let mut bytes = vec![1; rows];
        for (key, column) in &self.columns {
            let view = ColumnView::new(&*column.values);
            for (row, bytes) in bytes.iter_mut().enumerate() {
                *bytes += match key.physical {
                    _ if view.is_null(row) => u32::from(column.has(row)),
                    PhysicalType::Binary => match view.cell(row) {
                        Cell::Bytes(string) => 2 + string.len() as u32,
                        _ => 1,
                    },
                    PhysicalType::Int64 | PhysicalType::UInt64 | PhysicalType::Decimal128 => 5,
                    PhysicalType::Float64 | PhysicalType::Decimal256 => 9,
                };
            }
        }
        bytes
    }
}

pub(super) struct Assembler<'a> {
    columns: Vec<(ColumnId, &'a Column, ColumnView<'a>)>,
    whole: [Option<ColumnView<'a>>; 2],
}

impl Assembler<'_> {
    /// Appends the value of the put or merge at `row`.
    #[inline]
    pub fn append(&self, row: usize, out: &mut Vec<u8>) {
        for column in self.whole.iter().flatten() {
            if let Cell::Bytes(value) = column.cell(row) {
                return out.extend_from_slice(value);
            }
        }
        let mut writer = RowWriter::new(out);
        for (id, column, view) in &self.columns {
            if column.has(row) {
                writer.push(*id, view.cell(row));
            }
        }
    }
}

impl Cached for Column {
    fn heap_bytes(&self) -> usize {
        self.values.get_buffer_memory_size() + self.absent.as_ref().map_or(0, |bits| bits.len() / 8)
    }
}

impl Cached for Cells {
    fn heap_bytes(&self) -> usize {
        self.columns.iter().map(|(_, column)| column.heap_bytes()).sum()
    }
}

/// Fills `cells` from `value`, and says whether writing them gives `value` again.
#[inline]
fn parse_exactly<'a>(
    value: &'a [u8],
    cells: &mut Vec<(ColumnId, Cell<'a>)>,
    scratch: &mut Vec<u8>,
) -> bool {
    let Ok(row) = Row::new(value) else { return false };
    cells.clear();
    scratch.clear();
    let mut writer = RowWriter::new(scratch);
    for (id, cell) in row.cells() {
        if id >= ColumnKey::OPERANDS.id || cells.last().is_some_and(|(last, _)| *last >= id) {
            return false;
        }
        writer.push(id, cell);
        cells.push((id, cell));
    }
    scratch == value
}

struct Shredder<'a> {
    /// Ascending.
    columns: Vec<GrowingColumn>,
    kinds: &'a [Kind],
}

struct GrowingColumn {
    key: ColumnKey,
    values: ColumnBuilder,
    len: usize,
    absent: Option<BooleanBufferBuilder>,
}

impl Shredder<'_> {
    #[inline]
    fn push(&mut self, row: usize, cells: &[(ColumnId, Cell)]) {
        let mut place = 0;
        for &(id, cell) in cells {
            let key = ColumnKey { id, physical: cell.physical() };
            while self.columns.get(place).is_some_and(|column| column.key < key) {
                place += 1;
            }
            if self.columns.get(place).is_none_or(|column| column.key != key) {
                self.columns.insert(place, GrowingColumn::new(key, self.kinds.len()));
            }
            self.columns[place].push(row, cell, self.kinds);
            place += 1;
        }
    }

    fn finish(self) -> Result<Cells> {
        let finish = |mut column: GrowingColumn| {
            column.pad_to(self.kinds.len(), self.kinds);
            let absent = column.absent.map(|mut absent| absent.finish());
            Ok((column.key, Arc::new(Column { values: column.values.finish()?, absent })))
        };
        Ok(Cells { columns: self.columns.into_iter().map(finish).collect::<Result<_>>()? })
    }
}

impl GrowingColumn {
    fn new(key: ColumnKey, rows: usize) -> Self {
        Self { key, values: ColumnBuilder::new(key.physical, rows), len: 0, absent: None }
    }

    #[inline(always)]
    fn push(&mut self, row: usize, cell: Cell, kinds: &[Kind]) {
        if self.len < row {
            self.pad_to(row, kinds);
        }
        self.values.push_cell(cell);
        self.len = row + 1;
    }

    /// Accounts for the rows before `row` that had no cell for this column.
    fn pad_to(&mut self, row: usize, kinds: &[Kind]) {
        for skipped in self.len..row {
            self.values.push_null();
            if kinds[skipped] == Kind::Put {
                let absent = self.absent.get_or_insert_with(|| {
                    let mut absent = BooleanBufferBuilder::new(kinds.len());
                    absent.append_n(kinds.len(), false);
                    absent
                });
                absent.set_bit(skipped, true);
            }
        }
    }
}
