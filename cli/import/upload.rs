//! Sends rows to the server, as the file of a LOAD DATA.

use anyhow::{Context, Error, Result, anyhow, ensure};
use copra_proto::sql::Summary;
use copra_proto::sql::execute_response::Part;
use indicatif::ProgressBar;
use tokio::sync::mpsc;

use super::Source;
use super::args::ImportArgs;
use crate::shell::{Connection, FILE_PART_BYTES, quote_name};

/// Every file starts with this, so that a first value is never taken for a byte-order mark.
const BLANK_LINE: &[u8] = b"\n";

/// What a load did.
pub struct Report {
    pub rows: u64,
    pub rows_affected: u64,
    pub remarks: Vec<String>,
}

/// Binary values pass through UTF-8 as they are.
pub fn statement(source: &dyn Source, args: &ImportArgs) -> String {
    let columns: Vec<_> =
        source.columns().iter().map(|(_, column)| quote_name(&column.name)).collect();
    let (table, columns) = (quote_name(&args.table), columns.join(", "));
    let on_duplicate = if args.replace { "replace" } else { "strict" };
    format!(
        "load data local infile 'import' {on_duplicate} into table {table} \
         character set utf8mb4 ignore 1 lines ({columns})"
    )
}

/// Appends the source's next row as a line. False at the end.
pub fn write_line(source: &mut dyn Source, out: &mut Vec<u8>) -> Result<bool> {
    let has_row = source.write_row(out).with_context(|| source.place())?;
    if has_row {
        out.pop();
        out.push(b'\n');
    }
    Ok(has_row)
}

/// Until `was_all_sent` is set, no failure can have loaded anything.
pub async fn whole_file(
    connection: &mut Connection,
    source: Box<dyn Source>,
    args: &ImportArgs,
    progress: &ProgressBar,
    was_all_sent: &mut bool,
) -> Result<Report> {
    let follow_ups = connection.follow_ups();
    start(connection, &statement(&*source, args)).await?;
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
    let rows_affected = summary.context("the server asked for the file twice")?.rows_affected;
    Ok(Report { rows_affected, ..report })
}

pub async fn lines(connection: &mut Connection, statement: &str, lines: &[u8]) -> Result<()> {
    let follow_ups = connection.follow_ups();
    start(connection, statement).await?;
    let upload = async {
        for part in lines.chunks(FILE_PART_BYTES) {
            follow_ups.send_part(part.to_vec()).await;
        }
        follow_ups.end_file().await;
        Ok::<_, Error>(())
    };
    tokio::try_join!(answer(connection), upload).map(drop)
}

async fn start(connection: &mut Connection, statement: &str) -> Result<()> {
    connection.start(statement.into()).await;
    ensure!(answer(connection).await?.is_none(), "the server did not ask for the file");
    connection.follow_ups().send_part(BLANK_LINE.to_vec()).await;
    Ok(())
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
    let (mut lines, mut rows) = (Vec::new(), 0);
    loop {
        let has_row = write_line(&mut *source, &mut lines)?;
        rows += u64::from(has_row);
        if lines.len() >= FILE_PART_BYTES || !has_row {
            for part in lines.chunks(2 * FILE_PART_BYTES) {
                parts.blocking_send(part.to_vec())?;
            }
            lines.clear();
        }
        if !has_row {
            return Ok(Report { rows, rows_affected: 0, remarks: source.remarks() });
        }
    }
}
