//! Spells expressions.

use copra_compute::Value;

use super::Speller;
use super::query::Naming;
use crate::catalog::quote_name;
use crate::parser::ast::{
    Call, CastType, Comparison, Expr, FrameBound, Literal, OrderItem, Query, WindowSpec,
};

const INFIX: [(&str, &str); 11] = [
    ("plus", "+"),
    ("minus", "-"),
    ("mul", "*"),
    ("div", "/"),
    ("intdiv", "DIV"),
    ("mod", "%"),
    ("bitor", "|"),
    ("bitand", "&"),
    ("bitxor", "^"),
    ("leftshift", "<<"),
    ("rightshift", ">>"),
];

/// Functions that MySQL shows under another of their names.
const SYNONYMS: [(&str, &str); 16] = [
    ("ceil", "ceiling"),
    ("character_length", "char_length"),
    ("current_date", "curdate"),
    ("current_time", "curtime"),
    ("current_timestamp", "now"),
    ("day", "dayofmonth"),
    ("lcase", "lower"),
    ("localtime", "now"),
    ("localtimestamp", "now"),
    ("octet_length", "length"),
    ("power", "pow"),
    ("schema", "database"),
    ("stddev", "std"),
    ("substring", "substr"),
    ("ucase", "upper"),
    ("var_pop", "variance"),
];

/// The operators and functions whose results MySQL takes as conditions without comparing them to 0.
const PREDICATES: [&str; 14] = [
    "is_ipv4",
    "is_ipv6",
    "is_uuid",
    "isfalse",
    "isnull",
    "istrue",
    "json_contains",
    "json_contains_path",
    "json_overlaps",
    "json_valid",
    "like",
    "member_of",
    "regexp_like",
    "xor",
];

fn is_condition(expr: &Expr) -> bool {
    match expr {
        Expr::Operator { name, .. } => PREDICATES.contains(name),
        Expr::Call(call) => PREDICATES.contains(&&*call.name),
        Expr::And(_) | Expr::Or(_) | Expr::Not(_) | Expr::Literal(Literal::Bool(_)) => true,
        Expr::Compare { .. } | Expr::Between { .. } | Expr::InList { .. } => true,
        Expr::Any { .. } | Expr::Exists(_) => true,
        _ => false,
    }
}

fn symbol(op: Comparison) -> &'static str {
    match op {
        Comparison::Equal => "=",
        Comparison::NotEqual => "<>",
        Comparison::Less => "<",
        Comparison::LessOrEqual => "<=",
        Comparison::Greater => ">",
        Comparison::GreaterOrEqual => ">=",
        Comparison::NullSafeEqual => "<=>",
    }
}

fn quote_bytes(bytes: &[u8]) -> Option<String> {
    let escapes = [('\\', "\\\\"), ('\'', "\\'"), ('\n', "\\n"), ('\r', "\\r"), ('\0', "\\0")];
    let text = str::from_utf8(bytes).ok()?.to_owned();
    let escape = |text: String, (special, escaped): &(char, &str)| text.replace(*special, escaped);
    Some(format!("'{}'", escapes.iter().fold(text, escape)))
}

fn hex_literal(bytes: &[u8]) -> String {
    if bytes.is_empty() { "X''".into() } else { format!("0x{}", hex::encode(bytes)) }
}

/// The keyword, such as a unit of time, that the parser has made an argument of.
fn keyword(expr: &Expr) -> Option<&str> {
    match expr {
        Expr::Literal(Literal::Value(word)) => word.as_str(),
        _ => None,
    }
}

fn cast_type(target: &CastType) -> String {
    let sized = |name: &str, size: Option<u64>| match size {
        Some(size) => format!("{name}({size})"),
        None => name.into(),
    };
    let precise = |name, precision: u64| sized(name, Some(precision).filter(|&digits| digits > 0));
    match target {
        CastType::Signed => "signed".into(),
        CastType::Unsigned => "unsigned".into(),
        CastType::Decimal { precision, scale } => format!("decimal({precision},{scale})"),
        CastType::Float => "float".into(),
        CastType::Double => "double".into(),
        CastType::Char { length, charset } => {
            format!(
                "{} charset {}",
                sized("char", *length),
                charset.as_deref().unwrap_or("utf8mb4")
            )
        }
        CastType::Binary { length: None } => "char charset binary".into(),
        CastType::Binary { length } => sized("binary", *length),
        CastType::Date => "date".into(),
        CastType::Time { precision } => precise("time", *precision),
        CastType::DateTime { precision } => precise("datetime", *precision),
        CastType::Year => "year".into(),
        CastType::Json => "json".into(),
    }
}

