//! The casts that constructors insert.

use super::{Expr, ExprKind};
use crate::convert::{self, Loss, common_collation, comparison_collation, number, time};
use crate::functions::casts;
use crate::{
    Coercibility, Collation, DataType, Decimal, ErrorCode, EvalContext, Result, SqlError, SqlMode,
    TypeKind, Value,
};

/// The length of `-0.0000000000000012345678901234567`.
const MAX_DOUBLE_CHARS: u32 = 34;

/// A cast, whether or not it changes anything.
pub fn cast_node(source: &Expr, mut to: DataType) -> Expr {
    let source = if to.is_numeric() { as_number(source.unrounded()) } else { source.clone() };
    let source = to.is_string().then(|| source.text_of_branch()).flatten().unwrap_or(source);
    let from = source.ty();
    let may_fail = match to.kind {
        TypeKind::Null => true,
        TypeKind::Year | TypeKind::Time | TypeKind::Timestamp => from.kind != to.kind,
        TypeKind::Date | TypeKind::DateTime => {
            !from.has_date() || (to.kind == TypeKind::DateTime && to.scale < from.scale)
        }
        _ => {
            to.is_string()
                && from.collation == Collation::Binary
                && (from.is_string() || from.kind == TypeKind::Bit)
        }
    };
    to.nullable = from.nullable || may_fail;
    fold_cast(Expr::node(&casts::CAST, vec![source], to))
}

/// Evaluates a cast of a literal now, if no setting could change the result and nothing is lost.
pub fn fold_cast(expr: Expr) -> Expr {
    let Some(("cast" | "collate" | "to_json", [source])) = expr.as_call() else { return expr };
    let Some(value) = source.as_literal() else { return expr };
    let (from, to) = (source.ty(), expr.ty());
    let has_offset = || {
        value
            .as_bytes()
            .and_then(time::parse_datetime)
            .is_some_and(|parsed| parsed.offset_minutes.is_some())
    };
    let needs_clock =
        from.kind == TypeKind::Time || [from.kind, to.kind].contains(&TypeKind::Timestamp);
    if !value.is_null() && (needs_clock || (to.has_date() && has_offset())) {
        return expr;
    }
    match expr.eval_row(&[], &EvalContext { strict: true, ..EvalContext::default() }) {
        Ok(value) => Expr::typed_literal(value, to.clone().with_nullable(from.nullable)),
        Err(_) => expr,
    }
}

pub fn to_type(expr: &Expr, to: &DataType) -> Expr {
    let from = expr.ty();
    let same_form = from.physical() == to.physical();
    match to.kind {
        _ if from.kind == TypeKind::Null => Expr::typed_literal(Value::Null, to.clone()),
        _ if to.is_integer() && is_count(from) && same_form => expr.clone(),
        _ if to.is_float() && from.is_float() && to.kind >= from.kind => expr.clone(),
        _ if to.is_string() => to_string(expr, Some(to.collation)),
        TypeKind::Decimal if from.kind == to.kind && same_form && from.scale == to.scale => {
            expr.clone()
        }
        TypeKind::Decimal | TypeKind::Enum | TypeKind::Set => cast_node(expr, to.clone()),
        _ if from.kind == to.kind && same_form && from.scale <= to.scale => expr.clone(),
        _ => cast_node(expr, to.clone()),
    }
}

/// Types whose physical value is the integer that they stand for.
pub fn is_count(ty: &DataType) -> bool {
    ty.is_integer() || matches!(ty.kind, TypeKind::Year | TypeKind::Bit)
}

/// A hexadecimal literal as the number that it spells. Anything else is unchanged.
fn as_number(expr: &Expr) -> Expr {
    match expr.as_literal().and_then(Value::as_bytes) {
        Some(bytes) if expr.ty().is_hex_literal() => Expr::literal(convert::bytes_as_number(bytes)),
        _ => expr.clone(),
    }
}

