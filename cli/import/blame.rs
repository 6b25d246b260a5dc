//! Finds the line that the server's error is about, by reading the file again.

use anyhow::Result;
use copra_compute::ErrorCode;
use copra_proto::sql;
use indicatif::ProgressBar;
use regex::Regex;

use super::args::ImportArgs;
use super::table::Table;
use super::{Source, open, upload};
use crate::shell::{Connection, quote_name};

/// The errors that name no row.
const CONSTRAINTS: [ErrorCode; 4] = [
    ErrorCode::DupEntry,
    ErrorCode::CheckConstraintViolated,
    ErrorCode::NoReferencedRow,
    ErrorCode::RowIsReferenced,
];
const TRIAL_BYTES: usize = 1 << 20;

pub struct Search<'a> {
    pub table: &'a Table,
    pub args: &'a ImportArgs,
    pub progress: &'a ProgressBar,
}

impl Search<'_> {
    /// Such as `line 7`, or `line 7 and line 90` for a key that the file has twice.
    pub async fn find_place(
        &self,
        error: &sql::Error,
        connection: &mut Connection,
    ) -> Result<Option<String>> {
        if !self.args.reading.file.is_file() {
            return Ok(None);
        }
        if let Some(found) = Regex::new(" at row ([0-9]+)$")?.captures(&error.message) {
            let (mut source, mut row) = (self.open()?, Vec::new());
            for _ in 0..found[1].parse::<u64>()? {
                row.clear();
                source.write_row(&mut row)?;
            }
            return Ok(Some(source.place()));
        }
        if !CONSTRAINTS.iter().any(|code| u32::from(code.number()) == error.code) {
            return Ok(None);
        }
        if let Some(places) = self.repeated_key(error, connection).await? {
            return Ok(Some(places));
        }
        // Nothing ever commits this transaction.
        connection.run("begin").await?;
        let place = self.first_refused(error, connection).await;
        connection.run("rollback").await?;
        place
    }

    fn open(&self) -> Result<Box<dyn Source>> {
        self.progress.reset();
        open(self.table, &self.args.reading, self.progress.clone())
    }

    /// The two rows that spell a duplicate key as the error does.
    async fn repeated_key(
        &self,
        error: &sql::Error,
        connection: &mut Connection,
    ) -> Result<Option<String>> {
        let duplicate = Regex::new(r"(?s)^Duplicate entry '(.*)' for key '(.*)'$")?;
        let Some(found) = duplicate.captures(&error.message) else { return Ok(None) };
        let mut source = self.open()?;
        let sql = format!("show index from {}", quote_name(&self.args.table));
        let indexes = connection.query(&sql, &[]).await?;
        let key = indexes.iter().filter_map(|part| match &part[..] {
            [table, _, index, _, column, ..] if found[2] == format!("{table}.{index}") => {
                Some(column)
            }
            _ => None,
        });
        let field_of =
            |name: &String| source.columns().iter().position(|(_, column)| column.name == *name);
        let Some(key) = key.map(field_of).collect::<Option<Vec<usize>>>() else { return Ok(None) };
        let (mut row, mut places) = (Vec::new(), Vec::new());
        // A later fault in the file ends the search as the end does.
        while places.len() < 2 && matches!(source.write_row(&mut row), Ok(true)) {
            let fields: Vec<&[u8]> = row.split(|&byte| byte == b'\t').collect();
            let parts: Vec<&[u8]> = key.iter().map(|&field| fields[field]).collect();
            if parts.join(&b'-') == found[1].as_bytes() {
                places.push(source.place());
            }
            row.clear();
        }
        Ok((places.len() == 2).then(|| places.join(" and ")))
    }

    /// Loads the file a block at a time, and halves the block that is refused.
    async fn first_refused(
        &self,
        error: &sql::Error,
        connection: &mut Connection,
    ) -> Result<Option<String>> {
        let mut source = self.open()?;
        let statement = upload::statement(&*source, self.args);
        let mut has_more = true;
        while has_more {
            // Each row's place, and where it ends in `lines`.
            let (mut lines, mut rows) = (Vec::new(), Vec::new());
            while has_more && lines.len() < TRIAL_BYTES {
                has_more = matches!(upload::write_line(&mut *source, &mut lines), Ok(true));
                rows.extend(has_more.then(|| (source.place(), lines.len())));
            }
            let (mut rest, mut start, mut count) = (&rows[..], 0, rows.len());
            while !rest.is_empty() {
                let (tried, after) = rest.split_at(count.min(rest.len()));
                let (place, end) = &tried[tried.len() - 1];
                match upload::lines(connection, &statement, &lines[start..*end]).await {
                    Ok(()) => (rest, start) = (after, *end),
                    Err(other) if !other.is::<sql::Error>() => return Err(other),
                    Err(_) if tried.len() > 1 => count = tried.len() / 2,
                    Err(found) => {
                        let found = found.downcast_ref::<sql::Error>();
                        let is_same = found.is_some_and(|found| found.message == error.message);
                        return Ok(is_same.then(|| place.clone()));
                    }
                }
            }
        }
        Ok(None)
    }
}
