//! `copra sql`: a shell over the public gRPC service.

mod connection;
mod script;
mod table;

use std::io::{self, IsTerminal};
use std::path::PathBuf;

use anyhow::{Context, Result, anyhow};
pub use connection::{Answer, Connection};
use rustyline::DefaultEditor;
use rustyline::error::ReadlineError;
use script::Splitter;
use tokio::signal::unix::{SignalKind, signal};

use crate::args::ShellArgs;

pub const PROMPT: &str = "copra> ";
pub const CONTINUATION: &str = "    -> ";
const HISTORY_FILE: &str = ".copra_history";
const HELP: &str = "End a statement with a semicolon. Ctrl-C cancels it; Ctrl-D or `exit` leaves.";
const INTERRUPTED: &str =
    "Interrupted. This is a new session: any open transaction was rolled back.";

pub async fn run(args: ShellArgs) -> Result<()> {
    let connection = Connection::open(&args.addr, args.database).await?;
    match args.execute {
        Some(sql) => run_script(connection, sql.split('\n').map(|line| Ok(line.to_owned()))).await,
        None if io::stdin().is_terminal() => interact(connection).await,
        None => {
            // Unlike `lines`, this keeps a carriage return that is part of a string.
            let lines = io::BufRead::split(io::stdin().lock(), b'\n');
            run_script(connection, lines.map(|line| Ok(String::from_utf8(line?)?))).await
        }
    }
}

/// Stops at the first statement that fails.
async fn run_script(
    mut connection: Connection,
    lines: impl Iterator<Item = Result<String>>,
) -> Result<()> {
    let mut splitter = Splitter::default();
    let mut run = async |statement: String, line: usize| {
        let answer = connection.run(&statement).await?;
        let answer = answer.map_err(|error| anyhow!("line {line}: {error}"))?;
        anyhow::Ok(answer.write(&mut io::BufWriter::new(io::stdout()), false)?)
    };
    let mut number = 0;
    for line in lines {
        number += 1;
        let line = line.with_context(|| format!("cannot read line {number}"))?;
        let line = if number == 1 { line.trim_start_matches('\u{FEFF}') } else { &line };
        for statement in splitter.push_line(line) {
            run(statement, number).await?;
        }
    }
    if let Some(statement) = splitter.finish() {
        run(statement, number).await?;
    }
    connection.close().await
}

/// Reads statements from the terminal until the user leaves.
pub async fn interact(mut connection: Connection) -> Result<()> {
    let history = std::env::home_dir().map(|home| home.join(HISTORY_FILE));
    let mut terminal = Terminal::open(history)?;
    let mut database = connection.current_database().await?;
    let mut splitter = Splitter::default();
    println!("{HELP}");
    loop {
        let prompt = if splitter.is_idle() { PROMPT } else { CONTINUATION };
        // On a thread of its own, so that the demo can still act on a signal.
        let read =
            tokio::task::spawn_blocking(move || (terminal.editor.readline(prompt), terminal));
        let line;
        (line, terminal) = read.await?;
        let line = match line {
            Ok(line) => line,
            Err(ReadlineError::Interrupted) => {
                splitter.finish();
                continue;
            }
            Err(ReadlineError::Eof) => break,
            Err(error) => return Err(error.into()),
        };
        if splitter.is_idle() {
            match line.trim().trim_end_matches(';').to_ascii_lowercase().as_str() {
                "exit" | "quit" | "\\q" => break,
                "help" | "\\h" | "?" => {
                    println!("{HELP}");
                    continue;
                }
                _ => {}
            }
        }
        // Pasted text arrives as one line with line breaks inside.
        let statements: Vec<_> =
            line.split('\n').flat_map(|line| splitter.push_line(line)).collect();
        let mut ctrl_c = signal(SignalKind::interrupt())?;
        for statement in statements {
            terminal.remember(&statement);
            let answer = tokio::select! {
                answer = connection.run(&statement) => answer?,
                _ = ctrl_c.recv() => {
                    eprintln!("\n{INTERRUPTED}\n");
                    connection = connection.restart(database.clone()).await?;
                    splitter.finish();
                    break;
                }
            };
            if statement.get(..3).is_some_and(|verb| verb.eq_ignore_ascii_case("use")) {
                database = connection.current_database().await?;
            }
            match answer {
                Ok(answer) => answer.write(&mut io::BufWriter::new(io::stdout()), true)?,
                Err(error) => {
                    eprintln!("{error}\n");
                    break;
                }
            }
        }
    }
    connection.close().await
}

/// History is a convenience: a home directory that cannot be read or written is no error.
struct Terminal {
    editor: DefaultEditor,
    history: Option<PathBuf>,
}

impl Terminal {
    fn open(history: Option<PathBuf>) -> Result<Terminal> {
        let mut editor = DefaultEditor::new()?;
        if let Some(path) = &history {
            let _ = editor.load_history(path);
        }
        Ok(Terminal { editor, history })
    }

    fn remember(&mut self, statement: &str) {
        let _ = self.editor.add_history_entry(format!("{statement};"));
        if let Some(path) = &self.history {
            let _ = self.editor.append_history(path);
        }
    }
}
