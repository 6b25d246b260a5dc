//! Chooses how to run a logical plan, and splits it into root operators and cop steps.
//!
//! Each operator is built over its finished inputs. On the way down it tells them what it would
//! like, so that a scan can offer the order of a key. On the way up, an operator that lands
//! directly on a reader hands its work, or the first half of it, to that reader's cop tasks.

mod access_path;
mod aggregate;
mod join;
mod join_method;
mod order;
mod push_down;
mod scan;

use std::sync::Arc;

use copra_compute::operators::{CopStep, SortKey, Window};
use copra_compute::{DataType, ErrorCode, Expr, Result, SqlError};

use self::order::Order;
use super::estimate::Estimator;
use super::logical::{ColumnId, Columns, Node, Op};
use super::plan::{Operator, Plan};
use super::{Context, Settings};
use crate::parser::hints::Hints;

pub struct Builder<'a> {
    context: &'a dyn Context,
    settings: Settings,
    columns: &'a Columns,
    hints: &'a Hints,
    estimator: Estimator<'a>,
    /// The column that each parameter slot carries.
    slots: Vec<ColumnId>,
    /// The columns that the enclosing Applies supply.
    supplied: Vec<ColumnId>,
    /// An expression used a column that is computed only after it, which an alias makes possible.
    has_forward_reference: bool,
}

/// A plan, and which column each of its outputs is.
struct Built {
    plan: Plan,
    columns: Vec<ColumnId>,
    /// The rows are in the order that was wanted.
    sorted: bool,
}

/// What the operator above would like of its input.
#[derive(Clone, Default)]
struct Want {
    order: Order,
    /// It has counted on getting that order from a key, whatever a sort would cost.
    insists: bool,
    /// It needs only this many rows in that order.
    limit: Option<u64>,
    /// It is an index join, which looks rows up in this index of the table below.
    lookup: Option<access_path::Lookup>,
}

impl Want {
    /// The share of an operator's `rows` that will be asked for.
    fn share_of(&self, rows: f64) -> f64 {
        self.limit.map_or(1.0, |limit| (limit as f64 / rows).min(1.0))
    }
}

impl Plan {
    pub(super) fn new(
        operator: Operator,
        inputs: Vec<Plan>,
        types: Vec<DataType>,
        estimated_rows: f64,
    ) -> Self {
        Self { id: 0, operator, inputs, types, estimated_rows }
    }

    /// Puts on top an operator that only drops or reorders rows.
    pub(super) fn then(self, operator: Operator, estimated_rows: f64) -> Self {
        let types = self.types.clone();
        Self::new(operator, vec![self], types, estimated_rows)
    }

    /// Numbers the operators from `next` on, inputs first.
    pub(super) fn assign_ids(&mut self, next: &mut usize) {
        self.inputs.iter_mut().for_each(|input| input.assign_ids(next));
        self.id = *next;
        *next += 1;
    }
}

impl<'a> Builder<'a> {
    pub fn new(
        context: &'a dyn Context,
        columns: &'a Columns,
        hints: &'a Hints,
        root: &Node,
    ) -> Self {
        Self {
            context,
            settings: context.settings(),
            columns,
            hints,
            estimator: Estimator::new(root, context.eval()),
            slots: Vec::new(),
            supplied: Vec::new(),
            has_forward_reference: false,
        }
    }

    /// The plan that outputs exactly `output`.
    pub fn plan(&mut self, root: Node, output: &[ColumnId]) -> Result<Plan> {
        let built = self.build(root, Want::default())?;
        if self.has_forward_reference {
            let message = "Reference not supported (an alias is used before its value is computed)";
            return Err(SqlError::new(ErrorCode::IllegalReference, message));
        }
        Ok(self.arrange(built, output).plan)
    }

