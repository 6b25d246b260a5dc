//! Plans statements, and runs those that only read.
//!
//! A statement is planned against the node's cached catalog, and then takes its snapshot. The
//! snapshot's timestamp says whether that catalog was current. It nearly always was; if not, the
//! statement is planned again. So seeing other nodes' schema changes at once costs no extra call.
//!
//! A read of one key, and a write that reads only the rows that it locks, take no snapshot. They ask
//! for the catalog's version alone, which the node usually has on lease.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use copra_compute::{ErrorCode, Expr, Result, SqlError, Value};
use copra_kv_client::{Snapshot, Transaction};
use copra_proto::ids::Timestamp;
use futures::FutureExt;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use super::context::{Lookups, StatementContext};
use super::effects::with_sleep;
use super::rowset::Rowset;
use super::write::Begun;
use super::{Chunk, Outcome, ResultColumn, Session, Source, Summary, chunk_rows};
use crate::catalog::{Catalog, PastTables};
use crate::executor::{self, Access, Rows, Statistics, Written, sql_error};
use crate::parser::{self, Statement, ast};
use crate::planner::plan::Plan;
use crate::planner::{self, Planned};

const FIRST_RETRY_PAUSE: Duration = Duration::from_millis(2);
const MAX_RETRY_PAUSE: Duration = Duration::from_millis(100);

/// What is to be planned.
#[derive(Clone, Copy)]
enum Subject<'a> {
    /// With its key in the plan cache, if that is to be used.
    Statement(&'a Statement, Option<&'a [u8]>),
    /// One row of these values.
    Exprs(&'a [ast::Expr]),
}

/// A plan that is right for the snapshot that it will read.
struct Ready {
    planned: Planned,
    basis: Basis,
    lookups: Lookups,
}

/// What a statement will read.
enum Basis {
    /// No table, or only the transaction's snapshot.
    Known,
    /// A snapshot taken for it.
    Fresh(Snapshot),
    /// The newest value of its one key, which is here.
    Row(Option<Bytes>),
    /// The rows that it locks, in the open transaction or else in this one.
    Locks(Option<Box<Transaction>>),
}

/// What a statement is run for.
#[derive(Clone, Copy)]
struct Terms<'a> {
    deadline: Option<Instant>,
    statistics: Option<&'a Statistics>,
}

enum Ran {
    Rows(Rows),
    Written(Written),
}

/// Why an attempt ended without a result.
pub(super) enum Stop {
    Failed(SqlError),
    /// Nothing was changed or shown, so another attempt is safe. The error is for when time is up.
    Retry(SqlError),
}

impl From<SqlError> for Stop {
    fn from(error: SqlError) -> Self {
        Self::Failed(error)
    }
}

impl Session {
    pub(super) async fn run_planned(
        &mut self,
        statement: &Statement,
        parameters: &[Expr],
    ) -> Result<Outcome> {
        self.run_cached(statement, parameters, None).await
    }

    /// `key` is the statement's in the plan cache.
    pub(super) async fn run_cached(
        &mut self,
        statement: &Statement,
        parameters: &[Expr],
        key: Option<&[u8]>,
    ) -> Result<Outcome> {
        let limit = match statement {
            Statement::Query(query) => match query.max_execution_ms {
                Some(ms @ 1..) => Some(Duration::from_millis(ms.min(u32::MAX.into()))),
                _ => self.state.config.max_execution_time,
            },
            _ => None,
        };
        let deadline = limit.map(|limit| Instant::now() + limit);
        match self.start(Subject::Statement(statement, key), parameters, deadline, None).await? {
            (planned, Ran::Rows(rows)) => {
                let deadline = deadline.filter(|_| !rows.is_complete());
                if planned.into.is_empty() {
                    let columns = planned.columns.clone();
                    return Ok(self.respond(columns, Source::Query(rows), deadline));
                }
                Box::pin(self.select_into(&planned, rows, deadline)).await
            }
            (_, Ran::Written(written)) => {
                let mut effects = self.eval.effects();
                // A generated value counts for more than LAST_INSERT_ID(n).
                effects.last_insert_id.take_if(|_| written.generated_id.is_some());
                Ok(Outcome::Done(Summary {
                    affected_rows: if self.found_rows { written.found } else { written.affected },
                    last_insert_id: effects.last_insert_id.unwrap_or(written.insert_id),
                    info: written.info,
                }))
            }
        }
    }