/// An integer, a decimal or a double, whichever arithmetic takes the expression for.
pub fn to_number(expr: &Expr) -> Expr {
    let ty = expr.ty();
    match ty.kind {
        _ if ty.is_numeric() || is_count(ty) => expr.clone(),
        _ if ty.is_hex_literal() => to_integer(expr),
        _ if ty.is_temporal() && ty.scale == 0 => {
            cast_node(expr, DataType::bigint().with_length(ty.precision() + 1))
        }
        _ if ty.is_temporal() => cast_node(expr, DataType::decimal(ty.precision(), ty.scale)),
        _ => to_double(expr),
    }
}

pub fn to_double(expr: &Expr) -> Expr {
    to_type(expr, &DataType::double())
}

/// Signed or unsigned.
pub fn to_integer(expr: &Expr) -> Expr {
    let number = as_number(expr);
    if is_count(number.ty()) { number } else { to_type(&number, &DataType::bigint()) }
}

/// A string of `collation`, or of the collation that the expression has as text.
pub fn to_string(expr: &Expr, collation: Option<Collation>) -> Expr {
    let from = expr.ty();
    let (own, coercibility) = match common_collation([from], "") {
        Ok(found) if from.kind != TypeKind::Null => found,
        _ => (Collation::DEFAULT, Coercibility::Ignorable),
    };
    let collation = collation.unwrap_or(own);
    if from.is_string() {
        let ty = from.clone().with_collation(collation);
        return if own == collation {
            expr.clone()
        } else {
            fold_cast(Expr::node(&casts::COLLATE, vec![expr.clone()], ty))
        };
    }
    let string = match from.kind {
        TypeKind::Json => DataType::text(from.length),
        TypeKind::Float | TypeKind::Double => DataType::varchar(from.length.max(MAX_DOUBLE_CHARS)),
        _ => DataType::varchar(from.display_chars()),
    };
    cast_node(expr, string.with_collation(collation).with_coercibility(coercibility))
}

impl Expr {
    /// The text of an IF or a CASE, if some branch has fewer decimals than their type: MySQL writes
    /// `IF(c, 1, 2.50)` as `1` or `2.50`.
    pub fn text_of_branch(&self) -> Option<Expr> {
        let is_choice = matches!(self.unrounded().as_call(), Some(("if" | "case" | "choose", _)));
        (is_choice && self.ty.kind == TypeKind::Decimal && has_narrower_branch(self.unrounded()))
            .then(|| branch_text(self.unrounded(), &self.ty))
    }
}

/// Whether the argument at `position` is one that a call may return.
fn is_branch(expr: &Expr, position: usize) -> bool {
    match expr.as_call() {
        Some(("if" | "case", args)) => position % 2 == 1 || position + 1 == args.len(),
        Some(("choose", _)) => position > 0,
        _ => false,
    }
}

fn has_narrower_branch(expr: &Expr) -> bool {
    let mut branches = expr.args().iter().enumerate().filter(|(at, _)| is_branch(expr, *at));
    matches!(expr.as_call(), Some(("widen", _)))
        || branches.any(|(_, arg)| has_narrower_branch(arg))
}

/// `shown` is the type of the whole, which hidden digits are rounded to.
fn branch_text(expr: &Expr, shown: &DataType) -> Expr {
    let text = DataType::varchar(shown.display_chars()).with_coercibility(Coercibility::Numeric);
    match expr.kind() {
        ExprKind::Call(call) if call.name() == "widen" => branch_text(&call.args[0], shown),
        ExprKind::Call(call) if has_narrower_branch(expr) => {
            let arg = |(position, arg): (usize, &Expr)| {
                if is_branch(expr, position) { branch_text(arg, shown) } else { arg.clone() }
            };
            let args = call.args.iter().enumerate().map(arg).collect();
            Expr::node(call.function, args, text.with_nullable(expr.ty.nullable))
        }
        _ if expr.ty.scale > shown.scale => {
            cast_node(&Expr::node(&casts::SHOWN, vec![expr.clone()], shown.clone()), text)
        }
        _ => cast_node(expr, text),
    }
}

