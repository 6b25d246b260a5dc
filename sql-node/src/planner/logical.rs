//! The logical plan: what a statement computes, before anything is decided about how.
//!
//! Every column of a statement has an id of its own, and `Expr::column(id)` means that column
//! wherever it stands. So a rule can move an expression without renumbering it, and a correlated
//! subquery is simply a subtree that uses ids which it does not produce.

use std::collections::BTreeSet;
use std::sync::Arc;

use copra_compute::json::table::JsonTable;
use copra_compute::operators::{AggregateCall, JoinKind, SortKey, WindowCall};
use copra_compute::{DataType, Expr, Value};

use super::plan::{SelectLock, Source};
use crate::catalog::{Index, Statistics};

pub type ColumnId = usize;
pub type ColumnSet = BTreeSet<ColumnId>;

#[derive(Clone, Debug)]
pub struct Node {
    pub op: Op,
    pub inputs: Vec<Node>,
}

#[derive(Clone, Debug)]
pub enum Op {
    Scan(Box<Scan>),
    Values {
        columns: Vec<ColumnId>,
        rows: Arc<Vec<Vec<Value>>>,
    },
    JsonTable {
        document: Expr,
        table: Arc<JsonTable>,
        columns: Vec<ColumnId>,
    },
    /// Keeps the rows for which every condition is true.
    Filter(Vec<Expr>),
    /// A column that is passed on unchanged may keep its id.
    Project(Vec<(ColumnId, Expr)>),
    /// Outputs each row once for each list of expressions.
    Expand {
        columns: Vec<ColumnId>,
        copies: Vec<Vec<Expr>>,
    },
    Aggregate {
        keys: Vec<(ColumnId, Expr)>,
        calls: Vec<(ColumnId, AggregateCall)>,
    },
    Window(Window),
    Sort(Vec<SortKey>),
    Limit {
        offset: u64,
        count: u64,
    },
    Join(Join),
    /// UNION ALL. `sources` has, for each input, the column that feeds each of `columns`.
    Union {
        columns: Vec<ColumnId>,
        sources: Vec<Vec<ColumnId>>,
    },
    RecursiveUnion {
        table: usize,
        distinct: bool,
        columns: Vec<ColumnId>,
        sources: Vec<Vec<ColumnId>>,
    },
    WorkingTable {
        table: usize,
        columns: Vec<ColumnId>,
    },
    /// The keys of its tables are column ids here, and positions in the physical plan.
    Lock(SelectLock),
}

#[derive(Clone, Debug)]
pub struct Scan {
    pub source: Source,
    /// The id of the table's first column. The others follow it.
    pub first: ColumnId,
    pub columns: Vec<ColumnId>,
    /// May use columns that are not output.
    pub filters: Vec<Expr>,
    /// The secondary indexes that may be read, as positions in `Table::indexes`.
    pub indexes: Vec<usize>,
    /// A hint asks for one of `indexes`.
    pub prefers_index: bool,
    pub statistics: Option<Arc<Statistics>>,
}

#[derive(Clone, Debug)]
pub struct Window {
    pub partition_by: Vec<Expr>,
    pub order_by: Vec<SortKey>,
    pub calls: Vec<(ColumnId, WindowCall)>,
}

/// Subqueries are joins too: EXISTS and IN are `Mark` joins, and a scalar subquery is a `Scalar` one.
#[derive(Clone, Debug)]
pub struct Join {
    pub kind: JoinKind,
    pub conditions: Vec<Expr>,
    /// The test of IN or ANY. Unlike a condition, it matters whether it is false or NULL.
    pub membership: Option<Expr>,
    /// The column that a `Mark` join adds.
    pub mark: Option<ColumnId>,
    /// The right input uses columns of the left, and so has to run for each left row.
    pub correlated: bool,
    /// The right input is a subquery that calls RAND() or its like, so no two left rows may share a
    /// run of it. It counts as correlated, even if it uses no column of the left.
    pub volatile: bool,
    /// STRAIGHT_JOIN: it is not reordered, and the left input drives it.
    pub straight: bool,
}

/// The type of every column of a statement.
#[derive(Debug, Default)]
pub struct Columns {
    types: Vec<DataType>,
}

impl Columns {
    pub fn add(&mut self, ty: DataType) -> ColumnId {
        self.types.push(ty);
        self.types.len() - 1
    }

    /// The id that the next column will get.
    pub fn count(&self) -> usize {
        self.types.len()
    }

    /// The type where the column is produced. An outer join may make it nullable further up.
    pub fn ty(&self, id: ColumnId) -> &DataType {
        &self.types[id]
    }

    /// A reference that is right anywhere in a plan, because it allows for NULL.
    pub fn reference(&self, id: ColumnId) -> Expr {
        Expr::column(id, self.ty(id).clone().with_nullable(true))
    }

    /// The item of a projection that passes a column on.
    pub fn pass(&self, id: ColumnId) -> (ColumnId, Expr) {
        (id, self.reference(id))
    }

    /// The item of a projection that computes `expr`. A bare column keeps its id.
    pub fn name(&mut self, expr: Expr) -> (ColumnId, Expr) {
        (expr.as_column().unwrap_or_else(|| self.add(expr.ty().clone())), expr)
    }
}

