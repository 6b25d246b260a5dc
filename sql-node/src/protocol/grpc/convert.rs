//! Between Copra's values, columns and errors and the service's messages.

use bytes::Bytes;
use copra_compute::{
    Cell, DataType, Decimal, ErrorCode, Result, SqlError, TimeZone, TypeKind, Value,
};
use copra_proto::sql::value::Kind;
use copra_proto::sql::{self, ERROR_CODE_TRAILER, SQL_STATE_TRAILER};
use tonic::metadata::MetadataValue;
use tonic::{Code, Status};

use crate::protocol::Cells;
use crate::session::ResultColumn;

/// A status travels percent-encoded in a header, and clients limit headers to 8 KiB.
const MAX_STATUS_CHARS: usize = 512;

pub fn column(column: &ResultColumn) -> sql::Column {
    sql::Column {
        name: column.name.clone(),
        r#type: column.data_type.to_string(),
        nullable: column.data_type.nullable,
        database: column.database.clone(),
        table: column.original_table.clone(),
    }
}

pub fn row(cells: &Cells, row: usize, columns: &[ResultColumn], zone: &TimeZone) -> sql::Row {
    let types = columns.iter().map(|column| &column.data_type).enumerate();
    let values = types.map(|(column, ty)| kind(cells.get(row, column, ty), ty, zone).into());
    sql::Row { values: values.collect() }
}

fn kind(cell: Cell, ty: &DataType, zone: &TimeZone) -> Kind {
    let text = || {
        let mut text = Vec::new();
        cell.write_text(ty, zone, &mut text);
        String::from_utf8(text)
            .unwrap_or_else(|error| String::from_utf8_lossy(error.as_bytes()).into())
    };
    match (cell, ty.kind) {
        (Cell::Null(_), _) => Kind::NullValue(true),
        (_, TypeKind::Decimal) => Kind::DecimalValue(text()),
        (_, TypeKind::Date) => Kind::DateValue(text()),
        (_, TypeKind::DateTime | TypeKind::Timestamp) => Kind::DatetimeValue(text()),
        (_, TypeKind::Time) => Kind::TimeValue(text()),
        (_, TypeKind::Json) => Kind::JsonValue(text()),
        (_, TypeKind::Enum | TypeKind::Set) => Kind::StringValue(text()),
        (Cell::Int(year), TypeKind::Year) => Kind::UintValue(year.unsigned_abs()),
        (Cell::Int(int), _) => Kind::IntValue(int),
        (Cell::UInt(int), _) => Kind::UintValue(int),
        // The double nearest to the float's shortest text, so that 1.1 stays 1.1.
        (Cell::Double(double), TypeKind::Float) => {
            Kind::DoubleValue((double as f32).to_string().parse().unwrap_or(double))
        }
        (Cell::Double(double), _) => Kind::DoubleValue(double),
        (Cell::Bytes(bytes), _) if ty.is_binary_string() => {
            Kind::BytesValue(Bytes::copy_from_slice(bytes))
        }
        _ => Kind::StringValue(text()),
    }
}

/// Dates, times and JSON go in as text, which is converted and checked wherever it is used.
pub fn parameter(value: sql::Value) -> Result<Value> {
    let invalid = |what: String| {
        SqlError::new(ErrorCode::WrongArguments, format!("Incorrect parameter: {what}"))
    };
    Ok(match value.kind {
        None | Some(Kind::NullValue(_)) => Value::Null,
        Some(Kind::IntValue(int)) => Value::Int(int),
        Some(Kind::UintValue(int)) => Value::UInt(int),
        Some(Kind::DoubleValue(double)) if double.is_finite() => Value::Double(double),
        Some(Kind::DoubleValue(double)) => return Err(invalid(format!("SQL has no {double}"))),
        Some(Kind::DecimalValue(text)) => match Decimal::parse(&text) {
            Some(decimal) => Value::Decimal(decimal),
            None => return Err(invalid(format!("'{text:.100}' is not a DECIMAL"))),
        },
        Some(Kind::BytesValue(bytes)) => Value::Bytes(bytes),
        Some(
            Kind::StringValue(text)
            | Kind::DateValue(text)
            | Kind::DatetimeValue(text)
            | Kind::TimeValue(text)
            | Kind::JsonValue(text),
        ) => text.into(),
    })
}

pub fn error(error: &SqlError, in_transaction: bool) -> sql::Error {
    sql::Error {
        code: error.number().into(),
        sql_state: error.sql_state().to_owned(),
        message: error.message.clone(),
        in_transaction,
    }
}

pub fn status(error: &SqlError) -> Status {
    use ErrorCode::*;
    let code = match error.code {
        DupEntry | TableExists | DbCreateExists => Code::AlreadyExists,
        BadDb | BadTable | NoSuchTable | DbDropExists => Code::NotFound,
        AccessDenied | AccountHasBeenLocked | SecureTransportRequired => Code::Unauthenticated,
        DbAccessDenied | TableAccessDenied | ColumnAccessDenied | SpecificAccessDenied
        | KillDenied | ViewNoExplain => Code::PermissionDenied,
        LockDeadlock | LockWaitTimeout | LockNowait | TableDefChanged | SnapshotTooOld => {
            Code::Aborted
        }
        ConCount | OutOfMemory | DiskFull | CapacityExceeded | TransactionTooLarge => {
            Code::ResourceExhausted
        }
        QueryInterrupted => Code::Cancelled,
        QueryTimeout | ClientInteractionTimeout => Code::DeadlineExceeded,
        NotSupportedYet => Code::Unimplemented,
        Unavailable | ServerShutdown => Code::Unavailable,
        // Not `Unavailable`, which invites a retry.
        OutcomeUnknown | Unknown => Code::Unknown,
        Internal => Code::Internal,
        _ => Code::InvalidArgument,
    };
    let mut status =
        Status::new(code, error.to_string().chars().take(MAX_STATUS_CHARS).collect::<String>());
    let trailers = status.metadata_mut();
    trailers.insert(ERROR_CODE_TRAILER, error.number().into());
    trailers.insert(SQL_STATE_TRAILER, MetadataValue::from_static(error.sql_state()));
    status
}
