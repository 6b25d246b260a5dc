//! Applies changes to a table, keeping its constraints.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use bytes::Bytes;
use copra_compute::{ErrorCode, EvalContext, Expr, Result, SqlError, Value};
use copra_kv_client::{KvError, Transaction};

use super::Writing;
use super::changes::{Change, Changes, KeyWrite, keys_to_lock};
use super::foreign_keys::{Duty, Links};
use crate::catalog::{Index, IndexState, Table};
use crate::executor::codec::{Arena, TableCodec};
use crate::executor::sql_error;
use crate::planner::plan::{ViewCheck, WrittenTable};

pub(super) struct TableWriter {
    pub codec: TableCodec,
    pub context: EvalContext,
    pub links: Links,
    pub generated: Vec<(usize, Expr)>,
    /// For each check of the view and the table, the test of whether a row breaks it, and the error.
    violations: Vec<(Expr, SqlError)>,
    /// Whether a row that breaks a constraint is skipped with a warning.
    pub ignore: bool,
    /// See [`Self::suspect_ids`].
    suspects_ids: AtomicBool,
}

impl TableWriter {
    /// A writer for the actions of foreign keys, whose columns no CHECK may name.
    pub fn unchecked(table: &Arc<Table>, writing: &mut Writing) -> Self {
        writing.transaction.uses_schema(table.id.0, table.version);
        let catalog = writing.options.foreign_keys;
        Self {
            codec: TableCodec::new(table.clone()),
            context: writing.context.eval.clone(),
            links: catalog.map(|catalog| Links::of(table, catalog)).unwrap_or_default(),
            generated: Vec::new(),
            violations: Vec::new(),
            ignore: false,
            suspects_ids: AtomicBool::new(false),
        }
    }

    pub fn new(target: &WrittenTable, ignore: bool, writing: &mut Writing) -> Result<Arc<Self>> {
        let mut violations = Vec::new();
        if let Some(ViewCheck { view, condition }) = &target.view_check {
            let holds = Expr::call("istrue", vec![condition.clone()])?;
            let error =
                SqlError::new(ErrorCode::ViewCheckFailed, format!("CHECK OPTION failed '{view}'"));
            violations.push((Expr::call("not", vec![holds])?, error));
        }
        for (name, condition) in &target.checks {
            let message = format!("Check constraint '{name}' is violated.");
            let error = SqlError::new(ErrorCode::CheckConstraintViolated, message);
            violations.push((Expr::call("isfalse", vec![condition.clone()])?, error));
        }
        Ok(Arc::new(Self {
            violations,
            ignore,
            generated: target.generated.clone(),
            ..Self::unchecked(&target.table, writing)
        }))
    }

    pub fn table(&self) -> &Table {
        self.codec.table()
    }

    /// The primary key, and then the secondary indexes.
    pub fn indexes(&self) -> impl Iterator<Item = &Index> {
        std::iter::once(&self.table().primary_key).chain(&self.table().indexes)
    }

    /// Fails with `error`, or under IGNORE only warns of it.
    pub fn refuse(&self, error: SqlError) -> Result<()> {
        if !self.ignore {
            return Err(error);
        }
        self.context.warn(error.code, error.message);
        Ok(())
    }

