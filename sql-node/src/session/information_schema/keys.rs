//! The tables that describe indexes and constraints.

use super::{CATALOG, NULL, Row, Rows, Source, SystemTable};
use crate::catalog::{Index, Table};
use crate::session::rowset::row;
use crate::session::show::definition::yes_or_no;

pub const STATISTICS: SystemTable = SystemTable {
    name: "STATISTICS",
    columns: "TABLE_CATALOG,=TABLE_SCHEMA,=TABLE_NAME,#NON_UNIQUE,=INDEX_SCHEMA,INDEX_NAME,\
        #SEQ_IN_INDEX,COLUMN_NAME,COLLATION,#CARDINALITY,#SUB_PART,PACKED,NULLABLE,INDEX_TYPE,\
        COMMENT,INDEX_COMMENT,IS_VISIBLE,EXPRESSION",
    rows: Rows::Computed(statistics),
};

pub const KEY_COLUMN_USAGE: SystemTable = SystemTable {
    name: "KEY_COLUMN_USAGE",
    columns: "CONSTRAINT_CATALOG,=CONSTRAINT_SCHEMA,CONSTRAINT_NAME,TABLE_CATALOG,=TABLE_SCHEMA,\
        =TABLE_NAME,COLUMN_NAME,#ORDINAL_POSITION,#POSITION_IN_UNIQUE_CONSTRAINT,\
        =REFERENCED_TABLE_SCHEMA,=REFERENCED_TABLE_NAME,REFERENCED_COLUMN_NAME",
    rows: Rows::Computed(key_column_usage),
};

pub const TABLE_CONSTRAINTS: SystemTable = SystemTable {
    name: "TABLE_CONSTRAINTS",
    columns: "CONSTRAINT_CATALOG,=CONSTRAINT_SCHEMA,CONSTRAINT_NAME,=TABLE_SCHEMA,=TABLE_NAME,\
        CONSTRAINT_TYPE,ENFORCED",
    rows: Rows::Computed(table_constraints),
};

pub const REFERENTIAL_CONSTRAINTS: SystemTable = SystemTable {
    name: "REFERENTIAL_CONSTRAINTS",
    columns: "CONSTRAINT_CATALOG,=CONSTRAINT_SCHEMA,CONSTRAINT_NAME,UNIQUE_CONSTRAINT_CATALOG,\
        =UNIQUE_CONSTRAINT_SCHEMA,UNIQUE_CONSTRAINT_NAME,MATCH_OPTION,UPDATE_RULE,DELETE_RULE,\
        =TABLE_NAME,=REFERENCED_TABLE_NAME",
    rows: Rows::Computed(referential_constraints),
};

pub const CHECK_CONSTRAINTS: SystemTable = SystemTable {
    name: "CHECK_CONSTRAINTS",
    columns: "CONSTRAINT_CATALOG,=CONSTRAINT_SCHEMA,CONSTRAINT_NAME,CHECK_CLAUSE",
    rows: Rows::Computed(check_constraints),
};

fn statistics(source: &Source) -> Vec<Row> {
    let mut rows = Vec::new();
    for table in source.tables() {
        let known = source.context.catalog.statistics(table.id).unwrap_or_default();
        for index in table.declared_keys() {
            let mut cardinality = 1u64;
            for (sequence, part) in (1u64..).zip(&index.parts) {
                let column = &table.columns[part.column];
                let distinct = known.column(column.id).map_or(0, |column| column.distinct);
                cardinality = cardinality.saturating_mul(distinct).min(known.rows);
                rows.push(row![
                    CATALOG,
                    &*table.database,
                    &*table.name,
                    u64::from(!index.unique),
                    &*table.database,
                    &*index.name,
                    sequence,
                    &*column.name,
                    if part.descending { "D" } else { "A" },
                    cardinality,
                    part.prefix.map(u64::from),
                    NULL,
                    if column.data_type.nullable { "YES" } else { "" },
                    "BTREE",
                    "",
                    &*index.comment,
                    yes_or_no(!index.invisible),
                    NULL,
                ]);
            }
        }
    }
    rows
}

fn unique_keys(table: &Table) -> impl Iterator<Item = &Index> {
    table.declared_keys().filter(|index| index.unique)
}

fn key_column_usage(source: &Source) -> Vec<Row> {
    let mut rows = Vec::new();
    for table in source.tables() {
        let (database, name) = (&*table.database, &*table.name);
        let mut add = |key: &str, column: usize, position: u64, referenced: Row| {
            let column = &*table.columns[column].name;
            let own = row![CATALOG, database, key, CATALOG, database, name, column, position];
            rows.push([own, referenced].concat());
        };
        for index in unique_keys(table) {
            for (position, part) in (1..).zip(&index.parts) {
                add(&index.name, part.column, position, vec![NULL; 4]);
            }
        }
        for key in &table.foreign_keys {
            let (parent_database, parent) = key.parent();
            let pairs = key.columns.iter().zip(&key.parent_columns);
            for (position, (&column, referenced)) in (1u64..).zip(pairs) {
                let referenced = row![position, parent_database, parent, &**referenced];
                add(&key.name, column, position, referenced);
            }
        }
    }
    rows
}

fn table_constraints(source: &Source) -> Vec<Row> {
    let mut rows = Vec::new();
    for table in source.tables() {
        let kind = |index: &Index| if index.is_primary() { "PRIMARY KEY" } else { "UNIQUE" };
        let keys = unique_keys(table).map(|index| (&*index.name, kind(index), true));
        let foreign = table.foreign_keys.iter().map(|key| (&*key.name, "FOREIGN KEY", true));
        let checks = table.checks.iter().map(|check| (&*check.name, "CHECK", check.enforced));
        let database = &*table.database;
        rows.extend(keys.chain(foreign).chain(checks).map(|(name, kind, enforced)| {
            row![CATALOG, database, name, database, &*table.name, kind, yes_or_no(enforced)]
        }));
    }
    rows
}

fn referential_constraints(source: &Source) -> Vec<Row> {
    let catalog = source.context.catalog;
    let references = source.tables().flat_map(|table| catalog.references_from(table));
    let rows = references.map(|reference| {
        let key = reference.key();
        row![
            CATALOG,
            &*reference.child.database,
            &*key.name,
            CATALOG,
            &*key.parent_database,
            reference.parent.as_ref().map(|parent| &*parent.index().name),
            "NONE",
            key.on_update.name(),
            key.on_delete.name(),
            &*reference.child.name,
            &*key.parent_table,
        ]
    });
    rows.collect()
}

fn check_constraints(source: &Source) -> Vec<Row> {
    let rows = source.tables().flat_map(|table| {
        let checks = table.checks.iter();
        checks.map(|check| row![CATALOG, &*table.database, &*check.name, &*check.condition])
    });
    rows.collect()
}
