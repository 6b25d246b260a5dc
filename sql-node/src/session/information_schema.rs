//! The tables of `information_schema`, computed from the catalog whenever a query names one.
//! The SHOW statements take their rows from the same functions.

use copra_compute::{Collation, DataType, ErrorCode, Result, SqlError, TypeKind, Value};

use super::context::StatementContext;
use super::rowset::{Rowset, row};
use super::show::definition::{
    default_text, extra, key_role, quote_name, text_collation, yes_or_no,
};
use crate::catalog::{Column, INFORMATION_SCHEMA, Index, IndexId, Relation, Table, View};
use crate::parser;
use crate::planner;

/// MySQL has one catalog, and this is its name.
const CATALOG: &str = "def";
const NULL: Value = Value::Null;

type Builder = fn(&StatementContext, &[&Relation]) -> Rowset;

/// In order of name. Those of features that Copra lacks are empty, because tools query them.
const TABLES: [(&str, Builder); 17] = [
    ("CHARACTER_SETS", |_, _| character_sets()),
    ("CHECK_CONSTRAINTS", |_, relations| check_constraints(relations)),
    ("COLLATIONS", |_, _| collations()),
    ("COLUMNS", columns),
    ("COLUMN_STATISTICS", |_, _| Rowset::new("=SCHEMA_NAME,=TABLE_NAME,COLUMN_NAME,HISTOGRAM", [])),
    ("ENGINES", |_, _| engines()),
    ("FILES", |_, _| Rowset::new(FILES, [])),
    ("KEY_COLUMN_USAGE", |_, relations| key_column_usage(relations)),
    ("PARTITIONS", |_, _| {
        Rowset::new("=TABLE_SCHEMA,=TABLE_NAME,PARTITION_NAME,TABLESPACE_NAME", [])
    }),
    ("REFERENTIAL_CONSTRAINTS", |_, _| Rowset::new(REFERENTIAL_CONSTRAINTS, [])),
    ("ROUTINES", |_, _| {
        Rowset::new("SPECIFIC_NAME,=ROUTINE_SCHEMA,ROUTINE_NAME,ROUTINE_TYPE,ROUTINE_COMMENT", [])
    }),
    ("SCHEMATA", |context, _| schemata(context)),
    ("STATISTICS", statistics),
    ("TABLES", tables),
    ("TABLE_CONSTRAINTS", |_, relations| table_constraints(relations)),
    ("TRIGGERS", |_, _| {
        Rowset::new("=TRIGGER_SCHEMA,TRIGGER_NAME,=EVENT_OBJECT_SCHEMA,=EVENT_OBJECT_TABLE", [])
    }),
    ("VIEWS", |_, relations| views(relations)),
];

const FILES: &str = "FILE_NAME,FILE_TYPE,TABLESPACE_NAME,LOGFILE_GROUP_NAME,ENGINE,#TOTAL_EXTENTS,#EXTENT_SIZE,\
    #INITIAL_SIZE,EXTRA";
const REFERENTIAL_CONSTRAINTS: &str = "CONSTRAINT_CATALOG,=CONSTRAINT_SCHEMA,CONSTRAINT_NAME,UNIQUE_CONSTRAINT_CATALOG,\
    =UNIQUE_CONSTRAINT_SCHEMA,UNIQUE_CONSTRAINT_NAME,MATCH_OPTION,UPDATE_RULE,DELETE_RULE,=TABLE_NAME,\
    =REFERENCED_TABLE_NAME";

pub(super) fn table_names() -> impl Iterator<Item = &'static str> {
    TABLES.iter().map(|(name, _)| *name)
}

pub(super) fn table(name: &str, context: &StatementContext) -> Result<Rowset> {
    let Some((_, build)) = TABLES.iter().find(|(known, _)| known.eq_ignore_ascii_case(name)) else {
        let message = format!("Unknown table '{}' in {INFORMATION_SCHEMA}", name.to_uppercase());
        return Err(SqlError::new(ErrorCode::UnknownTable, message));
    };
    let mut relations: Vec<_> = context.catalog.relations().collect();
    relations.sort_by(|a, b| a.full_name().cmp(&b.full_name()));
    Ok(build(context, &relations))
}

