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
mod values;

use std::fs::File;
use std::io::{self, BufRead, BufReader, Write};
use std::time::{Duration, Instant};

use anyhow::{Context, Error, Result, anyhow, bail};
use copra_compute::ErrorCode;
use copra_proto::sql::execute_response::Part;
use copra_proto::sql::{self, Summary};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use tokio::sync::mpsc;

pub use self::args::ImportArgs;
use self::args::Reading;
use self::columnar::Columnar;
use self::delimited::Delimited;
use self::table::{Column, Table};
use crate::shell::{Connection, FILE_PART_BYTES, counted, harmless_lines, quote_name};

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
        load(&mut connection, source, &args, &progress, &mut was_all_sent).await
    };
    let loaded = loaded.await;
    progress.finish_and_clear();
    let (summary, remarks) = match loaded {
        Ok(loaded) => loaded,
        Err(mut error) => {
            let refusal = error.downcast_ref::<sql::Error>().cloned();
            let is_refused = refusal.as_ref().is_some_and(|refusal| {
                refusal.code != u32::from(ErrorCode::OutcomeUnknown.number())
            });
            if let Some(refusal) = refusal
                && let Ok(Some(place)) =
                    blame::find_place(&refusal, &mut connection, &table, &args).await
            {
                error = error.context(place);
            }
            let outcome = if is_refused || !was_all_sent {
                "Nothing was loaded."
            } else {
                "Either all of the file was loaded or none of it: check the table."
            };
            bail!("{}: {error:#}\n{outcome}", args.reading.file.display());
        }
    };
    let seconds = started.elapsed().as_secs_f64();
    let (rows, mut out) = (counted(remarks.rows, "row"), io::stdout());
    writeln!(out, "Loaded {rows} into {} in {seconds:.1} sec", args.table)?;
    let replaced = summary.rows_affected.saturating_sub(remarks.rows);
    if replaced > 0 {
        writeln!(out, "Replaced {}", counted(replaced, "row"))?;
    }
    for line in &remarks.lines {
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
        _ => {
            progress.set_length(length);
            Ok(Box::new(Delimited::open(progress.wrap_read(file), table, options)?))
        }
    }
}

/// What is known of a file that has been read to its end.
struct Report {
    rows: u64,
    lines: Vec<String>,
}

async fn load(
    connection: &mut Connection,
    source: Box<dyn Source>,
    args: &ImportArgs,
    progress: &ProgressBar,
    was_all_sent: &mut bool,
) -> Result<(Summary, Report)> {
    let columns: Vec<_> =
        source.columns().iter().map(|(_, column)| quote_name(&column.name)).collect();
    let (table, columns) = (quote_name(&args.table), columns.join(", "));
    let on_duplicate = if args.replace { "replace" } else { "strict" };
    // Binary values pass through as they are. The blank first line keeps a first value that looks
    // like a byte-order mark from being taken for one.
    let statement = format!(
        "load data local infile 'import' {on_duplicate} into table {table} \
         character set utf8mb4 ignore 1 lines ({columns})"
    );
    let follow_ups = connection.follow_ups();
    connection.start(statement.into()).await;
    if answer(connection).await?.is_some() {
        bail!("the server did not ask for the file");
    }

    let (parts, mut outgoing) = mpsc::channel(2);
    let reading = tokio::task::spawn_blocking(move || read_all(source, &parts));
    let upload = async {
        while let Some(part) = outgoing.recv().await {
            follow_ups.send_part(part).await;
        }
        let report = reading.await.map_err(|_| anyhow!("the file is damaged"))??;
        progress.set_message("Committing");
        *was_all_sent = true;
        follow_ups.end_file().await;
        Ok::<_, Error>(report)
    };
    let (summary, report) = tokio::try_join!(answer(connection), upload)?;
    Ok((summary.context("the server asked for the file twice")?, report))
}

/// The statement's end, or `None` when it asks for the file.
async fn answer(connection: &mut Connection) -> Result<Option<Summary>> {
    loop {
        match connection.next().await? {
            Part::Summary(summary) => return Ok(Some(summary)),
            Part::FileRequest(_) => return Ok(None),
            Part::Error(error) => return Err(error.into()),
            Part::Columns(_) | Part::Rows(_) | Part::Progress(_) => {}
        }
    }
}

fn read_all(mut source: Box<dyn Source>, parts: &mpsc::Sender<Vec<u8>>) -> Result<Report> {
    let (mut part, mut rows) = (b"\n".to_vec(), 0);
    loop {
        let has_row = source.write_row(&mut part).with_context(|| source.place())?;
        if has_row {
            part.pop();
            part.push(b'\n');
            rows += 1;
        }
        if part.len() >= FILE_PART_BYTES || !has_row {
            for piece in part.chunks(2 * FILE_PART_BYTES) {
                parts.blocking_send(piece.to_vec())?;
            }
            part.clear();
        }
        if !has_row {
            return Ok(Report { rows, lines: source.remarks() });
        }
    }
}
