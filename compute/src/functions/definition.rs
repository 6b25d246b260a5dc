//! What a function's declaration is made of.

use std::borrow::Cow;
use std::ops::RangeInclusive;

use crate::convert::common_collation;
use crate::expr::vector::{Operands, Vector};
use crate::expr::{BatchInput, Call, RowInput, coerce};
use crate::{
    Coercibility, Collation, DataType, DateTime, Decimal, ErrorCode, EvalContext, Expr, Result,
    SqlError, Value,
};

/// The longest string that a function returns: MySQL's default `max_allowed_packet`.
pub const MAX_RESULT_BYTES: usize = 64 << 20;
/// An arity with no upper bound.
pub const MANY: usize = usize::MAX;

/// Works out a call's type, and may cast its arguments further.
pub type Rule = fn(&mut Binding) -> Result<DataType>;
pub type Scalar = fn(&Args<'_>) -> Result<Value>;
/// Computes a batch at once, or declines. It must give what the body would, and can raise nothing.
pub type Kernel = fn(&Operands<'_>) -> Option<Vector>;
/// Builds something else in place of a call, for arguments of a certain shape.
pub type Shortcut = fn(&[Expr]) -> Option<Result<Expr>>;
pub type LazyRow = fn(&Call, &RowInput<'_>) -> Result<Value>;
pub type LazyBatch = fn(&Call, &DataType, &BatchInput<'_>) -> Result<Vector>;

#[derive(Clone, Copy)]
pub enum Body {
    /// NULL if any argument is, without being called.
    Strict(Scalar),
    /// Called with NULLs too.
    Total(Scalar),
    /// Evaluates its own arguments, and only those that it needs.
    Lazy { row: LazyRow, batch: LazyBatch },
    /// Stands for another expression.
    Rewrite(fn(Vec<Expr>) -> Result<Expr>),
}

/// What an argument is cast to before the rule and the body see it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Param {
    Any,
    /// An integer, signed or not.
    Int,
    Double,
    /// An integer, a decimal or a double, with all its hidden digits.
    Number,
    /// A string, in the collation that all the call's `Text` arguments share.
    Text,
    /// A string in its own collation.
    OwnText,
    /// A DATE or a DATETIME.
    Date,
    Time,
}

pub struct Definition {
    pub name: &'static str,
    pub aliases: &'static [&'static str],
    pub arity: RangeInclusive<usize>,
    /// The last one repeats.
    params: &'static [Param],
    rule: Rule,
    pub body: Body,
    pub kernel: Option<Kernel>,
    pub shortcut: Option<Shortcut>,
    nullability: Nullability,
    /// Whether two calls with the same arguments may differ.
    pub volatile: bool,
    /// Whether the order of its calls matters, among rows and among expressions.
    pub stateful: bool,
    /// Whether it may read the time at which the statement started.
    pub reads_clock: bool,
    /// Whether a decimal result carries on the hidden digits of quotients among the arguments.
    pub keeps_hidden_digits: bool,
    /// Whether only constructors may insert it.
    pub internal: bool,
}

#[derive(Clone, Copy)]
enum Nullability {
    Always,
    FromArguments,
    FromRule,
}

const fn define(
    name: &'static str,
    arity: RangeInclusive<usize>,
    params: &'static [Param],
    rule: Rule,
    body: Body,
) -> Definition {
    let nullability = Nullability::Always;
    Definition {
        name,
        aliases: &[],
        arity,
        params,
        rule,
        body,
        kernel: None,
        shortcut: None,
        nullability,
        volatile: false,
        stateful: false,
        reads_clock: false,
        keeps_hidden_digits: false,
        internal: false,
    }
}

pub const fn strict(
    name: &'static str,
    arity: RangeInclusive<usize>,
    params: &'static [Param],
    rule: Rule,
    body: Scalar,
) -> Definition {
    define(name, arity, params, rule, Body::Strict(body))
}

/// Its rule says whether the result is nullable.
pub const fn total(
    name: &'static str,
    arity: RangeInclusive<usize>,
    params: &'static [Param],
    rule: Rule,
    body: Scalar,
) -> Definition {
    Definition {
        nullability: Nullability::FromRule,
        ..define(name, arity, params, rule, Body::Total(body))
    }
}

/// Its rule says whether the result is nullable.
pub const fn lazy(
    name: &'static str,
    arity: RangeInclusive<usize>,
    rule: Rule,
    row: LazyRow,
    batch: LazyBatch,
) -> Definition {
    Definition {
        nullability: Nullability::FromRule,
        ..define(name, arity, &[], rule, Body::Lazy { row, batch })
    }
}

pub const fn rewrite(
    name: &'static str,
    arity: RangeInclusive<usize>,
    rewrite: fn(Vec<Expr>) -> Result<Expr>,
) -> Definition {
    define(name, arity, &[], returns::first, Body::Rewrite(rewrite))
}

impl Definition {
    pub const fn alias(self, aliases: &'static [&'static str]) -> Self {
        Self { aliases, ..self }
    }

    pub const fn kernel(self, kernel: Kernel) -> Self {
        Self { kernel: Some(kernel), ..self }
    }

    pub const fn shortcut(self, shortcut: Shortcut) -> Self {
        Self { shortcut: Some(shortcut), ..self }
    }

    /// Promises that the result is NULL only if an argument is.
    pub const fn no_new_nulls(self) -> Self {
        Self { nullability: Nullability::FromArguments, ..self }
    }

    pub const fn volatile(self) -> Self {
        Self { volatile: true, ..self }
    }

    pub const fn stateful(self) -> Self {
        Self { volatile: true, stateful: true, ..self }
    }

    pub const fn reads_clock(self) -> Self {
        Self { reads_clock: true, ..self }
    }

    pub const fn keeps_hidden_digits(self) -> Self {
        Self { keeps_hidden_digits: true, ..self }
    }

    pub const fn internal(self) -> Self {
        Self { internal: true, ..self }
    }
}

/// A call that is being typed.
pub struct Binding {
    pub name: &'static str,
    pub args: Vec<Expr>,
    /// Whether the result is one with hidden digits, which may be wider than a declared decimal.
    pub hidden: bool,
    collation: (Collation, Coercibility),
}

impl Binding {
    pub fn bind(function: &'static Definition, mut args: Vec<Expr>, hidden: bool) -> Result<Expr> {
        if let Body::Rewrite(rewrite) = function.body {
            return rewrite(args);
        }
        let param = |position: usize| {
            function.params.get(position).or(function.params.last()).copied().unwrap_or(Param::Any)
        };
        let texts = args.iter().enumerate().filter(|(position, _)| param(*position) == Param::Text);
        let collation = match common_collation(texts.map(|(_, arg)| arg.ty()), function.name)? {
            (_, Coercibility::Ignorable | Coercibility::Numeric) => {
                (Collation::DEFAULT, Coercibility::Literal)
            }
            shared => shared,
        };
        for (position, arg) in args.iter_mut().enumerate() {
            *arg = match param(position) {
                Param::Any => continue,
                Param::Int => coerce::to_integer(arg),
                Param::Double => coerce::to_double(arg),
                Param::Number => coerce::to_number(arg.unrounded()),
                Param::Text => coerce::to_string(arg, Some(collation.0)),
                Param::OwnText => coerce::to_string(arg, None),
                Param::Date => coerce::to_datetime(arg),
                Param::Time => coerce::to_time(arg),
            };
        }
        let mut binding = Self { name: function.name, args, hidden, collation };
        let mut ty = (function.rule)(&mut binding)?;
        if collation.1 == Coercibility::None && !ty.is_string() {
            let message = format!("Illegal mix of collations for operation '{}'", function.name);
            return Err(SqlError::new(ErrorCode::CantAggregateCollations, message));
        }
        match function.nullability {
            Nullability::Always => ty.nullable = true,
            Nullability::FromArguments => ty.nullable = binding.any_nullable(),
            Nullability::FromRule => {}
        }
        Ok(Expr::node(function, binding.args, ty))
    }

    pub fn ty(&self, position: usize) -> &DataType {
        self.args[position].ty()
    }

    pub fn any_nullable(&self) -> bool {
        self.args.iter().any(|arg| arg.ty().nullable)
    }

    /// The most characters that an argument has, or 0 if it was not given.
    pub fn chars(&self, position: usize) -> u64 {
        self.args.get(position).map_or(0, |arg| arg.ty().display_chars().into())
    }

    /// An argument's value, if it is known now.
    pub fn constant(&self, position: usize) -> Option<Value> {
        let arg = self
            .args
            .get(position)
            .filter(|arg| arg.is_constant() && !arg.has_param() && !arg.reads_clock())?;
        arg.eval_row(&[], &EvalContext::default()).ok()
    }

    /// A string of at most `chars` characters, in the collation of the call's `Text` arguments.
    pub fn text(&self, chars: u64) -> Result<DataType> {
        let (collation, coercibility) = self.collation;
        let bytes = chars.saturating_mul(collation.max_char_bytes().into());
        let ty = if bytes <= 65535 {
            DataType::varchar(chars as u32)
        } else {
            DataType::text(bytes.try_into().unwrap_or(u32::MAX))
        };
        Ok(ty.with_collation(collation).with_coercibility(coercibility))
    }

    pub fn binary(&self, bytes: u64) -> Result<DataType> {
        Ok(self.text(bytes)?.with_collation(Collation::Binary))
    }

    /// A decimal, cut down to the widest allowed.
    pub fn decimal(&self, whole_digits: u32, scale: u32) -> DataType {
        let (max_precision, max_scale) = if self.hidden {
            (Decimal::MAX_WORKING_PRECISION, 36)
        } else {
            (Decimal::MAX_PRECISION, Decimal::MAX_SCALE)
        };
        let scale = scale.min(max_scale.into());
        DataType::decimal((whole_digits + scale).clamp(1, max_precision), scale as u8)
    }
}

/// Rules that many functions share.
pub mod returns {
    use super::{Binding, DataType, Result};

    pub fn first(call: &mut Binding) -> Result<DataType> {
        Ok(call.ty(0).clone())
    }

    pub fn boolean(_: &mut Binding) -> Result<DataType> {
        Ok(DataType::boolean())
    }

    pub fn integer(_: &mut Binding) -> Result<DataType> {
        Ok(DataType::bigint())
    }

    pub fn unsigned(_: &mut Binding) -> Result<DataType> {
        Ok(DataType::unsigned_bigint())
    }

    pub fn double(_: &mut Binding) -> Result<DataType> {
        Ok(DataType::double())
    }

    /// A string no longer than the first argument.
    pub fn same_text(call: &mut Binding) -> Result<DataType> {
        call.text(call.chars(0))
    }

    pub fn short_text(call: &mut Binding) -> Result<DataType> {
        call.text(128)
    }

    pub fn long_text(call: &mut Binding) -> Result<DataType> {
        call.text(u64::MAX)
    }
}

/// A body's evaluated arguments. Accessors trust that each was cast as its [`Param`] says.
pub struct Args<'a> {
    pub values: &'a [Value],
    pub call: &'a Call,
    /// The result's type.
    pub ty: &'a DataType,
    pub ctx: &'a EvalContext,
}

