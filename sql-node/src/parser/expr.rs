//! Expressions, by precedence climbing with MySQL's levels.

use copra_compute::{ErrorCode, Result, SqlError};

use super::ast::{ColumnName, Comparison, Expr, Literal, QueryBody, TableName, Variable};
use super::lexer::{Kind, STORED_CONCAT};
use super::{Cursor, MAX_PARAMETERS};

/// How tightly an operator binds, loosest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Level {
    Or,
    Xor,
    And,
    Not,
    Comparison,
    /// IN, BETWEEN, LIKE and the like, which do not chain.
    Predicate,
    BitOr,
    BitAnd,
    Shift,
    Sum,
    Product,
    BitXor,
    Concat,
    Unary,
    Collate,
}

enum Infix {
    And,
    Or,
    Is,
    Compare(Comparison),
    Predicate,
    Collate,
    /// PostgreSQL's `value::type`.
    Cast,
    /// A function's name, and the level of its right operand.
    Binary(&'static str, Level),
}

pub(super) fn operator(name: &'static str, args: impl Into<Vec<Expr>>) -> Expr {
    Expr::Operator { name, args: args.into() }
}

fn negate_if(negated: bool, expr: Expr) -> Expr {
    if negated { Expr::Not(Box::new(expr)) } else { expr }
}

impl Cursor<'_> {
    pub fn expr(&mut self) -> Result<Expr> {
        self.expr_at(Level::Or)
    }

    /// An expression with no infix operator, such as a column's DEFAULT.
    pub fn primary(&mut self) -> Result<Expr> {
        self.nested(1, |cursor| match cursor.signed_literal()? {
            Some(value) => Ok(Expr::Literal(Literal::Value(value))),
            None => cursor.operand(),
        })
    }

    /// An expression whose operators all bind at least as tightly as `minimum`.
    pub(super) fn expr_at(&mut self, minimum: Level) -> Result<Expr> {
        self.nested(1, |cursor| {
            let (mut left, mut left_level) = if minimum <= Level::Not && cursor.eat("NOT") {
                (Expr::Not(Box::new(cursor.expr_at(Level::Not)?)), Level::Not)
            } else {
                (cursor.prefix()?, Level::Collate)
            };
            while let Some((level, infix)) = cursor.infix().filter(|(level, _)| *level >= minimum) {
                if left_level < level || (left_level == level && level == Level::Predicate) {
                    return Err(cursor.error());
                }
                left = cursor.apply(infix, left)?;
                left_level = level;
            }
            Ok(left)
        })
    }

    fn infix(&self) -> Option<(Level, Infix)> {
        let compare = |op| (Level::Comparison, Infix::Compare(op));
        Some(match self.keyword().as_str() {
            "||" if self.lexer.options.pipes_as_concat => {
                (Level::Concat, Infix::Binary("concat", Level::Unary))
            }
            STORED_CONCAT => (Level::Concat, Infix::Binary("concat", Level::Unary)),
            "OR" | "||" => (Level::Or, Infix::Or),
            "XOR" => (Level::Xor, Infix::Binary("xor", Level::And)),
            "AND" | "&&" => (Level::And, Infix::And),
            "IS" => (Level::Comparison, Infix::Is),
            "=" => compare(Comparison::Equal),
            "<>" | "!=" => compare(Comparison::NotEqual),
            "<" => compare(Comparison::Less),
            "<=" => compare(Comparison::LessOrEqual),
            ">" => compare(Comparison::Greater),
            ">=" => compare(Comparison::GreaterOrEqual),
            "<=>" => compare(Comparison::NullSafeEqual),
            // A column definition may go on with NOT NULL.
            "NOT" if self.peek_is("NOT NULL") => return None,
            "NOT" | "IN" | "BETWEEN" | "LIKE" | "REGEXP" | "RLIKE" => {
                (Level::Predicate, Infix::Predicate)
            }
            "SOUNDS" if self.peek_is("SOUNDS LIKE") => (Level::Predicate, Infix::Predicate),
            "MEMBER" if self.peek_is("MEMBER OF") => (Level::Predicate, Infix::Predicate),
            "|" => (Level::BitOr, Infix::Binary("bitor", Level::BitAnd)),
            "&" => (Level::BitAnd, Infix::Binary("bitand", Level::Shift)),
            "<<" => (Level::Shift, Infix::Binary("leftshift", Level::Sum)),
            ">>" => (Level::Shift, Infix::Binary("rightshift", Level::Sum)),
            "+" => (Level::Sum, Infix::Binary("plus", Level::Product)),
            "-" => (Level::Sum, Infix::Binary("minus", Level::Product)),
            "*" => (Level::Product, Infix::Binary("mul", Level::BitXor)),
            "/" => (Level::Product, Infix::Binary("div", Level::BitXor)),
            "DIV" => (Level::Product, Infix::Binary("intdiv", Level::BitXor)),
            "%" | "MOD" => (Level::Product, Infix::Binary("mod", Level::BitXor)),
            "^" => (Level::BitXor, Infix::Binary("bitxor", Level::Concat)),
            "COLLATE" => (Level::Collate, Infix::Collate),
            "::" => (Level::Collate, Infix::Cast),
            _ => return None,
        })
    }