fn base_tables<'a>(relations: &'a [&'a Relation]) -> impl Iterator<Item = &'a Table> {
    relations.iter().filter_map(|relation| relation.as_table().map(|table| &**table))
}

pub(super) fn schemata(context: &StatementContext) -> Rowset {
    let mut all: Vec<_> =
        context.catalog.databases().map(|database| (&*database.name, database.collation)).collect();
    all.push((INFORMATION_SCHEMA, Collation::DEFAULT));
    all.sort_by_key(|(name, _)| *name);
    Rowset::new(
        "CATALOG_NAME,=SCHEMA_NAME,DEFAULT_CHARACTER_SET_NAME,DEFAULT_COLLATION_NAME,SQL_PATH,DEFAULT_ENCRYPTION",
        all.iter().map(|&(name, collation)| {
            row![CATALOG, name, collation.charset(), collation.name(), NULL, "NO"]
        }),
    )
}

pub(super) fn tables(context: &StatementContext, relations: &[&Relation]) -> Rowset {
    let describe = |relation: &&Relation| {
        let (database, name) = relation.full_name();
        let mut cells = row![CATALOG, database, name];
        match relation.as_table() {
            Some(table) => {
                let rows =
                    context.catalog.statistics(table.id).map_or(0, |statistics| statistics.rows);
                let next_id = table
                    .auto_increment_column()
                    .map(|_| context.node.ids().last_known_next(table));
                // Clients compare the engine's name to learn whether a table has transactions.
                cells.extend(row![
                    "BASE TABLE",
                    "InnoDB",
                    10u64,
                    "Dynamic",
                    rows,
                    NULL,
                    NULL,
                    NULL,
                    NULL,
                    NULL,
                    next_id
                ]);
                cells.extend(row![
                    NULL,
                    NULL,
                    NULL,
                    table.collation.name(),
                    NULL,
                    "",
                    &*table.comment
                ]);
            }
            None => {
                cells.extend(row!["VIEW"].into_iter().chain(vec![NULL; 16]).chain(row!["VIEW"]))
            }
        }
        cells
    };
    Rowset::new(
        "TABLE_CATALOG,=TABLE_SCHEMA,=TABLE_NAME,TABLE_TYPE,ENGINE,#VERSION,ROW_FORMAT,#TABLE_ROWS,#AVG_ROW_LENGTH,\
         #DATA_LENGTH,#MAX_DATA_LENGTH,#INDEX_LENGTH,#DATA_FREE,#AUTO_INCREMENT,CREATE_TIME,UPDATE_TIME,CHECK_TIME,\
         TABLE_COLLATION,#CHECKSUM,CREATE_OPTIONS,TABLE_COMMENT",
        relations.iter().map(describe),
    )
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

pub(super) fn view_as_table(view: &View, context: &StatementContext) -> Result<Table> {
    let query = parser::parse_query(&format!(
        "SELECT * FROM {}.{}",
        quote_name(&view.database),
        quote_name(&view.name)
    ))?;
    let columns = planner::describe_query(&query, context)?;
    Ok(table_of(
        &view.database,
        &view.name,
        columns.into_iter().map(|column| (column.name, column.data_type)),
    ))
}

pub(super) fn columns(context: &StatementContext, relations: &[&Relation]) -> Rowset {
    // Describing a view over COLUMNS would describe every view again, without end.
    let describes_views = !context.within_view;
    let inner = StatementContext { within_view: true, ..*context };
    let mut rows = Vec::new();
    for relation in relations {
        match relation {
            Relation::Table(table) => rows.extend(column_rows(table, context)),
            // As in MySQL, a view whose tables are gone has no columns to list.
            Relation::View(view) if describes_views => {
                rows.extend(
                    view_as_table(view, &inner)
                        .iter()
                        .flat_map(|table| column_rows(table, context)),
                );
            }
            Relation::View(_) => {}
        }
    }
    Rowset::new(COLUMNS, rows)
}

pub(super) const COLUMNS: &str = "TABLE_CATALOG,=TABLE_SCHEMA,=TABLE_NAME,COLUMN_NAME,#ORDINAL_POSITION,COLUMN_DEFAULT,\
    IS_NULLABLE,DATA_TYPE,#CHARACTER_MAXIMUM_LENGTH,#CHARACTER_OCTET_LENGTH,#NUMERIC_PRECISION,#NUMERIC_SCALE,\
    #DATETIME_PRECISION,CHARACTER_SET_NAME,COLLATION_NAME,COLUMN_TYPE,COLUMN_KEY,EXTRA,PRIVILEGES,COLUMN_COMMENT,\
    GENERATION_EXPRESSION,#SRS_ID";

pub(super) fn column_rows(table: &Table, context: &StatementContext) -> Vec<Vec<Value>> {
    let describe = |(position, column): (usize, &Column)| {
        let data_type = &column.data_type;
        let (length, scale) = (u64::from(data_type.length), u64::from(data_type.scale));
        let chars = data_type.has_collation().then_some(length);
        let char_bytes =
            if data_type.kind == TypeKind::Text { 1 } else { data_type.collation.max_char_bytes() };
        let precision = match data_type.kind {
            TypeKind::Float | TypeKind::Double | TypeKind::Bit => Some(length),
            _ => data_type.is_numeric().then(|| data_type.precision().into()),
        };
        let collation = text_collation(column);
        row![
            CATALOG,
            &*table.database,
            &*table.name,
            &*column.name,
            position as u64 + 1,
            default_text(column, &context.eval.time_zone),
            yes_or_no(data_type.nullable),
            data_type.name(),
            chars,
            chars.map(|chars| chars * u64::from(char_bytes)),
            precision,
            (data_type.is_numeric() && data_type.scale != DataType::FLOATING_SCALE)
                .then_some(scale),
            (data_type.is_temporal() && data_type.kind != TypeKind::Date).then_some(scale),
            collation.map(Collation::charset),
            collation.map(Collation::name),
            data_type.to_string(),
            key_role(table.key_role(position)),
            extra(column),
            "select,insert,update,references",
            &*column.comment,
            "",
            NULL,
        ]
    };
    table.visible_columns().iter().enumerate().map(describe).collect()
}

pub(super) fn statistics(context: &StatementContext, relations: &[&Relation]) -> Rowset {
    let mut rows = Vec::new();
    for table in base_tables(relations) {
        let known = context.catalog.statistics(table.id).unwrap_or_default();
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
                    "YES",
                    NULL,
                ]);
            }
        }
    }
    Rowset::new(
        "TABLE_CATALOG,=TABLE_SCHEMA,=TABLE_NAME,#NON_UNIQUE,=INDEX_SCHEMA,INDEX_NAME,#SEQ_IN_INDEX,COLUMN_NAME,\
         COLLATION,#CARDINALITY,#SUB_PART,PACKED,NULLABLE,INDEX_TYPE,COMMENT,INDEX_COMMENT,IS_VISIBLE,EXPRESSION",
        rows,
    )
}