    async fn select_into(
        &mut self,
        Planned { into, columns, .. }: &Planned,
        mut rows: Rows,
        deadline: Option<Instant>,
    ) -> Result<Outcome> {
        let mut row = None;
        while let Some(chunk) =
            self.kill.guard(deadline, with_sleep(&self.eval, rows.next())).await?
        {
            if chunk_rows(&chunk) > 1 || row.replace(row_of(&chunk, 0, columns)).is_some() {
                let message = "Result consisted of more than one row";
                return Err(SqlError::new(ErrorCode::TooManyRows, message));
            }
        }
        self.keep_effects();
        let Some(row) = row else {
            let message = "No data - zero rows fetched, selected, or processed";
            self.eval.warn(ErrorCode::FetchNoData, message);
            return Ok(Outcome::Done(Summary::default()));
        };
        for ((name, value), column) in into.iter().zip(&row).zip(columns.iter()) {
            self.state.set_user_variable(name, value, &column.data_type, &self.eval)?;
        }
        Ok(Outcome::Done(Summary { affected_rows: 1, ..Summary::default() }))
    }

    /// The values of expressions, which may hold subqueries, as literals.
    pub(super) async fn evaluate(
        &mut self,
        exprs: &[ast::Expr],
        parameters: &[Expr],
    ) -> Result<Vec<Expr>> {
        let (columns, mut rows) = self.collect(Subject::Exprs(exprs), parameters).await?;
        let row = rows.pop().ok_or_else(|| SqlError::internal("a list of values gave no row"))?;
        Ok(row
            .into_iter()
            .zip(columns.iter())
            .map(|(value, column)| Expr::typed_literal(value, column.data_type.clone()))
            .collect())
    }

    /// Runs a query of the node's own making, and returns all of its rows.
    pub(super) async fn query_all(&mut self, text: &str) -> Result<Vec<Vec<Value>>> {
        let statement = Statement::Query(Box::new(parser::parse_query(text)?));
        Ok(self.collect(Subject::Statement(&statement, None), &[]).await?.1)
    }

    async fn collect(
        &mut self,
        subject: Subject<'_>,
        parameters: &[Expr],
    ) -> Result<(Arc<[ResultColumn]>, Vec<Vec<Value>>)> {
        let (planned, Ran::Rows(mut rows)) = self.start(subject, parameters, None, None).await?
        else {
            return Err(SqlError::internal("a query gave no result"));
        };
        let (columns, mut all) = (planned.columns.clone(), Vec::new());
        while let Some(chunk) = self.kill.guard(None, with_sleep(&self.eval, rows.next())).await? {
            all.extend((0..chunk_rows(&chunk)).map(|row| row_of(&chunk, row, &columns)));
        }
        self.keep_effects();
        Ok((columns, all))
    }

    /// With `analyze` the statement really runs, its writes included.
    pub(super) async fn explain(
        &mut self,
        statement: &Statement,
        analyze: bool,
        parameters: &[Expr],
    ) -> Result<Rowset> {
        let subject = Subject::Statement(statement, None);
        let (headers, rows) = if analyze {
            let statistics = Statistics::default();
            let (planned, ran) = self.start(subject, parameters, None, Some(&statistics)).await?;
            if let Ran::Rows(mut rows) = ran {
                while self.kill.guard(None, with_sleep(&self.eval, rows.next())).await?.is_some() {}
            }
            planner::explain(&planned, Some(&|id| statistics.execution(id)))
        } else {
            let catalog = self.node.catalog().latest().await?;
            let mut past = PastTables::default();
            loop {
                let planned = self.plan(subject, parameters, &catalog, Timestamp::MAX, &past).0;
                if planned.is_ok() || !past.load_missing(self.node.kv()).await? {
                    break planner::explain(&planned?, None);
                }
            }
        };
        Ok(Rowset::new(
            &headers.join(","),
            rows.into_iter().map(|row| row.into_iter().map(Value::from).collect()),
        ))
    }

    /// Gets as far as the first row of a query, or the end of a write.
    async fn start(
        &mut self,
        subject: Subject<'_>,
        parameters: &[Expr],
        deadline: Option<Instant>,
        statistics: Option<&Statistics>,
    ) -> Result<(Arc<Planned>, Ran)> {
        let ignores = match subject {
            Subject::Statement(Statement::Insert(insert), _) => Some(insert.ignore),
            Subject::Statement(Statement::Update(update), _) => Some(update.ignore),
            Subject::Statement(Statement::Delete(delete), _) => Some(delete.ignore),
            _ => None,
        };
        self.eval.strict = ignores == Some(false) && self.eval.sql_mode.is_strict();
        let (mut pause, mut first_failure) = (FIRST_RETRY_PAUSE, None);
        loop {
            let error = match self.attempt(subject, parameters, deadline, statistics).await {
                Ok(result) => return Ok(result),
                Err(Stop::Failed(error)) => return Err(error),
                Err(Stop::Retry(error)) => error,
            };
            let (now, config) = (Instant::now(), &self.state.config);
            // As in MySQL, a table that is being altered is waited for longer than a row.
            let is_altered = error.code == ErrorCode::LockWaitTimeout;
            let patience = if is_altered { config.table_lock_wait } else { config.row_lock_wait };
            if now - *first_failure.get_or_insert(now) >= patience {
                return Err(error);
            }
            self.node.observer().retries.add();
            self.eval.take_warnings();
            *self.eval.effects() = Default::default();
            self.kill.guard(deadline, sleep(pause).map(Ok)).await?;
            pause = (pause * 2).min(MAX_RETRY_PAUSE);
        }
    }

