//! Constructors, which check and type what they build.

use super::{Expr, ExprKind, coerce};
use crate::functions::{self, Binding, Definition, casts, compare, control, json_value, session};
use crate::{
    Coercibility, Collation, DataType, Decimal, ErrorCode, Result, SqlError, TypeKind, Value,
};

impl Expr {
    pub fn column(index: usize, ty: DataType) -> Self {
        Self { kind: ExprKind::Column(index), ty }
    }

    pub fn param(index: usize, ty: DataType) -> Self {
        Self { kind: ExprKind::Param(index), ty }
    }

    pub fn literal(value: impl Into<Value>) -> Self {
        let value = value.into();
        Self { ty: DataType::of(&value), kind: ExprKind::Literal(value) }
    }

    /// `value` must be in the physical form of `ty`.
    pub fn typed_literal(value: Value, ty: DataType) -> Self {
        Self {
            ty: if value.is_null() { ty.with_nullable(true) } else { ty },
            kind: ExprKind::Literal(value),
        }
    }

    pub fn null() -> Self {
        Self::literal(Value::Null)
    }

    /// A number as SQL spells it: an integer if it fits, a double if it has an exponent, and otherwise a decimal.
    pub fn number(text: &str) -> Result<Self> {
        let exact = || {
            let decimal = Decimal::parse(text).filter(|_| !text.contains(['e', 'E']))?;
            decimal.rescale(decimal.scale().min(Decimal::MAX_SCALE))
        };
        let value = (text.parse::<i64>().ok().map(Value::Int))
            .or_else(|| text.parse::<u64>().ok().map(Value::UInt))
            .or_else(|| exact().map(Value::Decimal))
            .or_else(|| {
                text.parse::<f64>().ok().filter(|double| double.is_finite()).map(Value::Double)
            });
        let illegal = || {
            SqlError::new(
                ErrorCode::IllegalValueForType,
                format!("Illegal double '{text}' value found during parsing"),
            )
        };
        value.map(Self::literal).ok_or_else(illegal)
    }

    /// `x'41'` or `b'1000001'`.
    pub fn hex_literal(bytes: impl Into<bytes::Bytes>) -> Self {
        let bytes = bytes.into();
        Self {
            ty: DataType::hex_literal(bytes.len() as u32),
            kind: ExprKind::Literal(bytes.into()),
        }
    }

    /// Calls a function or an operator by name.
    pub fn call(name: &str, args: Vec<Expr>) -> Result<Self> {
        let Some(function) = functions::find(name).filter(|function| !function.internal) else {
            return Err(SqlError::new(
                ErrorCode::SpDoesNotExist,
                format!("FUNCTION {name} does not exist"),
            ));
        };
        if !function.arity.contains(&args.len()) {
            let message =
                format!("Incorrect parameter count in the call to native function '{name}'");
            return Err(SqlError::new(ErrorCode::WrongParamCount, message));
        }
        function
            .shortcut
            .and_then(|shortcut| shortcut(&args))
            .unwrap_or_else(|| Self::apply(function, args))?
            .within_limits()
    }

    pub(crate) fn apply(function: &'static Definition, args: Vec<Expr>) -> Result<Self> {
        let has_hidden_digits = |arg: &Expr| !std::ptr::eq(arg, arg.unrounded());
        if !function.keeps_hidden_digits
            || (function.name != "div" && !args.iter().any(has_hidden_digits))
        {
            return Binding::bind(function, args, false);
        }
        let exact_args = args.iter().map(|arg| arg.unrounded().clone()).collect();
        let shown = Binding::bind(function, args, false)?;
        if shown.ty.kind != TypeKind::Decimal {
            return Ok(shown);
        }
        Ok(Self::node(&casts::SHOWN, vec![Binding::bind(function, exact_args, true)?], shown.ty))
    }

    fn within_limits(self) -> Result<Self> {
        if self.depth() <= Self::MAX_DEPTH && self.size() <= Self::MAX_SIZE {
            return Ok(self);
        }
        let (depth, size) = (Self::MAX_DEPTH, Self::MAX_SIZE);
        let message =
            format!("The expression is too complex: it may have {depth} levels and {size} terms");
        Err(SqlError::new(ErrorCode::StackOverrun, message))
    }

    /// True if there are no terms.
    pub fn and(terms: Vec<Expr>) -> Result<Self> {
        Self::connect("and", terms, true)
    }

    /// False if there are no terms.
    pub fn or(terms: Vec<Expr>) -> Result<Self> {
        Self::connect("or", terms, false)
    }

    fn connect(name: &str, mut terms: Vec<Expr>, identity: bool) -> Result<Self> {
        match &terms[..] {
            [] => Ok(Self::typed_literal(identity.into(), DataType::boolean().not_null())),
            [only] if only.ty.is_boolean() => Ok(terms.remove(0)),
            _ => Self::call(name, terms),
        }
    }