    fn build(&mut self, mut node: Node, want: Want) -> Result<Built> {
        let leaf = |operator, columns: Vec<ColumnId>, rows: f64| {
            let types = columns.iter().map(|id| self.columns.ty(*id).clone()).collect();
            Built { plan: Plan::new(operator, Vec::new(), types, rows), columns, sorted: false }
        };
        match node.op {
            Op::Scan(scan) => self.scan(&scan, &want),
            Op::Values { columns, rows } => {
                Ok(leaf(Operator::Values(rows.clone()), columns, rows.len() as f64))
            }
            Op::WorkingTable { table, ref columns } => {
                let operator =
                    Operator::WorkingTable { table, columns: (0..columns.len()).collect() };
                Ok(leaf(operator, columns.clone(), self.estimator.output_rows(&node.op, &[])))
            }
            Op::JsonTable { ref document, ref table, ref columns } => {
                let rows = self.estimator.output_rows(&node.op, &[]);
                let types = columns.iter().map(|id| self.columns.ty(*id).clone()).collect();
                let operator = Operator::JsonTable {
                    document: self.resolve(document, &[]),
                    table: table.clone(),
                };
                let plan = Plan::new(operator, Vec::new(), types, rows);
                Ok(Built { plan, columns: columns.clone(), sorted: false })
            }
            Op::Aggregate { keys, calls } if keys.is_empty() && calls.is_empty() => {
                Ok(leaf(Operator::Values(Arc::new(vec![Vec::new()])), Vec::new(), 1.0))
            }
            Op::Aggregate { keys, calls } => {
                self.aggregate(keys, calls, node.inputs.remove(0), &want)
            }
            Op::Join(join) => self.join(join, Node::pair(node.inputs), &want),
            Op::Union { .. } | Op::RecursiveUnion { .. } => self.union(node),
            Op::Sort(keys) => self.sort(node.inputs.remove(0), keys, None, &want),
            Op::Limit { offset, count } => {
                let mut input = node.inputs.remove(0);
                match input.op {
                    Op::Sort(keys) => {
                        self.sort(input.inputs.remove(0), keys, Some((offset, count)), &want)
                    }
                    _ => self.sort(input, Vec::new(), Some((offset, count)), &want),
                }
            }
            op => {
                let passed = passed_down(&op, &want);
                let keeps_order = passed.order.len() == want.order.len();
                let input = self.build(node.inputs.remove(0), passed)?;
                let sorted = input.sorted && keeps_order;
                Ok(Built { sorted, ..self.unary(op, input)? })
            }
        }
    }

    /// Builds `node` in `order`, with a sort if no key gives it.
    fn build_in_order(&mut self, node: Node, order: Order) -> Result<Built> {
        let Built { mut plan, columns, sorted } =
            self.build(node, Want { order: order.clone(), insists: true, ..Want::default() })?;
        if !sorted {
            let key = |(id, descending)| SortKey {
                expr: self.resolve(&self.columns.reference(id), &columns),
                descending,
            };
            let rows = plan.estimated_rows;
            plan = plan.then(Operator::Sort(order.into_iter().map(key).collect()), rows);
        }
        Ok(Built { plan, columns, sorted: true })
    }

    fn unary(&mut self, op: Op, input: Built) -> Result<Built> {
        let rows = self.estimator.output_rows(&op, &[input.plan.estimated_rows]);
        let (operator, columns, types) = match op {
            Op::Filter(conditions) => return self.selection(input, conditions, rows),
            Op::Project(items) => return Ok(self.projection(input, items)),
            Op::Expand { columns, mut copies } => {
                self.resolve_all(copies.iter_mut().flatten(), &input.columns);
                let types = columns
                    .iter()
                    .map(|id| self.columns.ty(*id).clone().with_nullable(true))
                    .collect();
                (Operator::Expand(copies), columns, types)
            }
            Op::Window(window) => {
                let (results, calls): (Vec<_>, Vec<_>) = window.calls.into_iter().unzip();
                let types = input
                    .plan
                    .types
                    .iter()
                    .cloned()
                    .chain(calls.iter().map(|call| call.result_type()))
                    .collect();
                let mut window =
                    Window { partition_by: window.partition_by, order_by: window.order_by, calls };
                self.resolve_all(window.exprs_mut(), &input.columns);
                (Operator::Window(window), [input.columns, results].concat(), types)
            }
            Op::Lock(mut lock) => {
                for key in lock.tables.iter_mut().flat_map(|table| &mut table.key) {
                    *key = position(&input.columns, *key);
                }
                (Operator::SelectLock(lock), input.columns, input.plan.types.clone())
            }
            op => unreachable!("{op:?} is not built from one finished input"),
        };
        Ok(Built {
            plan: Plan::new(operator, vec![input.plan], types, rows),
            columns,
            sorted: false,
        })
    }

    /// Rewrites an expression to be over a row of `input`. Any other column is an Apply's parameter.
    fn resolve(&mut self, expr: &Expr, input: &[ColumnId]) -> Expr {
        expr.map_columns(&mut |id, ty| match input.iter().position(|column| *column == id) {
            Some(position) => Expr::column(position, ty.clone()),
            None => {
                self.has_forward_reference |= !self.supplied.contains(&id);
                Expr::param(self.slot(id), ty.clone())
            }
        })
    }

