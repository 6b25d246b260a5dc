//! `copra sql`: a shell over the public gRPC service.

mod completion;
mod connection;
mod output;
mod script;
mod statement;
pub mod table;
mod terminal;

use std::fs::File;
use std::io::{self, BufRead, BufReader, IsTerminal, Read, Write};

use anyhow::{Context, Result, anyhow, ensure};
use clap::{Args, ValueEnum};
use copra_sql_node::session::MAX_ALLOWED_PACKET;
use encoding_rs_io::DecodeReaderBytesBuilder;
use tokio::signal::unix::Signal;

pub use self::connection::{Connection, FILE_PART_BYTES};
use self::output::Format;
pub use self::output::{Printer, Style, counted, texts};
use self::script::{Kind, Piece, Splitter};
pub use self::table::harmless_lines;
pub use self::terminal::interact;
use crate::client::ClientArgs;

pub const PROMPT: &str = "copra> ";
pub const CONTINUATION: &str = "    -> ";
/// Stops a script that runs itself.
const MAX_SOURCE_DEPTH: usize = 16;
const HELP: &str = "\
;  or  \\g       run the statement
\\G              run it, and show each row vertically
\\c  or  Ctrl-C  drop what is typed; Ctrl-C also cancels a running statement
Tab             complete a keyword, table or column
Ctrl-R          search the history
\\format NAME    write results as table, vertical, csv or json
source FILE     run a script
delimiter TEXT  end statements with TEXT
exit or Ctrl-D  leave
";

#[derive(Args)]
pub struct ShellArgs {
    #[command(flatten)]
    pub client: ClientArgs,
    /// The database to start in [default: test]
    #[arg(short = 'D', long, env = "COPRA_DATABASE", value_name = "NAME")]
    pub database: Option<String>,
    /// Run these statements and exit
    #[arg(short, long, value_name = "SQL", allow_hyphen_values = true)]
    pub execute: Option<String>,
    #[command(flatten)]
    pub style: Style,
}

pub async fn run(args: ShellArgs) -> Result<()> {
    let connection = Connection::open(args.client.connect().await?, args.database).await?;
    if args.execute.is_none() && io::stdin().is_terminal() {
        return interact(connection, args.style).await;
    }
    let mut shell = Shell::new(connection, args.style);
    match &args.execute {
        Some(sql) => shell.run_script(&mut sql.as_bytes()).await?,
        None => shell.run_script(&mut io::stdin()).await?,
    };
    shell.connection.close().await
}

pub fn quote_name(name: &str) -> String {
    format!("`{}`", name.replace('`', "``"))
}

struct Shell {
    connection: Connection,
    style: Style,
    /// Ctrl-C, where it cancels a statement. Elsewhere it ends the process, and so the session.
    interrupts: Option<Signal>,
    source_depth: usize,
}

#[derive(PartialEq)]
enum Flow {
    Continue,
    Quit,
}

impl Shell {
    fn new(connection: Connection, style: Style) -> Self {
        Self { connection, style, interrupts: None, source_depth: 0 }
    }

    /// Stops at the first statement that fails.
    async fn run_script(&mut self, script: &mut dyn Read) -> Result<Flow> {
        let decoded =
            DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(script);
        let (mut script, mut splitter) = (BufReader::new(decoded), Splitter::default());
        loop {
            let (mut line, number) = (Vec::new(), splitter.line() + 1);
            let room = MAX_ALLOWED_PACKET.saturating_sub(splitter.gathered_bytes());
            let read = script.by_ref().take(room as u64 + 1).read_until(b'\n', &mut line);
            let length = read.with_context(|| format!("cannot read line {number}"))?;
            let most = MAX_ALLOWED_PACKET >> 20;
            ensure!(length <= room, "line {number}: a statement or line is longer than {most} MiB");
            splitter.feed(line);
            while let Some(Piece { kind, line }) =
                if length == 0 { splitter.finish() } else { self.next_piece(&mut splitter) }
            {
                if self.run_piece(kind).await.with_context(|| format!("line {line}"))? == Flow::Quit
                {
                    return Ok(Flow::Quit);
                }
            }
            if length == 0 {
                return Ok(Flow::Continue);
            }
        }
    }

    fn next_piece(&self, splitter: &mut Splitter) -> Option<Piece> {
        splitter.no_backslash_escapes = self.connection.no_backslash_escapes();
        splitter.next_piece()
    }

    async fn run_piece(&mut self, kind: Kind) -> Result<Flow> {
        match kind {
            Kind::Sql { text, vertical } => {
                let format = if vertical { Format::Vertical } else { self.style.format };
                self.run_statement(text, Style { format, ..self.style.clone() }).await?;
            }
            Kind::Source(path) => return self.source(&path).await,
            Kind::Format(name) => {
                self.style.format = Format::from_str(&name, true)
                    .map_err(|_| anyhow!("the formats are table, vertical, csv and json"))?;
            }
            Kind::Help => writeln!(io::stdout(), "{HELP}")?,
            Kind::Quit => return Ok(Flow::Quit),
        }
        Ok(Flow::Continue)
    }

    async fn source(&mut self, path: &str) -> Result<Flow> {
        ensure!(self.source_depth < MAX_SOURCE_DEPTH, "scripts are nested too deeply");
        let mut file = File::open(path).with_context(|| format!("cannot open {path}"))?;
        self.source_depth += 1;
        let flow = Box::pin(self.run_script(&mut file)).await;
        self.source_depth -= 1;
        flow.with_context(|| path.to_owned())
    }
}
