//! OK, EOF, error and column definition packets.

use bytes::BufMut;
use copra_compute::{Collation, DataType, SqlError};

use super::handshake::Capabilities;
use super::packet::{put_lenenc_bytes, put_lenenc_int};
use crate::catalog::KeyRole;
use crate::session::{ResultColumn, Status, Summary};

const OK: u8 = 0x00;
const EOF: u8 = 0xFE;
const ERROR: u8 = 0xFF;
/// C clients copy a message into a buffer of 512 bytes.
const MAX_MESSAGE_BYTES: usize = 511;

const IN_TRANSACTION: u16 = 0x0001;
pub const AUTOCOMMIT: u16 = 0x0002;
const MORE_RESULTS: u16 = 0x0008;
const CURSOR_EXISTS: u16 = 0x0040;
const LAST_ROW_SENT: u16 = 0x0080;
const NO_BACKSLASH_ESCAPES: u16 = 0x0200;

const PRIMARY_KEY: u16 = 0x0002;
const UNIQUE_KEY: u16 = 0x0004;
const MULTIPLE_KEY: u16 = 0x0008;
const AUTO_INCREMENT: u16 = 0x0200;
const PART_OF_KEY: u16 = 0x4000;

/// The session's state, as every OK and EOF packet reports it.
#[derive(Clone, Copy)]
pub struct Trailer {
    flags: u16,
    warnings: u16,
}

impl Trailer {
    pub fn new(status: Status, more_results: bool) -> Trailer {
        let flag = |flag, set| if set { flag } else { 0 };
        let flags = flag(IN_TRANSACTION, status.in_transaction)
            | flag(AUTOCOMMIT, status.autocommit)
            | flag(MORE_RESULTS, more_results)
            | flag(NO_BACKSLASH_ESCAPES, status.no_backslash_escapes);
        Trailer { flags, warnings: status.warnings }
    }

    pub fn with_cursor(self, is_open: bool) -> Trailer {
        Trailer { flags: self.flags | if is_open { CURSOR_EXISTS } else { LAST_ROW_SENT }, ..self }
    }

    /// For a command that is not a statement, and so has no warnings of its own.
    pub fn quiet(status: Status) -> Trailer {
        Trailer { warnings: 0, ..Trailer::new(status, false) }
    }
}

pub fn put_ok(out: &mut Vec<u8>, summary: &Summary, trailer: Trailer) {
    out.push(OK);
    put_lenenc_int(out, summary.affected_rows);
    put_lenenc_int(out, summary.last_insert_id);
    out.put_u16_le(trailer.flags);
    out.put_u16_le(trailer.warnings);
    if !summary.info.is_empty() {
        put_lenenc_bytes(out, summary.info.as_bytes());
    }
}

/// Ends a list of columns or rows.
pub fn put_eof(out: &mut Vec<u8>, client: Capabilities, trailer: Trailer) {
    if client.has(Capabilities::DEPRECATE_EOF) {
        out.extend_from_slice(&[EOF, 0, 0]);
        out.put_u16_le(trailer.flags);
        out.put_u16_le(trailer.warnings);
    } else {
        out.push(EOF);
        out.put_u16_le(trailer.warnings);
        out.put_u16_le(trailer.flags);
    }
}

pub fn put_error(out: &mut Vec<u8>, error: &SqlError, results: Option<Collation>) {
    out.push(ERROR);
    out.put_u16_le(error.number());
    out.push(b'#');
    out.extend_from_slice(error.sql_state().as_bytes());
    let fits = |&end: &usize| error.message.is_char_boundary(end);
    let end = (0..=MAX_MESSAGE_BYTES).rev().find(fits).unwrap_or(0);
    let charset = results.unwrap_or(Collation::DEFAULT);
    out.extend_from_slice(&charset.encode(&error.message.as_bytes()[..end]));
}

/// An error in place of the greeting has no SQL state: the client has not agreed to one yet.
pub fn put_refusal(out: &mut Vec<u8>, error: &SqlError) {
    out.push(ERROR);
    out.put_u16_le(error.number());
    out.extend_from_slice(error.message.as_bytes());
}

pub fn put_prepared(out: &mut Vec<u8>, id: u32, columns: u16, parameters: u16) {
    out.push(OK);
    out.put_u32_le(id);
    out.put_u16_le(columns);
    out.put_u16_le(parameters);
    // A filler, and the number of warnings.
    out.put_bytes(0, 3);
}

/// `results` is the collation that the client wants text in, if it has asked for one.
pub fn sent_collation(ty: &DataType, results: Option<Collation>) -> Collation {
    match (ty.wire_collation(), results) {
        (own @ Collation::Binary, _) | (own, None | Some(Collation::Binary)) => own,
        (_, Some(wanted)) => wanted,
    }
}

pub fn put_column(out: &mut Vec<u8>, column: &ResultColumn, results: Option<Collation>) {
    let ResultColumn { database, table, original_table, name, original_name, .. } = column;
    for text in ["def", database, table, original_table, name, original_name] {
        put_lenenc_bytes(out, &results.unwrap_or(Collation::DEFAULT).encode(text.as_bytes()));
    }
    let ty = &column.data_type;
    let collation = sent_collation(ty, results);
    let length = ty.display_chars().saturating_mul(collation.max_char_bytes());
    let key_flags = match column.key {
        KeyRole::None => 0,
        KeyRole::Primary => PRIMARY_KEY | PART_OF_KEY,
        KeyRole::Unique => UNIQUE_KEY | PART_OF_KEY,
        KeyRole::Multiple => MULTIPLE_KEY | PART_OF_KEY,
    };
    // The length of the fields that follow.
    out.push(12);
    out.put_u16_le(collation.id());
    out.put_u32_le(length);
    out.push(ty.wire_type());
    out.put_u16_le(
        ty.wire_flags() | key_flags | if column.auto_increment { AUTO_INCREMENT } else { 0 },
    );
    out.push(ty.wire_scale());
    out.put_u16_le(0);
}
