//! What the planner needs to know of the session that a statement runs in.

use std::sync::Arc;

use copra_compute::{Collation, DataType, EvalContext, Expr, Result, SqlError, Value};

use super::plan::Past;
use crate::accounts::Rights;
use crate::catalog::{Index, Statistics, Table, View};
use crate::parser::ast::Variable;

/// A plan is made for one execution, so every answer here may be built into it.
pub trait Context {
    /// The database of unqualified table names.
    fn database(&self) -> Option<&str>;

    /// The table or view of this name. If there is none, the error says why (1146, 1049).
    fn relation(&self, database: &str, name: &str) -> Result<Relation>;

    /// The same, but never a temporary table: what the name means inside a view.
    fn shared_relation(&self, database: &str, name: &str) -> Result<Relation> {
        self.relation(database, name)
    }

    /// The table of this name at `time`, a constant, and the snapshot that holds its rows. There is
    /// no snapshot while the statement is only being described.
    fn past_table(&self, _: &str, _: &str, _time: &Expr) -> Result<(Arc<Table>, Option<Past>)> {
        Err(SqlError::unsupported("AS OF"))
    }

    /// Whose privileges count inside these views, of which the innermost is last.
    fn rights_within(&self, views: &[Arc<View>]) -> Result<Rights<'_>>;

    fn statistics(&self, table: &Table) -> Option<Arc<Statistics>>;

    /// Whether a public index is complete in the snapshot that the statement will read.
    fn can_read(&self, index: &Index) -> bool;

    /// Whether the open transaction has uncommitted writes to the table.
    fn has_written(&self, table: &Table) -> bool;

    /// A variable's value, as a literal.
    fn variable(&self, variable: &Variable) -> Result<Expr>;

    /// A function of the session's state, such as `DATABASE()`. `name` is in lower case. `None`
    /// leaves the name to `compute`.
    fn function(&self, name: &str, args: &[Expr]) -> Result<Option<Expr>>;

    /// The value of a `?`, as a literal. `None` while the statement is only being prepared.
    fn parameter(&self, index: usize) -> Option<Expr>;

    fn eval(&self) -> &EvalContext;

    fn settings(&self) -> Settings;
}

pub enum Relation {
    Table(Arc<Table>),
    View(Arc<View>),
    /// A table that is computed on demand, such as those of `information_schema`.
    Virtual {
        columns: Vec<(String, DataType)>,
        rows: Vec<Vec<Value>>,
    },
}

/// The session variables that shape a plan.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Settings {
    /// `copra_pushdown`: when off, cop tasks only scan.
    pub pushdown: bool,
    /// `collation_connection`: the collation of string literals.
    pub collation: Collation,
    pub group_concat_max_len: u64,
    pub cte_max_recursion_depth: u64,
    /// `sql_select_limit`: the LIMIT of a top-level query that has none.
    pub select_limit: Option<u64>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            pushdown: true,
            collation: Collation::DEFAULT,
            group_concat_max_len: 1024,
            cte_max_recursion_depth: 1000,
            select_limit: None,
        }
    }
}
