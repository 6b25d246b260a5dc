//! Literals.

use copra_compute::{Collation, Decimal, ErrorCode, Result, SqlError, Value};

use super::Cursor;
use super::ast::{CastType, Expr, Literal};
use super::lexer::{Kind, digits_to_bytes};

impl Expr {
    pub(super) fn text(text: &str) -> Self {
        Self::Literal(Literal::Value(text.into()))
    }
}

impl Cursor<'_> {
    /// A literal, if one comes next.
    pub(super) fn literal(&mut self) -> Result<Option<Literal>> {
        let literal = match (self.token.kind, self.keyword().as_str()) {
            (Kind::Integer | Kind::Decimal | Kind::Float, _) => Literal::Value(self.number(false)?),
            (Kind::String, _) => Literal::Value(self.string()?.into()),
            (Kind::Hex | Kind::Bit, _) => Literal::Digits(self.string_or_digits()?),
            (Kind::Reserved, word @ ("NULL" | "TRUE" | "FALSE")) => {
                self.advance();
                if word == "NULL" { Literal::Null } else { Literal::Bool(word == "TRUE") }
            }
            (Kind::Word, word @ ("DATE" | "TIME" | "TIMESTAMP"))
                if self.second().0 == Kind::String =>
            {
                self.advance();
                let text = String::from_utf8_lossy(&self.single_string()).into_owned();
                let precision =
                    text.rsplit_once('.').map_or(0, |(_, fraction)| fraction.len().min(6) as u64);
                let target = match word {
                    "DATE" => CastType::Date,
                    "TIME" => CastType::Time { precision },
                    _ => CastType::DateTime { precision },
                };
                Literal::Temporal { target, text }
            }
            (Kind::Word, word) if self.is_introducer(word) => {
                self.advance();
                // An introducer says what the client's own bytes are.
                let is_converted = self.options().from_latin1 && self.peek_string();
                let mut bytes = self.string_or_digits()?;
                if is_converted {
                    bytes = Collation::Latin1SwedishCi.encode(&bytes).into_owned();
                }
                Literal::Introduced { charset: word[1..].to_ascii_lowercase(), bytes }
            }
            _ => return Ok(None),
        };
        Ok(Some(literal))
    }

    fn is_introducer(&self, word: &str) -> bool {
        word.strip_prefix('_').is_some_and(|charset| {
            matches!(self.second().0, Kind::String | Kind::Hex | Kind::Bit)
                && Collation::default_for_charset(&charset.to_ascii_lowercase()).is_some()
        })
    }

    /// A string, NULL, or a number with its sign, if one comes next.
    pub(super) fn signed_literal(&mut self) -> Result<Option<Value>> {
        let is_number = |kind| matches!(kind, Kind::Integer | Kind::Decimal | Kind::Float);
        Ok(Some(match self.token.kind {
            kind if is_number(kind) => self.number(false)?,
            // A bare value would lose the character set that turns it back into a blob's bytes.
            Kind::String
                if self.options().from_latin1
                    && (!self.text().is_ascii() || self.second().0 == Kind::String) =>
            {
                return Ok(None);
            }
            Kind::String => self.string()?.into(),
            Kind::Symbol if matches!(self.text(), b"-" | b"+") && is_number(self.second().0) => {
                let negative = self.advance() == b"-";
                self.number(negative)?
            }
            Kind::Reserved if self.peek_is("NULL") => {
                self.advance();
                Value::Null
            }
            _ => return Ok(None),
        }))
    }

    pub fn string_or_digits(&mut self) -> Result<Vec<u8>> {
        match self.token.kind {
            kind @ (Kind::Hex | Kind::Bit) => Ok(digits_to_bytes(kind, self.advance())),
            _ => self.string(),
        }
    }

    fn number(&mut self, negative: bool) -> Result<Value> {
        let kind = self.token.kind;
        number_value(kind, self.advance(), negative)
    }
}

/// A number has the first type that holds it: BIGINT, BIGINT UNSIGNED, DECIMAL or DOUBLE.
pub(super) fn number_value(kind: Kind, token: &[u8], negative: bool) -> Result<Value> {
    let text = str::from_utf8(token).map_err(SqlError::internal)?;
    if kind == Kind::Integer
        && let Ok(magnitude) = text.parse::<u64>()
    {
        match i64::try_from(if negative { -i128::from(magnitude) } else { magnitude.into() }) {
            Ok(int) => return Ok(Value::Int(int)),
            Err(_) if !negative => return Ok(Value::UInt(magnitude)),
            Err(_) => {}
        }
    }
    if kind != Kind::Float
        && let Some(decimal) = Decimal::parse(text)
            .and_then(|exact| exact.rescale(exact.scale().min(Decimal::MAX_SCALE)))
            .filter(|decimal| decimal.fits(Decimal::MAX_PRECISION))
    {
        return Ok(Value::Decimal(if negative { decimal.negated() } else { decimal }));
    }
    match text.parse::<f64>() {
        Ok(double) if double.is_finite() => {
            Ok(Value::Double(if negative { -double } else { double }))
        }
        _ => {
            let message = format!("Illegal double '{text:.192}' value found during parsing");
            Err(SqlError::new(ErrorCode::IllegalValueForType, message))
        }
    }
}
