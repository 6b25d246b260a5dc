//! A row of a unique-mode table can grow past what one write may hold. A backup has such a row as
//! operands that make it again.

use bytes::Bytes;
use copra_compute::codec::operand::{self, Change};
use copra_compute::codec::row::Row;
use copra_compute::{Cell, ErrorCode, Result, SqlError, TypeKind, json};
use copra_kv_client::MAX_VALUE_BYTES;

use crate::catalog::Table;

const PIECE_BYTES: usize = 2 << 20;

/// Oldest first. The cells of dropped columns are left out.
pub(super) fn operands_of(table: &Table, row: &[u8]) -> Result<Vec<Bytes>> {
    let mut operands = Vec::new();
    let mut cells = Row::new(row)?.cells();
    for (id, cell) in cells.by_ref() {
        let Some(column) = table.columns.iter().find(|column| column.id == id) else { continue };
        let mut push = |change: Change| {
            let mut encoded = Vec::new();
            operand::encode(&mut encoded, [(id, change)]);
            operands.push(Bytes::from(encoded));
        };
        match cell {
            Cell::Bytes(document) if column.data_type.kind == TypeKind::Json => {
                for piece in json::pieces(document, PIECE_BYTES) {
                    push(Change::Concat { json: &piece, original: None });
                }
            }
            cell => push(Change::Set(cell)),
        }
    }
    cells.finish()?;
    if operands.iter().any(|operand| operand.len() > MAX_VALUE_BYTES) {
        let (database, name) = (&table.database, &table.name);
        let message = format!("A row of '{database}.{name}' has a value too large to restore");
        return Err(SqlError::new(ErrorCode::TooBigRowSize, message));
    }
    Ok(operands)
}
