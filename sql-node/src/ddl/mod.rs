//! Schema changes.
//!
//! `syntax` parses them; `draft`, `alteration` and their helpers work out the new definition; and
//! `change` replaces the old one safely while other nodes are writing. An ALTER TABLE is a `job`,
//! which any node can finish.

mod alter;
mod alteration;
mod backfill;
mod change;
mod check;
mod claim;
mod column;
mod create;
mod database;
mod draft;
mod foreign_key;
mod generated;
mod job;
mod key;
mod names;
mod options;
mod private;
mod remove;
mod rewrite;
mod scan;
mod spelling;
pub mod syntax;
mod validation;
mod view;
mod writers;

use std::collections::BTreeMap;
use std::time::Duration;

use copra_compute::{Collation, ErrorCode, Result, SqlError, Value};
use copra_kv_client::{LockWait, Snapshot};

pub use self::alter::widens;
pub use self::backfill::find_fault;
pub use self::claim::{outlast_writers, recover_abandoned};
pub use self::column::parse_type;
pub use self::create::{Unpublished, publish};
pub use self::job::{abandoned_jobs, resume};
pub use self::names::{charset_named, collation_named};
pub use self::private::{Owners, Ownership, lease_end, tend_private_tables};
pub use self::scan::{Scan, count_keys};
use self::syntax::Ddl;
pub use self::writers::{OpenWriters, WriterToken, join_writers, wait_for_writers};
use crate::SqlNode;
use crate::catalog::{Catalog, INFORMATION_SCHEMA, Owner, public_database};
use crate::executor::sql_error;
use crate::parser::ast::TableName;
use crate::planner::Context;

/// A database's name and a table's.
type FullName = (String, String);

/// What a schema change needs of the session that runs it.
#[derive(Clone, Copy)]
pub struct DdlContext<'a> {
    pub node: &'a SqlNode,
    /// Binds queries.
    pub session: &'a (dyn Context + Sync),
    /// Binds the expressions that a table stores, which must mean the same in every session.
    pub isolated: &'a (dyn Context + Sync),
    /// Binds a view's query, which may not read variables.
    pub view: &'a (dyn Context + Sync),
    pub server_collation: Collation,
    /// How long to wait for another change to the same table.
    pub lock_wait: Duration,
    /// The session's values of [`Job::VARIABLES`](crate::catalog::Job::VARIABLES).
    pub variables: &'a BTreeMap<String, Value>,
    /// Whose the session's temporary tables are, if it has made any.
    pub owner: Option<Owner>,
    /// Shows how far the change is, and fails if it is to stop.
    pub progress: &'a (dyn Fn(String) -> Result<()> + Sync),
}

/// What is left for the session to do.
#[derive(Default)]
pub struct Applied {
    pub affected_rows: u64,
    pub fill: Option<Unpublished>,
}

pub async fn execute(ddl: &Ddl, context: DdlContext<'_>) -> Result<Applied> {
    let rows = |affected_rows| Applied { affected_rows, fill: None };
    let nothing = |()| Applied::default();
    match ddl {
        Ddl::CreateDatabase { name, if_not_exists, text } => {
            database::create(context, name, *if_not_exists, text).await.map(|()| rows(1))
        }
        Ddl::AlterDatabase { name, text } => {
            database::alter(context, name.as_deref(), text).await.map(|()| rows(1))
        }
        Ddl::DropDatabase { name, if_exists } => {
            database::drop(context, name, *if_exists).await.map(rows)
        }
        Ddl::CreateTable(create) => {
            create::table(context, create).await.map(|fill| Applied { fill, affected_rows: 0 })
        }
        Ddl::CreateTableLike { name, temporary, if_not_exists, source } => {
            create::like(context, name, *temporary, *if_not_exists, source).await.map(nothing)
        }
        Ddl::DropTables { names, if_exists } => {
            remove::drop_tables(context, names, *if_exists).await.map(nothing)
        }
        Ddl::DropTemporaryTables { names, if_exists } => {
            remove::drop_temporary_tables(context, names, *if_exists).await.map(nothing)
        }
        Ddl::Truncate(name) => remove::truncate(context, name).await.map(nothing),
        Ddl::Rename(pairs) => remove::rename(context, pairs).await.map(nothing),
        Ddl::AlterTable { name, changes } => alter::table(context, name, changes).await.map(rows),
        Ddl::CreateView(create) => view::create(context, create).await.map(nothing),
        Ddl::DropViews { names, if_exists } => {
            view::drop(context, names, *if_exists).await.map(nothing)
        }
    }
}

