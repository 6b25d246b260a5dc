//! Runs a planned statement that writes or locks rows, in the open transaction or in its own.

use std::sync::Arc;

use copra_compute::ErrorCode;
use copra_kv_client::{KvError, Snapshot, Transaction};
use tokio::time::Instant;

use super::Session;
use super::effects::with_sleep;
use super::query::Stop;
use crate::catalog::{Catalog, Table};
use crate::executor::{self, Rows, WriteOptions, Written, sql_error};
use crate::planner::plan::{InsertRows, OnConflict, Operator, Plan};

/// How a statement that writes or locks has begun. Either way, its catalog was current by then.
#[derive(Default)]
pub(super) struct Begun {
    /// Taken for it, unless it reads only the rows that it locks.
    pub fresh: Option<Snapshot>,
    /// With neither a snapshot nor an open transaction: its own, which has a start timestamp.
    pub own: Option<Box<Transaction>>,
}

impl Session {
    pub(super) async fn write(
        &mut self,
        plan: &Plan,
        context: executor::Context,
        begun: Begun,
    ) -> Result<Written, Stop> {
        self.require_writable()?;
        let targets = written_tables(plan);
        let catalog = self.state.config.foreign_key_checks.then(|| self.node.catalog().cached());
        let linked =
            catalog.as_ref().map_or(Ok(Vec::new()), |catalog| linked(plan, &targets, catalog))?;
        self.hold(&targets).await?;
        self.hold(&linked).await?;
        let node = self.node.clone();
        let (autocommit, foreign_keys) = (self.transaction.is_none(), catalog.as_ref());
        let options =
            WriteOptions { ids: node.ids(), catalogs: node.catalog(), autocommit, foreign_keys };
        let written = match &mut self.transaction {
            Some(open) => {
                open.kv.set_spill_bytes(self.state.config.transaction_memory_bytes);
                let before = open.kv.savepoint();
                let write =
                    Box::pin(executor::write(plan, context, begun.fresh, &mut open.kv, options));
                let written = self.kill.guard(None, with_sleep(&self.eval, write)).await;
                if written.is_err() {
                    open.kv.rollback_to(before);
                }
                open.kv.release(before);
                written.map_err(Stop::from)
            }
            None => self.write_and_commit(plan, &linked, context, begun, options).await,
        };
        let written = match written {
            Err(Stop::Failed(error)) if error.code == ErrorCode::AutoincReserveTaken => {
                node.ids().discard_spare(&targets[0]).await;
                return Err(if can_repeat(plan) { Stop::Retry(error) } else { error.into() });
            }
            written => written?,
        };
        let own = targets.into_iter().map(|table| (table, written.affected));
        for (table, rows) in own.chain(written.cascaded.iter().cloned()) {
            match &mut self.transaction {
                Some(open) => {
                    open.note_write(&table, rows);
                    open.passed_snapshot |= written.passed_snapshot;
                }
                None => node.activity().record(&table, rows),
            }
        }
        self.state.last_insert_id = written.generated_id.unwrap_or(self.state.last_insert_id);
        Ok(written)
    }

    /// SELECT ... FOR UPDATE or FOR SHARE over `tables`.
    pub(super) async fn read_locking(
        &mut self,
        plan: &Plan,
        tables: &[Arc<Table>],
        context: executor::Context,
        Begun { fresh, own }: Begun,
        deadline: Option<Instant>,
    ) -> Result<Rows, Stop> {
        if locks_exclusively(plan) {
            self.require_writable()?;
        }
        self.hold(tables).await?;
        let Some(open) = &mut self.transaction else {
            let mut own = self.own_transaction(own);
            fresh.iter().for_each(|fresh| own.start_at(fresh));
            let rows = self
                .kill
                .guard(deadline, executor::locking_query(plan, context, fresh, &mut own))
                .await;
            own.rollback().await;
            return Ok(rows?);
        };
        fresh.iter().for_each(|fresh| open.kv.start_at(fresh));
        let query = async {
            open.kv.spill_if_full().await.map_err(sql_error)?;
            executor::locking_query(plan, context, fresh, &mut open.kv).await
        };
        Ok(self.kill.guard(deadline, query).await?)
    }