fn unique_keys(table: &Table) -> impl Iterator<Item = &Index> {
    table.declared_keys().filter(|index| index.unique)
}

fn key_column_usage(relations: &[&Relation]) -> Rowset {
    let mut rows = Vec::new();
    for table in base_tables(relations) {
        let (database, name) = (&*table.database, &*table.name);
        for index in unique_keys(table) {
            rows.extend((1u64..).zip(&index.parts).map(|(position, part)| {
                let column = &*table.columns[part.column].name;
                row![
                    CATALOG,
                    database,
                    &*index.name,
                    CATALOG,
                    database,
                    name,
                    column,
                    position,
                    NULL,
                    NULL,
                    NULL,
                    NULL
                ]
            }));
        }
    }
    Rowset::new(
        "CONSTRAINT_CATALOG,=CONSTRAINT_SCHEMA,CONSTRAINT_NAME,TABLE_CATALOG,=TABLE_SCHEMA,=TABLE_NAME,COLUMN_NAME,\
         #ORDINAL_POSITION,#POSITION_IN_UNIQUE_CONSTRAINT,=REFERENCED_TABLE_SCHEMA,=REFERENCED_TABLE_NAME,\
         REFERENCED_COLUMN_NAME",
        rows,
    )
}

fn table_constraints(relations: &[&Relation]) -> Rowset {
    let mut rows = Vec::new();
    for table in base_tables(relations) {
        let kind =
            |index: &Index| if index.id == IndexId::PRIMARY { "PRIMARY KEY" } else { "UNIQUE" };
        let keys = unique_keys(table).map(|index| (&*index.name, kind(index), true));
        let checks = table.checks.iter().map(|check| (&*check.name, "CHECK", check.enforced));
        rows.extend(keys.chain(checks).map(|(name, kind, enforced)| {
            row![
                CATALOG,
                &*table.database,
                name,
                &*table.database,
                &*table.name,
                kind,
                yes_or_no(enforced)
            ]
        }));
    }
    Rowset::new(
        "CONSTRAINT_CATALOG,=CONSTRAINT_SCHEMA,CONSTRAINT_NAME,=TABLE_SCHEMA,=TABLE_NAME,CONSTRAINT_TYPE,ENFORCED",
        rows,
    )
}

