//! Turns a syntax tree into a logical plan: resolves names, types expressions and reports what is
//! wrong with a statement.
//!
//! Each SELECT being bound is a [`Block`] on a stack. Binding an expression never changes a plan.
//! An aggregate, window function or subquery in it becomes a fresh column, and the block notes
//! what has to produce that column. `select` then builds the operators in SQL's order.

mod access;
mod again;
mod aggregate;
mod destination;
mod expr;
mod from;
mod group;
mod insert;
mod lock;
mod modify;
mod past;
mod query;
mod row;
mod scope;
mod select;
mod set_operation;
mod subquery;
mod updatable;
mod variables;
mod window;
mod with;

use std::sync::Arc;

use copra_compute::operators::AggregateCall;
use copra_compute::{ErrorCode, Expr, Result, SqlError};
use foldhash::HashMap;

pub use self::again::Rebound;
pub use self::expr::written_literal;
use self::scope::Scope;
use self::subquery::Subquery;
use self::variables::Variables;
use self::with::CommonTables;
use super::Context;
use super::logical::{ColumnId, ColumnSet, Columns, Node, Window};
use super::plan::{AssignedQuery, Operator};
use crate::catalog::{Table, View};
use crate::parser::ast;
use crate::parser::hints::Hints;
use crate::session::ResultColumn;

/// Queries within queries, counting those of views and common table expressions.
const MAX_NESTED_QUERIES: usize = 100;
/// The height of expressions, counting those of the queries around them.
const MAX_NESTED_EXPRESSIONS: usize = 2 * crate::parser::MAX_DEPTH;
/// The columns of a statement once its views are expanded, which can multiply them.
const MAX_EXPANDED_COLUMNS: usize = 250_000;
/// Its query blocks, likewise.
const MAX_EXPANDED_BLOCKS: usize = 25_000;
/// The height of a logical plan. Each joined table and each subquery of a SELECT adds one.
const MAX_PLAN_DEPTH: usize = 1000;
/// The items, the grouping keys, the sort keys or the aggregates of one SELECT.
const MAX_LIST_LENGTH: usize = 4096;

pub struct Binder<'a> {
    context: &'a dyn Context,
    pub columns: Columns,
    /// Those of all the statement's SELECTs.
    pub hints: Hints,
    /// The enclosing SELECTs, outermost first.
    blocks: Vec<Block>,
    common_tables: CommonTables,
    variables: Variables,
    /// In INSERT ... SELECT, the tables of a SELECT whose rows are rows of those tables.
    source_tables: Option<Scope>,
    /// The views being expanded, innermost last.
    views: Vec<Arc<View>>,
    access: access::Access,
    nested_queries: usize,
    nested_expressions: usize,
    bound_blocks: usize,
    /// How many non-deterministic expressions have been bound, outside derived tables.
    volatile_exprs: usize,
}

/// A bound query.
pub struct Relation {
    pub node: Node,
    pub fields: Vec<Field>,
}

/// A bound INSERT, UPDATE or DELETE.
pub struct Write {
    /// Its expressions are already by position.
    pub operator: Operator,
    pub input: Option<Input>,
    pub subqueries: Vec<AssignedQuery<Input>>,
}

/// The rows that a write reads, and the columns that it expects of them, in order.
pub type Input = (Node, Vec<ColumnId>);

/// An output column.
#[derive(Clone, Debug)]
pub struct Field {
    pub id: ColumnId,
    pub column: ResultColumn,
}

impl Field {
    pub fn expr(&self) -> Expr {
        Expr::column(self.id, self.column.data_type.clone())
    }
}

#[derive(Default)]
struct Block {
    /// Columns with lesser ids belong to outer blocks.
    first_column: ColumnId,
    scope: Scope,
    clause: Clause,
    /// `SELECT STRAIGHT_JOIN`.
    straight: bool,
    /// Inside the arguments of an aggregate.
    in_aggregate: bool,
    /// Inside the arguments or the window of a window function.
    in_window: bool,
    /// Inside a branch of CASE or its like, which a row may not take.
    in_branch: bool,
    items: Vec<Item>,
    group_by: Vec<Expr>,
    /// The arguments of GROUPING(), and the columns that stand for its results.
    groupings: Vec<(ColumnId, Expr)>,
    /// The columns under ANY_VALUE(), which need not be grouped.
    any_values: ColumnSet,
    aggregates: Vec<(ColumnId, AggregateCall)>,
    aggregate_ids: HashMap<AggregateCall, ColumnId>,
    named_windows: Vec<(String, ast::WindowSpec)>,
    windows: Vec<Window>,
    subqueries: Vec<Subquery>,
    /// In ON DUPLICATE KEY UPDATE, the columns of the row that could not be inserted.
    inserted: Option<Scope>,
}

