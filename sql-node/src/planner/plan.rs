//! The physical plan: what the planner hands to the executors.
//!
//! A plan is a tree of root operators. Its leaves read keys, and a reader carries the steps that
//! its cop tasks run. Columns go by position: in an operator's expressions, column `i` is the
//! `i`-th output of its input. `Expr::param(slot)` is a value that an enclosing [`Operator::Apply`]
//! supplies. Statement parameters are already literals.

use std::sync::Arc;

use bytes::Bytes;
use copra_compute::json::table::JsonTable;
use copra_compute::operators::{Aggregation, CopStep, Join, SortKey, Window};
use copra_compute::{DataType, Expr, Value};

use crate::catalog::{Index, Table};
pub use crate::parser::ast::LockWait;

#[derive(Clone, Debug)]
pub struct Plan {
    /// Unique within a statement. EXPLAIN ANALYZE asks for an operator's counters by it.
    pub id: usize,
    pub operator: Operator,
    pub inputs: Vec<Plan>,
    /// The output columns. There may be none, as under `COUNT(*)`, and then only the rows count.
    pub types: Vec<DataType>,
    pub estimated_rows: f64,
}

#[derive(Clone, Debug)]
pub enum Operator {
    /// Rows that are known when planning, each value of its column's type: no rows, the one empty
    /// row of a SELECT without FROM, or a virtual table.
    Values(Arc<Vec<Vec<Value>>>),
    /// The rows of a document that uses parameters but no column.
    JsonTable {
        document: Expr,
        table: Arc<JsonTable>,
    },
    PointGet(PointGet),
    /// The same by the whole of a unique index, at this position in `Table::indexes`. The keys are
    /// those of its entries, and the transaction has not written to the table.
    UniqueGet {
        get: PointGet,
        index: usize,
    },
    /// Scans the rows (TableReader) or one secondary index (IndexReader).
    Reader(Reader),
    /// The input, a reader of a secondary index, yields primary key columns in key-part order.
    /// Fetches those rows, and keeps their order.
    IndexLookUp {
        source: Source,
        columns: Vec<usize>,
    },
    /// Keeps the rows for which the condition is true.
    Selection(Expr),
    Projection(Vec<Expr>),
    /// Outputs each input row once for each list of expressions, in any order. ROLLUP uses it.
    Expand(Vec<Vec<Expr>>),
    /// Outputs the keys and then the calls. With no keys there is always exactly one row.
    Aggregate(Aggregation),
    /// The same for an input in which each group's rows are together. Keeps the order of the groups.
    StreamAggregate(Aggregation),
    Sort(Vec<SortKey>),
    TopN {
        order_by: Vec<SortKey>,
        offset: u64,
        count: u64,
    },
    Limit {
        offset: u64,
        count: u64,
    },
    /// A limit that reads its input to the end, and tells `FOUND_ROWS()` how many rows it had.
    CountingLimit {
        offset: u64,
        count: u64,
    },
    /// The input arrives grouped by partition and ordered within each. Outputs the input's columns
    /// and then the calls, in the input's order.
    Window(Window),
    /// Two inputs, left and right. Promises no order, unless [`Join::keeps_order`].
    HashJoin(Join),
    /// Both inputs ascend by `order`: pairs of a left and a right column that the join equates.
    /// Keeps the order of the left input.
    MergeJoin {
        join: Join,
        order: Vec<(usize, usize)>,
    },
    /// For each batch of the left input, evaluates `lookup`, runs the right input with
    /// [`Keys::Joined`] standing for those keys, and joins the two as a hash join would. The right
    /// input is a reader, perhaps under an IndexLookUp, a Selection and a Projection.
    IndexJoin {
        join: Join,
        lookup: Vec<Expr>,
    },
    /// For each left row, runs the right input with each `(slot, left column)` parameter set, and
    /// joins that row to the result.
    Apply {
        join: Join,
        parameters: Vec<(usize, usize)>,
    },
    /// The rows of each input in turn. All inputs have the plan's physical types.
    Union,
    /// Outputs the first input. Then runs the second again and again, with the rows that the last
    /// round added as [`Operator::WorkingTable`] number `table`, until a round adds none. `distinct`
    /// drops rows that were already output. Needing a round past `max_rounds` is error 3636.
    RecursiveUnion {
        table: usize,
        distinct: bool,
        max_rounds: u64,
    },
    /// These columns of the enclosing recursive union's last round.
    WorkingTable {
        table: usize,
        columns: Vec<usize>,
    },
    SelectLock(SelectLock),
    Insert(Box<Insert>),
    /// Each input row names one row of each target. A row that appears twice changes once.
    Update(Box<Update>),
    Delete(Box<Delete>),
}

