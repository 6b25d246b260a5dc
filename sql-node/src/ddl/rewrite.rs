//! Changes a table by copying its rows to a new id. Reads go on meanwhile, and writes wait.

use std::sync::Arc;

use bytes::Bytes;
use copra_compute::{DataType, ErrorCode, Expr, Result, SqlError, SqlMode, Target, Value, assign};
use copra_kv_client::Snapshot;

use super::alter::find_column;
use super::scan::{Bulk, Scan};
use super::{DdlContext, column, generated};
use crate::catalog::{Column, ColumnDefault, IndexId, Job, Table};
use crate::executor::{TableCodec, sql_error};

/// Copies the rows of a retired table to `new`, which has its own id, and returns how many there
/// were.
pub(super) async fn copy(
    context: DdlContext<'_>,
    old: &Arc<Table>,
    new: &mut Table,
    job: &Job,
) -> Result<u64> {
    new.columns.iter_mut().for_each(|column| column.original_default = Value::Null);
    if job.keeps_counter && old.auto_increment_column().is_some() {
        new.auto_increment_start = context.node.ids().next_auto_increment(old).await?;
    }
    let mut copier = Copier::new(context, old, Arc::new(new.clone()));
    copier.generated = generated::bind_all(new, context.isolated)?;
    if context.checks_keys() {
        copier.linked = linked_columns(context, old, new, job);
    }
    if copier.keeps_row_ids() {
        context.node.ids().continue_row_ids(old, new).await?;
    }
    let mut scan = Scan::new(context.snapshot().await?, old, IndexId::PRIMARY);
    let source = TableCodec::new(old.clone());
    while let Some(pairs) = scan.next().await? {
        let rows = pairs.iter().map(|(_, value)| copier.convert(source.decode(value)?));
        let mut rows = rows.collect::<Result<Vec<_>>>()?;
        copier.number(&mut rows).await?;
        rows.iter().for_each(|row| copier.add(row));
        if copier.bulk.is_full() {
            scan.move_to(copier.write().await?);
        }
        context.report("copying", copier.rows)?;
    }
    copier.write().await?;
    new.primary_key.complete_since = context.now().await?;
    Ok(copier.rows)
}

/// A column at one end of a foreign key that is not validated again, so its values must not change.
struct Linked {
    old: usize,
    new: usize,
    is_referenced: bool,
    key: String,
}

fn linked_columns(context: DdlContext, old: &Table, new: &Table, job: &Job) -> Vec<Linked> {
    let mut linked = Vec::new();
    let mut add = |columns: &[usize], key: &String, is_referenced| {
        for &at in columns {
            if let Some(new) = find_column(new, old.columns[at].id) {
                linked.push(Linked { old: at, new, is_referenced, key: key.clone() });
            }
        }
    };
    let kept: Vec<_> =
        new.foreign_keys.iter().filter(|key| !job.added_keys.contains(&key.name)).collect();
    for key in &kept {
        let in_old = key.columns.iter().filter_map(|&at| find_column(old, new.columns[at].id));
        add(&in_old.collect::<Vec<_>>(), &key.name, false);
    }
    for reference in context.node.catalog().cached().references_to(old) {
        let name = &reference.key().name;
        let stays = reference.child.id != old.id || kept.iter().any(|key| key.name == *name);
        if let Some(parent) = reference.parent.as_ref().filter(|_| stays) {
            add(&parent.columns, name, true);
        }
    }
    linked
}

struct Copier<'a> {
    context: DdlContext<'a>,
    old: &'a Table,
    new: Arc<Table>,
    codec: TableCodec,
    /// Where the old row has each new column.
    sources: Vec<Option<usize>>,
    generated: Vec<(usize, Expr)>,
    linked: Vec<Linked>,
    bulk: Bulk,
    /// The greatest row key that has been written, and those in `bulk` that are not above it.
    last_written: Bytes,
    last_added: Bytes,
    out_of_order: Vec<Bytes>,
    /// The AUTO_INCREMENT column was not one before, so its zeros ask for values.
    numbers_zeros: bool,
    rows: u64,
}

impl<'a> Copier<'a> {
    fn new(context: DdlContext<'a>, old: &'a Table, new: Arc<Table>) -> Self {
        let sources: Vec<_> =
            new.columns.iter().map(|column| find_column(old, column.id)).collect();
        let counter_source = new.auto_increment_column().and_then(|column| sources[column]);
        Self {
            generated: Vec::new(),
            linked: Vec::new(),
            bulk: Bulk::default(),
            last_written: Bytes::new(),
            last_added: Bytes::new(),
            out_of_order: Vec::new(),
            numbers_zeros: counter_source != old.auto_increment_column()
                || counter_source.is_none(),
            codec: TableCodec::new(new.clone()),
            context,
            old,
            new,
            sources,
            rows: 0,
        }
    }

    /// The pages of a batch job may be ranges of them.
    fn keeps_row_ids(&self) -> bool {
        self.new.row_id_column().is_some_and(|column| self.sources[column].is_some())
    }

