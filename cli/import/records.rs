//! The `csv` crate's records, with two things that it leaves out.
//!
//! It reads any quoting without complaint, so that one stray quote can swallow many rows, and its
//! line numbers lag after blank lines. Both are mended by looking at each record's own bytes.

use std::io::{self, Read};

use anyhow::{Result, anyhow, ensure};
use copra_sql_node::session::MAX_ALLOWED_PACKET;
use csv::{ByteRecord, ReaderBuilder};

/// More than any table has.
const MAX_FIELDS: usize = 16_384;

pub struct Records<R> {
    reader: csv::Reader<Recorder<R>>,
    has_quotes: bool,
    pub record: ByteRecord,
    /// Where `record` starts, from 1.
    pub line: u64,
    /// Whether its quotes are as RFC 4180 has them.
    pub is_well_quoted: bool,
    pub starts_with_quote: bool,
    line_ends: u64,
    last_byte: u8,
}

/// Keeps what has been read since the last record.
struct Recorder<R> {
    inner: R,
    bytes: Vec<u8>,
    used: usize,
}

impl<R: Read> Read for Recorder<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.bytes.drain(..std::mem::take(&mut self.used));
        if self.bytes.len() > MAX_ALLOWED_PACKET {
            let most = MAX_ALLOWED_PACKET >> 20;
            return Err(io::Error::other(format!(
                "the row is over {most} MiB; is a quote left open?"
            )));
        }
        let length = self.inner.read(buffer)?;
        self.bytes.extend_from_slice(&buffer[..length]);
        Ok(length)
    }
}

impl<R: Read> Records<R> {
    pub fn new(inner: R, delimiter: u8, has_quotes: bool) -> Self {
        let reader = ReaderBuilder::new()
            .delimiter(delimiter)
            .quoting(has_quotes)
            .has_headers(false)
            .flexible(true)
            .buffer_capacity(64 << 10)
            .from_reader(Recorder { inner, bytes: Vec::new(), used: 0 });
        let record = ByteRecord::new();
        Self {
            reader,
            has_quotes,
            record,
            line: 0,
            is_well_quoted: true,
            starts_with_quote: false,
            line_ends: 0,
            last_byte: 0,
        }
    }

    /// False at the end.
    pub fn advance(&mut self) -> Result<bool> {
        let start = self.reader.position().byte();
        self.line = self.line_ends + 1;
        if !self.reader.read_byte_record(&mut self.record).map_err(|error| anyhow!("{error}"))? {
            return Ok(false);
        }
        let length = (self.reader.position().byte() - start) as usize;
        let recorder = self.reader.get_mut();
        let raw = &recorder.bytes[recorder.used..][..length];
        recorder.used += length;

        let blank = raw.iter().take_while(|byte| matches!(byte, b'\r' | b'\n')).count();
        for (at, &byte) in raw.iter().enumerate() {
            if at == blank {
                self.line = self.line_ends + 1;
            }
            self.line_ends += u64::from(byte == b'\r' || byte == b'\n' && self.last_byte != b'\r');
            self.last_byte = byte;
        }
        ensure!(self.record.len() <= MAX_FIELDS, "the row has more than {MAX_FIELDS} fields");
        self.starts_with_quote = self.has_quotes && raw.get(blank) == Some(&b'"');
        self.is_well_quoted = !self.has_quotes || is_well_quoted(&raw[blank..], &self.record);
        Ok(true)
    }
}

/// Whether quoting the fields again gives the bytes that they were read from.
fn is_well_quoted(mut raw: &[u8], record: &ByteRecord) -> bool {
    for field in record {
        let mut length = field.len();
        if raw.first() == Some(&b'"') {
            let doubled = field
                .iter()
                .flat_map(|byte| std::iter::repeat_n(byte, 1 + usize::from(*byte == b'"')));
            length = doubled.clone().count() + 2;
            if !raw.get(1..length).is_some_and(|rest| rest.iter().eq(doubled.chain(b"\""))) {
                return false;
            }
        }
        raw = raw.get(length + 1..).unwrap_or_default();
    }
    true
}
