//! The character set that a MySQL client writes in.
//!
//! Inside Copra all text is UTF-8, whatever its character set. Only latin1 has other bytes, and each
//! of its 256 is a character. So a statement can be converted whole, and a blob in one of its
//! strings turns back into the same bytes.

use std::borrow::Cow;

use bytes::Bytes;
use copra_compute::{Collation, DataType, Expr, Value};

use super::{Script, Session};

pub(super) fn is_latin1(collation: Collation) -> bool {
    collation.charset() == LATIN1.charset()
}

const LATIN1: Collation = Collation::Latin1SwedishCi;

/// Keeps `text` if converting it changed nothing.
fn converted(text: Bytes, convert: impl Fn(&[u8]) -> Cow<'_, [u8]>) -> Bytes {
    match convert(&text) {
        Cow::Owned(changed) => changed.into(),
        Cow::Borrowed(_) => text.clone(),
    }
}

impl Script {
    /// The rest of the text, as UTF-8. The statement before may have changed the character set.
    pub(super) fn take(&mut self, is_latin1: bool) -> Bytes {
        let text = self.rest.take().unwrap_or_default();
        match (std::mem::replace(&mut self.is_decoded, is_latin1), is_latin1) {
            (false, true) => converted(text, |text| LATIN1.decode(text)),
            (true, false) => converted(text, |text| LATIN1.encode(text)),
            _ => text,
        }
    }
}

impl Session {
    pub(super) fn reads_latin1(&self) -> bool {
        self.has_charset && self.state.config.parser.from_latin1
    }

    /// What the client wrote, as UTF-8.
    pub fn decode<'a>(&self, text: &'a [u8]) -> Cow<'a, [u8]> {
        if self.reads_latin1() { LATIN1.decode(text) } else { text.into() }
    }

    /// A value that the client has bound to a `?`.
    pub(super) fn parameter(&self, value: Value) -> Expr {
        let value = match value {
            Value::Bytes(text) if self.reads_latin1() => {
                converted(text, |text| LATIN1.decode(text)).into()
            }
            other => other,
        };
        let data_type = DataType::of_parameter(&value);
        let connection = self.state.config.planner.collation;
        // The collation decides which bytes a blob gets back.
        let collation = match (self.reads_latin1(), is_latin1(connection)) {
            _ if !data_type.is_string() || data_type.is_binary_string() => data_type.collation,
            (true, false) => LATIN1,
            (false, true) => Collation::DEFAULT,
            _ => connection,
        };
        Expr::typed_literal(value, data_type.with_collation(collation))
    }
}