pub fn current_database(database: Option<&str>) -> Result<&str> {
    database.ok_or_else(|| SqlError::new(ErrorCode::NoDb, "No database selected"))
}

/// A table's database and name.
pub fn qualify(name: &TableName, database: Option<&str>) -> Result<(String, String)> {
    Ok((current_database(name.database.as_deref().or(database))?.to_owned(), name.name.clone()))
}

fn refuse_system_database(database: &str) -> Result<()> {
    if database.eq_ignore_ascii_case(INFORMATION_SCHEMA) {
        let message =
            format!("Access denied for user 'root'@'localhost' to database '{INFORMATION_SCHEMA}'");
        return Err(SqlError::new(ErrorCode::DbAccessDenied, message));
    }
    Ok(())
}

/// Checks that a table or view can be given this name.
fn require_free(catalog: &Catalog, database: &str, name: &str) -> Result<()> {
    refuse_system_database(database)?;
    catalog.require_database(public_database(database).unwrap_or(database))?;
    names::validate(names::Named::Table, name)?;
    match catalog.relation(database, name) {
        Some(_) => {
            Err(SqlError::new(ErrorCode::TableExists, format!("Table '{name}' already exists")))
        }
        None => Ok(()),
    }
}

impl DdlContext<'_> {
    fn qualify(&self, name: &TableName) -> Result<(String, String)> {
        let (database, name) = qualify(name, self.session.database())?;
        refuse_system_database(&database)?;
        names::validate(names::Named::Database, &database)?;
        Ok((database, name))
    }

    /// The stored name of an existing table, which may be one of the session's temporary ones.
    fn locate(&self, name: &TableName) -> Result<FullName> {
        let (database, name) = self.qualify(name)?;
        let private = self.owner.map(|owner| owner.database(&database));
        let exists =
            |private: &String| self.node.catalog().cached().table(private, &name).is_some();
        Ok((private.filter(exists).unwrap_or(database), name))
    }

    fn wait(&self) -> LockWait {
        LockWait::For(self.lock_wait)
    }

    fn checks_keys(&self) -> bool {
        self.variables.get("foreign_key_checks").is_none_or(Value::is_true)
    }

    async fn snapshot(&self) -> Result<Snapshot> {
        self.node.kv().snapshot().await.map_err(sql_error)
    }

    async fn now(&self) -> Result<u64> {
        Ok(self.node.kv().timestamp().await.map_err(sql_error)?.ts.0)
    }

    fn report(&self, activity: &str, rows: u64) -> Result<()> {
        (self.progress)(format!("{activity}: {rows} rows"))
    }

    /// The names of a DROP, where each may appear once.
    fn locate_all(&self, names: &[TableName]) -> Result<Vec<(String, String)>> {
        let all = names.iter().map(|name| self.locate(name)).collect::<Result<Vec<_>>>()?;
        let mut seen = foldhash::HashSet::default();
        match all.iter().find(|&full_name| !seen.insert(full_name)) {
            Some((_, name)) => Err(SqlError::new(
                ErrorCode::NonUniqTable,
                format!("Not unique table/alias: '{name}'"),
            )),
            None => Ok(all),
        }
    }

    /// An error, or with IF EXISTS or IF NOT EXISTS only a note.
    fn tolerate(&self, error: SqlError, tolerated: bool) -> Result<()> {
        if !tolerated {
            return Err(error);
        }
        self.session.eval().note(error.code, error.message);
        Ok(())
    }

    /// Reports the names of a DROP that name nothing.
    fn report_unknown(&self, unknown: &[&(String, String)], if_exists: bool) -> Result<()> {
        let names: Vec<_> =
            unknown.iter().map(|(database, name)| format!("{database}.{name}")).collect();
        // Each is a note of its own, but one error lists them all.
        names.chunks(if if_exists { 1 } else { usize::MAX }).try_for_each(|names| {
            self.tolerate(
                SqlError::new(ErrorCode::BadTable, format!("Unknown table '{}'", names.join(","))),
                if_exists,
            )
        })
    }
}
