//! Plans and runs queries and the statements that change rows.
//!
//! A statement is planned against the node's cached catalog, and then takes its snapshot. The
//! snapshot's timestamp says whether that catalog was current. It nearly always was; if not, the
//! statement is planned again. So seeing other nodes' schema changes at once costs no extra call.

use std::sync::Arc;
use std::time::Duration;

use copra_compute::{ErrorCode, Expr, Result, SqlError, Value};
use copra_kv_client::{KvError, Snapshot};
use copra_proto::ids::Timestamp;
use futures::FutureExt;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use super::context::{Lookups, StatementContext};
use super::rowset::Rowset;
use super::transaction::{OpenTransaction, WrittenTable, schema_changed};
use super::{Chunk, Outcome, ResultColumn, Session, Source, Summary};
use crate::catalog::{Catalog, Table, TableId};
use crate::executor::{self, Access, Rows, Statistics, Written, sql_error};
use crate::parser::{self, Statement, ast};
use crate::planner::plan::{Operator, Plan};
use crate::planner::{self, Planned};

const FIRST_RETRY_PAUSE: Duration = Duration::from_millis(2);
const MAX_RETRY_PAUSE: Duration = Duration::from_millis(100);

/// What is to be planned.
#[derive(Clone, Copy)]
enum Subject<'a> {
    Statement(&'a Statement),
    /// One row of these values.
    Exprs(&'a [ast::Expr]),
}

/// A plan that is right for the snapshot that it will read.
struct Ready {
    planned: Planned,
    /// Taken for this statement. `None` if the plan only reads, and the transaction's will do.
    fresh: Option<Snapshot>,
    lookups: Lookups,
}

enum Ran {
    Rows(Rows),
    Written(Written),
}

/// Why an attempt ended without a result.
enum Stop {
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
        let limit = self
            .state
            .config
            .max_execution_time
            .filter(|_| matches!(statement, Statement::Query(_)));
        let deadline = limit.map(|limit| Instant::now() + limit);
        match self.start(Subject::Statement(statement), parameters, deadline, None).await? {
            (planned, Ran::Rows(rows)) => {
                Ok(self.respond(planned.columns, Source::Query(rows), deadline))
            }
            (_, Ran::Written(written)) => Ok(Outcome::Done(Summary {
                affected_rows: if self.found_rows { written.found } else { written.affected },
                last_insert_id: written.insert_id,
                info: written.info,
            })),
        }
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
            .zip(columns)
            .map(|(value, column)| Expr::typed_literal(value, column.data_type))
            .collect())
    }

    /// Runs a query of the node's own making, and returns all of its rows.
    pub(super) async fn query_all(&mut self, text: &str) -> Result<Vec<Vec<Value>>> {
        let statement = Statement::Query(Box::new(parser::parse_query(text)?));
        Ok(self.collect(Subject::Statement(&statement), &[]).await?.1)
    }

    async fn collect(
        &mut self,
        subject: Subject<'_>,
        parameters: &[Expr],
    ) -> Result<(Vec<ResultColumn>, Vec<Vec<Value>>)> {
        let (Planned { columns, .. }, Ran::Rows(mut rows)) =
            self.start(subject, parameters, None, None).await?
        else {
            return Err(SqlError::internal("a query gave no result"));
        };
        let mut all = Vec::new();
        while let Some(chunk) = self.kill.guard(None, rows.next()).await? {
            match chunk {
                Chunk::Rows(rows) => all.extend(rows),
                Chunk::Batch(batch) => all.extend((0..batch.num_rows()).map(|row| {
                    let cells = batch.columns().iter().zip(&columns);
                    cells
                        .map(|(array, column)| Value::from_array(array, row, &column.data_type))
                        .collect()
                })),
            }
        }
        Ok((columns, all))
    }

    /// With `analyze` the statement really runs, its writes included.
    pub(super) async fn explain(
        &mut self,
        statement: &Statement,
        analyze: bool,
        parameters: &[Expr],
    ) -> Result<Rowset> {
        let subject = Subject::Statement(statement);
        let (headers, rows) = if analyze {
            let statistics = Statistics::default();
            let (planned, ran) = self.start(subject, parameters, None, Some(&statistics)).await?;
            if let Ran::Rows(mut rows) = ran {
                while self.kill.guard(None, rows.next()).await?.is_some() {}
            }
            planner::explain(&planned, Some(&|id| statistics.execution(id)))
        } else {
            let catalog = self.node.catalog().latest().await?;
            planner::explain(&self.plan(subject, parameters, &catalog, Timestamp::MAX).0?, None)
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
    ) -> Result<(Planned, Ran)> {
        let ignores = match subject {
            Subject::Statement(Statement::Insert(insert)) => Some(insert.ignore),
            Subject::Statement(Statement::Update(update)) => Some(update.ignore),
            Subject::Statement(Statement::Delete(delete)) => Some(delete.ignore),
            _ => None,
        };
        self.eval.strict = ignores == Some(false) && self.eval.sql_mode.is_strict();
        let (mut pause, mut give_up_at) = (FIRST_RETRY_PAUSE, None);
        loop {
            let error = match self.attempt(subject, parameters, deadline, statistics).await {
                Ok(result) => return Ok(result),
                Err(Stop::Failed(error)) => return Err(error),
                Err(Stop::Retry(error)) => error,
            };
            let now = Instant::now();
            if now >= *give_up_at.get_or_insert(now + self.state.config.row_lock_wait) {
                return Err(error);
            }
            self.eval.take_warnings();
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
    ) -> Result<(Planned, Ran), Stop> {
        let Ready { planned, fresh, lookups } = self.plan_current(subject, parameters).await?;
        let plan = &planned.plan;
        let access = executor::access(plan);
        if access == Access::Write {
            self.require_writable()?;
        }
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
        let ran = match (access, fresh) {
            (Access::Write, Some(fresh)) => Ran::Written(self.write(plan, context, fresh).await?),
            (Access::Lock, Some(fresh)) => {
                let mut own = self.transaction.is_none().then(|| self.new_transaction());
                let transaction =
                    self.transaction.as_mut().or(own.as_mut()).expect("one was just made");
                let locking = executor::locking_query(plan, context, fresh, &mut transaction.kv);
                Ran::Rows(self.kill.guard(deadline, locking).await?)
            }
            (_, fresh) => {
                let snapshot = match &mut self.transaction {
                    Some(transaction) if !lookups.tables.is_empty() => {
                        transaction.read_snapshot(fresh)
                    }
                    _ => fresh,
                };
                let own_writes = self.transaction.as_ref().map(|transaction| &transaction.kv);
                Ran::Rows(
                    self.kill
                        .guard(deadline, executor::query(plan, context, snapshot, own_writes))
                        .await?,
                )
            }
        };
        Ok((planned, ran))
    }

    async fn plan_current(
        &mut self,
        subject: Subject<'_>,
        parameters: &[Expr],
    ) -> Result<Ready, Stop> {
        let cached = self.node.catalog().cached();
        let (planned, lookups) = self.plan(subject, parameters, &cached, Timestamp::MAX);
        if let Ok(ready) = &planned
            && executor::access(&ready.plan) == Access::Read
            && ((lookups.tables.is_empty() && !lookups.beyond_tables)
                || self.transaction.as_ref().is_some_and(|open| open.knows(&lookups)))
        {
            return Ok(Ready { planned: planned?, fresh: None, lookups });
        }
        let fresh = self.node.kv().snapshot().await.map_err(sql_error)?;
        if fresh.catalog_version().0 <= cached.head().version {
            return Ok(Ready { planned: planned?, fresh: Some(fresh), lookups });
        }
        let catalog = self.node.catalog().at_least(fresh.catalog_version()).await?;
        self.eval.take_warnings();
        match self.plan(subject, parameters, &catalog, fresh.ts()) {
            (Ok(planned), lookups) => Ok(Ready { planned, fresh: Some(fresh), lookups }),
            // The table was rewritten just after `fresh`, and the next snapshot will be late enough.
            (Err(error), _)
                if error.code == ErrorCode::TableDefChanged && self.snapshot_ts().is_none() =>
            {
                Err(Stop::Retry(error))
            }
            (Err(error), _) => Err(Stop::Failed(error)),
        }
    }

    fn plan(
        &self,
        subject: Subject,
        parameters: &[Expr],
        catalog: &Catalog,
        fresh_ts: Timestamp,
    ) -> (Result<Planned>, Lookups) {
        let lookups = Mutex::default();
        let context = StatementContext {
            read_ts: self.snapshot_ts().unwrap_or(fresh_ts),
            parameters: Some(parameters),
            lookups: Some(&lookups),
            ..self.context(catalog)
        };
        let planned = match subject {
            Subject::Statement(statement) => planner::plan(statement, &context),
            Subject::Exprs(exprs) => planner::plan_exprs(exprs, &context),
        };
        (planned, lookups.into_inner())
    }

    /// The timestamp of the open transaction's snapshot, if it has taken one.
    fn snapshot_ts(&self) -> Option<Timestamp> {
        Some(self.transaction.as_ref()?.kv.current_snapshot()?.ts())
    }

    async fn write(
        &mut self,
        plan: &Plan,
        context: executor::Context,
        fresh: Snapshot,
    ) -> Result<Written, Stop> {
        let targets = written_tables(plan);
        // A transaction that has written the table goes on: the schema change is waiting for it.
        let must_wait = |table: &&Arc<Table>| {
            table.retiring
                && !self.transaction.as_ref().is_some_and(|open| open.has_written(table.id))
        };
        if targets.iter().any(must_wait) {
            return Err(Stop::Retry(sql_error(KvError::LockWaitTimeout)));
        }
        let written = match &mut self.transaction {
            Some(open) => {
                for table in &targets {
                    if !open.has_written(table.id) {
                        let _token = self.node.open_writers().join(table.id);
                        open.written.push(WrittenTable {
                            id: table.id,
                            version: table.version,
                            _token,
                        });
                    }
                }
                let before = open.kv.savepoint();
                let write =
                    executor::write(plan, context, fresh, &mut open.kv, self.node.ids(), false);
                self.kill.guard(None, write).await.inspect_err(|_| open.kv.rollback_to(before))?
            }
            None => self.write_and_commit(plan, context, fresh, &targets).await?,
        };
        targets.iter().for_each(|table| self.node.activity().record(table, written.affected));
        self.state.last_insert_id = written.generated_id.unwrap_or(self.state.last_insert_id);
        Ok(written)
    }

    async fn write_and_commit(
        &mut self,
        plan: &Plan,
        context: executor::Context,
        fresh: Snapshot,
        targets: &[&Arc<Table>],
    ) -> Result<Written, Stop> {
        let _tokens: Vec<_> =
            targets.iter().map(|table| self.node.open_writers().join(table.id)).collect();
        let mut transaction = self.new_transaction().kv;
        let write = executor::write(plan, context, fresh, &mut transaction, self.node.ids(), true);
        let written = match self.kill.guard(None, write).await {
            Ok(written) => written,
            Err(error) => {
                // The client's next statement must not find the locks of this one.
                transaction.rollback().await;
                return Err(error.into());
            }
        };
        match transaction.commit().await {
            Ok(_) => Ok(written),
            Err(KvError::AlreadyExists { key }) => Err(written.duplicate_error(&key).into()),
            Err(error @ (KvError::SchemaChanged { .. } | KvError::LockLost)) => {
                Err(Stop::Retry(sql_error(error)))
            }
            Err(error) => Err(sql_error(error).into()),
        }
    }
}

impl OpenTransaction {
    pub(super) fn has_written(&self, table: TableId) -> bool {
        self.written.iter().any(|written| written.id == table)
    }

    /// Whether a plain read of these tables needs neither a new snapshot nor a newer catalog.
    fn knows(&self, lookups: &Lookups) -> bool {
        self.kv.current_snapshot().is_some()
            && !lookups.beyond_tables
            && lookups.tables.iter().all(|(id, _)| self.known_tables.contains(id))
    }

    /// Fails if a table has changed since the transaction wrote it, as its commit would.
    fn note_lookups(&mut self, lookups: &Lookups) -> Result<()> {
        for &(id, version) in &lookups.tables {
            if self.written.iter().any(|written| written.id == id && written.version != version) {
                return Err(schema_changed());
            }
            if self.kv.current_snapshot().is_some() && !self.known_tables.contains(&id) {
                self.known_tables.push(id);
            }
        }
        Ok(())
    }

    /// What a plain read sees. Under REPEATABLE READ that is the snapshot of the first.
    fn read_snapshot(&mut self, fresh: Option<Snapshot>) -> Option<Snapshot> {
        if self.kv.current_snapshot().is_none() && !self.read_committed {
            self.kv.set_snapshot(fresh.clone());
        }
        self.kv.current_snapshot().cloned().or(fresh)
    }
}

fn written_tables(plan: &Plan) -> Vec<&Arc<Table>> {
    let targets = match &plan.operator {
        Operator::Insert(insert) => return vec![&insert.target.table],
        Operator::Update(update) => &update.targets[..],
        Operator::Delete(delete) => &delete.targets[..],
        _ => &[],
    };
    targets.iter().map(|target| &target.table.table).collect()
}
