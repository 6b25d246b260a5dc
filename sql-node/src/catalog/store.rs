//! How the catalog is laid out in the KV store.
//!
//! | Table id | Key after the keyspace       | Value                                  |
//! |----------|------------------------------|----------------------------------------|
//! | 1        | nothing                      | the [`Head`](super::Head)              |
//! | 2        | kind, then names or an id    | an [`Entry`](super::Entry)             |
//! | 3        | sequence number of a change  | the keys of the entries that it wrote  |
//! | 4        | table id and index id        | a [`Dropped`] keyspace                 |
//! | 5        | database and table name      | none: these keys are only ever locked  |
//! | 6        | table id and slot number     | none, likewise                         |
//! | 7        | id of a LOCK TABLES          | none, likewise                         |
//! | 8        | batch job id, then page      | see `batch::record`                    |
//!
//! A value is an ordinary row of two cells: the format number, and MessagePack with field names.

use bytes::Bytes;
use copra_compute::codec::key::keyspace;
use copra_compute::codec::row::{Row, RowWriter};
use copra_compute::{Cell, Result, SqlError};
use copra_proto::metadata::KeyRange;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::{ColumnId, EntryKey, IndexId, TableId};

const FORMAT: u64 = 1;
const FORMAT_COLUMN: ColumnId = 1;
const BODY_COLUMN: ColumnId = 2;

const HEAD: u32 = 1;
pub(crate) const ENTRIES: u32 = 2;
const CHANGES: u32 = 3;
const DROPPED: u32 = 4;
const NAME_LOCKS: u32 = 5;
const WRITER_SLOTS: u32 = 6;
const TABLE_LOCKS: u32 = 7;
pub(crate) const BATCH_JOBS: u32 = 8;

/// Keys that the catalog no longer refers to, and that the KV nodes have yet to be told to discard.
#[derive(Serialize, Deserialize)]
pub(super) struct Dropped {
    pub table: TableId,
    /// `None` for all of the table's keyspaces.
    pub index: Option<IndexId>,
}

impl Dropped {
    pub fn range(&self) -> KeyRange {
        match self.index {
            Some(index) => KeyRange::prefixed(&keyspace(self.table.0, index.0)),
            None => KeyRange::prefixed(&self.table.0.to_be_bytes()),
        }
    }
}

fn key(table: u32, parts: &[&[u8]]) -> Bytes {
    [&keyspace(table, 0)[..], &parts.concat()].concat().into()
}

pub(super) fn head_key() -> Bytes {
    key(HEAD, &[])
}

/// No name holds a zero byte, so one can end a database's.
pub(crate) fn entry_key(entry: &EntryKey) -> Bytes {
    match entry {
        EntryKey::Database(name) => key(ENTRIES, &[b"d", name.as_bytes()]),
        EntryKey::Relation { database, name } => {
            key(ENTRIES, &[b"r", database.as_bytes(), &[0], name.as_bytes()])
        }
        EntryKey::Statistics(table) => key(ENTRIES, &[b"s", &table.0.to_be_bytes()]),
        EntryKey::Account(name) => {
            key(ENTRIES, &[b"a", name.user.as_bytes(), &[0], name.host.as_bytes()])
        }
        EntryKey::Variable(name) => key(ENTRIES, &[b"v", name.as_bytes()]),
        EntryKey::TableLock(id) => key(ENTRIES, &[b"l", &id.to_be_bytes()]),
    }
}

pub(crate) fn all_entries() -> KeyRange {
    KeyRange::prefixed(&key(ENTRIES, &[]))
}

pub(super) fn change_key(sequence: u64) -> Bytes {
    key(CHANGES, &[&sequence.to_be_bytes()])
}

pub(super) fn all_dropped() -> KeyRange {
    KeyRange::prefixed(&key(DROPPED, &[]))
}

pub(super) fn dropped_key(dropped: &Dropped) -> Bytes {
    key(DROPPED, &[&keyspace(dropped.table.0, dropped.index.unwrap_or(IndexId::PRIMARY).0)])
}

/// The key whose lock gives the right to change the table of this name.
pub fn name_lock_key(database: &str, name: &str) -> Bytes {
    key(NAME_LOCKS, &[database.as_bytes(), &[0], name.as_bytes()])
}

/// A key whose lock says that some node's transactions have written the table.
pub fn writer_slot_key(table: TableId, slot: u8) -> Bytes {
    key(WRITER_SLOTS, &[&table.0.to_be_bytes(), &[slot]])
}

/// A key that is locked for as long as the session that holds a LOCK TABLES lives.
pub fn table_lock_key(id: u64) -> Bytes {
    key(TABLE_LOCKS, &[&id.to_be_bytes()])
}

/// The key that GET_LOCK locks. No table's name lock has it, as a database's name is never empty.
pub fn named_lock_key(name: &str) -> Bytes {
    name_lock_key("", name)
}

pub(crate) fn encode(body: &impl Serialize) -> Result<Bytes> {
    let body = rmp_serde::to_vec_named(body).map_err(SqlError::internal)?;
    let mut bytes = Vec::new();
    let mut row = RowWriter::new(&mut bytes);
    row.push(FORMAT_COLUMN, Cell::UInt(FORMAT));
    row.push(BODY_COLUMN, Cell::Bytes(&body));
    Ok(bytes.into())
}

pub(crate) fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    let row = Row::new(bytes)?;
    match (row.get(FORMAT_COLUMN), row.get(BODY_COLUMN)) {
        (Some(Cell::UInt(FORMAT)), Some(Cell::Bytes(body))) => {
            rmp_serde::from_slice(body).map_err(|error| {
                SqlError::internal(format!("a catalog entry cannot be read: {error}"))
            })
        }
        _ => Err(SqlError::internal(
            "the catalog is in a format that this version of Copra does not know",
        )),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::catalog::Head;

    fn stored(format: u64, body: &[u8]) -> Vec<u8> {
        let mut bytes = Vec::new();
        let mut row = RowWriter::new(&mut bytes);
        row.push(FORMAT_COLUMN, Cell::UInt(format));
        row.push(BODY_COLUMN, Cell::Bytes(body));
        bytes
    }

    #[test]
    fn fields_are_stored_by_name_and_a_later_versions_are_skipped() {
        let head = Head { sequence: 3, version: 9 };
        assert_eq!(encode(&head).unwrap(), stored(1, b"\x82\xa8sequence\x03\xa7version\x09"));
        assert_eq!(decode(&stored(1, b"\x83\xa3new\x01\xa7version\x09\xa8sequence\x03")), Ok(head));
    }

    #[test]
    fn another_format_is_refused() {
        assert!(decode::<Head>(&stored(2, b"\x82\xa8sequence\x03\xa7version\x09")).is_err());
    }
}
