//! Expressions as EXPLAIN prints them: `gt(test.t.a, 1)`.

use std::fmt;

use super::{Expr, ExprKind};
use crate::TimeZone;

impl Expr {
    pub fn display(&self, column_name: &dyn Fn(usize) -> String) -> String {
        let mut text = String::new();
        self.write(column_name, &mut text);
        text
    }

    fn write(&self, column_name: &dyn Fn(usize) -> String, out: &mut String) {
        match &self.unrounded().kind {
            ExprKind::Column(index) => out.push_str(&column_name(*index)),
            ExprKind::Param(index) => out.push_str(&format!("?{index}")),
            ExprKind::Literal(value) => {
                let ty = self.unrounded().ty();
                let text = value.to_text(ty, &TimeZone::utc());
                out.push_str(&if ty.has_collation() && !value.is_null() {
                    format!("{text:?}")
                } else {
                    text
                });
            }
            ExprKind::Call(call) => {
                out.push_str(call.name());
                out.push('(');
                for (position, arg) in call.args.iter().enumerate() {
                    out.push_str(if position > 0 { ", " } else { "" });
                    arg.write(column_name, out);
                }
                match call.name() {
                    "cast" => out.push_str(&format!(", {})", self.unrounded().ty)),
                    "collate" => out.push_str(&format!(", {})", self.ty.collation)),
                    _ => out.push(')'),
                }
            }
        }
    }
}

impl fmt::Display for Expr {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.display(&|index| format!("Column#{index}")))
    }
}

impl fmt::Debug for Expr {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
