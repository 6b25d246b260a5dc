//! One client's conversation: its statements, variables, warnings and transaction.
//!
//! The protocols call [`Session::execute`] for each statement and, if it has rows,
//! [`Session::fetch`] until they end. Dropping a session rolls its transaction back.

mod accounts;
mod admin;
mod analyze;
mod authorize;
mod batch;
mod charset;
mod command;
mod context;
mod dispatch;
mod effects;
mod information_schema;
mod interrupt;
mod limits;
mod load;
mod maintenance;
mod outcome;
mod plan_cache;
mod prepared;
mod process;
mod processes;
mod query;
mod regions;
mod rowset;
mod schema;
mod set;
mod show;
mod space;
mod state;
mod table_locks;
mod transaction;
mod variables;
mod watch;
mod write;

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use copra_compute::{
    Collation, ErrorCode, EvalContext, Expr, Level, Result, SqlError, TimeZone, Value,
};
use tokio::time::Instant;

pub(crate) use self::analyze::{Activity, analyze_changed_tables};
pub(crate) use self::command::{Command, TransactionCommand, parse_command};
pub use self::interrupt::KillHandle;
pub use self::outcome::{Outcome, Prepared, ResultColumn, Status, Summary};
use self::plan_cache::PlanCache;
pub(crate) use self::plan_cache::PlanMemory;
use self::prepared::PreparedStatements;
pub use self::process::Process;
pub(crate) use self::processes::Connections;
pub(crate) use self::schema::resume_schema_jobs;
use self::state::State;
use self::transaction::{Characteristics, OpenTransaction};
use self::variables::Variables;
use crate::SqlNode;
use crate::accounts::Identity;
use crate::catalog::INFORMATION_SCHEMA;
pub use crate::executor::Chunk;
use crate::executor::Rows;
use crate::parser::{self, Digest, Statement};

/// Clients choose their syntax by the number.
pub const SERVER_VERSION: &str = "8.4.2-Copra";
/// The longest statement, in bytes.
pub const MAX_ALLOWED_PACKET: usize = 64 << 20;
/// For each session.
const MAX_PREPARED_STATEMENTS: usize = 16382;

/// What a client says of itself when it connects.
pub struct Login {
    pub connection_id: u32,
    pub identity: Identity,
    pub database: Option<String>,
    /// Count the rows that an UPDATE matched, and not those that it changed.
    pub found_rows: bool,
    pub multi_statements: bool,
    pub collation_id: Option<u16>,
}

/// What a client's TLS handshake chose, in OpenSSL's words.
#[derive(Clone, Default)]
pub struct Tls {
    pub version: String,
    pub cipher: String,
}

/// The text of one or more statements, and how much of it has run.
pub struct Script {
    rest: Option<Bytes>,
    /// `rest` has been converted from latin1.
    is_decoded: bool,
}

impl Script {
    pub fn new(text: Bytes) -> Self {
        Self { rest: Some(text), is_decoded: false }
    }

    /// False after the last statement, and after one that failed.
    pub fn has_more(&self) -> bool {
        self.rest.is_some()
    }
}

pub struct Session {
    node: SqlNode,
    identity: Identity,
    state: State,
    found_rows: bool,
    multi_statements: bool,
    /// False for gRPC, whose text is UTF-8 whatever SET NAMES says.
    has_charset: bool,
    /// What the handshake chose, which a reset goes back to.
    login_variables: Vec<(&'static str, Value)>,
    transaction: Option<OpenTransaction>,
    /// What SET TRANSACTION has chosen for the next transaction alone.
    next_transaction: Characteristics,
    prepared: PreparedStatements,
    plans: PlanCache,
    kill: KillHandle,
    pub process: Process,
    watch: watch::Watch,
    pub tls: Option<Tls>,
    table_lock: Option<table_locks::HeldLock>,
    /// The rows of `information_schema` for the statement that is being planned.
    system_rows: information_schema::Gathered,
    /// The running statement's settings and warnings.
    eval: EvalContext,
    result: Option<PendingResult>,
    /// Set while a statement runs whose client can send a file.
    file_offer: Option<crate::load::FileOffer>,
}

/// The rows of the last statement that have not been fetched.
struct PendingResult {
    source: Source,
    fetched: i64,
    deadline: Option<Instant>,
}

enum Source {
    Computed(VecDeque<Chunk>),
    Query(Rows),
}

impl Session {
    pub(crate) async fn open(node: SqlNode, login: Login) -> Result<Self> {
        // A shell in the C locale announces latin1 and then sends UTF-8, so that keeps the default.
        let announced = login.collation_id.and_then(Collation::from_id);
        let names =
            announced.filter(|&collation| !charset::is_latin1(collation)).map(variables::names);
        node.catalog().latest().await?;
        let mut session = Self::new(node, login.connection_id, names.unwrap_or_default())?;
        session.identity = login.identity;
        session.has_charset = login.collation_id.is_some();
        (session.found_rows, session.multi_statements) = (login.found_rows, login.multi_statements);
        if let Some(database) = &login.database {
            session.use_database(database).await?;
        }
        session.node.connections().add(&session);
        Ok(session)
    }