    /// Whether `row` keeps the CHECK constraints. It can be false only under IGNORE.
    pub fn admits(&self, row: &[Value]) -> Result<bool> {
        for (violation, error) in &self.violations {
            if violation.eval_condition(row, &self.context)? {
                self.refuse(error.clone())?;
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Whether a row cannot be written without knowing all of its columns.
    pub fn needs_whole_rows(&self) -> bool {
        let table = self.table();
        !(table.indexes.is_empty() && table.foreign_keys.is_empty() && self.violations.is_empty())
    }

    /// Whether a row that the same statement overwrites has to be written all the same, to be judged.
    pub fn judges_each_row(&self) -> bool {
        !self.violations.is_empty() || self.links.is_referenced()
    }

    /// Whether each row's foreign keys have to be settled before the next row is written.
    pub fn goes_row_by_row(&self) -> bool {
        self.ignore || self.links.is_self_referencing()
    }

    /// Locks what `changes` need and makes them in order as MySQL does, so that a row may take a key
    /// that an earlier one gave up. Returns how many rows it did not skip.
    pub async fn apply(&self, changes: Changes, writing: &mut Writing<'_>) -> Result<u64> {
        let Changes { writes, duties, rows, .. } = changes;
        writing.lock(&keys_to_lock(&writes)).await?;
        if !self.goes_row_by_row() && duties.iter().all(Duty::is_deletion) {
            self.write_all(writes, writing.transaction)?;
            self.links.discharge(&duties, writing).await?;
            return Ok(rows.len() as u64);
        }
        self.links.lock_parents(&duties, writing).await?;
        let (mut writes, mut later_duties, mut applied) = (writes.into_iter(), &duties[..], 0);
        for (write_count, duty_count) in rows {
            let duties;
            (duties, later_duties) = later_duties.split_at(duty_count);
            let writes = writes.by_ref().take(write_count).collect();
            applied += u64::from(self.apply_row(writes, duties, writing).await?);
        }
        Ok(applied)
    }

    async fn apply_row(
        &self,
        writes: Vec<KeyWrite>,
        duties: &[Duty],
        writing: &mut Writing<'_>,
    ) -> Result<bool> {
        if let Some(error) = self.first_duplicate(&writes, writing).await? {
            return self.refuse(error).map(|()| false);
        }
        let undo = (self.ignore && !duties.is_empty()).then(|| writing.transaction.savepoint());
        self.write_all(writes, writing.transaction)?;
        let outcome = self.links.discharge(duties, writing).await;
        let Some(undo) = undo else { return outcome.map(|()| true) };
        let is_applied = match outcome {
            Err(
                error @ SqlError {
                    code: ErrorCode::NoReferencedRow | ErrorCode::RowIsReferenced,
                    ..
                },
            ) => {
                writing.transaction.rollback_to(undo);
                self.refuse(error).map(|()| false)
            }
            outcome => outcome.map(|()| true),
        };
        writing.transaction.release(undo);
        is_applied
    }

    /// Makes `writes` without locking. The commit checks the claims on keys that are not locked.
    pub fn write_all(&self, writes: Vec<KeyWrite>, transaction: &mut Transaction) -> Result<()> {
        writes.into_iter().try_for_each(|write| self.write(write, transaction))
    }

    /// Encodes and applies one change. Returns whether it was not skipped.
    pub async fn apply_one(&self, change: Change<'_>, writing: &mut Writing<'_>) -> Result<bool> {
        let mut changes = Changes::default();
        self.encode(change, &mut changes);
        Ok(self.apply(changes, writing).await? == 1)
    }

    async fn first_duplicate(
        &self,
        row: &[KeyWrite],
        writing: &mut Writing<'_>,
    ) -> Result<Option<SqlError>> {
        for write in row {
            if let KeyWrite::Claim { key, row, needs_lock: true, .. } = write
                && self.index_of(key).is_some_and(|index| {
                    !self.ignore
                        || (index.state == IndexState::Public && !self.is_reserve_spoilt(index))
                })
                && writing.lock(std::slice::from_ref(key)).await?[0].value.is_some()
            {
                return Ok(self.blame(std::slice::from_ref(row), key));
            }
        }
        Ok(None)
    }

    fn write(&self, write: KeyWrite, transaction: &mut Transaction) -> Result<()> {
        match write {
            KeyWrite::Delete { key, .. } => transaction.delete(key).map_err(sql_error),
            KeyWrite::Put { key, value, .. } => transaction.put(key, value).map_err(sql_error),
            KeyWrite::Claim { key, value, row, .. } => {
                transaction.insert(key, value).map_err(|error| {
                    let duplicate = match &error {
                        KvError::AlreadyExists { key } => self.blame(&[row], key),
                        _ => None,
                    };
                    duplicate.unwrap_or_else(|| sql_error(error))
                })
            }
        }
    }

    fn index_of(&self, key: &[u8]) -> Option<&Index> {
        self.indexes().find(|index| key.starts_with(&self.table().keyspace(index.id)))
    }

    /// Error 1062 for whichever of the stored `rows` wants `key`.
    pub fn blame(&self, rows: &[Bytes], key: &[u8]) -> Option<SqlError> {
        let index = self.index_of(key)?;
        let mut arena = Arena::default();
        let mut rows = rows.iter().filter_map(|row| self.codec.decode(row).ok());
        let row = rows.find(|row| self.codec.key_in(&mut arena, index, row) == key)?;
        Some(self.duplicate_error(index, &row))
    }

    /// Says whether all of the statement's AUTO_INCREMENT values came from this node's reserve. An
    /// explicit value given to another node may have taken one, which is no fault of the statement.
    pub fn suspect_ids(&self, are_reserved: bool) {
        self.suspects_ids.store(are_reserved, Ordering::Relaxed);
    }

    /// Whether a collision in `index` means that a reserved AUTO_INCREMENT value was taken.
    pub fn is_reserve_spoilt(&self, index: &Index) -> bool {
        self.suspects_ids.load(Ordering::Relaxed)
            && self.table().columns[index.parts[0].column].auto_increment
    }

    pub fn duplicate_error(&self, index: &Index, row: &[Value]) -> SqlError {
        if self.is_reserve_spoilt(index) {
            let message = "An AUTO_INCREMENT value that this node had reserved was inserted \
                           through another node; run the statement again";
            return SqlError::new(ErrorCode::AutoincReserveTaken, message);
        }
        self.codec.duplicate_error(index, row, &self.context)
    }
}
