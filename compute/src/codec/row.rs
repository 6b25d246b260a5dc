//! Rows that describe themselves, so that storage can turn them into columns with no schema.
//!
//! ```text
//! row  = header cell*             cells ascend by column id
//! cell = varint(id << 4 | null << 3 | physical type) payload
//! ```
//!
//! A column with no cell is *absent*, which differs from NULL: it was added after the row was written. The header is
//! the format version.

use arrow_array::{Array, ArrayRef};
use arrow_buffer::i256;
use serde::{Deserialize, Serialize};

pub use crate::Cell;
use crate::{ColumnBuilder, ColumnView, DataType, PhysicalType, Result, SqlError, Value};

/// A column's identity within its table, which no schema change alters or reuses.
pub type ColumnId = u32;

const FORMAT_VERSION: u8 = 1;
const NULL_BIT: u64 = 8;

/// A column to read, and what stands for it in rows where it is absent.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ColumnSpec {
    pub id: ColumnId,
    pub ty: DataType,
    pub default: Value,
}

/// An encoded row.
#[derive(Clone, Copy, Debug)]
pub struct Row<'a> {
    cells: &'a [u8],
}

impl<'a> Row<'a> {
    #[inline]
    pub fn new(bytes: &'a [u8]) -> Result<Self> {
        match bytes.split_first() {
            Some((&FORMAT_VERSION, cells)) => Ok(Self { cells }),
            _ => Err(malformed()),
        }
    }

    #[inline]
    pub fn cells(&self) -> Cells<'a> {
        Cells { rest: self.cells }
    }

    /// `None` when the column is absent.
    pub fn get(&self, id: ColumnId) -> Option<Cell<'a>> {
        self.cells()
            .find(|(found, _)| *found >= id)
            .filter(|(found, _)| *found == id)
            .map(|(_, cell)| cell)
    }
}

/// A row's cells, by ascending id. Iteration stops at a malformed cell, which [`Cells::finish`] then reports.
#[derive(Clone, Debug)]
pub struct Cells<'a> {
    rest: &'a [u8],
}

impl Cells<'_> {
    /// Checks that the rest of the row is well formed.
    #[inline]
    pub fn finish(mut self) -> Result<()> {
        while self.next().is_some() {}
        if self.rest.is_empty() { Ok(()) } else { Err(malformed()) }
    }
}

impl<'a> Iterator for Cells<'a> {
    type Item = (ColumnId, Cell<'a>);

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        let mut rest = self.rest;
        let cell = read_cell(&mut rest)?;
        self.rest = rest;
        Some(cell)
    }
}

#[inline(always)]
pub(super) fn read_cell<'a>(rest: &mut &'a [u8]) -> Option<(ColumnId, Cell<'a>)> {
    let tag = read_varint(rest)?;
    let physical = *PhysicalType::ALL.get((tag & 7) as usize)?;
    let cell = match physical {
        _ if tag & NULL_BIT != 0 => Cell::Null(physical),
        PhysicalType::Int64 => {
            let zigzag = read_varint(rest)?;
            Cell::Int((zigzag >> 1) as i64 ^ -((zigzag & 1) as i64))
        }
        PhysicalType::UInt64 => Cell::UInt(read_varint(rest)?),
        PhysicalType::Float64 => {
            Cell::Double(f64::from_le_bytes(rest.split_off(..8)?.try_into().ok()?))
        }
        PhysicalType::Decimal128 => Cell::Decimal128(i128::from_le_bytes(read_signed(rest)?)),
        PhysicalType::Decimal256 => Cell::Decimal256(i256::from_le_bytes(read_signed(rest)?)),
        PhysicalType::Binary => Cell::Bytes(read_bytes(rest)?),
    };
    Some(((tag >> 4) as ColumnId, cell))
}

/// Appends one row to a buffer.
pub struct RowWriter<'a> {
    out: &'a mut Vec<u8>,
    last_id: Option<ColumnId>,
}

impl<'a> RowWriter<'a> {
    #[inline]
    pub fn new(out: &'a mut Vec<u8>) -> Self {
        out.push(FORMAT_VERSION);
        Self { out, last_id: None }
    }

