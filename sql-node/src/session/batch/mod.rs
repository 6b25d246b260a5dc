//! Starts, resumes, cancels and lists batch jobs.

mod workers;

use std::collections::BTreeMap;

use copra_compute::{DataType, ErrorCode, Expr, Result, SqlError, Value};

use super::context::StatementContext;
use super::rowset::{Rowset, row};
use super::{Chunk, Outcome, Session, variables};
use crate::accounts::Privileges;
use crate::batch::record::{self, Job};
use crate::batch::{Batch, BatchCommand, Page, Pager, Recipe};
use crate::executor::sql_error;
use crate::parser::{Cursor, Options};
use crate::planner;

/// A job whose node has been silent for this long is shown as interrupted.
const SILENCE_MS: u64 = 4000;

/// These say how hard a job may work, and not what it means, so a resumed job takes the session's.
const TUNING: [&str; 5] = [
    "batch_concurrency",
    "copra_query_memory",
    "copra_transaction_memory",
    "innodb_lock_wait_timeout",
    "lock_wait_timeout",
];

fn stored(literal: &Expr) -> (Value, DataType) {
    (literal.as_literal().cloned().unwrap_or(Value::Null), literal.ty().clone())
}

fn literals(values: &[(Value, DataType)]) -> Vec<Expr> {
    values.iter().map(|(value, ty)| Expr::typed_literal(value.clone(), ty.clone())).collect()
}

impl Session {
    pub(super) async fn batch(
        &mut self,
        command: &BatchCommand,
        parameters: &[Expr],
    ) -> Result<Outcome> {
        let rows = match command {
            BatchCommand::Start(batch) => self.start_batch(batch, parameters).await?,
            BatchCommand::Resume(id) => self.resume_batch(*id).await?,
            BatchCommand::Show => self.list_batches().await?,
            BatchCommand::Cancel(id) => {
                self.own_job(*id).await?;
                record::remove(self.node.kv(), *id).await?;
                return Ok(Outcome::Done(Default::default()));
            }
        };
        Ok(self.respond_with(rows))
    }

    /// The pages commit by themselves, in other sessions.
    fn require_free_hands(&self) -> Result<()> {
        self.require_writable()?;
        if self.transaction.is_some() {
            let message = "BATCH commits page by page, so it cannot run inside a transaction";
            return Err(SqlError::new(ErrorCode::CantDoThisDuringTransaction, message));
        }
        if self.table_lock.is_some() {
            let message = "BATCH cannot run while the session holds LOCK TABLES";
            return Err(SqlError::new(ErrorCode::LockOrActiveTransaction, message));
        }
        Ok(())
    }

    async fn start_batch(&mut self, batch: &Batch, parameters: &[Expr]) -> Result<Rowset> {
        if !batch.dry_run {
            self.require_free_hands()?;
        }
        let recipe = self.recipe(batch, parameters).await?;
        if recipe.is_unindexed {
            let message = "No index starts with the paging column, so every page scans the table";
            self.eval.warn(ErrorCode::BadBatch, message);
        }
        let user_variables = self.state.user_variables.iter();
        let mut job = Job {
            id: 0,
            owner: self.identity.clone(),
            text: batch.text.clone(),
            pages: 0,
            database: self.state.database.clone(),
            table_created_ms: recipe.table.created_ms,
            column: recipe.column,
            data_type: recipe.data_type.clone(),
            started_micros: self.eval.now_micros,
            last_insert_id: self.state.last_insert_id,
            parameters: parameters.iter().map(stored).collect(),
            user_variables: user_variables
                .filter(|_| batch.text.contains('@'))
                .map(|(name, value)| (name.clone(), stored(value)))
                .collect(),
            system_variables: self.state.variables.changed().clone(),
        };
        self.process.set_progress("finding pages");
        let mut reader = self.worker_for(&job)?;
        let pages = self.kill.guard(None, reader.find_pages(&recipe, batch, parameters)).await?;
        if batch.dry_run {
            return Ok(list_pages(pages, recipe.data_type));
        }
        job.pages = pages.len() as u64;
        if !pages.is_empty() {
            job.id = self.node.ids().batch_job_id().await?;
            let pages = record::create(self.node.kv(), &job, pages).await?;
            self.run_pages(&job, batch, recipe, pages).await?;
        }
        Ok(succeeded(&job))
    }

    async fn resume_batch(&mut self, id: u64) -> Result<Rowset> {
        self.require_free_hands()?;
        let job = self.own_job(id).await?;
        let pages = record::pending(self.node.kv(), id).await?;
        if !pages.is_empty() {
            let batch = Batch::parse(&mut Cursor::new(job.text.as_bytes(), Options::default()))?;
            let mut planner = self.worker_for(&job)?;
            let recipe = planner.recipe(&batch, &literals(&job.parameters)).await?;
            recipe.require_fit(&job)?;
            self.run_pages(&job, &batch, recipe, pages).await?;
        }
        Ok(succeeded(&job))
    }

