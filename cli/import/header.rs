//! Finds a text file's header and delimiter, by looking for the table's column names.

use anyhow::{Result, bail, ensure};

use super::args::Reading;
use super::records::Records;
use super::table::Table;

const DELIMITERS: [u8; 4] = *b",\t;|";
/// How many rows may come before the header.
const MAX_TITLE_ROWS: usize = 100;

#[derive(Clone, Copy)]
pub struct Header {
    pub delimiter: u8,
    pub line: u64,
    columns_named: usize,
}

/// `start` is the beginning of the file, as UTF-8.
pub fn find(start: &[u8], table: &Table, options: &Reading) -> Result<Header> {
    ensure!(!start.trim_ascii().is_empty(), "the file is empty");
    let mut delimiters = DELIMITERS.to_vec();
    // A header of one column fits any delimiter, and then the first wins.
    if options.file.extension().is_some_and(|end| end.eq_ignore_ascii_case("tsv")) {
        delimiters.swap(0, 1);
    }
    if let Some(delimiter) = options.delimiter.or_else(|| declared_delimiter(start)) {
        delimiters = vec![delimiter];
    }

    let mut best = Header { delimiter: 0, line: 0, columns_named: 0 };
    for delimiter in delimiters {
        let mut records = Records::new(start, delimiter, !options.no_quotes);
        let rows = if options.header_line.is_some() { usize::MAX } else { MAX_TITLE_ROWS + 1 };
        for _ in 0..rows {
            if !matches!(records.advance(), Ok(true)) {
                break;
            }
            let named =
                records.record.iter().filter_map(|h| table.find(&String::from_utf8_lossy(h)));
            let columns_named = named.collect::<std::collections::HashSet<_>>().len();
            let is_allowed = options.header_line.is_none_or(|line| line == records.line);
            if is_allowed && columns_named > best.columns_named {
                best = Header { delimiter, line: records.line, columns_named };
            }
        }
    }
    if best.columns_named > 0 {
        return Ok(best);
    }

    let first = start.trim_ascii_start().split(|byte| b"\r\n".contains(byte)).next();
    let first = first.unwrap_or_default();
    ensure!(
        !first.contains(&0) && str::from_utf8(first).is_ok(),
        "line 1: the text is not UTF-8; name its encoding with --encoding, as in utf-16le or \
         windows-1252"
    );
    let (names, first) = (table.names(), format!("{:.100}", String::from_utf8_lossy(first)));
    match options.header_line {
        Some(line) => bail!("line {line}: it names none of the table's columns ({names})"),
        None => bail!(
            "line 1: found no header that names the table's columns ({names}); the file starts \
             with {first:?}. Add a header, or give --delimiter"
        ),
    }
}

/// Excel's `sep=;` line.
fn declared_delimiter(start: &[u8]) -> Option<u8> {
    match start.strip_prefix(b"\"").unwrap_or(start) {
        [b's' | b'S', b'e' | b'E', b'p' | b'P', b'=', delimiter, ..] => Some(*delimiter),
        _ => None,
    }
}
