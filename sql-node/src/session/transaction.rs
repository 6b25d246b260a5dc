//! A transaction that spans statements: its start, savepoints and end.

use copra_compute::{ErrorCode, Result, SqlError};
use copra_kv_client::{KvError, LockWait, Savepoint, Transaction};

use super::Session;
use super::command::TransactionCommand;
use crate::catalog::{TableId, same_name};
use crate::ddl::WriterToken;
use crate::executor::sql_error;

/// Choices that override the session's variables.
#[derive(Clone, Copy, Default)]
pub(super) struct Characteristics {
    pub read_committed: Option<bool>,
    pub read_only: Option<bool>,
}

pub(super) struct OpenTransaction {
    pub kv: Transaction,
    /// Each statement reads a snapshot of its own.
    pub read_committed: bool,
    pub read_only: bool,
    /// The tables whose definitions are known to be right for the transaction's snapshot.
    pub known_tables: Vec<TableId>,
    pub written: Vec<WrittenTable>,
    savepoints: Vec<(String, Savepoint)>,
}

pub(super) struct WrittenTable {
    pub id: TableId,
    pub version: u64,
    /// Makes a schema change on this node wait for the transaction.
    pub _token: WriterToken,
}

/// Clients retry a transaction on the deadlock number, and on no other.
pub(super) fn schema_changed() -> SqlError {
    let message =
        "A table that the transaction wrote was altered or dropped; try restarting transaction";
    SqlError::new(ErrorCode::LockDeadlock, message)
}

impl Session {
    pub(super) fn new_transaction(&mut self) -> OpenTransaction {
        let (chosen, config) = (std::mem::take(&mut self.next_transaction), &self.state.config);
        let mut kv = self.node.kv().begin();
        kv.set_commit_wait(LockWait::For(config.row_lock_wait));
        OpenTransaction {
            kv,
            read_committed: chosen.read_committed.unwrap_or(config.read_committed),
            read_only: chosen.read_only.unwrap_or(config.read_only),
            known_tables: Vec::new(),
            written: Vec::new(),
            savepoints: Vec::new(),
        }
    }

    /// With autocommit off, the first statement to use a table starts a transaction.
    pub(super) fn begin_implicitly(&mut self) {
        if self.transaction.is_none() && !self.state.config.autocommit {
            self.transaction = Some(self.new_transaction());
        }
    }

    /// Commits the open transaction, if there is one. It is over whatever the outcome.
    pub(super) async fn commit(&mut self) -> Result<()> {
        let Some(transaction) = self.transaction.take() else { return Ok(()) };
        transaction.kv.commit().await.map(drop).map_err(|error| match error {
            KvError::SchemaChanged { .. } => schema_changed(),
            error => sql_error(error),
        })
    }

    pub(super) async fn control_transaction(&mut self, command: &TransactionCommand) -> Result<()> {
        match command {
            TransactionCommand::Begin { read_only, consistent_snapshot } => {
                self.commit().await?;
                let mut transaction = self.new_transaction();
                transaction.read_only = read_only.unwrap_or(transaction.read_only);
                if *consistent_snapshot && !transaction.read_committed {
                    transaction.kv.snapshot().await.map_err(sql_error)?;
                }
                self.transaction = Some(transaction);
            }
            TransactionCommand::Commit { chain } | TransactionCommand::Rollback { chain } => {
                let inherited = self.transaction.as_ref().map(|ended| Characteristics {
                    read_committed: Some(ended.read_committed),
                    read_only: Some(ended.read_only),
                });
                if matches!(command, TransactionCommand::Commit { .. }) {
                    self.commit().await?;
                } else if let Some(transaction) = self.transaction.take() {
                    transaction.kv.rollback().await;
                }
                if *chain {
                    self.next_transaction = inherited.unwrap_or(self.next_transaction);
                    self.transaction = Some(self.new_transaction());
                }
            }
            TransactionCommand::Savepoint(name) => {
                self.begin_implicitly();
                if let Some(transaction) = &mut self.transaction {
                    transaction.savepoints.retain(|(earlier, _)| !same_name(earlier, name));
                    transaction.savepoints.push((name.clone(), transaction.kv.savepoint()));
                }
            }
            TransactionCommand::RollbackTo(name) => {
                let (transaction, position) = self.find_savepoint(name)?;
                transaction.kv.rollback_to(transaction.savepoints[position].1);
                transaction.savepoints.truncate(position + 1);
            }
            TransactionCommand::Release(name) => {
                let (transaction, position) = self.find_savepoint(name)?;
                transaction.savepoints.truncate(position);
            }
        }
        Ok(())
    }

    fn find_savepoint(&mut self, name: &str) -> Result<(&mut OpenTransaction, usize)> {
        let found = self.transaction.as_mut().and_then(|transaction| {
            let position =
                transaction.savepoints.iter().rposition(|(known, _)| same_name(known, name))?;
            Some((transaction, position))
        });
        found.ok_or_else(|| {
            SqlError::new(ErrorCode::SpDoesNotExist, format!("SAVEPOINT {name} does not exist"))
        })
    }

    /// Whether the open transaction, or else the one that would start now, may not write.
    pub(super) fn require_writable(&self) -> Result<()> {
        let next = self.next_transaction.read_only.unwrap_or(self.state.config.read_only);
        if self.transaction.as_ref().map_or(next, |transaction| transaction.read_only) {
            let message = "Cannot execute statement in a READ ONLY transaction.";
            return Err(SqlError::new(ErrorCode::CantExecuteInReadOnlyTransaction, message));
        }
        Ok(())
    }
}