    /// Also checks the statement, and the account's privileges for it.
    async fn recipe(&mut self, batch: &Batch, parameters: &[Expr]) -> Result<Recipe> {
        let catalog = self.node.catalog().latest().await?;
        let catalog = self.own_view(&catalog);
        let context = StatementContext { parameters: Some(parameters), ..self.context(&catalog) };
        planner::describe(&batch.statement, &context)?;
        Recipe::of(batch, parameters.len(), &catalog, self.state.database.as_deref())
    }

    /// A session with the job's account, in which the job's statement means what it first did.
    fn worker_for(&self, job: &Job) -> Result<Session> {
        let mut worker = Session::new(self.node.clone(), 0, Vec::new())?;
        worker.identity = job.owner.clone();
        let mut settings: BTreeMap<_, _> = job.system_variables.clone();
        for name in TUNING {
            settings.insert(name.into(), self.state.variables.get(variables::find(name)?));
        }
        settings.insert("autocommit".into(), true.into());
        settings.insert("max_execution_time".into(), 0_u64.into());
        settings.insert("sql_select_limit".into(), u64::MAX.into());
        settings.insert("transaction_read_only".into(), false.into());
        let state = &mut worker.state;
        state.variables = settings.into();
        state.config = state.variables.config()?;
        // The connection's id makes the worker wait for LOCK TABLES, as a client does.
        state.connection_id = self.state.connection_id;
        state.last_insert_id = job.last_insert_id;
        state.database.clone_from(&job.database);
        if job.owner.is_same_account(&self.identity) {
            state.temporary_tables.clone_from(&self.state.temporary_tables);
        }
        for (name, (value, ty)) in &job.user_variables {
            state
                .user_variables
                .insert(name.clone(), Expr::typed_literal(value.clone(), ty.clone()));
        }
        worker.begin_statement();
        worker.eval.now_micros = job.started_micros;
        Ok(worker)
    }

    async fn find_pages(
        &mut self,
        recipe: &Recipe,
        batch: &Batch,
        parameters: &[Expr],
    ) -> Result<Vec<Page>> {
        let ty = &recipe.data_type;
        let mut pager = Pager::new(ty.clone(), batch.page_rows);
        self.run_planned(&recipe.bounds, parameters).await?;
        while let Some(chunk) = self.fetch().await? {
            match chunk {
                Chunk::Rows(rows) => pager.add(rows.len(), |row| rows[row][0].clone())?,
                Chunk::Batch(rows) => {
                    pager.add(rows.num_rows(), |row| Value::from_array(rows.column(0), row, ty))?
                }
            }
        }
        Ok(pager.finish())
    }

    /// Another account's job is for those with SUPER.
    async fn own_job(&mut self, id: u64) -> Result<Job> {
        let catalog = self.node.catalog().latest().await?;
        let job = record::find(self.node.kv(), id).await?;
        if !job.owner.is_same_account(&self.identity) {
            self.identity.rights(&catalog).require_global(Privileges::SUPER)?;
        }
        Ok(job)
    }

    async fn list_batches(&mut self) -> Result<Rowset> {
        let catalog = self.node.catalog().latest().await?;
        let snapshot = self.node.kv().snapshot().await.map_err(sql_error)?;
        let mut jobs = record::list(&snapshot, u64::MAX).await?;
        jobs.retain(|job| self.identity.rights(&catalog).sees_sessions_of(job.owner.user()));
        let mut rows = Vec::new();
        for job in jobs {
            let remaining = record::remaining(&snapshot, job.id).await?;
            let status = record::status(&snapshot, job.id).await?;
            let failure = status.failure.filter(|_| remaining > 0);
            let state = match failure {
                _ if remaining == 0 => "finished",
                Some(_) => "failed",
                None if status.seen_ms + SILENCE_MS > self.node.env().wall_ms() => "running",
                None => "interrupted",
            };
            let done = job.pages - remaining;
            rows.push(row![
                job.id,
                state,
                job.pages,
                done,
                job.owner.user(),
                job.database,
                job.text,
                failure
            ]);
        }
        Ok(Rowset::new("#id,status,#pages,#pages done,user,=database,statement,error", rows))
    }
}

fn succeeded(job: &Job) -> Rowset {
    Rowset::new("#number of jobs,job status", [row![job.pages, "all succeeded"]])
}

fn list_pages(pages: Vec<Page>, bound: DataType) -> Rowset {
    let rows =
        (1_u64..).zip(pages).map(|(number, page)| row![number, page.first, page.last, page.rows]);
    let mut listed = Rowset::new("#page,first,last,#rows", rows);
    listed.columns[1].1 = bound.clone();
    listed.columns[2].1 = bound;
    listed
}
