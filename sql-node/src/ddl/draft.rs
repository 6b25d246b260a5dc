//! A table's definition while a statement is shaping it.
//!
//! CREATE TABLE starts from an empty draft and ALTER TABLE from the present definition. Keys name
//! their columns, so they can be added in any order. [`Draft::finish`] checks the whole result,
//! which is why both statements refuse the same things.

use copra_compute::{DataType, ErrorCode, Result, SqlError, TypeKind, Value};
use foldhash::HashSet;

use super::names::{self, Named};
use super::syntax::{CheckSpec, ColumnSpec, ForeignKeySpec, KeyKind, KeyPartSpec, KeySpec};
use super::{check, column, foreign_key, generated, key};
use crate::catalog::{
    Column, ColumnDefault, ColumnId, Index, IndexId, KeyPart, PRIMARY_KEY_NAME, Table, same_name,
};
use crate::planner::Context;

/// InnoDB's limits, so that a table made here can be moved there.
const MAX_COLUMNS: usize = 1017;
const MAX_KEYS: usize = 64;
const MAX_ROW_BYTES: u64 = 65535;

const ROW_ID_NAME: &str = "_rowid";

pub(super) struct Draft {
    /// Holds the visible columns. Its keys are made by `finish`.
    pub table: Table,
    pub keys: Vec<DraftKey>,
    pub new_checks: Vec<CheckSpec>,
    pub new_foreign_keys: Vec<ForeignKeySpec>,
    /// The statement's `ORDER BY (...)`.
    pub sort_key: Option<Vec<KeyPartSpec>>,
    row_id: Option<Column>,
    /// Columns that this statement declared with NULL, which rules them out of a primary key.
    declared_null: Vec<(ColumnId, SqlError)>,
}

pub(super) struct DraftKey {
    pub spec: KeySpec,
    /// The index that holds the key's entries, if it is already built.
    pub built: Option<Index>,
}

pub(super) fn duplicate_column(name: &str) -> SqlError {
    SqlError::new(ErrorCode::DupFieldName, format!("Duplicate column name '{name}'"))
}

impl Draft {
    pub fn of(source: &Table) -> Self {
        let draft_key = |index: &Index| {
            let part = |part: &KeyPart| KeyPartSpec {
                column: source.columns[part.column].name.clone(),
                prefix: part.prefix.map(u64::from),
                descending: part.descending,
            };
            let kind = match (index.is_primary(), index.unique) {
                (true, _) => KeyKind::Primary,
                (_, true) => KeyKind::Unique,
                (_, false) => KeyKind::Plain,
            };
            let parts = index.parts.iter().map(part).collect();
            let spec = KeySpec {
                kind,
                name: Some(index.name.clone()),
                parts,
                comment: index.comment.clone(),
                implicit: index.implicit,
                names_btree: index.names_btree,
                invisible: index.invisible,
            };
            DraftKey { spec, built: Some(index.clone()) }
        };
        let keys =
            source.declared_keys().filter(|index| !index.parts.is_empty()).map(draft_key).collect();
        let mut table = source.clone();
        let row_id = table.columns.pop_if(|column| column.hidden);
        Self {
            table,
            keys,
            new_checks: Vec::new(),
            new_foreign_keys: Vec::new(),
            sort_key: None,
            row_id,
            declared_null: Vec::new(),
        }
    }

    pub fn new_column_id(&mut self) -> ColumnId {
        self.table.next_column_id += 1;
        self.table.next_column_id - 1
    }

    pub fn define_column(
        &mut self,
        spec: &ColumnSpec,
        id: ColumnId,
        context: &dyn Context,
    ) -> Result<Column> {
        let column = column::define(spec, id, self.table.collation, context)?;
        if spec.nullable == Some(true) {
            let message = "All parts of a PRIMARY KEY must be NOT NULL; if you need NULL in a key, use UNIQUE instead";
            self.declared_null.push((id, SqlError::new(ErrorCode::PrimaryCantHaveNull, message)));
        } else if spec.default.is_some() && column.default == ColumnDefault::Value(Value::Null) {
            self.declared_null.push((id, column::invalid_default(&column.name)));
        }
        Ok(column)
    }

