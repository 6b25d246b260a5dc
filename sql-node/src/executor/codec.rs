//! How a table's rows and index entries are laid out as keys and values.
//!
//! ```text
//! row            table, 0,     primary key parts            ->  every column
//! unique entry   table, index, index parts                  ->  indexed and primary key columns
//! other entry    table, index, index parts, primary key     ->  the same
//! ```
//!
//! An entry of a unique index that has a NULL part takes the second form, because NULLs never
//! collide. A column of which only a prefix is indexed is left out of the entry's value.

use std::sync::Arc;

use arrow_array::ArrayRef;
use bytes::{Bytes, BytesMut};
use copra_compute::codec::key::{self, KeyPart};
use copra_compute::codec::row::{self, ColumnSpec};
use copra_compute::operators::batch;
use copra_compute::{Cell, DataType, ErrorCode, EvalContext, Result, SqlError, TypeKind, Value};

use crate::catalog::{Index, Table};

/// MySQL cuts the key in a duplicate-entry message to this many characters.
const SHOWN_KEY_CHARS: usize = 64;

/// Rows here are slices with a value for each of [`Table::columns`].
#[derive(Clone)]
pub struct TableCodec {
    table: Arc<Table>,
    specs: Vec<ColumnSpec>,
}

impl TableCodec {
    pub fn new(table: Arc<Table>) -> Self {
        Self { specs: table.columns.iter().map(|column| column.spec()).collect(), table }
    }

    pub fn table(&self) -> &Arc<Table> {
        &self.table
    }

    /// Reads a row, or the columns that an index entry has.
    pub fn decode(&self, value: &[u8]) -> Result<Vec<Value>> {
        row::decode(value, &self.specs)
    }

    pub fn row_key(&self, row: &[Value]) -> Bytes {
        self.key_in(&mut Arena::default(), &self.table.primary_key, row)
    }

    pub fn row_value(&self, row: &[Value]) -> Bytes {
        self.value_in(&mut Arena::default(), &self.table.primary_key, row)
    }

    /// The key and value of a row's entry in a secondary index.
    pub fn index_entry(&self, index: &Index, row: &[Value]) -> (Bytes, Bytes) {
        let mut arena = Arena::default();
        (self.key_in(&mut arena, index, row), self.value_in(&mut arena, index, row))
    }

    /// Whether another row could want the same key in `index`.
    pub(super) fn can_collide(&self, index: &Index, row: &[Value]) -> bool {
        self.is_primary(index)
            || index.unique && index.parts.iter().all(|part| !row[part.column].is_null())
    }

    fn is_primary(&self, index: &Index) -> bool {
        index.id == self.table.primary_key.id
    }

    /// A row's key in `index`, which may be the primary key.
    pub(super) fn key_in(&self, arena: &mut Arena, index: &Index, row: &[Value]) -> Bytes {
        let handle =
            if self.can_collide(index, row) { &[][..] } else { &self.table.primary_key.parts };
        arena.add(|out| {
            out.extend_from_slice(&self.table.keyspace(index.id));
            for part in index.parts.iter().chain(handle) {
                let ty = &self.specs[part.column].ty;
                let cell = prefix_of(row[part.column].cell(ty.physical()), ty, part.prefix);
                let part = KeyPart { nullable: ty.nullable, descending: part.descending };
                key::encode_cell(out, cell, ty, part);
            }
        })
    }

    pub(super) fn value_in(&self, arena: &mut Arena, index: &Index, row: &[Value]) -> Bytes {
        let cell = |column: usize| (self.specs[column].id, &self.specs[column].ty, &row[column]);
        let parts = index.parts.iter().chain(&self.table.primary_key.parts);
        arena.add(|out| match self.is_primary(index) {
            true => row::encode(out, (0..self.specs.len()).map(cell)),
            false => row::encode(
                out,
                parts.filter(|part| part.prefix.is_none()).map(|part| cell(part.column)),
            ),
        })
    }

