//! Parquet.

use std::fs::File;

use anyhow::{Context, Result, ensure};
use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, RecordBatch};
use arrow_cast::display::{ArrayFormatter, FormatOptions};
use arrow_cast::{CastOptions, cast_with_options};
use arrow_schema::DataType;
use indicatif::ProgressBar;
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{ParquetRecordBatchReader, ParquetRecordBatchReaderBuilder};
use parquet::basic::LogicalType;

use super::Source;
use super::args::{DecimalMark, Reading};
use super::table::{Column, Kind, Table};
use super::values::{Converter, write_null};

pub struct Columnar {
    batches: ParquetRecordBatchReader,
    columns: Vec<(usize, Column)>,
    /// For each column, whether its bytes are to be spelled as UUIDs.
    holds_uuids: Vec<bool>,
    /// For text, which the user's options describe, and for the values that Arrow has spelled.
    text_converter: Converter,
    typed_converter: Converter,
    /// The current batch as text or bytes, and whether each column was text in the file.
    arrays: Vec<(ArrayRef, bool)>,
    batch_rows: std::ops::Range<usize>,
    row_number: u64,
    remarks: Vec<String>,
    progress: ProgressBar,
}

impl Columnar {
    pub fn open(
        file: File,
        table: &Table,
        options: &Reading,
        progress: ProgressBar,
    ) -> Result<Self> {
        let builder = ParquetRecordBatchReaderBuilder::try_new(file)
            .context("the Parquet file is damaged or cut short")?;
        let fields = builder.schema().fields().clone();
        let headings: Vec<&str> = fields.iter().map(|field| field.name().as_str()).collect();
        let matched = table.match_headings(&headings, options.skip_unknown_columns)?;
        for field in matched.columns.iter().map(|(position, _)| &fields[*position]) {
            let name = field.name();
            ensure!(
                !field.data_type().is_nested(),
                "column {name} is nested; save it as JSON text"
            );
        }
        let stored = builder.parquet_schema().root_schema().get_fields();
        let holds_uuids = matched.columns.iter().map(|(position, column)| {
            let logical = stored[*position].get_basic_info().logical_type_ref();
            matches!(logical, Some(LogicalType::Uuid)) && column.kind != Kind::Binary
        });
        let holds_uuids = holds_uuids.collect();
        progress.set_length(builder.metadata().file_metadata().num_rows().unsigned_abs());
        let positions = matched.columns.iter().map(|(position, _)| *position);
        let wanted = ProjectionMask::roots(builder.parquet_schema(), positions);
        let typed = Reading {
            decimal: Some(DecimalMark::Point),
            round: options.round,
            ..Reading::default()
        };
        Ok(Self {
            batches: builder.with_projection(wanted).build()?,
            columns: matched.columns,
            holds_uuids,
            text_converter: Converter { options: options.clone(), has_semicolons: false },
            typed_converter: Converter { options: typed, has_semicolons: false },
            arrays: Vec::new(),
            batch_rows: 0..0,
            row_number: 0,
            remarks: matched.remarks,
            progress,
        })
    }

    fn start_batch(&mut self, batch: &RecordBatch) -> Result<()> {
        let arrays = batch.columns().iter().zip(&self.columns).map(|(array, (_, column))| {
            spelled(array)
                .with_context(|| format!("column {}, in this row or soon after", column.name))
        });
        self.arrays = arrays.collect::<Result<_>>()?;
        self.batch_rows = 0..batch.num_rows();
        self.progress.inc(batch.num_rows() as u64);
        Ok(())
    }
}

impl Source for Columnar {
    fn columns(&self) -> &[(usize, Column)] {
        &self.columns
    }

    fn write_row(&mut self, out: &mut Vec<u8>) -> Result<bool> {
        self.row_number += 1;
        let row = loop {
            if let Some(row) = self.batch_rows.next() {
                break row;
            }
            let Some(batch) = self.batches.next() else { return Ok(false) };
            self.start_batch(&batch?)?;
        };
        let columns = self.columns.iter().zip(&self.holds_uuids);
        for ((array, was_text), ((_, column), &is_uuid)) in self.arrays.iter().zip(columns) {
            let converter = if *was_text { &self.text_converter } else { &self.typed_converter };
            match array.as_binary_opt::<i64>() {
                _ if array.is_null(row) => write_null(column, out)?,
                Some(bytes) if is_uuid => out.extend_from_slice(uuid(bytes.value(row)).as_bytes()),
                Some(bytes) => converter.write_bytes(bytes.value(row), column, out)?,
                None => converter.write_text(array.as_string::<i64>().value(row), column, out)?,
            }
            out.push(b'\t');
        }
        Ok(true)
    }

    fn place(&self) -> String {
        format!("row {}", self.row_number)
    }

    fn remarks(&self) -> Vec<String> {
        self.remarks.clone()
    }
}

fn uuid(bytes: &[u8]) -> String {
    let groups = [0..4, 4..6, 6..8, 8..10, 10..16];
    groups.map(|group| hex::encode(bytes.get(group).unwrap_or_default())).join("-")
}

/// As `LargeUtf8` or `LargeBinary`, and whether it was text already.
fn spelled(array: &ArrayRef) -> Result<(ArrayRef, bool)> {
    use DataType::*;
    let options = CastOptions { safe: false, ..CastOptions::default() };
    let cast = |to: &DataType| cast_with_options(array, to, &options);
    let typed = match array.data_type() {
        Dictionary(_, values) => return spelled(&cast(values)?),
        Null | Utf8 | LargeUtf8 | Utf8View => return Ok((cast(&LargeUtf8)?, true)),
        Binary | LargeBinary | BinaryView | FixedSizeBinary(_) => {
            return Ok((cast(&LargeBinary)?, true));
        }
        // The same instants, in a zone that Arrow can spell without a database of zones.
        Timestamp(unit, Some(_)) => cast(&Timestamp(*unit, Some("+00:00".into())))?,
        _ => array.clone(),
    };
    let format = FormatOptions::new().with_display_error(false);
    let formatter = ArrayFormatter::try_new(&typed, &format)?;
    let texts = (0..typed.len())
        .map(|row| typed.is_valid(row).then(|| formatter.value(row).try_to_string()).transpose());
    let texts: arrow_array::LargeStringArray = texts.collect::<Result<_, _>>()?;
    Ok((std::sync::Arc::new(texts), false))
}
