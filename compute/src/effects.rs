//! What a statement's expressions do to their session: assign variables, wait, take named locks.
//!
//! Evaluation never waits and cannot reach the session. It notes here what it wants, and whoever
//! runs the statement does the rest.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::{Coercibility, DataType, ErrorCode, Result, SqlError, TypeKind, Value};

#[derive(Clone, Debug, Default)]
pub struct Effects {
    /// The user variables that have been assigned.
    pub variables: BTreeMap<String, (Value, DataType)>,
    /// The argument of the last `LAST_INSERT_ID(n)`.
    pub last_insert_id: Option<u64>,
    /// The rows of a `SQL_CALC_FOUND_ROWS` query before its LIMIT.
    pub found_rows: Option<u64>,
    /// What the SLEEP calls so far have added up to, and nobody has waited yet.
    pub owed_sleep: Duration,
    pub dialogue: Option<Dialogue>,
}

/// A statement without tables can be run again and again. Each run is given the answers so far, in
/// order, and stops with an error at the first request that has none.
#[derive(Clone, Debug, Default)]
pub struct Dialogue {
    pub answers: std::vec::IntoIter<Value>,
    pub unanswered: Option<Request>,
}

#[derive(Clone, Debug)]
pub enum Request {
    Sleep(Duration),
    GetLock { name: String, timeout: Duration },
    ReleaseLock(String),
    IsFreeLock(String),
    ReleaseAllLocks,
}

impl Effects {
    pub(crate) fn ask(&mut self, request: Request) -> Result<Value> {
        match (&mut self.dialogue, request) {
            (Some(dialogue), request) => dialogue.answers.next().ok_or_else(|| {
                dialogue.unanswered.get_or_insert(request);
                SqlError::new(ErrorCode::QueryInterrupted, "The statement waits for its session")
            }),
            (None, Request::Sleep(time)) => {
                self.owed_sleep = self.owed_sleep.saturating_add(time);
                Ok(Value::Int(0))
            }
            (None, _) => Err(SqlError::unsupported("named locks in a statement that has tables")),
        }
    }
}

impl DataType {
    /// How a user variable holds a value of this type: as an integer, a decimal, a double or a string.
    pub fn in_variable(&self) -> Self {
        let text = Self::text(Self::LONG_TEXT_BYTES).with_coercibility(Coercibility::Column);
        match self.kind {
            TypeKind::Null | TypeKind::Decimal => self.clone(),
            _ if self.is_integer() => Self::bigint().with_unsigned(self.unsigned),
            _ if self.is_float() => Self::double(),
            TypeKind::Year | TypeKind::Bit => Self::unsigned_bigint(),
            _ if self.is_temporal() => text,
            _ => text.with_collation(self.collation),
        }
    }
}