impl Scan {
    /// The ids of all of the table's columns.
    pub fn ids(&self) -> std::ops::Range<ColumnId> {
        self.first..self.first + self.source.table.columns.len()
    }

    /// The keys that can be read: the primary key, as `None`, and then the indexes by position.
    pub fn access_paths(&self) -> impl Iterator<Item = (Option<usize>, &Index)> {
        let table = &self.source.table;
        let indexes =
            self.indexes.iter().map(|&position| (Some(position), &table.indexes[position]));
        std::iter::once((None, &table.primary_key)).chain(indexes)
    }

    pub fn key_columns(&self, index: &Index) -> Vec<ColumnId> {
        index.parts.iter().map(|part| self.first + part.column).collect()
    }
}

impl Window {
    pub fn exprs(&self) -> impl Iterator<Item = &Expr> {
        let args = self.calls.iter().flat_map(|call| &call.1.args);
        self.partition_by.iter().chain(self.order_by.iter().map(|key| &key.expr)).chain(args)
    }

    pub fn exprs_mut(&mut self) -> impl Iterator<Item = &mut Expr> {
        let args = self.calls.iter_mut().flat_map(|call| &mut call.1.args);
        self.partition_by
            .iter_mut()
            .chain(self.order_by.iter_mut().map(|key| &mut key.expr))
            .chain(args)
    }
}

impl Join {
    pub fn new(kind: JoinKind, conditions: Vec<Expr>) -> Self {
        Self {
            kind,
            conditions,
            membership: None,
            mark: None,
            correlated: false,
            volatile: false,
            straight: false,
        }
    }
}

impl Node {
    pub fn leaf(op: Op) -> Self {
        Self { op, inputs: Vec::new() }
    }

    /// The single row with no columns that a SELECT without FROM reads.
    pub fn one_row() -> Self {
        Self::leaf(Op::Values { columns: Vec::new(), rows: Arc::new(vec![Vec::new()]) })
    }

    pub fn empty(columns: Vec<ColumnId>) -> Self {
        Self::leaf(Op::Values { columns, rows: Arc::default() })
    }

    /// Puts `op` on top of this node.
    pub fn then(self, op: Op) -> Self {
        Self { op, inputs: vec![self] }
    }

    pub fn filter(mut self, conditions: Vec<Expr>) -> Self {
        match &mut self.op {
            Op::Filter(earlier) => earlier.extend(conditions),
            _ if conditions.is_empty() => {}
            _ => return self.then(Op::Filter(conditions)),
        }
        self
    }

    pub fn join(self, right: Node, join: Join) -> Self {
        Self { op: Op::Join(join), inputs: vec![self, right] }
    }

    /// The first input, in place of this node.
    pub fn into_input(mut self) -> Self {
        self.inputs.swap_remove(0)
    }

    /// The two inputs of a join.
    pub fn pair(inputs: Vec<Node>) -> [Node; 2] {
        inputs.try_into().expect("a join has two inputs")
    }

    pub fn map_inputs<E>(
        mut self,
        rewrite: impl FnMut(Node) -> Result<Node, E>,
    ) -> Result<Self, E> {
        self.inputs = self.inputs.into_iter().map(rewrite).collect::<Result<_, _>>()?;
        Ok(self)
    }

    pub fn output(&self) -> Vec<ColumnId> {
        match &self.op {
            Op::Scan(scan) => scan.columns.clone(),
            Op::Values { columns, .. }
            | Op::JsonTable { columns, .. }
            | Op::Expand { columns, .. }
            | Op::Union { columns, .. }
            | Op::RecursiveUnion { columns, .. }
            | Op::WorkingTable { columns, .. } => columns.clone(),
            Op::Project(items) => items.iter().map(|(id, _)| *id).collect(),
            Op::Aggregate { keys, calls } => {
                keys.iter().map(|key| key.0).chain(calls.iter().map(|call| call.0)).collect()
            }
            Op::Filter(_) | Op::Sort(_) | Op::Limit { .. } | Op::Lock(_) => self.inputs[0].output(),
            Op::Window(window) => self.inputs[0]
                .output()
                .into_iter()
                .chain(window.calls.iter().map(|call| call.0))
                .collect(),
            Op::Join(join) => {
                let mut columns = self.inputs[0].output();
                if join.kind.pairs_rows() {
                    columns.extend(self.inputs[1].output());
                }
                columns.extend(join.mark);
                columns
            }
        }
    }

    pub fn output_set(&self) -> ColumnSet {
        self.output().into_iter().collect()
    }

    /// Calls `visit` on this node and everything below it.
    pub fn walk<'a>(&'a self, visit: &mut impl FnMut(&'a Node)) {
        visit(self);
        self.inputs.iter().for_each(|input| input.walk(visit));
    }

    /// Every column that an expression in this subtree uses. Those that another subtree produces
    /// are what this one is correlated on.
    pub fn used_columns(&self) -> ColumnSet {
        let mut used = ColumnSet::new();
        self.walk(&mut |node| used.extend(columns_of(node.op.exprs())));
        used
    }

