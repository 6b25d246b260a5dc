//! The tables of `information_schema`, computed whenever a query names one. The SHOW statements
//! take their rows from the same definitions.
//!
//! Planning cannot wait for the cluster, so such a query is planned twice. The first plan, over
//! empty tables, tells which tables it names. Their rows are then gathered for the second.

mod absent;
pub(super) mod columns;
pub(super) mod keys;
mod narrow;
mod privileges;
pub(super) mod server;
mod sizes;
mod statements;
pub(super) mod tables;

use std::sync::{Arc, LazyLock};

use copra_compute::{Collation, DataType, ErrorCode, Expr, Result, SqlError, Value};
use foldhash::HashMap;
use futures::future::BoxFuture;

use super::context::StatementContext;
use super::rowset::{Rowset, columns_of};
use super::{Session, processes};
use crate::catalog::{Column, INFORMATION_SCHEMA, Relation, Table};
use crate::parser::Statement;

/// MySQL has one catalog, and this is its name.
const CATALOG: &str = "def";
const NULL: Value = Value::Null;

pub(super) type Row = Vec<Value>;

/// In order of name.
const ALL: &[SystemTable] = &[
    absent::APPLICABLE_ROLES,
    server::CHARACTER_SETS,
    keys::CHECK_CONSTRAINTS,
    server::COLLATIONS,
    server::COLLATION_CHARACTER_SET_APPLICABILITY,
    columns::COLUMNS,
    absent::COLUMN_PRIVILEGES,
    absent::COLUMN_STATISTICS,
    super::space::COPRA_RUNS,
    statements::COPRA_SLOW_QUERIES,
    statements::COPRA_STATEMENTS,
    absent::ENABLED_ROLES,
    server::ENGINES,
    absent::EVENTS,
    absent::FILES,
    server::KEYWORDS,
    keys::KEY_COLUMN_USAGE,
    absent::PARAMETERS,
    tables::PARTITIONS,
    server::PLUGINS,
    processes::PROCESSLIST,
    keys::REFERENTIAL_CONSTRAINTS,
    absent::ROUTINES,
    tables::SCHEMATA,
    privileges::SCHEMA_PRIVILEGES,
    keys::STATISTICS,
    absent::ST_GEOMETRY_COLUMNS,
    tables::TABLES,
    keys::TABLE_CONSTRAINTS,
    privileges::TABLE_PRIVILEGES,
    absent::TRIGGERS,
    privileges::USER_PRIVILEGES,
    tables::VIEWS,
    absent::VIEW_ROUTINE_USAGE,
    tables::VIEW_TABLE_USAGE,
];

/// `information_schema` describes itself too.
static OWN_RELATIONS: LazyLock<Vec<Relation>> =
    LazyLock::new(|| ALL.iter().map(SystemTable::relation).collect());

pub(super) struct SystemTable {
    pub name: &'static str,
    /// As [`Rowset::new`] takes them.
    pub columns: &'static str,
    pub rows: Rows,
}

pub(super) enum Rows {
    Computed(fn(&Source) -> Vec<Row>),
    /// Those that have to be asked of the cluster.
    Fetched(for<'a> fn(&'a Source<'a>) -> BoxFuture<'a, Result<Vec<Row>>>),
}

/// What a table's rows are made from.
pub(super) struct Source<'a> {
    pub context: &'a StatementContext<'a>,
    /// The tables and views to describe, in order of name. They are those that the account may see,
    /// less any that the query rules out by `TABLE_SCHEMA`, `CONSTRAINT_SCHEMA` or `TABLE_NAME`.
    pub relations: Vec<&'a Relation>,
}

/// The rows gathered for one statement, by the name of their table.
pub(super) type Gathered = HashMap<&'static str, Vec<Row>>;

impl Source<'_> {
    /// The relations that store rows.
    pub fn tables(&self) -> impl Iterator<Item = &Arc<Table>> {
        let tables = self.relations.iter().filter_map(|relation| relation.as_table());
        tables.filter(|table| table.database != INFORMATION_SCHEMA)
    }
}

impl SystemTable {
    pub fn relation(&self) -> Relation {
        Relation::Table(Arc::new(table_of(INFORMATION_SCHEMA, self.name, columns_of(self.columns))))
    }

    pub async fn read(&self, source: &Source<'_>) -> Result<Rowset> {
        let rows = match self.rows {
            Rows::Computed(compute) => compute(source),
            Rows::Fetched(fetch) => fetch(source).await?,
        };
        Ok(Rowset::new(self.columns, rows))
    }
}

pub(super) fn find(name: &str) -> Result<&'static SystemTable> {
    ALL.iter().find(|table| table.name.eq_ignore_ascii_case(name)).ok_or_else(|| {
        let message = format!("Unknown table '{}' in {INFORMATION_SCHEMA}", name.to_uppercase());
        SqlError::new(ErrorCode::UnknownTable, message)
    })
}

/// The relations that the account may see and whose database and name are `wanted`, in order.
pub(super) fn visible<'a>(
    context: &StatementContext<'a>,
    wanted: impl Fn(&str, &str) -> bool,
) -> Vec<&'a Relation> {
    let rights = context.rights();
    let all = context.catalog.relations().chain(OWN_RELATIONS.iter());
    let mut relations: Vec<_> = all
        .filter(|relation| {
            let (database, name) = relation.full_name();
            wanted(database, name) && rights.sees_table(database, name)
        })
        .collect();
    relations.sort_by(|a, b| a.full_name().cmp(&b.full_name()));
    relations
}

impl Session {
    /// `named` has an entry for each time that the statement, or a view in it, names a table.
    pub(super) async fn gather(
        &mut self,
        named: &[&'static SystemTable],
        statement: Option<&Statement>,
        parameters: &[Expr],
    ) -> Result<Gathered> {
        let catalog = self.node.catalog().cached();
        let context = StatementContext { parameters: Some(parameters), ..self.context(&catalog) };
        let mut gathered = Gathered::default();
        for table in named {
            if gathered.contains_key(table.name) {
                continue;
            }
            // The mentions of a table share its rows, so one of several must not narrow them.
            let is_alone = named.iter().filter(|other| other.name == table.name).count() == 1;
            let filter = narrow::Filter::new(table, statement.filter(|_| is_alone), &context);
            let relations = visible(&context, |database, name| filter.admits(database, name));
            let source = Source { context: &context, relations };
            gathered.insert(table.name, table.read(&source).await?.rows);
        }
        Ok(gathered)
    }
}

/// A table that has only these columns, for code that describes or binds against tables.
pub(super) fn table_of(
    database: &str,
    name: &str,
    columns: impl IntoIterator<Item = (String, DataType)>,
) -> Table {
    let columns = (1..)
        .zip(columns)
        .map(|(id, (name, data_type))| Column::new(id, name, data_type))
        .collect();
    Table { columns, ..Table::blank(database.into(), name.into(), Collation::DEFAULT) }
}
