//! GROUP BY, ROLLUP and DISTINCT.
//!
//! Select items are bound over the rows of FROM. Grouping then rewrites them: a part that equals a
//! key becomes that key's column, and any other column must have one value in each group.

use copra_compute::operators::{AggregateCall, AggregateFunction, SortKey};
use copra_compute::{DataType, ErrorCode, Expr, Result, SqlError, SqlMode, Value};

use super::aggregate::invalid_group_function;
use super::select::Outputs;
use super::{Binder, Clause, check_length};
use crate::parser::ast;
use crate::planner::logical::{ColumnId, ColumnSet, Node, Op, uses_any};
use crate::planner::properties::add_dependent_columns;

/// Rewrites expressions over the input of a grouping into expressions over its output.
struct Regrouper {
    /// What to look for, and what takes its place.
    replacements: Vec<(Expr, Expr)>,
    input: ColumnSet,
    /// The input columns that were met outside any key.
    loose: Vec<Loose>,
    /// The clause and the number of the expression being rewritten.
    place: (&'static str, usize),
}

struct Loose {
    column: Expr,
    id: ColumnId,
    place: (&'static str, usize),
}

impl Regrouper {
    fn rewrite(&mut self, expr: &Expr) -> Expr {
        let column = expr.as_column();
        let matches =
            |key: &Expr| if column.is_some() { key.as_column() == column } else { key == expr };
        if let Some((_, replacement)) = self.replacements.iter().find(|(key, _)| matches(key)) {
            return replacement.clone();
        }
        if let Some(id) = column.filter(|id| self.input.contains(id)) {
            if self.loose.iter().all(|loose| loose.id != id) {
                self.loose.push(Loose { column: expr.clone(), id, place: self.place });
            }
            return Expr::column(id, expr.ty().clone().with_nullable(true));
        }
        if expr.args().is_empty() {
            expr.clone()
        } else {
            expr.with_args(expr.args().iter().map(|arg| self.rewrite(arg)).collect())
        }
    }

    fn rewrite_clause<'e>(
        &mut self,
        clause: &'static str,
        exprs: impl Iterator<Item = &'e mut Expr>,
    ) {
        for (index, expr) in exprs.enumerate() {
            self.place = (clause, index + 1);
            *expr = self.rewrite(expr);
        }
    }

    /// Calls that carry the loose columns through the grouping.
    fn any_values(&self) -> impl Iterator<Item = (ColumnId, AggregateCall)> {
        let call = |column: &Expr| AggregateCall {
            function: AggregateFunction::AnyValue,
            args: vec![column.clone()],
            distinct: false,
        };
        self.loose.iter().map(move |loose| (loose.id, call(&loose.column)))
    }
}

impl Binder<'_> {
    /// `GROUPING(a, b)` has a bit for each argument, set in the rows that are rolled up over it.
    pub(super) fn grouping(&mut self, args: Vec<Expr>) -> Result<Expr> {
        if !self.block().clause.allows_aggregates()
            || self.block().in_aggregate
            || args.is_empty()
            || args.len() > 62
        {
            return Err(invalid_group_function());
        }
        let mut bits = Expr::literal(0_i64);
        for arg in args {
            let ty = DataType::boolean().not_null();
            let id = self.columns.add(ty.clone());
            self.block().groupings.push((id, arg));
            check_length(self.block().groupings.len())?;
            bits = Expr::call(
                "plus",
                vec![Expr::call("mul", vec![bits, Expr::literal(2_i64)])?, Expr::column(id, ty)],
            )?;
        }
        Ok(bits)
    }

    pub(super) fn group_by(&mut self, group_by: &[ast::Expr]) -> Result<()> {
        check_length(group_by.len())?;
        self.block().clause = Clause::GroupBy;
        for expr in group_by {
            let key = self.ordinal(expr)?.map_or_else(|| self.expr(expr), Ok)?;
            let block = self.block();

            let late = block
                .aggregates
                .iter()
                .map(|call| call.0)
                .chain(block.groupings.iter().map(|call| call.0))
                .chain(block.window_results());
            if uses_any(&key, &late.collect()) {
                let name = block
                    .items
                    .iter()
                    .find(|item| item.expr == key)
                    .map_or("an aggregate", |item| &item.column.name);
                return Err(SqlError::new(
                    ErrorCode::WrongGroupField,
                    format!("Can't group on '{name}'"),
                ));
            }
            block.group_by.push(key);
        }
        Ok(())
    }