/// The fraction digits that the expression has as a date or time.
pub fn fraction_digits(expr: &Expr) -> u8 {
    if !expr.ty().has_collation() && expr.ty().kind != TypeKind::Json {
        return expr.ty().scale.min(6);
    }
    let is_known = expr.is_constant() && !expr.has_param() && !expr.reads_clock();
    match &is_known.then(|| expr.eval_row(&[], &lenient()).ok()).flatten() {
        Some(Value::Bytes(text)) => {
            let of_datetime = time::parse_datetime(text).map(|parsed| parsed.fraction_digits);
            of_datetime
                .max(time::parse_time(text).map(|parsed| parsed.fraction_digits))
                .unwrap_or(0)
        }
        _ => 6,
    }
}

/// A DATE or a DATETIME, on the session's clock.
pub fn to_datetime(expr: &Expr) -> Expr {
    if expr.ty().kind == TypeKind::Date {
        expr.clone()
    } else {
        to_type(expr, &DataType::datetime(fraction_digits(expr)))
    }
}

/// A string that spells no date is the zero date to a comparison, and not NULL.
pub fn to_date_or_zero(expr: &Expr, to: &DataType) -> Expr {
    let cast = to_type(expr, to);
    if !expr.ty().has_collation() || cast.as_literal().is_some() {
        return cast;
    }
    let ty = to.clone().with_nullable(expr.ty().nullable);
    Expr::node(&casts::DATE_OR_ZERO, vec![expr.clone()], ty)
}

pub fn to_time(expr: &Expr) -> Expr {
    to_type(expr, &DataType::time(fraction_digits(expr)))
}

/// A SQL value as a JSON value, without parsing strings.
pub fn to_json(expr: &Expr) -> Expr {
    let json = DataType::new(TypeKind::Json).with_nullable(expr.ty().nullable);
    if expr.ty().kind == TypeKind::Json {
        expr.clone()
    } else {
        fold_cast(Expr::node(&casts::TO_JSON, vec![expr.clone()], json))
    }
}

/// Casts values that are compared with each other into the domain that MySQL compares them in.
///
/// Afterwards all are of one physical form and collation, except that integers may differ in sign, and decimals too
/// wide to share a type stay as they are. A column is left alone wherever the others can come to it.
pub fn unify(args: &mut [Expr], operation: &str) -> Result<()> {
    let known = |args: &[Expr], test: &dyn Fn(&Expr) -> bool| {
        args.iter().all(|arg| arg.ty().kind == TypeKind::Null || test(arg))
    };
    let any = |args: &[Expr], test: fn(&DataType) -> bool| args.iter().any(|arg| test(arg.ty()));
    let is_time_like = |arg: &Expr| {
        arg.ty().is_temporal()
            || arg.ty().has_collation()
            || (arg.ty().is_numeric() && arg.is_constant())
    };
    if any(args, |ty| ty.kind == TypeKind::Json) {
        args.iter_mut().for_each(|arg| *arg = to_json(arg));
    } else if any(args, DataType::has_collation) && known(args, &|arg| arg.ty().has_collation()) {
        let collation = comparison_collation(args.iter().map(Expr::ty), operation)?;
        args.iter_mut().for_each(|arg| *arg = to_string(arg, Some(collation)));
    } else if any(args, DataType::has_date)
        && known(args, &|arg| is_time_like(arg) && !is_dateless_number(arg))
    {
        unify_dates(args, operation)?;
    } else if any(args, |ty| ty.kind == TypeKind::Time)
        && known(args, &|arg| is_time_like(arg) && !arg.ty().has_date())
    {
        args.iter_mut().for_each(|arg| *arg = to_time(arg));
    } else {
        unify_numbers(args);
    }
    Ok(())
}

fn lenient() -> EvalContext {
    EvalContext { sql_mode: SqlMode::EMPTY, ..EvalContext::default() }
}

fn is_dateless_number(arg: &Expr) -> bool {
    arg.ty().is_numeric()
        && arg
            .as_literal()
            .is_some_and(|value| time::to_datetime(value, arg.ty(), &lenient()).is_none())
}

