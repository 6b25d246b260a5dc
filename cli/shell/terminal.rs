//! Reads statements from a terminal, with line editing and history.

use std::path::PathBuf;

use anyhow::Result;
use rustyline::error::ReadlineError;
use rustyline::history::FileHistory;
use rustyline::{CompletionType, Config, Editor};
use tokio::runtime::Handle;
use tokio::signal::unix::{SignalKind, signal};

use super::completion::Completion;
use super::connection::{Connection, SessionLost};
use super::output::Style;
use super::script::{Kind, Splitter};
use super::table::harmless_lines;
use super::{CONTINUATION, Flow, PROMPT, Shell};

const HISTORY_FILE: &str = ".copra_history";
const HISTORY_ENTRIES: usize = 2000;
/// A statement with one of these words may hold a password, even if it is mistyped.
const SECRET_WORDS: [&str; 4] = ["identified", "password", "create user", "alter user"];
const NEW_SESSION: &str = "This is a new session. A transaction that was not being committed was \
    rolled back; a statement that was committing may have taken effect.";
const GREETING: &str = "End a statement with a semicolon. Ctrl-C cancels it; `help` says more.";

/// Runs until the user leaves.
pub async fn interact(connection: Connection, style: Style) -> Result<()> {
    let mut terminal = Terminal::open(&connection)?;
    let mut shell = Shell::new(connection, Style { timing: true, ..style });
    let mut splitter = Splitter::default();
    println!("{GREETING}");
    loop {
        let prompt = if splitter.is_idle() { PROMPT } else { CONTINUATION };
        if let Some(completion) = terminal.editor.helper_mut() {
            completion.database = shell.connection.database();
        }
        // On a thread of its own, so that the demo can still act on a signal.
        let read =
            tokio::task::spawn_blocking(move || (terminal.editor.readline(prompt), terminal));
        let typed;
        (typed, terminal) = read.await?;
        let typed = match typed {
            Ok(typed) => typed,
            Err(ReadlineError::Interrupted) => {
                splitter.finish();
                continue;
            }
            Err(ReadlineError::Eof) => break,
            Err(error) => return Err(error.into()),
        };
        shell.interrupts = Some(signal(SignalKind::interrupt())?);
        match terminal.run(&typed, &mut splitter, &mut shell).await {
            Ok(Flow::Continue) => {}
            Ok(Flow::Quit) => break,
            Err(error) => {
                eprintln!("{}\n", harmless_lines(&format!("{error:#}")));
                splitter.finish();
                if error.is::<SessionLost>() {
                    shell.connection = shell.connection.reopen().await?;
                    eprintln!("{NEW_SESSION}\n");
                }
            }
        }
    }
    shell.connection.close().await
}

/// History is a convenience: a home directory that cannot be read or written is no error.
struct Terminal {
    editor: Editor<Completion, FileHistory>,
    history: Option<PathBuf>,
}

impl Terminal {
    fn open(connection: &Connection) -> Result<Terminal> {
        let config = Config::builder()
            .max_history_size(HISTORY_ENTRIES)?
            .completion_type(CompletionType::List);
        let mut editor: Editor<Completion, FileHistory> = Editor::with_config(config.build())?;
        let client = connection.client();
        editor.set_helper(Some(Completion { client, database: None, runtime: Handle::current() }));
        let history = std::env::home_dir().map(|home| home.join(HISTORY_FILE));
        if let Some(path) = &history {
            let _ = editor.load_history(path);
        }
        Ok(Terminal { editor, history })
    }

    /// Pasted text arrives as one line with line breaks inside. An error drops the rest of it.
    async fn run(
        &mut self,
        typed: &str,
        splitter: &mut Splitter,
        shell: &mut Shell,
    ) -> Result<Flow> {
        for line in typed.split('\n') {
            splitter.feed(format!("{line}\n").into_bytes());
            while let Some(piece) = shell.next_piece(splitter) {
                match &piece.kind {
                    Kind::Sql { text, vertical } => {
                        let text = String::from_utf8_lossy(text);
                        let end = if *vertical { "\\G" } else { &splitter.delimiter };
                        // The last line may end in a comment.
                        let last = text.lines().last().unwrap_or_default();
                        let gap = if last.contains('#') || last.contains("--") { "\n" } else { "" };
                        self.remember(&format!("{text}{gap}{end}"));
                    }
                    Kind::Source(_) | Kind::Format(_) => self.remember(line),
                    Kind::Help | Kind::Quit => {}
                }
                if shell.run_piece(piece.kind).await? == Flow::Quit {
                    return Ok(Flow::Quit);
                }
            }
        }
        Ok(Flow::Continue)
    }

    fn remember(&mut self, entry: &str) {
        let lower = entry.to_lowercase();
        if SECRET_WORDS.iter().any(|word| lower.contains(word)) {
            return;
        }
        let _ = self.editor.add_history_entry(entry);
        if let Some(path) = &self.history {
            let _ = self.editor.append_history(path);
        }
    }
}
