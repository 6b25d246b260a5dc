//! One SELECT. Its clauses are all bound first, and then become operators in SQL's order: FROM,
//! WHERE, GROUP BY, HAVING, windows, DISTINCT, ORDER BY, LIMIT, and last the select items.

use copra_compute::operators::SortKey;
use copra_compute::{ErrorCode, Expr, Result, SqlError};

use super::lock::with_locks;
use super::query::Tail;
use super::scope::unknown_column;
use super::{Binder, Clause, Field, Item, Relation, check_length};
use crate::parser::ast::{self, Literal, SelectItem};
use crate::planner::logical::{Node, Op, terms, uses_any};
use crate::session::ResultColumn;

/// The expressions that are evaluated after grouping.
pub(super) struct Outputs {
    pub items: Vec<Item>,
    pub having: Vec<Expr>,
    pub order_by: Vec<SortKey>,
}

impl Outputs {
    fn exprs(&self) -> impl Iterator<Item = &Expr> {
        self.items.iter().map(|item| &item.expr).chain(self.order_by.iter().map(|key| &key.expr))
    }
}

impl Binder<'_> {
    pub(super) fn select(&mut self, select: &ast::Select, tail: Tail) -> Result<Relation> {
        let ast::Select {
            options,
            distinct,
            items,
            from,
            filter,
            group_by,
            rollup,
            having,
            windows,
        } = select;
        self.hints.joins.extend_from_slice(&options.hints.joins);
        self.hints.grouping = self.hints.grouping.or(options.hints.grouping);
        self.block().straight = options.straight;
        let node = from.as_ref().map_or(Ok(Node::one_row()), |from| self.tables(from))?;
        let mut node = self.where_clause(node, filter.as_ref())?;
        let mut locks = self.locks(&mut node, tail.locks)?;
        if *rollup {
            self.block().scope.pad();
        }
        self.declare_windows(windows)?;
        self.items(items)?;
        self.group_by(group_by)?;
        self.block().clause = Clause::Having;
        let having = having.as_ref().map(|having| self.condition(having)).transpose()?;
        let having = having.map(|having| terms(&having, "and")).unwrap_or_default();
        let window_results = self.block().window_results();
        if having.iter().any(|condition| uses_any(condition, &window_results)) {
            let message = "You cannot use the alias of an expression containing a window function in this context.";
            return Err(SqlError::new(ErrorCode::WindowInvalidWindowFuncUse, message));
        }
        let grouped = !group_by.is_empty() || !self.block().aggregates.is_empty();
        let order_by = self.order_by(tail.order_by)?;
        if !grouped && !self.block().aggregates.is_empty() {
            let message = "ORDER BY contains aggregate function and applies to the result of a non-aggregated query";
            return Err(SqlError::new(ErrorCode::AggregateOrderNonAggQuery, message));
        }
        let mut outputs =
            Outputs { items: std::mem::take(&mut self.block().items), having, order_by };

        // Locking after LIMIT locks fewer rows, but needs each output row to be a row of the tables.
        if grouped || *distinct || !self.block().windows.is_empty() {
            node = with_locks(node, locks.drain(..));
        }
        if grouped {
            node = self.group(node, *rollup, &mut outputs)?;
        }
        if let Some((_, argument)) = self.block().groupings.first().filter(|_| !rollup) {
            let message = format!(
                "Invalid use of group function GROUPING({})",
                argument.display(&|_| "..".to_owned())
            );
            return Err(SqlError::new(ErrorCode::InvalidGroupFuncUse, message));
        }
        node = self.filter(node, std::mem::take(&mut outputs.having));
        node = self.compute_windows(node);
        if *distinct {
            node = self.distinct(node, &mut outputs)?;
        }
        node = self.attach_subqueries(node, outputs.exprs());
        node = self.sort(node, &mut outputs);
        node = self.limit_and_lock(node, tail.limit, locks)?;
        super::check_depth(&node)?;
        if self.nested_queries == 1 && !grouped && !distinct {
            self.source_tables = Some(std::mem::take(&mut self.block().scope));
        }
        Ok(self.project(node, outputs.items))
    }

    pub(super) fn where_clause(&mut self, node: Node, filter: Option<&ast::Expr>) -> Result<Node> {
        let Some(filter) = filter else { return Ok(node) };
        self.block().clause = Clause::Where;
        let conditions = terms(&self.condition(filter)?, "and");
        Ok(self.filter(node, conditions))
    }

    fn items(&mut self, items: &[SelectItem]) -> Result<()> {
        self.block().clause = Clause::Items;
        for item in items {
            match item {
                SelectItem::Wildcard(table) => self.wildcard(table.as_ref())?,
                SelectItem::Expr { expr, name, aliased } => {
                    let bound = self.expr(expr)?;
                    let block = self.block();
                    let slot = bound.as_column().filter(|_| matches!(expr, ast::Expr::Column(_)));
                    block.items.push(match slot.and_then(|id| block.scope.slot_of(id)) {
                        // However it is spelled here, a view's column keeps its own spelling.
                        Some(slot) if !aliased && block.scope.tables[slot.table].is_view() => {
                            block.scope.item(slot, block.scope.name(slot).to_owned())
                        }
                        Some(slot) => block.scope.item(slot, name.clone()),
                        None => Item::computed(bound, name.clone()),
                    });
                }
            }
            check_length(self.block().items.len())?;
        }
        Ok(())
    }

    fn wildcard(&mut self, table: Option<&ast::TableName>) -> Result<()> {
        let block = self.block();
        let slots = table.map_or_else(
            || block.scope.visible.clone(),
            |table| block.scope.columns_of(table).collect(),
        );
        if slots.is_empty() {
            return Err(match table {
                Some(table) => {
                    SqlError::new(ErrorCode::BadTable, format!("Unknown table '{}'", table.name))
                }
                None => SqlError::new(ErrorCode::NoTablesUsed, "No tables used"),
            });
        }
        block.items.extend(
            slots.into_iter().map(|slot| block.scope.item(slot, block.scope.name(slot).to_owned())),
        );
        Ok(())
    }

    /// The select item that a bare integer names by position.
    pub(super) fn ordinal(&mut self, expr: &ast::Expr) -> Result<Option<Expr>> {
        let ast::Expr::Literal(Literal::Value(value)) = expr else { return Ok(None) };
        let Some(ordinal) = value.as_u64() else { return Ok(None) };
        let block = self.block();
        let item = usize::try_from(ordinal)
            .ok()
            .and_then(|ordinal| block.items.get(ordinal.checked_sub(1)?));
        item.map(|item| Some(item.expr.clone()))
            .ok_or_else(|| unknown_column(&ordinal, block.clause))
    }

    /// Unlike anywhere else, a bare name here means a select item before it means a column.
    pub(super) fn order_by(&mut self, order_by: &[ast::OrderItem]) -> Result<Vec<SortKey>> {
        check_length(order_by.len())?;
        self.block().clause = Clause::OrderBy;
        let key = |item: &ast::OrderItem| {
            let named = match &item.expr {
                ast::Expr::Column(name) => self.block().item_named(name)?,
                other => self.ordinal(other)?,
            };
            Ok(SortKey {
                expr: named.map_or_else(|| self.expr(&item.expr), Ok)?,
                descending: item.descending,
            })
        };
        order_by.iter().map(key).collect()
    }

    /// A key such as RAND() is computed once, so that the select item shows what was sorted.
    fn sort(&mut self, mut node: Node, outputs: &mut Outputs) -> Node {
        let mut computed = Vec::new();
        for key in outputs.order_by.iter_mut().filter(|key| !key.expr.is_deterministic()) {
            let (id, expr) = self.columns.name(key.expr.clone());
            key.expr = Expr::column(id, expr.ty().clone());
            outputs
                .items
                .iter_mut()
                .filter(|item| item.expr == expr)
                .take(1)
                .for_each(|item| item.expr = key.expr.clone());
            computed.push((id, expr));
        }
        if !computed.is_empty() {
            computed.extend(node.output().into_iter().map(|id| self.columns.pass(id)));
            node = node.then(Op::Project(computed));
        }
        if outputs.order_by.is_empty() {
            node
        } else {
            node.then(Op::Sort(std::mem::take(&mut outputs.order_by)))
        }
    }

    /// A column that is passed on keeps its id, unless it is an outer query's.
    pub(super) fn project(&mut self, node: Node, items: Vec<Item>) -> Relation {
        let mut available = node.output_set();
        let (mut exprs, mut fields) =
            (Vec::with_capacity(items.len()), Vec::with_capacity(items.len()));
        for Item { expr, column } in items {
            let data_type = expr.ty().clone();
            let id = expr
                .as_column()
                .filter(|id| available.remove(id))
                .unwrap_or_else(|| self.columns.add(data_type.clone()));
            fields.push(Field { id, column: ResultColumn { data_type, ..column } });
            exprs.push((id, expr));
        }
        Relation { node: node.then(Op::Project(exprs)), fields }
    }
}