    /// `CASE [operand] WHEN .. THEN .. [ELSE otherwise] END`.
    pub fn case(
        operand: Option<Expr>,
        branches: Vec<(Expr, Expr)>,
        otherwise: Option<Expr>,
    ) -> Result<Self> {
        let otherwise = otherwise.unwrap_or_else(Self::null);
        let (mut tests, results): (Vec<_>, Vec<_>) = branches.into_iter().unzip();
        if let Some(operand) = operand {
            tests.insert(0, operand);
            coerce::unify(&mut tests, "case")?;
            if !tests[0].is_cheap_to_repeat() {
                let position = Self::node(&compare::POSITION, tests, DataType::bigint().not_null());
                return Self::apply(
                    &control::CHOOSE,
                    [position, otherwise].into_iter().chain(results).collect(),
                )?
                .within_limits();
            }
            let operand = tests.remove(0);
            tests = tests
                .into_iter()
                .map(|value| Self::call("eq", vec![operand.clone(), value]))
                .collect::<Result<_>>()?;
        }
        Self::call(
            "case",
            tests.into_iter().zip(results).flat_map(<[_; 2]>::from).chain([otherwise]).collect(),
        )
    }

    /// `JSON_VALUE(document, path RETURNING ty)`. The `fallbacks` are for ON EMPTY and ON ERROR, and
    /// `None` raises the error.
    pub fn json_value(
        document: Expr,
        path: &Expr,
        ty: DataType,
        fallbacks: [Option<Expr>; 2],
    ) -> Result<Self> {
        let mut args = vec![document, coerce::to_string(path, None)];
        for fallback in fallbacks {
            args.push(Self::literal(fallback.is_none()));
            args.push(coerce::to_type(&fallback.unwrap_or_else(Self::null), &ty));
        }
        Self::node(&json_value::JSON_VALUE, args, ty.with_nullable(true)).within_limits()
    }

    /// A decimal that is shown as a `ty`, while arithmetic goes on with all of its digits.
    pub fn shown_as(&self, ty: DataType) -> Self {
        Self::node(&casts::SHOWN, vec![self.unrounded().clone()], ty)
    }

    /// `@name := value`.
    pub fn assignment(name: &str, value: Expr) -> Result<Self> {
        let ty = value.ty.clone();
        Self::node(&session::ASSIGN, vec![Self::literal(name), value], ty).within_limits()
    }

    /// `@name` in a statement that also assigns it, read as a `ty`. Until then it is `initial`.
    pub fn variable(name: &str, initial: Expr, ty: DataType) -> Self {
        Self::node(&session::VARIABLE, vec![Self::literal(name), initial], ty.with_nullable(true))
    }

    /// A subquery's `value`, or error 1242 wherever it is evaluated with more `rows` than one.
    pub fn single_row(value: Expr, rows: Expr) -> Self {
        let ty = value.ty.clone();
        Self::node(&control::SINGLE_ROW, vec![value, rows], ty)
    }

    pub(crate) fn is_cheap_to_repeat(&self) -> bool {
        self.is_deterministic() && self.size() <= 16
    }

    /// `CAST(self AS ty)`. A string type that is shorter than the value cuts it.
    pub fn cast(&self, ty: DataType) -> Result<Self> {
        let ty = match ty.kind {
            TypeKind::Char if ty.length as usize > functions::MAX_RESULT_BYTES => {
                return Err(SqlError::new(
                    ErrorCode::TooBigDisplayWidth,
                    "Display width out of range for column 'cast as char'",
                ));
            }
            TypeKind::VarChar if ty.length < self.ty.display_chars() => {
                DataType { kind: TypeKind::Char, ..ty }
            }
            _ => ty,
        };
        coerce::cast_node(self, ty).within_limits()
    }

    /// The expression in the physical form of `ty`, converted as MySQL would unasked. No cast is added if none is needed.
    pub fn coerce(&self, ty: &DataType) -> Result<Self> {
        Ok(coerce::to_type(self, ty))
    }

    /// `self COLLATE collation`.
    pub fn collate(&self, collation: Collation) -> Result<Self> {
        let text = coerce::to_string(self, None);
        if text.ty.collation.charset() != collation.charset() && self.ty.kind != TypeKind::Null {
            let message = format!(
                "COLLATION '{collation}' is not valid for CHARACTER SET '{}'",
                text.ty.collation.charset()
            );
            return Err(SqlError::new(ErrorCode::CollationCharsetMismatch, message));
        }
        let ty =
            text.ty.clone().with_collation(collation).with_coercibility(Coercibility::Explicit);
        coerce::fold_cast(Self::node(&casts::COLLATE, vec![text], ty)).within_limits()
    }

    /// The two sides of an equality in one representation, so that equal values have equal keys.
    pub fn comparable(left: Expr, right: Expr) -> Result<(Expr, Expr)> {
        let mut sides = [left, right];
        coerce::unify(&mut sides, "=")?;
        let [left, right] = sides;
        if left.ty.physical() == right.ty.physical()
            && (left.ty.kind != TypeKind::Decimal || left.ty.scale == right.ty.scale)
        {
            return Ok((left, right));
        }
        // Integers of mixed signs, or decimals too wide to share a type without rounding.
        let both_integers = left.ty.kind != TypeKind::Decimal && right.ty.kind != TypeKind::Decimal;
        let common = if both_integers {
            DataType::decimal(20, 0)
        } else {
            DataType::decimal(Decimal::MAX_WORKING_PRECISION, left.ty.scale.max(right.ty.scale))
        };
        Ok((left.coerce(&common)?, right.coerce(&common)?))
    }
}
