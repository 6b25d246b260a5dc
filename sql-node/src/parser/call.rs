//! Function calls, among them those with a syntax of their own, and window specifications.

use copra_compute::{ErrorCode, Result, SqlError};

use super::Cursor;
use super::ast::{Call, CastType, Expr, Frame, FrameBound, WindowSpec};
use super::expr::{Level, date_arithmetic, operator};
use super::lexer::Kind;

const SIMPLE_UNITS: usize = 9;
/// Units of time. TIMESTAMPADD and TIMESTAMPDIFF take only the first [`SIMPLE_UNITS`].
const UNITS: [&str; 20] = [
    "MICROSECOND",
    "SECOND",
    "MINUTE",
    "HOUR",
    "DAY",
    "WEEK",
    "MONTH",
    "QUARTER",
    "YEAR",
    "SECOND_MICROSECOND",
    "MINUTE_MICROSECOND",
    "MINUTE_SECOND",
    "HOUR_MICROSECOND",
    "HOUR_SECOND",
    "HOUR_MINUTE",
    "DAY_MICROSECOND",
    "DAY_SECOND",
    "DAY_MINUTE",
    "DAY_HOUR",
    "YEAR_MONTH",
];

/// Reserved words that are a call even without parentheses.
fn is_niladic(name: &str) -> bool {
    matches!(
        name,
        "current_date" | "current_time" | "current_timestamp" | "current_user" | "localtime"
    ) || matches!(name, "localtimestamp" | "utc_date" | "utc_time" | "utc_timestamp")
}

fn is_window_function(name: &str) -> bool {
    matches!(name, "row_number" | "rank" | "dense_rank" | "percent_rank" | "cume_dist" | "ntile")
        || matches!(name, "lag" | "lead" | "first_value" | "last_value" | "nth_value")
}

fn is_reserved_function(name: &str) -> bool {
    matches!(
        name,
        "char"
            | "convert"
            | "database"
            | "default"
            | "grouping"
            | "if"
            | "insert"
            | "interval"
            | "left"
    ) || matches!(
        name,
        "match" | "mod" | "repeat" | "replace" | "right" | "row" | "schema" | "values"
    ) || is_niladic(name)
        || is_window_function(name)
}

/// The aggregates of one argument, which may start with ALL, and whether DISTINCT is allowed too.
fn unary_aggregate(name: &str) -> Option<bool> {
    match name {
        "count" | "sum" | "avg" | "min" | "max" => Some(true),
        "bit_and" | "bit_or" | "bit_xor" | "std" | "stddev" | "stddev_pop" | "stddev_samp"
        | "variance" | "var_pop" | "var_samp" | "json_arrayagg" => Some(false),
        _ => None,
    }
}

fn plain_call(name: &str, args: Vec<Expr>) -> Expr {
    Expr::Call(Box::new(Call { name: name.to_owned(), args, ..Call::default() }))
}

