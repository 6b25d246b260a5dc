//! Changes a table by copying its rows to a new id. Reads go on meanwhile, and writes wait.

use std::sync::Arc;

use bytes::Bytes;
use copra_compute::{DataType, ErrorCode, Expr, Result, SqlError, SqlMode, Target, Value, assign};
use copra_kv_client::KvError;

use super::alter::find_column;
use super::scan::Scan;
use super::{DdlContext, change, check, column};
use crate::catalog::{Column, ColumnDefault, Index, IndexId, Table};
use crate::executor::{TableCodec, sql_error};

/// Returns how many rows were copied. Without `keep_counter`, AUTO_INCREMENT goes on from the
/// greatest value in the rows.
pub(super) async fn copy(
    context: DdlContext<'_>,
    old: &Arc<Table>,
    mut new: Table,
    keep_counter: bool,
) -> Result<u64> {
    let node = context.node;
    new.id = node.ids().table_id().await?;
    new.columns.iter_mut().for_each(|column| column.original_default = Value::Null);
    change::retire(node, &[Arc::new(Table { copying_to: Some(new.id), ..Table::clone(old) })])
        .await?;
    if keep_counter && old.auto_increment_column().is_some() {
        new.auto_increment_start = node.ids().next_auto_increment(old).await?;
    }

    let mut copier = Copier::new(context, old, Arc::new(new.clone()))?;
    let mut scan = Scan::new(node.kv().snapshot().await.map_err(sql_error)?, old, IndexId::PRIMARY);
    let source = TableCodec::new(old.clone());
    while let Some(pairs) = scan.next().await? {
        let rows = pairs.iter().map(|(_, value)| copier.convert(source.decode(value)?));
        let mut rows = rows.collect::<Result<Vec<_>>>()?;
        copier.number(&mut rows).await?;
        copier.write(&rows).await?;
    }

    new.primary_key.complete_since = node.kv().timestamp().await.map_err(sql_error)?.ts.0;
    change::succeed(node, old, new).await?;
    Ok(copier.rows)
}

struct Copier<'a> {
    context: DdlContext<'a>,
    old: &'a Table,
    new: Arc<Table>,
    codec: TableCodec,
    /// Where the old row has each new column.
    sources: Vec<Option<usize>>,
    checks: Vec<(String, Expr)>,
    /// The AUTO_INCREMENT column was not one before, so its zeros ask for values.
    numbers_zeros: bool,
    rows: u64,
}

impl<'a> Copier<'a> {
    fn new(context: DdlContext<'a>, old: &'a Table, new: Arc<Table>) -> Result<Self> {
        let sources: Vec<_> =
            new.columns.iter().map(|column| find_column(old, column.id)).collect();
        let enforced = new.checks.iter().filter(|check| check.enforced);
        let checks = enforced.map(|check| {
            let condition = check::bind(check, &new, context.isolated)?;
            Ok((check.name.clone(), Expr::call("isfalse", vec![condition])?))
        });
        let counter_source = new.auto_increment_column().and_then(|column| sources[column]);
        Ok(Self {
            checks: checks.collect::<Result<_>>()?,
            numbers_zeros: counter_source != old.auto_increment_column()
                || counter_source.is_none(),
            codec: TableCodec::new(new.clone()),
            context,
            old,
            new,
            sources,
            rows: 0,
        })
    }

    /// The new row, with NULL where it needs an id.
    fn convert(&mut self, old_row: Vec<Value>) -> Result<Vec<Value>> {
        self.rows += 1;
        let values =
            self.new.columns.iter().zip(&self.sources).map(|(column, source)| match source {
                _ if column.hidden => Ok(Value::Null),
                Some(source) => {
                    self.converted(&old_row[*source], &self.old.columns[*source], column)
                }
                None => self.added(column),
            });
        let row = values.collect::<Result<Vec<_>>>()?;
        for (name, is_violated) in &self.checks {
            if is_violated.eval_row(&row, self.context.session.eval())?.is_true() {
                let message = format!("Check constraint '{name}' is violated.");
                return Err(SqlError::new(ErrorCode::CheckConstraintViolated, message));
            }
        }
        Ok(row)
    }

    fn converted(&self, value: &Value, from: &Column, to: &Column) -> Result<Value> {
        let eval = self.context.session.eval();
        if value.is_null() && !to.data_type.nullable && !to.auto_increment {
            eval.complain(ErrorCode::InvalidUseOfNull, "Invalid use of NULL value")?;
            return Ok(to.data_type.zero_value());
        }
        if from.data_type == to.data_type {
            return Ok(value.clone());
        }
        let target = Target { column: &to.name, row: self.rows };
        assign(value, &from.data_type, &to.data_type, target, eval).map_err(|error| {
            match error.code {
                ErrorCode::DataTooLong => {
                    let message =
                        format!("Data truncated for column '{}' at row {}", to.name, self.rows);
                    SqlError::new(ErrorCode::DataTruncated, message)
                }
                _ => error,
            }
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

    /// Gives the rows their hidden ids, and AUTO_INCREMENT values where they lack them.
    async fn number(&self, rows: &mut [Vec<Value>]) -> Result<()> {
        let (ids, table) = (self.context.node.ids(), &*self.new);
        if let Some(column) = table.row_id_column() {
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

    async fn write(&self, rows: &[Vec<Value>]) -> Result<()> {
        let mut transaction = self.context.node.kv().begin();
        for row in rows {
            for index in self.keys() {
                let (key, value) = self.entry(index, row);
                transaction.insert(key, value).map_err(|error| self.explain(error, rows))?;
            }
        }
        transaction.commit().await.map(drop).map_err(|error| self.explain(error, rows))
    }

    fn keys(&self) -> impl Iterator<Item = &Index> {
        [&self.new.primary_key].into_iter().chain(&self.new.indexes)
    }

    fn entry(&self, index: &Index, row: &[Value]) -> (Bytes, Bytes) {
        match index.id {
            IndexId::PRIMARY => (self.codec.row_key(row), self.codec.row_value(row)),
            _ => self.codec.index_entry(index, row),
        }
    }

    fn explain(&self, error: KvError, rows: &[Vec<Value>]) -> SqlError {
        let KvError::AlreadyExists { key } = &error else { return sql_error(error) };
        let mut entries = rows.iter().flat_map(|row| self.keys().map(move |index| (index, row)));
        match entries.find(|(index, row)| self.entry(index, row).0 == key) {
            Some((index, row)) => {
                self.codec.duplicate_error(index, row, self.context.session.eval())
            }
            None => sql_error(error.clone()),
        }
    }
}
