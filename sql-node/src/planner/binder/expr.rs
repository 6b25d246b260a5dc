//! Expressions. `compute` infers every type: this module only resolves names.

use copra_compute::operators::AggregateFunction;
use copra_compute::{
    Coercibility, Collation, DataType, ErrorCode, Expr, Result, SqlError, TypeKind, Value,
};

use super::row::compare_rows;
use super::scope::{TableColumns, unknown_column};
use super::{Binder, MAX_NESTED_EXPRESSIONS, too_complex};
use crate::parser::ast::{self, CastType, Literal};
use crate::planner::logical::columns_of;

/// What `compute` calls the operators. SQL has no functions of these names.
const OPERATOR_NAMES: &str = "and or xor not eq ne lt le gt ge nulleq istrue isfalse in between like case plus minus mul \
    div intdiv unaryminus bitand bitor bitxor bitneg leftshift rightshift member_of";

/// How the names start of the functions that MySQL has and Copra lacks.
const MISSING_FUNCTIONS: [&str; 12] = [
    "aes_",
    "benchmark",
    "compress",
    "extractvalue",
    "is_used_lock",
    "json_schema_",
    "json_storage_",
    "load_file",
    "st_",
    "uncompress",
    "updatexml",
    "uuid_short",
];

impl Binder<'_> {
    pub(super) fn expr(&mut self, expr: &ast::Expr) -> Result<Expr> {
        if self.nested_expressions == MAX_NESTED_EXPRESSIONS {
            return Err(too_complex("nested expressions", MAX_NESTED_EXPRESSIONS));
        }
        self.nested_expressions += 1;
        let bound = self.scalar(expr);
        self.nested_expressions -= 1;
        bound.inspect(|bound| self.volatile_exprs += usize::from(!bound.is_deterministic()))
    }

    pub(super) fn exprs(&mut self, exprs: &[ast::Expr]) -> Result<Vec<Expr>> {
        exprs.iter().map(|expr| self.expr(expr)).collect()
    }

    /// An expression that some rows may not evaluate, and which must then raise no error.
    fn branch(&mut self, expr: &ast::Expr) -> Result<Expr> {
        let was_in_branch = std::mem::replace(&mut self.block().in_branch, true);
        let bound = self.expr(expr);
        self.block().in_branch = was_in_branch;
        bound
    }

    /// Expressions of which only the first is sure to be evaluated.
    fn alternatives(&mut self, exprs: &[ast::Expr]) -> Result<Vec<Expr>> {
        let bind =
            |(position, expr)| if position == 0 { self.expr(expr) } else { self.branch(expr) };
        exprs.iter().enumerate().map(bind).collect()
    }

    /// An expression that decides whether a row is kept.
    pub(super) fn condition(&mut self, expr: &ast::Expr) -> Result<Expr> {
        let bound = match expr {
            // These terms become filters in turn, and a subquery sees only the rows that are left.
            ast::Expr::And(terms) => Expr::and(self.exprs(terms)?)?,
            _ => self.expr(expr)?,
        };
        if bound.ty().is_integer() { Ok(bound) } else { Expr::call("istrue", vec![bound]) }
    }

    fn scalar(&mut self, expr: &ast::Expr) -> Result<Expr> {
        match expr {
            ast::Expr::Literal(literal) => self.literal(literal),
            ast::Expr::Column(name) => self.column(name),
            ast::Expr::Parameter(index) => Ok(self.parameter(*index)),
            ast::Expr::Variable(variable) => self.variable(variable),
            ast::Expr::Assign { name, value } => self.assignment(name, value),
            ast::Expr::Default(Some(name)) => self.default_of(name),
            ast::Expr::Default(None) => {
                Err(SqlError::new(ErrorCode::Parse, "DEFAULT cannot be part of an expression"))
            }
            ast::Expr::Inserted(name) => self.inserted(name),
            ast::Expr::And(terms) => Expr::and(self.alternatives(terms)?),
            ast::Expr::Or(terms) => Expr::or(self.alternatives(terms)?),
            ast::Expr::Not(value) => Expr::call("not", vec![self.expr(value)?]),
            ast::Expr::Compare { op, left, right } => {
                let left = self.row(left)?;
                compare_rows(*op, left.values, self.row_like(right, &left.shape)?)
            }
            ast::Expr::Between { value, low, high } => {
                Expr::call("between", vec![self.expr(value)?, self.expr(low)?, self.expr(high)?])
            }
            ast::Expr::InList { value, list } => self.in_list(value, list),
            ast::Expr::Any { op, value, query } => self.any(*op, value, query),
            ast::Expr::Exists(query) => self.exists(query),
            ast::Expr::Subquery(query) => {
                let mut columns = self.scalar_subquery(query)?;
                columns.pop().filter(|_| columns.is_empty()).ok_or_else(|| operand_columns(1))
            }
            ast::Expr::Row(_) => Err(operand_columns(1)),
            ast::Expr::Case { operand, branches, otherwise } => {
                self.case(operand.as_deref(), branches, otherwise.as_deref())
            }
            ast::Expr::Cast { value, target } => cast(self.expr(value)?, target),
            ast::Expr::Collate { value, collation } => {
                self.expr(value)?.collate(collation_named(collation)?)
            }
            ast::Expr::Operator { name, args } => Expr::call(name, self.exprs(args)?),
            ast::Expr::Call(call) => self.call(call),
            ast::Expr::JsonValue(call) => self.json_value(call),
        }
    }

    fn json_value(&mut self, call: &ast::JsonValue) -> Result<Expr> {
        let text = |length| DataType::varchar(length).with_collation(Collation::Utf8mb4Bin);
        let ty = match &call.returning {
            None => text(512),
            Some(CastType::Char { length: None, charset: None }) => text(16383),
            Some(target) => cast(Expr::column(0, text(16383)), target)?.ty().clone(),
        };
        let (document, path) = (self.expr(&call.document)?, self.expr(&call.path)?);
        let [on_empty, on_error] = call
            .fallbacks
            .each_ref()
            .map(|value| value.as_ref().map(|value| self.expr(value)).transpose());
        Expr::json_value(document, &path, ty, [on_empty?, on_error?])
    }

    fn call(&mut self, call: &ast::Call) -> Result<Expr> {
        if let Some(window) = &call.over {
            return self.window_function(call, window);
        }
        if let Some(function) = AggregateFunction::from_name(&call.name) {
            return self.aggregate(function, call);
        }
        let mut args = match call.name.as_str() {
            "if" | "ifnull" | "coalesce" => self.alternatives(&call.args)?,
            _ => self.exprs(&call.args)?,
        };
        match call.name.as_str() {
            name if OPERATOR_NAMES.split(' ').any(|operator| operator == name) => Err(
                SqlError::new(ErrorCode::SpDoesNotExist, format!("FUNCTION {name} does not exist")),
            ),
            name if MISSING_FUNCTIONS.iter().any(|prefix| name.starts_with(prefix)) => {
                Err(SqlError::unsupported(format!("the function {}", name.to_uppercase())))
            }
            "grouping" => self.grouping(args),
            "any_value" if args.len() == 1 => {
                self.block().any_values.extend(columns_of(&args));
                Ok(args.remove(0))
            }
            "current_user" if args.is_empty() && !self.views.is_empty() => self.current_user(),
            name => self.context.function(name, &args)?.map_or_else(|| Expr::call(name, args), Ok),
        }
    }

    fn case(
        &mut self,
        operand: Option<&ast::Expr>,
        branches: &[(ast::Expr, ast::Expr)],
        otherwise: Option<&ast::Expr>,
    ) -> Result<Expr> {
        let operand = operand.map(|operand| self.expr(operand)).transpose()?;
        let mut bound = Vec::with_capacity(branches.len());
        for (when, then) in branches {
            let when = if bound.is_empty() { self.expr(when)? } else { self.branch(when)? };
            bound.push((when, self.branch(then)?));
        }
        Expr::case(operand, bound, otherwise.map(|otherwise| self.branch(otherwise)).transpose()?)
    }

    /// While a statement is only being prepared, a parameter is a string of unknown value.
    fn parameter(&self, index: usize) -> Expr {
        let unknown = || DataType::varchar(16383).with_coercibility(Coercibility::Ignorable);
        self.context.parameter(index).unwrap_or_else(|| Expr::typed_literal(Value::Null, unknown()))
    }

    /// The value of an expression that uses no column, or `None` for a parameter not yet given.
    pub(super) fn constant(
        &mut self,
        expr: &ast::Expr,
        user: &str,
    ) -> Result<Option<(Value, DataType)>> {
        if matches!(expr, ast::Expr::Parameter(index) if self.context.parameter(*index).is_none()) {
            return Ok(None);
        }
        let bound = self.in_block(|binder| binder.expr(expr))?;
        if !bound.is_constant() {
            return Err(wrong_arguments(user));
        }
        Ok(Some((bound.eval_row(&[], self.context.eval())?, bound.ty().clone())))
    }

    /// A constant that has to be a whole number of at least 0, such as a LIMIT.
    pub(super) fn count(&mut self, expr: &ast::Expr, user: &str) -> Result<u64> {
        let Some((value, _)) = self.constant(expr, user)? else { return Ok(1) };
        // Some drivers send every parameter as a string.
        let text = value.as_str().filter(|_| matches!(expr, ast::Expr::Parameter(_)));
        value.as_u64().or_else(|| text?.parse().ok()).ok_or_else(|| wrong_arguments(user))
    }

    fn literal(&self, literal: &Literal) -> Result<Expr> {
        Ok(match literal {
            Literal::Null => Expr::null(),
            Literal::Bool(truth) => {
                Expr::typed_literal(Value::from(*truth), DataType::boolean().not_null())
            }
            Literal::Value(value) => {
                written_literal(value.clone(), self.context.settings().collation)
            }
            Literal::Digits(bytes) => Expr::hex_literal(bytes.clone()),
            Literal::Introduced { charset, bytes } => {
                let raw = Expr::typed_literal(
                    Value::from(bytes.clone()),
                    DataType::varbinary(bytes.len() as u32).not_null(),
                );
                let string =
                    cast(raw, &CastType::Char { length: None, charset: Some(charset.clone()) })?;
                let value = string.eval_row(&[], self.context.eval())?;
                let ty = string
                    .ty()
                    .clone()
                    .with_nullable(value.is_null())
                    .with_coercibility(Coercibility::Literal);
                Expr::typed_literal(value, ty)
            }
            Literal::Temporal { target, text } => {
                let typed = cast(Expr::literal(text.as_str()), target)?;
                let trial = self.context.eval().detached();
                let has_time = text.trim().contains([' ', ':', 'T']) || text.len() > 10;
                match typed.eval_row(&[], &trial) {
                    Ok(value)
                        if !value.is_null()
                            && trial.warning_count() == 0
                            && !(has_time && *target == CastType::Date) =>
                    {
                        Expr::typed_literal(value, typed.ty().clone().not_null())
                    }
                    _ => {
                        let message = format!(
                            "Incorrect {} value: '{text}'",
                            typed.ty().name().to_uppercase()
                        );
                        return Err(SqlError::new(ErrorCode::WrongValue, message));
                    }
                }
            }
        })
    }

    fn default_of(&mut self, name: &ast::ColumnName) -> Result<Expr> {
        let block = self.block();
        let slot = block
            .scope
            .find(name, block.clause)?
            .ok_or_else(|| unknown_column(name, block.clause))?;
        match block.scope.tables[slot.table].columns.clone() {
            TableColumns::Stored { table, .. } => self.default_value(&table.columns[slot.column]),
            TableColumns::Derived { .. } => {
                Err(SqlError::unsupported("DEFAULT() of a derived column"))
            }
        }
    }

    /// `VALUES(column)`, which is NULL outside ON DUPLICATE KEY UPDATE.
    fn inserted(&mut self, name: &ast::ColumnName) -> Result<Expr> {
        let Some(row) = self.blocks.iter().rev().find_map(|block| block.inserted.as_ref()) else {
            return self.column(name).map(|_| Expr::null());
        };
        let clause = super::Clause::Value;
        row.find(name, clause)?
            .map(|slot| row.expr(slot))
            .ok_or_else(|| unknown_column(name, clause))
    }
}

