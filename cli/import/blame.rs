//! Finds the lines that the server's error is about, by reading the file again.

use anyhow::Result;
use copra_proto::sql;
use indicatif::ProgressBar;
use regex::Regex;

use super::args::ImportArgs;
use super::open;
use super::table::Table;
use crate::shell::{Connection, quote_name};

/// Such as `line 7`, or `line 7 and line 90` for a key that the file has twice.
pub async fn find_place(
    error: &sql::Error,
    connection: &mut Connection,
    table: &Table,
    args: &ImportArgs,
) -> Result<Option<String>> {
    if !args.reading.file.is_file() {
        return Ok(None);
    }
    let mut source = open(table, &args.reading, ProgressBar::hidden())?;
    let mut row = Vec::new();
    let duplicate = Regex::new(r"(?s)^Duplicate entry '(.*)' for key '(.*)'$")?;
    let Some(found) = duplicate.captures(&error.message) else {
        let Some(found) = Regex::new(" at row ([0-9]+)$")?.captures(&error.message) else {
            return Ok(None);
        };
        for _ in 0..found[1].parse::<u64>()? {
            row.clear();
            source.write_row(&mut row)?;
        }
        return Ok(Some(source.place()));
    };

    let indexes =
        connection.query(&format!("show index from {}", quote_name(&args.table)), &[]).await?;
    let key = indexes.iter().filter_map(|part| match &part[..] {
        [table, _, index, _, column, ..] if found[2] == format!("{table}.{index}") => Some(column),
        _ => None,
    });
    let field_of =
        |name: &String| source.columns().iter().position(|(_, column)| column.name == *name);
    let Some(key) = key.map(field_of).collect::<Option<Vec<usize>>>() else { return Ok(None) };
    let (entry, mut places) = (found[1].to_lowercase(), Vec::new());
    // A later fault in the file ends the search as the end does.
    while places.len() < 2 && matches!(source.write_row(&mut row), Ok(true)) {
        let fields: Vec<&[u8]> = row.split(|&byte| byte == b'\t').collect();
        let parts: Vec<&[u8]> = key.iter().map(|&field| fields[field]).collect();
        if String::from_utf8_lossy(&parts.join(&b'-')).to_lowercase() == entry {
            places.push(source.place());
        }
        row.clear();
    }
    Ok(Some(places.join(" and ")).filter(|places| !places.is_empty()))
}