fn check_constraints(relations: &[&Relation]) -> Rowset {
    let rows = base_tables(relations).flat_map(|table| {
        table
            .checks
            .iter()
            .map(|check| row![CATALOG, &*table.database, &*check.name, &*check.condition])
    });
    Rowset::new("CONSTRAINT_CATALOG,=CONSTRAINT_SCHEMA,CONSTRAINT_NAME,CHECK_CLAUSE", rows)
}

fn views(relations: &[&Relation]) -> Rowset {
    let (charset, collation) = (Collation::DEFAULT.charset(), Collation::DEFAULT.name());
    let rows = relations.iter().filter_map(|relation| {
        let Relation::View(view) = relation else { return None };
        let (database, name, query) = (&*view.database, &*view.name, &*view.query);
        Some(row![
            CATALOG,
            database,
            name,
            query,
            "NONE",
            "NO",
            "root@localhost",
            "DEFINER",
            charset,
            collation
        ])
    });
    Rowset::new(
        "TABLE_CATALOG,=TABLE_SCHEMA,=TABLE_NAME,VIEW_DEFINITION,CHECK_OPTION,IS_UPDATABLE,DEFINER,SECURITY_TYPE,\
         CHARACTER_SET_CLIENT,COLLATION_CONNECTION",
        rows,
    )
}

pub(super) fn collations() -> Rowset {
    let describe = |collation: &Collation| {
        let default = if collation.is_default() { "Yes" } else { "" };
        let padding = if collation.pads_spaces() { "PAD SPACE" } else { "NO PAD" };
        row![
            collation.name(),
            collation.charset(),
            u64::from(collation.id()),
            default,
            "Yes",
            0u64,
            padding
        ]
    };
    Rowset::new(
        "COLLATION_NAME,CHARACTER_SET_NAME,#ID,IS_DEFAULT,IS_COMPILED,#SORTLEN,PAD_ATTRIBUTE",
        Collation::ALL.iter().map(describe),
    )
}

pub(super) fn character_sets() -> Rowset {
    let rows = Collation::ALL.iter().filter(|collation| collation.is_default()).map(|collation| {
        row![
            collation.charset(),
            collation.name(),
            collation.charset(),
            u64::from(collation.max_char_bytes())
        ]
    });
    Rowset::new("CHARACTER_SET_NAME,DEFAULT_COLLATE_NAME,DESCRIPTION,#MAXLEN", rows)
}

pub(super) fn engines() -> Rowset {
    let only = row![
        "InnoDB",
        "DEFAULT",
        "Copra's replicated storage, under the name that clients expect",
        "YES",
        "NO",
        "YES"
    ];
    Rowset::new("ENGINE,SUPPORT,COMMENT,TRANSACTIONS,XA,SAVEPOINTS", [only])
}