    async fn attempt(
        &mut self,
        subject: Subject<'_>,
        parameters: &[Expr],
        deadline: Option<Instant>,
        statistics: Option<&Statistics>,
    ) -> Result<(Arc<Planned>, Ran), Stop> {
        let terms = Terms { deadline, statistics };
        let Ready { planned, basis, lookups } = self.plan_ready(subject, parameters, terms).await?;
        let planned = Arc::new(planned);
        self.watch.keep_plan(&planned, lookups.beyond_tables);
        let plan = &planned.plan;
        let begun = match basis {
            Basis::Row(stored) => {
                let rows = executor::query_of_row(plan, stored, &self.eval)?;
                return Ok((planned, Ran::Rows(rows)));
            }
            Basis::Known => Begun::default(),
            Basis::Fresh(fresh) => Begun { fresh: Some(fresh), own: None },
            Basis::Locks(own) => Begun { fresh: None, own },
        };
        if !lookups.tables.is_empty() {
            self.begin_implicitly();
        }
        if let Some(transaction) = &mut self.transaction {
            transaction.note_lookups(&lookups)?;
        }
        let context = executor::Context {
            env: self.node.env().clone(),
            kv: self.node.kv().clone(),
            eval: self.eval.clone(),
            memory_budget: self.state.config.query_memory_bytes,
            lock_wait: self.state.config.row_lock_wait,
            statistics: statistics.cloned(),
        };
        // Boxed, since each caller up to the connection would copy the largest of these futures.
        let ran = match executor::access(plan) {
            Access::Write => Ran::Written(Box::pin(self.write(plan, context, begun)).await?),
            Access::Lock => {
                let read = self.read_locking(plan, &lookups.tables, context, begun, deadline);
                Ran::Rows(Box::pin(read).await?)
            }
            Access::Read if lookups.waits && lookups.tables.is_empty() => {
                Ran::Rows(Box::pin(self.converse(plan, context, deadline)).await?)
            }
            Access::Read => {
                let fresh = begun.fresh;
                let snapshot = match &mut self.transaction {
                    Some(transaction) if !lookups.tables.is_empty() => {
                        transaction.read_snapshot(fresh)
                    }
                    _ => fresh,
                };
                let own_writes = self.transaction.as_ref().map(|transaction| &transaction.kv);
                let query = pin!(executor::query(plan, context, snapshot, own_writes));
                Ran::Rows(self.kill.guard(deadline, query).await?)
            }
        };
        Ok((planned, ran))
    }

    /// Plans again once past definitions or the rows of `information_schema` are in, and after a
    /// wait for LOCK TABLES.
    async fn plan_ready(
        &mut self,
        subject: Subject<'_>,
        parameters: &[Expr],
        terms: Terms<'_>,
    ) -> Result<Ready, Stop> {
        let mut past = PastTables::default();
        loop {
            let ready = self.plan_current(subject, parameters, terms, &past).await;
            let has_rows = !std::mem::take(&mut self.system_rows).is_empty();
            if ready.is_err() && Box::pin(past.load_missing(self.node.kv())).await? {
                continue;
            }
            let ready = ready?;
            let Lookups { tables, system_tables, .. } = &ready.lookups;
            if !system_tables.is_empty() && !has_rows {
                let statement = match subject {
                    Subject::Statement(statement, _) => Some(statement),
                    Subject::Exprs(_) => None,
                };
                self.eval.take_warnings();
                let rows = Box::pin(self.gather(system_tables, statement, parameters)).await?;
                self.system_rows = rows;
                continue;
            }
            let Some(lock) = self.check_table_locks(tables, &ready.planned.plan)? else {
                return Ok(ready);
            };
            drop(ready);
            self.eval.take_warnings();
            Box::pin(self.wait_for_lock(&lock)).await?;
        }
    }

