//! Writes a statement's answer as it arrives, in the chosen format.

use std::collections::HashSet;
use std::io::{self, IsTerminal, Write};
use std::time::Duration;

use clap::{Args, ValueEnum};
use copra_proto::sql::value::Kind;
use copra_proto::sql::{Column, Row, Summary, Value};

use super::table::{Heading, Table, harmless, harmless_lines};

/// A longer result is drawn as several tables, so that memory stays bounded.
const TABLE_BYTES: usize = 16 << 20;
/// What a spreadsheet takes for the start of a formula.
const FORMULA_STARTS: [char; 6] = ['=', '+', '-', '@', '\t', '\r'];

#[derive(Clone, Copy, Debug, Default, PartialEq, ValueEnum)]
pub enum Format {
    #[default]
    Table,
    Vertical,
    Csv,
    Json,
}

#[derive(Args, Clone, Default)]
pub struct Style {
    /// How results are written
    #[arg(long, value_enum, default_value_t)]
    pub format: Format,
    /// Show each statement's time [default: on a terminal]
    #[arg(long)]
    pub timing: bool,
    /// How CSV spells NULL [default: an empty field]
    #[arg(long, value_name = "TEXT")]
    pub null: Option<String>,
    /// Write CSV text exactly, with no ' before what a spreadsheet would run as a formula
    #[arg(long)]
    pub verbatim: bool,
}

/// Writes one statement's answer to standard output.
pub struct Printer {
    style: Style,
    out: io::BufWriter<io::Stdout>,
    is_terminal: bool,
    /// `None` for a statement without a result.
    table: Option<Table>,
    table_bytes: usize,
    json_keys: Vec<String>,
    rows: u64,
}

impl Printer {
    pub fn new(style: Style) -> Self {
        Self {
            style,
            out: io::BufWriter::with_capacity(64 << 10, io::stdout()),
            is_terminal: io::stdout().is_terminal(),
            table: None,
            table_bytes: 0,
            json_keys: Vec::new(),
            rows: 0,
        }
    }

    pub fn columns(&mut self, columns: &[Column]) -> io::Result<()> {
        self.table = Some(Table { headings: columns.iter().map(heading).collect(), rows: vec![] });
        match self.style.format {
            Format::Table | Format::Vertical => Ok(()),
            Format::Csv => {
                let names: Vec<_> = columns.iter().map(|c| self.csv_text(&c.name)).collect();
                self.write_data(&(names.join(",") + "\n"))
            }
            Format::Json => {
                self.json_keys = json_keys(columns);
                self.write_data("[")
            }
        }
    }

    pub fn row(&mut self, row: &Row) -> io::Result<()> {
        self.rows += 1;
        let Some(table) = &mut self.table else { return Ok(()) };
        match self.style.format {
            Format::Vertical => table.write_vertical(&mut self.out, self.rows, &texts(row)),
            Format::Table => {
                if self.table_bytes >= TABLE_BYTES {
                    table.write(&mut self.out)?;
                    table.rows.clear();
                    self.table_bytes = 0;
                }
                let cells = texts(row);
                let bytes = cells.iter().map(|cell| size_of::<String>() + cell.len());
                self.table_bytes += bytes.sum::<usize>();
                table.rows.push(cells);
                Ok(())
            }
            Format::Csv => {
                let fields: Vec<_> = row.values.iter().map(|value| self.csv_field(value)).collect();
                let line = fields.join(",");
                // Readers skip an empty line.
                self.write_data(if line.is_empty() { "\"\"" } else { &line })?;
                self.write_data("\n")
            }
            Format::Json => {
                let member = |(key, value)| format!("{key}:{}", json_value(value));
                let members: Vec<_> = self.json_keys.iter().zip(&row.values).map(member).collect();
                let separator = if self.rows == 1 { "" } else { "," };
                self.write_data(&format!("{separator}\n{{{}}}", members.join(",")))
            }
        }
    }

