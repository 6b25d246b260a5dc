//! Rows, as in `(a, b) < (1, 2)`. They are spelled out as tests of their columns.

use copra_compute::{Expr, Result};

use super::expr::operand_columns;
use super::{Binder, too_complex};
use crate::parser::ast::{self, Comparison};

/// The columns of a row that is compared with `<` or `>`, which nests one test in another for each.
const MAX_ORDERED_ROW: usize = 100;

/// Something that may be a row. Rows within it are flattened, which compares the same.
pub(super) struct Row {
    pub values: Vec<Expr>,
    /// The width of the row, and then the shape of each of its items. A single value's is `[1]`.
    pub shape: Vec<usize>,
}

impl Row {
    pub fn flat(values: Vec<Expr>) -> Self {
        let items = if values.len() > 1 { values.len() } else { 0 };
        let shape = std::iter::once(values.len()).chain(std::iter::repeat_n(1, items)).collect();
        Self { values, shape }
    }

    /// The values, if the row has this shape.
    pub fn shaped(self, shape: &[usize]) -> Result<Vec<Expr>> {
        match shape.iter().zip(&self.shape).find(|(wanted, own)| wanted != own) {
            Some((wanted, _)) => Err(operand_columns(*wanted)),
            None => Ok(self.values),
        }
    }
}

impl Binder<'_> {
    pub(super) fn row(&mut self, expr: &ast::Expr) -> Result<Row> {
        match expr {
            ast::Expr::Row(items) => {
                let mut row = Row { values: Vec::new(), shape: vec![items.len()] };
                for item in items {
                    let Row { values, shape } = self.row(item)?;
                    row.values.extend(values);
                    row.shape.extend(shape);
                }
                Ok(row)
            }
            ast::Expr::Subquery(query) => self.scalar_subquery(query).map(Row::flat),
            _ => Ok(Row::flat(vec![self.expr(expr)?])),
        }
    }

    pub(super) fn row_like(&mut self, expr: &ast::Expr, shape: &[usize]) -> Result<Vec<Expr>> {
        self.row(expr)?.shaped(shape)
    }

    pub(super) fn in_list(&mut self, value: &ast::Expr, list: &[ast::Expr]) -> Result<Expr> {
        let Row { mut values, shape } = self.row(value)?;
        if values.len() == 1 {
            values.extend(self.exprs(list)?);
            return Expr::call("in", values);
        }
        let test =
            |item| compare_rows(Comparison::Equal, values.clone(), self.row_like(item, &shape)?);
        Expr::or(list.iter().map(test).collect::<Result<_>>()?)
    }
}

/// Compares two rows of one shape, which may be of one column each.
pub(super) fn compare_rows(op: Comparison, left: Vec<Expr>, right: Vec<Expr>) -> Result<Expr> {
    let test = |name, (left, right): (Expr, Expr)| Expr::call(name, vec![left, right]);
    let (name, strict) = match op {
        Comparison::Equal => ("eq", None),
        Comparison::NotEqual => ("ne", None),
        Comparison::NullSafeEqual => ("nulleq", None),
        Comparison::Less => ("lt", Some("lt")),
        Comparison::LessOrEqual => ("le", Some("lt")),
        Comparison::Greater => ("gt", Some("gt")),
        Comparison::GreaterOrEqual => ("ge", Some("gt")),
    };
    let mut pairs = left.into_iter().zip(right);
    let Some(strict) = strict else {
        let mut tests = pairs.map(|pair| test(name, pair)).collect::<Result<Vec<_>>>()?;
        return match op {
            _ if tests.len() == 1 => Ok(tests.remove(0)),
            Comparison::NotEqual => Expr::or(tests),
            _ => Expr::and(tests),
        };
    };
    if pairs.len() > MAX_ORDERED_ROW {
        return Err(too_complex("columns in a compared row", MAX_ORDERED_ROW));
    }
    let last = test(name, pairs.next_back().ok_or_else(|| operand_columns(1))?)?;
    pairs.rev().try_fold(last, |rest, pair| {
        Expr::or(vec![test(strict, pair.clone())?, Expr::and(vec![test("eq", pair)?, rest])?])
    })
}
