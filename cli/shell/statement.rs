//! Runs one of the user's statements: shows its rows and progress, sends its file, and cancels it.

use std::ffi::OsStr;
use std::future::pending;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::sync::LazyLock;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use copra_proto::sql::execute_response::Part;
use futures::FutureExt;
use futures::future::{Fuse, FusedFuture};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use regex::{Regex, bytes};
use tokio::io::AsyncReadExt;
use tokio::signal::unix::Signal;

use super::Shell;
use super::connection::{FILE_PART_BYTES, FollowUps, SessionLost};
use super::output::{Printer, Style};
use super::table::harmless;

static LOADED_FILE: LazyLock<bytes::Regex> = LazyLock::new(|| {
    let pattern = r#"(?is-u)^load\s+data\s+(?:\w+\s+)*?local\s+infile\s*('(?:[^'\\]|\\.|'')*'|"(?:[^"\\]|\\.|"")*")"#;
    bytes::Regex::new(pattern).expect("the pattern is valid")
});
/// As in `batch 7: 12/40 pages`.
static DONE_OF_TOTAL: LazyLock<Regex> =
    LazyLock::new(|| Regex::new("([0-9]+)/([0-9]+)").expect("the pattern is valid"));

impl Shell {
    pub(super) async fn run_statement(&mut self, text: Vec<u8>, style: Style) -> Result<()> {
        let named_file = LOADED_FILE.captures(&text).map(|found| found[1].to_vec());
        let (mut printer, mut bar) = (Printer::new(style.clone()), None);
        let (follow_ups, started) = (self.connection.follow_ups(), Instant::now());
        let mut upload = std::pin::pin!(Fuse::terminated());
        let mut cancel = std::pin::pin!(Fuse::terminated());
        // The answer is read to its end whatever goes wrong here, so that the session can go on.
        let (mut is_cancelled, mut fault) = (false, None);
        self.connection.start(text).await;
        loop {
            let step = tokio::select! {
                biased;
                () = interrupted(&mut self.interrupts) => {
                    if std::mem::replace(&mut is_cancelled, true) {
                        return Err(SessionLost("it was ended by a second Ctrl-C".into()).into());
                    }
                    upload.set(Fuse::terminated());
                    cancel.set(follow_ups.cancel().fuse());
                    Ok(())
                }
                () = &mut cancel, if !cancel.is_terminated() => Ok(()),
                sent = &mut upload, if !upload.is_terminated() => sent,
                part = self.connection.next() => match part? {
                    Part::Progress(progress) => {
                        show_progress(bar.get_or_insert_with(progress_bar), &progress.text);
                        Ok(())
                    }
                    Part::FileRequest(file) => {
                        let is_named = named_file.as_ref().is_some_and(|n| spells(n, &file.name));
                        let path = PathBuf::from(OsStr::from_bytes(&file.name));
                        upload.set(send_file(&follow_ups, path, is_named).fuse());
                        Ok(())
                    }
                    Part::Columns(columns) => {
                        bar = None;
                        printer.columns(&columns.columns).map_err(Into::into)
                    }
                    Part::Rows(rows) => {
                        rows.rows.iter().try_for_each(|row| printer.row(row)).map_err(Into::into)
                    }
                    Part::Summary(summary) => {
                        bar = None;
                        let done = std::mem::replace(&mut printer, Printer::new(style.clone()));
                        let written = done.finish(&summary, started.elapsed()).map_err(Into::into);
                        if !summary.more_results {
                            ensure!(!is_cancelled, "Stopped by Ctrl-C, but that statement took effect.");
                            return fault.map_or(written, Err);
                        }
                        written
                    }
                    Part::Error(error) => return Err(fault.unwrap_or_else(|| error.into())),
                },
            };
            if let Err(error) = step
                && fault.is_none()
            {
                fault = Some(error);
                cancel.set(follow_ups.cancel().fuse());
            }
        }
    }
}

async fn interrupted(interrupts: &mut Option<Signal>) {
    match interrupts {
        Some(signal) => drop(signal.recv().await),
        None => pending().await,
    }
}

/// Whether a string literal stands for `name`, quotes and escapes aside.
fn spells(literal: &[u8], name: &[u8]) -> bool {
    let is_plain = |byte: &&u8| !b"'\"\\".contains(byte);
    literal.iter().filter(is_plain).eq(name.iter().filter(is_plain))
}

async fn send_file(follow_ups: &FollowUps, path: PathBuf, is_named: bool) -> Result<()> {
    let shown = path.display();
    ensure!(is_named, "the server asked for {shown}, which the statement does not name");
    let unreadable = || format!("cannot read {shown}");
    let mut file = tokio::fs::File::open(&path).await.with_context(unreadable)?;
    loop {
        let mut part = Vec::with_capacity(FILE_PART_BYTES);
        if file.read_buf(&mut part).await.with_context(unreadable)? == 0 {
            follow_ups.end_file().await;
            return Ok(());
        }
        follow_ups.send_part(part).await;
    }
}

/// It is drawn only if standard error is a terminal.
fn progress_bar() -> ProgressBar {
    let style = ProgressStyle::with_template("{msg} [{wide_bar}] {elapsed}, {eta} left");
    let style = style.expect("the template is valid").progress_chars("=> ");
    ProgressBar::no_length().with_style(style).with_finish(ProgressFinish::AndClear)
}

fn show_progress(bar: &ProgressBar, text: &str) {
    if let Some(found) = DONE_OF_TOTAL.captures(text)
        && let (Ok(done), Ok(total)) = (found[1].parse(), found[2].parse())
    {
        bar.set_length(total);
        bar.set_position(done);
    }
    bar.set_message(harmless(text));
}