    /// Error 1062 for a row whose key in `index` is taken.
    pub fn duplicate_error(&self, index: &Index, row: &[Value], context: &EvalContext) -> SqlError {
        let shown = |part: &crate::catalog::KeyPart| {
            let ty = &self.specs[part.column].ty;
            let mut text = Vec::new();
            let cell = prefix_of(row[part.column].cell(ty.physical()), ty, part.prefix);
            cell.write_text(ty, &context.time_zone, &mut text);
            if !ty.is_binary_string() && ty.kind != TypeKind::Bit {
                return String::from_utf8_lossy(&text).into_owned();
            }
            let escaped = |&byte: &u8| match byte {
                b' '..=b'~' => char::from(byte).to_string(),
                _ => format!("\\x{byte:02X}"),
            };
            text.iter().map(escaped).collect()
        };
        let key = index.parts.iter().map(shown).collect::<Vec<_>>().join("-");
        let key: String = key.chars().take(SHOWN_KEY_CHARS).collect();
        let message =
            format!("Duplicate entry '{key}' for key '{}.{}'", self.table.name, index.name);
        SqlError::new(ErrorCode::DupEntry, message)
    }
}

fn prefix_of<'a>(cell: Cell<'a>, ty: &DataType, chars: Option<u32>) -> Cell<'a> {
    match (cell, chars) {
        (Cell::Bytes(text), Some(chars)) => {
            Cell::Bytes(&text[..ty.collation.prefix_bytes(text, chars as usize)])
        }
        _ => cell,
    }
}

/// The row keys for columns that hold the primary key's parts. A row of NULLs, which an outer join
/// makes, has none.
pub(super) fn row_keys(table: &Table, parts: &[ArrayRef]) -> Vec<Option<Bytes>> {
    let (views, mut arena) = (batch::views(parts), Arena::default());
    let encode = |row: usize, out: &mut Vec<u8>| {
        out.extend_from_slice(&table.keyspace(table.primary_key.id));
        for (view, part) in views.iter().zip(&table.primary_key.parts) {
            let ty = &table.columns[part.column].data_type;
            let part = KeyPart { nullable: ty.nullable, descending: part.descending };
            key::encode_cell(out, view.cell(row), ty, part);
        }
    };
    let rows = 0..parts[0].len();
    rows.map(|row| (!views[0].is_null(row)).then(|| arena.add(|out| encode(row, out)))).collect()
}

/// What the keys of `index` start with, given values for its leading parts, which have no prefix.
pub(super) fn key_prefix<'a>(
    arena: &mut Arena,
    table: &Table,
    index: &Index,
    values: impl Iterator<Item = &'a Value>,
) -> Bytes {
    arena.add(|out| {
        out.extend_from_slice(&table.keyspace(index.id));
        for (part, value) in index.parts.iter().zip(values) {
            let ty = &table.columns[part.column].data_type;
            key::encode(
                out,
                value,
                ty,
                KeyPart { nullable: ty.nullable, descending: part.descending },
            );
        }
    })
}

/// The specs of these of a table's columns.
pub(super) fn specs(table: &Table, columns: &[usize]) -> Vec<ColumnSpec> {
    columns.iter().map(|&column| table.columns[column].spec()).collect()
}

/// Makes many small byte strings share a few allocations.
#[derive(Default)]
pub(super) struct Arena {
    scratch: Vec<u8>,
    block: BytesMut,
    used: usize,
}

impl Arena {
    const LARGEST_BLOCK_BYTES: usize = 64 << 10;

    pub fn add(&mut self, write: impl FnOnce(&mut Vec<u8>)) -> Bytes {
        self.scratch.clear();
        write(&mut self.scratch);
        let length = self.scratch.len();
        if self.block.capacity() < length {
            // Blocks grow with use, so that a statement of one row pins little.
            self.block =
                BytesMut::with_capacity(self.used.min(Self::LARGEST_BLOCK_BYTES).max(length));
        }
        self.used += length;
        self.block.extend_from_slice(&self.scratch);
        self.block.split().freeze()
    }
}
