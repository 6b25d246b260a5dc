//! CSV and TSV.

use std::io::{Cursor, Read};

use anyhow::{Context, Result, anyhow, bail, ensure};
use csv::ByteRecord;
use encoding_rs_io::DecodeReaderBytesBuilder;

use super::args::Reading;
use super::records::Records;
use super::table::{Column, Table};
use super::values::Converter;
use super::{Source, header};
use crate::shell::counted;

/// How much of the file is searched for the header.
const START_BYTES: u64 = 1 << 20;

pub struct Delimited {
    records: Records<Box<dyn Read + Send>>,
    converter: Converter,
    header: ByteRecord,
    columns: Vec<(usize, Column)>,
    /// The header has a space after each delimiter, so the rows are taken to have one too.
    is_padded: bool,
    /// The first row's line and number of fields.
    first_row: Option<(u64, usize)>,
    repeated_headers: u64,
    remarks: Vec<String>,
}

impl Delimited {
    pub fn open(
        file: impl Read + Send + 'static,
        table: &Table,
        options: &Reading,
    ) -> Result<Self> {
        let mut text = DecodeReaderBytesBuilder::new()
            .encoding(options.encoding.filter(|&encoding| encoding != encoding_rs::UTF_8))
            .bom_override(true)
            .utf8_passthru(true)
            .strip_bom(true)
            .build(file);
        let mut start = Vec::new();
        text.by_ref().take(START_BYTES).read_to_end(&mut start)?;
        let found = header::find(&start, table, options)?;
        let text: Box<dyn Read + Send> = Box::new(Cursor::new(start).chain(text));
        let mut records = Records::new(text, found.delimiter, !options.no_quotes);

        let filled = |record: &ByteRecord| record.iter().filter(|field| !is_blank(field)).count();
        let mut titles = Vec::new();
        while records.advance()? && records.line < found.line {
            titles.push((records.line, filled(&records.record)));
        }
        let (header, line) = (records.record.clone(), found.line);
        let headings = fields(&header, options).collect::<Result<Vec<_>>>();
        let matched = headings
            .and_then(|headings| table.match_headings(&headings, options.skip_unknown_columns))
            .with_context(|| format!("line {line}"))?;
        let is_like_data = |title: &&(u64, usize)| title.1 >= filled(&header).max(2);
        if let (Some((above, _)), None) = (titles.iter().find(is_like_data), options.header_line) {
            bail!(
                "line {above}: this looks like data, but the header is on line {line}; to skip \
                 all that is above the header, give --header-line {line}"
            );
        }

        let mut remarks = matched.remarks;
        if titles.iter().any(|title| title.1 > 0) {
            remarks.push(format!("Skipped {} above the header", counted(line - 1, "line")));
        }
        let is_padded = header.len() > 1 && header.iter().skip(1).all(|h| h.starts_with(b" "));
        Ok(Self {
            records,
            converter: Converter {
                options: options.clone(),
                has_semicolons: found.delimiter == b';',
            },
            header,
            columns: matched.columns,
            is_padded,
            first_row: None,
            repeated_headers: 0,
            remarks,
        })
    }

    /// Moves to the next record that holds data.
    fn advance(&mut self) -> Result<bool> {
        while self.records.advance()? {
            let record = &self.records.record;
            ensure!(
                self.records.is_well_quoted,
                "a quoted field is not closed, or has text after its closing quote; double the \
                 quotes inside it, or give --no-quotes if the file quotes nothing"
            );
            let unmarked =
                record.iter().map(|f| f.strip_prefix("\u{FEFF}".as_bytes()).unwrap_or(f));
            // `""` is how a writer keeps a lone empty field from being a blank line, and with
            // `--null` it is text. Otherwise it may be a spreadsheet's blank row, all quoted.
            let is_spelled_out = self.records.starts_with_quote
                && (self.header.len() == 1 || !self.converter.options.null.is_empty());
            if record.len() > 1 && unmarked.eq(&self.header) {
                self.repeated_headers += 1;
            } else if is_spelled_out || !record.iter().all(is_blank) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Only blank fields at the end may be extra or missing, and then in every row alike: in a
    /// single row they are the sign of a delimiter that should have been quoted.
    fn check_shape(&mut self) -> Result<()> {
        let (record, header) = (&self.records.record, &self.header);
        let named = header.len() - header.iter().rev().take_while(|h| is_blank(h)).count();
        let (has, wanted) = (counted(record.len() as u64, "field"), header.len());
        let is_too_long = record.iter().skip(wanted).any(|field| !is_blank(field));
        ensure!(record.len() >= named, "the row has {has}, but the header has {named}");
        ensure!(
            !is_too_long,
            "the row has {has}, but the header has {wanted}; does a value need quotes?"
        );
        let (line, width) = *self.first_row.get_or_insert((self.records.line, record.len()));
        ensure!(record.len() == width, "the row has {has}, but line {line} has {width}");
        let is_unnamed = |(heading, field)| is_blank(heading) && !is_blank(field);
        match header.iter().zip(record).position(is_unnamed) {
            Some(position) if !self.converter.options.skip_unknown_columns => bail!(
                "field {} has a value but no name in the header; name it, or give \
                 --skip-unknown-columns",
                position + 1
            ),
            _ => Ok(()),
        }
    }
}

impl Source for Delimited {
    fn columns(&self) -> &[(usize, Column)] {
        &self.columns
    }

    fn write_row(&mut self, out: &mut Vec<u8>) -> Result<bool> {
        if !self.advance()? {
            return Ok(false);
        }
        self.check_shape()?;
        for (position, column) in &self.columns {
            let mut text = text(&self.records.record[*position], &self.converter.options)?;
            if self.is_padded {
                text = text.trim_matches(' ');
                ensure!(
                    !text.starts_with('"'),
                    "a space before a quote makes it ordinary text; remove it"
                );
            }
            self.converter.write_spelled(text, column, out)?;
            out.push(b'\t');
        }
        Ok(true)
    }

    fn place(&self) -> String {
        format!("line {}", self.records.line)
    }

    fn remarks(&self) -> Vec<String> {
        let repeats = format!("Skipped {}", counted(self.repeated_headers, "repeated header"));
        self.remarks.iter().cloned().chain((self.repeated_headers > 0).then_some(repeats)).collect()
    }
}

/// Old programs end a file with Ctrl-Z.
fn is_blank(field: &[u8]) -> bool {
    matches!(field.trim_ascii(), b"" | b"\x1A")
}

fn fields<'a>(
    record: &'a ByteRecord,
    options: &'a Reading,
) -> impl Iterator<Item = Result<&'a str>> {
    record.iter().map(|field| text(field, options))
}

fn text<'a>(field: &'a [u8], options: &Reading) -> Result<&'a str> {
    let text = str::from_utf8(field).map_err(|_| {
        anyhow!("the text is not UTF-8; name its encoding with --encoding, as in windows-1252")
    })?;
    // The decoder puts this character for bytes that it cannot read.
    match options.encoding.filter(|&encoding| encoding != encoding_rs::UTF_8) {
        Some(encoding) if text.contains('\u{FFFD}') => {
            bail!("the text is not {}, or has lost a character (U+FFFD)", encoding.name())
        }
        _ => Ok(text),
    }
}
