//! `copra import`: reads a file as it was saved, and streams it to one strict LOAD DATA.
//!
//! The server commits only after the message that ends the file. That is sent only once every row
//! has been read, so a fault, a Ctrl-C or a crash before then loads nothing.

mod args;
mod blame;
mod columnar;
mod delimited;
mod header;
mod records;
mod table;
mod upload;
mod values;

use std::fs::File;
use std::io::{self, BufRead, BufReader, Write};
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use copra_compute::ErrorCode;
use copra_proto::sql;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

pub use self::args::ImportArgs;
use self::args::Reading;
use self::blame::Search;
use self::columnar::Columnar;
use self::delimited::Delimited;
use self::table::{Column, Table};
use crate::shell::{Connection, counted, harmless_lines};

/// Whatever the server's defaults are. An id of 0 stays 0.
const SETTINGS: &str = "set autocommit = 1, foreign_key_checks = 1, sql_mode = \
    'STRICT_ALL_TABLES,NO_ZERO_DATE,NO_ZERO_IN_DATE,NO_AUTO_VALUE_ON_ZERO'";

/// A file's rows.
trait Source: Send {
    /// The columns that a row has, each with its position in the file.
    fn columns(&self) -> &[(usize, Column)];
    /// Appends the next row, with a tab after each field. False at the end.
    fn write_row(&mut self, out: &mut Vec<u8>) -> Result<bool>;
    /// Where the latest row is, such as `line 7`.
    fn place(&self) -> String;
    /// What was left out.
    fn remarks(&self) -> Vec<String>;
}

pub async fn run(args: ImportArgs) -> Result<()> {
    let mut connection =
        Connection::open(args.client.connect().await?, args.database.clone()).await?;
    connection.run(SETTINGS).await?;
    let table = Table::describe(&mut connection, &args.table).await?;
    let style = ProgressStyle::with_template("{msg} [{wide_bar}] {percent}% {elapsed}")?;
    let progress = ProgressBar::no_length()
        .with_style(style.progress_chars("=> "))
        .with_finish(ProgressFinish::AndClear)
        .with_message("Loading");
    progress.enable_steady_tick(Duration::from_millis(200));

    let (started, mut was_all_sent) = (Instant::now(), false);
    let loaded = async {
        let source = open(&table, &args.reading, progress.clone())?;
        upload::whole_file(&mut connection, source, &args, &progress, &mut was_all_sent).await
    };
    let report = match loaded.await {
        Ok(report) => report,
        Err(mut error) => {
            let refusal = error.downcast_ref::<sql::Error>().cloned();
            let refusal =
                refusal.filter(|e| e.code != u32::from(ErrorCode::OutcomeUnknown.number()));
            let outcome = if refusal.is_some() || !was_all_sent {
                "nothing was loaded"
            } else {
                "check the table: it has all of the file or none"
            };
            if let Some(refusal) = refusal {
                progress.reset();
                progress.set_message("Failed; finding the line");
                let search = Search { table: &table, args: &args, progress: &progress };
                if let Ok(Some(place)) = search.find_place(&refusal, &mut connection).await {
                    error = error.context(place);
                }
            }
            progress.finish_and_clear();
            bail!("{}: {error:#} ({outcome})", args.reading.file.display());
        }
    };
    progress.finish_and_clear();
    let seconds = started.elapsed().as_secs_f64();
    let (rows, mut out) = (counted(report.rows, "row"), io::stdout());
    writeln!(out, "Loaded {rows} into {} in {seconds:.1} sec", args.table)?;
    let replaced = report.rows_affected.saturating_sub(report.rows);
    if replaced > 0 {
        writeln!(out, "Replaced {}", counted(replaced, "row"))?;
    }
    for line in &report.remarks {
        writeln!(out, "{}", harmless_lines(line))?;
    }
    Ok(())
}

fn open(table: &Table, options: &Reading, progress: ProgressBar) -> Result<Box<dyn Source>> {
    let mut file = BufReader::new(File::open(&options.file)?);
    let length = file.get_ref().metadata()?.len();
    match file.fill_buf()? {
        [b'P', b'A', b'R', b'1', 0..=0x1F, ..] => {
            Ok(Box::new(Columnar::open(file.into_inner(), table, options, progress)?))
        }
        [b'P', b'K', 3, 4, ..] | [0xD0, 0xCF, 0x11, 0xE0, ..] => {
            bail!("this is a workbook or a ZIP archive; save it as CSV, or unpack it")
        }
        [0x1F, 0x8B, ..] => bail!("the file is compressed; unpack it, or pipe it to /dev/stdin"),
        start => {
            let marked = encoding_rs::Encoding::for_bom(start).map(|(encoding, _)| encoding);
            let options = Reading { encoding: marked.or(options.encoding), ..options.clone() };
            progress.set_length(length);
            Ok(Box::new(Delimited::open(progress.wrap_read(file), table, &options)?))
        }
    }
}
