//! What a session remembers from one statement to the next, apart from its transaction.

use copra_compute::{DataType, EvalContext, Expr, Level, Result, TypeKind, Value, Warnings, cast};
use foldhash::HashMap;

use super::effects::NamedLock;
use super::variables::{Config, Variables};

pub(super) struct State {
    pub connection_id: u32,
    pub database: Option<String>,
    pub variables: Variables,
    /// Always made from `variables`.
    pub config: Config,
    pub user_variables: HashMap<String, Expr>,
    pub named_locks: HashMap<String, NamedLock>,
    pub temporary_tables: Option<crate::ddl::Ownership>,
    pub last_insert_id: u64,
    /// `ROW_COUNT()`: -1 after a statement that returned rows or failed.
    pub row_count: i64,
    pub found_rows: i64,
    pub last_plan_from_cache: bool,
    pub plan_cache_bytes: u64,
    /// Those of the last statement, its error included.
    pub warnings: Warnings,
}

impl State {
    pub fn new(connection_id: u32, database: Option<String>, variables: Variables) -> Result<Self> {
        Ok(Self {
            connection_id,
            database,
            config: variables.config()?,
            variables,
            user_variables: HashMap::default(),
            named_locks: HashMap::default(),
            temporary_tables: None,
            last_insert_id: 0,
            row_count: 0,
            found_rows: 0,
            last_plan_from_cache: false,
            plan_cache_bytes: 0,
            warnings: Warnings::default(),
        })
    }

    pub fn error_count(&self) -> u64 {
        self.warnings.list.iter().filter(|warning| warning.level == Level::Error).count() as u64
    }

    pub fn user_variable(&self, name: &str) -> Expr {
        self.user_variables.get(name).cloned().unwrap_or_else(Expr::null)
    }

    /// A variable holds an integer, a decimal, a double or a string. Other values become one of those.
    pub fn set_user_variable(
        &mut self,
        name: &str,
        value: &Value,
        from: &DataType,
        eval: &EvalContext,
    ) -> Result<()> {
        let held = if value.is_null() { DataType::new(TypeKind::Null) } else { from.in_variable() };
        let value = if value.is_null() { Value::Null } else { cast(value, from, &held, eval)? };
        self.user_variables.insert(name.into(), Expr::typed_literal(value, held));
        Ok(())
    }
}