impl Speller<'_> {
    pub(super) fn expr(&mut self, expr: &Expr) -> Option<String> {
        Some(match expr {
            Expr::Literal(literal) => self.literal(literal)?,
            Expr::Column(column) if self.context.is_none() => quote_name(&column.name),
            Expr::Column(column) => self.column(column),
            Expr::Exists(query) => format!("exists{}", self.subquery(query)?),
            Expr::Subquery(query) => self.subquery(query)?,
            Expr::Row(items) => format!("({})", self.list(items)?),
            Expr::Any { op: Comparison::Equal, .. } => {
                format!("({})", self.condition(expr, false)?)
            }
            Expr::Case { operand, branches, otherwise } => {
                let mut text = String::from("(case ");
                if let Some(operand) = operand {
                    text += &format!("{} ", self.expr(operand)?);
                }
                for (when, then) in branches {
                    text += &format!("when {} then {} ", self.expr(when)?, self.expr(then)?);
                }
                if let Some(otherwise) = otherwise {
                    text += &format!("else {} ", self.expr(otherwise)?);
                }
                text + "end)"
            }
            Expr::Cast { value, target } => {
                format!("cast({} as {})", self.expr(value)?, cast_type(target))
            }
            Expr::Collate { value, collation } => {
                format!("({} collate {})", self.expr(value)?, collation.to_ascii_lowercase())
            }
            Expr::Operator { name, args } => self.operator(name, args)?,
            Expr::Call(call) => self.call(call)?,
            _ if is_condition(expr) => self.condition(expr, false)?,
            _ => return None,
        })
    }

    /// An expression that is taken as true or false. A negation is pushed as far down as it goes.
    pub(super) fn condition(&mut self, expr: &Expr, negated: bool) -> Option<String> {
        let not = if negated { "not " } else { "" };
        let comparison = |op: Comparison| if negated { op.negated() } else { Some(op) };
        Some(match expr {
            Expr::Not(inner) => self.condition(inner, !negated)?,
            Expr::And(_) | Expr::Or(_) => {
                let is_and = matches!(expr, Expr::And(_));
                let mut terms = Vec::new();
                self.add_terms(expr, is_and, negated, &mut terms)?;
                format!("({})", terms.join(if is_and != negated { " and " } else { " or " }))
            }
            Expr::Compare { op, left, right } if comparison(*op).is_some() => {
                self.infix(left, symbol(comparison(*op)?), right)?
            }
            Expr::Between { value, low, high } => {
                let (value, low, high) = (self.expr(value)?, self.expr(low)?, self.expr(high)?);
                format!("({value} {not}between {low} and {high})")
            }
            Expr::InList { value, list } => match &list[..] {
                [only] => self.infix(value, symbol(comparison(Comparison::Equal)?), only)?,
                _ => format!("({} {not}in ({}))", self.expr(value)?, self.list(list)?),
            },
            Expr::Any { op: Comparison::Equal, value, query } if !negated => {
                format!("{} in {}", self.expr(value)?, self.subquery(query)?)
            }
            Expr::Any { op, value, query } => {
                let (op, quantifier) = (comparison(*op)?, if negated { "all" } else { "any" });
                let (value, query) = (self.expr(value)?, self.subquery(query)?);
                format!("({value} {} {quantifier} {query})", symbol(op))
            }
            Expr::Operator { name: "isnull", args } => {
                format!("({} is {not}null)", self.list(args)?)
            }
            Expr::Operator { name: name @ ("istrue" | "isfalse"), args } => {
                format!("({} is {not}{})", self.truth_operand(args.first()?)?, &name[2..])
            }
            _ if !is_condition(expr) => {
                format!("(0 {} {})", if negated { "=" } else { "<>" }, self.expr(expr)?)
            }
            _ if negated => format!("(not({}))", self.expr(expr)?),
            _ => self.expr(expr)?,
        })
    }

    fn truth_operand(&mut self, expr: &Expr) -> Option<String> {
        if is_condition(expr) { self.expr(expr) } else { self.condition(expr, false) }
    }

    /// Flattens a chain of AND, or one of OR.
    fn add_terms(
        &mut self,
        expr: &Expr,
        is_and: bool,
        negated: bool,
        spelled: &mut Vec<String>,
    ) -> Option<()> {
        match (expr, is_and) {
            (Expr::And(terms), true) | (Expr::Or(terms), false) => {
                terms.iter().try_for_each(|term| self.add_terms(term, is_and, negated, spelled))
            }
            _ => self.condition(expr, negated).map(|term| spelled.push(term)),
        }
    }

    fn literal(&self, literal: &Literal) -> Option<String> {
        Some(match literal {
            Literal::Null | Literal::Value(Value::Null) => "NULL".into(),
            Literal::Bool(truth) => truth.to_string(),
            Literal::Value(Value::Int(number)) => number.to_string(),
            Literal::Value(Value::UInt(number)) => number.to_string(),
            Literal::Value(Value::Decimal(number)) => number.to_string(),
            Literal::Value(Value::Double(number)) => format!("{number:e}"),
            Literal::Value(Value::Bytes(text)) if self.context.is_some() => quote_bytes(text)?,
            Literal::Value(Value::Bytes(text)) => format!("_utf8mb4{}", quote_bytes(text)?),
            Literal::Introduced { charset, bytes } => match quote_bytes(bytes) {
                Some(text) => format!("_{charset}{text}"),
                None => format!("_{charset} {}", hex_literal(bytes)),
            },
            Literal::Digits(bytes) => hex_literal(bytes),
            Literal::Temporal { target, text } => {
                let name = match target {
                    CastType::Date => "DATE",
                    CastType::Time { .. } => "TIME",
                    _ => "TIMESTAMP",
                };
                format!("{name}{}", quote_bytes(text.as_bytes())?)
            }
        })
    }

    fn infix(&mut self, left: &Expr, symbol: &str, right: &Expr) -> Option<String> {
        Some(format!("({} {symbol} {})", self.expr(left)?, self.expr(right)?))
    }

    pub(super) fn list(&mut self, exprs: &[Expr]) -> Option<String> {
        Some(exprs.iter().map(|expr| self.expr(expr)).collect::<Option<Vec<_>>>()?.join(","))
    }

    fn subquery(&mut self, query: &Query) -> Option<String> {
        Some(format!("({})", self.query(query, Naming::Aliased)?.text))
    }

    fn operator(&mut self, name: &'static str, args: &[Expr]) -> Option<String> {
        if let (Some((_, symbol)), [left, right]) = (INFIX.iter().find(|op| op.0 == name), args) {
            return self.infix(left, symbol, right);
        }
        Some(match (name, args) {
            ("isnull" | "istrue" | "isfalse", _) => {
                self.condition(&Expr::Operator { name, args: args.to_vec() }, false)?
            }
            ("xor", [a, b]) => {
                format!("({} xor {})", self.truth_operand(a)?, self.truth_operand(b)?)
            }
            ("unaryminus", [value]) => format!("-({})", self.expr(value)?),
            ("bitneg", [value]) => format!("~({})", self.expr(value)?),
            ("like", [value, pattern]) => self.infix(value, "like", pattern)?,
            ("like", [value, pattern, escape]) => {
                let (value, pattern) = (self.expr(value)?, self.expr(pattern)?);
                format!("({value} like {pattern} escape {})", self.expr(escape)?)
            }
            ("member_of", [value, array]) => {
                format!("({} member of ({}))", self.expr(value)?, self.expr(array)?)
            }
            ("date_add" | "date_sub", [date, amount, unit]) => {
                let (date, amount) = (self.expr(date)?, self.expr(amount)?);
                let sign = if name == "date_add" { "+" } else { "-" };
                format!("({date} {sign} interval {amount} {})", keyword(unit)?.to_lowercase())
            }
            ("extract", [unit, date]) => {
                format!("extract({} from {})", keyword(unit)?.to_lowercase(), self.expr(date)?)
            }
            ("timestampdiff" | "get_format", [word, rest @ ..]) => {
                format!("{name}({},{})", keyword(word)?, self.list(rest)?)
            }
            ("trim" | "ltrim" | "rtrim", [text, removed]) => {
                let side = match name {
                    "ltrim" => "leading",
                    "rtrim" => "trailing",
                    _ => "both",
                };
                format!("trim({side} {} from {})", self.expr(removed)?, self.expr(text)?)
            }
            ("trim" | "ltrim" | "rtrim" | "substring" | "locate" | "concat" | "soundex", _)
            | ("regexp_like" | "json_extract" | "json_unquote", _) => {
                format!("{}({})", usual_name(name), self.list(args)?)
            }
            _ => return None,
        })
    }

    fn call(&mut self, call: &Call) -> Option<String> {
        match (&*call.name, &call.args[..]) {
            ("mod", [_, _]) => return self.operator("mod", &call.args),
            ("isnull", [_]) => return self.operator("isnull", &call.args),
            _ => {}
        }
        let counts_rows = call.name == "count" && call.args.is_empty();
        let args = if counts_rows { "0".into() } else { self.list(&call.args)? };
        let distinct = if call.distinct { "distinct " } else { "" };
        let mut text = format!("{}({distinct}{args}", usual_name(&call.name));
        if call.name == "group_concat" {
            if !call.order_by.is_empty() {
                text += &format!(" order by {}", self.order(&call.order_by, [" ASC", " DESC"])?);
            }
            text +=
                &format!(" separator {}", quote_bytes(call.separator.as_deref().unwrap_or(b","))?);
        }
        text.push(')');
        if let Some(window) = &call.over {
            text += &format!(" OVER {} ", self.window(window)?);
        }
        Some(text)
    }

    /// `directions` are the words for ascending and descending.
    fn order(&mut self, items: &[OrderItem], directions: [&str; 2]) -> Option<String> {
        let items = items
            .iter()
            .map(|item| Some(self.expr(&item.expr)? + directions[usize::from(item.descending)]));
        Some(items.collect::<Option<Vec<_>>>()?.join(","))
    }

    pub(super) fn window(&mut self, window: &WindowSpec) -> Option<String> {
        let mut text = window.base.as_deref().map(quote_name).unwrap_or_default();
        if window.is_reference {
            return Some(text);
        }
        if !text.is_empty() {
            text.push(' ');
        }
        if !window.partition_by.is_empty() {
            text += &format!("PARTITION BY {} ", self.list(&window.partition_by)?);
        }
        if !window.order_by.is_empty() {
            text += &format!("ORDER BY {} ", self.order(&window.order_by, ["", " desc"])?);
        }
        if let Some(frame) = &window.frame {
            let unit = if frame.counts_rows { "ROWS" } else { "RANGE" };
            let (start, end) = (self.frame_bound(&frame.start)?, self.frame_bound(&frame.end)?);
            text += &format!("{unit} BETWEEN {start} AND {end}");
        }
        Some(format!("({text})"))
    }

    fn frame_bound(&mut self, bound: &FrameBound) -> Option<String> {
        Some(match bound {
            FrameBound::UnboundedPreceding => "UNBOUNDED PRECEDING".into(),
            FrameBound::CurrentRow => "CURRENT ROW".into(),
            FrameBound::UnboundedFollowing => "UNBOUNDED FOLLOWING".into(),
            FrameBound::Offset { amount, unit, preceding } => {
                let side = if *preceding { "PRECEDING" } else { "FOLLOWING" };
                match unit {
                    Some(unit) => format!("INTERVAL {} {unit} {side}", self.expr(amount)?),
                    None => format!("{} {side}", self.expr(amount)?),
                }
            }
        })
    }
}

fn usual_name(name: &str) -> &str {
    SYNONYMS.iter().find(|(synonym, _)| *synonym == name).map_or(name, |(_, usual)| usual)
}