    fn apply(&mut self, infix: Infix, left: Expr) -> Result<Expr> {
        if !matches!((&infix, &left), (Infix::And, Expr::And(_)) | (Infix::Or, Expr::Or(_))) {
            self.grow(1)?;
        }
        if !matches!(infix, Infix::Predicate) {
            self.advance();
        }
        match infix {
            Infix::And => {
                let mut terms = if let Expr::And(terms) = left { terms } else { vec![left] };
                terms.push(self.expr_at(Level::Not)?);
                Ok(Expr::And(terms))
            }
            Infix::Or => {
                let mut terms = if let Expr::Or(terms) = left { terms } else { vec![left] };
                terms.push(self.expr_at(Level::Xor)?);
                Ok(Expr::Or(terms))
            }
            Infix::Is => self.is_test(left),
            Infix::Compare(op) => self.comparison(op, left),
            Infix::Predicate => self.predicate(left),
            Infix::Collate => {
                Ok(Expr::Collate { value: Box::new(left), collation: self.identifier_or_string()? })
            }
            Infix::Cast => Ok(Expr::Cast { value: Box::new(left), target: self.cast_type()? }),
            Infix::Binary(sign @ ("plus" | "minus"), _) if self.at_interval() => {
                let (amount, unit) = self.interval()?;
                Ok(date_arithmetic(sign == "plus", left, amount, unit))
            }
            Infix::Binary(name, level) => Ok(operator(name, [left, self.expr_at(level)?])),
        }
    }

    fn is_test(&mut self, value: Expr) -> Result<Expr> {
        let negated = self.eat("NOT");
        let name = match self.keyword().as_str() {
            "NULL" | "UNKNOWN" => "isnull",
            "TRUE" => "istrue",
            "FALSE" => "isfalse",
            _ => return Err(self.error()),
        };
        self.advance();
        Ok(negate_if(negated, operator(name, [value])))
    }

    fn comparison(&mut self, op: Comparison, left: Expr) -> Result<Expr> {
        let all = self.peek_is("ALL (");
        if !(all || self.peek_is("ANY (") || self.peek_is("SOME (")) {
            return Ok(Expr::Compare {
                op,
                left: Box::new(left),
                right: Box::new(self.expr_at(Level::Predicate)?),
            });
        }
        let opposite = op.negated().ok_or_else(|| self.error())?;
        self.advance();
        let query = Box::new(self.parenthesized(Self::query)?);
        Ok(negate_if(
            all,
            Expr::Any { op: if all { opposite } else { op }, value: Box::new(left), query },
        ))
    }

    fn predicate(&mut self, value: Expr) -> Result<Expr> {
        let negated = self.eat("NOT");
        let test = if self.eat("IN") {
            let value = Box::new(value);
            match self.in_parentheses()? {
                Expr::Subquery(query) => Expr::Any { op: Comparison::Equal, value, query },
                Expr::Row(list) => Expr::InList { value, list },
                _ => return Err(self.error()),
            }
        } else if self.eat("BETWEEN") {
            let low = Box::new(self.expr_at(Level::BitOr)?);
            self.expect("AND")?;
            Expr::Between {
                value: Box::new(value),
                low,
                high: Box::new(self.expr_at(Level::Predicate)?),
            }
        } else if self.eat("LIKE") {
            let mut args = vec![value, self.expr_at(Level::Concat)?];
            args.extend(self.after("ESCAPE", |cursor| cursor.expr_at(Level::Concat))?);
            if args.len() == 2 && self.lexer.options.no_backslash_escapes {
                args.push(Expr::text(""));
            }
            operator("like", args)
        } else if self.eat("REGEXP") || self.eat("RLIKE") {
            operator("regexp_like", [value, self.expr_at(Level::BitOr)?])
        } else if !negated && self.eat("MEMBER OF") {
            operator("member_of", [value, self.parenthesized(Self::expr)?])
        } else if !negated && self.eat("SOUNDS LIKE") {
            let [left, right] = [value, self.expr_at(Level::BitOr)?]
                .map(|side| Box::new(operator("soundex", [side])));
            Expr::Compare { op: Comparison::Equal, left, right }
        } else {
            return Err(self.error());
        };
        Ok(negate_if(negated, test))
    }

    fn prefix(&mut self) -> Result<Expr> {
        let build: fn(Expr) -> Expr = match self.keyword().as_str() {
            "+" => |value| value,
            "-" => |value| operator("unaryminus", [value]),
            "~" => |value| operator("bitneg", [value]),
            "!" => |value| Expr::Not(Box::new(value)),
            "BINARY" => |value| Expr::Cast {
                value: Box::new(value),
                target: super::ast::CastType::Binary { length: None },
            },
            _ => return self.operand(),
        };
        self.advance();
        Ok(build(self.expr_at(Level::Unary)?))
    }

