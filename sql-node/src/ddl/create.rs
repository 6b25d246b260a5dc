//! CREATE TABLE, from columns, from a query or from another table.

use copra_compute::{Collation, DataType, Decimal, ErrorCode, Result, TypeKind};

use super::claim::Claim;
use super::draft::Draft;
use super::foreign_key::Linking;
use super::names::{self, Generated, Named};
use super::private::{self, Ownership};
use super::syntax::CreateTable;
use super::{DdlContext, FullName, change, require_free, validation};
use crate::catalog::{Catalog, Column, ColumnDefault, ColumnId, IndexState, Table, same_name};
use crate::parser::ast::{ColumnName, Insert, InsertSource, TableName};
use crate::session::ResultColumn;
use crate::{parser, planner};

/// The table of a CREATE TABLE ... SELECT, which is private until it is filled and published.
/// Dropping this drops the table.
pub struct Unpublished {
    /// The statement that fills it.
    pub insert: Insert,
    table: Table,
    private: Table,
    _ownership: Ownership,
}

pub(super) async fn table(
    context: DdlContext<'_>,
    create: &CreateTable,
) -> Result<Option<Unpublished>> {
    let (database, name) = context.qualify(&create.name)?;
    let catalog = context.node.catalog().cached();
    let query = create.query.as_deref().map(parser::parse_query).transpose()?;
    let selected =
        query.as_ref().map(|query| planner::describe_query(query, context.session)).transpose()?;
    let selected = selected.unwrap_or_default();

    let collation = catalog.require_database(&database)?.collation;
    let mut blank = Table::blank(database.clone(), name.clone(), collation);
    if create.temporary {
        make_temporary(context, &mut blank)?;
    }
    if !is_free(context, &catalog, &blank, create.if_not_exists)? {
        return Ok(None);
    }
    let mut draft = Draft::of(&blank);
    draft.set_options(&create.options, context.session.eval())?;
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
    if !create.options.names_plain_engine() {
        draft.new_foreign_keys = create.elements.foreign_keys.clone();
    } else if !create.elements.foreign_keys.is_empty() {
        let message = "The foreign keys are ignored, as the chosen engine ignores them in MySQL";
        context.session.eval().note(ErrorCode::IllegalCreateOption, message);
    }
    let (mut table, added_keys) = draft.finish(context.isolated)?;
    identify(context, &mut table).await?;
    let Some(query) = query else {
        return store(context, table, None, create.if_not_exists).await.map(|()| None);
    };

    Linking { old: None, added_keys: &added_keys, checks: context.checks_keys() }
        .link(&catalog, &mut table)?;
    let ownership = Ownership::new(context.node);
    let private = Table {
        database: ownership.owner.database(&database),
        private_until_ms: Some(private::lease_end(context.node)),
        foreign_keys: Vec::new(),
        ..table.clone()
    };
    let mut edit = context.node.catalog().edit().await?;
    edit.put_table(private.clone())?;
    edit.commit().await?;
    let columns = selected.into_iter().map(|column| ColumnName { table: None, name: column.name });
    let insert = Insert {
        table: TableName { database: Some(private.database.clone()), name },
        columns: Some(columns.collect()),
        source: InsertSource::Query(Box::new(query)),
        replace: create.replace,
        ignore: create.ignore,
        row_alias: None,
        on_duplicate: Vec::new(),
    };
    Ok(Some(Unpublished { insert, table, private, _ownership: ownership }))
}

/// Gives a table that has been filled its name.
pub async fn publish(context: DdlContext<'_>, filled: Unpublished) -> Result<()> {
    let Unpublished { mut table, private, _ownership, .. } = filled;
    if table.is_private() {
        table.private_until_ms = Some(private::lease_end(context.node));
    } else {
        table.primary_key.complete_since = context.now().await?;
    }
    store(context, table, Some(&private), false).await
}

pub(super) async fn like(
    context: DdlContext<'_>,
    name: &TableName,
    temporary: bool,
    if_not_exists: bool,
    source: &TableName,
) -> Result<()> {
    let (source_database, source_name) = context.locate(source)?;
    let source = context.node.catalog().cached().require_table(&source_database, &source_name)?;
    let (database, name) = context.qualify(name)?;
    let mut table = Table {
        database,
        name,
        version: 1,
        retiring: false,
        copying_to: None,
        job: None,
        private_until_ms: None,
        foreign_keys: Vec::new(),
        auto_increment_start: 1,
        ..Table::clone(&source)
    };
    table.indexes.retain(|index| index.state == IndexState::Public);
    for index in table.indexes.iter_mut().chain([&mut table.primary_key]) {
        index.complete_since = 0;
    }
    let mut generated = Generated::after(&table.name, names::CHECK_INFIX, std::iter::empty());
    table.checks.iter_mut().for_each(|check| check.name = generated.next_name());
    if temporary {
        make_temporary(context, &mut table)?;
    }
    identify(context, &mut table).await?;
    store(context, table, None, if_not_exists).await
}

fn make_temporary(context: DdlContext, table: &mut Table) -> Result<()> {
    context.node.catalog().cached().require_database(&table.database)?;
    let owner =
        context.owner.expect("a session becomes an owner before it makes a temporary table");
    table.database = owner.database(&table.database);
    table.private_until_ms = Some(private::lease_end(context.node));
    Ok(())
}

async fn identify(context: DdlContext<'_>, table: &mut Table) -> Result<()> {
    table.id = context.node.ids().table_id().await?;
    table.created_ms = context.node.env().wall_ms();
    Ok(())
}

/// False if IF NOT EXISTS finds the name taken.
fn is_free(
    context: DdlContext,
    catalog: &Catalog,
    table: &Table,
    if_not_exists: bool,
) -> Result<bool> {
    let Err(error) = require_free(catalog, &table.database, &table.name) else { return Ok(true) };
    let tolerated = if_not_exists && error.code == ErrorCode::TableExists;
    context.tolerate(error, tolerated).map(|()| false)
}

/// `private` is the table that holds the new one's rows, if it has any.
async fn store(
    context: DdlContext<'_>,
    mut table: Table,
    private: Option<&Table>,
    if_not_exists: bool,
) -> Result<()> {
    let node = context.node;
    let added_keys: Vec<_> = table.foreign_keys.iter().map(|key| key.name.clone()).collect();
    let linking = Linking { old: None, added_keys: &added_keys, checks: context.checks_keys() };
    let mut names: Vec<FullName> = vec![(table.database.clone(), table.name.clone())];
    for key in &table.foreign_keys {
        names.push((key.parent_database.clone(), key.parent_table.clone()));
    }
    let (claim, catalog) = Claim::take(node, names, context.wait(), context.progress).await?;
    let outcome = async {
        linking.link(&catalog, &mut table)?;
        let parents = linking.new_parents(&catalog, &table);
        change::retire(node, &parents).await?;
        if private.is_some() {
            validation::run(context, &catalog, &table, Some(&table), linking).await?;
        }
        let mut edit = node.catalog().edit().await?;
        change::renew(&mut edit, &parents)?;
        if is_free(context, edit.catalog(), &table, if_not_exists)? {
            linking.link(edit.catalog(), &mut table)?;
            if let Some(private) = private {
                let key = edit.catalog().require_relation(&private.database, &private.name)?.key();
                edit.remove(key)?;
            }
            edit.put_table(table)?;
        }
        edit.commit().await
    };
    claim.release(outcome.await).await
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
                generated: None,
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