    /// Ids must ascend.
    #[inline]
    pub fn push(&mut self, id: ColumnId, cell: Cell<'_>) {
        assert!(self.last_id < Some(id), "column {id} was written after {:?}", self.last_id);
        self.last_id = Some(id);
        write_cell(self.out, id, cell);
    }
}

#[inline(always)]
pub(super) fn write_cell(out: &mut Vec<u8>, id: ColumnId, cell: Cell<'_>) {
    let null_bit = if cell.is_null() { NULL_BIT } else { 0 };
    write_varint(out, u64::from(id) << 4 | null_bit | cell.physical() as u64);
    match cell {
        Cell::Null(_) => {}
        Cell::Int(int) => write_varint(out, ((int << 1) ^ (int >> 63)) as u64),
        Cell::UInt(int) => write_varint(out, int),
        Cell::Double(double) => out.extend_from_slice(&double.to_le_bytes()),
        Cell::Decimal128(unscaled) => write_signed(out, &unscaled.to_le_bytes()),
        Cell::Decimal256(unscaled) => write_signed(out, &unscaled.to_le_bytes()),
        Cell::Bytes(bytes) => write_bytes(out, bytes),
    }
}

/// Appends a row of these columns, given in any order.
pub fn encode<'a>(
    out: &mut Vec<u8>,
    columns: impl IntoIterator<Item = (ColumnId, &'a DataType, &'a Value)>,
) {
    let mut columns: smallvec::SmallVec<[_; 16]> = columns.into_iter().collect();
    columns.sort_unstable_by_key(|(id, ..)| *id);
    columns.dedup_by_key(|(id, ..)| *id);
    let mut writer = RowWriter::new(out);
    for (id, ty, value) in columns {
        writer.push(id, value.cell(ty.physical()));
    }
}

/// The values of the chosen columns, in the order asked for.
pub fn decode(bytes: &[u8], columns: &[ColumnSpec]) -> Result<Vec<Value>> {
    let row = Row::new(bytes)?;
    let mut cells = row.cells();
    let (mut current, mut previous_id) = (cells.next(), 0);
    let mut values = Vec::with_capacity(columns.len());
    for column in columns {
        if column.id < previous_id {
            cells = row.cells();
            current = cells.next();
        }
        previous_id = column.id;
        while current.is_some_and(|(id, _)| id < column.id) {
            current = cells.next();
        }
        values.push(match current {
            Some((id, cell)) if id == column.id => cell.to_value(&column.ty),
            _ => column.default.clone(),
        });
    }
    if current.is_none() {
        cells.finish()?;
    }
    Ok(values)
}