    /// With CSV and JSON standard output holds only data, and the remarks go to standard error.
    pub fn finish(mut self, summary: &Summary, elapsed: Duration) -> io::Result<()> {
        let mut remarks = match &self.table {
            Some(_) => format!("{} in set", counted(summary.rows_returned, "row")),
            None => format!("Query OK, {} affected", counted(summary.rows_affected, "row")),
        };
        if summary.warning_count > 0 {
            remarks += &format!(", {}", counted(summary.warning_count.into(), "warning"));
        }
        if self.style.timing {
            remarks += &format!(" ({:.3} sec)", elapsed.as_secs_f64());
        }
        if !summary.info.is_empty() {
            remarks += &format!("\n{}", harmless(&summary.info));
        }
        remarks += if self.style.timing { "\n\n" } else { "\n" };

        match (self.style.format, &self.table) {
            (Format::Table, Some(table)) => table.write(&mut self.out)?,
            (Format::Json, Some(_)) => self.out.write_all(b"\n]\n")?,
            _ => {}
        }
        if matches!(self.style.format, Format::Table | Format::Vertical) {
            self.out.write_all(remarks.as_bytes())?;
        } else if self.style.timing || summary.warning_count > 0 {
            self.out.flush()?;
            io::stderr().write_all(remarks.as_bytes())?;
        }
        self.out.flush()
    }

    fn write_data(&mut self, text: &str) -> io::Result<()> {
        if self.is_terminal {
            self.out.write_all(harmless_lines(text).as_bytes())
        } else {
            self.out.write_all(text.as_bytes())
        }
    }

    fn csv_field(&self, value: &Value) -> String {
        match &value.kind {
            None | Some(Kind::NullValue(_)) => self.style.null.clone().unwrap_or_default(),
            Some(Kind::StringValue(text) | Kind::JsonValue(text)) => self.csv_text(text),
            Some(Kind::BytesValue(bytes)) => format!("0x{}", hex::encode_upper(bytes)),
            Some(_) => value.to_string(),
        }
    }

    /// Also quotes what a spreadsheet of another locale would split at.
    fn csv_text(&self, text: &str) -> String {
        let is_formula = text.trim_start_matches([' ', '\n']).starts_with(FORMULA_STARTS);
        let guard = if is_formula && !self.style.verbatim { "'" } else { "" };
        if text.trim_ascii().is_empty() || text.contains([',', ';', '\t', '"', '\r', '\n']) {
            format!("\"{guard}{}\"", text.replace('"', "\"\""))
        } else {
            format!("{guard}{text}")
        }
    }
}

pub fn texts(row: &Row) -> Vec<String> {
    row.values.iter().map(Value::to_string).collect()
}

pub fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

fn heading(column: &Column) -> Heading {
    let base_type = column.r#type.split(['(', ' ']).next().unwrap_or_default();
    let numeric = base_type.ends_with("int") || matches!(base_type, "decimal" | "double" | "float");
    Heading { name: column.name.clone(), numeric }
}

/// A name that repeats gets its column's number, since most readers keep one value for a key.
fn json_keys(columns: &[Column]) -> Vec<String> {
    let mut taken = HashSet::new();
    let key = |(column, number): (&Column, usize)| {
        let mut name = column.name.clone();
        while !taken.insert(name.clone()) {
            name = format!("{name}_{number}");
        }
        json_string(&name)
    };
    columns.iter().zip(1..).map(key).collect()
}

fn json_value(value: &Value) -> String {
    match &value.kind {
        None | Some(Kind::NullValue(_)) => "null".into(),
        Some(Kind::BytesValue(bytes)) => format!("\"0x{}\"", hex::encode_upper(bytes)),
        Some(
            Kind::IntValue(_)
            | Kind::UintValue(_)
            | Kind::DoubleValue(_)
            | Kind::DecimalValue(_)
            | Kind::JsonValue(_),
        ) => value.to_string(),
        Some(_) => json_string(&value.to_string()),
    }
}

fn json_string(text: &str) -> String {
    serde_json::Value::from(text).to_string()
}
