//! Typed scalar expressions.
//!
//! Constructors apply MySQL's rules once: they insert the casts that an operation needs and work out its type, so
//! evaluation never has to. Every value that an expression yields is in its type's physical form.
//!
//! MySQL shows `1/3` as `0.3333` but computes on with `0.333333333`, so that `1/3*3` is `1.0000` and
//! `FLOOR(49999/50000)` is 0. Here a quotient has the longer scale, inside a `shown` node that rounds it. A numeric
//! parent looks through that node, and wraps its own result in another.

mod build;
pub(crate) mod coerce;
mod display;
mod eval;
mod flat;
pub(crate) mod strings;
#[cfg(test)]
mod tests;
pub(crate) mod vector;

use std::any::Any;
use std::hash::{Hash, Hasher};
use std::sync::{Arc, OnceLock};

pub(crate) use eval::{BatchInput, RowInput};
use serde::{Deserialize, Serialize};

use crate::functions::Definition;
use crate::{DataType, EvalContext, TypeKind, Value};

/// An expression and its type. Clones share their subtrees.
#[derive(Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(try_from = "flat::Postfix", into = "flat::Postfix")]
pub struct Expr {
    kind: ExprKind,
    ty: DataType,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub enum ExprKind {
    Column(usize),
    Literal(Value),
    /// A value that [`Expr::substitute`] supplies before evaluation.
    Param(usize),
    Call(Arc<Call>),
}

/// A function or operator, applied.
pub struct Call {
    pub(crate) function: &'static Definition,
    pub(crate) args: Vec<Expr>,
    /// Summaries of the subtree, so that asking about a whole expression takes constant time.
    summary: Summary,
    /// Work on literal arguments that is done once, such as a compiled pattern.
    prepared: OnceLock<Box<dyn Any + Send + Sync>>,
}

#[derive(Clone, Copy, Default)]
struct Summary {
    has_column: bool,
    has_param: bool,
    volatile: bool,
    stateful: bool,
    reads_clock: bool,
    depth: u32,
    /// Nodes, counting a shared subtree each time it is used.
    size: u32,
}

impl Call {
    pub fn name(&self) -> &'static str {
        self.function.name
    }

    pub fn args(&self) -> &[Expr] {
        &self.args
    }

    pub(crate) fn prepared<T: Any + Send + Sync>(&self, prepare: impl FnOnce() -> T) -> &T {
        let prepared = self.prepared.get_or_init(|| Box::new(prepare()));
        prepared.downcast_ref().expect("a function prepares only one type")
    }
}

impl PartialEq for Call {
    fn eq(&self, other: &Self) -> bool {
        self.name() == other.name() && self.args == other.args
    }
}

impl Eq for Call {}

impl Hash for Call {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (self.name(), &self.args).hash(state);
    }
}

impl Expr {
    /// The deepest tree, inserted casts included, that constructors will build.
    pub const MAX_DEPTH: u32 = 1024;
    /// The most nodes in a tree that constructors will build.
    pub const MAX_SIZE: u32 = 1 << 22;

    /// A call whose arguments are already of the types that it needs.
    pub(crate) fn node(function: &'static Definition, args: Vec<Expr>, ty: DataType) -> Self {
        let own = Summary {
            volatile: function.volatile,
            stateful: function.stateful,
            reads_clock: function.reads_clock,
            depth: 1,
            size: 1,
            ..Summary::default()
        };
        let summary = args.iter().map(Self::summary).fold(own, |sum, arg| Summary {
            has_column: sum.has_column || arg.has_column,
            has_param: sum.has_param || arg.has_param,
            volatile: sum.volatile || arg.volatile,
            stateful: sum.stateful || arg.stateful,
            reads_clock: sum.reads_clock || arg.reads_clock,
            depth: sum.depth.max(arg.depth + 1),
            size: sum.size.saturating_add(arg.size),
        });
        Self {
            kind: ExprKind::Call(Arc::new(Call {
                function,
                args,
                summary,
                prepared: OnceLock::new(),
            })),
            ty,
        }
    }