    pub fn insert_column(&mut self, position: usize, column: Column) -> Result<()> {
        if self.table.columns.len() >= MAX_COLUMNS {
            return Err(SqlError::new(ErrorCode::TooManyFields, "Too many columns"));
        }
        self.table.columns.insert(position, column);
        Ok(())
    }

    /// Of an implicit key and another that starts with its columns, only one is kept.
    pub fn add_key(&mut self, spec: &KeySpec) -> Result<()> {
        self.keys.retain(|key| !(key.spec.implicit && key::serves(spec, &key.spec)));
        if spec.implicit && self.keys.iter().any(|key| key::serves(&key.spec, spec)) {
            return Ok(());
        }
        if self.keys.len() >= MAX_KEYS {
            let message = format!("Too many keys specified; max {MAX_KEYS} keys allowed");
            return Err(SqlError::new(ErrorCode::TooManyKeys, message));
        }
        self.keys.push(DraftKey { spec: spec.clone(), built: None });
        Ok(())
    }

    /// Also returns the names of the new foreign keys.
    pub fn finish(mut self, context: &dyn Context) -> Result<(Table, Vec<String>)> {
        names::validate(Named::Table, &self.table.name)?;
        if self.table.columns.is_empty() {
            return Err(SqlError::new(
                ErrorCode::NoVisibleColumn,
                "A table must have at least one visible column.",
            ));
        }
        let mut seen = HashSet::default();
        if let Some(column) =
            self.table.columns.iter().find(|column| !seen.insert(column.name.to_lowercase()))
        {
            return Err(duplicate_column(&column.name));
        }
        self.apply_sort_key()?;
        self.finish_primary_key()?;
        self.finish_indexes()?;
        validate_auto_increment(&self.table)?;
        validate_row_size(self.table.visible_columns())?;
        let added_keys = foreign_key::add_all(&mut self.table, &self.new_foreign_keys)?;
        check::add_all(&mut self.table, &self.new_checks, context)?;
        generated::validate(&self.table, context)?;
        self.validate_unique_mode()?;
        Ok((self.table, added_keys))
    }

    fn finish_primary_key(&mut self) -> Result<()> {
        let mut declared = self.keys.iter().filter(|key| key.spec.kind == KeyKind::Primary);
        let (first, second) = (declared.next(), declared.next());
        if second.is_some() {
            return Err(SqlError::new(ErrorCode::MultiplePriKey, "Multiple primary key defined"));
        }
        let spec = first.map(|key| key.spec.clone()).unwrap_or_default();
        if spec.invisible {
            let message = "A primary key index cannot be invisible";
            return Err(SqlError::new(ErrorCode::PkIndexCantBeInvisible, message));
        }
        let mut parts = key::parts(&spec, &self.table)?;
        for part in &parts {
            let column = &mut self.table.columns[part.column];
            if let Some((_, refusal)) = self.declared_null.iter().find(|(id, _)| *id == column.id) {
                return Err(refusal.clone());
            }
            column.data_type.nullable = false;
            if column.default == ColumnDefault::Value(Value::Null) {
                column.default = ColumnDefault::None;
            }
        }
        // A prefix cannot lead back to a row, so such a key is an index over hidden row ids.
        if parts.is_empty() || parts.iter().any(|part| part.prefix.is_some()) {
            let row_id = self.row_id.take().unwrap_or_else(|| Column {
                hidden: true,
                ..Column::new(
                    self.new_column_id(),
                    ROW_ID_NAME.into(),
                    DataType::bigint().not_null(),
                )
            });
            parts =
                vec![KeyPart { column: self.table.columns.len(), prefix: None, descending: false }];
            self.table.columns.push(row_id);
        }
        let key = &mut self.table.primary_key;
        (key.parts, key.comment, key.names_btree) = (parts, spec.comment, spec.names_btree);
        Ok(())
    }