/// A bound select item.
struct Item {
    expr: Expr,
    column: ResultColumn,
}

impl Item {
    fn computed(expr: Expr, name: String) -> Self {
        Self { column: ResultColumn::computed(name, expr.ty().clone()), expr }
    }
}

/// The part of a statement being bound. It decides what a name may mean.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Clause {
    From,
    On,
    Where,
    /// A value of an INSERT, UPDATE or SET.
    #[default]
    Value,
    Items,
    GroupBy,
    Having,
    OrderBy,
}

impl Clause {
    fn name(self) -> &'static str {
        match self {
            Self::From => "from clause",
            Self::On => "on clause",
            Self::Where => "where clause",
            Self::Value | Self::Items => "field list",
            Self::GroupBy => "group statement",
            Self::Having => "having clause",
            Self::OrderBy => "order clause",
        }
    }

    /// GROUP BY is included so that an aggregate in it gets the more specific error.
    fn allows_aggregates(self) -> bool {
        matches!(self, Self::Items | Self::GroupBy | Self::Having | Self::OrderBy)
    }
}

impl<'a> Binder<'a> {
    pub fn new(context: &'a dyn Context) -> Self {
        Self {
            context,
            columns: Columns::default(),
            hints: Hints::default(),
            blocks: Vec::new(),
            common_tables: CommonTables::default(),
            variables: Variables::default(),
            source_tables: None,
            views: Vec::new(),
            access: access::Access::default(),
            nested_queries: 0,
            nested_expressions: 0,
            bound_blocks: 0,
            volatile_exprs: 0,
        }
    }

    /// Binds an expression that has no subquery. Column `i` is the table's `i`-th, if this binder is new.
    pub fn standalone_expr(
        &mut self,
        expr: &ast::Expr,
        table: Option<&Arc<Table>>,
    ) -> Result<Expr> {
        self.in_block(|binder| {
            if let Some(table) = table {
                binder.block().scope = binder.table_scope(table, table.name.as_str().into());
            }
            let bound = binder.expr(expr)?;
            if !binder.block().subqueries.is_empty() {
                return Err(SqlError::unsupported("a subquery in this expression"));
            }
            Ok(bound)
        })
    }

    /// A query whose one row holds the values of `exprs`.
    pub fn row_of(&mut self, exprs: &[ast::Expr]) -> Result<Relation> {
        self.in_block(|binder| {
            let exprs = binder.exprs(exprs)?;
            let names = (0..exprs.len()).map(|position| format!("column_{position}"));
            let items = exprs
                .into_iter()
                .zip(names)
                .map(|(expr, name)| Item::computed(expr, name))
                .collect::<Vec<_>>();
            let node =
                binder.attach_subqueries(Node::one_row(), items.iter().map(|item| &item.expr));
            Ok(binder.project(node, items))
        })
    }

    fn block(&mut self) -> &mut Block {
        self.blocks.last_mut().expect("expressions are bound inside a block")
    }

    fn in_block<T>(&mut self, bind: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        self.bound_blocks += 1;
        if self.bound_blocks > MAX_EXPANDED_BLOCKS {
            return Err(too_complex("query blocks", MAX_EXPANDED_BLOCKS));
        }
        if self.columns.count() > MAX_EXPANDED_COLUMNS {
            return Err(too_complex("columns", MAX_EXPANDED_COLUMNS));
        }
        self.blocks.push(Block { first_column: self.columns.count(), ..Block::default() });
        let bound = bind(self);
        self.blocks.pop();
        bound
    }
}

fn too_complex(what: &str, limit: usize) -> SqlError {
    SqlError::new(
        ErrorCode::TooHighLevelOfNesting,
        format!("The statement has too many {what} (the limit is {limit})"),
    )
}

fn check_length(length: usize) -> Result<()> {
    if length > MAX_LIST_LENGTH {
        return Err(SqlError::new(
            ErrorCode::TooManyFields,
            format!("Too many columns (the limit is {MAX_LIST_LENGTH})"),
        ));
    }
    Ok(())
}

/// Refuses a plan too tall for the recursion of the rules and the executors.
pub fn check_depth(node: &Node) -> Result<()> {
    let mut pending = vec![(node, 1)];
    while let Some((node, depth)) = pending.pop() {
        if depth > MAX_PLAN_DEPTH {
            return Err(too_complex("joins and subqueries", MAX_PLAN_DEPTH));
        }
        pending.extend(node.inputs.iter().map(|input| (input, depth + 1)));
    }
    Ok(())
}
