//! CREATE TABLE, from columns, from a query or from another table.

use copra_compute::{Collation, DataType, Decimal, ErrorCode, Result, TypeKind};

use super::draft::Draft;
use super::names::{self, Named};
use super::syntax::CreateTable;
use super::{DdlContext, check, require_free};
use crate::catalog::{Catalog, Column, ColumnDefault, ColumnId, IndexState, Table, same_name};
use crate::parser::ast::{ColumnName, Insert, InsertSource, TableName};
use crate::session::ResultColumn;
use crate::{parser, planner};

/// Returns the INSERT that fills the table, if it was made from a query.
pub(super) async fn table(context: DdlContext<'_>, create: &CreateTable) -> Result<Option<Insert>> {
    let (database, name) = context.qualify(&create.name)?;
    let catalog = context.node.catalog().cached();
    let query = create.query.as_deref().map(parser::parse_query).transpose()?;
    let selected =
        query.as_ref().map(|query| planner::describe_query(query, context.session)).transpose()?;
    let selected = selected.unwrap_or_default();

    let collation = catalog.require_database(&database)?.collation;
    let mut draft = Draft::of(&Table::blank(database.clone(), name.clone(), collation));
    draft.set_options(&create.options)?;
    // The columns that only the definition names come first, and then the query's.
    let declared = &create.elements.columns;
    for spec in declared {
        let id = draft.new_column_id();
        let column = draft.define_column(spec, id, context.isolated)?;
        draft.insert_column(draft.table.columns.len(), column)?;
    }
    let mut unselected = declared.len();
    for result in &selected {
        let column = match draft.table.columns[..unselected]
            .iter()
            .position(|c| same_name(&c.name, &result.name))
        {
            Some(position) => {
                unselected -= 1;
                draft.table.columns.remove(position)
            }
            None => column_of(result, draft.new_column_id(), &catalog)?,
        };
        draft.insert_column(draft.table.columns.len(), column)?;
    }
    create.elements.keys.iter().try_for_each(|key| draft.add_key(key))?;
    draft.new_checks = create.elements.checks.clone();
    let table = draft.finish(context.isolated)?;

    let created = store(context, table, create.if_not_exists).await?;
    Ok(query.filter(|_| created).map(|query| Insert {
        table: TableName { database: Some(database), name },
        columns: Some(
            selected
                .into_iter()
                .map(|column| ColumnName { table: None, name: column.name })
                .collect(),
        ),
        source: InsertSource::Query(Box::new(query)),
        replace: false,
        ignore: false,
        row_alias: None,
        on_duplicate: Vec::new(),
    }))
}

pub(super) async fn like(
    context: DdlContext<'_>,
    name: &TableName,
    if_not_exists: bool,
    source: &TableName,
) -> Result<()> {
    let (source_database, source_name) = context.qualify(source)?;
    let source = context.node.catalog().cached().require_table(&source_database, &source_name)?;
    let mut table = Table {
        version: 1,
        retiring: false,
        copying_to: None,
        auto_increment_start: 1,
        ..Table::clone(&source)
    };
    table.indexes.retain(|index| index.state == IndexState::Public);
    table
        .indexes
        .iter_mut()
        .chain([&mut table.primary_key])
        .for_each(|index| index.complete_since = 0);
    let (database, name) = context.qualify(name)?;
    check::rename_table(&mut table, database, name);
    store(context, table, if_not_exists).await.map(drop)
}

/// Gives the table an id and stores it. False if IF NOT EXISTS found the name taken.
async fn store(context: DdlContext<'_>, table: Table, if_not_exists: bool) -> Result<bool> {
    let mut edit = context.node.catalog().edit().await?;
    if let Err(error) = require_free(edit.catalog(), &table.database, &table.name) {
        let tolerated = if_not_exists && error.code == ErrorCode::TableExists;
        return context.tolerate(error, tolerated).map(|()| false);
    }
    let (id, created_ms) = (context.node.ids().table_id().await?, context.node.env().wall_ms());
    edit.put_table(Table { id, created_ms, ..table })?;
    edit.commit().await.map(|()| true)
}

/// The column that holds a result column's values.
fn column_of(result: &ResultColumn, id: ColumnId, catalog: &Catalog) -> Result<Column> {
    names::validate(Named::Column, &result.name)?;
    let mut column = Column::new(id, result.name.clone(), storable(&result.data_type));
    let table = catalog.table(&result.database, &result.original_table);
    let source = table
        .as_ref()
        .and_then(|table| Some(&table.columns[table.column_position(&result.original_name)?]));
    match source.filter(|source| {
        !source.auto_increment && source.data_type.nullable == column.data_type.nullable
    }) {
        Some(source) => {
            column = Column {
                id,
                name: column.name,
                original_default: column.original_default,
                ..source.clone()
            };
        }
        None if !column.data_type.nullable
            && (column.data_type.is_numeric() || column.data_type.kind == TypeKind::VarChar) =>
        {
            column.default = ColumnDefault::Value(column.data_type.zero_value());
        }
        None => {}
    }
    Ok(column)
}

/// MySQL stores a computed string that may be longer than this as TEXT.
const MAX_COMPUTED_VARCHAR: u32 = 512;

/// The type that could be declared for the values of an expression.
fn storable(computed: &DataType) -> DataType {
    let plain = DataType::new(computed.kind);
    let (length, collation) = (computed.length, computed.collation);
    let declared = match computed.kind {
        TypeKind::Null => DataType::varchar(0).with_collation(Collation::Binary),
        TypeKind::TinyInt if length == 1 => computed.clone(),
        TypeKind::BigInt if length < 10 => {
            DataType::new(TypeKind::Int).with_unsigned(computed.unsigned)
        }
        _ if computed.is_integer() || computed.is_float() => plain.with_unsigned(computed.unsigned),
        TypeKind::Decimal => DataType::decimal(
            length.min(Decimal::MAX_PRECISION),
            computed.scale.min(Decimal::MAX_SCALE),
        ),
        TypeKind::Char | TypeKind::VarChar if length <= MAX_COMPUTED_VARCHAR => {
            DataType::varchar(length).with_collation(collation)
        }
        TypeKind::Char | TypeKind::VarChar => {
            DataType::text(length.saturating_mul(collation.max_char_bytes()))
                .with_collation(collation)
        }
        TypeKind::Text => DataType::text(length).with_collation(collation),
        _ => computed.clone().with_coercibility(plain.coercibility),
    };
    declared.with_nullable(computed.nullable)
}
