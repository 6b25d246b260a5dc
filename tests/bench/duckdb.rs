//! DuckDB, in memory, in a Python process that times each statement itself.

use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Child, ChildStdout, Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result};

use crate::session::{Answer, Session, Timed};

/// Takes a statement on each line and answers on one, both as JSON.
const SCRIPT: &str = "
import duckdb, json, sys, time
database = duckdb.connect()
database.execute('set enable_progress_bar = false')
for line in sys.stdin:
    started = time.perf_counter()
    rows = database.execute(json.loads(line)).fetchall()
    seconds = time.perf_counter() - started
    rows = [['NULL' if value is None else str(value) for value in row] for row in rows]
    print(json.dumps([seconds, rows]), flush=True)
";

pub struct DuckDb {
    python: Child,
    replies: BufReader<ChildStdout>,
}

impl DuckDb {
    pub fn start(python: &Path) -> Result<Self> {
        let mut command = Command::new(python);
        command.args(["-c", SCRIPT]).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut python = command.spawn().context("cannot run Python; see --python")?;
        let replies = BufReader::new(python.stdout.take().context("no standard output")?);
        Ok(Self { python, replies })
    }

    /// Makes a table of a file whose values are separated by `|`.
    pub fn create_from(&mut self, table: &str, columns: &str, file: &Path) -> Result<()> {
        let file = file.display().to_string().replace('\'', "''");
        self.run(&format!("create table {table} ({columns})"))?;
        self.run(&format!("copy {table} from '{file}' (delimiter '|', header false)")).map(drop)
    }
}

impl Session for DuckDb {
    fn run(&mut self, sql: &str) -> Result<Timed> {
        let requests = self.python.stdin.as_mut().context("no standard input")?;
        writeln!(requests, "{}", serde_json::to_string(sql)?)?;
        let mut reply = String::new();
        self.replies.read_line(&mut reply)?;
        let (seconds, answer): (f64, Answer) =
            serde_json::from_str(&reply).context("DuckDB did not answer")?;
        Ok(Timed { elapsed: Duration::from_secs_f64(seconds), answer })
    }
}

impl Drop for DuckDb {
    fn drop(&mut self) {
        // Waiting closes the script's input, which ends it.
        let _ = self.python.wait();
    }
}
