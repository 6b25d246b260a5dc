//! Typed expressions and conditions that cannot fail, whatever rows they meet.

use super::Generator;
use super::schema::{TYPES, Type};

/// The columns that an expression may name.
pub type Scope = [(String, Type)];

const COMPARISONS: [&str; 8] = ["=", "=", "=", "<>", "<", "<=", ">", ">="];

impl Generator {
    /// A column of the type, or a constant if there is none.
    pub fn column(&mut self, scope: &Scope, ty: Type) -> String {
        let names: Vec<&String> =
            scope.iter().filter(|column| column.1 == ty).map(|column| &column.0).collect();
        if names.is_empty() { self.value(ty) } else { self.pick(&names).clone() }
    }

    pub fn expression(&mut self, scope: &Scope, ty: Type, depth: usize) -> String {
        if depth == 0 || self.one_in(2) || ty == Type::Unsigned {
            return self.column(scope, ty);
        }
        let left = self.expression(scope, ty, depth - 1);
        let right =
            if self.one_in(2) { self.value(ty) } else { self.expression(scope, ty, depth - 1) };
        match (self.below(9), ty) {
            (0, _) => format!("coalesce({left}, {right})"),
            (1, _) => format!("nullif({left}, {right})"),
            (2, _) => format!("{}({left}, {right})", self.pick(&["least", "greatest"])),
            (3, _) => format!(
                "case when {} then {left} else {right} end",
                self.condition(scope, depth - 1)
            ),
            (4, Type::Int) => {
                format!("char_length({})", self.expression(scope, Type::Text, depth - 1))
            }
            (5, Type::Int) => format!("({left} {} 3)", self.pick(&["div", "%"])),
            (6, Type::Int) => format!("month({})", self.column(scope, Type::Date)),
            (4, Type::Decimal | Type::Double) => format!("abs({left})"),
            (_, Type::Int) => format!("({left} {} {right})", self.pick(&["+", "-", "*"])),
            (_, Type::Decimal | Type::Double) => {
                format!("({left} {} {right})", self.pick(&["+", "-"]))
            }
            (4 | 5, Type::Text) => format!("concat({left}, {right})"),
            (6, Type::Text) => format!("upper({left})"),
            (_, Type::Text) => format!("left({left}, {})", self.below(3)),
            _ => format!("({left} + interval {} {})", self.below(3), self.pick(&["day", "month"])),
        }
    }

    /// What a column of the type is compared with: often a constant, not always of that type.
    fn bound(&mut self, scope: &Scope, ty: Type) -> String {
        match (self.below(8), ty) {
            (0..=1, _) => self.expression(scope, ty, 1),
            (2, Type::Int | Type::Decimal) => {
                self.pick(&["1.5", "2e0", "'3'", "300", "0.005"]).to_owned()
            }
            (2, Type::Unsigned) => self.pick(&["-1", "0.5", "18446744073709551616"]).to_owned(),
            (2, Type::Date) => self.pick(&["'2024-02-29'", "'2024-02-29 12:00:00'"]).to_owned(),
            (3, _) if self.one_in(3) => "null".to_owned(),
            _ => self.value(ty),
        }
    }

    pub fn condition(&mut self, scope: &Scope, depth: usize) -> String {
        if depth == 0 {
            return self.test(scope);
        }
        match self.below(10) {
            0..=2 => format!(
                "({} and {})",
                self.condition(scope, depth - 1),
                self.condition(scope, depth - 1)
            ),
            3..=4 => format!(
                "({} or {})",
                self.condition(scope, depth - 1),
                self.condition(scope, depth - 1)
            ),
            5 => format!("(not {})", self.condition(scope, depth - 1)),
            6 | 7 if depth > 1 => self.subquery_test(scope, depth - 1),
            _ => self.test(scope),
        }
    }

    fn test(&mut self, scope: &Scope) -> String {
        let ty = self.pick(&TYPES);
        let depth = usize::from(self.one_in(3));
        let left = self.expression(scope, ty, depth);
        let not = self.pick(&["", "", "not "]);
        match self.below(9) {
            0 => format!("({left} is {not}null)"),
            1 => format!(
                "({left} {not}between {} and {})",
                self.bound(scope, ty),
                self.bound(scope, ty)
            ),
            2 => {
                format!("({left} {not}in ({}))", self.several(4, |g| g.bound(scope, ty)).join(", "))
            }
            3 if ty == Type::Text => {
                format!(
                    "({left} {not}like {})",
                    self.pick(&["'a%'", "'A_'", "'%b%'", "'e'", "'张%'", "'a\\%'"])
                )
            }
            4 => format!("({left} <=> {})", self.bound(scope, ty)),
            _ => format!("({left} {} {})", self.pick(&COMPARISONS), self.bound(scope, ty)),
        }
    }

    fn subquery_test(&mut self, outer: &Scope, depth: usize) -> String {
        let ty = self.pick(&TYPES);
        let left = self.column(outer, ty);
        let (inner, source) = self.subquery_source(outer, depth);
        let column = self.column(&inner, ty);
        let (not, comparison) = (self.pick(&["", "not "]), self.pick(&COMPARISONS));
        match self.below(5) {
            0 => format!("({not}exists (select 1 {source}))"),
            1 => format!(
                "({left} {comparison} {} (select {column} {source}))",
                self.pick(&["any", "all"])
            ),
            2 => format!("({left} {comparison} (select max({column}) {source}))"),
            _ => format!("({left} {not}in (select {column} {source}))"),
        }
    }

    /// The FROM and WHERE of a subquery, which may be correlated, and its own columns.
    pub fn subquery_source(
        &mut self,
        outer: &Scope,
        depth: usize,
    ) -> (Vec<(String, Type)>, String) {
        let (inner, table) = self.table();
        let ty = self.pick(&TYPES);
        let link = format!("{} = {}", self.column(&inner, ty), self.column(outer, ty));
        let condition = match self.below(4) {
            0 => link,
            1 => format!("{link} and {}", self.condition(&inner, depth)),
            2 => self.condition(&[outer, &inner].concat(), depth),
            _ => self.condition(&inner, depth),
        };
        (inner, format!("from {table} where {condition}"))
    }
}