    fn resolve_all<'e>(&mut self, exprs: impl Iterator<Item = &'e mut Expr>, input: &[ColumnId]) {
        exprs.for_each(|expr| *expr = self.resolve(expr, input));
    }

    fn slot(&mut self, id: ColumnId) -> usize {
        self.slots.iter().position(|column| *column == id).unwrap_or_else(|| {
            self.slots.push(id);
            self.slots.len() - 1
        })
    }

    fn selection(&mut self, mut input: Built, conditions: Vec<Expr>, rows: f64) -> Result<Built> {
        if conditions.is_empty() {
            return Ok(input);
        }
        let condition = self.resolve(&Expr::and(conditions)?, &input.columns);
        if !self.push_down(&mut input.plan, CopStep::Selection(condition.clone()), rows) {
            input.plan = input.plan.then(Operator::Selection(condition), rows);
        }
        Ok(input)
    }

    fn arrange(&mut self, input: Built, columns: &[ColumnId]) -> Built {
        let item = |&id: &ColumnId| {
            (id, Expr::column(id, input.plan.types[position(&input.columns, id)].clone()))
        };
        let items = columns.iter().map(item).collect();
        self.projection(input, items)
    }

    fn projection(&mut self, input: Built, items: Vec<(ColumnId, Expr)>) -> Built {
        let (columns, mut exprs): (Vec<_>, Vec<_>) = items.into_iter().unzip();
        self.resolve_all(exprs.iter_mut(), &input.columns);
        Built { plan: self.project(input.plan, exprs), columns, sorted: input.sorted }
    }

    /// A sort, a limit of `(offset, count)`, or both.
    fn sort(
        &mut self,
        input: Node,
        mut keys: Vec<SortKey>,
        limit: Option<(u64, u64)>,
        want: &Want,
    ) -> Result<Built> {
        let order: Vec<_> =
            keys.iter().map_while(|key| Some((key.expr.as_column()?, key.descending))).collect();
        let sorted = order.starts_with(&want.order);
        let is_by_columns = order.len() == keys.len();
        let needed_rows = limit.map(|(offset, count)| offset.saturating_add(count));
        let wanted = if is_by_columns {
            Want { order, limit: needed_rows, ..Want::default() }
        } else {
            Want::default()
        };
        let Built { mut plan, columns, sorted: is_in_order } = self.build(input, wanted)?;
        let needs_sort = !(keys.is_empty() || (is_by_columns && is_in_order));
        self.resolve_all(keys.iter_mut().map(|key| &mut key.expr), &columns);
        let rows = plan.estimated_rows;
        let plan = match limit {
            None if needs_sort => plan.then(Operator::Sort(keys), rows),
            None => plan,
            Some((offset, count)) if needs_sort => {
                let kept = offset.saturating_add(count);
                self.push_down(
                    &mut plan,
                    CopStep::TopN { order_by: keys.clone(), count: kept },
                    rows.min(kept as f64),
                );
                plan.then(Operator::TopN { order_by: keys, offset, count }, rows.min(count as f64))
            }
            Some((offset, count)) => self.limit(plan, offset, count),
        };
        Ok(Built { plan, columns, sorted })
    }

    fn union(&mut self, node: Node) -> Result<Built> {
        let (operator, columns, sources) = match &node.op {
            Op::RecursiveUnion { table, distinct, columns, sources } => {
                let max_rounds = self.settings.cte_max_recursion_depth;
                (
                    Operator::RecursiveUnion { table: *table, distinct: *distinct, max_rounds },
                    columns,
                    sources,
                )
            }
            Op::Union { columns, sources } => (Operator::Union, columns, sources),
            op => unreachable!("{op:?} is not a union"),
        };
        let inputs = node
            .inputs
            .into_iter()
            .zip(sources)
            .map(|(input, sources)| self.plan(input, sources))
            .collect::<Result<Vec<_>>>()?;
        let rows = self.estimator.output_rows(
            &node.op,
            &inputs.iter().map(|input| input.estimated_rows).collect::<Vec<_>>(),
        );
        let types = columns.iter().map(|id| self.columns.ty(*id).clone()).collect();
        Ok(Built {
            plan: Plan::new(operator, inputs, types, rows),
            columns: columns.clone(),
            sorted: false,
        })
    }
}

/// What an operator asks of its input, given what is asked of it.
fn passed_down(op: &Op, want: &Want) -> Want {
    let lookup = want.lookup.clone();
    match op {
        _ if op.is_stateful() => Want::default(),
        Op::Filter(_) | Op::Lock(_) => want.clone(),
        Op::Window(_) => Want { order: want.order.clone(), ..Want::default() },
        Op::Project(items) => {
            let source = |&(id, descending): &(ColumnId, bool)| {
                Some((items.iter().find(|item| item.0 == id)?.1.as_column()?, descending))
            };
            match want.order.iter().map(source).collect() {
                Some(order) => Want { order, lookup, ..*want },
                None => Want { lookup, ..Want::default() },
            }
        }
        _ => Want { lookup, ..Want::default() },
    }
}

fn position(columns: &[ColumnId], id: ColumnId) -> usize {
    columns
        .iter()
        .position(|column| *column == id)
        .expect("pruning keeps the columns that are needed")
}
