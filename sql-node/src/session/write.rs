//! Runs a planned statement that writes or locks rows, in the open transaction or in its own.

use std::sync::Arc;

use copra_kv_client::{KvError, Snapshot};
use tokio::time::Instant;

use super::Session;
use super::effects::with_sleep;
use super::query::Stop;
use crate::catalog::Table;
use crate::executor::{self, Rows, Written, sql_error};
use crate::planner::plan::{InsertRows, Operator, Plan};

impl Session {
    pub(super) async fn write(
        &mut self,
        plan: &Plan,
        context: executor::Context,
        fresh: Snapshot,
    ) -> Result<Written, Stop> {
        self.require_writable()?;
        let targets = written_tables(plan);
        self.hold(&targets).await?;
        let written = match &mut self.transaction {
            Some(open) => {
                let before = open.kv.savepoint();
                let write =
                    executor::write(plan, context, fresh, &mut open.kv, self.node.ids(), false);
                let written = self
                    .kill
                    .guard(None, with_sleep(&self.eval, write))
                    .await
                    .inspect_err(|_| open.kv.rollback_to(before))?;
                targets.iter().for_each(|table| open.note_write(table, written.affected));
                written
            }
            None => {
                let written = self.write_and_commit(plan, context, fresh).await?;
                targets
                    .iter()
                    .for_each(|table| self.node.activity().record(table, written.affected));
                written
            }
        };
        self.state.last_insert_id = written.generated_id.unwrap_or(self.state.last_insert_id);
        Ok(written)
    }

    /// SELECT ... FOR UPDATE or FOR SHARE over `tables`.
    pub(super) async fn read_locking(
        &mut self,
        plan: &Plan,
        tables: &[Arc<Table>],
        context: executor::Context,
        fresh: Snapshot,
        deadline: Option<Instant>,
    ) -> Result<Rows, Stop> {
        self.hold(tables).await?;
        let Some(open) = &mut self.transaction else {
            let mut own = self.new_transaction().kv;
            let rows = self
                .kill
                .guard(deadline, executor::locking_query(plan, context, fresh, &mut own))
                .await;
            own.rollback().await;
            return Ok(rows?);
        };
        Ok(self
            .kill
            .guard(deadline, executor::locking_query(plan, context, fresh, &mut open.kv))
            .await?)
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
        context: executor::Context,
        fresh: Snapshot,
    ) -> Result<Written, Stop> {
        let mut transaction = self.new_transaction().kv;
        let write = executor::write(plan, context, fresh, &mut transaction, self.node.ids(), true);
        let written = match self.kill.guard(None, with_sleep(&self.eval, write)).await {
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
            Err(error @ (KvError::SchemaChanged { .. } | KvError::LockLost))
                if can_repeat(plan) =>
            {
                Err(Stop::Retry(sql_error(error)))
            }
            Err(error) => Err(sql_error(error).into()),
        }
    }
}

fn can_repeat(plan: &Plan) -> bool {
    !matches!(&plan.operator, Operator::Insert(insert) if matches!(insert.rows, InsertRows::Stream(_)))
}

fn written_tables(plan: &Plan) -> Vec<Arc<Table>> {
    let targets = match &plan.operator {
        Operator::Insert(insert) => return vec![insert.target.table.clone()],
        Operator::Update(update) => &update.targets[..],
        Operator::Delete(delete) => &delete.targets[..],
        _ => &[],
    };
    targets.iter().map(|target| target.table.table.clone()).collect()
}
