//! Calls of aggregate functions. Each becomes a column that its block's grouping will produce.

use copra_compute::operators::{AggregateCall, AggregateFunction, SortKey};
use copra_compute::{ErrorCode, Expr, Result, SqlError, TypeKind, Value};

use super::{Binder, Clause, check_length};
use crate::parser::ast;
use crate::planner::logical::{ColumnId, columns_of};

pub(super) fn invalid_group_function() -> SqlError {
    SqlError::new(ErrorCode::InvalidGroupFuncUse, "Invalid use of group function")
}

impl Binder<'_> {
    /// Binds an aggregate and returns what stands for it.
    pub(super) fn aggregate(
        &mut self,
        mut function: AggregateFunction,
        call: &ast::Call,
    ) -> Result<Expr> {
        if std::mem::replace(&mut self.block().in_aggregate, true) {
            return Err(invalid_group_function());
        }
        let args = self.exprs(&call.args)?;
        if let AggregateFunction::GroupConcat { order_by, separator, max_len } = &mut function {
            for item in &call.order_by {
                let expr = match &item.expr {
                    ast::Expr::Literal(ast::Literal::Value(Value::Int(ordinal))) => {
                        let arg = usize::try_from(ordinal - 1)
                            .ok()
                            .and_then(|position| args.get(position));
                        arg.cloned()
                            .ok_or_else(|| super::scope::unknown_column(ordinal, Clause::OrderBy))?
                    }
                    other => self.expr(other)?,
                };
                order_by.push(SortKey { expr, descending: item.descending });
            }
            call.separator.iter().for_each(|given| separator.clone_from(given));
            *max_len = self.context.settings().group_concat_max_len;
        }
        self.block().in_aggregate = false;
        self.with_hidden_digits(AggregateCall::new(function, args, call.distinct)?)
    }

    /// An average is a quotient, and MySQL computes on with more of its digits than it shows:
    /// `AVG(n) * 3` may be whole. So it does with the sum, least or greatest of quotients.
    fn with_hidden_digits(&mut self, call: AggregateCall) -> Result<Expr> {
        use AggregateFunction::{Avg, Count, Max, Min, Sum};
        let shown = call.result_type();
        let (TypeKind::Decimal, [arg]) = (shown.kind, &call.args[..]) else {
            return self.aggregate_column(call);
        };
        let over = |function, args| AggregateCall { function, args, distinct: call.distinct };
        let exact = vec![arg.unrounded().clone()];
        let result = match call.function {
            Avg if arg.is_deterministic() => {
                let counted =
                    if arg.ty().nullable || call.distinct { exact.clone() } else { Vec::new() };
                let sum = self.aggregate_column(over(Sum, exact))?;
                let count = self.aggregate_column_of(self.owner_of(&call), over(Count, counted))?;
                Expr::call("div", vec![sum, count])?
            }
            Sum | Min | Max if exact[0] != *arg => {
                self.aggregate_column(over(call.function.clone(), exact))?
            }
            _ => return self.aggregate_column(call),
        };
        Ok(result.shown_as(shown))
    }

    fn aggregate_column(&mut self, call: AggregateCall) -> Result<Expr> {
        self.aggregate_column_of(self.owner_of(&call), call)
    }

    /// Has the block at `owner` compute an aggregate, and returns its column.
    fn aggregate_column_of(&mut self, owner: usize, bound: AggregateCall) -> Result<Expr> {
        let used = columns_of(bound.exprs());
        let block = &mut self.blocks[owner];
        // The arguments can reach another aggregate through an alias.
        if !block.clause.allows_aggregates()
            || block.in_aggregate
            || block.aggregates.iter().any(|(id, _)| used.contains(id))
        {
            return Err(invalid_group_function());
        }
        check_length(block.aggregates.len())?;
        let ty = bound.result_type();
        let id = *block.aggregate_ids.entry(bound.clone()).or_insert_with(|| {
            let id = self.columns.add(ty.clone());
            block.aggregates.push((id, bound));
            id
        });
        Ok(Expr::column(id, ty))
    }

    /// An aggregate belongs to the innermost block whose columns it uses, if that block can have one.
    fn owner_of(&self, call: &AggregateCall) -> usize {
        let innermost = self.blocks.len() - 1;
        let home = |id: ColumnId| {
            self.blocks
                .iter()
                .rposition(|block| block.scope.slot_of(id).is_some())
                .unwrap_or(innermost)
        };
        let owner = columns_of(call.exprs()).into_iter().map(home).max();
        owner.filter(|owner| self.blocks[*owner].clause.allows_aggregates()).unwrap_or(innermost)
    }
}