impl Args<'_> {
    pub fn arg_type(&self, position: usize) -> &DataType {
        self.call.args[position].ty()
    }

    pub fn wide_int(&self, position: usize) -> i128 {
        self.values[position].as_i128().unwrap_or_default()
    }

    /// Saturates.
    pub fn int(&self, position: usize) -> i64 {
        self.wide_int(position).min(i64::MAX.into()) as i64
    }

    pub fn int_or(&self, position: usize, default: i64) -> i64 {
        if position < self.values.len() { self.int(position) } else { default }
    }

    pub fn double(&self, position: usize) -> f64 {
        self.values[position].as_f64().unwrap_or_default()
    }

    pub fn decimal(&self, position: usize) -> Decimal {
        self.values[position].as_decimal().unwrap_or(Decimal::from(0i64))
    }

    /// Empty if the argument was not given.
    pub fn bytes(&self, position: usize) -> &[u8] {
        self.values.get(position).and_then(Value::as_bytes).unwrap_or_default()
    }

    pub fn str(&self, position: usize) -> Cow<'_, str> {
        String::from_utf8_lossy(self.bytes(position))
    }

    /// Part of a string argument, without a copy.
    pub fn slice(&self, position: usize, range: std::ops::Range<usize>) -> Value {
        match &self.values[position] {
            Value::Bytes(bytes) => bytes.slice(range).into(),
            _ => Value::Null,
        }
    }

    pub fn collation(&self, position: usize) -> Collation {
        self.arg_type(position).collation
    }

    pub fn datetime(&self, position: usize) -> DateTime {
        DateTime::unpack(self.int(position), self.arg_type(position).kind)
    }

    /// Calls `consume` with what `prepare` makes of the arguments at `inputs`. It is made once if they are literals.
    pub fn with_prepared<T: Send + Sync + 'static, R>(
        &self,
        inputs: &[usize],
        prepare: impl Fn() -> T,
        consume: impl FnOnce(&T) -> R,
    ) -> R {
        let literal = |position: &usize| {
            self.call.args.get(*position).is_none_or(|arg| arg.as_literal().is_some())
        };
        if inputs.iter().all(literal) {
            consume(self.call.prepared(prepare))
        } else {
            consume(&prepare())
        }
    }

    /// The error for a result that its type cannot hold.
    #[cold]
    pub fn out_of_range(&self) -> SqlError {
        let shown: Vec<_> = self
            .values
            .iter()
            .zip(&self.call.args)
            .map(|(value, arg)| value.to_text(arg.ty(), &self.ctx.time_zone))
            .collect();
        let expression = match self.call.name() {
            "plus" => format!("({})", shown.join(" + ")),
            "minus" => format!("({})", shown.join(" - ")),
            "mul" => format!("({})", shown.join(" * ")),
            "div" => format!("({})", shown.join(" / ")),
            "intdiv" => format!("({})", shown.join(" DIV ")),
            "unaryminus" => format!("-({})", shown.join("")),
            name => format!("{name}({})", shown.join(",")),
        };
        let kind = self.ty.name().to_uppercase() + if self.ty.unsigned { " UNSIGNED" } else { "" };
        SqlError::new(
            ErrorCode::DataOutOfRange,
            format!("{kind} value is out of range in '{expression}'"),
        )
    }

    /// An integer result, or the error for one out of range.
    pub fn checked_int(&self, int: Option<i128>) -> Result<Value> {
        let (min, max) = self.ty.integer_range();
        let fitting = int.filter(|int| (min..=max).contains(int));
        fitting
            .map(|int| crate::convert::number::integer_value(int, self.ty))
            .ok_or_else(|| self.out_of_range())
    }

    pub fn checked_decimal(&self, decimal: Option<Decimal>) -> Result<Value> {
        let fitting = decimal
            .and_then(|decimal| decimal.rescale(self.ty.scale))
            .filter(|decimal| decimal.fits(self.ty.length));
        fitting.map(Value::Decimal).ok_or_else(|| self.out_of_range())
    }

    pub fn checked_double(&self, double: f64) -> Result<Value> {
        if double.is_finite() { Ok(double.into()) } else { Err(self.out_of_range()) }
    }

    /// The string that `make` gives, or NULL and a warning if `bytes`, its length, is too much.
    pub fn bounded(&self, bytes: usize, make: impl FnOnce() -> Vec<u8>) -> Result<Value> {
        if bytes <= MAX_RESULT_BYTES {
            return Ok(make().into());
        }
        let message = format!(
            "Result of {}() was larger than max_allowed_packet ({MAX_RESULT_BYTES}) - truncated",
            self.call.name()
        );
        self.null_because(ErrorCode::AllowedPacketOverflowed, message)
    }

    /// NULL and a warning, or in a strict statement an error.
    pub fn null_because(&self, code: ErrorCode, message: impl Into<String>) -> Result<Value> {
        self.ctx.complain(code, message).map(|()| Value::Null)
    }
}