/// The table that a leaf reads.
#[derive(Clone, Debug)]
pub struct Source {
    pub table: Arc<Table>,
    /// What the query calls it.
    pub alias: Arc<str>,
    /// What to read in place of the statement's snapshot and the transaction's writes.
    pub past: Option<Past>,
}

/// The snapshot of an `AS OF TIMESTAMP`.
#[derive(Clone)]
pub struct Past(pub copra_kv_client::Snapshot);

impl std::fmt::Debug for Past {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.debug_tuple("Past").field(&self.0.ts()).finish()
    }
}

/// Fetches rows by their whole primary key, in the order of `keys`. The transaction's own writes
/// are always seen.
#[derive(Clone, Debug)]
pub struct PointGet {
    pub source: Source,
    /// Row keys, without repeats.
    pub keys: Vec<Bytes>,
    /// The output, as positions in `Table::columns`.
    pub columns: Vec<usize>,
}

#[derive(Clone, Debug)]
pub struct Reader {
    pub source: Source,
    /// A position in `Table::indexes`, or `None` for the rows themselves.
    pub index: Option<usize>,
    pub keys: Keys,
    /// What the scan yields to the first step, as positions in `Table::columns`.
    pub columns: Vec<usize>,
    /// Whether rows must arrive in key order.
    pub keep_order: bool,
    /// Scans from the greatest key down.
    pub reverse: bool,
    /// Each piece of a range runs these alone, so the plan above finishes any aggregate or limit.
    pub steps: Vec<CopStep>,
    /// An OFFSET: the KV nodes count off this many rows just before the last step, which is a limit.
    pub skip: u64,
    /// The transaction has written to this table, so its writes are merged in (UnionScan). Every
    /// step is then a Selection, which must be applied to those rows too.
    pub merges_writes: bool,
    /// The rows expected from the scan, and then from each step.
    pub estimated_rows: Vec<f64>,
    /// Whether the estimates come from statistics.
    pub analyzed: bool,
}

#[derive(Clone, Debug)]
pub enum Keys {
    /// Ascending and disjoint. `text` describes them for EXPLAIN, and is `None` for a full scan.
    Ranges { ranges: Vec<KeyRange>, text: Option<String> },
    /// The keys whose leading parts equal these expressions, which use parameters but no column.
    /// [`lookup_ranges`](super::lookup_ranges) turns their values into ranges.
    Computed(Vec<Expr>),
    /// The same, for the rows of values that the IndexJoin above supplies.
    Joined,
}

/// From `start` up to but not including `end`. Both lie in one keyspace, or end it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct KeyRange {
    pub start: Bytes,
    pub end: Bytes,
}

/// Locks the rows that each input row came from, and passes the input on.
#[derive(Clone, Debug)]
pub struct SelectLock {
    pub tables: Vec<LockedTable>,
    pub exclusive: bool,
    pub wait: LockWait,
    /// With SKIP LOCKED, how many rows the LIMIT above will take.
    pub rows: Option<u64>,
}

#[derive(Clone, Debug)]
pub struct LockedTable {
    pub table: Arc<Table>,
    /// Where the input holds the primary key's parts. They are NULL where an outer join found no row.
    pub key: Vec<usize>,
}

