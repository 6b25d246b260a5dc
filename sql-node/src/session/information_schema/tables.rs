//! The tables that describe databases, tables and views as wholes.

use std::collections::BTreeSet;

use copra_compute::{Collation, DateTime, Result, TypeKind, Value};
use parking_lot::Mutex;

use super::columns::view_as_table;
use super::server::ENGINE;
use super::sizes::{self, Size};
use super::{CATALOG, NULL, Row, Rows, Source, SystemTable};
use crate::accounts::Privileges;
use crate::catalog::{CheckOption, INFORMATION_SCHEMA, Relation, Table, View, quote_name};
use crate::session::context::{Lookups, StatementContext};
use crate::session::rowset::row;
use crate::session::show::definition::yes_or_no;
use crate::{parser, planner};

pub const SCHEMATA: SystemTable = SystemTable {
    name: "SCHEMATA",
    columns: "CATALOG_NAME,=SCHEMA_NAME,DEFAULT_CHARACTER_SET_NAME,DEFAULT_COLLATION_NAME,SQL_PATH,\
        DEFAULT_ENCRYPTION",
    rows: Rows::Computed(schemata),
};

pub const TABLES: SystemTable = SystemTable {
    name: "TABLES",
    columns: "TABLE_CATALOG,=TABLE_SCHEMA,=TABLE_NAME,TABLE_TYPE,ENGINE,#VERSION,ROW_FORMAT,\
        #TABLE_ROWS,#AVG_ROW_LENGTH,#DATA_LENGTH,#MAX_DATA_LENGTH,#INDEX_LENGTH,#DATA_FREE,\
        #AUTO_INCREMENT,@CREATE_TIME,@UPDATE_TIME,@CHECK_TIME,TABLE_COLLATION,#CHECKSUM,\
        CREATE_OPTIONS,TABLE_COMMENT",
    rows: Rows::Fetched(|source| Box::pin(tables(source))),
};

/// A table that is not partitioned has one row. Dumps read it, so it leaves the sizes to `TABLES`.
pub const PARTITIONS: SystemTable = SystemTable {
    name: "PARTITIONS",
    columns: "TABLE_CATALOG,=TABLE_SCHEMA,=TABLE_NAME,PARTITION_NAME,SUBPARTITION_NAME,\
        #PARTITION_ORDINAL_POSITION,#SUBPARTITION_ORDINAL_POSITION,PARTITION_METHOD,\
        SUBPARTITION_METHOD,PARTITION_EXPRESSION,SUBPARTITION_EXPRESSION,PARTITION_DESCRIPTION,\
        #TABLE_ROWS,#AVG_ROW_LENGTH,#DATA_LENGTH,#MAX_DATA_LENGTH,#INDEX_LENGTH,#DATA_FREE,\
        @CREATE_TIME,@UPDATE_TIME,@CHECK_TIME,#CHECKSUM,PARTITION_COMMENT,NODEGROUP,TABLESPACE_NAME",
    rows: Rows::Computed(partitions),
};

pub const VIEWS: SystemTable = SystemTable {
    name: "VIEWS",
    columns: "TABLE_CATALOG,=TABLE_SCHEMA,=TABLE_NAME,VIEW_DEFINITION,CHECK_OPTION,IS_UPDATABLE,\
        DEFINER,SECURITY_TYPE,CHARACTER_SET_CLIENT,COLLATION_CONNECTION",
    rows: Rows::Computed(views),
};

pub const VIEW_TABLE_USAGE: SystemTable = SystemTable {
    name: "VIEW_TABLE_USAGE",
    columns: "VIEW_CATALOG,=VIEW_SCHEMA,=VIEW_NAME,TABLE_CATALOG,=TABLE_SCHEMA,=TABLE_NAME",
    rows: Rows::Computed(view_table_usage),
};

fn schemata(source: &Source) -> Vec<Row> {
    let (rights, stored) = (source.context.rights(), source.context.catalog.databases());
    let mut all: Vec<_> = stored.map(|database| (&*database.name, database.collation)).collect();
    all.push((INFORMATION_SCHEMA, Collation::DEFAULT));
    all.retain(|(name, _)| rights.sees_database(name));
    all.sort_by_key(|(name, _)| *name);
    let describe = |(name, collation): (&str, Collation)| {
        row![CATALOG, name, collation.charset(), collation.name(), NULL, "NO"]
    };
    all.into_iter().map(describe).collect()
}

/// The `TABLE_TYPE` column.
pub fn kind(relation: &Relation) -> &'static str {
    match relation {
        Relation::Table(table) if table.database == INFORMATION_SCHEMA => "SYSTEM VIEW",
        Relation::Table(_) => "BASE TABLE",
        Relation::View(_) => "VIEW",
    }
}

