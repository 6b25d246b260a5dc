//! Merge operands: what an insert into a unique-mode table does to its row, whatever that holds.
//!
//! ```text
//! operand = 81 varint(length) (rule cell)*       ascending by column id
//! ```
//!
//! An operand says where it ends, so several in a row are just their bytes joined. It also carries
//! all that folding needs, so a KV node folds with no schema, and alike at any later time.

use smallvec::SmallVec;

use super::row::{self, Cell, ColumnId, Row, RowWriter, malformed};
use crate::json::Concatenation;
use crate::{ErrorCode, Result, SqlError};

const HEADER: u8 = 0x81;

const SET: u8 = 0;
const IF_NEW: u8 = 1;
/// Stands for the column in a row that was written before the column was added.
const IF_ABSENT: u8 = 2;
const CONCAT: u8 = 3;

/// Arrow's offsets have 31 bits, and a row shares its array with others.
pub const MAX_FOLDED_BYTES: usize = 1 << 30;

/// What an operand does to one column.
#[derive(Clone, Copy, Debug)]
pub enum Change<'a> {
    /// Replaces the stored value.
    Set(Cell<'a>),
    /// Keeps the stored value, and gives a new key this one: an omitted column's default, or a
    /// NULL under `keep_on_null`.
    IfNew(Cell<'a>),
    /// Joins a JSON document to the stored one as [`crate::json::concat`] does, or replaces NULL.
    Concat {
        json: &'a [u8],
        /// The default that the column was added with, which rows from before then hold.
        original: Option<&'a [u8]>,
    },
}

/// Appends an operand that makes these changes, given in any order and one for each column.
pub fn encode<'a>(out: &mut Vec<u8>, changes: impl IntoIterator<Item = (ColumnId, Change<'a>)>) {
    let mut changes: SmallVec<[_; 16]> = changes.into_iter().collect();
    changes.sort_unstable_by_key(|(id, _)| *id);
    let mut body = Vec::with_capacity(changes.len() * 12);
    for (id, change) in changes {
        let mut push = |rule, cell| {
            body.push(rule);
            row::write_cell(&mut body, id, cell);
        };
        match change {
            Change::Set(cell) => push(SET, cell),
            Change::IfNew(cell) => push(IF_NEW, cell),
            Change::Concat { json, original } => {
                if let Some(original) = original {
                    push(IF_ABSENT, Cell::Bytes(original));
                }
                push(CONCAT, Cell::Bytes(json));
            }
        }
    }
    out.push(HEADER);
    row::write_bytes(out, &body);
}

/// Otherwise it is a row.
pub fn is_operand(value: &[u8]) -> bool {
    value.first() == Some(&HEADER)
}

enum Slot<'a> {
    Cell(Cell<'a>),
    Json(Concatenation<'a>),
}

/// Appends the row that `operands`, oldest first, make of `base`, which is `None` for a new key.
/// The time is linear in the bytes given.
pub fn fold(base: Option<&[u8]>, mut operands: &[u8], out: &mut Vec<u8>) -> Result<()> {
    let mut slots = SmallVec::<[(ColumnId, Slot); 16]>::new();
    if let Some(base) = base {
        let mut cells = Row::new(base)?.cells();
        slots.extend(cells.by_ref().map(|(id, cell)| (id, Slot::Cell(cell))));
        cells.finish()?;
    }
    let mut is_new = base.is_none();
    while let Some(header) = operands.split_off_first() {
        let body = row::read_bytes(&mut operands).filter(|_| *header == HEADER);
        body.and_then(|body| apply(body, is_new, &mut slots)).ok_or_else(malformed)?;
        is_new = false;
    }
    if !slots.is_sorted_by(|(a, _), (b, _)| a < b) {
        return Err(malformed());
    }

    let start = out.len();
    let mut writer = RowWriter::new(out);
    for (id, slot) in slots {
        match slot {
            Slot::Cell(cell) => writer.push(id, cell),
            Slot::Json(json) => writer.push(id, Cell::Bytes(&json.finish())),
        }
    }
    if out.len() - start > MAX_FOLDED_BYTES {
        out.truncate(start);
        let message = "A merged row has grown past 1 GiB.";
        return Err(SqlError::new(ErrorCode::TooBigRowSize, message));
    }
    Ok(())
}

/// `None` if the operand is malformed.
fn apply<'a>(
    mut body: &'a [u8],
    is_new: bool,
    slots: &mut SmallVec<[(ColumnId, Slot<'a>); 16]>,
) -> Option<()> {
    let mut place = 0;
    while let Some(&rule) = body.split_off_first() {
        let (id, cell) = row::read_cell(&mut body)?;
        while slots.get(place).is_some_and(|(known, _)| *known < id) {
            place += 1;
        }
        let slot = slots.get_mut(place).filter(|(known, _)| *known == id).map(|(_, slot)| slot);
        match (rule, slot, cell) {
            (IF_NEW, ..) if !is_new => {}
            (IF_ABSENT, slot, _) if is_new || slot.is_some() => {}
            (CONCAT, Some(Slot::Json(stored)), Cell::Bytes(json)) => stored.push(json),
            (CONCAT, Some(slot), Cell::Bytes(json)) => {
                *slot = match *slot {
                    Slot::Cell(Cell::Bytes(stored)) => Slot::Json(Concatenation::of(stored, json)),
                    _ => Slot::Cell(cell),
                };
            }
            (SET..=CONCAT, Some(slot), _) => *slot = Slot::Cell(cell),
            (SET..=CONCAT, None, _) => slots.insert(place, (id, Slot::Cell(cell))),
            _ => return None,
        }
    }
    Some(())
}
