//! The syntax tree of queries and of INSERT, UPDATE and DELETE.
//!
//! It holds only what Copra implements: the parser refuses the rest, so no clause can be dropped
//! on the way to a plan. Chains of AND, OR and UNION are lists, and the parser bounds the height
//! of everything else, so any recursion over a tree is safe.

use std::sync::Arc;

use copra_compute::Value;
use copra_compute::json::table::JsonTable;

use super::hints::Hints;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct TableName {
    pub database: Option<String>,
    pub name: String,
}

#[derive(Clone, Debug, PartialEq)]
pub struct ColumnName {
    pub table: Option<TableName>,
    pub name: String,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Variable {
    /// `@name`, in lower case.
    User(String),
    /// `@@[scope.]name`, in lower case.
    System { scope: Option<VariableScope>, name: String },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum VariableScope {
    Session,
    Global,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Literal {
    Null,
    Bool(bool),
    /// A number, or a string in the connection's character set.
    Value(Value),
    /// `_charset'...'`.
    Introduced {
        charset: String,
        bytes: Vec<u8>,
    },
    /// `x'..'` or `b'..'`: a binary string that is a number where one is wanted.
    Digits(Vec<u8>),
    /// `DATE '...'`, `TIME '...'` or `TIMESTAMP '...'`.
    Temporal {
        target: CastType,
        text: String,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Comparison {
    Equal,
    NotEqual,
    Less,
    LessOrEqual,
    Greater,
    GreaterOrEqual,
    NullSafeEqual,
}

#[derive(Clone, Debug, PartialEq)]
pub enum CastType {
    Signed,
    Unsigned,
    Decimal { precision: u64, scale: u64 },
    Float,
    Double,
    Char { length: Option<u64>, charset: Option<String> },
    Binary { length: Option<u64> },
    Date,
    Time { precision: u64 },
    DateTime { precision: u64 },
    Year,
    Json,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Expr {
    Literal(Literal),
    Column(ColumnName),
    /// The n-th `?` of the statement, from 0.
    Parameter(usize),
    Variable(Variable),
    /// `@name := value`.
    Assign {
        name: String,
        value: Box<Expr>,
    },
    /// `DEFAULT` as an inserted or assigned value, or `DEFAULT(column)`.
    Default(Option<ColumnName>),
    /// `VALUES(column)` in ON DUPLICATE KEY UPDATE.
    Inserted(ColumnName),
    And(Vec<Expr>),
    Or(Vec<Expr>),
    Not(Box<Expr>),
    Compare {
        op: Comparison,
        left: Box<Expr>,
        right: Box<Expr>,
    },
    Between {
        value: Box<Expr>,
        low: Box<Expr>,
        high: Box<Expr>,
    },
    InList {
        value: Box<Expr>,
        list: Vec<Expr>,
    },
    /// `value op ANY (query)`. IN is `= ANY`, and `op ALL` is the negation of the opposite ANY.
    Any {
        op: Comparison,
        value: Box<Expr>,
        query: Box<Query>,
    },
    Exists(Box<Query>),
    Subquery(Box<Query>),
    Row(Vec<Expr>),
    Case {
        operand: Option<Box<Expr>>,
        branches: Vec<(Expr, Expr)>,
        otherwise: Option<Box<Expr>>,
    },
    Cast {
        value: Box<Expr>,
        target: CastType,
    },
    Collate {
        value: Box<Expr>,
        collation: String,
    },
    /// An operator, or a function with a syntax of its own, under its name in `compute`.
    Operator {
        name: &'static str,
        args: Vec<Expr>,
    },
    Call(Box<Call>),
    JsonValue(Box<JsonValue>),
}

#[derive(Clone, Debug, PartialEq)]
pub struct JsonValue {
    pub document: Expr,
    pub path: Expr,
    pub returning: Option<CastType>,
    /// For ON EMPTY and ON ERROR. `None` raises the error.
    pub fallbacks: [Option<Expr>; 2],
}

/// `name(args)`: a scalar, aggregate or window function.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Call {
    /// In lower case.
    pub name: String,
    /// Empty for `COUNT(*)`.
    pub args: Vec<Expr>,
    pub distinct: bool,
    /// GROUP_CONCAT's ORDER BY.
    pub order_by: Vec<OrderItem>,
    /// GROUP_CONCAT's SEPARATOR.
    pub separator: Option<Vec<u8>>,
    pub over: Option<WindowSpec>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct WindowSpec {
    /// The named window that this one extends.
    pub base: Option<String>,
    /// `OVER name`, which unlike `OVER (name)` may refer to a window that has a frame.
    pub is_reference: bool,
    pub partition_by: Vec<Expr>,
    pub order_by: Vec<OrderItem>,
    pub frame: Option<Frame>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Frame {
    /// ROWS rather than RANGE.
    pub counts_rows: bool,
    pub start: FrameBound,
    pub end: FrameBound,
}

#[derive(Clone, Debug, PartialEq)]
pub enum FrameBound {
    UnboundedPreceding,
    CurrentRow,
    UnboundedFollowing,
    /// `amount PRECEDING`, or with a unit `INTERVAL amount unit PRECEDING`; or FOLLOWING.
    Offset {
        amount: Expr,
        unit: Option<&'static str>,
        preceding: bool,
    },
}

#[derive(Clone, Debug, PartialEq)]
pub struct OrderItem {
    pub expr: Expr,
    pub descending: bool,
}

/// Both parts are an integer literal or a parameter.
#[derive(Clone, Debug, PartialEq)]
pub struct Limit {
    pub offset: Option<Expr>,
    pub count: Expr,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Query {
    pub with: Option<With>,
    pub body: QueryBody,
    pub order_by: Vec<OrderItem>,
    pub limit: Option<Limit>,
    pub locks: Vec<Lock>,
    /// The user variables of `INTO`. Only a statement's outermost query has this and the next.
    pub into: Vec<String>,
    /// From the hint `/*+ MAX_EXECUTION_TIME(n) */`.
    pub max_execution_ms: Option<u64>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum QueryBody {
    Select(Box<Select>),
    /// `VALUES ROW(..), ROW(..)`.
    Values(Vec<Vec<Expr>>),
    /// A query in parentheses that has clauses of its own.
    Nested(Box<Query>),
    /// Applied from left to right. INTERSECT binds tighter, and so is already nested.
    SetOperations {
        first: Box<QueryBody>,
        rest: Vec<SetOperation>,
    },
}

#[derive(Clone, Debug, PartialEq)]
pub struct SetOperation {
    pub operator: SetOperator,
    pub all: bool,
    pub operand: QueryBody,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SetOperator {
    Union,
    Intersect,
    Except,
}

#[derive(Clone, Debug, PartialEq)]
pub struct With {
    pub recursive: bool,
    pub tables: Vec<Arc<CommonTable>>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct CommonTable {
    pub name: String,
    pub columns: Vec<String>,
    pub query: Query,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Lock {
    pub exclusive: bool,
    /// Empty for every table of the query.
    pub of: Vec<TableName>,
    pub wait: LockWait,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LockWait {
    Wait,
    NoWait,
    SkipLocked,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Select {
    pub options: SelectOptions,
    pub distinct: bool,
    pub items: Vec<SelectItem>,
    pub from: Option<TableRef>,
    pub filter: Option<Expr>,
    pub group_by: Vec<Expr>,
    pub rollup: bool,
    pub having: Option<Expr>,
    pub windows: Vec<(String, WindowSpec)>,
}

/// What a SELECT asks for besides its rows.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct SelectOptions {
    pub hints: Hints,
    /// `STRAIGHT_JOIN`: the tables are joined in the order written.
    pub straight: bool,
    /// `SQL_CALC_FOUND_ROWS`.
    pub counts_found_rows: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub enum SelectItem {
    /// `*` or `table.*`.
    Wildcard(Option<TableName>),
    /// `name` is the alias, or else what MySQL calls the item: mostly its source text.
    Expr { expr: Expr, name: String, aliased: bool },
}

#[derive(Clone, Debug, PartialEq)]
pub enum TableRef {
    Named {
        name: TableName,
        alias: Option<String>,
        hints: Vec<IndexHint>,
    },
    /// `name AS OF TIMESTAMP time`.
    Past {
        name: TableName,
        alias: Option<String>,
        hints: Vec<IndexHint>,
        time: Box<Expr>,
    },
    Derived {
        query: Box<Query>,
        alias: String,
        columns: Vec<String>,
        lateral: bool,
    },
    Json {
        document: Box<Expr>,
        table: Arc<JsonTable>,
        alias: String,
    },
    Join(Box<Join>),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Join {
    pub kind: JoinKind,
    pub left: TableRef,
    pub right: TableRef,
    pub constraint: JoinConstraint,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum JoinKind {
    Inner,
    /// An inner join that keeps its place and its sides.
    Straight,
    Left,
    Right,
}

#[derive(Clone, Debug, PartialEq)]
pub enum JoinConstraint {
    None,
    On(Expr),
    Using(Vec<String>),
    Natural,
}

#[derive(Clone, Debug, PartialEq)]
pub struct IndexHint {
    /// IGNORE rather than USE or FORCE.
    pub ignore: bool,
    pub indexes: Vec<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Assignment {
    pub column: ColumnName,
    pub value: Expr,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Insert {
    pub table: TableName,
    /// `None` for all of the table's columns.
    pub columns: Option<Vec<ColumnName>>,
    pub source: InsertSource,
    pub replace: bool,
    pub ignore: bool,
    /// `AS name [(columns)]`, by which `on_duplicate` can name the new row.
    pub row_alias: Option<(String, Vec<String>)>,
    pub on_duplicate: Vec<Assignment>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum InsertSource {
    /// Rows of plain literals, one after another. This is the bulk load path: the values go from
    /// the text to the executor without a tree or a copy.
    Literals {
        width: usize,
        values: Arc<Vec<Value>>,
    },
    Rows(Vec<Vec<Expr>>),
    Query(Box<Query>),
    /// No text parses to this: LOAD DATA makes it.
    Stream(crate::executor::RowStream),
}

/// The part that UPDATE and DELETE share: which rows they change.
#[derive(Clone, Debug, PartialEq)]
pub struct RowSelection {
    pub with: Option<With>,
    pub from: TableRef,
    pub filter: Option<Expr>,
    pub order_by: Vec<OrderItem>,
    pub limit: Option<Limit>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Update {
    pub rows: RowSelection,
    pub assignments: Vec<Assignment>,
    pub ignore: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Delete {
    pub rows: RowSelection,
    /// The tables that lose rows. Empty in the single-table form.
    pub targets: Vec<TableName>,
    pub ignore: bool,
}

impl QueryBody {
    /// Whether its first SELECT says SQL_CALC_FOUND_ROWS.
    pub fn counts_found_rows(&self) -> bool {
        match self {
            Self::Select(select) => select.options.counts_found_rows,
            Self::Values(_) => false,
            Self::Nested(query) => query.body.counts_found_rows(),
            Self::SetOperations { first, .. } => first.counts_found_rows(),
        }
    }
}

impl Comparison {
    /// The comparison that is false exactly where this one is true.
    pub fn negated(self) -> Option<Self> {
        Some(match self {
            Self::Equal => Self::NotEqual,
            Self::NotEqual => Self::Equal,
            Self::Less => Self::GreaterOrEqual,
            Self::LessOrEqual => Self::Greater,
            Self::Greater => Self::LessOrEqual,
            Self::GreaterOrEqual => Self::Less,
            Self::NullSafeEqual => return None,
        })
    }
}