impl Cursor<'_> {
    pub(super) fn call(&mut self) -> Result<Expr> {
        let name = match self
            .peek_word()
            .filter(|_| self.token.kind == Kind::Reserved)
            .map(str::to_ascii_lowercase)
        {
            Some(name) if is_reserved_function(&name) => self.word().map(|_| name)?,
            _ => self.identifier()?.to_ascii_lowercase(),
        };
        if !self.at_symbol(b'(') && is_niladic(&name) {
            return Ok(plain_call(&name, Vec::new()));
        }
        let mut expr = self.parenthesized(|cursor| cursor.arguments(&name))?;
        if let Expr::Call(call) = &mut expr {
            if is_window_function(&name) {
                self.refuse("FROM LAST", "FROM LAST")?;
                self.eat("FROM FIRST");
                self.refuse("IGNORE NULLS", "IGNORE NULLS")?;
                self.eat("RESPECT NULLS");
                self.expect("OVER")?;
                call.over = Some(self.window()?);
            } else if unary_aggregate(&name).is_some()
                || matches!(&*name, "group_concat" | "json_objectagg")
            {
                call.over = self.after("OVER", Self::window)?;
            }
        }
        Ok(expr)
    }

    /// What stands between the parentheses of a call.
    fn arguments(&mut self, name: &str) -> Result<Expr> {
        if let Some(takes_distinct) = unary_aggregate(name) {
            return self.aggregate(name, takes_distinct);
        }
        match name {
            "group_concat" => self.group_concat(),
            "cast" | "convert" => self.cast(name == "cast"),
            "default" => Ok(Expr::Default(Some(self.column_name()?))),
            "values" => Ok(Expr::Inserted(self.column_name()?)),
            "match" => Err(SqlError::unsupported("full-text search")),
            "row" => match self.comma_separated(Self::expr)? {
                items if items.len() > 1 => Ok(Expr::Row(items)),
                _ => Err(self.error()),
            },
            "char" => {
                let bytes = plain_call(name, self.comma_separated(Self::expr)?);
                if self.eat("USING") { self.convert_using(bytes) } else { Ok(bytes) }
            }
            "extract" => {
                let unit = Expr::text(self.unit(&UNITS)?);
                self.expect("FROM")?;
                Ok(operator("extract", [unit, self.expr()?]))
            }
            "position" => {
                let needle = self.expr_at(Level::BitOr)?;
                self.expect("IN")?;
                Ok(operator("locate", [needle, self.expr()?]))
            }
            "substring" | "substr" | "mid" => {
                let mut args = self.comma_separated(Self::expr)?;
                if args.len() == 1 {
                    self.expect("FROM")?;
                    args.push(self.expr()?);
                    args.extend(self.after("FOR", Self::expr)?);
                }
                Ok(operator("substring", args))
            }
            "trim" => self.trim(),
            "json_value" => self.json_value(),
            "date_add" | "date_sub" | "adddate" | "subdate" => {
                let date = self.expr()?;
                self.expect(",")?;
                let has_unit = name.starts_with("date") || self.at_interval();
                let (amount, unit) =
                    if has_unit { self.interval()? } else { (self.expr()?, "DAY") };
                Ok(date_arithmetic(name.contains("add"), date, amount, unit))
            }
            "timestampadd" | "timestampdiff" => {
                let unit = self.unit(&UNITS[..SIMPLE_UNITS])?;
                self.expect(",")?;
                let first = self.expr()?;
                self.expect(",")?;
                Ok(match (name, self.expr()?) {
                    ("timestampadd", date) => date_arithmetic(true, date, first, unit),
                    (_, second) => operator("timestampdiff", [Expr::text(unit), first, second]),
                })
            }
            "get_format" => {
                let kind = Expr::text(self.unit(&["DATE", "TIME", "DATETIME", "TIMESTAMP"])?);
                self.expect(",")?;
                Ok(operator("get_format", [kind, self.expr()?]))
            }
            _ if self.at_symbol(b')') => Ok(plain_call(name, Vec::new())),
            _ => {
                let args = self.comma_separated(Self::expr)?;
                match name {
                    "weight_string" if self.peek_is("AS") => {
                        Err(SqlError::unsupported("WEIGHT_STRING with AS"))
                    }
                    _ => Ok(plain_call(name, args)),
                }
            }
        }
    }

    fn aggregate(&mut self, name: &str, takes_distinct: bool) -> Result<Expr> {
        let distinct = takes_distinct && (self.eat("DISTINCT") || self.eat("DISTINCTROW"));
        let args = if name == "count" && distinct {
            self.comma_separated(Self::expr)?
        } else {
            self.eat("ALL");
            if name == "count" && self.eat("*") { Vec::new() } else { vec![self.expr()?] }
        };
        Ok(Expr::Call(Box::new(Call { name: name.to_owned(), args, distinct, ..Call::default() })))
    }

    fn group_concat(&mut self) -> Result<Expr> {
        Ok(Expr::Call(Box::new(Call {
            name: "group_concat".to_owned(),
            distinct: self.eat("DISTINCT"),
            args: self.comma_separated(Self::expr)?,
            order_by: self.order_by()?,
            separator: self.after("SEPARATOR", Self::string_or_digits)?,
            over: None,
        })))
    }

    fn trim(&mut self) -> Result<Expr> {
        let side = [("LEADING", "ltrim"), ("TRAILING", "rtrim"), ("BOTH", "trim")];
        let side = side.into_iter().find(|(word, _)| self.eat(word)).map(|(_, name)| name);
        let name = side.unwrap_or("trim");
        if side.is_some() && self.eat("FROM") {
            return Ok(operator(name, [self.expr()?]));
        }
        let first = self.expr()?;
        if side.is_none() && !self.peek_is("FROM") {
            return Ok(operator(name, [first]));
        }
        self.expect("FROM")?;
        Ok(operator(name, [self.expr()?, first]))
    }

    fn cast(&mut self, is_cast: bool) -> Result<Expr> {
        let value = self.expr()?;
        if !is_cast && self.eat("USING") {
            return self.convert_using(value);
        }
        self.refuse("AT TIME ZONE", "CAST with AT TIME ZONE")?;
        self.expect(if is_cast { "AS" } else { "," })?;
        let target = self.cast_type()?;
        self.refuse("ARRAY", "CAST to an array")?;
        Ok(Expr::Cast { value: Box::new(value), target })
    }

    fn convert_using(&mut self, value: Expr) -> Result<Expr> {
        let charset = Some(self.identifier_or_string()?);
        Ok(Expr::Cast { value: Box::new(value), target: CastType::Char { length: None, charset } })
    }

    pub(super) fn cast_type(&mut self) -> Result<CastType> {
        let (start, word) = (self.position(), self.keyword());
        self.advance();
        Ok(match word.as_str() {
            sign @ ("SIGNED" | "UNSIGNED") => {
                _ = self.eat("INTEGER") || self.eat("INT");
                if sign == "SIGNED" { CastType::Signed } else { CastType::Unsigned }
            }
            "DECIMAL" | "DEC" if self.at_symbol(b'(') => self.parenthesized(|cursor| {
                let precision = cursor.unsigned()?;
                Ok(CastType::Decimal {
                    precision,
                    scale: cursor.after(",", Self::unsigned)?.unwrap_or(0),
                })
            })?,
            "DECIMAL" | "DEC" => CastType::Decimal { precision: 10, scale: 0 },
            "FLOAT" => match self.type_length()? {
                None | Some(..=24) => CastType::Float,
                Some(25..=53) => CastType::Double,
                Some(bits) => {
                    return Err(SqlError::new(
                        ErrorCode::TooBigPrecision,
                        format!("Too-big precision {bits} specified for 'CAST'. Maximum is 53."),
                    ));
                }
            },
            "DOUBLE" | "REAL" => {
                self.eat("PRECISION");
                CastType::Double
            }
            "CHAR" | "CHARACTER" | "NCHAR" => {
                let length = self.type_length()?;
                let named = self.eat("CHARACTER SET") || self.eat("CHARSET");
                CastType::Char {
                    length,
                    charset: named.then(|| self.identifier_or_string()).transpose()?,
                }
            }
            "BINARY" => CastType::Binary { length: self.type_length()? },
            "DATE" => CastType::Date,
            "TIME" => CastType::Time { precision: self.type_length()?.unwrap_or(0) },
            "DATETIME" => CastType::DateTime { precision: self.type_length()?.unwrap_or(0) },
            "YEAR" => CastType::Year,
            "JSON" | "JSONB" => CastType::Json,
            _ => {
                self.rewind(start);
                return Err(self.error());
            }
        })
    }

    fn type_length(&mut self) -> Result<Option<u64>> {
        self.at_symbol(b'(').then(|| self.parenthesized(Self::unsigned)).transpose()
    }

    /// Whether `INTERVAL amount unit` comes next, rather than the function `INTERVAL(n, a, b)`.
    pub(super) fn at_interval(&mut self) -> bool {
        if !self.peek_is("INTERVAL (") {
            return self.peek_is("INTERVAL");
        }
        let start = self.position();
        self.advance();
        let mut open = 0_usize;
        let is_function = loop {
            match self.advance() {
                b"(" => open += 1,
                b")" if open > 1 => open -= 1,
                b"," if open == 1 => break true,
                b")" | b"" => break false,
                _ => {}
            }
        };
        self.rewind(start);
        !is_function
    }

    pub(super) fn interval(&mut self) -> Result<(Expr, &'static str)> {
        self.expect("INTERVAL")?;
        Ok((self.expr()?, self.unit(&UNITS)?))
    }

    fn unit(&mut self, units: &[&'static str]) -> Result<&'static str> {
        let word = self.keyword();
        let name = word.as_str().strip_prefix("SQL_TSI_").unwrap_or(word.as_str());
        let unit = units.iter().find(|&&unit| unit == name).ok_or_else(|| self.error())?;
        self.advance();
        Ok(unit)
    }

    /// What follows OVER.
    fn window(&mut self) -> Result<WindowSpec> {
        if self.at_symbol(b'(') {
            return self.window_spec();
        }
        Ok(WindowSpec {
            base: Some(self.identifier()?),
            is_reference: true,
            ..WindowSpec::default()
        })
    }

    pub(super) fn window_spec(&mut self) -> Result<WindowSpec> {
        self.parenthesized(|cursor| {
            Ok(WindowSpec {
                base: cursor.peek_identifier().then(|| cursor.identifier()).transpose()?,
                is_reference: false,
                partition_by: cursor
                    .after("PARTITION BY", |by| by.comma_separated(Self::expr))?
                    .unwrap_or_default(),
                order_by: cursor.order_by()?,
                frame: cursor.frame()?,
            })
        })
    }

    fn frame(&mut self) -> Result<Option<Frame>> {
        self.refuse("GROUPS", "GROUPS frames")?;
        let counts_rows = self.eat("ROWS");
        if !counts_rows && !self.eat("RANGE") {
            return Ok(None);
        }
        let between = self.eat("BETWEEN");
        let start = self.frame_bound()?;
        let end = if between {
            self.expect("AND").and_then(|()| self.frame_bound())?
        } else {
            FrameBound::CurrentRow
        };
        self.refuse("EXCLUDE", "EXCLUDE in a window frame")?;
        Ok(Some(Frame { counts_rows, start, end }))
    }

    fn frame_bound(&mut self) -> Result<FrameBound> {
        if self.eat("UNBOUNDED PRECEDING") {
            return Ok(FrameBound::UnboundedPreceding);
        } else if self.eat("UNBOUNDED FOLLOWING") {
            return Ok(FrameBound::UnboundedFollowing);
        } else if self.eat("CURRENT ROW") {
            return Ok(FrameBound::CurrentRow);
        }
        let (amount, unit) = match self.token.kind {
            Kind::Integer | Kind::Decimal | Kind::Float => (self.primary()?, None),
            Kind::Symbol => (self.parameter()?, None),
            _ => self.interval().map(|(amount, unit)| (amount, Some(unit)))?,
        };
        let preceding = self.eat("PRECEDING");
        if !preceding {
            self.expect("FOLLOWING")?;
        }
        Ok(FrameBound::Offset { amount, unit, preceding })
    }
}