    fn summary(&self) -> Summary {
        match &self.kind {
            ExprKind::Call(call) => call.summary,
            leaf => Summary {
                has_column: matches!(leaf, ExprKind::Column(_)),
                has_param: matches!(leaf, ExprKind::Param(_)),
                volatile: false,
                stateful: false,
                reads_clock: false,
                depth: 1,
                size: 1,
            },
        }
    }

    #[inline]
    pub fn ty(&self) -> &DataType {
        &self.ty
    }

    #[inline]
    pub fn kind(&self) -> &ExprKind {
        &self.kind
    }

    pub fn as_call(&self) -> Option<(&'static str, &[Expr])> {
        match &self.kind {
            ExprKind::Call(call) => Some((call.name(), &call.args)),
            _ => None,
        }
    }

    pub fn as_column(&self) -> Option<usize> {
        match self.kind {
            ExprKind::Column(index) => Some(index),
            _ => None,
        }
    }

    pub fn as_literal(&self) -> Option<&Value> {
        match &self.kind {
            ExprKind::Literal(value) => Some(value),
            _ => None,
        }
    }

    /// Empty for a leaf.
    pub fn args(&self) -> &[Expr] {
        self.as_call().map_or(&[], |(_, args)| args)
    }

    /// Whether every row of one execution gives the same value. Parameters count as constant.
    pub fn is_constant(&self) -> bool {
        !self.summary().has_column && self.is_deterministic()
    }

    /// Whether one row always gives the same value within a statement.
    pub fn is_deterministic(&self) -> bool {
        !self.summary().volatile
    }

    /// Whether it reads or changes the statement's [`Effects`](crate::Effects). It must then be
    /// evaluated once for each row, in order, even if nothing uses its value.
    pub fn is_stateful(&self) -> bool {
        self.summary().stateful
    }

    /// Whether no row can make it raise an error, so that it may be evaluated ahead of its guards.
    pub fn is_infallible(&self) -> bool {
        let is_safe = match self.as_call() {
            Some(("cast", [source])) => {
                let (from, to) = (&source.ty, &self.ty);
                self.as_ordered_column().is_some()
                    || (to.is_string() && (!from.has_collation() || from.collation == to.collation))
            }
            Some((name, _)) => matches!(
                name,
                "eq" | "ne"
                    | "lt"
                    | "le"
                    | "gt"
                    | "ge"
                    | "nulleq"
                    | "in"
                    | "within"
                    | "like"
                    | "and"
                    | "or"
                    | "not"
                    | "isnull"
                    | "istrue"
                    | "isfalse"
                    | "lower"
                    | "upper"
            ),
            None => true,
        };
        self.is_constant() || (is_safe && self.args().iter().all(Self::is_infallible))
    }

    /// Whether it may depend on the statement's time, so that a plan that folds it cannot be used again.
    pub fn reads_clock(&self) -> bool {
        self.summary().reads_clock
    }

    pub fn has_param(&self) -> bool {
        self.summary().has_param
    }

    /// The number of nodes, counting a shared subtree each time it is used.
    pub fn size(&self) -> u32 {
        self.summary().size
    }

    pub fn depth(&self) -> u32 {
        self.summary().depth
    }

    /// The terms of a top-level AND, or the expression itself.
    pub fn conjuncts(&self) -> Vec<Expr> {
        match self.as_call() {
            Some(("and", terms)) => terms.iter().flat_map(Self::conjuncts).collect(),
            _ => vec![self.clone()],
        }
    }

    /// The expression with all the digits of its quotients, as MySQL's SUM and AVG read it.
    pub fn unrounded(&self) -> &Expr {
        match self.as_call() {
            Some(("shown", [exact])) => exact,
            _ => self,
        }
    }

