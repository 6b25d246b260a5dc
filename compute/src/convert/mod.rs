//! Conversions between types.
//!
//! Each target type has one routine that yields the nearest value it can and says what was [`Loss`]t on the way.
//! [`cast`] and [`assign`] differ mostly in how they report that.

mod assign;
mod cast;
mod common;
mod locate;
pub(crate) mod number;
pub(crate) mod time;

pub(crate) use assign::bytes_as_number;
pub use assign::{Target, assign};
pub use cast::cast;
pub(crate) use cast::{parse_json_argument, to_json, to_json_text};
pub(crate) use common::{common_collation, comparison_collation};
pub use locate::{Located, locate};

use crate::{DataType, EvalContext, Value};

/// What a conversion lost, from least to most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Loss {
    None,
    /// Digits beyond the target's scale, or a date's time of day.
    Rounded,
    /// Text after the part that made sense.
    Truncated,
    OutOfRange,
    /// Everything: the input is not a value of the target's kind.
    Invalid,
}

/// The value's text, without a copy if it is a string.
pub(crate) fn text_of(value: &Value, ty: &DataType, ctx: &EvalContext) -> bytes::Bytes {
    if let Value::Bytes(bytes) = value {
        return bytes.clone();
    }
    let mut text = Vec::new();
    value.write_text(ty, &ctx.time_zone, &mut text);
    text.into()
}

/// The value as a message quotes it.
pub(crate) fn quoted(value: &Value, ty: &DataType, ctx: &EvalContext) -> String {
    const MAX_QUOTED_BYTES: usize = 128;
    let text = text_of(value, ty, ctx);
    String::from_utf8_lossy(&text[..text.len().min(MAX_QUOTED_BYTES)]).into_owned()
}