    pub(super) fn group(
        &mut self,
        node: Node,
        rollup: bool,
        outputs: &mut Outputs,
    ) -> Result<Node> {
        let (keys, mut calls) = (
            std::mem::take(&mut self.block().group_by),
            std::mem::take(&mut self.block().aggregates),
        );
        let node = self.attach_subqueries(
            node,
            keys.iter().chain(calls.iter().flat_map(|call| call.1.exprs())),
        );
        let (mut keys, mut regrouper) = self.name_keys(&node, keys, rollup);
        if keys.is_empty() {
            // There is one row, and MySQL does not even check what would order it.
            outputs.order_by.clear();
        }
        let level = rollup.then(|| self.columns.add(DataType::bigint().not_null()));
        let is_rolled_up = |key: usize| {
            let level = level
                .map_or(Expr::null(), |level| Expr::column(level, DataType::bigint().not_null()));
            Expr::call("le", vec![level, Expr::literal(key as i64)])
        };
        for (id, arg) in
            if rollup { std::mem::take(&mut self.block().groupings) } else { Vec::new() }
        {
            let message = "An argument of GROUPING function is not in GROUP BY";
            let key = keys
                .iter()
                .position(|key| key.1 == arg)
                .ok_or_else(|| SqlError::new(ErrorCode::FieldInGroupingNotGroupBy, message))?;
            regrouper.replacements.push((self.columns.reference(id), is_rolled_up(key)?));
        }
        self.regroup(&mut regrouper, outputs);
        self.check_grouped(&node, &keys, rollup, &regrouper)?;
        calls.extend(regrouper.any_values());
        let Some(level) = level else { return Ok(node.then(Op::Aggregate { keys, calls })) };

        if outputs.order_by.is_empty() {
            // Each total follows the rows that it sums up.
            for (position, (id, _)) in keys.iter().enumerate() {
                let order = [is_rolled_up(position)?, self.columns.reference(*id)];
                outputs.order_by.extend(order.map(|expr| SortKey { expr, descending: false }));
            }
        }
        let expand = self.expand(&node, &keys, level)?;
        keys =
            keys.iter().map(|key| key.0).chain([level]).map(|id| self.columns.pass(id)).collect();
        Ok(node.then(expand).then(Op::Aggregate { keys, calls }))
    }

    /// Copies each row once for each `level`, with all but that many leading keys set to NULL.
    fn expand(&self, node: &Node, keys: &[(ColumnId, Expr)], level: ColumnId) -> Result<Op> {
        const MAX_ROLLUP_KEYS: usize = 64;
        if keys.len() > MAX_ROLLUP_KEYS {
            return Err(super::too_complex("ROLLUP keys", MAX_ROLLUP_KEYS));
        }
        let passed = node.output();
        let copy = |kept: usize| {
            let nulls = keys[kept..]
                .iter()
                .map(|(id, _)| Expr::typed_literal(Value::Null, self.columns.ty(*id).clone()));
            let keys = keys[..kept].iter().map(|key| key.1.clone()).chain(nulls);
            keys.chain([Expr::literal(kept as i64)])
                .chain(passed.iter().map(|id| self.columns.reference(*id)))
                .collect()
        };
        let copies = (0..=keys.len()).rev().map(copy).collect();
        Ok(Op::Expand {
            columns: keys.iter().map(|key| key.0).chain([level]).chain(passed).collect(),
            copies,
        })
    }

    /// Gives each key a column. Without ROLLUP, an input column stays itself and repeats are dropped.
    fn name_keys(
        &mut self,
        input: &Node,
        exprs: Vec<Expr>,
        rollup: bool,
    ) -> (Vec<(ColumnId, Expr)>, Regrouper) {
        let mut regrouper = Regrouper {
            replacements: Vec::new(),
            input: input.output_set(),
            loose: Vec::new(),
            place: ("", 0),
        };
        let mut keys: Vec<(ColumnId, Expr)> = Vec::new();
        for expr in exprs {
            let repeats = |key: &(ColumnId, Expr)| key.1 == expr || Some(key.0) == expr.as_column();
            if !rollup && keys.iter().any(repeats) {
                continue;
            }
            let ty = expr.ty().clone().with_nullable(expr.ty().nullable || rollup);
            let own_id = expr.as_column().filter(|id| !rollup && regrouper.input.contains(id));
            let id = own_id.unwrap_or_else(|| self.columns.add(ty.clone()));
            // Some functions need their constant arguments to stay constants.
            if !expr.is_constant() {
                regrouper.replacements.push((expr.clone(), Expr::column(id, ty)));
            }
            keys.push((id, expr));
        }
        (keys, regrouper)
    }

