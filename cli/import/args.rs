//! The flags of `copra import`. The comments here are the text of `--help`.

use std::path::PathBuf;

use clap::{Args, ValueEnum};
use encoding_rs::Encoding;

use crate::client::ClientArgs;

#[derive(Args)]
pub struct ImportArgs {
    #[command(flatten)]
    pub client: ClientArgs,
    /// The table's database [default: test]
    #[arg(short = 'D', long, env = "COPRA_DATABASE", value_name = "NAME")]
    pub database: Option<String>,
    /// The table to load, which must exist
    #[arg(short, long, value_name = "NAME")]
    pub table: String,
    /// Replace rows that have the same key, instead of failing
    #[arg(long)]
    pub replace: bool,
    #[command(flatten)]
    pub reading: Reading,
}

#[derive(Args, Clone, Default)]
pub struct Reading {
    /// A CSV, TSV or Parquet file that names its columns
    pub file: PathBuf,
    /// Leave out the file's columns that the table lacks, instead of failing
    #[arg(long)]
    pub skip_unknown_columns: bool,
    /// The encoding of a file without a byte-order mark, such as windows-1252 [default: utf-8]
    #[arg(long, value_name = "NAME", value_parser = encoding)]
    pub encoding: Option<&'static Encoding>,
    /// One character, or `tab` [default: whichever of , tab ; | divides the header]
    #[arg(long, value_name = "CHAR", value_parser = delimiter)]
    pub delimiter: Option<u8>,
    /// Read " as an ordinary character
    #[arg(long)]
    pub no_quotes: bool,
    /// The header's line [default: the one that names the most columns]
    #[arg(long, value_name = "N")]
    pub header_line: Option<u64>,
    /// How NULL is spelled; an empty field is then empty text [default: an empty field or \N]
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    pub null: Vec<String>,
    /// The decimal mark. The other mark, or a space, may then group thousands
    #[arg(long, value_enum, value_name = "MARK")]
    pub decimal: Option<DecimalMark>,
    /// How dates are written, unless the year comes first: '%d/%m/%Y'. May be repeated
    #[arg(long, value_name = "FORMAT")]
    pub date_format: Vec<String>,
    /// Round digits that a column has no room for, instead of failing
    #[arg(long)]
    pub round: bool,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum DecimalMark {
    Point,
    Comma,
}

fn encoding(name: &str) -> Result<&'static Encoding, &'static str> {
    Encoding::for_label_no_replacement(name.as_bytes())
        .ok_or("expected a name such as utf-8, utf-16le, windows-1252, gbk or shift_jis")
}

fn delimiter(text: &str) -> Result<u8, &'static str> {
    match text.as_bytes() {
        b"tab" | b"\\t" => Ok(b'\t'),
        [byte] if !b"\"\r\n".contains(byte) => Ok(*byte),
        _ => Err("expected one ASCII character, or `tab`"),
    }
}
