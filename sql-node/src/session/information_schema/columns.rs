//! `COLUMNS`.

use copra_compute::{Collation, DataType, Result, TypeKind};

use super::{CATALOG, NULL, Row, Rows, Source, SystemTable, table_of};
use crate::accounts::Privileges;
use crate::catalog::{Column, Relation, Table, View, quote_name};
use crate::session::context::StatementContext;
use crate::session::rowset::row;
use crate::session::show::definition::{default_text, extra, key_role, text_collation, yes_or_no};
use crate::{parser, planner};

pub const COLUMNS: SystemTable = SystemTable {
    name: "COLUMNS",
    columns: "TABLE_CATALOG,=TABLE_SCHEMA,=TABLE_NAME,COLUMN_NAME,#ORDINAL_POSITION,COLUMN_DEFAULT,\
        IS_NULLABLE,DATA_TYPE,#CHARACTER_MAXIMUM_LENGTH,#CHARACTER_OCTET_LENGTH,#NUMERIC_PRECISION,\
        #NUMERIC_SCALE,#DATETIME_PRECISION,CHARACTER_SET_NAME,COLLATION_NAME,COLUMN_TYPE,\
        COLUMN_KEY,EXTRA,PRIVILEGES,COLUMN_COMMENT,GENERATION_EXPRESSION,#SRS_ID",
    rows: Rows::Computed(columns),
};

fn columns(source: &Source) -> Vec<Row> {
    // As in MySQL, a view whose tables are gone has no columns to list.
    let rows = |relation: &&Relation| of_relation(relation, source.context).unwrap_or_default();
    source.relations.iter().flat_map(rows).collect()
}

pub fn of_relation(relation: &Relation, context: &StatementContext) -> Result<Vec<Row>> {
    Ok(match relation {
        Relation::Table(table) => of_table(table, context),
        Relation::View(view) => {
            let inner = StatementContext { within_view: true, ..*context };
            of_table(&view_as_table(view, &inner)?, context)
        }
    })
}

/// Binds the view, which tells `context.lookups` of the tables beneath it.
pub fn view_as_table(view: &View, context: &StatementContext) -> Result<Table> {
    let (database, name) = (quote_name(&view.database), quote_name(&view.name));
    let query = parser::parse_query(&format!("SELECT * FROM {database}.{name}"))?;
    let columns = planner::describe_query(&query, context)?;
    let columns = columns.into_iter().map(|column| (column.name, column.data_type));
    Ok(table_of(&view.database, &view.name, columns))
}

fn of_table(table: &Table, context: &StatementContext) -> Vec<Row> {
    let of_columns =
        Privileges::SELECT | Privileges::INSERT | Privileges::UPDATE | Privileges::REFERENCES;
    let held = context.rights().on_table(&table.database, &table.name) & of_columns;
    let privileges = held.names().join(",").to_lowercase();
    let describe = |(position, column): (usize, &Column)| {
        let data_type = &column.data_type;
        let (length, scale) = (u64::from(data_type.length), u64::from(data_type.scale));
        let chars = data_type.has_collation().then_some(length);
        let char_bytes =
            if data_type.kind == TypeKind::Text { 1 } else { data_type.collation.max_char_bytes() };
        let precision = match data_type.kind {
            TypeKind::Float | TypeKind::Double | TypeKind::Bit => Some(length),
            TypeKind::MediumInt => Some(7),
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
            &*privileges,
            &*column.comment,
            column.generated.as_deref().unwrap_or_default(),
            NULL,
        ]
    };
    table.visible_columns().iter().enumerate().map(describe).collect()
}
