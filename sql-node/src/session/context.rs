//! The session as the planner sees it.

use std::sync::Arc;

use copra_compute::{
    Coercibility, Collation, DataType, ErrorCode, EvalContext, Expr, Result, SqlError, Value,
};
use copra_proto::ids::Timestamp;
use parking_lot::Mutex;

use super::information_schema::{self, Gathered, SystemTable};
use super::rowset::columns_of;
use super::state::State;
use super::transaction::OpenTransaction;
use super::variables::{self, Access, Definition, Variables};
use super::{Process, SERVER_VERSION, Session, Tls};
use crate::SqlNode;
use crate::accounts::{Identity, Rights};
use crate::catalog::{
    self, Catalog, INFORMATION_SCHEMA, Index, IndexId, PastTables, Statistics, Table, View,
};
use crate::parser::ast::{Variable, VariableScope};
use crate::planner::plan::Past;
use crate::planner::{Context, Relation, Settings};

#[derive(Clone, Copy)]
pub(super) struct StatementContext<'a> {
    pub node: &'a SqlNode,
    pub identity: &'a Identity,
    pub state: &'a State,
    pub process: &'a Process,
    pub tls: Option<&'a Tls>,
    pub system_rows: &'a Gathered,
    pub catalog: &'a Catalog,
    pub eval: &'a EvalContext,
    /// The oldest snapshot that the statement may read.
    pub read_ts: Timestamp,
    pub transaction: Option<&'a OpenTransaction>,
    pub lookups: Option<&'a Mutex<Lookups>>,
    /// `None` while a statement is only being described.
    pub past: Option<&'a PastTables>,
    /// `None` while a statement is being prepared.
    pub parameters: Option<&'a [Expr]>,
    /// Set for text that the catalog will keep, and that other sessions will run.
    pub stored_in: Option<Stored>,
    /// A view is being described for `information_schema.COLUMNS`.
    pub within_view: bool,
    /// What is behind views will be shown, so it takes the session's own privileges.
    pub opens_views: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Stored {
    Table,
    View,
}

/// What planning asked of the session.
#[derive(Default)]
pub(super) struct Lookups {
    /// It named a view, or a table of `information_schema`.
    pub beyond_tables: bool,
    pub tables: Vec<Arc<Table>>,
    pub system_tables: Vec<&'static SystemTable>,
    /// It calls SLEEP, or a function of named locks.
    pub waits: bool,
}

impl Session {
    pub(super) fn context<'a>(&'a self, catalog: &'a Catalog) -> StatementContext<'a> {
        StatementContext {
            node: &self.node,
            identity: &self.identity,
            state: &self.state,
            process: &self.process,
            tls: self.tls.as_ref(),
            system_rows: &self.system_rows,
            catalog,
            eval: &self.eval,
            read_ts: Timestamp::MAX,
            transaction: self.transaction.as_ref(),
            lookups: None,
            past: None,
            parameters: None,
            stored_in: None,
            within_view: false,
            opens_views: false,
        }
    }
}

impl StatementContext<'_> {
    pub fn database_collation(&self) -> Collation {
        let state = self.state;
        let database = state.database.as_ref().and_then(|name| self.catalog.database(name));
        let own = database.map_or(state.config.server_collation, |database| database.collation);
        state.variables.database_collation().unwrap_or(own)
    }

    pub fn system_variable(&self, definition: &Definition, global: bool) -> Value {
        if let Some(value) = self.node.flags().get().and_then(|flags| flags.get(definition.name)) {
            return value.clone();
        }
        let state = self.state;
        match definition.name {
            name if global || variables::is_global_only(name) => {
                Variables::initial(self.catalog, &[]).get(definition)
            }
            "character_set_database" => self.database_collation().charset().into(),
            "collation_database" => self.database_collation().name().into(),
            "identity" | "last_insert_id" => state.last_insert_id.into(),
            "last_plan_from_cache" => state.last_plan_from_cache.into(),
            "copra_plan_cache_bytes" => state.plan_cache_bytes.into(),
            "warning_count" => state.warnings.count.into(),
            "error_count" => state.error_count().into(),
            _ => state.variables.get(definition),
        }
    }

    fn require_session(&self, what: &str) -> Result<()> {
        if self.stored_in == Some(Stored::Table) {
            let message = format!("An expression in a table's definition cannot refer to {what}");
            return Err(SqlError::new(ErrorCode::DefaultValGeneratedVariables, message));
        }
        Ok(())
    }
}