    /// Rewrites all that the block has yet to compute.
    fn regroup(&mut self, regrouper: &mut Regrouper, outputs: &mut Outputs) {
        regrouper
            .rewrite_clause("SELECT list", outputs.items.iter_mut().map(|item| &mut item.expr));
        regrouper.rewrite_clause("HAVING clause", outputs.having.iter_mut());
        regrouper.rewrite_clause(
            "ORDER BY clause",
            outputs.order_by.iter_mut().map(|key| &mut key.expr),
        );
        let block = self.block();
        for window in &mut block.windows {
            regrouper.rewrite_clause("SELECT list", window.exprs_mut());
        }
        for subquery in &mut block.subqueries {
            regrouper.rewrite_clause("SELECT list", subquery.join.membership.iter_mut());
            subquery.node.rewrite_exprs(&mut |expr| regrouper.rewrite(expr));
        }
    }

    fn is_strict_grouping(&self) -> bool {
        self.context.eval().sql_mode.contains(SqlMode::ONLY_FULL_GROUP_BY)
    }

    fn check_grouped(
        &mut self,
        input: &Node,
        keys: &[(ColumnId, Expr)],
        rollup: bool,
        regrouper: &Regrouper,
    ) -> Result<()> {
        if regrouper.loose.is_empty() || !self.is_strict_grouping() {
            return Ok(());
        }
        let block = self.block();
        let mut known: ColumnSet =
            keys.iter().filter(|_| !rollup).filter_map(|key| key.1.as_column()).collect();
        add_dependent_columns(input, block.first_column, &mut known);
        known.extend(&block.any_values);
        let Some(Loose { id, place: (clause, number), .. }) =
            regrouper.loose.iter().find(|loose| !known.contains(&loose.id))
        else {
            return Ok(());
        };
        let (column, mode) =
            (block.scope.describe(*id), "this is incompatible with sql_mode=only_full_group_by");
        Err(if keys.is_empty() {
            let message = format!(
                "In aggregated query without GROUP BY, expression #{number} of {clause} contains nonaggregated column '{column}'; {mode}"
            );
            SqlError::new(ErrorCode::MixOfGroupFuncAndFields, message)
        } else {
            let message = format!(
                "Expression #{number} of {clause} is not in GROUP BY clause and contains nonaggregated column '{column}' \
                 which is not functionally dependent on columns in GROUP BY clause; {mode}"
            );
            SqlError::new(ErrorCode::WrongFieldWithGroup, message)
        })
    }

    /// DISTINCT groups by the select items.
    pub(super) fn distinct(&mut self, node: Node, outputs: &mut Outputs) -> Result<Node> {
        let items: Vec<Expr> = outputs.items.iter().map(|item| item.expr.clone()).collect();
        let node = self.attach_subqueries(node, &items);
        let (keys, mut regrouper) = self.name_keys(&node, items, false);
        self.regroup(&mut regrouper, outputs);
        // A column that is not the user's comes from the order that ROLLUP implies.
        let strict = self.is_strict_grouping();
        let scope = &self.block().scope;
        if let Some(loose) =
            regrouper.loose.iter().find(|loose| strict && scope.slot_of(loose.id).is_some())
        {
            let message = format!(
                "Expression #{} of ORDER BY clause is not in SELECT list, references column '{}' which is not in \
                 SELECT list; this is incompatible with DISTINCT",
                loose.place.1,
                scope.describe(loose.id)
            );
            return Err(SqlError::new(ErrorCode::FieldInOrderNotSelect, message));
        }
        Ok(node.then(Op::Aggregate { keys, calls: regrouper.any_values().collect() }))
    }
}
