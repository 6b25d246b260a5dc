//! A transaction that spans statements: its start, savepoints and end.

use std::ops::RangeBounds;
use std::sync::Arc;

use copra_compute::{ErrorCode, Result, SqlError};
use copra_kv_client::{KvError, LockWait, Savepoint, Snapshot, Transaction};

use super::Session;
use super::command::TransactionCommand;
use super::context::Lookups;
use crate::SqlNode;
use crate::catalog::{Table, TableId, same_name};
use crate::ddl::{WriterToken, join_writers};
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
    known_tables: Vec<TableId>,
    held: Vec<HeldTable>,
    savepoints: Vec<(String, Savepoint)>,
    /// It has changed rows that were newer than its snapshot.
    pub passed_snapshot: bool,
}

/// A table in which the transaction has written or locked rows.
struct HeldTable {
    table: Arc<Table>,
    /// `None` while it has only locked rows.
    changed_rows: Option<u64>,
    /// Makes a schema change wait for the transaction.
    _token: WriterToken,
}

impl OpenTransaction {
    pub fn holds(&self, table: &Table) -> bool {
        self.held.iter().any(|held| held.table.id == table.id)
    }

    pub async fn hold(&mut self, node: &SqlNode, table: &Arc<Table>) {
        // The commit then fails if the locks were taken on rows that have since been copied elsewhere.
        self.kv.uses_schema(table.id.0, table.version);
        let _token = join_writers(node, table.id).await;
        self.held.push(HeldTable { table: table.clone(), changed_rows: None, _token });
    }

    pub fn note_write(&mut self, table: &Table, rows: u64) {
        if let Some(held) = self.held.iter_mut().find(|held| held.table.id == table.id) {
            *held.changed_rows.get_or_insert(0) += rows;
        }
    }

    pub fn has_written(&self, table: TableId) -> bool {
        self.held.iter().any(|held| held.table.id == table && held.changed_rows.is_some())
    }

    /// Whether the snapshot may have index entries for the old versions of rows that the transaction
    /// has changed. A scan can tell those by their rows only while the rows are in the buffer.
    pub fn has_stale_entries(&self) -> bool {
        self.passed_snapshot && self.kv.has_spilled()
    }

    /// Forgets the named savepoints at these positions.
    fn release(&mut self, positions: impl RangeBounds<usize>) {
        self.savepoints.drain(positions).for_each(|(_, savepoint)| self.kv.release(savepoint));
    }

    /// Whether a plain read of these tables needs neither a new snapshot nor a newer catalog.
    pub fn knows(&self, lookups: &Lookups) -> bool {
        self.kv.current_snapshot().is_some()
            && !lookups.beyond_tables
            && lookups.tables.iter().all(|table| self.known_tables.contains(&table.id))
    }

    /// Fails if a held table has changed, since its writes cannot commit and its locks may guard nothing.
    pub fn note_lookups(&mut self, lookups: &Lookups) -> Result<()> {
        for table in &lookups.tables {
            let is_older = |HeldTable { table: held, .. }: &HeldTable| {
                let is_same = held.id == table.id
                    || (held.name == table.name
                        && held.database == table.database
                        && !held.is_private()
                        && !table.is_private());
                is_same && (held.id, held.version) != (table.id, table.version)
            };
            if self.held.iter().any(is_older) {
                return Err(schema_changed());
            }
            if self.kv.current_snapshot().is_some() && !self.known_tables.contains(&table.id) {
                self.known_tables.push(table.id);
            }
        }
        Ok(())
    }

    /// What a plain read sees. Under REPEATABLE READ that is the snapshot of the first.
    pub fn read_snapshot(&mut self, fresh: Option<Snapshot>) -> Option<Snapshot> {
        if self.kv.current_snapshot().is_none() && !self.read_committed {
            self.kv.set_snapshot(fresh.clone());
        }
        self.kv.current_snapshot().cloned().or(fresh)
    }
}

/// Clients retry a transaction on the deadlock number, and on no other.
fn schema_changed() -> SqlError {
    let message =
        "A table that the transaction wrote was altered or dropped; try restarting transaction";
    SqlError::new(ErrorCode::LockDeadlock, message)
}

impl Session {
    pub(super) fn new_transaction(&mut self) -> OpenTransaction {
        self.adopt_transaction(self.node.kv().begin())
    }

    /// Gives the session's settings to a transaction that has done nothing yet.
    pub(super) fn adopt_transaction(&mut self, mut kv: Transaction) -> OpenTransaction {
        let (chosen, config) = (std::mem::take(&mut self.next_transaction), &self.state.config);
        self.node.observer().transactions.add();
        kv.set_commit_wait(LockWait::For(config.row_lock_wait));
        kv.set_spill_bytes(config.transaction_memory_bytes);
        OpenTransaction {
            kv,
            read_committed: chosen.read_committed.unwrap_or(config.read_committed),
            read_only: chosen.read_only.unwrap_or(config.read_only),
            known_tables: Vec::new(),
            held: Vec::new(),
            savepoints: Vec::new(),
            passed_snapshot: false,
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
        transaction.kv.commit().await.map_err(|error| match error {
            KvError::SchemaChanged { .. } => schema_changed(),
            error => sql_error(error),
        })?;
        self.node.observer().commits.add();
        for held in &transaction.held {
            self.node.activity().record(&held.table, held.changed_rows.unwrap_or(0));
        }
        Ok(())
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
                    let mut names = transaction.savepoints.iter();
                    if let Some(earlier) = names.position(|(known, _)| same_name(known, name)) {
                        transaction.release(earlier..=earlier);
                    }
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
                transaction.release(position..);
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