    fn operand(&mut self) -> Result<Expr> {
        if let Some(parameter) = self.lifted_literal() {
            return Ok(parameter);
        }
        if let Some(literal) = self.literal()? {
            return Ok(Expr::Literal(literal));
        }
        if let Some(variable) = self.variable()? {
            return Ok(match variable {
                Variable::User(name) if self.eat(":=") => {
                    Expr::Assign { name, value: Box::new(self.expr()?) }
                }
                variable => Expr::Variable(variable),
            });
        }
        match (self.token.kind, self.keyword().as_str()) {
            (Kind::Symbol, "?") => self.parameter(),
            (Kind::Symbol, "(") => Ok(match self.in_parentheses()? {
                Expr::Row(mut items) if items.len() == 1 => items.remove(0),
                other => other,
            }),
            (Kind::Symbol, "{") => self.odbc_escape(),
            (Kind::Reserved, "CASE") => self.case(),
            (Kind::Reserved, "EXISTS") => {
                self.advance();
                Ok(Expr::Exists(Box::new(self.parenthesized(Self::query)?)))
            }
            (Kind::Reserved, "INTERVAL") if self.at_interval() => {
                let (amount, unit) = self.interval()?;
                self.expect("+")?;
                Ok(date_arithmetic(true, self.expr_at(Level::Product)?, amount, unit))
            }
            (Kind::Reserved, _) => self.call(),
            _ if self.second().1 == b"(" => self.call(),
            _ => self.column_reference(),
        }
    }

    /// `{d '2024-01-02'}`, `{fn NOW()}` and their like, which ODBC and JDBC programs write.
    fn odbc_escape(&mut self) -> Result<Expr> {
        self.expect("{")?;
        let (kind, inner) = (self.word()?.to_ascii_lowercase(), self.expr()?);
        self.expect("}")?;
        Ok(match kind.as_str() {
            "d" => operator("date", [inner]),
            "t" => operator("time", [inner]),
            "ts" => operator("timestamp", [inner]),
            _ => inner,
        })
    }

    pub(super) fn parameter(&mut self) -> Result<Expr> {
        self.expect("?")?;
        self.parameters += 1;
        if self.parameters > MAX_PARAMETERS {
            return Err(SqlError::new(
                ErrorCode::PsManyParam,
                "Prepared statement contains too many placeholders",
            ));
        }
        Ok(Expr::Parameter(self.parameters - 1))
    }

    /// A subquery, or a `Row` of one or more expressions.
    fn in_parentheses(&mut self) -> Result<Expr> {
        self.parenthesized(|cursor| {
            if cursor.at_query() {
                return Ok(Expr::Subquery(Box::new(cursor.query()?)));
            }
            let mut items = cursor.comma_separated(Self::expr)?;
            // Only what follows tells `((SELECT 1) UNION ...)` from `((SELECT 1) + 1)`.
            Ok(match items.pop_if(|item| matches!(item, Expr::Subquery(_))) {
                Some(Expr::Subquery(first)) if items.is_empty() => {
                    Expr::Subquery(Box::new(cursor.query_from(None, QueryBody::Nested(first))?))
                }
                last => Expr::Row(items.into_iter().chain(last).collect()),
            })
        })
    }

    fn case(&mut self) -> Result<Expr> {
        self.expect("CASE")?;
        let operand = if self.peek_is("WHEN") { None } else { Some(Box::new(self.expr()?)) };
        let mut branches = Vec::new();
        while branches.is_empty() || self.peek_is("WHEN") {
            self.expect("WHEN")?;
            let condition = self.expr()?;
            self.expect("THEN")?;
            branches.push((condition, self.expr()?));
        }
        let otherwise = self.after("ELSE", Self::expr)?.map(Box::new);
        self.expect("END")?;
        Ok(Expr::Case { operand, branches, otherwise })
    }

    pub fn column_name(&mut self) -> Result<ColumnName> {
        let mut column = ColumnName { table: None, name: self.identifier()? };
        for _ in 0..2 {
            if self.eat_symbol(b'.') {
                let table =
                    TableName { database: column.table.map(|table| table.name), name: column.name };
                column = ColumnName { table: Some(table), name: self.identifier()? };
            }
        }
        Ok(column)
    }

    /// A column, perhaps with a JSON path.
    fn column_reference(&mut self) -> Result<Expr> {
        let column = Expr::Column(self.column_name()?);
        self.refuse("(", "stored functions")?;
        let unquote = self.eat("->>");
        if !unquote && !self.eat("->") {
            return Ok(column);
        }
        let path = Expr::text(&String::from_utf8_lossy(&self.string()?));
        let member = operator("json_extract", [column, path]);
        Ok(if unquote { operator("json_unquote", [member]) } else { member })
    }
}

pub(super) fn date_arithmetic(add: bool, date: Expr, amount: Expr, unit: &str) -> Expr {
    operator(if add { "date_add" } else { "date_sub" }, [date, amount, Expr::text(unit)])
}