/// A table that is written, with the expressions that its definition holds as text.
#[derive(Clone, Debug)]
pub struct WrittenTable {
    pub table: Arc<Table>,
    /// For INSERT, each column that has a `DEFAULT (expression)`, by position.
    pub default_exprs: Vec<(usize, Expr)>,
    /// Each generated column by position, with its value over the table's columns.
    pub generated: Vec<(usize, Expr)>,
    /// The enforced CHECK constraints by name, over the table's columns.
    pub checks: Vec<(String, Expr)>,
    pub view_check: Option<ViewCheck>,
}

/// WITH CHECK OPTION, of the view that a table is written through.
#[derive(Clone, Debug)]
pub struct ViewCheck {
    /// Its full name.
    pub view: String,
    /// Over the table's columns. It must be true.
    pub condition: Expr,
}

#[derive(Clone, Debug)]
pub struct Insert {
    pub target: WrittenTable,
    /// The table's column for each value of a row. Values are not yet of the columns' types.
    pub columns: Vec<usize>,
    pub rows: InsertRows,
    pub on_conflict: OnConflict,
    pub subqueries: Vec<AssignedQuery>,
    pub ignore: bool,
}

/// Computes the value of an assignment of [`OnConflict::Update`] that has a subquery.
#[derive(Clone, Debug)]
pub struct AssignedQuery<P = Plan> {
    pub assignment: usize,
    /// The values of the assignments' row that it uses. They are the one row of working table
    /// [`ASSIGNED_ROW`].
    pub uses: Vec<(usize, DataType)>,
    /// Outputs one row of one column.
    pub plan: P,
}

/// A number that no recursive union has.
pub const ASSIGNED_ROW: usize = usize::MAX;

#[derive(Clone, Debug)]
pub enum InsertRows {
    /// Row after row, each value of the type `DataType::of(value)`. There is at least one column.
    Literals(Arc<Vec<Value>>),
    /// `None` is DEFAULT. If the plan has an input, that is one row which holds the values of
    /// subqueries, and the expressions are over it.
    Exprs(Vec<Vec<Option<Expr>>>),
    /// The leading columns of the plan's input, which may be reading the target.
    Input,
    Stream(crate::executor::RowStream),
}

#[derive(Clone, Debug)]
pub enum OnConflict {
    Fail,
    Replace,
    /// The assignments are over the stored row, then the row that could not be inserted (all of the
    /// table's columns each), and then, with [`InsertRows::Input`], the input row. Each sees what
    /// the earlier ones assigned to the stored row.
    Update(Vec<Assignment>),
}

#[derive(Clone, Debug)]
pub struct Assignment {
    /// A position in `Table::columns`.
    pub column: usize,
    /// Not yet of the column's type.
    pub value: Expr,
}

/// A table whose rows an UPDATE or DELETE changes.
#[derive(Clone, Debug)]
pub struct Target {
    pub table: WrittenTable,
    /// Where the input holds `Table::columns`. They are NULL where an outer join found no row.
    pub columns: std::ops::Range<usize>,
    /// Over the input row, each seeing what the earlier ones assigned. Empty for a DELETE.
    pub assignments: Vec<Assignment>,
    /// Conditions over the table's columns, if they alone decide whether a row is in the input, and
    /// the input has no other column.
    pub conditions: Option<Vec<Expr>>,
}

#[derive(Clone, Debug)]
pub struct Update {
    pub targets: Vec<Target>,
    pub ignore: bool,
}

#[derive(Clone, Debug)]
pub struct Delete {
    pub targets: Vec<Target>,
    pub ignore: bool,
}

impl Reader {
    /// The index whose keyspace is scanned.
    pub fn scanned_index(&self) -> &Index {
        self.index.map_or(&self.source.table.primary_key, |index| &self.source.table.indexes[index])
    }
}