async fn tables(source: &Source<'_>) -> Result<Vec<Row>> {
    let context = source.context;
    let stored: Vec<_> = source.tables().cloned().collect();
    let sizes = sizes::measure(context, &stored).await;
    let describe = |relation: &&Relation| {
        let (database, name) = relation.full_name();
        let details = match relation {
            Relation::Table(table) => match sizes.get(&table.id) {
                Some(size) => table_details(table, size, context),
                None => [vec![NULL; 15], row!["", ""]].concat(),
            },
            Relation::View(_) => [vec![NULL; 16], row!["VIEW"]].concat(),
        };
        [row![CATALOG, database, name, kind(relation)], details].concat()
    };
    Ok(source.relations.iter().map(describe).collect())
}

fn table_details(table: &Table, size: &Size, context: &StatementContext) -> Row {
    let options = table.storage_options.iter();
    let options: Vec<_> =
        options.map(|(name, value)| format!("{}={value}", name.to_lowercase())).collect();
    row![
        ENGINE,
        10u64,
        "Dynamic",
        size.rows,
        size.row_bytes.map(|bytes| bytes.checked_div(size.rows).unwrap_or(0)),
        size.row_bytes,
        0u64,
        size.index_bytes,
        0u64,
        size.next_auto_increment,
        created(table, context),
        NULL,
        NULL,
        table.collation.name(),
        NULL,
        options.join(" "),
        &*table.comment,
    ]
}

fn created(table: &Table, context: &StatementContext) -> Value {
    let utc = DateTime::from_unix_micros((table.created_ms / 1000) as i64 * 1_000_000);
    utc.map(|utc| context.eval.time_zone.to_local(utc).pack(TypeKind::DateTime)).into()
}

fn partitions(source: &Source) -> Vec<Row> {
    let rows = source.tables().map(|table| {
        let known = source.context.catalog.statistics(table.id);
        [
            row![CATALOG, &*table.database, &*table.name],
            vec![NULL; 9],
            row![known.map_or(0, |statistics| statistics.rows)],
            vec![NULL; 5],
            row![created(table, source.context), NULL, NULL, NULL, "", "", NULL],
        ]
        .concat()
    });
    rows.collect()
}

fn shows_definition(view: &View, context: &StatementContext) -> bool {
    let held = context.rights().on_table(&view.database, &view.name);
    held.contains(Privileges::SELECT | Privileges::SHOW_VIEW)
}

fn views(source: &Source) -> Vec<Row> {
    let describe = |relation: &&Relation| {
        let Relation::View(view) = relation else { return None };
        Some(row![
            CATALOG,
            &*view.database,
            &*view.name,
            if shows_definition(view, source.context) { &*view.query } else { "" },
            view.check_option.map_or("NONE", CheckOption::name),
            yes_or_no(is_updatable(view, source.context)),
            format!("{}@{}", view.definer.user, view.definer.host),
            if view.invoker_rights { "INVOKER" } else { "DEFINER" },
            Collation::DEFAULT.charset(),
            Collation::DEFAULT.name(),
        ])
    };
    source.relations.iter().filter_map(describe).collect()
}

/// Whether the account could update one of its columns.
fn is_updatable(view: &View, context: &StatementContext) -> bool {
    let name = format!("{}.{}", quote_name(&view.database), quote_name(&view.name));
    view.columns.iter().map(|column| quote_name(column)).any(|column| {
        let update = format!("UPDATE {name} SET {column} = {column}");
        let parsed = parser::parse(update.as_bytes(), parser::Options::default()).ok().flatten();
        parsed.is_some_and(|parsed| planner::describe(&parsed.statement, context).is_ok())
    })
}

/// The databases and names of the tables that a view reads, through other views too.
pub fn tables_beneath(
    view: &View,
    context: &StatementContext,
) -> Result<BTreeSet<(String, String)>> {
    let lookups = Mutex::<Lookups>::default();
    view_as_table(view, &StatementContext { lookups: Some(&lookups), ..*context })?;
    let tables = lookups.into_inner().tables;
    Ok(tables.iter().map(|table| (table.database.clone(), table.name.clone())).collect())
}

fn view_table_usage(source: &Source) -> Vec<Row> {
    let (context, mut rows) = (source.context, Vec::new());
    // Here `TABLE_NAME` is not the view's, so `source.relations` may lack the view.
    for relation in super::visible(context, |_, _| true) {
        if let Relation::View(view) = relation
            && shows_definition(view, context)
        {
            for (database, name) in tables_beneath(view, context).unwrap_or_default() {
                if context.rights().sees_table(&database, &name) {
                    rows.push(row![CATALOG, &*view.database, &*view.name, CATALOG, database, name]);
                }
            }
        }
    }
    rows
}