    /// A column and its type, if this is one or is a cast of one that keeps its values and their order.
    pub fn as_ordered_column(&self) -> Option<(usize, &DataType)> {
        let Some(("cast", [source])) = self.as_call() else {
            return Some((self.as_column()?, &self.ty));
        };
        let (from, to) = (&source.ty, &self.ty);
        let is_number = from.is_numeric() || matches!(from.kind, TypeKind::Year | TypeKind::Bit);
        let whole_digits = |ty: &DataType| ty.precision().saturating_sub(ty.scale.into());
        let keeps_order = match to.kind {
            TypeKind::Double => is_number,
            TypeKind::Decimal => {
                is_number
                    && !from.is_float()
                    && to.scale >= from.scale
                    && whole_digits(to) >= whole_digits(from)
            }
            TypeKind::DateTime => from.has_date() && to.scale >= from.scale,
            _ => false,
        };
        Some((source.as_column().filter(|_| keeps_order)?, from))
    }

    /// The same call on other arguments, which must have the types of the present ones but may be nullable.
    pub fn with_args(&self, args: Vec<Expr>) -> Self {
        match &self.kind {
            ExprKind::Call(call) => {
                let turned_nullable = args
                    .iter()
                    .zip(&call.args)
                    .any(|(new, old)| new.ty.nullable && !old.ty.nullable);
                Self::node(
                    call.function,
                    args,
                    self.ty.clone().with_nullable(self.ty.nullable || turned_nullable),
                )
            }
            _ => self.clone(),
        }
    }

    pub fn for_each_column(&self, visit: &mut dyn FnMut(usize)) {
        match &self.kind {
            ExprKind::Column(index) => visit(*index),
            ExprKind::Call(call) if call.summary.has_column => {
                call.args.iter().for_each(|arg| arg.for_each_column(visit))
            }
            _ => {}
        }
    }

    /// Replaces each column with an expression of the same type.
    pub fn map_columns(&self, replace: &mut dyn FnMut(usize, &DataType) -> Expr) -> Self {
        match &self.kind {
            ExprKind::Column(index) => replace(*index, &self.ty),
            ExprKind::Call(call) if call.summary.has_column => {
                self.with_args(call.args.iter().map(|arg| arg.map_columns(replace)).collect())
            }
            _ => self.clone(),
        }
    }

    pub fn remap(&self, new_index: &dyn Fn(usize) -> usize) -> Self {
        self.map_columns(&mut |index, ty| Self::column(new_index(index), ty.clone()))
    }

    /// Replaces each parameter for which `replace` has an expression, which must be of the same type.
    pub fn map_params(&self, replace: &mut dyn FnMut(usize, &DataType) -> Option<Expr>) -> Self {
        match &self.kind {
            ExprKind::Param(index) => replace(*index, &self.ty).unwrap_or_else(|| self.clone()),
            ExprKind::Call(call) if call.summary.has_param => coerce::fold_cast(
                self.with_args(call.args.iter().map(|arg| arg.map_params(replace)).collect()),
            ),
            _ => self.clone(),
        }
    }

    /// Gives parameter `i` the value `values[i]`. Parameters beyond `values` remain.
    pub fn substitute(&self, values: &[Value]) -> Self {
        self.map_params(&mut |index, ty| {
            Some(Self::typed_literal(values.get(index)?.clone(), ty.clone()))
        })
    }

    /// Replaces constant subtrees by their values. One that fails or warns stays, to do so only if it is evaluated.
    pub fn fold(&self, ctx: &EvalContext) -> Self {
        if self.as_call().is_none() { self.clone() } else { self.fold_quietly(&ctx.detached()) }
    }

    fn fold_quietly(&self, trial: &EvalContext) -> Self {
        let ExprKind::Call(call) = &self.kind else { return self.clone() };
        let folded = self.with_args(call.args.iter().map(|arg| arg.fold_quietly(trial)).collect());
        if !folded.is_deterministic() || !folded.args().iter().all(|arg| arg.as_literal().is_some())
        {
            return folded;
        }
        match (folded.eval_row(&[], trial), trial.take_warnings().is_empty()) {
            (Ok(value), true) => Self::typed_literal(value, self.ty.clone()),
            _ => folded,
        }
    }
}