/// Appends a copy of a row with some cells replaced or added. `changes` ascend by id.
pub fn replace(bytes: &[u8], changes: &[(ColumnId, Cell<'_>)], out: &mut Vec<u8>) -> Result<()> {
    let mut cells = Row::new(bytes)?.cells();
    out.reserve(bytes.len() + 8);
    let mut writer = RowWriter::new(out);
    for (changed_id, cell) in changes {
        // Cells before the changed one are copied as they are, and its old cell is skipped.
        let start = cells.rest;
        let mut kept = 0;
        let mut ahead = cells.clone();
        while let Some((id, _)) = ahead.next().filter(|(id, _)| id <= changed_id) {
            cells = ahead.clone();
            if id < *changed_id {
                kept = start.len() - cells.rest.len();
            }
        }
        writer.out.extend_from_slice(&start[..kept]);
        writer.push(*changed_id, *cell);
    }
    writer.out.extend_from_slice(cells.rest);
    Ok(())
}

/// Gathers chosen columns of encoded rows into arrays.
pub struct RowsToColumns {
    /// Ascending by id.
    columns: Vec<GatheredColumn>,
}

struct GatheredColumn {
    id: ColumnId,
    position: usize,
    default: Value,
    builder: ColumnBuilder,
}

impl RowsToColumns {
    pub fn new(columns: &[ColumnSpec], capacity: usize) -> Self {
        let gather = |(position, spec): (usize, &ColumnSpec)| GatheredColumn {
            id: spec.id,
            position,
            default: spec.default.clone(),
            builder: ColumnBuilder::new(spec.ty.physical(), capacity),
        };
        let mut columns: Vec<_> = columns.iter().enumerate().map(gather).collect();
        columns.sort_by_key(|column| column.id);
        Self { columns }
    }

    #[inline]
    pub fn push(&mut self, bytes: &[u8]) -> Result<()> {
        let mut cells = Row::new(bytes)?.cells();
        let mut current = cells.next();
        for column in &mut self.columns {
            while current.is_some_and(|(id, _)| id < column.id) {
                current = cells.next();
            }
            match current {
                Some((id, cell)) if id == column.id => column.builder.push_cell(cell),
                _ => column.builder.push(&column.default),
            }
        }
        if current.is_none() { cells.finish() } else { Ok(()) }
    }

    /// Takes the arrays, in the order that the columns were asked for. More rows may be pushed afterwards.
    pub fn finish(&mut self) -> Result<Vec<ArrayRef>> {
        let mut columns: Vec<_> = self.columns.iter_mut().collect();
        columns.sort_by_key(|column| column.position);
        columns.into_iter().map(|column| column.builder.finish()).collect()
    }
}

/// Encodes rows of arrays.
pub struct ColumnsToRows<'a> {
    columns: Vec<(ColumnId, ColumnView<'a>)>,
}

impl<'a> ColumnsToRows<'a> {
    /// The columns may come in any order.
    pub fn new(columns: impl IntoIterator<Item = (ColumnId, &'a dyn Array)>) -> Self {
        let mut columns: Vec<_> =
            columns.into_iter().map(|(id, array)| (id, ColumnView::new(array))).collect();
        columns.sort_by_key(|(id, _)| *id);
        columns.dedup_by_key(|(id, _)| *id);
        Self { columns }
    }

    #[inline]
    pub fn encode(&self, row: usize, out: &mut Vec<u8>) {
        let mut writer = RowWriter::new(out);
        for (id, column) in &self.columns {
            writer.push(*id, column.cell(row));
        }
    }
}

#[cold]
pub(super) fn malformed() -> SqlError {
    SqlError::internal("a stored row is malformed, or of a newer format")
}

#[inline]
fn write_varint(out: &mut Vec<u8>, mut value: u64) {
    while value >= 0x80 {
        out.push(value as u8 | 0x80);
        value >>= 7;
    }
    out.push(value as u8);
}

#[inline]
pub(crate) fn read_varint(input: &mut &[u8]) -> Option<u64> {
    let (mut value, mut shift) = (0, 0);
    while shift < 64 {
        let byte = *input.split_off_first()?;
        value |= u64::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Some(value);
        }
        shift += 7;
    }
    None
}

#[inline]
pub(super) fn write_bytes(out: &mut Vec<u8>, bytes: &[u8]) {
    write_varint(out, bytes.len() as u64);
    out.extend_from_slice(bytes);
}

#[inline]
pub(super) fn read_bytes<'a>(input: &mut &'a [u8]) -> Option<&'a [u8]> {
    let length = read_varint(input)?;
    input.split_off(..length as usize)
}

/// The byte that extends a little-endian two's complement integer without changing it.
#[inline]
fn sign_extension(bytes: &[u8]) -> u8 {
    bytes.last().map_or(0, |top| (*top as i8 >> 7) as u8)
}

/// Writes a little-endian integer without the top bytes that only extend its sign.
#[inline]
fn write_signed(out: &mut Vec<u8>, mut bytes: &[u8]) {
    while let Some((top, lower)) = bytes.split_last()
        && *top == sign_extension(lower)
    {
        bytes = lower;
    }
    write_bytes(out, bytes);
}

#[inline]
fn read_signed<const N: usize>(input: &mut &[u8]) -> Option<[u8; N]> {
    let bytes = read_bytes(input)?;
    let mut extended = [sign_extension(bytes); N];
    extended.get_mut(..bytes.len())?.copy_from_slice(bytes);
    Some(extended)
}
