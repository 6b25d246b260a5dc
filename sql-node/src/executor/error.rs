//! The errors of the KV layer, as MySQL would number them.

use copra_compute::{ErrorCode, SqlError};
use copra_kv_client::KvError;

pub fn sql_error(error: KvError) -> SqlError {
    let code = match &error {
        KvError::LockWaitTimeout => {
            let message = "Lock wait timeout exceeded; try restarting transaction";
            return SqlError::new(ErrorCode::LockWaitTimeout, message);
        }
        KvError::LockNotAvailable => {
            let message = "Statement aborted because lock(s) could not be acquired immediately and NOWAIT is set.";
            return SqlError::new(ErrorCode::LockNowait, message);
        }
        KvError::Deadlock => {
            let message = "Deadlock found when trying to get lock; try restarting transaction";
            return SqlError::new(ErrorCode::LockDeadlock, message);
        }
        KvError::SchemaChanged { .. } => {
            let message = "Table definition has changed, please retry transaction";
            return SqlError::new(ErrorCode::TableDefChanged, message);
        }
        KvError::Coprocessor { code, message } => return SqlError::new(error_code(*code), message),
        KvError::AlreadyExists { .. } => ErrorCode::DupKey,
        KvError::LockLost => ErrorCode::LockDeadlock,
        KvError::TooLarge { what: "key", .. } => ErrorCode::TooLongKey,
        KvError::TooLarge { what: "row", .. } => ErrorCode::TooBigRowSize,
        KvError::TooLarge { .. } => ErrorCode::TransactionTooLarge,
        KvError::SnapshotTooOld => ErrorCode::SnapshotTooOld,
        KvError::SnapshotInFuture => ErrorCode::WrongArguments,
        KvError::Unavailable(_) => ErrorCode::Unavailable,
        KvError::OutcomeUnknown(_) => ErrorCode::OutcomeUnknown,
        KvError::Failed(_) => ErrorCode::Unknown,
    };
    let mut message = error.to_string();
    if let Some(initial) = message.get_mut(..1) {
        initial.make_ascii_uppercase();
    }
    SqlError::new(code, message)
}

/// The code for a number that a KV node sent.
pub(super) fn error_code(number: u32) -> ErrorCode {
    u16::try_from(number).map_or(ErrorCode::Unknown, ErrorCode::from_number)
}
