//! Tables as they were, for `AS OF TIMESTAMP`.
//!
//! The catalog is stored like any rows, so the snapshot of a time also holds that time's
//! definitions. Planning cannot wait for them: it notes what it lacks and fails, and is tried again
//! once that has been loaded.

use std::sync::Arc;

use copra_compute::{DataType, DateTime, ErrorCode, EvalContext, Expr, Result, SqlError, TypeKind};
use copra_kv_client::{KvClient, Snapshot};
use copra_proto::ids::Timestamp;
use parking_lot::Mutex;

use super::{Entry, EntryKey, Relation, Table, store};
use crate::executor::sql_error;

#[derive(Clone, PartialEq)]
struct Wanted {
    database: String,
    name: String,
    ts: Timestamp,
}

/// The past tables of one statement.
#[derive(Default)]
pub struct PastTables {
    loaded: Vec<(Wanted, Arc<Table>, Snapshot)>,
    missing: Mutex<Option<Wanted>>,
}

impl PastTables {
    /// Fails if the table has yet to be loaded.
    pub fn get(&self, database: &str, name: &str, ts: Timestamp) -> Result<(Arc<Table>, Snapshot)> {
        let wanted = Wanted { database: database.into(), name: name.into(), ts };
        match self.loaded.iter().find(|(loaded, ..)| *loaded == wanted) {
            Some((_, table, snapshot)) => Ok((table.clone(), snapshot.clone())),
            None => {
                *self.missing.lock() = Some(wanted);
                Err(SqlError::internal("a table of the past has not been loaded"))
            }
        }
    }

    /// Loads the table that [`Self::get`] last lacked, and says whether there was one.
    pub async fn load_missing(&mut self, kv: &KvClient) -> Result<bool> {
        let Some(wanted) = self.missing.get_mut().take() else { return Ok(false) };
        let Wanted { database, name, ts } = wanted.clone();
        let full_name = format!("{database}.{name}");
        let snapshot = kv.snapshot_at(ts).await.map_err(sql_error)?;
        let key = store::entry_key(&EntryKey::Relation { database, name });
        let stored = snapshot.get(&[key]).await.map_err(sql_error)?.pop().flatten();
        match stored.map(|bytes| store::decode(&bytes)).transpose()? {
            Some(Entry::Relation(Relation::Table(table))) => {
                self.loaded.push((wanted, table, snapshot));
                Ok(true)
            }
            Some(_) => {
                let message = format!("'{full_name}' is not BASE TABLE");
                Err(SqlError::new(ErrorCode::WrongObject, message))
            }
            None => {
                let message = format!("Table '{full_name}' did not exist at that time");
                Err(SqlError::new(ErrorCode::NoSuchTable, message))
            }
        }
    }

    /// The start of the millisecond that a constant names, in the session's time zone.
    pub fn timestamp(time: &Expr, eval: &EvalContext) -> Result<Timestamp> {
        let strict = EvalContext { strict: true, ..eval.detached() };
        let packed = time.cast(DataType::datetime(6))?.eval_row(&[], &strict)?.as_i64();
        let local = packed.map(|packed| DateTime::unpack(packed, TypeKind::DateTime));
        let local = local.filter(|local| !local.has_zero_part()).ok_or_else(|| {
            SqlError::new(ErrorCode::WrongValue, "AS OF TIMESTAMP needs a valid date and time")
        })?;
        let ms = eval.time_zone.to_utc(local).unix_micros().max(0) as u64 / 1000;
        Ok(Timestamp::from_physical_ms(ms.min(Timestamp::MAX.physical_ms())))
    }
}
