//! Runs a job's pages, several at a time, each in a session and a transaction of its own.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use copra_compute::{ErrorCode, Expr, Result, SqlError, Warnings};
use copra_kv_client::LockWait;
use futures::FutureExt;
use parking_lot::Mutex;
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep, timeout_at};

use super::literals;
use crate::batch::record::{self, Job, Status};
use crate::batch::{Batch, Page, Recipe};
use crate::executor::sql_error;
use crate::session::{KillHandle, Session, variables};

const HEARTBEAT: Duration = Duration::from_secs(1);
/// Pages that share index or parent rows can deadlock, and a failover can cut one off.
const MAX_ATTEMPTS: u32 = 10;
const RETRY_PAUSE: Duration = Duration::from_millis(20);

/// What the workers of a job share.
struct Work {
    job: Job,
    batch: Batch,
    recipe: Recipe,
    queue: Mutex<VecDeque<(Bytes, Page)>>,
}

/// Dropping it stops the workers, and so rolls their pages back.
struct Crew(Vec<KillHandle>);

impl Drop for Crew {
    fn drop(&mut self) {
        self.0.iter().for_each(KillHandle::kill);
    }
}

impl Session {
    pub(super) async fn run_pages(
        &mut self,
        job: &Job,
        batch: &Batch,
        recipe: Recipe,
        pages: Vec<(Bytes, Page)>,
    ) -> Result<()> {
        let concurrency = self.state.variables.get(variables::find("batch_concurrency")?);
        let workers = pages.len().min(concurrency.as_u64().unwrap_or(1) as usize);
        let mut done = job.pages - pages.len() as u64;
        if recipe.adds_rows {
            self.node.ids().pass_other_nodes(&recipe.table).await;
        }
        let work = Arc::new(Work {
            job: job.clone(),
            batch: batch.clone(),
            recipe,
            queue: Mutex::new(pages.into()),
        });
        let (sender, mut reports) = mpsc::unbounded_channel();
        let mut crew = Crew(Vec::new());
        for _ in 0..workers {
            let worker = self.worker_for(job)?;
            crew.0.push(worker.kill_handle());
            self.node.env().spawn(worker.work(work.clone(), sender.clone()).boxed());
        }
        drop(sender);

        let (kv, mut crew) = (self.node.kv().clone(), Some(crew));
        let (mut failure, mut heartbeat_at) = (None, Instant::now());
        loop {
            self.process.set_progress(format!("batch {}: {done}/{} pages", job.id, job.pages));
            if Instant::now() >= heartbeat_at {
                let status = Status { seen_ms: self.node.env().wall_ms(), failure: None };
                if let Err(error) = record::set_status(&kv, job.id, &status).await {
                    tracing::debug!("the status of batch job {} was not stored: {error}", job.id);
                }
                heartbeat_at = Instant::now() + HEARTBEAT;
            }
            let next = timeout_at(heartbeat_at, reports.recv());
            let report = match crew {
                Some(_) => self.kill.guard(None, next.map(Ok)).await,
                None => Ok(next.await),
            };
            match report {
                Ok(Ok(None)) => break,
                Ok(Ok(Some(Ok(warnings)))) => {
                    self.eval.add_warnings(warnings);
                    done += 1;
                }
                Ok(Ok(Some(Err(error)))) | Err(error) => {
                    failure.get_or_insert(error);
                    crew = None;
                }
                Ok(Err(_heartbeat_is_due)) => {}
            }
        }
        if failure.is_none() && done == job.pages {
            // The pages of a cancelled job are gone as if they were done.
            return record::find(&kv, job.id).await.map(drop).map_err(|error| match error.code {
                ErrorCode::NoSuchBatchJob => {
                    let message = format!("Batch job {} was cancelled", job.id);
                    SqlError::new(ErrorCode::QueryInterrupted, message)
                }
                _ => error,
            });
        }
        let error = failure.unwrap_or_else(|| SqlError::internal("a worker stopped"));
        let status = Status { seen_ms: 0, failure: Some(error.message.clone()) };
        if let Err(error) = record::set_status(&kv, job.id, &status).await {
            tracing::warn!("the failure of batch job {} was not stored: {error}", job.id);
        }
        let message = format!(
            "{} ({done} of {} pages are committed; RESUME BATCH {} runs the rest)",
            error.message, job.pages, job.id
        );
        Err(SqlError::new(error.code, message))
    }

    /// Reports each page's warnings, or the error that stops the worker.
    async fn work(mut self, work: Arc<Work>, reports: mpsc::UnboundedSender<Result<Warnings>>) {
        loop {
            let Some((key, page)) = work.queue.lock().pop_front() else { return };
            let outcome = self.settle_page(&work, &key, &page).await;
            let has_failed = outcome.is_err();
            if reports.send(outcome).is_err() || has_failed {
                return;
            }
        }
    }

    /// Trying again is safe even after an unknown outcome, since the page's key tells.
    async fn settle_page(&mut self, work: &Work, key: &Bytes, page: &Page) -> Result<Warnings> {
        let mut attempts = 1;
        loop {
            self.begin_statement();
            self.eval.now_micros = work.job.started_micros;
            self.state.last_insert_id = work.job.last_insert_id;
            let outcome = self.run_page(work, key, page).await;
            if let Some(unfinished) = self.transaction.take() {
                unfinished.kv.rollback().await;
            }
            let Err(error) = outcome else { return Ok(self.eval.take_warnings()) };
            let is_passing =
                matches!(error.code, ErrorCode::LockDeadlock | ErrorCode::OutcomeUnknown);
            if !is_passing || attempts == MAX_ATTEMPTS {
                return Err(error);
            }
            sleep(RETRY_PAUSE * attempts).await;
            attempts += 1;
        }
    }

    async fn run_page(&mut self, work: &Work, key: &Bytes, page: &Page) -> Result<()> {
        let (transaction, wait) = (self.new_transaction(), self.state.config.row_lock_wait);
        let kv = &mut self.transaction.insert(transaction).kv;
        let lock = async {
            kv.lock(std::slice::from_ref(key), LockWait::For(wait)).await.map_err(sql_error)
        };
        if self.kill.guard(None, lock).await?.iter().all(|row| row.value.is_none()) {
            return Ok(());
        }
        kv.delete(key.clone()).map_err(sql_error)?;
        let mut parameters = literals(&work.job.parameters);
        for bound in [&page.first, &page.last] {
            parameters.push(Expr::typed_literal(bound.clone(), work.job.data_type.clone()));
        }
        let statement =
            if page.first.is_null() { &work.recipe.null_page } else { &work.recipe.page };
        self.run_planned(statement, &parameters).await?;
        if !self.eval.effects().variables.is_empty() {
            let message = "BATCH cannot assign a variable, as its pages run in separate sessions";
            return Err(SqlError::new(ErrorCode::BadBatch, message));
        }
        // The page was planned by name, on a catalog no newer than this.
        let catalog = self.own_view(&self.node.catalog().cached());
        let (count, database) = (work.job.parameters.len(), work.job.database.as_deref());
        Recipe::of(&work.batch, count, &catalog, database)?.require_fit(&work.job)?;
        self.commit().await
    }
}