    fn finish_indexes(&mut self) -> Result<()> {
        let mut indexes: Vec<Index> = Vec::new();
        for DraftKey { spec, built } in &self.keys {
            let is_primary = spec.kind == KeyKind::Primary;
            if is_primary && self.table.row_id_column().is_none() {
                continue;
            }
            let parts = key::parts(spec, &self.table)?;
            let name = match &spec.name {
                _ if is_primary => PRIMARY_KEY_NAME.into(),
                Some(name) => name.clone(),
                None => self.free_key_name(&self.table.columns[parts[0].column].name, &indexes),
            };
            names::validate(Named::Index, &name)?;
            if !is_primary && same_name(&name, PRIMARY_KEY_NAME) {
                return Err(SqlError::new(
                    ErrorCode::WrongNameForIndex,
                    format!("Incorrect index name '{name}'"),
                ));
            }
            if indexes.iter().any(|index| same_name(&index.name, &name)) {
                return Err(SqlError::new(
                    ErrorCode::DupKeyName,
                    format!("Duplicate key name '{name}'"),
                ));
            }
            let index = match built.as_ref().filter(|index| index.id != IndexId::PRIMARY) {
                Some(index) => Index { name, parts, ..index.clone() },
                None => {
                    let id = IndexId(self.table.next_index_id);
                    self.table.next_index_id += 1;
                    Index::new(id, name, spec.kind != KeyKind::Plain, parts)
                }
            };
            indexes.push(Index {
                comment: spec.comment.clone(),
                implicit: spec.implicit,
                names_btree: spec.names_btree,
                invisible: spec.invisible,
                ..index
            });
        }
        // MySQL's order, which decides the row that an upsert meets first.
        let columns = &self.table.columns;
        indexes.sort_by_key(|index| {
            let nullable = index.parts.iter().any(|part| columns[part.column].data_type.nullable);
            let prefixed = index.parts.iter().any(|part| part.prefix.is_some());
            (!index.is_primary(), !index.unique, index.unique && nullable, index.unique && prefixed)
        });
        self.table.indexes = indexes;
        Ok(())
    }

    /// An unnamed key takes its first column's name, with a number if that is taken.
    fn free_key_name(&self, column: &str, earlier: &[Index]) -> String {
        let built = self
            .keys
            .iter()
            .filter(|key| key.built.is_some())
            .filter_map(|key| key.spec.name.as_deref());
        let taken: Vec<&str> = earlier
            .iter()
            .map(|index| &*index.name)
            .chain(built)
            .chain([PRIMARY_KEY_NAME])
            .collect();
        let stem: String = column.chars().take(61).collect();
        let mut name = column.to_owned();
        for number in 2.. {
            if !taken.iter().any(|taken| same_name(taken, &name)) {
                break;
            }
            name = format!("{stem}_{number}");
        }
        name
    }
}

fn validate_auto_increment(table: &Table) -> Result<()> {
    let leads_a_key = |column| table.declared_keys().any(|index| index.parts[0].column == column);
    let count = table.columns.iter().filter(|column| column.auto_increment).count();
    if count > 1 || !table.auto_increment_column().is_none_or(leads_a_key) {
        let message = "Incorrect table definition; there can be only one auto column and it must be defined as a key";
        return Err(SqlError::new(ErrorCode::WrongAutoKey, message));
    }
    Ok(())
}

fn validate_row_size(columns: &[Column]) -> Result<()> {
    let row_bytes = |data_type: &DataType| match (data_type.kind, key::stored_bytes(data_type)) {
        (TypeKind::Text | TypeKind::Json, _) => 10,
        (TypeKind::VarChar, bytes) => bytes + if bytes > 255 { 2 } else { 1 },
        (_, bytes) => bytes,
    };
    let null_bits = columns.iter().filter(|column| column.data_type.nullable).count() as u64;
    if columns.iter().map(|column| row_bytes(&column.data_type)).sum::<u64>()
        + null_bits.div_ceil(8)
        > MAX_ROW_BYTES
    {
        let message = format!(
            "Row size too large. The maximum row size for the used table type, not counting BLOBs, is \
             {MAX_ROW_BYTES}. You have to change some columns to TEXT or BLOBs"
        );
        return Err(SqlError::new(ErrorCode::TooBigRowSize, message));
    }
    Ok(())
}