fn unify_dates(args: &mut [Expr], operation: &str) -> Result<()> {
    let all_are = |args: &[Expr], kind| {
        args.iter().all(|arg| arg.ty().kind == kind || arg.ty().kind == TypeKind::Null)
    };
    let has_date_only = args.iter().any(|arg| arg.ty().kind == TypeKind::Date);
    for arg in args.iter_mut().filter(|arg| !arg.ty().is_temporal()) {
        let Some(value) = arg.as_literal().filter(|value| !value.is_null()) else { continue };
        let Some(parsed) = time::to_datetime(value, arg.ty(), &lenient()) else {
            if matches!(operation, "in" | "between") {
                continue;
            }
            let kind = if has_date_only { "DATE" } else { "DATETIME" };
            let message = format!(
                "Incorrect {kind} value: '{}'",
                convert::quoted(value, arg.ty(), &lenient())
            );
            return Err(SqlError::new(ErrorCode::WrongValue, message));
        };
        if parsed.offset_minutes.is_none() && parsed.loss == Loss::None {
            let is_date = has_date_only && parsed.value.time_of_day() == 0;
            let ty = if is_date {
                DataType::new(TypeKind::Date)
            } else {
                DataType::datetime(parsed.fraction_digits)
            };
            *arg = Expr::typed_literal(parsed.value.pack(ty.kind).into(), ty.not_null());
        }
    }
    let kind = [TypeKind::Date, TypeKind::Timestamp].into_iter().find(|kind| all_are(args, *kind));
    let common = DataType::new(kind.unwrap_or(TypeKind::DateTime))
        .with_scale(if kind == Some(TypeKind::Date) { 0 } else { 6 });
    args.iter_mut().for_each(|arg| *arg = to_date_or_zero(arg, &common));
    Ok(())
}

fn unify_numbers(args: &mut [Expr]) {
    let is_exact = |ty: &DataType| is_count(ty) || ty.kind == TypeKind::Decimal;
    let exact_digits = args
        .iter()
        .filter(|arg| !arg.is_constant() && is_exact(arg.ty()))
        .map(|arg| arg.ty().precision())
        .max();
    let has_year = args.iter().any(|arg| arg.ty().kind == TypeKind::Year);
    for arg in args.iter_mut().filter(|arg| arg.ty().kind != TypeKind::Null) {
        *arg = match exact_digits {
            Some(digits)
                if arg.ty().is_string() && !arg.ty().is_hex_literal() && arg.is_constant() =>
            {
                exact_constant(arg, digits)
            }
            _ => to_number(arg.unrounded()),
        };
        if has_year
            && arg.as_literal().and_then(Value::as_i64).is_some_and(|year| (1..100).contains(&year))
        {
            *arg = cast_node(arg, DataType::new(TypeKind::Year));
        }
    }
    let types = || args.iter().map(Expr::ty).filter(|ty| ty.kind != TypeKind::Null);
    let common = if types().any(DataType::is_float) {
        DataType::double()
    } else if types().all(is_count) {
        let leader = args.iter().find(|arg| arg.as_literal().is_none()).or(args.first());
        DataType::bigint().with_unsigned(
            leader.is_some_and(|arg| arg.ty().physical() == crate::PhysicalType::UInt64),
        )
    } else {
        let scale = types().map(|ty| ty.scale).max().unwrap_or(0);
        let whole_digits =
            types().map(|ty| ty.precision().saturating_sub(ty.scale.into())).max().unwrap_or(0);
        DataType::decimal(whole_digits + u32::from(scale), scale)
    };
    for arg in args.iter_mut() {
        let fits = match common.kind {
            _ if arg.ty().kind == TypeKind::Null => true,
            TypeKind::BigInt => {
                arg.as_literal().and_then(Value::as_i64).is_some_and(|int| int >= 0)
            }
            _ => common.length <= Decimal::MAX_WORKING_PRECISION,
        };
        if fits {
            *arg = to_type(arg, &common);
        }
    }
}

/// A string constant beside an exact column is read exactly, because a double cannot tell large ids apart.
fn exact_constant(constant: &Expr, column_digits: u32) -> Expr {
    let Some(value) = constant.as_literal() else {
        return if column_digits > 15 {
            cast_node(constant, DataType::decimal(76, 20))
        } else {
            to_double(constant)
        };
    };
    let spelled =
        value.as_str().filter(|text| number::parse_double(text.as_bytes()).1 == Loss::None);
    spelled.and_then(|text| Expr::number(text.trim()).ok()).unwrap_or_else(|| to_double(constant))
}
