//! The serialised form of an expression: a flat list in postfix order, so that its depth is no concern of a format's.

use hashbrown::HashMap;
use serde::{Deserialize, Serialize};

use super::{Expr, ExprKind};
use crate::{DataType, SqlError, Value, functions};

#[derive(Default, Serialize, Deserialize)]
pub struct Postfix {
    types: Vec<DataType>,
    /// Each with the position of its type.
    nodes: Vec<(Node, usize)>,
}

#[derive(Serialize, Deserialize)]
enum Node {
    Column(usize),
    Literal(Value),
    Param(usize),
    /// A function's name, and how many of the expressions before it are its arguments.
    Call(String, usize),
}

impl Postfix {
    fn push<'a>(&mut self, expr: &'a Expr, positions: &mut HashMap<&'a DataType, usize>) {
        expr.args().iter().for_each(|arg| self.push(arg, positions));
        let node = match &expr.kind {
            ExprKind::Column(index) => Node::Column(*index),
            ExprKind::Literal(value) => Node::Literal(value.clone()),
            ExprKind::Param(index) => Node::Param(*index),
            ExprKind::Call(call) => Node::Call(call.name().to_owned(), call.args.len()),
        };
        let position = *positions.entry(&expr.ty).or_insert_with(|| {
            self.types.push(expr.ty.clone());
            self.types.len() - 1
        });
        self.nodes.push((node, position));
    }
}

impl From<Expr> for Postfix {
    fn from(expr: Expr) -> Self {
        let mut postfix = Self::default();
        postfix.push(&expr, &mut HashMap::new());
        postfix
    }
}

impl TryFrom<Postfix> for Expr {
    type Error = SqlError;

    fn try_from(postfix: Postfix) -> Result<Self, SqlError> {
        let malformed = || SqlError::internal("a serialised expression is malformed");
        let mut stack = Vec::new();
        for (node, position) in postfix.nodes {
            let ty = postfix.types.get(position).ok_or_else(malformed)?.clone();
            let expr = match node {
                Node::Column(index) => Expr::column(index, ty),
                Node::Literal(value) => Expr::typed_literal(value, ty),
                Node::Param(index) => Expr::param(index, ty),
                Node::Call(name, arg_count) => {
                    let function = functions::find(&name)
                        .ok_or_else(|| SqlError::unsupported(format!("function {name}")))?;
                    Expr::node(
                        function,
                        stack.split_off(stack.len().checked_sub(arg_count).ok_or_else(malformed)?),
                        ty,
                    )
                }
            };
            stack.push(expr);
        }
        stack.pop().filter(|_| stack.is_empty()).ok_or_else(malformed)
    }
}