    async fn plan_current(
        &mut self,
        subject: Subject<'_>,
        parameters: &[Expr],
        terms: Terms<'_>,
        past: &PastTables,
    ) -> Result<Ready, Stop> {
        let cached = self.node.catalog().cached();
        let (planned, lookups) = self.plan(subject, parameters, &cached, Timestamp::MAX, past);
        if let Ok(ready) = &planned
            && executor::access(&ready.plan) == Access::Read
            && ((lookups.tables.is_empty() && !lookups.beyond_tables)
                || self.transaction.as_ref().is_some_and(|open| open.knows(&lookups)))
        {
            return Ok(Ready { planned: planned?, basis: Basis::Known, lookups });
        }
        if let Ok(ready) = &planned
            && terms.statistics.is_none()
            && !lookups.beyond_tables
            && let Some(basis) = self.without_snapshot(&ready.plan, &cached, terms.deadline).await?
        {
            return Ok(Ready { planned: planned?, basis, lookups });
        }
        let fresh = self.node.kv().snapshot().await.map_err(sql_error)?;
        if fresh.catalog_version().0 <= cached.head().version {
            return Ok(Ready { planned: planned?, basis: Basis::Fresh(fresh), lookups });
        }
        let catalog = Box::pin(self.node.catalog().at_least(fresh.catalog_version())).await?;
        self.eval.take_warnings();
        match self.plan(subject, parameters, &catalog, fresh.ts(), past) {
            (Ok(planned), lookups) => Ok(Ready { planned, basis: Basis::Fresh(fresh), lookups }),
            // The table was rewritten just after `fresh`, and the next snapshot will be late enough.
            (Err(error), _)
                if error.code == ErrorCode::TableDefChanged && self.snapshot_ts().is_none() =>
            {
                Err(Stop::Retry(error))
            }
            (Err(error), _) => Err(Stop::Failed(error)),
        }
    }

    /// Begins a plan that needs no snapshot. `None` if it needs one, or its catalog is out of date.
    async fn without_snapshot(
        &mut self,
        plan: &Plan,
        catalog: &Catalog,
        deadline: Option<Instant>,
    ) -> Result<Option<Basis>> {
        let is_current = |published: Timestamp| published.0 <= catalog.head().version;
        let (kv, autocommit) = (self.node.kv(), self.state.config.autocommit);
        if executor::access(plan) == Access::Read {
            let is_alone = autocommit && self.transaction.is_none();
            let Some(key) = executor::only_key(plan).filter(|_| is_alone) else { return Ok(None) };
            let read = pin!(kv.get_latest(std::slice::from_ref(key)).map(Ok));
            let values = self.kill.guard(deadline, read).await?;
            // After the read, so that the row cannot be of a later schema, or of a table dropped by then.
            if !is_current(kv.catalog_version().await.map_err(sql_error)?) {
                return Ok(None);
            }
            return Ok(Some(Basis::Row(values.map_err(sql_error)?.pop().flatten())));
        }
        let mut own = None;
        let transaction = match &mut self.transaction {
            _ if !executor::reads_only_locked_rows(plan) => return Ok(None),
            Some(open) => &mut open.kv,
            None if autocommit => &mut **own.insert(Box::new(kv.begin())),
            None => return Ok(None),
        };
        let published = transaction.start_unread().await.map_err(sql_error)?;
        Ok(is_current(published).then_some(Basis::Locks(own)))
    }

    fn plan(
        &self,
        subject: Subject,
        parameters: &[Expr],
        catalog: &Catalog,
        fresh_ts: Timestamp,
        past: &PastTables,
    ) -> (Result<Planned>, Lookups) {
        let (lookups, catalog) = (Mutex::default(), &self.own_view(catalog));
        let context = StatementContext {
            read_ts: self.snapshot_ts().unwrap_or(fresh_ts),
            parameters: Some(parameters),
            lookups: Some(&lookups),
            past: Some(past),
            ..self.context(catalog)
        };
        let planned = match subject {
            Subject::Statement(statement, key) => {
                let cached = key.and_then(|key| self.plans.plan(key, statement, &context));
                cached.map_or_else(|| planner::plan(statement, &context), Ok)
            }
            Subject::Exprs(exprs) => planner::plan_exprs(exprs, &context),
        };
        (planned, lookups.into_inner())
    }

    /// The timestamp of the open transaction's snapshot, if it has taken one.
    fn snapshot_ts(&self) -> Option<Timestamp> {
        Some(self.transaction.as_ref()?.kv.current_snapshot()?.ts())
    }
}

fn row_of(chunk: &Chunk, row: usize, columns: &[ResultColumn]) -> Vec<Value> {
    match chunk {
        Chunk::Rows(rows) => rows[row].clone(),
        Chunk::Batch(batch) => {
            let cells = batch.columns().iter().zip(columns);
            cells.map(|(array, column)| Value::from_array(array, row, &column.data_type)).collect()
        }
    }
}
