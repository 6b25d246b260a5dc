//! Copra's types, codecs, vectorised expressions and operators.

pub mod codec;
mod collation;
mod context;
mod convert;
mod effects;
mod error;
mod expr;
mod functions;
pub mod json;
pub mod operators;
#[cfg(test)]
mod samples;
mod types;

pub use collation::{Collation, LikePattern};
pub use context::{EvalContext, SqlMode};
pub use convert::{Located, Target, assign, cast, locate};
pub use effects::{Dialogue, Effects, Request};
pub use error::{ErrorCode, Level, Result, SqlError, Warning, Warnings};
pub use expr::{Call, Expr, ExprKind};
pub use types::{
    Cell, Coercibility, ColumnBuilder, ColumnView, DataType, DateTime, Decimal, PhysicalType,
    Rounding, TimeZone, TypeKind, Value, batch_of, schema_of, temporal, write_double,
};
