//! What a session is doing, as others see it.

use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use super::command::{Command, TransactionCommand};
use crate::accounts::without_passwords;
use crate::parser::Statement;

/// How much of a statement is listed.
const MAX_LISTED_BYTES: usize = 8192;

/// The status variables that count statements. The first counts all of them.
pub(super) const COUNTERS: [&str; 9] = [
    "Questions",
    "Com_begin",
    "Com_commit",
    "Com_delete",
    "Com_insert",
    "Com_replace",
    "Com_rollback",
    "Com_select",
    "Com_update",
];
pub(super) type Counts = [u64; COUNTERS.len()];

/// A session's line in the process list. Its clones share it.
#[derive(Clone)]
pub struct Process(Arc<Mutex<Doing>>);

struct Doing {
    database: Option<String>,
    running: Option<Bytes>,
    /// When the statement began, or the last one ended.
    since: Instant,
    progress: String,
    counts: Counts,
}

/// One row of the process list, which also travels between nodes.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Listing {
    pub id: u32,
    pub user: String,
    pub host: String,
    pub database: Option<String>,
    pub seconds: u64,
    pub state: String,
    pub statement: Option<String>,
}

impl Default for Process {
    fn default() -> Self {
        Self(Arc::new(Mutex::new(Doing {
            database: None,
            running: None,
            since: Instant::now(),
            progress: String::new(),
            counts: Counts::default(),
        })))
    }
}

impl Process {
    /// Sets the `State` of the process list until the statement ends.
    pub fn set_progress(&self, text: impl Into<String>) {
        self.0.lock().progress = text.into();
    }

    /// Empty unless the running statement has set it.
    pub fn progress(&self) -> String {
        self.0.lock().progress.clone()
    }

    pub(super) fn set_database(&self, database: Option<&str>) {
        self.0.lock().database = database.map(str::to_owned);
    }

    pub(super) fn begin(&self, statement: &Statement, text: Bytes) {
        let counter = counter_of(statement);
        let mut doing = self.0.lock();
        doing.counts[0] += 1;
        if let Some(position) = COUNTERS.iter().position(|&name| Some(name) == counter) {
            doing.counts[position] += 1;
        }
        doing.running = Some(text);
        doing.since = Instant::now();
    }

    pub(super) fn end(&self, has_database: bool) {
        let mut doing = self.0.lock();
        doing.database.take_if(|_| !has_database);
        (doing.running, doing.since) = (None, Instant::now());
        doing.progress.clear();
    }

    pub(super) fn is_running(&self) -> bool {
        self.0.lock().running.is_some()
    }

    pub(super) fn counts(&self) -> Counts {
        self.0.lock().counts
    }

    pub(super) fn listing(&self, id: u32, user: &str, host: &str) -> Listing {
        let doing = self.0.lock();
        let is_quiet = doing.running.is_some() && doing.progress.is_empty();
        Listing {
            id,
            user: user.into(),
            host: host.into(),
            database: doing.database.clone(),
            seconds: doing.since.elapsed().as_secs(),
            state: if is_quiet { "executing".into() } else { doing.progress.clone() },
            statement: doing.running.as_ref().map(listed),
        }
    }
}

pub(super) fn listed(text: &Bytes) -> String {
    let shown = without_passwords(&text[..text.len().min(MAX_LISTED_BYTES)]);
    shown.trim().trim_end_matches(';').to_owned()
}

fn counter_of(statement: &Statement) -> Option<&'static str> {
    Some(match statement {
        Statement::Query(_) => "Com_select",
        Statement::Insert(insert) if insert.replace => "Com_replace",
        Statement::Insert(_) => "Com_insert",
        Statement::Update(_) => "Com_update",
        Statement::Delete(_) => "Com_delete",
        Statement::Command(command) => match **command {
            Command::Transaction(TransactionCommand::Begin { .. }) => "Com_begin",
            Command::Transaction(TransactionCommand::Commit { .. }) => "Com_commit",
            Command::Transaction(TransactionCommand::Rollback { .. }) => "Com_rollback",
            _ => return None,
        },
    })
}