/// A number, or a string on a connection with this collation.
pub fn written_literal(value: Value, collation: Collation) -> Expr {
    let ty = DataType::of(&value);
    let is_text = ty.is_string() && !ty.is_binary_string();
    Expr::typed_literal(value, if is_text { ty.with_collation(collation) } else { ty })
}

fn cast(value: Expr, target: &CastType) -> Result<Expr> {
    let length = |length: u64| u32::try_from(length).unwrap_or(u32::MAX);
    let digits = |digits: u64| u8::try_from(digits).unwrap_or(u8::MAX);
    let string = |limit: Option<u64>, collation| {
        let unlimited = value
            .ty()
            .display_chars()
            .saturating_mul(if collation == Collation::Binary { 4 } else { 1 });
        DataType::varchar(limit.map_or(unlimited, length)).with_collation(collation)
    };
    let ty = match target {
        CastType::Signed => DataType::bigint(),
        CastType::Unsigned => DataType::unsigned_bigint(),
        CastType::Decimal { precision: 0, scale: 0 } => DataType::decimal(10, 0),
        CastType::Decimal { precision, scale } => {
            DataType::decimal(length(*precision), digits(*scale))
        }
        CastType::Float => DataType::new(TypeKind::Float),
        CastType::Double => DataType::double(),
        CastType::Char { length, charset: None } => string(*length, Collation::DEFAULT),
        CastType::Char { length, charset: Some(name) } => {
            let unknown = || {
                SqlError::new(
                    ErrorCode::UnknownCharacterSet,
                    format!("Unknown character set: '{name}'"),
                )
            };
            string(
                *length,
                Collation::default_for_charset(&name.to_ascii_lowercase()).ok_or_else(unknown)?,
            )
        }
        CastType::Binary { length: None } => string(None, Collation::Binary),
        CastType::Binary { length } => {
            DataType { kind: TypeKind::Char, ..string(*length, Collation::Binary) }
        }
        CastType::Date => DataType::new(TypeKind::Date),
        CastType::Time { precision } => DataType::time(digits(*precision)),
        CastType::DateTime { precision } => DataType::datetime(digits(*precision)),
        CastType::Year => DataType::new(TypeKind::Year),
        CastType::Json => DataType::new(TypeKind::Json),
    };
    if !ty.is_string() {
        ty.validate("CAST")?;
    }
    value.cast(ty)
}

fn collation_named(name: &str) -> Result<Collation> {
    Collation::from_name(&name.to_ascii_lowercase()).ok_or_else(|| {
        SqlError::new(ErrorCode::UnknownCollation, format!("Unknown collation: '{name}'"))
    })
}

pub(super) fn operand_columns(count: usize) -> SqlError {
    SqlError::new(ErrorCode::OperandColumns, format!("Operand should contain {count} column(s)"))
}

pub(super) fn wrong_arguments(user: &str) -> SqlError {
    SqlError::new(ErrorCode::WrongArguments, format!("Incorrect arguments to {user}"))
}