    fn new(
        node: SqlNode,
        connection_id: u32,
        login_variables: Vec<(&'static str, Value)>,
    ) -> Result<Self> {
        let variables = Variables::initial(&node.catalog().cached(), &login_variables);
        Ok(Self {
            state: State::new(connection_id, None, variables)?,
            plans: PlanCache::new(node.plan_memory().clone()),
            node,
            identity: Identity::node(),
            found_rows: false,
            multi_statements: false,
            has_charset: false,
            login_variables,
            transaction: None,
            next_transaction: Characteristics::default(),
            prepared: PreparedStatements::default(),
            kill: KillHandle::default(),
            process: Process::default(),
            watch: watch::Watch::default(),
            tls: None,
            table_lock: None,
            system_rows: Default::default(),
            eval: EvalContext::default(),
            result: None,
            file_offer: None,
        })
    }

    /// Runs the script's next statement.
    pub async fn execute(&mut self, script: &mut Script) -> Result<Outcome> {
        let text = script.take(self.reads_latin1());
        self.begin_statement();
        let shape = self.shape_of(&text);
        if let Some(shape) = &shape
            && let Some((known, values)) = self.recall(shape, &text)
        {
            let (statement, values) = known.lifted.statement(values);
            let parameters: Vec<_> =
                values.into_iter().map(|value| self.lifted_parameter(value)).collect();
            self.announce(&statement, text.clone(), known.digest.clone());
            let outcome = self.run(&statement, &parameters, Some(shape.key())).await;
            return self.report(outcome);
        }
        let parsed = self.parse(&text);
        let outcome = match &parsed {
            Ok(Some(parsed)) if parsed.parameters > 0 => {
                Err(syntax_error("'?' needs a prepared statement"))
            }
            Ok(Some(parsed)) if parsed.next.is_some() && !self.multi_statements => {
                Err(syntax_error("this connection takes one statement at a time"))
            }
            Ok(Some(parsed)) => {
                let own_text = text.slice(..parsed.next.unwrap_or(text.len()));
                let digest = Digest::of(&own_text, self.state.config.parser);
                self.announce(&parsed.statement, own_text, digest);
                let outcome = self.run(&parsed.statement, &[], None).await;
                if let Some(shape) = shape.as_ref().filter(|_| outcome.is_ok()) {
                    self.plans.note(shape, &parsed.statement);
                }
                outcome
            }
            Ok(None) => Ok(Outcome::Done(Summary::default())),
            Err(error) => Err(error.clone()),
        };
        if outcome.is_ok() {
            script.rest =
                parsed.ok().flatten().and_then(|parsed| parsed.next).map(|next| text.slice(next..));
        }
        self.report(outcome)
    }

    /// The next rows of the last statement, or `None` once it has ended.
    pub async fn fetch(&mut self) -> Result<Option<Chunk>> {
        let Some(result) = &mut self.result else { return Ok(None) };
        let chunk = match &mut result.source {
            Source::Computed(chunks) => Ok(chunks.pop_front()),
            Source::Query(rows) => {
                self.kill.guard(result.deadline, effects::with_sleep(&self.eval, rows.next())).await
            }
        };
        match &chunk {
            Ok(Some(chunk)) => result.fetched += chunk_rows(chunk) as i64,
            Ok(None) | Err(_) => {
                self.state.found_rows = result.fetched;
                self.end_statement(-1, chunk.as_ref().err());
            }
        }
        chunk
    }

    pub async fn use_database(&mut self, name: &str) -> Result<()> {
        let name = if name.eq_ignore_ascii_case(INFORMATION_SCHEMA) {
            INFORMATION_SCHEMA.into()
        } else {
            let catalog = self.node.catalog().latest().await?;
            self.identity.rights(&catalog).require_use(name)?;
            catalog.require_database(name)?.name.clone()
        };
        self.process.set_database(Some(&name));
        self.state.variables.forget_database_collation();
        self.state.database = Some(name);
        Ok(())
    }

    /// Makes the session as new, but for its database.
    pub fn reset(&mut self) {
        self.abandon_watch();
        self.transaction = None;
        self.result = None;
        self.next_transaction = Characteristics::default();
        self.table_lock = None;
        self.prepared.clear();
        let variables = Variables::initial(&self.node.catalog().cached(), &self.login_variables);
        match State::new(self.state.connection_id, self.state.database.clone(), variables) {
            Ok(state) => self.state = state,
            // A session that cannot forget its variables must not be handed to another user.
            Err(_) => self.kill.kill(),
        }
    }

    pub fn set_multi_statements(&mut self, allowed: bool) {
        self.multi_statements = allowed;
    }

    pub fn status(&self) -> Status {
        Status {
            autocommit: self.state.config.autocommit,
            in_transaction: self.transaction.is_some(),
            no_backslash_escapes: self.state.config.parser.no_backslash_escapes,
            warnings: self.state.warnings.count.try_into().unwrap_or(u16::MAX),
        }
    }

    /// What to call the text in results. `None` leaves each column its own collation.
    pub fn results_collation(&self) -> Option<Collation> {
        self.state.config.results_collation
    }

    pub fn current_database(&self) -> Option<&str> {
        self.state.database.as_deref()
    }

    pub fn time_zone(&self) -> &TimeZone {
        &self.state.config.time_zone
    }

    pub fn wait_timeout(&self) -> Duration {
        self.state.config.wait_timeout
    }

    pub fn net_write_timeout(&self) -> Duration {
        self.state.config.net_write_timeout
    }

    pub fn kill_handle(&self) -> KillHandle {
        self.kill.clone()
    }

    fn parse(&self, text: &[u8]) -> Result<Option<parser::Parsed>> {
        if text.iter().all(|&byte| byte.is_ascii_whitespace() || byte == b';') {
            return Err(SqlError::new(ErrorCode::EmptyQuery, "Query was empty"));
        }
        parser::parse(text, self.parser_options())
    }

    fn parser_options(&self) -> parser::Options {
        parser::Options { from_latin1: self.reads_latin1(), ..self.state.config.parser }
    }

    /// `key` is the statement's in the plan cache.
    async fn run(
        &mut self,
        statement: &Statement,
        parameters: &[Expr],
        key: Option<&[u8]>,
    ) -> Result<Outcome> {
        match statement {
            Statement::Command(command) => self.run_command(command, parameters).await,
            _ => self.run_cached(statement, parameters, key).await,
        }
    }

    fn begin_statement(&mut self) {
        self.start_watch();
        let config = &self.state.config;
        self.kill.rearm();
        self.result = None;
        self.eval = EvalContext {
            sql_mode: config.sql_mode,
            time_zone: config.time_zone.clone(),
            now_micros: self.node.env().wall_ms() as i64 * 1000,
            ..EvalContext::default()
        };
    }

    /// Ends the statement, unless it still has rows to fetch.
    fn report(&mut self, outcome: Result<Outcome>) -> Result<Outcome> {
        match &outcome {
            Ok(Outcome::Rows(_)) => {}
            Ok(Outcome::Done(summary)) => self.end_statement(summary.affected_rows as i64, None),
            Err(error) => self.end_statement(-1, Some(error)),
        }
        outcome
    }

    fn end_statement(&mut self, row_count: i64, error: Option<&SqlError>) {
        self.stop_watch(row_count, error);
        self.keep_effects();
        self.account_for_plans();
        let mut warnings = self.eval.take_warnings();
        if !self.state.config.records_notes {
            let listed = warnings.list.len();
            warnings.list.retain(|warning| warning.level != Level::Note);
            warnings.count -= (listed - warnings.list.len()) as u64;
        }
        if let Some(error) = error {
            warnings.push(Level::Error, error.code, &*error.message);
            if error.code == ErrorCode::LockDeadlock {
                self.transaction = None;
            }
        }
        self.result = None;
        self.process.end(self.state.database.is_some());
        self.state.warnings = warnings;
        self.state.row_count = row_count;
    }

    /// Makes `source` what [`Session::fetch`] returns.
    fn respond(
        &mut self,
        columns: impl Into<Arc<[ResultColumn]>>,
        source: Source,
        deadline: Option<Instant>,
    ) -> Outcome {
        self.result = Some(PendingResult { source, fetched: 0, deadline });
        Outcome::Rows(columns.into())
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        self.abandon_watch();
        self.node.connections().remove(self);
    }
}

fn chunk_rows(chunk: &Chunk) -> usize {
    match chunk {
        Chunk::Batch(batch) => batch.num_rows(),
        Chunk::Rows(rows) => rows.len(),
    }
}

fn syntax_error(reason: &str) -> SqlError {
    SqlError::new(ErrorCode::Parse, format!("You have an error in your SQL syntax: {reason}"))
}
