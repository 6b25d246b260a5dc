//! SQL types, their values, and the few physical representations they share.

mod column;
mod data_type;
mod decimal;
mod metadata;
pub mod temporal;
mod text;
mod time_zone;
mod value;

pub(crate) use column::primitive_array;
pub use column::{ColumnBuilder, ColumnView, batch_of, schema_of};
pub use data_type::{Coercibility, DataType, PhysicalType, TypeKind};
pub use decimal::{Decimal, Rounding};
pub use temporal::DateTime;
pub use text::write_double;
pub use time_zone::TimeZone;
pub(crate) use time_zone::parse_offset_minutes;
pub use value::{Cell, Value};