impl Context for StatementContext<'_> {
    fn database(&self) -> Option<&str> {
        self.state.database.as_deref()
    }

    fn relation(&self, database: &str, name: &str) -> Result<Relation> {
        if let Some(mut lookups) = self.lookups.map(Mutex::lock) {
            match self.catalog.table(database, name) {
                Some(table) => lookups.tables.push(table),
                None => lookups.beyond_tables = true,
            }
        }
        if database.eq_ignore_ascii_case(INFORMATION_SCHEMA) {
            let table = information_schema::find(name)?;
            if let Some(lookups) = self.lookups {
                lookups.lock().system_tables.push(table);
            }
            let rows = self.system_rows.get(table.name).cloned().unwrap_or_default();
            return Ok(Relation::Virtual { columns: columns_of(table.columns), rows });
        }
        if (database, name) == ("mysql", "user") && self.catalog.relation(database, name).is_none()
        {
            return Ok(super::accounts::user_table(self.catalog));
        }
        match self.catalog.require_relation(database, name)? {
            catalog::Relation::View(view) => Ok(Relation::View(view)),
            catalog::Relation::Table(table) if self.can_read(&table.primary_key) => {
                Ok(Relation::Table(table))
            }
            // Its rows were rewritten after the snapshot was taken.
            catalog::Relation::Table(_) => Err(SqlError::new(
                ErrorCode::TableDefChanged,
                "Table definition has changed, please retry transaction",
            )),
        }
    }

    fn past_table(
        &self,
        database: &str,
        name: &str,
        time: &Expr,
    ) -> Result<(Arc<Table>, Option<Past>)> {
        let Some(past) = self.past else {
            return Ok((self.catalog.require_table(database, name)?, None));
        };
        self.lookups.iter().for_each(|lookups| lookups.lock().beyond_tables = true);
        let (table, snapshot) =
            past.get(database, name, PastTables::timestamp(time, self.eval)?)?;
        Ok((table, Some(Past(snapshot))))
    }

    fn shared_relation(&self, database: &str, name: &str) -> Result<Relation> {
        StatementContext { catalog: &self.catalog.seen_by(None), ..*self }.relation(database, name)
    }

    fn rights_within(&self, views: &[Arc<View>]) -> Result<Rights<'_>> {
        self.rights_of_views(views)
    }

    fn statistics(&self, table: &Table) -> Option<Arc<Statistics>> {
        let stored = self.catalog.statistics(table.id);
        let known_rows = stored.as_ref().map_or(0, |statistics| statistics.rows);
        self.node.activity().guess(table.id, known_rows).map(Arc::new).or(stored)
    }

    fn can_read(&self, index: &Index) -> bool {
        let may_mislead = self.transaction.is_some_and(OpenTransaction::has_stale_entries);
        index.complete_since <= self.read_ts.0 && (index.id == IndexId::PRIMARY || !may_mislead)
    }

    fn has_written(&self, table: &Table) -> bool {
        self.transaction.is_some_and(|transaction| transaction.has_written(table.id))
    }

    fn variable(&self, variable: &Variable) -> Result<Expr> {
        self.require_session("variables")?;
        if self.stored_in == Some(Stored::View) {
            let message = "View's SELECT contains a variable or parameter";
            return Err(SqlError::new(ErrorCode::ViewSelectVariable, message));
        }
        let (scope, name) = match variable {
            Variable::User(name) => return Ok(self.state.user_variable(name)),
            Variable::System { scope, name } => (*scope, name),
        };
        let definition = variables::find(name)?;
        let only = match (definition.access, scope) {
            (Access::ReadOnly, Some(VariableScope::Session)) => "GLOBAL",
            (Access::Computed, Some(VariableScope::Global)) => "SESSION",
            _ => {
                return Ok(Expr::literal(
                    self.system_variable(definition, scope == Some(VariableScope::Global)),
                ));
            }
        };
        Err(SqlError::new(
            ErrorCode::IncorrectGlobalLocalVar,
            format!("Variable '{name}' is a {only} variable"),
        ))
    }

    fn function(&self, name: &str, args: &[Expr]) -> Result<Option<Expr>> {
        let state = self.state;
        let value: Value = match name {
            "database" | "schema" => state.database.as_deref().into(),
            "user" | "session_user" | "system_user" => {
                format!("{}@{}", self.identity.user(), self.identity.host()).into()
            }
            "current_user" => {
                let account = self.rights().account;
                format!("{}@{}", account.user, account.host).into()
            }
            "sleep" | "get_lock" | "release_lock" | "is_free_lock" | "release_all_locks" => {
                self.lookups.iter().for_each(|lookups| lookups.lock().waits = true);
                return self.require_session("the session").map(|()| None);
            }
            "current_role" => "NONE".into(),
            "version" => SERVER_VERSION.into(),
            "connection_id" => u64::from(state.connection_id).into(),
            "last_insert_id" if args.len() == 1 => {
                return self.require_session("the session").map(|()| None);
            }
            "last_insert_id" => state.last_insert_id.into(),
            "row_count" => state.row_count.into(),
            "found_rows" => state.found_rows.into(),
            _ => return Ok(None),
        };
        if !args.is_empty() {
            let message =
                format!("Incorrect parameter count in the call to native function '{name}'");
            return Err(SqlError::new(ErrorCode::WrongParamCount, message));
        }
        self.require_session("the session")?;
        let data_type = match &value {
            Value::Null | Value::Bytes(_) => {
                DataType::varchar(288).with_coercibility(Coercibility::System)
            }
            number => DataType::of_parameter(number),
        };
        Ok(Some(Expr::typed_literal(value, data_type)))
    }

    fn parameter(&self, index: usize) -> Option<Expr> {
        self.parameters?.get(index).cloned()
    }

    fn eval(&self) -> &EvalContext {
        self.eval
    }

    fn settings(&self) -> Settings {
        self.state.config.planner
    }
}