    fn own_transaction(&mut self, begun: Option<Box<Transaction>>) -> Transaction {
        let kv = begun.map_or_else(|| self.node.kv().begin(), |begun| *begun);
        self.adopt_transaction(kv).kv
    }

    /// Waits out a schema change that has begun, and makes later ones wait for the open transaction.
    async fn hold(&mut self, tables: &[Arc<Table>]) -> Result<(), Stop> {
        for table in tables {
            // A transaction that holds the table goes on, since the change is waiting for it.
            if self.transaction.as_ref().is_some_and(|open| open.holds(table)) {
                continue;
            }
            if table.retiring {
                return Err(Stop::Retry(sql_error(KvError::LockWaitTimeout)));
            }
            if let Some(open) = &mut self.transaction {
                open.hold(&self.node, table).await;
            }
        }
        Ok(())
    }

    async fn write_and_commit(
        &mut self,
        plan: &Plan,
        linked: &[Arc<Table>],
        context: executor::Context,
        Begun { fresh, own }: Begun,
        options: WriteOptions<'_>,
    ) -> Result<Written, Stop> {
        let mut transaction = self.own_transaction(own);
        linked.iter().for_each(|table| transaction.uses_schema(table.id.0, table.version));
        let write = Box::pin(executor::write(plan, context, fresh, &mut transaction, options));
        let written = match self.kill.guard(None, with_sleep(&self.eval, write)).await {
            Ok(written) => written,
            Err(error) => {
                // The client's next statement must not find the locks of this one.
                transaction.rollback().await;
                // A spill finds a schema change as a commit does.
                let is_outdated = error.code == ErrorCode::TableDefChanged && can_repeat(plan);
                return Err(if is_outdated { Stop::Retry(error) } else { error.into() });
            }
        };
        match Box::pin(transaction.commit()).await {
            Ok(_) => {
                self.node.observer().commits.add();
                Ok(written)
            }
            Err(error @ (KvError::SchemaChanged { .. } | KvError::LockLost))
                if can_repeat(plan) =>
            {
                Err(Stop::Retry(sql_error(error)))
            }
            Err(error) => Err(written.commit_error(error).into()),
        }
    }
}

/// The other tables that foreign keys may bring into a write. `catalog` may be newer than the plan.
fn linked(plan: &Plan, targets: &[Arc<Table>], catalog: &Catalog) -> Result<Vec<Arc<Table>>, Stop> {
    let only_adds = matches!(&plan.operator, Operator::Insert(insert) if matches!(insert.on_conflict, OnConflict::Fail));
    let linked = executor::linked_tables(targets, only_adds, catalog);
    let is_outdated = |table: &&Arc<Table>| {
        let current = catalog.table(&table.database, &table.name);
        current.is_none_or(|current| (current.id, current.version) != (table.id, table.version))
    };
    match targets.iter().filter(|_| !linked.is_empty()).find(is_outdated) {
        Some(table) => Err(Stop::Retry(sql_error(KvError::SchemaChanged { table: table.id.0 }))),
        None => Ok(linked),
    }
}

pub(super) fn locks_exclusively(plan: &Plan) -> bool {
    matches!(&plan.operator, Operator::SelectLock(lock) if lock.exclusive)
        || plan.inputs.iter().any(locks_exclusively)
}

fn can_repeat(plan: &Plan) -> bool {
    !matches!(&plan.operator, Operator::Insert(insert) if matches!(insert.rows, InsertRows::Stream(_)))
}

pub(super) fn written_tables(plan: &Plan) -> Vec<Arc<Table>> {
    let targets = match &plan.operator {
        Operator::Insert(insert) => return vec![insert.target.table.clone()],
        Operator::Update(update) => &update.targets[..],
        Operator::Delete(delete) => &delete.targets[..],
        _ => &[],
    };
    targets.iter().map(|target| target.table.table.clone()).collect()
}