    /// Whether this subtree uses any of another's `columns`.
    pub fn uses_any(&self, columns: &ColumnSet) -> bool {
        self.op.exprs().into_iter().any(|expr| uses_any(expr, columns))
            || self.inputs.iter().any(|input| input.uses_any(columns))
    }

    /// Rewrites every expression of this subtree.
    pub fn rewrite_exprs(&mut self, rewrite: &mut impl FnMut(&Expr) -> Expr) {
        self.op.exprs_mut().into_iter().for_each(|expr| *expr = rewrite(expr));
        self.inputs.iter_mut().for_each(|input| input.rewrite_exprs(rewrite));
    }
}

impl Op {
    /// Whether it matters which rows reach it, and in what order, even for the rows dropped later.
    pub fn is_stateful(&self) -> bool {
        self.exprs().into_iter().any(Expr::is_stateful)
    }

    pub fn exprs(&self) -> Vec<&Expr> {
        match self {
            Self::Scan(scan) => scan.filters.iter().collect(),
            Self::JsonTable { document, .. } => vec![document],
            Self::Filter(conditions) => conditions.iter().collect(),
            Self::Project(items) => items.iter().map(|item| &item.1).collect(),
            Self::Expand { copies, .. } => copies.iter().flatten().collect(),
            Self::Aggregate { keys, calls } => keys
                .iter()
                .map(|key| &key.1)
                .chain(calls.iter().flat_map(|call| call.1.exprs()))
                .collect(),
            Self::Window(window) => window.exprs().collect(),
            Self::Sort(keys) => keys.iter().map(|key| &key.expr).collect(),
            Self::Join(join) => join.conditions.iter().chain(&join.membership).collect(),
            Self::Values { .. } | Self::Limit { .. } | Self::Lock(_) => Vec::new(),
            Self::Union { .. } | Self::RecursiveUnion { .. } | Self::WorkingTable { .. } => {
                Vec::new()
            }
        }
    }

    pub fn exprs_mut(&mut self) -> Vec<&mut Expr> {
        match self {
            Self::Scan(scan) => scan.filters.iter_mut().collect(),
            Self::JsonTable { document, .. } => vec![document],
            Self::Filter(conditions) => conditions.iter_mut().collect(),
            Self::Project(items) => items.iter_mut().map(|item| &mut item.1).collect(),
            Self::Expand { copies, .. } => copies.iter_mut().flatten().collect(),
            Self::Aggregate { keys, calls } => {
                let args = calls.iter_mut().flat_map(|call| call.1.exprs_mut());
                keys.iter_mut().map(|key| &mut key.1).chain(args).collect()
            }
            Self::Window(window) => window.exprs_mut().collect(),
            Self::Sort(keys) => keys.iter_mut().map(|key| &mut key.expr).collect(),
            Self::Join(join) => join.conditions.iter_mut().chain(&mut join.membership).collect(),
            Self::Values { .. } | Self::Limit { .. } | Self::Lock(_) => Vec::new(),
            Self::Union { .. } | Self::RecursiveUnion { .. } | Self::WorkingTable { .. } => {
                Vec::new()
            }
        }
    }
}

pub fn columns_of<'a>(exprs: impl IntoIterator<Item = &'a Expr>) -> ColumnSet {
    let mut columns = ColumnSet::new();
    for expr in exprs {
        expr.for_each_column(&mut |id| _ = columns.insert(id));
    }
    columns
}

/// Whether any column of `expr` passes `test`.
pub fn any_column(expr: &Expr, test: &impl Fn(ColumnId) -> bool) -> bool {
    expr.as_column().is_some_and(test) || expr.args().iter().any(|arg| any_column(arg, test))
}

pub fn uses_any(expr: &Expr, columns: &ColumnSet) -> bool {
    any_column(expr, &|id| columns.contains(&id))
}

/// The terms of a chain of `operator`, which is "and" or "or". Anything else is its only term.
pub fn terms(expr: &Expr, operator: &str) -> Vec<Expr> {
    match expr.as_call() {
        Some((name, args)) if name == operator => {
            args.iter().flat_map(|arg| terms(arg, operator)).collect()
        }
        _ => vec![expr.clone()],
    }
}

/// The two sides of `a = b`.
pub fn as_equality(expr: &Expr) -> Option<(&Expr, &Expr)> {
    match expr.as_call()? {
        ("eq", [left, right]) => Some((left, right)),
        _ => None,
    }
}

/// The sides of an equality that could be a join key: first one that uses `left` and not `right`,
/// and then one that uses `right` and not `left`.
pub fn split_sides<'a>(
    sides: (&'a Expr, &'a Expr),
    left: &ColumnSet,
    right: &ColumnSet,
) -> Option<(&'a Expr, &'a Expr)> {
    let belongs = |expr, own, other| {
        uses_any(expr, own) && !uses_any(expr, other) && Expr::is_deterministic(expr)
    };
    [sides, (sides.1, sides.0)]
        .into_iter()
        .find(|(a, b)| belongs(a, left, right) && belongs(b, right, left))
}