    /// The new row, with NULL where it needs an id.
    fn convert(&mut self, old_row: Vec<Value>) -> Result<Vec<Value>> {
        self.rows += 1;
        let values =
            self.new.columns.iter().zip(&self.sources).map(|(column, source)| match source {
                Some(source) if column.hidden => Ok(old_row[*source].clone()),
                _ if column.hidden || column.generated.is_some() => Ok(Value::Null),
                Some(source) => {
                    self.converted(&old_row[*source], &self.old.columns[*source].data_type, column)
                }
                None => self.added(column),
            });
        let mut row = values.collect::<Result<Vec<_>>>()?;
        for (position, expr) in &self.generated {
            let column = &self.new.columns[*position];
            let expr = if column.data_type.is_numeric() { expr.unrounded() } else { expr };
            let value = expr.eval_row(&row, self.context.session.eval())?;
            row[*position] = self.converted(&value, expr.ty(), column)?;
        }
        for Linked { old, new, is_referenced, key } in &self.linked {
            // Nothing refers to a NULL.
            if row[*new] != old_row[*old] && !(*is_referenced && old_row[*old].is_null()) {
                let message = format!(
                    "Cannot change column '{}': used in a foreign key constraint '{key}'",
                    self.old.columns[*old].name
                );
                return Err(SqlError::new(ErrorCode::FkColumnCannotChange, message));
            }
        }
        Ok(row)
    }

    fn converted(&self, value: &Value, from: &DataType, to: &Column) -> Result<Value> {
        let eval = self.context.session.eval();
        if value.is_null() && !to.data_type.nullable && !to.auto_increment {
            eval.complain(ErrorCode::InvalidUseOfNull, "Invalid use of NULL value")?;
            return Ok(to.data_type.zero_value());
        }
        if *from == to.data_type {
            return Ok(value.clone());
        }
        let target = Target { column: &to.name, row: self.rows };
        assign(value, from, &to.data_type, target, eval).map_err(|error| match error.code {
            ErrorCode::DataTooLong => {
                let message =
                    format!("Data truncated for column '{}' at row {}", to.name, self.rows);
                SqlError::new(ErrorCode::DataTruncated, message)
            }
            _ => error,
        })
    }

    fn added(&self, column: &Column) -> Result<Value> {
        let eval = self.context.session.eval();
        let is_zero_date = column.default == ColumnDefault::None && column.data_type.has_date();
        if is_zero_date && eval.sql_mode.contains(SqlMode::NO_ZERO_DATE) {
            let message = format!(
                "Incorrect date value: '0000-00-00' for column '{}' at row {}",
                column.name, self.rows
            );
            eval.complain(ErrorCode::TruncatedWrongValue, message)?;
        }
        if column.auto_increment {
            Ok(Value::Null)
        } else {
            column::initial_value(column, self.rows, self.context.isolated)
        }
    }

    /// Gives the rows hidden ids and AUTO_INCREMENT values where they lack them.
    async fn number(&self, rows: &mut [Vec<Value>]) -> Result<()> {
        let (ids, table) = (self.context.node.ids(), &*self.new);
        if let Some(column) = table.row_id_column().filter(|_| !self.keeps_row_ids()) {
            let first = ids.row_ids(table, rows.len() as u64).await?;
            rows.iter_mut().zip(first..).for_each(|(row, id)| row[column] = Value::Int(id as i64));
        }
        let Some(column) = table.auto_increment_column() else { return Ok(()) };
        ids.observe(table, rows.iter().filter_map(|row| row[column].as_u64()).max().unwrap_or(0))
            .await?;
        let lacks_value =
            |value: &Value| value.is_null() || (self.numbers_zeros && value.as_u64() == Some(0));
        let lacking: Vec<_> = rows
            .iter_mut()
            .map(|row| &mut row[column])
            .filter(|value| lacks_value(value))
            .collect();
        let first = ids.auto_increment(table, lacking.len() as u64).await?;
        let Column { name, data_type, .. } = &table.columns[column];
        for (offset, value) in (0..).zip(lacking) {
            let (id, target) =
                (Value::UInt(first + offset), Target { column: name, row: self.rows });
            *value =
                assign(&id, &DataType::of(&id), data_type, target, self.context.session.eval())?;
        }
        Ok(())
    }

    fn add(&mut self, row: &[Value]) {
        let key = self.codec.row_key(row);
        if key <= self.last_written {
            self.out_of_order.push(key.clone());
        } else if key > self.last_added {
            self.last_added = key.clone();
        }
        self.bulk.push((key, self.codec.row_value(row)));
        for index in &self.new.indexes {
            self.bulk.push(self.codec.index_entry(index, row));
        }
    }

    /// Writes what has been added. Nobody else writes the copy, so a contested key is a duplicate.
    async fn write(&mut self) -> Result<Snapshot> {
        let (snapshot, eval) = (self.context.snapshot().await?, self.context.session.eval());
        let duplicate = |index, row: &[u8]| {
            Err(self.codec.duplicate_error(index, &self.codec.decode(row)?, eval))
        };
        // A bulk write would pass over a row that is the same in every column.
        let earlier = snapshot.get(&std::mem::take(&mut self.out_of_order)).await;
        if let Some(row) = earlier.map_err(sql_error)?.into_iter().flatten().next() {
            return duplicate(&self.new.primary_key, &row);
        }
        let contested = std::mem::take(&mut self.bulk).write(&snapshot).await?;
        let Some((key, value)) = contested.into_iter().min() else {
            self.last_written = self.last_added.clone();
            return Ok(snapshot);
        };
        match self.new.indexes.iter().find(|index| key.starts_with(&self.new.keyspace(index.id))) {
            None => duplicate(&self.new.primary_key, &value),
            Some(index) => {
                let row_key = self.codec.row_key(&self.codec.decode(&value)?);
                let rows =
                    self.context.node.kv().get_latest(&[row_key]).await.map_err(sql_error)?;
                duplicate(index, &rows.into_iter().flatten().next().unwrap_or(value))
            }
        }
    }
}
