//! Rows of the text and binary protocols.

use bytes::BufMut;
use copra_compute::temporal::Clock;
use copra_compute::{Cell, Collation, DataType, DateTime, TimeZone, TypeKind};

use super::packet::{put_lenenc_bytes, put_lenenc_with};
use super::reply::sent_collation;
use crate::protocol::Cells;
use crate::session::{ResultColumn, Session};

pub const NULL: u8 = 0xFB;
/// A binary row's bitmap of NULLs starts with two unused bits.
const BITMAP_OFFSET: usize = 2;

#[derive(Clone, Copy)]
pub enum Format {
    Text,
    /// For prepared statements.
    Binary,
}

pub struct RowEncoder<'a> {
    format: Format,
    columns: &'a [ResultColumn],
    zone: TimeZone,
    /// For each column, latin1 if its text is sent in that. The other character sets are UTF-8.
    recoded: Vec<Option<Collation>>,
}

impl<'a> RowEncoder<'a> {
    pub fn new(format: Format, columns: &'a [ResultColumn], session: &Session) -> Self {
        let recoded = |ResultColumn { data_type, .. }: &ResultColumn| {
            let results = session.results_collation();
            let is_json = data_type.kind == TypeKind::Json;
            let sent = if is_json { results? } else { sent_collation(data_type, results) };
            (sent.charset() == "latin1").then_some(sent)
        };
        let recoded = columns.iter().map(recoded).collect();
        Self { format, columns, zone: session.time_zone().clone(), recoded }
    }

    fn put_recoded(&self, out: &mut Vec<u8>, cell: Cell, ty: &DataType, to: Collation) {
        let mut text = Vec::new();
        cell.write_text(ty, &self.zone, &mut text);
        put_lenenc_bytes(out, &to.encode(&text));
    }

    pub fn put_row(&self, out: &mut Vec<u8>, cells: &Cells, row: usize) {
        let types = self.columns.iter().map(|column| &column.data_type).enumerate();
        match self.format {
            Format::Text => {
                for (column, ty) in types {
                    match (cells.get(row, column, ty), self.recoded[column]) {
                        (cell, Some(to)) if !cell.is_null() => self.put_recoded(out, cell, ty, to),
                        (cell, _) => put_text(out, cell, ty, &self.zone),
                    }
                }
            }
            Format::Binary => {
                out.push(0);
                let bitmap = out.len();
                out.put_bytes(0, (self.columns.len() + BITMAP_OFFSET).div_ceil(8));
                for (column, ty) in types {
                    let bit = column + BITMAP_OFFSET;
                    match (cells.get(row, column, ty), self.recoded[column]) {
                        (Cell::Null(_), _) => out[bitmap + bit / 8] |= 1 << (bit % 8),
                        (cell, Some(to)) => self.put_recoded(out, cell, ty, to),
                        (cell, None) => put_binary(out, cell, ty, &self.zone),
                    }
                }
            }
        }
    }
}

#[inline]
fn put_text(out: &mut Vec<u8>, cell: Cell, ty: &DataType, zone: &TimeZone) {
    match cell {
        Cell::Null(_) => out.push(NULL),
        Cell::Bytes(bytes) => put_lenenc_bytes(out, bytes),
        _ => put_lenenc_with(out, |out| cell.write_text(ty, zone, out)),
    }
}

/// The client reads a value by its declared type alone, so the widths here must match it exactly.
fn put_binary(out: &mut Vec<u8>, cell: Cell, ty: &DataType, zone: &TimeZone) {
    let integer_bytes = match ty.kind {
        TypeKind::TinyInt => Some(1),
        TypeKind::SmallInt | TypeKind::Year => Some(2),
        TypeKind::MediumInt | TypeKind::Int => Some(4),
        TypeKind::BigInt => Some(8),
        _ => None,
    };
    match (cell, integer_bytes, ty.kind) {
        (Cell::Int(int), Some(width), _) => out.extend_from_slice(&int.to_le_bytes()[..width]),
        (Cell::UInt(int), Some(width), _) => out.extend_from_slice(&int.to_le_bytes()[..width]),
        (Cell::Double(double), _, TypeKind::Float) => out.put_f32_le(double as f32),
        (Cell::Double(double), _, TypeKind::Double) => out.put_f64_le(double),
        (Cell::Int(packed), _, TypeKind::Date | TypeKind::DateTime) => {
            put_date_time(out, DateTime::unpack(packed, ty.kind));
        }
        (Cell::Int(packed), _, TypeKind::Timestamp) => {
            put_date_time(out, zone.to_local(DateTime::unpack(packed, ty.kind)));
        }
        (Cell::Int(micros), _, TypeKind::Time) => put_time(out, micros),
        _ => put_text(out, cell, ty, zone),
    }
}

/// Trailing groups of fields are left out when they are zero.
fn put_date_time(out: &mut Vec<u8>, value: DateTime) {
    let length = match value {
        _ if value.micros != 0 => 11,
        _ if value.time_of_day() != 0 => 7,
        _ if !value.is_zero_date() => 4,
        _ => 0,
    };
    let mut fields =
        [0, 0, value.month, value.day, value.hour, value.minute, value.second, 0, 0, 0, 0];
    fields[..2].copy_from_slice(&value.year.to_le_bytes());
    fields[7..].copy_from_slice(&value.micros.to_le_bytes());
    put_lenenc_bytes(out, &fields[..length]);
}

fn put_time(out: &mut Vec<u8>, micros: i64) {
    if micros == 0 {
        return out.push(0);
    }
    let clock = Clock::of(micros);
    put_lenenc_with(out, |out| {
        out.push(u8::from(micros < 0));
        out.put_u32_le((clock.hours / 24) as u32);
        out.extend_from_slice(&[(clock.hours % 24) as u8, clock.minute, clock.second]);
        if clock.micros != 0 {
            out.put_u32_le(clock.micros);
        }
    });
}
